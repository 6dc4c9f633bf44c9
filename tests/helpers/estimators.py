"""Factories, data and metrics for the tests of `LeafRefitRegressor`."""

import numpy as np

from leafrefit import LeafRefitRegressor, coverage
from leafrefit.objectives import MAE, Quantile


def create_fast_estimator(engine, loss=None, **params):
    defaults = {"learning_rate": 0.2, "early_stopping_rounds": 8, "random_state": 0}
    return LeafRefitRegressor(loss or MAE(), engine.name, **defaults | params)


INTERVAL_LOSS = Quantile([0.1, 0.9])


def generate_grouped_data(seed):
    rng = np.random.default_rng(seed)
    groups = np.repeat(np.arange(300), 10)
    X = rng.normal(size=(300, 4))[groups]
    return X, X[:, 0] + rng.normal(size=300)[groups] + 0.1 * rng.normal(size=3000), groups


def compute_interval_coverage(model, X, y):
    return np.diff(coverage(y, model.predict(X)).below)[0]
