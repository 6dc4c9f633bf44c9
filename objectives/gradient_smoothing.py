"""Subsample statistics of the residuals, and the smoothed gradients that are built from them."""

from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from ..utils.collective import LOCAL_COLLECTIVE, Collective
from ..utils.validation import Array, Columns, take_columns

# Maximum row count of a subsample. It estimates a residual scale to within about 1%.
MAX_SAMPLE_SIZE = 8192
# Minimum count of positive weights in a subsample. Below it, only those rows are sampled.
_MIN_POSITIVE_WEIGHT_COUNT = MAX_SAMPLE_SIZE // 4
# Maximum doublings of a root's bracket. A factor of 2^200 exceeds the float32 range.
_MAX_BRACKET_DOUBLINGS = 200
# Minimum bandwidth of a smoothed gradient. A thousandth of it is still a normal float32.
_MIN_BANDWIDTH = 1e-34
# Relative reduction of a quantile level, so that rounding cannot select the next order statistic.
_LEVEL_TOLERANCE = 1e-9
# Relative tolerance of a distributed quantile. It is a root search, since rows stay on workers.
_DISTRIBUTED_QUANTILE_TOLERANCE = 1e-12
# Maximum magnitude of a clipped residual, in residual scales. It bounds the effect of outliers.
_MAX_ABS_SCALED_RESIDUAL = 10
# Increase in correlation over which the residual's mixing weight rises linearly from 0 to 1.
_MIXING_CORRELATION_RANGE = 0.35
# Variance of the predictions over that of the gradient, below which the predictions are treated
# as constant, because their correlation with the gradient is undefined.
_MIN_VARIANCE_RATIO = 1e-6


class ResidualBatch(NamedTuple):
    """The inputs of a loss, for some rows of one output."""

    y: Array
    prediction: Array
    residual: Array
    loss_data: Columns


@lru_cache(maxsize=8)
def draw_sample_indices(row_count: int, size: int = MAX_SAMPLE_SIZE) -> Array:
    """Return `size` sorted row indices, drawn without replacement with a fixed seed."""
    # Random rather than strided, because a stride can alias with periodic data.
    return np.sort(np.random.default_rng(0).choice(row_count, size, replace=False))


def compute_clipped_ramp(
    residual: Array, offset: float | Array, bandwidth: float | Array, lower: float, upper: float
) -> Array:
    """Return clip((offset - residual) / bandwidth, lower, upper) in the engines' float32."""
    result: Array = np.subtract(offset, residual, out=np.empty(len(residual), np.float32))
    if isinstance(bandwidth, np.ndarray):
        bandwidth = bandwidth.clip(_MIN_BANDWIDTH)
    else:
        bandwidth = max(float(bandwidth), _MIN_BANDWIDTH)
    # Clip before dividing, so that a small bandwidth cannot cause an overflow.
    result.clip(lower * bandwidth, upper * bandwidth, out=result)
    result *= 1 / bandwidth
    return result


def compute_weighted_quantile(values: Array, weight: Array | None, level: float) -> float:
    """Return the smallest value at which the weighted empirical CDF is at least `level`."""
    reduced_level = level * (1 - _LEVEL_TOLERANCE)
    if weight is None:
        rank = int(reduced_level * len(values))
        return float(np.partition(values, rank)[rank])
    order = np.argsort(values)
    cumulative_weight = np.cumsum(weight[order])
    sorted_index = np.searchsorted(cumulative_weight, reduced_level * cumulative_weight[-1])
    return float(values[order[sorted_index]])


def _select_sample_rows(row_count: int, weight: Array | None) -> Array | slice:
    """Return at most `MAX_SAMPLE_SIZE` rows, of which enough have a positive weight."""
    row_indices = draw_sample_indices(row_count) if row_count > MAX_SAMPLE_SIZE else slice(None)
    if weight is None:
        return row_indices
    if np.count_nonzero(weight[row_indices]) >= min(row_count, _MIN_POSITIVE_WEIGHT_COUNT):
        return row_indices
    positive_indices = np.flatnonzero(weight)
    if len(positive_indices) > MAX_SAMPLE_SIZE:
        return positive_indices[draw_sample_indices(len(positive_indices))]
    return positive_indices


class ResidualSample:
    """A subsample of a batch, with weighted statistics that are reduced over all workers."""

    bandwidth_multiplier = 1.0  # Multiplier of the bandwidth of a smoothed pinball gradient.

    def __init__(
        self, batch: ResidualBatch, weight: Array | None, collective: Collective = LOCAL_COLLECTIVE
    ) -> None:
        row_count = len(batch.y)
        self.row_indices = _select_sample_rows(row_count, weight)
        self.collective = collective
        self.residual = self._take_sample(batch.residual)
        self._batch = batch
        self._weight = None if weight is None else self._take_sample(weight)
        self._scale_by_offset: dict[float, float] = {}
        sampled_weight = len(self.residual) if self._weight is None else float(self._weight.sum())
        self._normalizer = 1 / sampled_weight if sampled_weight else 0.0
        if collective.worker_count > 1:
            # Each worker's subsample is weighted by the total weight of that worker's rows.
            worker_weight = row_count if weight is None else weight.sum(dtype=np.float64)
            total_weight = collective.sum_all(np.array([worker_weight]))
            self._normalizer *= worker_weight / (total_weight or 1)

    def _take_sample(self, values: Array) -> Array:
        sampled = values if isinstance(self.row_indices, slice) else values.take(self.row_indices)
        return sampled.astype(np.float64, copy=False)

    @cached_property
    def y(self) -> Array:
        return self._take_sample(self._batch.y)

    @cached_property
    def prediction(self) -> Array:
        return self._take_sample(self._batch.prediction)

    @cached_property
    def loss_data(self) -> Columns:
        return take_columns(self._batch.loss_data, self.row_indices)

    def compute_mean(self, values: Array) -> float:
        """Return the weighted mean of `values`, which has one entry per sampled row."""
        # Not a dot product: that would wake BLAS's threads beside the engine's.
        weighted_values = values if self._weight is None else values * self._weight
        if self.collective.worker_count == 1:
            return float(np.add.reduce(weighted_values)) * self._normalizer
        return self.collective.sum_all(weighted_values * self._normalizer)

    def compute_scale(self, offset: float) -> float:
        """Return the residual scale: `compute_spread(residual - offset)`, cached by `offset`."""
        if offset not in self._scale_by_offset:
            deviation = self.residual - offset if offset else self.residual
            self._scale_by_offset[offset] = self.compute_spread(deviation)
        return self._scale_by_offset[offset]

    def compute_spread(self, deviation: Array) -> float:
        """Return mean(sqrt(abs(deviation)))^2, a scale that is robust to outliers and to ties."""
        return self.compute_mean(np.sqrt(np.abs(deviation))) ** 2

    def compute_quantile(
        self, values: Array, level: float, loss_weights: Array | None = None
    ) -> float:
        """Return the quantile at `level`, weighted by the row weights times `loss_weights`."""
        if self.collective.worker_count > 1:
            factor = 1.0 if loss_weights is None else loss_weights
            return self.find_root(
                lambda candidate: factor * ((values <= candidate) - level),
                values,
                _DISTRIBUTED_QUANTILE_TOLERANCE,
            )
        weight = self._weight
        if loss_weights is not None:
            weight = loss_weights if weight is None else weight * loss_weights
        return compute_weighted_quantile(values, weight, level)

    def compute_median_nonzero_error(self, errors: Array) -> float:
        """Return the median absolute value of the non-zero `errors`."""
        zero_fraction = self.compute_mean(errors == 0)
        return self.compute_quantile(np.abs(errors), (1 + zero_fraction) / 2)

    def find_root(
        self, compute_gradient: Callable[[float], Array], values: Array, relative_tolerance: float
    ) -> float:
        """Return a root of the mean of a non-decreasing gradient.

        The bracket starts at the mean of `values`, with their scale as its width, and doubles.
        """
        from scipy.optimize import brentq

        def compute_mean_gradient(candidate: float) -> float:
            return self.compute_mean(compute_gradient(candidate))

        origin = self.compute_mean(values)
        step = self.compute_spread(values - origin) or abs(origin) or 1.0
        tolerance = relative_tolerance * step
        initial_sign = np.sign(compute_mean_gradient(origin))
        if initial_sign == 0:
            return origin
        for _ in range(_MAX_BRACKET_DOUBLINGS):
            bound = origin - initial_sign * step
            if compute_mean_gradient(bound) * initial_sign <= 0:
                root = brentq(compute_mean_gradient, origin, bound, xtol=tolerance, disp=False)
                return float(root)
            step *= 2
        raise ValueError(
            "the loss's gradient has no root: its sum must change sign, but has the sign "
            f"{initial_sign:+g} at offsets from {origin:g} to {bound:g}"
        )


def mix_clipped_residuals(
    gradient: Array, residual: Array, sample: ResidualSample, step: float, min_correlation: float
) -> bool:
    """Mix the clipped residual, divided by `step`, into `gradient` in place.

    A saturated gradient does not distinguish large errors from small ones, but the residual does.
    Its mixing weight is positive only if both negative gradients have a correlation with the
    prediction above `min_correlation`, which indicates underfitting. Returns whether it is.
    """
    sampled_gradient = gradient[sample.row_indices] * np.float64(step)
    mixing_weight = _compute_mixing_weight(sample, sampled_gradient, min_correlation)
    if not mixing_weight:
        return False
    median = sample.compute_quantile(sample.residual, 0.5)
    bound = _MAX_ABS_SCALED_RESIDUAL * sample.compute_scale(median)
    residual_gradient = compute_clipped_ramp(residual, median, 1, -bound, bound)
    sampled_gradient = residual_gradient[sample.row_indices].astype(float)
    residual_weight = _compute_mixing_weight(sample, sampled_gradient, min_correlation)
    mixing_weight = min(mixing_weight, residual_weight)
    gradient *= 1 - mixing_weight
    gradient += np.float32(mixing_weight / step) * residual_gradient
    return mixing_weight > 0


def _compute_mixing_weight(
    sample: ResidualSample, gradient: Array, min_correlation: float
) -> float:
    """Map the correlation of the prediction with the negative gradient to a weight in [0, 1]."""
    centered_prediction = sample.prediction - sample.compute_mean(sample.prediction)
    centered_gradient = gradient - sample.compute_mean(gradient)
    prediction_variance = sample.compute_mean(centered_prediction**2)
    gradient_variance = sample.compute_mean(centered_gradient**2)
    if prediction_variance <= _MIN_VARIANCE_RATIO * gradient_variance:
        return 1.0
    covariance = sample.compute_mean(centered_prediction * centered_gradient)
    correlation = -covariance / (prediction_variance**0.5 * gradient_variance**0.5 or np.inf)
    return float(min(max((correlation - min_correlation) / _MIXING_CORRELATION_RANGE, 0), 1))
