"""Deterministic 64-bit hashes of values and rows."""

import numpy as np

from .validation import Array, FeatureMatrix

# 2^64 divided by the golden ratio. It is odd, so multiplication by it is a bijection modulo 2^64.
_FIBONACCI_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def hash_values(values: Array) -> Array:
    """Return a uint64 hash of each value. The hash of zero is zero."""
    bits = (values.astype(np.float64) + 0.0).view(np.uint64)  # Adding 0 turns -0 into 0.
    bits = (bits ^ (bits >> np.uint64(32))) * _FIBONACCI_MULTIPLIER
    return np.asarray(bits ^ (bits >> np.uint64(29)))


def hash_rows(matrix: FeatureMatrix, y: Array) -> Array:
    """Hash each row. The sum is modulo 2^64, so dense and sparse input give the same hash."""
    hashes = hash_values(y)
    multipliers = hash_values(np.arange(1, matrix.shape[1] + 1)) | np.uint64(1)
    if isinstance(matrix, np.ndarray):
        for column, multiplier in zip(matrix.T, multipliers, strict=True):
            hashes += hash_values(column) * multiplier
        return hashes
    terms = hash_values(matrix.data) * multipliers[matrix.indices]
    cumulative_sums = np.cumsum(np.append(np.uint64(0), terms))
    return np.asarray(hashes + np.diff(cumulative_sums[matrix.indptr]))
