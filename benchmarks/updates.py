"""Twelve rolling updates of a forecast, each scored on the next batch.

Every strategy starts from the same model, on eight panels with and without a time column. The
argument `basic` runs only the first two strategies, which commit 1293d21 also supports.
"""

import itertools
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import lightgbm
import numpy as np
from threadpoolctl import threadpool_limits

import leafrefit
from leafrefit.objectives import Quantile

from .panel_data import Panel, load_panel
from .report import compute_geometric_mean, print_table, time_call

PANELS = [
    "us_employment",
    "txhousing",
    "pizzaplace",
    "rodents",
    "elecdemand",
    "births",
    "departures",
    "diseases",
]
LOSS = Quantile([0.1, 0.5, 0.9])
UPDATE_COUNT = 12
INITIAL_TIME_FRACTION = 0.5
PARAMS = {"learning_rate": 0.05, "verbose": -1, "num_threads": 1, "force_col_wise": True}
ROUND_COUNT = 300
ADD_TREES_STRATEGY = "`refit` on recency-weighted history, then 20 more trees"


def compute_recency_weights(rows):
    """Return exponential weights with a half-life of a quarter of the time range."""
    return 0.5 ** (4 * (rows.time.max() - rows.time) / np.ptp(rows.time))


class BoosterUpdater:
    """A LightGBM model for each level."""

    def train(self, history):
        return [self._train_level(None, history, level, ROUND_COUNT, None) for level in LOSS.levels]

    def _train_level(self, model, rows, level, round_count, weight):
        data = lightgbm.Dataset(rows.X, rows.y, weight=weight)
        params = PARAMS | {"objective": Quantile(level)}
        return leafrefit.lightgbm.train(params, data, round_count, init_model=model)

    def refit(self, models, rows, **options):
        pairs = zip(models, map(Quantile, LOSS.levels), strict=True)
        return [leafrefit.refit(model, rows.X, rows.y, loss, **options) for model, loss in pairs]

    def refit_on_history(self, inputs):
        weight = compute_recency_weights(inputs.history)
        return self.refit(inputs.initial_model, inputs.history, sample_weight=weight)

    def refit_and_add_trees(self, inputs):
        pairs = zip(self.refit_on_history(inputs), LOSS.levels, strict=True)
        weight = compute_recency_weights(inputs.history)
        return [
            self._train_level(model, inputs.history, level, 20, weight) for model, level in pairs
        ]

    def predict(self, models, X):
        return np.sort([model.predict(X, num_threads=1) for model in models], axis=0).T


class EstimatorUpdater:
    def train(self, history):
        holdout_split = np.split(np.arange(len(history.y)), [int(0.8 * len(history.y))])
        model = leafrefit.LeafRefitRegressor(LOSS, cv=[holdout_split], n_jobs=1, random_state=0)
        return model.fit(history.X, history.y)

    def refit(self, model, rows, **options):
        return leafrefit.refit(model, rows.X, rows.y, **options)

    def refit_on_history(self, inputs):
        weight = compute_recency_weights(inputs.history)[-len(inputs.post_training_rows.y) :]
        return self.refit(
            inputs.initial_model, inputs.post_training_rows, sample_weight=weight, extrapolate=True
        )

    def predict(self, model, X):
        return model.predict(X)


UPDATERS = {"LightGBM Boosters": BoosterUpdater(), "LeafRefitRegressor": EstimatorUpdater()}


class UpdateInputs(NamedTuple):
    """The models and rows available to a strategy at one update."""

    initial_model: object
    previous_model: object
    batch: Panel
    history: Panel  # all rows so far
    post_training_rows: Panel  # the rows of `history` that `initial_model` was not trained on


# Each strategy returns the next model.
STRATEGIES = {
    "no update": lambda updater, inputs: inputs.previous_model,
    "`refit` on the new batch": lambda updater, inputs: updater.refit(
        inputs.previous_model, inputs.batch
    ),
    "`refit` on the new batch, `extrapolate=True`": lambda updater, inputs: updater.refit(
        inputs.previous_model, inputs.batch, extrapolate=True
    ),
    "`refit` on recency-weighted history": lambda updater, inputs: updater.refit_on_history(inputs),
    ADD_TREES_STRATEGY: lambda updater, inputs: updater.refit_and_add_trees(inputs),
    "retraining": lambda updater, inputs: updater.train(inputs.history),
}


def evaluate_job(job):
    """Return the mean test loss and the mean update time of each strategy."""
    model_type, has_time_column, name, strategies = job
    warnings.simplefilter("ignore")
    threadpool_limits(1)
    updater = UPDATERS[model_type]
    panel, time_fraction = load_panel(name)
    batch_indices = np.floor(
        (time_fraction - INITIAL_TIME_FRACTION) / (1 - INITIAL_TIME_FRACTION) * (UPDATE_COUNT + 1)
    )

    def select_rows(mask):
        rows = panel[mask]
        rows.time = time_fraction[mask]
        rows.X = rows.X.assign(time=rows.time) if has_time_column else rows.X
        return rows

    initial_model, results = updater.train(select_rows(batch_indices < 0)), []
    for strategy in strategies:
        model, scores = initial_model, []
        for update_index in range(UPDATE_COUNT):
            rows = (
                select_rows(batch_indices == update_index),
                select_rows(batch_indices <= update_index),
                select_rows((batch_indices >= 0) & (batch_indices <= update_index)),
            )
            inputs = UpdateInputs(initial_model, model, *rows)
            model, seconds = time_call(STRATEGIES[strategy], updater, inputs)
            test = select_rows(batch_indices == update_index + 1)
            scores.append((LOSS.metric(test.y, updater.predict(model, test.X)), seconds))
        results.append(np.mean(scores, axis=0))
    return results


def evaluate_strategies(model_type, strategies):
    """Return an array with the axes (time column, panel, strategy, metric)."""
    jobs = itertools.product([model_type], (False, True), PANELS, [strategies])
    with ProcessPoolExecutor(2) as executor:
        return np.reshape(
            list(executor.map(evaluate_job, jobs)), (2, len(PANELS), len(strategies), 2)
        )


if __name__ == "__main__":
    for model_type in UPDATERS:
        strategies = [
            strategy
            for strategy in STRATEGIES
            if model_type == "LightGBM Boosters" or strategy != ADD_TREES_STRATEGY
        ]
        strategies = strategies[: 2 if "basic" in sys.argv else None]
        results = evaluate_strategies(model_type, strategies)
        loss = results[..., 0] / results[..., :1, 0]
        relative_metrics = results / results[..., -1:, :]
        columns = *compute_geometric_mean(loss, 1), loss.max(axis=(0, 1))
        columns += tuple(compute_geometric_mean(relative_metrics, (0, 1)).T)
        header = [
            "Strategy",
            "Test loss / no update",
            "Test loss / no update, with a time column",
            "Test loss / no update, worst panel",
            f"Test loss / {strategies[-1]}",
            f"Update time / {strategies[-1]}",
        ]
        print_table(
            f"Rolling updates: {model_type}", header, zip(strategies, *columns, strict=True)
        )
