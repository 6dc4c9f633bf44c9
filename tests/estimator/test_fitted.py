"""`refit` and `calibrate` on a fitted estimator."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

from leafrefit import calibrate, coverage, refit
from leafrefit.objectives import MAE, Quantile
from tests.helpers.estimators import INTERVAL_LOSS, compute_interval_coverage, create_fast_estimator
from tests.helpers.samples import (
    generate_random_walks,
    generate_regression_data,
    generate_store_sales,
)


def generate_store_table(row_count, seed, growth):
    X, y = generate_store_sales(row_count, seed, growth=growth)
    size = np.geomspace(1, 1000, 10)[X[:, 0].astype(int)]
    return pd.DataFrame({"store": [f"s{s}" for s in X[:, 0]], "x": X[:, 1], "size": size}), y


@cache
def fit_on_store_table(engine, init):
    """Return a cached estimator. Callers must not modify it."""
    return create_fast_estimator(engine, INTERVAL_LOSS, init=init).fit(
        *generate_store_table(4000, 0, 1)
    )


@pytest.mark.parametrize("update", [refit, calibrate])
@pytest.mark.parametrize("init", [None, "linear"])
def test_update_returns_new_estimator(engine, update, init):
    model = fit_on_store_table(engine, init)
    X_test, y_test = generate_store_table(3000, 2, 1.3)
    before = model.predict(X_test)
    updated = update(model, *generate_store_table(800, 1, 1.3))
    np.testing.assert_array_equal(model.predict(X_test), before)
    assert compute_interval_coverage(model, X_test, y_test) < 0.5
    assert compute_interval_coverage(updated, X_test, y_test) == pytest.approx(0.8, abs=0.08)


def test_refit_to_another_loss(engine):
    X_test, y_test = generate_regression_data(4000, 2)
    X, y = generate_regression_data(2000)
    upper = refit(
        create_fast_estimator(engine, "mae").fit(X, y),
        *generate_regression_data(2000, 1),
        Quantile(0.9),
    )
    assert upper.loss == upper.loss_ == Quantile(0.9)
    assert coverage(y_test, upper.predict(X_test)).below == pytest.approx(0.9, abs=0.03)


@pytest.mark.parametrize("rows", [300, 2000])
def test_refit_with_init_model_keeps_nominal_coverage(engine, rows):
    (X, y), (X_new, y_new), (X_test, y_test) = (
        generate_regression_data(1000),
        generate_regression_data(rows, 1),
        generate_regression_data(3000, 2),
    )
    updated = refit(
        create_fast_estimator(engine, INTERVAL_LOSS, init="linear").fit(X, y), X_new, y_new + 3
    )
    np.testing.assert_allclose(
        coverage(y_test + 3, updated.predict(X_test)).below, INTERVAL_LOSS.alpha, atol=0.06
    )


@cache
def fit_on_walks(engine, **params):
    """Return a cached estimator. Callers must not modify it."""
    return create_fast_estimator(engine, **params).fit(*generate_random_walks())


@pytest.mark.filterwarnings("ignore:these rows cover only a part")
@pytest.mark.parametrize("series", [0, 3, 29])
@pytest.mark.parametrize("params", [{}, {"init": "linear"}, {"loss": MAE(link="log")}], ids=str)
@pytest.mark.slow
def test_refit_on_one_series_leaves_other_series_unchanged(engine, params, series):
    X, y = generate_random_walks()
    shown = np.arange(len(y)) % 30 == series
    model = fit_on_walks(engine, **params)
    for rows in (7, 10, 40):
        moved = refit(model, X[shown][-rows:], 1.25 * y[shown][-rows:]).predict(X) / model.predict(
            X
        )
        assert np.abs(moved[~shown] - 1).max() < 0.01


@pytest.mark.parametrize("decay", [0, 0.5])
def test_refit_with_exposure_preserves_predictions_outside_batch_range(engine, decay):
    rng = np.random.default_rng(0)
    X, exposure = rng.random((3000, 1)), rng.uniform(1, 5, 3000)
    y, half = rng.poisson(exposure * (300 + 200 * X[:, 0])), X[:, 0] < 0.5
    model = create_fast_estimator(engine, MAE(link="log")).fit(X, y, base_margin=np.log(exposure))
    updated = refit(model, X[half], y[half], base_margin=np.log(exposure[half]), decay=decay)
    assert updated.predict([[0.75]], base_margin=0)[0] == pytest.approx(450, rel=0.25)


def test_interval_can_be_refitted_to_one_of_its_levels(engine):
    (X, y), (X_new, y_new) = generate_regression_data(2000), generate_regression_data(2000, 1)
    interval_loss = create_fast_estimator(engine, Quantile([0.1, 0.5, 0.9]), init="linear").fit(
        X, y
    )
    upper = refit(interval_loss, X_new, y_new, Quantile(0.9))
    assert np.abs(upper.predict(X) - interval_loss.predict(X)[:, 2]).mean() < 0.1


def test_refit_scales_init_model(engine):
    X, y = generate_random_walks()
    updated = refit(
        create_fast_estimator(engine, init="linear").fit(X[:3000], y[:3000]),
        X[3000:],
        10 * y[3000:],
    )
    assert np.abs(updated.predict(X[3000:]) / y[3000:] / 10 - 1).mean() < 0.03
