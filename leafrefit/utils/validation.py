"""Validation and conversion of per-row inputs: targets, weights, margins and `loss_data`."""

from collections.abc import Container, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from .collective import LOCAL_COLLECTIVE, Collective
from .collective import Array as Array

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

type FeatureMatrix = Array | csr_matrix  # Shaped (rows, features), with categories as codes.
type Columns = dict[str, Array]

# Maximum magnitude of an input value, because the engines store targets and leaves as float32.
FLOAT32_MAX = float(np.finfo(np.float32).max)
# The methods that copy to host memory in cuDF, CuPy, Numba and PyTorch, in that order.
_HOST_COPY_METHODS = ("to_pandas", "get", "copy_to_host", "cpu")


def copy_to_host(values: object) -> Any:
    """Return a host copy of an array in GPU memory, and any other value unchanged."""
    if not hasattr(values, "__cuda_array_interface__"):
        return values
    for method_name in _HOST_COPY_METHODS:
        if hasattr(values, method_name):
            return getattr(values, method_name)()
    raise TypeError(
        f"an array in GPU memory must have one of the methods {_HOST_COPY_METHODS}; got "
        f"{type(values).__name__}. Copy it to host memory"
    )


def as_numbers(values: object, name: str, row_count: int | None = None) -> Array:
    """Return finite floats shaped (rows,) or (rows, columns). One column becomes a vector."""
    values = copy_to_host(values)
    try:
        array = np.asarray(values)
        if array.dtype.kind in "cmM":
            raise TypeError(f"got dtype {array.dtype}")
        if array.dtype != np.float32:
            array = array.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold real numbers, none missing: {error}") from error
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim not in (1, 2):
        raise ValueError(f"{name} must have one entry per row; got shape {array.shape}")
    if row_count is not None and len(array) != row_count:
        raise ValueError(f"{name} has {len(array)} rows; expected {row_count}")
    if array.size and not (array.min() >= -FLOAT32_MAX and array.max() <= FLOAT32_MAX):
        non_finite_count = np.count_nonzero(~np.isfinite(array))
        if non_finite_count:
            raise ValueError(
                f"{name} contains NaN or infinite values ({non_finite_count} of {array.size}); "
                "expected finite values"
            )
        raise ValueError(
            f"{name} must be within the float32 range (3.4e38); got a magnitude of "
            f"{np.abs(array).max():.3g}: rescale it"
        )
    return array


def as_weights(values: object, row_count: int) -> Array | None:
    """Return one non-negative weight per row, or None if `values` is None."""
    if values is None:
        return None
    weight = as_numbers(values, "sample_weight", row_count)
    if weight.ndim != 1:
        raise ValueError(f"sample_weight must be one number per row; got shape {weight.shape}")
    if row_count and weight.min() < 0:
        raise ValueError(f"sample_weight must be non-negative; got {weight.min():g}")
    return weight


def as_columns(loss_data: Any, expected_columns: Mapping[str, bool], row_count: int) -> Columns:
    """Return the columns of `loss_data` that a loss reads.

    `expected_columns` maps each column name to whether the loss requires it.
    """
    if not expected_columns and (loss_data is None or not len(loss_data)):
        return {}
    available_names = _get_column_names(loss_data)
    if isinstance(loss_data, np.ndarray | list) and available_names is loss_data:
        raise TypeError(
            f"loss_data must be a table or a mapping with the columns {list(expected_columns)}; "
            f"got {type(loss_data).__name__}"
        )
    columns = {}
    for name, is_required in expected_columns.items():
        if available_names is not None and name in available_names:
            columns[name] = _convert_loss_column(loss_data[name], name, row_count)
        elif is_required:
            raise ValueError(f"the loss reads the column {name!r} of loss_data, which is missing")
    if not columns and loss_data is not None and len(loss_data):
        raise ValueError(
            "loss_data must be None, because the loss reads no column of it; got a non-empty "
            f"{type(loss_data).__name__}. Omit it, or use Newsvendor()"
        )
    return columns


def _get_column_names(table: Any) -> Container[str] | None:
    """Return the column names of a data frame or structured array, or else `table` itself."""
    names = getattr(table, "column_names", getattr(table, "columns", table))
    field_names = getattr(getattr(names, "dtype", None), "names", None)
    column_names: Container[str] | None = field_names or names
    return column_names


def _convert_loss_column(values: object, name: str, row_count: int) -> Array:
    """Return a validated column. Booleans and integers keep their dtype; the rest is float64."""
    column = np.asarray(copy_to_host(values))
    if column.ndim == 0:
        column = np.full(row_count, column)
    numbers = as_numbers(column, f"column {name!r} of loss_data", row_count)
    if column.dtype.kind in "bi" and column.shape == numbers.shape:
        return column
    return numbers.astype(np.float64, copy=False)


def take_columns(columns: Columns, row_indices: Array | slice) -> Columns:
    """Return every column restricted to `row_indices`."""
    return {name: column[row_indices] for name, column in columns.items()}


def normalize_weights(weight: Array, collective: Collective = LOCAL_COLLECTIVE) -> Array:
    """Return the weights, rescaled so that their mean over all workers is 1."""
    total_weight, row_count = collective.sum(np.array([weight.sum(dtype=np.float64), len(weight)]))
    if total_weight == 0:
        raise ValueError("sample_weight is zero for all rows; expected a positive sum")
    return weight / float(total_weight / row_count)


def broadcast_to_outputs(values: Array, output_count: int, name: str) -> Array:
    """Return a view shaped (outputs, rows). A vector is broadcast to every output."""
    if values.ndim == 1:
        return np.broadcast_to(values, (output_count, len(values)))
    if values.shape[1] != output_count:
        raise ValueError(
            f"{name} has {values.shape[1]} columns; expected {output_count}, one per model output"
        )
    return values.T
