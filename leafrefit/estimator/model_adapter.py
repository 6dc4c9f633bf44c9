"""The adapter through which `refit` and `calibrate` read and replace a fitted estimator."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..core.ensemble import TreeEnsemble
from ..core.target_data import TargetData
from ..inference.support import MAX_SAMPLE_ROWS, Support
from ..interfaces.model_adapter import ModelAdapter, RefitData
from ..objectives import Loss
from ..objectives.links import LOG
from ..utils.matrices import replace_missing_marker
from ..utils.parallel import resolve_thread_count
from ..utils.validation import Array, FeatureMatrix
from .fitted import Fitted
from .input_conversion import InputConverter
from .target_support import extend_support, has_distribution, update_point_masses


class EstimatorAdapter(ModelAdapter):
    """`create_estimator` returns a copy of the estimator that has another fitted state."""

    margin_replaces_intercept = False
    has_intercept_beside_margin = True
    is_replaceable = False
    is_native_model = False

    def __init__(
        self,
        fitted: Fitted,
        converter: InputConverter,
        create_estimator: Callable[[Fitted], object],
        thread_count: int | None,
    ) -> None:
        self._fitted = fitted
        self._converter = converter
        self._create_estimator = create_estimator
        engine_adapter = fitted.adapter
        self.precision = engine_adapter.precision
        self.absent_value = engine_adapter.absent_value
        self.ensemble = fitted.ensemble
        self.loss = fitted.loss
        self.lower_bound = fitted.lower_bound
        self.feature_names = converter.feature_names
        self.feature_count = engine_adapter.feature_count
        self.prediction_round_count = fitted.ensemble.round_count
        self.best_round_count = fitted.ensemble.round_count
        self.thread_count = thread_count
        if fitted.cover is None:
            self.cover = engine_adapter.cover
        else:
            self.cover = fitted.cover.astype(np.float64)
        first_tree_cover = self.cover[: engine_adapter.ensemble.leaf_counts[0]]
        self.training_row_count = round(first_tree_cover.sum()) or None

    def prepare_features(self, X: object, missing: float | None = None) -> FeatureMatrix:
        matrix = self._converter.convert_features(X)
        return replace_missing_marker(matrix, missing, self._converter.categories)

    def get_weight_and_margin(
        self, X: Any, weight: ArrayLike | None, base_margin: ArrayLike | None
    ) -> tuple[ArrayLike | None, Array | None]:
        row_count = X.shape[0] if hasattr(X, "shape") else len(X)
        return weight, self._converter.convert_base_margin(base_margin, row_count)

    def predict_init_margins(
        self, X: object, matrix: FeatureMatrix, outputs: list[int]
    ) -> Array | None:
        init_model = self._fitted.start
        return init_model.predict_margins(matrix, X)[outputs] if init_model else None

    def estimate_seen_probabilities(self, matrix: FeatureMatrix, targets: TargetData) -> Array:
        if self._fitted.row_sketch is None:
            return super().estimate_seen_probabilities(matrix, targets)
        return self._fitted.row_sketch.estimate_seen_probabilities(matrix, targets)

    def get_label_counts(self, feature: int) -> dict[int, int] | None:
        sketch = self._fitted.row_sketch
        return sketch.label_counts.get(feature) if sketch else None

    def get_init_margin_deciles(self) -> Array | None:
        return self._fitted.start_deciles

    def find_source_outputs(self, loss: Loss) -> list[int]:
        """Each new level is initialised from the estimator's nearest level."""
        loss_specs = loss.get_loss_specs()
        if self._fitted.start and loss_specs[0].link != self.ensemble.link:
            raise ValueError(
                f"loss must have the link {self.ensemble.link.name!r}, since an estimator with "
                f"init keeps its link; got {loss_specs[0].link.name!r}"
            )
        old_levels = [loss_spec.level for loss_spec in self._fitted.loss.get_loss_specs()]
        new_levels = [loss_spec.level for loss_spec in loss_specs]
        distances = np.abs(np.subtract.outer(new_levels, old_levels))
        return list(distances.argmin(axis=1).tolist())

    def get_constraints(self) -> Array | None:
        return self._fitted.constraints

    def get_feature_maxima(self) -> Array:
        return self._fitted.adapter.get_feature_maxima()

    def write_model(
        self,
        ensemble: TreeEnsemble,
        loss: Loss,
        constraints: Array | None,
        refit_data: RefitData | None = None,
    ) -> object:
        if self._fitted.start:
            self._check_same_constraints(constraints)
        fitted = self._update_metadata(refit_data) if refit_data else self._fitted
        fitted = fitted.replace_fields(ensemble=ensemble, loss=loss, constraints=constraints)
        if ensemble.is_pruned and ensemble.round_count < self.ensemble.round_count:
            fitted = fitted.drop_unused_trees(self.cover)
        if refit_data:
            fitted.support = self._update_support(fitted, refit_data)
        return self._create_estimator(fitted)

    def write_single_output(self, ensemble: TreeEnsemble, loss: Loss) -> object:
        if self._fitted.start:
            raise ValueError(
                "model must have init=None to be written as Boosters; got an estimator with init. "
                "Use its booster_ and init_"
            )
        return self._fitted.write_booster(ensemble, loss)

    def _check_same_constraints(self, constraints: Array | None) -> None:
        expected, received = (
            None if signs is None else signs.tolist()
            for signs in (self._fitted.constraints, constraints)
        )
        if received != expected:
            raise ValueError(
                f"monotone_constraints must be {expected}, as in fit, for an estimator with init; "
                f"got {received}"
            )

    def _update_metadata(self, refit_data: RefitData) -> Fitted:
        """Return the fitted state with its init model and summaries updated for the new rows."""
        old = self._fitted
        targets = refit_data.targets
        init_model = None
        deciles = old.start_deciles
        if old.start:
            init_model = old.start.select_outputs(
                refit_data.source_outputs, refit_data.init_factors
            )
            if deciles is not None and targets.base_margin is None:
                deciles = deciles * init_model.factor.mean() / (old.start.factor.mean() or 1)
        return old.replace_fields(
            support=old.support and extend_support(old.support, targets),
            start=init_model,
            start_deciles=deciles,
            is_non_negative=old.is_non_negative and not targets.compute_mean(targets.y < 0),
            # The targets may have changed their units.
            zero_below=min(old.zero_below, LOG.find_zero_threshold(targets.y) or np.inf),
        )

    def _update_support(self, new: Fitted, refit_data: RefitData) -> Support | None:
        if not new.support or not has_distribution(new.loss):
            return new.support
        old = self._fitted.replace_fields(zero_below=new.zero_below)
        thread_count = resolve_thread_count(self.thread_count)
        targets = refit_data.targets
        old_targets = _match_base_margin_columns(targets, old.ensemble.output_count)
        old_quantiles = old.predict_sample_quantiles(
            refit_data.matrix, refit_data.X, old_targets, thread_count
        )
        new_quantiles = new.predict_sample_quantiles(
            refit_data.matrix, refit_data.X, targets, thread_count
        )
        sample = targets.take_rows(targets.sample_indices(MAX_SAMPLE_ROWS))
        return update_point_masses(new.support, new.loss, old_quantiles, new_quantiles, sample)


def _match_base_margin_columns(targets: TargetData, output_count: int) -> TargetData:
    """Average the columns of the base margin, unless there are `output_count` of them."""
    if targets.base_margin is None or targets.base_margin.shape[1:] == (output_count,):
        return targets
    return replace(targets, base_margin=targets.mean_base_margin)
