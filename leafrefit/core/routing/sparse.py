"""Routes a sparse matrix by reading only the stored entries of the columns that a tree uses.

A node's default leaf is the leaf that a row without stored entries reaches from it. Every row
starts at the root's default leaf. The splits are processed by depth, and a stored entry moves its
row to the default leaf of the child that the entry selects.
"""

from typing import TYPE_CHECKING

import numpy as np

from ...utils.jit import kernel, view_read_only
from ...utils.parallel import map_row_ranges
from ...utils.validation import Array
from .base import Router
from .split_decision import select_child

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix


@kernel
def _fill_default_leaves(
    splits: Array, category_bits: Array, absent_value: float, depths: Array, default_leaves: Array
) -> None:
    """Fill each node's depth and each split's default leaf."""
    for node in range(len(splits)):
        children = splits[node].children
        depths[children[0]] = depths[children[1]] = depths[node] + 1
    for node in range(len(splits) - 1, -1, -1):
        child = select_child(splits[node], category_bits, absent_value)
        default_leaves[node] = default_leaves[child]


@kernel
def _scan_columns(
    start: int,
    stop: int,
    csc_arrays: tuple[Array, ...],
    splits: Array,
    category_bits: Array,
    split_order: Array,
    group_offsets: Array,
    default_leaves: Array,
    active_splits: Array,
    leaf_indices: Array,
) -> None:
    """Scan one column per group, where a group is the splits of equal depth and feature.

    `active_splits` maps a default leaf to its split in the current group, or to -1.
    """
    column_offsets, entry_rows, entry_values = csc_arrays
    for group in range(len(group_offsets) - 1):
        group_splits = split_order[group_offsets[group] : group_offsets[group + 1]]
        for node in group_splits:
            active_splits[default_leaves[node]] = node
        feature = splits[group_splits[0]].feature
        column_stop = column_offsets[feature + 1]
        # Binary search for the column's first entry in the row range.
        low = column_offsets[feature]
        high = column_stop
        while low < high:
            middle = low + (high - low) // 2
            if entry_rows[middle] < start:
                low = middle + 1
            else:
                high = middle
        for entry in range(np.uint64(low), np.uint64(column_stop)):
            row = np.uint64(entry_rows[entry])
            if row >= stop:
                break
            node = active_splits[leaf_indices[row]]
            if node >= 0:
                child = select_child(splits[node], category_bits, np.float64(entry_values[entry]))
                leaf_indices[row] = default_leaves[child]
        for node in group_splits:
            active_splits[default_leaves[node]] = -1


class SparseRouter(Router):
    def __init__(self, matrix: csr_matrix, absent_value: float, thread_count: int) -> None:
        super().__init__(matrix.shape[0], thread_count)
        csc = matrix.tocsc()
        self._csc_arrays = tuple(map(view_read_only, (csc.indptr, csc.indices, csc.data)))
        self._absent_value = absent_value

    def route_rows(self, splits: Array, category_bits: Array) -> Array:
        split_count = len(splits)
        self.reserve_leaves(split_count + 1)
        depths = np.zeros(2 * split_count + 1, np.int64)
        default_leaves = np.arange(-split_count, split_count + 1)  # A leaf is its own default.
        _fill_default_leaves(splits, category_bits, self._absent_value, depths, default_leaves)
        group_keys = depths[:split_count] << 32 | splits["feature"]
        split_order = np.argsort(group_keys)
        group_starts = np.flatnonzero(np.diff(group_keys[split_order], prepend=-1))
        group_offsets = np.append(group_starts, split_count)
        tree = (splits, category_bits, split_order, group_offsets, default_leaves)

        def route_range(start: int, stop: int) -> None:
            self.leaf_indices[start:stop] = default_leaves[0]
            active_splits = np.full(split_count + 1, -1)
            _scan_columns(start, stop, self._csc_arrays, *tree, active_splits, self.leaf_indices)

        map_row_ranges(route_range, self.row_count, self.thread_count)
        return self.leaf_indices
