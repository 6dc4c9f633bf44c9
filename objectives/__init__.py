"""Losses that serve as objectives for XGBoost and LightGBM, and as targets for exact leaves."""

from .base import Loss
from .losses import MAE, MAPE, Expectile, Huber, Newsvendor, Quantile, SquaredError, Tweedie

__all__ = ["MAE", "MAPE", "Expectile", "Huber", "Loss", "Newsvendor", "Quantile"]
__all__ += ["SquaredError", "Tweedie"]
