"""Calibrates a model on held-out rows: by the split-conformal rank, or by the loss's minimiser."""

import math
from dataclasses import replace
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from ..core.solvers import LeafSolver
from ..core.target_data import TargetData
from ..interfaces.engine import read_model
from ..interfaces.target_transform import unwrap_with_targets
from ..objectives import Loss, Quantile
from ..objectives.links import IDENTITY
from ..objectives.loss_specs import LossSpec, broadcast_loss_specs
from ..utils.validation import Array
from .affine_calibration import (
    MAX_BIN_COUNT,
    MIN_BIN_ROW_COUNT,
    AffineCalibrator,
    PredictionBins,
    bin_each_output,
    compute_affine_margins,
)
from .context import RefitContext, RowInputs
from .significance import measure_significant_change
from .support_overlap import SupportOverlap, measure_support_overlap, warn_of_withheld_change

# Ratio of the outer bins' residual scales above which the residuals count as heteroscedastic.
# Below it, a factor would add more variance than it removes bias.
_HETEROSCEDASTICITY_RATIO = 2.0
# Fraction of training rows above which the caller has passed the wrong data. Fewer are dropped.
_MAX_SEEN_FRACTION = 0.5
# Fraction of the geometric mean of the positive targets below which a prediction represents 0.
# The log link cannot predict 0 itself.
ZERO_THRESHOLD_FRACTION = 0.05
# Absolute tolerance on a rank, so that rounding error cannot move an integer to the next one.
_RANK_TOLERANCE = 1e-9


def calibrate[Model](
    model: Model,
    X: object,
    y: ArrayLike,
    loss: Loss | str | None = None,
    *,
    sample_weight: ArrayLike | None = None,
    base_margin: ArrayLike | None = None,
    loss_data: object = None,
    extrapolate: bool = False,
    missing: float | None = None,
) -> Model:
    """Return a model that is calibrated on rows that it was not trained on.

    A quantile is shifted to the split-conformal rank of the residuals, and any other loss to its
    minimiser. If the residual scale depends on the prediction, the model is scaled as well as
    shifted, so that both small and large series are calibrated.

    Parameters
    ----------
    model, X, y, loss, sample_weight, base_margin, loss_data, extrapolate, missing
        As for `refit`. Several levels turn a model of one output into one with an output per level.

    Returns
    -------
    object
        A new model of the same type. If the old one stopped early, this ends at its best round.
    """
    inner_model, X, y, wrap_model = unwrap_with_targets(model, X, y, loss)
    adapter = read_model(inner_model)
    row_inputs = RowInputs(X, y, sample_weight, base_margin, loss_data)
    context = RefitContext(adapter, row_inputs, loss, missing, drops_seen_rows=True)
    _check_calibration_inputs(context)
    ensemble = context.ensemble.truncate_rounds(adapter.best_round_count)
    overlap = SupportOverlap() if extrapolate else measure_support_overlap(context, ensemble)
    context.check_new_loss_is_supported(overlap.check_complete)

    margins = context.reset_margins(ensemble)
    factors, shifts = fit_calibration(
        context.loss.get_loss_specs(), context.targets, margins, context.base_margins
    )
    untied_count = context.count_untied_rows()
    # If nearly all the targets tie, as in a batch of zeros, they do not measure the model's errors.
    is_tied = untied_count < min(MIN_BIN_ROW_COUNT, context.targets.positive_weight_count / 2)
    if is_tied and context.has_new_level.any():
        raise ValueError(
            f"A new level in loss requires at least {MIN_BIN_ROW_COUNT} rows whose values of y "
            f"differ; got {untied_count}"
        )
    if is_tied or overlap.is_partial:
        warning = _describe_withheld_change(context, overlap, margins, factors, shifts)
        warn_of_withheld_change(warning)
        factors = np.ones_like(factors)
        shifts = np.zeros_like(shifts)

    ensemble, _ = context.convert_for_storage(ensemble.scale_and_shift(factors, shifts))
    calibrated = adapter.write_with_constraints(
        ensemble, context.loss, context.create_refit_data(factors)
    )
    return cast(Model, wrap_model(calibrated))


def _check_calibration_inputs(context: RefitContext) -> None:
    model_link = context.adapter.ensemble.link
    if context.link != model_link:
        raise ValueError(
            f"calibrate requires a loss with the model's link, {model_link.name!r}; got "
            f"{context.loss!r}, whose link is {context.link.name!r}"
        )
    if context.seen_fraction > _MAX_SEEN_FRACTION:
        raise ValueError(
            "calibrate requires rows that the model was not trained on; got X and y of which "
            f"{context.seen_fraction:.0%} are training rows. Pass only the new rows"
        )
    if levels := find_uncalibratable_levels(context.loss.get_loss_specs(), context.targets):
        raise ValueError(
            f"X and y have too few rows to calibrate level {levels[0]}: "
            f"{context.targets.positive_weight_count} given, "
            f"{_compute_min_row_count(levels[0])} needed"
        )


def _describe_withheld_change(
    context: RefitContext, overlap: SupportOverlap, margins: Array, factors: Array, shifts: Array
) -> str | None:
    """Return the warning for a calibration that is not applied, or None if it is insignificant."""
    new_margins = compute_affine_margins(
        margins - context.base_margins, context.base_margins, factors[:, None], shifts[:, None]
    )
    old_predictions = context.link.to_prediction(margins)
    new_predictions = context.link.to_prediction(new_margins)
    change = max(
        measure_significant_change(
            context, output, output_bins, old_predictions[output], new_predictions[output]
        )
        for output, output_bins in enumerate(bin_each_output(context.targets, old_predictions))
    )
    if not change:
        return None
    if overlap.is_partial:
        return overlap.describe_withheld_change("calibrate", change, 0.0)
    return (
        f"calibrate applied 0% of a change of {change:.3g} in the predictions, because all "
        f"but {context.count_untied_rows() - 1} of the {context.targets.positive_weight_count} "
        "targets are equal"
    )


def find_uncalibratable_levels(loss_specs: list[LossSpec], targets: TargetData) -> list[float]:
    """Return the quantile levels whose conformal rank requires more rows than `targets` has."""
    row_count = targets.positive_weight_count
    return [
        loss_spec.level
        for loss_spec in loss_specs
        if loss_spec.has_coverage and row_count < _compute_min_row_count(loss_spec.level)
    ]


def _compute_min_row_count(level: float) -> int:
    """Return the minimum number of held-out rows for which the conformal rank of `level` exists."""
    return math.ceil(1 / min(level, 1 - level) - 1 - _RANK_TOLERANCE)


def fit_calibration(
    loss_specs: list[LossSpec], targets: TargetData, margins: Array, base_margins: Array
) -> tuple[Array, Array]:
    """Return each output's factor and shift. `margins` includes `base_margins`.

    The calibrated margins are `base_margins + factor * (margins - base_margins) + shift`.
    """
    factors = np.ones(len(margins))
    shifts = np.empty(len(margins))
    loss_specs = broadcast_loss_specs(loss_specs, len(margins))
    link = loss_specs[0].link
    bins_by_output = bin_each_output(targets, link.to_prediction(margins))
    for output, (bins, residual_scales) in enumerate(bins_by_output):
        margin = margins[output]
        conformal_spec = _to_conformal_spec(loss_specs[output], targets.positive_weight_count)
        if link != IDENTITY:
            shifts[output] = _solve_log_shift(loss_specs[output], bins.targets, margin)
        elif _is_heteroscedastic(bins, residual_scales):
            base_margin = base_margins[output]
            calibrator = AffineCalibrator(
                conformal_spec, bins.targets, residual_scales, margin - base_margin, base_margin
            )
            factors[output], shifts[output] = calibrator.solve_coefficients()
        else:
            shifts[output] = _solve_shift(conformal_spec, bins.targets, margin)
    return factors, shifts


def _is_heteroscedastic(bins: PredictionBins, residual_scales: Array) -> bool:
    # With too few rows for every bin, sampling error alone could exceed the ratio.
    if bins.bin_count < MAX_BIN_COUNT:
        return False
    mean_scales, weight_sums = bins.targets.compute_group_means(
        residual_scales, bins.bin_indices, bins.bin_count
    )
    smaller_scale, larger_scale = sorted(mean_scales[weight_sums > 0][[0, -1]])
    return bool(larger_scale > _HETEROSCEDASTICITY_RATIO * smaller_scale)


def _to_conformal_spec(loss_spec: LossSpec, row_count: int) -> LossSpec:
    """Round a quantile level away from the median to its split-conformal rank."""
    if not loss_spec.has_coverage:
        return loss_spec
    fractional_rank = loss_spec.level * (row_count + 1)
    if loss_spec.level >= 0.5:
        rank = math.ceil(fractional_rank - _RANK_TOLERANCE)
    else:
        rank = math.floor(fractional_rank + _RANK_TOLERANCE)
    rank = min(max(rank, 1), row_count)
    return Quantile((rank - 0.5) / row_count, method="inverted_cdf").get_loss_specs()[0]


def _solve_log_shift(loss_spec: LossSpec, targets: TargetData, margin: Array) -> float:
    """Return the logarithm of the conformal quantile of y / prediction.

    If that quantile is 0, or the loss is not a quantile loss, return the loss's minimiser.
    """
    if loss_spec.has_coverage:
        prediction = loss_spec.link.to_prediction(margin)
        zero_threshold = ZERO_THRESHOLD_FRACTION * targets.geometric_mean_positive
        is_predicted_zero = (targets.y == 0) & (prediction < zero_threshold)
        ratios = replace(targets, y=np.where(is_predicted_zero, 1, targets.y / prediction))
        conformal_spec = _to_conformal_spec(loss_spec, targets.positive_weight_count)
        ratio = _solve_shift(conformal_spec, ratios, 0 * margin)
        if ratio > 0:
            return math.log(ratio)
    return _solve_shift(loss_spec, targets, margin)


def _solve_shift(loss_spec: LossSpec, targets: TargetData, margin: Array) -> float:
    return LeafSolver([loss_spec], targets, 1, 1).solve_shift(0, margin)
