"""Finds the smallest number of rounds whose loss on validation rows is close to the original's."""

from collections.abc import Callable

import numpy as np

from ...core.ensemble import TreeEnsemble
from ...objectives.base import sort_levels
from ..context import RefitContext

# Ratio of successive sizes in the scan. The loss is not monotone in the size, so a bisection alone
# could pass over a small model that suffices.
_SIZE_GROWTH = 1.3


def find_smallest_ensemble(
    context: RefitContext,
    original: TreeEnsemble,
    prune: Callable[[int], TreeEnsemble],
    max_loss_increase: float,
) -> TreeEnsemble:
    """Return `prune(round_count)` for the smallest sufficient count, or else `original`."""
    # The context's ensemble has the intercept that applies to its rows, given their base margin.
    offset = context.reset_margins(context.ensemble.truncate_rounds(original.round_count)).copy()
    offset -= context.reset_margins(original.select_outputs(context.source_outputs))

    def compute_loss(ensemble: TreeEnsemble) -> float:
        margins = context.reset_margins(ensemble.select_outputs(context.source_outputs)) + offset
        predictions = np.maximum(context.link.to_prediction(margins), context.adapter.lower_bound).T
        if len(context.loss.get_loss_specs()) > 1:
            predictions = sort_levels(predictions)
        targets = context.targets
        loss: float = context.loss.metric(
            targets.y, predictions, sample_weight=targets.weight, loss_data=targets.loss_data
        )
        return loss

    original_loss = compute_loss(original)
    max_loss = original_loss + max_loss_increase * abs(original_loss)
    smallest = original
    insufficient_count = 0
    while smallest.round_count > insufficient_count + 1:
        round_count = min(
            1 + int(_SIZE_GROWTH * insufficient_count),
            (insufficient_count + smallest.round_count) // 2,
        )
        candidate = prune(round_count)
        if compute_loss(candidate) <= max_loss:
            smallest = candidate
        else:
            insufficient_count = round_count
    return smallest
