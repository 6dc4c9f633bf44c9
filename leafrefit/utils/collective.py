"""All-reduce operations between the workers that hold the partitions of a data set."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]

# Prefix of the error raised on the other workers, which distinguishes it from the original error.
PEER_FAILURE_MESSAGE = "another worker failed"
# Exception note that marks a failure as propagated, so that nested jobs propagate it only once.
_PROPAGATED_NOTE = "All the workers have stopped."


class Collective:
    """All-reduce operations on arrays. This base class implements the single-worker case."""

    worker_count = 1

    def sum(self, values: Array) -> Array:
        """Return the elementwise sum of `values` over the workers."""
        return values

    def max(self, values: Array) -> Array:
        """Return the elementwise maximum of `values` over the workers."""
        return values

    def sum_all(self, values: Array) -> float:
        """Return the sum of all elements of the vector `values` over the workers."""
        local_sum = np.add.reduce(values)
        if self.worker_count == 1:
            return float(local_sum)
        return float(self.sum(np.array([local_sum], np.float64))[0])

    def synchronize_workers(self) -> None:
        """Raise if another worker has failed. Call this before the engine's own all-reduce."""

    def propagate_failures(self) -> AbstractContextManager[None]:
        """Return a context manager for a whole job, so that no worker blocks on a failed one."""
        return nullcontext()


class _XGBoostCollective(Collective):
    """All-reduce through `xgboost.collective`.

    Each operation first reduces a failure flag. A failed worker takes part in that reduction with
    its flag set, so the other workers raise instead of blocking in the operation.
    """

    def __init__(self, module: ModuleType) -> None:
        self._module = module
        self.worker_count = module.get_world_size()

    def sum(self, values: Array) -> Array:
        self.synchronize_workers()
        return np.reshape(self._module.allreduce(values, self._module.Op.SUM), values.shape)

    def max(self, values: Array) -> Array:
        self.synchronize_workers()
        return np.reshape(self._module.allreduce(values, self._module.Op.MAX), values.shape)

    def synchronize_workers(self) -> None:
        if self._reduce_failure_flag(has_failed=False):
            error = ValueError(f"{PEER_FAILURE_MESSAGE} on its rows; its error names the cause")
            error.add_note(_PROPAGATED_NOTE)
            raise error

    @contextmanager
    def propagate_failures(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if _PROPAGATED_NOTE not in getattr(error, "__notes__", ()):
                error.add_note(_PROPAGATED_NOTE)
                self._reduce_failure_flag(has_failed=True)
            raise
        self.synchronize_workers()

    def _reduce_failure_flag(self, has_failed: bool) -> bool:
        """Return whether `has_failed` is true on any worker."""
        flag = np.array([float(has_failed)])
        return bool(self._module.allreduce(flag, self._module.Op.MAX)[0])


LOCAL_COLLECTIVE = Collective()


def get_active_collective() -> Collective:
    """Return this thread's XGBoost collective, or `LOCAL_COLLECTIVE`, without importing XGBoost."""
    module = sys.modules.get("xgboost.collective")
    if module is None or module.get_world_size() <= 1:
        return LOCAL_COLLECTIVE
    return _XGBoostCollective(module)
