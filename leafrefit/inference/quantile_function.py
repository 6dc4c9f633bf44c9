"""A continuous distribution for each row: linear between quantiles, with exponential tails."""

from itertools import pairwise

import numpy as np

from ..objectives.base import sort_levels
from ..utils.validation import Array


class QuantileFunction:
    """`quantiles` is shaped (rows, levels). The tail below `lower` is a point mass there."""

    def __init__(self, levels: Array, quantiles: Array, lower: float) -> None:
        self.levels, self.lower = levels, lower
        self.quantiles = quantiles = sort_levels(np.maximum(quantiles, lower))
        self._rows, below, above = np.arange(len(quantiles)), self.levels, 1 - self.levels
        self._low_scale = (quantiles[:, 1] - quantiles[:, 0]) / np.log(below[1] / below[0])
        self._high_scale = (quantiles[:, -1] - quantiles[:, -2]) / np.log(above[-2] / above[-1])

    def ppf(self, q: Array) -> Array:
        levels = self.levels
        position = np.interp(q, levels, np.arange(len(levels)))
        left = np.minimum(position.astype(np.intp), len(levels) - 2)
        low, high = self.quantiles[self._rows, left], self.quantiles[self._rows, left + 1]
        with np.errstate(divide="ignore"):
            under = _multiply_scale(self._low_scale, np.log(np.minimum(q / levels[0], 1)))
            over = _multiply_scale(
                self._high_scale, np.log(np.minimum((1 - q) / (1 - levels[-1]), 1))
            )
        within = low + (position - left) * (high - low)
        return np.asarray(np.maximum(within + under - over, self.lower))

    def sf(self, x: Array) -> Array:
        quantiles, levels = self.quantiles, self.levels
        passed = sum(column <= x for column in quantiles.T)
        left = np.clip(passed - 1, 0, len(levels) - 2)
        low, high = quantiles[self._rows, left], quantiles[self._rows, left + 1]
        with np.errstate(all="ignore"):  # Each formula is used only where it is finite.
            within = levels[left] + np.diff(levels)[left] * (x - low) / (high - low)
            under = levels[0] * np.exp((x - low) / self._low_scale)
            over = np.nan_to_num((1 - levels[-1]) * np.exp((high - x) / self._high_scale))
        cases = [x < self.lower, passed == 0, passed == len(levels)]
        return np.select(cases, [1.0, 1 - under, over], 1 - within)

    def mean(self) -> Array:
        return self._integrate_ppf(np.ones(len(self._rows)))[0]

    def crps(self, y: Array) -> Array:
        # The score is twice the pinball loss, integrated over every level.
        below = 1 - self.sf(y)
        mean, moment = self._integrate_ppf(np.ones(len(y)))
        return np.asarray(2 * (y * (below - 1 / 2) + mean - self._integrate_ppf(below)[0] - moment))

    def _integrate_ppf(self, end: Array) -> tuple[Array, Array]:
        """The integrals of ppf(q) and of q × ppf(q), from q = 0 to each row's `end`."""
        levels, first, last = self.levels, self.quantiles[:, 0], self.quantiles[:, -1]
        # Up to `start`, the quantile rests on the lower bound.
        with np.errstate(all="ignore"):
            start = np.nan_to_num(levels[0] * np.exp((self.lower - first) / self._low_scale))
        start = np.minimum(start, end)
        plain, moment = (
            _multiply_scale(start, self.lower),
            _multiply_scale(start**2 / 2, self.lower),
        )
        for sign, q in ((1, np.minimum(end, levels[0])), (-1, start)):
            area, weighted = _integrate_tail(q, levels[0], first, self._low_scale)
            plain, moment = plain + sign * area, moment + sign * weighted
        # The upper tail is the lower one's mirror image, in 1 - q.
        for sign, q in ((1, 1 - levels[-1]), (-1, 1 - np.maximum(end, levels[-1]))):
            area, weighted = _integrate_tail(q, 1 - levels[-1], last, -self._high_scale)
            plain, moment = plain + sign * area, moment + sign * (area - weighted)
        for at, (low, high) in enumerate(pairwise(levels)):
            stop, left = end.clip(low, high), self.quantiles[:, at]
            right = left + (self.quantiles[:, at + 1] - left) * (stop - low) / (high - low)
            plain += (stop - low) * (left + right) / 2
            moment += (stop - low) * (left * (2 * low + stop) + right * (low + 2 * stop)) / 6
        return plain, moment


def _integrate_tail(
    q: Array | float, level: float, quantile: Array, scale: Array
) -> tuple[Array, Array]:
    """The integrals from 0 to q of quantile + scale × log(q / level), and of q times that."""
    value = quantile + scale * np.log(np.maximum(q, 1e-300) / level)
    return q * (value - scale), q**2 / 2 * (value - scale / 2)


def _multiply_scale(scale: Array, value: Array | float) -> Array:
    """A product in which a scale of 0 outweighs an infinite value."""
    return np.asarray(scale * np.where(scale > 0, value, 0))
