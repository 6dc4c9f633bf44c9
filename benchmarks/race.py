"""Measures the training time to come within 0.5% of the best native test loss.

Each method uses its best learning rate, and leafrefit also its best `grow_fraction`. Every round
is assumed to take the same time. Arguments select problems by name.
"""

import itertools
import sys

import numpy as np

from leafrefit.objectives import MAE

from .data import Rows, generate_friedman, generate_smooth_waves, split_dataset
from .engines import ENGINES, Problem
from .report import FIGURE_DIRECTORY, print_table, time_call

LOSS = MAE()
TARGET_LOSS_FACTOR = 1.005
ROUND_STEP = 10


def load_flights(as_codes):
    splits = split_dataset("flights", fractions=(0.9, 0.1))
    if not as_codes:
        return splits
    codes = [
        rows.X.apply(lambda column: column.cat.codes if column.dtype == "category" else column)
        for rows in splits
    ]
    return [Rows(X.to_numpy(np.float32), rows.y) for X, rows in zip(codes, splits, strict=True)]


def generate_train_and_test(create_data):
    return create_data(600_000), create_data(30_000, seed=1)


LOW_LEARNING_RATES, HIGH_LEARNING_RATES = (0.05, 0.1, 0.2), (0.3, 0.5, 0.7)
# name: (data function, native round count, native learning rates, leafrefit learning rates,
# grow fractions)
PROBLEMS = {
    "Friedman": (
        lambda: generate_train_and_test(generate_friedman),
        200,
        (0.1, 0.2, 0.3),
        LOW_LEARNING_RATES,
        (1 / 16,),
    ),
    "waves": (
        lambda: generate_train_and_test(generate_smooth_waves),
        200,
        (0.1, 0.2, 0.3),
        LOW_LEARNING_RATES,
        (1 / 16,),
    ),
    "flights": (
        lambda: load_flights(False),
        300,
        HIGH_LEARNING_RATES,
        HIGH_LEARNING_RATES,
        (1, 1 / 2),
    ),
    "flights, as codes": (
        lambda: load_flights(True),
        300,
        HIGH_LEARNING_RATES,
        HIGH_LEARNING_RATES,
        (1, 1 / 2),
    ),
}


def compute_learning_curve(fit, engine, test, round_count, **settings):
    """Return the elapsed seconds and the test loss after every `ROUND_STEP` rounds."""
    model, seconds = time_call(fit, LOSS, round_count, max_depth=6, **settings)
    losses = [
        test.compute_loss(LOSS, prediction)
        for prediction in engine.predict_staged(model, test.X, round_count, ROUND_STEP)
    ]
    return seconds * np.arange(1, len(losses) + 1) / len(losses), np.array(losses)


def compare_time_to_target(name, ax):
    create_data, round_count, native_rates, leafrefit_rates, grow_fractions = PROBLEMS[name]
    train, test = create_data()
    runs = {}
    for engine in ENGINES:
        problem = Problem(engine, train)
        problem.train_leafrefit(LOSS, 2, grow_fraction=0.5)  # loads the compiled kernels
        for learning_rate in native_rates:
            runs["native", engine.name, learning_rate, 1] = compute_learning_curve(
                problem.train_native, engine, test, round_count, learning_rate=learning_rate
            )
        for learning_rate, grow_fraction in itertools.product(leafrefit_rates, grow_fractions):
            settings = {"learning_rate": learning_rate, "grow_fraction": grow_fraction}
            leafrefit_round_count = round_count if grow_fraction > 0.3 else 3 * round_count // 2
            runs["leafrefit", engine.name, learning_rate, grow_fraction] = compute_learning_curve(
                problem.train_leafrefit, engine, test, leafrefit_round_count, **settings
            )
    target_loss = TARGET_LOSS_FACTOR * min(
        run[1].min() for key, run in runs.items() if key[0] == "native"
    )

    def get_time_and_min_loss(key):
        seconds, losses = runs[key]
        return seconds[losses <= target_loss].min(initial=np.inf), losses.min()

    key_prefixes = [("native",), *(("leafrefit", engine.name) for engine in ENGINES)]
    best_keys = [
        min((key for key in runs if key[: len(prefix)] == prefix), key=get_time_and_min_loss)
        for prefix in key_prefixes
    ]
    for key in best_keys:
        ax.plot(*runs[key], "--" if key[0] == "native" else "-", label=" ".join(key[:2]))
    ax.axhline(target_loss, color="0.6", linewidth=1)
    ax.set(title=name, xlabel="seconds", ylim=(0.985 * target_loss, 1.05 * target_loss))
    ax.legend(fontsize="small")
    native_seconds = get_time_and_min_loss(best_keys[0])[0]
    speedups = [
        f"{native_seconds / get_time_and_min_loss(key)[0]:.1f}× "
        f"(learning rate {key[2]}, `grow_fraction` {key[3]:.2g})"
        for key in best_keys[1:]
    ]
    return (
        name,
        f"{native_seconds:.2f} s ({best_keys[0][1]}, learning rate {best_keys[0][2]})",
        *speedups,
    )


if __name__ == "__main__":
    from matplotlib import pyplot

    names = sys.argv[1:] or PROBLEMS
    figure, axes = pyplot.subplots(
        1, len(names), figsize=(12, 3), layout="constrained", squeeze=False
    )
    axes[0, 0].set_ylabel("test MAE")
    header = [
        "Data set",
        "Time of the fastest native objective",
        "Speed-up of leafrefit with XGBoost",
        "Speed-up of leafrefit with LightGBM",
    ]
    print_table(
        "Time to come within 0.5% of the best native test loss",
        header,
        map(compare_time_to_target, names, axes[0], strict=True),
    )
    if not sys.argv[1:]:
        figure.savefig(FIGURE_DIRECTORY / "speed.png", dpi=90)
