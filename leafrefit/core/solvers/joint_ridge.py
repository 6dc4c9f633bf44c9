"""Ridge regression on the one-hot encoded leaves of several trees, without building that matrix."""

from dataclasses import dataclass, replace

import numpy as np

from ...utils.jit import kernel
from ...utils.parallel import map_ranges
from ...utils.validation import Array

# Minimum of trees × rows per thread. Below it, dispatching a task costs more time than it saves.
_MIN_ENTRIES_PER_THREAD = 400_000
# Rows per block when summing by row. A block's totals stay in the CPU cache across all trees.
_ROW_BLOCK_SIZE = 4096
# The solver stops once this many iterations have lowered the objective by less than that fraction.
_CONVERGENCE_ITERATION_COUNT = 10
_CONVERGENCE_TOLERANCE = 0.003


@kernel
def _add_to_rows(
    start: int, stop: int, leaf_indices: Array, trees: Array, values: Array, totals: Array
) -> None:
    """Add the leaf values of rows `start` to `stop`. Four trees share each load and store."""
    unrolled_count = len(trees) - len(trees) % 4
    for block_start in range(start, stop, _ROW_BLOCK_SIZE):
        first_row = np.uint64(block_start)
        row_stop = np.uint64(min(block_start + _ROW_BLOCK_SIZE, stop))
        for index in range(0, unrolled_count, 4):
            leaves_0, values_0 = leaf_indices[trees[index]], values[index]
            leaves_1, values_1 = leaf_indices[trees[index + 1]], values[index + 1]
            leaves_2, values_2 = leaf_indices[trees[index + 2]], values[index + 2]
            leaves_3, values_3 = leaf_indices[trees[index + 3]], values[index + 3]
            for row in range(first_row, row_stop):
                first_pair = values_0[leaves_0[row]] + values_1[leaves_1[row]]
                totals[row] += first_pair + (values_2[leaves_2[row]] + values_3[leaves_3[row]])
        for index in range(unrolled_count, len(trees)):
            leaves_0, values_0 = leaf_indices[trees[index]], values[index]
            for row in range(first_row, row_stop):
                totals[row] += values_0[leaves_0[row]]


@kernel
def _add_to_leaves(
    start: int, stop: int, leaf_indices: Array, trees: Array, terms: Array, sums: Array
) -> None:
    """Add the terms to trees `start` to `stop`. Four trees hide the latency of a repeated leaf."""
    unrolled_stop = stop - (stop - start) % 4
    for index in range(start, unrolled_stop, 4):
        leaves_0, sums_0 = leaf_indices[trees[index]], sums[index]
        leaves_1, sums_1 = leaf_indices[trees[index + 1]], sums[index + 1]
        leaves_2, sums_2 = leaf_indices[trees[index + 2]], sums[index + 2]
        leaves_3, sums_3 = leaf_indices[trees[index + 3]], sums[index + 3]
        for row in range(np.uint64(len(terms))):
            term = terms[row]
            sums_0[leaves_0[row]] += term
            sums_1[leaves_1[row]] += term
            sums_2[leaves_2[row]] += term
            sums_3[leaves_3[row]] += term
    for index in range(unrolled_stop, stop):
        leaves_0, sums_0 = leaf_indices[trees[index]], sums[index]
        for row in range(np.uint64(len(terms))):
            sums_0[leaves_0[row]] += terms[row]


@dataclass(frozen=True)
class LeafDesign:
    """The design matrix of some trees. Its products do not depend on `thread_count`.

    Values per leaf are shaped (trees, `max_leaf_count`), with 0 beyond a tree's last leaf.
    """

    leaf_indices: Array  # Shaped (tree structures, rows), and shared by all subsets.
    tree_indices: Array  # The structure of each tree.
    max_leaf_count: int
    thread_count: int

    def select_trees(self, indices: Array | list[int]) -> LeafDesign:
        return replace(self, tree_indices=self.tree_indices[indices])

    def get_leaf_indices(self, index: int) -> Array:
        return np.asarray(self.leaf_indices[self.tree_indices[index]])

    def sum_by_row(self, values: Array) -> Array:
        """Return design @ values."""
        totals = np.zeros(self.leaf_indices.shape[1])
        arguments = (self.leaf_indices, self.tree_indices, values, totals)
        map_ranges(_add_to_rows, len(totals), self._count_tasks(), 1, *arguments)
        return totals

    def sum_by_leaf(self, terms: Array) -> Array:
        """Return design.T @ terms."""
        sums = np.zeros((len(self.tree_indices), self.max_leaf_count))
        arguments = (self.leaf_indices, self.tree_indices, terms, sums)
        map_ranges(_add_to_leaves, len(sums), self._count_tasks(), 4, *arguments)
        return sums

    def _count_tasks(self) -> int:
        entry_count = len(self.tree_indices) * int(self.leaf_indices.shape[1])
        return min(self.thread_count, entry_count // _MIN_ENTRIES_PER_THREAD)


@dataclass(frozen=True)
class RidgeProblem:
    """Minimise Σ weight × (target − design @ values)² + Σ penalties × values²."""

    design: LeafDesign
    target: Array
    weight: Array
    penalties: Array
    diagonal: Array  # Of the normal equations: each leaf's weight plus its penalty.

    def select_trees(self, indices: Array | list[int]) -> RidgeProblem:
        return replace(
            self,
            design=self.design.select_trees(indices),
            penalties=self.penalties[indices],
            diagonal=self.diagonal[indices],
        )

    def compute_weighted_residual(self, values: Array) -> Array:
        return np.asarray(self.weight * (self.target - self.design.sum_by_row(values)))

    def solve(self, initial_values: Array, max_iteration_count: int) -> Array:
        """Return the values after conjugate gradients, preconditioned by the diagonal."""
        design = self.design
        values = initial_values.copy()
        errors = self.target - design.sum_by_row(values)
        objectives = [np.sum(self.weight * errors**2) + np.sum(self.penalties * values**2)]
        residual = design.sum_by_leaf(self.weight * errors) - self.penalties * values
        direction = residual / self.diagonal
        squared_norm = np.sum(residual * direction)  # A dot product would start BLAS's threads.
        for _ in range(max_iteration_count):
            product = design.sum_by_leaf(self.weight * design.sum_by_row(direction))
            product += self.penalties * direction
            curvature = np.sum(direction * product)
            if not (curvature > 0 and squared_norm > 0):
                break
            step_size = squared_norm / curvature
            values += step_size * direction
            objectives.append(objectives[-1] - step_size * squared_norm)
            if _has_converged(objectives):
                break
            residual -= step_size * product
            preconditioned = residual / self.diagonal
            previous_norm = squared_norm
            squared_norm = np.sum(residual * preconditioned)
            direction = preconditioned + squared_norm / previous_norm * direction
        return values


def _has_converged(objectives: list[float]) -> bool:
    if len(objectives) <= _CONVERGENCE_ITERATION_COUNT:
        return False
    decrease = objectives[-1 - _CONVERGENCE_ITERATION_COUNT] - objectives[-1]
    return decrease < _CONVERGENCE_TOLERANCE * objectives[-1]
