"""`refit` and `train` for Dask collections."""

from collections.abc import Mapping, Sequence
from typing import Any

from distributed import Client, get_worker
from distributed.comm import get_address_host

from ..objectives import Loss
from ..objectives.registry import as_loss
from ..postprocessing.refit import refit_on_worker
from ..postprocessing.support_overlap import warn_of_withheld_change
from .cluster import DaskCollective, run_on_workers
from .partitions import (
    DaskCollection,
    DaskLossData,
    Partition,
    PartitionedDataset,
    concatenate_partitions,
)


def refit[Model](
    client: Client,
    model: Model,
    X: DaskCollection,
    y: DaskCollection,
    loss: Loss | str | None = None,
    *,
    sample_weight: DaskCollection | None = None,
    base_margin: DaskCollection | None = None,
    loss_data: DaskLossData | None = None,
    learning_rate: float | Sequence[float] | None = None,
    decay: float | str = "auto",
    extrapolate: bool = False,
    monotone_constraints: str | Sequence[int] | Mapping[str, int] | Mapping[int, int] | None = None,
    missing: float | None = None,
    n_jobs: int | None = None,
) -> Model:
    """Refit on Dask collections, with leaves that are exact over all the workers' rows.

    Parameters
    ----------
    client : distributed.Client
    model, loss, learning_rate, decay, extrapolate, monotone_constraints, missing
        As for `leafrefit.refit`.
    X, y, sample_weight, base_margin : Dask array or DataFrame
        All must have the same row partitions.
    loss_data : Dask DataFrame, or mapping of Dask arrays or Series, optional
    n_jobs : int, optional
        By default each worker's thread count.

    Returns
    -------
    object
        A new model of the same type.
    """
    loss = None if loss is None else as_loss(loss)
    dataset = PartitionedDataset.from_collections(
        client, X, y, sample_weight, base_margin, loss_data
    )
    categories = dataset.merge_categories()

    def refit_partitions(
        collective: DaskCollective, partitions: list[Partition]
    ) -> tuple[Model, str | None]:
        worker_data = concatenate_partitions(partitions, categories)
        thread_count = n_jobs or get_worker().state.nthreads
        return refit_on_worker(
            collective,
            model,
            worker_data,
            loss,
            learning_rate,
            decay,
            extrapolate,
            monotone_constraints,
            missing,
            thread_count,
        )

    args_by_address = {
        address: [futures] for address, futures in dataset.futures_by_address.items()
    }
    refitted_model, warning = run_on_workers(client, refit_partitions, args_by_address)
    warn_of_withheld_change(warning)
    return refitted_model


def train(
    client: Client,
    params: dict[str, Any],
    X: DaskCollection,
    y: DaskCollection,
    num_boost_round: int = 10,
    *,
    obj: Loss | None = None,
    sample_weight: DaskCollection | None = None,
    base_margin: DaskCollection | None = None,
    loss_data: DaskLossData | None = None,
    evals: Sequence[tuple[Any, ...]] = (),
    **options: object,
) -> dict[str, Any]:
    """Train XGBoost on Dask collections, with leaves that are exact over all the workers' rows.

    Parameters
    ----------
    client : distributed.Client
    params, num_boost_round, obj
        As for `leafrefit.xgboost.train`.
    X, y, sample_weight, base_margin, loss_data
        As for `leafrefit.dask.refit`.
    evals : sequence of tuple
        Each is `(X, y, name)`. Before the name may come `sample_weight`, `base_margin` and
        `loss_data`, in that order, with None for any that is skipped.
    **options
        Passed to `leafrefit.xgboost.train`, such as `early_stopping_rounds`.

    Returns
    -------
    dict
        "booster" is the model, and "history" holds the metrics of `evals`.
    """
    from .collective import train_on_worker

    _check_evals(evals)
    train_set = PartitionedDataset.from_collections(
        client, X, y, sample_weight, base_margin, loss_data
    )
    eval_sets = [PartitionedDataset.from_collections(client, *entry[:-1]) for entry in evals]
    eval_names = [entry[-1] for entry in evals]
    categories = train_set.merge_categories()
    options |= {"num_boost_round": num_boost_round, "obj": obj}

    def train_on_partitions(
        collective: DaskCollective, *partition_lists: list[Partition]
    ) -> dict[str, object]:
        worker = get_worker()
        worker_datasets = [
            concatenate_partitions(partitions, categories) for partitions in partition_lists
        ]
        worker_params = dict(params)
        if "nthread" not in params and "n_jobs" not in params:
            worker_params["nthread"] = worker.state.nthreads
        host = get_address_host(worker.address)
        return train_on_worker(
            collective, host, worker_params, worker_datasets, eval_names, options
        )

    datasets = [train_set, *eval_sets]
    addresses = sorted({address for dataset in datasets for address in dataset.futures_by_address})
    args_by_address = {
        address: [dataset.get_partitions(address) for dataset in datasets] for address in addresses
    }
    return run_on_workers(client, train_on_partitions, args_by_address)


def _check_evals(evals: Sequence[tuple[object, ...]]) -> None:
    for index, entry in enumerate(evals):
        if not (3 <= len(entry) <= 6 and isinstance(entry[-1], str)):
            type_names = ", ".join(type(item).__name__ for item in entry)
            raise ValueError(
                f"evals[{index}] must be (X, y, name), optionally with sample_weight, base_margin "
                f"and loss_data before the name; got ({type_names})"
            )
