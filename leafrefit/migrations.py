"""Loads the pickles of earlier formats. Losses and Boosters need no migration."""

import sys
from collections import namedtuple
from collections.abc import Callable
from dataclasses import replace
from statistics import NormalDist
from types import ModuleType
from typing import Any

import numpy as np

from .core.ensemble import TreeEnsemble
from .inference.distribution import Distribution
from .inference.metrics import Coverage
from .interfaces.engine import read_model
from .objectives import MAE
from .objectives.links import IDENTITY
from .utils.constraints import as_constraints
from .utils.validation import Array

# The classes that pickles of formats 2 and 3 name, by the path of a module that has since moved.
_MOVED_CLASSES: dict[str, dict[str, type]] = {
    "leafrefit.fit": {},
    "leafrefit.fit.distribution": {"Distribution": Distribution},
    "leafrefit.fit.prediction": {"Coverage": Coverage},
    # Format 2 described the training rows' init margins by their mean and standard deviation.
    "leafrefit.fit.region": {"Sizes": namedtuple("Sizes", ["mean", "spread"])},
}


def register_moved_classes() -> None:
    """Make the old module paths importable, so that `pickle` finds their classes."""
    for module_name, classes in _MOVED_CLASSES.items():
        sys.modules[module_name] = ModuleType(module_name)
        vars(sys.modules[module_name]).update(classes)


def migrate_estimator_state(
    state: dict[str, Any], create_fitted: Callable[..., object]
) -> dict[str, Any]:
    """Return a pickled estimator's attributes in the current format.

    `create_fitted` is `Fitted.from_ensemble`, which this lower layer cannot import.
    """
    # Format 1 had no cv, init or base margin.
    state = {"cv": None, "init": None} | state
    if "booster_" not in state:
        return state

    # Formats 1 and 2 stored their trees in `booster_`, as one Booster or as one per level.
    boosters = state.pop("booster_")
    if not isinstance(boosters, tuple):
        boosters = (boosters,)
    adapters = [read_model(booster) for booster in boosters]
    init_margin_moments = state.pop("_trained_base", None)
    if init_margin_moments:
        # These Boosters have their intercept in the first round's leaves.
        ensembles = [adapter.ensemble.extract_intercept(adapter.cover) for adapter in adapters]
        deciles = _compute_normal_deciles(*init_margin_moments)
    else:
        ensembles = [adapter.ensemble for adapter in adapters]
        deciles = None
    template = adapters[0]
    constraints = as_constraints(template.get_constraints(), None, template.feature_count)

    def write_trees(structures: TreeEnsemble) -> object:
        return template.write_model(replace(structures, link=IDENTITY), MAE(), constraints)

    fitted = create_fitted(
        TreeEnsemble.merge_ensembles(ensembles, [0] * len(ensembles), range(len(ensembles))),
        write_trees,
        loss=state["loss_"],
        constraints=constraints,
        start=state.pop("_start", None),
        start_deciles=deciles,
        is_non_negative=state.pop("_is_non_negative", False),
    )
    return {"_has_base_margin": False} | state | {"_fitted": fitted}


def _compute_normal_deciles(mean: float, standard_deviation: float) -> Array:
    standard_deciles = np.array([NormalDist().inv_cdf(decile / 10) for decile in range(1, 10)])
    return np.asarray(mean + standard_deviation * standard_deciles)
