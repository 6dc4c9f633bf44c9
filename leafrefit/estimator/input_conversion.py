"""Validates the arguments of `fit` and `predict`, and converts them to matrices and targets."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.validation import validate_data

from ..core.target_data import TargetData
from ..objectives import Loss
from ..utils.dataframes import Table
from ..utils.matrices import as_matrix
from ..utils.validation import Array, FeatureMatrix, as_numbers
from .numeric_text import convert_table


@dataclass(frozen=True)
class InputConverter:
    """Converts input to the layout that the estimator was trained on."""

    estimator: BaseEstimator  # scikit-learn keeps the feature names and count on this object.
    engine_name: str
    feature_names: list[str] | None
    categories: dict[int, list[object]]
    was_sparse: bool
    has_base_margin: bool

    def convert_features(self, X: object, reset: bool = False) -> FeatureMatrix:
        """Return the feature matrix. `reset` records the feature names and count of X."""
        table = Table.from_input(X)
        values = self._convert_table(X, table, reset) if table else self._convert_array(X, reset)
        if self.engine_name == "lightgbm":
            return as_matrix(values, None, keep_float64=True)
        return self._match_training_sparsity(as_matrix(values, None, keep_float64=False))

    def convert_base_margin(self, base_margin: ArrayLike | None, row_count: int) -> Array | None:
        if base_margin is None:
            if self.has_base_margin:
                raise ValueError(
                    "base_margin is needed, as in fit; got None. Pass base_margin=0 for no offset"
                )
            return None
        if not self.has_base_margin:
            raise ValueError(
                f"base_margin must be None, since fit had none; got {type(base_margin).__name__}"
            )
        if np.isscalar(base_margin):
            base_margin = np.full(row_count, base_margin)
        return as_numbers(base_margin, "base_margin", row_count)

    def convert_dataset(
        self,
        loss: Loss,
        X: object,
        y: ArrayLike | None,
        sample_weight: ArrayLike | None = None,
        base_margin: ArrayLike | None = None,
        loss_data: object = None,
        reset: bool = False,
    ) -> tuple[FeatureMatrix, TargetData]:
        if y is None:
            # scikit-learn's estimator checks require this wording.
            raise ValueError("LeafRefitRegressor requires y to be passed, but the target y is None")
        matrix = self.convert_features(X, reset)
        row_count = matrix.shape[0]
        margin = self.convert_base_margin(base_margin, row_count)
        y = column_or_1d(y, warn=True)
        targets = TargetData.from_arrays(row_count, y, sample_weight, margin)
        return matrix, targets.with_loss_data(loss_data, loss.get_loss_specs())

    def _convert_array(self, X: object, reset: bool) -> FeatureMatrix:
        if self.categories:
            raise ValueError(
                f"X must be a table, since fit had categorical columns; got {type(X).__name__}"
            )
        matrix: FeatureMatrix = check_array(
            X, accept_sparse="csr", ensure_all_finite="allow-nan", estimator=self.estimator
        )
        validate_data(self.estimator, matrix, reset=reset, skip_check_array=True)
        return matrix

    def _convert_table(self, X: object, table: Table, reset: bool) -> Array:
        if reset or table.names != self.feature_names:
            validate_data(self.estimator, X, reset=reset, skip_check_array=True)
        if self.feature_names and set(self.feature_names) == set(table.names):
            # scikit-learn checks the column order only if the names are strings.
            table.select_columns(self.feature_names)
        matrix = convert_table(table, self.categories)
        if not matrix.size or np.isinf(matrix).any():
            # This raises scikit-learn's standard error.
            check_array(matrix, ensure_all_finite="allow-nan", estimator=self.estimator)
        return matrix

    def _match_training_sparsity(self, matrix: FeatureMatrix) -> FeatureMatrix:
        """XGBoost reads an unstored entry as missing, so zeros must be stored as in training."""
        if not self.was_sparse:
            return densify_matrix(matrix)
        sparse_matrix = sparse.csr_matrix(matrix, copy=True)
        sparse_matrix.eliminate_zeros()
        return sparse_matrix


def densify_matrix(matrix: FeatureMatrix) -> Array:
    if isinstance(matrix, np.ndarray):
        return matrix
    return np.asarray(matrix.toarray())
