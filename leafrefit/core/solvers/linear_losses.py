"""Detects custom losses that are linear on each side of the target.

Their minimiser is a weighted quantile, which is faster to compute than a root.
"""

from dataclasses import replace

import numpy as np

from ...objectives.links import IDENTITY
from ...objectives.loss_specs import CostSpec, LossSpec
from ...utils.validation import Array, Columns, take_columns
from ..target_data import TargetData

# Names of the added loss_data columns. The space prevents a collision with a loss's keywords.
_SLOPE_COLUMNS = ("slope below", "slope above")
# Distance of the far gradient probe, as a multiple of max(abs(y)) + 1: beyond any prediction.
_PROBE_DISTANCE_RATIO = 1e9
# Row count of a preliminary test, which rejects most nonlinear losses cheaply.
_PRETEST_ROW_COUNT = 16


def convert_to_cost_spec(
    loss_specs: list[LossSpec], targets: TargetData
) -> tuple[list[LossSpec], TargetData]:
    """Return a CostSpec and targets with per-row slopes, or the arguments if the loss has none."""
    loss_spec = loss_specs[0]
    if (
        loss_spec.kind != "convex"
        or loss_spec.link != IDENTITY
        or max(len(loss_specs), targets.target_count) > 1
    ):
        return loss_specs, targets
    distance = _PROBE_DISTANCE_RATIO * (np.abs(targets.y).max(initial=0) + 1)
    head = slice(_PRETEST_ROW_COUNT)
    head_data = take_columns(targets.loss_data, head)
    slopes = _find_constant_slopes(loss_spec, targets.y[head], head_data, distance)
    if slopes is not None:
        slopes = _find_constant_slopes(loss_spec, targets.y, targets.loss_data, distance)
    nonlinear_worker_count = targets.compute_sum(np.array([slopes is None], float))
    if nonlinear_worker_count or slopes is None:
        return loss_specs, targets
    if not all(targets.compute_mean(slope) for slope in slopes):
        return loss_specs, targets  # The root finder handles a loss that is flat on one side.
    cost_spec = CostSpec(
        loss_spec.loss,
        metric_name=loss_spec.metric_name,
        native_objective=loss_spec.native_objective,
        slopes=_SLOPE_COLUMNS,
    )
    loss_data = targets.loss_data | dict(zip(_SLOPE_COLUMNS, slopes, strict=True))
    return [cost_spec], replace(targets, loss_data=loss_data)


def _find_constant_slopes(
    loss_spec: LossSpec, y: Array, loss_data: Columns, distance: float
) -> list[Array] | None:
    """Return each row's absolute slope below and above y, or None if either is not constant.

    A convex loss has a nondecreasing gradient, which is constant between two equal values.
    """
    if not len(y):
        return [y, y]
    slopes = []
    for sign in (-1, 1):
        try:
            with np.errstate(all="ignore"):
                adjacent = np.nextafter(y, sign * np.inf)
                near_slope = sign * loss_spec.compute_gradient(y, adjacent, loss_data)
                far_slope = sign * loss_spec.compute_gradient(y, y + sign * distance, loss_data)
        except ValueError:  # The gradient is not finite at that distance.
            return None
        if not np.array_equal(near_slope, far_slope) or near_slope.min(initial=0) < 0:
            return None
        slopes.append(near_slope)
    return slopes
