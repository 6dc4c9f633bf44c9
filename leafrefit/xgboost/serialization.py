"""Conversion between XGBoost's model file and a `TreeEnsemble`."""

from functools import cached_property
from typing import Any

import numpy as np
import xgboost

from ..core.ensemble import TreeEnsemble, TreeStructures, report_unrecognised_layout
from . import ubjson
from .compat import HAS_VECTOR_INTERCEPT, format_base_score, get_min_base_score, parse_numbers
from .native_objectives import (
    LINKS_BY_OBJECTIVE,
    Objective,
    get_objective_link,
    get_objective_name,
    parse_objective_param,
)
from .nodes import NodeTable, read_leaf_size, serialize_trees

# The known fields of a model and of a tree. Any other field could change the predictions.
_MODEL_FIELDS = {"cats", "gbtree_model_param", "iteration_indptr", "tree_info", "trees"}
_TREE_FIELDS = {
    *("base_weights", "categories", "categories_nodes", "categories_segments", "categories_sizes"),
    *("default_left", "id", "leaf_weights", "left_children", "loss_changes", "parents"),
    *("right_children", "split_conditions", "split_indices", "split_type", "sum_hessian"),
    "tree_param",
}
# The first bytes of the list of trees and of each tree, which locate them without decoding.
_TREE_LIST_PREFIX = ubjson.encode_key("trees") + b"["
_TREE_PREFIX = b"{" + ubjson.encode_key("base_weights")
_EMPTY_LIST = ubjson.encode([])


class ModelFile:
    """The decoded model file of a Booster. Its trees are decoded on demand, through `nodes`."""

    def __init__(self, booster: xgboost.Booster) -> None:
        with report_unrecognised_layout():
            header, self._serialized_trees = _extract_trees(bytes(booster.save_raw("ubj")))
            self._root, _ = ubjson.decode(header)
            self._learner = self._root["learner"]
            self.objective: Objective = self._learner["objective"]
            self.objective_name = get_objective_name(self.objective)
            self._check_objective()
            self._check_booster()
            self._tree_model = self._learner["gradient_booster"]["model"]
            self.feature_count = int(self._learner["learner_model_param"]["num_feature"])
            self.feature_names: list[str] = self._learner["feature_names"]
            self.feature_types: list[str] = self._learner["feature_types"]
            self.attributes: dict[str, str] = self._learner["attributes"]

    def _check_objective(self) -> None:
        name = self.objective_name
        if name.startswith(("binary:", "multi:")):
            raise ValueError(
                f"classifiers are not supported: objective must be a regression; got {name!r}"
            )
        if name not in LINKS_BY_OBJECTIVE:
            raise ValueError(
                f"objective must be a regression with the identity or log link; got {name!r}"
            )
        levels = parse_objective_param(self.objective, "expectile_alpha")
        if len(levels) > 1:
            raise ValueError(
                f"expectile_alpha must be one number; got {levels}. With several alphas, the later "
                "outputs of reg:expectileerror are differences, not predictions. "
                "Train one model per alpha"
            )

    def _check_booster(self) -> None:
        booster = self._learner["gradient_booster"]
        if booster["name"] == "gblinear":
            raise ValueError("booster must be 'gbtree'; got 'gblinear', which has no leaves")
        if "weight_drop" in booster or "weight_drop" in booster["model"]:
            raise ValueError(
                "booster must be 'gbtree' without dropout; got a DART model "
                "(booster='dart' or rate_drop)"
            )
        parallel_tree_count = int(booster["model"]["gbtree_model_param"]["num_parallel_tree"])
        if parallel_tree_count != 1:
            raise ValueError(
                "random forests are not supported: num_parallel_tree must be 1; "
                f"got {parallel_tree_count}"
            )
        unknown_fields = booster.keys() - {"name", "model"}
        unknown_fields |= booster["model"].keys() - _MODEL_FIELDS
        if unknown_fields:
            raise KeyError(f"unknown fields {sorted(unknown_fields)}")

    @property
    def category_encodings(self) -> list[dict[str, Any]]:
        """XGBoost's own record of each feature's categories, if it stores any."""
        return list(self._tree_model.get("cats", {}).get("enc", []))

    @cached_property
    def nodes(self) -> NodeTable:
        with report_unrecognised_layout():
            if self._serialized_trees:
                first_tree, _ = ubjson.decode(self._serialized_trees[0])
                if unknown_fields := first_tree.keys() - _TREE_FIELDS:
                    raise KeyError(f"unknown tree fields {sorted(unknown_fields)}")
            return NodeTable(self._serialized_trees, read_leaf_size(self._serialized_trees))

    def read_ensemble(self) -> TreeEnsemble:
        """Return the model's ensemble. Its learning rates are NaN, since the file has none."""
        nodes = self.nodes
        model_params = self._learner["learner_model_param"]
        link = get_objective_link(self.objective)
        with report_unrecognised_layout():
            output_count = max(int(model_params["num_target"]), int(model_params["num_class"]))
            # `base_score` is in the units of y.
            base_score = np.array(parse_numbers(model_params["base_score"]), np.float32)
            base_score = np.maximum(base_score, get_min_base_score(self.objective_name))
            intercept = link.to_margin(np.broadcast_to(base_score, output_count)).astype(np.float64)

            output_trees = np.arange(len(nodes.serialized_trees) * nodes.leaf_size)
            tree_indices = output_trees // nodes.leaf_size
            round_indices, output_indices = np.divmod(output_trees, output_count)
            if not np.array_equal(
                self._tree_model["tree_info"], output_indices[:: nodes.leaf_size]
            ):
                raise KeyError(f"tree_info must cycle through {output_count} outputs in order")

            structures = nodes.read_structures()
            values = nodes.read_leaf_values().ravel()
            structures.check_structure(self.feature_count)
            expected_count = structures.leaf_counts.sum() * nodes.leaf_size
            if len(values) != expected_count:
                raise KeyError(f"the splits imply {expected_count} leaf values; got {len(values)}")
        return TreeEnsemble(
            intercept,
            link,
            structures,
            nodes.serialized_trees,
            tree_indices,
            round_indices,
            output_indices,
            values[nodes.compute_value_order()],
            np.full(len(output_trees) // output_count, np.nan),
        )

    def serialize_ensemble(
        self, ensemble: TreeEnsemble, objective: Objective, attributes: dict[str, str]
    ) -> bytearray:
        """Return a model file for `ensemble`, with this model's features and categories."""
        ensemble = _rebase_to_storable_intercept(ensemble, get_objective_name(objective))
        base_score = ensemble.link.to_prediction(ensemble.intercept).astype(np.float32)
        trees = serialize_trees(ensemble)
        leaf_size = len(ensemble.tree_indices) // len(trees) if trees else 1
        round_offsets = np.searchsorted(
            ensemble.round_indices[::leaf_size], np.arange(ensemble.round_count + 1)
        )
        gbtree_params = self._tree_model["gbtree_model_param"] | {"num_trees": str(len(trees))}
        tree_model = self._tree_model | {
            "trees": trees,
            "tree_info": ensemble.output_indices[::leaf_size].tolist(),
            "iteration_indptr": round_offsets.tolist(),
            "gbtree_model_param": gbtree_params,
        }
        model_params = self._learner["learner_model_param"] | {
            "base_score": format_base_score(base_score),
            "num_target": str(ensemble.output_count),
            "num_class": "0",
        }
        learner = self._learner | {
            "attributes": attributes,
            "gradient_booster": {"name": "gbtree", "model": tree_model},
            "learner_model_param": model_params,
            "objective": objective,
        }
        return bytearray(ubjson.encode(self._root | {"learner": learner}))


def read_last_tree(model_bytes: bytes) -> tuple[TreeStructures, bytes]:
    """Return a model's last tree and its serialized form, without decoding the other trees."""
    serialized_tree = model_bytes[_locate_last_tree(model_bytes)]
    return NodeTable([serialized_tree]).read_structures(), serialized_tree


def _locate_last_tree(model_bytes: bytes) -> slice:
    start = model_bytes.rindex(_TREE_PREFIX)
    last_field_start = model_bytes.index(b"tree_param", start)
    return slice(start, model_bytes.index(b"}}", last_field_start) + 2)


def _extract_trees(model_bytes: bytes) -> tuple[bytes, list[bytes]]:
    """Return the model with an empty list of trees, and the serialized trees."""
    prefix_start = model_bytes.rfind(_TREE_LIST_PREFIX)
    list_start = prefix_start + len(_TREE_LIST_PREFIX) - 1
    if prefix_start == -1 or model_bytes.startswith(_EMPTY_LIST, list_start):
        return model_bytes, []
    list_end = _locate_last_tree(model_bytes).stop
    tree_bodies = model_bytes[list_start:list_end].split(_TREE_PREFIX)[1:]
    header = model_bytes[:list_start] + _EMPTY_LIST + model_bytes[list_end:]
    return header, [_TREE_PREFIX + body for body in tree_bodies]


def _rebase_to_storable_intercept(ensemble: TreeEnsemble, objective_name: str) -> TreeEnsemble:
    """Move the part of the intercept that XGBoost cannot store to round 0. Margins are equal."""
    if not HAS_VECTOR_INTERCEPT and ensemble.output_count > 1:
        shared_intercept = float(np.float32(np.median(ensemble.intercept)))
        ensemble = ensemble.rebase_intercept(np.full(ensemble.output_count, shared_intercept))
    min_base_score = get_min_base_score(objective_name)
    if min_base_score > -np.inf:
        min_intercept = ensemble.link.to_margin(np.array([min_base_score], np.float32))
        ensemble = ensemble.rebase_intercept(np.maximum(ensemble.intercept, min_intercept))
    return ensemble
