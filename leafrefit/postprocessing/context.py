"""The state that refit, calibration and the audit share: a model, the given rows and a loss."""

from collections.abc import Callable
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..core.ensemble import TreeEnsemble
from ..core.leaf_updater import LeafUpdater
from ..core.routing import create_router
from ..core.shrinkage import Shrinkage
from ..core.target_data import TargetData
from ..interfaces.model_adapter import ModelAdapter, RefitData
from ..objectives.base import Loss, with_default_link
from ..objectives.registry import as_loss
from ..utils.collective import LOCAL_COLLECTIVE, Collective
from ..utils.parallel import resolve_thread_count
from ..utils.validation import Array, as_numbers


class RowInputs(NamedTuple):
    """The arguments of `refit` that have one entry per row, before validation."""

    X: object
    y: ArrayLike
    sample_weight: ArrayLike | None
    base_margin: ArrayLike | None
    loss_data: object


# The fields of `RowInputs` in order. A plain tuple and a `RowInputs` both have this type.
type RowInputTuple = tuple[object, ArrayLike, ArrayLike | None, ArrayLike | None, object]


class SolvedEnsemble(NamedTuple):
    ensemble: TreeEnsemble
    row_counts: Array  # Per leaf and output.
    margins: Array  # Of the given rows, shaped (outputs, rows).


class RefitContext:
    """A model, and the rows and loss that it is to be fitted to.

    A row's margin is the sum of `base_margins`, `init_margins` and the margin of `ensemble`.

    Attributes
    ----------
    ensemble : TreeEnsemble
        The model's trees, with one output per level or target of `loss`.
    source_outputs : list of int
        The model's output from which each output of `ensemble` is copied.
    seen_fraction : float
        The estimated fraction of the given rows that are training rows, or 0 if they are kept.
    updater : LeafUpdater
        Holds the rows' current margins, which `reset_margins` and `solve_leaves` overwrite.
    """

    def __init__(
        self,
        adapter: ModelAdapter,
        row_inputs: RowInputs,
        loss: Loss | str | None,
        missing: float | None,
        constraints: Array | None = None,
        collective: Collective = LOCAL_COLLECTIVE,
        *,
        drops_seen_rows: bool = False,
        updater_type: type[LeafUpdater] = LeafUpdater,
    ) -> None:
        self.adapter = adapter
        self.loss = _resolve_loss(adapter, loss)
        self._X = row_inputs.X
        self._missing = missing
        self.matrix = adapter.prepare_features(row_inputs.X, missing)
        sample_weight, base_margin = adapter.get_weight_and_margin(
            row_inputs.X, row_inputs.sample_weight, row_inputs.base_margin
        )
        loss_specs = self.loss.get_loss_specs()
        self.link = loss_specs[0].link
        self.source_outputs = adapter.find_source_outputs(self.loss)

        targets = TargetData.from_arrays(
            self.matrix.shape[0], row_inputs.y, sample_weight, base_margin, collective=collective
        )
        targets = targets.with_loss_data(row_inputs.loss_data, loss_specs)
        self.seen_fraction = 0.0
        # In-sample residuals are biased, but a new loss without a level may be fitted on them.
        if drops_seen_rows and (loss_specs[0].has_coverage or self.loss == adapter.loss):
            targets, self.seen_fraction = self._drop_seen_rows(targets)
        self.targets = targets

        has_base_margin = targets.base_margin is not None
        self._drops_intercept = has_base_margin and adapter.margin_replaces_intercept
        self.ensemble = self._select_ensemble()
        self.init_margins = adapter.predict_init_margins(self._X, self.matrix, self.source_outputs)

        thread_count = resolve_thread_count(adapter.thread_count)
        router = create_router(
            self.matrix, adapter.absent_value, thread_count, self.ensemble.trees.splits
        )
        self.updater = updater_type(
            router, targets, loss_specs, self.ensemble.output_count, adapter.precision, constraints
        )
        self.base_margins = np.broadcast_to(0.0, self.updater.margins.shape)
        if has_base_margin:
            self.base_margins = self.updater.margins.copy()

    def _drop_seen_rows(self, targets: TargetData) -> tuple[TargetData, float]:
        """Return `targets` with the training rows down-weighted, and the fraction of those rows.

        If every row is a training row, the weights are unchanged and the fraction is exactly 1.
        """
        seen_probabilities = self.adapter.estimate_seen_probabilities(self.matrix, targets)
        seen_fraction = targets.compute_mean(seen_probabilities)
        if 0 < targets.compute_mean(1 - seen_probabilities) < 1:
            return targets.multiply_weights(1 - seen_probabilities), seen_fraction
        return targets, 1.0 if seen_fraction else 0.0

    def _select_ensemble(self) -> TreeEnsemble:
        """Return the source outputs, with the intercept that applies to the given rows."""
        ensemble = self.adapter.ensemble.select_outputs(self.source_outputs)
        if self.targets.base_margin is None:
            return ensemble
        if not ensemble.round_count:
            raise ValueError(
                "base_margin requires a model with at least one tree; got a model without trees"
            )
        if self._drops_intercept:
            return replace(ensemble, intercept=np.zeros(ensemble.output_count))
        if self.adapter.has_intercept_beside_margin:
            return ensemble
        return ensemble.rebase_intercept(np.zeros(ensemble.output_count))

    @property
    def has_new_level(self) -> Array:
        """Per output, whether the model records a quantile level other than that of the loss."""
        old_specs = (self.adapter.loss or self.loss).get_loss_specs()
        old_levels = [old_specs[output % len(old_specs)].level for output in self.source_outputs]
        new_levels = [loss_spec.level for loss_spec in self.loss.get_loss_specs()]
        return np.asarray(~np.isclose(old_levels, new_levels) & bool(self.adapter.loss))

    def check_new_loss_is_supported(self, check_overlap: Callable[[str], None]) -> None:
        """If the loss has a new level, call `check_overlap` with a description of the change."""
        if self.has_new_level.any():
            check_overlap(f"loss from {self.adapter.loss!r} to {self.loss!r}")

    def check_not_pruned(self, operation: str) -> None:
        """Raise for a pruned model, if `operation` would solve its trees one after another."""
        if self.adapter.ensemble.is_pruned:
            raise ValueError(
                f"{operation} requires a boosting sequence; got a pruned model, whose leaves were "
                "solved together. Apply it to the original model, and then prune that again"
            )

    def has_constant_targets(self) -> bool:
        y = self._get_target_columns()
        minima = self.targets.compute_column_minima(y)
        maxima = -self.targets.compute_column_minima(-y)
        return bool((minima == maxima).all())

    def count_untied_rows(self) -> int:
        """Count the unseen rows, with all that tie at the minimum or the maximum of y as one."""
        if self.seen_fraction == 1:
            return 0
        targets = self.targets
        y = self._get_target_columns()
        has_weight = targets.weight is None or targets.weight > 0
        untied_counts = []
        for signed_y in (y, -y):
            exceeds_minimum = signed_y > targets.compute_column_minima(signed_y)
            is_untied = np.asarray(exceeds_minimum.any(axis=1))
            untied_counts.append(targets.compute_sum(is_untied & has_weight))
        return 1 + int(min(untied_counts))

    def _get_target_columns(self) -> Array:
        return self.targets.y.reshape(len(self.targets), self.targets.target_count)

    def solve_leaves(
        self, old_ensemble: TreeEnsemble, decay: float | Literal["auto"]
    ) -> SolvedEnsemble:
        """Solve the intercept and then each tree's leaves, given the trees before it."""
        updater = self.updater
        is_automatic = decay == "auto"
        old_weight = 0.0 if is_automatic else float(decay)
        self.reset_margins()
        intercept = old_ensemble.intercept
        has_intercept = self.targets.base_margin is None or self.adapter.has_intercept_beside_margin
        if is_automatic or has_intercept:
            intercept = old_weight * intercept + (1 - old_weight) * updater.solve_intercepts()
            intercept = updater.round_to_precision(intercept)
        updater.margins += intercept[:, None]
        ensemble = replace(old_ensemble, intercept=intercept, values=old_ensemble.values.copy())
        statistics = updater.update_leaves(ensemble, Shrinkage(is_automatic, old_weight))
        return SolvedEnsemble(ensemble, statistics.row_counts, updater.margins.copy())

    def compute_init_margins(self) -> Array:
        """Return the margins before the intercept and the trees."""
        if self.init_margins is None:
            return self.base_margins
        return np.asarray(self.base_margins + self.init_margins)

    def reset_margins(self, ensemble: TreeEnsemble | None = None) -> Array:
        """Set the updater's margins to the init margins plus `ensemble`, and return that buffer."""
        self.updater.margins[:] = self.compute_init_margins()
        if ensemble is not None:
            self.updater.add_ensemble(ensemble)
        return self.updater.margins

    def create_refit_data(self, init_factors: Array) -> RefitData:
        return RefitData(
            self._X, self.matrix, self.targets, self._missing, self.source_outputs, init_factors
        )

    def convert_for_storage(self, ensemble: TreeEnsemble) -> tuple[TreeEnsemble, Array | float]:
        """Return the ensemble to store, and the offset that applies without a base margin."""
        if not self._drops_intercept:
            return ensemble, 0.0
        # The base margin replaced the old intercept, which is kept unless the link has changed.
        old_ensemble = self.adapter.ensemble
        has_same_link = old_ensemble.link == ensemble.link
        intercept = old_ensemble.intercept[self.source_outputs] * has_same_link
        ensemble = ensemble.rebase_intercept(np.zeros(ensemble.output_count))
        return replace(ensemble, intercept=intercept), intercept


def _resolve_loss(adapter: ModelAdapter, loss: Loss | str | None) -> Loss:
    if loss is None:
        loss = adapter.loss
    if loss is None:
        raise ValueError(
            "loss is required, because the model does not record a loss that leafrefit supports; "
            'got None. Pass one, such as loss=Quantile(0.9) or loss="squared_error"'
        )
    return with_default_link(as_loss(loss), adapter.ensemble.link)


def resolve_learning_rates(ensemble: TreeEnsemble, learning_rate: ArrayLike | None) -> Array:
    """Return one learning rate per round: from `learning_rate`, or else the ensemble's own."""
    round_count = ensemble.round_count
    if ensemble.is_pruned:  # It is only adjusted, which needs no rate, and stays marked as pruned.
        return ensemble.learning_rates
    if learning_rate is None:
        if np.isnan(ensemble.learning_rates).any():
            raise ValueError(
                "learning_rate is required, because the model neither records nor confirms the "
                "rate of every round, as after saving and loading or with a schedule; got None. "
                "Pass learning_rate, a number or one per round"
            )
        return ensemble.learning_rates
    is_scalar = np.ndim(learning_rate) == 0
    rates = np.full(round_count, learning_rate) if is_scalar else learning_rate
    rates = as_numbers(rates, "learning_rate")
    if rates.shape != (round_count,) or (rates < 0).any() or (round_count and not rates.any()):
        received = learning_rate if is_scalar else np.array2string(rates, threshold=6)
        raise ValueError(
            f"learning_rate must be a positive number, or {round_count} non-negative numbers, one "
            f"per round and not all 0; got {received!s} of shape {np.shape(learning_rate)}"
        )
    return rates.astype(np.float64)
