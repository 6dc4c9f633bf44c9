"""Decides from the validation folds whether a step of the fit lowers the loss."""

from dataclasses import replace

import numpy as np

from ..core.target_data import TargetData
from ..objectives.loss_specs import LossSpec, compute_mean_score
from ..utils.validation import Array
from .candidate import Candidate, create_candidate
from .config import FitConfig
from .cross_validation import Fold
from .level_boosting import group_levels, validate_level_group
from .location_model import fit_location_model
from .training_data import TrainingData

# Fraction of the loss that the location model has to save in every time fold. Where it saved less,
# it lost on later periods in the multi-step benchmark.
_MIN_LOCATION_GAIN = 0.1
# Typical sum of learning rates. A shock in one fold stops the folds' training long before it.
_PRIOR_RATE_SUM = 10.0


def select_candidate(
    config: FitConfig, data: TrainingData, base_margins: Array, max_rounds: int
) -> Candidate:
    """Keep the location model if it lowers the validation loss of the middle level group."""
    # Each base learner of the location model gets at most three quarters of the rounds.
    location_model, folds = fit_location_model(
        config, data, base_margins.mean(axis=0), 3 * max_rounds // 4
    )
    data = replace(data, folds=folds)
    max_level_rounds = max_rounds
    if config.n_estimators:
        max_level_rounds -= location_model.ensemble.round_count
    with_location = create_candidate(
        config, data, base_margins, config.level_tree_params, max_level_rounds, location_model
    )
    baseline = create_candidate(config, data, base_margins, config.baseline_tree_params, max_rounds)

    location_losses, pooled_loss = _validate_middle_group(config, with_location)
    if not data.has_time_folds:
        baseline_losses, _ = _validate_middle_group(config, baseline, pooled_loss)
        return with_location if location_losses.sum() < baseline_losses.sum() else baseline
    baseline_losses, _ = _validate_middle_group(config, baseline)
    if improves_every_fold(location_losses, baseline_losses, _MIN_LOCATION_GAIN):
        return with_location
    return replace(baseline, prior_round_count=_PRIOR_RATE_SUM / baseline.tree_params.learning_rate)


def compute_fold_losses(
    loss_specs: list[LossSpec], targets: TargetData, folds: list[Fold], margins: Array
) -> Array:
    """Return each fold's loss. `margins` has the folds' validation rows, concatenated."""
    boundaries = np.cumsum([len(fold.validation_indices) for fold in folds])[:-1]
    losses = []
    for fold, fold_margins in zip(folds, np.split(margins, boundaries, axis=1), strict=True):
        validation = targets.take_rows(fold.validation_indices)
        predictions = loss_specs[0].link.to_prediction(fold_margins)
        loss = compute_mean_score(
            loss_specs, validation.y, predictions, validation.weight, validation.loss_data
        )
        losses.append(loss)
    return np.array(losses)


def improves_every_fold(losses: Array, baseline_losses: Array, min_gain: float = 0.0) -> bool:
    """Return whether each loss is below its baseline by at least the fraction `min_gain`.

    The rows of a period share its shock, so a time fold counts as one observation.
    """
    return bool((losses < (1 - min_gain) * baseline_losses).all())


def _validate_middle_group(
    config: FitConfig, candidate: Candidate, competing_loss: float = np.inf
) -> tuple[Array, float]:
    """Return each fold's loss for the middle level group, and the pooled loss of early stopping."""
    groups = group_levels(config)
    outputs = groups[len(groups) // 2]
    loss_specs = config.settings.loss.select_outputs(outputs.tolist()).get_loss_specs()
    result = validate_level_group(config, candidate, outputs, competing_loss).result
    data = candidate.data
    losses = compute_fold_losses(loss_specs, data.targets, data.folds, result.margins)
    return losses, result.best_loss
