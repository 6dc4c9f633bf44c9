"""Compares LeafRefitRegressor with other CPU quantile models on shuffled data sets.

Every model uses its defaults and one thread, and trains on 75% of at most 5,000 rows.
"""

import itertools
import pickle
import warnings
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import leafrefit
from leafrefit.objectives import Quantile

from .data import GENERATED_DATASETS, REAL_DATASETS, SMALL_DATASETS, split_dataset
from .peers import convert_categories_to_strings, create_catboost_pool
from .report import compute_geometric_mean, print_table, time_call

MAX_ROW_COUNT, SEEDS = 5000, (20,)
DATASETS = [*REAL_DATASETS, *SMALL_DATASETS, *GENERATED_DATASETS]
NOISY_DATASETS = [*REAL_DATASETS, "sacramento", "check_times"]
NINETEEN_LEVELS, THREE_LEVELS = tuple((np.arange(1, 20) / 20).tolist()), (0.1, 0.5, 0.9)
RATIO_HEADINGS = ["Test loss / ChimeraBoost's", "Fit time / ChimeraBoost's"]


def encode_as_numeric(X):
    """Encode categories as their codes, and missing values as -1e9."""
    frame = pd.DataFrame(X)
    codes = {name: frame[name].cat.codes for name in frame.select_dtypes("category")}
    return frame.assign(**codes).astype(float).fillna(-1e9).to_numpy()


def fit_estimator(rows, levels, seed):
    model = leafrefit.LeafRefitRegressor(Quantile(levels), n_jobs=1, random_state=seed)
    model.fit(rows.X, rows.y, rows.weight)
    return model, lambda test: model.predict(test.X)


def fit_chimeraboost(rows, levels, seed):
    from chimeraboost import ChimeraBoostQuantileRegressor

    X, categorical_columns = convert_categories_to_strings(rows.X)
    model = ChimeraBoostQuantileRegressor(list(levels), thread_count=1, random_state=seed)
    categorical_indices = [list(X).index(name) for name in categorical_columns] or None
    model.fit(X, rows.y, cat_features=categorical_indices, sample_weight=rows.weight)
    return model, lambda test: model.predict(convert_categories_to_strings(test.X)[0])


def fit_quantile_forest(rows, levels, seed):
    from quantile_forest import RandomForestQuantileRegressor

    model = RandomForestQuantileRegressor(random_state=seed)
    model.fit(encode_as_numeric(rows.X), rows.y, rows.weight)
    return model, lambda test: model.predict(encode_as_numeric(test.X), list(levels))


def fit_catboost(rows, levels, seed):
    from catboost import CatBoostRegressor

    train_row_count = int(0.8 * len(rows))
    name = f"MultiQuantile:alpha={','.join(map(str, levels))}"
    common_params = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}
    model = CatBoostRegressor(
        loss_function=name, learning_rate=0.1, random_seed=seed, **common_params
    )
    validation_options = {
        "eval_set": create_catboost_pool(rows[train_row_count:]),
        "early_stopping_rounds": 50,
    }
    model.fit(create_catboost_pool(rows[:train_row_count]), **validation_options)
    return model, lambda test: np.sort(model.predict(create_catboost_pool(test), thread_count=1))


def fit_ngboost(rows, levels, seed):
    from ngboost import NGBRegressor

    model = NGBRegressor(verbose=False, random_state=seed)
    model.fit(encode_as_numeric(rows.X), rows.y, sample_weight=rows.weight)
    return model, lambda test: model.pred_dist(encode_as_numeric(test.X)).ppf(np.c_[list(levels)]).T


METHODS = {
    "ChimeraBoost": fit_chimeraboost,
    "LeafRefitRegressor": fit_estimator,
    "quantile-forest": fit_quantile_forest,
    "CatBoost `MultiQuantile`": fit_catboost,
    "NGBoost": fit_ngboost,
}


def evaluate_job(job):
    """Return the pinball loss, coverage error, fit time, prediction time and pickle size."""
    method, levels, name, seed = job
    warnings.simplefilter("ignore")
    threadpool_limits(1)
    train, test = split_dataset(name, seed, max_row_count=MAX_ROW_COUNT)
    if method in ("ChimeraBoost", "LeafRefitRegressor"):
        METHODS[method](train[:150], levels, seed)[1](test)  # loads the compiled kernels
    (model, predict), fit_seconds = time_call(METHODS[method], train, levels, seed)
    prediction, predict_seconds = time_call(predict, test)
    coverage_error = 0.0
    if len(levels) > 1:
        interval = prediction[:, [levels.index(0.1), levels.index(0.9)]]
        below, at_or_below = leafrefit.coverage(test.y, interval, sample_weight=test.weight)
        # Targets that tie with an interval bound may count on either side.
        coverage_error = max(below[1] - at_or_below[0] - 0.8, 0.8 - at_or_below[1] + below[0], 0)
    loss = test.compute_loss(Quantile(levels), prediction)
    return loss, coverage_error, fit_seconds, predict_seconds, len(pickle.dumps(model))


def evaluate_method(method, levels, names=DATASETS, seeds=SEEDS, worker_count=2):
    """Return the means over `seeds`, with shape (metric count, data set count)."""
    with ProcessPoolExecutor(worker_count) as executor:
        results = list(
            executor.map(evaluate_job, itertools.product([method], [levels], names, seeds))
        )
    return np.reshape(results, (len(names), len(seeds), -1)).mean(axis=1).T


def print_comparison(title, methods, levels, names):
    results = {method: evaluate_method(method, levels, names) for method in methods}
    baseline = results["ChimeraBoost"]
    rows = [
        (method, *compute_geometric_mean(metrics[[0, 2]] / baseline[[0, 2]], 1), metrics[1].mean())
        for method, metrics in results.items()
    ]
    print_table(title, ["Model", *RATIO_HEADINGS, "Coverage error of the 80% interval"], rows)
    estimator_metrics = results["LeafRefitRegressor"]
    dataset_rows = zip(
        names,
        estimator_metrics[0] / baseline[0],
        estimator_metrics[2] / baseline[2],
        estimator_metrics[2],
        strict=True,
    )
    print_table(
        "LeafRefitRegressor by data set",
        ["Data set", *RATIO_HEADINGS, "Fit time (s)"],
        dataset_rows,
    )


if __name__ == "__main__":
    print_comparison("19 quantile levels", METHODS, NINETEEN_LEVELS, DATASETS)
    print_comparison(
        "3 quantile levels, noisy data sets", list(METHODS)[:2], THREE_LEVELS, NOISY_DATASETS
    )
