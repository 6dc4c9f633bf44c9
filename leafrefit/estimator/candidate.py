"""The margins from which the levels are boosted, with or without a location model."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from ..boosting.loop import BoostingLoop
from ..core.ensemble import TreeEnsemble
from ..core.target_data import TargetData
from ..interfaces.trainer import TreeParams
from ..objectives.links import IDENTITY
from ..objectives.loss_specs import LossSpec
from ..postprocessing.affine_calibration import AffineCalibrator, PredictionBins
from ..utils.validation import Array
from .config import FitConfig
from .early_stopping import EarlyStoppingResult
from .location_model import LocationModel
from .training_data import TrainingData


class ValidationRun(NamedTuple):
    result: EarlyStoppingResult
    last_loop: BoostingLoop  # That of the last fold.


@dataclass
class Candidate:
    """A level's margin is `base_margin + factor * (init_margin + location model) + shift`."""

    data: TrainingData
    tree_params: TreeParams
    max_rounds: int
    location_ensemble: TreeEnsemble  # It is empty without a location model.
    factors: Array
    shifts: Array
    margins: Array  # Shaped (outputs, rows).
    # A smaller final round count is raised to its geometric mean with this one.
    prior_round_count: float = 0.0
    # The completed runs, by the first output of their level group.
    validation_runs: dict[int, ValidationRun] = field(default_factory=dict)


def create_candidate(
    config: FitConfig,
    data: TrainingData,
    base_margins: Array,
    tree_params: TreeParams,
    max_rounds: int,
    location_model: LocationModel | None = None,
) -> Candidate:
    if location_model is None:
        location_model = LocationModel(TreeEnsemble(np.zeros(1)), data.init_margin, np.inf)
    location = location_model.margin
    targets = compute_boosting_targets(config, data)

    def fit_transforms(indices: Array) -> tuple[Array, Array, Array]:
        """Return the factors and shifts that fit these rows, and all rows' margins under them."""
        factors, shifts = _fit_affine_transforms(
            config.loss_specs,
            targets.take_rows(indices),
            location[indices],
            base_margins[:, indices],
            location_model.max_factor,
        )
        return factors, shifts, base_margins + np.outer(factors, location) + shifts[:, None]

    # The model keeps the transforms of the validation rows. The location model's errors are smaller
    # in sample, so those rows get separate transforms while the levels are boosted.
    validation_indices = data.validation_indices
    in_sample_indices = np.setdiff1d(data.train_indices, validation_indices)
    has_validation_rows = len(validation_indices) > 0
    factors, shifts, margins = fit_transforms(
        validation_indices if has_validation_rows else in_sample_indices
    )
    if has_validation_rows and len(in_sample_indices):
        _, _, in_sample_margins = fit_transforms(in_sample_indices)
        margins[:, in_sample_indices] = in_sample_margins[:, in_sample_indices]
    return Candidate(
        data, tree_params, max_rounds, location_model.ensemble, factors, shifts, margins
    )


def compute_boosting_targets(config: FitConfig, data: TrainingData) -> TargetData:
    """Return the targets, with zeros made slightly negative for quantiles of a non-negative y.

    `predict` clips at zero, so a quantile that is fitted below zero is predicted as exactly zero.
    """
    loss_spec = config.loss_specs[0]
    y = data.targets.y
    train_y = y[data.train_indices]
    if loss_spec.has_coverage and loss_spec.link == IDENTITY and train_y.min() == 0 < train_y.max():
        zero_replacement = -train_y[train_y > 0].min() / 4
        return replace(data.targets, y=np.where(y == 0, zero_replacement, y))
    return data.targets


def _fit_affine_transforms(
    loss_specs: list[LossSpec],
    targets: TargetData,
    location: Array,
    base_margins: Array,
    max_factor: float,
) -> tuple[Array, Array]:
    """Return each level's factor and shift in `base_margin + factor * location + shift`."""
    prediction = loss_specs[0].link.to_prediction(base_margins.mean(axis=0) + location)
    residual_scales = PredictionBins(targets, prediction).estimate_residual_scales()
    transforms = []
    for loss_spec, base_margin in zip(loss_specs, base_margins, strict=True):
        calibrator = AffineCalibrator(loss_spec, targets, residual_scales, location, base_margin)
        factor = min(calibrator.solve_factor(), max_factor)
        # Where most targets are zero, a low level has a lower loss without the location model.
        is_improvement = calibrator.compute_loss(factor) <= calibrator.compute_loss(0.0)
        if not is_improvement:
            factor = 0.0
        transforms.append((factor, calibrator.solve_shift(factor)))
    factors, shifts = np.transpose(transforms)
    return factors, shifts
