"""Derives the partial order that monotone constraints impose on the leaves of a tree.

A probe is a (feature, value) pair. The probes cover every interval and category that the tree's
splits distinguish, so a node's region is represented by the set of probes that can reach it.
"""

import numpy as np

from ...utils.jit import kernel
from ...utils.validation import Array
from ..routing.split_decision import select_child


def _create_probes(splits: Array) -> tuple[Array, Array]:
    """Return the probes' features and values, sorted. Each feature's first value is NaN."""
    split_features = splits["feature"].astype(np.float64)
    thresholds = splits["threshold"]
    features = [split_features] * 3
    values = [thresholds, np.nextafter(thresholds, np.inf), np.zeros(len(splits))]
    for feature in np.unique(split_features[splits["is_categorical"]]):
        word_count = int(splits["bits_words"][split_features == feature].max())
        codes = np.arange(32 * word_count + 1)
        features.append(np.full(len(codes), feature))
        values.append(codes)
    # Complex numbers sort by their real part first, so one call sorts and deduplicates pairs.
    probes = np.concatenate(features).astype(np.complex128)
    probes.imag = np.concatenate(values)
    probes = np.unique(probes)
    used_features, starts = np.unique(probes.real, return_index=True)
    return np.insert(probes.real, starts, used_features), np.insert(probes.imag, starts, np.nan)


@kernel
def _fill_regions(
    splits: Array, category_bits: Array, probe_ranges: Array, probe_values: Array, regions: Array
) -> None:
    """Set `regions[node, probe]` to whether the probe can reach the node."""
    for node in range(len(splits)):
        split = splits[node]
        for child in split.children:
            for probe in range(len(probe_values)):
                regions[child, probe] = regions[node, probe]
            for probe in range(probe_ranges[node, 0], probe_ranges[node, 1]):
                selected = select_child(split, category_bits, probe_values[probe])
                regions[child, probe] &= selected == child


@kernel
def _fill_ordered_pairs(
    splits: Array, signs: Array, probe_ranges: Array, regions: Array, stack: Array, pairs: Array
) -> int:
    """Find the leaf pairs that a row can move between when one constrained feature changes.

    Traverse both subtrees of each constrained split together. Return the pair count, which may
    exceed the capacity of `pairs`.
    """
    pair_count = 0
    split_count = len(splits)
    for root in range(split_count):
        if signs[root] == 0:
            continue
        lower_side = np.int64(signs[root] < 0)
        stack[0, 0] = splits[root].children[lower_side]
        stack[0, 1] = splits[root].children[1 - lower_side]
        stack_size = 1
        while stack_size:
            stack_size -= 1
            # Expand the lower node until it is a leaf, and then the upper node.
            side = np.int64(stack[stack_size, 0] >= split_count)
            node = stack[stack_size, side]
            other = stack[stack_size, 1 - side]
            if node >= split_count:
                # A leaf that only NaN (the first probe) can reach is unconstrained.
                constrained_count = 0
                for leaf in (node, other):
                    for probe in range(probe_ranges[root, 0] + 1, probe_ranges[root, 1]):
                        if regions[leaf, probe]:
                            constrained_count += 1
                            break
                if constrained_count == 2:
                    if pair_count < len(pairs):
                        pairs[pair_count, 0] = other - split_count
                        pairs[pair_count, 1] = node - split_count
                    pair_count += 1
                continue
            for child in splits[node].children:
                overlaps = splits[node].feature == splits[root].feature
                for probe in range(probe_ranges[node, 0], probe_ranges[node, 1]):
                    overlaps |= regions[child, probe] & regions[other, probe]
                if overlaps:
                    stack[stack_size, side] = child
                    stack[stack_size, 1 - side] = other
                    stack_size += 1
    return pair_count


def find_ordered_pairs(splits: Array, category_bits: Array, constraints: Array) -> Array:
    """Return leaf pairs (a, b). The tree is monotone if and only if value[a] <= value[b] in all."""
    signs = constraints[splits["feature"]] * ~splits["is_categorical"]
    if not signs.any():
        return np.empty((0, 2), np.int64)
    probe_features, probe_values = _create_probes(splits)
    # The start and stop index of the probes of each split's feature.
    feature_bounds = splits["feature"][:, None] + np.array([-0.5, 0.5])
    probe_ranges = np.searchsorted(probe_features, feature_bounds)
    node_count = 2 * len(splits) + 1
    regions = np.ones((node_count, len(probe_values)), bool)
    _fill_regions(splits, category_bits, probe_ranges, probe_values, regions)
    stack = np.empty((node_count + 1, 2), np.int64)
    pair_count = 16 * node_count  # An estimate. If it is too low, the second attempt is exact.
    while True:
        pairs = np.empty((pair_count, 2), np.int64)
        pair_count = _fill_ordered_pairs(splits, signs, probe_ranges, regions, stack, pairs)
        if pair_count <= len(pairs):
            return pairs[:pair_count]
