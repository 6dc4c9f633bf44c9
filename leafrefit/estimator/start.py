"""The init model, to whose margins the trees add.

Pickles contain the paths and the attribute names of `Start` and `FittedStart`.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike
from sklearn import clone, get_config
from sklearn.pipeline import Pipeline

from ..core.target_data import TargetData
from ..objectives.links import IDENTITY, Link
from ..postprocessing.calibration import ZERO_THRESHOLD_FRACTION
from ..utils.validation import Array, FeatureMatrix, as_numbers, broadcast_to_outputs
from .linear import LinearStart


class Regressor(Protocol):
    """A scikit-learn regressor that is given as `init`."""

    def fit(self, X: Any, y: Array, /) -> object: ...

    def predict(self, X: Any, /) -> ArrayLike: ...


@dataclass(frozen=True)
class Start:
    """A fitted init model, and the conversion of its predictions to each output's margin."""

    model: LinearStart | Regressor
    link: Link
    floor: float  # Lower bound on the model's predictions under the log link.
    factor: Array  # The factor for each output's margin.

    @classmethod
    def fit_model(
        cls,
        init: str | Regressor,
        matrix: FeatureMatrix,
        X: object,
        targets: TargetData,
        link: Link,
        categorical_indices: list[int],
        constraints: Array | None,
    ) -> Start:
        """Fit `init` to the targets without their base margin."""
        targets = replace(targets, y=link.add_to_margin(targets.y, -targets.mean_base_margin))
        if isinstance(init, str):
            model = LinearStart(matrix, targets, categorical_indices, constraints)
        else:
            model = clone(init).fit(X, targets.y, **_create_weight_params(init, targets.weight))
        floor = ZERO_THRESHOLD_FRACTION * targets.geometric_mean_positive
        return cls(model, link, floor, np.ones(1))

    def predict_margins(self, matrix: FeatureMatrix, X: object) -> Array:
        """Return margins shaped (outputs, rows). The user's regressor reads X, not `matrix`."""
        name = "the prediction of init"
        if isinstance(self.model, LinearStart):
            prediction: ArrayLike = self.model.predict(matrix)
        else:
            prediction = self.model.predict(X)
        prediction = as_numbers(prediction, name, matrix.shape[0])
        margin = self.link.to_floored_margin(prediction, self.floor)
        return broadcast_to_outputs(margin, len(self.factor), name) * self.factor[:, None]

    def select_outputs(self, outputs: list[int], factors: Array) -> Start:
        """Return the init model of these outputs, with their margins multiplied by `factors`."""
        model = self.model
        if isinstance(model, LinearStart):
            model = model.select_outputs(outputs)
        return replace(self, model=model, factor=self.factor[outputs] * factors)


class FittedStart:
    """The fitted `init` of a `LeafRefitRegressor`, as scaled for each level.

    The estimator predicts this plus `booster_`, or under the log link this times `booster_`.

    Attributes
    ----------
    coef_ : ndarray of shape (features,) or (levels, features)
    intercept_ : float or ndarray of shape (levels,)
        A linear model predicts `X @ coef_.T + intercept_` for rows without missing values. Under
        the log link, that is clipped below at `floor_`, and then raised to the power `factor_`.
    estimator_ : regressor
        The fitted clone of a regressor that was given as `init`, before any scaling.
    factor_ : float or ndarray of shape (levels,)
    floor_ : float
    """

    def __init__(
        self,
        init_model: Start,
        convert_features: Callable[[object], FeatureMatrix],
        feature_count: int,
    ) -> None:
        self._start = init_model
        self._to_matrix = convert_features
        factors = init_model.factor
        # The attributes of a single output have no axis for the levels.
        output_selector = 0 if len(factors) == 1 else slice(None)
        self.factor_ = factors[output_selector]
        self.floor_ = init_model.floor
        model = init_model.model
        if isinstance(model, LinearStart):
            slopes, intercept = model.compute_coefficients(feature_count)
        else:
            self.estimator_ = model
            if not (hasattr(model, "coef_") and hasattr(model, "intercept_")):
                return
            slopes = model.coef_
            intercept = model.intercept_
        scale = factors if init_model.link == IDENTITY else np.ones_like(factors)
        self.coef_ = (scale[:, None] * slopes)[output_selector]
        self.intercept_ = (scale * intercept)[output_selector]

    def predict(self, X: object) -> Array:
        """Return predictions in the units of y, shaped (rows,) or (rows, levels)."""
        margins = self._start.predict_margins(self._to_matrix(X), X)
        prediction = self._start.link.to_prediction(margins)
        return np.asarray(prediction[0] if len(prediction) == 1 else prediction.T)


def _create_weight_params(regressor: Regressor, weight: Array | None) -> dict[str, Array]:
    """Return the keyword argument that passes the weights to `regressor.fit`, if it takes them.

    An unweighted init model is acceptable, since the trees are trained with the weights.
    """
    prefix = ""
    while isinstance(regressor, Pipeline):
        step_name, regressor = regressor.steps[-1]
        prefix += f"{step_name}__"
    accepts_weights = any(
        parameter.name == "sample_weight" or parameter.kind is parameter.VAR_KEYWORD
        for parameter in inspect.signature(regressor.fit).parameters.values()
    )
    if weight is None or not accepts_weights:
        return {}
    if get_config()["enable_metadata_routing"]:
        return {"sample_weight": weight}
    return {f"{prefix}sample_weight": weight}
