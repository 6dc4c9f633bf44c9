"""The specification of a loss for one output.

A `LossSpec` selects the leaf solver (`kind` and its parameters), computes the gradient on which
the engine grows trees (`compute_split_gradient`), scores rows, and names the closest native
objective.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from typing import ClassVar, Literal, Protocol

import numpy as np
from numpy.typing import ArrayLike

from ..utils.collective import LOCAL_COLLECTIVE, Collective
from ..utils.validation import Array, Columns, broadcast_to_outputs, normalize_weights
from .gradient_checks import check_custom_loss
from .gradient_smoothing import ResidualBatch, ResidualSample, compute_clipped_ramp
from .links import IDENTITY, Link

# The quantile methods that support weights. The first is the default.
WEIGHTED_METHODS = ("averaged_inverted_cdf", "inverted_cdf")
# Appended to the errors that a loss causes when it is evaluated at non-positive predictions.
LOG_LINK_HINT = 'A loss of positive predictions, such as Poisson\'s, needs link="log".'

# Default Huber delta, in median absolute errors. It is the usual 1.345 standard deviations.
_DELTA_PER_MEDIAN_ERROR = 2.0
# Fixed-point iterations for the Huber offset. Few are needed, since the offset is approximate.
_HUBER_OFFSET_ITERATIONS = 4
# Step size along a pinball gradient, in residual scales. It approximates 1 / residual density.
_PINBALL_STEP_FACTOR = 2.0
# Bandwidth of the smoothed pinball gradient, in residual scales, over level × (1 - level). The
# median's bandwidth is then one residual scale.
_BANDWIDTH_FACTOR = 4.0
# Bounds of the mean level of per-row costs. At a level of 0 or 1 the bandwidth would be zero.
_MIN_MEAN_LEVEL = 0.05
_MAX_MEAN_LEVEL = 0.95
# Quantile level of abs(y) that floors the denominator of a relative error, to keep it positive.
_MAGNITUDE_FLOOR_LEVEL = 0.1
# Tolerance of the optimal offset, in residual scales. It is below the error of the subsample.
_OFFSET_TOLERANCE = 1e-3
# Maximum magnitude of a gradient in a root search, so that weighted sums stay finite.
_MAX_ABS_GRADIENT = 1e250
# Maximum increase of the mean gradient over a secant, in mean absolute gradients. That of a
# pinball loss at level α is at most 1 / (2 α (1 - α)).
_MAX_RELATIVE_INCREASE = 1e3
# Minimum half-width of that secant, in residual scales, so that halving it terminates.
_MIN_SECANT_RADIUS = 1e-3


class PointwiseLoss(Protocol):
    """The part of a `Loss` that a `LossSpec` calls."""

    @property
    def adaptive(self) -> bool: ...
    @property
    def value(self) -> Callable[..., Array]: ...
    @property
    def gradient(self) -> Callable[..., Array]: ...


def _get_keyword_parameters(method: Callable[..., Array]) -> dict[str, bool]:
    """Return the keyword-only parameters of `method`, each with whether it is required."""
    # The cache key is the unbound function, because a loss instance need not be hashable.
    return _inspect_keyword_parameters(getattr(method, "__func__", method))


@lru_cache(maxsize=256)
def _inspect_keyword_parameters(function: Callable[..., Array]) -> dict[str, bool]:
    return {
        parameter.name: parameter.default is parameter.empty
        for parameter in inspect.signature(function).parameters.values()
        if parameter.kind is parameter.KEYWORD_ONLY
    }


def _call_loss_method(
    method: Callable[..., Array], y: Array, prediction: Array, loss_data: Columns
) -> Array:
    """Call `value` or `gradient` with the columns of `loss_data` that it declares."""
    names = _get_keyword_parameters(method) if loss_data else ()
    return method(y, prediction, **{name: loss_data[name] for name in names if name in loss_data})


@dataclass(frozen=True)
class LossSpec:
    """Any convex loss: a leaf value is the root of the summed gradient of its rows."""

    kind: ClassVar[Literal["convex", "quantile", "huber", "expectile", "tweedie"]] = "convex"

    loss: PointwiseLoss
    link: Link = IDENTITY
    # This is not the class's name, since XGBoost maximises metrics that start with "pre" or "map".
    metric_name: str = "loss"
    native_objective: Literal["l2", "l1", "quantile", "huber", "tweedie"] = "l2"
    is_native: bool = False  # Whether `native_objective` is identical to this loss.
    level: float = 0.5  # Approximate fraction of a leaf's targets that are below the prediction.
    has_coverage: bool = False  # Whether `level` is a nominal coverage that calibration targets.
    method: str = WEIGHTED_METHODS[0]  # NumPy's name of the quantile method.
    delta: float | None = None  # Huber threshold, or None to estimate it from the residuals.
    power: float = 1.5  # Tweedie variance power.

    @cached_property
    def columns(self) -> dict[str, bool]:
        """The columns of `loss_data` that the loss reads, each with whether it is required."""
        parameters: list[tuple[str, bool]] = []
        for method in (self.loss.value, self.loss.gradient):
            if callable(method):
                parameters += _get_keyword_parameters(method).items()
        # Required entries sort last, so a column is required if either method requires it.
        return dict(sorted(parameters, key=lambda parameter: parameter[1]))

    def check_rows(self, y: Array, loss_data: Columns) -> None:
        """Raise if the rows are outside the loss's domain, or a user-defined loss is invalid."""
        self.link.check_targets(y)
        if self.kind != "convex":
            return
        compute_value = self.compute_scores if callable(self.loss.value) else None
        compute_gradient = partial(_call_loss_method, self.loss.gradient)
        loss_name = type(self.loss).__name__
        check_custom_loss(loss_name, compute_value, compute_gradient, self.link, y, loss_data)

    def compute_scores(self, y: Array, prediction: Array, loss_data: Columns) -> Array:
        """Return the per-row values that the metric averages."""
        return _call_loss_method(self.loss.value, y, prediction, loss_data)

    def compute_gradient(self, y: Array, prediction: Array, loss_data: Columns) -> Array:
        """Return the loss's gradient, clipped where it overflows: a search needs only its sign."""
        overflows: list[str] = []
        with np.errstate(over="call", call=lambda kind, _: overflows.append(kind)):
            result = _call_loss_method(self.loss.gradient, y, prediction, loss_data)
            gradient = np.asarray(result, dtype=np.float64)
        name = f"{type(self.loss).__name__}.gradient"
        if gradient.shape != y.shape:
            raise ValueError(
                f"{name} must return one value per row, with shape {y.shape}; got {gradient.shape}"
            )
        bound = _MAX_ABS_GRADIENT
        if gradient.min(initial=0) >= -bound and gradient.max(initial=0) <= bound:
            return gradient
        if np.isnan(gradient).any() or (np.isinf(gradient).any() and not overflows):
            raise ValueError(f"{name} is not finite: it returned NaN or infinity. {LOG_LINK_HINT}")
        return gradient.clip(-bound, bound)

    def compute_loss_weights(self, y: Array, loss_data: Columns) -> Array | None:
        """Return the row weights that are part of a pinball loss's definition, if any."""
        return None

    def compute_level_weights(self, loss_data: Columns) -> Array | None:
        """Return each row's quantile level times its loss weight, if levels differ by row."""
        return None

    def compute_optimal_offset(self, sample: ResidualSample) -> float:
        """Return the approximate constant that minimises the loss when added to every margin."""
        compute_gradient = partial(self._compute_margin_gradient, sample)
        return sample.find_root(compute_gradient, sample.residual, _OFFSET_TOLERANCE)

    def compute_split_gradient(
        self, batch: ResidualBatch, sample: ResidualSample, offset: float
    ) -> tuple[Array, float | Array]:
        """Return a new gradient array of order 1 to grow a tree on, and a step size along it.

        Both are evaluated with `offset` added to every margin.
        """
        residual_scale = sample.compute_scale(offset) or 1.0
        # Average two points, so that rounding does not select the subgradient at a discontinuity.
        difference_step = residual_scale / 8
        lower_gradient = self._compute_margin_gradient(batch, offset - difference_step)
        upper_gradient = self._compute_margin_gradient(batch, offset + difference_step)
        sample_gradient = self._compute_margin_gradient(sample, offset)
        gradient_scale = sample.compute_mean(np.abs(sample_gradient)) or 1.0
        curvature = self._estimate_curvature(sample, offset, residual_scale, gradient_scale)
        step = gradient_scale / curvature if curvature > 0 else residual_scale
        return (lower_gradient + upper_gradient) / (2 * gradient_scale), step

    def _estimate_curvature(
        self, sample: ResidualSample, offset: float, radius: float, gradient_scale: float
    ) -> float:
        """Return the secant slope of the mean gradient over `offset` ± at most `radius`."""

        def compute_increase(distance: float) -> float:
            upper_gradient = self._compute_margin_gradient(sample, offset + distance)
            lower_gradient = self._compute_margin_gradient(sample, offset - distance)
            return sample.compute_mean(upper_gradient - lower_gradient)

        # The secant of an exponential gradient overstates its curvature, so narrow the interval.
        increase = compute_increase(radius)
        while (
            increase > _MAX_RELATIVE_INCREASE * gradient_scale
            and radius > _MIN_SECANT_RADIUS * sample.compute_scale(offset)
        ):
            radius /= 2
            increase = compute_increase(radius)
        return increase / (2 * radius)

    def _compute_margin_gradient(
        self, batch: ResidualBatch | ResidualSample, offset: float
    ) -> Array:
        """Return the derivative of each row's loss with respect to its margin, at `offset`."""
        prediction = self.link.add_to_margin(batch.prediction, offset)
        gradient = self.compute_gradient(batch.y, prediction, batch.loss_data)
        return np.asarray(self.link.multiply_by_slope(gradient, batch.prediction))


def _compute_bandwidth(level: float, residual_scale: float, sample: ResidualSample) -> float:
    """Return the smoothing bandwidth. It is narrow in the tails, where smoothing adds bias."""
    return _BANDWIDTH_FACTOR * level * (1 - level) * residual_scale * sample.bandwidth_multiplier


@dataclass(frozen=True)
class QuantileSpec(LossSpec):
    """A pinball loss: a leaf value is a weighted quantile of the residuals of its rows."""

    kind = "quantile"

    def compute_optimal_offset(self, sample: ResidualSample) -> float:
        loss_weights = self.compute_loss_weights(sample.y, sample.loss_data)
        return sample.compute_quantile(sample.residual, self.level, loss_weights)

    def compute_split_gradient(
        self, batch: ResidualBatch, sample: ResidualSample, offset: float
    ) -> tuple[Array, float | Array]:
        level = self.level
        residual_scale = sample.compute_scale(offset)
        # Smoothing reduces the gradient of small residuals. A row tied with the prediction gets
        # the midpoint of the two slopes, which separates it from the rows on either side.
        bandwidth = _compute_bandwidth(level, residual_scale, sample)
        # The absolute error is twice the pinball loss.
        loss_factor = 2 if self.native_objective == "l1" else 1
        gradient = compute_clipped_ramp(
            batch.residual,
            offset=offset + (0.5 - level) * bandwidth,
            bandwidth=bandwidth / loss_factor,
            lower=-level * loss_factor,
            upper=(1 - level) * loss_factor,
        )
        self._apply_link_scaling(gradient, batch, sample)
        return gradient, _PINBALL_STEP_FACTOR * residual_scale / loss_factor

    def _apply_link_scaling(
        self, gradient: Array, batch: ResidualBatch, sample: ResidualSample
    ) -> None:
        self.link.scale_split_gradient(
            gradient, batch.prediction, lambda: sample.compute_mean(sample.prediction)
        )


@dataclass(frozen=True)
class CostSpec(QuantileSpec):
    """A pinball loss whose two slopes are columns of `loss_data`."""

    # Column names of the unit costs of underprediction and of overprediction.
    slopes: tuple[str, str] = ("under", "over")

    def check_rows(self, y: Array, loss_data: Columns) -> None:
        super().check_rows(y, loss_data)
        for name, costs in loss_data.items():
            if costs.ndim != 1 or costs.min(initial=0) < 0:
                received = f"shape {costs.shape}" if costs.ndim != 1 else f"{costs.min():g}"
                raise ValueError(
                    f"column {name!r} of loss_data must be one non-negative cost per row; "
                    f"got {received}"
                )

    def compute_loss_weights(self, y: Array, loss_data: Columns) -> Array:
        under_name, over_name = self.slopes
        return np.add(loss_data[under_name], loss_data[over_name], dtype=np.float64)

    def compute_level_weights(self, loss_data: Columns) -> Array:
        under_name, _ = self.slopes
        return np.asarray(loss_data[under_name], dtype=np.float64)

    def compute_split_gradient(
        self, batch: ResidualBatch, sample: ResidualSample, offset: float
    ) -> tuple[Array, float | Array]:
        loss_weights = self.compute_loss_weights(sample.y, sample.loss_data)
        cost_scale = sample.compute_mean(loss_weights) or 1.0
        mean_level = sample.compute_mean(self.compute_level_weights(sample.loss_data)) / cost_scale
        mean_level = min(max(mean_level, _MIN_MEAN_LEVEL), _MAX_MEAN_LEVEL)
        residual_scale = sample.compute_scale(offset)
        under_cost, over_cost = (
            np.multiply(batch.loss_data[name], 1 / cost_scale, dtype=np.float32)
            for name in self.slopes
        )
        bandwidth = _compute_bandwidth(mean_level, residual_scale, sample)
        # Interpolate linearly, over the bandwidth, between the slopes -under_cost and over_cost.
        gradient = compute_clipped_ramp(batch.residual, offset + bandwidth / 2, bandwidth, 0, 1)
        gradient *= np.add(under_cost, over_cost, out=over_cost)
        gradient -= under_cost
        self._apply_link_scaling(gradient, batch, sample)
        return gradient, _PINBALL_STEP_FACTOR * residual_scale


@dataclass(frozen=True)
class RelativeErrorSpec(QuantileSpec):
    """Absolute error over abs(y): a leaf value is a median weighted by 1 / abs(y)."""

    floor: float | None = None

    def compute_loss_weights(self, y: Array, loss_data: Columns) -> Array:
        return compute_inverse_magnitude(y, self.floor)

    def compute_split_gradient(
        self, batch: ResidualBatch, sample: ResidualSample, offset: float
    ) -> tuple[Array, float | Array]:
        # Errors are divided by the prediction's magnitude, so that large and small targets
        # converge at the same rate. A factor that is independent of y preserves the minimiser.
        sample_loss_weights = compute_inverse_magnitude(sample.y, self.floor)
        min_magnitude = sample.compute_quantile(1 / sample_loss_weights, _MAGNITUDE_FLOOR_LEVEL)
        sample_magnitude = np.maximum(np.abs(sample.prediction + offset), min_magnitude)
        relative_errors = (sample.y - sample.prediction - offset) / sample_magnitude
        relative_scale = sample.compute_spread(relative_errors)
        magnitude = np.maximum(np.abs(batch.prediction + offset), min_magnitude)
        bandwidth = relative_scale / 2 * magnitude
        gradient = compute_clipped_ramp(batch.y - batch.prediction, offset, bandwidth, -1, 1)
        loss_weights = compute_inverse_magnitude(batch.y, self.floor)
        mean_factor = sample.compute_mean(sample_magnitude * sample_loss_weights)
        gradient *= magnitude * loss_weights / mean_factor
        return gradient, min(relative_scale, 1.0) * magnitude


def compute_inverse_magnitude(y: ArrayLike, floor: float | None) -> Array:
    """Return 1 / max(abs(y), floor), the row weights of the MAPE."""
    magnitude = np.maximum(np.abs(np.asarray(y, dtype=np.float64)), floor or 0.0)
    if not magnitude.all():
        raise ValueError(
            f"MAPE is undefined where y is 0; got {np.count_nonzero(magnitude == 0)} such "
            f"value(s) with floor={floor}. Pass a positive MAPE(floor=...)"
        )
    return 1 / magnitude


@dataclass(frozen=True)
class HuberSpec(LossSpec):
    """The Huber loss: a leaf value is the root of the summed clipped residuals of its rows."""

    kind = "huber"

    def compute_scores(self, y: Array, prediction: Array, loss_data: Columns) -> Array:
        return np.abs(y - prediction) if self.delta is None else self.loss.value(y, prediction)

    def compute_gradient(self, y: Array, prediction: Array, loss_data: Columns) -> Array:
        if self.delta is None:
            return super().compute_gradient(y, prediction, loss_data)
        return np.asarray(np.clip(prediction - y, -self.delta, self.delta), np.float64)

    def compute_optimal_offset(self, sample: ResidualSample) -> float:
        offset = sample.compute_quantile(sample.residual, 0.5)
        delta = self._compute_threshold_at(sample, offset)
        # The root is within delta of the median, and the iteration converges to it monotonically.
        for _ in range(_HUBER_OFFSET_ITERATIONS):
            offset += sample.compute_mean(np.clip(sample.residual - offset, -delta, delta))
        return offset

    def compute_split_gradient(
        self, batch: ResidualBatch, sample: ResidualSample, offset: float
    ) -> tuple[Array, float | Array]:
        if self.link != IDENTITY:
            delta = self.compute_threshold(
                lambda: sample.compute_median_nonzero_error(sample.y - sample.prediction)
            )
            fixed_delta_spec = replace(self, delta=delta)
            return LossSpec.compute_split_gradient(fixed_delta_spec, batch, sample, offset)
        residual_scale = sample.compute_scale(offset)
        # With delta far below the errors the loss is the MAE, so use the MAE's bandwidth and step.
        delta = max(self._compute_threshold_at(sample, offset), residual_scale / 2)
        clipped_errors = np.minimum(np.abs(sample.residual - offset), delta)
        gradient_scale = sample.compute_mean(clipped_errors) or 1.0
        bound = delta / gradient_scale
        gradient = compute_clipped_ramp(batch.residual, offset, gradient_scale, -bound, bound)
        step = gradient_scale * min(max(residual_scale / delta, 1), _PINBALL_STEP_FACTOR)
        return gradient, step

    def compute_threshold(self, compute_median_error: Callable[[], float]) -> float:
        """Return `delta` if it is set, or else a multiple of the median non-zero absolute error."""
        return self.delta or _DELTA_PER_MEDIAN_ERROR * compute_median_error() or 1.0

    def _compute_threshold_at(self, sample: ResidualSample, offset: float) -> float:
        return self.compute_threshold(
            lambda: sample.compute_median_nonzero_error(sample.residual - offset)
        )


@dataclass(frozen=True)
class ExpectileSpec(LossSpec):
    """An asymmetric squared error: a leaf value is a mean weighted by the residual's sign."""

    kind = "expectile"

    def compute_split_gradient(
        self, batch: ResidualBatch, sample: ResidualSample, offset: float
    ) -> tuple[Array, float | Array]:
        if self.link != IDENTITY:
            return super().compute_split_gradient(batch, sample, offset)
        residual_scale = sample.compute_mean(np.abs(sample.residual - offset)) or 1.0
        gradient = compute_clipped_ramp(batch.residual, offset, residual_scale, -np.inf, np.inf)
        # Multiply by 2 × level below the target, and by 2 × (1 - level) above it.
        gradient += np.float32(1 - 2 * self.level) * np.abs(gradient)
        return gradient, residual_scale / (2 * max(self.level, 1 - self.level))


@dataclass(frozen=True)
class TweedieSpec(LossSpec):
    """A Tweedie deviance: exp(leaf value) is a weighted mean of y / prediction."""

    kind = "tweedie"

    def check_rows(self, y: Array, loss_data: Columns) -> None:
        super().check_rows(y, loss_data)
        if self.power == 2 and not y.all():
            raise ValueError("the Gamma loss, Tweedie(2), needs positive targets, but y holds 0")


def broadcast_loss_specs(loss_specs: list[LossSpec], output_count: int) -> list[LossSpec]:
    """Return one `LossSpec` per output. A single one is repeated for every output."""
    level_count = len(loss_specs)
    if level_count not in (1, output_count):
        raise ValueError(
            f"the loss has {level_count} levels but there are {output_count} output(s); a native "
            f"trainer needs num_target (XGBoost) or num_class (LightGBM) set to {level_count}"
        )
    return loss_specs * (output_count // level_count)


def compute_mean_score(
    loss_specs: list[LossSpec],
    y: Array,
    predictions: Array,
    weight: Array | None,
    loss_data: Columns,
    collective: Collective = LOCAL_COLLECTIVE,
) -> float:
    """Return the weighted mean over rows and outputs. `predictions` is shaped (outputs, rows)."""
    output_count = len(predictions)
    targets = broadcast_to_outputs(y.astype(np.float64, copy=False), output_count, "y")
    if weight is not None:
        weight = normalize_weights(weight.astype(np.float64), collective)
    score_sum = 0.0
    for loss_spec, output_y, output_prediction in zip(
        broadcast_loss_specs(loss_specs, output_count), targets, predictions, strict=True
    ):
        scores = loss_spec.compute_scores(output_y, output_prediction, loss_data)
        score_sum += np.sum(scores if weight is None else scores * weight)
    score_sum, row_count = collective.sum(np.array([score_sum, len(y)], dtype=np.float64))
    return float(score_sum / row_count / output_count)
