"""The base class of all losses."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from ..utils.validation import Array
from . import callbacks
from .links import IDENTITY, Link, get_link
from .loss_specs import LossSpec


class Loss(ABC):
    """A convex loss of one prediction. A subclass needs only `value` and `gradient`.

    An instance is also an objective for `xgboost.train`, `lightgbm.train` and both scikit-learn
    wrappers. Its Hessian is a surrogate: 1, times the row's weight normalised to mean 1.

    `prediction` is always in the units of y. Any keyword-only parameter of the two methods is a
    column of `loss_data`, with a value for each of the rows that the method is given.

    Attributes
    ----------
    link : {"identity", "log"}, optional
        With "log" the model predicts exp(margin), so leaves multiply and predictions are positive.
        By default a loss takes the link of the model that it is applied to, or the identity.
    adaptive : bool
        Whether the engine grows trees on a gradient that is rescaled and smoothed to suit the
        residuals. With False it gets `gradient` as it is.
    """

    link: str | None = None
    adaptive: bool = True

    def __init__(self, *, link: str | None = None) -> None:
        if link is not None:
            self.link = link

    def __post_init__(self) -> None:
        get_link(self.link)

    @abstractmethod
    def value(self, y: Array, prediction: Array) -> Array:
        """Return the loss of each row, given arrays of targets and predictions."""

    @abstractmethod
    def gradient(self, y: Array, prediction: Array) -> Array:
        """Return the derivative of each row's loss with respect to its prediction."""

    def __call__(
        self,
        first: ArrayLike,
        second: ArrayLike | callbacks.EngineDataset,
        sample_weight: ArrayLike | None = None,
    ) -> tuple[Array, Array]:
        """Return gradient and Hessian, from (prediction, data set) or (y, prediction, weights)."""
        return callbacks.evaluate_objective(self.get_loss_specs(), first, second, sample_weight)

    @property
    def metric(self) -> callbacks.Metric:
        """The mean loss, as a trainer's callback or as a function.

        Call it as `metric(y, prediction, sample_weight=None, loss_data=None)`.
        """
        return callbacks.Metric(self)

    def get_loss_specs(self) -> list[LossSpec]:
        """Return the `LossSpec` of each output. User-defined losses do not override this."""
        return [LossSpec(self, get_link(self.link))]

    def select_outputs(self, outputs: Sequence[int]) -> Loss:
        """Return the loss restricted to `outputs`. User-defined losses do not override this."""
        return self


class UnrecordedLoss(Loss):
    """Represents a loss that a model does not record, and is stored as any user's loss is."""

    def value(self, y: Array, prediction: Array) -> Array:
        raise ValueError("a loss is required; got a model that does not record its own. Pass one")

    def gradient(self, y: Array, prediction: Array) -> Array:
        return self.value(y, prediction)


def with_default_link(loss: Loss, link: Link) -> Loss:
    """Return `loss` with the model's `link`, unless `loss.link` is already set."""
    if loss.link is None and link != IDENTITY:
        loss = copy.copy(loss)
        object.__setattr__(loss, "link", link.name)
    return loss


def sort_levels(predictions: Array) -> Array:
    """Sort each row of predictions of shape (rows, levels), since raw levels can cross."""
    return np.sort(predictions, axis=1)
