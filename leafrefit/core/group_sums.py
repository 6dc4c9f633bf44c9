"""Weighted sums per group of rows."""

import numpy as np

from ..utils.jit import kernel
from ..utils.validation import Array

# Kernel argument that gives every row a weight of 1.
UNIT_WEIGHTS = np.empty(0)


@kernel
def _accumulate_group_sums(
    values: Array, weight: Array, group_indices: Array, sums_magnitudes: bool, sums: Array
) -> None:
    for row in range(len(group_indices)):
        group = group_indices[row]
        row_weight = weight[row] if len(weight) else 1.0
        term = values[row] * row_weight
        sums[group, 0] += term
        sums[group, 1] += abs(term) if sums_magnitudes else row_weight


def compute_group_sums(
    values: Array,
    weight: Array | None,
    group_indices: Array,
    group_count: int,
    *,
    sums_magnitudes: bool = False,
) -> Array:
    """Return this worker's sums, shaped (group_count, 2).

    Column 0 is the sum of weight × value. Column 1 is the sum of weight, or with
    `sums_magnitudes` the sum of abs(weight × value).
    """
    sums = np.zeros((group_count, 2))
    weight = UNIT_WEIGHTS if weight is None else weight
    _accumulate_group_sums(values, weight, group_indices, sums_magnitudes, sums)
    return sums
