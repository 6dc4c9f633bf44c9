"""Text columns whose values are all numbers, which the estimator reads as numbers."""

import re

import numpy as np

from ..utils.dataframes import Table
from ..utils.validation import Array

# A decimal number without a leading zero, since text such as "007" is an identifier.
_NUMBER_PATTERN = re.compile(r"[+-]?(?!0\d)(\d+\.?\d*|\.\d+)(e[+-]?\d+)?")
# Lower-case text that stands for a missing value in exported tables.
_MISSING_MARKERS = {"", "-", ".", "?", "na", "n/a", "nan", "<na>", "none", "null"}


def find_categories(table: Table) -> dict[int, list[object]]:
    """Return the categories of each categorical column, and each text column of non-numbers."""
    return {
        index: labels
        for index, labels in table.find_categories().items()
        if not (table.is_text(index) and _is_numeric(labels))
    }


def convert_table(table: Table, categories: dict[int, list[object]]) -> Array:
    """Return the table's matrix, in which text columns without `categories` are parsed."""
    indices = [
        index
        for index in range(len(table.names))
        if table.is_text(index) and index not in categories
    ]
    if not indices:
        return table.to_matrix(categories, np.float32 if table.fits_float32() else np.float64)
    labels = table.find_categories()
    matrix = table.to_matrix(categories | {index: labels[index] for index in indices}, np.float64)
    for index in indices:
        numbers = [_parse_number(text) for text in labels[index]]
        if None in numbers:
            raise ValueError(
                f"column {table.names[index]!r} must hold numbers, as in training; got "
                f"{labels[index][numbers.index(None)]!r}"
            )
        codes = np.nan_to_num(matrix[:, index], nan=-1).astype(np.intp)
        matrix[:, index] = np.array([*numbers, np.nan])[codes]
    return matrix


def _is_numeric(labels: list[str]) -> bool:
    numbers = [_parse_number(text) for text in labels]
    return None not in numbers and not np.isnan(np.array(numbers, np.float64)).all()


def _parse_number(text: str) -> float | None:
    """Return NaN for a marker of a missing value, and None for other text that is no number."""
    text = str(text).strip().lower()
    if text in _MISSING_MARKERS:
        return np.nan
    return float(text) if _NUMBER_PATTERN.fullmatch(text) else None
