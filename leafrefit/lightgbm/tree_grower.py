"""Makes LightGBM grow one tree at a time from given gradients."""

from typing import Any

import lightgbm
import numpy as np

from ..core.ensemble import TreeStructures
from ..utils.validation import Array
from . import compat
from .params import DEFAULT_LEARNING_RATE, SEED_PARAMS
from .tree_format import SerializedTree, create_single_leaf_tree, parse_single_tree

# Minimum count of unweighted rows at which gradients are passed as labels. From here, histograms
# without Hessians save more time than the copy of the Dataset costs.
_MIN_ROW_COUNT_FOR_LABELS = 100_000
# With these the margins stay at 0, so the gradient of squared error is the negated label.
_LABEL_BOOSTING_PARAMS: dict[str, object] = {
    "objective": "regression",
    "boost_from_average": False,
    "learning_rate": 1e-25,
}
# The difference between successive seeds: a large prime, so that nearby user seeds do not collide.
_SEED_STRIDE = 7919


class TreeGrower:
    """Keeps a Booster per row subsample: given other rows, a Booster re-evaluates all its trees."""

    def __init__(
        self,
        params: dict[str, object],
        dataset: lightgbm.Dataset,
        subsamples: list[Array] | None,
        initial_round_count: int,
        is_weighted: bool,
    ) -> None:
        self._params: dict[str, Any] = params | {"objective": "none", "metric": "none"}
        self._dataset = dataset
        self._subsamples = subsamples
        self._initial_round_count = initial_round_count
        row_count = len(subsamples[0]) if subsamples else dataset.num_data()
        is_goss = "goss" in (params.get("boosting"), params.get("data_sample_strategy"))
        self._uses_labels = row_count >= _MIN_ROW_COUNT_FOR_LABELS and not (is_weighted or is_goss)
        if self._uses_labels:  # A subset is a copy, so the caller's labels are not overwritten.
            self._subsamples = subsamples or [np.arange(row_count, dtype=np.int32)]
        self._boosters: dict[int, lightgbm.Booster] = {}
        self._serializer = compat.RoundSerializer()
        # If all features are constant, LightGBM fails an assertion instead of growing one leaf.
        self._can_split = any(
            dataset.feature_num_bin(index) > 1 for index in range(dataset.num_feature())
        )
        self.empty_model_text = self._get_or_create_booster(0).model_to_string()

    def grow_tree(
        self, subsample_index: int, gradient: Array, hessian: Array
    ) -> tuple[TreeStructures, SerializedTree]:
        booster = self._get_or_create_booster(subsample_index)
        round_index = booster.current_iteration()
        if not self._can_split:
            has_split = False
        elif self._uses_labels:
            has_split = compat.boost_with_labels(booster, gradient)
        else:
            has_split = compat.boost_with_hessian(booster, gradient, hessian)
        if not has_split:
            return create_single_leaf_tree(len(gradient))
        return parse_single_tree(self._serializer.serialize_round(booster, round_index))

    def update_params(self, params: dict[str, Any]) -> None:
        # A Booster rejects a decrease of `min_data_in_leaf`, so new ones are created.
        if params.get("min_data_in_leaf", np.inf) < self._params.get("min_data_in_leaf", 0):
            self._boosters.clear()
        self._params |= params
        for booster in self._boosters.values():
            booster.reset_parameter(params | self._get_booster_overrides())

    def _get_booster_overrides(self) -> dict[str, object]:
        if self._uses_labels:
            return _LABEL_BOOSTING_PARAMS
        # The rate affects no split, but GOSS starts after 1 / rate of each Booster's own rounds.
        booster_count = len(self._subsamples) if self._subsamples else 1
        learning_rate = float(self._params.get("learning_rate", DEFAULT_LEARNING_RATE))
        return {"learning_rate": learning_rate * booster_count}

    def _get_or_create_booster(self, subsample_index: int) -> lightgbm.Booster:
        if subsample_index not in self._boosters:
            self._boosters[subsample_index] = self._create_booster(subsample_index)
        return self._boosters[subsample_index]

    def _create_booster(self, subsample_index: int) -> lightgbm.Booster:
        params: dict[str, Any] = self._params | self._get_booster_overrides()
        # With equal seeds, every subsample and every continued run would draw the same samples.
        if seed_offset := self._initial_round_count + subsample_index:
            seeds = {"seed": 0} | {name: params[name] for name in SEED_PARAMS if name in params}
            params |= {name: int(seed) + _SEED_STRIDE * seed_offset for name, seed in seeds.items()}
        with compat.hide_init_margins(self._dataset):
            dataset = self._dataset
            if self._subsamples:
                # `subset` would sort the indices into a Python list; LightGBM accepts the array.
                dataset = dataset.subset([])
                dataset.used_indices = self._subsamples[subsample_index]  # type: ignore[assignment]
                dataset.free_raw_data = True
            return lightgbm.Booster(params, dataset)
