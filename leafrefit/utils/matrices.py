"""Dense and sparse feature matrices, in the layout that kernels read."""

import sys
from collections.abc import Collection

import numpy as np

from .validation import Array, FeatureMatrix, copy_to_host


def is_sparse(data: object) -> bool:
    """Return whether `data` is a SciPy sparse matrix or array, without importing SciPy."""
    module = sys.modules.get("scipy.sparse")
    return module is not None and bool(module.issparse(data))


def replace_missing_marker(
    matrix: FeatureMatrix, marker: float | None, code_columns: Collection[int] = ()
) -> FeatureMatrix:
    """Return `matrix` with `marker` replaced by NaN, except in a dense matrix's `code_columns`."""
    if marker is None or np.isnan(marker):
        return matrix
    matrix = matrix.copy()
    values = np.asarray(matrix.data if is_sparse(matrix) else matrix)
    is_missing = values == values.dtype.type(marker)
    if code_columns:
        is_missing[:, list(code_columns)] = False
    values[is_missing] = np.nan
    return matrix


def as_matrix(data: object, feature_count: int | None, keep_float64: bool) -> FeatureMatrix:
    """Return a float array or CSR matrix. As in the engines, other dtypes become float32."""
    matrix = copy_to_host(data)
    if not is_sparse(matrix):
        matrix = _convert_to_real_array(matrix)
    if matrix.ndim != 2:
        raise ValueError(f"X must be shaped (rows, features); got shape {matrix.shape}")
    if feature_count is not None and matrix.shape[1] != feature_count:
        raise ValueError(f"X has {matrix.shape[1]} features, but the model has {feature_count}")
    dtype = np.float64 if keep_float64 and matrix.dtype == np.float64 else np.float32
    with np.errstate(over="ignore"):
        matrix = matrix.astype(dtype, copy=False)
    return _convert_to_canonical_csr(matrix) if is_sparse(matrix) else matrix


def _convert_to_real_array(data: object) -> Array:
    """Return `data` as a Boolean, integer or float array, with NaN for masked entries."""
    try:
        if isinstance(data, np.ma.MaskedArray):
            data = np.ma.filled(data.astype(np.float64), np.nan)
        array = np.asarray(data)
        if array.dtype.kind not in "biufO":
            raise TypeError(f"got dtype {array.dtype}")
        return array.astype(np.float32) if array.dtype.kind == "O" else array
    except (TypeError, ValueError) as error:
        raise ValueError(f"X must hold real numbers: {error}") from error


def _convert_to_canonical_csr(sparse_matrix: object) -> FeatureMatrix:
    """Return a CSR matrix with sorted indices and no duplicates. The input is not modified."""
    from scipy.sparse import csr_matrix

    matrix = csr_matrix(sparse_matrix)
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    return matrix


def get_column(matrix: FeatureMatrix, index: int, absent_value: float) -> Array:
    """Return one column as a dense array, with `absent_value` for unstored sparse entries."""
    if isinstance(matrix, np.ndarray):
        return np.asarray(matrix[:, index])
    entries = matrix[:, [index]].tocoo()
    column = np.full(matrix.shape[0], absent_value, matrix.dtype)
    column[entries.row] = entries.data
    return column
