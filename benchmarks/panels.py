"""Compares LeafRefitRegressor with native LightGBM on panels, with and without scaling."""

import itertools
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import lightgbm
import numpy as np

from leafrefit import LeafRefitRegressor
from leafrefit.objectives import Quantile

from .panel_data import PANELS, compute_panel_metrics, split_panel
from .report import compute_geometric_mean, print_table, time_call

LEVELS, SEEDS = (0.1, 0.5, 0.9), (0, 1)


def fit_lightgbm(train, valid, seed, transform=np.asarray, inverse_transform=np.asarray):
    datasets = [lightgbm.Dataset(part.X, transform(part.y)) for part in (train, valid)]
    params = {"objective": "quantile", "early_stopping_round": 50, "num_threads": 1, "verbose": -1}
    models = [
        lightgbm.train(params | {"alpha": level}, datasets[0], 2000, datasets[1:])
        for level in LEVELS
    ]
    return lambda test: (
        np.sort([inverse_transform(model.predict(test.X, num_threads=1)) for model in models], 0).T
    )


def fit_estimator(train, valid, seed, **params):
    model = LeafRefitRegressor(Quantile(LEVELS), n_jobs=1, random_state=seed, **params)
    model.fit(train.X, train.y, eval_set=(valid.X, valid.y))
    return lambda test: model.predict(test.X)


def fit_scaled(method, train, valid, seed):
    predict = method(train.scale_by_rolling_mean(), valid.scale_by_rolling_mean(), seed)
    return lambda test: predict(test.scale_by_rolling_mean()) * test.rolling_mean[:, None]


METHODS = {
    "LightGBM": fit_lightgbm,
    "LightGBM on log(1 + y)": partial(fit_lightgbm, transform=np.log1p, inverse_transform=np.expm1),
    "LightGBM, divided by rolling mean": partial(fit_scaled, fit_lightgbm),
    "LeafRefitRegressor": fit_estimator,
    '`init="linear"`': partial(fit_estimator, init="linear"),
    "LeafRefitRegressor, divided by rolling mean": partial(fit_scaled, fit_estimator),
    '`init="linear"`, divided by rolling mean': partial(
        fit_scaled, partial(fit_estimator, init="linear")
    ),
}


def evaluate_job(job):
    """Return `compute_panel_metrics`, the fraction of negative forecasts, and the fit time."""
    method, name, seed = job
    warnings.simplefilter("ignore")
    train, valid, test = split_panel(name)
    predict, seconds = time_call(METHODS[method], train, valid, seed)
    prediction = predict(test)
    return *compute_panel_metrics(test, prediction, LEVELS), np.mean(prediction < 0), seconds


def evaluate_method(method, seeds=SEEDS, worker_count=2):
    """Return the means over `seeds`, with shape (metric count, panel count)."""
    with ProcessPoolExecutor(worker_count) as executor:
        results = list(executor.map(evaluate_job, itertools.product([method], PANELS, seeds)))
    return np.reshape(results, (len(PANELS), len(seeds), -1)).mean(axis=1).T


if __name__ == "__main__":
    results = {method: evaluate_method(method) for method in METHODS}
    baseline = np.minimum(results["LightGBM"], results["LightGBM on log(1 + y)"])
    rows = [
        (
            name,
            *compute_geometric_mean(metrics[:2] / baseline[:2], 1),
            metrics[2].mean(),
            metrics[3].max(),
            metrics[4].sum(),
        )
        for name, metrics in results.items()
    ]
    ratio_headings = [
        "Test loss / LightGBM's",
        "Test loss with each series divided by its mean / LightGBM's",
    ]
    header = [
        "Model",
        *ratio_headings,
        "Mean of the worst tail coverage error",
        "Maximum fraction of negative forecasts",
        "Total fit time (s)",
    ]
    print_table("Panels, relative to the better of LightGBM on y and on log(1 + y)", header, rows)
    unscaled_ratios = results["LeafRefitRegressor"][:2] / baseline[:2]
    scaled_ratios = (
        results["LeafRefitRegressor, divided by rolling mean"][:2]
        / results["LightGBM, divided by rolling mean"][:2]
    )
    rows = [*zip(PANELS, *unscaled_ratios, *scaled_ratios, strict=True)]
    rows.append(
        ("geometric mean", *compute_geometric_mean(np.vstack([unscaled_ratios, scaled_ratios]), 1))
    )
    header = ["Panel", *ratio_headings]
    header += [f"{heading} (both on y / rolling mean)" for heading in ratio_headings]
    print_table("LeafRefitRegressor by panel", header, rows)
