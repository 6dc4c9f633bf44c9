"""Forward selection of one output's trees, with a joint ridge regression for their leaves."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ...core.ensemble import PRUNED_LEARNING_RATE, TreeEnsemble
from ...core.routing import gather_values
from ...core.solvers.joint_ridge import LeafDesign, RidgeProblem
from ...core.solvers.monotone import MonotoneProjector
from ...utils.validation import Array

# The ridge penalty on a leaf, as a number of its own rows whose target is 0.
_PENALTY_ROW_COUNT = 2.5
# Ratio of the tree counts at which the selected trees are solved jointly during the selection.
_BATCH_GROWTH = 1.3
# Iterations of each such solve. It only has to rank the remaining trees.
_BATCH_ITERATION_COUNT = 8
# Maximum iterations of the final solve. Only series of very different scales need as many.
_MAX_FINAL_ITERATION_COUNT = 300
# Number of best trees whose gains are updated within a batch, per tree that the batch selects.
_CANDIDATES_PER_TREE = 4
# Maximum number of those updates. Each reads every candidate.
_MAX_UPDATES_PER_BATCH = 4
# Passes of projected coordinate descent over the trees, under monotone constraints.
_PROJECTION_PASS_COUNT = 30


class TreeSelector:
    """Orders the trees of a single-output ensemble, and solves the leaves of any prefix.

    The order does not depend on the sizes that are requested, and is extended on demand.
    """

    def __init__(
        self,
        ensemble: TreeEnsemble,
        design: LeafDesign,
        leaf_sums: Array,
        weight: Array,
        constraints: Array | None,
        report_progress: Callable[[], object],
    ) -> None:
        """`design` is that of every tree structure, and `leaf_sums` the target for its rows."""
        self._ensemble = ensemble
        self._constraints = constraints
        self._report_progress = report_progress
        self._mean = np.average(leaf_sums, weights=weight)
        design = design.select_trees(ensemble.tree_indices)
        leaf_weights = design.sum_by_leaf(weight)
        row_counts = design.sum_by_leaf(np.ones(len(weight)))
        # A leaf without rows gets the value 0 under any positive penalty.
        mean_weights = np.where(row_counts > 0, leaf_weights / row_counts.clip(1), weight.min())
        penalties = _PENALTY_ROW_COUNT * mean_weights
        self._problem = RidgeProblem(
            design, leaf_sums - self._mean, weight, penalties, leaf_weights + penalties
        )
        self._order: list[int] = []
        # After each batch, the leaf values of all the trees that had been selected.
        self._batch_values = [np.zeros((0, design.max_leaf_count))]

    def prune(self, tree_count: int) -> TreeEnsemble:
        """Return the ensemble of the best `tree_count` trees, with the original intercept."""
        while len(self._order) < tree_count:
            self._select_batch()
        selected = self._order[:tree_count]
        problem = self._problem.select_trees(selected)
        values = next(values for values in self._batch_values if len(values) >= tree_count)
        values = problem.solve(values[:tree_count], _MAX_FINAL_ITERATION_COUNT)
        pruned = self._ensemble.select_output_trees(np.array(selected))
        if self._constraints is not None:
            _project_onto_constraints(problem, values, pruned, self._constraints)
        values[0] += self._mean
        self._report_progress()
        return replace(
            pruned,
            round_indices=np.arange(tree_count),
            values=values[np.arange(values.shape[1]) < pruned.leaf_counts[:, None]],
            learning_rates=np.full(tree_count, PRUNED_LEARNING_RATE),
        )

    def _select_batch(self) -> None:
        """Append trees to the order, each the one whose step would reduce the error most."""
        problem = self._problem
        values = self._batch_values[-1]
        remaining = np.setdiff1d(np.arange(self._ensemble.round_count), self._order)
        batch_size = min(1 + int((_BATCH_GROWTH - 1) * len(self._order)), len(remaining))
        residual = problem.select_trees(self._order).compute_weighted_residual(values)
        candidates = self._rank_trees(remaining, residual)[: _CANDIDATES_PER_TREE * batch_size]
        update_interval = -(-batch_size // _MAX_UPDATES_PER_BATCH)  # Ceiling division.
        steps = []
        for index in range(batch_size):
            if index and index % update_interval == 0:
                candidates = self._rank_trees(candidates, residual)
            tree = int(candidates[0])
            candidates = candidates[1:]
            step = problem.design.select_trees([tree]).sum_by_leaf(residual)[0]
            step /= problem.diagonal[tree]
            residual -= problem.weight * gather_values(step, problem.design.get_leaf_indices(tree))
            self._order.append(tree)
            steps.append(step)
            self._report_progress()
        selected = problem.select_trees(self._order)
        self._batch_values.append(
            selected.solve(np.vstack([values, steps]), _BATCH_ITERATION_COUNT)
        )

    def _rank_trees(self, trees: Array, weighted_residual: Array) -> Array:
        residual_sums = self._problem.design.select_trees(trees).sum_by_leaf(weighted_residual)
        gains = (residual_sums**2 / self._problem.diagonal[trees]).sum(axis=1)
        return np.asarray(trees[np.argsort(-gains, kind="stable")])


def _project_onto_constraints(
    problem: RidgeProblem, values: Array, ensemble: TreeEnsemble, constraints: Array
) -> None:
    """Make every tree monotone in place, and let the other trees compensate for each change."""
    projectors = [
        MonotoneProjector(*ensemble.trees.get_tree(tree_index), constraints)
        for tree_index in ensemble.tree_indices
    ]
    leaf_counts = ensemble.leaf_counts
    residual = problem.compute_weighted_residual(values)
    for _ in range(_PROJECTION_PASS_COUNT):
        for tree, projector in enumerate(projectors):
            leaves = slice(leaf_counts[tree])
            gradient = problem.design.select_trees([tree]).sum_by_leaf(residual)[0]
            gradient -= problem.penalties[tree] * values[tree]
            minimizers = values[tree] + gradient / problem.diagonal[tree]
            projected = projector.project_values(minimizers[leaves], problem.diagonal[tree, leaves])
            step = projected - values[tree, leaves]
            residual -= problem.weight * gather_values(step, problem.design.get_leaf_indices(tree))
            values[tree, leaves] = projected
