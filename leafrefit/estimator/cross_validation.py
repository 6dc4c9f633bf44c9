"""The validation folds, on which the round counts and the calibration are chosen."""

import math
from collections import deque
from dataclasses import replace
from numbers import Integral
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.model_selection import GroupKFold, check_cv

from ..core.target_data import TargetData
from ..utils.hashing import hash_rows
from ..utils.matrices import is_sparse
from ..utils.validation import Array, FeatureMatrix
from .user_warnings import warn_caller

# Validation row (or group) count at which no further fold is added, since estimates are stable.
_SUFFICIENT_VALIDATION_COUNT = 1500
# Maximum row count of a random fold. More rows would cost time and add little precision.
MAX_VALIDATION_ROWS = 50_000
# Maximum number of folds. Each one costs a training run.
_MAX_FOLD_COUNT = 5
# Maximum number of duplicates of a row that share a fold. A row with more recurs in new data too.
_MAX_DUPLICATE_COUNT = 4
# Minimum number of rows or entities from which an estimate is reliable.
MIN_SAMPLE_SIZE = 50
# Number of rows that are searched for repeated entities, which bounds the time of that check.
_ENTITY_CHECK_ROWS = 10_000


class Fold(NamedTuple):
    train_indices: Array
    validation_indices: Array


def select_weighted_rows(matrix: FeatureMatrix, targets: TargetData) -> tuple[Array, TargetData]:
    """Return the indices and the targets of the rows of positive weight.

    On small data with small integer weights, the rows are sorted by hash and repeated by weight.
    The model then depends neither on the row order, nor on whether duplicates are given as weights.
    """
    if targets.weight is None:
        weight = np.ones(len(targets))
    else:
        weight = targets.weight * targets.mean_weight
    integer_weight = weight.round().clip(0, _MAX_DUPLICATE_COUNT)
    has_integer_weights = np.allclose(weight, integer_weight, rtol=1e-12, atol=0)
    if weight.sum() > 2 * MIN_SAMPLE_SIZE or not has_integer_weights:
        row_indices = np.flatnonzero(weight)
        return row_indices, targets.take_rows(row_indices)
    order = np.argsort(hash_rows(matrix, targets.y), kind="stable")
    row_indices = order.repeat(integer_weight[order].astype(np.intp))
    return row_indices, replace(targets, weight=None).take_rows(row_indices)


def create_random_folds(
    matrix: FeatureMatrix, y: Array, groups: Array | None, validation_fraction: float, seed: int
) -> list[Fold]:
    """Return disjoint random folds of whole groups. By default, duplicate rows form a group."""
    if groups is None:
        _warn_of_repeated_entities(matrix[:_ENTITY_CHECK_ROWS])
        groups = _group_duplicate_rows(matrix, y)
    group_indices = np.unique(groups, return_inverse=True)[1]
    group_count = int(group_indices.max()) + 1
    if group_count < 2:
        raise ValueError("groups must have at least 2 labels to form a fold; got one label")
    max_groups_per_fold = min(MAX_VALIDATION_ROWS * group_count // len(y), group_count - 1)
    groups_per_fold = max(min(math.ceil(validation_fraction * group_count), max_groups_per_fold), 1)
    permutation = np.random.default_rng(seed).permutation(group_count)
    fold_indices = permutation[group_indices] // groups_per_fold
    fold_count = math.ceil(min(_SUFFICIENT_VALIDATION_COUNT, group_count) / groups_per_fold)
    folds = [
        Fold(np.flatnonzero(fold_indices != index), np.flatnonzero(fold_indices == index))
        for index in range(min(fold_count, _MAX_FOLD_COUNT))
    ]
    return _drop_small_folds(folds)


def create_splitter_folds(
    cv: object, X: object, y: Array, groups: ArrayLike | None, row_indices: Array
) -> list[Fold]:
    """Return the last folds of `cv`, as indices into the rows `row_indices` of X."""
    splitter = GroupKFold(cv) if isinstance(cv, Integral) and groups is not None else check_cv(cv)
    all_indices = np.arange(len(y))
    folds = []
    for train, validation in deque(splitter.split(X, y, groups), _MAX_FOLD_COUNT):
        is_validation = np.isin(row_indices, all_indices[validation])
        is_train = np.isin(row_indices, all_indices[train]) & ~is_validation
        if is_validation.any() and is_train.any():
            folds.append(Fold(np.flatnonzero(is_train), np.flatnonzero(is_validation)))
    if not folds:
        raise ValueError(
            "cv must give a split with training rows and validation rows of positive weight; got "
            f"no split with both from {type(cv).__name__}"
        )
    return _drop_small_folds(folds)


def scale_round_count(round_count: float, folds: list[Fold], row_count: int) -> int | None:
    """Scale the folds' best round count to `row_count` rows, on which overfitting begins later.

    Return None if the folds were trained on all the rows, so that no final training run is needed.
    """
    row_ratio = row_count / np.mean([len(fold.train_indices) for fold in folds])
    return math.ceil(round_count * row_ratio**0.5) if row_ratio > 1 else None


def _group_duplicate_rows(matrix: FeatureMatrix, y: Array) -> Array:
    """Return a group label for each row, which only a row's few duplicates share."""
    _, hash_indices, counts = np.unique(
        hash_rows(matrix, y), return_inverse=True, return_counts=True
    )
    is_grouped = (counts[hash_indices] <= _MAX_DUPLICATE_COUNT) & (len(counts) > 1)
    return np.where(is_grouped, hash_indices, len(y) + np.arange(len(y)))


def _drop_small_folds(folds: list[Fold]) -> list[Fold]:
    """A fold with under half the training rows of another does not represent the final model."""
    max_row_count = max(len(fold.train_indices) for fold in folds)
    return [fold for fold in folds if 2 * len(fold.train_indices) >= max_row_count]


def _warn_of_repeated_entities(matrix: FeatureMatrix) -> None:
    """Two columns whose many values first occur in the same rows describe entities."""
    if is_sparse(matrix):
        return
    seen_patterns = set()
    for column in matrix.T:
        first_indices = np.sort(np.unique(column, return_index=True)[1])
        entity_count = len(first_indices)
        pattern = first_indices.tobytes()
        is_repeated = MIN_SAMPLE_SIZE <= entity_count <= len(column) / _MAX_DUPLICATE_COUNT
        if is_repeated and pattern in seen_patterns:
            warn_caller(
                f"the rows of X seem to repeat {entity_count} entities. To predict for new "
                "entities, pass groups, or the quantiles will be miscalibrated. Otherwise pass "
                "cv=KFold(shuffle=True)"
            )
            return
        seen_patterns.add(pattern)
