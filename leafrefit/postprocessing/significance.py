"""Hypothesis tests of whether the given rows support a change to a model."""

import numpy as np

from ..core.ensemble import TreeEnsemble
from ..core.group_sums import UNIT_WEIGHTS
from ..core.target_data import TargetData
from ..utils.jit import kernel
from ..utils.validation import Array
from .affine_calibration import OutputBins, PredictionBins
from .context import RefitContext

# Probability that a test rejects a correct model. It is low because refits are repeated, and each
# false positive adds noise to every prediction.
SIGNIFICANCE_LEVEL = 5e-3
# Maximum number of rounds whose trees are tested. It bounds the run time, and is the divisor of the
# Bonferroni correction.
MAX_TESTED_ROUND_COUNT = 64


def select_tested_trees(ensemble: TreeEnsemble, round_count: int) -> Array:
    """Return the indices of the output trees of evenly spaced rounds below `round_count`."""
    round_count = min(round_count, ensemble.round_count)
    tested_round_count = min(round_count, MAX_TESTED_ROUND_COUNT)
    round_indices = np.linspace(0, round_count - 1, tested_round_count).astype(np.int64)
    return np.flatnonzero(np.isin(ensemble.round_indices, round_indices))


def measure_significant_change(
    context: RefitContext,
    output: int,
    output_bins: OutputBins,
    old_prediction: Array,
    new_prediction: Array,
) -> float:
    """Return the mean absolute change in the predictions, or 0 if it is not significant."""
    bins, residual_scales = output_bins
    scaled_targets = bins.targets.multiply_weights(1 / residual_scales)
    shrinkage_factor = compute_shrinkage_factor(
        context, output, scaled_targets, bins, old_prediction, new_prediction
    )
    if shrinkage_factor > 0:
        return bins.targets.compute_mean(np.abs(new_prediction - old_prediction))
    return 0.0


def compute_shrinkage_factor(
    context: RefitContext,
    output: int,
    scaled_targets: TargetData,
    bins: PredictionBins,
    old_prediction: Array,
    new_prediction: Array,
) -> float:
    """Return max(1 − (critical value / mean absolute change)², 0), from a one-sided t-test.

    `scaled_targets` is `bins.targets` with each weight divided by the row's residual scale.
    """
    from scipy.special import stdtrit

    mean_change = scaled_targets.compute_mean(np.abs(new_prediction - old_prediction))
    residuals = scaled_targets.y - new_prediction
    deviations = np.abs(residuals - bins.compute_bin_means(residuals))
    mean_deviation = scaled_targets.compute_mean(deviations)

    # Each bin mean costs one degree of freedom.
    row_count = max(bins.targets.compute_effective_count() - bins.bin_count, 1)
    # The effective sample size is lower if a few rows dominate the gradient, or if few rows lie in
    # the tail beyond the quantile level.
    abs_gradient = np.abs(compute_margin_gradient(context, output, old_prediction))
    influential_count = (
        row_count
        * scaled_targets.compute_effective_count(abs_gradient)
        / scaled_targets.compute_effective_count()
    )
    level = context.updater.solver.levels[output]
    tail_count = row_count * min(level / (1 - level), (1 - level) / level)

    t_quantile = -stdtrit(max(influential_count - 1, 1), SIGNIFICANCE_LEVEL)
    critical_value = t_quantile * mean_deviation / np.sqrt(min(influential_count, tail_count))
    if mean_change > critical_value:
        return float(1 - (critical_value / mean_change) ** 2)
    return 0.0


def compute_score_statistics(
    context: RefitContext,
    output: int,
    bins: PredictionBins,
    prediction: Array,
    leaf_indices: Array,
    leaf_count: int,
) -> tuple[Array, Array]:
    """Return each leaf's score statistic and weight sum.

    The statistic is the squared sum of the leaf's gradients over the variance of that sum. Its
    expectation is about 1 if `prediction` is correct.
    """
    targets = context.updater.targets
    gradient = compute_margin_gradient(context, output, prediction)
    weight = UNIT_WEIGHTS if targets.weight is None else targets.weight
    magnitude_sums = np.zeros((bins.bin_count, 2, 2))
    _sum_magnitudes(gradient, weight, bins.bin_indices, magnitude_sums)
    magnitude_sums = targets.sum_over_workers(magnitude_sums)
    bin_means = _divide_sums(magnitude_sums)
    bin_means = np.where(bin_means > 0, bin_means, _divide_sums(magnitude_sums.sum(axis=0)))

    level = context.updater.solver.levels[output]
    odds = np.array([1 / (level / (1 - level)), level / (1 - level)])
    sums = np.zeros((leaf_count, 3))
    _sum_scores(gradient, weight, bins.bin_indices, bin_means, odds, leaf_indices, sums)
    sums = targets.sum_over_workers(sums)
    weight_sums = sums[:, 2]
    mean_gradients, mean_variances = sums[:, :2].T / np.maximum(weight_sums, 1e-300)
    return weight_sums * mean_gradients**2 / (mean_variances + 1e-300), weight_sums


def compute_tree_critical_value(nonempty_leaf_count: int) -> float:
    """Return the Bonferroni-corrected chi-squared bound on a tree's summed score statistics."""
    from scipy.special import chdtri

    return float(chdtri(nonempty_leaf_count, SIGNIFICANCE_LEVEL / MAX_TESTED_ROUND_COUNT))


def compute_margin_gradient(context: RefitContext, output: int, prediction: Array) -> Array:
    """Return the derivative of each row's loss with respect to its margin."""
    solver = context.updater.solver
    loss_spec = solver.resolve_loss_spec(output, prediction)
    loss_data = context.updater.targets.loss_data
    gradient = loss_spec.compute_gradient(solver.y[output], prediction.copy(), loss_data)
    return np.asarray(context.link.multiply_by_slope(gradient, prediction))


def _divide_sums(sums: Array) -> Array:
    """Return the means, given the weighted sums and the weight sums along the last axis."""
    return np.asarray(sums[..., 0] / np.maximum(sums[..., 1], 1e-300))


@kernel
def _sum_magnitudes(gradient: Array, weight: Array, bin_indices: Array, sums: Array) -> None:
    """Sum weight × abs(gradient), and the weight, by bin and by whether it is positive."""
    for row in range(len(gradient)):
        row_weight = weight[row] if len(weight) else 1.0
        is_positive = np.uint64(gradient[row] > 0)
        sums[bin_indices[row], is_positive, 0] += row_weight * abs(gradient[row])
        sums[bin_indices[row], is_positive, 1] += row_weight


@kernel
def _sum_scores(
    gradient: Array,
    weight: Array,
    bin_indices: Array,
    bin_means: Array,
    odds: Array,
    leaf_indices: Array,
    sums: Array,
) -> None:
    """Sum by leaf: the weighted gradient, its variance under the null hypothesis, and the weight.

    The gradient then has mean 0, so its variance is the product of its positive and negative
    magnitudes. The magnitude of the opposite sign is the larger of the one that the level's `odds`
    imply and the mean in the row's bin. Targets that are small counts require the latter.
    """
    for row in range(len(gradient)):
        row_weight = weight[row] if len(weight) else 1.0
        is_positive = np.uint64(gradient[row] > 0)
        magnitude = abs(gradient[row])
        observed = bin_means[bin_indices[row], is_positive ^ np.uint64(1)]
        implied = magnitude * odds[is_positive]
        variance = magnitude * (observed if observed > implied else implied)
        sums[leaf_indices[row], 0] += row_weight * gradient[row]
        sums[leaf_indices[row], 1] += variance * row_weight * row_weight
        sums[leaf_indices[row], 2] += row_weight
