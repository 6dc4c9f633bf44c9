"""Evaluation metrics during training, computed from the margins that leafrefit accumulates."""

import numpy as np
import xgboost
from scipy.sparse import csr_matrix

from ..core.leaf_updater import MarginAccumulator
from ..core.target_data import TargetData
from ..objectives.base import sort_levels
from ..objectives.loss_specs import LossSpec, compute_mean_score
from ..utils.validation import Array
from .compat import SORTS_QUANTILES
from .params import TrainingParams

# The data set name that `Booster.eval` prefixes to each metric name.
_EVAL_NAME = "eval"


def compute_predictions(accumulator: MarginAccumulator, loss_specs: list[LossSpec]) -> Array:
    """Return what the saved model's `predict` would return."""
    loss_spec = loss_specs[0]
    predictions = accumulator.compute_predictions(loss_spec.link)
    is_native_quantile = loss_spec.native_objective == "quantile" and loss_spec.is_native
    if SORTS_QUANTILES and is_native_quantile and len(loss_specs) > 1:
        return sort_levels(predictions)
    return predictions


class Scorer:
    """Implements `ComputeMetrics` for one evaluation set.

    `empty_model` is a model file with the same outputs, no trees and the identity link.
    """

    def __init__(
        self,
        params: TrainingParams,
        accumulator: MarginAccumulator,
        targets: TargetData,
        empty_model: bytearray,
    ) -> None:
        self._accumulator = accumulator
        self._targets = targets
        self._loss_specs = params.loss_specs
        has_levels = len(accumulator.margins) > targets.target_count
        if has_levels and set(params.metrics) - {"quantile"}:
            raise ValueError(
                f"with several levels, eval_metric must be 'quantile'; got {params.metrics}"
            )
        self._reports_loss = params.uses_default_metric or (has_levels and bool(params.metrics))
        self._native_metrics = None
        if params.metrics and not has_levels:
            self._native_metrics = _NativeMetrics(params, targets, empty_model)

    def __call__(self) -> dict[str, float]:
        targets = self._targets
        predictions = compute_predictions(self._accumulator, self._loss_specs)
        scores = self._native_metrics.compute_scores(predictions) if self._native_metrics else {}
        if self._reports_loss:
            scores[self._loss_specs[0].metric_name] = compute_mean_score(
                self._loss_specs,
                targets.y,
                np.atleast_2d(predictions.T),
                targets.weight,
                targets.loss_data,
                targets.collective,
            )
        return scores


class _NativeMetrics:
    """XGBoost's built-in metrics. Predictions are the base margin of a model with no trees."""

    def __init__(self, params: TrainingParams, targets: TargetData, empty_model: bytearray) -> None:
        self._collective = targets.collective
        self._collective.synchronize_workers()
        self._booster = xgboost.Booster(model_file=empty_model)
        self._booster.feature_names = None
        self._booster.feature_types = None
        thread_count = params.settings.thread_count
        self._booster.set_param([("nthread", thread_count), *params.get_metric_params()])
        no_features = csr_matrix((len(targets), self._booster.num_features()), dtype=np.float32)
        self._dmatrix = xgboost.DMatrix(no_features, targets.y, weight=targets.weight)

    def compute_scores(self, predictions: Array) -> dict[str, float]:
        self._collective.synchronize_workers()
        self._dmatrix.set_base_margin(predictions)
        scores = {}
        # The format is "[iteration] name-metric:value name-metric:value".
        for entry in self._booster.eval(self._dmatrix, _EVAL_NAME).split()[1:]:
            name, value = entry.rsplit(":", 1)
            scores[name.removeprefix(f"{_EVAL_NAME}-")] = float(value)
        return scores
