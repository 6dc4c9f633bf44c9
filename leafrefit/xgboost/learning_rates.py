"""Recovers each round's learning rate, which XGBoost's model file does not record."""

from typing import NamedTuple

import numpy as np

from ..core.ensemble import TreeEnsemble
from ..utils.validation import Array
from .compat import LINE_SEARCH_OMITS_LEARNING_RATE, Config, parse_numbers
from .metadata import (
    METADATA_ATTRIBUTE,
    compute_round_fingerprints,
    find_first_trees,
    parse_metadata,
)
from .nodes import NodeTable
from .serialization import ModelFile

# Relative tolerance of a rate implied by a split gain, which is a difference of float32 sums.
IMPLIED_RATE_TOLERANCE = 2e-3
# Relative tolerance of the ratio of two float32 numbers, which has six reliable digits.
_LEAF_RATIO_TOLERANCE = 1e-5
# Maximum relative difference of two implied rates that count as equal. It is close to float32
# rounding, so that splits with clipped weights rarely match by chance.
_EQUAL_RATE_TOLERANCE = 2e-6


class _RateEvidence(NamedTuple):
    """Per tree, whether its statistics confirm a learning rate, contradict it, or do neither."""

    confirms: Array
    contradicts: Array


def recover_learning_rates(ensemble: TreeEnsemble, model_file: ModelFile, config: Config) -> Array:
    """Return per round the recorded rate, else the inferred one, else the configured one, or NaN.

    The configured rate is used only if the leaves do not contradict it.
    """
    nodes = model_file.nodes
    tree_params = config.tree_params
    rates, is_recorded = _read_recorded_rates(ensemble, model_file)
    if not tree_params:
        return rates
    # A recorded round has rewritten leaves, whose ratio to `base_weights` is not a rate.
    if not is_recorded.all():
        rates[~is_recorded] = _infer_rates(ensemble, nodes, ~is_recorded, tree_params)

    unresolved_trees = ensemble.tree_indices[np.isnan(rates[ensemble.round_indices])]
    if not len(unresolved_trees):
        return rates
    eta = float(tree_params["eta"])
    evidence = _compute_rate_evidence(nodes, eta, tree_params)
    if evidence.contradicts[unresolved_trees].any():
        return rates
    if evidence.confirms[unresolved_trees].any() or config.may_be_from_training:
        is_omitted = _omits_learning_rate(model_file, unresolved_trees, eta)
        rates[np.isnan(rates)] = 1.0 if is_omitted else _round_configured_rate(eta)
    return rates


def _round_configured_rate(eta: float) -> float:
    """Round to the seven significant digits of float32, in which XGBoost stores `eta`."""
    return float(f"{eta:.7g}")


def _read_recorded_rates(ensemble: TreeEnsemble, model_file: ModelFile) -> tuple[Array, Array]:
    """Return each round's rate in the metadata or NaN, and whether the round is in the metadata."""
    rates = np.full(ensemble.round_count, np.nan)
    is_recorded = np.zeros(ensemble.round_count, bool)
    if METADATA_ATTRIBUTE not in model_file.attributes:
        return rates, is_recorded
    metadata = parse_metadata(model_file.attributes[METADATA_ATTRIBUTE])
    recorded_fingerprints = np.array(metadata["root_gains"], np.float32).tolist()
    recorded_rates = metadata["learning_rates"]
    rates_by_fingerprint = dict(zip(recorded_fingerprints, recorded_rates, strict=True))
    for index, fingerprint in enumerate(compute_round_fingerprints(ensemble)):
        # Fingerprints can repeat, so a match at the same index takes precedence.
        if index < len(recorded_rates) and recorded_fingerprints[index] == fingerprint:
            rates[index] = recorded_rates[index]
        else:
            rates[index] = rates_by_fingerprint.get(fingerprint)
        is_recorded[index] = fingerprint in rates_by_fingerprint
    return rates, is_recorded


def _infer_rates(
    ensemble: TreeEnsemble, nodes: NodeTable, round_mask: Array, tree_params: dict[str, str]
) -> Array:
    """Return leaf value / `base_weights` for the masked rounds, or NaN if that is not the rate.

    XGBoost 3.5, and the exact tree method of any version, store each leaf's weight without the
    rate. A line search or an edit breaks the proportion, so it must hold in every tree.
    """
    unknown_rates = np.full(round_mask.sum(), np.nan)
    if not nodes.has_leaf_statistics:
        return unknown_rates
    ratios = _compute_leaf_ratios(nodes)
    trees = np.unique(ensemble.tree_indices[round_mask[ensemble.round_indices]])
    split_trees = trees[np.diff(nodes.tree_offsets)[trees] > 1]  # A single leaf has any ratio.
    if not len(split_trees) or not (ratios[split_trees] > 0).all():
        return unknown_rates
    # Weights that include the rate also give a ratio of 1, so the split gains must confirm it.
    unit_ratio_trees = split_trees[ratios[split_trees] == 1]
    if len(unit_ratio_trees):
        evidence = _compute_rate_evidence(nodes, 1.0, tree_params)
        if not evidence.confirms[unit_ratio_trees].all():
            return unknown_rates
    first_trees = find_first_trees(ensemble, np.flatnonzero(round_mask))
    rates = np.array([float(f"{ratio:.6g}") for ratio in ratios[first_trees]])
    # The configured rate has one more reliable digit than a ratio, so it replaces an equal one.
    eta = _round_configured_rate(float(tree_params["eta"]))
    return np.where(np.isclose(rates, eta, rtol=_LEAF_RATIO_TOLERANCE, atol=0), eta, rates)


def _get_leaf_weights(nodes: NodeTable) -> Array:
    return np.asarray(nodes["base_weights"].reshape(-1, nodes.leaf_size)[nodes.leaf_nodes])


def _compute_value_offsets(nodes: NodeTable) -> Array:
    """Return the index of each tree's first value among the flattened leaf values."""
    return np.asarray(nodes.leaf_nodes.searchsorted(nodes.tree_offsets[:-1]) * nodes.leaf_size)


def _compute_leaf_ratios(nodes: NodeTable) -> Array:
    """Return per tree the ratio of value to `base_weights` that all its leaves share, or NaN."""
    weights = _get_leaf_weights(nodes)
    ratios = (nodes.read_leaf_values() / np.where(weights != 0, weights, np.nan)).ravel()
    value_offsets = _compute_value_offsets(nodes)
    min_ratios = np.fmin.reduceat(ratios, value_offsets)
    max_ratios = np.fmax.reduceat(ratios, value_offsets)
    is_constant = max_ratios - min_ratios <= _LEAF_RATIO_TOLERANCE * np.abs(max_ratios)
    return np.where(is_constant, max_ratios, np.nan)


def _omits_learning_rate(model_file: ModelFile, tree_indices: Array, eta: float) -> bool:
    """Return whether the line search of XGBoost 1.7, which ignores `eta`, set these trees' leaves.

    It runs under reg:absoluteerror, except with the exact tree method. A leaf that it did not set
    holds its `base_weights` entry, with or without `eta`.
    """
    if not LINE_SEARCH_OMITS_LEARNING_RATE or model_file.objective_name != "reg:absoluteerror":
        return False
    nodes = model_file.nodes
    leaves = nodes.leaf_nodes[np.isin(nodes.tree_indices[nodes.leaf_nodes], tree_indices)]
    values = nodes["split_conditions"][leaves]
    weights = nodes["base_weights"][leaves]
    return not (np.isclose(values, weights) | np.isclose(values, eta * weights)).all()


def compute_implied_rates(nodes: NodeTable, tree_params: dict[str, str]) -> tuple[Array, Array]:
    """Return the split nodes whose children are both leaves, and the rate that each implies.

    A node's score is weight^2 * (Hessian + lambda), and a split's gain is its children's scores
    minus its own. Gains and the weights of split nodes never include the rate, so the rate is
    sqrt((left score + right score) / (gain + parent score)).
    """
    left, right = nodes.get_children(nodes.split_nodes)
    has_two_leaves = nodes.is_terminal[left] & nodes.is_terminal[right]
    parents = nodes.split_nodes[has_two_leaves]
    triples = np.array([parents, left[has_two_leaves], right[has_two_leaves]])
    weights = nodes["base_weights"].reshape(-1, nodes.leaf_size)[triples]
    hessians = nodes["sum_hessian"][triples] / nodes.leaf_size + float(tree_params["lambda"])
    parent_scores, left_scores, right_scores = (
        np.square(weights, dtype=float).sum(axis=2) * hessians
    )
    unscaled_scores = nodes["loss_changes"][parents] + parent_scores
    is_valid = unscaled_scores > 0
    rates = np.sqrt((left_scores + right_scores)[is_valid] / unscaled_scores[is_valid])
    return parents[is_valid], rates


def _compute_rate_evidence(
    nodes: NodeTable, eta: float, tree_params: dict[str, str]
) -> _RateEvidence:
    """Test for each tree whether it was grown at the learning rate `eta`."""
    tree_count = len(nodes.serialized_trees)
    if not nodes.has_leaf_statistics:
        return _RateEvidence(np.zeros(tree_count, bool), np.zeros(tree_count, bool))
    leaf_ratios = _compute_leaf_ratios(nodes)
    parents, rates = compute_implied_rates(nodes, tree_params)
    split_trees = nodes.tree_indices[parents]
    # Some tree methods and versions store leaf weights without the rate, which implies a rate of 1.
    split_ratios = leaf_ratios[split_trees]
    is_unscaled = (np.abs(rates - 1) < IMPLIED_RATE_TOLERANCE) & ~np.isnan(split_ratios)
    rates = np.where(is_unscaled, split_ratios, rates)
    is_match = np.abs(rates - eta) < IMPLIED_RATE_TOLERANCE * eta
    match_counts = np.bincount(split_trees, is_match, tree_count)

    max_delta_step = float(tree_params["max_delta_step"])
    is_constrained = any(parse_numbers(tree_params["monotone_constraints"]))
    if max_delta_step or nodes.leaf_size > 1 or is_constrained:
        # Clipped weights and vector leaves violate the gain formula at some splits, each by another
        # amount. So one matching split confirms `eta`, and two with another rate contradict it.
        gains_match = match_counts > 0
        is_conclusive = _has_repeated_rate(rates, split_trees, tree_count)
    else:
        split_counts = np.bincount(split_trees, minlength=tree_count)
        is_conclusive = split_counts > 0
        gains_match = (2 * match_counts >= split_counts) & is_conclusive

    ratio_matches = (np.abs(leaf_ratios - eta) < _LEAF_RATIO_TOLERANCE * eta) & (eta != 1)
    abs_weights = np.abs(_get_leaf_weights(nodes).ravel())
    max_abs_weights = np.maximum.reduceat(abs_weights, _compute_value_offsets(nodes))
    bound_errors = np.abs(max_abs_weights - max_delta_step * eta)
    bound_matches = bound_errors < IMPLIED_RATE_TOLERANCE * max_delta_step * eta
    has_splits = np.diff(nodes.tree_offsets) > 1
    confirms = (gains_match | ratio_matches | bound_matches) & has_splits
    return _RateEvidence(confirms, is_conclusive & ~confirms)


def _has_repeated_rate(rates: Array, split_trees: Array, tree_count: int) -> Array:
    """Return per tree whether two of its splits imply the same rate."""
    order = np.lexsort((rates, split_trees))
    sorted_rates = rates[order]
    sorted_trees = split_trees[order]
    is_same_rate = np.diff(sorted_rates) <= _EQUAL_RATE_TOLERANCE * sorted_rates[1:]
    is_same_tree = np.diff(sorted_trees) == 0
    return np.bincount(sorted_trees[1:], is_same_rate & is_same_tree, tree_count) > 0
