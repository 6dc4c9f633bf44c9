"""Maps LightGBM's objectives to losses, and losses to the closest objective."""

from collections.abc import Mapping
from typing import Any

from ..objectives import MAPE, Huber, Loss, Quantile, Tweedie
from ..objectives.links import LOG
from ..objectives.loss_specs import LossSpec
from ..objectives.registry import LOSSES_BY_NAME

# The other names of each loss, which LightGBM accepts both as an objective and as a metric.
L1_ALIASES = ("regression_l1", "mean_absolute_error", "mae")
MAPE_ALIASES = ("mean_absolute_percentage_error",)
# The objectives that `train` solves with exact leaves. LightGBM trains the others by itself.
EXACT_OBJECTIVES = ("l1", *L1_ALIASES, "mape", *MAPE_ALIASES, "quantile", "huber")
# LightGBM's name for an objective that it does not implement. Its own training raises under it.
CUSTOM_OBJECTIVE = "custom"
# LightGBM's default for `alpha`, which is the quantile level or Huber's delta.
_DEFAULT_ALPHA = 0.9


def create_loss(objective: str, params: Mapping[str, Any]) -> Loss | None:
    """Return the loss that a native objective minimises, or None if leafrefit has no equivalent.

    `params` are those of `train` or of a model file, where every value is text.
    """
    alpha = params.get("alpha", _DEFAULT_ALPHA)
    if objective == "quantile":
        return Quantile(float(alpha) if isinstance(alpha, str) else alpha)
    if objective == "huber":
        return Huber(float(alpha))
    if objective == "tweedie":
        return Tweedie(float(params["tweedie_variance_power"]))
    if objective in ("mape", *MAPE_ALIASES):
        return MAPE(floor=1.0)  # LightGBM divides by max(1, abs(y)).
    return LOSSES_BY_NAME.get("l1" if objective in L1_ALIASES else objective)


def get_native_objective(loss_specs: list[LossSpec]) -> dict[str, object]:
    """Return the parameters of the native objective that is closest to the middle output's loss."""
    loss_spec = loss_specs[len(loss_specs) // 2]
    if loss_spec.native_objective == "tweedie" and loss_spec.power in (1, 2):
        return {"objective": "poisson" if loss_spec.power == 1 else "gamma"}
    if loss_spec.link == LOG:
        return {"objective": "tweedie", "tweedie_variance_power": loss_spec.power}
    objectives: dict[str, dict[str, object]] = {
        "quantile": {"objective": "quantile", "alpha": loss_spec.level},
        "l1": {"objective": "regression_l1"},
        "huber": {"objective": "huber", "alpha": loss_spec.delta or _DEFAULT_ALPHA},
        "l2": {"objective": "regression"},
    }
    return objectives[loss_spec.native_objective]
