"""Lookup of losses by name, and their serialisation in model metadata."""

import json
from dataclasses import asdict, is_dataclass
from urllib.parse import quote, unquote

from .base import Loss
from .losses import MAE, MAPE, Expectile, Huber, Newsvendor, Quantile, SquaredError, Tweedie

# The engines' and scikit-learn's names of the losses that have no required parameter.
LOSSES_BY_NAME: dict[str, Loss] = {
    **dict.fromkeys(("mae", "l1", "absolute_error", "regression_l1", "reg:absoluteerror"), MAE()),
    **dict.fromkeys(("squared_error", "mse", "regression", "reg:squarederror"), SquaredError()),
    **dict.fromkeys(("poisson", "count:poisson"), Tweedie(1.0)),
    **dict.fromkeys(("tweedie", "reg:tweedie"), Tweedie()),
    **dict.fromkeys(("gamma", "reg:gamma"), Tweedie(2.0)),
    "l2": SquaredError(),
    "huber": Huber(),
    "mape": MAPE(),
}
# Names of the pinball loss, which are listed separately because it requires a level.
QUANTILE_NAMES = ("quantile", "pinball", "reg:quantileerror")
# The serialisable classes, by the class name that model files store.
_BUILT_IN_CLASSES = {
    loss_class.__name__: loss_class
    for loss_class in (MAE, MAPE, Expectile, Huber, Newsvendor, Quantile, SquaredError, Tweedie)
}


def as_loss(loss: object) -> Loss:
    """Return `loss` if it is a `Loss`, or else the built-in loss with that name."""
    if isinstance(loss, Loss):
        return loss
    if not isinstance(loss, str):
        raise TypeError(f"loss must be a Loss instance, such as MAE(), or a name; got {loss!r}")
    if loss in QUANTILE_NAMES:
        raise ValueError(f"the loss {loss!r} needs a level: pass Quantile(0.9), for example")
    if loss not in LOSSES_BY_NAME:
        raise ValueError(f"no loss is named {loss!r}; expected one of {sorted(LOSSES_BY_NAME)}")
    return LOSSES_BY_NAME[loss]


def serialize_loss(loss: Loss | None) -> str:
    """Return percent-encoded JSON, which both engines can store. A user-defined loss is null."""
    entry = None
    if type(loss) in _BUILT_IN_CLASSES.values() and is_dataclass(loss):
        entry = [type(loss).__name__, asdict(loss)]
    return quote(json.dumps(entry, default=float), safe="")


def deserialize_loss(text: str) -> Loss | None:
    """Return the built-in loss that `serialize_loss` encoded, or None for any other."""
    entry = json.loads(unquote(text))
    if not entry:
        return None
    class_name, parameters = entry
    return _BUILT_IN_CLASSES[class_name](**parameters)
