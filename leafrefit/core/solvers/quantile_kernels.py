"""Computes every leaf's weighted quantile at once, by histogram selection instead of sorting.

A pass sums the weight per cell, which is a (leaf, bucket) pair. It finds the cells that contain
the leaf's two target ranks, and keeps only their rows as candidates for the next pass. Weights
are integers, so they add exactly across threads and workers, in any order.

The values are y - margin. A key is a value's bit pattern, transformed to sort as the value does.
"""

from typing import NamedTuple, Protocol

import numpy as np

from ...utils.jit import kernel
from ...utils.validation import Array

type RowColumns = tuple[Array, Array, Array, Array]  # y, margin, leaf indices, integer weights.
type Flag = bool | np.bool_
# The arguments of the two row passes, between the row range and the output arrays.
type HistogramArguments = tuple[Flag, Array, RowColumns, float, Array, int, Array]
type FilterArguments = tuple[Flag, RowColumns, Array, Array]

# NumPy's names of the quantile definitions. Kernels take an index into this tuple.
METHODS = ("averaged_inverted_cdf", "inverted_cdf", "weibull", "linear")
_INVERTED_CDF = METHODS.index("inverted_cdf")
_WEIBULL = METHODS.index("weibull")  # This method and the next interpolate.
# Maximum log2 of the bucket count per leaf. The cells of a uint8 leaf index then fit in uint16.
MAX_BUCKET_BITS = 7
_MAGNITUDE_MASK = 2**63 - 1  # All bits of a float64 except its sign.
_MIN_KEY = -(2**63)  # The initial value of a running maximum of keys.
# Bit flags of the cells that contain a leaf's lower and upper rank.
_HAS_LOWER_RANK = 1
_HAS_UPPER_RANK = 2
# Relative distance of a cumulative weight from its target that is a tie: float32's precision.
_TIE_TOLERANCE = 1e-7
# Row count per histogram block. A block's cell indices stay in the L1 cache.
_HISTOGRAM_BLOCK_SIZE = 2048

# The state of the search in one leaf.
SEARCH_STATE = np.dtype(
    [
        # The cumulative weights to find among the candidate rows, or 0 once found.
        ("lower_rank", "i8"),
        ("upper_rank", "i8"),
        ("total_weight", "i8"),
        ("fraction", "f8"),  # quantile = lower value + fraction × width.
        ("width", "f8"),  # Upper value - lower value, once both are found.
        ("min_key", "i8"),
        ("shift", "u8"),  # A bucket spans 2 ** shift keys.
    ]
)


class SelectionBuffers(NamedTuple):
    total_row_count: int  # Over all workers.
    # One entry per row.
    cell_indices: Array
    candidates: Array
    # One entry per cell of the largest tree.
    histogram: Array
    cell_flags: Array
    # Two entries per leaf: the maximum key in the lower rank's cell, and the complement of the
    # minimum key in the upper rank's cell. The complement makes both of them maxima.
    extrema: Array
    searches: Array  # One SEARCH_STATE per leaf.


class ParallelExecutor(Protocol):
    """Distributes the row passes of `select_quantiles` over threads and workers."""

    def compute_global_minimum(self, value: float) -> float: ...

    def build_histogram(
        self, candidate_count: int, arguments: HistogramArguments, histogram: Array
    ) -> None: ...

    def filter_candidates(
        self, candidate_count: int, arguments: FilterArguments, extrema: Array, candidates: Array
    ) -> int: ...


@kernel
def _flip_negative_bits(bits: np.int64) -> np.int64:
    """Convert a float's bit pattern to its key. The function is its own inverse."""
    return bits ^ ((bits >> 63) & _MAGNITUDE_MASK)


@kernel
def _estimate_inverse_range(y: Array, margin: Array) -> float:
    """Return 1 / the value range of the first pass's buckets. It affects only the speed."""
    root_sum = 0.0  # Square roots limit the influence of outliers.
    sample_count = 0
    for row in range(0, len(y), len(y) // 128 + 1):
        root_sum += np.sqrt(abs(y[row] - (margin[row] if len(margin) else 0.0)))
        sample_count += 1
    return 1 / (6 * (root_sum / (sample_count + 1e-9)) ** 2 + 1e-290)


@kernel
def build_histogram(
    start: int,
    stop: int,
    is_first_pass: Flag,
    candidates: Array,
    columns: RowColumns,
    buckets_per_unit: float,
    searches: Array,
    bucket_bits: int,
    cell_indices: Array,
    histogram: Array,
) -> None:
    """Assign each candidate to a cell, and sum the weights per cell.

    The first pass has uniform buckets of values around zero, with a boundary at zero, where ties
    are frequent. Later passes have uniform buckets of keys, which bounds the number of passes.
    """
    y, margin, leaf_indices, weight = columns
    for cell in range(len(histogram)):
        histogram[cell] = 0
    zero_bucket = float(1 << (bucket_bits - 1))
    max_bucket = float((1 << bucket_bits) - 2)
    for block_start in range(start, stop, _HISTOGRAM_BLOCK_SIZE):
        block_stop = block_start + _HISTOGRAM_BLOCK_SIZE
        block_stop = block_stop if block_stop < stop else stop
        positions = range(np.uint64(block_start), np.uint64(block_stop))
        if not is_first_pass:
            for position in positions:
                row = candidates[position]
                value = np.float64(y[row] - (margin[row] if len(margin) else 0.0))
                search = searches[leaf_indices[row]]
                key_offset = np.uint64(_flip_negative_bits(value.view(np.int64)) - search.min_key)
                key_bucket = np.int64(key_offset >> search.shift)
                cell_indices[position] = (leaf_indices[row] << bucket_bits) + key_bucket
                histogram[cell_indices[position]] += weight[row] if len(weight) else 1
            continue
        # This loop is separate from the summation so that LLVM vectorises it.
        for position in positions:
            value = y[position] - (margin[position] if len(margin) else 0.0)
            bucket = value * buckets_per_unit + zero_bucket
            bucket = bucket if bucket > 0.0 else 0.0
            bucket = bucket if bucket < max_bucket else max_bucket
            first_cell = leaf_indices[position] << bucket_bits
            cell_indices[position] = first_cell + np.int32(bucket) + (value > 0.0)
        if len(weight):
            for position in positions:
                histogram[cell_indices[position]] += weight[position]
        else:
            for position in positions:
                histogram[cell_indices[position]] += 1


@kernel
def _set_target_ranks(
    histogram: Array, levels: Array, method_index: int, row_count: int, searches: Array
) -> None:
    """Set each leaf's total weight, its two ranks, and the interpolation fraction between them."""
    bucket_count = len(histogram) // len(searches)
    mean_weight = 0.0
    for leaf in range(len(searches)):
        total = 0
        for cell in range(np.uint64(leaf * bucket_count), np.uint64((leaf + 1) * bucket_count)):
            total += histogram[cell]
        searches[leaf].total_weight = total
        mean_weight += total / row_count
    max_tolerance = 1e-3 * mean_weight  # A tie must not span a whole row of a large leaf.
    for leaf in range(len(searches)):
        search = searches[leaf]
        level = levels[leaf % len(levels)]
        total = search.total_weight
        if method_index >= _WEIBULL:
            rank = level * (total + 1) if method_index == _WEIBULL else level * (total - 1) + 1
            lower = int(rank)
            upper = lower + 1
            search.fraction = rank - lower
        else:
            tolerance = _TIE_TOLERANCE * total
            tolerance = tolerance if tolerance < max_tolerance else max_tolerance
            lower = int(np.ceil(level * total - tolerance))
            upper = lower if method_index == _INVERTED_CDF else int(level * total + tolerance + 1)
            search.fraction = 0.5
        lower = lower if lower > 1 else 1
        upper = upper if upper > 1 else 1
        search.lower_rank = lower if lower < total else total
        search.upper_rank = upper if upper < total else total


@kernel
def _flag_rank_cells(histogram: Array, searches: Array, cell_flags: Array, extrema: Array) -> None:
    """Flag the cells of each leaf's two ranks, and make the ranks relative to the lower cell."""
    bucket_count = len(histogram) // len(searches)
    for cell in range(len(histogram)):
        cell_flags[cell] = 0
    for leaf in range(len(searches)):
        search = searches[leaf]
        extrema[2 * leaf] = extrema[2 * leaf + 1] = _MIN_KEY
        lower = search.lower_rank
        upper = search.upper_rank
        weight_below = 0
        cell_stop = (leaf + 1) * bucket_count * (lower > 0)  # The range is empty once found.
        for cell in range(np.uint64(leaf * bucket_count), np.uint64(cell_stop)):
            cumulative_weight = weight_below + histogram[cell]
            if weight_below < lower <= cumulative_weight:
                cell_flags[cell] = _HAS_LOWER_RANK
                search.lower_rank = lower - weight_below
                search.upper_rank = upper - weight_below
            if weight_below < upper <= cumulative_weight:
                cell_flags[cell] |= _HAS_UPPER_RANK
                break
            weight_below = cumulative_weight


@kernel
def filter_candidates(
    start: int,
    stop: int,
    is_first_pass: Flag,
    columns: RowColumns,
    cell_indices: Array,
    cell_flags: Array,
    extrema: Array,
    candidates: Array,
) -> int:
    """Compact `candidates[start:stop]` to the rows of flagged cells, and return the new stop.

    Also update `extrema` with the keys of those rows.
    """
    y, margin, leaf_indices, weight = columns
    # The first pass has no candidate list yet, so this branch-free loop creates one.
    candidate_stop = np.uint64(start if is_first_pass else stop)
    for position in range(candidate_stop, np.uint64(stop)):
        candidates[candidate_stop] = position
        candidate_stop += np.uint64(cell_flags[cell_indices[position]] != 0)
    new_stop = start
    for index in range(np.uint64(start), candidate_stop):
        row = candidates[index]
        flags = cell_flags[cell_indices[np.uint64(row) if is_first_pass else index]]
        if flags and (len(weight) == 0 or weight[row] > 0):
            value = np.float64(y[row] - (margin[row] if len(margin) else 0.0))
            key = _flip_negative_bits(value.view(np.int64))
            lower_index = np.uint64(2 * leaf_indices[row])
            upper_index = lower_index + np.uint64(1)
            if flags & _HAS_LOWER_RANK and key > extrema[lower_index]:
                extrema[lower_index] = key
            if flags & _HAS_UPPER_RANK and ~key > extrema[upper_index]:
                extrema[upper_index] = ~key
            candidates[new_stop] = row
            new_stop += 1
    return new_stop


@kernel
def _finish_pass(
    extrema: Array,
    searches: Array,
    bucket_bits: int,
    quantiles: Array,
    candidates: Array,
    leaf_indices: Array,
) -> int:
    """Write the quantiles of the leaves whose two values are known, and size the other buckets.

    Compact `candidates` to the unfinished leaves. Return their count, or -1 if all are finished.
    """
    has_unfinished = False
    for leaf in range(len(searches)):
        search = searches[leaf]
        max_lower_key = extrema[2 * leaf]
        min_upper_key = ~extrema[2 * leaf + 1]
        if search.lower_rank > 0 and max_lower_key <= min_upper_key:
            lower_value = np.int64(_flip_negative_bits(max_lower_key)).view(np.float64)
            upper_value = np.int64(_flip_negative_bits(min_upper_key)).view(np.float64)
            search.width = upper_value - lower_value
            quantiles[leaf] = lower_value + search.fraction * search.width
            search.lower_rank = search.upper_rank = 0
        elif search.lower_rank > 0:  # Both ranks are in one cell, which has several values.
            has_unfinished = True
            search.min_key = min_upper_key
            search.shift = 0
            key_range = np.uint64(max_lower_key - min_upper_key)
            while key_range >> search.shift >> np.uint64(bucket_bits):
                search.shift += np.uint64(1)
    count = np.uint64(0)
    for position in range(len(candidates) * has_unfinished):
        candidates[count] = candidates[position]
        count += np.uint64(searches[leaf_indices[candidates[position]]].lower_rank > 0)
    return int(np.int64(count)) if has_unfinished else -1


@kernel
def _choose_bucket_bits(rows_per_leaf: int) -> int:
    """Return log2 of the bucket count per leaf, for about one bucket per row."""
    bucket_bits = 3
    while bucket_bits < MAX_BUCKET_BITS and rows_per_leaf >> bucket_bits:
        bucket_bits += 1
    return bucket_bits


@kernel
def select_quantiles(
    columns: RowColumns,
    levels: Array,
    method_index: int,
    buffers: SelectionBuffers,
    quantiles: Array,
    executor: ParallelExecutor | None,
) -> None:
    """Fill `quantiles` with each leaf's quantile of y - margin, or NaN for zero total weight."""
    total_row_count, cell_indices, candidates, all_cells, cell_flags, extrema, searches = buffers
    y, margin, leaf_indices, _ = columns
    # A literal True would make numba compile each pass once per value.
    is_first_pass: Flag = np.bool_(True)
    leaf_count = len(quantiles)
    candidate_count = len(y)
    searches = searches[:leaf_count]
    bucket_bits = _choose_bucket_bits(total_row_count // leaf_count)
    buckets_per_unit = _estimate_inverse_range(y, margin) * (1 << bucket_bits)
    if executor is not None:
        buckets_per_unit = executor.compute_global_minimum(buckets_per_unit)
    for leaf in range(leaf_count):
        quantiles[leaf] = np.nan
    while candidate_count >= 0:
        histogram = all_cells[: leaf_count << bucket_bits]
        if executor is None:
            build_histogram(
                0,
                candidate_count,
                is_first_pass,
                candidates,
                columns,
                buckets_per_unit,
                searches,
                bucket_bits,
                cell_indices,
                histogram,
            )
        else:
            histogram_arguments = (
                is_first_pass,
                candidates,
                columns,
                buckets_per_unit,
                searches,
                bucket_bits,
                cell_indices,
            )
            executor.build_histogram(candidate_count, histogram_arguments, histogram)
        if is_first_pass:
            _set_target_ranks(histogram, levels, method_index, total_row_count, searches)
        _flag_rank_cells(histogram, searches, cell_flags, extrema)
        if executor is None:
            candidate_count = filter_candidates(
                0,
                candidate_count,
                is_first_pass,
                columns,
                cell_indices,
                cell_flags,
                extrema,
                candidates,
            )
        else:
            filter_arguments = (is_first_pass, columns, cell_indices, cell_flags)
            candidate_count = executor.filter_candidates(
                candidate_count, filter_arguments, extrema[: 2 * leaf_count], candidates
            )
        is_first_pass = np.bool_(False)
        # The first pass keeps about one row in 32.
        bucket_bits = _choose_bucket_bits(total_row_count // leaf_count // 32)
        candidate_count = _finish_pass(
            extrema, searches, bucket_bits, quantiles, candidates[:candidate_count], leaf_indices
        )


@kernel
def read_search_results(
    leaf_indices: Array, weight: Array, searches: Array, row_counts: Array, widths: Array
) -> None:
    """After `select_quantiles`, fill each leaf's positive-weight row count and interval width."""
    for leaf in range(len(row_counts)):
        row_counts[leaf] = 0 if len(weight) else searches[leaf].total_weight
        widths[leaf] = searches[leaf].width
    for row in range(len(weight)):
        row_counts[leaf_indices[row]] += weight[row] > 0
