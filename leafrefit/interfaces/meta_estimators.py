"""Finds the model inside a scikit-learn Pipeline or search, and puts a new one there."""

import copy
import sys
from collections.abc import Callable
from typing import Any

from ..utils.validation import copy_to_host


def unwrap_model(model: Any, X: object) -> tuple[Any, object, Callable[[object], object]]:
    """Return the innermost model, the X that reaches it, and a function that wraps a new model."""
    pipeline_module = sys.modules.get("sklearn.pipeline")
    if pipeline_module and isinstance(model, pipeline_module.Pipeline):
        if X is not None and len(model) > 1:
            X = model[:-1].transform(X)
        inner, X, wrap = unwrap_model(model[-1], X)

        def wrap_in_pipeline(new_model: object) -> object:
            # Fitting the new pipeline must not change the old one's transformers.
            transformers = copy.deepcopy(model.steps[:-1])
            return copy_with(model, steps=[*transformers, (model.steps[-1][0], wrap(new_model))])

        return inner, X, wrap_in_pipeline
    if hasattr(model, "best_estimator_"):
        inner, X, wrap = unwrap_model(model.best_estimator_, X)
        return inner, X, lambda new_model: copy_with(model, best_estimator_=wrap(new_model))
    return model, copy_to_host(X), lambda new_model: new_model


def copy_with[Estimator](estimator: Estimator, **attributes: object) -> Estimator:
    """Return a copy with these attributes, whose `set_params` leaves the original unchanged."""
    duplicate = copy.copy(estimator)
    for name, value in vars(estimator).items():
        if isinstance(value, dict | list):
            vars(duplicate)[name] = copy.copy(value)
    vars(duplicate).update(attributes)
    return duplicate
