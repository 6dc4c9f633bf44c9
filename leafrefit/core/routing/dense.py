"""Routes a dense matrix: selects the features to bin, and the kernels for each tree."""

import numpy as np

from ...utils.jit import compiles_loops, get_python_function, view_read_only
from ...utils.parallel import map_row_ranges
from ...utils.validation import Array
from ..ensemble import TreeStructures
from .base import Router
from .bins import CODE_COUNT, compute_edges_from_sample, compute_edges_from_splits, create_bins
from .dense_kernels import (
    MAX_SWEEP_SPLIT_COUNT,
    DenseInputs,
    fill_transition_table,
    route_row_range,
    supports_sweep,
    traverse_by_table,
    traverse_by_value,
)

# Cost of binning a column, in splits evaluated on its raw values. Columns with fewer stay raw.
_BINNING_COST_IN_SPLITS = 6
# Fixed cost of creating a column's bins, as the row count that takes equally long to encode.
_BINNING_OVERHEAD_IN_ROWS = 16_384
# Minimum row count for binning. Below it, the cost per split exceeds the saving on the rows.
_MIN_BINNED_ROW_COUNT = 512
# Assumed split count of a tree that is not yet grown: about LightGBM's default.
_EXPECTED_SPLIT_COUNT = 30
# Maximum feature count of a large training matrix that is binned. On wider data, tree growth
# dominates the time and the bins would only cost memory.
_MAX_TRAINING_BINNED_FEATURE_COUNT = 32
# Maximum row count of a small matrix. Above it, Python's overhead per tree is negligible, and
# transition tables are faster than the compiled loop.
_MAX_SMALL_ROW_COUNT = 32_768
# Maximum split count for a transition table, whose node indices must fit in uint16.
_MAX_TABLE_SPLIT_COUNT = 2**15 - 1
# Minimum rows per split for a transition table, to amortise the cost of filling it.
_MIN_TABLE_ROWS_PER_SPLIT = 32
# Row count per routing block. A block's buffers stay in the CPU cache across all splits.
_ROUTING_BLOCK_SIZE = 8192


def _select_bin_edges(matrix: Array, splits: Array | None, round_count: int) -> dict[int, Array]:
    """Return the edges of the features for which binning is expected to save time."""
    row_count, feature_count = matrix.shape
    if row_count < _MIN_BINNED_ROW_COUNT:
        return {}
    min_split_count = _BINNING_COST_IN_SPLITS * (1 + _BINNING_OVERHEAD_IN_ROWS / row_count)
    if splits is not None:
        return compute_edges_from_splits(splits, min_split_count)
    if feature_count > _MAX_TRAINING_BINNED_FEATURE_COUNT and row_count > _MAX_SMALL_ROW_COUNT:
        return {}
    if round_count * _EXPECTED_SPLIT_COUNT < min_split_count * feature_count:
        return {}
    return compute_edges_from_sample(matrix)


class DenseRouter(Router):
    def __init__(
        self, matrix: Array, thread_count: int, splits: Array | None, round_count: int
    ) -> None:
        super().__init__(len(matrix), thread_count)
        if not matrix.flags.f_contiguous:
            matrix = np.ascontiguousarray(matrix)
        row_count, feature_count = matrix.shape
        strides = (feature_count, 1) if matrix.flags.c_contiguous else (1, row_count)
        flat_values = view_read_only(matrix.ravel("K"))
        edges = _select_bin_edges(matrix, splits, round_count)
        self._matrix = (flat_values, np.uint64(strides[0]), np.uint64(strides[1]))
        self._bins = create_bins(flat_values, matrix.shape, strides, edges, thread_count)

    def supports_compiled_loop(self, trees: TreeStructures) -> bool:
        if self.row_count <= _MAX_SMALL_ROW_COUNT:
            return compiles_loops()
        return supports_sweep(trees.splits, self._bins, trees.max_leaf_count - 1)

    def create_kernel_inputs(self) -> DenseInputs:
        return DenseInputs(
            self._matrix,
            self._bins,
            split_codes=np.empty((MAX_SWEEP_SPLIT_COUNT, 2), np.uint32),
            block_nodes=np.empty(_ROUTING_BLOCK_SIZE, np.uint8),
            pending_rows=np.empty(_ROUTING_BLOCK_SIZE, np.uint32),
        )

    def route_rows(self, splits: Array, category_bits: Array) -> Array:
        self.reserve_leaves(len(splits) + 1)
        if self._prefers_table(splits):
            self._route_by_table(splits, category_bits)
            return self.leaf_indices

        def route_range(start: int, stop: int) -> None:
            inputs = self.create_kernel_inputs()
            route = get_python_function(route_row_range)
            route(start, stop, inputs, splits, category_bits, self.leaf_indices)

        map_row_ranges(route_range, self.row_count, self.thread_count)
        return self.leaf_indices

    def _prefers_table(self, splits: Array) -> bool:
        max_split_count = min(_MAX_TABLE_SPLIT_COUNT, self.row_count // _MIN_TABLE_ROWS_PER_SPLIT)
        if not len(self._bins.codes) or len(splits) > max_split_count:
            return False
        return not supports_sweep(splits, self._bins, len(splits))

    def _route_by_table(self, splits: Array, category_bits: Array) -> None:
        node_count = 2 * len(splits) + 1
        flat_table = np.repeat(np.arange(node_count, dtype=np.uint16), CODE_COUNT)
        table = flat_table.reshape(node_count, CODE_COUNT)
        code_offsets = np.zeros(node_count, np.uint64)
        depths = np.zeros(node_count, np.int64)
        fill_transition_table(splits, category_bits, self._bins, table, code_offsets, depths)
        max_depth = int(depths.max())
        flat_codes = self._bins.codes.ravel()
        nodes = self.leaf_indices

        def route_range(start: int, stop: int) -> None:
            pending_rows = np.empty(_ROUTING_BLOCK_SIZE, np.uint32)
            traverse_by_table(start, stop, flat_codes, flat_table, code_offsets, max_depth, nodes)
            traverse_by_value(start, stop, self._matrix, splits, category_bits, pending_rows, nodes)

        map_row_ranges(route_range, self.row_count, self.thread_count)
