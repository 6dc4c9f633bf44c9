"""Updates a scikit-learn wrapper's parameters after its Booster is refitted to a loss."""

import json
from collections.abc import Callable
from functools import partial
from typing import Never

from xgboost.sklearn import XGBModel

from ..objectives import Loss
from .compat import is_native_loss
from .native_objectives import create_objective, get_objective_name, get_objective_params

# The parameters of native objectives, which a wrapper keeps in `kwargs`.
_OBJECTIVE_PARAMS = ("quantile_alpha", "huber_slope", "tweedie_variance_power")


def is_drop_in_wrapper(wrapper: XGBModel) -> bool:
    """Return whether `wrapper` is leafrefit's regressor, which can train any loss."""
    return hasattr(wrapper, "grow_fraction")


def set_wrapper_loss(wrapper: XGBModel, loss: Loss) -> None:
    """Set the parameters in place, so that a later `fit` either trains `loss` or raises."""
    wrapper.base_score = None
    if callable(wrapper.eval_metric):  # It may be leafrefit's, which a pickle must not require.
        wrapper.eval_metric = None
    kwargs = getattr(wrapper, "kwargs", None) or {}
    wrapper.kwargs = {key: value for key, value in kwargs.items() if key not in _OBJECTIVE_PARAMS}

    loss_specs = loss.get_loss_specs()
    if is_native_loss(loss_specs[0]):
        objective = create_objective(loss_specs)
        wrapper.objective = get_objective_name(objective)
        for name, value in get_objective_params(objective).items():
            if name in _OBJECTIVE_PARAMS:
                wrapper.kwargs[name] = json.loads(value)
    elif is_drop_in_wrapper(wrapper):
        wrapper.objective = loss
    else:
        wrapper.objective = _create_untrainable_objective(loss)


def _create_untrainable_objective(loss: Loss) -> Callable[..., Never]:
    """Return an `objective` that makes a native wrapper's `fit` raise an error that names `loss`.

    It must be callable, because `set_params` passes a string to the Booster, which rejects unknown
    names. It must unpickle without leafrefit. So it binds keywords that identify the loss to a
    function of XGBoost's that accepts none, and inspecting or calling it reports them.
    """
    keywords = {
        f"refitted_to_{type(loss).__name__}": True,
        "fit_requires": "leafrefit.xgboost.XGBRegressor",
    }
    return partial(XGBModel.get_xgb_params, **keywords)  # type: ignore[arg-type, return-value]
