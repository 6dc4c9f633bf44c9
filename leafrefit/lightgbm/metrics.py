"""Evaluation metrics of the exact leaves. The growing Booster's own would score its leaves."""

from collections.abc import Mapping
from typing import Any

import lightgbm
import numpy as np

from ..core.target_data import TargetData
from ..objectives.loss_specs import LossSpec, compute_mean_score
from ..utils.validation import Array
from .native_objectives import L1_ALIASES, MAPE_ALIASES, get_native_objective

# The other names of each metric, since results are reported under the canonical name.
_ALIASES = {
    "l1": L1_ALIASES,
    "l2": ("mean_squared_error", "mse", "regression_l2", "regression"),
    "rmse": ("root_mean_squared_error", "l2_root"),
    "mape": MAPE_ALIASES,
}
_CANONICAL_NAMES = {alias: name for name, aliases in _ALIASES.items() for alias in aliases}
# LightGBM's regression metrics, which need only labels, weights and predictions.
_SUPPORTED_METRICS = (
    *_ALIASES,
    *("quantile", "huber", "fair", "r2", "poisson", "gamma", "gamma_deviance", "tweedie"),
)
# The values of `metric` with which LightGBM computes no built-in metric.
_DISABLED_METRIC_NAMES = ("none", "null", "custom", "na")
# The parameters that LightGBM reads when it computes a metric.
_METRIC_PARAMS = ("alpha", "fair_c", "tweedie_variance_power", "num_threads")


def resolve_metric_names(params: Mapping[str, Any], loss_specs: list[LossSpec]) -> list[str] | None:
    """Return the requested built-in metrics, or None if the metric is the loss itself."""
    requested = params.get("metric", [])
    if isinstance(requested, str):
        requested = requested.split(",")
    if not all(isinstance(name, str) for name in requested):
        raise TypeError(f"metric takes names; got {requested!r}. Pass a function as feval")
    names = [_get_canonical_name(name.strip().lower()) for name in requested if name.strip()]
    if not names or _is_loss_metric(names, params, loss_specs):
        return None
    names = [name for name in dict.fromkeys(names) if name not in _DISABLED_METRIC_NAMES]
    for name in names:
        if name not in _SUPPORTED_METRICS:
            raise ValueError(
                f"metric {name!r} is not supported: use one of {list(_SUPPORTED_METRICS)} or feval"
            )
    if len(loss_specs) > 1 and names:
        raise ValueError(
            f"with several levels, the only built-in metric is 'quantile'; got metric={names}"
        )
    return names


def _get_canonical_name(metric_name: str) -> str:
    return _CANONICAL_NAMES.get(metric_name, metric_name)


def _is_loss_metric(
    names: list[str], params: Mapping[str, object], loss_specs: list[LossSpec]
) -> bool:
    """Return whether `names` requests only a metric that equals the loss."""
    loss_name = loss_specs[0].metric_name
    if set(names) != {_get_canonical_name(loss_name)}:
        return False
    if loss_name == "mae" or len(loss_specs) > 1:
        return True
    return loss_name == "quantile" and "alpha" not in params


class MetricEvaluator:
    """Computes the metrics that `params` requests, on one evaluation set."""

    def __init__(
        self, params: dict[str, object], loss_specs: list[LossSpec], targets: TargetData
    ) -> None:
        self._loss_specs = loss_specs
        self._targets = targets
        self._names = resolve_metric_names(params, loss_specs)
        if self._names:
            params = get_native_objective(loss_specs) | params
            self._params = {name: params[name] for name in _METRIC_PARAMS if name in params}
            self._params |= {"metric": self._names, "objective": "none", "verbosity": -1}
            # Some metrics are sums, so they need the weights at the caller's scale.
            weight = None if targets.weight is None else targets.weight * targets.mean_weight
            features = np.zeros((len(targets), 1), np.float32)
            self._dataset = lightgbm.Dataset(
                features, targets.y, weight=weight, params=self._params
            )

    def compute_metrics(self, predictions: Array) -> dict[str, float]:
        """Return each metric by name, for `predictions` of shape (outputs, rows)."""
        if self._names is None:
            targets = self._targets
            score = compute_mean_score(
                self._loss_specs, targets.y, predictions, targets.weight, targets.loss_data
            )
            return {_get_canonical_name(self._loss_specs[0].metric_name): score}
        if not self._names:
            return {}
        # LightGBM evaluates the predictions as the `init_score` of a model with no trees.
        self._dataset.construct().set_field("init_score", predictions[0])
        results = lightgbm.Booster(self._params | {"num_leaves": 2}, self._dataset).eval_train()
        if len(results) < len(self._names):
            raise ValueError(
                f"this version of LightGBM lacks one of the metrics {self._names}; "
                f"it computed only {[result.metric_name for result in results]}"
            )
        return {
            name: float(result.metric_value)
            for name, result in zip(self._names, results, strict=True)
        }
