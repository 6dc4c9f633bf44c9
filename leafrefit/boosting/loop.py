"""One training run: the engine grows each tree, and a `LeafUpdater` solves its leaves."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ..core.ensemble import TreeEnsemble
from ..core.leaf_updater import LeafUpdater, MarginAccumulator
from ..core.routing import Router, create_router
from ..core.shrinkage import Shrinkage
from ..core.target_data import TargetData
from ..interfaces.trainer import ComputeMetrics, Trainer
from ..interfaces.verification import verify_margins
from ..utils.parallel import resolve_thread_count
from ..utils.validation import Array, FeatureMatrix
from .split_gradients import SplitGradients
from .subsampling import draw_subsample_indices


def unpack_with_loss_data(
    trainer: Trainer, dataset: object, loss_data: object, is_training: bool
) -> tuple[FeatureMatrix, TargetData]:
    """Return the features and targets of one of the engine's data sets.

    `loss_data` is the training set's table, or a mapping from each data set to its table.
    """
    matrix, targets = trainer.unpack_dataset(dataset)
    loss_specs = trainer.settings.loss.get_loss_specs()
    if isinstance(loss_data, Mapping) and not all(isinstance(key, str) for key in loss_data):
        loss_data = loss_data.get(dataset)
    elif not is_training:
        loss_data = None
    if loss_data is None and not is_training and any(loss_specs[0].columns.values()):
        raise ValueError(
            f"an evaluation set lacks the columns {list(loss_specs[0].columns)} of loss_data; got "
            "no table for it. Pass loss_data={training set: its table, evaluation set: its table}"
        )
    return matrix, targets.with_loss_data(loss_data, loss_specs)


class BoostingLoop:
    """The state of a training run, which `add_round` advances.

    `expected_round_count` only decides whether the routers bin the features.
    """

    def __init__(
        self,
        trainer: Trainer,
        matrix: FeatureMatrix,
        targets: TargetData,
        expected_round_count: int,
        grow_fraction: float,
    ) -> None:
        settings = trainer.settings
        loss_specs = settings.loss.get_loss_specs()
        self.trainer = trainer
        self.settings = settings
        self.link = loss_specs[0].link
        self._matrix = matrix
        self._expected_round_count = expected_round_count
        self._output_count = max(targets.target_count, len(loss_specs))
        self._zero_intercept = np.zeros(self._output_count)

        subsample_indices = draw_subsample_indices(len(targets), grow_fraction, settings.seed)
        self.updater = LeafUpdater(
            self._create_router(matrix),
            targets,
            loss_specs,
            self._output_count,
            trainer.adapter_type.precision,
            settings.constraints,
        )
        self._grow_tree = trainer.create_tree_grower(matrix, subsample_indices)
        self._gradients = SplitGradients(self.updater, subsample_indices)
        # Each round has one tree per group of outputs.
        group_count = 1 if settings.shares_splits else self._output_count
        self._output_groups = np.split(np.arange(self._output_count), group_count)
        self._eval_accumulators: list[MarginAccumulator] = []
        self._cached_booster: object = None
        self._cached_round_count: int | None = None

        initial_ensemble = self._create_initial_ensemble()
        self.round_count = initial_ensemble.round_count
        # Pairs of an ensemble and its first round. They are merged lazily, to avoid quadratic time.
        self._segments = [(initial_ensemble, 0)]
        self._gradients.add_initial_ensemble(
            self._get_effective_ensemble(targets), settings.learning_rate
        )

    @property
    def ensemble(self) -> TreeEnsemble:
        if len(self._segments) > 1:
            ensembles, first_rounds = zip(*self._segments, strict=True)
            merged = TreeEnsemble.merge_ensembles(ensembles, first_rounds, [0] * len(ensembles))
            self._segments = [(merged, 0)]
        return self._segments[0][0]

    def add_eval_set(
        self, matrix: FeatureMatrix, targets: TargetData
    ) -> tuple[MarginAccumulator, ComputeMetrics]:
        """Register an evaluation set, whose margins accumulate in the engine's precision."""
        router = self.updater.router if matrix is self._matrix else self._create_router(matrix)
        accumulator = MarginAccumulator(
            router, self._output_count, targets.base_margin, self.updater.precision
        )
        accumulator.add_ensemble(self._get_effective_ensemble(targets))
        self._eval_accumulators.append(accumulator)
        return accumulator, self.trainer.create_scorer(accumulator, targets)

    def add_round(self) -> None:
        """Grow one tree per group of outputs, solve its leaves, and update all the margins."""
        shrinkage = Shrinkage(
            shrinks_small_leaves=self.settings.shrinks_small_leaves,
            max_abs_minimizer=self.settings.max_delta_step or np.inf,
        )
        for outputs in self._output_groups:
            tree = self._grow_unsolved_tree(outputs)
            self.updater.update_leaves(tree, shrinkage)
            self._gradients.update_after_tree(self.round_count, tree)
            for accumulator in self._eval_accumulators:
                accumulator.add_ensemble(tree)
            self._segments.append((tree, self.round_count))
        self.round_count += 1

    def get_booster(self) -> Any:
        """Return the engine's Booster for the current ensemble. It is cached for one round."""
        if self._cached_round_count != self.round_count:
            self._cached_booster = self.trainer.write_booster(self.ensemble)
            self._cached_round_count = self.round_count
        return self._cached_booster

    def create_verified_booster(self) -> Any:
        """Return a new Booster, after checking its predictions against the training margins."""
        booster = self.trainer.write_booster(self.ensemble)
        targets = self.updater.targets
        offset = self.ensemble.intercept - self._get_effective_ensemble(targets).intercept
        verify_margins(
            self.ensemble,
            self._matrix,
            self.updater.margins,
            targets.base_margin,
            offset,
            self.updater.precision,
            partial(self.trainer.predict_margins, booster),
        )
        return booster

    def _grow_unsolved_tree(self, outputs: Array) -> TreeEnsemble:
        """Return an ensemble of one new tree that `outputs` share, with leaf values of 0."""
        subsample_index, gradient, hessian = self._gradients.compute_tree_gradients(
            self.round_count, outputs
        )
        structure, serialized_tree = self._grow_tree(subsample_index, gradient, hessian)
        leaf_count = len(structure.splits) + 1
        zero_indices = np.zeros_like(outputs)
        return TreeEnsemble(
            intercept=self._zero_intercept,
            link=self.link,
            trees=structure,
            serialized_trees=[serialized_tree],
            tree_indices=zero_indices,
            round_indices=zero_indices,
            output_indices=outputs,
            values=np.zeros(len(outputs) * leaf_count),
            learning_rates=np.array([self.settings.learning_rate]),
        )

    def _create_initial_ensemble(self) -> TreeEnsemble:
        """Return the ensemble of the model to continue, or else an intercept without trees."""
        if initial_model := self.trainer.initial_model:
            self._check_initial_ensemble(initial_model.ensemble)
            return initial_model.ensemble
        if self.settings.intercept is not None:
            margin = self.link.to_margin(self.settings.intercept)
            intercept = np.broadcast_to(margin, self._output_count)
        elif self.updater.targets.base_margin is None:
            intercept = self.updater.solve_intercepts()
        else:
            intercept = np.zeros(self._output_count)
        return TreeEnsemble(self.updater.round_to_precision(intercept), self.link)

    def _check_initial_ensemble(self, ensemble: TreeEnsemble) -> None:
        if ensemble.output_count != self._output_count:
            raise ValueError(
                f"the model to continue (xgb_model or init_model) must have {self._output_count} "
                f"output(s), one per level or target; got {ensemble.output_count} output(s)"
            )
        if ensemble.link != self.link:
            raise ValueError(
                "the model to continue (xgb_model or init_model) must have the objective's "
                f"{self.link.name} link; got the {ensemble.link.name} link"
            )

    def _get_effective_ensemble(self, targets: TargetData) -> TreeEnsemble:
        """Return the ensemble, without its intercept if `targets.base_margin` replaces it."""
        if targets.base_margin is not None and self.trainer.adapter_type.margin_replaces_intercept:
            return replace(self.ensemble, intercept=self._zero_intercept)
        return self.ensemble

    def _create_router(self, matrix: FeatureMatrix) -> Router:
        thread_count = resolve_thread_count(self.settings.thread_count)
        absent_value = self.trainer.adapter_type.absent_value
        return create_router(
            matrix, absent_value, thread_count, round_count=self._expected_round_count
        )
