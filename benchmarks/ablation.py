"""Measures each heuristic's gain on LightGBM: test loss with it ablated / default test loss.

Arguments select suites: train, refit, estimator.
"""

import itertools
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import cache
from importlib import import_module
from unittest import mock

import numpy as np

import leafrefit
from leafrefit.core.shrinkage import Shrinkage
from leafrefit.estimator import config
from leafrefit.estimator.linear import LinearStart
from leafrefit.objectives import Quantile

from . import panel_data
from .data import REAL_DATASETS, split_dataset
from .engines import LGB, Problem
from .report import compute_geometric_mean, print_table

LEVELS = (0.1, 0.5, 0.9)
QUANTILE_LOSS = Quantile(LEVELS)
PANELS = ["txhousing", "elecdemand", "births", "pizzaplace"]
SPLIT_GRADIENTS = "boosting.split_gradients"
AUTOMATIC_DECAY = "postprocessing.automatic_decay"
SUPPORT_OVERLAP = "postprocessing.support_overlap"
SIGNIFICANCE_MODULES = ("postprocessing.significance", SUPPORT_OVERLAP)
ADJUSTMENT = "postprocessing.adjustment"
# label: (module or class, attribute, replacement). A tuple of modules lists every module that
# binds the attribute. numba freezes globals, so no attribute here may be read inside a kernel.
TRAINING_ABLATIONS = {
    "no smoothing": ("objectives.loss_specs", "_BANDWIDTH_FACTOR", 1e-9),
    "no auxiliary median model": (SPLIT_GRADIENTS, "AuxiliaryMedianModel", lambda *_: None),
    "no clipped residuals": (SPLIT_GRADIENTS, "_MIN_MIXING_CORRELATION", 9.0),
    "no bias correction": ("boosting.subsampling", "_BIAS_LEARNING_RATE", 0.0),
}
REFIT_ABLATIONS = {
    "sample fraction to the power 1, not 4": (AUTOMATIC_DECAY, "_SAMPLE_FRACTION_POWER", 1),
    "cover of leaves without rows is ignored": (AUTOMATIC_DECAY, "_UNREACHED_SCALE", np.inf),
    "complete support overlap at 1, not 0.9": (SUPPORT_OVERLAP, "_COMPLETE_OVERLAP", 1.0),
    "support overlap to the power 1, not 16": (SUPPORT_OVERLAP, "_OVERLAP_POWER", 1),
    "significance level 0.5, not 0.005": (SIGNIFICANCE_MODULES, "SIGNIFICANCE_LEVEL", 0.5),
    "no leaf steps": (ADJUSTMENT, "_LEAF_LEARNING_RATE", 0.0),
    "8 tested rounds, not 64": (SIGNIFICANCE_MODULES, "MAX_TESTED_ROUND_COUNT", 8),
    "James-Stein bound at K, not K + √(2K)": (ADJUSTMENT, "_NULL_STANDARD_DEVIATIONS", 0.0),
    "no shrinkage of small leaves": ("postprocessing.context", "Shrinkage", lambda *_: Shrinkage()),
}
ESTIMATOR_ABLATIONS = {
    "one ensemble in the location model, not four": (
        "estimator.config",
        "_LOCATION_TREE_PARAMS",
        config._LOCATION_TREE_PARAMS[-1:],
    ),
    "no wider bandwidth": (SPLIT_GRADIENTS, "_MAX_BANDWIDTH_FACTOR", 1.0),
    "no winsorising of targets": ("estimator.outliers", "_MAX_SCALED_RESIDUAL", 1e12),
    "no imputation from a related column": ("estimator.linear", "_MIN_IMPUTATION_CORRELATION", 2.0),
    "leverage outliers are kept": (
        LinearStart,
        "find_leverage_outliers",
        lambda _, matrix, y: np.zeros(len(y), bool),
    ),
}


def evaluate_training(name, level, max_row_count=20_000, grow_fraction=1.0, round_count=1000):
    train, valid, test = split_dataset(name, 0, (0.6, 0.15, 0.25), max_row_count)
    problem = Problem(LGB, train, valid)
    learning_rate = 0.1 if max_row_count else 0.3
    model = problem.train_leafrefit(
        Quantile(level), round_count, 50, grow_fraction, thread_count=1, learning_rate=learning_rate
    )
    return problem.compute_loss(model, Quantile(level), test)


@cache
def train_initial_model(name, level):
    train, holdout, test = split_dataset(name, 0, (0.4, 0.4, 0.2), 10_000)
    model = Problem(LGB, train).train_native(level and Quantile(level), 100, thread_count=1)
    return model, train, holdout, test


def evaluate_refit(name, level, batch_size=None, transform_target=lambda y: y):
    """Refit on a batch of new rows. A `batch_size` below 1 is a fraction of the held-out rows.

    Without `batch_size`, a squared-error model is refitted on its training rows.
    """
    model, train, holdout, test = train_initial_model(name, batch_size and level)
    if batch_size is None:
        refit_rows = train
    else:
        refit_rows = holdout[: batch_size if batch_size >= 1 else int(batch_size * len(holdout))]
    model = leafrefit.refit(model, refit_rows.X, transform_target(refit_rows.y), Quantile(level))
    return Quantile(level).metric(transform_target(test.y), model.predict(test.X))


@cache
def train_on_panel(name, level):
    parts = panel_data.split_panel(name)
    return Problem(LGB, parts[0]).train_native(Quantile(level), 100, thread_count=1), *parts


def evaluate_refit_on_later_rows(name, level):
    model, _, valid, test = train_on_panel(name, level)
    recent_rows = valid[np.arange(len(valid.y)) > len(valid.y) / 2]
    return Quantile(level).metric(
        test.y, leafrefit.refit(model, recent_rows.X, recent_rows.y).predict(test.X)
    )


def evaluate_refit_on_large_series(name, level, repeat_count=1):
    """Refit on the largest third of the series with y × 1.5, and score the other series."""
    model, train, _, test = train_on_panel(name, level)
    scale_threshold = np.quantile(train.series_scale, 2 / 3)
    large_indices = np.flatnonzero(train.series_scale > scale_threshold)
    refit_rows = train[np.tile(large_indices, repeat_count)[-500 * repeat_count**4 :]]
    small_series = test[test.series_scale <= scale_threshold]
    prediction = leafrefit.refit(model, refit_rows.X, 1.5 * refit_rows.y).predict(small_series.X)
    return Quantile(level).metric(
        small_series.y, prediction, sample_weight=1 / small_series.series_scale
    )


def evaluate_estimator(name, _, outlier_fraction=0.0):
    train, test = split_dataset(name, 0, max_row_count=3000)
    y = train.y * np.where(np.random.default_rng(0).random(len(train)) < outlier_fraction, 100, 1)
    model = leafrefit.LeafRefitRegressor(QUANTILE_LOSS, n_jobs=1, random_state=0).fit(train.X, y)
    return test.compute_loss(QUANTILE_LOSS, model.predict(test.X))


def evaluate_estimator_on_flights(*_):
    train, test = split_dataset("flights", 0, max_row_count=200_000)
    model = leafrefit.LeafRefitRegressor(n_jobs=1, random_state=0).fit(train.X, train.y)
    return test.compute_loss(Quantile(0.5), model.predict(test.X))


def evaluate_linear_init(name, _, corruption_factor):
    """Multiply `lag_1` by `corruption_factor`: in 10% of rows if NaN, else 1% of training rows."""
    train, valid, test = panel_data.split_panel(name)

    def corrupt_lag(X, fraction):
        is_corrupted = np.random.default_rng(0).random(len(X)) < fraction
        return X.assign(lag_1=X.lag_1 * np.where(is_corrupted, corruption_factor, 1))

    fractions = (0.1, 0.1) if np.isnan(corruption_factor) else (0.01, 0)
    model = leafrefit.LeafRefitRegressor(QUANTILE_LOSS, init="linear", n_jobs=1, random_state=0)
    model.fit(
        corrupt_lag(train.X, fractions[0]),
        train.y,
        eval_set=(corrupt_lag(valid.X, fractions[1]), valid.y),
    )
    return QUANTILE_LOSS.metric(test.y, model.predict(corrupt_lag(test.X, fractions[1])))


SMALL_DATASETS = ["ames", "car_prices", "auto", "friedman1"]
AUTOCORRELATED_PANELS = ["gdp", "elecdemand"]
# suite: (ablations, {column heading: (function, data sets, quantile levels, keyword arguments)})
SUITES = {
    "train": (
        TRAINING_ABLATIONS,
        {
            "7 data sets, levels 0.1, 0.5 and 0.9": (evaluate_training, REAL_DATASETS, LEVELS, {}),
            "Level 0.99": (evaluate_training, REAL_DATASETS, [0.99], {}),
            "Median, 30 rounds": (evaluate_training, REAL_DATASETS, [0.5], {"round_count": 30}),
            "Flights, `grow_fraction=0.25`": (
                evaluate_training,
                ["flights"],
                [0.5],
                {"max_row_count": None, "grow_fraction": 0.25, "round_count": 300},
            ),
        },
    ),
    "refit": (
        REFIT_ABLATIONS,
        {
            "Training rows, squared error to pinball loss": (
                evaluate_refit,
                REAL_DATASETS,
                LEVELS,
                {},
            ),
            "20 new rows, no drift": (evaluate_refit, REAL_DATASETS, LEVELS, {"batch_size": 20}),
            "Half as many new rows as training rows, no drift": (
                evaluate_refit,
                REAL_DATASETS,
                LEVELS,
                {"batch_size": 0.5},
            ),
            "400 new rows, y squared": (
                evaluate_refit,
                REAL_DATASETS,
                LEVELS,
                {"batch_size": 400, "transform_target": np.square},
            ),
            "Panels, later periods": (evaluate_refit_on_later_rows, PANELS, LEVELS, {}),
            "Series absent from 500 rows": (
                evaluate_refit_on_large_series,
                ["txhousing", "births"],
                LEVELS,
                {},
            ),
            "Series absent from a large batch": (
                evaluate_refit_on_large_series,
                ["txhousing", "births"],
                LEVELS,
                {"repeat_count": 4},
            ),
        },
    ),
    "estimator": (
        ESTIMATOR_ABLATIONS,
        {
            "Small data sets": (evaluate_estimator, SMALL_DATASETS, [None], {}),
            "2% outliers in y": (
                evaluate_estimator,
                SMALL_DATASETS,
                [None],
                {"outlier_fraction": 0.02},
            ),
            "150,000 flights": (evaluate_estimator_on_flights, ["flights"], [None], {}),
            "10% missing values in a lag": (
                evaluate_linear_init,
                AUTOCORRELATED_PANELS,
                [None],
                {"corruption_factor": np.nan},
            ),
            "1% outliers in a lag": (
                evaluate_linear_init,
                AUTOCORRELATED_PANELS,
                [None],
                {"corruption_factor": 1000},
            ),
        },
    ),
}


def evaluate_job(job):
    suite, case, ablation, *arguments = job
    warnings.simplefilter("ignore")
    ablations, cases = SUITES[suite]
    evaluate, _, _, settings = cases[case]
    with ExitStack() as patches:
        if ablation:
            owners, attribute, replacement = ablations[ablation]
            for owner in owners if isinstance(owners, tuple) else [owners]:
                target = import_module(f"leafrefit.{owner}") if isinstance(owner, str) else owner
                patches.enter_context(mock.patch.object(target, attribute, replacement))
        return evaluate(*arguments, **settings)


def print_ablation_table(suite):
    ablations, cases = SUITES[suite]
    with ProcessPoolExecutor(2) as executor:

        def compute_mean_loss(case, ablation):
            jobs = itertools.product([suite], [case], [ablation], *cases[case][1:3])
            return compute_geometric_mean(list(executor.map(evaluate_job, jobs)))

        baseline_losses = {case: compute_mean_loss(case, None) for case in cases}
        rows = (
            (
                ablation,
                *(compute_mean_loss(case, ablation) / baseline_losses[case] for case in cases),
            )
            for ablation in ablations
        )
        print_table(
            f"{suite}: test loss with the ablation / default test loss", ["Ablation", *cases], rows
        )


if __name__ == "__main__":
    for suite in sys.argv[1:] or SUITES:
        print_ablation_table(suite)
