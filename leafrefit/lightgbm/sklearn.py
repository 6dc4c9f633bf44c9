"""The drop-in replacement for `lightgbm.LGBMRegressor`."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, Self

import lightgbm
from lightgbm.callback import CallbackEnv
from numpy.typing import ArrayLike

from ..boosting.drop_in import (
    ReportedParams,
    check_native_arguments,
    copy_eval_targets,
    extend_fit_signature,
    map_loss_data_to_datasets,
)
from ..inference.metrics import compute_d2_score
from ..objectives import Loss
from ..utils.dataframes import Table
from ..utils.optional_dependencies import call_after_import
from . import compat
from .booster_proxy import BoosterProxy
from .fit_inputs import FitInputs
from .hooks import (
    BeforeTraining,
    get_fit_placeholder_params,
    get_placeholder_booster,
    install_proxy,
)
from .model_adapter import get_loss
from .params import has_exact_objective
from .prediction import predict, sort_quantile_predictions
from .trainer import LightGBMTrainer, load_init_booster

# scikit-learn routes arguments by a method's signature, so the overrides report LightGBM's.
_FIT_SIGNATURE = extend_fit_signature(lightgbm.LGBMRegressor.fit)
_PREDICT_SIGNATURE = inspect.signature(lightgbm.LGBMRegressor.predict)


class LGBMRegressor(compat.Regressor):
    """LightGBM's regressor, with leaves set to the minimiser of the loss.

    Early stopping monitors the loss, unless there is a `metric` or an `eval_metric`.

    Parameters
    ----------
    objective : Loss, str or callable, optional
        Leaves are exact under a `Loss`, "l1", "quantile", "huber" and "mape". Under any other
        objective or none, LightGBM trains by itself.
    min_child_samples : int, optional
        By default 20, and small leaves are shrunk. With a given value every leaf is exact.
    grow_fraction : float, default 1
        As for `train`.
    **kwargs
        Any parameter of `lightgbm.LGBMRegressor`.
    """

    def __init__(
        self,
        *,
        objective: Loss | str | Callable[..., Any] | None = None,
        min_child_samples: int | None = None,
        grow_fraction: float = 1.0,
        **kwargs: Any,
    ) -> None:
        # LightGBM ignores a parameter that is None, although its annotation does not allow it.
        kwargs["min_child_samples"] = min_child_samples
        kwargs["objective"] = objective  # Its annotation does not allow a Loss either.
        super().__init__(**kwargs)
        self.grow_fraction = grow_fraction

    def fit(
        self,
        *args: object,
        loss_data: object = None,
        eval_loss_data: Sequence[object] | None = None,
        **kwargs: object,
    ) -> Self:
        """Train as `lightgbm.LGBMRegressor.fit` does, with all of its arguments.

        Parameters
        ----------
        loss_data : table or mapping, optional
            The columns that the loss reads, with a row per target.
        eval_loss_data : list of tables or mappings, optional
            The same for each evaluation set.

        Returns
        -------
        self
        """
        arguments = _FIT_SIGNATURE.bind(self, *args, **kwargs).arguments
        del arguments["self"]
        params = self._get_fit_params()
        if has_exact_objective(self.get_params()):
            inputs = FitInputs(copy_eval_targets(arguments, eval_loss_data))
            self._fit_exact_leaves(params, inputs, loss_data, eval_loss_data)
        else:
            check_native_arguments(
                self.grow_fraction, loss_data=loss_data, eval_loss_data=eval_loss_data
            )
            with self._convert_to_native_regressor(params):
                lightgbm.LGBMRegressor.fit(self, **arguments)
        return self

    fit.__signature__ = _FIT_SIGNATURE  # type: ignore[attr-defined]

    def _fit_exact_leaves(
        self,
        params: dict[str, object],
        inputs: FitInputs,
        loss_data: object,
        eval_loss_data: Sequence[object] | None,
    ) -> None:
        """Run LightGBM's `fit` with a callback that replaces its Booster by a `BoosterProxy`."""
        arguments = dict(inputs.arguments)
        grow_fraction = self.grow_fraction  # The native regressor lacks this attribute.
        init_model = arguments.get("init_model")
        init_booster = None if init_model is None else load_init_booster(init_model)
        output_count = 1 if init_booster is None else init_booster.num_model_per_iteration()
        reported_params = ReportedParams(params, get_fit_placeholder_params(params, output_count))

        def create_and_install_proxy(env: CallbackEnv) -> None:
            placeholder = get_placeholder_booster(env)
            train_set = placeholder.train_set
            valid_sets = inputs.restore_datasets(placeholder)
            loss_data_by_dataset = map_loss_data_to_datasets(
                train_set, valid_sets, loss_data, eval_loss_data
            )
            round_count = env.end_iteration - env.begin_iteration
            trainer = LightGBMTrainer(
                reported_params | {"num_iterations": round_count}, train_set, init_booster
            )
            proxy = BoosterProxy(trainer, round_count, grow_fraction, loss_data_by_dataset)
            proxy.add_valid_sets(valid_sets, arguments.get("eval_names"))
            install_proxy(env, proxy)

        user_callbacks = arguments.get("callbacks") or []
        arguments["callbacks"] = [BeforeTraining(create_and_install_proxy), *user_callbacks]
        arguments["init_model"] = init_booster
        with self._convert_to_native_regressor(reported_params):
            lightgbm.LGBMRegressor.fit(self, **arguments)

    def predict(self, X: Any, *args: Any, **kwargs: Any) -> Any:
        """Predict as `lightgbm.LGBMRegressor.predict` does, with each row's levels in order."""
        option_names = list(_PREDICT_SIGNATURE.parameters)[2:]  # These follow `self` and `X`.
        options = dict(zip(option_names, args, strict=False)) | kwargs
        # LightGBM reads categories only from pandas.
        table = None if hasattr(X, "iloc") else Table.from_input(X)
        if table and table.find_categories():
            return predict(self, X, **options)
        result: Any = super().predict(X, **options)
        return sort_quantile_predictions(result, self.booster_, options)

    predict.__signature__ = _PREDICT_SIGNATURE  # type: ignore[attr-defined]

    def score(self, X: object, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return R², or the D² score of the loss if the model has several outputs."""
        if self.booster_.num_model_per_iteration() > 1 and (loss := get_loss(self)):
            return compute_d2_score(loss, y, self.predict(X), sample_weight)
        return float(super().score(X, y, sample_weight))


# onnxmltools finds a converter by a model's exact type.
call_after_import(
    "onnxmltools.convert.lightgbm._parse",
    lambda module: module.lightgbm_operator_name_map.update({LGBMRegressor: "LgbmRegressor"}),
)
