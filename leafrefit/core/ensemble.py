"""A model's trees and leaf values as flat arrays, in one representation for both engines."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, cast

import numpy as np
from numba.extending import register_jitable

from ..objectives.links import IDENTITY, Link
from ..utils.validation import Array

# Maximum leaf count of a tree. It equals LightGBM's limit on num_leaves.
MAX_LEAF_COUNT = 131_072
# The learning rate of a round that `prune_trees` solved together with the others. Such leaves are
# not a fraction of any boosting step, and no real rate is negative.
PRUNED_LEARNING_RATE = -1.0

# One record per split, so that visiting a node reads contiguous memory.
SPLIT = np.dtype(
    [
        # Numeric split: values <= threshold go to the first child. Categorical split: values
        # <= threshold are invalid codes, and the others go to the first child if their bit is set.
        ("threshold", "f8"),
        # abs(value) <= zero_threshold is treated as missing, like NaN. Negative disables this.
        ("zero_threshold", "f8"),
        ("feature", "u4"),
        ("children", "u4", (2,)),
        # Offset and length of the split's category bitset, in 32-bit words of its tree's bits.
        ("bits_start", "u4"),
        ("bits_words", "u4"),
        ("is_categorical", "?"),
        ("missing_goes_first", "?"),  # Whether missing values go to the first child.
    ],
    align=True,
)


@contextmanager
def report_unrecognised_layout() -> Iterator[None]:
    """Convert a LookupError raised while parsing a model to a ValueError."""
    try:
        yield
    except LookupError as error:
        raise ValueError(f"unrecognised model layout: {error}") from error


def compute_offsets(sizes: Array | Sequence[int]) -> Array:
    """Return the start offsets of consecutive segments of these sizes, and then the total size."""
    offsets = np.zeros(len(sizes) + 1, np.int64)
    np.add.accumulate(sizes, out=offsets[1:], dtype=np.int64)
    return offsets


def gather_segment_indices(offsets: Array, segment_indices: Array) -> Array:
    """Return the element indices of the selected segments, given the offsets of all segments."""
    sizes = offsets[segment_indices + 1] - offsets[segment_indices]
    shifts = offsets[segment_indices] - compute_offsets(sizes)[:-1]
    return np.asarray(np.arange(sizes.sum()) + shifts.repeat(sizes))


def _concatenate_offsets(parts: list[Array]) -> Array:
    """Return the offsets of all segments, given the offsets within each part."""
    differences = np.diff(np.concatenate(parts))
    part_boundaries = compute_offsets([len(part) for part in parts])[1:-1] - 1
    return compute_offsets(np.delete(differences, part_boundaries))


class TreeStructures(NamedTuple):
    """The splits of several trees, without leaf values.

    Within a tree, node indices number the splits first, each after its parent, and then the leaves.
    """

    splits: Array
    category_bits: Array
    # Each tree's offsets into the two arrays above.
    split_starts: Array
    bit_starts: Array

    @staticmethod
    def concatenate(parts: Sequence[TreeStructures]) -> TreeStructures:
        # np.concatenate would compare the record dtypes of every pair of arrays, which is slower.
        split_bytes = bytearray().join([part.splits.view(np.uint8).data for part in parts])
        return TreeStructures(
            np.frombuffer(split_bytes, SPLIT),
            np.concatenate([part.category_bits for part in parts]),
            _concatenate_offsets([part.split_starts for part in parts]),
            _concatenate_offsets([part.bit_starts for part in parts]),
        )

    def get_tree(self, tree_index: int) -> tuple[Array, Array]:
        """Return one tree's splits and category bits."""
        return cast(tuple[Array, Array], get_tree(self, tree_index))

    @property
    def leaf_counts(self) -> Array:
        return np.asarray(self.split_starts[1:] - self.split_starts[:-1] + 1)

    @property
    def max_leaf_count(self) -> int:
        return int(self.leaf_counts.max(initial=1))

    def compute_child_indices(self) -> Array:
        """Return each split's two children, numbering all trees' splits and then all leaves."""
        split_counts = self.leaf_counts - 1
        leaf_starts = compute_offsets(self.leaf_counts)[:-1] + len(self.splits)
        # These three columns give, for each split, a property of its tree.
        split_count = split_counts.repeat(split_counts)[:, None]
        first_split = self.split_starts[:-1].repeat(split_counts)[:, None]
        first_leaf = leaf_starts.repeat(split_counts)[:, None]
        children = self.splits["children"]
        shifts = np.where(children < split_count, first_split, first_leaf - split_count)
        return np.asarray(children + shifts)

    def find_listed_categories(self, split_indices: Array) -> Array:
        """Return the sorted category codes that any of these splits lists."""
        splits = self.splits[split_indices]
        tree_indices = np.searchsorted(self.split_starts, split_indices, "right") - 1
        word_counts = splits["bits_words"].astype(np.int64)
        word_offsets = compute_offsets(word_counts)[:-1].repeat(word_counts)
        word_indices = np.arange(word_counts.sum()) - word_offsets
        first_words = (self.bit_starts[tree_indices] + splits["bits_start"]).repeat(word_counts)
        words = np.zeros(word_counts.max(initial=0), "<u4")
        np.bitwise_or.at(words, word_indices, self.category_bits[first_words + word_indices])
        return np.flatnonzero(np.unpackbits(words.view(np.uint8), bitorder="little"))

    def check_structure(self, feature_count: int) -> None:
        """Raise KeyError for an invalid node or feature index, since kernels check no bounds."""
        children = self.compute_child_indices()
        split_counts = self.leaf_counts - 1
        precedes_parent = children <= np.arange(len(children))[:, None]
        is_out_of_range = self.splits["children"] > 2 * split_counts.repeat(split_counts)[:, None]
        has_several_parents = np.bincount(children.ravel()) > 1
        invalid_count = precedes_parent.sum() + is_out_of_range.sum() + has_several_parents.sum()
        if invalid_count:
            raise KeyError(
                "each child index must be unique, within its tree and above its parent's index; "
                f"got {invalid_count} violation(s)"
            )
        max_feature = self.splits["feature"].max(initial=0)
        if max_feature >= max(feature_count, 1):
            raise KeyError(
                f"a split's feature index must be below feature_count={feature_count}; "
                f"got {max_feature}"
            )


@register_jitable  # type: ignore[untyped-decorator]
def get_tree(trees: TreeStructures, tree_index: int) -> tuple[Array, Array]:
    """`TreeStructures.get_tree` as a function, because kernels cannot call methods."""
    splits = trees.splits[trees.split_starts[tree_index] : trees.split_starts[tree_index + 1]]
    bits = trees.category_bits[trees.bit_starts[tree_index] : trees.bit_starts[tree_index + 1]]
    return splits, bits


# Defaults of an ensemble without trees.
_NO_INDICES = np.empty(0, np.int64)
_NO_TREES = TreeStructures(
    np.empty(0, SPLIT), np.empty(0, np.uint32), compute_offsets([]), compute_offsets([])
)


@dataclass(frozen=True)
class TreeEnsemble:
    """An output's margin is its intercept plus one leaf value from each of its output trees.

    An output tree is a tree structure with the leaf values for one output. Output trees are sorted
    by round and then by output, and several may share a structure.
    """

    intercept: Array
    link: Link = IDENTITY
    trees: TreeStructures = _NO_TREES
    # One entry per tree structure, whose type only the engine's serializer knows.
    serialized_trees: list[Any] = field(default_factory=list)
    # These three have one entry per output tree.
    tree_indices: Array = field(default_factory=_NO_INDICES.copy)
    round_indices: Array = field(default_factory=_NO_INDICES.copy)
    output_indices: Array = field(default_factory=_NO_INDICES.copy)
    # The concatenated leaf values of the output trees. They include the learning rate.
    values: Array = field(default_factory=lambda: np.empty(0))
    # One entry per round, NaN where unknown.
    learning_rates: Array = field(default_factory=lambda: np.empty(0))

    @property
    def output_count(self) -> int:
        return len(self.intercept)

    @property
    def round_count(self) -> int:
        return len(self.learning_rates)

    @property
    def leaf_counts(self) -> Array:
        """The leaf count of each output tree."""
        return np.asarray(self.trees.leaf_counts[self.tree_indices])

    @property
    def is_pruned(self) -> bool:
        return PRUNED_LEARNING_RATE in self.learning_rates

    def broadcast_to_values(self, per_leaf: Array) -> Array:
        """Align with `values` an array that has one entry per leaf of each tree structure."""
        leaf_offsets = compute_offsets(self.trees.leaf_counts)
        return np.asarray(per_leaf[gather_segment_indices(leaf_offsets, self.tree_indices)])

    def select_output_trees(self, indices: Array) -> TreeEnsemble:
        return replace(
            self,
            values=self.values[gather_segment_indices(compute_offsets(self.leaf_counts), indices)],
            tree_indices=self.tree_indices[indices],
            round_indices=self.round_indices[indices],
            output_indices=self.output_indices[indices],
        )

    def truncate_rounds(self, round_count: int) -> TreeEnsemble:
        if round_count >= self.round_count:
            return self
        truncated = self.select_output_trees(np.flatnonzero(self.round_indices < round_count))
        return replace(truncated, learning_rates=self.learning_rates[:round_count])

    def select_outputs(self, outputs: Sequence[int]) -> TreeEnsemble:
        """Return an ensemble of these outputs. Repeated outputs share their tree structures."""
        selected, new_outputs = np.nonzero(self.output_indices[:, None] == np.array(outputs))
        return replace(
            self.select_output_trees(selected),
            intercept=self.intercept[list(outputs)],
            output_indices=np.ascontiguousarray(new_outputs),
        )

    def scale_and_shift(
        self, factor: float | Array = 1.0, shift: float | Array = 0.0
    ) -> TreeEnsemble:
        """Return the ensemble of factor × margin + shift. Each is a scalar or one per output."""
        tree_factors = np.broadcast_to(factor, self.output_count)[self.output_indices]
        return replace(
            self,
            intercept=self.intercept * factor + shift,
            values=self.values * tree_factors.repeat(self.leaf_counts),
        )

    def rebase_intercept(self, intercept: Array) -> TreeEnsemble:
        """Replace the intercept, and offset the first round's leaves to preserve the margins."""
        offsets = (self.intercept - intercept)[self.output_indices] * (self.round_indices == 0)
        values = self.values + offsets.repeat(self.leaf_counts)
        return replace(self, intercept=intercept, values=values)

    def extract_intercept(self, cover: Array) -> TreeEnsemble:
        """Move the first round's cover-weighted mean into the intercept, preserving the margins."""
        first_round = self.truncate_rounds(1)
        outputs = first_round.output_indices.repeat(first_round.leaf_counts)
        # The two tiny terms define the mean for zero cover, and for an output without trees.
        weight = first_round.broadcast_to_values(cover) + 1e-300
        value_sums = np.bincount(outputs, weight * first_round.values, self.output_count)
        weight_sums = np.bincount(outputs, weight, self.output_count)
        return self.rebase_intercept(self.intercept + value_sums / (weight_sums + 1e-320))

    @staticmethod
    def merge_ensembles(
        parts: Sequence[TreeEnsemble], first_rounds: Sequence[int], first_outputs: Sequence[int]
    ) -> TreeEnsemble:
        """Return the sum of several ensembles, each offset to its first round and first output."""
        round_stops = np.add(first_rounds, [part.round_count for part in parts])
        output_stops = np.add(first_outputs, [part.output_count for part in parts])
        learning_rates = np.zeros(round_stops.max())
        intercept = np.zeros(output_stops.max())
        for part, first_round, first_output in zip(parts, first_rounds, first_outputs, strict=True):
            intercept[first_output : first_output + part.output_count] += part.intercept
            learning_rates[first_round : first_round + part.round_count] = part.learning_rates

        def concatenate_indices(indices: list[Array], offsets: Array | Sequence[int]) -> Array:
            lengths = [len(part_indices) for part_indices in indices]
            return np.asarray(np.concatenate(indices) + np.repeat(offsets, lengths))

        first_trees = compute_offsets([len(part.serialized_trees) for part in parts])[:-1]
        merged = TreeEnsemble(
            intercept=intercept,
            link=parts[0].link,
            trees=TreeStructures.concatenate([part.trees for part in parts]),
            serialized_trees=[tree for part in parts for tree in part.serialized_trees],
            tree_indices=concatenate_indices([part.tree_indices for part in parts], first_trees),
            round_indices=concatenate_indices([part.round_indices for part in parts], first_rounds),
            output_indices=concatenate_indices(
                [part.output_indices for part in parts], first_outputs
            ),
            values=np.concatenate([part.values for part in parts]),
            learning_rates=learning_rates,
        )
        return merged.select_output_trees(np.lexsort((merged.output_indices, merged.round_indices)))

    @staticmethod
    def stack_outputs(parts: Sequence[TreeEnsemble]) -> TreeEnsemble:
        """Return an output per part. The parts have one output, and the same rounds and `trees`."""
        stacked = replace(
            parts[0],
            intercept=np.concatenate([part.intercept for part in parts]),
            tree_indices=np.concatenate([part.tree_indices for part in parts]),
            round_indices=np.concatenate([part.round_indices for part in parts]),
            output_indices=np.arange(len(parts)).repeat(parts[0].round_count),
            values=np.concatenate([part.values for part in parts]),
        )
        return stacked.select_output_trees(np.argsort(stacked.round_indices, kind="stable"))

    @staticmethod
    def concatenate(parts: Sequence[TreeEnsemble]) -> TreeEnsemble:
        """Return the sum of ensembles that have the same outputs, in consecutive rounds."""
        first_rounds = compute_offsets([part.round_count for part in parts])[:-1].tolist()
        return TreeEnsemble.merge_ensembles(parts, first_rounds, [0] * len(parts))
