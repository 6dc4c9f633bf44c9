"""The router interface, and operations that index by each row's leaf."""

from abc import ABC, abstractmethod

import numpy as np

from ...utils.jit import kernel, view_read_only
from ...utils.parallel import map_row_ranges
from ...utils.validation import Array
from ..ensemble import MAX_LEAF_COUNT, TreeStructures
from .dense_kernels import DenseInputs

# Maximum leaf count for uint8 `leaf_indices`, which hold node indices (2 per leaf) during routing.
_MAX_UINT8_LEAF_COUNT = 128


class Router(ABC):
    """Routes the rows of one matrix. `leaf_indices` holds the result for the latest tree."""

    def __init__(self, row_count: int, thread_count: int) -> None:
        self.row_count = row_count
        self.thread_count = thread_count
        # uint8 suffices for most trees, and reduces the memory traffic of every later pass.
        self.leaf_indices: Array = np.zeros(row_count, np.uint8)

    def reserve_leaves(self, leaf_count: int) -> None:
        """Widen `leaf_indices`, if necessary, for trees of `leaf_count` leaves."""
        if leaf_count > MAX_LEAF_COUNT:
            raise ValueError(
                f"a tree's leaf count must be within the limit of {MAX_LEAF_COUNT}; "
                f"got {leaf_count}"
            )
        if leaf_count > _MAX_UINT8_LEAF_COUNT and self.leaf_indices.itemsize == 1:
            self.leaf_indices = np.zeros(self.row_count, np.uint32)

    def supports_compiled_loop(self, trees: TreeStructures) -> bool:
        """Return whether the kernel `route_row_range` routes `trees` as fast as `route_rows`."""
        return False

    def create_kernel_inputs(self) -> DenseInputs | None:
        """Create one thread's inputs for `route_row_range`, or None if it does not apply."""
        return None

    @abstractmethod
    def route_rows(self, splits: Array, category_bits: Array) -> Array:
        """Return each row's leaf index, in a buffer that the next call overwrites."""

    def add_leaf_values(self, totals: Array, values: Array) -> None:
        """Add to each row's total the value of its leaf in the latest tree."""
        add_leaf_values(totals, self.leaf_indices, values, self.thread_count)


@kernel
def add_leaf_values_in_range(
    start: int, stop: int, totals: Array, leaf_indices: Array, values: Array
) -> None:
    for row in range(np.uint64(start), np.uint64(stop)):
        totals[row] += values[leaf_indices[row]]


def add_leaf_values(
    totals: Array, leaf_indices: Array, values: Array, thread_count: int = 1
) -> None:
    """Compute `totals += values[leaf_indices]` without a temporary array."""
    values = np.ascontiguousarray(values, totals.dtype)
    map_row_ranges(
        add_leaf_values_in_range, len(leaf_indices), thread_count, totals, leaf_indices, values
    )


@kernel
def _gather_into(values: Array, indices: Array, result: Array) -> None:
    for position in range(len(indices)):
        result[position] = values[np.uint32(indices[position])]


def gather_values(values: Array, indices: Array) -> Array:
    """Return `values[indices]`, without NumPy's bounds check and conversion of the indices."""
    result = np.empty(len(indices), values.dtype)
    _gather_into(view_read_only(values), indices, result)
    return result
