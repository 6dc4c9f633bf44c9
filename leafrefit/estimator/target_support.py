"""The support that an estimator records in `fit`, and updates in `refit` and `calibrate`."""

from dataclasses import replace

import numpy as np

from ..core.target_data import TargetData
from ..inference.quantile_function import QuantileFunction
from ..inference.support import Support, fit_point_masses, observe_support
from ..objectives import Loss, Quantile
from ..utils.validation import Array

# From this row count, a frequency has a standard error under 0.03.
_MIN_UPDATE_ROWS = 300


def has_distribution(loss: Loss) -> bool:
    return isinstance(loss, Quantile) and len(loss.levels) > 1


def fit_support(support: Support, loss: Loss, quantiles: Array, sample: TargetData) -> Support:
    """Fit the point masses to a model's `quantiles` for the rows of `sample`."""
    levels = np.array([loss_spec.level for loss_spec in loss.get_loss_specs()])
    return fit_point_masses(support, QuantileFunction(levels, quantiles, support.lower), sample)


def extend_support(support: Support, targets: TargetData) -> Support:
    return support.extend(observe_support(targets), targets)


def update_point_masses(
    support: Support, loss: Loss, old_quantiles: Array, new_quantiles: Array, sample: TargetData
) -> Support:
    """Make the point masses follow a change of the model's quantiles for the rows of `sample`."""
    is_comparable = old_quantiles.shape == new_quantiles.shape
    if is_comparable and np.array_equal(old_quantiles, new_quantiles):
        return support
    max_tie_count = np.unique(sample.y, return_counts=True)[1].max()
    is_informative = len(sample) >= _MIN_UPDATE_ROWS and max_tie_count < len(sample)
    if is_informative or not is_comparable:
        return fit_support(support, loss, new_quantiles, sample)
    # The targets may have smaller units, in which the old intervals would contain every quantile.
    old_width = np.ptp(old_quantiles, axis=1).mean()
    new_width = np.ptp(new_quantiles, axis=1).mean()
    if support.is_integer or new_width >= old_width:
        return support
    factor = float(new_width / old_width)
    point_masses = tuple(mass.scale_interval(factor) for mass in support.point_masses)
    return replace(support, point_masses=point_masses)
