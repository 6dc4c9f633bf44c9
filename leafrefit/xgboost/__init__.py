"""XGBoost: drop-in replacements for `train`, `cv` and the regressor, with exact leaves."""

from ..utils.optional_dependencies import require_extra

with require_extra("xgboost"):
    import xgboost  # noqa: F401

from .sklearn import XGBRegressor
from .training import cv, train

__all__ = ["XGBRegressor", "cv", "train"]
