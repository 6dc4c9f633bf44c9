"""Assigns rows to leaves, exactly as the engines do."""

import math

import numpy as np

from ...utils.validation import Array, FeatureMatrix
from .base import Router, add_leaf_values, gather_values
from .dense import DenseRouter
from .sparse import SparseRouter

__all__ = ["Router", "add_leaf_values", "create_router", "gather_values"]

# Row count per additional thread during training. The engine's threads busy-wait after each tree,
# so only long tasks gain from more threads.
_ROWS_PER_THREAD_IN_TRAINING = 1_000_000
# Maximum rows × columns of a sparse matrix that is converted to dense, which then routes faster.
_MAX_DENSIFIED_SIZE = 2**18


def create_router(
    matrix: FeatureMatrix,
    absent_value: float,
    thread_count: int,
    splits: Array | None = None,
    round_count: int = 0,
) -> Router:
    """Create a router for known `splits`, or for `round_count` trees that are not yet grown.

    `absent_value` is the value of the entries that a sparse matrix does not store.
    """
    router: Router
    if not isinstance(matrix, np.ndarray) and math.prod(matrix.shape) <= _MAX_DENSIFIED_SIZE:
        entries = matrix.tocoo()
        matrix = np.full(matrix.shape, absent_value, matrix.dtype)
        matrix[entries.row, entries.col] = entries.data
    if isinstance(matrix, np.ndarray):
        router = DenseRouter(matrix, thread_count, splits, round_count)
    else:
        router = SparseRouter(matrix, absent_value, thread_count)
    if round_count:
        max_thread_count = 1 + router.row_count // _ROWS_PER_THREAD_IN_TRAINING
        router.thread_count = min(thread_count, max_thread_count)
    return router
