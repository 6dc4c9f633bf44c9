"""The rows on which a subset of the trees learns to reproduce all of them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...core.ensemble import TreeEnsemble
from ...core.routing import create_router
from ...core.solvers.joint_ridge import LeafDesign
from ...objectives.links import IDENTITY
from ...utils.validation import Array, FeatureMatrix

# Rows per leaf of one output's trees in the sample. That is twenty per leaf at a tenth of them.
_ROWS_PER_LEAF = 2
# Minimum size of the sample, so that the rare leaves of a small model also get rows.
_MIN_SAMPLE_SIZE = 50_000
# Maximum size of the table of leaf indices, in bytes. It dominates the memory use.
_MAX_TABLE_SIZE = 2**30
# Maximum number of synthetic rows per given row. They constrain the model between the given rows.
_SYNTHETIC_ROWS_PER_ROW = 3
# Synthetic rows fill at most this fraction of the sample's size. More cost time and gain little.
_AUGMENTED_FRACTION = 0.4
# Maximum distance from a row to the one that it is mixed with, in an order by similarity.
_MAX_NEIGHBOUR_DISTANCE = 8
# Number of first trees from which two define that order. They split on the important features.
_ORDERING_TREE_COUNT = 20
# The quantiles of the predictions whose differences estimate the local scale of the errors.
_SCALE_LEVELS = np.linspace(0.02, 0.98, 5)
# A row's weight is its scale to the minus this power. 1 would minimise a total absolute loss, and
# 2 would treat small and large series alike.
_SCALE_POWER = 1.75
# Maximum ratio of two scales, so that nearly tied predictions do not take all the weight.
_MAX_SCALE_RATIO = 1e4


class TrainingRows(NamedTuple):
    """A sample of the given rows, followed by synthetic ones."""

    design: LeafDesign  # Of every tree structure.
    source_rows: Array  # For each row, the index of the given row that it is or derives from.
    weight: Array
    given_count: int  # The size of the sample.


def create_training_rows(
    ensemble: TreeEnsemble,
    matrix: FeatureMatrix,
    weight: Array,
    absent_value: float,
    thread_count: int,
    rng: np.random.Generator,
    report_progress: Callable[[], object],
) -> TrainingRows:
    """Sample the rows of `matrix`, add synthetic rows if they are few, and route all."""
    trees = ensemble.trees
    tree_count = len(trees.leaf_counts)
    index_type = np.min_scalar_type(trees.max_leaf_count - 1)
    leaf_count = len(ensemble.values) // ensemble.output_count
    max_row_count = min(
        max(_ROWS_PER_LEAF * leaf_count, _MIN_SAMPLE_SIZE),
        _MAX_TABLE_SIZE // (tree_count * index_type.itemsize),
    )
    row_indices, weight = _sample_rows(weight, max_row_count, rng)
    given_count = len(row_indices)
    max_synthetic_count = max(int(_AUGMENTED_FRACTION * max_row_count) - given_count, 0)
    row_count = given_count + min(_SYNTHETIC_ROWS_PER_ROW * given_count, max_synthetic_count)
    leaf_indices = np.zeros((tree_count, row_count), index_type)
    design = LeafDesign(leaf_indices, np.arange(tree_count), trees.max_leaf_count, thread_count)

    def route_rows(rows: FeatureMatrix, columns: slice) -> None:
        router = create_router(rows, absent_value, thread_count, trees.splits)
        for tree_index in np.unique(ensemble.tree_indices):
            leaf_indices[tree_index, columns] = router.route_rows(*trees.get_tree(tree_index))
            report_progress()

    given_rows = matrix[row_indices]
    route_rows(given_rows, slice(given_count))
    if row_count == given_count:
        return TrainingRows(design, row_indices, weight, given_count)
    sources, neighbours = _draw_neighbours(ensemble, design, given_count, rng)
    synthetic_rows = _mix_rows(given_rows[sources], given_rows[neighbours], rng)
    route_rows(synthetic_rows, slice(given_count, None))
    sources = np.concatenate([np.arange(given_count), sources])
    return TrainingRows(design, row_indices[sources], weight[sources], given_count)


def tabulate_by_leaf(ensemble: TreeEnsemble, values: Array) -> Array:
    """Return values that are aligned with `ensemble.values`, in the shape of a `LeafDesign`'s."""
    is_leaf = np.arange(ensemble.trees.max_leaf_count) < ensemble.leaf_counts[:, None]
    table = np.zeros(is_leaf.shape)
    table[is_leaf] = values
    return table


def sum_leaf_values(ensemble: TreeEnsemble, design: LeafDesign) -> Array:
    """Return each row's sum over all output trees. `design` is that of every tree structure."""
    selected = design.select_trees(ensemble.tree_indices)
    return selected.sum_by_row(tabulate_by_leaf(ensemble, ensemble.values))


def compute_scale_weights(ensemble: TreeEnsemble, margins: Array) -> Array:
    """Return weights for squared errors in the margin, under which small series also count.

    There are no residuals to measure. So a row's errors are taken to be as large as the spacing of
    the predictions around its own, or under the log link as its prediction.
    """
    if ensemble.link != IDENTITY:
        return np.asarray(np.exp((2 - _SCALE_POWER) * (margins - margins.max())))
    edges = np.quantile(np.unique(margins), _SCALE_LEVELS)
    spacings = np.diff(edges)
    if not spacings.any():
        return np.ones(len(margins))
    scales = np.maximum(spacings / spacings.max(), 1 / _MAX_SCALE_RATIO)
    return np.asarray(scales[np.searchsorted(edges[1:-1], margins)] ** -_SCALE_POWER)


def _sample_rows(weight: Array, max_count: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Return row indices and weights by priority sampling, which keeps every heavy row."""
    row_indices = np.flatnonzero(weight)
    weight = weight[row_indices].astype(np.float64) / weight.max()
    if len(row_indices) <= max_count:
        return row_indices, weight
    priorities = weight / (1 - rng.random(len(weight)))
    order = np.argpartition(-priorities, max_count)
    selected = order[:max_count]
    return row_indices[selected], np.maximum(weight[selected], priorities[order[max_count]])


def _draw_neighbours(
    ensemble: TreeEnsemble, design: LeafDesign, given_count: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Return for each synthetic row a given row, and another with similar leaves and margin."""
    synthetic_count = design.leaf_indices.shape[1] - given_count
    margins = sum_leaf_values(ensemble, design)[:given_count]
    first_trees = ensemble.truncate_rounds(_ORDERING_TREE_COUNT).tree_indices
    sources = []
    neighbours = []
    for start in range(0, synthetic_count, given_count):
        leaves = design.leaf_indices[rng.choice(first_trees, 2), :given_count]
        order = np.lexsort((margins, *leaves))
        ranks = rng.permutation(given_count)[: synthetic_count - start]
        distances = rng.integers(1, _MAX_NEIGHBOUR_DISTANCE, len(ranks), endpoint=True)
        neighbour_ranks = ranks + distances * rng.choice([-1, 1], len(ranks))
        sources.append(order[ranks])
        neighbours.append(order[neighbour_ranks.clip(0, given_count - 1)])
    return np.concatenate(sources), np.concatenate(neighbours)


def _mix_rows(
    first: FeatureMatrix, second: FeatureMatrix, rng: np.random.Generator
) -> FeatureMatrix:
    """Return rows that take each feature from `first` or `second`, with equal probability."""
    row_count, feature_count = first.shape
    # Features 64 apart share a draw, so the memory use does not depend on a sparse matrix's width.
    is_from_first = rng.integers(0, 2, (row_count, 64), np.bool_)
    draw_indices = np.arange(feature_count) % 64
    if isinstance(first, np.ndarray):
        return np.where(is_from_first[:, draw_indices], first, second)

    from scipy.sparse import csr_matrix, vstack

    # Sparse arithmetic would drop stored zeros, which XGBoost distinguishes from absent entries.
    entries = vstack([first, second]).tocoo()
    is_second, rows = np.divmod(entries.row, row_count)
    is_kept = is_from_first[rows, draw_indices[entries.col]] != is_second
    coordinates = (rows[is_kept], entries.col[is_kept])
    return csr_matrix((entries.data[is_kept], coordinates), first.shape)
