"""Compares each method of fitting a median with the native objective, on diamond prices."""

import leafrefit
from leafrefit.objectives import MAE

from .data import split_dataset
from .engines import ENGINES, Problem
from .report import print_table, time_call

ROUND_COUNT, LOSS = 200, MAE()


def compare_methods(engine, train, test):
    problem = Problem(engine, train)
    problem.refit(problem.train_leafrefit(LOSS, 10), LOSS)  # Excludes compilation from the timings.
    custom_model, custom_seconds = time_call(
        problem.train_custom_objective, LOSS, ROUND_COUNT, min_leaf_row_count=20
    )
    refitted_model, refit_seconds = time_call(problem.refit, custom_model, LOSS)
    timed_models = {
        "squared error": time_call(problem.train_native, None, ROUND_COUNT, min_leaf_row_count=20),
        "native MAE": time_call(problem.train_native, LOSS, ROUND_COUNT, min_leaf_row_count=20),
        "leafrefit objective": (custom_model, custom_seconds),
        "leafrefit objective + refit": (refitted_model, custom_seconds + refit_seconds),
        "leafrefit train": time_call(
            problem.train_leafrefit, LOSS, ROUND_COUNT, min_leaf_row_count=20
        ),
    }
    native_loss = problem.compute_loss(timed_models["native MAE"][0], LOSS, test)
    for method, (model, seconds) in timed_models.items():
        test_loss = problem.compute_loss(model, LOSS, test)
        exact_fraction = leafrefit.audit_leaves(model, train.X, train.y, LOSS).exact_fraction
        yield engine.label, method, test_loss, test_loss / native_loss, exact_fraction, seconds


if __name__ == "__main__":
    train_and_test = split_dataset("diamonds")
    rows = (row for engine in ENGINES for row in compare_methods(engine, *train_and_test))
    header = [
        "Engine",
        "Method",
        "Test MAE",
        "Test MAE / native",
        "Fraction of exact leaves",
        "Fit time (s)",
    ]
    print_table(f"Diamond prices, {ROUND_COUNT} rounds", header, rows)
