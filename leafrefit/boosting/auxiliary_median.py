"""A median model whose gradient helps to find the splits for a tail quantile."""

from dataclasses import replace

import numpy as np

from ..core.ensemble import TreeEnsemble
from ..core.leaf_updater import LeafUpdater
from ..core.shrinkage import Shrinkage
from ..objectives import MAE
from ..objectives.gradient_smoothing import ResidualBatch, ResidualSample, compute_clipped_ramp
from ..utils.validation import Array

# Number of residual scales over which the median's gradient is linear, and also the ratio of its
# range to the standard deviation of the quantile's gradient. The less noisy gradient dominates.
_GRADIENT_SCALE = 3.0


class AuxiliaryMedianModel:
    """A median that is boosted on the same trees as a tail quantile, and is not stored.

    A tail quantile's gradient depends on the few rows beyond it, and a median's on every row.
    `strength`, from 0 to 1, multiplies the median's gradient.
    """

    def __init__(self, updater: LeafUpdater, level: float, strength: float) -> None:
        self._updater = updater
        self._gradient_range = strength * _GRADIENT_SCALE * (level * (1 - level)) ** 0.5
        solver = updater.solver
        targets = updater.targets
        target_margin = solver.link.targets_to_margin(solver.y[0], targets.geometric_mean_positive)
        self.residual = target_margin - updater.margins[0]
        sample = self._create_sample(self.residual, targets.weight)
        self.residual -= sample.compute_quantile(sample.residual, 0.5)

    def compute_gradient(self, residual: Array, weight: Array | None) -> Array:
        """Return the smoothed gradient of the absolute error at `residual`."""
        residual_scale = self._create_sample(residual, weight).compute_scale(0.0)
        bandwidth = _GRADIENT_SCALE * residual_scale / self._gradient_range
        max_abs_gradient = self._gradient_range / 2
        return compute_clipped_ramp(residual, 0.0, bandwidth, -max_abs_gradient, max_abs_gradient)

    def fit_initial_ensemble(self, ensemble: TreeEnsemble, learning_rate: float) -> None:
        """Boost the median on every tree of the ensemble that training continues."""
        targets = replace(self._updater.targets, y=self.residual, base_margin=None)
        loss_specs = MAE().get_loss_specs()
        median_updater = LeafUpdater(self._updater.router, targets, loss_specs, 1, np.float64)
        learning_rates = np.full(ensemble.round_count, learning_rate)
        ensemble = replace(ensemble, values=0 * ensemble.values, learning_rates=learning_rates)
        median_updater.update_leaves(ensemble, Shrinkage())
        self.residual = self.residual - median_updater.margins[0]

    def fit_last_tree(self, leaf_count: int, learning_rate: float) -> Array:
        """Boost the median on the most recently routed tree, and return its leaf medians."""
        router = self._updater.router
        solver = self._updater.solver
        medians = solver.compute_quantiles(0, self.residual, router.leaf_indices, leaf_count)
        medians[np.isnan(medians)] = 0
        router.add_leaf_values(self.residual, -learning_rate * medians)
        return medians

    def _create_sample(self, residual: Array, weight: Array | None) -> ResidualSample:
        batch = ResidualBatch(residual, residual, residual, {})
        return self._updater.targets.create_sample(batch, weight)
