"""The rule for decay="auto": a weighted mean of the exact ensemble and the adjusted one."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..core.ensemble import TreeEnsemble, compute_offsets
from ..core.solvers.monotone import project_ensemble
from ..utils.validation import Array
from .adjustment import compute_adjustment
from .affine_calibration import MIN_BIN_ROW_COUNT
from .context import RefitContext
from .sample_fraction import estimate_sample_fraction
from .support_overlap import SupportOverlap, measure_support_overlap

# Exponent that converts the sample fraction to the weight of the exact ensemble. It is high
# because exact leaves from a small sample are noisier than the old ones.
_SAMPLE_FRACTION_POWER = 4
# Unreached fraction of a tree's cover that lowers the exact ensemble's weight by a factor of e.
# It is small because leaves without rows keep values that no longer match the other trees.
_UNREACHED_SCALE = 0.02
# Sample fraction from which the rows may replace every leaf under another link. No old value
# remains to shrink towards, so a smaller sample would overfit.
_MIN_FRACTION_FOR_NEW_LINK = 0.5


class RefitResult(NamedTuple):
    ensemble: TreeEnsemble
    init_factors: Array  # Per output, the factor for the init model's margins.
    margins: Array | None  # Of the given rows, if they have been computed.
    warning: str | None = None  # Describes a change that was withheld.


def change_link(
    context: RefitContext, old_ensemble: TreeEnsemble, extrapolate: bool
) -> RefitResult:
    """Replace every leaf, since values on the old link's scale cannot be kept."""
    change = f"link from {old_ensemble.link.name!r} to {context.link.name!r}"
    context.check_not_pruned(f"Changing {change}")
    if context.seen_fraction:
        raise ValueError(
            f"Changing {change} with decay='auto' requires rows that the estimator was not "
            f"trained on, or it would lose its coverage; got {context.seen_fraction:.0%} training "
            "rows. Fit it again with the new loss, or pass decay=0"
        )
    zero_ensemble = replace(old_ensemble.scale_and_shift(0.0), link=context.link)
    exact, row_counts, margins = context.solve_leaves(zero_ensemble, "auto")
    if not extrapolate:
        if _measure_unreached_fraction(context, old_ensemble, row_counts):
            measure_support_overlap(context, old_ensemble).check_complete(change)
        sample_fraction = estimate_sample_fraction(context, old_ensemble, row_counts)
        if sample_fraction < _MIN_FRACTION_FOR_NEW_LINK:
            raise ValueError(
                f"Changing {change} with decay='auto' requires at least "
                f"{_MIN_FRACTION_FOR_NEW_LINK:.0%} as many rows as in training; got "
                f"{context.targets.positive_weight_count} rows, which is about "
                f"{sample_fraction:.0%}. Pass the training data, or decay=0"
            )
    return RefitResult(exact, np.ones(old_ensemble.output_count), margins)


def refit_automatically(
    context: RefitContext, old_ensemble: TreeEnsemble, extrapolate: bool, constraints: Array | None
) -> RefitResult:
    """Return the weighted mean of the exact ensemble and the adjusted one, under the same link."""
    exact = old_ensemble
    exact_weight = 0.0
    unreached_fraction = 0.0
    if _may_replace_leaves(context, old_ensemble):
        exact, row_counts, margins = context.solve_leaves(old_ensemble, "auto")
        exact_weight = _compute_exact_weight(
            estimate_sample_fraction(context, old_ensemble, row_counts)
        )
        unreached_fraction = _measure_unreached_fraction(context, old_ensemble, row_counts)
        if exact_weight == 1 and not unreached_fraction:
            return RefitResult(exact, np.ones(old_ensemble.output_count), margins)

    overlap = SupportOverlap() if extrapolate else measure_support_overlap(context, old_ensemble)
    context.check_new_loss_is_supported(overlap.check_complete)
    update_fraction = overlap.update_fraction
    exact_weight = round(exact_weight * np.exp(-unreached_fraction / _UNREACHED_SCALE), 2)
    exact_weight *= not overlap.lacks_series

    adjusted = old_ensemble
    factors = np.ones(old_ensemble.output_count)
    warning = None
    untied_count = context.count_untied_rows()
    if untied_count >= MIN_BIN_ROW_COUNT:
        adjustment = compute_adjustment(context, old_ensemble)
        # An output with a new level is known to be biased, so it takes the whole correction.
        output_fractions = np.where(context.has_new_level, 1.0, update_fraction)
        factors += output_fractions * (adjustment.factors - 1)
        adjusted = old_ensemble.scale_and_shift(factors, output_fractions * adjustment.shifts)
        adjusted.values[:] += update_fraction * adjustment.leaf_steps
        if overlap.is_partial and adjustment.significant_change:
            applied_fraction = exact_weight + (1 - exact_weight) * update_fraction
            warning = overlap.describe_withheld_change(
                "refit", adjustment.significant_change, applied_fraction
            )
    elif context.has_new_level.any():
        raise ValueError(
            f"A new level in loss requires at least {MIN_BIN_ROW_COUNT} rows whose values of y "
            f"differ, and that the model was not trained on; got {untied_count}"
        )

    adjusted_weight = 1 - exact_weight
    ensemble = replace(
        old_ensemble,
        intercept=exact_weight * exact.intercept + adjusted_weight * adjusted.intercept,
        values=exact_weight * exact.values + adjusted_weight * adjusted.values,
    )
    if constraints is not None:
        cover = ensemble.broadcast_to_values(context.adapter.cover)
        project_ensemble(ensemble, cover, constraints)
    return RefitResult(ensemble, 1 + adjusted_weight * (factors - 1), None, warning)


def _may_replace_leaves(context: RefitContext, old_ensemble: TreeEnsemble) -> bool:
    """Return whether the exact ensemble can have a positive weight."""
    training_count = context.adapter.training_row_count
    if training_count and not _compute_exact_weight(context.targets.total_count / training_count):
        return False
    if not context.adapter.is_replaceable or old_ensemble.is_pruned:
        return False
    # The training targets of a model with splits were not constant.
    return not (len(old_ensemble.trees.splits) and context.has_constant_targets())


def _compute_exact_weight(sample_fraction: float) -> float:
    return round(min(sample_fraction, 1.0) ** _SAMPLE_FRACTION_POWER, 2)


def _measure_unreached_fraction(
    context: RefitContext, ensemble: TreeEnsemble, row_counts: Array
) -> float:
    """Return the largest fraction of a tree's cover that lies in leaves without rows."""
    cover = ensemble.broadcast_to_values(context.adapter.cover)
    starts = compute_offsets(ensemble.leaf_counts)[:-1]
    unreached_cover = np.add.reduceat(cover * (row_counts == 0), starts)
    total_cover = np.add.reduceat(cover, starts) + 1e-300
    return float((unreached_cover / total_cover).max(initial=0))
