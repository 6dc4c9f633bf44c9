"""The drop-in replacement for `xgboost.XGBRegressor`."""

import inspect
import os
from typing import Any, Self

import xgboost.sklearn
from numpy.typing import ArrayLike

from ..boosting.drop_in import (
    ReportedParams,
    check_native_arguments,
    copy_eval_targets,
    extend_fit_signature,
    map_loss_data_to_datasets,
    override_attributes,
)
from ..inference.metrics import compute_d2_score
from ..objectives import Loss, Quantile
from ..objectives.base import sort_levels
from ..utils.optional_dependencies import call_after_import
from ..utils.validation import Array
from .booster_proxy import BoosterProxy
from .compat import pop_fit_callbacks
from .hooks import TrainHook, capture_dmatrices
from .metadata import has_placeholder_objective, read_metadata
from .models import get_loss, has_levels
from .onnx import register_converter
from .params import has_exact_leaves
from .trainer import XGBoostTrainer

_FIT_SIGNATURE = extend_fit_signature(xgboost.sklearn.XGBRegressor.fit)
_PREDICT_SIGNATURE = inspect.signature(xgboost.sklearn.XGBRegressor.predict)
# `set_params` does not pass these to a fitted Booster, since they would change its predictions.
_PREDICTION_PARAMS = ("objective", "base_score", "quantile_alpha")
# The `objective` after loading a model with a user-defined loss, which a model file cannot hold.
_UNKNOWN_OBJECTIVE = "leafrefit:unknown"


class XGBRegressor(xgboost.sklearn.XGBRegressor):
    """XGBoost's regressor, with leaves set to the minimiser of the loss.

    Early stopping monitors the loss, unless there is an `eval_metric`.

    Parameters
    ----------
    objective : Loss, str or callable, default "reg:squarederror"
        Leaves are exact under a `Loss`, "reg:absoluteerror" and "reg:quantileerror". Under any
        other objective, XGBoost trains by itself.
    grow_fraction : float, default 1
        As for `train`.
    **kwargs
        Any parameter of `xgboost.XGBRegressor`.
    """

    def __init__(
        self, *, objective: Any = "reg:squarederror", grow_fraction: float = 1.0, **kwargs: Any
    ) -> None:
        super().__init__(objective=objective, **kwargs)
        self.grow_fraction = grow_fraction

    def fit(
        self,
        *args: object,
        loss_data: object = None,
        eval_loss_data: object = None,
        **kwargs: object,
    ) -> Self:
        """Train as `xgboost.XGBRegressor.fit` does, with all of its arguments.

        Parameters
        ----------
        loss_data : table or mapping, optional
            The columns that the loss reads, with a row per target.
        eval_loss_data : list of tables or mappings, optional
            The same for each entry of `eval_set`.

        Returns
        -------
        self
        """
        if self.objective == _UNKNOWN_OBJECTIVE:
            raise ValueError(
                f"objective is {self.objective!r}, because the loaded model file does not record "
                "its loss: pass a Loss as objective"
            )

        # XGBoost also accepts its keyword-only arguments by position.
        positional = dict(zip(_FIT_SIGNATURE.parameters, (self, *args), strict=False))
        arguments = _FIT_SIGNATURE.bind(**positional, **kwargs).arguments
        del arguments["self"]
        if has_exact_leaves(self.objective):
            arguments = copy_eval_targets(arguments, eval_loss_data)
            self._fit_exact_leaves(arguments, loss_data, eval_loss_data)
        else:
            check_native_arguments(
                self.grow_fraction, loss_data=loss_data, eval_loss_data=eval_loss_data
            )
            super().fit(**arguments)
        return self

    fit.__signature__ = _FIT_SIGNATURE  # type: ignore[attr-defined]

    def _fit_exact_leaves(
        self, arguments: dict[str, Any], loss_data: object, eval_loss_data: object
    ) -> None:
        """Run XGBoost's `fit` with a callback that replaces its Booster with a proxy."""
        params = ReportedParams(self.get_xgb_params(), {})
        xgb_model = arguments.get("xgb_model")

        def create_proxy() -> BoosterProxy:
            dtrain, *eval_matrices = dmatrices
            tables = map_loss_data_to_datasets(dtrain, eval_matrices, loss_data, eval_loss_data)
            if len(eval_matrices) < len(arguments.get("eval_set") or ()):
                eval_matrices.append(dtrain)  # XGBoost reused it as an evaluation set.
            trainer = XGBoostTrainer(dict(params), dtrain, xgb_model=xgb_model)
            round_count = self.get_num_boosting_rounds()
            return BoosterProxy(trainer, eval_matrices, round_count, self.grow_fraction, tables)

        callbacks = [*(self.callbacks or ()), *pop_fit_callbacks(arguments)]
        with (
            # The trees of `xgb_model` must be routed on feature values, not on bins.
            capture_dmatrices(self, keep_values=xgb_model is not None) as dmatrices,
            override_attributes(
                self,
                objective=None,  # XGBoost would report a callable one as "reg:squarederror".
                callbacks=[TrainHook(create_proxy, callbacks)],
                get_xgb_params=lambda: params,
            ),
        ):
            super().fit(**arguments)

    def predict(self, X: object, *args: Any, **kwargs: Any) -> Array:
        """Predict as `xgboost.XGBRegressor.predict` does, with each row's levels in order."""
        prediction: Array = super().predict(X, *args, **kwargs)
        is_margin = kwargs.get("output_margin") or any(args[:1])
        if prediction.ndim == 2 and not is_margin and has_levels(self.get_booster()):
            return sort_levels(prediction)
        return prediction

    predict.__signature__ = _PREDICT_SIGNATURE  # type: ignore[attr-defined]

    def score(self, X: object, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return R², or for several levels the D² score of the loss."""
        loss = get_loss(self)
        if loss and len(loss.get_loss_specs()) > 1:
            return compute_d2_score(loss, y, self.predict(X), sample_weight)
        return float(super().score(X, y, sample_weight))

    def set_params(self, **params: object) -> Self:
        """Set parameters for the next `fit`. A fitted model predicts as before."""

        def get_mutable_params() -> dict[str, object]:
            xgb_params = type(self).get_xgb_params(self)
            return {
                key: value for key, value in xgb_params.items() if key not in _PREDICTION_PARAMS
            }

        with override_attributes(self, get_xgb_params=get_mutable_params):
            super().set_params(**params)
        return self

    def get_xgb_params(self) -> dict[str, Any]:
        """Return the parameters for `leafrefit.xgboost.train`.

        A `Loss` stays the `objective`, so `xgboost.train` raises instead of training another loss.
        """
        params = super().get_xgb_params()
        del params["grow_fraction"]
        if isinstance(self.objective, Loss):
            params["objective"] = self.objective
        return params

    def load_model(self, fname: str | bytearray | os.PathLike[str]) -> None:
        """Load a model file. A loss of your own must be set again before another `fit`."""
        previous_objective = self.objective
        super().load_model(fname)
        if isinstance(previous_objective, Loss):
            self.objective = previous_objective
            return
        loss = get_loss(self)
        if has_placeholder_objective(read_metadata(self.get_booster())):
            self.objective = loss or _UNKNOWN_OBJECTIVE
        elif isinstance(loss, Quantile):
            levels = {"quantile_alpha": list(loss.levels)}
            self.kwargs = (getattr(self, "kwargs", None) or {}) | levels


call_after_import(
    "onnxmltools.convert.xgboost._parse", lambda parser: register_converter(parser, XGBRegressor)
)
