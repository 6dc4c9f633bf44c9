"""Adjusts a model by an affine correction and by leaf steps, each shrunk by a hypothesis test."""

from typing import NamedTuple

import numpy as np

from ..core.ensemble import TreeEnsemble, compute_offsets, gather_segment_indices
from ..objectives.links import IDENTITY
from ..utils.validation import Array
from .affine_calibration import AffineCalibrator, OutputBins, PredictionBins, bin_each_output
from .context import RefitContext
from .significance import (
    compute_score_statistics,
    compute_shrinkage_factor,
    compute_tree_critical_value,
    measure_significant_change,
    select_tested_trees,
)

# Standard deviations above its null mean at which a tree's summed score statistic is shrunk to 0.
# With none, about half of the trees of a correct model would take a step.
_NULL_STANDARD_DEVIATIONS = 1.0
# Fraction of its exact step that a leaf takes. Later trees correct the remainder with less noise.
_LEAF_LEARNING_RATE = 0.3
# Weight, in rows, above the quantile of a leaf's absolute residuals that bounds its step. It
# selects the second largest, so that one outlier cannot determine the step.
_TRIMMED_ROW_WEIGHT = 1.5


class Adjustment(NamedTuple):
    """A correction `factor * margin + shift` of each output, and a step for each leaf value."""

    factors: Array
    shifts: Array
    leaf_steps: Array
    # The mean absolute change in the predictions, or 0 if it is not statistically significant.
    significant_change: float


def compute_adjustment(context: RefitContext, ensemble: TreeEnsemble) -> Adjustment:
    """Return the statistically significant part of the correction that the rows indicate.

    The margins of `context.updater` are overwritten.
    """
    round_count = context.adapter.prediction_round_count
    margins = context.reset_margins(ensemble.truncate_rounds(round_count))
    old_predictions = context.link.to_prediction(margins).copy()
    bins_by_output = bin_each_output(context.updater.targets, old_predictions)

    factors = np.empty(len(margins))
    shifts = np.empty(len(margins))
    for output, (bins, residual_scales) in enumerate(bins_by_output):
        base_margin = context.base_margins[output]
        loss_spec = context.updater.solver.loss_specs[output]
        calibrator = AffineCalibrator(
            loss_spec, bins.targets, residual_scales, margins[output] - base_margin, base_margin
        )
        factors[output], shifts[output] = _fit_shrunk_correction(context, output, calibrator, bins)
        margins[output] = calibrator.compute_margins(factors[output], shifts[output])

    leaf_steps = _apply_leaf_steps(context, ensemble, bins_by_output, factors)

    significant_change = 0.0
    for output, output_bins in enumerate(bins_by_output):
        new_prediction = context.link.to_prediction(margins[output])
        change = measure_significant_change(
            context, output, output_bins, old_predictions[output], new_prediction
        )
        significant_change = max(significant_change, change)
    return Adjustment(factors, shifts, leaf_steps, significant_change)


def _fit_shrunk_correction(
    context: RefitContext, output: int, calibrator: AffineCalibrator, bins: PredictionBins
) -> tuple[float, float]:
    """Return one output's factor and shift, shrunk towards 1 and 0 by two nested tests.

    The affine fit is tested against a shift alone, and that shift against no change.
    """
    shift_alone = calibrator.solve_shift(1.0)
    if context.link == IDENTITY:
        factor, shift = calibrator.solve_coefficients()
    else:  # Under the log link, a shift already scales the predictions.
        factor = 1.0
        shift = shift_alone
    if context.has_new_level[output]:  # The old predictions are known to be biased.
        return factor, shift

    old_prediction = calibrator.predict(1.0, 0.0)
    shifted_prediction = calibrator.predict(1.0, shift_alone)
    affine_prediction = calibrator.predict(factor, shift)
    affine_shrinkage = compute_shrinkage_factor(
        context, output, calibrator.targets, bins, shifted_prediction, affine_prediction
    )
    shift_alone *= compute_shrinkage_factor(
        context, output, calibrator.targets, bins, old_prediction, shifted_prediction
    )
    shrunk_factor = 1 + affine_shrinkage * (factor - 1)
    shrunk_shift = shift_alone + affine_shrinkage * (shift - shift_alone)
    return shrunk_factor, shrunk_shift


def _apply_leaf_steps(
    context: RefitContext, ensemble: TreeEnsemble, bins_by_output: list[OutputBins], factors: Array
) -> Array:
    """Add each tested tree's steps to the margins, and return a step for each of the values."""
    tested_indices = select_tested_trees(ensemble, context.adapter.prediction_round_count)
    tree_indices = ensemble.tree_indices[tested_indices]
    output_indices = ensemble.output_indices[tested_indices]
    is_null_rejected = np.zeros(len(factors), bool)
    steps_by_tree = []
    for tree_index, output in zip(tree_indices, output_indices, strict=True):
        tree = ensemble.trees.get_tree(tree_index)
        bins = bins_by_output[output].bins
        steps = _apply_tree_steps(context, tree, output, bins, is_null_rejected[output])
        is_null_rejected[output] |= steps.any()
        # Steps shrink with the model. Otherwise those fitted to a batch of near-zero targets would
        # be magnified when a later refit restores the scale.
        steps_by_tree.append(min(factors[output], 1) * steps)
    leaf_steps = np.zeros(len(ensemble.values))
    value_indices = gather_segment_indices(compute_offsets(ensemble.leaf_counts), tested_indices)
    leaf_steps[value_indices] = np.concatenate([[], *steps_by_tree])
    return leaf_steps


def _apply_tree_steps(
    context: RefitContext,
    tree: tuple[Array, Array],
    output: int,
    bins: PredictionBins,
    is_null_rejected: bool,
) -> Array:
    """Add one tree's shrunk exact steps to the margins, and return the step of each leaf.

    Until an earlier tree of this output has rejected the null hypothesis, the tree must be
    significant on its own. The steps are shrunk by the James-Stein rule, per tree and per leaf.
    """
    updater = context.updater
    splits, category_bits = tree
    leaf_count = len(splits) + 1
    leaf_indices = updater.router.route_rows(splits, category_bits)
    margin = updater.margins[output]
    prediction = context.link.to_prediction(margin)
    score_statistics, weight_sums = compute_score_statistics(
        context, output, bins, prediction, leaf_indices, leaf_count
    )
    # Under the null hypothesis, the sum is chi-squared with one degree of freedom per leaf.
    nonempty_count = int(np.count_nonzero(weight_sums))
    null_bound = nonempty_count + _NULL_STANDARD_DEVIATIONS * np.sqrt(2 * nonempty_count)
    critical_value = null_bound if is_null_rejected else compute_tree_critical_value(nonempty_count)
    if score_statistics.sum() <= critical_value:
        return np.zeros(leaf_count)

    minimizers = updater.solver.solve_leaves(output, margin, leaf_indices, leaf_count)
    minimizers = np.nan_to_num(minimizers)
    # Rows whose target ties with a correct prediction still have a non-zero gradient.
    score_statistics[minimizers == 0] = 0
    tree_shrinkage = max(1 - null_bound / (score_statistics.sum() + 1e-300), 0)
    leaf_shrinkage = 1 - 1 / score_statistics.clip(1)
    max_abs_steps = _compute_max_abs_steps(context, output, prediction, leaf_indices, weight_sums)
    clipped_minimizers = minimizers.clip(-max_abs_steps, max_abs_steps)
    steps = _LEAF_LEARNING_RATE * tree_shrinkage * clipped_minimizers * leaf_shrinkage
    updater.router.add_leaf_values(margin, steps)
    return np.asarray(steps)


def _compute_max_abs_steps(
    context: RefitContext, output: int, prediction: Array, leaf_indices: Array, weight_sums: Array
) -> Array:
    """Return each leaf's second largest absolute residual, or 0 if it has only one row."""
    solver = context.updater.solver
    level = solver.levels[output]
    min_tail_weight = min(level, 1 - level) * weight_sums[weight_sums > 0].min()
    is_quantile = solver.is_plain_quantile and solver.loss_specs[output].has_coverage
    if is_quantile and min_tail_weight > 2 * _TRIMMED_ROW_WEIGHT:
        return np.full(len(weight_sums), np.inf)  # Every minimiser has larger residuals beyond it.
    abs_residuals = np.abs(context.link.compute_residual(solver.y[output], prediction))
    levels = 1 - _TRIMMED_ROW_WEIGHT / weight_sums.clip(_TRIMMED_ROW_WEIGHT)
    quantiles = solver.compute_quantiles(output, abs_residuals, leaf_indices, len(levels), levels)
    return np.asarray(np.nan_to_num(quantiles) * (levels > 0))
