"""Conversion between losses and XGBoost's objectives.

An `objective` is the entry of that name in a model file or configuration, such as
`{"name": "reg:tweedie", "tweedie_regression_param": {"tweedie_variance_power": "1.5"}}`.
"""

import json
from collections.abc import Mapping

import numpy as np

from ..objectives import Expectile, Loss, Quantile, Tweedie
from ..objectives.links import IDENTITY, LOG, Link
from ..objectives.loss_specs import LossSpec
from ..objectives.registry import LOSSES_BY_NAME
from .compat import HAS_QUANTILE_OBJECTIVE, parse_numbers

type Objective = Mapping[str, str | Mapping[str, str]]

# The supported objectives, and the link that each applies to the margin.
LINKS_BY_OBJECTIVE: dict[str, Link] = {
    "reg:squarederror": IDENTITY,
    "reg:absoluteerror": IDENTITY,
    "reg:quantileerror": IDENTITY,
    "reg:expectileerror": IDENTITY,
    "reg:pseudohubererror": IDENTITY,
    "reg:squaredlogerror": IDENTITY,
    "count:poisson": LOG,
    "reg:gamma": LOG,
    "reg:tweedie": LOG,
}
# XGBoost's default values of the parameter groups that it requires in a model file.
_POISSON_PARAMS = {"poisson_regression_param": {"max_delta_step": "0.7"}}
_REGRESSION_PARAMS = {"reg_loss_param": {"scale_pos_weight": "1"}}
# The reliable decimals of a parameter, which XGBoost stores as float32.
_PARAM_DECIMALS = 7


def get_objective_name(objective: Objective) -> str:
    return str(objective["name"])


def get_objective_link(objective: Objective) -> Link:
    return LINKS_BY_OBJECTIVE.get(get_objective_name(objective), IDENTITY)


def get_objective_params(objective: Objective) -> dict[str, str]:
    """Return the parameters of all the objective's groups, by name."""
    groups = [group for group in objective.values() if isinstance(group, Mapping)]
    return {name: value for group in groups for name, value in group.items()}


def parse_objective_param(objective: Objective, name: str) -> list[float]:
    """Return the numbers in a parameter, or an empty list if the objective does not have it."""
    text = get_objective_params(objective).get(name, "")
    return [round(number, _PARAM_DECIMALS) for number in parse_numbers(text)]


def create_objective(loss_specs: list[LossSpec]) -> Objective:
    """Return the native objective that is closest to a loss, and has the same link."""
    loss_spec = loss_specs[0]
    family = loss_spec.native_objective
    if family == "tweedie" and loss_spec.power == 1:
        return {"name": "count:poisson", **_POISSON_PARAMS}
    if family == "tweedie" and loss_spec.power == 2:
        return {"name": "reg:gamma", **_REGRESSION_PARAMS}
    if loss_spec.link == LOG:  # Unlike count:poisson, reg:tweedie implies no max_delta_step.
        params = {"tweedie_variance_power": f"{loss_spec.power:.9g}"}
        return {"name": "reg:tweedie", "tweedie_regression_param": params}
    if family == "quantile" and HAS_QUANTILE_OBJECTIVE:
        params = {"quantile_alpha": json.dumps([spec.level for spec in loss_specs])}
        return {"name": "reg:quantileerror", "quantile_loss_param": params}
    if family == "huber":
        params = {"huber_slope": f"{loss_spec.delta or 1.0:.8E}"}
        return {"name": "reg:pseudohubererror", "pseudo_huber_param": params}
    if family == "l2":
        return {"name": "reg:squarederror", **_REGRESSION_PARAMS}
    return {"name": "reg:absoluteerror"}


def create_loss(objective: Objective) -> Loss | None:
    """Return the loss that a native objective minimises, or None if leafrefit has no equivalent."""
    if levels := parse_objective_param(objective, "quantile_alpha"):
        if not (np.diff(levels) > 0).all():
            return None
        return Quantile(levels if len(levels) > 1 else levels[0])
    if levels := parse_objective_param(objective, "expectile_alpha"):
        return Expectile(levels[0])
    if powers := parse_objective_param(objective, "tweedie_variance_power"):
        return Tweedie(powers[0])
    return LOSSES_BY_NAME.get(get_objective_name(objective))
