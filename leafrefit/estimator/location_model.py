"""The location model: a cross-fitted stack of boosted models that all levels share.

Its base learners use the engine's squared error, which is the fastest to train. Winsorised targets
make that loss robust.
"""

from dataclasses import dataclass, replace
from itertools import compress
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from ..core.ensemble import TreeEnsemble
from ..core.target_data import TargetData
from ..interfaces.trainer import TreeParams
from ..objectives import MAE
from ..utils.validation import Array, FeatureMatrix
from .config import FitConfig
from .cross_validation import Fold, scale_round_count
from .ensembles import predict_margin
from .outliers import StandardizedTargets, winsorize_targets
from .training_data import TrainingData

# Minimum stacking weight of a base learner. One with less does not repay its training time.
_MIN_STACKING_WEIGHT = 0.04
# Iterations of reweighted least squares for the stacking weights, which need little precision.
_STACKING_ITERATIONS = 8
# Ratio of a fold's error to the median fold's, above which the fold contains a change point. Such a
# fold does not represent new data.
_CHANGE_POINT_ERROR_RATIO = 2.0


class LocationModel(NamedTuple):
    ensemble: TreeEnsemble
    margin: Array  # Each row's init margin plus its prediction, out of fold for validation rows.
    max_factor: float  # Upper bound on the factor by which a level multiplies `margin`.


class _LearnerFit(NamedTuple):
    booster: object
    round_count: int
    learning_rate: float
    validation_predictions: Array  # Empty without validation rows.


class _Stack(NamedTuple):
    tree_params: list[TreeParams]  # One entry per base learner, as in `weights`.
    weights: Array
    fits_by_fold: list[list[_LearnerFit]]

    def predict_folds(self) -> list[Array]:
        """Return the stacked predictions for each fold's validation rows."""
        return [
            self.weights @ [fit.validation_predictions for fit in fits]
            for fits in self.fits_by_fold
        ]


@dataclass(frozen=True)
class _LearnerTrainer:
    """Trains base learners on winsorised targets, and stops them on the unclipped targets."""

    config: FitConfig
    matrix: FeatureMatrix
    targets: StandardizedTargets
    max_rounds: int

    def fit_learner(
        self,
        tree_params: TreeParams,
        round_count: int,
        train_indices: Array,
        validation_indices: Array | None = None,
    ) -> _LearnerFit:
        self.config.report_progress()
        targets = self.targets.winsorized.take_rows(train_indices)
        # XGBoost would concentrate its bins on rows of high weight, so only gradients are weighted.
        trainer = self.config.create_trainer(
            tree_params, MAE(), self.matrix[train_indices], replace(targets, weight=None)
        )
        eval_set = None
        if validation_indices is not None:
            validation_targets = self.targets.unclipped.take_rows(validation_indices)
            eval_set = (self.matrix[validation_indices], validation_targets)
        early_stopping_rounds = self.config.early_stopping_rounds or round_count
        booster, best_round_count = trainer.train_least_squares(
            targets, eval_set, round_count, early_stopping_rounds
        )
        predictions = trainer.predict_margins(booster, eval_set[0]) if eval_set else np.empty(0)
        return _LearnerFit(booster, best_round_count, trainer.settings.learning_rate, predictions)


def fit_location_model(
    config: FitConfig, data: TrainingData, base_margin: Array, max_rounds: int
) -> tuple[LocationModel, list[Fold]]:
    """Return the location model, and the folds that validated it, which lack change points."""
    margin_targets = _convert_targets_to_margins(config, data, base_margin)
    targets = winsorize_targets(
        config, data.matrix, margin_targets, data.init_margin, data.train_indices
    )
    trainer = _LearnerTrainer(config, data.matrix, targets, max_rounds)
    folds = data.folds
    stack = _fit_stack(trainer, folds)
    if config.has_user_cv:
        stable_folds = _drop_change_point_folds(folds, stack.predict_folds(), targets.winsorized)
        if stable_folds:
            folds = stable_folds
            stack = _fit_stack(trainer, folds)
    ensemble = _train_final_ensemble(trainer, stack, folds, data.train_indices)
    ensemble = ensemble.scale_and_shift(targets.scale, targets.mean)

    margin = predict_margin(config, data.matrix, ensemble, data.init_margin)
    # The folds' models can be constant where the final one is not, so the bound uses the final one.
    prediction_range = np.ptp(margin - data.init_margin) + 1e-30
    max_factor = max(np.ptp(margin_targets.y) / prediction_range, 1.0)
    for (_, indices), standardized in zip(folds, stack.predict_folds(), strict=True):
        predictions = targets.scale * standardized + targets.mean
        margin[indices] = data.init_margin[indices] + predictions
    return LocationModel(ensemble, margin, max_factor), folds


def _convert_targets_to_margins(
    config: FitConfig, data: TrainingData, base_margin: Array
) -> TargetData:
    """Return the targets on the scale of the link, without the base margin."""
    link = config.loss_specs[0].link
    offset_free_y = link.add_to_margin(data.targets.y, -base_margin)
    targets = replace(data.targets, y=offset_free_y, base_margin=None, loss_data={})
    geometric_mean = targets.take_rows(data.train_indices).geometric_mean_positive
    return replace(targets, y=link.targets_to_margin(targets.y, geometric_mean))


def _fit_stack(trainer: _LearnerTrainer, folds: list[Fold]) -> _Stack:
    """Train the base learners fold by fold, and drop those of low stacking weight."""
    tree_params = trainer.config.location_tree_params
    fits_by_fold: list[list[_LearnerFit]] = []
    for fold_count, fold in enumerate(folds, start=1):
        fits_by_fold.append(
            [trainer.fit_learner(params, trainer.max_rounds, *fold) for params in tree_params]
        )
        indices = np.concatenate([done.validation_indices for done in folds[:fold_count]])
        predictions = np.hstack(
            [[fit.validation_predictions for fit in fits] for fits in fits_by_fold]
        )
        weights = _fit_stacking_weights(predictions, trainer.targets.winsorized.take_rows(indices))
        # The weights of the first of several folds are too noisy to drop a learner.
        if fold_count >= min(len(folds), 2):
            kept_indices = np.flatnonzero(weights >= _MIN_STACKING_WEIGHT)
            tree_params = [tree_params[index] for index in kept_indices]
            weights = weights[kept_indices] / weights[kept_indices].sum()
            fits_by_fold = [[fits[index] for index in kept_indices] for fits in fits_by_fold]
    return _Stack(tree_params, weights, fits_by_fold)


def _train_final_ensemble(
    trainer: _LearnerTrainer, stack: _Stack, folds: list[Fold], train_indices: Array
) -> TreeEnsemble:
    """Train each base learner on all the training rows, and return their weighted sum."""
    config = trainer.config
    ensembles = []
    for index, tree_params in enumerate(stack.tree_params):
        fold_fits = [fits[index] for fits in stack.fits_by_fold]
        fit = fold_fits[-1]
        median_round_count = float(np.median([fold_fit.round_count for fold_fit in fold_fits]))
        # With time folds, only the last one may contain every pattern, so its count is a minimum.
        fold_round_count = max(median_round_count, fit.round_count)
        if round_count := scale_round_count(fold_round_count, folds, len(train_indices)):
            round_count = min(round_count, trainer.max_rounds)
            fit = trainer.fit_learner(tree_params, round_count, train_indices)
        adapter = config.engine.create_adapter(fit.booster, config.settings.thread_count)
        ensemble = adapter.ensemble.truncate_rounds(adapter.best_round_count)
        ensemble = ensemble.scale_and_shift(stack.weights[index])
        learning_rates = np.full(ensemble.round_count, fit.learning_rate)
        ensembles.append(replace(ensemble, learning_rates=learning_rates))
    return TreeEnsemble.concatenate(ensembles)


def _drop_change_point_folds(
    folds: list[Fold], predictions_by_fold: list[Array], targets: TargetData
) -> list[Fold] | None:
    """Return the folds without a change point, or None if no fold has one.

    The final model is trained on both sides of a change point, so some fold must be too. If the
    last fold has one, half of its validation rows become training rows.
    """
    errors = [
        np.mean(np.abs(targets.y[fold.validation_indices] - predictions))
        for fold, predictions in zip(folds, predictions_by_fold, strict=True)
    ]
    has_change_point = np.greater(errors, _CHANGE_POINT_ERROR_RATIO * np.median(errors))
    if not has_change_point.any():
        return None
    stable_folds = list(compress(folds, ~has_change_point))
    if has_change_point[-1]:
        shuffled_indices = np.random.default_rng(0).permutation(folds[-1].validation_indices)
        train_indices = np.union1d(folds[-1].train_indices, shuffled_indices[1::2])
        stable_folds.append(Fold(train_indices, np.sort(shuffled_indices[::2])))
    return stable_folds


def _fit_stacking_weights(predictions: Array, targets: TargetData) -> Array:
    """Return the convex combination of the rows of `predictions` of least absolute error."""
    learner_count = len(predictions)
    errors = (predictions - targets.y).T
    sample_weight = 1 if targets.weight is None else targets.weight
    weights = np.full(learner_count, 1 / learner_count)
    for _ in range(_STACKING_ITERATIONS):
        abs_error = np.abs(errors @ weights)
        row_weight = sample_weight / (abs_error + abs_error.mean() / 4 + 1e-30)
        weighted_errors = errors * np.sqrt(row_weight / row_weight.sum())[:, None]
        norm = np.linalg.norm(weighted_errors) + 1e-30
        # With an equation for a sum of 1, the solution is proportional to the constrained optimum.
        design = np.vstack([weighted_errors / norm, np.ones(learner_count)])
        weights = nnls(design, np.append(np.zeros(len(errors)), 1))[0]
        weights /= weights.sum()
    return weights
