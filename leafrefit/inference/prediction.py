"""A model's predictions, the range of its target, and its outputs as separate models."""

from functools import singledispatch
from typing import Any

import numpy as np

from ..interfaces.engine import find_engine, read_model
from ..interfaces.meta_estimators import unwrap_model
from ..interfaces.target_transform import (
    check_predict_options,
    has_target_transform,
    invert_predictions,
    invert_range,
)
from ..objectives import Loss
from ..objectives.base import UnrecordedLoss
from ..objectives.links import get_link
from ..utils.validation import Array


def predict(model: object, X: object, **options: object) -> Array:
    """Return a model's predictions, with a table matched by name and quantile levels in order.

    Parameters
    ----------
    model : Booster or scikit-learn regressor of XGBoost or LightGBM, or LeafRefitRegressor
        It may be inside a fitted Pipeline, search or TransformedTargetRegressor.
    X : array, sparse matrix, table or DMatrix
        A table's columns and categories are matched by name, and text counts as categories.
    **options
        Passed to the model's own method, such as `iteration_range` or `pred_contrib`.

    Returns
    -------
    ndarray of shape (rows,) or (rows, outputs)
        Rows are sorted only where the model records its outputs as quantile levels.
    """
    inner, X, _ = unwrap_model(model, X)
    return predict_unwrapped(inner, X, **options)


@singledispatch
def predict_unwrapped(model: Any, X: object, **options: object) -> Array:
    if not has_target_transform(model):
        return np.asarray(find_engine(model).predict(model, X, **options))
    check_predict_options(options)
    result = predict(model.regressor_, X, **options)
    if options.get("pred_leaf"):
        return result
    return invert_predictions(model, result, get_target_range(model)[0])


@singledispatch
def get_target_range(model: Any) -> tuple[Loss | None, float, float]:
    """Return a model's loss, its target's lower bound, and the threshold for a zero prediction."""
    if has_target_transform(model):
        inner_loss, lower_bound, zero_threshold = get_target_range(
            unwrap_model(model.regressor_, None)[0]
        )
        return inner_loss, *invert_range(model, lower_bound, zero_threshold)
    loss = find_engine(model).get_loss(model)
    return loss, get_link(loss.link if loss else None).min_prediction, 0.0


def split_outputs(model: object) -> list[Any]:
    """Return an ordinary single-output Booster for each of a model's levels or targets.

    Parameters
    ----------
    model : Booster or scikit-learn regressor of XGBoost or LightGBM, or LeafRefitRegressor
        It is left as it is.

    Returns
    -------
    list of Booster
        Each has the rounds that the model predicts with. Apart, levels are no longer sorted.
    """
    inner = unwrap_model(model, None)[0]
    if has_target_transform(inner):
        raise ValueError(
            "split_outputs requires a model that predicts in the units of y; got a "
            "TransformedTargetRegressor. Pass its regressor_, and invert the predictions"
        )
    adapter = read_model(inner)
    boosters = []
    loss = adapter.loss or UnrecordedLoss(link=adapter.ensemble.link.name)
    for output in range(adapter.ensemble.output_count):
        ensemble = adapter.ensemble.select_outputs([output])
        ensemble = ensemble.truncate_rounds(adapter.prediction_round_count)
        level_index = output if len(loss.get_loss_specs()) > 1 else 0
        boosters.append(adapter.write_single_output(ensemble, loss.select_outputs([level_index])))
    return boosters
