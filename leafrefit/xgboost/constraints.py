"""Recovers a model's monotone constraints, which XGBoost's model file does not record."""

import numpy as np

from ..core.ensemble import TreeEnsemble
from .compat import Config, parse_numbers
from .learning_rates import IMPLIED_RATE_TOLERANCE, compute_implied_rates
from .metadata import METADATA_ATTRIBUTE, parse_metadata
from .nodes import NodeTable
from .serialization import ModelFile

# Minimum number of splits on a feature, all monotone, that indicates a constraint. Unconstrained
# trees rarely have this many.
_MIN_MONOTONE_SPLIT_COUNT = 30
# The `max_depth` that a loaded model reports, whatever the depth of its trees.
_DEFAULT_MAX_DEPTH = 6


class UnknownConstraintsError(ValueError):
    """A model's trees are monotone in some features, but it records no constraints."""


def recover_constraints(
    ensemble: TreeEnsemble, model_file: ModelFile, config: Config
) -> list[int] | None:
    """Return the configured constraints, else those in the metadata, else None."""
    signs = parse_numbers(config.tree_params.get("monotone_constraints", "()"))
    if any(signs):
        return [int(sign) for sign in signs] + [0] * (model_file.feature_count - len(signs))
    metadata = parse_metadata(model_file.attributes.get(METADATA_ATTRIBUTE))
    if "monotone_constraints" in metadata:
        return metadata["monotone_constraints"]
    if _is_training_config(config, model_file.nodes):
        return None
    if features := _find_monotone_features(ensemble):
        names = model_file.feature_names
        labels = [names[feature] if names else feature for feature in features]
        raise UnknownConstraintsError(
            f"a loaded model does not record its constraints, and every split on features {labels} "
            "is monotone: pass monotone_constraints, or monotone_constraints=() if there were none"
        )
    return None


def _is_training_config(config: Config, nodes: NodeTable) -> bool:
    """Return whether `config`, which has no constraints, can be the one that grew the trees."""
    tree_params = config.tree_params
    if not (config.may_be_from_training and tree_params and nodes.serialized_trees):
        return False
    if float(tree_params["max_delta_step"]) or nodes.leaf_size > 1:
        return True
    depth = _compute_max_depth(nodes)
    if depth != _DEFAULT_MAX_DEPTH:
        configured_depth = int(tree_params["max_depth"])
        if configured_depth == _DEFAULT_MAX_DEPTH and tree_params["max_leaves"] == "0":
            return False
        if configured_depth == depth:
            return True
    # A constraint clips some weights, which then imply no common learning rate.
    _, implied_rates = compute_implied_rates(nodes, tree_params)
    return any(
        np.allclose(implied_rates, rate, rtol=IMPLIED_RATE_TOLERANCE)
        for rate in (float(tree_params["eta"]), 1)
    )


def _compute_max_depth(nodes: NodeTable) -> int:
    depth = 0
    nodes_at_depth = nodes.tree_offsets[:-1]
    while not nodes.is_terminal[nodes_at_depth].all():
        split_nodes = nodes_at_depth[~nodes.is_terminal[nodes_at_depth]]
        nodes_at_depth = np.concatenate(nodes.get_children(split_nodes))
        depth += 1
    return depth


def _find_monotone_features(ensemble: TreeEnsemble) -> list[int]:
    """Return the features with many splits, all of which order their subtrees in one direction."""
    splits = ensemble.trees.splits
    split_count = len(splits)
    left, right = ensemble.trees.compute_child_indices().T
    _, first_output_trees = np.unique(ensemble.tree_indices, return_index=True)
    values = ensemble.select_output_trees(first_output_trees).values

    # Row 0 is the maximum leaf value below each node, and row 1 the negated minimum. Each
    # iteration propagates them upwards by one depth.
    bounds = np.hstack([np.full((2, split_count), -np.inf), [values, -values]])
    while True:
        split_bounds = np.maximum(bounds[:, left], bounds[:, right])
        if np.array_equal(split_bounds, bounds[:, :split_count]):
            break
        bounds[:, :split_count] = split_bounds
    max_values = bounds[0]
    min_values = -bounds[1]

    is_numeric = ~splits["is_categorical"]
    is_increasing = is_numeric & (max_values[left] <= min_values[right])
    is_decreasing = is_numeric & (max_values[right] <= min_values[left])
    split_counts = np.bincount(splits["feature"], is_numeric)
    increasing_counts = np.bincount(splits["feature"], is_increasing)
    decreasing_counts = np.bincount(splits["feature"], is_decreasing)
    is_monotone = np.maximum(increasing_counts, decreasing_counts) == split_counts
    return np.flatnonzero(is_monotone & (split_counts >= _MIN_MONOTONE_SPLIT_COUNT)).tolist()
