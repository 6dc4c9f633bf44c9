"""Safeguarded Newton's method in every leaf at once, for the Huber and expectile losses."""

import numpy as np

from ...objectives.loss_specs import LossSpec
from ...utils.jit import kernel
from ...utils.parallel import BLOCK_SIZE, map_row_ranges
from ...utils.validation import Array
from ..group_sums import UNIT_WEIGHTS
from ..target_data import TargetData

# Maximum iteration count. Bisection alone reaches float64 precision in fewer.
_MAX_ITERATIONS = 100
# Maximum of abs(sum) / sum of magnitudes of the clipped residuals at convergence.
_TOLERANCE = 1e-8
# The same ratio where the Hessian is zero. It is larger, to cover the rounding of float32 weights.
_FLAT_TOLERANCE = 1e-6
# Relative step size at which an iterate can no longer change in float64.
_STEP_TOLERANCE = 1e-15


@kernel
def _accumulate_newton_sums(
    start: int,
    stop: int,
    residual: Array,
    leaf_indices: Array,
    weight: Array,
    roots: Array,
    delta: float,
    asymmetry: float,
    sums: Array,
) -> None:
    """Sum per block and leaf: the clipped residuals, their magnitudes, and the Hessian.

    Sums per fixed block make the result independent of the thread count.
    """
    for block_start in range(start, stop, BLOCK_SIZE):
        block_sums = sums[block_start // BLOCK_SIZE]
        for row in range(np.uint64(block_start), np.uint64(min(block_start + BLOCK_SIZE, stop))):
            leaf = leaf_indices[row]
            error = residual[row] - roots[leaf]
            side_weight = 1 + asymmetry * np.copysign(1, error)
            row_weight = (weight[row] if len(weight) else 1.0) * side_weight
            clipped = error if error < delta else delta
            clipped = clipped if clipped > -delta else -delta
            block_sums[leaf, 0] += row_weight * clipped
            block_sums[leaf, 1] += row_weight * abs(clipped)
            block_sums[leaf, 2] += row_weight * (clipped == error)


def find_newton_roots(
    targets: TargetData,
    residual: Array,
    leaf_indices: Array,
    initial_roots: Array,
    loss_spec: LossSpec,
    thread_count: int,
) -> Array:
    """Return each leaf's root of the residuals, clipped at `delta` and weighted by their sign.

    Each root must be within `delta` of its initial value, as Huber's is of the median.
    """
    roots = np.nan_to_num(initial_roots)
    asymmetry = 2 * loss_spec.level - 1
    delta = loss_spec.delta or np.inf
    low = roots - delta
    high = roots + delta
    weight = UNIT_WEIGHTS if targets.weight is None else targets.weight
    for _ in range(_MAX_ITERATIONS):
        sums = np.zeros((len(residual) // BLOCK_SIZE + 1, len(roots), 3))
        arguments = (residual, leaf_indices, weight, roots, delta, asymmetry, sums)
        map_row_ranges(_accumulate_newton_sums, len(residual), thread_count, *arguments)
        residual_sum, magnitude_sum, hessian = targets.sum_over_workers(sums.sum(axis=0)).T
        low = np.where(residual_sum > 0, roots, low)
        high = np.where(residual_sum < 0, roots, high)
        next_roots = roots + residual_sum / np.where(hessian > 0, hessian, np.inf)
        # A zero Hessian and a zero sum mean an interval of minimisers. The median is its midpoint.
        tolerance = np.where(hessian > 0, _TOLERANCE, _FLAT_TOLERANCE)
        converged = np.abs(residual_sum) <= tolerance * magnitude_sum
        converged |= (hessian > 0) & (np.abs(next_roots - roots) <= _STEP_TOLERANCE * np.abs(roots))
        needs_bisection = ~(converged | ((low < next_roots) & (next_roots < high)))
        if needs_bisection.any():
            next_roots[needs_bisection] = (low[needs_bisection] + high[needs_bisection]) / 2
        roots = next_roots
        if converged.all():
            break
    return np.where((magnitude_sum > 0) | (hessian > 0), roots, np.nan)
