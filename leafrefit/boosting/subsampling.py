"""Row subsamples on which trees are grown in rotation, and the correction of their gradients."""

import math
from numbers import Real

import numpy as np

from ..core.routing import add_leaf_values, gather_values
from ..core.target_data import TargetData
from ..utils.jit import kernel
from ..utils.validation import Array, take_columns

# Maximum number of subsamples. Each has its own engine data set, which costs time and memory.
_MAX_SUBSAMPLE_COUNT = 64
# Fraction of a leaf's measured gradient bias that one tree adds to the estimate. It is below 1
# because each measurement is noisy.
_BIAS_LEARNING_RATE = 0.5
# Maximum factor on the gradient that exact leaves remove. It limits the amplification of noise
# when they remove almost none.
_MAX_RESCALING_FACTOR = 20


def draw_subsample_indices(row_count: int, grow_fraction: float, seed: int) -> list[Array] | None:
    """Return the sorted row indices of each subsample, or None if `grow_fraction` is 1."""
    if not (isinstance(grow_fraction, Real) and 1 / _MAX_SUBSAMPLE_COUNT <= grow_fraction <= 1):
        raise ValueError(
            f"grow_fraction must be a number from 1/{_MAX_SUBSAMPLE_COUNT} to 1; "
            f"got {grow_fraction!r}"
        )
    if grow_fraction == 1:
        return None
    permutation = np.random.default_rng(abs(seed)).permutation(row_count).astype(np.int32)
    subsample_size = math.ceil(row_count * grow_fraction)
    subsample_count = math.ceil(1 / grow_fraction - 1e-9)
    offsets = [index * row_count // subsample_count for index in range(subsample_count)]
    return [np.sort(np.roll(permutation, -offset)[:subsample_size]) for offset in offsets]


class RowSubsample:
    """The rows that a tree is grown on: those at `row_indices`, or all if that is None."""

    def __init__(self, all_targets: TargetData, row_indices: Array | None) -> None:
        self.all_targets = all_targets
        self.row_indices = row_indices
        self.weight: Array | None = None
        self.hessian: Array
        if all_targets.weight is None:
            row_count = len(all_targets if row_indices is None else row_indices)
            self.hessian = np.ones(row_count, np.float32)
        else:
            self.weight = self.take_rows(all_targets.weight).astype(np.float32)
            self.hessian = self.weight
        self.weight_sum = all_targets.compute_sum(self.hessian.astype(np.float64))
        self.loss_data = all_targets.loss_data
        if row_indices is not None:
            self.loss_data = take_columns(all_targets.loss_data, row_indices)
        self._y_by_id: dict[int, Array] = {}

    def take_rows(self, values: Array) -> Array:
        """Return this subsample's entries of `values`, without a copy if it has every row."""
        return values if self.row_indices is None else gather_values(values, self.row_indices)

    def take_targets(self, y: Array) -> Array:
        """Return `take_rows(y)`, cached by the identity of `y`, which must outlive the cache."""
        if id(y) not in self._y_by_id:
            self._y_by_id[id(y)] = self.take_rows(y)
        return self._y_by_id[id(y)]

    def take_rows_with_steps(self, values: Array, leaf_indices: Array, leaf_steps: Array) -> Array:
        """Return a copy of this subsample's entries of `values`, each plus its leaf's step."""
        new_values = values.copy() if self.row_indices is None else self.take_rows(values)
        add_leaf_values(new_values, leaf_indices, leaf_steps)
        return new_values


class GradientBiasCorrector:
    """Subtracts from one gradient on one subsample the component that exact leaves never fit.

    Leaves minimise the true loss on all the rows. So they fit neither the sampling noise of one
    subsample nor the bias of a smoothed gradient, and trees would keep choosing the same splits.
    """

    def __init__(self, subsample: RowSubsample) -> None:
        # The kernel takes an empty array for unit weights.
        self._weight = subsample.hessian[:0] if subsample.weight is None else subsample.weight
        self._all_targets = subsample.all_targets
        self._bias = np.zeros(len(subsample.hessian), np.float32)
        self._corrected_gradient = self._bias

    def subtract_bias(self, gradient: Array) -> None:
        """Correct `gradient` in place, and keep a reference to it for `update_bias`."""
        self._corrected_gradient = np.subtract(gradient, self._bias, out=gradient)

    def update_bias(self, exact_gradient: Array, leaf_indices: Array, leaf_count: int) -> None:
        """Update the estimate from the last tree, given the gradient after its exact leaf steps."""
        sums = np.zeros((leaf_count, 3))
        _accumulate_leaf_sums(
            self._corrected_gradient, self._bias, exact_gradient, self._weight, leaf_indices, sums
        )
        self._corrected_gradient = self._bias  # Releases the gradient's memory.
        sums = self._all_targets.sum_over_workers(sums)
        weight_sums = sums[:, 2:] + 1e-300
        centered_means = sums[:, :2] / weight_sums - sums[:, :2].sum(axis=0) / weight_sums.sum()
        # The bias is the observed gradient minus the removed one, rescaled to the same L1 norm.
        observed_norm, removed_norm = (np.abs(centered_means) * weight_sums).sum(axis=0)
        rescaling_factor = min(observed_norm / (removed_norm + 1e-30), _MAX_RESCALING_FACTOR)
        leaf_biases = centered_means[:, 0] - centered_means[:, 1] * rescaling_factor
        add_leaf_values(self._bias, leaf_indices, _BIAS_LEARNING_RATE * leaf_biases)


@kernel
def _accumulate_leaf_sums(
    corrected_gradient: Array,
    bias: Array,
    exact_gradient: Array,
    weight: Array,
    leaf_indices: Array,
    sums: Array,
) -> None:
    """Sum per leaf: the observed gradient, the part that exact leaves remove, and the weight."""
    for row in range(len(leaf_indices)):
        row_weight = weight[row] if len(weight) else np.float32(1)
        removed_gradient = corrected_gradient[row] + bias[row] - exact_gradient[row]
        sums[leaf_indices[row], 0] += row_weight * corrected_gradient[row]
        sums[leaf_indices[row], 1] += row_weight * removed_gradient
        sums[leaf_indices[row], 2] += row_weight
