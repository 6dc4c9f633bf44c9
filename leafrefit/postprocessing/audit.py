"""Compares each stored leaf value with the exact minimiser of a loss."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from ..core.ensemble import TreeEnsemble
from ..core.leaf_updater import LeafUpdater
from ..core.shrinkage import LeafStatistics, Shrinkage
from ..interfaces.engine import read_model
from ..interfaces.target_transform import unwrap_with_targets
from ..objectives.base import Loss
from ..objectives.links import IDENTITY
from ..utils.parallel import limit_engine_threads, resolve_thread_count
from ..utils.validation import Array
from .context import RefitContext, RowInputs, resolve_learning_rates

# Rounding error of one operation on a margin. Both engines hold targets in float32.
_EPSILON = float(np.finfo(np.float32).eps)
# Ratio of summed gradients to summed absolute gradients below which a leaf's loss is flat. It
# allows for the rounding error of the sum.
_FLAT_GRADIENT_RATIO = 1e-9


@dataclass(frozen=True)
class LeafAudit:
    """The result of `audit_leaves`.

    Attributes
    ----------
    columns : dict of str to ndarray
        One entry per leaf and output, in a form that pandas and Polars accept.

        - "tree_index", "leaf_index": the engine's own indices, as in `pred_leaf`.
        - "output_index": the level or target.
        - "row_count": the given rows of positive weight in the leaf.
        - "stored_value": the value in the model.
        - "exact_value": the learning rate times the minimiser, or NaN without rows. Where the
          minimiser is an interval, this is its midpoint.
        - "shrinkage_factor": the factor that the default `refit` would apply to the minimiser.
    is_exact : ndarray of bool
        Whether each entry holds the learning rate times a minimiser, within float precision.
    exact_fraction : float
        The fraction of the non-empty leaves that are exact.
    max_abs_error : float
        The largest distance from a stored value to an exact one, in units of the margin.
    """

    columns: dict[str, Array]
    is_exact: Array
    exact_fraction: float
    max_abs_error: float

    def __repr__(self) -> str:
        return (
            f"LeafAudit({len(self.is_exact)} leaves, exact_fraction={self.exact_fraction:.4f}, "
            f"max_abs_error={self.max_abs_error:.3g})"
        )


def audit_leaves(
    model: object,
    X: object,
    y: ArrayLike,
    loss: Loss | str | None = None,
    *,
    sample_weight: ArrayLike | None = None,
    base_margin: ArrayLike | None = None,
    loss_data: object = None,
    learning_rate: float | Sequence[float] | None = None,
    missing: float | None = None,
    n_jobs: int | None = None,
) -> LeafAudit:
    """Compare each of a model's leaves with the value that minimises a loss on (X, y).

    The model's own trees are replayed in order, so each exact value is conditional on the stored
    values of the earlier trees. Monotone constraints are ignored.

    Parameters
    ----------
    model, X, y, loss, sample_weight, base_margin, loss_data, learning_rate, missing, n_jobs
        As for `refit`. The loss must have the model's link and number of levels.

    Returns
    -------
    LeafAudit
    """
    inner_model, X, y, _ = unwrap_with_targets(model, X, y, loss)
    with limit_engine_threads(n_jobs):
        adapter = read_model(inner_model, None if n_jobs is None else resolve_thread_count(n_jobs))
        row_inputs = RowInputs(X, y, sample_weight, base_margin, loss_data)
        context = RefitContext(adapter, row_inputs, loss, missing, updater_type=_AuditUpdater)
        context.check_not_pruned("audit_leaves")
        _check_loss_matches_model(context)
        learning_rates = resolve_learning_rates(adapter.ensemble, learning_rate)
        ensemble = replace(context.ensemble, learning_rates=learning_rates)
        folded_intercept = np.zeros(ensemble.output_count)
        if context.targets.base_margin is not None or not adapter.stores_intercept:
            ensemble = _separate_intercept(context, ensemble)
            folded_intercept = ensemble.intercept
        statistics, errors, is_exact = _compare_leaves(context, ensemble)

    in_first_round = (ensemble.round_indices == 0).repeat(ensemble.leaf_counts)
    output_indices = ensemble.output_indices.repeat(ensemble.leaf_counts)
    offset = folded_intercept[output_indices] * in_first_round
    tree_indices, leaf_indices = adapter.get_engine_indices()
    columns = {
        "tree_index": tree_indices,
        "output_index": output_indices,
        "leaf_index": leaf_indices,
        "row_count": statistics.row_counts,
        "stored_value": ensemble.values + offset,
        "exact_value": _get_leaf_learning_rates(ensemble) * statistics.minimizers + offset,
        "shrinkage_factor": statistics.shrinkage_factors,
    }
    has_rows = ~np.isnan(errors)
    exact_fraction = float(is_exact[has_rows].mean()) if has_rows.any() else 1.0
    return LeafAudit(columns, is_exact, exact_fraction, float(errors[has_rows].max(initial=0)))


def _check_loss_matches_model(context: RefitContext) -> None:
    stored = context.adapter.ensemble
    if context.link != stored.link or context.ensemble.output_count != stored.output_count:
        raise ValueError(
            f"loss must have the model's link ({stored.link.name!r}) and number of "
            f"outputs ({stored.output_count}); got {context.loss!r}"
        )


def _get_leaf_learning_rates(ensemble: TreeEnsemble) -> Array:
    return ensemble.learning_rates[ensemble.round_indices].repeat(ensemble.leaf_counts)


def _separate_intercept(context: RefitContext, ensemble: TreeEnsemble) -> TreeEnsemble:
    """Separate the intercept that the first round's leaves include.

    Training starts from the loss's best constant or from zero, and the file does not record which.
    Each output takes the one under which more of those leaves are exact.
    """
    context.reset_margins()
    optimal_intercept = context.updater.round_to_precision(context.updater.solve_intercepts())
    candidates = np.array([optimal_intercept, np.zeros(ensemble.output_count)])
    first_round = ensemble.truncate_rounds(1)
    output_indices = first_round.output_indices.repeat(first_round.leaf_counts)
    exact_counts = []
    for intercept in candidates:
        _, _, is_exact = _compare_leaves(context, first_round.rebase_intercept(intercept))
        exact_counts.append(np.bincount(output_indices, is_exact, ensemble.output_count))
    return ensemble.rebase_intercept(np.choose(np.argmax(exact_counts, axis=0), candidates))


def _compare_leaves(
    context: RefitContext, ensemble: TreeEnsemble
) -> tuple[LeafStatistics, Array, Array]:
    """Return each leaf's statistics, its distance from an exact value, and whether it is exact."""
    margins = context.reset_margins()
    margins += ensemble.intercept[:, None]
    statistics = context.updater.update_leaves(
        replace(ensemble, values=ensemble.values.copy()), Shrinkage(decay=1.0)
    )
    learning_rates = _get_leaf_learning_rates(ensemble)
    distances = np.abs(ensemble.values - learning_rates * statistics.minimizers)
    errors = np.maximum(distances - learning_rates * statistics.interval_widths / 2, 0)

    # The engine's float32 margins accumulate rounding errors as a random walk over the rounds.
    magnitude = np.abs(margins).max()
    if context.link != IDENTITY:
        magnitude += 1  # The relative error of a target is an absolute error of its logarithm.
    step_counts = 2 + np.sqrt(ensemble.round_indices.repeat(ensemble.leaf_counts))
    tolerances = learning_rates * magnitude * step_counts + 2 * np.abs(ensemble.values)
    tolerances += np.abs(ensemble.intercept).max()
    return statistics, errors, errors <= _EPSILON * tolerances


class _AuditUpdater(LeafUpdater):
    """Also finds flat intervals, for the losses whose solver reports only the midpoint."""

    def apply_leaf_values(
        self, output: int, values: Array, learning_rate: float, statistics: LeafStatistics
    ) -> None:
        solver = self.solver
        leaf_indices = self.router.leaf_indices
        if learning_rate and not solver.is_plain_quantile:
            # The loss is convex, so if it is flat just inside the stored value, that is exact.
            distances = np.nan_to_num(values / learning_rate - statistics.minimizers)
            steps = values / learning_rate - 1e-6 * distances
            prediction = solver.link.to_prediction(self.margins[output])
            loss_spec = solver.resolve_loss_spec(output, prediction)
            new_prediction = solver.link.add_to_margin(prediction, steps[leaf_indices])
            gradient = loss_spec.compute_gradient(
                solver.y[output], new_prediction, self.targets.loss_data
            )
            gradient = solver.link.multiply_by_slope(gradient, prediction)
            means, _ = self.targets.compute_group_means(gradient, leaf_indices, len(values))
            abs_means, _ = self.targets.compute_group_means(
                np.abs(gradient), leaf_indices, len(values)
            )
            is_flat = np.abs(means) <= _FLAT_GRADIENT_RATIO * abs_means
            statistics.interval_widths[:] = 2 * np.abs(distances) * is_flat
        super().apply_leaf_values(output, values, learning_rate, statistics)
