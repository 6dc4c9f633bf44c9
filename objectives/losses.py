"""The built-in losses."""

import copy
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..utils.validation import Array
from .base import Loss
from .links import IDENTITY, get_link
from .loss_specs import (
    WEIGHTED_METHODS,
    CostSpec,
    ExpectileSpec,
    HuberSpec,
    LossSpec,
    QuantileSpec,
    RelativeErrorSpec,
    TweedieSpec,
    compute_inverse_magnitude,
)

# NumPy's names of the supported quantile methods. The last two reproduce the engines' leaves.
QUANTILE_METHODS = (*WEIGHTED_METHODS, "weibull", "linear")
# Maximum number of quantile levels. Each level adds one tree per boosting round.
MAX_LEVEL_COUNT = 1000


def _align_rows(values: ArrayLike, prediction: ArrayLike) -> Array:
    """Return one value per row as floats that broadcast over the columns of `prediction`."""
    array = np.asarray(values, dtype=np.float64)
    return array[:, None] if array.ndim == 1 and np.ndim(prediction) == 2 else array


def _compute_residual(y: ArrayLike, prediction: ArrayLike) -> Array:
    return np.asarray(_align_rows(y, prediction) - np.asarray(prediction, dtype=np.float64))


def _check_positive(name: str, value: object) -> None:
    if value is not None and not (isinstance(value, Real) and 0 < float(value) < np.inf):
        raise ValueError(f"{name} must be a positive number or None; got {value!r}")


def _check_method(method: str) -> None:
    if method not in QUANTILE_METHODS:
        raise ValueError(f"method must be one of {QUANTILE_METHODS}; got {method!r}")


def _create_loss_spec(
    loss: Loss, built_in_class: type[Loss], spec_class: type[LossSpec], **fields: Any
) -> LossSpec:
    """Return a `spec_class`, or the generic `LossSpec` if `loss` overrides the built-in formula."""
    link = get_link(loss.link)
    loss_class = type(loss)
    if loss_class.value != built_in_class.value or loss_class.gradient != built_in_class.gradient:
        return LossSpec(loss, link)
    # Of the native objectives, only the Tweedie family has a log link.
    if link != IDENTITY and spec_class is not TweedieSpec:
        fields["is_native"] = False
    return spec_class(loss, link, **fields)


@dataclass(frozen=True, kw_only=True)
class MAE(Loss):
    """Absolute error. The exact leaf is the weighted median.

    Parameters
    ----------
    link : {"identity", "log"}, optional
        See `Loss`.
    adaptive : bool, default True
        False passes the unsmoothed gradient to the engine.
    method : str, default "averaged_inverted_cdf"
        NumPy's name for the quantile method. The default and "inverted_cdf" are true minimisers.
        "weibull" (XGBoost up to 3.3) and "linear" (LightGBM) take no weights.
    """

    link: str | None = None
    adaptive: bool = True
    method: str = WEIGHTED_METHODS[0]

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_method(self.method)

    def value(self, y: Array, prediction: Array) -> Array:
        return np.abs(_compute_residual(y, prediction))

    def gradient(self, y: Array, prediction: Array) -> Array:
        return np.sign(-_compute_residual(y, prediction))

    def get_loss_specs(self) -> list[LossSpec]:
        return [
            _create_loss_spec(
                self,
                MAE,
                QuantileSpec,
                metric_name="mae",
                native_objective="l1",
                method=self.method,
                has_coverage=True,
                is_native=True,
            )
        ]


@dataclass(frozen=True)
class Quantile(Loss):
    """Pinball loss. The exact leaf is a weighted quantile.

    Parameters
    ----------
    alpha : float or sequence of float
        A level strictly between 0 and 1, or up to 1,000 increasing levels, one per output.
    link, adaptive, method
        As for `MAE`.
    """

    alpha: float | Sequence[float]
    _: KW_ONLY
    link: str | None = None
    adaptive: bool = True
    method: str = WEIGHTED_METHODS[0]

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_method(self.method)
        alpha = np.asarray(self.alpha)
        if alpha.dtype.kind != "f" or alpha.ndim > 1 or not np.all((alpha > 0) & (alpha < 1)):
            raise ValueError(f"alpha must lie strictly between 0 and 1; got {self.alpha!r}")
        if not 1 <= alpha.size <= MAX_LEVEL_COUNT:
            raise ValueError(f"alpha must have 1 to {MAX_LEVEL_COUNT} levels; got {alpha.size}")
        if np.any(np.diff(alpha.ravel()) <= 0):
            raise ValueError(f"alpha's levels must be strictly increasing; got {self.alpha!r}")
        object.__setattr__(self, "alpha", tuple(alpha.tolist()) if alpha.ndim else float(alpha))

    @property
    def levels(self) -> tuple[float, ...]:
        """The level of each output."""
        return tuple(self.alpha) if isinstance(self.alpha, Sequence) else (self.alpha,)

    def value(self, y: Array, prediction: Array) -> Array:
        residual = _compute_residual(y, prediction)
        alpha = np.asarray(self.alpha)
        return np.asarray(np.maximum(alpha * residual, (alpha - 1) * residual))

    def gradient(self, y: Array, prediction: Array) -> Array:
        residual = _compute_residual(y, prediction)
        return np.asarray((residual < 0) - np.asarray(self.alpha) * (residual != 0))

    def get_loss_specs(self) -> list[LossSpec]:
        return [
            _create_loss_spec(
                self.select_outputs([output]),
                Quantile,
                QuantileSpec,
                metric_name="quantile",
                native_objective="quantile",
                is_native=True,
                level=level,
                has_coverage=True,
                method=self.method,
            )
            for output, level in enumerate(self.levels)
        ]

    def select_outputs(self, outputs: Sequence[int]) -> Loss:
        levels = tuple(self.levels[output] for output in outputs)
        selected_loss = copy.copy(self)
        object.__setattr__(selected_loss, "alpha", levels if len(levels) > 1 else levels[0])
        return selected_loss


@dataclass(frozen=True)
class MAPE(Loss):
    """Relative error: abs(y - prediction) / max(abs(y), floor).

    Parameters
    ----------
    floor : float, optional
        The lower bound of the denominator. Without it, a zero target is an error.
    link, adaptive
        As for `MAE`.
    """

    floor: float | None = None
    _: KW_ONLY
    link: str | None = None
    adaptive: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_positive("floor", self.floor)

    def value(self, y: Array, prediction: Array) -> Array:
        y = _align_rows(y, prediction)
        return np.abs(_compute_residual(y, prediction)) * compute_inverse_magnitude(y, self.floor)

    def gradient(self, y: Array, prediction: Array) -> Array:
        y = _align_rows(y, prediction)
        return np.sign(-_compute_residual(y, prediction)) * compute_inverse_magnitude(y, self.floor)

    def get_loss_specs(self) -> list[LossSpec]:
        # It is stored as the absolute error, since ONNX's converter rejects LightGBM's "mape".
        return [
            _create_loss_spec(
                self,
                MAPE,
                RelativeErrorSpec,
                metric_name="mape",
                native_objective="l1",
                floor=self.floor,
            )
        ]


@dataclass(frozen=True)
class Huber(Loss):
    """Squared error within `delta` of the target, and absolute error beyond.

    Parameters
    ----------
    delta : float, optional
        The threshold, in units of y. By default it is twice the median non-zero absolute residual
        before each tree, and `metric` is then the MAE, which stays comparable between rounds.
    link, adaptive
        As for `MAE`.
    """

    delta: float | None = None
    _: KW_ONLY
    link: str | None = None
    adaptive: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_positive("delta", self.delta)

    def _compute_threshold(self, residual: Array) -> float:
        errors = np.abs(residual[residual != 0])
        loss_spec = HuberSpec(self, delta=self.delta)
        return loss_spec.compute_threshold(lambda: float(np.median(errors)) if errors.size else 0.0)

    def value(self, y: Array, prediction: Array) -> Array:
        error = np.abs(_compute_residual(y, prediction))
        clipped_error: Array = np.minimum(error, self._compute_threshold(error))
        return clipped_error * (error - clipped_error / 2)

    def gradient(self, y: Array, prediction: Array) -> Array:
        residual = _compute_residual(y, prediction)
        delta = self._compute_threshold(residual)
        return np.clip(-residual, -delta, delta)

    def get_loss_specs(self) -> list[LossSpec]:
        metric_name = "mae" if self.delta is None else "huber"
        return [
            _create_loss_spec(
                self,
                Huber,
                HuberSpec,
                metric_name=metric_name,
                native_objective="huber",
                delta=self.delta,
            )
        ]


@dataclass(frozen=True)
class Expectile(Loss):
    """Squared error, weighted by `alpha` below the target and by 1 - `alpha` above it.

    Parameters
    ----------
    alpha : float
        Strictly between 0 and 1. At 0.5 the minimiser is the mean.
    link, adaptive
        As for `MAE`.
    """

    alpha: float
    _: KW_ONLY
    link: str | None = None
    adaptive: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (isinstance(self.alpha, Real) and 0 < self.alpha < 1):
            raise ValueError(f"alpha must be one number between 0 and 1; got {self.alpha!r}")

    def value(self, y: Array, prediction: Array) -> Array:
        residual = _compute_residual(y, prediction)
        return np.asarray(np.abs(self.alpha - (residual < 0)) * residual**2)

    def gradient(self, y: Array, prediction: Array) -> Array:
        residual = _compute_residual(y, prediction)
        return np.asarray((1 - 2 * self.alpha) * np.abs(residual) - residual)

    def get_loss_specs(self) -> list[LossSpec]:
        return [
            _create_loss_spec(
                self, Expectile, ExpectileSpec, metric_name="expectile", level=float(self.alpha)
            )
        ]


@dataclass(frozen=True, kw_only=True)
class SquaredError(Loss):
    """Squared error. The exact leaf is the weighted mean.

    Parameters
    ----------
    link, adaptive
        As for `MAE`.
    """

    link: str | None = None
    adaptive: bool = True

    def value(self, y: Array, prediction: Array) -> Array:
        return _compute_residual(y, prediction) ** 2

    def gradient(self, y: Array, prediction: Array) -> Array:
        return -2 * _compute_residual(y, prediction)

    def get_loss_specs(self) -> list[LossSpec]:
        return [
            _create_loss_spec(self, SquaredError, ExpectileSpec, metric_name="mse", is_native=True)
        ]


@dataclass(frozen=True)
class Tweedie(Loss):
    """Tweedie deviance under the log link, for the mean of counts or amounts.

    Parameters
    ----------
    power : float, default 1.5
        From 1, which is the Poisson loss, to 2, which is the Gamma loss.
    link : "log"
    adaptive
        As for `MAE`.
    """

    power: float = 1.5
    _: KW_ONLY
    link: str | None = "log"
    adaptive: bool = True

    def __post_init__(self) -> None:
        if self.link != "log" or not (isinstance(self.power, Real) and 1 <= self.power <= 2):
            raise ValueError(f'Tweedie requires link="log" and a power from 1 to 2; got {self!r}')

    def value(self, y: Array, prediction: Array) -> Array:
        from scipy.special import boxcox

        # The Box-Cox transform has the right limits at the powers 1 and 2.
        ratio = _align_rows(y, prediction) / prediction
        positive_ratio = np.where(ratio > 0, ratio, 1)
        power = self.power
        half_deviance = ratio * boxcox(positive_ratio, 1 - power) - boxcox(ratio, 2 - power)
        return np.asarray(2 * np.power(prediction, 2 - power) * half_deviance)

    def gradient(self, y: Array, prediction: Array) -> Array:
        return np.asarray(-2 * _compute_residual(y, prediction) / np.power(prediction, self.power))

    def get_loss_specs(self) -> list[LossSpec]:
        return [
            _create_loss_spec(
                self,
                Tweedie,
                TweedieSpec,
                metric_name="deviance",
                native_objective="tweedie",
                is_native=True,
                power=float(self.power),
            )
        ]


@dataclass(frozen=True, kw_only=True)
class Newsvendor(Loss):
    """The cost of missing the target, at unit costs that differ by row.

    `loss_data` needs two columns: `under`, the cost of each unit by which the prediction falls
    short, and `over`, the cost of each unit too many. The best prediction is the quantile at
    under / (under + over). A row whose target is only a lower bound has an `over` of 0.

    Parameters
    ----------
    link, adaptive
        As for `MAE`.
    """

    link: str | None = None
    adaptive: bool = True

    def value(self, y: Array, prediction: Array, *, under: Array, over: Array) -> Array:  # type: ignore[override]
        residual = _compute_residual(y, prediction)
        under = _align_rows(under, prediction)
        over = _align_rows(over, prediction)
        return np.asarray(np.maximum(under * residual, over * -residual))

    def gradient(self, y: Array, prediction: Array, *, under: Array, over: Array) -> Array:  # type: ignore[override]
        residual = _compute_residual(y, prediction)
        under = _align_rows(under, prediction)
        over = _align_rows(over, prediction)
        return np.asarray(over * (residual < 0) - under * (residual > 0))

    def get_loss_specs(self) -> list[LossSpec]:
        return [
            _create_loss_spec(self, Newsvendor, CostSpec, metric_name="cost", native_objective="l1")
        ]
