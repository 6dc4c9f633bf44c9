"""Minimises any convex loss in every leaf at once, by a bracketed secant search on its gradient."""

from dataclasses import dataclass

import numpy as np

from ...objectives.loss_specs import LOG_LINK_HINT, LossSpec
from ...utils.jit import kernel
from ...utils.validation import Array, Columns, take_columns
from ..group_sums import compute_group_sums
from ..routing import gather_values
from ..target_data import TargetData

# Tolerance of a root, relative to the residual scale. It is below float32's precision.
_ROOT_TOLERANCE = 1e-9
# Additional tolerance relative to max(abs(margin)), which covers float64 rounding of the margin.
_MARGIN_TOLERANCE = 4e-15
# Maximum of abs(sum) / sum of magnitudes for a gradient sum that is zero up to rounding.
_ZERO_TOLERANCE = 1e-11
# Relative gradient sum and secant step below which the step ends within the root tolerance.
_FINAL_STEP_TOLERANCE = 1e-6
# Maximum of abs(root) / residual scale. It ends the expansion of a bracket that has no root.
_MAX_ROOT_RATIO = 1e21
# Maximum iteration count. It suffices to expand a bracket to that ratio and then bisect it.
_MAX_ITERATIONS = 400
# Maximum row count from which the residual scale is estimated, which keeps its cost constant.
_SCALE_SAMPLE_SIZE = 256
_NO_ROOT_MESSAGE = (
    "the loss's gradient has no root in some leaf: its sum must be negative for low "
    f"predictions and positive for high ones. {LOG_LINK_HINT}"
)

# The state of the search in one leaf, for the point where its gradient sum changes sign.
_BRACKET = np.dtype(
    [
        ("point", "f8"),  # The next point to evaluate.
        ("low", "f8"),
        ("high", "f8"),
        ("sum_at_high", "f8"),
        ("previous_point", "f8"),
        ("previous_sum", "f8"),
        ("expansion_step", "f8"),  # The next step while one end is still infinite.
        ("previous_step", "f8"),
        ("is_active", "?"),
    ],
    align=True,
)


def _create_brackets(
    point: float | Array, expansion_step: float | Array, is_active: Array
) -> Array:
    brackets = np.zeros(len(is_active), _BRACKET)
    brackets["point"] = point
    brackets["expansion_step"] = expansion_step
    brackets["is_active"] = is_active
    brackets["low"] = -np.inf
    brackets["high"] = brackets["previous_point"] = brackets["previous_step"] = np.inf
    return brackets


@kernel
def _update_brackets(
    sums: Array, zero_is_high: bool, tolerance: float, initial_step: float, brackets: Array
) -> int:
    """Move one end of each bracket to the evaluated point, and choose the next point.

    A secant step is taken while steps keep halving. Otherwise the bracket is bisected, or expanded
    if an end is infinite. `initial_step` is the first step if all gradients have the same sign.
    Return the count of active brackets.
    """
    max_final_step = tolerance * _FINAL_STEP_TOLERANCE / _ROOT_TOLERANCE
    min_expansion_step = tolerance * 1e7  # About 1% of the residual scale.
    active_count = 0
    for leaf in range(len(brackets)):
        bracket = brackets[leaf]
        if not bracket.is_active:
            continue
        point = bracket.point
        magnitude = sums[leaf, 1]
        gradient = 0.0 if abs(sums[leaf, 0]) <= _ZERO_TOLERANCE * magnitude else sums[leaf, 0]
        is_high = gradient > 0 or (gradient == 0 and zero_is_high)
        if is_high:
            bracket.high = point
            bracket.sum_at_high = gradient
        else:
            bracket.low = point

        gradient_change = gradient - bracket.previous_sum
        next_point = point - gradient * (point - bracket.previous_point) / gradient_change
        if bracket.previous_point == np.inf and gradient != 0:
            next_point = point - initial_step * gradient / magnitude
        bracket.previous_point = point
        bracket.previous_sum = gradient
        step = abs(next_point - point)
        is_inside = bracket.low <= next_point <= bracket.high
        if (
            is_inside
            and 0 < abs(gradient) < _FINAL_STEP_TOLERANCE * magnitude
            and step < max_final_step
        ):
            bracket.low = bracket.high = next_point
            bracket.sum_at_high = 1.0  # Nonzero marks the root as unique.
        elif bracket.high - bracket.low == np.inf:
            if not (is_inside and 0 < step < bracket.previous_step / 2):
                expansion = bracket.expansion_step if gradient != 0 or step != 0 else tolerance
                next_point = point - expansion if is_high else point + expansion
                next_expansion = 4 * bracket.expansion_step
                # The next secant step is bounded by the next expansion, even on a flat gradient.
                step = step if step < 2 * next_expansion else 2 * next_expansion
                bracket.expansion_step = (
                    next_expansion if next_expansion > min_expansion_step else min_expansion_step
                )
            bracket.previous_step = step if step > tolerance else 0.0
        else:
            if not (is_inside and step < bracket.previous_step / 2):
                next_point = (bracket.low + bracket.high) / 2
            min_point = bracket.low + tolerance
            max_point = bracket.high - tolerance
            next_point = next_point if next_point > min_point else min_point
            next_point = next_point if next_point < max_point else max_point
            step = abs(next_point - point)
            bracket.previous_step = step if step > 2 * tolerance else 0.0
        bracket.point = next_point
        bracket.is_active = bracket.high - bracket.low > 2 * tolerance
        active_count += bracket.is_active
    return active_count


def _deactivate_unbounded(brackets: Array, max_abs_root: float, allows_zero: bool) -> int:
    """Deactivate the brackets still unbounded at `max_abs_root`, and return the active count.

    Raise unless their loss is flat there, or `allows_zero` and their prediction tends to zero.
    """
    is_unbounded = brackets["is_active"] & (np.abs(brackets["previous_point"]) >= max_abs_root)
    is_unbounded &= brackets["high"] - brackets["low"] == np.inf
    tends_to_zero = allows_zero & (brackets["previous_point"] < 0)
    if (is_unbounded & (brackets["previous_sum"] != 0) & ~tends_to_zero).any():
        raise ValueError(_NO_ROOT_MESSAGE)
    brackets["is_active"] &= ~is_unbounded
    brackets["point"] = brackets["point"].clip(-max_abs_root, max_abs_root)
    return int(brackets["is_active"].sum())


@dataclass
class _ActiveRows:
    """The rows whose gradients a search still evaluates."""

    y: Array
    prediction: Array
    weight: Array | None
    leaf_indices: Array
    loss_data: Columns

    def filter_rows(self, mask: Array) -> _ActiveRows:
        indices = np.flatnonzero(mask)
        return _ActiveRows(
            self.y.take(indices),
            self.prediction.take(indices),
            None if self.weight is None else self.weight.take(indices),
            self.leaf_indices.take(indices),
            take_columns(self.loss_data, indices),
        )


class RootFinder:
    """Finds roots over one set of rows. Each tree's roots calibrate the next tree's first step."""

    def __init__(self, targets: TargetData) -> None:
        self._targets = targets
        # Estimate of (root / residual scale) / (gradient sum / sum of magnitudes).
        self._initial_step_ratio = 1.0

    def find_roots(
        self, loss_spec: LossSpec, y: Array, margin: Array, leaf_indices: Array, leaf_count: int
    ) -> Array:
        """Return the root of each leaf's gradient sum, or the midpoint of an interval of roots."""
        prediction = loss_spec.link.to_prediction(margin)
        weight = loss_spec.link.multiply_by_slope(self._targets.weight, prediction)
        rows = _ActiveRows(y, prediction, weight, leaf_indices, self._targets.loss_data)
        if weight is not None and not weight.all():
            rows = rows.filter_rows(weight)
        has_rows = self._targets.count_group_rows(leaf_indices, leaf_count) > 0
        scale, tolerance = self._estimate_scale_and_tolerance(loss_spec, rows, margin)

        brackets = _create_brackets(0.0, scale / 4, has_rows)
        self._narrow_brackets(loss_spec, rows, brackets, tolerance, scale, zero_is_high=True)
        low = brackets["low"]
        high = brackets["high"]
        is_flat = has_rows & (brackets["sum_at_high"] == 0)
        if is_flat.any():
            # The first search found the lower end of an interval of roots. Find its upper end.
            has_low = low > -np.inf
            upper_brackets = _create_brackets(
                np.where(has_low, high, 0), np.where(has_low, tolerance, scale), is_flat
            )
            flat_rows = rows.filter_rows(is_flat.take(rows.leaf_indices))
            self._narrow_brackets(
                loss_spec, flat_rows, upper_brackets, tolerance, scale, zero_is_high=False
            )
            high[is_flat] = upper_brackets["high"][is_flat]
            # A half-infinite interval, as with censored targets, resolves to its finite end.
            lacks_low = is_flat & ~has_low
            low[lacks_low] = np.nan_to_num(high[lacks_low], posinf=0)
            lacks_high = is_flat & (high == np.inf)
            high[lacks_high] = low[lacks_high]
        low = np.where(has_rows, low, 0.0)  # Avoids -inf + inf in empty leaves.
        return np.where(has_rows, low + high, np.nan) / 2

    def _estimate_scale_and_tolerance(
        self, loss_spec: LossSpec, rows: _ActiveRows, margin: Array
    ) -> tuple[float, float]:
        """Return a sample's median nonzero absolute residual, and the tolerance of a root."""
        sample = slice(None, None, len(rows.y) // _SCALE_SAMPLE_SIZE + 1)
        errors = np.abs(loss_spec.link.compute_residual(rows.y[sample], rows.prediction[sample]))
        errors = np.sort(errors[errors > 0])
        local_median = errors[len(errors) // 2] if len(errors) else 0.0
        local_values = np.array([local_median, np.abs(margin[sample]).max(initial=0.0)])
        scale, max_abs_margin = self._targets.collective.max(local_values).tolist()
        scale = scale or 1.0
        return scale, _ROOT_TOLERANCE * scale + _MARGIN_TOLERANCE * max_abs_margin

    def _narrow_brackets(
        self,
        loss_spec: LossSpec,
        rows: _ActiveRows,
        brackets: Array,
        tolerance: float,
        scale: float,
        *,
        zero_is_high: bool,
    ) -> None:
        """Iterate until no bracket is active.

        With `zero_is_high`, a bracket converges to the lowest root, and otherwise to the highest.
        """
        initial_row_count = len(rows.y)
        initial_step = self._initial_step_ratio * scale
        max_abs_root = min(_MAX_ROOT_RATIO * scale, loss_spec.link.max_abs_step)
        for iteration in range(_MAX_ITERATIONS):
            sums = self._sum_gradients(loss_spec, rows, brackets["point"].copy())
            if iteration == 0:
                initial_sums = sums
            active_count = _update_brackets(sums, zero_is_high, tolerance, initial_step, brackets)
            if np.abs(brackets["point"]).max() > max_abs_root:
                allows_zero = loss_spec.link.min_prediction == 0
                active_count = _deactivate_unbounded(brackets, max_abs_root, allows_zero)
            if not active_count:
                if zero_is_high:
                    self._update_initial_step_ratio(initial_sums, brackets["low"], scale)
                return
            # Drop the rows of converged leaves, once the saving exceeds the cost of the copy.
            if 4 * active_count < len(brackets) and 2 * len(rows.y) > initial_row_count:
                rows = rows.filter_rows(
                    gather_values(brackets["is_active"].copy(), rows.leaf_indices)
                )
        raise ValueError(_NO_ROOT_MESSAGE)

    def _sum_gradients(self, loss_spec: LossSpec, rows: _ActiveRows, points: Array) -> Array:
        """Return each leaf's gradient sum and sum of magnitudes, at margin + its point."""
        prediction = loss_spec.link.add_to_margin(
            rows.prediction, gather_values(points, rows.leaf_indices)
        )
        if len(prediction):
            gradient = loss_spec.compute_gradient(rows.y, prediction, rows.loss_data)
        else:
            gradient = np.empty(0)
        sums = compute_group_sums(
            gradient, rows.weight, rows.leaf_indices, len(points), sums_magnitudes=True
        )
        return self._targets.sum_over_workers(sums)

    def _update_initial_step_ratio(self, initial_sums: Array, roots: Array, scale: float) -> None:
        is_valid = (initial_sums[:, 1] > 0) & np.isfinite(roots)
        relative_gradient = np.abs(initial_sums[is_valid, 0] / initial_sums[is_valid, 1]).sum()
        ratio = np.abs(roots[is_valid]).sum() / (relative_gradient or np.inf) / scale
        if ratio:
            self._initial_step_ratio = min(max(float(ratio), 0.1), 10.0)
