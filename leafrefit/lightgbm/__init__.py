"""LightGBM: drop-in replacements for `train`, `cv` and the regressor, with exact leaves."""

from ..utils.optional_dependencies import require_extra

with require_extra("lightgbm"):
    import lightgbm  # noqa: F401

from .sklearn import LGBMRegressor
from .training import cv, train

__all__ = ["LGBMRegressor", "cv", "train"]
