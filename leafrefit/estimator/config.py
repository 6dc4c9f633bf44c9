"""The values that control a fit, and the default tree parameters (see docs/benchmarks.md)."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..boosting.loop import BoostingLoop
from ..core.target_data import TargetData
from ..interfaces.engine import Engine, get_engine
from ..interfaces.trainer import Trainer, TrainingSettings, TreeParams
from ..objectives import Loss
from ..objectives.loss_specs import LossSpec
from ..utils.validation import FeatureMatrix
from .cross_validation import MAX_VALIDATION_ROWS, MIN_SAMPLE_SIZE

# Tree parameters of the location model's base learners. Small and large trees, with optimal and
# random thresholds, make different errors, so they stack well. The last is the best on its own.
_LOCATION_TREE_PARAMS = (
    TreeParams(0.15, 6, 3, 0.8),
    TreeParams(0.2, 8, 1, 0.6, reg_lambda=2, has_random_thresholds=True),
    TreeParams(0.15, 24, 1, 1.0, reg_lambda=6, has_random_thresholds=True),
    TreeParams(0.07, 32, 5, 0.5, subsample=0.7, max_bin=1023),
)
# The only base learner on large data, which supports larger trees and needs no stacking.
_LARGE_DATA_TREE_PARAMS = TreeParams(0.1, 127, 20, 0.6, max_bin=1023)
# Minimum row count of a subsample with grow_fraction="auto". Smaller ones give worse splits.
_MIN_SUBSAMPLE_ROWS = 200_000
# Maximum number of subsamples with grow_fraction="auto", so a tree sees at least 25% of the rows.
_MAX_SUBSAMPLE_COUNT = 4


@dataclass(frozen=True)
class FitConfig:
    """The estimator's validated parameters, and the properties of X that the trainers need."""

    engine_name: str
    engine_params: dict[str, object]
    settings: TrainingSettings
    tree_overrides: dict[str, Any]  # The fields of `TreeParams` that the user has set.
    n_estimators: int | None
    early_stopping_rounds: int | None
    calibrate: bool
    has_user_cv: bool
    grow_fraction: float | str
    row_count: int  # Of the rows that the final model is trained on.
    feature_names: list[str] | None
    categories: dict[int, list[object]]
    report_progress: Callable[[], object]

    @property
    def engine(self) -> Engine:
        return get_engine(self.engine_name)

    @property
    def loss_specs(self) -> list[LossSpec]:
        return self.settings.loss.get_loss_specs()

    @property
    def is_large_data(self) -> bool:
        return self.row_count > MAX_VALIDATION_ROWS

    @property
    def allows_location_model(self) -> bool:
        """Small data cannot validate a location model. On large data, one level gains nothing."""
        if self.row_count < MIN_SAMPLE_SIZE:
            return False
        return not self.is_large_data or len(self.loss_specs) > 1

    @property
    def location_tree_params(self) -> list[TreeParams]:
        """The tree parameters of each base learner of the location model."""
        if self.is_large_data:
            defaults = [_LARGE_DATA_TREE_PARAMS]
        elif self.n_estimators or self.tree_overrides.keys() & {"max_depth", "max_leaves"}:
            defaults = [_LOCATION_TREE_PARAMS[-1]]
        else:
            defaults = list(_LOCATION_TREE_PARAMS)
        return [self._apply_overrides(tree_params) for tree_params in defaults]

    @property
    def level_tree_params(self) -> TreeParams:
        """The parameters of the trees that are boosted on the estimator's loss."""
        if self.is_large_data:
            max_leaves = min(int(self.row_count**0.5 / 5), 127)
            return self._apply_overrides(TreeParams(0.1, max_leaves, 20, 0.8))
        max_leaves = max(int(self.row_count**0.5 / 6), 8)
        min_samples_leaf = int(np.clip(self.row_count // 12, 1, 30))
        return self._apply_overrides(TreeParams(0.07, max_leaves, min_samples_leaf, 0.7))

    @property
    def baseline_tree_params(self) -> TreeParams:
        """Those of the candidate without a location model. Small trees suit noisy data."""
        defaults = self.level_tree_params
        if self.is_large_data:
            return defaults
        defaults = defaults._replace(max_leaves=12, subsample=0.6, colsample_bynode=0.5)
        return self._apply_overrides(defaults)

    def _apply_overrides(self, defaults: TreeParams) -> TreeParams:
        if "max_depth" in self.tree_overrides:
            # The user's max_depth replaces the default limit on the leaf count.
            defaults = defaults._replace(max_leaves=None)
        return defaults._replace(**self.tree_overrides)

    def create_trainer(
        self, tree_params: TreeParams, loss: Loss, matrix: FeatureMatrix, targets: TargetData
    ) -> Trainer:
        settings = replace(self.settings, loss=loss, learning_rate=tree_params.learning_rate)
        return self.engine.create_trainer(
            settings,
            tree_params,
            self.engine_params,
            matrix,
            targets,
            self.feature_names,
            self.categories,
        )

    def create_loop(
        self,
        tree_params: TreeParams,
        loss: Loss,
        matrix: FeatureMatrix,
        targets: TargetData,
        round_count: int,
    ) -> BoostingLoop:
        trainer = self.create_trainer(tree_params, loss, matrix, targets)
        return BoostingLoop(trainer, matrix, targets, round_count, self._resolve_grow_fraction())

    def _resolve_grow_fraction(self) -> float:
        if not isinstance(self.grow_fraction, str):
            return self.grow_fraction
        subsample_count = np.clip(self.row_count // _MIN_SUBSAMPLE_ROWS, 1, _MAX_SUBSAMPLE_COUNT)
        return float(1 / subsample_count)
