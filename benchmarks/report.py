"""Timing and table output for the benchmarks."""

import time
from pathlib import Path

import numpy as np

FIGURE_DIRECTORY = Path(__file__).parents[1] / "docs"


def time_call(function, *args, **kwargs):
    """Return the result of the call and its duration in seconds."""
    start_time = time.perf_counter()
    result = function(*args, **kwargs)
    return result, time.perf_counter() - start_time


def compute_geometric_mean(values, axis=None):
    return np.exp(np.mean(np.log(values), axis=axis))


def print_table(title, header, rows):
    """Print a Markdown table, flushing each row."""
    print(f"\n{title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(map(_format_cell, row))} |", flush=True)


def _format_cell(value):
    if isinstance(value, float | np.floating):
        return (
            f"{value:,.0f}" if value >= 1000 else f"{value:.4g}" if value >= 10 else f"{value:.3f}"
        )
    return str(value)
