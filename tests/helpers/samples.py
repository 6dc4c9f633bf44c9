"""Small seeded problems, and losses as a user would write them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from leafrefit.objectives import Loss


def generate_regression_data(rows=600, seed=0, columns=4, noise=0.5):
    """Values that float32 holds exactly, so that every engine and dtype sees the same data."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, columns)).astype(np.float32)
    y = 2 * X[:, 0] + np.sin(2 * X[:, 1]) + noise * rng.standard_t(4, rows)
    return X.astype(float), y.astype(np.float32).astype(float)


def generate_table(rows=600, seed=0, names=("north", "east", "south", "west", "centre")):
    """A frame with missing numbers and missing categories."""
    rng = np.random.default_rng(seed)
    X, y = generate_regression_data(rows, seed, 2)
    codes = rng.integers(-1, len(names), rows)
    frame = pd.DataFrame(
        {"size": X[:, 0], "age": np.where(rng.random(rows) < 0.2, np.nan, X[:, 1])}
    )
    frame["region"] = pd.Categorical.from_codes(codes, list(names))
    return frame, (y + 3 * (codes * 7 % 5)).astype(np.float32).astype(float)


@dataclass(frozen=True)
class Inventory(Loss):
    """A kinked cost, whose minimiser is the quantile at short / (short + spare)."""

    short: float = 3.0
    spare: float = 1.0

    def value(self, y, prediction):
        return np.where(
            y > prediction, self.short * (y - prediction), self.spare * (prediction - y)
        )

    def gradient(self, y, prediction):
        return np.where(y > prediction, -self.short, self.spare)


@dataclass(frozen=True)
class Expectile(Loss):
    def value(self, y, prediction):
        return np.where(y > prediction, 4, 1) * (y - prediction) ** 2

    def gradient(self, y, prediction):
        return np.where(y > prediction, 8, 2) * (prediction - y)


@dataclass(frozen=True)
class Elastic(Loss):
    """Both a kink and curvature."""

    def value(self, y, prediction):
        return np.abs(y - prediction) + 0.1 * (y - prediction) ** 2

    def gradient(self, y, prediction):
        return np.sign(prediction - y) + 0.2 * (prediction - y)


def generate_counts(rows=3000, seed=0, level=0.3):
    """Poisson counts, many of them zero, with their means."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, 4)).astype(np.float32).astype(float)
    mean = np.exp(level + 0.9 * X[:, 0] + 0.5 * X[:, 1])
    return X, rng.poisson(mean).astype(float), mean


def generate_costs(rows, seed=0):
    """Unit costs that differ by row. A fifth of the rows are sold out, so that excess is free."""
    rng = np.random.default_rng(seed)
    return pd.DataFrame({"under": rng.uniform(1, 9, rows), "over": 2.0 * (rng.random(rows) > 0.2)})


class Poisson(Loss):
    link = "log"

    def value(self, y, prediction):
        return prediction - y * np.log(prediction)

    def gradient(self, y, prediction):
        return 1 - y / prediction


class UserNewsvendor(Loss):
    """`Newsvendor`, as a user would write it."""

    def value(self, y, prediction, *, under, over):
        return np.maximum(under * (y - prediction), over * (prediction - y))

    def gradient(self, y, prediction, *, under, over):
        return np.where(y > prediction, -under, over)


def generate_store_sales(rows=4000, seed=0, sizes=None, growth=1.0):
    """Series of sizes from 1 to 1,000, with errors in proportion. Column 0 is the store."""
    rng = np.random.default_rng(seed)
    sizes = np.geomspace(1, 1000, 10) if sizes is None else sizes
    store, drivers = rng.integers(0, len(sizes), rows), rng.random((rows, 2))
    y = growth * sizes[store] * (1 + drivers[:, 0]) * rng.lognormal(0, 0.15, rows)
    return np.column_stack([store, drivers]), y


def generate_random_walks(periods=120, series=30, seed=0):
    """Growing series of many sizes, in order of time, as two lags and the next value."""
    rng = np.random.default_rng(seed)
    steps = rng.normal(0.01, 0.02, (periods + 2, series))
    values = np.geomspace(1, 3000, series) * np.exp(steps.cumsum(axis=0))
    return np.column_stack([values[1:-1].ravel(), values[:-2].ravel()]), values[2:].ravel()
