"""Against one machine, on a real cluster of worker processes, with rows sorted by y."""

import os

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pytest
import xgboost
from distributed import Client, LocalCluster, get_worker
from xgboost.collective import CommunicatorContext
from xgboost.tracker import RabitTracker

import leafrefit
from leafrefit.objectives import MAE, MAPE, Huber, Newsvendor, Quantile
from tests.helpers.engines import XGB
from tests.helpers.samples import (
    Inventory,
    UserNewsvendor,
    generate_costs,
    generate_regression_data,
    generate_store_sales,
    generate_table,
)

X, y = generate_regression_data(3000)
X, y = X[np.argsort(y)], np.sort(y)
X_test, y_test = generate_regression_data(3000, 1)
WEIGHT = np.random.default_rng(0).integers(0, 4, 3000).astype(float)

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("dask")]


def start_cluster(workers):
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    return LocalCluster(n_workers=workers, processes=True, silence_logs=50, **options)


@pytest.fixture(scope="module")
def client():
    with start_cluster(3) as cluster, Client(cluster, set_as_default=False) as client:
        yield client


def scatter_blocks(client, values, cuts=(1000, 1000, 1900), owners=(0, 2, 1, 1)):
    """Low rows on one worker, high rows on another, and only an empty block on the third."""
    addresses = sorted(client.nthreads())
    blocks = [
        da.from_delayed(client.scatter(b, workers=addresses[o], hash=False), b.shape, b.dtype)
        for b, o in zip(np.split(values, cuts), owners, strict=True)
    ]
    return da.concatenate(blocks)


@pytest.mark.parametrize(
    ("loss", "decay"),
    [(MAE(), 0), (Quantile([0.1, 0.99]), "auto"), (Huber(), 0), (MAPE(1), 0.5), (Inventory(), 0)],
    ids=repr,
)
def test_distributed_refit_matches_local_refit(client, engine, loss, decay):
    model = engine.train_native(X, y, 2)
    weight = None if isinstance(loss, MAE) else WEIGHT
    local = leafrefit.refit(model, X, y, loss, sample_weight=weight, decay=decay)
    distributed = leafrefit.dask.refit(
        client,
        model,
        scatter_blocks(client, X),
        scatter_blocks(client, y),
        loss,
        decay=decay,
        sample_weight=None if weight is None else scatter_blocks(client, weight),
    )
    np.testing.assert_allclose(engine.predict(distributed, X), engine.predict(local, X), atol=1e-6)


@pytest.mark.parametrize("loss", [MAE(), Quantile(0.9), Huber(), Inventory()], ids=repr)
def test_distributed_training_is_exact_and_matches_local_loss(client, loss):
    valid = da.from_array(X_test, (1500, -1)), da.from_array(y_test, 1500)
    result = leafrefit.dask.train(
        client,
        XGB.create_params(rate=0.2, min_rows=20),
        scatter_blocks(client, X),
        scatter_blocks(client, y),
        60,
        obj=loss,
        evals=[(*valid, "valid")],
        verbose_eval=False,
    )
    model, (curve,) = result["booster"], result["history"]["valid"].values()
    local = XGB.train(X, y, loss, 60, rate=0.2, min_rows=20)
    scores = [loss.metric(y_test, XGB.predict(m, X_test)) for m in (model, local)]
    print(f"over one machine: {scores[0] / scores[1]:.4f}")
    assert curve[-1] == pytest.approx(scores[0], rel=1e-5)
    assert scores[0] < 1.015 * scores[1]
    again = leafrefit.refit(model, X, y, loss, decay=0)
    np.testing.assert_allclose(XGB.predict(again, X), XGB.predict(model, X), atol=1e-5)


def test_partitions_with_their_own_categories(client, engine):
    frame, target = generate_table(900, names=("a", "b", "c", "d"))
    frame = frame.assign(y=target).sort_values("region", ignore_index=True)
    own = [frame[i : i + 300] for i in (0, 300, 600)]
    own = [part.assign(region=part.region.cat.remove_unused_categories()) for part in own]
    parts = dd.from_delayed([dask.delayed(part) for part in own], own[0][:0], verify_meta=False)
    rows, distributed = (frame.drop(columns="y"), frame.y), (parts.drop(columns="y"), parts.y)
    model = engine.train_native(*rows, 3)
    if engine is XGB:
        model = leafrefit.dask.train(client, XGB.create_params(), *distributed, 3, obj=MAE())[
            "booster"
        ]
    refitted = leafrefit.dask.refit(client, model, *distributed, MAE(), decay=0)
    local = leafrefit.refit(model, *rows, MAE(), decay=0)
    for other in (local, model) if engine is XGB else (local,):
        np.testing.assert_allclose(
            *(engine.predict(m, rows[0]) for m in (refitted, other)), atol=1e-6
        )


class FailsOnHighRows(Inventory):
    def gradient(self, y, prediction):
        return np.where(y > 5, np.nan, super().gradient(y, prediction))


def test_invalid_input_on_one_worker_raises(client):
    bad, features = scatter_blocks(client, np.append(y[:-1], np.nan)), scatter_blocks(client, X)
    with pytest.raises(ValueError, match="y contains NaN"):
        leafrefit.dask.refit(client, XGB.train_native(X, y, 2), features, bad, MAE())
    with pytest.raises(ValueError, match="y contains NaN"):
        leafrefit.dask.train(client, {}, features, bad, obj=MAE())
    with pytest.raises(ValueError, match="not finite"):
        leafrefit.dask.train(client, {}, features, scatter_blocks(client, y), obj=FailsOnHighRows())
    with pytest.raises(ValueError, match="2999 rows"):
        leafrefit.dask.refit(client, XGB.train_native(X, y, 2), features, bad[1:], MAE())


class ExitsOnHighRows(Inventory):
    def gradient(self, y, prediction):
        if get_worker() and y.max() > 5:
            os._exit(1)
        return super().gradient(y, prediction)


@pytest.mark.parametrize("work", ["refit", "train"])
def test_worker_exit_raises(work):
    with start_cluster(2) as cluster, Client(cluster, set_as_default=False) as client:
        rows = [scatter_blocks(client, values, (1500,), (0, 1)) for values in (X, y)]
        calls = {
            "refit": lambda: leafrefit.dask.refit(
                client, XGB.train_native(X, y, 2), *rows, ExitsOnHighRows()
            ),
            "train": lambda: leafrefit.dask.train(client, {}, *rows, obj=ExitsOnHighRows()),
        }
        with pytest.raises(RuntimeError, match="died"):
            calls[work]()


def train_in_collective(arguments, rows, trainer):
    with CommunicatorContext(**arguments):
        return trainer(X[rows], y[rows], loss=Quantile(0.8), rounds=40, rate=0.2, min_rows=20)


@pytest.mark.parametrize("trainer", [XGB.train, XGB.train_native], ids=["train", "stock"])
def test_inside_users_own_collective(client, trainer):
    tracker = RabitTracker(n_workers=3, host_ip="127.0.0.1")
    tracker.start()
    row_slices = slice(0, 900), slice(900, 3000), slice(0, 0)
    tasks = [
        client.submit(train_in_collective, tracker.worker_args(), rows, trainer, workers=[address])
        for address, rows in zip(client.nthreads(), row_slices, strict=True)
    ]
    models = client.gather(tasks)
    tracker.wait_for()
    local = trainer(X, y, loss=Quantile(0.8), rounds=40, rate=0.2, min_rows=20)
    scores = [Quantile(0.8).metric(y_test, XGB.predict(m, X_test)) for m in (*models, local)]
    assert scores[0] == scores[1] == scores[2] < 1.03 * scores[3]


def train_with_fault(arguments, rows, fault):
    class Stop(xgboost.callback.TrainingCallback):
        def after_iteration(self, model, epoch, log):
            if fault == "callback" and epoch == 1:
                raise ValueError("my callback")

    def score(prediction, data):
        if fault == "metric":
            raise ValueError("my metric")
        return "mine", 0.0

    with CommunicatorContext(**arguments):
        data = xgboost.DMatrix(X[rows], y[rows])
        options = {"evals": [(data, "a"), (data, "b")], "callbacks": [Stop()], "verbose_eval": 0}
        params = {"objective": MAE(), "eval_metric": "rmse"}
        try:
            leafrefit.xgboost.train(params, data, 4, custom_metric=score, **options)
        except ValueError as error:
            return str(error)


@pytest.mark.parametrize("fault", ["callback", "metric"])
def test_failure_anywhere_stops_whole_collective(client, fault):
    tracker = RabitTracker(n_workers=2, host_ip="127.0.0.1")
    tracker.start()
    jobs = zip(client.nthreads(), [(slice(900), fault), (slice(900, None), None)], strict=False)
    tasks = [
        client.submit(train_with_fault, tracker.worker_args(), *job, workers=[address])
        for address, job in jobs
    ]
    assert tasks[0].result(60) == f"my {fault}"
    assert "another worker failed" in tasks[1].result(60)
    tracker.wait_for()


@pytest.mark.parametrize("loss", [Newsvendor(), Newsvendor(link="log"), UserNewsvendor(link="log")])
def test_loss_data_and_log_link(client, loss):
    target, own = np.maximum(y + 1, 0).astype("f4"), generate_costs(3000)
    columns = {name: scatter_blocks(client, own[name].to_numpy()) for name in own}
    rows = scatter_blocks(client, X), scatter_blocks(client, target)
    options = {"loss_data": columns, "evals": [(*rows, None, None, columns, "own")]}
    params = XGB.create_params(objective=loss, rate=0.5, min_rows=50)
    result = leafrefit.dask.train(client, params, *rows, 4, grow_fraction=0.5, **options)
    model, frame = result["booster"], dd.from_pandas(own, npartitions=2)
    cost = loss.metric(target, model.inplace_predict(X), loss_data=own)
    assert result["history"]["own"].popitem()[1][-1] == pytest.approx(cost, rel=1e-5)
    halves = da.from_array(X, (1500, -1)), da.from_array(target, 1500)
    for again in (
        leafrefit.refit(model, X, target, loss, loss_data=own, decay=0),
        leafrefit.dask.refit(client, model, *halves, loss, loss_data=frame, decay=0),
    ):
        np.testing.assert_allclose(again.inplace_predict(X), model.inplace_predict(X), atol=1e-4)


@pytest.mark.parametrize("present", [[9], range(10)], ids=["one store", "few rows"])
def test_distributed_auto_decay_matches_local_refit(client, engine, present):
    model = engine.train(*generate_store_sales(), MAE(), 60, depth=5)
    X_new, y_new = generate_store_sales(1500, 1, growth=1.2)
    X_new, y_new = (values[np.isin(X_new[:, 0], present)] for values in (X_new, y_new))
    parts = [scatter_blocks(client, values, cuts=(50, 50, 100)) for values in (X_new, y_new)]
    X_all = generate_store_sales(500, 2)[0]
    # One store's rows change the model only with extrapolate=True.
    for extrapolate in (False, True) if len(present) == 1 else (False,):
        distributed = leafrefit.dask.refit(client, model, *parts, MAE(), extrapolate=extrapolate)
        local = leafrefit.refit(model, X_new, y_new, MAE(), extrapolate=extrapolate)
        expected = engine.predict(local, X_all)
        np.testing.assert_allclose(engine.predict(distributed, X_all), expected, rtol=1e-5)
    assert expected.mean() > 1.1 * engine.predict(model, X_all).mean()
