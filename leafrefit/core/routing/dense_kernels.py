"""Kernels that route a dense matrix in two phases.

First, bin codes advance each row until it reaches a leaf, or a split that is ambiguous for its bin.
Small trees use `_sweep_splits` for this, and large ones a transition table. Then
`traverse_by_value` finishes the remaining rows with their raw values.
"""

from typing import NamedTuple

import numpy as np

from ...utils.jit import inlined, kernel
from ...utils.validation import Array
from .bins import CODE_COUNT, MISSING_CODE, Bins
from .split_decision import select_child

# Maximum split count of a swept tree, whose node indices must fit in uint8.
MAX_SWEEP_SPLIT_COUNT = 127
# Row count per block of table lookups. A block stays in the L1 cache across all depths.
_TABLE_BLOCK_SIZE = 2048


class DenseInputs(NamedTuple):
    """A matrix with its bins, and one thread's buffers."""

    matrix: tuple[Array, np.uint64, np.uint64]  # Flat values, row stride and column stride.
    bins: Bins
    # Two entries per split. Numeric: the highest code that does not go to the second child, and
    # whether that code is ambiguous. Categorical: the first ambiguous code, and a bit mask of the
    # codes that go to the first child.
    split_codes: Array
    block_nodes: Array  # The node index of each row of a block.
    pending_rows: Array  # The rows of a block that have not reached a leaf.


@kernel
def _sweep_splits(
    start: int,
    stop: int,
    splits: Array,
    category_bits: Array,
    bins: Bins,
    split_codes: Array,
    block_nodes: Array,
    node_indices: Array,
) -> None:
    """Apply each split, parents first, to a whole block of rows, in loops that LLVM vectorises."""
    codes, feature_columns, edges, minima, maxima = bins
    # Convert each split to a rule on bin codes.
    for index in range(len(splits)):
        split = splits[index]
        threshold = split.threshold
        column = feature_columns[split.feature]
        cutoff = 0
        if column < 0:
            continue
        if split.is_categorical:
            mask = np.int64(split.missing_goes_first) << 31  # MISSING_CODE & 31 is 31.
            while cutoff < 31 and not minima[column, cutoff] < maxima[column, cutoff]:
                category_child = select_child(split, category_bits, minima[column, cutoff])
                mask |= (category_child == split.children[0]) << cutoff
                cutoff += 1
            split_codes[index, 0] = cutoff
            split_codes[index, 1] = mask
            continue
        for shift in range(8):  # Binary search for the bin that contains the threshold.
            step = 128 >> shift
            cutoff += step * (edges[column, cutoff + step - 1] < threshold)
        is_ambiguous = maxima[column, cutoff] > threshold
        if cutoff > 0 and is_ambiguous and minima[column, cutoff] > threshold:
            cutoff -= 1
            is_ambiguous = False
        split_codes[index, 0] = cutoff
        split_codes[index, 1] = is_ambiguous

    for block_start in range(start, stop, len(block_nodes)):
        rows = range(np.uint64(min(len(block_nodes), stop - block_start)))
        for row in rows:
            block_nodes[row] = 0
        for index in range(len(splits)):
            split = splits[index]
            column = feature_columns[split.feature]
            if column < 0:
                continue
            # Adding 1 wraps MISSING_CODE to 0, which sends it to the first child.
            code_shift = np.uint8(split.missing_goes_first)
            cutoff_code = np.uint8(split_codes[index, 0])
            shifted_cutoff = np.uint8(cutoff_code + code_shift)
            parent = np.uint8(index)
            first = np.uint8(split.children[0])
            second = np.uint8(split.children[1])
            block_codes = codes[column, block_start:]
            if split.is_categorical:
                first_child_mask = split_codes[index, 1]
                for row in rows:
                    code = block_codes[row]
                    node = block_nodes[row]
                    bit = np.uint32(np.uint32(1) << np.uint32(code & np.uint8(31)))
                    child = first if np.uint32(first_child_mask & bit) else second
                    is_decided = (code < cutoff_code) | (code == np.uint8(MISSING_CODE))
                    block_nodes[row] = child if (node == parent) & is_decided else node
            elif split_codes[index, 1]:  # Rows with the ambiguous code stay at the parent.
                for row in rows:
                    code = block_codes[row]
                    node = block_nodes[row]
                    child = second if np.uint8(code + code_shift) > shifted_cutoff else first
                    block_nodes[row] = child if (node == parent) & (code != cutoff_code) else node
            else:
                for row in rows:
                    code = block_codes[row]
                    node = block_nodes[row]
                    child = second if np.uint8(code + code_shift) > shifted_cutoff else first
                    block_nodes[row] = child if node == parent else node
        block_result = node_indices[block_start:]
        for row in rows:
            block_result[row] = block_nodes[row]


@kernel
def fill_transition_table(
    splits: Array,
    category_bits: Array,
    bins: Bins,
    table: Array,
    code_offsets: Array,
    depths: Array,
) -> None:
    """Set `table[split, code]` to the child for each unambiguous code.

    Also fill each node's depth, and the offset of each split's column in the flattened codes.
    """
    codes, feature_columns, _, minima, maxima = bins
    for index in range(len(splits)):
        split = splits[index]
        depths[split.children[0]] = depths[split.children[1]] = depths[index] + 1
        column = feature_columns[split.feature]
        if column >= 0:
            code_offsets[index] = column * codes.shape[1]
            table[index, MISSING_CODE] = select_child(split, category_bits, np.nan)
            for code in range(MISSING_CODE):
                low = minima[column, code]
                high = maxima[column, code]
                overlaps_missing = low <= split.zero_threshold and high >= -split.zero_threshold
                may_be_missing = overlaps_missing and split.zero_threshold > 0
                uses_threshold = not split.is_categorical and not may_be_missing
                if low == high or (uses_threshold and not low <= split.threshold < high):
                    table[index, code] = select_child(split, category_bits, low)


@kernel
def traverse_by_table(
    start: int,
    stop: int,
    flat_codes: Array,
    flat_table: Array,
    code_offsets: Array,
    max_depth: int,
    node_indices: Array,
) -> None:
    """Apply `max_depth` transitions from the root. Leaves and ambiguous codes map to themselves."""
    for block_start in range(start, stop, _TABLE_BLOCK_SIZE):
        rows = range(np.uint64(block_start), np.uint64(min(block_start + _TABLE_BLOCK_SIZE, stop)))
        for row in rows:
            node_indices[row] = 0
        for _ in range(max_depth):
            for row in rows:
                node = np.uint64(node_indices[row])
                code = flat_codes[code_offsets[node] + row]
                node_indices[row] = flat_table[node * np.uint64(CODE_COUNT) + code]


@kernel
def traverse_by_value(
    start: int,
    stop: int,
    matrix: tuple[Array, np.uint64, np.uint64],
    splits: Array,
    category_bits: Array,
    pending_rows: Array,
    node_indices: Array,
) -> None:
    """Replace each row's node index with its leaf index.

    All rows of a block descend one depth at a time, so that their memory loads overlap.
    """
    flat_values, row_stride, column_stride = matrix
    split_count = node_indices.dtype.type(len(splits))
    for block_start in range(start, stop, len(pending_rows)):
        rows = range(np.uint64(block_start), np.uint64(min(block_start + len(pending_rows), stop)))
        min_node = split_count
        for row in rows:
            min_node = node_indices[row] if node_indices[row] < min_node else min_node
        pending_count = np.uint64(0)
        if min_node < split_count:
            for row in rows:
                pending_rows[pending_count] = row
                pending_count += np.uint64(node_indices[row] < split_count)
        while pending_count > 0:
            for position in range(pending_count):
                pending_row = np.uint64(pending_rows[position])
                split = splits[node_indices[pending_row]]
                value = flat_values[pending_row * row_stride + split.feature * column_stride]
                node_indices[pending_row] = select_child(split, category_bits, np.float64(value))
            previous_count = pending_count
            pending_count = np.uint64(0)
            for position in range(previous_count):
                pending_row = np.uint64(pending_rows[position])
                pending_rows[pending_count] = pending_row
                pending_count += np.uint64(node_indices[pending_row] < split_count)
        for row in rows:
            node_indices[row] -= split_count


@kernel
def supports_sweep(splits: Array, bins: Bins, max_split_count: int) -> bool:
    """Return whether `_sweep_splits` applies. `max_split_count` is that of the largest tree."""
    is_supported = len(bins.codes) > 0 and max_split_count <= MAX_SWEEP_SPLIT_COUNT
    for index in range(len(splits)):
        is_supported &= (splits[index].zero_threshold <= 0) & (splits[index].bits_words <= 1)
    return is_supported


@inlined
def route_row_range(
    start: int,
    stop: int,
    inputs: DenseInputs,
    splits: Array,
    category_bits: Array,
    leaf_indices: Array,
) -> None:
    """Fill `leaf_indices[start:stop]` for one tree."""
    matrix, bins, split_codes, block_nodes, pending_rows = inputs
    if supports_sweep(splits, bins, len(splits)):
        _sweep_splits(
            start, stop, splits, category_bits, bins, split_codes, block_nodes, leaf_indices
        )
    else:
        for row in range(start, stop):
            leaf_indices[row] = 0
    traverse_by_value(start, stop, matrix, splits, category_bits, pending_rows, leaf_indices)
