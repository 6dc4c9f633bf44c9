"""Divides the parameters of `train` between LightGBM, which grows the trees, and leafrefit."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..boosting.drop_in import check_levels
from ..interfaces.trainer import TrainingSettings, TreeParams
from ..objectives import Loss, Quantile
from .compat import get_aliases
from .native_objectives import EXACT_OBJECTIVES, create_loss

# LightGBM's default for `learning_rate`.
DEFAULT_LEARNING_RATE = 0.1
# The seeds of LightGBM's random sampling of rows, features and thresholds.
SEED_PARAMS = ("seed", "bagging_seed", "feature_fraction_seed", "extra_seed")
# Maximum `num_leaves` derived from `max_depth`, since LightGBM allocates a histogram per leaf.
_MAX_LEAVES_FROM_DEPTH = 4096
# The lower-case text of each value that disables a parameter.
_FALSE_VALUES = ("false", "-", "0", "0.0")
# The only values of these parameters that are compatible with exact leaves, default first.
_SUPPORTED_VALUES = {
    "boosting": ("gbdt", "gbrt", "goss"),
    "tree_learner": ("serial",),
    "num_machines": ("1",),
    "machines": ("",),
    "linear_tree": _FALSE_VALUES,
    "reg_sqrt": _FALSE_VALUES,
    "path_smooth": _FALSE_VALUES,
    "quant_train_renew_leaf": _FALSE_VALUES,
}
# The parameters that leafrefit reads, and whose aliases it therefore resolves.
_NORMALIZED_PARAMS = (
    *SEED_PARAMS,
    *_SUPPORTED_VALUES,
    *("objective", "metric", "learning_rate", "max_delta_step", "num_iterations", "num_class"),
    *("early_stopping_round", "monotone_constraints", "num_threads", "verbosity"),
    "min_data_in_leaf",
)
# The parameters that LightGBM must not apply to the split gradients, which are not in units of y.
_LEAFREFIT_PARAMS = ("objective", "metric", "max_delta_step", "num_class", "alpha")


def normalize_params(params: Mapping[str, object]) -> dict[str, Any]:
    """Return a validated copy with canonical names, which take precedence as in LightGBM."""
    result = {name: copy.copy(value) for name, value in params.items() if value is not None}
    for name in _NORMALIZED_PARAMS:
        values = [result.pop(alias) for alias in get_aliases(name) if alias in result]
        if values:
            result[name] = values[0]
    for name, supported in _SUPPORTED_VALUES.items():
        if name in result and str(result[name]).lower() not in supported:
            raise ValueError(
                f"{name}={result[name]!r} is not supported with exact leaves; "
                f"expected one of {list(supported)}"
            )
    return result


def has_exact_objective(params: Mapping[str, object], **_: object) -> bool:
    """Return whether leafrefit solves the leaves under the objective in `params`."""
    values = (params[name] for name in get_aliases("objective") if params.get(name) is not None)
    objective = next(values, None)
    return isinstance(objective, Loss) or str(objective).lower() in EXACT_OBJECTIVES


def _resolve_loss(params: Mapping[str, object]) -> Loss:
    objective = params.get("objective")
    if isinstance(objective, Loss):
        return objective
    name = str(objective).lower()
    loss = create_loss(name, params) if name in EXACT_OBJECTIVES else None
    if loss is None:
        raise ValueError(
            f"objective {objective!r} has no exact leaves: pass a Loss such as MAE(), or one of "
            "l1, quantile, huber and mape"
        )
    return loss


def create_training_settings(params: Mapping[str, Any]) -> TrainingSettings:
    """Read normalised parameters, except the constraints, which need the feature names."""
    loss = _resolve_loss(params)
    if isinstance(loss, Quantile) and "alpha" in params and not params.get("metric"):
        check_levels(loss, params["alpha"], "alpha")
    loss_specs = loss.get_loss_specs()
    if int(params.get("num_class", 1)) not in (1, len(loss_specs)):
        raise ValueError(
            f"num_class must be 1 or the loss's number of levels, {len(loss_specs)}; "
            f"got {params['num_class']}"
        )
    settings = TrainingSettings(
        loss,
        DEFAULT_LEARNING_RATE,
        seed=int(params.get("seed", 0)),
        thread_count=max(0, int(params.get("num_threads", 0))),
    )
    if str(params.get("boost_from_average", True)).lower() in _FALSE_VALUES:
        settings.intercept = loss_specs[0].link.to_prediction(np.zeros(1))
    update_leaf_settings(settings, params)
    return settings


def update_leaf_settings(settings: TrainingSettings, params: Mapping[str, Any]) -> None:
    """Apply the normalised parameters that a callback may also change between rounds."""
    settings.learning_rate = float(params.get("learning_rate", settings.learning_rate))
    settings.shrinks_small_leaves &= "min_data_in_leaf" not in params
    settings.max_delta_step = float(params.get("max_delta_step", settings.max_delta_step))
    if not 0 < settings.learning_rate < np.inf:
        raise ValueError(f"learning_rate must be positive and finite; got {settings.learning_rate}")


def select_engine_params(params: Mapping[str, object]) -> dict[str, object]:
    """Return the normalised parameters with which LightGBM bins features and grows trees."""
    return {name: value for name, value in params.items() if name not in _LEAFREFIT_PARAMS}


def create_native_params(
    settings: TrainingSettings, tree_params: TreeParams, overrides: dict[str, object]
) -> dict[str, object]:
    """Translate the estimator's settings to parameters of `train`, and apply `overrides`."""
    reserved_names = {*get_aliases("early_stopping_round"), *get_aliases("num_iterations")}
    if conflicts := overrides.keys() & reserved_names:
        raise ValueError(f"engine_params has {min(conflicts)}: set it on the estimator instead")
    leaves_from_depth = min(2 ** (tree_params.max_depth or 0), _MAX_LEAVES_FROM_DEPTH)
    defaults: dict[str, object] = {
        "objective": settings.loss,
        "learning_rate": settings.learning_rate,
        "max_depth": tree_params.max_depth or -1,
        "num_leaves": tree_params.max_leaves or leaves_from_depth,
        "min_data_in_leaf": tree_params.min_samples_leaf,
        "min_data_in_bin": min(3, tree_params.min_samples_leaf),
        "min_data_per_group": max(1, tree_params.min_samples_leaf // 2),
        "bagging_fraction": tree_params.subsample,
        "bagging_freq": 1,
        "feature_fraction_bynode": tree_params.colsample_bynode,
        "lambda_l2": tree_params.reg_lambda,
        "max_bin": tree_params.max_bin,
        "extra_trees": tree_params.has_random_thresholds,
        "monotone_constraints": settings.constraints,
        "num_threads": settings.thread_count,
        "seed": settings.seed,
        "verbosity": -1,
        # Otherwise LightGBM times both histogram layouts, and results vary from run to run.
        "force_col_wise": "force_row_wise" not in overrides,
    }
    kept_defaults = {
        name: value for name, value in defaults.items() if not overrides.keys() & get_aliases(name)
    }
    return kept_defaults | overrides
