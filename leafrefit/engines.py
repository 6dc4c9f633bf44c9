"""Lists the engines. Each is imported on first use, since its library is optional."""

from .interfaces.engine import Engine


def _load_xgboost() -> Engine:
    from .xgboost import engine

    return engine


def _load_lightgbm() -> Engine:
    from .lightgbm import engine

    return engine


ENGINE_LOADERS = {"xgboost": _load_xgboost, "lightgbm": _load_lightgbm}
