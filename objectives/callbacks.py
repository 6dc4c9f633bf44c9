"""Adapts losses to the engines' calling conventions for custom objectives and metrics.

The engines' `train` functions pass (prediction, data set), and their scikit-learn wrappers pass
(y, prediction), optionally followed by weights. Hence the parameter names `first` and `second`.
"""

import re
import sys
from typing import Any, Protocol, TypeIs

import numpy as np
from numpy.typing import ArrayLike

from ..utils.collective import LOCAL_COLLECTIVE, Collective, get_active_collective
from ..utils.validation import Array, as_columns, as_numbers, as_weights
from .links import IDENTITY
from .loss_specs import LossSpec, compute_mean_score
from .native_gradients import compute_derivatives

# Minimum of row count × variance of y, which bounds the gain of a split, for XGBoost before 3.5.
# Those versions discard splits whose gain is below 1e-6.
_MIN_LEGACY_XGBOOST_GAIN = 2e-4
# The same minimum for later versions and LightGBM, which have no threshold but use float32 gains.
_MIN_FLOAT32_GAIN = 1e-24


class HasLossSpecs(Protocol):
    """The part of a `Loss` that a `Metric` calls."""

    def get_loss_specs(self) -> list[LossSpec]: ...


class EngineDataset(Protocol):
    """An `xgboost.DMatrix` or a `lightgbm.Dataset`. This layer imports neither engine."""

    def get_label(self) -> ArrayLike | None: ...
    def get_weight(self) -> ArrayLike | None: ...


def _is_engine_dataset(argument: object) -> TypeIs[EngineDataset]:
    return hasattr(argument, "get_label")


def _is_lightgbm_dataset(argument: object) -> bool:
    return hasattr(argument, "get_init_score")


def _get_xgboost_min_gain() -> float:
    """Read the version here, because this layer cannot import `leafrefit.xgboost.compat`."""
    version = getattr(sys.modules.get("xgboost"), "__version__", "0.0")
    major, minor = map(int, re.findall(r"\d+", version)[:2])
    return _MIN_LEGACY_XGBOOST_GAIN if (major, minor) < (3, 5) else _MIN_FLOAT32_GAIN


def _check_single_machine(lightgbm_dataset: object) -> None:
    params = getattr(lightgbm_dataset, "params", None) or {}
    for name in ("num_machines", "num_machine"):
        if int(params.get(name, 1)) > 1:
            raise ValueError(
                f"adaptive=True requires {name}=1; got {params[name]}. In distributed LightGBM "
                "each worker would scale the gradient differently: pass adaptive=False and an "
                "init_score, and then refit"
            )


def _check_native_trainer_support(loss_spec: LossSpec) -> None:
    required_columns = [name for name, is_required in loss_spec.columns.items() if is_required]
    if loss_spec.link != IDENTITY or required_columns:
        raise ValueError(
            "a native trainer requires link='identity' and no loss_data; got "
            f"link={loss_spec.link.name!r} and the loss_data columns {required_columns}. Use "
            "leafrefit.xgboost or leafrefit.lightgbm instead"
        )


def _parse_arguments(
    first: ArrayLike,
    second: ArrayLike | EngineDataset,
    sample_weight: ArrayLike | None,
    collective: Collective,
) -> tuple[Array, Array, Array | None]:
    """Return validated (y, prediction, weight) from either calling convention."""
    labels: ArrayLike | None
    if _is_engine_dataset(second):
        labels = second.get_label()
        sample_weight = second.get_weight()
        prediction = as_numbers(first, "prediction")
    else:
        labels = first
        prediction = as_numbers(second, "prediction")
    if labels is not None and np.ndim(labels) == 1 and np.size(labels) == prediction.size > 0:
        labels = np.reshape(labels, prediction.shape)  # XGBoost flattens multiple targets.
    y = as_numbers(labels, "y", len(prediction))
    has_weights = sample_weight is not None and np.size(sample_weight) > 0
    weight = as_weights(sample_weight, len(y)) if has_weights else None
    if collective.worker_count > 1:
        # A worker with no rows can infer neither the output count nor whether there are weights.
        output_count = int(collective.max(np.array([prediction[:1].size]))[0])
        prediction = prediction.reshape((len(y), output_count) if output_count > 1 else len(y))
        if weight is None:
            weight = np.ones(len(y), np.float32)
    return y, prediction, weight


def evaluate_objective(
    loss_specs: list[LossSpec],
    first: ArrayLike,
    second: ArrayLike | EngineDataset,
    sample_weight: ArrayLike | None,
) -> tuple[Array, Array]:
    """Return the gradient and the Hessian for an engine's custom objective callback."""
    _check_native_trainer_support(loss_specs[0])
    is_lightgbm = _is_lightgbm_dataset(second)
    if is_lightgbm and loss_specs[0].loss.adaptive:
        _check_single_machine(second)
    collective = LOCAL_COLLECTIVE if is_lightgbm else get_active_collective()
    with collective.propagate_failures():
        y, prediction, weight = _parse_arguments(first, second, sample_weight, collective)
        # The wrappers pass plain arrays, and only LightGBM's predictions are float64.
        is_lightgbm = is_lightgbm or prediction.dtype == np.float64
        min_split_gain = _MIN_FLOAT32_GAIN if is_lightgbm else _get_xgboost_min_gain()
        return compute_derivatives(loss_specs, y, prediction, weight, collective, min_split_gain)


class Metric:
    """A loss's weighted mean, returned in the form that the calling trainer expects."""

    def __init__(self, loss: HasLossSpecs) -> None:
        self.loss = loss
        self.__name__ = loss.get_loss_specs()[0].metric_name

    def __call__(
        self,
        first: ArrayLike,
        second: ArrayLike | EngineDataset,
        *args: ArrayLike | None,
        **kwargs: Any,
    ) -> Any:
        # LightGBM's wrapper counts the parameters of this signature, and raises above four.
        return self._compute_score(first, second, args, **kwargs)

    def _compute_score(
        self,
        first: ArrayLike,
        second: ArrayLike | EngineDataset,
        extra_args: tuple[ArrayLike | None, ...],
        sample_weight: ArrayLike | None = None,
        loss_data: object = None,
    ) -> float | tuple[str, float] | tuple[str, float, bool]:
        # LightGBM's wrapper passes (y, prediction, weight, group).
        is_lightgbm = len(extra_args) == 2 or _is_lightgbm_dataset(second)
        collective = LOCAL_COLLECTIVE if is_lightgbm else get_active_collective()
        loss_specs = self.loss.get_loss_specs()
        if extra_args:
            sample_weight = extra_args[0]
        with collective.propagate_failures():
            y, prediction, weight = _parse_arguments(first, second, sample_weight, collective)
            columns = as_columns(loss_data, loss_specs[0].columns, len(y))
            predictions = np.atleast_2d(prediction.T)
            score = compute_mean_score(loss_specs, y, predictions, weight, columns, collective)
        if is_lightgbm:
            return self.__name__, score, False  # The flag is `is_higher_better`.
        return (self.__name__, score) if _is_engine_dataset(second) else score

    def __repr__(self) -> str:
        return f"{self.loss!r}.metric"
