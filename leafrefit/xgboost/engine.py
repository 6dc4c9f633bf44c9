"""XGBoost as an implementation of `interfaces.engine.Engine`."""

from collections.abc import Mapping, Sequence

import numpy as np
import xgboost

from ..core.target_data import TargetData
from ..interfaces.trainer import TrainingSettings, TreeParams
from ..objectives.loss_specs import LossSpec
from ..utils.validation import Array, FeatureMatrix
from .categories import create_category_attributes
from .data import create_dmatrix
from .model_adapter import XGBoostAdapter
from .models import Model
from .models import get_loss as get_loss
from .params import create_native_params
from .prediction import predict as predict
from .trainer import XGBoostTrainer

adapter_type = XGBoostAdapter


def create_adapter(model: Model, thread_count: int | None = None) -> XGBoostAdapter:
    return XGBoostAdapter(model, thread_count)


def create_trainer(
    settings: TrainingSettings,
    tree_params: TreeParams,
    overrides: Mapping[str, object],
    matrix: FeatureMatrix,
    targets: TargetData,
    feature_names: list[str] | None,
    categories: Mapping[int, Sequence[object]],
) -> XGBoostTrainer:
    dtrain = create_dmatrix(matrix, targets, feature_names, categories, settings.thread_count)
    trainer = XGBoostTrainer(create_native_params(settings, tree_params, overrides), dtrain)
    trainer.attributes |= create_category_attributes(categories)
    return trainer


def compute_feature_gains(booster: xgboost.Booster) -> Array:
    names = booster.feature_names or [f"f{index}" for index in range(booster.num_features())]
    gains = booster.get_score(importance_type="total_gain")
    return np.array([gains.get(name, 0.0) for name in names])


def can_store(loss_specs: list[LossSpec]) -> bool:
    return True
