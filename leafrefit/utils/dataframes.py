"""Conversion of data frames and label columns to numeric arrays."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from .validation import Array, copy_to_host

if TYPE_CHECKING:
    from narwhals.stable.v2 import Series

    type Column = Series[Any]

# Maximum number of column names in an error message, which keeps it short for a wide table.
_MAX_REPORTED_NAMES = 10


def sanitize_names(names: list[str] | None, sanitize: Callable[[str], str]) -> list[str] | None:
    """Return the sanitised feature names, or None unless they are non-empty and unique."""
    sanitized_names = [sanitize(name) for name in names or []]
    is_unique = len(set(sanitized_names)) == len(sanitized_names)
    return sanitized_names if sanitized_names and all(sanitized_names) and is_unique else None


def encode_labels(labels: object, name: str, row_count: int) -> tuple[list[Any], Array]:
    """Return the sorted unique labels of a column, and each row's index into them."""
    labels = copy_to_host(labels)
    column = np.asarray(labels)
    if column.shape != (row_count,):
        raise ValueError(
            f"{name} must be one label for each of {row_count} rows; got shape {column.shape}"
        )
    # The codes of a pandas categorical define its sort order, and are -1 for a missing label.
    category_codes = getattr(getattr(labels, "cat", labels), "codes", None)
    keys = column if category_codes is None else np.asarray(category_codes)
    try:
        unique_keys, first_indices, codes = np.unique(keys, return_index=True, return_inverse=True)
        is_missing = unique_keys != unique_keys if category_codes is None else unique_keys < 0
        is_valid = not is_missing.any()
    except TypeError:
        is_valid = False
    if not is_valid:
        raise ValueError(
            f"{name} must hold labels of one type; got missing labels, or labels of several types"
        )
    unique_labels = column[first_indices]
    if column.dtype.kind in "mM":  # `tolist` would convert nanosecond times to integers.
        return list(unique_labels), codes
    return unique_labels.tolist(), codes


class Table:
    """A pandas, Polars or PyArrow table."""

    def __init__(self, frame: Any) -> None:
        import narwhals.stable.v2 as narwhals

        self._narwhals = narwhals
        columns = narwhals.from_native(frame, eager_only=True).iter_columns()
        self._columns: list[Column] = list(columns)
        self.row_count = len(frame)

    @classmethod
    def from_input(cls, data: object) -> Table | None:
        """Return a `Table` if `data` is a data frame, and None otherwise."""
        return cls(data) if hasattr(data, "columns") and not isinstance(data, np.ndarray) else None

    @property
    def names(self) -> list[str]:
        """The column names as strings."""
        return [_format_column_name(column.name) for column in self._columns]

    def select_columns(
        self, names: Sequence[str] | None, sanitize: Callable[[str], str] = str
    ) -> None:
        """Keep the columns in `names`, in that order. `sanitize` is the engine's name mapping."""
        if names is None or self.names == names:
            return
        column_by_name = dict(zip(map(sanitize, self.names), self._columns, strict=True))
        missing_names = [name for name in names if name not in column_by_name]
        if missing_names:
            raise ValueError(
                "X lacks columns that the model was trained on: "
                f"{missing_names[:_MAX_REPORTED_NAMES]}"
            )
        self._columns = [column_by_name[name] for name in names]

    def find_categories(self) -> dict[int, list[Any]]:
        """Return the categories of each categorical or text column, in code order, by index."""
        narwhals = self._narwhals
        categories = {}
        for index, column in enumerate(self._columns):
            is_polars = column.implementation.is_polars()
            # Polars shares one category list between all the Categorical columns of a process.
            has_global_categories = is_polars and column.dtype == narwhals.Categorical
            if column.dtype == narwhals.String or has_global_categories:
                unique_values = column.drop_nulls().unique()
                categories[index] = unique_values.cast(narwhals.String).sort().to_list()
            elif is_polars and column.dtype == narwhals.Enum:
                categories[index] = list(column.to_native().dtype.categories)
            elif column.dtype in (narwhals.Categorical, narwhals.Enum):
                categories[index] = column.cat.get_categories().to_list()
        return categories

    def is_text(self, index: int) -> bool:
        """Return whether the column at `index` has a string dtype."""
        return bool(self._columns[index].dtype == self._narwhals.String)

    def to_matrix(
        self,
        categories: Mapping[int, Sequence[object]],
        dtype: DTypeLike,
        unseen_code: float = np.nan,
    ) -> Array:
        """Return the values, with each category replaced by its index in `categories`."""
        matrix = np.empty((self.row_count, len(self._columns)), dtype, order="F")
        with np.errstate(over="ignore"):
            for index, column in enumerate(self._columns):
                if index in categories:
                    matrix[:, index] = self._encode_column(column, categories[index], unseen_code)
                else:
                    matrix[:, index] = self._convert_numeric_column(column)
        return matrix

    def fits_float32(self) -> bool:
        """Return whether no column has a dtype that loses precision in float32."""
        narwhals = self._narwhals
        integer_dtypes = (narwhals.Int32, narwhals.Int64, narwhals.UInt32, narwhals.UInt64)
        wide_dtypes = (narwhals.Float64, narwhals.Object, *integer_dtypes)
        return not any(column.dtype in wide_dtypes for column in self._columns)

    def _convert_numeric_column(self, column: Column) -> Array | float:
        """Return the column as float64, or a scalar NaN if it is non-numeric and entirely null."""
        narwhals = self._narwhals
        convertible_dtypes = (narwhals.Boolean, narwhals.Object, narwhals.Unknown)
        if column.dtype.is_numeric() or column.dtype in convertible_dtypes:
            try:
                if column.implementation.is_pandas():
                    series = column.to_native()
                    return np.asarray(series.to_numpy(dtype=np.float64, na_value=np.nan))
                return column.cast(narwhals.Float64).to_numpy()
            except (TypeError, ValueError) as error:
                raise ValueError(f"column {column.name!r} is not numeric: {error}") from error
        if column.null_count() == len(column):  # pandas infers no dtype for a column of None.
            return np.nan
        raise ValueError(f"column {column.name!r} must hold numbers; got dtype {column.dtype}")

    def _encode_column(
        self, column: Column, categories: Sequence[object], unseen_code: float
    ) -> Array:
        """Return each row's index in `categories`, `unseen_code` if absent, or NaN if null."""
        labels, label_indices = self._factorize_column(column)
        # Labels also match by their string form, since a model file stores only text and numbers.
        code_by_label: dict[object, float] = {
            str(category): code for code, category in enumerate(categories)
        }
        code_by_label |= {category: code for code, category in enumerate(categories)}
        codes = [
            code_by_label.get(label, code_by_label.get(str(label), unseen_code)) for label in labels
        ]
        return np.asarray(np.array([*codes, np.nan])[label_indices])

    def _factorize_column(self, column: Column) -> tuple[list[object], Array]:
        """Return the unique labels, and each row's index into them, which is -1 for null."""
        narwhals = self._narwhals
        if column.implementation.is_pandas():
            categorical = column.to_native().astype("category").cat
            return list(categorical.categories), categorical.codes.to_numpy()
        if column.dtype in (narwhals.Categorical, narwhals.Enum):
            if column.implementation.is_polars():
                column = column.cast(narwhals.String)
            else:
                column = column.cast(column.cat.get_categories().dtype)
        non_null_values = column.drop_nulls()
        labels = non_null_values.unique().to_list()
        label_indices = np.full(len(column), -1)
        if labels:
            non_null_indices = non_null_values.replace_strict(
                labels, range(len(labels)), return_dtype=narwhals.Int64
            )
            label_indices[~column.is_null().to_numpy()] = non_null_indices.to_numpy()
        return labels, label_indices


def _format_column_name(name: object) -> str:
    """Return a column name as a string. The levels of a pandas MultiIndex are joined by spaces."""
    return " ".join(map(str, name)) if isinstance(name, tuple) else str(name)
