"""Divides the parameters of `train` among leafrefit, the metrics and the tree grower."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import xgboost

from ..boosting.drop_in import check_levels
from ..interfaces.trainer import TrainingSettings, TreeParams
from ..objectives import Loss, Quantile
from ..objectives.registry import LOSSES_BY_NAME
from ..utils.constraints import as_constraints
from ..utils.validation import as_numbers
from .compat import DEFAULT_BASE_SCORE

# XGBoost accepts parameters as a mapping, or as pairs so that `eval_metric` can repeat.
type ParamsLike = Mapping[str, object] | Iterable[tuple[str, object]]

_CANONICAL_NAMES = {
    "learning_rate": "eta",
    "min_split_loss": "gamma",
    "reg_lambda": "lambda",
    "reg_alpha": "alpha",
    "n_jobs": "nthread",
    "random_state": "seed",
}
# The native objectives whose leaves leafrefit solves. XGBoost trains the others by itself.
_EXACT_LEAF_OBJECTIVES = ("reg:absoluteerror", "reg:quantileerror")
# XGBoost's default `eta`.
_DEFAULT_LEARNING_RATE = 0.3
# The two values of `multi_strategy`.
_SEPARATE_TREES = "one_output_per_tree"
_SHARED_TREE = "multi_output_tree"
# The parameters of objectives that the built-in metrics read too.
_METRIC_PARAMS = ("quantile_alpha", "expectile_alpha", "huber_slope")
# The only value of each of these parameters that is compatible with exact leaves.
_REQUIRED_VALUES = {
    "booster": "gbtree",
    "num_parallel_tree": 1,
    "process_type": "default",
    "rate_drop": 0,
    "skip_drop": 0,
    "one_drop": 0,
    "scale_pos_weight": 1,
    "num_class": 0,
    "multi_projection_ratio": 1,
}


def normalize_params(params: ParamsLike | None) -> dict[str, Any]:
    """Return the parameters under their canonical names, with `eval_metric` as a list."""
    pairs = params.items() if isinstance(params, Mapping) else params or ()
    normalized: dict[str, object] = {}
    metrics: list[object] = []
    # XGBoost applies names in alphabetical order, so of two aliases the later one takes effect.
    for name, value in sorted(pairs, key=lambda pair: pair[0]):
        if value is None:
            continue
        if name == "eval_metric":
            metrics.extend(value if isinstance(value, list | tuple | set) else [value])
            normalized[name] = metrics
        else:
            normalized[_CANONICAL_NAMES.get(name, name)] = value
    for name, required_value in _REQUIRED_VALUES.items():
        value = normalized.pop(name, required_value)
        if value not in (required_value, str(required_value)):
            raise ValueError(f"{name} must be {required_value!r} with exact leaves; got {value!r}")
    return normalized


def has_exact_leaves(objective: object) -> bool:
    """Return whether leafrefit solves the leaves under this objective."""
    return isinstance(objective, Loss) or objective in _EXACT_LEAF_OBJECTIVES


def _parse_numeric_param(value: object) -> Any:
    """Parse a number or a sequence that is given as text. Return any other value unchanged."""
    if isinstance(value, str):
        return json.loads(value.replace("(", "[").replace(")", "]"))
    return value


def _resolve_loss(obj: object, objective: object, quantile_alpha: object) -> Loss:
    if obj is not None:
        if isinstance(objective, Loss) and objective != obj:
            raise ValueError(
                f"obj and params['objective'] must be equal; got {obj!r} and {objective!r}"
            )
        objective = obj
    if isinstance(objective, Loss):
        return objective
    if not has_exact_leaves(objective):
        raise ValueError(
            f"objective {objective!r} has no exact leaves: pass a Loss, or one of "
            f"{_EXACT_LEAF_OBJECTIVES}"
        )
    if objective != "reg:quantileerror":
        return LOSSES_BY_NAME[str(objective)]
    if quantile_alpha is None:
        raise ValueError("objective='reg:quantileerror' needs quantile_alpha; got None")
    return Quantile(_parse_numeric_param(quantile_alpha))


class TrainingParams:
    """Normalized parameters, divided by their consumer.

    Attributes
    ----------
    settings : TrainingSettings
        What leafrefit acts on.
    grower_params : dict
        What XGBoost grows the trees with.
    metrics : list of str
        The built-in metrics in `eval_metric`.
    uses_default_metric : bool
        Whether the loss itself is reported as the metric.
    output_count : int or None
        The value of `num_target`, if it is given.
    """

    def __init__(
        self,
        params: Mapping[str, object],
        obj: object,
        feature_names: list[str] | None,
        feature_count: int,
    ) -> None:
        # Each step removes the parameters that it consumes. The tree grower receives the rest.
        remaining: dict[str, Any] = dict(params)
        self._metric_params = {
            name: remaining.pop(name) for name in _METRIC_PARAMS if name in remaining
        }
        quantile_alpha = self._metric_params.get("quantile_alpha")
        loss = _resolve_loss(obj, remaining.pop("objective", None), quantile_alpha)
        self.loss_specs = loss.get_loss_specs()
        # With `eval_metric`, `quantile_alpha` may be meant for the metric alone.
        has_metrics = "eval_metric" in remaining
        if isinstance(loss, Quantile) and quantile_alpha is not None and not has_metrics:
            check_levels(loss, _parse_numeric_param(quantile_alpha), "quantile_alpha")

        self.metrics: list[str] = remaining.pop("eval_metric", [])
        self._complete_metric_params()
        self._check_metrics()
        disables_metric = str(remaining.pop("disable_default_eval_metric", 0)).lower()
        self.uses_default_metric = not self.metrics and disables_metric not in ("1", "true")
        self.output_count = int(remaining.pop("num_target")) if "num_target" in remaining else None

        self.settings = _extract_settings(remaining, loss)
        signs = remaining.pop("monotone_constraints", None)
        self.settings.constraints = as_constraints(
            signs, feature_names, feature_count, allow_padding=True
        )
        if self.settings.constraints is not None:
            remaining["monotone_constraints"] = tuple(self.settings.constraints.tolist())
        self.grower_params: dict[str, Any] = {}
        self.update_params(remaining)

    def _complete_metric_params(self) -> None:
        """Default the metrics' levels to those of the loss."""
        loss_spec = self.loss_specs[0]
        levels = _parse_numeric_param(self._metric_params.get("quantile_alpha"))
        if levels is None and loss_spec.native_objective == "quantile":
            levels = [spec.level for spec in self.loss_specs]
        if levels is not None:
            self._metric_params["quantile_alpha"] = str(np.ravel(levels).tolist())
        if loss_spec.metric_name == "expectile":
            self._metric_params.setdefault("expectile_alpha", loss_spec.level)

    def _check_metrics(self) -> None:
        if not all(isinstance(name, str) for name in self.metrics):
            raise TypeError(
                f"eval_metric must hold metric names; got {self.metrics!r}. "
                "Pass a function as custom_metric"
            )
        for name in ("quantile", "expectile"):
            if name in self.metrics and f"{name}_alpha" not in self._metric_params:
                raise ValueError(f"eval_metric={name!r} needs {name}_alpha; got None")

    def get_metric_params(self) -> list[tuple[str, object]]:
        """Return pairs for one call of `set_param`. From 3.4, a metric ignores earlier calls."""
        return [*self._metric_params.items(), *(("eval_metric", name) for name in self.metrics)]

    def update_params(self, params: Mapping[str, Any]) -> dict[str, object]:
        """Apply the parameters that act on leaves, and return those for the tree grower."""
        changes = dict(params)
        settings = self.settings
        settings.learning_rate = float(changes.get("eta", settings.learning_rate))
        # `max_delta_step` is in units of y, and the grower's gradients are not.
        settings.max_delta_step = float(changes.pop("max_delta_step", settings.max_delta_step))
        if not 0 <= settings.learning_rate < np.inf:
            raise ValueError(f"eta must be finite and non-negative; got {settings.learning_rate}")
        if not settings.max_delta_step >= 0:
            raise ValueError(f"max_delta_step must be non-negative; got {settings.max_delta_step}")
        if "min_child_weight" in changes:
            settings.shrinks_small_leaves = False
        self.grower_params |= changes
        return changes


def _extract_settings(params: dict[str, Any], loss: Loss) -> TrainingSettings:
    """Create the settings, and remove from `params` those that the tree grower must not receive."""
    settings = TrainingSettings(loss, _DEFAULT_LEARNING_RATE, seed=int(params.get("seed", 0)))
    settings.thread_count = int(params.get("nthread", 0) or xgboost.get_config().get("nthread", 0))

    estimates_intercept = params.pop("boost_from_average", 1) not in (0, "0")
    base_score = params.pop("base_score", None if estimates_intercept else DEFAULT_BASE_SCORE)
    if base_score is not None:
        settings.intercept = as_numbers(np.ravel(_parse_numeric_param(base_score)), "base_score")

    default_strategy = _SHARED_TREE if len(loss.get_loss_specs()) > 1 else _SEPARATE_TREES
    strategy = params.pop("multi_strategy", default_strategy)
    if strategy not in (_SEPARATE_TREES, _SHARED_TREE):
        raise ValueError(
            f"multi_strategy must be {_SEPARATE_TREES!r} or {_SHARED_TREE!r}; got {strategy!r}"
        )
    settings.shares_splits = strategy == _SHARED_TREE
    return settings


def create_native_params(
    settings: TrainingSettings, tree_params: TreeParams, overrides: Mapping[str, object]
) -> dict[str, object]:
    """Translate the estimator's configuration to parameters of `train`."""
    return {
        "objective": settings.loss,
        "tree_method": "hist",
        "eta": settings.learning_rate,
        "max_depth": tree_params.max_depth or 0,
        "max_leaves": tree_params.max_leaves,
        "grow_policy": "lossguide" if tree_params.max_leaves else "depthwise",
        "min_child_weight": tree_params.min_samples_leaf,
        "max_cat_threshold": 16,
        "subsample": tree_params.subsample,
        "colsample_bynode": tree_params.colsample_bynode,
        "lambda": tree_params.reg_lambda,
        "max_bin": tree_params.max_bin + 1,
        "monotone_constraints": settings.constraints,
        "multi_strategy": _SHARED_TREE if settings.shares_splits else _SEPARATE_TREES,
        "nthread": settings.thread_count,
        "seed": settings.seed,
        **normalize_params(overrides),
    }
