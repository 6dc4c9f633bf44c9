"""The estimator's validation splits: groups, duplicate rows, time order and small samples."""

import warnings

import numpy as np
import pytest
import sklearn
from scipy import sparse
from sklearn.model_selection import GridSearchCV, GroupKFold, TimeSeriesSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from leafrefit import coverage
from leafrefit.objectives import MAE, Newsvendor, Quantile
from tests.helpers.engines import LGB
from tests.helpers.estimators import (
    INTERVAL_LOSS,
    compute_interval_coverage,
    create_fast_estimator,
    generate_grouped_data,
)
from tests.helpers.samples import generate_costs, generate_regression_data


@pytest.mark.parametrize("cv", [None, 3])
def test_groups_are_not_split_across_folds(engine, cv):
    X, y, groups = generate_grouped_data(0)
    model = create_fast_estimator(engine, INTERVAL_LOSS, cv=cv).fit(X, y, groups=groups.astype(str))
    assert compute_interval_coverage(model, *generate_grouped_data(1)[:2]) == pytest.approx(
        0.8, abs=0.1
    )


def test_groups_pass_through_search_and_pipeline():
    X, y, groups = generate_grouped_data(0)
    pipeline = make_pipeline(StandardScaler(), create_fast_estimator(LGB, INTERVAL_LOSS))
    search = GridSearchCV(pipeline, {"leafrefitregressor__max_leaves": [8, 31]}, cv=GroupKFold(2))
    with sklearn.config_context(enable_metadata_routing=True):
        search.fit(X, y, groups=groups)
    assert compute_interval_coverage(search, *generate_grouped_data(1)[:2]) == pytest.approx(
        0.8, abs=0.1
    )


def test_with_cv_model_learns_from_latest_rows(engine):
    X, y = generate_regression_data(1200)
    X[:, 2] = np.arange(1200)
    y[-100:] += 20
    model = create_fast_estimator(engine, cv=TimeSeriesSplit(3), calibrate=False).fit(X, y)
    assert np.median(y[-100:] - model.predict(X[-100:])) < 5


def test_invalid_validation_splits_raise():
    X, y = generate_regression_data()
    for params, given, cause in [
        ({}, {"groups": np.zeros(600)}, "one label"),
        ({}, {"groups": [1, 2]}, "groups must be"),
        ({"cv": 3}, {"eval_set": (X, y)}, "only one"),
        ({"cv": [(np.arange(600), [])]}, {}, "no split"),
    ]:
        with pytest.raises(ValueError, match=cause):
            create_fast_estimator(LGB, **params).fit(X, y, **given)


def test_loss_data_reaches_holdout_eval_set_and_search(engine):
    (X, y), table = generate_regression_data(2000), generate_costs(2000)
    X[:, 3] = table.under
    validation_set = {"X": X[1500:], "y": y[1500:], "loss_data": table[1500:]}
    model = create_fast_estimator(engine, Newsvendor()).fit(
        X[:1500], y[:1500], loss_data=table[:1500], eval_set=validation_set
    )
    logged = model.evals_result_["validation_0"]["cost"][model.n_estimators_ - 1]
    cost = Newsvendor().metric(y[1500:], model.predict(X[1500:]), loss_data=table[1500:])
    assert cost == pytest.approx(logged, rel=1e-4)
    search = GridSearchCV(model, {"max_leaves": [8]}, cv=2).fit(X, y, loss_data=table)
    assert search.best_estimator_.score(X, y, loss_data=table) > 0.5
    with pytest.raises(ValueError, match="'under' of loss_data"):
        model.fit(X, y, loss_data=table, eval_set=(X, y))


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
def test_duplicate_rows_do_not_narrow_prediction_interval(engine, form):
    (X, y), (X_test, y_test) = generate_regression_data(700), generate_regression_data(5000, 1)
    model = create_fast_estimator(engine, INTERVAL_LOSS).fit(
        form(np.tile(X, (3, 1))), np.tile(y, 3)
    )
    assert compute_interval_coverage(model, X_test, y_test) == pytest.approx(0.8, abs=0.05)


def test_duplicate_rows_are_used_for_training(engine):
    rng = np.random.default_rng(0)
    product, discount = rng.integers(0, 100, 10_000), rng.choice([1, 0.9, 0.7], 10_000)
    X, y = np.column_stack([product, discount]), rng.lognormal(5, 0.7, 100)[product] * discount
    model = create_fast_estimator(engine, n_estimators=200).fit(X, y)
    plain = engine.train(X, y, MAE(), 100, depth=6, min_rows=20)
    assert MAE().metric(y, model.predict(X)) < MAE().metric(y, engine.predict(plain, X))


@pytest.mark.parametrize("step", [0.55, 0.7, 0.88])
def test_change_point_preserves_quantile_coverage(engine, step):
    X, y = generate_regression_data(4000, noise=1)
    X[:, 3], y = np.arange(4000), y + 15 * (np.arange(4000) > step * 3000)
    model = create_fast_estimator(engine, Quantile([0.1, 0.5, 0.9]), cv=TimeSeriesSplit()).fit(
        X[:3000], y[:3000]
    )
    seen = coverage(y[3000:], model.predict(X[3000:])).below
    # A change point in the last fold raises the upper level's coverage to about 0.99.
    max_errors = [0.06, 0.12, 0.095 if step == 0.88 else 0.04]
    np.testing.assert_array_less(np.abs(seen - [0.1, 0.5, 0.9]), max_errors)


def test_repeated_entities_warn_unless_groups_are_given():
    X, y, groups = generate_grouped_data(0)
    with pytest.warns(UserWarning, match="pass groups"):
        create_fast_estimator(LGB).fit(X, y)
    with warnings.catch_warnings(action="error"):
        create_fast_estimator(LGB).fit(X, y, groups=groups)
        create_fast_estimator(LGB).fit(np.round(generate_regression_data(3000)[0], 1), y)


def test_uniform_weight_keeps_coverage_on_few_rows(engine):
    (X, y), (X_test, y_test) = generate_regression_data(12), generate_regression_data(1000, 1)
    model = create_fast_estimator(engine, INTERVAL_LOSS).fit(X, y, np.full(12, 8))
    assert np.diff(coverage(y_test, model.predict(X_test)).below) > 0.6


def test_fit_with_single_row_group_beats_constant_prediction(engine):
    X, y = generate_regression_data(300)
    model = create_fast_estimator(engine).fit(X, y, groups=np.arange(300) == 0)
    assert MAE().metric(y, model.predict(X)) < 0.6 * MAE().metric(y, np.full(300, np.median(y)))


def test_nine_rows_give_wide_interval(engine):
    (X_test, y_test), inside = generate_regression_data(2000, 99), []
    for seed in range(8):
        low, high = (
            create_fast_estimator(engine, INTERVAL_LOSS)
            .fit(*generate_regression_data(9, seed))
            .predict(X_test)
            .T
        )
        inside.append(np.mean((low <= y_test) & (y_test <= high)))
    assert np.mean(inside) > 0.7
