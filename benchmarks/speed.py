"""Times leafrefit and the native engines.

Arguments select benchmarks: refit, train, first_refit, entry_points. The last two also time a
released commit in the same run if one is given, as in `entry_points=1293d21`.
"""

import json
import os
import subprocess
import sys
import tempfile
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np
import xgboost

import leafrefit
from leafrefit.objectives import MAE, Loss, Quantile

from .data import generate_friedman, load_dataset
from .engines import ENGINES, LGB, XGB, Problem
from .report import print_table, time_call

REPOSITORY_ROOT = Path(__file__).parents[1]
MAE_LOSS = MAE()
FIRST_REFIT_SCRIPT = """
import sys, time, numpy, xgboost
X = numpy.random.default_rng(0).random((int(sys.argv[1]), 20), numpy.float32)
model, start = xgboost.train({}, xgboost.DMatrix(X, X[:, 0]), 20), time.perf_counter()
import leafrefit
leafrefit.refit(model, X, X[:, 0], leafrefit.objectives.MAE())
print(time.perf_counter() - start)
"""
TRIVIAL_KERNEL_SCRIPT = """
import time, xgboost
start = time.perf_counter()
import numba
numba.njit(lambda x: x + 1)(1.0)
print(time.perf_counter() - start)
"""


class LogCosh(Loss):
    def value(self, y, prediction):
        return np.logaddexp(prediction - y, y - prediction)

    def gradient(self, y, prediction):
        return np.tanh(prediction - y)


def measure_min_seconds(repeat_count, *calls):
    """Return each call's minimum time over interleaved repeats. The first loads the kernels."""
    return np.min([[time_call(call)[1] for call in calls] for _ in range(repeat_count)], axis=0)


def refit_natively(engine, model, rows):
    if engine is LGB:
        return model.refit(rows.X, rows.y, decay_rate=0)
    params = XGB.create_params(process_type="update", updater="refresh")
    return xgboost.train(
        params, XGB.create_matrix(rows), model.num_boosted_rounds(), xgb_model=model
    )


def benchmark_refit():
    def measure_refit_times(rows, tree_count):
        for engine in ENGINES:
            model = Problem(engine, rows).train_native(None, tree_count)
            refit = partial(leafrefit.refit, model, rows.X, rows.y, MAE())
            audit = partial(leafrefit.audit_leaves, model, rows.X, rows.y, MAE())
            native = partial(refit_natively, engine, model, rows)
            native_seconds, seconds, audit_seconds = measure_min_seconds(
                3 if len(rows) > 10**5 else 9, native, refit, audit
            )
            yield from (seconds, f"{native_seconds / seconds:.1f}×", audit_seconds / seconds)

    cases = {
        "7,000 rows, 300 trees": (generate_friedman(7000), 300),
        "7,000 diamonds, 300 trees": (load_dataset("diamonds")[::7][:7000], 300),
        "600,000 rows, 100 trees": (generate_friedman(600_000), 100),
    }
    metric_names = ["refit time (s)", "speed-up over native refit", "audit time / refit time"]
    header = ["Data and model"]
    header += [f"{name}: {metric}" for name in ("XGBoost", "LightGBM") for metric in metric_names]
    print_table(
        "Refit time", header, ((name, *measure_refit_times(*case)) for name, case in cases.items())
    )


def benchmark_train():
    def measure_time_ratios(
        rows,
        round_count,
        loss=MAE_LOSS,
        baseline_loss=MAE_LOSS,
        baseline_method="train_native",
        **settings,
    ):
        for problem in (Problem(engine, rows) for engine in ENGINES):
            calls = (
                (getattr(problem, baseline_method), baseline_loss),
                (problem.train_leafrefit, loss),
            )
            times = measure_min_seconds(
                3, *(partial(call, objective, round_count, **settings) for call, objective in calls)
            )
            yield f"{times[1] / times[0]:.2f}"

    tail_loss, large_dataset = Quantile(0.9), generate_friedman(600_000)
    cases = {
        "1,000 rows": partial(measure_time_ratios, generate_friedman(1000), 300),
        "3,000 rows of ames": partial(measure_time_ratios, load_dataset("ames"), 300),
        "7,000 rows": partial(measure_time_ratios, generate_friedman(7000), 300),
        "7,000 diamonds": partial(measure_time_ratios, load_dataset("diamonds")[::7][:7000], 300),
        "7,000 rows, level 0.9": partial(
            measure_time_ratios, generate_friedman(7000), 300, tail_loss, tail_loss
        ),
        "600,000 rows": partial(measure_time_ratios, large_dataset, 100, max_depth=6),
        "custom log-cosh loss / leafrefit's `MAE`, 200,000 rows": partial(
            measure_time_ratios,
            large_dataset[:200_000],
            50,
            LogCosh(),
            baseline_method="train_leafrefit",
        ),
    }
    print_table(
        "Training time of leafrefit / native objective's",
        ["Data", "XGBoost: training time / native", "LightGBM: training time / native"],
        ((name, *case()) for name, case in cases.items()),
    )
    problem = Problem(LGB, large_dataset)
    tracemalloc.start()
    problem.train_leafrefit(MAE(), 20, max_depth=6)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    print(f"\nPeak traced memory of `train`: {peak_bytes / len(large_dataset):.0f} bytes per row.")
    tracemalloc.stop()


def run_in_checkouts(commit, call):
    """Return `call(checkout_directory)` for this checkout, and for `commit` if it is given."""
    results = [call(REPOSITORY_ROOT)]
    if commit:
        with tempfile.TemporaryDirectory() as checkout_directory:
            archive = subprocess.check_output(
                ["git", "archive", commit, "leafrefit", "objectives"], cwd=REPOSITORY_ROOT
            )
            subprocess.run(["tar", "-x", "-C", checkout_directory], input=archive, check=True)
            results.append(call(checkout_directory))
    return results


def benchmark_first_refit(commit=None):
    def measure_seconds(checkout_directory):
        for row_count in ("5000", "500000"):
            with tempfile.TemporaryDirectory() as cache_directory:
                command = [sys.executable, "-c", FIRST_REFIT_SCRIPT, row_count]
                env = os.environ | {"NUMBA_CACHE_DIR": cache_directory}
                for _ in range(2):
                    yield float(subprocess.check_output(command, cwd=checkout_directory, env=env))

    names = [
        f"{row_count} rows, {cache_state} numba cache"
        for row_count in ("5,000", "500,000")
        for cache_state in ("empty", "warm")
    ]
    columns = run_in_checkouts(
        commit, lambda checkout_directory: list(measure_seconds(checkout_directory))
    )
    command = [sys.executable, "-c", TRIVIAL_KERNEL_SCRIPT]
    trivial_seconds = np.median([float(subprocess.check_output(command)) for _ in range(3)])
    print_table(
        "First refit in a process, including the import",
        [
            *("Case", "Time / importing numba and compiling a trivial kernel", "Time (s)"),
            *([f"Time at {commit} (s)"] if commit else []),
        ],
        zip(names, np.array(columns[0]) / trivial_seconds, *columns, strict=True),
    )


def benchmark_entry_points(commit=None):
    def measure_seconds(checkout_directory):
        command = [
            sys.executable,
            "-W",
            "ignore",
            REPOSITORY_ROOT / "benchmarks" / "entry_points.py",
        ]
        return json.loads(
            subprocess.check_output(command, env=os.environ | {"PYTHONPATH": checkout_directory})
        )

    current_times, *commit_times = run_in_checkouts(commit, measure_seconds)

    def format_cell(case, call):
        commit_seconds = commit_times and commit_times[0].get(case, {}).get(call)
        current_seconds = current_times[case].get(call)
        return (
            ""
            if current_seconds is None
            else f"{float(f'{1000 * current_seconds:.3g}'):,g}"
            + (f" ({current_seconds / commit_seconds:.2f})" if commit_seconds else "")
        )

    calls = ["refit", "calibrate", "predict", "distribution"]
    print_table(
        "Time per call in ms" + (f" (in parentheses: time / time at {commit})" if commit else ""),
        ["Model and row count", *(f"`{call}` (ms)" for call in calls)],
        ((case, *(format_cell(case, call) for call in calls)) for case in current_times),
    )


if __name__ == "__main__":
    benchmarks = {
        "refit": benchmark_refit,
        "train": benchmark_train,
        "first_refit": benchmark_first_refit,
        "entry_points": benchmark_entry_points,
    }
    for name, *commit in (argument.split("=") for argument in sys.argv[1:] or benchmarks):
        benchmarks[name](*commit)
