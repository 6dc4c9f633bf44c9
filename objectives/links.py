"""Link functions between the margin, which is the sum of a row's leaves, and the prediction."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..utils.validation import Array

# Maximum magnitude of a margin under the log link, so that its exponential fits in a float32.
_MAX_ABS_MARGIN = 85.0
# Maximum base margin under the log link. A larger value is an exposure, not its logarithm.
_MAX_BASE_MARGIN = 50.0
# Fraction of a typical target that is added to every target, so that log(0) does not occur.
_ZERO_OFFSET_FRACTION = 0.1
_LOG_EXPOSURE_HINT = (
    "under the log link, base_margin is the logarithm of an exposure: pass np.log(exposure)"
)


@dataclass(frozen=True)
class Link:
    """The identity link: the margin is the prediction. Copies of a link are equal."""

    name = "identity"
    min_prediction = -np.inf  # Infimum of the predictions.
    max_abs_step = np.inf  # Maximum magnitude of a margin step in a root search.

    def to_prediction(self, margin: Array) -> Array:
        return margin

    def to_margin(self, prediction: Array) -> Array:
        return prediction

    def to_floored_margin(self, prediction: Array, floor: float) -> Array:
        """Return the margin. A link that requires positive predictions clips them at `floor`."""
        return prediction

    def add_to_margin(self, prediction: Array, step: float | Array) -> Array:
        """Return the prediction after `step` is added to its margin."""
        return np.asarray(prediction + step)

    def compute_residual(self, y: Array, prediction: Array) -> Array:
        """Return the residual on the margin scale, or a finite approximation of it."""
        return np.asarray(y - prediction)

    def targets_to_margin(self, y: Array, typical_target: float) -> Array:
        """Return `y` on the margin scale. `typical_target` is a typical positive value of y."""
        return y

    def multiply_by_slope[Values: Array | None](
        self, values: Values, prediction: Array
    ) -> Values | Array:
        """Return `values` times d(prediction) / d(margin). None represents an array of ones."""
        return values

    def scale_split_gradient(
        self, gradient: Array, prediction: Array, compute_mean_prediction: Callable[[], float]
    ) -> None:
        """Scale a pinball gradient in place, so that split gains are proportional to the loss."""

    def find_zero_threshold(self, y: Array) -> float:
        """Return the threshold below which a prediction represents 0, if 0 is unattainable."""
        return 0.0

    def check_targets(self, y: Array) -> None:
        """Raise if `y` is outside the domain of the link."""

    def check_base_margin(self, margin: Array, y: Array | None = None) -> None:
        """Raise if the base margin is on the scale of y instead of the margin scale."""


@dataclass(frozen=True)
class LogLink(Link):
    """The prediction is exp(margin), so a leaf multiplies it."""

    name = "log"
    min_prediction = 0.0
    max_abs_step = 60.0  # Bounds the search for a leaf whose targets are all 0.

    def to_prediction(self, margin: Array) -> Array:
        clipped_margin: Array = margin.clip(-_MAX_ABS_MARGIN, _MAX_ABS_MARGIN)
        return np.exp(clipped_margin, out=clipped_margin)

    def to_margin(self, prediction: Array) -> Array:
        if not (prediction > 0).all():
            raise ValueError(f'base_score must be positive with link="log"; got {prediction}')
        return np.asarray(np.log(prediction))

    def to_floored_margin(self, prediction: Array, floor: float) -> Array:
        return self.to_margin(np.maximum(prediction, floor))

    def add_to_margin(self, prediction: Array, step: float | Array) -> Array:
        return np.asarray(prediction * np.exp(step))

    def compute_residual(self, y: Array, prediction: Array) -> Array:
        """Return 2 (y - prediction) / (y + prediction): a bounded log(y / prediction)."""
        ratio: Array = y + prediction
        np.divide(prediction, ratio, out=ratio)
        ratio *= -4
        return np.add(ratio, 2, out=ratio)

    def targets_to_margin(self, y: Array, typical_target: float) -> Array:
        return np.asarray(np.log(y + _ZERO_OFFSET_FRACTION * typical_target))

    def multiply_by_slope[Values: Array | None](
        self, values: Values, prediction: Array
    ) -> Values | Array:
        return prediction if values is None else values * prediction

    def scale_split_gradient(
        self, gradient: Array, prediction: Array, compute_mean_prediction: Callable[[], float]
    ) -> None:
        # A row's loss is proportional to its prediction, and a gain is quadratic in the gradient.
        relative_prediction = np.multiply(
            prediction, 1 / compute_mean_prediction(), dtype=np.float32
        )
        gradient *= np.sqrt(relative_prediction, out=relative_prediction)

    def find_zero_threshold(self, y: Array) -> float:
        return 0.0 if y.all() else float(y[y > 0].min(initial=np.inf)) / 2

    def check_targets(self, y: Array) -> None:
        if y.min(initial=0) < 0:
            raise ValueError(f'link="log" needs targets of 0 or more, but y holds {y.min():g}')

    def check_base_margin(self, margin: Array, y: Array | None = None) -> None:
        if margin.max(initial=0) > _MAX_BASE_MARGIN:
            raise ValueError(
                f"base_margin must be at most {_MAX_BASE_MARGIN:g}; got {margin.max():g}, but "
                f"{_LOG_EXPOSURE_HINT}"
            )
        if y is None or not y.any() or margin.min() <= 0:
            return
        _check_log_exposure(margin.reshape(len(y), -1).mean(axis=1).astype(np.float64), y)


def _check_log_exposure(margin: Array, y: Array) -> None:
    """Raise or warn if `y` is proportional to the positive `margin` rather than to exp(margin).

    Each hypothesis gives the rows' expected fractions of sum(y). They are compared by their
    multinomial log-likelihood per unit of y, relative to equal fractions.
    """
    exponential = np.exp(margin)
    linear_log_fractions = np.log(margin / margin.mean())
    exponential_log_fractions = np.log(exponential / exponential.mean())
    linear_score = np.sum(linear_log_fractions * y) / y.sum()
    exponential_score = np.sum(exponential_log_fractions * y) / y.sum()
    critical_value = 3 * np.sqrt(np.sum((linear_log_fractions * y) ** 2)) / y.sum()
    if linear_score - exponential_score <= critical_value:
        return
    # The expected score of a true exposure is about half the variance of its logarithm.
    if linear_score <= max(critical_value, linear_log_fractions.var() / 8):
        return
    # A correct margin also fails those tests if the rate decreases as a power of the exposure.
    log_ratios = linear_log_fractions - _fit_power_law(margin, y)
    message = (
        f"y is proportional to base_margin rather than to its exponential, but {_LOG_EXPOSURE_HINT}"
        ". If it is one, use a unit in which some exposure is at most 1, which skips this check"
    )
    log_likelihood_ratio = np.sum(log_ratios * y)
    if log_likelihood_ratio > 0:
        raise ValueError(message)
    residuals = y - y.mean() * np.exp(linear_log_fractions)
    standard_error = np.sqrt(np.sum((log_ratios * residuals) ** 2))
    if log_likelihood_ratio > -2 * standard_error:
        warnings.warn(message, stacklevel=1)


def _fit_power_law(margin: Array, y: Array) -> Array:
    """Return log(exp(b × margin) / its mean), at the maximum-likelihood b in [0, 1]."""
    from scipy.optimize import minimize_scalar

    def compute_log_fractions(exponent: float) -> Array:
        return np.asarray(exponent * margin - np.log(np.exp(exponent * margin).mean()))

    result = minimize_scalar(lambda b: -np.sum(compute_log_fractions(b) * y), bounds=(0, 1))
    return compute_log_fractions(result.x)


IDENTITY = Link()
LOG = LogLink()


def get_link(name: str | None) -> Link:
    """Return the link called `name`. None selects the identity."""
    if name not in (None, "identity", "log"):
        raise ValueError(f'link must be "identity" or "log"; got {name!r}')
    return LOG if name == "log" else IDENTITY
