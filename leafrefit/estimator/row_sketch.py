"""A summary of an estimator's training rows, which `refit` compares with the given rows."""

from dataclasses import dataclass

import numpy as np

from ..core.labels import count_labels
from ..core.target_data import TargetData
from ..utils.hashing import hash_rows
from ..utils.matrices import get_column
from ..utils.validation import Array, FeatureMatrix


@dataclass(frozen=True)
class RowSketch:
    hashes: Array  # The distinct 32-bit hashes of the training rows' features and target, sorted.
    # Fraction of the training rows that have a duplicate. It estimates the probability that a new
    # row equals a training row by chance, as with counts and a few categories.
    chance_match_rate: float
    label_counts: dict[int, dict[int, int]]  # `count_labels` of each label column, by feature.

    @classmethod
    def from_training_rows(
        cls, matrix: FeatureMatrix, targets: TargetData, split_features: Array, absent_value: float
    ) -> RowSketch:
        hashes, counts = np.unique(_hash_rounded_rows(matrix, targets.y), return_counts=True)
        label_counts = {}
        for feature in np.unique(split_features).tolist():
            column = get_column(matrix, feature, absent_value)
            if column_counts := count_labels(column, targets):
                label_counts[feature] = column_counts
        chance_match_rate = float(counts[counts > 1].sum() / len(targets))
        return cls(hashes, chance_match_rate, label_counts)

    def estimate_seen_probabilities(self, matrix: FeatureMatrix, targets: TargetData) -> Array:
        """Return the probability that each row is a training row."""
        is_match = np.isin(_hash_rounded_rows(matrix, targets.y), self.hashes)
        match_rate = targets.compute_mean(is_match)
        if match_rate <= self.chance_match_rate:
            return np.zeros(len(targets))
        seen_fraction = (match_rate - self.chance_match_rate) / (1 - self.chance_match_rate)
        return np.asarray(is_match * round(seen_fraction / match_rate, 6))


def _hash_rounded_rows(matrix: FeatureMatrix, y: Array) -> Array:
    """Hash in float32, so that the result does not depend on the input's dtype."""
    with np.errstate(over="ignore"):
        return hash_rows(matrix.astype(np.float32), y.astype(np.float32)).astype(np.uint32)
