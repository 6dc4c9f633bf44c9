"""The linear init model: a median regression that is robust to outliers and missing values."""

import copy

import numpy as np
from scipy.stats import rankdata

from ..core.target_data import TargetData
from ..objectives.gradient_smoothing import compute_weighted_quantile
from ..postprocessing.affine_calibration import MIN_BIN_ROW_COUNT
from ..utils.validation import Array, FeatureMatrix
from .input_conversion import densify_matrix

# Maximum row and column counts of the regression. They bound its time, and the trees fit the rest.
_MAX_ROW_COUNT = 10_000
_MAX_COLUMN_COUNT = 32
# Absolute rank correlation above which a column predicts another well enough to impute it.
_MIN_IMPUTATION_CORRELATION = 0.7
# Maximum distance of a value from the training range, in ranges. It bounds an outlier's effect.
_MAX_EXTRAPOLATION = 10
# A leverage outlier's prediction is this many times as far from the median as its target, and its
# leverage is this many times the quantile below. Requiring both keeps the rows of large series.
_OUTLIER_RATIO = 3.0
# Quantile of the other rows' leverage that stands for their maximum, without being as noisy.
_LEVERAGE_QUANTILE = 0.998
# Fixed iteration counts of the two reweighting loops. An init model needs no exact optimum.
_REGRESSION_ITERATIONS = 30
_TYLER_ITERATIONS = 10
# The levels at which each column's quantiles are stored. An index is then a percentile.
_KNOT_LEVELS = np.linspace(0, 1, 101)


class LinearStart:
    """The linear init model. Pickles contain this class's path and its attribute names."""

    _columns: Array  # The indices of the selected columns.
    _knots: Array  # Each selected column's percentiles.
    _correlation: Array  # The rank correlations of the selected columns, for imputation.
    _metric: Array  # The inverse of Tyler's scatter matrix of the design.
    _coefficients: Array  # Shaped (1 + columns, outputs). Only old pickles have several outputs.

    def __init__(
        self,
        matrix: FeatureMatrix,
        targets: TargetData,
        categorical_indices: list[int],
        constraints: Array | None,
    ) -> None:
        sample_indices = targets.sample_indices(_MAX_ROW_COUNT)
        matrix = matrix[sample_indices]
        y = targets.y[sample_indices]
        max_column_count = min(_MAX_COLUMN_COUNT, len(y) // MIN_BIN_ROW_COUNT)
        self._columns, correlation = _select_columns(
            matrix, y, categorical_indices, max_column_count
        )
        values = _take_dense_columns(matrix, self._columns)
        percentiles = [np.nanquantile(column, _KNOT_LEVELS) for column in values.T]
        self._knots = np.reshape(percentiles, (-1, len(_KNOT_LEVELS)))
        signs = np.zeros(len(self._columns)) if constraints is None else constraints[self._columns]
        # A constrained column imputes no other column, since that could violate its constraint.
        self._correlation = correlation * (signs == 0)
        design = self._create_design(matrix)
        weight, self._metric = _compute_leverage_weights(design)
        if targets.weight is not None:
            weight *= targets.weight[sample_indices]
        coefficients = _fit_monotone_regression(design, y, weight, np.append(0, signs))
        self._coefficients = coefficients[:, None]

    def predict(self, matrix: FeatureMatrix) -> Array:
        return np.asarray(self._create_design(matrix) @ self._coefficients)

    def find_leverage_outliers(self, matrix: FeatureMatrix, y: Array) -> Array:
        """Return a mask of the rows whose prediction is far off because of an outlier in X.

        Trees that corrected those predictions would harm other rows in the same leaves.
        """
        design = self._create_design(matrix)
        median = np.median(y)
        prediction = design @ self._coefficients[:, 0]
        is_mispredicted = np.abs(prediction - median) > _OUTLIER_RATIO * np.abs(y - median)
        if is_mispredicted.all():
            return np.zeros(len(y), bool)
        leverage = _compute_squared_distances(design, self._metric)
        reference_leverage = np.quantile(leverage[~is_mispredicted], _LEVERAGE_QUANTILE)
        return np.asarray(is_mispredicted & (leverage > _OUTLIER_RATIO * reference_leverage))

    def select_outputs(self, outputs: list[int]) -> LinearStart:
        """Return a copy for these outputs. A single set of coefficients serves all outputs."""
        selected = copy.copy(self)
        if self._coefficients.shape[1] > 1:
            selected._coefficients = self._coefficients[:, outputs]
        return selected

    def compute_coefficients(self, feature_count: int) -> tuple[Array, Array]:
        """Return each output's slopes and intercept, in the units of X."""
        slopes = np.zeros((self._coefficients.shape[1], feature_count))
        slopes[:, self._columns] = self._coefficients[1:].T / self._column_scales
        medians = self._knots[:, 50]
        return slopes, self._coefficients[0] - slopes[:, self._columns] @ medians

    @property
    def _column_scales(self) -> Array:
        """Each column's interdecile range, or its full range where that is 0."""
        interdecile_range = self._knots[:, 90] - self._knots[:, 10]
        full_range = self._knots[:, 100] - self._knots[:, 0]
        return np.where(interdecile_range > 0, interdecile_range, full_range)

    def _create_design(self, matrix: FeatureMatrix) -> Array:
        """Return a constant column, and the selected columns imputed, clipped and standardised."""
        values = self._impute_from_correlated_columns(_take_dense_columns(matrix, self._columns))
        minima, medians, maxima = self._knots[:, [0, 50, 100]].T
        values = np.where(np.isnan(values), medians, values)
        max_distance = _MAX_EXTRAPOLATION * (maxima - minima)
        values = values.clip(minima - max_distance, maxima + max_distance)
        return np.column_stack([np.ones(len(values)), (values - medians) / self._column_scales])

    def _impute_from_correlated_columns(self, values: Array) -> Array:
        """Give a missing value a correlated column's rank, which suits series of any scale."""
        imputed = values.copy()
        for column in np.flatnonzero(np.isnan(values).any(axis=0)):
            correlation = self._correlation[column]
            donor_count = np.sum(np.abs(correlation) > _MIN_IMPUTATION_CORRELATION)
            for donor in np.argsort(-np.abs(correlation))[:donor_count]:
                is_missing = np.isnan(imputed[:, column])
                knots = self._knots[column] if correlation[donor] > 0 else self._knots[column, ::-1]
                donor_values = values[is_missing, donor]
                imputed[is_missing, column] = np.interp(donor_values, self._knots[donor], knots)
        return imputed


def _take_dense_columns(matrix: FeatureMatrix, columns: Array) -> Array:
    return np.asarray(densify_matrix(matrix[:, columns]), np.float64)


def _select_columns(
    matrix: FeatureMatrix, y: Array, categorical_indices: list[int], max_column_count: int
) -> tuple[Array, Array]:
    """Return the numeric columns of highest rank correlation with y, and their correlations."""
    columns = np.delete(np.arange(matrix.shape[1]), categorical_indices)
    if not isinstance(matrix, np.ndarray):
        # Only the columns with the most stored entries are densified, which bounds the memory.
        stored_counts = matrix.getnnz(axis=0)[columns]
        columns = columns[np.argsort(-stored_counts)[: _MAX_COLUMN_COUNT**2]]
    values = np.vstack([_take_dense_columns(matrix, columns).T, y])
    is_present = ~np.isnan(values)
    ranks = rankdata(np.where(is_present, values, np.inf), axis=1)
    ranks = (ranks - (is_present.sum(axis=1, keepdims=True) + 1) / 2) * is_present
    ranks /= np.linalg.norm(ranks, axis=1, keepdims=True) + 1e-300
    is_mostly_present = is_present[:-1].mean(axis=1) >= 1 / 2
    abs_correlation = np.abs((ranks[:-1] * ranks[-1]).sum(axis=1)) * is_mostly_present
    column_count = min(max_column_count, np.count_nonzero(abs_correlation))
    best_indices = np.argsort(-abs_correlation)[:column_count]
    return columns[best_indices], ranks[best_indices] @ ranks[best_indices].T


def _invert_gram_matrix(gram: Array) -> Array:
    """Return a pseudo-inverse, which omits the directions in which columns are collinear."""
    norms = np.sqrt(gram.diagonal()) + 1e-150
    scale = np.outer(norms, norms)
    return np.asarray(np.linalg.pinv(gram / scale, 1e-11, hermitian=True) / scale)


def _compute_squared_distances(design: Array, metric: Array) -> Array:
    return np.asarray(((design @ metric) * design).sum(axis=1))


def _compute_leverage_weights(design: Array) -> tuple[Array, Array]:
    """Return the inverse of each row's distance in Tyler's metric, and that metric.

    These weights bound the influence of outliers in X, and of large series on small ones.
    """
    weight: Array = 1 / np.linalg.norm(design, axis=1)
    for _ in range(_TYLER_ITERATIONS):
        weighted_design = design * weight[:, None]
        metric = _invert_gram_matrix(weighted_design.T @ weighted_design)
        squared_distances = _compute_squared_distances(design, metric)
        weight = np.maximum(squared_distances, np.median(squared_distances) / 10) ** -0.5
    return weight, metric


def _fit_monotone_regression(design: Array, y: Array, weight: Array, signs: Array) -> Array:
    """Fit a median regression, and drop columns until no slope violates its sign constraint."""
    coefficients = np.zeros(len(signs))
    is_active = np.ones(len(signs), bool)
    while True:
        coefficients[is_active] = _fit_median_regression(design[:, is_active], y, weight)
        is_violated = coefficients * signs < 0
        if not is_violated.any():
            return coefficients
        coefficients[is_violated] = 0
        is_active[is_violated] = False


def _fit_median_regression(design: Array, y: Array, weight: Array) -> Array:
    """Run iteratively reweighted least squares, from the weighted median."""
    coefficients = np.zeros(design.shape[1])
    coefficients[0] = compute_weighted_quantile(y, weight, 0.5)
    epsilon = 1e-12 * np.abs(y - coefficients[0]).mean()
    if not epsilon:
        return coefficients
    for _ in range(_REGRESSION_ITERATIONS):
        residual = y - design @ coefficients
        abs_residual = np.abs(residual)
        min_abs_residual = 1e-3 * np.mean(np.sqrt(abs_residual)) ** 2 + epsilon
        # A parabola of this curvature majorises the absolute error at the current residual.
        curvature = weight / np.maximum(abs_residual, min_abs_residual)
        inverse_hessian = _invert_gram_matrix((design.T * curvature) @ design)
        coefficients += inverse_hessian @ ((curvature * residual) @ design)
    return coefficients
