"""Grows one tree at a time with XGBoost, from given gradients."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xgboost

from ..core.ensemble import TreeStructures
from ..utils.collective import get_active_collective
from ..utils.validation import Array, FeatureMatrix
from .compat import Config, GrowingBooster, boost_round
from .data import STRUCTURE_BOOSTER_PARAMS, count_outputs, get_feature_options
from .serialization import read_last_tree

# Number of trees after which a new Booster starts. Each tree is read by saving the whole Booster,
# which for a small one is much faster than slicing.
_MAX_TREES_PER_BOOSTER = 16
# The parameters that make tree growth random when they are below 1.
_SAMPLING_PARAMS = ("subsample", "colsample_bytree", "colsample_bylevel", "colsample_bynode")
# The distance between the first per-tree seeds of consecutive values of `seed`. It exceeds any
# usual tree count, so that their sequences do not overlap.
_SEED_STRIDE = 100_003


class TreeGrower:
    """Implements `GrowTree`. `subsamples` has the row indices of each row subsample, if any."""

    def __init__(
        self,
        params: Mapping[str, object],
        dtrain: xgboost.DMatrix,
        matrix: FeatureMatrix,
        subsamples: list[Array] | None,
        initial_tree_count: int,
    ) -> None:
        self._params: dict[str, Any] = {**params, **STRUCTURE_BOOSTER_PARAMS}
        self._dtrain = dtrain
        self._matrix = matrix
        self._subsamples = subsamples
        self._subsample_dmatrices: dict[int, xgboost.DMatrix] = {}
        self._initial_tree_count = initial_tree_count
        self._tree_count = 0
        output_count = count_outputs(dtrain)
        if output_count > 1:
            # XGBoost would grow a tree for each label column, so use a copy without labels.
            self.booster = GrowingBooster(self._params | {"num_target": output_count}, [dtrain])
            self._dtrain = self._select_rows(slice(None))
        self.booster = GrowingBooster(self._params, [self._dtrain])

    def update_params(self, params: dict[str, object]) -> None:
        self._params |= params
        self.booster.set_param(params)

    def __call__(
        self, subsample_index: int, gradient: Array, hessian: Array
    ) -> tuple[TreeStructures, bytes]:
        get_active_collective().synchronize_workers()
        if self._tree_count and self._tree_count % _MAX_TREES_PER_BOOSTER == 0:
            self.booster = GrowingBooster(self._params, [self._dtrain])
        dmatrix = self._get_dmatrix(subsample_index)
        if any(float(self._params.get(name, 1)) < 1 for name in _SAMPLING_PARAMS):
            # Each tree has its own seed, so that continued training samples as one call does.
            tree_index = self._initial_tree_count + self._tree_count
            seed = int(self._params.get("seed", 0)) * _SEED_STRIDE + tree_index
            self.booster.set_param({"seed": seed % 2**31})
        boost_round(self.booster, dmatrix, self._tree_count, gradient, hessian)
        self._tree_count += 1
        return read_last_tree(self.booster.serialize_model())

    def _get_dmatrix(self, subsample_index: int) -> xgboost.DMatrix:
        if not self._subsamples:
            return self._dtrain
        if subsample_index not in self._subsample_dmatrices:
            row_indices = self._subsamples[subsample_index]
            self._subsample_dmatrices[subsample_index] = self._select_rows(row_indices)
        return self._subsample_dmatrices[subsample_index]

    def _select_rows(self, row_indices: Array | slice) -> xgboost.DMatrix:
        """Return some rows of the training set, with their weights and without labels."""
        dtrain = self._dtrain
        config = Config(self.booster)
        options = get_feature_options(dtrain) | {"nthread": config.thread_count}
        if len(feature_weights := dtrain.get_float_info("feature_weights")):
            options["feature_weights"] = feature_weights
        if len(weight := dtrain.get_weight()):
            options["weight"] = weight[row_indices]
        matrix = self._matrix[row_indices]
        is_binned = isinstance(dtrain, xgboost.QuantileDMatrix)
        is_subsample = isinstance(row_indices, np.ndarray)
        if config.uses_histograms and (is_binned or is_subsample):
            # Reusing the cuts of `dtrain` avoids a quantile sketch and keeps the thresholds few.
            max_bin = int(config.tree_params["max_bin"])
            return xgboost.QuantileDMatrix(matrix, ref=dtrain, max_bin=max_bin, **options)
        return xgboost.DMatrix(matrix, **options)
