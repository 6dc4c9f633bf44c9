"""Training that continues from an existing model."""

import json
from functools import partial

import numpy as np
import pytest
import xgboost

import leafrefit
from leafrefit.objectives import MAE, Quantile
from tests.helpers.drop_in import create_regressor
from tests.helpers.engines import LGB, XGB, XGBOOST_VERSION
from tests.helpers.samples import generate_counts, generate_regression_data

X, y = generate_regression_data()


def get_root_split_features(engine, model):
    if engine is LGB:
        return [t["tree_structure"].get("split_feature") for t in model.dump_model()["tree_info"]]
    trees = json.loads(model.save_raw("json"))["learner"]["gradient_booster"]["model"]["trees"]
    return [tree["split_indices"][0] for tree in trees]


def test_many_short_calls_sample_as_one_long_call(engine):
    model, params = None, {"colsample_bytree": 0.25, "seed": 3}
    for _ in range(24):
        options = {"xgb_model" if engine is XGB else "init_model": model}
        model = engine.train(X, y, MAE(), 1, options=options, **params)
    assert len(set(get_root_split_features(engine, model))) == 4
    if engine is XGB and XGBOOST_VERSION >= (3, 3):
        whole = engine.train(X, y, MAE(), 24, **params)
        assert get_root_split_features(engine, model) == get_root_split_features(engine, whole)


def test_seed_and_metric_carry_over():
    first, history = XGB.train(X, y, MAE(), 2, subsample=0.5, seed=7, eval_metric="rmse"), {}
    data = XGB.create_dataset(X, y)
    options = {"evals": [(data, "own")], "evals_result": history, "verbose_eval": False}
    inherited, given = (
        leafrefit.xgboost.train(params, data, 3, xgb_model=first, **options)
        for params in ({}, {"seed": 7})
    )
    np.testing.assert_array_equal(XGB.predict(inherited, X), XGB.predict(given, X))
    assert list(history["own"]) == ["rmse"]


def test_earlier_trees_are_routed_on_true_values():
    X, y = generate_regression_data(900)
    first, (X_new, y_new) = XGB.train_native(X, y, 30, depth=6), generate_regression_data(900, 1)
    model = create_regressor(XGB, max_bin=8, n_estimators=3)
    model.fit(X_new, y_new, xgb_model=first, eval_set=[(X_new, y_new)], verbose=False)
    logged = model.evals_result()["validation_0"]["mae"][-1]
    assert logged == pytest.approx(MAE().metric(y_new, model.predict(X_new)), rel=1e-5)
    binned = xgboost.QuantileDMatrix(X_new, y_new, max_bin=8)
    with pytest.raises(ValueError, match="pass a DMatrix"):
        leafrefit.xgboost.train(XGB.create_params(max_bin=8), binned, 1, obj=MAE(), xgb_model=first)


def test_set_params_keeps_link_of_continued_model():
    X, y = generate_regression_data(900)
    first = XGB.train(X, np.exp(y / 4), MAE(link="log"), 5)
    model = create_regressor(XGB, n_estimators=2).fit(X, np.exp(y / 4), xgb_model=first)
    expected = model.predict(X)
    np.testing.assert_array_equal(model.set_params(n_jobs=1).predict(X), expected)


@pytest.mark.parametrize("update", [leafrefit.refit, leafrefit.calibrate])
@pytest.mark.parametrize("loss", [None, Quantile(0.8)], ids=repr)
def test_quantile_level_set_after_update_is_applied(engine, update, loss):
    X, y = generate_regression_data(900)
    objective, name = (
        ("reg:quantileerror", "quantile_alpha") if engine is XGB else ("quantile", "alpha")
    )
    at_level = partial(create_regressor, engine, objective=objective, learning_rate=0.3)
    model = update(at_level(**{name: 0.9}).fit(X, y), X, y, loss)
    prediction = model.set_params(**{name: 0.2}).fit(X, y).predict(X)
    np.testing.assert_array_equal(prediction, at_level(**{name: 0.2}).fit(X, y).predict(X))
    assert np.mean(y < prediction) == pytest.approx(0.2, abs=0.05)
    with pytest.raises(ValueError, match=name):
        model.set_params(objective=Quantile(0.9)).fit(X, y)


def test_poisson_max_delta_step_is_not_inherited_by_another_loss():
    values, target, _ = generate_counts(level=5)
    poisson = XGB.train_native(values, target, 2, objective="count:poisson", base_score=200)
    model = leafrefit.refit(poisson, values, target, MAE(link="identity"))
    longer = XGB.train(values, target, MAE(), 40, options={"xgb_model": model})
    before, after = (MAE().metric(target, XGB.predict(each, values)) for each in (model, longer))
    assert after < before / 2
