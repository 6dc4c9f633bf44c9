"""The estimator predicts the total of its training targets under every loss of the mean."""

import numpy as np
import pytest
from sklearn.model_selection import TimeSeriesSplit

from leafrefit import LeafRefitRegressor
from leafrefit.objectives import MAE, Expectile, SquaredError, Tweedie
from tests.helpers.samples import Poisson

MEAN_LOSSES = [Tweedie(1), Tweedie(), Tweedie(2), SquaredError(), SquaredError(link="log")]
MEAN_LOSSES += [Expectile(0.5), Poisson()]


def generate_overdispersed_counts(rng, row_count=1500):
    X = rng.normal(size=(row_count, 4))
    exposure = rng.uniform(0.1, 3, row_count)
    rate = np.exp(X[:, 0] - 1) * rng.gamma(0.5, 2, row_count)
    return X, rng.poisson(exposure * rate).astype(float), exposure


@pytest.mark.parametrize("seed", range(2 * len(MEAN_LOSSES)))
def test_predicted_total_equals_training_total(engine, seed):
    rng = np.random.default_rng(seed)
    loss = MEAN_LOSSES[seed % len(MEAN_LOSSES)]
    X, y, exposure = generate_overdispersed_counts(rng)
    y += 0.1 * (loss == Tweedie(2))
    weight = rng.lognormal(0, 1, len(y)) if seed % 2 else None
    offset = {"base_margin": np.log(exposure)} if loss.link == "log" and seed % 3 else {}
    params = [{}, {"init": "linear"}, {"cv": TimeSeriesSplit(3)}][rng.integers(3)]
    model = LeafRefitRegressor(loss, engine.name, n_estimators=30, random_state=seed, **params)
    prediction = model.fit(X, y, weight, **offset).predict(X, **offset)
    expected = np.average(y, weights=weight)
    assert np.average(prediction, weights=weight) == pytest.approx(expected, rel=1e-3)


def test_median_is_not_moved_to_mean():
    X, y, _ = generate_overdispersed_counts(np.random.default_rng(0))
    model = LeafRefitRegressor(MAE(), n_estimators=30, random_state=0).fit(X, y)
    assert model.predict(X).mean() < 0.7 * y.mean()
