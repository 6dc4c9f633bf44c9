"""Compares methods that derive an 80% prediction interval from a squared-error model."""

import itertools
import warnings
from concurrent.futures import ProcessPoolExecutor

import lightgbm
import numpy as np

import leafrefit
from leafrefit import calibrate, refit
from leafrefit.objectives import Quantile

from . import data, panel_data
from .report import compute_geometric_mean, print_table

QUANTILE_LOSS = Quantile([0.1, 0.9])
DATASETS_BY_SPLIT = {
    "random split": [
        name for name in (*data.REAL_DATASETS, *data.SMALL_DATASETS) if name != "meats"
    ],
    "time split": list(panel_data.PANELS),
}


def predict_conformal_ratio(model, train, holdout, X):
    """Scale predictions by the holdout quantiles of y / prediction, with a positive divisor."""
    holdout_scale, test_scale = (
        np.maximum(model.predict(features), 0.01 * np.abs(train.y).mean())
        for features in (holdout.X, X)
    )
    return np.outer(test_scale, np.quantile(holdout.y / holdout_scale, QUANTILE_LOSS.levels))


METHODS = {
    "`calibrate` on held-out rows": lambda model, train, holdout: calibrate(
        model, holdout.X, holdout.y, QUANTILE_LOSS, extrapolate=True
    ),
    "`refit` on held-out rows": lambda model, train, holdout: refit(
        model, holdout.X, holdout.y, QUANTILE_LOSS, extrapolate=True
    ),
    "`calibrate` and then `refit`, on held-out rows": lambda model, train, holdout: refit(
        calibrate(model, holdout.X, holdout.y, QUANTILE_LOSS, extrapolate=True),
        holdout.X,
        holdout.y,
        extrapolate=True,
    ),
    "`refit` on the training rows, then `calibrate`": lambda model, train, holdout: calibrate(
        refit(model, train.X, train.y, QUANTILE_LOSS), holdout.X, holdout.y, extrapolate=True
    ),
}


def generate_metrics(job):
    """Yield each method's test loss and the absolute difference of its coverage from 0.8."""
    split_type, name, seed = job
    warnings.simplefilter("ignore")
    splits = (
        data.split_dataset(name, seed, (0.55, 0.2, 0.25), 20_000)
        if split_type == "random split"
        else panel_data.split_panel(name)
    )
    train, holdout, test = splits
    model = lightgbm.LGBMRegressor(
        n_jobs=1, verbose=-1, subsample=0.9, subsample_freq=1, random_state=seed
    )
    model.fit(train.X, train.y)
    intervals = [
        leafrefit.predict(convert_model(model, train, holdout), test.X)
        for convert_model in METHODS.values()
    ]
    for interval in (predict_conformal_ratio(model, train, holdout, test.X), *intervals):
        below, at_or_below = leafrefit.coverage(test.y, interval)
        yield (
            QUANTILE_LOSS.metric(test.y, interval),
            max(below[1] - at_or_below[0] - 0.8, 0.8 - at_or_below[1] + below[0], 0),
        )


def evaluate_job(job):
    return list(generate_metrics(job))


if __name__ == "__main__":
    columns = []
    with ProcessPoolExecutor(2) as executor:
        for split_type, names in DATASETS_BY_SPLIT.items():
            loss, coverage_error = np.transpose(
                list(executor.map(evaluate_job, itertools.product([split_type], names, range(3))))
            )
            columns += [compute_geometric_mean(loss / loss[0], 1), coverage_error.mean(axis=1)]
    metric_names = ["test loss / conformal ratio's", "coverage error of the 80% interval"]
    header = ["Method"]
    header += [
        f"{split_type.capitalize()}: {metric}"
        for split_type in DATASETS_BY_SPLIT
        for metric in metric_names
    ]
    print_table(
        "80% prediction intervals from a squared-error model",
        header,
        zip(["conformal ratio (quantiles of y / prediction)", *METHODS], *columns, strict=True),
    )
