"""Converts feature names, categories and values to the form that LightGBM uses."""

import re

import numpy as np

from ..utils.dataframes import Table
from ..utils.matrices import as_matrix, replace_missing_marker
from ..utils.validation import Array, FeatureMatrix

# LightGBM's `pandas_categorical`: the categories of each categorical column, in order of code.
type CategoryLists = list[list[object]]

# The last entry of a `pandas_categorical` whose categories were converted to text. LightGBM would
# match none of them; with this extra entry it rejects a table instead. Model files store it.
_TEXT_CATEGORIES_MARKER: list[object] = ["categories are listed as text: use leafrefit.predict"]


def sanitize_name(name: str) -> str:
    """Replace spaces, as LightGBM does, and JSON's punctuation, which it rejects."""
    return re.sub(r'[][{}":, \n]', "_", name)


def get_explicit_names(names: list[str]) -> list[str] | None:
    """Return `names`, or None if they are LightGBM's default names."""
    default_names = [f"Column_{index}" for index in range(len(names))]
    return None if names == default_names else names


def encode_table(table: Table, categories: dict[int, list[object]]) -> Array:
    """Return the table as a matrix with category codes, in float32 where that is exact."""
    dtype = np.float32 if table.fits_float32() else np.float64
    matrix: Array = table.to_matrix(categories, dtype)
    return matrix


def create_feature_matrix(
    X: object,
    feature_names: list[str] | None,
    feature_count: int,
    category_lists: CategoryLists | None,
    missing: float | None = None,
) -> FeatureMatrix:
    """Convert any input of `predict` for a model whose `pandas_categorical` is `category_lists`."""
    categories: dict[int, list[object]] = {}
    if table := Table.from_input(X):
        table.select_columns(feature_names, sanitize_name)
        categories = _match_categories(table, category_lists)
        X = encode_table(table, categories)
    matrix = as_matrix(X, feature_count, keep_float64=True)
    return replace_missing_marker(matrix, missing, categories)


def _match_categories(
    table: Table, category_lists: CategoryLists | None
) -> dict[int, list[object]]:
    """Return the model's categories by column index, or the table's if the model has none."""
    categories = table.find_categories()
    if category_lists is None:
        text_columns = [table.names[index] for index in categories if table.is_text(index)]
        if text_columns:
            raise ValueError(
                "X must hold numbers, since the model does not list its categories; "
                f"columns {text_columns} hold text"
            )
        return categories
    if category_lists and category_lists[-1] == _TEXT_CATEGORIES_MARKER:
        category_lists = category_lists[:-1]
    if len(category_lists) != len(categories):
        raise ValueError(
            f"X has {len(categories)} categorical or text columns, but the model was trained "
            f"on {len(category_lists)}"
        )
    return dict(zip(categories, category_lists, strict=True))


def serialize_categories(category_lists: CategoryLists) -> CategoryLists:
    """Convert the categories that JSON cannot hold, such as intervals and dates, to text."""
    if all(_is_json_scalar(category) for column in category_lists for category in column):
        return category_lists
    converted = [
        [category if _is_json_scalar(category) else str(category) for category in column]
        for column in category_lists
    ]
    return [*converted, _TEXT_CATEGORIES_MARKER]


def _is_json_scalar(value: object) -> bool:
    return isinstance(value, str | int | float)
