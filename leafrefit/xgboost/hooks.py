"""Installs a `BoosterProxy` inside XGBoost's own `train`, `cv` and `XGBModel.fit`."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Protocol

import xgboost
from xgboost.callback import TrainingCallback
from xgboost.sklearn import XGBModel

from ..boosting.drop_in import check_engine_uses, override_attributes
from .booster_proxy import BoosterProxy

check_engine_uses(xgboost, xgboost.Booster.__init__, "copy")
check_engine_uses(xgboost, xgboost.training.CVPack.update, "bst")
check_engine_uses(xgboost, XGBModel.fit, "_create_dmatrix", "get_xgb_params")


class _Fold(Protocol):
    bst: xgboost.Booster


class _PackedBooster(Protocol):
    """The model that `xgboost.cv` passes to callbacks."""

    cvfolds: list[_Fold]


class CallbackChain(TrainingCallback):
    """Runs the caller's callbacks in order. Through 3.0, XGBoost keeps its own in a set."""

    def __init__(self, callbacks: Iterable[TrainingCallback] | None) -> None:
        super().__init__()
        self._callbacks = list({id(callback): callback for callback in callbacks or ()}.values())
        for callback in self._callbacks:
            if not isinstance(callback, TrainingCallback):
                raise TypeError(f"callbacks must be TrainingCallback objects; got {callback!r}")

    def before_training(self, model: object) -> object:
        for callback in self._callbacks:
            returned_model = callback.before_training(model=model)
            if returned_model is not model:
                raise ValueError(
                    "a callback's before_training must return the model that it was given; "
                    f"got {returned_model!r}"
                )
        return model

    def before_iteration(
        self, model: object, epoch: int, evals_log: TrainingCallback.EvalsLog
    ) -> bool:
        return any(
            callback.before_iteration(model, epoch, evals_log) for callback in self._callbacks
        )

    def after_iteration(
        self, model: object, epoch: int, evals_log: TrainingCallback.EvalsLog
    ) -> bool:
        return any(
            callback.after_iteration(model, epoch, evals_log) for callback in self._callbacks
        )

    def after_training(self, model: object) -> object:
        for callback in self._callbacks:
            model = callback.after_training(model=model)
        return model


class TrainHook(CallbackChain):
    """Replaces the Booster of `xgboost.train` with a proxy, and at the end with its model."""

    def __init__(
        self,
        create_proxy: Callable[[], BoosterProxy],
        callbacks: Iterable[TrainingCallback] | None,
    ) -> None:
        super().__init__(callbacks)
        self._create_proxy = create_proxy

    def before_training(self, model: object) -> object:
        self._proxy = self._create_proxy()
        return super().before_training(self._proxy)

    def after_training(self, model: object) -> object:
        model = super().after_training(self._proxy.loop.create_verified_booster())
        # XGBoost then reloads the model, which can involve every worker.
        self._proxy.loop.updater.targets.collective.synchronize_workers()
        return model


class CVHook(CallbackChain):
    """Replaces each fold's Booster in `xgboost.cv` with a proxy, and at the end with its model."""

    def __init__(
        self, proxies: Sequence[BoosterProxy], callbacks: Iterable[TrainingCallback] | None
    ) -> None:
        super().__init__(callbacks)
        self._proxies = proxies

    def before_training(self, model: _PackedBooster) -> object:  # type: ignore[override]
        for fold, proxy in zip(model.cvfolds, self._proxies, strict=True):
            fold.bst = proxy
        return super().before_training(model)

    def after_training(self, model: _PackedBooster) -> object:  # type: ignore[override]
        for fold, proxy in zip(model.cvfolds, self._proxies, strict=True):
            fold.bst = proxy.loop.create_verified_booster()
        return super().after_training(model)


@contextmanager
def capture_dmatrices(wrapper: XGBModel, keep_values: bool) -> Iterator[list[xgboost.DMatrix]]:
    """Yield a list that receives each matrix that `wrapper.fit` creates, the training set first.

    With `keep_values` each is a DMatrix, because a QuantileDMatrix keeps only bins.
    """
    create_native_dmatrix = wrapper._create_dmatrix
    dmatrices: list[xgboost.DMatrix] = []

    def create_dmatrix(ref: xgboost.DMatrix | None, **options: Any) -> xgboost.DMatrix:
        if keep_values:
            dmatrix = xgboost.DMatrix(**options, nthread=wrapper.n_jobs)
        else:
            dmatrix = create_native_dmatrix(ref=ref, **options)
        dmatrices.append(dmatrix)
        return dmatrix

    with override_attributes(wrapper, _create_dmatrix=create_dmatrix):
        yield dmatrices
