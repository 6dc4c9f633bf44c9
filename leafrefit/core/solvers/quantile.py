"""Runs the quantile kernels: owns their buffers, and distributes them over threads and workers."""

from functools import reduce

import numpy as np

from ...utils.collective import Collective
from ...utils.jit import compiles_loops, get_python_function, view_read_only
from ...utils.parallel import is_single_task, map_row_ranges
from ...utils.validation import Array
from .quantile_kernels import (
    MAX_BUCKET_BITS,
    METHODS,
    SEARCH_STATE,
    FilterArguments,
    HistogramArguments,
    SelectionBuffers,
    build_histogram,
    filter_candidates,
    select_quantiles,
)

# Kernel arguments that give every row a margin of 0, and a weight of 1.
NO_MARGIN = np.empty(0)
UNIT_INTEGER_WEIGHTS = np.empty(0, np.int64)
# Bit length of the sum of the integer weights. It leaves room in int64 for rounding up.
_WEIGHT_SUM_BITS = 61


def quantize_weights(weight: Array, collective: Collective) -> Array:
    """Convert weights to int64 fixed point. Rounding up keeps positive weights positive."""
    weight_sum = collective.sum(np.array([weight.sum(dtype=np.float64)]))[0]
    exponent = int(_WEIGHT_SUM_BITS - np.frexp(weight_sum)[1])
    scaled: Array = np.multiply(weight, 2.0**exponent, dtype=np.float64)
    return np.ceil(scaled, out=scaled).astype(np.int64)


class QuantileSelector:
    """Selects quantiles over one set of rows, reusing its buffers for every tree."""

    def __init__(self, row_count: int, thread_count: int, collective: Collective) -> None:
        self._thread_count = thread_count
        self._collective = collective
        is_serial = collective.worker_count == 1 and is_single_task(row_count, thread_count)
        self.is_compiled = is_serial and compiles_loops()
        self._total_row_count = int(collective.sum_all(np.array([row_count])))
        self._cell_indices, self._candidates = np.empty((2, row_count), np.uint32)
        self._buffers_by_itemsize: dict[int, SelectionBuffers] = {}

    def get_buffers(self, leaf_indices: Array, leaf_count: int) -> SelectionBuffers:
        """Return the buffers for the dtype of `leaf_indices`, grown to `leaf_count` if needed."""
        buffers = self._buffers_by_itemsize.get(leaf_indices.itemsize)
        if buffers is not None and len(buffers.searches) >= leaf_count:
            return buffers
        capacity = 2 * leaf_count  # Doubling makes reallocation rare.
        # A leaf has at most two buckets per row, or else the minimum of 8.
        cell_count = min(capacity << MAX_BUCKET_BITS, 2 * self._total_row_count + 8 * capacity)
        cell_dtype = np.uint16 if leaf_indices.itemsize == 1 else np.uint32
        buffers = SelectionBuffers(
            total_row_count=self._total_row_count,
            cell_indices=self._cell_indices.view(cell_dtype),
            candidates=self._candidates,
            histogram=np.empty(cell_count, np.int64),
            cell_flags=np.empty(cell_count, np.uint8),
            extrema=np.empty(2 * capacity, np.int64),
            searches=np.zeros(capacity, SEARCH_STATE),
        )
        self._buffers_by_itemsize[leaf_indices.itemsize] = buffers
        return buffers

    def compute_quantiles(
        self,
        y: Array,
        margin: Array,
        leaf_indices: Array,
        leaf_count: int,
        integer_weight: Array | None,
        level: float | Array,
        method: str,
    ) -> Array:
        """Return each leaf's quantile of y - margin. `level` is a scalar or one per leaf."""
        weight = UNIT_INTEGER_WEIGHTS if integer_weight is None else integer_weight
        columns = (view_read_only(y), margin, leaf_indices, weight)
        levels = np.array(level, float, ndmin=1)
        buffers = self.get_buffers(leaf_indices, leaf_count)
        quantiles = np.empty(leaf_count)
        arguments = (columns, levels, METHODS.index(method), buffers, quantiles)
        if self.is_compiled:
            select_quantiles(*arguments, None)
        else:
            get_python_function(select_quantiles)(*arguments, self)
        return quantiles

    # The remaining methods implement ParallelExecutor.

    def compute_global_minimum(self, value: float) -> float:
        return float(-self._collective.max(np.array([-value]))[0])

    def build_histogram(
        self, candidate_count: int, arguments: HistogramArguments, histogram: Array
    ) -> None:
        def build_partial_histogram(start: int, stop: int) -> Array:
            partial_histogram = np.empty_like(histogram)
            build_histogram(start, stop, *arguments, partial_histogram)
            return partial_histogram

        parts = map_row_ranges(build_partial_histogram, candidate_count, self._thread_count)
        histogram[:] = self._collective.sum(reduce(np.add, parts))

    def filter_candidates(
        self, candidate_count: int, arguments: FilterArguments, extrema: Array, candidates: Array
    ) -> int:
        def filter_range(start: int, stop: int) -> tuple[Array, Array]:
            range_extrema = extrema.copy()
            new_stop = filter_candidates(start, stop, *arguments, range_extrema, candidates)
            return range_extrema, candidates[start:new_stop]

        results = map_row_ranges(filter_range, candidate_count, self._thread_count)
        extrema_parts, candidate_parts = zip(*results, strict=True)
        extrema[:] = self._collective.max(reduce(np.maximum, extrema_parts))
        remaining = np.concatenate(candidate_parts)
        candidates[: len(remaining)] = remaining
        return len(remaining)
