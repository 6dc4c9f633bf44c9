"""Panel data of daily counts, and cached models that are trained on it."""

from dataclasses import dataclass
from functools import cache

import numpy as np

import leafrefit
from leafrefit import predict
from leafrefit.objectives import SquaredError, Tweedie
from tests.helpers.engines import LGB, XGB

SEEDS, STORE_COUNT, DAY_COUNT = range(3), 30, 120


def train_model(kind, X, y, loss):
    if kind == "estimator":
        fast_params = {"learning_rate": 0.2, "early_stopping_rounds": 10, "random_state": 0}
        return leafrefit.LeafRefitRegressor(loss, validation_fraction=0.4, **fast_params).fit(X, y)
    engine = XGB if kind == "xgboost" else LGB
    if isinstance(loss, Tweedie):
        objective = "count:poisson" if engine is XGB else "poisson"
        return engine.train_native(X, y, 70, rate=0.2, depth=5, min_rows=20, objective=objective)
    if isinstance(loss, SquaredError):
        return engine.train_native(X, y, 50, depth=4, min_rows=20)
    return engine.train(X, y, loss, 50, rate=0.15, depth=5, min_rows=20)


@dataclass(frozen=True)
class Panel:
    """Steady stores of log-normal size with daily counts. The first column is the store."""

    seed: int
    typical: float = 30.0
    columns: int = 1  # The second is the weekday, and the third is the day.

    @property
    def sizes(self):
        return np.sort(self.typical * np.random.default_rng(self.seed).lognormal(0, 1, STORE_COUNT))

    def generate_days(self, first, count, stores=range(STORE_COUNT), growth=1.0):
        day, store = (each.ravel() for each in np.meshgrid(range(first, first + count), stores))
        mean = growth * self.sizes[store] * (1 + 0.3 * (day % 7 > 4) * (self.columns > 1))
        y = np.random.default_rng([self.seed, first]).poisson(mean)
        return np.column_stack([store, day % 7, day])[:, : self.columns].astype(float), 1.0 * y

    def compute_loss(self, model, loss, stores=range(STORE_COUNT), growth=1.0):
        """The loss on later days, with every store counting alike."""
        X, y = self.generate_days(9000, 140, stores, growth)
        weight = 1 / self.sizes[X[:, 0].astype(int)]
        return loss.metric(y, predict(model, X), sample_weight=weight)


@cache
def get_panel_model(kind, panel, loss, factor=1, offset=0):
    """Return a cached model of the targets `factor * y + offset`. Callers must not modify it."""
    X, y = panel.generate_days(0, DAY_COUNT)
    return train_model(kind, X, factor * y + offset, loss)
