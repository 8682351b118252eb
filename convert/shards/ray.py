"""One Ray task for each shard. Ray does the scheduling, and repeats a task whose worker or node dies."""

import os
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from typing import Any

from convert.shards import journal
from convert.shards.task import OutgrownError, Receipt, ShardTask, write_shard
from readers.errors import DatasetError, MissingError, StorageError
from readers.extras import require

RETRIES = 3


@contextmanager
def connected() -> Iterator[Any]:
    """Use the caller's Ray if it has one; otherwise join RAY_ADDRESS, or start a local Ray for this conversion."""
    ray = require("ray", "ray")
    if ray.is_initialized():
        yield ray
        return
    local = {} if os.environ.get("RAY_ADDRESS") else {"address": "local", "include_dashboard": False}
    try:
        ray.init(logging_level="ERROR", **local)
    except (ConnectionError, RuntimeError, ValueError) as error:
        raise StorageError(f"cannot start or reach Ray: {error}") from None
    try:
        yield ray
    finally:
        ray.shutdown()


def _run_task(task: ShardTask, intent: journal.Intent | None) -> Receipt:
    node = require("ray", "ray").util.get_node_ip_address()
    if journal.read_intent(task.destination) != intent:
        raise DatasetError(
            f"{task.destination.root}: the Ray node at {node} does not see this destination. "
            "Use a folder that every node mounts at the same path, or an s3:// URL."
        )
    try:
        return write_shard(task, lambda _: None)
    except MissingError as error:
        raise DatasetError(
            f"{error} (on the Ray node at {node}). The source and --scratch must be at the same path on every node."
        ) from None


def run(tasks: Iterator[ShardTask], most: int | None, advance: Callable[[int], None]) -> Generator[Receipt, None, None]:
    with connected() as ray:
        remote = ray.remote(num_cpus=1, max_retries=RETRIES, retry_exceptions=[StorageError])(_run_task)
        running: list[Any] = []
        intent = None
        try:
            while True:
                # Enough waiting tasks to keep every CPU busy and let the cluster grow, but never the whole plan.
                window = most or 2 * int(ray.cluster_resources().get("CPU", 0)) + 2
                for task in islice(tasks, max(0, window - len(running))):
                    intent = intent or journal.read_intent(task.destination)
                    running.append(remote.remote(replace(task, threads=1), intent))
                if not running:
                    return
                (finished,), running = ray.wait(running)
                receipt = _result(ray, finished)
                advance(receipt.taken)
                yield receipt
        finally:
            for reference in running:
                ray.cancel(reference, force=True)
            if running:
                ray.wait(running, num_returns=len(running), timeout=30)


def _result(ray: Any, reference: Any) -> Receipt:
    try:
        return ray.get(reference)
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, DatasetError | OutgrownError):
            raise error.cause from None
        if isinstance(error.cause, ImportError):
            raise DatasetError(f"a Ray node cannot import {error.cause.name}. Install it on every node.") from None
        raise
    except ray.exceptions.RayError as error:
        raise StorageError(f"Ray gave up on a shard after {RETRIES} retries: {str(error).splitlines()[0]}") from None
