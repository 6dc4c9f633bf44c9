"""Reading, creating and validating a DMatrix."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xgboost
from scipy.sparse import csr_matrix

from ..core.target_data import TargetData
from ..utils.collective import get_active_collective
from ..utils.dataframes import sanitize_names
from ..utils.validation import Array, FeatureMatrix
from .categories import Categories, convert_to_storable_labels, read_categories, recode_categories
from .compat import boost_round, get_quantile_cuts
from .serialization import ModelFile

# The parameters of a Booster that only grows trees on given gradients. Under reg:absoluteerror or
# reg:quantileerror, XGBoost up to 3.3 would run its own line search.
STRUCTURE_BOOSTER_PARAMS = {"objective": "reg:squarederror", "base_score": 0.0, "num_target": 1}
# Minimum fraction of stored entries at which a dense array is about as small as a sparse one.
_MIN_DENSE_FRACTION = 0.4
# Number of entries that are converted to dense at a time, which bounds the temporary memory.
_DENSE_BLOCK_SIZE = 2**20


def sanitize_feature_name(name: str) -> str:
    """Replace the characters that XGBoost rejects in a feature name."""
    return re.sub(r"[][<]", "_", name)


def get_feature_options(source: xgboost.DMatrix | xgboost.Booster) -> dict[str, Any]:
    """Return the arguments that give a new DMatrix the features of `source`."""
    return {
        "feature_names": source.feature_names,
        "feature_types": source.feature_types,
        "enable_categorical": True,
    }


def create_dmatrix(
    matrix: FeatureMatrix,
    targets: TargetData,
    feature_names: list[str] | None,
    categories: Mapping[int, Sequence[object]],
    thread_count: int,
) -> xgboost.DMatrix:
    """Return the estimator's training set, with category labels so that the model stores them."""
    feature_names = sanitize_names(feature_names, sanitize_feature_name)
    X = matrix
    if categories:
        import pandas

        frame = pandas.DataFrame(matrix, columns=feature_names)
        for index, labels in categories.items():
            codes = np.nan_to_num(matrix[:, index], nan=-1).astype(np.int32)
            storable_labels = convert_to_storable_labels(labels) or ["none"]
            frame.isetitem(index, pandas.Categorical.from_codes(codes, storable_labels))
        X = frame
    return xgboost.DMatrix(
        X,
        np.zeros(len(targets), np.float32),
        weight=targets.weight,
        feature_names=feature_names,
        enable_categorical=True,
        nthread=thread_count,
    )


def count_outputs(dmatrix: xgboost.DMatrix) -> int:
    """Return the `num_target` that XGBoost requires for the labels and margins of `dmatrix`."""
    value_count = max(dmatrix.get_label().size, dmatrix.get_base_margin().size)
    return max(1, value_count // max(dmatrix.num_row(), 1))


def create_template_model(dmatrix: xgboost.DMatrix, params: Mapping[str, object]) -> ModelFile:
    """Return a model with the features and categories of `dmatrix`, and one leaf per output.

    XGBoost records features and categories only when it grows a tree.
    """
    get_active_collective().synchronize_workers()
    output_count = count_outputs(dmatrix)
    booster_params = {**params, **STRUCTURE_BOOSTER_PARAMS, "num_target": output_count}
    booster = xgboost.Booster(booster_params, [dmatrix])
    zeros = np.zeros((dmatrix.num_row(), output_count), np.float32)
    boost_round(booster, dmatrix, 0, zeros, zeros + 1)
    return ModelFile(booster)


def read_dmatrix_categories(
    dmatrix: xgboost.DMatrix, model_file: ModelFile, params: Mapping[str, object]
) -> Categories:
    """Return the categories of `dmatrix`, or none if the model has none to match them with."""
    if not read_categories(model_file):
        return {}
    return read_categories(create_template_model(dmatrix, params))


def get_weight_and_margin(dmatrix: xgboost.DMatrix) -> tuple[Array | None, Array | None]:
    weight = dmatrix.get_weight()
    base_margin = dmatrix.get_base_margin()
    return (
        weight if weight.size else None,
        base_margin.reshape(dmatrix.num_row(), -1) if base_margin.size else None,
    )


def extract_targets(dmatrix: xgboost.DMatrix) -> TargetData:
    row_count = dmatrix.num_row()
    y = dmatrix.get_label()
    if row_count:
        if not y.size:
            raise ValueError(f"a DMatrix must have labels for its {row_count} rows; got no label")
        y = y.reshape(row_count, -1)
    weight, base_margin = get_weight_and_margin(dmatrix)
    return TargetData.from_arrays(
        row_count, y, weight, base_margin, collective=get_active_collective()
    )


def extract_features(
    dmatrix: xgboost.DMatrix, model_file: ModelFile, input_categories: Categories
) -> FeatureMatrix:
    """Return the values of `dmatrix`, with `input_categories` recoded to the model's codes."""
    if not dmatrix.num_row():
        return np.empty((0, model_file.feature_count), np.float32)
    _check_features(dmatrix, model_file)
    try:
        matrix = dmatrix.get_data()
    except xgboost.core.XGBoostError as error:
        raise ValueError(
            "exact leaves require a DMatrix or QuantileDMatrix with every row in memory; got an "
            "external-memory matrix. Build it without cache_prefix"
        ) from error
    if input_categories:
        recode_categories(matrix, input_categories, read_categories(model_file))
    return _densify_if_smaller(matrix)


def _check_features(dmatrix: xgboost.DMatrix, model_file: ModelFile) -> None:
    if dmatrix.num_col() != model_file.feature_count:
        raise ValueError(
            f"a DMatrix must have the model's {model_file.feature_count} features; "
            f"got {dmatrix.num_col()} features"
        )
    expected_names = model_file.feature_names
    names = list(dmatrix.feature_names or [])
    if expected_names and names and names != expected_names:
        raise ValueError(
            f"feature_names mismatch: expected {expected_names[:10]}; got {names[:10]}"
        )


def _densify_if_smaller(matrix: csr_matrix) -> FeatureMatrix:
    """Return a dense array with NaN for absent entries, unless `matrix` takes less memory."""
    row_count, column_count = matrix.shape
    if matrix.nnz == row_count * column_count and matrix.has_sorted_indices:
        return matrix.data.reshape(row_count, column_count)
    if matrix.nnz < _MIN_DENSE_FRACTION * row_count * column_count:
        return matrix
    dense = np.full((row_count, column_count), np.nan, np.float32)
    block_row_count = _DENSE_BLOCK_SIZE // column_count + 1
    for start in range(0, row_count, block_row_count):
        block = matrix[start : start + block_row_count].tocoo()
        dense[start + block.row, block.col] = block.data
    return dense


def check_same_bins(dmatrix: xgboost.DMatrix, dtrain: xgboost.DMatrix) -> None:
    """A QuantileDMatrix holds only bins, so only trees grown on those bins route it correctly."""
    if not isinstance(dmatrix, xgboost.QuantileDMatrix):
        return
    cuts = get_quantile_cuts(dmatrix)
    training_cuts = get_quantile_cuts(dtrain)
    if not all(map(np.array_equal, cuts, training_cuts, strict=True)):
        raise ValueError(
            "a QuantileDMatrix in evals must have the bins of dtrain; got different bins. "
            "Build it with ref=dtrain"
        )


def check_splits_on_bin_edges(dtrain: xgboost.DMatrix, splits: Array) -> None:
    """Existing trees route a QuantileDMatrix correctly only if they split on its bin edges."""
    splits = splits[~splits["is_categorical"]]
    if not isinstance(dtrain, xgboost.QuantileDMatrix) or not len(splits):
        return
    offsets, cuts = get_quantile_cuts(dtrain)
    with np.errstate(over="ignore"):
        edges = np.nextafter(cuts, np.float32(-np.inf))
    for feature, feature_edges in enumerate(np.split(edges, offsets[1:-1].astype(int))):
        thresholds = splits["threshold"][splits["feature"] == feature]
        if not np.isin(thresholds, feature_edges).all():
            raise ValueError(
                "xgb_model must split on the bin edges of a QuantileDMatrix dtrain; got other "
                f"thresholds for feature {feature}: pass a DMatrix"
            )
