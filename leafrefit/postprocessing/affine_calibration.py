"""Fits `factor * margin + shift`, with each row's loss divided by its residual scale.

The scaling gives small and large series the same influence. Whether to accept a fit is the caller's
decision: `adjustment` applies t-tests, and `calibration` checks for heteroscedasticity.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..core.solvers import LeafSolver
from ..core.target_data import TargetData
from ..objectives import MAE
from ..objectives.loss_specs import WEIGHTED_METHODS, LossSpec
from ..utils.validation import Array

# Maximum number of prediction bins. The residual scale varies smoothly, so a few are sufficient.
MAX_BIN_COUNT = 5
# Minimum number of rows per bin. Fewer give an unstable estimate of the residual scale.
MIN_BIN_ROW_COUNT = 10
# Ratio by which the search for a factor extends beyond 1 and beyond the ratio of the deviations of
# target and margin. It excludes factors near 0, which would erase the model.
_FACTOR_SEARCH_RATIO = 10.0
# Interval width at which the search for log(factor) stops. It is far below the sampling error.
_SEARCH_TOLERANCE = 1e-4
# Fraction of the interval at which golden-section search probes, so that it reuses each value.
_GOLDEN_SECTION = (3 - 5**0.5) / 2


class PredictionBins:
    """A partition of the rows into bins of equal weight, in increasing order of prediction."""

    def __init__(self, targets: TargetData, prediction: Array) -> None:
        self.targets = targets
        self._prediction = prediction
        full_bin_count = targets.positive_weight_count // MIN_BIN_ROW_COUNT
        self.bin_count = min(max(full_bin_count, 1), MAX_BIN_COUNT)
        self._solver = LeafSolver(MAE().get_loss_specs(), replace(targets, y=prediction), 1, 1)
        self.bin_indices = np.zeros(len(targets), np.uint8)
        levels = np.arange(1, self.bin_count) / self.bin_count
        edges = [
            self._solver.compute_quantiles(0, prediction, self.bin_indices, 1, level)[0]
            for level in levels
        ]
        self.bin_indices[:] = np.searchsorted(edges, prediction)

    def compute_bin_means(self, values: Array) -> Array:
        """Return, for each row, the mean of `values` in its bin."""
        means, _ = self.targets.compute_group_means(values, self.bin_indices, self.bin_count)
        return np.asarray(means[self.bin_indices])

    def estimate_residual_scales(self) -> Array:
        """Return the residual scale at each row's prediction, or ones if every bin's is 0."""
        bin_scales = self._estimate_bin_scales()
        if not bin_scales.any():
            return np.ones(len(self._prediction))
        has_scale = bin_scales > 0
        bin_centers = self._compute_bin_medians(self._prediction)[has_scale]
        scales = np.interp(self._prediction, bin_centers, bin_scales[has_scale])
        # Beyond the outer bins the scale grows with the distance, which bounds a row's leverage.
        clipped_prediction = self._prediction.clip(bin_centers[0], bin_centers[-1])
        distances = np.abs(self._prediction - clipped_prediction)
        growth_factors = 1 + distances / (np.ptp(bin_centers) or np.inf)
        return np.asarray(scales * growth_factors)

    def _estimate_bin_scales(self) -> Array:
        """Return the median absolute deviation of each bin's residuals, corrected for ties."""
        y = self.targets.y
        residuals = y - self._prediction
        median_residuals = np.nan_to_num(self._compute_bin_medians(residuals))
        deviations = np.abs(residuals - median_residuals[self.bin_indices])
        # Tied targets, such as zeros, would make the median 0. They go to an extra, unused group.
        is_untied = y != self._compute_bin_medians(y)[self.bin_indices]
        group_indices = np.where(is_untied, self.bin_indices, np.uint8(self.bin_count))
        medians = self._solver.compute_quantiles(0, deviations, group_indices, self.bin_count + 1)
        untied_fractions, _ = self.targets.compute_group_means(
            1.0 * is_untied, self.bin_indices, self.bin_count
        )
        bin_scales: Array = np.nan_to_num(medians[:-1])
        bin_scales *= np.sqrt(untied_fractions)
        return bin_scales

    def _compute_bin_medians(self, values: Array) -> Array:
        return self._solver.compute_quantiles(0, values, self.bin_indices, self.bin_count)


class OutputBins(NamedTuple):
    """One output's prediction bins, and the residual scale of each row."""

    bins: PredictionBins
    residual_scales: Array


def bin_each_output(targets: TargetData, predictions: Array) -> list[OutputBins]:
    """Return the bins of each output of `predictions`, which is shaped (outputs, rows).

    The quantile levels of one target share their bins, since a low level may predict mostly 0.
    """
    if targets.target_count == 1:
        return [_bin_output(targets, predictions.mean(axis=0))] * len(predictions)
    return [
        _bin_output(replace(targets, y=y), prediction)
        for y, prediction in zip(targets.y.T, predictions, strict=True)
    ]


def _bin_output(targets: TargetData, prediction: Array) -> OutputBins:
    bins = PredictionBins(targets, prediction)
    return OutputBins(bins, bins.estimate_residual_scales())


def compute_affine_margins(
    model_margin: Array, base_margin: Array, factor: float | Array, shift: float | Array
) -> Array:
    """Return the corrected margins. `base_margin` is an offset, so it is not scaled."""
    return np.asarray(base_margin + factor * model_margin + shift)


class AffineCalibrator:
    """Fits `base_margin + factor * model_margin + shift` to one target.

    Its attribute `targets` has the given weights divided by `residual_scales`.
    """

    def __init__(
        self,
        loss_spec: LossSpec,
        targets: TargetData,
        residual_scales: Array,
        model_margin: Array,
        base_margin: Array,
    ) -> None:
        self.targets = targets.multiply_weights(1 / residual_scales)
        self._model_margin = model_margin
        self._base_margin = base_margin
        method = loss_spec.method if loss_spec.method in WEIGHTED_METHODS else WEIGHTED_METHODS[0]
        self._loss_spec = replace(loss_spec, method=method)
        self._solver = LeafSolver([self._loss_spec], self.targets, 1, 1)
        self._shifts_by_factor: dict[float, float] = {}

    def compute_margins(self, factor: float, shift: float) -> Array:
        return compute_affine_margins(self._model_margin, self._base_margin, factor, shift)

    def predict(self, factor: float, shift: float) -> Array:
        return self._loss_spec.link.to_prediction(self.compute_margins(factor, shift))

    def compute_loss(self, factor: float) -> float:
        """Return the mean loss at `factor` and its optimal shift."""
        prediction = self.predict(factor, self.solve_shift(factor))
        losses = self._loss_spec.compute_scores(self.targets.y, prediction, self.targets.loss_data)
        return self.targets.compute_mean(losses)

    def solve_coefficients(self) -> tuple[float, float]:
        """Return the optimal factor and its shift."""
        factor = self.solve_factor()
        return factor, self.solve_shift(factor)

    def solve_shift(self, factor: float) -> float:
        """Return the shift that minimises the loss at `factor`."""
        if factor not in self._shifts_by_factor:
            margin = self._base_margin + factor * self._model_margin
            self._shifts_by_factor[factor] = self._solver.solve_shift(0, margin)
        return self._shifts_by_factor[factor]

    def solve_factor(self) -> float:
        """Return the positive factor that minimises the loss, or 1 if none has a lower loss."""
        targets = self.targets
        link = self._loss_spec.link
        target_margin = link.targets_to_margin(targets.y, targets.geometric_mean_positive)
        target_margin = target_margin - self._base_margin
        # A constant target becomes exactly 0, so its deviation has no rounding error.
        target_margin -= targets.compute_column_minima(target_margin[:, None])
        target_deviation = self._compute_mean_abs_deviation(target_margin)
        model_deviation = self._compute_mean_abs_deviation(self._model_margin)
        if not (target_deviation and model_deviation):
            return 1.0
        lower, upper = sorted([1.0, target_deviation / model_deviation])
        log_bounds = np.log([lower / _FACTOR_SEARCH_RATIO, upper * _FACTOR_SEARCH_RATIO])
        best_log_factor = _minimize_by_golden_section(
            lambda log_factor: self.compute_loss(np.exp(log_factor)), *log_bounds
        )
        factor = float(np.exp(best_log_factor))
        return factor if self.compute_loss(factor) < self.compute_loss(1.0) else 1.0

    def _compute_mean_abs_deviation(self, values: Array) -> float:
        return self.targets.compute_mean(np.abs(values - self.targets.compute_mean(values)))


def _minimize_by_golden_section(
    compute_loss: Callable[[float], float], near_bound: float, far_bound: float
) -> float:
    """Return the minimiser between two bounds. The best point is always closer to `near_bound`.

    SciPy's bounded search interpolates, so its result depends on rounding, and thus on row order.
    """
    best_point = near_bound + _GOLDEN_SECTION * (far_bound - near_bound)
    min_loss = compute_loss(best_point)
    while abs(far_bound - near_bound) > _SEARCH_TOLERANCE:
        probe_point = best_point + _GOLDEN_SECTION * (far_bound - best_point)
        probe_loss = compute_loss(probe_point)
        if probe_loss < min_loss:
            near_bound = best_point
            best_point = probe_point
            min_loss = probe_loss
        else:
            far_bound = near_bound
            near_bound = probe_point
    return best_point
