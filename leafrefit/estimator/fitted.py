"""The state of a fitted estimator. Pickles contain the path and the field names of `Fitted`."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ..core.ensemble import TreeEnsemble, compute_offsets, gather_segment_indices
from ..core.leaf_updater import MarginAccumulator
from ..core.routing import create_router
from ..core.target_data import TargetData
from ..inference.support import MAX_SAMPLE_ROWS, Support, observe_support
from ..interfaces.engine import find_engine, read_model
from ..objectives import MAE, Loss
from ..objectives.gradient_smoothing import MAX_SAMPLE_SIZE
from ..objectives.links import IDENTITY
from ..utils.validation import Array, FeatureMatrix, broadcast_to_outputs
from .row_sketch import RowSketch
from .start import Start
from .target_support import fit_support, has_distribution

# The field of the ensemble that each key of a pickle holds.
_ENSEMBLE_FIELDS_BY_KEY = {
    "intercept": "intercept",
    "link": "link",
    "tree": "tree_indices",
    "round": "round_indices",
    "output": "output_indices",
    "values": "values",
    "rates": "learning_rates",
}


@dataclass
class Fitted:
    """An init model, and an ensemble whose levels share trees, so `predict` routes each once."""

    # The structure booster: a Booster that stores each tree once, with leaf values of 0.
    skeleton: object
    ensemble: TreeEnsemble
    loss: Loss
    constraints: Array | None
    start: Start | None  # The init model.
    # Deciles of the training rows' init margin plus base margin, if they had either.
    start_deciles: Array | None
    is_non_negative: bool
    # Each leaf's training row count. XGBoost's own cover sums the location model's weights.
    cover: Array | None = None
    # The log link cannot predict zero, so a quantile below this threshold is read as zero.
    zero_below: float = 0.0
    row_sketch: RowSketch | None = None  # Formats 1 to 3 have none.
    support: Support | None = None  # Formats 1 to 3 have none.

    @classmethod
    def from_ensemble(
        cls, ensemble: TreeEnsemble, write_trees: Callable[[TreeEnsemble], object], **fields: Any
    ) -> Fitted:
        """`write_trees` receives one distinct tree per round, and stores them in that order."""
        _, first_indices, tree_indices = np.unique(
            ensemble.tree_indices, return_index=True, return_inverse=True
        )
        distinct = ensemble.select_output_trees(first_indices)
        structures = replace(
            distinct,
            intercept=np.zeros(1),
            round_indices=np.arange(len(first_indices)),
            output_indices=np.zeros_like(first_indices),
            values=np.zeros_like(distinct.values),
            learning_rates=ensemble.learning_rates[distinct.round_indices],
        )
        ensemble = replace(ensemble, tree_indices=tree_indices)
        fitted = cls(write_trees(structures), ensemble, **fields)
        fitted._load_trees()
        return fitted

    def _load_trees(self) -> None:
        """Set `adapter`, and the ensemble's tree structures, from the structure booster."""
        self.adapter = read_model(self.skeleton)
        stored = self.adapter.ensemble
        self.ensemble = replace(
            self.ensemble, trees=stored.trees, serialized_trees=stored.serialized_trees
        )

    def __getstate__(self) -> dict[str, object]:
        """The trees are stored only in the engine's format, and the rest as plain arrays."""
        state = {name: getattr(self, name) for name in self.__dataclass_fields__}
        del state["ensemble"]
        state["forest"] = {
            key: getattr(self.ensemble, name) for key, name in _ENSEMBLE_FIELDS_BY_KEY.items()
        }
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Kernels need writable arrays, and those of a memory-mapped pickle are read-only.
        arrays = copy.deepcopy(state["forest"])
        vars(self).update({key: value for key, value in state.items() if key != "forest"})
        self.ensemble = TreeEnsemble(
            **{name: arrays[key] for key, name in _ENSEMBLE_FIELDS_BY_KEY.items()}
        )
        self._load_trees()

    def replace_fields(self, **fields: Any) -> Fitted:
        """Return a modified copy that shares the parsed structure booster."""
        fitted = replace(self, **fields)
        fitted.adapter = self.adapter
        return fitted

    def drop_unused_trees(self, cover: Array) -> Fitted:
        """Return a copy that stores only the trees that the ensemble uses, with their `cover`."""

        def write_trees(structures: TreeEnsemble) -> object:
            structures = replace(structures, link=IDENTITY)
            return self.adapter.write_model(structures, MAE(), self.constraints)

        leaf_offsets = compute_offsets(self.ensemble.trees.leaf_counts)
        leaves = gather_segment_indices(leaf_offsets, np.unique(self.ensemble.tree_indices))
        fields = {name: getattr(self, name) for name in self.__dataclass_fields__}
        del fields["skeleton"]
        fields["cover"] = cover[leaves].astype(np.float32)
        return self.from_ensemble(write_trees=write_trees, **fields)

    @property
    def lower_bound(self) -> float:
        """The minimum prediction."""
        return 0.0 if self.is_non_negative else -np.inf

    def predict_margins(self, matrix: FeatureMatrix, X: object, thread_count: int) -> Array:
        """Return the margins of the trees plus the init model, shaped (outputs, rows)."""
        init_margins = self.start.predict_margins(matrix, X) if self.start else np.zeros(1)
        return np.asarray(self._sum_leaf_values(matrix, thread_count) + init_margins)

    def _sum_leaf_values(self, matrix: FeatureMatrix, thread_count: int) -> Array:
        """Sum in the engine's precision, so that the result equals that of `booster`."""
        ensemble = self.ensemble
        absent_value = self.adapter.absent_value
        router = create_router(matrix, absent_value, thread_count, ensemble.trees.splits)
        accumulator = MarginAccumulator(router, ensemble.output_count, None, self.adapter.precision)
        accumulator.add_ensemble(ensemble)
        return accumulator.margins

    def predict_sample_quantiles(
        self, matrix: FeatureMatrix, X: object, targets: TargetData, thread_count: int
    ) -> Array:
        """Return the quantiles that `distribution` reads, for a sample of MAX_SAMPLE_ROWS rows."""
        indices = targets.sample_indices(MAX_SAMPLE_ROWS)
        trees_only = self.replace_fields(start=None)
        margins = trees_only.predict_margins(matrix[indices], None, thread_count)
        if self.start:
            margins += self.start.predict_margins(matrix, X)[:, indices]
        if targets.base_margin is not None:
            base_margin = targets.base_margin[indices]
            margins += broadcast_to_outputs(base_margin, len(margins), "base_margin")
        quantiles = self.ensemble.link.to_prediction(margins).T
        return np.where(np.abs(quantiles) < self.zero_below, 0, quantiles)

    def record_cover(self, matrix: FeatureMatrix, targets: TargetData, thread_count: int) -> None:
        """Estimate each leaf's row count from a sample of the training rows."""
        trees = self.ensemble.trees
        indices = targets.sample_indices(MAX_SAMPLE_SIZE)
        absent_value = self.adapter.absent_value
        router = create_router(matrix[indices], absent_value, thread_count, trees.splits)
        row_counts = [
            np.bincount(router.route_rows(*trees.get_tree(tree_index)), minlength=leaf_count)
            for tree_index, leaf_count in enumerate(trees.leaf_counts)
        ]
        sampling_ratio = targets.positive_weight_count / len(indices)
        self.cover = np.concatenate(row_counts).astype(np.float32) * sampling_ratio

    def record_support(
        self, matrix: FeatureMatrix, X: object, targets: TargetData, thread_count: int
    ) -> None:
        """Set the support from the training rows."""
        self.support = observe_support(targets)
        if has_distribution(self.loss):
            quantiles = self.predict_sample_quantiles(matrix, X, targets, thread_count)
            sample = targets.take_rows(targets.sample_indices(MAX_SAMPLE_ROWS))
            self.support = fit_support(self.support, self.loss, quantiles, sample)

    def write_booster(self, ensemble: TreeEnsemble, loss: Loss) -> object:
        """Return a Booster that holds `ensemble`, without the init model."""
        if self.start_deciles is not None:
            # The Booster is used with a base margin, for which XGBoost ignores its intercept.
            ensemble = ensemble.rebase_intercept(np.zeros(ensemble.output_count))
        if self.start and ensemble.output_count > 1:
            # Levels may be sorted only after the init margin is added. Outputs of MAE never are.
            loss = MAE(link=loss.link)
        return self.adapter.write_model(ensemble, loss, self.constraints)

    @cached_property
    def booster(self) -> object:
        """The Booster, or a tuple with one per level if the engine cannot store them together."""
        if find_engine(self.skeleton).can_store(self.loss.get_loss_specs()):
            return self.write_booster(self.ensemble, self.loss)
        return tuple(
            self.write_booster(
                self.ensemble.select_outputs([output]), self.loss.select_outputs([output])
            )
            for output in range(self.ensemble.output_count)
        )
