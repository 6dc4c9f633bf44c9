"""Calibrates the coverage of each level on the validation rows."""

from ..postprocessing.calibration import find_uncalibratable_levels, fit_calibration
from ..utils.validation import Array
from .candidate import compute_boosting_targets
from .config import FitConfig
from .model_selection import compute_fold_losses, improves_every_fold
from .training_data import TrainingData
from .user_warnings import warn_caller


def calibrate_levels(
    config: FitConfig, data: TrainingData, validation_margins: Array, base_margins: Array
) -> tuple[Array, Array]:
    """Return each level's factor and shift. With time folds, they must improve every fold."""
    loss_specs = config.loss_specs
    indices = data.validation_indices
    targets = compute_boosting_targets(config, data)
    validation_targets = targets.take_rows(indices)
    offsets = base_margins[:, indices]
    if levels := find_uncalibratable_levels(loss_specs, validation_targets):
        warn_caller(
            f"{len(indices)} validation rows are too few to calibrate levels {levels}: "
            "they are set at the most extreme residual"
        )
    factors, shifts = fit_calibration(loss_specs, validation_targets, validation_margins, offsets)
    if not data.has_time_folds:
        return factors, shifts
    calibrated = offsets + factors[:, None] * (validation_margins - offsets) + shifts[:, None]
    for output, loss_spec in enumerate(loss_specs):
        losses_before, losses_after = (
            compute_fold_losses([loss_spec], targets, data.folds, margins[[output]])
            for margins in (validation_margins, calibrated)
        )
        if not improves_every_fold(losses_after, losses_before):
            factors[output] = 1.0
            shifts[output] = 0.0
    return factors, shifts
