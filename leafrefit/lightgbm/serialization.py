"""Converts LightGBM's text model to a `TreeEnsemble` and back."""

import re
from functools import cached_property

import numpy as np

from ..core.ensemble import (
    PRUNED_LEARNING_RATE,
    TreeEnsemble,
    compute_offsets,
    report_unrecognised_layout,
)
from ..objectives import Loss
from ..objectives.links import IDENTITY, LOG
from ..objectives.loss_specs import LossSpec
from ..objectives.registry import deserialize_loss, serialize_loss
from ..utils.validation import Array
from .native_objectives import CUSTOM_OBJECTIVE, create_loss, get_native_objective
from .tree_format import (
    TREE_FIELDS,
    format_tree,
    parse_fields,
    parse_floats,
    parse_integers,
    parse_structures,
)

# The `shrinkage` stored for a first round at learning rate 1, since exactly 1 means unknown.
STORED_UNIT_RATE = 0.999999
# The `shrinkage` stored for a pruned round. LightGBM's own refit multiplies its steps by it.
STORED_PRUNED_RATE = 0.999998
# The parameter that records the loss, after this prefix. Only LightGBM's command line reads it.
LOSS_PARAM = "data"
_LOSS_PREFIX = "loss-"
# The format version that LightGBM 4 writes, even for a model that it loaded from an older file.
_FORMAT_VERSION = "v4"
# The supported objectives, by their link function.
_IDENTITY_LINK_OBJECTIVES = (
    *("regression", "regression_l1", "huber", "fair", "quantile", "mape"),
    CUSTOM_OBJECTIVE,
)
_LOG_LINK_OBJECTIVES = ("poisson", "gamma", "tweedie")
# The fields that a header may have. Any other indicates a format that leafrefit does not know.
_HEADER_FIELDS = {
    *("tree", "version", "num_class", "num_tree_per_iteration", "label_index", "max_feature_idx"),
    *("objective", "feature_names", "monotone_constraints", "feature_infos", "tree_sizes"),
}


def can_store(loss_specs: list[LossSpec]) -> bool:
    return len(loss_specs) == 1 or loss_specs[0].link != LOG


def check_storable(loss_specs: list[LossSpec]) -> None:
    if not can_store(loss_specs):
        raise ValueError(
            'LightGBM cannot store several levels with link="log", since it would exponentiate '
            f"only the first; got {len(loss_specs)} levels. Train one model per level, or use "
            "XGBoost or LeafRefitRegressor"
        )


class ModelFile:
    """The text of a model: a header, a block per tree, and a footer with the parameters."""

    def __init__(self, text: str) -> None:
        body, _, self._footer = text.partition("\nend of trees\n")
        header, *blocks = body.split("\nTree=")
        self.header = dict(line.partition("=")[::2] for line in header.split("\n") if line)
        self.serialized_trees = [parse_fields(block.partition("\n")[2]) for block in blocks]
        self.parameters: dict[str, str] = dict(re.findall(r"\n\[(\w+): (.*)\]", self._footer))
        objective, *objective_options = self.header.get("objective", CUSTOM_OBJECTIVE).split(" ")
        self._check_supported(objective, objective_options)
        self.link = LOG if objective in _LOG_LINK_OBJECTIVES else IDENTITY
        with report_unrecognised_layout():
            if self.header["version"] != _FORMAT_VERSION:
                raise KeyError(f"expected version {_FORMAT_VERSION}; got {self.header['version']}")
            if not self._footer:
                raise KeyError("expected a footer after 'end of trees'; got none")
            if unknown_fields := self.header.keys() - _HEADER_FIELDS:
                raise KeyError(f"unknown fields {sorted(unknown_fields)}")
            self.feature_names = self.header["feature_names"].split(" ")

    def _check_supported(self, objective: str, objective_options: list[str]) -> None:
        if objective.startswith(("binary", "multiclass")):
            raise ValueError(
                f"model must be a regressor: classifiers are not supported (objective {objective})"
            )
        if objective not in (*_IDENTITY_LINK_OBJECTIVES, *_LOG_LINK_OBJECTIVES):
            raise ValueError(
                f"objective {objective} is not a regression with the identity or log link"
            )
        if "sqrt" in objective_options:
            raise ValueError(
                "reg_sqrt=True is a link function that is not supported; expected False"
            )
        if "average_output" in self.header:
            raise ValueError("random forests (boosting='rf') are not supported; expected 'gbdt'")
        if self.parameters.get("boosting") == "dart":
            raise ValueError("DART models (boosting='dart') are not supported; expected 'gbdt'")
        if any(tree.get("is_linear") == "1" for tree in self.serialized_trees):
            raise ValueError("linear trees (linear_tree=True) are not supported; expected False")

    @property
    def loss(self) -> Loss | None:
        """The recorded loss, or the native one if LightGBM has since trained another objective."""
        objective = self.parameters.get("objective")
        recorded = self.parameters.get(LOSS_PARAM, "")
        if recorded.startswith(_LOSS_PREFIX):
            loss = deserialize_loss(recorded.removeprefix(_LOSS_PREFIX))
            if loss is None:  # A user-defined loss, which the file cannot describe.
                return None
            if get_native_objective(loss.get_loss_specs())["objective"] == objective:
                return loss
        if objective is None or objective != self.header.get("objective"):
            return None
        return create_loss(objective, self.parameters)

    @property
    def constraints(self) -> str | None:
        """The comma-separated signs of the monotone constraints, or None if all are 0."""
        signs = self.header.get("monotone_constraints", "")
        return signs.replace(" ", ",") if "1" in signs else None

    @cached_property
    def cover(self) -> Array:
        """The training row count of each leaf."""
        # Some versions write no count for a tree of one leaf.
        counts = [{"leaf_count": tree["leaf_count"] or "0"} for tree in self.serialized_trees]
        return parse_integers(counts, ["leaf_count"]).astype(np.float64)

    def parse_ensemble(self) -> TreeEnsemble:
        """Parse the trees, and extract the intercept that the first round's leaves include."""
        serialized_trees = self.serialized_trees
        with report_unrecognised_layout():
            if unknown_fields := set().union(*serialized_trees) - TREE_FIELDS:
                raise KeyError(f"unknown tree fields {sorted(unknown_fields)}")
            output_count = int(self.header["num_tree_per_iteration"])
            trees = parse_structures(serialized_trees)
            leaf_values = parse_floats(serialized_trees, "leaf_value")
            trees.check_structure(len(self.feature_names))
            leaf_count = trees.leaf_counts.sum()
            if not len(leaf_values) == len(self.cover) == leaf_count:
                raise KeyError(
                    f"expected {leaf_count} entries in leaf_value and leaf_count; "
                    f"got {len(leaf_values)} and {len(self.cover)}"
                )
            learning_rates = parse_floats(serialized_trees[::output_count], "shrinkage")
        tree_indices = np.arange(len(serialized_trees))
        round_indices, output_indices = np.divmod(tree_indices, output_count)
        ensemble = TreeEnsemble(
            np.zeros(output_count),
            self.link,
            trees,
            serialized_trees,
            tree_indices,
            round_indices,
            output_indices,
            leaf_values,
            learning_rates,
        )
        return ensemble.extract_intercept(self.cover)

    def serialize_model(
        self,
        ensemble: TreeEnsemble,
        loss: Loss,
        constraints: Array | None,
        param_overrides: dict[str, object],
    ) -> str:
        """Return a model's text with this file's features and parameters, and other trees."""
        loss_specs = loss.get_loss_specs()
        check_storable(loss_specs)
        objective = get_native_objective(loss_specs)
        signs = [] if constraints is None else [str(sign) for sign in constraints]
        output_count = ensemble.output_count
        blocks = _format_trees(ensemble.rebase_intercept(np.zeros(output_count)))
        header = self.header | {
            "num_class": output_count,
            "num_tree_per_iteration": output_count,
            # onnxmltools would convert several outputs wrongly; with no objective it raises.
            "objective": objective["objective"] if output_count == 1 else "",
            "monotone_constraints": " ".join(signs),
            "tree_sizes": " ".join(str(len(block)) for block in blocks),
        }
        header_text = "".join(f"{name}={value}\n" for name, value in header.items() if value)
        changed_params = {
            **param_overrides,
            **objective,
            "num_class": output_count,
            "monotone_constraints": ",".join(signs),
            LOSS_PARAM: _LOSS_PREFIX + serialize_loss(loss),
        }
        footer = self._footer
        for name, value in changed_params.items():
            footer = re.sub(rf"\n\[{name}: .*\]", f"\n[{name}: {value}]", footer)
        return f"tree\n{header_text}\n{''.join(blocks)}end of trees\n{footer}"


def _format_trees(ensemble: TreeEnsemble) -> list[str]:
    """Return a block for each output tree."""
    round_rates = ensemble.learning_rates.copy()
    if len(round_rates) and round_rates[0] == 1:
        round_rates[0] = STORED_UNIT_RATE
    round_rates[round_rates == PRUNED_LEARNING_RATE] = STORED_PRUNED_RATE
    tree_rates = round_rates[ensemble.round_indices].tolist()
    offsets = compute_offsets(ensemble.leaf_counts).tolist()
    blocks = []
    for index, tree_index in enumerate(ensemble.tree_indices.tolist()):
        leaf_values = ensemble.values[offsets[index] : offsets[index + 1]]
        serialized_tree = ensemble.serialized_trees[tree_index]
        blocks.append(format_tree(index, serialized_tree, leaf_values, tree_rates[index]))
    return blocks
