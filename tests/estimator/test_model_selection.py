"""The validation folds decide whether the estimator keeps its location model."""

import numpy as np
import pytest
from sklearn.datasets import make_friedman1
from sklearn.model_selection import KFold, TimeSeriesSplit

from leafrefit import LeafRefitRegressor
from leafrefit.boosting.loop import BoostingLoop
from leafrefit.estimator import early_stopping
from tests.helpers.estimators import create_fast_estimator
from tests.helpers.samples import generate_regression_data


def count_location_rounds(engine, model):
    return engine.count_rounds(model.booster_) - model.n_estimators_


@pytest.mark.parametrize("cv", [None, KFold(5)], ids=repr)
@pytest.mark.slow
def test_location_model_is_kept_for_smooth_signal(engine, cv):
    X, y = generate_regression_data(1000, noise=0.01)
    model = create_fast_estimator(engine, cv=cv).fit(X, y)
    assert count_location_rounds(engine, model) > 0


def test_location_model_is_dropped_when_periods_share_shock(engine):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 4))
    y = 0.1 * X[:, 0] + rng.normal(size=50).repeat(30) + rng.normal(size=1500)
    model = LeafRefitRegressor(engine=engine.name, cv=TimeSeriesSplit(), random_state=0).fit(X, y)
    assert count_location_rounds(engine, model) == 0


@pytest.mark.slow
def test_baseline_that_cannot_win_is_abandoned_without_changing_model(monkeypatch):
    X, y = make_friedman1(400, noise=0.1, random_state=0)
    round_counts, predictions = [], []
    add_round = BoostingLoop.add_round
    calls = []
    monkeypatch.setattr(BoostingLoop, "add_round", lambda loop: calls.append(add_round(loop)))
    for min_rate_sum in (early_stopping._MIN_EXTRAPOLATION_RATE_SUM, np.inf):
        monkeypatch.setattr(early_stopping, "_MIN_EXTRAPOLATION_RATE_SUM", min_rate_sum)
        calls.clear()
        model = LeafRefitRegressor(engine="lightgbm", random_state=0).fit(X, y)
        round_counts.append(len(calls))
        predictions.append(model.predict(X))
    np.testing.assert_array_equal(*predictions)
    assert round_counts[0] < 0.7 * round_counts[1]
