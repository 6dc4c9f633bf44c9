"""The sequence of training steps.

1. Fit a location model, which all levels share, if it lowers the validation loss.
2. Map the init margin plus the location model to each level by an affine transform.
3. Boost the loss from those margins, with early stopping.
4. Calibrate quantiles on the validation rows, or correct the total of a model of the mean.
"""

from dataclasses import dataclass, replace

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from ..core.ensemble import TreeEnsemble
from ..interfaces.trainer import Trainer
from ..utils.validation import Array, broadcast_to_outputs
from .candidate import create_candidate
from .config import FitConfig
from .early_stopping import History
from .level_boosting import boost_levels
from .level_calibration import calibrate_levels
from .mean_correction import correct_mean, estimates_mean
from .model_selection import select_candidate
from .training_data import TrainingData
from .user_warnings import warn_caller

# Default maximum round count with early stopping. It bounds the time if the loss keeps falling.
MAX_ROUNDS = 5000
# Default round count without early stopping, where nothing detects overfitting.
_FIXED_ROUND_COUNT = 200


@dataclass(frozen=True)
class TrainingResult:
    ensemble: TreeEnsemble
    init_factors: Array  # Each output's factor for the init margin.
    trainer: Trainer  # One of those that grew the trees. It can write them as a Booster.
    history: History
    level_round_count: int  # The rounds that follow the location model.


def train(config: FitConfig, data: TrainingData) -> TrainingResult:
    loss_specs = config.loss_specs
    output_count = len(loss_specs)
    stops_early = bool(config.early_stopping_rounds and data.folds)
    max_rounds = config.n_estimators or (MAX_ROUNDS if stops_early else _FIXED_ROUND_COUNT)
    base_margins = np.zeros((output_count, len(data.targets)))
    if data.targets.base_margin is not None:
        base_margins += broadcast_to_outputs(data.targets.base_margin, output_count, "base_margin")

    if stops_early and max_rounds > 1 and config.allows_location_model:
        candidate = select_candidate(config, data, base_margins, max_rounds)
    else:
        tree_params = config.level_tree_params
        candidate = create_candidate(config, data, base_margins, tree_params, max_rounds)
    levels = boost_levels(config, candidate)

    location = replace(candidate.location_ensemble, link=levels.ensemble.link)
    location = location.select_outputs([0] * output_count)
    location = location.scale_and_shift(candidate.factors, candidate.shifts)
    ensemble = TreeEnsemble.concatenate([location, levels.ensemble])
    init_factors = candidate.factors

    if config.calibrate and loss_specs[0].has_coverage and data.folds:
        margins = np.vstack(levels.validation_margins)
        factors, shifts = calibrate_levels(config, candidate.data, margins, base_margins)
        ensemble = ensemble.scale_and_shift(factors, shifts)
        init_factors = init_factors * factors
    if config.calibrate and estimates_mean(loss_specs[0], data.original_targets):
        ensemble = correct_mean(config, data, ensemble, init_factors[0])

    if stops_early and not config.n_estimators:
        _warn_if_not_converged(levels.history, max_rounds)
    return TrainingResult(
        ensemble, init_factors, levels.trainer, levels.history, levels.ensemble.round_count
    )


def _warn_if_not_converged(history: History, max_rounds: int) -> None:
    curves = [curve for metrics in history.values() for curve in metrics.values()]
    if any(len(curve) == max_rounds for curve in curves):
        warn_caller(
            f"the validation loss was still falling after {max_rounds} rounds. If rows share "
            "entities, pass groups; otherwise raise learning_rate",
            ConvergenceWarning,
        )
