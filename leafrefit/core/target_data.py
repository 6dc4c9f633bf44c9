"""The validated per-row inputs of a fit, and their statistics over all workers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from ..objectives.gradient_smoothing import ResidualBatch, ResidualSample, draw_sample_indices
from ..objectives.loss_specs import LossSpec
from ..utils.collective import LOCAL_COLLECTIVE, Collective
from ..utils.validation import (
    Array,
    Columns,
    FeatureMatrix,
    as_columns,
    as_numbers,
    as_weights,
    broadcast_to_outputs,
    take_columns,
)
from .group_sums import compute_group_sums

# Maximum row count per process. Kernels store row indices in 32 bits.
MAX_ROW_COUNT = 2**31 - 1
# Maximum of abs(mean) / mean absolute deviation of y. At it, float32 rounds y by about 1% of
# that deviation.
_MAX_OFFSET_RATIO = 1e5
# Maximum magnitude of a constant y that was rounded to float32. Above it float32 skips integers,
# so y may have varied before the rounding.
_MAX_ROUNDED_CONSTANT = 2**24
# Maximum of mean absolute deviation / abs(mean) for a constant y. It covers float64 rounding.
_CONSTANT_TOLERANCE = 1e-13
# Maximum row count that `check_resolution` reads, which keeps its cost constant.
_RESOLUTION_SAMPLE_SIZE = 4096


@dataclass(frozen=True)
class TargetData:
    """One worker's targets, weights, base margins and loss data. `len` is its row count."""

    y: Array
    weight: Array | None  # Normalised to mean 1 over the rows of positive weight.
    base_margin: Array | None
    loss_data: Columns  # Only the columns that the loss reads.
    positive_weight_count: int  # Row count of positive weight, over all workers.
    mean_weight: float  # The divisor that normalised the caller's weights.
    collective: Collective

    @classmethod
    def from_arrays(
        cls,
        row_count: int,
        y: ArrayLike,
        weight: ArrayLike | None = None,
        base_margin: ArrayLike | None = None,
        loss_data: Columns | None = None,
        collective: Collective = LOCAL_COLLECTIVE,
    ) -> TargetData:
        """Validate the arrays against `row_count`, and normalise the weights over all workers."""
        if row_count > MAX_ROW_COUNT:
            raise ValueError(
                f"the row count must be within the limit of {MAX_ROW_COUNT} per process; "
                f"got {row_count}"
            )
        y = as_numbers(y, "y", row_count).astype(np.float64, copy=False)
        weight = as_weights(weight, row_count)
        margin = None if base_margin is None else as_numbers(base_margin, "base_margin", row_count)
        local_sums = [
            row_count,
            weight is not None,
            margin is not None,
            row_count if weight is None else np.count_nonzero(weight),
            row_count if weight is None else weight.sum(dtype=np.float64),
        ]
        sums = collective.sum(np.array(local_sums, np.float64))
        total_count, has_weight, has_margin, positive_count, weight_sum = sums
        if not total_count:
            raise ValueError("the data must have at least 1 row; got no rows")
        if not positive_count:
            raise ValueError("sample_weight must have a positive entry; it is zero for all rows")
        mean_weight = float(weight_sum / positive_count)
        # An empty XGBoost matrix reports no weights or margins, even if other workers have them.
        if has_weight:
            weight = np.ones(row_count) if weight is None else weight.astype(np.float64)
            weight /= mean_weight
        if has_margin and margin is None:
            margin = np.zeros(row_count)
        return cls(y, weight, margin, loss_data or {}, int(positive_count), mean_weight, collective)

    def with_loss_data(self, loss_data: object, loss_specs: list[LossSpec]) -> TargetData:
        """Return a copy with the columns that the loss reads, validated against that loss."""
        level_count = len(loss_specs)
        if level_count > 1 and self.y.ndim == 2:
            # An engine's native trainer takes one copy of the target per level.
            is_repeated = self.y.shape[1] == level_count and (self.y == self.y[:, :1]).all()
            if len(self) and not is_repeated:
                raise ValueError(
                    f"y must be one target for a loss of {level_count} levels; got "
                    f"{self.y.shape[1]} columns. Fit one model per target"
                )
        loss_spec = loss_specs[0]
        columns = as_columns(loss_data, loss_spec.columns, len(self))
        for y in self.y.T if self.y.ndim == 2 else [self.y]:
            loss_spec.check_rows(y, columns)
            if self.base_margin is not None:
                weighted_rows = slice(None) if self.weight is None else self.weight > 0
                loss_spec.link.check_base_margin(self.base_margin[weighted_rows], y[weighted_rows])
        return replace(self, loss_data=columns)

    def __len__(self) -> int:
        return len(self.y)

    @cached_property
    def total_count(self) -> int:
        """The row count over all workers, including rows of zero weight."""
        return int(self.compute_sum(np.array([len(self)])))

    @cached_property
    def target_count(self) -> int:
        """The column count of y. A worker without rows takes it from the others."""
        local_count = 1 if self.y.ndim == 1 else self.y.shape[1]
        return int(self.collective.max(np.array([local_count]))[0])

    @cached_property
    def geometric_mean_positive(self) -> float:
        """The geometric mean of the positive targets, or 1 if there are none."""
        y = self.y.reshape(len(self), self.target_count).T
        positives_per_row = self.compute_mean((y > 0).sum(axis=0))
        log_sum_per_row = self.compute_mean(np.log(np.where(y > 0, y, 1)).sum(axis=0))
        return math.exp(log_sum_per_row / (positives_per_row or 1))

    @property
    def mean_base_margin(self) -> Array:
        """Each row's base margin averaged over the outputs, or 0 without a base margin."""
        margin = np.zeros(len(self)) if self.base_margin is None else self.base_margin
        return np.asarray(margin.reshape(len(self), -1).mean(axis=1))

    def _get_weights_or_ones(self) -> Array:
        return np.ones(len(self)) if self.weight is None else self.weight

    def take_rows(self, row_indices: Array) -> TargetData:
        return TargetData.from_arrays(
            len(row_indices),
            self.y[row_indices],
            None if self.weight is None else self.weight[row_indices] * self.mean_weight,
            None if self.base_margin is None else self.base_margin[row_indices],
            take_columns(self.loss_data, row_indices),
            self.collective,
        )

    def multiply_weights(self, factor: Array) -> TargetData:
        weight = factor if self.weight is None else factor * self.weight
        return TargetData.from_arrays(
            len(self), self.y, weight, self.base_margin, self.loss_data, self.collective
        )

    @staticmethod
    def concatenate(parts: Sequence[TargetData]) -> TargetData:
        """Concatenate the rows of `parts`, each with its weights normalised to mean 1."""
        y = np.concatenate([part.y for part in parts])
        weight = np.concatenate([part._get_weights_or_ones() for part in parts])
        margins = [part.base_margin for part in parts if part.base_margin is not None]
        width = max((margin.shape[1] for margin in margins if margin.ndim == 2), default=0)
        if width:
            margins = [broadcast_to_outputs(margin, width, "base_margin").T for margin in margins]
        loss_data = {
            name: np.concatenate([part.loss_data[name] for part in parts])
            for name in parts[0].loss_data
        }
        return TargetData.from_arrays(
            len(y),
            y,
            weight if (weight != 1).any() else None,
            np.concatenate(margins) if margins else None,
            loss_data,
        )

    def sample_indices(self, max_count: int) -> Array:
        """Return the indices of at most `max_count` rows of positive weight."""
        indices = np.arange(len(self)) if self.weight is None else np.flatnonzero(self.weight)
        if len(indices) <= max_count:
            return indices
        return indices[draw_sample_indices(len(indices), max_count)]

    def create_sample(self, batch: ResidualBatch, weight: Array | None) -> ResidualSample:
        return ResidualSample(batch, weight, self.collective)

    def sum_over_workers(self, sums: Array) -> Array:
        """Return the elementwise sum of every worker's `sums`."""
        return self.collective.sum(sums)

    def compute_sum(self, values: Array) -> float:
        """Return the unweighted sum of one value per row."""
        return self.collective.sum_all(values)

    def compute_mean(self, values: Array) -> float:
        """Return the weighted mean of one value per row."""
        weighted = values if self.weight is None else values * self.weight
        return self.compute_sum(weighted) / self.positive_weight_count

    def compute_effective_count(self, factors: float | Array = 1.0) -> float:
        """Return Kish's effective sample size for the weights multiplied by `factors`."""
        weight = factors * self._get_weights_or_ones() + 1e-150  # Avoids 0 / 0.
        return self.compute_sum(weight) ** 2 / self.compute_sum(weight**2)

    def compute_group_means(
        self, values: Array, group_indices: Array, group_count: int, weight: Array | None = None
    ) -> tuple[Array, Array]:
        """Return each group's weighted mean and weight sum. Both are 0 for an empty group.

        `weight`, if given, replaces `self.weight`.
        """
        weight = self.weight if weight is None else weight
        sums = compute_group_sums(values, weight, group_indices, group_count)
        value_sums, weight_sums = self.sum_over_workers(sums).T
        return value_sums / np.maximum(weight_sums, 1e-300), weight_sums

    def count_group_rows(self, group_indices: Array, group_count: int) -> Array:
        """Return each group's count of rows of positive weight."""
        is_counted = None if self.weight is None else self.weight > 0
        _, counts = self.compute_group_means(self.y.ravel(), group_indices, group_count, is_counted)
        return counts.astype(np.int64)

    def compute_column_minima(self, values: FeatureMatrix) -> Array:
        """Return each column's minimum over the rows of positive weight, ignoring NaN."""
        values = values if self.weight is None else values[self.weight > 0]
        if not isinstance(values, np.ndarray):
            if values.shape[0]:
                values = values.min(axis=0).toarray().reshape(1, -1)
            else:
                values = values.toarray()
        return -self.collective.max(-np.fmin.reduce(values, axis=0, initial=np.inf))

    def find_tied_bound(self, y: Array, level: float) -> tuple[float, float]:
        """Return max(y) if `level` > 0.5, else min(y), and the weighted fraction equal to it."""
        sign = -1 if level > 0.5 else 1
        bound = sign * self.compute_column_minima(sign * y[:, None])[0]
        return float(bound), self.compute_mean(y == bound)

    def check_resolution(self, was_rounded: bool = False) -> None:
        """Raise if the mean of y is too large for float32 to resolve its variation.

        `was_rounded` states that an engine has already converted y to float32.
        """
        stride = len(self.y) // _RESOLUTION_SAMPLE_SIZE + 1
        sample = self.y[::stride].reshape(-1, self.target_count)
        sample_count = self.sum_over_workers(np.array([len(sample)]))[0]
        mean = self.sum_over_workers(sample.sum(axis=0)) / sample_count
        deviation = self.sum_over_workers(np.abs(sample - mean).sum(axis=0)) / sample_count
        is_constant = deviation <= _CONSTANT_TOLERANCE * np.abs(mean)
        max_constant = _MAX_ROUNDED_CONSTANT if was_rounded else np.inf
        max_abs_mean = np.where(is_constant, max_constant, _MAX_OFFSET_RATIO * deviation)
        is_unresolved = np.abs(mean) > max_abs_mean
        if is_unresolved.any():
            column = is_unresolved.argmax()
            raise ValueError(
                f"y varies by {deviation[column]:.2g}, so the engine's float32 requires an offset "
                f"of at most {max_abs_mean[column]:.6g}; got {mean[column]:.6g}: subtract the "
                "offset from y"
            )
