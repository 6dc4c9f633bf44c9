"""Makes a tree's leaf values monotone, and leaves them unchanged where no constraint is active."""

from collections.abc import Callable
from graphlib import TopologicalSorter

import numpy as np

from ...utils.validation import Array
from ..ensemble import TreeEnsemble, compute_offsets
from .leaf_order import find_ordered_pairs


class MonotoneProjector:
    """Isotonic regression on the partial order of one tree's leaves."""

    def __init__(self, splits: Array, category_bits: Array, constraints: Array) -> None:
        self._pairs = find_ordered_pairs(splits, category_bits, constraints)
        # For each constrained leaf, the leaves whose values must not exceed its value.
        self._predecessors: dict[int, set[int]] = {}
        for lower, upper in self._pairs.tolist():
            self._predecessors.setdefault(lower, set())
            self._predecessors.setdefault(upper, set()).add(lower)
        self._topological_order = list(TopologicalSorter(self._predecessors).static_order())

    def pool_minimizers(
        self, minimizers: Array, weights: Array, solve_pools: Callable[[Array], Array]
    ) -> Array:
        """Pool the leaves that violate the order, and return each leaf's pooled minimiser.

        `solve_pools` takes each leaf's pool index, and returns each pool's minimiser.
        """
        leaves = np.arange(len(minimizers))
        pools = leaves.copy()
        while True:
            blocks, _ = self._pool_adjacent_violators(minimizers, weights)
            previous_pools = pools.copy()
            for leaf in np.flatnonzero((blocks != leaves) & (weights > 0)):
                pools[pools == pools[leaf]] = pools[blocks[leaf]]
            if np.array_equal(pools, previous_pools):
                return minimizers
            minimizers = np.where(weights > 0, solve_pools(pools)[pools], np.nan)

    def project_values(self, values: Array, weights: Array) -> Array:
        """Return monotone values near `values`. Leaves of zero weight are clipped to the others."""
        if (values[self._pairs[:, 0]] <= values[self._pairs[:, 1]]).all():
            return values
        blocks, block_means = self._pool_adjacent_violators(values, weights)
        result = np.where(weights > 0, block_means[blocks], values)
        upper_bounds = np.where(weights > 0, result, np.inf)
        for leaf in reversed(self._topological_order):
            for lower in self._predecessors[leaf]:
                upper_bounds[lower] = min(upper_bounds[lower], upper_bounds[leaf])
        for leaf in self._topological_order:
            lower_bound = max(
                (result[lower] for lower in self._predecessors[leaf]), default=-np.inf
            )
            result[leaf] = max(lower_bound, min(result[leaf], upper_bounds[leaf]))
        return result

    def _pool_adjacent_violators(self, values: Array, weights: Array) -> tuple[Array, Array]:
        """Return each leaf's block, as the index of its root leaf, and the mean at each root."""
        means = np.where(weights > 0, values, -np.inf).tolist()
        block_weights = weights.tolist()
        parents = list(range(len(means)))  # A disjoint-set forest.
        predecessors = {leaf: set(lower) for leaf, lower in self._predecessors.items()}

        def find_root(leaf: int) -> int:
            while parents[leaf] != leaf:
                leaf = parents[leaf]
            return leaf

        for leaf in self._topological_order:
            root = leaf
            while lower_roots := {find_root(lower) for lower in predecessors[root]} - {root}:
                violator = max(lower_roots, key=means.__getitem__)
                if means[violator] <= means[root]:
                    break
                if block_weights[root]:
                    fraction = block_weights[root] / (block_weights[root] + block_weights[violator])
                    means[violator] -= fraction * (means[violator] - means[root])
                block_weights[violator] += block_weights[root]
                predecessors[violator] |= lower_roots
                parents[root] = violator
                root = violator
        return np.array([find_root(leaf) for leaf in range(len(parents))]), np.array(means)


def project_ensemble(ensemble: TreeEnsemble, cover: Array, constraints: Array) -> None:
    """Make each output tree monotone in place. `cover` is aligned with `ensemble.values`."""
    starts = compute_offsets(ensemble.leaf_counts)
    for tree, start, stop in zip(ensemble.tree_indices, starts[:-1], starts[1:], strict=True):
        projector = MonotoneProjector(*ensemble.trees.get_tree(tree), constraints)
        values = ensemble.values[start:stop]
        values[:] = projector.project_values(values, cover[start:stop] + 1e-9)
