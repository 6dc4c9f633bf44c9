"""Kernels on enough rows to use the thread pool."""

import multiprocessing
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from joblib import Parallel, delayed
from threadpoolctl import threadpool_limits

from leafrefit import intercept, refit
from leafrefit.objectives import MAE, Huber, Quantile
from leafrefit.utils import parallel as threads
from leafrefit.utils.parallel import resolve_thread_count
from tests.helpers.samples import Inventory, generate_regression_data

X, y = generate_regression_data(70_000)
WEIGHT = np.random.default_rng(0).random(len(y))
FORK_SCRIPT = """
import multiprocessing, sys, numpy as np, lightgbm, xgboost, leafrefit, threadpoolctl
X = np.random.default_rng(0).random((3000, 3))
y, loss = X.sum(axis=1), leafrefit.objectives.MAE()
data = lightgbm.Dataset if sys.argv[1] == "lightgbm" else xgboost.DMatrix
model = sys.modules[sys.argv[1]].train({"verbosity": 0, "nthread": 2}, data(X, y), 5)
def work(_):
    return leafrefit.refit(model, X, y, loss, n_jobs=1) is not None
work(0)
with multiprocessing.get_context("fork").Pool(1) as pool:
    assert pool.map_async(work, [0]).get(30) == [True]
"""


@pytest.mark.parametrize("loss", [Quantile(0.3), Huber(), Inventory()], ids=repr)
def test_results_are_independent_of_thread_count(engine, loss):
    model = engine.train_native(X, y, 8)

    def refitted(n_jobs):
        return engine.serialize_model(refit(model, X, y, loss, sample_weight=WEIGHT, n_jobs=n_jobs))

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(refitted, [1, 2, 2, -1])) == {refitted(1)}


@pytest.mark.parametrize("loss", [Quantile(0.3), Huber()], ids=repr)
def test_training_on_several_threads_is_exact(engine, loss, monkeypatch):
    monkeypatch.setattr("leafrefit.core.routing._ROWS_PER_THREAD_IN_TRAINING", 1000)
    pool, used = threads._get_thread_pool, []
    monkeypatch.setattr(threads, "_get_thread_pool", lambda: used.append(True) or pool())
    model = engine.train(X, y, loss, 8, WEIGHT.astype("f4"), nthread=2, num_threads=2)
    assert used or threads.resolve_thread_count(-1) == 1
    again = refit(model, X, y, loss, sample_weight=WEIGHT.astype("f4"), decay=0, n_jobs=1)
    np.testing.assert_allclose(engine.predict(again, X), engine.predict(model, X), atol=1e-5)


def test_refit_in_joblib_workers_matches_serial_refit(engine):
    model = engine.train_native(X, y, 3)
    results = Parallel(2)(delayed(refit)(model, X, y, MAE(), n_jobs=2) for _ in range(2))
    expected = engine.predict(refit(model, X, y, MAE()), X[:99])
    for result in results:
        np.testing.assert_array_equal(engine.predict(result, X[:99]), expected)


def compute_intercept_on_thread_pool():
    """Return the median of y, and assert that this process has a thread of leafrefit's pool."""
    with threadpool_limits(2, user_api="openmp"):
        median = intercept(y, MAE())
    assert any(thread.name.startswith("leafrefit") for thread in threading.enumerate())
    return median


@pytest.mark.skipif(os.process_cpu_count() < 2, reason="the thread pool needs two cores")
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_thread_pool_works_after_fork():
    # The child inherits the parent's pool object, but none of its threads.
    expected = compute_intercept_on_thread_pool()
    assert expected == np.median(y)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(compute_intercept_on_thread_pool).get(60) == expected


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_one_job_is_safe_in_forked_pool(engine):
    command = [sys.executable, "-c", FORK_SCRIPT, engine.name]
    subprocess.run(command, env=os.environ | {"OMP_NUM_THREADS": "2"}, check=True)


def test_threadpoolctl_limits_apply():
    for limit in (1, resolve_thread_count(-1)):
        with threadpool_limits(limit):
            assert resolve_thread_count(None) == limit
