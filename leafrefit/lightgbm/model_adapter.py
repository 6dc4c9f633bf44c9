"""Reads and rewrites a trained LightGBM Booster or scikit-learn regressor."""

import copy
import reprlib
from collections.abc import Mapping

import lightgbm
import numpy as np

from ..core.ensemble import TreeEnsemble
from ..interfaces.model_adapter import ModelAdapter, RefitData
from ..objectives import Loss
from ..objectives.base import with_default_link
from ..objectives.loss_specs import LossSpec
from ..utils.validation import Array, FeatureMatrix
from . import compat
from .features import create_feature_matrix, get_explicit_names
from .learning_rates import recover_learning_rates
from .native_objectives import CUSTOM_OBJECTIVE, get_native_objective
from .serialization import LOSS_PARAM, ModelFile

# The parameters that a change of loss or constraints makes obsolete, so the model's text sets them.
_PARAMS_FROM_MODEL_TEXT = (
    "objective",
    "num_class",
    "monotone_constraints",
    "alpha",
    "tweedie_variance_power",
)


def load_booster(
    text: str, params: Mapping[str, object], loss_specs: list[LossSpec]
) -> lightgbm.Booster:
    """Load a Booster that reports `params`, with the native objective closest to the loss."""
    booster = lightgbm.Booster(model_str=text)
    replaced = {alias for name in _PARAMS_FROM_MODEL_TEXT for alias in compat.get_aliases(name)}
    kept_params = {
        name: value for name, value in params.items() if name not in replaced and name != LOSS_PARAM
    }
    loaded_params = {name: value for name, value in booster.params.items() if name in replaced}
    booster.params = copy.deepcopy(kept_params) | loaded_params | get_native_objective(loss_specs)
    return booster


def predict_margins(booster: lightgbm.Booster, matrix: FeatureMatrix, thread_count: int) -> Array:
    margins = booster.predict(matrix, raw_score=True, num_iteration=-1, num_threads=thread_count)
    return np.asarray(margins)


def get_booster(model: object) -> lightgbm.Booster:
    if isinstance(model, lightgbm.Booster):
        return model
    type_name = type(model).__name__
    if not isinstance(model, lightgbm.LGBMModel):
        raise TypeError(
            f"model must be a Booster or an LGBMRegressor; {type_name} is not a trained LightGBM "
            "model"
        )
    if isinstance(model, lightgbm.LGBMClassifier | lightgbm.LGBMRanker):
        raise ValueError(
            f"model must be a regressor: classifiers and rankers are not supported; got {type_name}"
        )
    return model.booster_


def serialize_without_trees(booster: lightgbm.Booster) -> str:
    """Return the model's header and parameters. The trees would be slow to serialise."""
    return booster.model_to_string(num_iteration=1, start_iteration=booster.current_iteration())


def get_loss(model: object, model_file: ModelFile | None = None) -> Loss | None:
    """Return the loss that the model file records, or else the wrapper's or the native one."""
    booster = get_booster(model)
    model_file = model_file or ModelFile(serialize_without_trees(booster))
    objective = getattr(model, "objective", None)
    is_recorded = model_file.parameters.get(LOSS_PARAM)
    if isinstance(objective, Loss) and not (is_recorded and model_file.loss):
        return with_default_link(objective, model_file.link)
    return model_file.loss


class LightGBMAdapter(ModelAdapter):
    precision = np.float64
    absent_value = 0.0
    margin_replaces_intercept = False
    stores_intercept = False

    def __init__(self, model: object, thread_count: int | None = None) -> None:
        booster = get_booster(model)
        self.booster = booster
        self._wrapper = model if isinstance(model, lightgbm.LGBMModel) else None
        # LightGBM parses and serialises models with the thread count of its last call.
        if thread_count:
            zero_row = np.zeros((1, booster.num_feature()))
            booster.predict(zero_row, num_iteration=1, num_threads=thread_count)
        model_file = ModelFile(booster.model_to_string(num_iteration=-1))
        self.model_file = model_file
        self.ensemble = model_file.parse_ensemble()
        self.cover = model_file.cover
        self.loss = get_loss(model, model_file)
        recover_learning_rates(model_file, self.ensemble)
        self.feature_names = get_explicit_names(model_file.feature_names)
        self.feature_count = len(model_file.feature_names)
        first_tree_leaf_count = self.ensemble.leaf_counts[:1].sum()
        self.training_row_count = int(self.cover[:first_tree_leaf_count].sum()) or None
        if booster.best_iteration > 0:
            self.best_round_count = booster.best_iteration
        else:
            self.best_round_count = self.ensemble.round_count
        self.prediction_round_count = self.best_round_count
        self.thread_count = thread_count or max(0, int(model_file.parameters.get("num_threads", 0)))

    def prepare_features(self, X: object, missing: float | None = None) -> FeatureMatrix:
        if isinstance(X, lightgbm.Dataset):
            raise TypeError("X must be the features themselves; got a lightgbm.Dataset")
        return create_feature_matrix(
            X, self.feature_names, self.feature_count, self.booster.pandas_categorical, missing
        )

    def check_compatible_features(self, train_set: lightgbm.Dataset) -> None:
        """Raise unless training can continue from this model on `train_set`."""
        names = train_set.get_feature_name()
        explicit_names = get_explicit_names(names)
        names_differ = explicit_names and self.feature_names not in (None, explicit_names)
        if self.feature_count != len(names) or names_differ:
            raise ValueError(
                "init_model was trained on other features than train_set has: "
                f"expected {self.model_file.feature_names}; got {names}"
            )
        expected = self.booster.pandas_categorical
        received = train_set.pandas_categorical
        if expected and received and expected != received:
            raise ValueError(
                "train_set's categories differ from init_model's: "
                f"expected {reprlib.repr(expected)}; got {reprlib.repr(received)}"
            )

    def get_constraints(self) -> str | None:
        return self.model_file.constraints

    def get_feature_maxima(self) -> Array:
        # A numerical feature's entry is "[min:max]". A categorical or constant one has no brackets.
        entries = self.model_file.header["feature_infos"].split(" ")
        maxima = [entry[:-1].partition(":")[2] if "[" in entry else "inf" for entry in entries]
        return np.array(maxima, float)

    def write_model(
        self,
        ensemble: TreeEnsemble,
        loss: Loss,
        constraints: Array | None,
        refit_data: RefitData | None = None,
    ) -> lightgbm.Booster | lightgbm.LGBMModel:
        text = self.model_file.serialize_model(ensemble, loss, constraints, {})
        booster = load_booster(text, self.booster.params, loss.get_loss_specs())
        booster.best_iteration = min(self.booster.best_iteration, ensemble.round_count)
        if self._wrapper is None:
            return booster
        wrapper = compat.copy_wrapper(self._wrapper, booster)
        # Without `refit_data`, no leaf was fitted to `loss`, so the parameters still apply.
        return wrapper.set_params(**self._get_wrapper_objective(loss)) if refit_data else wrapper

    def _get_wrapper_objective(self, loss: Loss) -> dict[str, object]:
        """Return the parameters under which the wrapper's next `fit` trains `loss` or raises."""
        loss_specs = loss.get_loss_specs()
        is_drop_in = isinstance(self._wrapper, compat.Regressor)
        if is_drop_in and loss == self.loss:
            return {}
        if len(loss_specs) == 1 and loss_specs[0].is_native:
            return get_native_objective(loss_specs)
        if is_drop_in:
            return {"objective": loss, "alpha": None}
        # Not the Loss itself: LightGBM's own wrapper must unpickle without leafrefit.
        return {"objective": CUSTOM_OBJECTIVE}

    def write_single_output(self, ensemble: TreeEnsemble, loss: Loss) -> lightgbm.Booster:
        return get_booster(self.write_with_constraints(ensemble, loss))

    def predict_margins(self, model: object, matrix: FeatureMatrix) -> Array:
        return predict_margins(get_booster(model), matrix, self.thread_count or 0)
