"""Counts the values of a label column: one in which every value repeats, such as a store."""

import numpy as np

from ..utils.hashing import hash_values
from ..utils.validation import Array
from .target_data import TargetData

# Number of hash buckets in which a column's values are counted, so that workers can add counts.
_BUCKET_COUNT = 2**16


def count_labels(column: Array, targets: TargetData) -> dict[int, int] | None:
    """Return the row count by each value's hash bucket, or None if some value occurs only once.

    By the Good-Turing estimate, a further row of a label column has no new value.
    """
    buckets = hash_values(column.astype(np.float32)) % np.uint64(_BUCKET_COUNT)
    row_counts = targets.count_group_rows(buckets.astype(np.uint32), _BUCKET_COUNT)
    if (row_counts == 1).any() or row_counts.all():
        return None
    used_buckets = np.flatnonzero(row_counts)
    return dict(zip(used_buckets.tolist(), row_counts[used_buckets].tolist(), strict=True))
