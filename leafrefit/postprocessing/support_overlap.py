"""Measures how much of a model's training distribution the given rows overlap."""

import math
import warnings
from typing import NamedTuple

import numpy as np

from ..core.ensemble import TreeEnsemble, compute_offsets
from ..core.labels import count_labels
from ..utils.jit import kernel
from ..utils.matrices import get_column
from ..utils.validation import Array
from .context import RefitContext
from .significance import MAX_TESTED_ROUND_COUNT, SIGNIFICANCE_LEVEL, select_tested_trees

# Overlap that counts as complete. Drift alone makes later rows miss a part of a model.
_COMPLETE_OVERLAP = 0.9
# Exponent that converts the overlap to the update fraction. It is high, so that a change fitted
# on a part of the model is hardly applied to the rest.
_OVERLAP_POWER = 16
# Update fraction below which the rows count as a partial sample of the model. Most of a change is
# then withheld, which warrants a warning.
_MIN_UPDATE_FRACTION = 0.5

# All of a node's rows lie in a subregion with `region_fraction` of its cover, and they overlap
# `overlap` of that subregion.
_NODE = np.dtype(
    [("row_count", "i8"), ("cover", "f8"), ("region_fraction", "f8"), ("overlap", "f8")]
)


class SupportOverlap(NamedTuple):
    fraction: float = 1.0  # Of the training rows' cover, in the tree where it is lowest.
    lacks_series: bool = False  # Whether a label that the trees separate has no row.

    @property
    def update_fraction(self) -> float:
        """The fraction of a change that may be applied to the whole model."""
        if self.lacks_series:
            return 0.0
        return float(min(self.fraction / _COMPLETE_OVERLAP, 1) ** _OVERLAP_POWER)

    @property
    def is_partial(self) -> bool:
        return self.update_fraction < _MIN_UPDATE_FRACTION

    def check_complete(self, change: str) -> None:
        """Raise if the rows cannot support `change`, which affects every prediction."""
        if self.is_partial:
            raise ValueError(
                f"Changing {change} requires rows from the whole model, but "
                f"{self._describe_overlap()}. Pass rows like the training data, or extrapolate=True"
            )

    def describe_withheld_change(
        self, function_name: str, change: float, applied_fraction: float
    ) -> str:
        return (
            f"{function_name} applied {applied_fraction:.0%} of a change of {change:.3g} in the "
            f"predictions, because {self._describe_overlap()}. If they represent the other "
            "rows, pass extrapolate=True. Otherwise use the whole history, with the recent rows "
            "weighted"
        )

    def _describe_overlap(self) -> str:
        description = f"these rows cover only a part of the model ({self.fraction:.0%})"
        if self.lacks_series:
            description += " and lack at least one of its series"
        return description


def warn_of_withheld_change(message: str | None) -> None:
    """Issue the warning on behalf of the caller of a public function."""
    if message:
        warnings.warn(message, stacklevel=3)


def measure_support_overlap(context: RefitContext, ensemble: TreeEnsemble) -> SupportOverlap:
    """Compare the rows' distribution over the leaves of the tested trees with their cover."""
    if not ensemble.round_count:
        return SupportOverlap()
    tested_indices = select_tested_trees(ensemble, context.adapter.prediction_round_count)
    ensemble = ensemble.select_output_trees(tested_indices)
    trees = ensemble.trees
    is_time = _find_time_features(context, ensemble)[trees.splits["feature"]]
    borders_absent_label, lacks_label = _find_absent_labels(context, ensemble, is_time)
    leaf_offsets = compute_offsets(trees.leaf_counts)
    nodes = np.zeros(2 * trees.leaf_counts.max(), _NODE)
    # Bonferroni correction, since each tree is a separate test.
    significance_level = SIGNIFICANCE_LEVEL / MAX_TESTED_ROUND_COUNT

    fraction = 1.0
    absent_fraction = 0.0
    for tree_index in np.unique(ensemble.tree_indices):
        splits, category_bits = trees.get_tree(tree_index)
        leaf_indices = context.updater.router.route_rows(splits, category_bits)
        row_counts = _count_rows(context, leaf_indices, len(splits) + 1)
        cover = context.adapter.cover[leaf_offsets[tree_index] : leaf_offsets[tree_index + 1]]
        split_slice = slice(trees.split_starts[tree_index], trees.split_starts[tree_index + 1])
        tree_overlap, tree_absent_fraction = _measure_tree_overlap(
            splits,
            cover,
            row_counts,
            is_time[split_slice],
            borders_absent_label[split_slice],
            significance_level,
            nodes,
        )
        fraction = min(fraction, tree_overlap)
        absent_fraction = max(absent_fraction, tree_absent_fraction)
    fraction = min(fraction, _measure_init_margin_overlap(context, significance_level))
    lacks_series = _is_absence_significant(absent_fraction, context.targets.positive_weight_count)
    return SupportOverlap(fraction, lacks_series or lacks_label)


def _is_absence_significant(absent_fraction: float, row_count: int) -> bool:
    """Return whether a random sample is unlikely to miss this fraction of the training rows."""
    return (1 - absent_fraction) ** row_count < SIGNIFICANCE_LEVEL


def _measure_init_margin_overlap(context: RefitContext, significance_level: float) -> float:
    """Return the overlap with the init margin's deciles, which may be all that separates series."""
    deciles = context.adapter.get_init_margin_deciles()
    if deciles is None:
        return 1.0
    decile_indices = np.searchsorted(deciles, context.reset_margins().mean(axis=0)).astype(np.uint8)
    is_reached = _count_rows(context, decile_indices, len(deciles) + 1) > 0
    # A value that equals several deciles falls below the first, so it represents the others too.
    representatives = np.searchsorted(deciles, np.append(deciles, deciles[-1]))
    is_reached[representatives[-1]] |= is_reached[-1]
    region_fraction = is_reached[representatives].mean()
    return _compute_significant_overlap(
        region_fraction, context.targets.positive_weight_count, significance_level
    )


def _count_rows(context: RefitContext, group_indices: Array, group_count: int) -> Array:
    """Count the rows in each group. Rows of little weight count as fewer."""
    _, weight_sums = context.targets.compute_group_means(
        context.updater.margins[0], group_indices, group_count
    )
    row_counts = context.targets.count_group_rows(group_indices, group_count)
    return np.asarray(np.minimum(row_counts, np.ceil(weight_sums.round(1))))


def _find_time_features(context: RefitContext, ensemble: TreeEnsemble) -> Array:
    """Flag the features on which every row exceeds all the training values, as a date does.

    Such rows miss the past, which is not another series. The feature of the first split is
    excluded, since a new store's number or a growing series' lag has the same pattern.
    """
    feature_minima = context.targets.compute_column_minima(context.matrix)
    is_time = feature_minima > context.adapter.get_feature_maxima()
    first_splits, _ = ensemble.trees.get_tree(ensemble.tree_indices[0])
    is_time[first_splits["feature"][:1]] = False
    return np.asarray(is_time)


def _find_absent_labels(
    context: RefitContext, ensemble: TreeEnsemble, is_time: Array
) -> tuple[Array, bool]:
    """Look for values of a label column, such as a store, that the trees use and no row has.

    Returns which splits border such a value, and whether one that the model lists is absent.
    """
    trees = ensemble.trees
    targets = context.targets
    borders_absent_label = np.zeros(len(trees.splits), bool)
    lacks_label = False
    for feature in np.unique(trees.splits["feature"][~is_time]):
        column = get_column(context.matrix, feature, context.adapter.absent_value)
        label_counts = count_labels(column, targets)
        if label_counts is None:
            continue
        if training_counts := context.adapter.get_label_counts(int(feature)):
            absent_labels = training_counts.keys() - label_counts
            absent_count = sum(training_counts[label] for label in absent_labels)
            absent_fraction = absent_count / sum(training_counts.values())
            lacks_label |= _is_absence_significant(absent_fraction, targets.positive_weight_count)
        split_indices = np.flatnonzero(trees.splits["feature"] == feature)
        if trees.splits["is_categorical"][split_indices].any():
            codes = trees.find_listed_categories(split_indices)
            code_indices = np.where(np.isin(column, codes), codes.searchsorted(column), len(codes))
            lacks_code = not targets.count_group_rows(code_indices, len(codes) + 1)[:-1].all()
            borders_absent_label[split_indices] = lacks_code
            if lacks_code and not training_counts:
                # Its frequency is not recorded, so assume that of the rarest given label.
                lacks_label |= math.exp(-min(label_counts.values())) < SIGNIFICANCE_LEVEL
        else:
            thresholds = trees.splits["threshold"][split_indices]
            edges, bin_indices = np.unique(thresholds, return_inverse=True)
            bin_counts = targets.count_group_rows(np.searchsorted(edges, column), len(edges) + 1)
            is_empty = bin_counts == 0
            borders_absent_label[split_indices] = is_empty[bin_indices] | is_empty[bin_indices + 1]
    return borders_absent_label, lacks_label


@kernel
def _measure_tree_overlap(
    splits: Array,
    cover: Array,
    row_counts: Array,
    is_time: Array,
    borders_absent_label: Array,
    significance_level: float,
    nodes: Array,
) -> tuple[float, float]:
    """Return the fraction of a tree's cover that the rows overlap, and that of absent labels."""
    split_count = len(splits)
    absent_cover = 0.0
    for index in range(2 * split_count, -1, -1):
        node = nodes[index]
        node.region_fraction = node.overlap = 1.0
        if index >= split_count:
            node.row_count = row_counts[index - split_count]
            node.cover = cover[index - split_count] + 1e-300
            continue
        left = nodes[splits[index].children[0]]
        right = nodes[splits[index].children[1]]
        node.row_count = left.row_count + right.row_count
        node.cover = left.cover + right.cover
        if left.row_count and right.row_count:
            overlapped_cover = _compute_overlapped_cover(left, significance_level)
            overlapped_cover += _compute_overlapped_cover(right, significance_level)
            node.overlap = overlapped_cover / node.cover
        elif node.row_count:
            reached = left if left.row_count else right
            reached_fraction = 1.0 if is_time[index] else reached.cover / node.cover
            node.region_fraction = reached_fraction * reached.region_fraction
            node.overlap = reached.overlap
            absent_cover += (node.cover - reached.cover) * borders_absent_label[index]
    root = nodes[0]
    overlap = _compute_overlapped_cover(root, significance_level) / root.cover
    return overlap, absent_cover / root.cover


@kernel
def _compute_overlapped_cover(node: np.record, significance_level: float) -> float:
    region_fraction = _compute_significant_overlap(
        node.region_fraction, node.row_count, significance_level
    )
    return float(node.cover * node.overlap * region_fraction)


@kernel
def _compute_significant_overlap(
    region_fraction: float, row_count: int, significance_level: float
) -> float:
    """Return the fraction of the region that holds all the rows, or 1 if it is not significant."""
    return region_fraction if region_fraction ** (row_count - 1.0) < significance_level else 1.0
