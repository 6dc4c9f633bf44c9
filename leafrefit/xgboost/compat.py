"""Every difference between XGBoost's versions, and its private names other than `hooks`'s."""

import ctypes
import json
import math
import re
from collections.abc import Mapping, MutableMapping
from typing import Any, Literal

import xgboost
from xgboost.callback import TrainingCallback
from xgboost.core import _LIB, _check_call  # type: ignore[attr-defined, unused-ignore]
from xgboost.sklearn import XGBModel

from ..interfaces.meta_estimators import copy_with
from ..objectives.loss_specs import LossSpec
from ..utils.validation import Array

VERSION = tuple(int(part) for part in re.findall(r"\d+", xgboost.__version__)[:2])
HAS_QUANTILE_OBJECTIVE = VERSION >= (2, 0)
LINE_SEARCH_OMITS_LEARNING_RATE = VERSION < (2, 0)
HAS_VECTOR_INTERCEPT = VERSION >= (3, 1)
STORES_CATEGORIES = VERSION >= (3, 1)
SLICES_LOSE_CATEGORIES = (3, 1) <= VERSION < (3, 4)
SORTS_QUANTILES = VERSION >= (3, 4)
# Whether `missing` also matches the codes of a table's categorical columns.
MISSING_MATCHES_CATEGORY_CODES = VERSION < (3, 5)
# The `base_score` that XGBoost uses when it does not estimate one.
DEFAULT_BASE_SCORE = 0.5

# The `max_delta_step` that count:poisson sets before 3.5, unless the user sets one.
_IMPLICIT_POISSON_STEP = 0.7 if VERSION < (3, 5) else 0.0
_DEVICE_PARAM = "device" if VERSION >= (2, 0) else "gpu_id"
_HISTOGRAM_METHODS = ("hist", "auto") if VERSION >= (2, 0) else ("hist",)
# The configuration lists these tree parameters twice: under these aliases and under short names.
_TREE_PARAM_ALIASES = ("learning_rate", "min_split_loss", "reg_lambda", "reg_alpha")
# The prefix of each objective's default metric, whose full name varies with version and parameters.
_DEFAULT_METRIC_PREFIXES = {
    "reg:squarederror": "rmse",
    "reg:squaredlogerror": "rmsle",
    "reg:absoluteerror": "mae",
    "reg:quantileerror": "quantile",
    "reg:expectileerror": "expectile",
    "reg:pseudohubererror": "mphe",
    "count:poisson": "poisson-nloglik",
    "reg:gamma": "gamma-",
    "reg:tweedie": "tweedie-nloglik",
}


def is_native_loss(loss_spec: LossSpec) -> bool:
    """Return whether the installed XGBoost has an objective for exactly this loss."""
    if loss_spec.native_objective == "quantile" and not HAS_QUANTILE_OBJECTIVE:
        return False
    return loss_spec.is_native


def get_min_base_score(objective_name: str) -> float:
    """Return the lower bound to which XGBoost clips `base_score` under this objective."""
    has_minimum = VERSION >= (3, 5) and objective_name in ("count:poisson", "reg:tweedie")
    return 1e-6 if has_minimum else -math.inf


def format_base_score(intercepts: Array) -> str:
    """Return the `base_score` field. Before 3.1 it holds one number, which every output shares."""
    # XGBoost 1.7 silently ignores a number of more than nine significant digits.
    numbers = [f"{intercept:.8E}" for intercept in intercepts]
    return f"[{','.join(numbers)}]" if HAS_VECTOR_INTERCEPT else numbers[0]


def parse_numbers(text: str) -> list[float]:
    """Parse a stored parameter, which is "a", "(a,b)" or "[a,b]" depending on the version."""
    return [float(number) for number in text.strip("()[]").split(",") if number.strip()]


def get_category_name_bytes(encoding: Mapping[str, Array]) -> bytes:
    """Return one feature's concatenated category names, whose key depends on the version."""
    key = "utf8_bytes" if "utf8_bytes" in encoding else "values"
    return encoding[key].tobytes()


def boost_round(
    booster: xgboost.Booster,
    dmatrix: xgboost.DMatrix,
    iteration: int,
    gradient: Array,
    hessian: Array,
) -> None:
    if VERSION < (2, 1):
        booster.boost(dmatrix, gradient.ravel(), hessian.ravel())  # type: ignore[arg-type, call-arg, unused-ignore]
    else:
        booster.boost(dmatrix, iteration, grad=gradient, hess=hessian)


class GrowingBooster(xgboost.Booster):
    """A Booster for matrices with the features of the first, without XGBoost's costs per round."""

    def _assign_dmatrix_features(self, data: xgboost.DMatrix) -> None:
        if not self.__dict__.setdefault("_has_features", False):
            super()._assign_dmatrix_features(data)
            self._has_features = True

    def serialize_model(self) -> bytes:
        """Return `save_raw("ubj")`, which would create a ctypes class for every length."""
        length = ctypes.c_uint64()
        data = ctypes.POINTER(ctypes.c_char)()
        arguments = (b'{"format": "ubj"}', ctypes.byref(length), ctypes.byref(data))
        _check_call(_LIB.XGBoosterSaveModelToBuffer(self.handle, *arguments))
        return ctypes.string_at(data, length.value)


def get_quantile_cuts(dmatrix: xgboost.DMatrix) -> tuple[Array, Array]:
    """Return the offset of each feature's histogram cuts in a QuantileDMatrix, and the cuts."""
    if VERSION < (2, 0):
        raise ValueError(
            "a QuantileDMatrix in evals or with xgb_model requires XGBoost 2.0 or later, which "
            f"exposes its cuts; got {xgboost.__version__}. Pass a DMatrix"
        )
    offsets, cuts = dmatrix.get_quantile_cut()
    return offsets, cuts


def check_collective_support() -> None:
    if VERSION < (2, 1):
        raise RuntimeError(
            f"leafrefit.dask.train requires XGBoost 2.1 or later; got {xgboost.__version__}"
        )


def copy_with_booster(wrapper: XGBModel, booster: xgboost.Booster) -> XGBModel:
    """Return a copy of a scikit-learn wrapper that predicts with `booster`."""
    copied: XGBModel = copy_with(wrapper, _Booster=booster)
    return copied


def pop_fit_callbacks(fit_arguments: MutableMapping[str, Any]) -> list[TrainingCallback]:
    """Remove and return the `callbacks` argument, which a wrapper's `fit` takes before 2.1."""
    return list(fit_arguments.pop("callbacks", None) or ())


class Config:
    """A Booster's parameters, which its model file does not hold."""

    def __init__(self, booster: xgboost.Booster) -> None:
        self._learner = json.loads(booster.save_config())["learner"]
        self._general_params: dict[str, str] = self._learner["generic_param"]
        self.objective: dict[str, Any] = self._learner["objective"]
        self.output_count = int(self._learner["learner_model_param"]["num_target"])
        self.thread_count = int(self._general_params["nthread"])
        self.tree_params = self._read_tree_params()
        gbtree_params = self._learner["gradient_booster"].get("gbtree_train_param", {})
        self.tree_method: str = gbtree_params.get("tree_method", "auto")
        self.uses_histograms = self.tree_method in _HISTOGRAM_METHODS

    def _read_tree_params(self) -> dict[str, str]:
        booster_config = self._learner["gradient_booster"]
        if VERSION >= (2, 0):
            return dict(booster_config.get("tree_train_param", {}))
        for updater in booster_config.get("updater", {}).values():
            if "train_param" in updater:
                return dict(updater["train_param"])
        return {}

    @property
    def is_on_cpu(self) -> bool:
        return self._general_params[_DEVICE_PARAM] in ("cpu", "-1")

    @property
    def explicit_metrics(self) -> list[str]:
        """The configured metrics, or none if there is only the objective's default metric."""
        entries = self._learner.get("metrics", [])
        names = [entry if isinstance(entry, str) else entry["name"] for entry in entries]
        default_prefix = _DEFAULT_METRIC_PREFIXES.get(self.objective["name"], "rmse")
        return [] if len(names) == 1 and names[0].startswith(default_prefix) else names

    @property
    def intercept_source(self) -> Literal["estimated", "default", "unknown"]:
        """From 2.0 a native objective estimates `base_score`, and a custom one leaves 0.5."""
        params = self._learner["learner_model_param"]
        if VERSION < (2, 0) or params["boost_from_average"] != "1":
            return "unknown"
        intercepts = parse_numbers(params["base_score"])
        return "default" if set(intercepts) == {DEFAULT_BASE_SCORE} else "estimated"

    @property
    def may_be_from_training(self) -> bool:
        """False after `load_model`, which leaves no metric, until a later call sets one."""
        disables_metric = self._learner["learner_train_param"]["disable_default_eval_metric"]
        return bool(self._learner.get("metrics")) or disables_metric not in ("0", "false")

    def get_inherited_params(self) -> dict[str, object]:
        """Return the parameters that a model derived from this one keeps."""
        params: dict[str, object] = {
            name: value
            for name, value in self.tree_params.items()
            if name not in _TREE_PARAM_ALIASES
        }
        max_delta_step = float(self.tree_params.get("max_delta_step", 0))
        is_implicit = math.isclose(max_delta_step, _IMPLICIT_POISSON_STEP, rel_tol=1e-6)
        if self.objective["name"] == "count:poisson" and is_implicit:
            params["max_delta_step"] = "0"
        params["tree_method"] = self.tree_method
        for name in ("nthread", "seed", _DEVICE_PARAM):
            params[name] = self._general_params[name]
        return params
