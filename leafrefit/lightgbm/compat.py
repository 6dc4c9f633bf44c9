"""Every use of LightGBM's private names. `hooks` depends on the call order in its functions."""

import ctypes
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Self

import lightgbm
from lightgbm.basic import _ConfigAliases, _safe_call
from lightgbm.libpath import _LIB

from ..boosting.drop_in import check_engine_uses
from ..interfaces.meta_estimators import copy_with
from ..objectives import Loss
from ..utils.validation import Array

check_engine_uses(lightgbm, lightgbm.engine.train, "deepcopy", "best_score", "_set_predictor")
check_engine_uses(lightgbm, lightgbm.engine.train, "_update_params", "_reverse_update_params")
check_engine_uses(lightgbm, lightgbm.LGBMModel.fit, "_process_params")


def get_aliases(name: str) -> list[str]:
    """Return all the names of a parameter, in LightGBM's order of precedence."""
    return list(_ConfigAliases.get_sorted(name))


def is_constructed(dataset: lightgbm.Dataset) -> bool:
    return dataset._handle is not None


def has_init_model(dataset: lightgbm.Dataset) -> bool:
    """Return whether `init_score` holds the predictions of an earlier call's `init_model`."""
    return dataset._predictor is not None


def get_train_data_name(booster: lightgbm.Booster) -> str:
    return booster._train_data_name


def copy_wrapper(wrapper: lightgbm.LGBMModel, booster: lightgbm.Booster) -> lightgbm.LGBMModel:
    """Return a copy of `wrapper` that holds `booster`, without the old model's best score."""
    result: lightgbm.LGBMModel = copy_with(wrapper, _Booster=booster)
    result._best_score = {}
    result._best_iteration = booster.best_iteration
    return result


@contextmanager
def override_dataset_params(dataset: lightgbm.Dataset, params: dict[str, object]) -> Iterator[None]:
    """Apply `params` to a Dataset until exit, as `lightgbm.train` does during construction."""
    # LightGBM cannot convert a Loss to text.
    own_params = dataset.params or {}
    dataset.params = {name: value for name, value in own_params.items() if not callable(value)}
    dataset._update_params(params)
    try:
        yield
    finally:
        dataset._reverse_update_params()


def _set_field_in_place(dataset: lightgbm.Dataset, name: str, values: Array | None) -> None:
    """Set a field but keep `version`, whose change would make Boosters reload the Dataset."""
    version = dataset.version
    dataset.set_field(name, values)
    dataset.version = version


@contextmanager
def hide_init_margins(dataset: lightgbm.Dataset) -> Iterator[None]:
    """Hide the `init_model` and `init_score` that a new Booster would take from `dataset`."""
    predictor = dataset._predictor
    dataset._predictor = None
    init_score = dataset.get_field("init_score")
    if init_score is not None:
        _set_field_in_place(dataset, "init_score", None)
    try:
        yield
    finally:
        dataset._predictor = predictor
        if init_score is not None:
            _set_field_in_place(dataset, "init_score", init_score)


def boost_with_hessian(booster: lightgbm.Booster, gradient: Array, hessian: Array) -> bool:
    """Grow a tree, and return whether it has a split. `update` would first copy all margins."""
    return not booster._Booster__boost(grad=gradient, hess=hessian)  # type: ignore[attr-defined]


def boost_with_labels(booster: lightgbm.Booster, gradient: Array) -> bool:
    """Do the same with a squared-error Booster whose margins stay at 0, which skips Hessians."""
    _set_field_in_place(booster.train_set, "label", -gradient)
    return not booster.update()


class RoundSerializer:
    """Serialises one round into a reused buffer. `model_to_string` zeroes 1 MB on every call."""

    def __init__(self) -> None:
        self._buffer = ctypes.create_string_buffer(0)
        self._length = ctypes.c_int64()

    def serialize_round(self, booster: lightgbm.Booster, round_index: int) -> str:
        capacity = ctypes.c_int64(len(self._buffer))
        status = _LIB.LGBM_BoosterSaveModelToString(
            booster._handle,
            round_index,
            1,  # num_iteration
            0,  # feature_importance_type
            capacity,
            ctypes.byref(self._length),
            self._buffer,
        )
        _safe_call(status)
        if self._length.value <= capacity.value:
            return self._buffer.value.decode()
        self._buffer = ctypes.create_string_buffer(2 * self._length.value)
        return self.serialize_round(booster, round_index)


class DatasetView(lightgbm.Dataset):
    """A Dataset's public attributes, for LightGBM's `train` and `cv`, which cannot modify it."""

    def __init__(self, dataset: lightgbm.Dataset) -> None:
        self.__dict__.update(vars(dataset), _handle=None, _predictor=None)

    def share_handle(self, dataset: lightgbm.Dataset) -> None:
        self._handle = dataset._handle

    def __del__(self) -> None:
        """Free nothing: the original Dataset owns the handle."""

    def _ignore_call(self, *_: object, **__: object) -> Self:
        return self

    construct = _ignore_call
    set_reference = _ignore_call
    _set_predictor = _ignore_call
    _update_params = _ignore_call
    _reverse_update_params = _ignore_call


class Regressor(lightgbm.LGBMRegressor):
    """Passes a Loss to `train` unwrapped, and without the default metric of squared error."""

    def _process_params(self, stage: str) -> dict[str, object]:
        params = super()._process_params(stage)
        del params["grow_fraction"]
        if stage == "fit" and isinstance(self._objective, Loss):
            params["objective"] = self._objective
            if not self.get_params().keys() & get_aliases("metric"):
                params["metric"] = None
        return params

    def _get_fit_params(self) -> dict[str, object]:
        """Return the parameters that LightGBM's `fit` would pass to `train`."""
        return self._process_params("fit")

    @contextmanager
    def _convert_to_native_regressor(self, fit_params: dict[str, object]) -> Iterator[None]:
        """Until exit, be a `lightgbm.LGBMRegressor` whose next `fit` trains with `fit_params`.

        Experiment trackers save the estimator inside `fit`, in formats that accept only LightGBM's
        own types. On an error, the estimator is restored to its previous state.
        """

        def get_params_once(stage: str) -> dict[str, object]:
            del self.__dict__["_process_params"]
            return fit_params

        original_type = type(self)
        original_state = self.__dict__
        native_state = _remove_own_params(original_state)
        self.__dict__ = native_state | {"_process_params": get_params_once}
        self.__class__ = lightgbm.LGBMRegressor
        try:
            yield
            for name, value in self.__dict__.items():
                if name not in native_state or value is not native_state[name]:
                    original_state[name] = value
        finally:
            self.__class__ = original_type
            self.__dict__ = original_state


def _remove_own_params(attributes: Mapping[str, Any]) -> dict[str, object]:
    """Return a copy without `grow_fraction`, and with each Loss replaced by its `repr`."""
    result: dict[str, object] = {
        name: repr(value) if isinstance(value, Loss) else value
        for name, value in attributes.items()
        if name != "grow_fraction"
    }
    if "_other_params" in attributes:
        result["_other_params"] = _remove_own_params(attributes["_other_params"])
    return result
