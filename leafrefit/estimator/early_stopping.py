"""Early stopping on the pooled validation loss of one boosting loop per fold."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..boosting.loop import BoostingLoop
from ..core.target_data import TargetData
from ..utils.validation import Array, FeatureMatrix

# Minimum improvement that resets the count of early_stopping_rounds, as a fraction of the loss, or
# of the total improvement if that is smaller. Smaller improvements do not repay their rounds.
_MIN_RELATIVE_IMPROVEMENT = 3e-4
# Sum of learning rates from which each doubling of the rounds gains less than the one before.
_MIN_EXTRAPOLATION_RATE_SUM = 5.0
# Bound on all later improvement, as a multiple of that in the latest half of the rounds.
_REMAINING_IMPROVEMENT_FACTOR = 2.0

# The value after each round, by evaluation set and by metric.
type History = dict[str, dict[str, list[float]]]


class EvalSet(NamedTuple):
    matrix: FeatureMatrix
    targets: TargetData


class EarlyStoppingResult(NamedTuple):
    best_round_count: int
    best_loss: float  # Pooled over the folds.
    margins: Array  # Of the folds' validation rows, concatenated, after the best round.
    history: History  # Of the first fold.


class _FoldMonitor:
    """The evaluation sets of one fold's boosting loop. The last one is the validation set."""

    def __init__(self, loop: BoostingLoop, eval_sets: list[EvalSet]) -> None:
        registered = [loop.add_eval_set(*eval_set) for eval_set in eval_sets]
        self.validation_accumulator = registered[-1][0]
        self.scorers = [scorer for _, scorer in registered]
        targets = eval_sets[-1].targets
        self.total_weight = targets.positive_weight_count * targets.mean_weight


def boost_with_early_stopping(
    loops: list[BoostingLoop],
    eval_sets_by_fold: list[list[EvalSet]],
    max_rounds: int,
    early_stopping_rounds: int | None,
    report_progress: Callable[[], object],
    competing_loss: float = np.inf,
) -> EarlyStoppingResult:
    """Add rounds to all the loops together, and find the round of minimum pooled loss.

    Training also stops once the loss falls too slowly to reach `competing_loss`.
    """
    monitors = [
        _FoldMonitor(loop, eval_sets)
        for loop, eval_sets in zip(loops, eval_sets_by_fold, strict=True)
    ]
    history: History = {f"validation_{index}": {} for index in range(len(eval_sets_by_fold[0]))}

    def compute_pooled_loss(metrics_by_fold: list[dict[str, float]]) -> float:
        name = list(metrics_by_fold[0])[loops[0].trainer.stopping_metric]
        total = sum(
            metrics[name] * monitor.total_weight
            for metrics, monitor in zip(metrics_by_fold, monitors, strict=True)
        )
        return -total if name == "r2" else total

    initial_loss = compute_pooled_loss([monitor.scorers[-1]() for monitor in monitors])
    best_loss = np.inf
    best_losses = [initial_loss]  # By round count.
    best_round_count = 0
    best_margins: list[Array] = []
    # The loss and the round count at the last improvement above the tolerance.
    reference_loss = initial_loss
    reference_round_count = 0
    for round_count in range(1, max_rounds + 1):
        for loop in loops:
            loop.add_round()
        report_progress()
        metrics = [[scorer() for scorer in monitor.scorers] for monitor in monitors]
        _append_metrics(history, metrics[0])
        loss = compute_pooled_loss([fold_metrics[-1] for fold_metrics in metrics])
        if loss < best_loss or not early_stopping_rounds:
            best_loss = loss
            best_round_count = round_count
            best_margins = [
                monitor.validation_accumulator.margins.astype(np.float64) for monitor in monitors
            ]
        tolerance = _MIN_RELATIVE_IMPROVEMENT * min(abs(loss), abs(initial_loss - loss))
        if loss < reference_loss - tolerance:
            reference_loss = loss
            reference_round_count = round_count
        if early_stopping_rounds and round_count - reference_round_count >= early_stopping_rounds:
            break
        best_losses.append(best_loss)
        if _estimate_min_loss(best_losses, loops[0].settings.learning_rate) > competing_loss:
            break
    return EarlyStoppingResult(best_round_count, best_loss, np.hstack(best_margins), history)


def _estimate_min_loss(best_losses: list[float], learning_rate: float) -> float:
    """Return an optimistic estimate of the loss after any number of further rounds."""
    round_count = len(best_losses) - 1
    if round_count * learning_rate < _MIN_EXTRAPOLATION_RATE_SUM:
        return -np.inf
    improvement = best_losses[round_count // 2] - best_losses[-1]
    return best_losses[-1] - _REMAINING_IMPROVEMENT_FACTOR * improvement


def average_histories(histories: list[History], weights: list[int]) -> History:
    """Average the histories of level groups. A shorter curve is padded with its minimum."""

    def average_curves(set_name: str, metric: str) -> list[float]:
        curves = [history[set_name][metric] for history in histories]
        max_length = max(map(len, curves))
        padded = [curve + [min(curve)] * (max_length - len(curve)) for curve in curves]
        return list(np.average(padded, axis=0, weights=weights).tolist())

    return {
        set_name: {metric: average_curves(set_name, metric) for metric in metrics}
        for set_name, metrics in histories[0].items()
    }


def _append_metrics(history: History, metrics_by_set: list[dict[str, float]]) -> None:
    for curves, metrics in zip(history.values(), metrics_by_set, strict=True):
        for name, value in metrics.items():
            curves.setdefault(name, []).append(value)
