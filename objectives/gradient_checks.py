"""Numerical checks of a user-defined loss, run on a few rows before fitting."""

from collections.abc import Callable

import numpy as np

from ..utils.validation import Array, Columns, take_columns
from .links import IDENTITY, Link

type RowFunction = Callable[[Array, Array, Columns], Array]  # Takes (y, prediction, loss_data).

# Maximum number of rows checked, which keeps the cost independent of the size of the data.
_MAX_CHECKED_ROWS = 16
# Relative distances from y at which the derivative is checked. They are not round numbers, so
# that they are unlikely to coincide with a point of non-differentiability.
_RELATIVE_OFFSETS = (-0.37, -0.043, 0.043, 0.37)
# Finite-difference step over abs(prediction - y). It is small, so that it does not cross y.
_RELATIVE_DIFFERENCE_STEP = 1e-5
# Minimum of the smallest over the largest finite-difference-to-gradient ratio. It allows for
# truncation error.
_MIN_RATIO_AGREEMENT = 0.95
_PER_ROW_STATE_HINT = (
    "A loss is given subsets of the rows, so it cannot hold an array with a value per row: pass "
    "that as a column of loss_data, and name it as a keyword-only argument of value and gradient"
)


def check_custom_loss(
    loss_name: str,
    compute_value: RowFunction | None,
    compute_gradient: RowFunction,
    link: Link,
    y: Array,
    loss_data: Columns,
) -> None:
    """Raise unless the gradient is a function of each row alone, and the value's derivative."""
    if len(y) < 3:
        return
    # A proper subset, so that a result with one entry per row of the full data is detected.
    row_indices = np.linspace(0, len(y) - 1, min(len(y) - 1, _MAX_CHECKED_ROWS)).astype(np.intp)
    prediction = np.full(len(row_indices), np.abs(y[row_indices]).mean() or 1.0)

    def evaluate_rows(indices: Array) -> Array:
        columns = take_columns(loss_data, indices)
        with np.errstate(over="ignore"):
            return np.asarray(compute_gradient(y[indices], prediction.copy(), columns))

    try:
        gradient = evaluate_rows(row_indices)
        reversed_gradient = evaluate_rows(row_indices[::-1])
    except (ValueError, IndexError) as error:
        raise ValueError(
            f"{loss_name}.gradient failed on {len(row_indices)} of {len(y)} rows ({error}). "
            f"{_PER_ROW_STATE_HINT}"
        ) from error
    if gradient.shape == y.shape:
        raise ValueError(
            f"{loss_name}.gradient must return shape {row_indices.shape}; got {gradient.shape}. "
            f"{_PER_ROW_STATE_HINT}"
        )
    if gradient.shape != row_indices.shape:
        return  # `LossSpec.compute_gradient` reports any other shape.
    if not np.allclose(gradient, reversed_gradient[::-1], equal_nan=True):
        raise ValueError(
            f"{loss_name}.gradient must not depend on the row order; got different values for "
            f"reversed rows. {_PER_ROW_STATE_HINT}"
        )
    if compute_value is not None:
        columns = take_columns(loss_data, row_indices)
        _check_derivative(loss_name, compute_value, compute_gradient, link, y[row_indices], columns)


def _check_derivative(
    loss_name: str,
    compute_value: RowFunction,
    compute_gradient: RowFunction,
    link: Link,
    y: Array,
    loss_data: Columns,
) -> None:
    """Compare with central differences, up to a positive factor, which changes no minimiser."""
    target_range = np.ptp(y) or np.abs(y).max() or 1.0
    median_ratios = []
    for relative_offset in _RELATIVE_OFFSETS:
        if link == IDENTITY:
            prediction = y + relative_offset * target_range
        else:  # The prediction must be positive, even where y is 0.
            prediction = (y + target_range / 99) * (1 + relative_offset)
        difference_step = _RELATIVE_DIFFERENCE_STEP * np.abs(prediction - y)
        with np.errstate(all="ignore"):
            upper_value = compute_value(y, prediction + difference_step, loss_data)
            lower_value = compute_value(y, prediction - difference_step, loss_data)
            gradient = compute_gradient(y, prediction, loss_data)
            ratios = np.asarray((upper_value - lower_value) / difference_step / gradient)
        is_finite = np.isfinite(ratios)
        if is_finite.any():
            median_ratios.append(np.median(ratios[is_finite]) / 2)
    if median_ratios and not 0 < _MIN_RATIO_AGREEMENT * max(median_ratios) < min(median_ratios):
        raise ValueError(
            f"{loss_name}.gradient is not the derivative of its value with respect to the "
            "prediction: finite difference / gradient must be a positive constant; got "
            f"{min(median_ratios):.3g} to {max(median_ratios):.3g}"
        )
