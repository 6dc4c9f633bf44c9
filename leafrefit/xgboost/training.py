"""The drop-in replacements for `xgboost.train` and `xgboost.cv`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import xgboost
from xgboost.callback import TrainingCallback

from ..boosting.drop_in import FoldLossData, ReportedParams, delegate_to_native
from ..objectives import Loss
from ..utils.collective import get_active_collective
from ..utils.validation import Array
from .booster_proxy import BoosterProxy, CustomMetric
from .compat import Config
from .data import check_same_bins
from .hooks import CVHook, TrainHook
from .metadata import has_placeholder_objective, read_metadata
from .models import get_booster
from .params import ParamsLike, has_exact_leaves, normalize_params
from .trainer import ModelSource, XGBoostTrainer, resolve_booster

type CustomObjective = Loss | Callable[[Array, xgboost.DMatrix], tuple[Array, Array]]
type FoldPreprocessor = Callable[
    [xgboost.DMatrix, xgboost.DMatrix, dict[str, object]],
    tuple[xgboost.DMatrix, xgboost.DMatrix, Mapping[str, object]],
]


def _requests_exact_leaves(
    params: ParamsLike | None, obj: object = None, xgb_model: ModelSource | None = None, **_: object
) -> bool:
    """Return whether a call of `train` or `cv` gives or inherits an objective with exact leaves."""
    objective = dict(params or ()).get("objective") if obj is None else obj
    if objective is not None or xgb_model is None:
        return has_exact_leaves(objective)
    booster = resolve_booster(xgb_model)
    # XGBoost would train a placeholder objective silently, whereas `XGBoostTrainer` raises.
    if has_placeholder_objective(read_metadata(booster)):
        return True
    return has_exact_leaves(Config(booster).objective["name"])


@delegate_to_native(xgboost, _requests_exact_leaves)
def train(
    params: ParamsLike,
    dtrain: xgboost.DMatrix,
    num_boost_round: int = 10,
    evals: Sequence[tuple[xgboost.DMatrix, str]] | None = None,
    obj: CustomObjective | None = None,
    *,
    feval: CustomMetric | None = None,
    maximize: bool | None = None,
    early_stopping_rounds: int | None = None,
    evals_result: TrainingCallback.EvalsLog | None = None,
    verbose_eval: bool | int | None = True,
    xgb_model: ModelSource | None = None,
    callbacks: Sequence[TrainingCallback] | None = None,
    custom_metric: CustomMetric | None = None,
    grow_fraction: float = 1.0,
    loss_data: object = None,
) -> xgboost.Booster:
    """Train as `xgboost.train` does, with leaves set to the minimiser of the loss.

    Parameters
    ----------
    params : dict
        XGBoost's parameters. `objective` is a `Loss`, "reg:absoluteerror" or "reg:quantileerror".
        Under any other objective, XGBoost trains by itself.
    obj : Loss, optional
        The loss, if `params` does not give it.
    dtrain, num_boost_round, evals, feval, maximize, early_stopping_rounds, evals_result
        As in XGBoost.
    verbose_eval, xgb_model, callbacks, custom_metric
        As in XGBoost.
    grow_fraction : float, default 1
        Each tree is grown on a rotating subsample of this fraction of the rows, from 1/64 to 1.
        Its leaves are solved on all of the rows.
    loss_data : table or mapping, optional
        The columns that the loss reads, or `{dtrain: table, dvalid: table}` with evaluation sets.

    Returns
    -------
    xgboost.Booster
    """
    evals = list(evals or [])
    eval_matrices = [dmatrix for dmatrix, _ in evals]
    for dmatrix in [dtrain, *eval_matrices]:
        if not isinstance(dmatrix, xgboost.DMatrix):
            raise TypeError(
                "dtrain and evals must be DMatrix or QuantileDMatrix objects; "
                f"got {type(dmatrix).__name__}"
            )
    if feval is not None and custom_metric is not None:
        raise ValueError("expected at most one of custom_metric and feval; got both")

    def create_proxy() -> BoosterProxy:
        trainer = XGBoostTrainer(params, dtrain, obj, xgb_model)
        return BoosterProxy(trainer, eval_matrices, num_boost_round, grow_fraction, loss_data)

    with get_active_collective().propagate_failures():
        for dmatrix in eval_matrices:
            if dmatrix is not dtrain:  # XGBoost's own check follows, but does not name `ref`.
                check_same_bins(dmatrix, dtrain)
        return xgboost.train(
            ReportedParams(dict(params or ()), {}),
            dtrain,
            num_boost_round,
            evals=evals,
            maximize=maximize,
            early_stopping_rounds=early_stopping_rounds,
            evals_result=evals_result,
            verbose_eval=verbose_eval,
            xgb_model=get_booster(xgb_model) if hasattr(xgb_model, "get_booster") else xgb_model,
            callbacks=[TrainHook(create_proxy, callbacks)],
            custom_metric=custom_metric or feval,
        )


class _SliceRecorder:
    """A proxy for a DMatrix that records the row indices of each of its slices."""

    def __init__(self, dmatrix: xgboost.DMatrix) -> None:
        self._dmatrix = dmatrix
        self.indices_by_slice: dict[xgboost.DMatrix, list[int] | Array] = {}

    def __getattr__(self, name: str) -> object:
        return getattr(self._dmatrix, name)

    def slice(self, row_indices: list[int] | Array, **options: bool) -> xgboost.DMatrix:
        sliced = self._dmatrix.slice(row_indices, **options)
        self.indices_by_slice[sliced] = row_indices
        return sliced


@delegate_to_native(xgboost, _requests_exact_leaves)
def cv(
    params: ParamsLike,
    dtrain: xgboost.DMatrix,
    num_boost_round: int = 10,
    nfold: int = 3,
    stratified: bool = False,
    folds: Any = None,
    metrics: Sequence[str] = (),
    obj: CustomObjective | None = None,
    *,
    feval: CustomMetric | None = None,
    maximize: bool | None = None,
    early_stopping_rounds: int | None = None,
    fpreproc: FoldPreprocessor | None = None,
    as_pandas: bool = True,
    verbose_eval: int | bool | None = None,
    show_stdv: bool = True,
    seed: int = 0,
    callbacks: Sequence[TrainingCallback] | None = None,
    shuffle: bool = True,
    custom_metric: CustomMetric | None = None,
    grow_fraction: float = 1.0,
    loss_data: object = None,
) -> Any:
    """Cross-validate as `xgboost.cv` does, with each fold trained as by `train`.

    Parameters
    ----------
    params, obj, grow_fraction
        As for `train`.
    loss_data : table or mapping, optional
        The columns that the loss reads, with a row for each of `dtrain`'s.
    dtrain, num_boost_round, nfold, stratified, folds, metrics, feval, maximize, fpreproc, seed
        As in XGBoost.
    early_stopping_rounds, as_pandas, verbose_eval, show_stdv, callbacks, shuffle, custom_metric
        As in XGBoost.

    Returns
    -------
    pandas.DataFrame or dict
        Each metric's mean and standard deviation over the folds, by round.
    """
    if not isinstance(dtrain, xgboost.DMatrix):
        raise TypeError(f"dtrain must be a DMatrix; got {type(dtrain).__name__}")
    if isinstance(dtrain, xgboost.QuantileDMatrix):
        raise ValueError(
            "dtrain is a QuantileDMatrix, which cannot be divided into folds: pass a DMatrix"
        )
    recorder = _SliceRecorder(dtrain)
    metric_params = {"eval_metric": metrics} if metrics else {}
    fold_data = FoldLossData(loss_data, dtrain, dtrain.num_row())
    proxies: list[BoosterProxy] = []

    def prepare_fold(
        train_set: xgboost.DMatrix, test_set: xgboost.DMatrix, _: object
    ) -> tuple[xgboost.DMatrix, xgboost.DMatrix, dict[str, object]]:
        row_indices = [recorder.indices_by_slice.pop(dmatrix) for dmatrix in (train_set, test_set)]
        fold_params = params
        if fpreproc is not None:
            train_set, test_set, fold_params = fpreproc(train_set, test_set, dict(params))
        data_sets = [train_set, test_set]
        trainer = XGBoostTrainer(normalize_params(fold_params) | metric_params, train_set, obj)
        tables = fold_data.split_by_dataset(trainer.settings.loss, data_sets, row_indices)
        proxies.append(BoosterProxy(trainer, data_sets, num_boost_round, grow_fraction, tables))
        return train_set, test_set, {}

    return xgboost.cv(
        {},
        recorder,
        num_boost_round,
        nfold=nfold,
        stratified=stratified,
        folds=folds if folds is None or hasattr(folds, "split") else list(folds),
        maximize=maximize,
        early_stopping_rounds=early_stopping_rounds,
        fpreproc=prepare_fold,
        as_pandas=as_pandas,
        verbose_eval=verbose_eval,
        show_stdv=show_stdv,
        seed=seed,
        callbacks=[CVHook(proxies, callbacks)],
        shuffle=shuffle,
        custom_metric=custom_metric or feval,
    )
