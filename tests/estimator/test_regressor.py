import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from leafrefit import LeafRefitRegressor, coverage, predict, refit
from leafrefit.objectives import MAE, Huber, Quantile
from tests.helpers.engines import LGB, XGB
from tests.helpers.estimators import create_fast_estimator
from tests.helpers.samples import (
    Inventory,
    generate_regression_data,
    generate_store_sales,
    generate_table,
)


@parametrize_with_checks(
    [
        LeafRefitRegressor(early_stopping_rounds=5, learning_rate=0.4),
        LeafRefitRegressor(MAE(link="log"), "xgboost", n_estimators=15, learning_rate=0.3),
    ]
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("loss", ["mae", "huber", Huber(1.0), Inventory(1.2)], ids=repr)
def test_fit_is_accurate_and_reports_feature_importances(engine, loss):
    (X, y), (X_test, y_test) = generate_regression_data(2500), generate_regression_data(2000, 1)
    model = create_fast_estimator(engine, loss).fit(X, y)
    assert MAE().metric(y_test, model.predict(X_test)) < 0.6
    assert type(model.booster_) is engine.module.Booster
    np.testing.assert_array_equal(engine.predict(model.booster_, X), model.predict(X))
    assert model.feature_importances_.sum() == pytest.approx(1)
    assert np.argsort(-model.feature_importances_)[:2].tolist() == [0, 1]


def test_training_stops_when_validation_loss_stops_decreasing(engine):
    (X, y), validation_set = generate_store_sales(3000), generate_store_sales(1000, 1)
    model = create_fast_estimator(engine, Quantile(0.9), calibrate=False).fit(
        X, y, eval_set=validation_set
    )
    (curve,) = model.evals_result_["validation_0"].values()
    assert model.n_estimators_ < len(curve) <= model.n_estimators_ + 8
    assert min(curve) == pytest.approx(
        Quantile(0.9).metric(validation_set[1], model.predict(validation_set[0])), rel=1e-4
    )
    assert (
        engine.count_rounds(create_fast_estimator(engine, n_estimators=9).fit(X, y).booster_) <= 9
    )


def test_quantiles_are_ordered_and_calibrated(engine):
    (X, y), (X_test, y_test) = generate_regression_data(4000), generate_regression_data(20_000, 1)
    levels = [0.05, 0.5, 0.95]
    errors = []
    for calibrate in (True, False):
        settings = {"early_stopping_rounds": None, "n_estimators": 150, "calibrate": calibrate}
        model = create_fast_estimator(engine, "quantile", quantile=levels, **settings).fit(X, y)
        assert (np.diff(model.predict(X_test)) >= 0).all()
        errors.append(np.abs(coverage(y_test, model.predict(X_test)).below - levels)[::2].mean())
    assert errors[0] < min(0.02, errors[1] / 2)
    assert 0.5 < model.score(X_test, y_test) < 1


def test_users_eval_set_stops_and_calibrates(engine):
    (X, y), (X_later, y_later) = generate_table(1000), generate_table(499, 1)
    sets = [(X, y), (X_later, y_later + 0.5)]
    model = create_fast_estimator(engine, Quantile(0.8)).fit(X, y, eval_set=sets)
    assert model.n_estimators_ == np.argmin(model.evals_result_["validation_1"]["quantile"]) + 1
    assert (y_later + 0.5 <= model.predict(X_later) + 1e-5).sum() == 400
    alone = clone(model).fit(X, y, eval_set=sets[1])
    np.testing.assert_allclose(alone.predict(X), model.predict(X), atol=1e-12)


def test_fit_on_thirty_rows_is_accurate_and_calibrated(engine):
    (X, y), (X_test, y_test) = generate_regression_data(30), generate_regression_data(2000, 1)
    model = LeafRefitRegressor(Quantile([0.1, 0.5, 0.9]), engine.name, random_state=0).fit(X, y)
    low, middle, high = model.predict(X_test).T
    assert MAE().metric(y_test, middle) < 0.8 * np.abs(y_test - np.median(y)).mean()
    assert 0.65 < ((low < y_test) & (y_test < high)).mean() < 0.97
    with pytest.warns(UserWarning, match=r"too few.*0.99"):
        create_fast_estimator(engine, Quantile(0.99)).fit(X, y)


def test_categories_are_matched_by_name(engine):
    X, y = generate_table(1500)
    X.columns = ["size [m]", "age: years", "region"]
    model = create_fast_estimator(engine).fit(X, y)
    expected = model.predict(X)
    assert MAE().metric(y, expected) < 0.9
    backwards = X.region.cat.reorder_categories(X.region.cat.categories[::-1])
    for other in (X.assign(region=backwards), X.astype({"region": object}), pl.from_pandas(X)):
        np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(other), expected)
    np.testing.assert_array_equal(*(model.predict(X.assign(region=r)) for r in ("moon", None)))
    with pytest.raises(ValueError, match="feature names"):
        model.predict(X[X.columns[::-1]])


def test_booster_takes_users_table(engine):
    X, y = generate_table(1000)
    model = create_fast_estimator(
        engine, calibrate=False, early_stopping_rounds=None, n_estimators=9
    ).fit(X, y)
    for booster in (
        engine.reload_model(model.booster_),
        refit(model.booster_, X, y, MAE(), decay=0),
    ):
        np.testing.assert_allclose(engine.predict(booster, X), model.predict(X), atol=1e-5)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
def test_sparse_and_dense_rows_predict_alike(engine, form):
    X, y = generate_regression_data()
    X[np.abs(X) < 0.5] = 0
    model = create_fast_estimator(engine, n_estimators=30).fit(form(X), y)
    np.testing.assert_array_equal(model.predict(X), model.predict(sparse.csc_array(X)))


def test_weights_decide_between_conflicting_rows(engine):
    X, y = generate_regression_data(1000)
    weight = np.tile([1.0, 0.01], 500)
    model = create_fast_estimator(engine).fit(X, y + 50 * (weight < 1), weight)
    assert MAE().metric(y, model.predict(X)) < 1


def test_tree_parameters_reach_engine(engine):
    X, y = generate_regression_data()
    settings = {"early_stopping_rounds": None, "calibrate": False, "n_estimators": 4}
    for params, leaves in [
        ({"max_leaves": 3}, 3),
        ({"max_depth": 2}, 4),
        ({"max_depth": 5, "engine_params": {"max_depth": 1}}, 2),
        ({"min_samples_leaf": 301}, 1),
    ]:
        booster = create_fast_estimator(engine, **settings | params).fit(X, y).booster_
        assert engine.count_rounds(booster) == 4
        assert len(np.unique(engine.predict_leaves(booster, X)[:, 0])) == leaves
    falling = create_fast_estimator(engine, monotone_constraints={0: -1}).fit(X, y)
    assert np.diff(falling.predict(np.outer(np.linspace(-3, 3, 99), [1, 0, 0, 0]))).max() <= 0


@pytest.mark.slow
def test_grid_search_over_pipeline(engine):
    pipeline = make_pipeline(StandardScaler(), create_fast_estimator(engine, Quantile([0.2, 0.8])))
    grid = {"leafrefitregressor__n_estimators": [1, 40]}
    search = GridSearchCV(pipeline, grid, cv=2, n_jobs=2).fit(*generate_regression_data())
    assert search.best_index_ == 1


def test_progress_is_shown_only_when_asked(engine, capfd):
    create_fast_estimator(engine, n_estimators=20).fit(*generate_table())
    assert capfd.readouterr() == ("", "")
    create_fast_estimator(engine, n_estimators=20, verbose=True).fit(*generate_table())
    assert "rounds" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("params", "cause"),
    [
        ({"loss": "l3"}, "'loss'"),
        ({"loss": "quantile"}, "level"),
        ({"quantile": 0.9}, "no other loss"),
        ({"engine": "catboost"}, "'engine'"),
        ({"validation_fraction": 1}, "validation_fraction"),
    ],
)
def test_invalid_parameters_raise(params, cause):
    with pytest.raises(ValueError, match=cause):
        LeafRefitRegressor(**params).fit(*generate_regression_data())


def test_booster_matches_categories_by_name(engine):
    X, y = generate_table(1000)
    X = X.rename(columns={"size": "size [m]"})
    model = create_fast_estimator(engine).fit(X, y, eval_set=[[X[:300], y[:300] + 1]])
    other = X.assign(region=X.region.cat.reorder_categories(X.region.cat.categories[::-1]))
    same = refit(model.booster_, other.astype({"region": object}), y, MAE(), decay=1)
    as_text = other.astype({"region": object})[X.columns[::-1]]
    for booster in (model.booster_, same):
        np.testing.assert_allclose(predict(booster, as_text), model.predict(X), atol=1e-5)
        seen = engine.predict(booster, other.rename(columns={"size [m]": "size _m_"}))
        np.testing.assert_allclose(seen, model.predict(X), atol=1e-5)


def test_fit_accepts_integer_names_empty_names_and_null_columns(engine):
    X, y = generate_regression_data()
    numbered = create_fast_estimator(engine, n_estimators=30).fit(pd.DataFrame(X), y)
    np.testing.assert_array_equal(
        numbered.predict(pd.DataFrame(X)[[3, 2, 1, 0]]), numbered.predict(X)
    )
    frame = pd.DataFrame({"": X[:, 1], "band": pd.cut(X[:, 0], 9), "empty": None})
    model = create_fast_estimator(engine).fit(frame, y)
    assert model.score(frame, y) > 0.75
    assert np.isfinite(model.predict(frame[:1].assign(**{"": None})))


def test_target_beyond_float32_precision_fits_or_raises():
    X, y = generate_regression_data()
    assert create_fast_estimator(LGB).fit(X, y + 1.7e9).score(X, y + 1.7e9) > 0.8
    with pytest.raises(ValueError, match="offset"):
        create_fast_estimator(XGB).fit(X, y + 1.7e9)
