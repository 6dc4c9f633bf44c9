"""The `leafrefit` attribute of a Booster: what XGBoost's file does not record about training."""

import json
from typing import TypedDict

import numpy as np
import xgboost

from ..core.ensemble import TreeEnsemble
from ..objectives import Loss
from ..objectives.registry import serialize_loss
from ..utils.validation import Array
from . import ubjson
from .compat import is_native_loss
from .native_objectives import create_objective, get_objective_name

METADATA_ATTRIBUTE = "leafrefit"


class Metadata(TypedDict, total=False):
    """The stored keys. Earlier formats lack some, and a model trained natively has none."""

    learning_rates: list[float | None]  # Per round, or None where it is unknown.
    root_gains: list[float]  # Per round, from `compute_round_fingerprints`.
    monotone_constraints: list[int]
    is_stock_loss: bool  # False if the stored objective is only a placeholder for the loss.
    has_levels: bool
    training_row_count: int | None
    loss: str
    objective: str  # The name of the stored objective when the metadata was written.
    missing: float | None


def parse_metadata(attribute: str | None) -> Metadata:
    metadata: Metadata = json.loads(attribute or "{}")
    return metadata


def read_metadata(booster: xgboost.Booster) -> Metadata:
    return parse_metadata(booster.attr(METADATA_ATTRIBUTE))


def has_placeholder_objective(metadata: Metadata) -> bool:
    """Return whether the model's loss is one that XGBoost has no objective for."""
    return not metadata.get("is_stock_loss", True)


def serialize_metadata(
    ensemble: TreeEnsemble,
    loss: Loss,
    constraints: Array | None,
    missing: float | None,
    training_row_count: int | None,
) -> str:
    loss_specs = loss.get_loss_specs()
    learning_rates: list[float | None] = ensemble.learning_rates.tolist()
    for round_index in np.flatnonzero(np.isnan(ensemble.learning_rates)):
        learning_rates[round_index] = None
    metadata: Metadata = {
        "learning_rates": learning_rates,
        "root_gains": compute_round_fingerprints(ensemble),
        "monotone_constraints": [] if constraints is None else constraints.tolist(),
        "is_stock_loss": is_native_loss(loss_specs[0]),
        "has_levels": len(loss_specs) > 1,
        "training_row_count": training_row_count,
        "loss": serialize_loss(loss),
        "objective": get_objective_name(create_objective(loss_specs)),
        "missing": None if missing is None or np.isnan(missing) else float(missing),
    }
    return json.dumps(metadata)


def find_first_trees(ensemble: TreeEnsemble, round_indices: Array) -> Array:
    """Return the index of the first tree of each of `round_indices`."""
    return ensemble.tree_indices[np.searchsorted(ensemble.round_indices, round_indices)]


def compute_round_fingerprints(ensemble: TreeEnsemble) -> list[float]:
    """Return each round's first root gain, which identifies it after slicing or more training."""
    tree_indices = find_first_trees(ensemble, np.arange(ensemble.round_count))
    trees = [ensemble.serialized_trees[index] for index in tree_indices.tolist()]
    if not ubjson.has_arrays(trees, "loss_changes"):
        return [0.0] * ensemble.round_count
    offsets = ubjson.locate_arrays(trees, "loss_changes").offsets
    root_gains = [tree[offset : offset + 4] for tree, offset in zip(trees, offsets, strict=True)]
    return list(np.frombuffer(b"".join(root_gains), ">f4").tolist())
