"""Access to a trained model, which is a Booster or a scikit-learn wrapper around one."""

import numpy as np
import xgboost
from xgboost.sklearn import XGBClassifier, XGBModel, XGBRanker

from ..objectives import Loss
from ..objectives.registry import deserialize_loss
from ..utils.validation import Array
from .compat import Config
from .metadata import has_placeholder_objective, read_metadata
from .native_objectives import create_loss, parse_objective_param

type Model = xgboost.Booster | XGBModel


def get_booster(model: object) -> xgboost.Booster:
    if isinstance(model, xgboost.Booster):
        return model
    if not hasattr(model, "get_booster"):
        raise TypeError(
            f"model must be a trained XGBoost Booster or regressor; got {type(model).__name__}"
        )
    if isinstance(model, XGBClassifier | XGBRanker):
        raise ValueError(
            "classifiers and rankers are not supported: model must be a regressor; "
            f"got {type(model).__name__}"
        )
    booster: xgboost.Booster = model.get_booster()
    return booster


def load_booster(
    model_bytes: bytearray, params: dict[str, object], constraints: Array | None
) -> xgboost.Booster:
    """Load a model file, and set the parameters and constraints that the file cannot hold."""
    booster = xgboost.Booster(model_file=model_bytes)
    signs = [] if constraints is None else constraints.tolist()
    booster.set_param(params | {"monotone_constraints": f"({','.join(map(str, signs))})"})
    return booster


def get_loss(model: Model) -> Loss | None:
    """Return the loss that a model was trained or refitted with, or None if it is unknown."""
    booster = get_booster(model)
    metadata = read_metadata(booster)
    wrapper_objective = getattr(model, "objective", None)
    wrapper_loss = wrapper_objective if isinstance(wrapper_objective, Loss) else None
    if callable(wrapper_objective) and not metadata.get("loss"):
        return wrapper_loss

    config = Config(booster)
    objective_name = config.objective["name"]
    # XGBoost also stores reg:squarederror for a custom objective.
    if objective_name == "reg:squarederror" and not metadata:
        native_sources = ["estimated"] if model is booster else ["estimated", "unknown"]
        if config.intercept_source not in native_sources:
            return None
    # The metadata is outdated if XGBoost has continued training under another objective.
    is_current = metadata.get("objective", objective_name) == objective_name
    if has_placeholder_objective(metadata) and is_current:
        return deserialize_loss(metadata.get("loss", "null")) or wrapper_loss
    return create_loss(config.objective) or wrapper_loss


def get_missing_marker(model: Model) -> float | None:
    """Return the value that denotes a missing one: the wrapper's, or else the recorded one."""
    marker: float | None = getattr(model, "missing", None)
    if marker is None or np.isnan(marker):
        return read_metadata(get_booster(model)).get("missing")
    return marker


def has_levels(booster: xgboost.Booster) -> bool:
    """Return whether the outputs are several quantile levels of one target, not several targets."""
    if levels := parse_objective_param(Config(booster).objective, "quantile_alpha"):
        return len(levels) > 1
    # The objective has no levels under the log link, nor in a file from XGBoost 1.7.
    metadata = read_metadata(booster)
    if loss := deserialize_loss(metadata.get("loss", "null")):
        return len(loss.get_loss_specs()) > 1
    return bool(metadata.get("has_levels"))
