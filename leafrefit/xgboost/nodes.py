"""XGBoost's serialized trees: reading their nodes, and replacing their leaf values.

A serialized tree is the UBJSON object that a model file holds for one tree.
"""

from functools import cached_property

import numpy as np

from ..core.ensemble import SPLIT, TreeEnsemble, TreeStructures, compute_offsets
from ..utils.validation import Array
from . import ubjson

# The `split_indices` entry of a pruned node, and the `parents` entry of a scalar tree's root.
_INVALID_INDEX = 2**31 - 1
# The child index of a leaf.
_NO_CHILD = -1
# The width of one word of a category bitset.
_BITS_PER_WORD = 32
_ID_KEY = ubjson.encode_key("id")


class NodeTable:
    """The concatenated nodes of several trees. Each field is decoded when it is first indexed.

    Attributes
    ----------
    leaf_size : int
        The number of values in a leaf: 1, or the output count for vector leaves.
    tree_offsets : array
        The index of each tree's root, followed by the node count.
    split_nodes, leaf_nodes : array
        The indices of the nodes of each kind. Pruned nodes are in neither.
    """

    def __init__(self, serialized_trees: list[bytes], leaf_size: int = 1) -> None:
        self.serialized_trees = serialized_trees
        self.leaf_size = leaf_size
        self._fields: dict[str, Array] = {}
        self._field_lengths: dict[str, list[int]] = {}
        self.is_terminal: Array = self["left_children"] == _NO_CHILD
        self.tree_offsets = compute_offsets(self.get_field_lengths("left_children"))
        self.split_nodes = (~self.is_terminal).nonzero()[0]
        is_pruned = self["split_indices"] == _INVALID_INDEX
        self.leaf_nodes = (self.is_terminal & ~is_pruned).nonzero()[0]

    def __contains__(self, name: str) -> bool:
        return ubjson.has_arrays(self.serialized_trees, name)

    def __getitem__(self, name: str) -> Array:
        if name not in self._fields:
            self._decode_field(name)
        return self._fields[name]

    def _decode_field(self, name: str) -> None:
        offsets, lengths, dtype = ubjson.locate_arrays(self.serialized_trees, name)
        item_size = dtype.itemsize
        spans = zip(self.serialized_trees, offsets, lengths, strict=True)
        data = b"".join([tree[start : start + length * item_size] for tree, start, length in spans])
        self._fields[name] = np.frombuffer(data, dtype).astype(dtype.newbyteorder("="))
        self._field_lengths[name] = lengths

    def get_field_lengths(self, name: str) -> list[int]:
        """Return the number of entries that each tree has in a field."""
        if name not in self._fields:
            self._decode_field(name)
        return self._field_lengths[name]

    @cached_property
    def tree_indices(self) -> Array:
        """The tree of each node."""
        node_counts = self.get_field_lengths("left_children")
        return np.arange(len(self.serialized_trees)).repeat(node_counts)

    def get_children(self, node_indices: Array) -> tuple[Array, Array]:
        """Return the indices of the left and the right children of some split nodes."""
        roots = self.tree_offsets[self.tree_indices[node_indices]]
        left_children = roots + self["left_children"][node_indices]
        right_children = roots + self["right_children"][node_indices]
        return left_children, right_children

    @property
    def has_leaf_statistics(self) -> bool:
        """Whether `sum_hessian` and `base_weights` describe the leaves' own outputs.

        With `multi_projection_ratio` below 1, they describe a projection to fewer outputs.
        """
        expected_length = len(self.is_terminal) * self.leaf_size
        return "sum_hessian" in self and len(self["base_weights"]) == expected_length

    def locate_leaf_values(self) -> tuple[str, Array]:
        """Return the name of the field that holds the leaf values, and each leaf's row in it."""
        if self.leaf_size == 1:
            return "split_conditions", self.leaf_nodes
        if "leaf_weights" not in self:
            return "base_weights", self.leaf_nodes
        value_offsets = compute_offsets(self.get_field_lengths("leaf_weights"))
        first_rows = value_offsets[self.tree_indices[self.leaf_nodes]] // self.leaf_size
        return "leaf_weights", first_rows + self["right_children"][self.leaf_nodes]

    def read_leaf_values(self) -> Array:
        """Return the leaf values, shaped (leaves, leaf_size)."""
        field_name, row_indices = self.locate_leaf_values()
        return np.asarray(self[field_name].reshape(-1, self.leaf_size)[row_indices], np.float64)

    def compute_value_order(self) -> Array | slice:
        """Return the index that orders flattened leaf values by output tree instead of by leaf."""
        if self.leaf_size == 1:
            return slice(None)
        first_output_trees = self.tree_indices[self.leaf_nodes, None] * self.leaf_size
        output_trees = first_output_trees + np.arange(self.leaf_size)
        return np.argsort(output_trees.ravel(), kind="stable")

    def read_structures(self) -> TreeStructures:
        split_nodes = self.split_nodes
        split_offsets = split_nodes.searchsorted(self.tree_offsets)
        local_indices = self._renumber_nodes(split_offsets)
        left_children, right_children = self.get_children(split_nodes)

        splits = np.zeros(len(split_nodes), SPLIT)
        splits["feature"] = self["split_indices"][split_nodes]
        splits["zero_threshold"] = -1
        # XGBoost goes left if value < condition, and TreeStructures if value <= threshold.
        with np.errstate(over="ignore"):
            conditions = self["split_conditions"][split_nodes]
            splits["threshold"] = np.nextafter(conditions, np.float32(-np.inf))
        splits["children"][:, 0] = local_indices[left_children]
        splits["children"][:, 1] = local_indices[right_children]
        splits["missing_goes_first"] = self["default_left"][split_nodes]

        if self["split_type"].any():
            bitsets, bitset_offsets = self._read_categorical_splits(splits)
        else:
            bitsets = np.empty(0, np.uint32)
            bitset_offsets = np.zeros(len(self.tree_offsets), np.int64)
        return TreeStructures(splits, bitsets, split_offsets, bitset_offsets)

    def _renumber_nodes(self, split_offsets: Array) -> Array:
        """Return each node's index within its tree, with the splits first and then the leaves."""
        split_nodes = self.split_nodes
        leaf_nodes = self.leaf_nodes
        local_indices = np.zeros(len(self.is_terminal), np.uint32)
        first_splits = split_offsets[self.tree_indices[split_nodes]]
        local_indices[split_nodes] = np.arange(len(split_nodes)) - first_splits
        split_counts = split_offsets[1:] - split_offsets[:-1]
        shifts = split_counts - leaf_nodes.searchsorted(self.tree_offsets[:-1])
        local_indices[leaf_nodes] = (
            np.arange(len(leaf_nodes)) + shifts[self.tree_indices[leaf_nodes]]
        )
        return local_indices

    def _read_categorical_splits(self, splits: Array) -> tuple[Array, Array]:
        """Update `splits` in place. Return the category bitsets, and each tree's offset in them."""
        set_counts = self.get_field_lengths("categories_nodes")
        set_sizes = self["categories_sizes"].astype(np.int64)
        set_trees = np.arange(len(set_counts)).repeat(set_counts)
        tree_code_offsets = compute_offsets(self.get_field_lengths("categories"))
        set_code_offsets = self["categories_segments"] + tree_code_offsets[set_trees]
        if (set_code_offsets != compute_offsets(set_sizes)[:-1]).any():
            raise KeyError("categories_segments must be the cumulative sum of categories_sizes")

        codes = self["categories"].astype(np.int64)
        code_sets = np.arange(len(set_sizes)).repeat(set_sizes)
        word_indices, bit_indices = np.divmod(codes, _BITS_PER_WORD)
        word_counts = np.ones(len(set_sizes), np.int64)
        np.maximum.at(word_counts, code_sets, word_indices + 1)
        word_offsets = compute_offsets(word_counts)
        bitsets = np.bincount(
            word_offsets[code_sets] + word_indices, 2.0**bit_indices, word_offsets[-1]
        )
        bitset_offsets = word_offsets[compute_offsets(set_counts)]

        set_nodes = self["categories_nodes"] + self.tree_offsets[set_trees]
        is_split = ~self.is_terminal[set_nodes]  # A pruned split keeps its category set.
        indices = self.split_nodes.searchsorted(set_nodes[is_split])
        splits["is_categorical"][indices] = True
        splits["threshold"][indices] = -np.finfo(np.float64).tiny
        splits["bits_start"][indices] = (word_offsets[:-1] - bitset_offsets[set_trees])[is_split]
        splits["bits_words"][indices] = word_counts[is_split]
        # The categories in a set go right, so the right child comes first.
        splits["children"][indices] = splits["children"][indices, ::-1]
        splits["missing_goes_first"][indices] ^= True
        return bitsets.astype(np.uint32), bitset_offsets


def read_leaf_size(serialized_trees: list[bytes]) -> int:
    if not serialized_trees:
        return 1
    first_tree, _ = ubjson.decode(serialized_trees[0])
    return max(1, int(first_tree["tree_param"]["size_leaf_vector"]))


def serialize_trees(ensemble: TreeEnsemble) -> list[ubjson.Encoded]:
    """Return the ensemble's serialized trees, with their `id` and leaf values replaced."""
    source_trees = ensemble.serialized_trees
    leaf_size = read_leaf_size(source_trees)
    # Vector leaves require the same tree for all the outputs of a round.
    shares_trees = np.array_equal(
        ensemble.tree_indices, ensemble.tree_indices[::leaf_size].repeat(leaf_size)
    )
    if leaf_size > ensemble.output_count or not shares_trees:
        leaf_size = 1
        source_trees = [_convert_to_scalar_tree(tree) for tree in source_trees]
    tree_indices = ensemble.tree_indices[::leaf_size].tolist()
    nodes = NodeTable([source_trees[index] for index in tree_indices], leaf_size)

    leaf_values = np.empty(len(ensemble.values))
    leaf_values[nodes.compute_value_order()] = ensemble.values
    field_name, row_indices = nodes.locate_leaf_values()
    field = nodes[field_name].astype(">f4").reshape(-1, leaf_size)
    field[row_indices] = leaf_values.reshape(-1, leaf_size)
    field_bytes = field.tobytes()

    offsets, lengths, _ = ubjson.locate_arrays(nodes.serialized_trees, field_name)
    trees: list[ubjson.Encoded] = []
    field_offset = 0
    for tree, offset, length in zip(nodes.serialized_trees, offsets, lengths, strict=True):
        byte_count = length * field.itemsize
        new_values = field_bytes[field_offset : field_offset + byte_count]
        updated_tree = tree[:offset] + new_values + tree[offset + byte_count :]
        trees.append(_replace_tree_id(updated_tree, len(trees)))
        field_offset += byte_count
    return trees


def _replace_tree_id(tree: bytes, tree_id: int) -> ubjson.Encoded:
    # Keys are in alphabetical order, so `id` follows `default_left`.
    start = tree.index(_ID_KEY, tree.index(b"default_left")) + len(_ID_KEY)
    end = ubjson.find_number_end(tree, start)
    return ubjson.Encoded(tree[:start] + ubjson.encode(tree_id) + tree[end:])


def _convert_to_scalar_tree(serialized_tree: bytes) -> bytes:
    """Convert a tree with vector leaves to one of a single output, whose values are not set."""
    tree, _ = ubjson.decode(serialized_tree)
    is_terminal = tree["left_children"] == _NO_CHILD
    index_type = tree["left_children"].dtype
    parents = tree["parents"].copy()
    parents[0] = _INVALID_INDEX
    ones = np.ones_like(tree["split_conditions"])
    right_children = np.where(is_terminal, _NO_CHILD, tree["right_children"])
    fields = {"loss_changes": np.zeros_like(ones), "sum_hessian": ones} | tree
    fields.pop("leaf_weights", None)
    fields |= {
        "base_weights": np.zeros_like(ones),
        "parents": parents,
        "right_children": right_children.astype(index_type),
        "split_indices": np.where(is_terminal, 0, tree["split_indices"]).astype(index_type),
        "tree_param": tree["tree_param"] | {"size_leaf_vector": "1"},
    }
    return ubjson.encode(dict(sorted(fields.items())))
