"""Coverage of quantile predictions, and the D² score."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..core.target_data import TargetData
from ..objectives import Loss
from ..postprocessing.intercept import intercept
from ..utils.dataframes import encode_labels
from ..utils.validation import Array, as_numbers, broadcast_to_outputs, copy_to_host


def compute_d2_score(
    loss: Loss, y: ArrayLike, prediction: Array, weight: ArrayLike | None, loss_data: Any = None
) -> float:
    """Return the fraction of the best constant's loss that `prediction` saves."""
    constant = intercept(y, loss, sample_weight=weight, loss_data=loss_data)
    baseline = np.full_like(copy_to_host(prediction), constant)
    model_loss = loss.metric(y, prediction, sample_weight=weight, loss_data=loss_data)
    baseline_loss = loss.metric(y, baseline, sample_weight=weight, loss_data=loss_data)
    return float(1 - model_loss / baseline_loss if baseline_loss else model_loss == 0)


class Coverage(NamedTuple):
    """The fractions of targets below a quantile. A correct quantile's level lies between the two.

    Attributes
    ----------
    below : float or ndarray
        P(y < q), with one entry per level if there are several.
    at_or_below : float or ndarray
        P(y <= q), which is larger where targets tie with the prediction.
    """

    below: Array | float
    at_or_below: Array | float


def coverage(
    y: ArrayLike,
    prediction: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    by: ArrayLike | None = None,
) -> Any:
    """Return the fraction of rows whose target is below the prediction, without and with ties.

    Parameters
    ----------
    y : array-like of shape (rows,)
    prediction : array-like of shape (rows,) or (rows, levels)
    sample_weight : array-like of shape (rows,), optional
    by : array-like of shape (rows,), optional
        A label for each row, such as its store or its size class.

    Returns
    -------
    Coverage, or with `by` a dict of label to Coverage
        Labels are sorted, or in a pandas category's order. Those with no weight are left out.
    """
    y = as_numbers(y, "y")
    prediction = as_numbers(prediction, "prediction", len(y))
    weight = TargetData.from_arrays(len(y), y, sample_weight).weight
    # A float32 prediction can only tie with a target that is rounded as it was.
    y = y.astype(np.result_type(np.float32, prediction.dtype))
    target = y if prediction.ndim == 1 else broadcast_to_outputs(y, prediction.shape[1], "y").T
    if target.shape != prediction.shape:
        raise ValueError(f"prediction must have the shape of y, {y.shape}; got {prediction.shape}")
    comparisons = (target < prediction, target <= prediction)

    def compute_coverage(row_indices: Array | slice) -> Coverage:
        row_weights = None if weight is None else weight[row_indices]
        return Coverage(
            *(np.average(flags[row_indices], axis=0, weights=row_weights) for flags in comparisons)
        )

    if by is None:
        return compute_coverage(slice(None))
    labels, codes = encode_labels(by, "by", len(y))
    groups = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    return {
        label: compute_coverage(row_indices)
        for label, row_indices in zip(labels, groups, strict=True)
        if weight is None or weight[row_indices].any()
    }
