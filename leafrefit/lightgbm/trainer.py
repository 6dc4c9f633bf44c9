"""LightGBM's implementation of `interfaces.trainer.Trainer`."""

from collections.abc import Mapping
from pathlib import Path

import lightgbm
import numpy as np

from ..core.ensemble import TreeEnsemble, TreeStructures
from ..core.leaf_updater import MarginAccumulator
from ..core.target_data import TargetData
from ..interfaces.model_adapter import ModelAdapter
from ..interfaces.trainer import ComputeMetrics, GrowTree, Trainer
from ..objectives.base import with_default_link
from ..utils.constraints import as_constraints
from ..utils.dataframes import Table
from ..utils.validation import Array, FeatureMatrix
from . import data
from .features import create_feature_matrix, sanitize_name
from .metrics import MetricEvaluator, resolve_metric_names
from .model_adapter import LightGBMAdapter, get_booster, load_booster, predict_margins
from .params import (
    create_training_settings,
    normalize_params,
    select_engine_params,
    update_leaf_settings,
)
from .serialization import ModelFile
from .tree_format import SerializedTree, create_single_leaf_tree
from .tree_grower import TreeGrower

type InitModel = str | Path | lightgbm.Booster | lightgbm.LGBMModel

# Maximum row count of a dense subsample that defaults to column-wise histograms. Up to it, timing
# both layouts costs LightGBM more than the faster one saves.
_MAX_COLUMN_WISE_ROW_COUNT = 100_000
# The parameters that a callback cannot change, since the loss and the metrics are built once.
_IMMUTABLE_PARAMS = ("objective", "metric", "alpha", "monotone_constraints")


def load_init_booster(init_model: InitModel) -> lightgbm.Booster:
    if isinstance(init_model, str | Path):
        return lightgbm.Booster(model_file=init_model)
    return get_booster(init_model)


class LightGBMTrainer(Trainer):
    adapter_type: type[ModelAdapter] = LightGBMAdapter
    stopping_metric = 0

    def __init__(
        self,
        params: Mapping[str, object],
        train_set: lightgbm.Dataset,
        init_model: InitModel | None = None,
    ) -> None:
        """Validate `params`, and construct `train_set` without freeing its values."""
        self.params = normalize_params(params)
        self.train_set = train_set
        # A subset inherits the weights of its reference.
        self.is_weighted = train_set.weight is not None or train_set.used_indices is not None
        self.settings = create_training_settings(self.params)
        resolve_metric_names(self.params, self.settings.loss.get_loss_specs())  # Raises early.
        adapter = None if init_model is None else LightGBMAdapter(load_init_booster(init_model))
        self.initial_model: ModelAdapter | None = adapter
        inherited_constraints = None
        if adapter:
            self.settings.loss = with_default_link(self.settings.loss, adapter.ensemble.link)
            inherited_constraints = adapter.get_constraints()
        self._engine_params = select_engine_params(self.params)
        # Constraints may be given by feature name, and only a constructed Dataset has the names.
        constraints = self._engine_params.pop("monotone_constraints", inherited_constraints)
        data.construct_dataset(train_set, self._engine_params)
        self._set_constraints(constraints)
        if adapter:
            adapter.check_compatible_features(train_set)

    def _set_constraints(self, constraints: object) -> None:
        if isinstance(constraints, dict):
            constraints = {
                sanitize_name(feature) if isinstance(feature, str) else feature: sign
                for feature, sign in constraints.items()
            }
        names = self.train_set.get_feature_name()
        self.settings.constraints = as_constraints(constraints, names, len(names))
        if self.settings.constraints is not None:
            self._engine_params["monotone_constraints"] = self.settings.constraints.tolist()

    def unpack_dataset(self, dataset: lightgbm.Dataset) -> tuple[FeatureMatrix, TargetData]:
        train_set = self.train_set
        if dataset is not train_set:
            data.construct_dataset(dataset, select_engine_params(self.params), reference=train_set)
        table = Table.from_input(data.get_raw_values(train_set))
        names = [sanitize_name(name) for name in table.names] if table else None
        values = data.get_raw_values(dataset)
        matrix = create_feature_matrix(
            values, names, train_set.num_feature(), train_set.pandas_categorical
        )
        if matrix.shape[0] != dataset.num_data():
            raise ValueError(
                f"a Dataset's data must have the {dataset.num_data()} rows that it was built from; "
                f"got {matrix.shape[0]}"
            )
        if dataset is train_set:
            data.check_values_unchanged(train_set, matrix)
        # As in LightGBM, the predictions of `init_model` replace `init_score`.
        return matrix, data.read_targets(dataset, use_init_score=self.initial_model is None)

    def create_tree_grower(self, matrix: FeatureMatrix, subsamples: list[Array] | None) -> GrowTree:
        initial_round_count = self.initial_model.ensemble.round_count if self.initial_model else 0
        is_small = subsamples and len(subsamples[0]) <= _MAX_COLUMN_WISE_ROW_COUNT
        is_dense = isinstance(matrix, np.ndarray)
        if is_small and is_dense and "force_row_wise" not in self._engine_params:
            self._engine_params.setdefault("force_col_wise", True)
        self._grower = TreeGrower(
            self._engine_params, self.train_set, subsamples, initial_round_count, self.is_weighted
        )
        return self._grower.grow_tree

    def create_scorer(self, accumulator: MarginAccumulator, targets: TargetData) -> ComputeMetrics:
        loss_specs = self.settings.loss.get_loss_specs()
        link = loss_specs[0].link
        evaluator = MetricEvaluator(self.params, loss_specs, targets)
        return lambda: evaluator.compute_metrics(link.to_prediction(accumulator.margins))

    def update_params(self, params: Mapping[str, object]) -> None:
        """Apply `params` from the next round on."""
        changes = normalize_params(params)
        if immutable_names := changes.keys() & _IMMUTABLE_PARAMS:
            name = min(immutable_names)
            raise ValueError(f"{name} cannot change during training; got {changes[name]!r}")
        update_leaf_settings(self.settings, changes)
        self.params |= changes
        self._grower.update_params(select_engine_params(changes))

    def create_stump(self) -> tuple[TreeStructures, SerializedTree]:
        return create_single_leaf_tree(self.train_set.num_data())

    def write_booster(self, ensemble: TreeEnsemble) -> lightgbm.Booster:
        settings = self.settings
        # The growing Boosters have their own values of these two.
        overrides: dict[str, object] = {
            "learning_rate": settings.learning_rate,
            "seed": settings.seed,
        }
        model_file = ModelFile(self._grower.empty_model_text)
        text = model_file.serialize_model(ensemble, settings.loss, settings.constraints, overrides)
        return load_booster(text, self.params, settings.loss.get_loss_specs())

    def predict_margins(self, booster: lightgbm.Booster, matrix: FeatureMatrix) -> Array:
        return predict_margins(booster, matrix, self.settings.thread_count)

    def train_least_squares(
        self,
        targets: TargetData,
        validation: tuple[FeatureMatrix, TargetData] | None,
        round_count: int,
        early_stopping_rounds: int,
    ) -> tuple[lightgbm.Booster, int]:
        train_set = self.train_set.set_label(targets.y).set_weight(targets.weight)
        valid_set = None
        if validation is not None:
            matrix, valid_targets = validation
            valid_set = lightgbm.Dataset(
                matrix, valid_targets.y, train_set, valid_targets.weight, params=self._engine_params
            )
        early_stopping = lightgbm.early_stopping(early_stopping_rounds, verbose=False)
        # Not `lightgbm.train`, which experiment trackers replace in order to log each call.
        booster = lightgbm.engine.train(
            self._engine_params | {"objective": "l2", "metric": "l1"},
            train_set,
            round_count,
            valid_sets=None if valid_set is None else [valid_set],
            keep_training_booster=True,  # Otherwise `train` serialises and parses the model.
            callbacks=None if valid_set is None else [early_stopping],
        )
        booster.best_iteration = booster.best_iteration or round_count
        while booster.current_iteration() > booster.best_iteration:
            booster.rollback_one_iter()
        return booster, booster.best_iteration
