"""A trained model of any kind, as post-processing sees it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..core.ensemble import TreeEnsemble, compute_offsets
from ..core.target_data import TargetData
from ..objectives import Loss
from ..utils.constraints import as_constraints
from ..utils.validation import Array, FeatureMatrix


@dataclass(frozen=True)
class RefitData:
    """The rows that a model was refitted or calibrated on, from which it updates its metadata."""

    X: object  # As the caller gave it.
    matrix: FeatureMatrix
    targets: TargetData
    missing: float | None
    source_outputs: list[int]  # The old output from which each new one began.
    init_factors: Array  # The factor for each new output's init margins.


class ModelAdapter(ABC):
    """Reads a trained model as a `TreeEnsemble` with metadata, and writes changed copies of it.

    An adapter is immutable, so its methods may be called in any order.
    """

    precision: type[np.floating]  # The type in which leaf values are stored.
    absent_value: float  # The value of a sparse matrix's unstored entries.
    # XGBoost ignores its intercept when there is a base margin. LightGBM adds both.
    margin_replaces_intercept: bool
    # Whether a numeric `decay` may fit an intercept when there is a base margin.
    has_intercept_beside_margin = False
    # Whether decay="auto" may replace the leaves. That would lose a cross-fitted calibration.
    is_replaceable = True
    stores_intercept = True  # Otherwise the first round's leaves include it.
    # Whether an engine predicts with the model, so that it can verify margins.
    is_native_model = True
    lower_bound = -np.inf  # The model raises smaller predictions to it.

    ensemble: TreeEnsemble
    cover: Array  # Per leaf of each tree, the row count or Hessian sum that it was grown on.
    feature_names: list[str] | None
    feature_count: int
    prediction_round_count: int  # The rounds that the model's `predict` uses by default.
    best_round_count: int  # The rounds up to the best one, or all without early stopping.
    training_row_count: int | None = None  # None if the model does not record it.
    thread_count: int | None = None
    loss: Loss | None = None  # None if the model does not record it.

    @abstractmethod
    def prepare_features(self, X: object, missing: float | None = None) -> FeatureMatrix:
        """Return the matrix that the engine would route for this input."""

    def get_weight_and_margin(
        self, X: object, weight: ArrayLike | None, base_margin: ArrayLike | None
    ) -> tuple[ArrayLike | None, ArrayLike | None]:
        """Return the given weights and base margin, or else those that `X` carries."""
        return weight, base_margin

    def predict_init_margins(
        self, X: object, matrix: FeatureMatrix, outputs: list[int]
    ) -> Array | None:
        """Return the init model's margins, shaped (outputs, rows). They scale with the trees."""
        return None

    def get_init_margin_deciles(self) -> Array | None:
        """Return the deciles of the training rows' init margin plus base margin, if recorded."""
        return None

    def find_source_outputs(self, loss: Loss) -> list[int]:
        """Return the model's output from which each level or target of `loss` begins."""
        output_count = self.ensemble.output_count
        return list(range(output_count)) if output_count > 1 else [0] * len(loss.get_loss_specs())

    @abstractmethod
    def get_constraints(self) -> object:
        """Return the model's monotone constraints, in any form that `as_constraints` takes."""

    def estimate_seen_probabilities(self, matrix: FeatureMatrix, targets: TargetData) -> Array:
        """Return the probability that each row is a training row, or 0 if that is not recorded."""
        return np.zeros(len(targets))

    def get_label_counts(self, feature: int) -> dict[int, int] | None:
        """Return `count_labels` of a training column, if the model records it."""
        return None

    def get_engine_indices(self) -> tuple[Array, Array]:
        """Return the engine's tree index and leaf index for each of the ensemble's values."""
        leaf_counts = self.ensemble.leaf_counts
        first_indices = compute_offsets(leaf_counts)[:-1].repeat(leaf_counts)
        tree_indices = np.arange(len(leaf_counts)).repeat(leaf_counts)
        return tree_indices, np.arange(leaf_counts.sum()) - first_indices

    @abstractmethod
    def get_feature_maxima(self) -> Array:
        """Return each feature's largest training value that the model shows, or infinity."""

    @abstractmethod
    def write_model(
        self,
        ensemble: TreeEnsemble,
        loss: Loss,
        constraints: Array | None,
        refit_data: RefitData | None = None,
    ) -> Any:
        """Return a new model of the original's type that holds `ensemble`."""

    def write_with_constraints(
        self, ensemble: TreeEnsemble, loss: Loss, refit_data: RefitData | None = None
    ) -> Any:
        """Return the result of `write_model` with the model's own constraints."""
        constraints = as_constraints(self.get_constraints(), None, self.feature_count)
        return self.write_model(ensemble, loss, constraints, refit_data)

    @abstractmethod
    def write_single_output(self, ensemble: TreeEnsemble, loss: Loss) -> object:
        """Return an ordinary Booster that holds an ensemble of one output."""

    def predict_margins(self, model: Any, matrix: FeatureMatrix) -> Array:
        """Return the engine's unsorted margins from every tree of a model that this wrote."""
        raise NotImplementedError
