"""Converts a leaf's exact minimiser to its stored value."""

from typing import NamedTuple

import numpy as np

from ..utils.jit import kernel
from ..utils.validation import Array

# Row count from which a leaf at the median is exact. A minimiser of fewer rows overfits.
MIN_ROW_COUNT = 15.0
# A leaf is exact from this expected row count on the side of its quantile that it moves away from.
_MIN_SIDE_ROW_COUNT = 5.0
# Exponent of that count's factor. At 1, a tail level of a small table converges too slowly.
_SIDE_EXPONENT = 0.7


class LeafStatistics(NamedTuple):
    """Each array has one entry per leaf and output, in the order of `TreeEnsemble.values`."""

    row_counts: Array  # Rows of positive weight.
    minimizers: Array  # NaN for an empty leaf. The midpoint, where there is an interval.
    interval_widths: Array  # Width of a quantile's interval of minimisers, or 0 if not computed.
    shrinkage_factors: Array


class Shrinkage(NamedTuple):
    """value = decay × old value + (1 − decay) × learning rate × shrinkage factor × minimiser."""

    shrinks_small_leaves: bool = False
    decay: float = 0.0
    max_abs_minimizer: float = np.inf


@kernel
def update_leaf_values(
    statistics: LeafStatistics,
    level: float,
    learning_rate: float,
    shrinkage: Shrinkage,
    is_float32: bool,
    values: Array,
) -> None:
    """Overwrite `values` and `statistics.shrinkage_factors`. An empty leaf keeps its value."""
    bound = shrinkage.max_abs_minimizer
    for leaf in range(len(values)):
        step = statistics.minimizers[leaf]
        row_count = statistics.row_counts[leaf]
        side_row_count = row_count * (level if step > 0 else 1 - level)
        factor = row_count / MIN_ROW_COUNT if row_count < MIN_ROW_COUNT else 1.0
        if side_row_count < _MIN_SIDE_ROW_COUNT - 1e-9:  # 50 × (1 − 0.9) rounds below 5.
            factor *= (side_row_count / _MIN_SIDE_ROW_COUNT) ** _SIDE_EXPONENT
        statistics.shrinkage_factors[leaf] = factor

        step = bound if step > bound else step
        step = -bound if step < -bound else step
        if shrinkage.shrinks_small_leaves:
            step *= factor
        value = values[leaf]
        if step == step:  # Not NaN.
            value = shrinkage.decay * value + (1 - shrinkage.decay) * learning_rate * step
        values[leaf] = np.float32(value) if is_float32 else value
