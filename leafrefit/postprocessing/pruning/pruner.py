"""Prunes every output of a model on the given rows, and checks that those rows suffice."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from ...core.ensemble import TreeEnsemble
from ...interfaces.model_adapter import ModelAdapter
from ...interfaces.verification import MAX_VERIFIED_ROW_COUNT, verify_margins
from ...utils.parallel import resolve_thread_count
from ...utils.validation import Array, FeatureMatrix, as_numbers, as_weights, broadcast_to_outputs
from .selection import TreeSelector
from .training_rows import (
    compute_scale_weights,
    create_training_rows,
    sum_leaf_values,
    tabulate_by_leaf,
)

# Maximum fraction of a tree's cover in leaves without a row. Nothing constrains the result there.
_MAX_UNREACHED_COVER = 0.1
# Minimum rows per leaf value of one output. With fewer, the result overfits the given rows.
_MIN_ROWS_PER_VALUE = 0.5
# Fraction of the leaves that rows must reach to be exempt from that minimum. The training rows
# reach all of them, and the model holds no more information than they do.
_MIN_REACHED_LEAF_FRACTION = 0.99


class Pruner:
    """`original` is the part of the adapter's ensemble that the model predicts with."""

    def __init__(
        self,
        adapter: ModelAdapter,
        original: TreeEnsemble,
        X: object,
        sample_weight: ArrayLike | None,
        base_margin: ArrayLike | None,
        missing: float | None,
        constraints: Array | None,
        rng: np.random.Generator,
        report_progress: Callable[[], object],
    ) -> None:
        self._adapter = adapter
        self._original = original
        self._matrix = adapter.prepare_features(X, missing)
        weight = as_weights(sample_weight, self._matrix.shape[0])
        if weight is None:
            weight = np.ones(self._matrix.shape[0])
        if not weight.any():
            raise ValueError(
                f"X must have a row of positive weight; got none among {len(weight)} rows"
            )
        offsets = self._compute_offsets(X, base_margin)
        self._rows = create_training_rows(
            original,
            self._matrix,
            weight,
            adapter.absent_value,
            resolve_thread_count(adapter.thread_count),
            rng,
            report_progress,
        )
        self._reached_leaf_fraction = self._check_reached_cover()

        design, source_rows, weight, _ = self._rows
        self._selectors = []
        for output in range(original.output_count):
            ensemble = original.select_outputs([output])
            leaf_sums = sum_leaf_values(ensemble, design)
            margins = leaf_sums + offsets[output, source_rows]
            output_weight = weight * compute_scale_weights(ensemble, margins)
            self._selectors.append(
                TreeSelector(
                    ensemble, design, leaf_sums, output_weight, constraints, report_progress
                )
            )

    def prune(self, round_count: int) -> TreeEnsemble:
        outputs = [selector.prune(round_count) for selector in self._selectors]
        return TreeEnsemble.stack_outputs(outputs)

    def check_row_count(self, pruned: TreeEnsemble) -> None:
        """Raise if the given rows are too few to determine the leaves of `pruned`."""
        min_row_count = pruned.round_count
        value_count = len(pruned.values) // pruned.output_count
        if self._reached_leaf_fraction < _MIN_REACHED_LEAF_FRACTION:
            min_row_count = max(min_row_count, int(_MIN_ROWS_PER_VALUE * value_count))
        if pruned.is_pruned and self._rows.given_count < min_row_count:
            raise ValueError(
                f"X has too few rows for {pruned.round_count} rounds with {value_count} leaves: "
                f"expected at least {min_row_count}; got {self._rows.given_count} (of "
                f"{self._matrix.shape[0]}, without zero weights and within the memory limit). "
                "Pass the training rows, or ask for fewer rounds"
            )

    def verify_model(self, pruned: TreeEnsemble, predict: Callable[[FeatureMatrix], Array]) -> None:
        """Raise unless the engine's `predict` returns the margins of `pruned`."""
        design, source_rows, _, given_count = self._rows
        row_count = min(given_count, MAX_VERIFIED_ROW_COUNT)
        leaf_sums = [
            sum_leaf_values(pruned.select_outputs([output]), design)[:row_count]
            for output in range(pruned.output_count)
        ]
        margins = np.array(leaf_sums) + pruned.intercept[:, None]
        matrix = self._matrix[source_rows[:row_count]]
        verify_margins(pruned, matrix, margins, None, 0.0, self._adapter.precision, predict)

    def _compute_offsets(self, X: object, base_margin: ArrayLike | None) -> Array:
        """Return the part of each margin that varies by row and is not from the trees."""
        output_count = self._original.output_count
        row_count = self._matrix.shape[0]
        offsets = np.broadcast_to(0.0, (output_count, row_count))
        if base_margin is not None:
            base_margin = as_numbers(base_margin, "base_margin", row_count)
            self._original.link.check_base_margin(base_margin)
            offsets = broadcast_to_outputs(base_margin, output_count, "base_margin")
        outputs = list(range(output_count))
        init_margins = self._adapter.predict_init_margins(X, self._matrix, outputs)
        return offsets if init_margins is None else offsets + init_margins

    def _check_reached_cover(self) -> float:
        """Raise if the rows miss a part of the model. Return the fraction of the leaves reached."""
        original = self._original
        design, source_rows, _, given_count = self._rows
        is_given = (np.arange(len(source_rows)) < given_count).astype(np.float64)
        is_unreached = design.sum_by_leaf(is_given)[original.tree_indices] == 0
        cover = tabulate_by_leaf(original, original.broadcast_to_values(self._adapter.cover))
        unreached_cover = (cover * is_unreached).sum(axis=1) / (cover.sum(axis=1) + 1e-300)
        if unreached_cover.max() > _MAX_UNREACHED_COVER:
            raise ValueError(
                f"X has too few rows, or rows from only a part of the model: its {given_count} "
                f"rows miss the leaves of {unreached_cover.max():.0%} of the training rows in one "
                f"tree; expected at most {_MAX_UNREACHED_COVER:.0%}. Pass the training rows"
            )
        return float(np.mean(~is_unreached[cover > 0])) if cover.any() else 1.0
