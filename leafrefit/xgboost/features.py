"""Features as XGBoost routes them: float32, absent entries missing, categories as its codes."""

from collections.abc import Collection

import numpy as np
import xgboost

from ..utils.dataframes import Table
from ..utils.matrices import as_matrix, is_sparse, replace_missing_marker
from ..utils.validation import Array, FeatureMatrix
from .categories import UNSEEN_CODE, Categories, decode_labels, read_categories
from .compat import MISSING_MATCHES_CATEGORY_CODES, SLICES_LOSE_CATEGORIES
from .data import extract_features, read_dmatrix_categories, sanitize_feature_name
from .serialization import ModelFile

# The entry of `feature_types` for a categorical feature.
_CATEGORICAL_TYPE = "c"


def prepare_features(X: object, model_file: ModelFile, missing: float | None) -> FeatureMatrix:
    """Return the feature matrix of any input to `predict`."""
    if isinstance(X, xgboost.QuantileDMatrix):
        raise ValueError(
            "X must hold feature values; got a QuantileDMatrix, which holds only bins. "
            "Pass the features"
        )
    if isinstance(X, xgboost.DMatrix):
        return extract_features(X, model_file, read_dmatrix_categories(X, model_file, {}))
    if table := Table.from_input(X):
        return _convert_table(
            table,
            model_file.feature_names,
            model_file.feature_types,
            read_categories(model_file),
            model_file.feature_count,
            missing,
        )
    return _convert_matrix(X, model_file.feature_count, missing)


def prepare_table_features(table: Table, booster: xgboost.Booster, missing: float | None) -> Array:
    """As `prepare_features`, but serialize only as much of the model as its categories require."""
    feature_types = list(booster.feature_types or [])
    categories: Categories = {}
    if _CATEGORICAL_TYPE in feature_types:
        can_slice = not SLICES_LOSE_CATEGORIES and booster.num_boosted_rounds() > 1
        categories = read_categories(ModelFile(booster[:1] if can_slice else booster))
    feature_names = list(booster.feature_names or [])
    return _convert_table(
        table, feature_names, feature_types, categories, booster.num_features(), missing
    )


def _convert_matrix(
    X: object, feature_count: int, missing: float | None, code_columns: Collection[int] = ()
) -> FeatureMatrix:
    """`missing` is not replaced in `code_columns`."""
    matrix = as_matrix(X, feature_count, keep_float64=False)
    matrix = replace_missing_marker(matrix, missing, code_columns)
    if np.isinf(matrix.data if is_sparse(matrix) else matrix).any():
        raise ValueError(
            "X must be within the float32 range (3.4e38); got a larger or infinite value"
        )
    return matrix


def _convert_table(
    table: Table,
    feature_names: list[str],
    feature_types: list[str],
    model_categories: Categories,
    feature_count: int,
    missing: float | None,
) -> Array:
    table.select_columns(feature_names or None, sanitize_feature_name)
    input_categories = table.find_categories()
    _check_column_types(table, feature_types, input_categories, model_categories)
    categories = input_categories | {
        index: decode_labels(labels, input_categories[index])
        for index, labels in model_categories.items()
    }
    matrix = table.to_matrix(categories, np.float32, UNSEEN_CODE)
    for index in categories:
        if unseen_count := np.count_nonzero(matrix[:, index] == UNSEEN_CODE):
            raise ValueError(
                f"column {table.names[index]!r} must have only the model's categories; "
                f"got {unseen_count} rows with categories unseen in training"
            )
    code_columns = [] if MISSING_MATCHES_CATEGORY_CODES else list(categories)
    return np.asarray(_convert_matrix(matrix, feature_count, missing, code_columns))


def _check_column_types(
    table: Table,
    feature_types: list[str],
    input_categories: Categories,
    model_categories: Categories,
) -> None:
    for index, name in enumerate(table.names):
        if index in model_categories and index not in input_categories:
            raise ValueError(
                f"column {name!r} of X must be categorical, as in training; got a numeric column"
            )
        if index in input_categories and index not in model_categories:
            was_numeric = index < len(feature_types) and feature_types[index] != _CATEGORICAL_TYPE
            if was_numeric or table.is_text(index):
                raise ValueError(
                    f"column {name!r} of X must be numeric, since the model stores no categories "
                    "for it; got a categorical or text column"
                )
