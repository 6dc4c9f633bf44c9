"""Prunes 1,000 trees, beside truncation and retraining. Arguments: tables, panels, memory."""

import json
import subprocess
import sys
from functools import partial

import numpy as np

import leafrefit
from leafrefit.objectives import Quantile, SquaredError

from .data import REAL_DATASETS, SMALL_DATASETS, Rows, split_dataset
from .engines import ENGINES, Problem
from .panel_data import split_panel
from .report import compute_geometric_mean, print_table, time_call

ROUND_COUNT = 1000
LEARNING_RATE = 0.03
RETRAINING_RATES = (0.1, 0.2, 0.3, 0.5)
PANEL_NAMES = ("us_employment", "txhousing", "pizzaplace", "births", "gdp")
LOSSES = (SquaredError(), Quantile(0.9))
MEMORY_SCRIPT = """
import json, resource, time, lightgbm, leafrefit
from benchmarks.data import generate_friedman
rows = generate_friedman(1_000_000)
model = lightgbm.train({"verbose": -1}, lightgbm.Dataset(rows.X[:100_000], rows.y[:100_000]), 1000)
leafrefit.prune_trees(model, rows.X, 100, verbose=False)
print(json.dumps(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6))
"""


def load_splits(name):
    """Return the training rows, the test rows, and a mask of the test rows of small series."""
    if name not in PANEL_NAMES:
        return *split_dataset(
            name, fractions=(0.9, 0.1) if name == "flights" else (0.75, 0.25)
        ), None
    train, _, test = split_panel(name)
    is_small = test.series_scale <= np.quantile(test.series_scale, 0.25)
    return Rows(train.X, train.y), Rows(test.X, test.y), is_small


def measure_pruning(name, engine, loss):
    """Return ratios to the unpruned model, which has the engine's native objective."""
    train, test, is_small = load_splits(name)
    native_loss = loss if isinstance(loss, Quantile) else None
    train_model = partial(Problem(engine, train).train_native, native_loss)
    model, training_seconds = time_call(train_model, ROUND_COUNT, learning_rate=LEARNING_RATE)
    prune = partial(
        leafrefit.prune_trees, model, train.X, sample_weight=train.weight, verbose=False
    )
    tenth, pruning_seconds = time_call(prune, ROUND_COUNT // 10)
    original = engine.predict(model, test.X)
    pruned = engine.predict(tenth, test.X)

    def compute_ratio(prediction, rows=slice(None)):
        subset = test[rows]
        return subset.compute_loss(loss, prediction[rows]) / subset.compute_loss(
            loss, original[rows]
        )

    retrained = (train_model(ROUND_COUNT // 10, learning_rate=rate) for rate in RETRAINING_RATES)
    return {
        "tenth": compute_ratio(pruned),
        "twentieth": compute_ratio(engine.predict(prune(ROUND_COUNT // 20), test.X)),
        "truncated": compute_ratio(engine.predict(model, test.X, ROUND_COUNT // 10)),
        "retrained": min(compute_ratio(engine.predict(each, test.X)) for each in retrained),
        "time": pruning_seconds / training_seconds,
        "speed-up": measure_prediction_speedup(engine, model, tenth, test),
        "coverage": abs(np.mean(test.y <= pruned) - np.mean(test.y <= original)),
        "small": np.nan if is_small is None else compute_ratio(pruned, is_small),
    }


def measure_prediction_speedup(engine, model, pruned, test):
    """Time the engine on 10,000 rows that are already numeric, as in a batch job."""
    rows = test[np.arange(10_000) % len(test)].X
    codes = rows.apply(lambda column: column.cat.codes if column.dtype == "category" else column)
    matrix = np.ascontiguousarray(codes, np.float32)
    predictors = [getattr(each, "inplace_predict", each.predict) for each in (model, pruned)]
    seconds = np.min(
        [[time_call(each, matrix)[1] for each in predictors] for _ in range(2)], axis=0
    )
    return seconds[0] / seconds[1]


def summarize_results(names, engine, loss):
    results = [measure_pruning(name, engine, loss) for name in names]
    for name, result in zip(names, results, strict=True):
        print(name, {key: round(float(value), 3) for key, value in result.items()}, file=sys.stderr)
    columns = {key: np.array([result[key] for result in results]) for key in results[0]}

    def format_ratios(key):
        values = columns[key]
        if np.isnan(values).all():
            return ""
        return f"{compute_geometric_mean(values):.3f} / {values.max():.2f}"

    is_quantile = isinstance(loss, Quantile)
    return (
        f"{engine.label}, {'level 0.9' if is_quantile else 'squared error'}",
        *map(format_ratios, ("tenth", "twentieth", "truncated", "retrained", "small", "time")),
        f"{compute_geometric_mean(columns['speed-up']):.1f}×",
        columns["coverage"].max() if is_quantile else "",
    )


def benchmark_pruning(title, names):
    header = [
        *("Model", "Loss at a tenth", "At a twentieth", "Truncated", "Retrained"),
        *("Smallest quartile of series", "Time / training", "Prediction speed-up"),
        "Largest change in coverage",
    ]
    rows = (summarize_results(names, engine, loss) for engine in ENGINES for loss in LOSSES)
    print_table(title, header, rows)


def benchmark_memory():
    gigabytes = json.loads(subprocess.check_output([sys.executable, "-c", MEMORY_SCRIPT]))
    print(f"\nPeak memory of a process with 1,000,000 rows and 1,000 trees: {gigabytes:.2f} GB")


if __name__ == "__main__":
    parts = {
        "tables": partial(benchmark_pruning, "Tables", [*REAL_DATASETS, *SMALL_DATASETS]),
        "panels": partial(benchmark_pruning, "Panels", PANEL_NAMES),
        "memory": benchmark_memory,
    }
    for engine in ENGINES:  # Loads the compiled kernels.
        measure_pruning("auto", engine, SquaredError())
    for part in sys.argv[1:] or parts:
        parts[part]()
