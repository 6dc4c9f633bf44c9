"""Boosts the estimator's loss from a candidate's margins, one group of levels at a time."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..boosting.loop import BoostingLoop
from ..core.ensemble import TreeEnsemble, compute_offsets
from ..interfaces.trainer import Trainer
from ..utils.validation import Array
from .candidate import Candidate, ValidationRun, compute_boosting_targets
from .config import FitConfig
from .cross_validation import scale_round_count
from .early_stopping import EvalSet, History, average_histories, boost_with_early_stopping
from .ensembles import pad_with_stumps

# Maximum number of level groups. Each costs a training run, so adjacent levels share their trees.
_MAX_GROUP_COUNT = 3


class BoostedLevels(NamedTuple):
    ensemble: TreeEnsemble
    validation_margins: list[Array]  # One array per level group, or none without folds.
    history: History
    trainer: Trainer  # That of the last group.


def group_levels(config: FitConfig) -> list[Array]:
    """Return the output indices of each group of levels that share their trees."""
    loss_specs = config.loss_specs
    output_count = len(loss_specs)
    can_share_trees = config.engine.can_store(loss_specs)
    group_count = min(output_count, _MAX_GROUP_COUNT) if can_share_trees else output_count
    return np.array_split(np.arange(output_count), group_count)


def validate_level_group(
    config: FitConfig, candidate: Candidate, outputs: Array, competing_loss: float = np.inf
) -> ValidationRun:
    """Boost a level group on every fold, with early stopping. The candidate caches the run."""
    if outputs[0] in candidate.validation_runs:
        return candidate.validation_runs[outputs[0]]
    data = candidate.data
    targets = replace(data.targets, base_margin=candidate.margins[outputs].T)
    loops = [
        _create_loop(config, candidate, outputs, fold.train_indices, candidate.max_rounds)
        for fold in data.folds
    ]
    eval_sets_by_fold = [
        [
            EvalSet(data.matrix[indices], targets.take_rows(indices))
            for indices in (*data.monitored_indices, fold.validation_indices)
        ]
        for fold in data.folds
    ]
    result = boost_with_early_stopping(
        loops,
        eval_sets_by_fold,
        candidate.max_rounds,
        config.early_stopping_rounds,
        config.report_progress,
        competing_loss,
    )
    run = ValidationRun(result, loops[-1])
    candidate.validation_runs[outputs[0]] = run
    return run


def boost_levels(config: FitConfig, candidate: Candidate) -> BoostedLevels:
    """Choose each level group's round count on the folds, and train its final trees."""
    groups = group_levels(config)
    ensembles: list[TreeEnsemble] = []
    validation_margins: list[Array] = []
    histories: list[History] = []
    for outputs in groups:
        if candidate.data.folds:
            result, loop = validate_level_group(config, candidate, outputs)
            del candidate.validation_runs[outputs[0]]  # Frees the loop's buffers after this group.
            validation_margins.append(result.margins)
            histories.append(result.history)
            round_count = result.best_round_count
            if final_round_count := _choose_final_round_count(candidate, round_count):
                round_count = final_round_count
                loop = _boost_training_rows(config, candidate, outputs, round_count)
        else:
            round_count = candidate.max_rounds
            loop = _boost_training_rows(config, candidate, outputs, round_count)
        if not ensembles:
            # All groups use the same model format, so only the first is verified.
            loop.create_verified_booster()
        ensembles.append(loop.ensemble.truncate_rounds(round_count))
    group_sizes = [len(outputs) for outputs in groups]
    history = average_histories(histories, group_sizes) if histories else {}
    ensemble = _stack_outputs(ensembles, loop.trainer)
    return BoostedLevels(ensemble, validation_margins, history, loop.trainer)


def _choose_final_round_count(candidate: Candidate, best_round_count: int) -> int | None:
    """Return None if the validation run was already trained on all the training rows."""
    data = candidate.data
    round_count = scale_round_count(best_round_count, data.folds, len(data.train_indices))
    if not round_count:
        return None
    geometric_mean = math.ceil(math.sqrt(round_count * candidate.prior_round_count))
    return min(max(round_count, geometric_mean), candidate.max_rounds)


def _boost_training_rows(
    config: FitConfig, candidate: Candidate, outputs: Array, round_count: int
) -> BoostingLoop:
    loop = _create_loop(config, candidate, outputs, candidate.data.train_indices, round_count)
    for _ in range(round_count):
        loop.add_round()
        config.report_progress()
    return loop


def _create_loop(
    config: FitConfig, candidate: Candidate, outputs: Array, row_indices: Array, round_count: int
) -> BoostingLoop:
    targets = compute_boosting_targets(config, candidate.data)
    targets = replace(targets, base_margin=candidate.margins[outputs].T).take_rows(row_indices)
    loss = config.settings.loss.select_outputs(outputs.tolist())
    matrix = candidate.data.matrix[row_indices]
    return config.create_loop(candidate.tree_params, loss, matrix, targets, round_count)


def _stack_outputs(ensembles: list[TreeEnsemble], trainer: Trainer) -> TreeEnsemble:
    """Merge the groups' ensembles. The engines require a tree for every output in every round."""
    round_count = max(ensemble.round_count for ensemble in ensembles)
    padded = [pad_with_stumps(ensemble, round_count, trainer) for ensemble in ensembles]
    first_outputs = compute_offsets([ensemble.output_count for ensemble in ensembles])[:-1]
    return TreeEnsemble.merge_ensembles(padded, [0] * len(padded), first_outputs.tolist())
