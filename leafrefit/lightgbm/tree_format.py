"""Parses and formats the `Tree=` blocks of LightGBM's text format."""

import math
from collections.abc import Sequence

import numpy as np
import orjson

from ..core.ensemble import SPLIT, TreeStructures
from ..utils.jit import kernel
from ..utils.validation import Array

# The text of each field of one tree, by the field's name.
type SerializedTree = dict[str, str]

# The fields that a tree may have. Any other indicates a format that leafrefit does not know.
TREE_FIELDS = {
    *("num_leaves", "num_cat", "split_feature", "split_gain", "threshold"),
    *("decision_type", "left_child", "right_child", "leaf_value", "leaf_weight", "leaf_count"),
    *("internal_value", "internal_weight", "internal_count", "cat_boundaries", "cat_threshold"),
    *("is_linear", "shrinkage"),
}
# The integer fields with one value per tree, and those with one value per split.
_SIZE_FIELDS = ("num_leaves", "num_cat")
_SPLIT_FIELDS = ("split_feature", "decision_type", "left_child", "right_child")

# LightGBM's `kZeroThreshold`: it reads any feature value of at most this magnitude as zero.
_ZERO_THRESHOLD = float(np.float32(1e-35))
# The largest negative value that LightGBM does not read as zero.
_MAX_NEGATIVE_VALUE = np.nextafter(-_ZERO_THRESHOLD, -1)

# The layout of `decision_type`: two flags, then the kind of value that counts as missing.
_CATEGORICAL_MASK = 1
_DEFAULT_LEFT_MASK = 2
_MISSING_TYPE_SHIFT = 2
_MISSING_TYPE_NONE = 0
_MISSING_TYPE_ZERO = 1


def parse_fields(block: str) -> SerializedTree:
    tokens = block.strip().replace("\n", "=").split("=")
    return dict(zip(tokens[::2], tokens[1::2], strict=False))


def _join_fields(serialized_trees: list[SerializedTree], names: Sequence[str]) -> str:
    """Concatenate field by field, since one parser call is much faster than one per tree."""
    fields = [tree.get(name) for name in names for tree in serialized_trees]
    return " ".join(filter(None, fields))


def parse_integers(serialized_trees: list[SerializedTree], names: Sequence[str]) -> Array:
    return np.fromstring(_join_fields(serialized_trees, names), np.int64, sep=" ")


def parse_floats(serialized_trees: list[SerializedTree], name: str) -> Array:
    """orjson parses four times as fast as NumPy. JSON has no infinity, so that is quoted."""
    text = _join_fields(serialized_trees, [name])
    text = text.replace("-inf", '"-Inf"').replace("inf", '"Inf"')
    return np.array(orjson.loads(f"[{text.replace(' ', ',')}]"), np.float64)


@kernel
def _fill_splits(
    sizes: Array, split_fields: Array, thresholds: Array, boundaries: Array, trees: TreeStructures
) -> None:
    """Fill `trees`. `sizes` has a row per `_SIZE_FIELDS`, and `split_fields` per `_SPLIT_FIELDS`.

    `boundaries` concatenates each tree's offsets of its category bitsets, in 32-bit words.
    """
    first_boundary = 0
    for tree_index in range(sizes.shape[1]):
        split_count = sizes[0, tree_index] - 1
        bitset_count = sizes[1, tree_index]
        first_split = trees.split_starts[tree_index]
        for split_index in range(first_split, first_split + split_count):
            split = trees.splits[split_index]
            decision_type = split_fields[1, split_index]
            threshold = thresholds[split_index]
            split.feature = split_fields[0, split_index]
            split.is_categorical = decision_type & _CATEGORICAL_MASK
            # LightGBM encodes leaf i as ~i. `TreeStructures` numbers the leaves after the splits.
            for side in range(2):
                child = split_fields[2 + side, split_index]
                split.children[side] = split_count + ~child if child < 0 else child

            if split.is_categorical:
                # The threshold is the index of a bitset.
                boundary = first_boundary + int(threshold)
                split.bits_start = boundaries[boundary]
                split.bits_words = boundaries[boundary + 1] - boundaries[boundary]
                split.threshold = -1  # LightGBM truncates values, so -0.5 is category 0.
                split.zero_threshold = -1
                split.missing_goes_first = False
                continue

            missing_type = decision_type >> _MISSING_TYPE_SHIFT
            if missing_type == _MISSING_TYPE_NONE:  # NaN is routed as zero is.
                split.missing_goes_first = threshold >= 0
            else:
                split.missing_goes_first = (decision_type & _DEFAULT_LEFT_MASK) != 0
            split.zero_threshold = _ZERO_THRESHOLD if missing_type == _MISSING_TYPE_ZERO else -1
            if abs(threshold) > _ZERO_THRESHOLD:
                split.threshold = threshold
            elif threshold < 0:
                split.threshold = _MAX_NEGATIVE_VALUE
            else:
                split.threshold = _ZERO_THRESHOLD

        word_count = 0
        if bitset_count > 0:
            first_boundary += bitset_count + 1
            word_count = boundaries[first_boundary - 1]
        trees.split_starts[tree_index + 1] = first_split + split_count
        trees.bit_starts[tree_index + 1] = trees.bit_starts[tree_index] + word_count


def parse_structures(serialized_trees: list[SerializedTree]) -> TreeStructures:
    integers = parse_integers(serialized_trees, (*_SIZE_FIELDS, *_SPLIT_FIELDS, "cat_boundaries"))
    thresholds = parse_floats(serialized_trees, "threshold")
    tree_count = len(serialized_trees)
    split_count = len(thresholds)
    sizes_end = len(_SIZE_FIELDS) * tree_count
    splits_end = sizes_end + len(_SPLIT_FIELDS) * split_count
    sizes = integers[:sizes_end].reshape(len(_SIZE_FIELDS), tree_count)
    leaf_count = sum(sizes[0].tolist())
    if leaf_count != split_count + tree_count:
        raise KeyError(
            f"expected {leaf_count - tree_count} thresholds from num_leaves; got {split_count}"
        )
    split_fields = integers[sizes_end:splits_end].reshape(len(_SPLIT_FIELDS), split_count)
    bitsets = parse_integers(serialized_trees, ["cat_threshold"]).astype(np.uint32)
    offsets = np.zeros((2, tree_count + 1), np.int64)
    trees = TreeStructures(np.zeros(split_count, SPLIT), bitsets, offsets[0], offsets[1])
    _fill_splits(sizes, split_fields, thresholds, integers[splits_end:], trees)
    return trees


def parse_single_tree(model_text: str) -> tuple[TreeStructures, SerializedTree]:
    """Parse the text of a model that has exactly one tree."""
    start = model_text.index("\nnum_leaves=")
    end = model_text.index("\nend of trees")
    serialized_tree = parse_fields(model_text[start:end])
    return parse_structures([serialized_tree]), serialized_tree


def create_single_leaf_tree(row_count: int) -> tuple[TreeStructures, SerializedTree]:
    serialized_tree = dict.fromkeys(sorted(TREE_FIELDS - {"cat_boundaries", "cat_threshold"}), "")
    serialized_tree |= dict.fromkeys(("num_cat", "leaf_value", "is_linear"), "0")
    serialized_tree |= {"num_leaves": "1", "shrinkage": "1", "leaf_count": str(row_count)}
    return parse_structures([serialized_tree]), serialized_tree


def format_tree(
    tree_index: int, serialized_tree: SerializedTree, leaf_values: Array, learning_rate: float
) -> str:
    """Return a tree's block. Predictions do not use `shrinkage`, which records a known rate."""
    values_text = orjson.dumps(leaf_values, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1].decode()
    fields = serialized_tree | {"leaf_value": values_text.replace(",", " ")}
    if not math.isnan(learning_rate):
        fields["shrinkage"] = repr(learning_rate)
    lines = "\n".join(map("=".join, fields.items()))
    return f"Tree={tree_index}\n{lines}\n\n\n"
