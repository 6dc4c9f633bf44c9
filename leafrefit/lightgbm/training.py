"""The drop-in replacements for `lightgbm.train` and `lightgbm.cv`."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, Literal

import lightgbm
import numpy as np
from lightgbm.callback import CallbackEnv

from ..boosting.drop_in import FoldLossData, ReportedParams, delegate_to_native
from . import compat, data
from .booster_proxy import BoosterProxy, CustomMetric
from .hooks import (
    BeforeTraining,
    get_placeholder_params,
    install_fold_proxies,
    install_proxy,
    replace_state,
    share_dataset,
)
from .params import has_exact_objective, normalize_params, select_engine_params
from .trainer import InitModel, LightGBMTrainer

type Callback = Callable[[CallbackEnv], object]
type FeatureNames = list[str] | Literal["auto"]
type CategoricalFeatures = list[str] | list[int] | Literal["auto"]
# The training set, validation set and parameters of one fold, as `fpreproc` returns them.
type Fold = tuple[lightgbm.Dataset, lightgbm.Dataset, dict[str, object]]


@delegate_to_native(lightgbm, has_exact_objective)
def train(
    params: dict[str, Any],
    train_set: lightgbm.Dataset,
    num_boost_round: int = 100,
    valid_sets: lightgbm.Dataset | list[lightgbm.Dataset] | None = None,
    valid_names: list[str] | str | None = None,
    feval: CustomMetric | list[CustomMetric] | None = None,
    init_model: InitModel | None = None,
    keep_training_booster: bool = False,
    callbacks: list[Callback] | None = None,
    *,
    feature_name: FeatureNames = "auto",
    categorical_feature: CategoricalFeatures = "auto",
    grow_fraction: float = 1.0,
    loss_data: object = None,
) -> lightgbm.Booster:
    """Train as `lightgbm.train` does, with leaves set to the minimiser of the loss.

    Parameters
    ----------
    params : dict
        LightGBM's parameters. `objective` is a `Loss`, or "l1", "quantile", "huber" or "mape".
        Under any other objective, LightGBM trains by itself.
    train_set, num_boost_round, valid_sets, valid_names, feval, init_model
        As in LightGBM. A Dataset that is already built needs `free_raw_data=False`.
    keep_training_booster, callbacks, feature_name, categorical_feature
        As in LightGBM.
    grow_fraction : float, default 1
        Each tree is grown on a rotating subsample with this fraction of the rows, from 1/64 to
        1. Its leaves are solved on all the rows.
    loss_data : table or mapping, optional
        The columns that the loss reads, or `{train_set: table, valid: table}` with `valid_sets`.

    Returns
    -------
    lightgbm.Booster
    """
    if isinstance(valid_sets, lightgbm.Dataset):
        valid_sets = [valid_sets]
    valid_sets = list(valid_sets or [])
    if isinstance(valid_names, str):
        valid_names = [valid_names]
    _check_dataset(train_set, "train_set")
    for index, dataset in enumerate(valid_sets):
        _check_dataset(dataset, f"valid_sets[{index}]")
    normalized_params = normalize_params(params)
    round_count = int(normalized_params.get("num_iterations", num_boost_round))
    if round_count <= 0:
        raise ValueError(
            "num_boost_round or num_iterations, the number of boosting rounds, must be positive; "
            f"got {round_count}"
        )
    normalized_params["num_iterations"] = round_count
    _set_feature_options(train_set, feature_name, categorical_feature)
    # Experiment trackers read the data from the views, so these are created before it is converted.
    views = {dataset: compat.DatasetView(dataset) for dataset in [train_set, *valid_sets]}

    trainer = LightGBMTrainer(normalized_params, train_set, init_model)
    proxy = BoosterProxy(trainer, round_count, grow_fraction, loss_data)
    proxy.add_valid_sets(valid_sets, valid_names)
    if isinstance(init_model, lightgbm.LGBMModel):
        init_model = init_model.booster_
    cleanup = ExitStack()

    def replace_placeholder(env: CallbackEnv) -> None:
        install_proxy(env, proxy)
        cleanup.close()

    with cleanup:
        share_dataset(train_set, views.values(), cleanup)
        booster = lightgbm.train(
            ReportedParams(params, get_placeholder_params(normalized_params)),
            views[train_set],
            num_boost_round,
            valid_sets=[views[dataset] for dataset in valid_sets],
            valid_names=valid_names,
            feval=feval,
            init_model=init_model,
            keep_training_booster=keep_training_booster,
            callbacks=[BeforeTraining(replace_placeholder), *(callbacks or [])],
        )
    if keep_training_booster:
        proxy.best_score = booster.best_score
        replace_state(booster, BoosterProxy, proxy)
    return booster


def _check_dataset(dataset: object, name: str) -> None:
    if not isinstance(dataset, lightgbm.Dataset):
        raise TypeError(f"{name} must be a lightgbm.Dataset; got {type(dataset).__name__}")


def _set_feature_options(
    train_set: lightgbm.Dataset,
    feature_name: FeatureNames,
    categorical_feature: CategoricalFeatures,
) -> None:
    if not isinstance(feature_name, str):
        train_set.set_feature_name(feature_name)
    if not isinstance(categorical_feature, str):
        train_set.set_categorical_feature(categorical_feature)


@delegate_to_native(lightgbm, has_exact_objective)
def cv(
    params: dict[str, Any],
    train_set: lightgbm.Dataset,
    num_boost_round: int = 100,
    folds: Any = None,
    nfold: int = 5,
    stratified: bool = True,
    shuffle: bool = True,
    metrics: str | list[str] | None = None,
    feval: CustomMetric | list[CustomMetric] | None = None,
    init_model: InitModel | None = None,
    fpreproc: Callable[..., Fold] | None = None,
    seed: int = 0,
    callbacks: list[Callback] | None = None,
    eval_train_metric: bool = False,
    return_cvbooster: bool = False,
    *,
    feature_name: FeatureNames = "auto",
    categorical_feature: CategoricalFeatures = "auto",
    grow_fraction: float = 1.0,
    loss_data: object = None,
) -> dict[str, Any]:
    """Cross-validate as `lightgbm.cv` does, with each fold trained as by `train`.

    Parameters
    ----------
    params, train_set, grow_fraction
        As for `train`.
    loss_data : table or mapping, optional
        The columns that the loss reads, with a row for each of `train_set`'s.
    stratified : bool, default True
        As in LightGBM. It is ignored where LightGBM would fail, as on a continuous target.
    num_boost_round, folds, nfold, shuffle, metrics, feval, init_model, fpreproc, seed
        As in LightGBM.
    callbacks, eval_train_metric, return_cvbooster, feature_name, categorical_feature
        As in LightGBM.

    Returns
    -------
    dict
        Each metric's mean and standard deviation over the folds, by round.
    """
    _check_dataset(train_set, "train_set")
    if metrics is not None:
        params = params | {"metric": metrics}
    normalized_params = normalize_params(params)
    round_count = int(normalized_params.get("num_iterations", num_boost_round))
    _set_feature_options(train_set, feature_name, categorical_feature)
    # This validates the parameters, and constructs the Dataset without freeing its values.
    LightGBMTrainer(normalized_params, train_set, init_model)
    data.get_raw_values(train_set)  # Raises if they were freed earlier.
    fold_data = FoldLossData(loss_data, train_set, train_set.num_data())
    proxies: list[BoosterProxy] = []
    cleanup = ExitStack()

    def prepare_fold(fold_train: lightgbm.Dataset, fold_valid: lightgbm.Dataset, _: object) -> Fold:
        """Create the fold's proxy, and return the inputs of LightGBM's placeholder Booster."""
        row_indices = [np.asarray(fold.used_indices) for fold in (fold_train, fold_valid)]
        fold_params = normalized_params
        if fpreproc is not None:
            fold_train, fold_valid, fold_params = fpreproc(fold_train, fold_valid, dict(params))
        trainer = LightGBMTrainer(fold_params, fold_train, init_model)
        loss_data_by_dataset = fold_data.split_by_dataset(
            trainer.settings.loss, (fold_train, fold_valid), row_indices
        )
        proxy = BoosterProxy(trainer, round_count, grow_fraction, loss_data_by_dataset)
        if eval_train_metric:
            proxy.add_valid(fold_train, "train")
        proxy.add_valid(fold_valid, "valid")
        proxies.append(proxy)
        view = compat.DatasetView(fold_train)
        share_dataset(fold_train, [view], cleanup)
        return view, view, get_placeholder_params(normalized_params)

    def replace_placeholders(env: CallbackEnv) -> None:
        install_fold_proxies(env, proxies)
        cleanup.close()

    with compat.override_dataset_params(train_set, {}), cleanup:
        results = lightgbm.cv(
            select_engine_params(normalized_params) | {"monotone_constraints": []},
            train_set,
            round_count,
            folds=folds,
            nfold=nfold,
            stratified=stratified and _can_stratify(train_set, nfold),
            shuffle=shuffle,
            feval=feval,
            fpreproc=prepare_fold,
            seed=seed,
            callbacks=[BeforeTraining(replace_placeholders), *(callbacks or [])],
            eval_train_metric=eval_train_metric,
            return_cvbooster=return_cvbooster,
        )
    proxies[0].loop.create_verified_booster()  # Raises if LightGBM's predictions differ.
    return results


def _can_stratify(dataset: lightgbm.Dataset, fold_count: int) -> bool:
    """Return whether scikit-learn's `StratifiedKFold` accepts the labels as classes."""
    labels, counts = np.unique(np.asarray(dataset.get_label()), return_counts=True)
    return bool(counts.max() >= fold_count and not (labels % 1).any())
