"""Operations on a `TreeEnsemble` that several training steps share."""

import numpy as np

from ..core.ensemble import TreeEnsemble
from ..core.leaf_updater import MarginAccumulator
from ..core.routing import create_router
from ..interfaces.trainer import Trainer
from ..utils.validation import Array, FeatureMatrix
from .config import FitConfig


def predict_margin(
    config: FitConfig, matrix: FeatureMatrix, ensemble: TreeEnsemble, init_margin: Array
) -> Array:
    """Return `init_margin` plus the margin of a single-output ensemble, in float64."""
    absent_value = config.engine.adapter_type.absent_value
    thread_count = config.settings.thread_count
    router = create_router(matrix, absent_value, thread_count, ensemble.trees.splits)
    accumulator = MarginAccumulator(router, 1, init_margin, np.float64)
    accumulator.add_ensemble(ensemble)
    return np.asarray(accumulator.margins[0])


def pad_with_stumps(ensemble: TreeEnsemble, round_count: int, trainer: Trainer) -> TreeEnsemble:
    """Extend the ensemble to `round_count` rounds with single-leaf trees of value 0."""
    trees, serialized_tree = trainer.create_stump()
    stump_count = round_count - ensemble.round_count
    stumps = TreeEnsemble(
        intercept=np.zeros(1),
        link=ensemble.link,
        trees=trees,
        serialized_trees=[serialized_tree],
        tree_indices=np.zeros(stump_count, np.int64),
        round_indices=np.arange(stump_count),
        output_indices=np.zeros(stump_count, np.int64),
        values=np.zeros(stump_count),
        learning_rates=np.full(stump_count, ensemble.learning_rates[-1]),
    )
    return TreeEnsemble.concatenate([ensemble, stumps.select_outputs([0] * ensemble.output_count)])
