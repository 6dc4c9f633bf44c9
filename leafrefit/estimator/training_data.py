"""The rows of a fit, with their folds and their margins under the init model."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.utils import _safe_indexing, indexable

from ..core.ensemble import compute_offsets
from ..core.target_data import TargetData
from ..objectives.links import Link
from ..utils.dataframes import encode_labels
from ..utils.matrices import is_sparse
from ..utils.validation import Array, FeatureMatrix
from .cross_validation import (
    MAX_VALIDATION_ROWS,
    Fold,
    create_random_folds,
    create_splitter_folds,
    select_weighted_rows,
)
from .early_stopping import EvalSet
from .input_conversion import densify_matrix
from .linear import LinearStart
from .start import Regressor, Start


@dataclass
class TrainingData:
    """The rows of positive weight that `fit` received, followed by those of any evaluation sets."""

    matrix: FeatureMatrix
    targets: TargetData
    folds: list[Fold]
    train_indices: Array  # The final model is trained on these rows.
    init_margin: Array  # It is out of fold for validation rows.
    # The next three cover only the rows of `fit`, without those of the evaluation sets.
    source_indices: Array  # Each row's index in X.
    original_targets: TargetData  # With the caller's weights, which keep leverage outliers.
    final_init_margin: Array  # Under the final init model.
    # The row indices of each evaluation set that is only reported in the history.
    monitored_indices: list[Array] = field(default_factory=list)

    @property
    def validation_indices(self) -> Array:
        """The folds' validation rows, concatenated."""
        parts = [fold.validation_indices for fold in self.folds]
        return np.concatenate(parts) if parts else np.empty(0, np.intp)

    @property
    def has_time_folds(self) -> bool:
        """Whether several folds validate on later rows, as those of TimeSeriesSplit do."""
        is_forward = [train.max() < validation.min() for train, validation in self.folds]
        return sum(is_forward) > 1

    def fit_init_model(
        self,
        init: str | Regressor,
        X: object,
        link: Link,
        categorical_indices: list[int],
        constraints: Array | None,
    ) -> Start:
        """Fit `init` on the training rows and on each fold, and set the init margins."""

        def take_features(indices: Array) -> tuple[FeatureMatrix, object]:
            """The linear model reads the matrix. The user's regressor reads X."""
            if isinstance(init, str):
                return self.matrix[indices], None
            source_rows = _safe_indexing(indexable(X)[0], self.source_indices[indices])
            return self.matrix[indices], source_rows

        def fit_on_rows(indices: Array) -> Start:
            targets = self.targets.take_rows(indices)
            return Start.fit_model(
                init, *take_features(indices), targets, link, categorical_indices, constraints
            )

        init_model = fit_on_rows(self.train_indices)
        all_indices = np.arange(len(self.targets))
        self.init_margin = init_model.predict_margins(*take_features(all_indices))[0]
        self.final_init_margin = self.init_margin.copy()
        for train_indices, validation_indices in self.folds:
            fold_model = fit_on_rows(train_indices)
            margins = fold_model.predict_margins(*take_features(validation_indices))
            self.init_margin[validation_indices] = margins[0]
        if isinstance(init_model.model, LinearStart):
            self._exclude_leverage_outliers(init_model.model, link)
        return init_model

    def _exclude_leverage_outliers(self, model: LinearStart, link: Link) -> None:
        offset_free_y = link.add_to_margin(self.targets.y, -self.targets.mean_base_margin)
        is_outlier = model.find_leverage_outliers(self.matrix, offset_free_y)
        if is_outlier.any():
            self.targets = self.targets.multiply_weights(1.0 - is_outlier)

    def append_eval_sets(self, eval_sets: list[EvalSet], init_margins: list[Array]) -> None:
        """Append the rows of the evaluation sets. The last set becomes the only fold."""
        matrices = [self.matrix, *(eval_set.matrix for eval_set in eval_sets)]
        if is_sparse(self.matrix):
            self.matrix = sparse.vstack([sparse.csr_matrix(part) for part in matrices], "csr")
        else:
            self.matrix = np.vstack([densify_matrix(part) for part in matrices])
        target_parts = [self.targets, *(eval_set.targets for eval_set in eval_sets)]
        self.targets = TargetData.concatenate(target_parts)
        self.init_margin = np.concatenate([self.init_margin, *init_margins])
        boundaries = compute_offsets([len(part) for part in target_parts])[1:-1]
        indices_by_set = np.split(np.arange(len(self.targets)), boundaries)
        self.monitored_indices = indices_by_set[1:-1]
        self.folds = [Fold(self.train_indices, indices_by_set[-1])]


def create_training_data(
    X: object,
    matrix: FeatureMatrix,
    targets: TargetData,
    *,
    needs_folds: bool,
    cv: object,
    groups: ArrayLike | None,
    validation_fraction: float,
    seed: int,
) -> TrainingData:
    """Drop the rows of zero weight, and split the others into folds."""
    group_codes = None if groups is None else encode_labels(groups, "groups", len(targets))[1]
    source_y = targets.y
    source_indices, targets = select_weighted_rows(matrix, targets)
    if not np.array_equal(source_indices, np.arange(len(source_y))):
        matrix = matrix[source_indices]
    row_count = len(targets)
    train_indices = np.arange(row_count)
    if not needs_folds or row_count <= 1:
        folds = []
    elif cv is not None:
        folds = create_splitter_folds(cv, X, source_y, groups, source_indices)
    else:
        if group_codes is not None:
            group_codes = group_codes[source_indices]
        folds = create_random_folds(matrix, targets.y, group_codes, validation_fraction, seed)
        if row_count > 2 * MAX_VALIDATION_ROWS and groups is None:
            # The validation rows would add too little to repay a second training run.
            train_indices = folds[0].train_indices
    return TrainingData(
        matrix=matrix,
        targets=targets,
        folds=folds,
        train_indices=train_indices,
        init_margin=np.zeros(row_count),
        source_indices=source_indices,
        original_targets=targets,
        final_init_margin=np.zeros(row_count),
    )
