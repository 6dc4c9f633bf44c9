"""Converts the result of training to the state that the estimator stores."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from ..core.ensemble import TreeEnsemble
from ..interfaces.trainer import Trainer
from .config import FitConfig
from .ensembles import pad_with_stumps
from .fitted import Fitted
from .row_sketch import RowSketch
from .start import Start
from .training import TrainingResult
from .training_data import TrainingData


def create_fitted(
    config: FitConfig, data: TrainingData, result: TrainingResult, init_model: Start | None
) -> Fitted:
    """Store the trees, with the summaries of the training rows that `refit` needs."""
    ensemble = result.ensemble
    matrix = data.matrix[data.train_indices]
    targets = data.targets.take_rows(data.train_indices)
    init_margin_deciles = None
    if init_model or data.original_targets.base_margin is not None:
        init_margin = data.init_margin[data.train_indices] * result.init_factors.mean()
        init_margin += targets.mean_base_margin
        init_margin_deciles = np.quantile(init_margin, np.arange(1, 10) / 10)
    if init_model:
        init_model = init_model.select_outputs([0] * ensemble.output_count, result.init_factors)
    row_sketch = RowSketch.from_training_rows(
        matrix, targets, ensemble.trees.splits["feature"], config.engine.adapter_type.absent_value
    )
    fitted = Fitted.from_ensemble(
        ensemble,
        partial(_write_structure_booster, result.trainer),
        loss=config.settings.loss,
        constraints=config.settings.constraints,
        start=init_model,
        start_deciles=init_margin_deciles,
        is_non_negative=bool(targets.y.min() >= 0),
        zero_below=ensemble.link.find_zero_threshold(targets.y),
        row_sketch=row_sketch,
    )
    fitted.record_cover(matrix, targets, config.settings.thread_count)
    return fitted


def _write_structure_booster(trainer: Trainer, structures: TreeEnsemble) -> object:
    """Write the trees of a single-output ensemble in order.

    A trainer writes one tree per round for each output of its loss. So consecutive trees are
    assigned to those outputs in turn, and stumps complete the last round.
    """
    output_count = len(trainer.settings.loss.get_loss_specs())
    tree_count = output_count * math.ceil(structures.round_count / output_count)
    if tree_count > structures.round_count:
        structures = pad_with_stumps(structures, tree_count, trainer)
    round_indices, output_indices = np.divmod(np.arange(tree_count), output_count)
    structures = replace(
        structures,
        intercept=np.zeros(output_count),
        round_indices=round_indices,
        output_indices=output_indices,
        learning_rates=structures.learning_rates[::output_count],
    )
    return trainer.write_booster(structures)
