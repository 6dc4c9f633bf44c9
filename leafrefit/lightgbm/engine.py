"""LightGBM as an implementation of `interfaces.engine.Engine`."""

import lightgbm
import numpy as np

from ..core.target_data import TargetData
from ..interfaces.trainer import TrainingSettings, TreeParams
from ..utils.dataframes import sanitize_names
from ..utils.validation import Array, FeatureMatrix
from .features import sanitize_name, serialize_categories
from .model_adapter import LightGBMAdapter
from .model_adapter import get_loss as get_loss
from .params import create_native_params
from .prediction import predict as predict
from .serialization import can_store as can_store
from .trainer import LightGBMTrainer

adapter_type = LightGBMAdapter


def create_adapter(model: object, thread_count: int | None = None) -> LightGBMAdapter:
    return LightGBMAdapter(model, thread_count)


def create_trainer(
    settings: TrainingSettings,
    tree_params: TreeParams,
    overrides: dict[str, object],
    matrix: FeatureMatrix,
    targets: TargetData,
    feature_names: list[str] | None,
    categories: dict[int, list[object]],
) -> LightGBMTrainer:
    # The labels are placeholders: the boosting loop receives `targets` itself.
    dataset = lightgbm.Dataset(
        matrix,
        np.zeros(len(targets), np.float32),
        feature_name=sanitize_names(feature_names, sanitize_name) or "auto",
        categorical_feature=list(categories) or "auto",
    )
    trainer = LightGBMTrainer(create_native_params(settings, tree_params, overrides), dataset)
    trainer.is_weighted = targets.weight is not None
    dataset.pandas_categorical = serialize_categories(list(categories.values())) or None
    return trainer


def compute_feature_gains(booster: lightgbm.Booster) -> Array:
    return np.asarray(booster.feature_importance("gain"))
