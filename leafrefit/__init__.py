"""Exact leaves for MAE, quantile, Huber and any convex loss, in XGBoost and LightGBM."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from . import objectives
from .engines import ENGINE_LOADERS
from .inference.distribution import distribution
from .inference.metrics import coverage
from .inference.prediction import predict, split_outputs
from .interfaces.engine import register_engines
from .migrations import register_moved_classes
from .postprocessing.audit import audit_leaves
from .postprocessing.calibration import calibrate
from .postprocessing.intercept import intercept
from .postprocessing.pruning.prune_trees import prune_trees
from .postprocessing.refit import refit

if TYPE_CHECKING:
    from . import dask as dask
    from . import lightgbm as lightgbm
    from . import plot as plot
    from . import xgboost as xgboost
    from .estimator import LeafRefitRegressor as LeafRefitRegressor

__version__ = "0.4.0"
__all__ = [
    "audit_leaves",
    "calibrate",
    "coverage",
    "distribution",
    "intercept",
    "objectives",
    "predict",
    "prune_trees",
    "refit",
    "split_outputs",
]

register_engines(ENGINE_LOADERS)
register_moved_classes()


def __getattr__(name: str) -> Any:
    """Whatever needs an extra is imported on first use."""
    if name in ("dask", "lightgbm", "plot", "xgboost"):
        return import_module(f".{name}", __name__)
    if name == "LeafRefitRegressor":
        return import_module(".estimator", __name__).LeafRefitRegressor
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
