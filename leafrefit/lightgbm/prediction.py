"""`leafrefit.predict` for LightGBM's Boosters and scikit-learn regressors."""

from collections.abc import Mapping
from typing import Any

import lightgbm
import numpy as np
from numpy.typing import ArrayLike

from ..objectives.base import sort_levels
from ..objectives.links import IDENTITY
from ..utils.dataframes import Table
from ..utils.validation import Array, as_numbers, broadcast_to_outputs
from .features import create_feature_matrix, get_explicit_names
from .model_adapter import get_booster, serialize_without_trees
from .serialization import ModelFile

# XGBoost's options of `predict`, which LightGBM would ignore, and LightGBM's equivalents.
_XGBOOST_OPTIONS = {
    "output_margin": "raw_score",
    "predict_type": "raw_score",
    "pred_contribs": "pred_contrib",
    "pred_interactions": "pred_contrib",
    "iteration_range": "num_iteration",
}
# The options under which `predict` returns something other than predictions in units of y.
_RAW_OUTPUT_OPTIONS = ("pred_leaf", "pred_contrib", "raw_score")


def predict(model: lightgbm.Booster | lightgbm.LGBMModel, X: Any, **options: Any) -> Array:
    booster = get_booster(model)
    base_margin = options.pop("base_margin", None)
    missing = options.pop("missing", None)
    for name, equivalent in _XGBOOST_OPTIONS.items():
        if name in options:
            raise ValueError(f"a LightGBM model takes {equivalent}; got XGBoost's {name}")
    if Table.from_input(X) or missing is not None:
        names = booster.feature_name()
        X = create_feature_matrix(
            X, get_explicit_names(names), len(names), booster.pandas_categorical, missing
        )
        # The wrapper would warn that the matrix has no feature names.
        if isinstance(model, lightgbm.LGBMModel):
            options = {"num_threads": max(model.n_jobs or 0, 0)} | options
            model = booster
    result = np.asarray(model.predict(X, **options))
    if base_margin is not None:
        result = _add_base_margin(result, base_margin, booster, options)
    return sort_quantile_predictions(result, booster, options)


def _add_base_margin(
    result: Array, base_margin: ArrayLike, booster: lightgbm.Booster, options: Mapping[str, object]
) -> Array:
    """LightGBM's `predict` has no such argument, and would ignore it."""
    for name in ("pred_leaf", "pred_contrib"):
        if options.get(name):
            raise ValueError(
                f"LightGBM's leaves and contributions take no base_margin; got it with {name}=True"
            )
    is_margin = options.get("raw_score")
    link = IDENTITY if is_margin else ModelFile(serialize_without_trees(booster)).link
    margins = as_numbers(base_margin, "base_margin", len(result))
    link.check_base_margin(margins)
    margins = broadcast_to_outputs(margins, booster.num_model_per_iteration(), "base_margin")
    return np.asarray(link.add_to_margin(result, margins.T.reshape(result.shape)))


def sort_quantile_predictions(
    result: Array, booster: lightgbm.Booster, options: Mapping[str, object]
) -> Array:
    """Return the result of `predict(**options)`, with each row sorted if it holds levels."""
    if result.ndim != 2 or any(options.get(name) for name in _RAW_OUTPUT_OPTIONS):
        return result
    text = serialize_without_trees(booster)
    # Tested before parsing, since `ModelFile` rejects classifiers and other unsupported models.
    if "\n[objective: quantile]" not in text:
        return result
    loss = ModelFile(text).loss
    has_several_targets = loss and len(loss.get_loss_specs()) == 1
    return result if has_several_targets else sort_levels(result)
