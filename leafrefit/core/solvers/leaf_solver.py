"""Selects the algorithm for a loss and link, and applies it to groups of rows."""

import math
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...objectives.links import IDENTITY, LOG
from ...objectives.loss_specs import WEIGHTED_METHODS, HuberSpec, LossSpec, broadcast_loss_specs
from ...utils.jit import view_read_only
from ...utils.validation import Array, broadcast_to_outputs
from ..shrinkage import LeafStatistics
from ..target_data import TargetData
from .newton import find_newton_roots
from .quantile import NO_MARGIN, UNIT_INTEGER_WEIGHTS, QuantileSelector, quantize_weights
from .quantile_kernels import METHODS, SelectionBuffers
from .root_finding import RootFinder

# Maximum decrease of the margin in a leaf whose minimiser is -inf, as under the log link where
# the optimal prediction is zero. It keeps the leaf value finite.
_MAX_STEP_TOWARDS_ZERO = 2.0
# Mean prediction / geometric mean of the positive targets at which such a leaf stops decreasing.
_NEAR_ZERO_RATIO = 1e-4
# Distance of the intercept below log(mean of y) where its minimiser is -inf. It is small, so that
# trees reach the positive targets in few rounds.
_ZERO_INTERCEPT_OFFSET = 3.0


class QuantileInputs(NamedTuple):
    """The inputs with which a kernel solves quantile leaves without calling Python."""

    y: Array  # Shaped (targets, rows). A single target is shared by all outputs.
    integer_weight: Array
    method_index: int
    buffers: SelectionBuffers


def _multiply_weights(first: Array | None, second: Array | None) -> Array | None:
    """Return the product, where None represents unit weights."""
    if first is None:
        return second
    if second is None:
        return first
    return np.asarray(first * second)


def _create_single_group(row_count: int) -> Array:
    """Return group indices that assign every row to group 0."""
    return np.zeros(row_count, np.uint8)


class LeafSolver:
    """Minimises a loss, one output at a time, over groups of one set of rows."""

    def __init__(
        self, loss_specs: list[LossSpec], targets: TargetData, output_count: int, thread_count: int
    ) -> None:
        target_count = targets.target_count
        if max(len(loss_specs), target_count) != output_count:
            raise ValueError(
                f"the model has {output_count} output(s), and needs as many loss levels or columns "
                f"of y; got {len(loss_specs)} levels and {target_count} columns"
            )
        loss_spec = loss_specs[0]
        self.loss_specs = broadcast_loss_specs(loss_specs, output_count)
        self.link = loss_spec.link
        self._targets = targets
        self._thread_count = thread_count
        self._selector = QuantileSelector(len(targets), thread_count, targets.collective)
        self._root_finder = RootFinder(targets)
        y_by_target = broadcast_to_outputs(targets.y, target_count, "y")
        self._y_by_target = view_read_only(np.ascontiguousarray(y_by_target))
        has_weights = targets.weight is not None
        if loss_spec.method not in WEIGHTED_METHODS and (has_weights or self.link == LOG):
            raise ValueError(
                f"method must be one of {WEIGHTED_METHODS} with sample_weight or link='log'; got "
                f"method={loss_spec.method!r}, which takes no weights and no link"
            )

        loss_weights = [
            loss_spec.compute_loss_weights(y, targets.loss_data) for y in self._y_by_target
        ]
        weights = [_multiply_weights(targets.weight, weight) for weight in loss_weights]
        # These three lists have one entry per output.
        outputs_per_target = output_count // target_count
        self.y = list(self._y_by_target) * outputs_per_target
        self._weights = weights * outputs_per_target
        self._integer_weights = list(map(self._quantize_weights, weights)) * outputs_per_target
        self._row_levels = self._compute_row_levels(loss_weights[0])

        specialized_solvers = {
            ("quantile", IDENTITY): self._solve_quantile,
            ("quantile", LOG): self._solve_log_quantile,
            ("huber", IDENTITY): self._solve_by_newton,
            ("expectile", IDENTITY): self._solve_by_newton,
            ("tweedie", LOG): self._solve_log_tweedie,
        }
        self._compute_minimizers = specialized_solvers.get(
            (loss_spec.kind, self.link), self._solve_by_root_finding
        )
        self.is_plain_quantile = (
            self._compute_minimizers == self._solve_quantile and self._row_levels is None
        )
        outputs_share_weights = target_count == 1 or loss_weights[0] is None
        self.supports_compiled_loop = (
            self.is_plain_quantile and self._selector.is_compiled and outputs_share_weights
        )

    def _compute_row_levels(self, loss_weight: Array | None) -> Array | None:
        """Return each row's quantile level, or None if the level does not depend on the row."""
        level_weights = self.loss_specs[0].compute_level_weights(self._targets.loss_data)
        if level_weights is None:
            return None
        loss_weight = np.asarray(loss_weight)
        if not self._targets.compute_mean(loss_weight):
            raise ValueError(
                "under or over must be positive in some row; under and over are zero for all rows"
            )
        return np.asarray(level_weights / np.maximum(loss_weight, 1e-300))

    def _quantize_weights(self, weight: Array | None) -> Array | None:
        return None if weight is None else quantize_weights(weight, self._targets.collective)

    def create_kernel_inputs(self, leaf_indices: Array, leaf_count: int) -> QuantileInputs:
        """Create the inputs of the compiled loop. They apply only if `supports_compiled_loop`."""
        weight = self._integer_weights[0]
        return QuantileInputs(
            self._y_by_target,
            UNIT_INTEGER_WEIGHTS if weight is None else weight,
            METHODS.index(self.loss_specs[0].method),
            self._selector.get_buffers(leaf_indices, leaf_count),
        )

    @cached_property
    def levels(self) -> Array:
        """Per output, the approximate fraction of rows that should be below the prediction."""
        levels = np.array([loss_spec.level for loss_spec in self.loss_specs])
        if self._row_levels is not None:
            group_indices = _create_single_group(len(self._targets))
            mean_level, _ = self._targets.compute_group_means(
                self._row_levels, group_indices, 1, self._weights[0]
            )
            levels[:] = mean_level.clip(1e-3, 1 - 1e-3)
        return levels

    def solve_leaves(
        self, output: int, margin: Array, leaf_indices: Array, leaf_count: int
    ) -> Array:
        """Return the optimal step of the margin in each leaf, or NaN for zero total weight."""
        steps = self._compute_minimizers(output, margin, leaf_indices, leaf_count)
        is_unbounded = steps == -np.inf
        if is_unbounded.any():
            finite_steps = self._compute_steps_to_near_zero(margin, leaf_indices, leaf_count)
            steps[is_unbounded] = finite_steps[is_unbounded].clip(-_MAX_STEP_TOWARDS_ZERO, 0)
        return steps

    def solve_shift(self, output: int, margin: Array) -> float:
        """Return the optimal finite constant to add to every row's margin."""
        shift = self._compute_exact_shift(output, margin)
        if shift > -np.inf:
            return shift
        group_indices = _create_single_group(len(margin))
        return float(self._compute_steps_to_near_zero(margin, group_indices, 1)[0])

    def solve_intercept(self, output: int, margin: Array) -> float:
        """Return `solve_shift`, but stay near the mean of y if the optimal prediction is zero."""
        shift = self._compute_exact_shift(output, margin)
        if shift > -np.inf:
            return shift
        target_mean = self._targets.compute_mean(self.y[output])
        ratio = target_mean / self._targets.compute_mean(self.link.to_prediction(margin))
        if not ratio:
            return self.solve_shift(output, margin)
        return math.log(ratio) - _ZERO_INTERCEPT_OFFSET

    def fill_statistics(
        self, output: int, margin: Array, leaf_indices: Array, statistics: LeafStatistics
    ) -> None:
        """Fill one tree's minimisers and row counts, and a plain quantile's interval widths."""
        leaf_count = len(statistics.minimizers)
        statistics.minimizers[:] = self.solve_leaves(output, margin, leaf_indices, leaf_count)
        if self.is_plain_quantile:
            searches = self._selector.get_buffers(leaf_indices, leaf_count).searches[:leaf_count]
            statistics.interval_widths[:] = searches["width"]
            if self._integer_weights[output] is None:
                statistics.row_counts[:] = searches["total_weight"]
                return
        statistics.row_counts[:] = self._targets.count_group_rows(leaf_indices, leaf_count)

    def compute_quantiles(
        self,
        output: int,
        values: Array,
        group_indices: Array,
        group_count: int,
        level: float | Array = 0.5,
    ) -> Array:
        """Return each group's quantile of `values`, with the weights of `output`."""
        weight = self._integer_weights[output]
        return self._selector.compute_quantiles(
            values, NO_MARGIN, group_indices, group_count, weight, level, WEIGHTED_METHODS[0]
        )

    def resolve_loss_spec(self, output: int, prediction: Array) -> LossSpec:
        """Return an output's LossSpec, with an automatic Huber delta set from the residuals."""
        loss_spec = self.loss_specs[output]
        if not isinstance(loss_spec, HuberSpec):
            return loss_spec

        def compute_median_nonzero_error() -> float:
            errors = np.abs(self.y[output] - prediction)
            medians = self.compute_quantiles(output, errors, (errors == 0).view(np.uint8), 2)
            return float(np.nan_to_num(medians[0]))

        return replace(loss_spec, delta=loss_spec.compute_threshold(compute_median_nonzero_error))

    def _compute_exact_shift(self, output: int, margin: Array) -> float:
        """Return the minimiser over all rows, which may be -inf."""
        group_indices = _create_single_group(len(margin))
        median = 0.0
        # Iterative solvers estimate a scale from the residuals, so these are centred first.
        if self.loss_specs[output].kind != "quantile":
            y = self.link.targets_to_margin(self.y[output], self._targets.geometric_mean_positive)
            median = float(self.compute_quantiles(output, y - margin, group_indices, 1)[0])
        minimizers = self._compute_minimizers(output, margin + median, group_indices, 1)
        return median + float(minimizers[0])

    def _compute_steps_to_near_zero(
        self, margin: Array, leaf_indices: Array, leaf_count: int
    ) -> Array:
        """Return the step that brings each leaf's mean prediction to `_NEAR_ZERO_RATIO`."""
        prediction = self.link.to_prediction(margin)
        means, _ = self._targets.compute_group_means(prediction, leaf_indices, leaf_count)
        near_zero = _NEAR_ZERO_RATIO * self._targets.geometric_mean_positive
        return np.asarray(np.log(near_zero / (means + 1e-300)))

    def _compute_leaf_levels(
        self, output: int, weight: Array | None, leaf_indices: Array, leaf_count: int
    ) -> float | Array:
        if self._row_levels is None:
            return self.loss_specs[output].level
        levels, _ = self._targets.compute_group_means(
            self._row_levels, leaf_indices, leaf_count, weight
        )
        return levels

    # Each remaining method is an implementation of `_compute_minimizers`.

    def _solve_quantile(
        self, output: int, margin: Array, leaf_indices: Array, leaf_count: int
    ) -> Array:
        level = self._compute_leaf_levels(output, self._weights[output], leaf_indices, leaf_count)
        weight = self._integer_weights[output]
        method = self.loss_specs[output].method
        return self._selector.compute_quantiles(
            self.y[output], margin, leaf_indices, leaf_count, weight, level, method
        )

    def _solve_log_quantile(
        self, output: int, margin: Array, leaf_indices: Array, leaf_count: int
    ) -> Array:
        """The optimal factor is a quantile of y / prediction, weighted by the prediction."""
        prediction = self.link.to_prediction(margin)
        ratios = self.y[output] / prediction
        weight = _multiply_weights(self._weights[output], prediction)
        level = self._compute_leaf_levels(output, weight, leaf_indices, leaf_count)
        integer_weight = self._quantize_weights(weight)
        method = self.loss_specs[output].method
        factors = self._selector.compute_quantiles(
            ratios, NO_MARGIN, leaf_indices, leaf_count, integer_weight, level, method
        )
        with np.errstate(divide="ignore"):
            return np.log(factors)

    def _solve_log_tweedie(
        self, output: int, margin: Array, leaf_indices: Array, leaf_count: int
    ) -> Array:
        """The optimal factor is the mean of y / prediction, weighted by prediction^(2 - power)."""
        prediction = self.link.to_prediction(margin)
        exponent = 2 - self.loss_specs[output].power
        weight = _multiply_weights(self._targets.weight, prediction**exponent)
        factors, weight_sums = self._targets.compute_group_means(
            self.y[output] / prediction, leaf_indices, leaf_count, weight
        )
        with np.errstate(divide="ignore"):
            return np.log(np.where(weight_sums > 0, factors, np.nan))

    def _solve_by_newton(
        self, output: int, margin: Array, leaf_indices: Array, leaf_count: int
    ) -> Array:
        loss_spec = self.resolve_loss_spec(output, margin)
        residual = self.y[output] - margin
        if loss_spec.delta:
            initial_roots = self.compute_quantiles(output, residual, leaf_indices, leaf_count)
        else:
            initial_roots = np.zeros(leaf_count)
        return find_newton_roots(
            self._targets, residual, leaf_indices, initial_roots, loss_spec, self._thread_count
        )

    def _solve_by_root_finding(
        self, output: int, margin: Array, leaf_indices: Array, leaf_count: int
    ) -> Array:
        loss_spec = self.resolve_loss_spec(output, self.link.to_prediction(margin))
        y = self.y[output]
        return self._root_finder.find_roots(loss_spec, y, margin, leaf_indices, leaf_count)
