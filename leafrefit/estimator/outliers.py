"""Targets and weights that make squared error robust to outliers and to series of mixed scale."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.stats import rankdata

from ..core.target_data import TargetData
from ..interfaces.trainer import TreeParams
from ..objectives import MAE
from ..postprocessing.affine_calibration import MIN_BIN_ROW_COUNT, PredictionBins
from ..utils.validation import Array, FeatureMatrix
from .config import FitConfig

# Tree parameters and round count of the pilot model. It only detects outliers, so it can be coarse.
_PILOT_TREE_PARAMS = TreeParams(0.3, 31, 8, 1.0)
_PILOT_ROUND_COUNT = 15
# Maximum of abs(y - pilot median) / residual scale. It bounds the gradient of an outlier.
_MAX_SCALED_RESIDUAL = 20.0
# Quantile of the residual scales above which they are shrunk, so that no row weight is near zero.
_SCALE_SHRINKAGE_QUANTILE = 0.9


class StandardizedTargets(NamedTuple):
    """`(y - init_margin - mean) / scale`, with weights that fall with the residual scale."""

    unclipped: TargetData
    winsorized: TargetData
    mean: float
    scale: float


def winsorize_targets(
    config: FitConfig,
    matrix: FeatureMatrix,
    targets: TargetData,
    init_margin: Array,
    train_indices: Array,
) -> StandardizedTargets:
    """Clip the targets around a pilot model's median, and weight small series like large ones."""
    residuals = replace(targets, y=targets.y - init_margin)
    pilot_median = _estimate_pilot_median(config, matrix, residuals, train_indices)
    train_only = targets.multiply_weights(np.bincount(train_indices, minlength=len(targets)))
    scales = PredictionBins(train_only, init_margin + pilot_median).estimate_residual_scales()
    abs_error = np.abs(residuals.y - pilot_median)
    max_abs_error = _MAX_SCALED_RESIDUAL * scales
    clipped_y = residuals.y.clip(pilot_median - max_abs_error, pilot_median + max_abs_error)
    outlier_factor = max_abs_error / np.maximum(abs_error, max_abs_error)

    # The engines cannot split off rows of negligible weight. So the largest scales are shrunk,
    # provided that the row's scaled residual stays within the maximum.
    shrunk_scales = np.sqrt(scales * np.quantile(scales[train_indices], _SCALE_SHRINKAGE_QUANTILE))
    scales = np.minimum(scales, np.maximum(shrunk_scales, abs_error / _MAX_SCALED_RESIDUAL))
    sample_weight = 1 if residuals.weight is None else residuals.weight
    # `take_rows` normalises the weights of each subset, so the other rows do not affect them.
    weighted = replace(residuals, weight=outlier_factor**2 / scales * sample_weight)

    # With this scale, even the split gains of small series exceed XGBoost's minimum gain.
    train_targets = replace(weighted, y=clipped_y).take_rows(train_indices)
    mean = train_targets.compute_mean(train_targets.y)
    scale = train_targets.compute_mean(np.abs(train_targets.y - mean)) or 1.0
    return StandardizedTargets(
        unclipped=replace(weighted, y=(residuals.y - mean) / scale),
        winsorized=replace(weighted, y=(clipped_y - mean) / scale),
        mean=mean,
        scale=scale,
    )


def _estimate_pilot_median(
    config: FitConfig, matrix: FeatureMatrix, targets: TargetData, train_indices: Array
) -> Array:
    """Return each row's median target among the rows of similar predicted rank.

    The pilot model is trained on the ranks of the targets, so outliers do not affect it.
    """
    ranked = replace(targets.take_rows(train_indices), y=rankdata(targets.y[train_indices]))
    pilot = config.create_loop(
        _PILOT_TREE_PARAMS, MAE(), matrix[train_indices], ranked, _PILOT_ROUND_COUNT
    )
    for _ in range(_PILOT_ROUND_COUNT):
        pilot.add_round()
    accumulator, _ = pilot.add_eval_set(matrix, targets)
    predicted_rank = accumulator.margins[0]

    order = train_indices[np.argsort(predicted_rank[train_indices])]
    ordered = targets.take_rows(order)
    if ordered.weight is not None:
        # Systematic resampling repeats each row in proportion to its weight.
        sample_points = np.arange(ordered.positive_weight_count) + 0.5
        order = order[np.cumsum(ordered.weight).searchsorted(sample_points)]
    window_size = 2 * MIN_BIN_ROW_COUNT + 1
    windows = order[len(order) % window_size :].reshape(-1, window_size)
    window_ranks = np.median(predicted_rank[windows], axis=1)
    window_medians = np.median(targets.y[windows], axis=1)
    return np.asarray(np.interp(predicted_rank, window_ranks, window_medians))
