"""Runs one task per worker synchronously, with the client as the coordinator of all-reduces."""

import pickle
import uuid
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import reduce
from typing import Any, Literal, NamedTuple

import numpy as np
from distributed import Client, Lock, Queue, get_client
from distributed import Future as DaskFuture

from ..utils.collective import PEER_FAILURE_MESSAGE, Collective
from ..utils.validation import Array

type Operation = Literal["sum", "max", "broadcast", "done"]

# Seconds between worker liveness checks, which bounds the delay before a failure is reported.
_POLL_INTERVAL = 0.25
# Queue item that unblocks a reader after a failure. No pickle is empty, so it is unambiguous.
_ABORT_SIGNAL = b""


class _Request(NamedTuple):
    """A message from a worker to the coordinator."""

    rank: int
    operation: Operation
    value: Any


class DaskCollective(Collective):
    """All-reduce and broadcast through a worker's queues to and from the coordinator."""

    def __init__(self, job_name: str, rank: int, worker_count: int) -> None:
        self.rank = rank
        self.worker_count = worker_count
        client = get_client()
        self._request_queue = Queue(job_name, client)
        self._reply_queue = _open_reply_queue(client, job_name, rank)

    def sum(self, values: Array) -> Array:
        return np.asarray(self._exchange_value("sum", values))

    def max(self, values: Array) -> Array:
        return np.asarray(self._exchange_value("max", values))

    def broadcast_value[Value](self, value: Value) -> Value:
        """Return the `value` of rank 0, once every worker has called this method."""
        return self._exchange_value("broadcast", value)

    def send_request(self, operation: Operation, value: object) -> None:
        """Send a request to the coordinator, without waiting for a reply."""
        self._request_queue.put(pickle.dumps(_Request(self.rank, operation, value)))

    def _exchange_value[Value](self, operation: Operation, value: Value) -> Value:
        self.send_request(operation, value)
        reply = self._reply_queue.get()
        if reply == _ABORT_SIGNAL:
            raise RuntimeError(f"stopped, because {PEER_FAILURE_MESSAGE}")
        result: Value = pickle.loads(reply)
        return result


def run_on_workers[Result](
    client: Client, function: Callable[..., Result], args_by_address: Mapping[str, Sequence[object]]
) -> Result:
    """Call `function(collective, *args)` on each worker, and return the result of rank 0."""
    job_name = f"leafrefit-{uuid.uuid4().hex}"
    addresses = list(args_by_address)
    worker_count = len(addresses)
    # Without the lock, two jobs that each occupied some of the workers would deadlock.
    with client.as_current(), Lock("leafrefit"):
        request_queue = Queue(job_name, client)
        reply_queues = [_open_reply_queue(client, job_name, rank) for rank in range(worker_count)]
        tasks = []
        for rank, (address, args) in enumerate(args_by_address.items()):
            task_args = (function, job_name, rank, worker_count, *args)
            tasks.append(client.submit(_run_task, *task_args, workers=[address], pure=False))
        # The scheduler logs a queue's timeout as an error, so a thread reads with no timeout.
        reader = ThreadPoolExecutor(1)
        try:
            while True:
                requests = [
                    _receive_request(client, reader.submit(request_queue.get), tasks, addresses)
                    for _ in tasks
                ]
                (operation,) = {request.operation for request in requests}
                if operation == "done":
                    result: Result = tasks[0].result()
                    return result
                reply = pickle.dumps(_reduce_requests(operation, requests))
                for queue in reply_queues:
                    queue.put(reply)
        except BaseException:
            for queue in [request_queue, *reply_queues]:
                queue.put(_ABORT_SIGNAL)
            client.cancel(tasks)
            raise
        finally:
            reader.shutdown()
            for queue in [request_queue, *reply_queues]:
                queue.close()


def _open_reply_queue(client: Client, job_name: str, rank: int) -> Queue:
    return Queue(f"{job_name}-{rank}", client)


def _run_task[Result](
    function: Callable[..., Result], job_name: str, rank: int, worker_count: int, *args: object
) -> Result | None:
    collective = DaskCollective(job_name, rank, worker_count)
    result = function(collective, *args)
    collective.send_request("done", None)
    return result if rank == 0 else None


def _reduce_requests(operation: Operation, requests: list[_Request]) -> object:
    """Reduce the values in rank order, so that floating-point sums are reproducible."""
    values = [request.value for request in sorted(requests, key=lambda request: request.rank)]
    if operation == "broadcast":
        return values[0]
    return reduce(np.add if operation == "sum" else np.maximum, values)


def _receive_request(
    client: Client, pending_read: Future[bytes], tasks: list[DaskFuture], addresses: list[str]
) -> _Request:
    """Wait for `pending_read`, and raise if a worker exits or a task fails in the meantime."""
    while True:
        try:
            request: _Request = pickle.loads(pending_read.result(_POLL_INTERVAL))
            return request
        except TimeoutError:
            pass
        _check_workers(client, tasks, addresses)


def _check_workers(client: Client, tasks: list[DaskFuture], addresses: list[str]) -> None:
    lost_addresses = set(addresses) - set(client.nthreads())
    if lost_addresses:
        raise RuntimeError(f"worker {min(lost_addresses)} died, and its partitions were lost")
    errors = [task.exception() for task in tasks if task.status in ("error", "cancelled", "lost")]
    # A propagated error can arrive before the original one, which names the cause.
    original_errors = [error for error in errors if PEER_FAILURE_MESSAGE not in str(error)]
    if original_errors or len(errors) == len(tasks):
        raise (original_errors or errors)[0]
