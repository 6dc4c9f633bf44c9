"""The `ModelAdapter` of an XGBoost Booster or scikit-learn regressor."""

import json

import numpy as np
import xgboost
from numpy.typing import ArrayLike

from ..core.ensemble import TreeEnsemble
from ..interfaces.model_adapter import ModelAdapter, RefitData
from ..objectives import Loss
from ..objectives.base import UnrecordedLoss
from ..utils.validation import Array, FeatureMatrix
from .compat import Config, copy_with_booster
from .constraints import UnknownConstraintsError, recover_constraints
from .data import get_weight_and_margin
from .features import prepare_features
from .learning_rates import recover_learning_rates
from .metadata import METADATA_ATTRIBUTE, read_metadata, serialize_metadata
from .models import Model, get_booster, get_loss, get_missing_marker, load_booster
from .native_objectives import create_objective
from .prediction import predict_margins
from .serialization import ModelFile
from .wrapper_params import is_drop_in_wrapper, set_wrapper_loss


class XGBoostAdapter(ModelAdapter):
    precision = np.float32
    absent_value = np.nan
    margin_replaces_intercept = True

    def __init__(self, model: Model, thread_count: int | None = None) -> None:
        booster = get_booster(model)
        self._wrapper = None if isinstance(model, xgboost.Booster) else model
        self.model_file = ModelFile(booster)
        self.config = Config(booster)
        self.ensemble = self.model_file.read_ensemble()
        self.ensemble.learning_rates[:] = recover_learning_rates(
            self.ensemble, self.model_file, self.config
        )
        self.cover = self._read_cover()
        self.metadata = read_metadata(booster)
        self.training_row_count = self.metadata.get("training_row_count")
        self.loss = get_loss(model)
        self.missing = get_missing_marker(model)
        self.feature_names = self.model_file.feature_names or None
        self.feature_count = self.model_file.feature_count
        self.thread_count = thread_count or self.config.thread_count

        round_count = self.ensemble.round_count
        best_iteration = int(self.model_file.attributes.get("best_iteration", round_count))
        self.best_round_count = min(best_iteration + 1, round_count)
        # Only a wrapper's `predict` stops at `best_iteration`.
        self.prediction_round_count = (
            round_count if self._wrapper is None else self.best_round_count
        )

    def _read_cover(self) -> Array:
        nodes = self.model_file.nodes
        if "sum_hessian" not in nodes:
            return np.ones(len(nodes.leaf_nodes))
        return np.asarray(nodes["sum_hessian"][nodes.leaf_nodes], np.float64) / nodes.leaf_size

    def prepare_features(self, X: object, missing: float | None = None) -> FeatureMatrix:
        return prepare_features(X, self.model_file, self.missing if missing is None else missing)

    def get_weight_and_margin(
        self, X: object, weight: ArrayLike | None, base_margin: ArrayLike | None
    ) -> tuple[ArrayLike | None, ArrayLike | None]:
        if not isinstance(X, xgboost.DMatrix):
            return weight, base_margin
        stored_weight, stored_margin = get_weight_and_margin(X)
        return (
            stored_weight if weight is None else weight,
            stored_margin if base_margin is None else base_margin,
        )

    def get_constraints(self) -> list[int] | None:
        return recover_constraints(self.ensemble, self.model_file, self.config)

    def get_engine_indices(self) -> tuple[Array, Array]:
        nodes = self.model_file.nodes
        node_ids = nodes.leaf_nodes - nodes.tree_offsets[nodes.tree_indices[nodes.leaf_nodes]]
        tree_indices = self.ensemble.tree_indices.repeat(self.ensemble.leaf_counts)
        return tree_indices, self.ensemble.broadcast_to_values(node_ids)

    def get_feature_maxima(self) -> Array:
        splits = self.ensemble.trees.splits
        with np.errstate(over="ignore"):
            cuts = np.nextafter(splits["threshold"].astype(np.float32), np.float32(np.inf))
        maxima = np.full(self.feature_count, -np.inf, np.float32)
        np.maximum.at(maxima, splits["feature"], np.where(splits["is_categorical"], np.inf, cuts))
        return maxima

    def write_model(
        self,
        ensemble: TreeEnsemble,
        loss: Loss,
        constraints: Array | None,
        refit_data: RefitData | None = None,
    ) -> Model:
        booster = self._write_booster(ensemble, loss, constraints, refit_data)
        if self._wrapper is None:
            return booster
        wrapper = copy_with_booster(self._wrapper, booster)
        # Without `refit_data`, no leaf was fitted to `loss`, so the parameters still apply.
        if refit_data and (not is_drop_in_wrapper(wrapper) or loss != self.loss):
            set_wrapper_loss(wrapper, loss)
        return wrapper

    def _write_booster(
        self,
        ensemble: TreeEnsemble,
        loss: Loss,
        constraints: Array | None,
        refit_data: RefitData | None,
    ) -> xgboost.Booster:
        missing = self.missing
        if refit_data and refit_data.missing is not None:
            missing = refit_data.missing
        attributes = self.model_file.attributes.copy()
        attributes.pop("best_score", None)  # It is the score of the old leaves.
        is_newly_pruned = ensemble.is_pruned and not refit_data
        if is_newly_pruned or ensemble.round_count < self.ensemble.round_count:
            attributes.pop("best_ntree_limit", None)  # XGBoost 1.7 derives it again.
            if "best_iteration" in attributes:
                attributes["best_iteration"] = str(ensemble.round_count - 1)
        attributes[METADATA_ATTRIBUTE] = serialize_metadata(
            ensemble, loss, constraints, missing, self.training_row_count
        )
        params = self.config.get_inherited_params()
        # An unknown or pruned round has no rate to continue training with.
        if ensemble.round_count and ensemble.learning_rates[-1] > 0:
            params["eta"] = ensemble.learning_rates[-1]
        objective = create_objective(loss.get_loss_specs())
        # Continued training inherits the objective, which may be one that leafrefit lacks.
        if isinstance(loss, UnrecordedLoss) and ensemble.output_count == self.ensemble.output_count:
            objective = self.model_file.objective
        model_bytes = self.model_file.serialize_ensemble(ensemble, objective, attributes)
        return load_booster(model_bytes, params, constraints)

    def write_with_constraints(
        self, ensemble: TreeEnsemble, loss: Loss, refit_data: RefitData | None = None
    ) -> Model:
        model: Model
        try:
            model = super().write_with_constraints(ensemble, loss, refit_data)
        except UnknownConstraintsError:
            # The leaves still satisfy the constraints. Record none, so that a later refit raises.
            model = self.write_model(ensemble, loss, None, refit_data)
            booster = get_booster(model)
            metadata = read_metadata(booster)
            del metadata["monotone_constraints"]
            booster.set_attr(**{METADATA_ATTRIBUTE: json.dumps(metadata)})
        return model

    def write_single_output(self, ensemble: TreeEnsemble, loss: Loss) -> xgboost.Booster:
        return get_booster(self.write_with_constraints(ensemble, loss))

    def predict_margins(self, model: Model, matrix: FeatureMatrix) -> Array:
        return predict_margins(get_booster(model), matrix)
