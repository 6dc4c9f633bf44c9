"""Encodes dense features as uint8 bin codes, which decide most splits without the raw values."""

from typing import NamedTuple

import numpy as np

from ...utils.jit import kernel
from ...utils.parallel import map_row_ranges
from ...utils.validation import Array

CODE_COUNT = 256  # Number of values of a uint8.
MISSING_CODE = 255  # Bin code of NaN. It is the highest, so that adding 1 wraps it to 0.
_MAX_EDGE_COUNT = 254  # Edges per feature. They define 255 bins, leaving one code for NaN.
# Approximate row count from which edges are estimated: 16 rows per bin.
_SAMPLE_SIZE = 4096
# Cell count of the uniform grid over a feature's edges. Most cells then contain no edge.
_GRID_SIZE = 4096
# Row count per block when encoding. A block stays in the CPU cache across all columns.
_ENCODE_BLOCK_SIZE = 512


class Bins(NamedTuple):
    """Bin c of a column contains the values in (edges[c - 1], edges[c]]."""

    codes: Array  # Shaped (binned columns, rows).
    feature_columns: Array  # Each feature's column index, or -1 if it is not binned.
    edges: Array
    # The range of the values in each bin, which shows whether a threshold divides the bin.
    minima: Array
    maxima: Array


def compute_edges_from_splits(splits: Array, min_split_count: float) -> dict[int, Array]:
    """Return the most frequent thresholds of each feature with `min_split_count` splits or more."""
    # Contiguous copies are several times faster to index than the fields of a record array.
    features, is_categorical, all_thresholds = (
        splits[name].copy() for name in ("feature", "is_categorical", "threshold")
    )
    edges = {}
    for feature in np.flatnonzero(np.bincount(features) >= min_split_count).tolist():
        split_indices = np.flatnonzero(features == feature)
        if is_categorical[split_indices].any():
            edges[feature] = np.arange(_MAX_EDGE_COUNT, dtype=np.float64)
        else:
            thresholds, counts = np.unique(all_thresholds[split_indices], return_counts=True)
            edges[feature] = np.sort(thresholds[np.argsort(-counts)[:_MAX_EDGE_COUNT]])
    return edges


def compute_edges_from_sample(matrix: Array) -> dict[int, Array]:
    """Return edges for unknown thresholds, such that a bin has few rows or a single value."""
    sample = np.sort(matrix[:: max(1, len(matrix) // _SAMPLE_SIZE)], axis=0)
    return {
        feature: _compute_column_edges(column[np.isfinite(column)])
        for feature, column in enumerate(sample.T)
    }


def _compute_column_edges(sorted_values: Array) -> Array:
    distinct = np.unique(sorted_values)
    has_small_range = len(distinct) and distinct[-1] - _MAX_EDGE_COUNT < distinct[0]
    if has_small_range and not (distinct % 1).any():
        # One bin per integer, so that unsampled categories do not share a bin with sampled ones.
        return np.unique(distinct[0] + np.arange(_MAX_EDGE_COUNT))
    if len(distinct) <= _MAX_EDGE_COUNT:
        return distinct
    quantiles = sorted_values[np.arange(_MAX_EDGE_COUNT) * len(sorted_values) // _MAX_EDGE_COUNT]
    edges, counts = np.unique(quantiles, return_counts=True)
    # An edge just below a frequent value isolates that value in its own bin.
    return np.union1d(edges, np.nextafter(edges[counts > 1], -np.inf))


@kernel
def _encode_rows(
    start: int,
    stop: int,
    flat_values: Array,
    row_stride: int,
    column_offsets: Array,
    edges: Array,
    grids: Array,
    cell_offsets: Array,
    extrema: Array,
    codes: Array,
) -> None:
    """Fill `codes` and `extrema`: find each value's grid cell, then bisect that cell's edges."""
    for block_start in range(start, stop, _ENCODE_BLOCK_SIZE):
        for column in range(len(column_offsets)):
            origin = grids[column, 0]
            cells_per_unit = grids[column, 1]
            column_offset = column_offsets[column]
            column_edges = edges[column]
            first_edges = cell_offsets[column]
            column_extrema = extrema[column]
            for row in range(block_start, min(block_start + _ENCODE_BLOCK_SIZE, stop)):
                value = flat_values[np.uint64(row * row_stride + column_offset)]
                position = (value - origin) * cells_per_unit
                position = position if position > 0.0 else 0.0
                cell = np.uint32(position if position < _GRID_SIZE - 1.0 else _GRID_SIZE - 1.0)
                code = first_edges[cell]
                max_code = first_edges[np.uint32(cell + 1)]
                while code < max_code:
                    middle = np.uint8((code + max_code) >> 1)
                    if column_edges[middle] < value:
                        code = np.uint8(middle + 1)
                    else:
                        max_code = middle
                if value != value:
                    code = np.uint8(MISSING_CODE)
                if value < column_extrema[code, 0]:
                    column_extrema[code, 0] = value
                if value > column_extrema[code, 1]:
                    column_extrema[code, 1] = value
                codes[column, np.uint64(row)] = code


def create_bins(
    flat_values: Array,
    shape: tuple[int, ...],
    strides: tuple[int, int],
    edges_by_feature: dict[int, Array],
    thread_count: int,
) -> Bins:
    """Encode the features in `edges_by_feature`. `strides` are in elements of `flat_values`."""
    row_count, feature_count = shape
    row_stride, column_stride = strides
    features = np.array(list(edges_by_feature), dtype=np.int64)
    column_count = len(features)
    feature_columns = np.full(feature_count, -1, np.int64)
    feature_columns[features] = np.arange(column_count)

    edges = np.full((column_count, CODE_COUNT), np.inf)
    grids = np.empty((column_count, 2))  # Each column's origin and cells per unit.
    cell_offsets = np.empty((column_count, _GRID_SIZE + 1), np.uint8)  # Edge count below a cell.
    for column, feature_edges in enumerate(edges_by_feature.values()):
        column_edges = feature_edges.astype(np.float64)
        edges[column, : len(column_edges)] = column_edges
        finite = column_edges[np.abs(column_edges) < 1e38]  # Larger thresholds encode infinity.
        origin = finite[0] if len(finite) else 0.0
        span = finite[-1] - finite[0] if len(finite) else 1.0
        grids[column] = origin, (_GRID_SIZE - 1) / max(span, 1e-30)
        with np.errstate(over="ignore"):
            positions = (column_edges - origin) * grids[column, 1]
        cells = np.clip(positions, 0, _GRID_SIZE - 1).astype(np.int64)
        cell_offsets[column] = np.bincount(cells + 1, minlength=_GRID_SIZE + 1).cumsum()

    codes = np.empty((column_count, row_count), np.uint8)
    inputs = (flat_values, row_stride, features * column_stride, edges, grids, cell_offsets)

    def encode_row_range(start: int, stop: int) -> Array:
        extrema = np.tile([np.inf, -np.inf], (column_count, CODE_COUNT, 1))
        if column_count:
            _encode_rows(start, stop, *inputs, extrema, codes)
        return extrema

    extrema = np.array(map_row_ranges(encode_row_range, row_count, thread_count))
    minima = extrema[..., 0].min(axis=0)
    maxima = extrema[..., 1].max(axis=0)
    return Bins(codes, feature_columns, edges, minima, maxima)
