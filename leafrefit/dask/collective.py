"""Joins the workers of a Dask job in an XGBoost collective, and trains on it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import xgboost
from xgboost.collective import CommunicatorContext
from xgboost.tracker import RabitTracker

from ..core.target_data import TargetData
from ..xgboost import train
from ..xgboost.compat import check_collective_support
from .cluster import DaskCollective
from .partitions import WorkerData


def train_on_worker(
    collective: DaskCollective,
    host: str,
    params: dict[str, Any],
    datasets: list[WorkerData],
    eval_names: list[str],
    options: dict[str, Any],
) -> dict[str, object]:
    """Train on one worker. `datasets` is the training set, then one set per `eval_names` entry."""
    check_collective_support()
    # Validate before XGBoost does, because its errors do not name the invalid parameter.
    for data in datasets:
        TargetData.from_arrays(
            data.X.shape[0], data.y, data.sample_weight, data.base_margin, collective=collective
        )
    dmatrices = [
        xgboost.DMatrix(
            data.X,
            data.y,
            weight=data.sample_weight,
            base_margin=data.base_margin,
            enable_categorical=True,
            nthread=params.get("nthread"),
        )
        for data in datasets
    ]
    dtrain, *eval_dmatrices = dmatrices
    history: dict[str, object] = {}
    options = options | {
        "evals": list(zip(eval_dmatrices, eval_names, strict=True)),
        "evals_result": history,
        "loss_data": {
            dmatrix: data.loss_data or None
            for dmatrix, data in zip(dmatrices, datasets, strict=True)
        },
    }
    with _join_xgboost_collective(collective, host):
        booster = train(params, dtrain, **options)
    return {"booster": booster, "history": history}


@contextmanager
def _join_xgboost_collective(collective: DaskCollective, host: str) -> Iterator[None]:
    """Start a tracker on rank 0 and connect every worker to it. One worker needs no tracker."""
    if collective.worker_count == 1:
        yield
        return
    # Barrier: the tracker starts only after every worker has built its matrices.
    collective.broadcast_value(None)
    tracker = None
    tracker_args = {}
    if collective.rank == 0:
        tracker = RabitTracker(n_workers=collective.worker_count, host_ip=host, sortby="task")
        tracker.start()
        tracker_args = tracker.worker_args()
    tracker_args = collective.broadcast_value(tracker_args)
    with ExitStack() as stack:
        task_id = f"{collective.rank:06}"
        stack.enter_context(CommunicatorContext(**tracker_args, dmlc_task_id=task_id))
        try:
            yield
        except Exception:
            # Rank 0 may have stopped the tracker. A failed shutdown must not hide this error.
            with suppress(xgboost.core.XGBoostError):
                stack.close()
            raise
    if tracker is not None:
        tracker.wait_for()
