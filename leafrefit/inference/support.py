"""The values that a target can take, as a non-decreasing projection of a continuous variable."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ..core.target_data import TargetData
from ..utils.validation import Array
from .quantile_function import QuantileFunction

MAX_SAMPLE_ROWS = 10_000
_DRAWS_PER_ROW = 32
# A repeated value is a point mass from this row count and, inside the range, this row fraction.
_MIN_TIED_ROWS, _MIN_TIED_FRACTION = 10, 0.05
# An extreme value is a bound if an unbounded target would have this many rows beyond it.
_MIN_EXPECTED_ROWS_BEYOND = 5


class PointMass(NamedTuple):
    """The continuous variable is projected to `value` on the interval (start, stop]."""

    value: float
    start: float
    stop: float

    def scale_interval(self, factor: float) -> PointMass:
        start, stop = (self.value + factor * (end - self.value) for end in (self.start, self.stop))
        return PointMass(self.value, start, stop)


@dataclass(frozen=True)
class Support:
    lower: float = -np.inf
    upper: float = np.inf
    is_integer: bool = False
    point_masses: tuple[PointMass, ...] = ()
    # Whether most of the target's total lies beyond quantiles that are all at `lower`.
    is_mean_unidentified: bool = False

    def project(self, continuous: Array) -> Array:
        """Map values of the continuous variable to values of the target."""
        projected = np.ceil(continuous - 0.5) + 0.0 if self.is_integer else continuous
        for value, start, stop in self.point_masses:
            projected = np.where((start < continuous) & (continuous <= stop), value, projected)
        return np.asarray(np.clip(projected, self.lower, self.upper))

    def invert(self, x: Array) -> Array:
        """Return the largest value of the continuous variable whose projection is at most `x`."""
        largest = np.floor(x) + 0.5 if self.is_integer else x
        for value, start, stop in self.point_masses:
            largest = np.where(x >= value, np.maximum(largest, stop), np.minimum(largest, start))
        return np.select([x < self.lower, x >= self.upper], [-np.inf, np.inf], largest)

    def extend(self, observed: Support, rows: TargetData) -> Support:
        """Keep what `rows` satisfy, and take the rest from `observed`, which is their support."""
        y = _get_weighted_targets(rows)
        lower = self.lower if y.min() >= self.lower else observed.lower
        upper = self.upper if y.max() <= self.upper else observed.upper
        is_integer = self.is_integer and observed.is_integer
        if (lower, upper, is_integer) == (self.lower, self.upper, self.is_integer):
            return self
        point_masses = tuple(mass for mass in self.point_masses if (y == mass.value).any())
        return Support(lower, upper, is_integer, point_masses, self.is_mean_unidentified)


def observe_support(rows: TargetData) -> Support:
    """Return the bounds that the targets show, and whether all are integers."""
    values, counts = np.unique(_get_weighted_targets(rows), return_counts=True)
    default_lower = 0.0 if values[0] >= 0 else -np.inf
    return Support(
        lower=float(values[0]) if _is_bound(counts) else default_lower,
        upper=float(values[-1]) if _is_bound(counts[::-1]) else np.inf,
        is_integer=bool((values == np.floor(values)).all()),
    )


def fit_point_masses(support: Support, continuous: QuantileFunction, rows: TargetData) -> Support:
    """Give each repeated target the interval in which `continuous` has its observed frequency.

    A model's quantiles scatter around a point mass, so exact ties understate its probability.
    """
    weight = np.ones(len(rows)) if rows.weight is None else rows.weight
    values, value_indices, counts = np.unique(rows.y, return_inverse=True, return_counts=True)
    fractions = np.bincount(value_indices, weight) / weight.sum()
    is_bound = np.isin(values, [support.lower, support.upper])
    is_mass = (counts >= _MIN_TIED_ROWS) & (is_bound | (fractions >= _MIN_TIED_FRACTION))
    if not is_mass.any():
        return replace(support, point_masses=(), is_mean_unidentified=False)

    cumulative = np.cumsum(fractions)
    probabilities = np.clip([(cumulative - fractions)[is_mass], cumulative[is_mass]], 0, 1)
    starts, stops = _compute_marginal_quantiles(continuous, weight, probabilities)
    # Each interval contains its own value and no other's, so the projection is non-decreasing.
    masses = values[is_mass]
    starts = starts.clip(np.append(values[0], masses[:-1]), masses)
    stops = stops.clip(masses, np.append(np.nextafter(masses[1:], -np.inf), values[-1]))
    point_masses = tuple(
        map(PointMass, masses.tolist(), starts.tolist(), stops.tolist(), strict=True)
    )
    support = replace(support, point_masses=point_masses)

    excess = weight * (rows.y - values[0])
    is_degenerate = support.project(continuous.quantiles[:, -1]) == support.lower
    is_unidentified = (
        fractions[0] >= continuous.levels[-1] or is_degenerate @ excess > excess.sum() / 2
    )
    return replace(support, is_mean_unidentified=bool(is_unidentified and excess.any()))


def _get_weighted_targets(rows: TargetData) -> Array:
    return rows.y if rows.weight is None else rows.y[rows.weight > 0]


def _is_bound(counts: Array) -> bool:
    """`counts` has the row count of each distinct value, from the extreme one inwards."""
    if len(counts) < 2:
        return False
    expected_rows_beyond = counts[0] ** 2 / counts[1]  # This continues a geometric decay.
    return bool(counts[0] >= _MIN_TIED_ROWS and expected_rows_beyond >= _MIN_EXPECTED_ROWS_BEYOND)


def _compute_marginal_quantiles(
    continuous: QuantileFunction, weight: Array, probabilities: Array
) -> Array:
    """Return quantiles of the weighted mixture of all rows, from a stratified sample."""
    offsets = np.random.default_rng(0).random(len(weight))
    draws = continuous.ppf((np.arange(_DRAWS_PER_ROW)[:, None] + offsets) / _DRAWS_PER_ROW)
    weights = np.broadcast_to(weight, draws.shape)
    return np.asarray(np.quantile(draws, probabilities, weights=weights, method="inverted_cdf"))
