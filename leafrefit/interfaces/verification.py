"""Checks a finished model against the engine, so that a change of its format fails loudly."""

from collections.abc import Callable

import numpy as np

from ..core.ensemble import TreeEnsemble, compute_offsets
from ..utils.validation import Array, FeatureMatrix, broadcast_to_outputs

# Maximum number of rows to compare. A changed format shows in every row, so few are enough.
MAX_VERIFIED_ROW_COUNT = 64


def verify_margins(
    ensemble: TreeEnsemble,
    matrix: FeatureMatrix,
    margins: Array,
    base_margin: Array | None,
    offset: Array | float,
    precision: type[np.floating],
    predict: Callable[[FeatureMatrix], Array],
) -> None:
    """Raise unless `predict` returns `margins` - `base_margin` + `offset`, up to rounding."""
    row_indices = np.arange(0, matrix.shape[0], matrix.shape[0] // MAX_VERIFIED_ROW_COUNT + 1)
    if not len(row_indices):
        return
    expected = margins[:, row_indices]
    actual = predict(matrix[row_indices]).reshape(len(row_indices), -1).T
    rounding_error = np.finfo(np.float64).eps * np.abs(expected)
    if base_margin is not None:
        output_count = ensemble.output_count
        expected -= broadcast_to_outputs(base_margin[row_indices], output_count, "base_margin")
    expected += np.reshape(offset, (-1, 1))

    tree_starts = compute_offsets(ensemble.leaf_counts)[:-1]
    max_abs_values = np.maximum.reduceat(np.abs(ensemble.values), tree_starts)
    max_abs_margin = np.abs(ensemble.intercept).max() + max_abs_values.sum()
    # XGBoost stores the intercept as a prediction, so a log margin of 0 is rounded as 1 is.
    max_abs_margin += ensemble.link.to_prediction(np.zeros(1))[0]
    rounding_error += np.finfo(precision).eps * max_abs_margin + 1e-34
    tolerance = (ensemble.round_count + 4) * rounding_error
    if actual.shape != expected.shape or not (np.abs(expected - actual) <= tolerance).all():
        raise RuntimeError(
            "the engine's predictions differ from leafrefit's own for the same model: expected "
            f"{expected[:, 0]} for the first row; got {actual[:, 0]}. This engine version or "
            "model layout is not supported"
        )
