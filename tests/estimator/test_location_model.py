"""The estimator's location model under outliers, rare events and change points."""

import numpy as np
import pytest
from sklearn.model_selection import TimeSeriesSplit

from leafrefit import LeafRefitRegressor
from leafrefit.objectives import MAE
from tests.helpers.estimators import INTERVAL_LOSS, create_fast_estimator
from tests.helpers.samples import generate_regression_data


@pytest.mark.parametrize("seed", range(2, 5))
@pytest.mark.slow
def test_outliers_do_not_degrade_location_model(engine, seed):
    (X, y), (X_test, y_test) = (
        generate_regression_data(2000, seed),
        generate_regression_data(3000, 1),
    )
    draws = np.random.default_rng(seed).random(2000)
    clean, *robust = (
        MAE().metric(
            y_test,
            create_fast_estimator(engine, n_estimators=80)
            .fit(X, y + 1e4 * (draws < fraction))
            .predict(X_test),
        )
        for fraction in (0, 0.02, 0.1)
    )
    assert max(robust) < 1.1 * clean


@pytest.mark.parametrize("seed", range(3))
def test_rare_event_is_not_winsorized(engine, seed):
    (X, y), (X_test, y_test) = (
        generate_regression_data(3000, seed),
        generate_regression_data(500, 9),
    )
    X[:, 3], X_test[:, 3] = np.arange(3000) % 100 == 0, 1
    model = create_fast_estimator(engine, "squared_error")
    model.fit(X, (10 + y) * (1 + 20 * X[:, 3]))
    assert model.predict(X_test).mean() == pytest.approx(21 * (10 + y_test).mean(), rel=0.15)


def test_late_change_point_keeps_forecast_near_targets(engine):
    X, rng = (
        np.column_stack([np.arange(3000), generate_regression_data(3000)[0]]),
        np.random.default_rng(1),
    )
    y = 50 + 10 * (X[:, 0] > 2850) + rng.normal(size=3000)
    model = LeafRefitRegressor(
        INTERVAL_LOSS, engine.name, cv=TimeSeriesSplit(), random_state=0
    ).fit(X, y)
    assert 58 < model.predict(X[-100:])[:, 1].mean() < 68
