"""scikit-learn's TransformedTargetRegressor: its targets, its predictions and their range."""

import copy
import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..objectives import Expectile, Loss, Newsvendor, Quantile
from ..objectives.registry import as_loss
from ..utils.validation import Array, as_numbers
from .engine import read_model
from .meta_estimators import copy_with, unwrap_model

# Decrease, relative to the absolute value, that counts as rounding error.
_MONOTONICITY_TOLERANCE = 1e-6
# The inverse transform has a lower bound if it is equal at these two values.
_LOWER_BOUND_PROBES = np.array([-1e38, -1e30])
# Options of the engines' `predict` whose results are margins, or terms of a margin.
_MARGIN_OPTIONS = (
    "output_margin",
    "raw_score",
    "pred_contrib",
    "pred_contribs",
    "pred_interactions",
)


def has_target_transform(model: object) -> bool:
    compose = sys.modules.get("sklearn.compose")
    if compose is None or not isinstance(model, compose.TransformedTargetRegressor):
        return False
    sys.modules["sklearn.utils.validation"].check_is_fitted(model)
    return True


def unwrap_with_targets(
    model: object, X: object, y: ArrayLike | None, loss: Loss | str | None
) -> tuple[object, object, Any, Callable[[object], object]]:
    """Unwrap as `unwrap_model` does, also through target transforms, and return the inner y."""
    outer, X, wrap_outer = unwrap_model(model, X)
    if not has_target_transform(outer):
        return outer, X, y, wrap_outer
    transformed_y = None
    if y is not None:
        y = as_numbers(y, "y")
        transformed_y = _apply_transform(outer.transformer_.transform, y, y[:1].size)
        transformed_y = as_numbers(transformed_y, "y after the target transform")
    inner, X, inner_y, wrap_inner = unwrap_with_targets(outer.regressor_, X, transformed_y, loss)
    if transformed_y is not None:
        inner_loss = read_model(inner).loss if loss is None else as_loss(loss)
        _check_increasing(np.asarray(y), transformed_y, inner_loss)

    def wrap(new_inner: object) -> object:
        from sklearn.base import clone

        regressor = wrap_inner(new_inner)
        # `fit` and `set_params` of the result must see the new loss and leave `outer` unchanged.
        params = {"regressor": clone(regressor), "transformer": copy.deepcopy(outer.transformer)}
        return wrap_outer(copy_with(outer, regressor_=regressor, **params))

    return inner, X, inner_y, wrap


def check_predict_options(options: Mapping[str, object]) -> None:
    """Raise for options whose results the inverse transform does not apply to."""
    names = [name for name in _MARGIN_OPTIONS if options.get(name)]
    if options.get("predict_type") == "margin":
        names.append("predict_type")
    if names:
        raise ValueError(
            f"a TransformedTargetRegressor predicts only in the units of y; got {names[0]}="
            f"{options[names[0]]!r}. Pass its regressor_ for results in the transformed units"
        )


def invert_predictions(model: Any, predictions: Array, loss: Loss | None) -> Array:
    """Return the predictions of `model.regressor_` in the units of y."""
    column_count = _get_target_count(model)
    predictions = predictions.astype(np.float64)
    inverted = _apply_transform(model.transformer_.inverse_transform, predictions, column_count)
    _check_increasing(
        predictions.reshape(-1, column_count), inverted.reshape(-1, column_count), loss
    )
    return inverted


def invert_range(model: Any, lower_bound: float, zero_threshold: float) -> tuple[float, float]:
    """Return the lower bound and the zero threshold of `model.regressor_` in the units of y."""
    if _get_target_count(model) > 1:
        return -np.inf, 0.0

    def invert(values: Array) -> Array:
        return _apply_transform(model.transformer_.inverse_transform, values, 1)

    try:
        low, high = invert(np.maximum(_LOWER_BOUND_PROBES, lower_bound))
        zero, threshold = invert(np.array([0.0, zero_threshold]))
    except ValueError:  # The probes are outside the domain of the inverse transform.
        return -np.inf, 0.0
    is_bounded = np.isfinite(low) and low == high
    return float(low if is_bounded else -np.inf), float(threshold if zero == 0 else 0.0)


def _get_target_count(model: Any) -> int:
    return int(getattr(model.transformer_, "n_features_in_", 1))


def _apply_transform(
    transform: Callable[[Array], object], values: Array, column_count: int
) -> Array:
    """Apply a transformer of `column_count` columns. With one column, it applies to every level."""
    with np.errstate(all="ignore"):
        result = np.asarray(transform(values.reshape(-1, column_count or 1).copy()))
    if result.size != values.size:
        raise ValueError(
            f"the target transform must keep the shape {values.shape}; got {result.shape}"
        )
    return result.reshape(values.shape)


def _check_increasing(inputs: Array, outputs: Array, loss: Loss | None) -> None:
    """Raise if `loss` has a level and `outputs` do not increase with `inputs`."""
    if not isinstance(loss, Quantile | Expectile | Newsvendor) or not len(inputs):
        return
    columns = (np.atleast_2d(values.T) for values in (inputs, outputs))
    for input_column, output_column in zip(*columns, strict=True):
        order = np.argsort(input_column)
        sorted_outputs = output_column[order]
        tolerances = _MONOTONICITY_TOLERANCE * np.abs(sorted_outputs)
        is_increasing = sorted_outputs + tolerances >= np.maximum.accumulate(sorted_outputs)
        if not is_increasing.all():
            index = int(np.argmin(is_increasing))
            pair = order[[int(np.argmax(sorted_outputs[: index or 1])), index]]
            raise ValueError(
                f"{loss!r} requires an increasing target transform; got one that maps "
                f"{input_column[pair].tolist()} to {output_column[pair].tolist()}"
            )
