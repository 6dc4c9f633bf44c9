"""The `Trainer` for XGBoost: the engine's side of one training run."""

import os
from functools import partial

import numpy as np
import xgboost

from ..core.ensemble import TreeEnsemble, TreeStructures
from ..core.leaf_updater import MarginAccumulator
from ..core.target_data import TargetData
from ..interfaces.model_adapter import ModelAdapter
from ..interfaces.trainer import ComputeMetrics, GrowTree, Trainer
from ..objectives import MAE
from ..objectives.base import with_default_link
from ..utils.collective import get_active_collective
from ..utils.validation import Array, FeatureMatrix
from . import data
from .categories import have_compatible_categories
from .compat import Config, get_min_base_score
from .metadata import METADATA_ATTRIBUTE, has_placeholder_objective, serialize_metadata
from .metrics import Scorer
from .model_adapter import XGBoostAdapter
from .models import Model, get_booster, load_booster
from .native_objectives import create_objective, get_objective_name, get_objective_params
from .params import ParamsLike, TrainingParams, normalize_params
from .prediction import predict_margins
from .tree_grower import TreeGrower

# What XGBoost accepts as `xgb_model`: a model, the path of its file, or the file's content.
type ModelSource = Model | str | os.PathLike[str] | bytearray

# The quantile of the positive row weights that scales the parameters in units of weight. It is
# low, so that those parameters do not prevent splits among rows of small weight.
_WEIGHT_SCALE_QUANTILE = 0.1


class XGBoostTrainer(Trainer):
    adapter_type: type[ModelAdapter] = XGBoostAdapter
    stopping_metric = -1

    def __init__(
        self,
        params: ParamsLike | None,
        dtrain: xgboost.DMatrix,
        obj: object = None,
        xgb_model: ModelSource | None = None,
    ) -> None:
        self.dtrain = dtrain
        # A worker without rows may report no columns.
        feature_count = int(get_active_collective().max(np.array([dtrain.num_col()]))[0])
        initial_model = None if xgb_model is None else XGBoostAdapter(resolve_booster(xgb_model))
        inherited_params = _get_inherited_params(initial_model) if initial_model else {}
        feature_names = list(dtrain.feature_names) if dtrain.feature_names else None
        self._params = TrainingParams(
            inherited_params | normalize_params(params), obj, feature_names, feature_count
        )
        self.settings = self._params.settings
        self.initial_model: ModelAdapter | None = initial_model
        if initial_model:
            self.settings.loss = with_default_link(self.settings.loss, initial_model.ensemble.link)
            self._params.loss_specs = self.settings.loss.get_loss_specs()
        self._template = data.create_template_model(dtrain, self._params.grower_params)
        self._missing = getattr(dtrain, "missing", None)
        self._training_row_count: int | None = None
        self.attributes: dict[str, str | None] = {}
        if initial_model:
            self._check_initial_model(initial_model)
            self.attributes = {
                name: value
                for name, value in initial_model.model_file.attributes.items()
                if not name.startswith("best_") and name != METADATA_ATTRIBUTE
            }

    def _check_initial_model(self, model: XGBoostAdapter) -> None:
        leaf_size = model.model_file.nodes.leaf_size
        if leaf_size > 1:
            raise ValueError(
                f"xgb_model must have scalar leaves; got vector leaves of size {leaf_size}, "
                "which can be refitted but not continued"
            )
        data.check_splits_on_bin_edges(self.dtrain, model.ensemble.trees.splits)
        if model.feature_count != self._template.feature_count:
            raise ValueError(
                f"dtrain must have the {model.feature_count} features of xgb_model; "
                f"got {self._template.feature_count} features"
            )
        if model.feature_names and model.feature_names != self._template.feature_names:
            raise ValueError(
                f"dtrain must have the features of xgb_model, {model.feature_names[:10]}; "
                f"got {self._template.feature_names[:10]}"
            )
        if not have_compatible_categories(model.model_file, self._template):
            raise ValueError(
                "dtrain must have the categories of xgb_model; got different categories. "
                "Build it with feature_types=xgb_model.get_categories()"
            )

    def unpack_dataset(self, data_set: xgboost.DMatrix) -> tuple[FeatureMatrix, TargetData]:
        targets = data.extract_targets(data_set)
        if data_set is self.dtrain:
            self._register_training_targets(targets)
            categories = {}
        else:
            grower_params = self._params.grower_params
            categories = data.read_dmatrix_categories(data_set, self._template, grower_params)
            data.check_same_bins(data_set, self.dtrain)
        return data.extract_features(data_set, self._template, categories), targets

    def _register_training_targets(self, targets: TargetData) -> None:
        """Validate the targets, and update the state that depends on them."""
        targets.check_resolution(was_rounded=True)
        if targets.base_margin is not None:
            self._clip_unused_intercept()
        self._training_row_count = targets.positive_weight_count
        if self.initial_model:
            # If the initial model's row count is unknown, so is the continued model's.
            initial_count = self.initial_model.training_row_count
            self._training_row_count = initial_count and max(
                initial_count, self._training_row_count
            )
        output_count = max(targets.target_count, len(self._params.loss_specs))
        if self._params.output_count not in (None, output_count):
            raise ValueError(
                f"num_target must be {output_count}, the output count of y and the loss; "
                f"got {self._params.output_count}"
            )

    def _clip_unused_intercept(self) -> None:
        """A base margin replaces `base_score`, so the leaves must not offset its lower bound."""
        if self.settings.intercept is not None:
            objective_name = get_objective_name(create_objective(self._params.loss_specs))
            min_base_score = get_min_base_score(objective_name)
            self.settings.intercept = np.maximum(self.settings.intercept, min_base_score)

    def create_tree_grower(self, matrix: FeatureMatrix, subsamples: list[Array] | None) -> GrowTree:
        initial_tree_count = 0
        if self.initial_model:
            ensemble = self.initial_model.ensemble
            trees_per_round = 1 if self.settings.shares_splits else ensemble.output_count
            initial_tree_count = ensemble.round_count * trees_per_round
        self._grower = TreeGrower(
            self._params.grower_params, self.dtrain, matrix, subsamples, initial_tree_count
        )
        return self._grower

    def create_scorer(self, accumulator: MarginAccumulator, targets: TargetData) -> ComputeMetrics:
        empty_ensemble = TreeEnsemble(np.zeros(len(accumulator.margins)))
        objective = create_objective(MAE().get_loss_specs())
        empty_model = self._template.serialize_ensemble(empty_ensemble, objective, {})
        return Scorer(self._params, accumulator, targets, empty_model)

    def update_params(self, params: dict[str, object]) -> None:
        """Change normalized parameters for the rounds that follow."""
        grower_changes = self._params.update_params(params)
        # `eta` does not affect a tree's splits, and reconfiguring XGBoost every round is slow.
        if grower_changes.keys() - {"eta"}:
            self._grower.update_params(grower_changes)

    def create_stump(self) -> tuple[TreeStructures, bytes]:
        nodes = self._template.nodes
        return nodes.read_structures(), nodes.serialized_trees[0]

    def write_booster(self, ensemble: TreeEnsemble) -> xgboost.Booster:
        settings = self.settings
        attributes = {name: value for name, value in self.attributes.items() if value is not None}
        attributes[METADATA_ATTRIBUTE] = serialize_metadata(
            ensemble, settings.loss, settings.constraints, self._missing, self._training_row_count
        )
        params = Config(self._grower.booster).get_inherited_params() | {
            "eta": settings.learning_rate,
            "max_delta_step": settings.max_delta_step,
            "seed": settings.seed,
        }
        objective = create_objective(self._params.loss_specs)
        model_bytes = self._template.serialize_ensemble(ensemble, objective, attributes)
        booster = load_booster(model_bytes, params, settings.constraints)
        booster.set_param(self._params.get_metric_params() if self._params.metrics else [])
        return booster

    def predict_margins(self, booster: xgboost.Booster, matrix: FeatureMatrix) -> Array:
        return predict_margins(booster, matrix)

    def train_least_squares(
        self,
        targets: TargetData,
        validation_set: tuple[FeatureMatrix, TargetData] | None,
        round_count: int,
        early_stopping_rounds: int,
    ) -> tuple[xgboost.Booster, int]:
        weight = np.ones(len(targets)) if targets.weight is None else targets.weight
        params = self._params.grower_params | {"base_score": 0.0, "eval_metric": "mae"}
        weight_scale = np.quantile(weight[weight > 0], _WEIGHT_SCALE_QUANTILE)
        for name in ("min_child_weight", "lambda"):
            params[name] = float(self._params.grower_params[name]) * weight_scale

        def compute_derivatives(prediction: Array, _: xgboost.DMatrix) -> tuple[Array, Array]:
            return weight * (prediction - targets.y), weight

        train = partial(xgboost.train, params, self.dtrain, round_count, obj=compute_derivatives)
        if validation_set is None:
            return train(), round_count
        validation_matrix, validation_targets = validation_set
        dvalid = xgboost.DMatrix(
            validation_matrix,
            validation_targets.y,
            weight=validation_targets.weight,
            **data.get_feature_options(self.dtrain),
        )
        booster = train(
            evals=[(dvalid, "validation")],
            early_stopping_rounds=early_stopping_rounds,
            verbose_eval=False,
        )
        best_round_count = booster.best_iteration + 1
        return booster[:best_round_count], best_round_count


def resolve_booster(source: ModelSource) -> xgboost.Booster:
    """Return the Booster of a model, or load one from a file."""
    if isinstance(source, xgboost.Booster) or hasattr(source, "get_booster"):
        return get_booster(source)
    return xgboost.Booster(model_file=source)


def _get_inherited_params(model: XGBoostAdapter) -> dict[str, object]:
    """Return the parameters that, as in XGBoost, apply unless the continuing call gives others."""
    params = model.config.get_inherited_params()
    objective_params = get_objective_params(model.model_file.objective)
    params["quantile_alpha"] = objective_params.get("quantile_alpha")
    params["eval_metric"] = model.config.explicit_metrics or None
    # A placeholder objective is not the model's loss, so the caller must give the loss again.
    if not has_placeholder_objective(model.metadata):
        params["objective"] = model.model_file.objective_name
    if params.get("min_child_weight") == "1":  # XGBoost's default, so the user did not set it.
        del params["min_child_weight"]
    if model.metadata:
        params["monotone_constraints"] = model.get_constraints()
    return normalize_params(params)
