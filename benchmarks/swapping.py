"""Compares the test loss of leafrefit's drop-in regressors with the native ones, at defaults."""

import itertools
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import lightgbm
import numpy as np
import xgboost

import leafrefit
from leafrefit.objectives import Quantile

from . import panel_data
from .data import REAL_DATASETS, SMALL_DATASETS, generate_many_categories, split_dataset
from .report import compute_geometric_mean, print_table

LEVELS, SEEDS, DATASETS = (0.1, 0.5, 0.9, 0.99), (0, 1, 2), [*REAL_DATASETS, *SMALL_DATASETS]
MANY_CATEGORIES = "300 categories"


def compute_loss_ratio(job):
    engine, level, name, seed = job
    warnings.simplefilter("ignore")
    is_panel = name in panel_data.PANELS
    if name == MANY_CATEGORIES:
        rows = generate_many_categories()
        train, test = rows[:6000], rows[6000:]
    else:
        train, test = (
            panel_data.split_panel(name)[:2]
            if is_panel
            else split_dataset(name, seed, max_row_count=20_000)
        )
    if engine == "XGBoost":
        classes = leafrefit.xgboost.XGBRegressor, xgboost.XGBRegressor
        params = {
            "objective": "reg:quantileerror",
            "quantile_alpha": level,
            "enable_categorical": True,
        }
    else:
        classes = leafrefit.lightgbm.LGBMRegressor, lightgbm.LGBMRegressor
        params = {"objective": "quantile", "alpha": level, "verbose": -1}
    weight = None if is_panel else train.weight
    models = (
        regressor_class(n_jobs=1, **params).fit(train.X, train.y, sample_weight=weight)
        for regressor_class in classes
    )
    compute_loss = partial(
        Quantile(level).metric, test.y, sample_weight=None if is_panel else test.weight
    )
    return np.divide(*(compute_loss(model.predict(test.X)) for model in models))


def print_comparison(title, names, seeds):
    engines = ("XGBoost", "LightGBM")
    with ProcessPoolExecutor(2) as executor:
        ratios = list(
            executor.map(compute_loss_ratio, itertools.product(engines, LEVELS, names, seeds))
        )
    mean_ratios = compute_geometric_mean(np.reshape(ratios, (2, len(LEVELS), len(names), -1)), 3)
    rows = (
        (
            engine,
            *(
                f"{compute_geometric_mean(dataset_ratios):.3f} "
                f"(worst {dataset_ratios.max():.2f}, {names[dataset_ratios.argmax()]})"
                for dataset_ratios in engine_ratios
            ),
        )
        for engine, engine_ratios in zip(engines, mean_ratios, strict=True)
    )
    print_table(
        title, ["Engine", *(f"Level {level}: test loss / native" for level in LEVELS)], rows
    )


if __name__ == "__main__":
    print_comparison("Drop-in regressors: geometric mean over data sets", DATASETS, SEEDS)
    print_comparison(
        "Drop-in regressors: geometric mean over panels", [*panel_data.PANELS, MANY_CATEGORIES], [0]
    )
