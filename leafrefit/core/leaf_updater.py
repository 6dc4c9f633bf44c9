"""For each tree: route the rows, solve the leaves, shrink them, and update the margins.

Refit, training, calibration and Dask all use this loop. It runs as one compiled call where
possible, and in Python where threads, workers, constraints or the loss require callbacks.
"""

from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import DTypeLike

from ..objectives.links import Link
from ..objectives.loss_specs import LossSpec
from ..utils.jit import get_python_function, kernel
from ..utils.parallel import map_row_ranges
from ..utils.validation import FLOAT32_MAX, Array, broadcast_to_outputs
from .ensemble import TreeEnsemble, TreeStructures, get_tree
from .routing import Router, gather_values
from .routing.base import add_leaf_values_in_range
from .routing.dense_kernels import DenseInputs, route_row_range
from .shrinkage import LeafStatistics, Shrinkage, update_leaf_values
from .solvers.leaf_solver import LeafSolver, QuantileInputs
from .solvers.linear_losses import convert_to_cost_spec
from .solvers.monotone import MonotoneProjector
from .solvers.quantile_kernels import read_search_results, select_quantiles
from .target_data import TargetData

# Row count per block when adding an ensemble. A block stays in the CPU cache across all trees.
_MARGIN_BLOCK_SIZE = 16_384


class _OutputTrees(NamedTuple):
    """The fields of `TreeEnsemble` that kernels read."""

    tree_indices: Array
    output_indices: Array
    values: Array


class _TreeCallbacks(Protocol):
    """The steps that `_update_output_trees` delegates to `LeafUpdater` when it runs in Python."""

    def solve_tree(
        self,
        splits: Array,
        category_bits: Array,
        is_new_tree: bool,
        output: int,
        statistics: LeafStatistics,
    ) -> None: ...

    def apply_leaf_values(
        self, output: int, values: Array, learning_rate: float, statistics: LeafStatistics
    ) -> None: ...


@kernel
def _update_output_trees(
    trees: TreeStructures,
    output_trees: _OutputTrees,
    learning_rates: Array,
    all_statistics: LeafStatistics,
    levels: Array,
    shrinkage: Shrinkage,
    is_float32: bool,
    margins: Array,
    leaf_indices: Array,
    kernel_inputs: Any,
    updater: _TreeCallbacks | None,
) -> None:
    """Overwrite every output tree's values and statistics, and add the values to `margins`.

    `kernel_inputs` is (DenseInputs, QuantileInputs) if `updater` is None, and otherwise unused.
    """
    tree_indices, output_indices, all_values = output_trees
    row_count = len(leaf_indices)
    stop = 0
    for index in range(len(tree_indices)):
        splits, category_bits = get_tree(trees, tree_indices[index])
        output = output_indices[index]
        start = stop
        stop = start + len(splits) + 1
        values = all_values[start:stop]
        statistics = LeafStatistics(
            all_statistics.row_counts[start:stop],
            all_statistics.minimizers[start:stop],
            all_statistics.interval_widths[start:stop],
            all_statistics.shrinkage_factors[start:stop],
        )
        is_new_tree = index == 0 or tree_indices[index] != tree_indices[index - 1]
        if updater is None:
            dense_inputs, quantile_inputs = kernel_inputs
            y, weight, method_index, buffers = quantile_inputs
            if is_new_tree:
                route_row_range(0, row_count, dense_inputs, splits, category_bits, leaf_indices)
            columns = (y[output % len(y)], margins[output], leaf_indices, weight)
            level = levels[output : output + 1]
            select_quantiles(columns, level, method_index, buffers, statistics.minimizers, None)
            read_search_results(
                leaf_indices,
                weight,
                buffers.searches,
                statistics.row_counts,
                statistics.interval_widths,
            )
        else:
            updater.solve_tree(splits, category_bits, is_new_tree, output, statistics)
        learning_rate = learning_rates[index]
        update_leaf_values(statistics, levels[output], learning_rate, shrinkage, is_float32, values)
        if updater is None:
            add_leaf_values_in_range(0, row_count, margins[output], leaf_indices, values)
        else:
            updater.apply_leaf_values(output, values, learning_rate, statistics)


@kernel
def _add_output_trees(
    start: int,
    stop: int,
    trees: TreeStructures,
    output_trees: _OutputTrees,
    margins: Array,
    leaf_indices: Array,
    dense_inputs: Any,
    router: Router | None,
) -> None:
    """Add every output tree's values to the margins of rows `start` to `stop`.

    `dense_inputs` is a DenseInputs if `router` is None, and otherwise unused.
    """
    tree_indices, output_indices, all_values = output_trees
    value_stop = 0
    routed_tree = -1
    for index in range(len(tree_indices)):
        splits, category_bits = get_tree(trees, tree_indices[index])
        value_start = value_stop
        value_stop = value_start + len(splits) + 1
        values = all_values[value_start:value_stop]
        if len(splits) == 0 and values[0] == 0:  # A single zero leaf only pads its round.
            continue
        is_new_tree = tree_indices[index] != routed_tree
        routed_tree = tree_indices[index]
        margin = margins[output_indices[index]]
        if router is None:
            if is_new_tree:
                route_row_range(start, stop, dense_inputs, splits, category_bits, leaf_indices)
            add_leaf_values_in_range(start, stop, margin, leaf_indices, values)
        else:
            if is_new_tree:
                router.route_rows(splits, category_bits)
            router.add_leaf_values(margin, values)


class MarginAccumulator:
    """Accumulates trees into `margins`, shaped (outputs, rows)."""

    def __init__(
        self, router: Router, output_count: int, base_margin: Array | None, dtype: DTypeLike
    ) -> None:
        self.router = router
        self.margins: Array = np.zeros((output_count, router.row_count), dtype)
        if base_margin is not None:
            self.margins += broadcast_to_outputs(base_margin, output_count, "base_margin")

    def add_ensemble(self, ensemble: TreeEnsemble) -> None:
        router = self.router
        margins = self.margins
        if ensemble.intercept.any():
            margins += ensemble.intercept[:, None].astype(margins.dtype)
        router.reserve_leaves(ensemble.trees.max_leaf_count)
        values = ensemble.values.astype(margins.dtype, copy=False)
        output_trees = _OutputTrees(ensemble.tree_indices, ensemble.output_indices, values)
        arguments = (ensemble.trees, output_trees, margins, router.leaf_indices)

        def add_to_row_range(start: int, stop: int) -> None:
            dense_inputs = router.create_kernel_inputs()
            for block_start in range(start, stop, _MARGIN_BLOCK_SIZE):
                block_stop = min(block_start + _MARGIN_BLOCK_SIZE, stop)
                _add_output_trees(block_start, block_stop, *arguments, dense_inputs, None)

        if router.supports_compiled_loop(ensemble.trees):
            map_row_ranges(add_to_row_range, router.row_count, router.thread_count)
        else:
            get_python_function(_add_output_trees)(0, router.row_count, *arguments, None, router)

    def compute_predictions(self, link: Link) -> Array:
        """Return a new array in units of y, shaped (rows,) or (rows, outputs) as the engines do."""
        predictions = np.array(link.to_prediction(self.margins).T, order="C")
        return predictions[:, 0] if len(self.margins) == 1 else predictions


class LeafUpdater(MarginAccumulator):
    """Sets leaf values from the minimisers of a loss, one tree after another.

    `precision` is the dtype of the engine's leaf values; `margins` is always float64.
    `constraints` has each feature's monotone direction: -1, 0 or 1.
    """

    def __init__(
        self,
        router: Router,
        targets: TargetData,
        loss_specs: list[LossSpec],
        output_count: int,
        precision: type[np.floating],
        constraints: Array | None = None,
    ) -> None:
        loss_specs, self.targets = convert_to_cost_spec(loss_specs, targets)
        self.solver = LeafSolver(loss_specs, self.targets, output_count, router.thread_count)
        super().__init__(router, output_count, targets.base_margin, np.float64)
        self.precision = precision
        self._constraints = constraints
        self._projector: MonotoneProjector | None = None
        self._leaf_capacity = 0
        self._kernel_inputs: tuple[DenseInputs | None, QuantileInputs] | None = None
        if precision is np.float32:
            targets.check_resolution()

    def solve_intercepts(self) -> Array:
        """Return the initial margin of each output."""
        solve = self.solver.solve_intercept
        return np.array([solve(output, margin) for output, margin in enumerate(self.margins)])

    def round_to_precision(self, values: Array) -> Array:
        with np.errstate(over="ignore"):
            return values.astype(self.precision).astype(np.float64, copy=False)

    def update_leaves(self, ensemble: TreeEnsemble, shrinkage: Shrinkage) -> LeafStatistics:
        """Overwrite `ensemble.values` in place, and add the new values to the margins."""
        self._reserve_leaves(ensemble.trees.max_leaf_count)
        value_count = len(ensemble.values)
        statistics = LeafStatistics(np.zeros(value_count, np.int64), *np.zeros((3, value_count)))
        arguments = (
            ensemble.trees,
            _OutputTrees(ensemble.tree_indices, ensemble.output_indices, ensemble.values),
            ensemble.learning_rates[ensemble.round_indices],
            statistics,
            self.solver.levels,
            shrinkage,
            self.precision is np.float32,
            self.margins,
            self.router.leaf_indices,
        )
        if self._kernel_inputs is not None and self.router.supports_compiled_loop(ensemble.trees):
            _update_output_trees(*arguments, self._kernel_inputs, None)
        else:
            get_python_function(_update_output_trees)(*arguments, None, self)
        max_abs_value = np.abs(ensemble.values).max(initial=0)
        if not max_abs_value <= FLOAT32_MAX:
            raise ValueError(
                f"leaf values must be within the float32 range ({FLOAT32_MAX:.2g}); got "
                f"{max_abs_value:.2g}: rescale y or lower learning_rate"
            )
        return statistics

    def _reserve_leaves(self, leaf_count: int) -> None:
        """Grow the buffers, if necessary, for trees of `leaf_count` leaves."""
        if leaf_count <= self._leaf_capacity:
            return
        self.router.reserve_leaves(leaf_count)
        self._leaf_capacity = leaf_count
        if self._constraints is None and self.solver.supports_compiled_loop:
            self._kernel_inputs = (
                self.router.create_kernel_inputs(),
                self.solver.create_kernel_inputs(self.router.leaf_indices, leaf_count),
            )

    def solve_tree(
        self,
        splits: Array,
        category_bits: Array,
        is_new_tree: bool,
        output: int,
        statistics: LeafStatistics,
    ) -> None:
        """Callback of the Python loop: route the rows and fill one output tree's `statistics`."""
        if is_new_tree:
            self.router.route_rows(splits, category_bits)
            if self._constraints is not None:
                self._projector = MonotoneProjector(splits, category_bits, self._constraints)
        margin = self.margins[output]
        leaf_indices = self.router.leaf_indices
        self.solver.fill_statistics(output, margin, leaf_indices, statistics)
        if self._projector is None:
            return

        def solve_pools(leaf_pools: Array) -> Array:
            row_pools = gather_values(leaf_pools.astype(leaf_indices.dtype), leaf_indices)
            return self.solver.solve_leaves(output, margin, row_pools, len(leaf_pools))

        statistics.minimizers[:] = self._projector.pool_minimizers(
            statistics.minimizers, statistics.row_counts, solve_pools
        )

    def apply_leaf_values(
        self, output: int, values: Array, learning_rate: float, statistics: LeafStatistics
    ) -> None:
        """Callback of the Python loop: enforce the constraints and add `values` to the margins."""
        if self._projector is not None:
            projected = self._projector.project_values(values, statistics.row_counts)
            values[:] = self.round_to_precision(projected)
        self.router.add_leaf_values(self.margins[output], values)
