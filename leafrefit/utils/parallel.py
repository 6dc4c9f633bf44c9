"""Runs kernels on a range of rows per thread.

Kernels release the GIL and share a plain thread pool. Unlike numba's own parallel loops, that is
safe from several Python threads and after a fork, adds no second OpenMP runtime, and compiles fast.
"""

import os
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from numbers import Integral

import numba
from threadpoolctl import ThreadpoolController

# Rows per block. Ranges start at multiples of it, so per-block sums ignore the thread count.
BLOCK_SIZE = 8192
# Minimum rows per thread. Below it, dispatching a task costs more time than it saves.
_MIN_ROWS_PER_THREAD = 4 * BLOCK_SIZE


def resolve_thread_count(n_jobs: int | None) -> int:
    """Return the thread count for `n_jobs`.

    None and 0 use OpenMP's limit, as the engines do. -1 is all cores, and -2 is all but one.
    """
    if n_jobs is not None and not isinstance(n_jobs, Integral):
        raise ValueError(f"n_jobs must be an integer or None; got {n_jobs!r}")
    core_count = int(numba.config.NUMBA_DEFAULT_NUM_THREADS)
    if not n_jobs:
        runtimes = _get_openmp_controller().lib_controllers
        n_jobs = min((runtime.num_threads for runtime in runtimes), default=core_count)
    if n_jobs > 0:
        return min(int(n_jobs), core_count)
    return max(1, core_count + 1 + int(n_jobs))


@contextmanager
def limit_engine_threads(n_jobs: int | None) -> Iterator[None]:
    """Limit OpenMP threads for engine calls that take no thread count and can hang after a fork."""
    with _get_openmp_controller().limit(limits=resolve_thread_count(n_jobs)):
        yield


def _get_openmp_controller() -> ThreadpoolController:
    return _create_openmp_controller("xgboost" in sys.modules, "lightgbm" in sys.modules)


@cache
def _create_openmp_controller(*is_engine_imported: bool) -> ThreadpoolController:
    """Scan the loaded libraries. That takes milliseconds, so it is cached per set of engines."""
    return ThreadpoolController().select(user_api="openmp")


@cache
def _get_thread_pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(resolve_thread_count(-1), thread_name_prefix="leafrefit")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_get_thread_pool.cache_clear)


def _count_tasks(row_count: int, thread_count: int) -> int:
    return min(thread_count, row_count // _MIN_ROWS_PER_THREAD)


def is_single_task(row_count: int, thread_count: int) -> bool:
    """Return whether `map_row_ranges` would process all rows on the calling thread."""
    return _count_tasks(row_count, thread_count) <= 1


def map_row_ranges[Result](
    function: Callable[..., Result], row_count: int, thread_count: int, *args: object
) -> list[Result]:
    """Call `function(start, stop, *args)` on consecutive ranges that cover `row_count` rows."""
    return map_ranges(function, row_count, _count_tasks(row_count, thread_count), BLOCK_SIZE, *args)


def map_ranges[Result](
    function: Callable[..., Result], size: int, task_count: int, block_size: int, *args: object
) -> list[Result]:
    """Call `function(start, stop, *args)` on up to `task_count` ranges of whole blocks."""
    if task_count <= 1:
        return [function(0, size, *args)]
    blocks_per_task = -(-size // (task_count * block_size))  # Ceiling division.
    range_size = blocks_per_task * block_size
    futures = [
        _get_thread_pool().submit(function, start, min(start + range_size, size), *args)
        for start in range(range_size, size, range_size)
    ]
    first_result = function(0, min(range_size, size), *args)
    return [first_result, *(future.result() for future in futures)]
