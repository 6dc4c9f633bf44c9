"""Constructs Datasets without freeing their values, and reads those values back."""

from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import lightgbm
import numpy as np

from ..core.target_data import TargetData
from ..utils.dataframes import Table
from ..utils.matrices import is_sparse
from ..utils.validation import Array, FeatureMatrix, as_numbers, as_weights
from . import compat
from .features import CategoryLists, encode_table, sanitize_name

# Each Dataset's labels before LightGBM rounded them to float32, since leaves are solved in float64.
UNROUNDED_LABELS: WeakKeyDictionary[lightgbm.Dataset, Array] = WeakKeyDictionary()
# The hash of a sample of each Dataset's rows, to detect that the caller has overwritten them.
_SAMPLE_HASHES: WeakKeyDictionary[lightgbm.Dataset, int] = WeakKeyDictionary()
# Maximum number of rows in that sample, which keeps the cost independent of the row count.
_MAX_HASHED_ROW_COUNT = 256


def construct_dataset(
    dataset: lightgbm.Dataset, params: dict[str, object], reference: lightgbm.Dataset | None = None
) -> None:
    """Construct `dataset` without freeing its values, so that it can be trained on again."""
    if reference is not None and dataset.reference is None and not compat.is_constructed(dataset):
        dataset.set_reference(reference)
    with compat.override_dataset_params(dataset, params):
        if not compat.is_constructed(dataset):
            _validate_fields(dataset)
        if dataset.reference is not None and not compat.is_constructed(dataset.reference):
            construct_dataset(dataset.reference, params)
        _construct_keeping_values(dataset)


def _validate_fields(dataset: lightgbm.Dataset) -> None:
    """Check the fields and record the labels. LightGBM turns NaN into 0 and infinity into 1e38."""
    if dataset.label is not None:
        UNROUNDED_LABELS[dataset] = as_numbers(dataset.label, "y").copy()
    if dataset.weight is not None:
        as_weights(dataset.weight, len(dataset.weight))
    if dataset.init_score is not None:
        as_numbers(dataset.init_score, "init_score")
    if dataset.label is None and dataset.used_indices is None and not _is_path(dataset.data):
        raise ValueError("a Dataset has no label: expected label to hold the targets; got None")


def _construct_keeping_values(dataset: lightgbm.Dataset) -> None:
    free_raw_data = dataset.free_raw_data
    values = dataset.data
    # A subset needs no copy of its values: `get_raw_values` reads them from its reference.
    dataset.free_raw_data = dataset.used_indices is not None
    try:
        category_lists = None if compat.is_constructed(dataset) else encode_categories(dataset)
        dataset.construct()
        dataset.pandas_categorical = category_lists or dataset.pandas_categorical
    finally:
        dataset.free_raw_data = free_raw_data
        if values is not None:
            dataset.data = values


def encode_categories(dataset: lightgbm.Dataset) -> CategoryLists | None:
    """Replace a non-pandas table that has categories by a matrix of codes, and return them.

    LightGBM reads categories only from pandas, and aborts on those of other libraries.
    """
    table = None if hasattr(dataset.data, "iloc") else Table.from_input(dataset.data)
    if not table:
        return None
    categories = table.find_categories()
    if not categories:
        return None
    if dataset.reference is not None and dataset.reference.pandas_categorical:
        categories = dict(zip(categories, dataset.reference.pandas_categorical, strict=False))
    dataset.data = encode_table(table, categories)
    if dataset.feature_name == "auto":
        dataset.feature_name = [sanitize_name(name) for name in table.names]
    if dataset.categorical_feature == "auto":
        dataset.categorical_feature = list(categories)
    return list(categories.values())


def _is_path(values: object) -> bool:
    return isinstance(values, str | Path)


def get_raw_values(dataset: lightgbm.Dataset) -> object:
    """Return the features as the caller gave them, or raise if they are not available."""
    parent = dataset.reference
    # Not `Dataset.get_data`: that returns all the parent's rows for a type that it cannot index.
    if (
        dataset.used_indices is not None
        and parent is not None
        and (parent.data is not None or parent.used_indices is not None)
    ):
        return _take_rows(get_raw_values(parent), np.asarray(dataset.used_indices))
    values: object = dataset.data
    if values is None:
        raise ValueError(
            "this Dataset has freed the values that exact leaves need: "
            "build it with lightgbm.Dataset(..., free_raw_data=False)"
        )
    if _is_path(values) or hasattr(values, "batch_size"):
        raise ValueError(
            "a Dataset read from a file or a Sequence keeps no values: pass an array as data; "
            f"got {type(values).__name__}"
        )
    if isinstance(values, list) and values and np.ndim(values[0]) == 2:
        return np.vstack(values)
    return values


def _take_rows(values: Any, row_indices: Array) -> object:
    if Table.from_input(values):
        import narwhals.stable.v2 as narwhals

        return narwhals.from_native(values, eager_only=True)[row_indices].to_native()
    matrix = values.tocsr() if is_sparse(values) else np.asarray(values)
    return matrix[row_indices]


def check_values_unchanged(dataset: lightgbm.Dataset, matrix: FeatureMatrix) -> None:
    """Raise if the caller has overwritten the array that `dataset` shares, since it was binned."""
    stride = matrix.shape[0] // _MAX_HASHED_ROW_COUNT + 1
    sample = matrix[::stride]
    stored_values = sample.data if is_sparse(sample) else sample
    sample_hash = hash(stored_values.tobytes())
    if _SAMPLE_HASHES.setdefault(dataset, sample_hash) != sample_hash:
        raise ValueError(
            "train_set must hold the values that it was constructed from, but they have changed: "
            "create a new Dataset"
        )


def read_targets(dataset: lightgbm.Dataset, use_init_score: bool) -> TargetData:
    """Return the labels, the weights and, with `use_init_score`, the base margin."""
    row_count = dataset.num_data()
    base_margin = None
    if use_init_score and not compat.has_init_model(dataset):
        init_score = dataset.get_init_score()
        if init_score is not None:
            base_margin = np.reshape(np.asarray(init_score), (row_count, -1), order="F")
    labels = _get_labels(dataset)
    weight = dataset.get_weight()
    weight_array = None if weight is None else np.asarray(weight)
    targets = TargetData.from_arrays(row_count, labels, weight_array, base_margin)
    if labels.dtype == np.float32:
        targets.check_resolution(was_rounded=True)
    return targets


def _get_labels(dataset: lightgbm.Dataset) -> Array:
    """Return the unrounded labels if they are recorded and still current, or else LightGBM's."""
    labels = np.asarray(dataset.get_label())
    unrounded = UNROUNDED_LABELS.get(dataset)
    parent = dataset.reference
    if dataset.used_indices is not None and parent is not None and parent in UNROUNDED_LABELS:
        unrounded = UNROUNDED_LABELS[parent][dataset.used_indices]
    if unrounded is not None and np.array_equal(unrounded.astype(np.float32), labels):
        return unrounded
    return labels
