"""What training and the estimator need from an engine."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from ..core.ensemble import TreeEnsemble, TreeStructures
from ..core.leaf_updater import MarginAccumulator
from ..core.target_data import TargetData
from ..objectives import Loss
from ..utils.validation import Array, FeatureMatrix
from .model_adapter import ModelAdapter

# Grows one tree from a subsample's index and its rows' gradient and Hessian. It returns the tree's
# structure, and the engine's serialized form of it.
GrowTree = Callable[[int, Array, Array], tuple[TreeStructures, object]]
# Returns the current metrics of one evaluation set, by name.
ComputeMetrics = Callable[[], dict[str, float]]


@dataclass
class TrainingSettings:
    """The parameters of `train` that leafrefit acts on, under one name for both engines."""

    loss: Loss
    learning_rate: float
    max_delta_step: float = 0.0  # Maximum absolute minimiser, or 0 for no limit.
    constraints: Array | None = None
    intercept: Array | None = None  # In units of y. By default it is the loss's minimiser.
    shares_splits: bool = True  # Whether one tree serves all the outputs of a round.
    shrinks_small_leaves: bool = True  # False if the user has set a minimum leaf size.
    seed: int = 0
    thread_count: int = 0


class TreeParams(NamedTuple):
    """The estimator's tree parameters, under one name for both engines."""

    learning_rate: float
    max_leaves: int | None
    min_samples_leaf: int
    colsample_bynode: float
    subsample: float = 1.0
    reg_lambda: float = 0.0
    has_random_thresholds: bool = False  # Only LightGBM can draw these.
    max_bin: int = 255
    max_depth: int | None = None


class Trainer(Protocol):
    """An engine's side of one training run, made from its parameters and training set.

    `BoostingLoop` unpacks the training set and creates the tree grower when it is constructed.
    """

    settings: TrainingSettings
    adapter_type: type[ModelAdapter]
    initial_model: ModelAdapter | None  # The model that this run continues.
    stopping_metric: int  # Index of the metric on which the estimator stops early.

    def unpack_dataset(self, dataset: Any, /) -> tuple[FeatureMatrix, TargetData]:
        """Return the features and targets of one of the engine's data sets."""

    def create_tree_grower(
        self, matrix: FeatureMatrix, subsample_indices: list[Array] | None, /
    ) -> GrowTree:
        """Return a function that grows one tree on a subsample, or on all rows for None."""

    def create_scorer(
        self, accumulator: MarginAccumulator, targets: TargetData, /
    ) -> ComputeMetrics:
        """Return a function that evaluates the accumulator's current margins."""

    def create_stump(self) -> tuple[TreeStructures, object]:
        """Return a tree of one leaf, and its serialized form."""

    def write_booster(self, ensemble: TreeEnsemble, /) -> Any:
        """Return an ordinary Booster that holds `ensemble`."""

    def predict_margins(self, booster: Any, matrix: FeatureMatrix, /) -> Array:
        """Return the engine's unsorted margins."""

    def train_least_squares(
        self,
        targets: TargetData,
        validation_set: tuple[FeatureMatrix, TargetData] | None,
        max_rounds: int,
        early_stopping_rounds: int,
        /,
    ) -> tuple[Any, int]:
        """Return a native squared-error Booster and its rounds, stopped on the validation MAE."""
