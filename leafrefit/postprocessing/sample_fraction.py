"""Compares the number of given rows with the number that a model was trained on.

LightGBM's files and leafrefit's own record that number. A native XGBoost model has only its cover,
a sum of Hessians and weights of unknown scale, so the fraction is estimated from the rows.
"""

import math

import numpy as np

from ..core.ensemble import TreeEnsemble, compute_offsets
from ..core.shrinkage import MIN_ROW_COUNT
from ..utils.validation import Array
from .context import RefitContext

# Cover above which float32 holds only integers, so that an integer cover is uninformative.
_MAX_EXACT_COVER = 2**24
# Mean rows per leaf from which exact leaves are accurate, whatever the training row count.
_SUFFICIENT_ROWS_PER_LEAF = 50
# Fisher z-score of the trees' correlation with the rows' gradients from which they fit the rows.
# Training rows give more, also with subsampling, and a small batch of new rows gives about 0.
_SUFFICIENT_Z_SCORE = 2.5


def estimate_sample_fraction(
    context: RefitContext, ensemble: TreeEnsemble, row_counts: Array
) -> float:
    """Return given rows / training rows, or a proxy that is at least 1 on the training rows.

    `row_counts` has the given rows in each leaf of `ensemble`.
    """
    lower, upper = np.minimum(_bound_sample_fraction(context, ensemble, row_counts), 1)
    if lower == upper:
        return float(lower)
    leaf_count = float(ensemble.leaf_counts.mean())
    estimate = context.targets.positive_weight_count / leaf_count / _SUFFICIENT_ROWS_PER_LEAF
    # If no leaf has enough rows to be exact, the correlation is irrelevant, and mostly noise.
    if estimate < upper and row_counts.max() >= MIN_ROW_COUNT:
        correlation = max(_correlate_leaves_with_gradients(context, ensemble), 0)
        sufficient_correlation = math.tanh(_SUFFICIENT_Z_SCORE / math.sqrt(max(leaf_count - 3, 1)))
        estimate += (correlation / sufficient_correlation) ** 4
    return float(np.clip(estimate, lower, upper))


def _bound_sample_fraction(
    context: RefitContext, ensemble: TreeEnsemble, row_counts: Array
) -> tuple[float, float]:
    targets = context.targets
    if not ensemble.round_count:
        return 1.0, 1.0
    cover = ensemble.broadcast_to_values(context.adapter.cover)
    if training_count := context.adapter.training_row_count:
        # LightGBM's count includes rows of zero weight, so the given ones may be in it.
        may_count_zeros = targets.total_count >= training_count and row_counts[cover > 0].all()
        max_count = targets.total_count if may_count_zeros else targets.positive_weight_count
        return targets.positive_weight_count / training_count, max_count / training_count
    total_cover = cover[: ensemble.leaf_counts[0]].sum()
    if targets.weight is not None or (cover % 1).any() or not 0 < total_cover < _MAX_EXACT_COVER:
        return 0.0, 1.0
    # An integer cover counts the rows, in units of a divisor that all the leaves share.
    max_unit = np.gcd.reduce(cover.astype(np.int64))
    row_count = targets.positive_weight_count
    return row_count / total_cover, row_count * max_unit / total_cover


def _correlate_leaves_with_gradients(context: RefitContext, ensemble: TreeEnsemble) -> float:
    """Return the lower quartile of the trees' correlations of leaf values with −gradient.

    A leaf descends the gradient of its training rows under any Hessian. The gradient is that of
    the model's own loss, if it records one that these rows can evaluate.
    """
    targets = context.targets
    router = context.updater.router
    loss_specs = context.updater.solver.loss_specs
    if context.adapter.loss and not context.adapter.loss.get_loss_specs()[0].columns:
        model_specs = context.adapter.loss.get_loss_specs()
        loss_specs = [model_specs[output % len(model_specs)] for output in context.source_outputs]
    margins = context.compute_init_margins() + ensemble.intercept[:, None]
    starts = compute_offsets(ensemble.leaf_counts)
    correlations = []
    output_trees = zip(ensemble.tree_indices, ensemble.output_indices, strict=True)
    for index, (tree_index, output) in enumerate(output_trees):
        values = ensemble.values[starts[index] : starts[index + 1]]
        leaf_indices = router.route_rows(*ensemble.trees.get_tree(tree_index))
        prediction = ensemble.link.to_prediction(margins[output]).copy()
        gradient = loss_specs[output].compute_gradient(
            context.updater.solver.y[output], prediction, targets.loss_data
        )
        gradient = ensemble.link.multiply_by_slope(gradient, prediction)
        mean_gradients, weight_sums = targets.compute_group_means(
            gradient, leaf_indices, len(values)
        )
        covariance = np.cov(values, -mean_gradients, ddof=0, aweights=weight_sums)
        if scale := np.sqrt(covariance[0, 0] * covariance[1, 1]):
            correlations.append(covariance[0, 1] / scale)
        router.add_leaf_values(margins[output], values)
    return float(np.quantile(correlations, 0.25)) if correlations else 1.0
