"""The scikit-learn regressors of both engines."""

import pickle

import lightgbm
import numpy as np
import pytest
import xgboost
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, KFold

import leafrefit
from leafrefit.lightgbm.trainer import LightGBMTrainer
from leafrefit.objectives import MAE, Huber, Newsvendor, Quantile
from leafrefit.xgboost.trainer import XGBoostTrainer
from tests.helpers.drop_in import create_regressor, run_cv
from tests.helpers.engines import LGB, XGB
from tests.helpers.samples import (
    Inventory,
    generate_costs,
    generate_regression_data,
    generate_table,
)

X, y = generate_regression_data(900)
FOLDS = list(KFold(3).split(X))


def fit_with_stopping(engine, model, **options):
    name = "early_stopping_rounds"
    model.set_params(**{name: 5}).fit(X[:600], y[:600], eval_set=[(X[600:], y[600:])], **options)
    (curves,) = model.evals_result_.values()
    return curves


@pytest.mark.parametrize("grow_fraction", [1.0, 0.5])
def test_regressor_matches_train(engine, grow_fraction):
    weight = np.arange(900) % 3 + 1.0
    model = create_regressor(engine, grow_fraction=grow_fraction).fit(X, y, sample_weight=weight)
    same = {"min_rows": None, "min_data_in_bin": 3} if engine is LGB else {}
    options = {"grow_fraction": grow_fraction}
    if engine is XGB:
        matrix = xgboost.QuantileDMatrix(X, y, weight=weight)
        booster = leafrefit.xgboost.train(
            XGB.create_params(objective=MAE(), min_rows=None), matrix, 20, **options
        )
    else:
        booster = engine.train(X, y, MAE(), weight=weight, options=options, **same)
    assert isinstance(model, engine.Regressor)
    np.testing.assert_allclose(model.predict(X), engine.predict(booster, X), atol=1e-5)


def test_early_stopping_monitors_loss(engine):
    loss = Quantile(0.9)
    model = create_regressor(engine, objective=loss, n_estimators=300)
    curves = fit_with_stopping(engine, model)
    assert list(curves) == ["quantile"]
    assert min(curves["quantile"]) == pytest.approx(loss.metric(y[600:], model.predict(X[600:])))


def test_early_stopping_does_not_write_model_every_round(engine, monkeypatch):
    trainer, written = XGBoostTrainer if engine is XGB else LightGBMTrainer, []
    write = trainer.write_booster
    monkeypatch.setattr(trainer, "write_booster", lambda *given: written.append(1) or write(*given))
    fit_with_stopping(engine, create_regressor(engine))
    stopping = (
        {"early_stopping_rounds": 3}
        if engine is XGB
        else {"callbacks": [lightgbm.early_stopping(3)]}
    )
    run_cv(engine, MAE(), folds=FOLDS, **stopping)
    assert len(written) <= 1 + len(FOLDS)


def test_regressor_clones_pickles_and_searches(engine):
    own = {"num_leaves": 5} if engine is LGB else {"gamma": 0.1}
    model = create_regressor(engine, objective=Huber(1.0), grow_fraction=0.5, **own)
    assert clone(model).get_params().keys() >= {"grow_fraction", "reg_lambda", *own}
    search = GridSearchCV(model, {"n_estimators": [2, 30], "grow_fraction": [1]}, cv=2).fit(X, y)
    assert search.best_params_["n_estimators"] == 30
    restored = pickle.loads(pickle.dumps(search.best_estimator_))
    np.testing.assert_array_equal(restored.predict(X), search.predict(X))
    np.testing.assert_array_equal(restored.fit(X, y).predict(X), search.predict(X))


def test_regressor_takes_tables_and_loss_data(engine):
    frame, target = generate_table(900)
    categories = {"enable_categorical": True} if engine is XGB else {}
    model, given = (
        create_regressor(engine, objective=Newsvendor(), **categories),
        generate_costs(900),
    )
    validation_set = {"eval_set": [(frame[:99], target[:99])]}
    model.fit(frame, target, loss_data=given, eval_loss_data=[given[:99]], **validation_set)
    (curves,) = model.evals_result_.values()
    cost = Newsvendor().metric(target[:99], model.predict(frame[:99]), loss_data=given[:99])
    assert curves["cost"][-1] == pytest.approx(cost, rel=1e-5)
    with pytest.raises(ValueError, match="eval_loss_data"):
        model.fit(frame, target, loss_data=given, **validation_set)


def test_nothing_global_is_patched(engine):
    create_regressor(engine).fit(X, y)
    assert engine.module.sklearn.train is engine.module.train


def test_loaded_regressor_keeps_quantile_level_or_requires_loss(tmp_path):
    loaded = leafrefit.xgboost.XGBRegressor(n_estimators=40)
    create_regressor(XGB, objective=Quantile(0.9)).fit(X, y).save_model(tmp_path / "model.json")
    loaded.load_model(tmp_path / "model.json")
    assert np.mean(y <= loaded.fit(X, y).predict(X)) == pytest.approx(0.9, abs=0.05)
    create_regressor(XGB, objective=Inventory()).fit(X, y).save_model(tmp_path / "b.json")
    loaded.load_model(tmp_path / "b.json")
    with pytest.raises(ValueError, match="pass a Loss"):
        loaded.fit(X, y)


def test_refitted_regressor_never_trains_another_loss(engine):
    stock = engine.Regressor(n_estimators=5, **{"verbose": -1} if engine is LGB else {}).fit(X, y)
    refitted = leafrefit.refit(stock, X, y, Huber(0.3))
    assert b"cleafrefit" not in pickle.dumps(refitted, 2)
    assert np.isfinite(pickle.loads(pickle.dumps(refitted)).predict(X)).all()
    message = "No objective function" if engine is LGB else "(?i)refitted.to.Huber"
    with pytest.raises(Exception, match=message):
        refitted.fit(X, y)
    assert leafrefit.refit(create_regressor(engine).fit(X, y), X, y, Huber(0.3)).objective == Huber(
        0.3
    )


@pytest.mark.parametrize("update", [leafrefit.refit, leafrefit.calibrate])
def test_regressor_refits_to_prediction_interval(engine, update):
    interval_loss = update(create_regressor(engine).fit(X, y), X, y, Quantile([0.1, 0.9]))
    np.testing.assert_allclose(
        leafrefit.coverage(y, interval_loss.predict(X)).below, [0.1, 0.9], atol=0.05
    )
    assert interval_loss.fit(X, y).predict(X).shape == (len(y), 2)


def test_several_levels_are_ordered_and_scored(engine):
    model = create_regressor(engine, objective=Quantile([0.45, 0.5, 0.55]), learning_rate=0.5)
    search = GridSearchCV(model, {"n_estimators": [1, 20]}, cv=2).fit(X, y)
    assert search.best_index_ == 1
    assert 0.5 < search.best_score_ < 1
    assert np.diff(search.predict(X)).min() >= 0
