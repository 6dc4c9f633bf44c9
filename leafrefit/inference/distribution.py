"""A whole distribution for each row, from a model's quantile levels."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, singledispatch
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..core.target_data import TargetData
from ..interfaces.meta_estimators import unwrap_model
from ..objectives import Quantile
from ..utils.validation import Array, as_numbers
from .prediction import get_target_range, predict_unwrapped
from .quantile_function import QuantileFunction
from .support import Support, fit_point_masses, observe_support

# The projection's effect on the mean and the score is integrated at this many levels.
_QUADRATURE_LEVEL_COUNT = 2000
_MAX_BLOCK_SIZE = 2**18


def distribution(
    model: object,
    X: object,
    *,
    lower: float | None = None,
    upper: float | None = None,
    integer: bool | None = None,
    reference: tuple[object, ArrayLike] | None = None,
    **options: object,
) -> Distribution:
    """Return the distribution of each row's target.

    A `LeafRefitRegressor` records its target's support. For other models, pass `reference`, or
    state it with `lower`, `upper` and `integer`, which also override a recorded support.

    Parameters
    ----------
    model, X, **options
        As for `predict`. The model must have several quantile levels.
    lower, upper : float, optional
        The minimum and the maximum of the target. `lower` is 0 by default under the log link.
    integer : bool, optional
        Whether the target takes only integer values.
    reference : tuple of (X, y), optional
        Rows from which to estimate the bounds and point masses, such as the training rows.
        `options` apply to them too.

    Returns
    -------
    Distribution
    """
    inner = unwrap_model(model, None)[0]
    loss, lower_bound, zero_threshold = get_target_range(inner)
    if not isinstance(loss, Quantile) or len(loss.levels) < 2:
        raise ValueError(
            "distribution needs a model that records several quantile levels: refit or "
            "calibrate it to a loss such as Quantile([0.1, 0.5, 0.9])"
        )

    def predict_quantiles(features: object) -> Array:
        quantiles = predict_unwrapped(inner, unwrap_model(model, features)[1], **options)
        return np.where(np.abs(quantiles) < zero_threshold, 0, quantiles).astype(np.float64)

    quantiles = predict_quantiles(X)
    if reference is None:
        known_support = get_recorded_support(inner)
    else:
        known_support = _estimate_support(loss, predict_quantiles(reference[0]), reference[1])
    support = _override_support(known_support or Support(lower_bound), lower, upper, integer)
    if known_support is None:
        is_degenerate = support.project(quantiles.max(axis=1)) == support.lower
        is_degenerate |= ~quantiles.any(axis=1)
        is_unidentified = is_degenerate.sum() > len(quantiles) / 2
        support = replace(support, is_mean_unidentified=bool(is_unidentified))
    return Distribution(loss.levels, quantiles, support=support)


@singledispatch
def get_recorded_support(model: object) -> Support | None:
    """Return the support of a model's target, or None if the model does not record it."""
    return None


def _estimate_support(loss: Quantile, quantiles: Array, y: ArrayLike) -> Support:
    rows = TargetData.from_arrays(len(quantiles), np.ravel(y))
    support = observe_support(rows)
    continuous = QuantileFunction(np.array(loss.levels), quantiles, support.lower)
    return fit_point_masses(support, continuous, rows)


def _override_support(
    support: Support, lower: float | None, upper: float | None, integer: bool | None
) -> Support:
    lower = support.lower if lower is None else float(lower)
    upper = support.upper if upper is None else float(upper)
    if not lower <= upper:
        raise ValueError(f"lower must be at most upper; got lower={lower} and upper={upper}")
    is_integer = support.is_integer if integer is None else integer
    if is_integer:
        lower, upper = float(np.ceil(lower)), float(np.floor(upper))
    point_masses = tuple(
        mass for mass in support.point_masses if not is_integer or mass.value.is_integer()
    )
    return replace(
        support, lower=lower, upper=upper, is_integer=is_integer, point_masses=point_masses
    )


class Distribution:
    """One distribution per row, with the methods of a frozen distribution in SciPy.

    Quantiles are joined by straight lines, and each tail is exponential and passes through the two
    outermost levels. That variable is projected onto the target's support, which gives the point
    masses. Arguments broadcast against the rows, which are the last axis.

    `distribution * scale + shift` is the distribution of the target in other units. Each operand
    is a number or has one value per row, and `scale` is positive.

    Attributes
    ----------
    levels : ndarray of shape (levels,)
    quantiles : ndarray of shape (rows, levels)
    lower, upper : float or ndarray of shape (rows,)
    """

    # NumPy and pandas defer to the reflected operators, instead of applying them per element.
    __array_ufunc__ = None
    __pandas_priority__ = 5000

    # The target is _scale × _support.project(_continuous) + _shift.
    _scale: Array | float = 1.0
    _shift: Array | float = 0.0

    def __init__(
        self,
        levels: Sequence[float] | Array,
        quantiles: ArrayLike,
        lower: float = -np.inf,
        *,
        support: Support | None = None,
    ) -> None:
        self.levels, self._support = (
            np.array(Quantile(np.asarray(levels).tolist()).levels),
            support or Support(lower),
        )
        quantiles = as_numbers(quantiles, "quantiles").astype(np.float64)
        if quantiles.shape[1:] != self.levels.shape or np.isnan(lower):
            raise ValueError(
                "quantiles needs a column for each of several levels, and lower must not be NaN"
            )
        self._continuous = QuantileFunction(self.levels, quantiles, self._support.lower)
        self._set_units(1.0, 0.0)

    # A pickle of format 3 has only `levels`, `quantiles` and `lower`, which determine these two.
    @cached_property
    def _support(self) -> Support:
        return Support(float(self.lower))

    @cached_property
    def _continuous(self) -> QuantileFunction:
        return QuantileFunction(self.levels, self.quantiles, self._support.lower)

    @property
    def upper(self) -> Array | float:
        return self._support.upper * self._scale + self._shift

    def ppf(self, q: ArrayLike) -> Array:
        """Return the quantile at level `q`."""
        q = np.asarray(q, np.float64)
        if not ((q >= 0) & (q <= 1)).all():
            raise ValueError("a level must lie from 0 to 1")
        return self._support.project(self._continuous.ppf(q)) * self._scale + self._shift

    def cdf(self, x: ArrayLike) -> Array:
        """Return the probability that the target is at most `x`."""
        return 1 - self.sf(x)

    def sf(self, x: ArrayLike) -> Array:
        """Return the probability that the target exceeds `x`."""
        x = np.asarray(x, np.float64)
        if np.isnan(x).any():
            raise ValueError("x contains NaN")
        # The change of units is inexact, and must not move x from a point mass to just below it.
        rounding_error = 4 * np.spacing(np.abs(np.nan_to_num(x, posinf=0, neginf=0)))
        rounding_error = rounding_error + 4 * np.spacing(np.abs(self._shift))
        rounding_error = rounding_error * ((self._scale != 1) | (self._shift != 0))
        unscaled = (x - self._shift + rounding_error) / self._scale
        return self._continuous.sf(self._support.invert(unscaled))

    def interval(self, confidence: ArrayLike) -> tuple[Array, Array]:
        """Return the ends of the central interval that has this probability."""
        half = np.asarray(confidence, np.float64) / 2
        if half.min() < 0:
            raise ValueError("confidence must lie from 0 to 1")
        return self.ppf(0.5 - half), self.ppf(0.5 + half)

    def median(self) -> Array:
        """Return the median."""
        return self.ppf(0.5)

    def mean(self) -> Array:
        """Return the mean. It raises a ValueError if the levels are too low to determine it."""
        if self._support.is_mean_unidentified:
            raise ValueError(
                f"mean requires levels above the point mass at the target's minimum; got a highest "
                f"level of {self.levels[-1]:g}, which lies within it. Fit higher levels, such as "
                f"{1 - (1 - self.levels[-1]) / 10:g} and {1 - (1 - self.levels[-1]) / 50:g}"
            )
        mean = self._continuous.mean() + self._integrate_projection(lambda _, values: values)
        mean = mean.clip(self._support.lower, self._support.upper)
        return np.asarray(mean * self._scale + self._shift)

    def rvs(self, size: int | Sequence[int] | None = None, random_state: Any = None) -> Array:
        """Return samples: one for each row, or with `size` an array shaped (size, rows)."""
        shape = () if size is None else tuple(np.atleast_1d(size))
        if len(shape) < 2 or shape[-1] != len(self.quantiles):
            shape = (*shape, len(self.quantiles))
        is_generator = hasattr(random_state, "random")
        generator = random_state if is_generator else np.random.default_rng(random_state)
        return self.ppf(generator.random(shape))

    def crps(self, y: ArrayLike) -> Array:
        """Return each row's continuous ranked probability score, in the units of y."""
        targets = (self._broadcast_to_rows(y, "y") - self._shift) / self._scale

        def compute_score(q: Array, values: Array) -> Array:
            return np.asarray(2 * (targets - values) * (q - (targets < values)))

        score = self._continuous.crps(targets) + self._integrate_projection(compute_score)
        return np.asarray(np.maximum(score, 0) * self._scale)

    def take_rows(self, row_indices: ArrayLike) -> Distribution:
        """Return the distributions of the rows at these indices."""
        indices = np.atleast_1d(row_indices)
        quantiles = self._continuous.quantiles[indices]
        scale = self._broadcast_to_rows(self._scale, "scale")[indices]
        shift = self._broadcast_to_rows(self._shift, "shift")[indices]
        return Distribution(self.levels, quantiles, support=self._support)._set_units(scale, shift)

    def __mul__(self, scale: ArrayLike) -> Distribution:
        factors = self._broadcast_to_rows(scale, "scale")
        if (factors <= 0).any():
            raise ValueError(f"scale must be positive; got {factors.min():g}")
        return copy.copy(self)._set_units(self._scale * factors, self._shift * factors)

    def __add__(self, shift: ArrayLike) -> Distribution:
        offsets = self._broadcast_to_rows(shift, "shift")
        return copy.copy(self)._set_units(self._scale, self._shift + offsets)

    __rmul__ = __mul__
    __radd__ = __add__

    def _set_units(self, scale: Array | float, shift: Array | float) -> Distribution:
        projected = self._support.project(self._continuous.quantiles)
        self._scale, self._shift = scale, shift
        self.quantiles: Array = (projected.T * scale + shift).T
        self.lower: Array | float = self._support.lower * scale + shift
        return self

    def _broadcast_to_rows(self, values: ArrayLike, name: str) -> Array:
        row_count = len(self.quantiles)
        values = np.full(row_count, values) if np.ndim(values) == 0 else values
        numbers = as_numbers(values, name, row_count).astype(np.float64)
        if numbers.ndim != 1:
            raise ValueError(f"{name} must have shape ({row_count},); got {numbers.shape}")
        return numbers

    def _integrate_projection(self, integrand: Callable[[Array, Array], Array]) -> Array:
        """Return how the projection changes the integral of integrand(q, ppf(q)) over q."""
        total = np.zeros(len(self.quantiles))
        if self._support == Support(self._support.lower):  # `_continuous` is exact for this.
            return total
        # Cosine spacing puts more levels in the tails, where the quantiles change fastest.
        edges = (1 - np.cos(np.linspace(0, np.pi, _QUADRATURE_LEVEL_COUNT + 1))) / 2
        levels, widths = (edges[:-1, None] + edges[1:, None]) / 2, np.diff(edges)
        block_length = max(1, _MAX_BLOCK_SIZE // max(len(total), 1))
        for start in range(0, len(levels), block_length):
            block = slice(start, start + block_length)
            values = self._continuous.ppf(levels[block])
            projected = self._support.project(values)
            change = integrand(levels[block], projected) - integrand(levels[block], values)
            total += widths[block] @ change
        return total
