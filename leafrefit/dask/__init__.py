"""Exact leaves across a Dask cluster. Workers exchange aggregate statistics, never rows."""

from ..utils.optional_dependencies import require_extra

with require_extra("dask"):
    import dask  # noqa: F401
    import distributed  # noqa: F401

from .api import refit, train

__all__ = ["refit", "train"]
