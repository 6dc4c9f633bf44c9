"""`leafrefit.predict` for XGBoost's Boosters and scikit-learn regressors."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import xgboost
from numpy.typing import ArrayLike
from xgboost.sklearn import XGBModel

from ..interfaces.meta_estimators import copy_with
from ..objectives.base import sort_levels
from ..utils.dataframes import Table
from ..utils.matrices import as_matrix, replace_missing_marker
from ..utils.validation import Array, FeatureMatrix, as_numbers, broadcast_to_outputs, copy_to_host
from .compat import Config
from .data import get_feature_options
from .features import prepare_table_features
from .models import Model, get_booster, get_missing_marker, has_levels
from .native_objectives import get_objective_link


def _get_option_names(method: Callable[..., object]) -> set[str]:
    """Return the parameters of a prediction method that follow `self` and the data."""
    return set(list(inspect.signature(method).parameters)[2:])


_DMATRIX_OPTIONS = _get_option_names(xgboost.Booster.predict)
_INPLACE_OPTIONS = _get_option_names(xgboost.Booster.inplace_predict)
_WRAPPER_OPTIONS = _get_option_names(XGBModel.predict)
_SUPPORTED_OPTIONS = _DMATRIX_OPTIONS | _INPLACE_OPTIONS
# With any of these the result is not in the units of y, so its rows are not sorted.
_UNSORTED_OPTIONS = ("output_margin", "pred_leaf", "pred_contribs", "pred_interactions")


def predict(model: Model, X: object, **options: Any) -> Array:
    booster = get_booster(model)
    X = copy_to_host(X)
    if unknown_options := options.keys() - _SUPPORTED_OPTIONS:
        raise ValueError(
            f"options for an XGBoost model must be among {sorted(_SUPPORTED_OPTIONS)}; "
            f"got {sorted(unknown_options)}"
        )
    predict_type = options.pop("predict_type", "value")
    if predict_type not in ("value", "margin"):
        raise ValueError(f'predict_type must be "value" or "margin"; got {predict_type!r}')
    if options.pop("output_margin", False) or predict_type == "margin":
        options["output_margin"] = True

    missing = options.pop("missing") if "missing" in options else get_missing_marker(model)
    if table := Table.from_input(X):
        X = prepare_table_features(table, booster, missing)
        options.setdefault("validate_features", False)
    elif missing is not None and not isinstance(X, xgboost.DMatrix):
        X = replace_missing_marker(as_matrix(X, None, keep_float64=False), missing)
    base_margin = options.pop("base_margin", None)
    if base_margin is not None:
        options["base_margin"] = _prepare_base_margin(booster, base_margin)

    result = _call_engine(model, X, options)
    is_prediction = not any(options.get(name) for name in _UNSORTED_OPTIONS)
    if result.ndim == 2 and is_prediction and has_levels(booster):
        return sort_levels(result)
    return result


def predict_margins(booster: xgboost.Booster, matrix: FeatureMatrix) -> Array:
    """Return XGBoost's unsorted margins from all of the trees."""
    if Config(booster).is_on_cpu:
        margins = booster.inplace_predict(matrix, predict_type="margin", validate_features=False)
    else:  # `inplace_predict` warns if the Booster is on a GPU and `matrix` is in host memory.
        dmatrix = xgboost.DMatrix(matrix, **get_feature_options(booster))
        margins = booster.predict(dmatrix, output_margin=True)
    return np.asarray(margins)


def _call_engine(model: Model, X: object, options: dict[str, Any]) -> Array:
    """Call the method that accepts `options`. Missing values in `X` are already NaN."""
    booster = get_booster(model)
    is_wrapper = model is not booster
    options = options.copy()
    if isinstance(X, xgboost.DMatrix):
        if "base_margin" in options:
            raise ValueError("with a DMatrix, base_margin must be set on it; got it as an option")
        dmatrix = X
    else:
        # The in-place methods warn if the Booster is on a GPU and `X` is in host memory.
        is_on_cpu = Config(booster).is_on_cpu
        if is_on_cpu and not is_wrapper and options.keys() <= _INPLACE_OPTIONS:
            return np.asarray(booster.inplace_predict(X, **options))
        if is_on_cpu and is_wrapper and options.keys() <= _WRAPPER_OPTIONS:
            return np.asarray(copy_with(model, missing=np.nan).predict(X, **options))
        base_margin = options.pop("base_margin", None)
        dmatrix = xgboost.DMatrix(X, base_margin=base_margin, **get_feature_options(booster))
    # A wrapper's own `predict` stops at `best_iteration`.
    if is_wrapper and (best_iteration := booster.attr("best_iteration")):
        options.setdefault("iteration_range", (0, int(best_iteration) + 1))
    return np.asarray(booster.predict(dmatrix, **options))


def _prepare_base_margin(booster: xgboost.Booster, base_margin: ArrayLike) -> Array:
    """Return a validated base margin with a column for each output, as XGBoost requires."""
    config = Config(booster)
    margins = as_numbers(base_margin, "base_margin")
    get_objective_link(config.objective).check_base_margin(margins)
    margins_by_output = broadcast_to_outputs(margins, config.output_count, "base_margin")
    return np.ascontiguousarray(margins_by_output.T)
