"""Makes a model of the mean predict the total of its training targets."""

import numpy as np
from scipy.optimize import brentq

from ..core.ensemble import TreeEnsemble
from ..core.target_data import TargetData
from ..objectives.links import IDENTITY, Link
from ..objectives.loss_specs import LossSpec
from ..utils.validation import Array
from .config import FitConfig
from .ensembles import predict_margin
from .training_data import TrainingData


def estimates_mean(loss_spec: LossSpec, targets: TargetData) -> bool:
    """Return whether the gradient is proportional to the residual, so that the mean is optimal."""
    mean = targets.compute_mean(targets.y)
    is_different = targets.y != mean
    if (
        loss_spec.kind == "quantile"
        or not is_different.any()
        or mean <= loss_spec.link.min_prediction
    ):
        return False
    gradient = loss_spec.compute_gradient(targets.y, np.full(len(targets), mean), targets.loss_data)
    slopes = gradient[is_different] / (mean - targets.y[is_different])
    return bool(np.allclose(slopes, slopes[0], rtol=1e-6, atol=0))


def correct_mean(
    config: FitConfig, data: TrainingData, ensemble: TreeEnsemble, init_factor: float
) -> TreeEnsemble:
    """Shift the intercept, since the trees were fitted to out-of-fold margins of another total."""
    targets = data.original_targets
    init_margin = targets.mean_base_margin + init_factor * data.final_init_margin
    margin = predict_margin(config, data.matrix[: len(targets)], ensemble, init_margin)
    return ensemble.scale_and_shift(shift=_compute_mean_shift(ensemble.link, targets, margin))


def _compute_mean_shift(link: Link, targets: TargetData, margin: Array) -> float:
    """Return the shift of the margins that makes the weighted totals of y and predictions equal."""
    target_mean = targets.compute_mean(targets.y)
    if link != IDENTITY:
        return float(np.log(target_mean / targets.compute_mean(link.to_prediction(margin))))
    shift = target_mean - targets.compute_mean(margin)
    if targets.y.min() < 0 or margin.min() + shift >= 0:
        return shift

    # `predict` clips at zero, which raises the total.
    def compute_excess(candidate: float) -> float:
        return targets.compute_mean(np.maximum(margin + candidate, 0)) - target_mean

    max_shift = shift + 1e-6 * target_mean
    return float(brentq(compute_excess, -margin.max(), max_shift, xtol=1e-9 * target_mean))
