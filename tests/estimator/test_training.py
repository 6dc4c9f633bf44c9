"""Accuracy, coverage and the round limit of the estimator's boosting stage."""

import numpy as np
import pytest
from scipy import stats
from sklearn.exceptions import ConvergenceWarning

from leafrefit import LeafRefitRegressor, calibrate, coverage, refit
from leafrefit.objectives import MAE, Quantile
from tests.helpers.engines import LGB
from tests.helpers.estimators import INTERVAL_LOSS, compute_interval_coverage, create_fast_estimator
from tests.helpers.samples import generate_counts, generate_regression_data, generate_store_sales


@pytest.mark.parametrize("init", [None, "linear"])
@pytest.mark.slow
def test_series_of_all_scales_have_nominal_coverage(engine, init):
    rng, size = np.random.default_rng(0), np.append(np.zeros(6), np.geomspace(1, 1e6, 34))
    values = size * rng.lognormal(0, 0.2, (203, 40))
    X = np.column_stack([values[lag : lag + 200].ravel() for lag in range(3)])
    y, quartile = values[3:].ravel(), np.tile(np.arange(40) // 10, 200)
    model = LeafRefitRegressor(INTERVAL_LOSS, engine.name, init=init, random_state=0).fit(
        X[:6000], y[:6000]
    )
    for below, at_or_below in coverage(
        y[6000:], model.predict(X[6000:]), by=quartile[6000:]
    ).values():
        assert (
            np.maximum(below - INTERVAL_LOSS.levels, INTERVAL_LOSS.levels - at_or_below).max()
            < 0.08
        )


def test_more_than_hundred_thousand_rows(engine):
    (X, y), (X_test, y_test) = (
        generate_regression_data(110_000),
        generate_regression_data(50_000, 1),
    )
    model = create_fast_estimator(
        engine, INTERVAL_LOSS, max_leaves=15, early_stopping_rounds=20
    ).fit(X, y)
    np.testing.assert_allclose(
        coverage(y_test, model.predict(X_test)).below, INTERVAL_LOSS.alpha, atol=0.007
    )
    signal = 2 * X_test[:, :1] + np.sin(2 * X_test[:, 1:2])
    ideal = signal + 0.5 * stats.t(4).ppf(INTERVAL_LOSS.alpha)
    assert INTERVAL_LOSS.metric(y_test, model.predict(X_test)) < 1.02 * INTERVAL_LOSS.metric(
        y_test, ideal
    )


def test_reaching_round_limit_warns(monkeypatch):
    monkeypatch.setattr("leafrefit.estimator.training.MAX_ROUNDS", 20)
    with pytest.warns(ConvergenceWarning, match="20 rounds"):
        create_fast_estimator(LGB, learning_rate=0.01).fit(
            *generate_regression_data(45)
        )  # 45 rows get no location model.


@pytest.mark.parametrize("kind", ["counts", "amounts"])
def test_no_negative_quantile_of_non_negative_target(engine, kind):
    (X, y, _), (X_test, y_test, _) = generate_counts(level=-1), generate_counts(10_000, 1, -1)
    if kind == "amounts":
        y, y_test = (np.random.default_rng(0).gamma(each, 50) for each in (y, y_test))
    loss = Quantile(0.1)
    prediction = create_fast_estimator(engine, loss).fit(X, y).predict(X_test)
    assert prediction.min() >= 0
    assert loss.metric(y_test, prediction) <= 1.01 * loss.metric(y_test, 0 * y_test)


def test_several_levels_under_log_link(engine):
    loss, (X, y), (X_test, y_test) = (
        Quantile([0.1, 0.9], link="log"),
        generate_store_sales(),
        generate_store_sales(2000, 1),
    )
    model = create_fast_estimator(engine, loss).fit(X, y)
    assert compute_interval_coverage(model, X_test, y_test) == pytest.approx(0.8, abs=0.05)
    assert isinstance(model.booster_, tuple) == (engine is LGB)
    doubled = calibrate(model, X_test, 2 * y_test)
    assert np.median(doubled.predict(X) / model.predict(X)) == pytest.approx(2, rel=0.05)
    widened = refit(
        create_fast_estimator(engine, MAE(link="log")).fit(X, y),
        *generate_store_sales(seed=2),
        Quantile([0.1, 0.9]),
    )
    assert compute_interval_coverage(widened, X_test, y_test) == pytest.approx(0.8, abs=0.07)


def test_joint_quantile_fit_matches_separate_fits(engine):
    X, y = generate_store_sales(2000)
    given = {"eval_set": generate_store_sales(500, 1), "sample_weight": None}
    together = create_fast_estimator(engine, INTERVAL_LOSS, calibrate=False).fit(X, y, **given)
    apart = [
        create_fast_estimator(engine, Quantile(a), calibrate=False).fit(X, y, **given)
        for a in INTERVAL_LOSS.levels
    ]
    expected = np.sort([each.predict(X) for each in apart], axis=0).T
    np.testing.assert_allclose(together.predict(X), expected, rtol=1e-4, atol=1e-3)
