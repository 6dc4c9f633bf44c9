"""The scikit-learn estimator."""

from ..utils.optional_dependencies import require_extra

with require_extra("sklearn"):
    import sklearn  # noqa: F401

from .regressor import LeafRefitRegressor

__all__ = ["LeafRefitRegressor"]
