"""What an engine supplies, and how the engine of a model is found."""

from collections.abc import Callable, Mapping
from functools import cache, singledispatch
from typing import Any, Protocol

from ..core.target_data import TargetData
from ..objectives import Loss
from ..objectives.loss_specs import LossSpec
from ..utils.validation import Array, FeatureMatrix
from .model_adapter import ModelAdapter
from .trainer import Trainer, TrainingSettings, TreeParams


class Engine(Protocol):
    """A boosting library. The module `engine` of each engine's package implements this.

    `model` is the library's Booster or scikit-learn regressor.
    """

    @property
    def adapter_type(self) -> type[ModelAdapter]:
        """The adapter class, whose attributes state how the engine stores and routes."""

    def create_adapter(self, model: Any, thread_count: int | None = None) -> ModelAdapter:
        """Read a trained model."""

    def create_trainer(
        self,
        settings: TrainingSettings,
        tree_params: TreeParams,
        overrides: dict[str, Any],
        matrix: FeatureMatrix,
        targets: TargetData,
        feature_names: list[str] | None,
        categories: dict[int, list[Any]],
    ) -> Trainer:
        """Prepare one of the estimator's training runs. `overrides` has native parameters."""

    def predict(self, model: Any, X: object, **options: Any) -> Array:
        """Predict as `leafrefit.predict` documents."""

    def get_loss(self, model: Any) -> Loss | None:
        """Return the loss that a model records, if any."""

    def compute_feature_gains(self, booster: Any) -> Array:
        """Return each feature's total split gain."""

    def can_store(self, loss_specs: list[LossSpec]) -> bool:
        """Return whether one Booster can hold all these outputs."""


_LOADERS: dict[str, Callable[[], Engine]] = {}


def register_engines(loaders: Mapping[str, Callable[[], Engine]]) -> None:
    """Register a function that imports each engine, by the name of the library's package."""
    _LOADERS.update(loaders)


@cache
def get_engine(name: str) -> Engine:
    return _LOADERS[name]()


def find_engine(model: object) -> Engine:
    package_names = {base.__module__.partition(".")[0] for base in type(model).__mro__}
    for name in package_names & _LOADERS.keys():
        return get_engine(name)
    raise TypeError(
        "model must be an XGBoost or LightGBM Booster or scikit-learn regressor, a "
        "LeafRefitRegressor, or a Pipeline, search or TransformedTargetRegressor around one; "
        f"got {type(model).__name__}"
    )


@singledispatch
def read_model(model: object, thread_count: int | None = None) -> ModelAdapter:
    """Return the adapter of a model. The estimator registers its own."""
    return find_engine(model).create_adapter(model, thread_count)
