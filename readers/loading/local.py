"""The feed that reads a source itself, in threads or worker processes."""

import operator
import os
import threading
import time
import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from itertools import accumulate, chain, islice, pairwise, repeat
from typing import Any, Literal

import numpy as np

from readers import kernels, spares
from readers.errors import DatasetError, StorageError
from readers.loading.feed import Adapter, Feed, Ready, Request
from readers.loading.gil import prompt_handover
from readers.loading.order import Draw, Order
from readers.loading.prefetch import prefetch as in_threads
from readers.loading.preparation import Preparation, Prepared, size_of
from readers.loading.ranks import fair_cores, prefetch_bytes
from readers.loading.weights import Weighting, Weights
from readers.schema import Field
from readers.source import SampleSource
from readers.transforms.boxes import check_instances_can_follow
from readers.transforms.steps import Step, Transform

# Small batches are read several at a time, which spreads the cost of each call and deepens the disk's queue.
# From 4 MiB numpy asks for huge pages; as floats, a group must stay under the 32 MiB that glibc keeps for reuse.
# The numpy path goes over a group several times, so there it should stay in the cache.
_GROUP_BYTES = (6 if kernels.compiled else 4) << 20
_MOST_IN_GROUP = 16
# How many reads are begun before the size of one is known.
_FIRST_AHEAD = 4
# Worker processes may have a framework to import, so they are not late until they have had this long to start.
_START_SECONDS = 60.0

_Prepare = Callable[[Draw, int, Callable[[], None]], Prepared]


class _Group:
    """The samples of consecutive steps, which one thread prepares together."""

    def __init__(self, draws: list[Draw]) -> None:
        self.counts = [len(draw.indices) for draw in draws]
        self.draw = draws[0] if len(draws) == 1 else Draw(*map(np.concatenate, zip(*draws, strict=True)))
        self.is_read = False
        self.warnings = 0

    def note_read(self) -> None:
        self.is_read = True


class LocalFeed(Feed):
    """It takes the options of `Loader` that decide the order and the workers."""

    def __init__(
        self,
        source: SampleSource,
        batch_size: int,
        *,
        shuffle: bool,
        seed: int,
        drop_last: bool,
        shuffle_block: int | None,
        weights: Weighting | None,
        threads: int | None,
        processes: int | Literal["auto"] | None,
        prefetch: int | None,
    ) -> None:
        for name, value in (("shuffle_block", shuffle_block), ("weights", weights)):
            if value is not None and not shuffle:
                raise ValueError(f"{name} needs shuffle=True")
        self.source, self.path, self.split = source, source.path, source.split
        self.batch_size, self.drop_last = operator.index(batch_size), drop_last
        self._shuffle, self._seed = bool(shuffle), operator.index(seed)
        self._block = None if shuffle_block is None else operator.index(shuffle_block)
        self._weights = None if weights is None else Weights(source, weights)
        self.threads, self._processes, self._prefetch = threads, processes, prefetch
        self._largest_read = 0
        self._pool = None
        if processes:
            _check_processes(processes, threads)
            from readers.loading.processes import Pool

            self._pool = Pool()

    def change_source(self, source: SampleSource) -> None:
        if self._weights:
            raise TypeError("a loader's weights belong to its dataset. Make a new loader for another.")
        self.source, self.path, self.split = source, source.path, source.split

    @property
    def schema(self) -> dict[str, Field]:
        return self.source.schema

    def __len__(self) -> int:
        return len(self.source)

    def identity(self) -> dict[str, Any]:
        order: dict[str, Any] = {"shuffle": self._shuffle, "seed": self._seed, "shuffle_block": self._block}
        if self._weights:
            order["weights"] = self._weights.digest
        return order | {"length": len(self.source), "fingerprint": self.source.fingerprint}

    def process_count(self, world_size: int) -> int:
        return fair_cores(world_size) if self._processes == "auto" else operator.index(self._processes or 0)

    def thread_count(self, world_size: int, adapter: Adapter) -> int:
        if self._pool:
            return self._pool.requests_each * self.process_count(world_size)
        if self.threads is not None:
            return self.threads
        share = fair_cores(world_size)
        # Plain copying holds the GIL much of the time. Threads that wait for a network need no core.
        if self.source.is_far:
            return max(share, 4)
        return share if adapter.steps or self._has_files(adapter) else min(share, 2)

    def close(self) -> None:
        if self._pool:
            self._pool.close()

    def batch(self, request: Request) -> Any:
        group = _Group(list(self._draws(request)))
        return self._ready(self._preparation(request.adapter), request, group).batches[0]

    @contextmanager
    def maker(self, adapter: Adapter) -> Iterator[Callable[[Request], Ready]]:
        """A function for one thread, which makes the batch for any request of one step.

        With `processes`, it has a worker process to itself.
        """
        preparation = self._preparation(adapter)
        prepare: _Prepare = preparation
        with ExitStack() as stack:
            if self._pool:
                pool = stack.enter_context(closing(type(self._pool)()))
                prepare = stack.enter_context(pool.team(1, preparation, lambda _: None))
            yield lambda request: self._ready(prepare, request, _Group(list(self._draws(request))))

    def batches(self, request: Request) -> Generator[Ready, None, None]:
        adapter, world_size = request.adapter, request.schedule.world_size
        threads, draws = self.thread_count(world_size, adapter), self._draws(request)
        # The first reads are of one batch each, so that training starts before many shards have to be opened.
        sizes = chain(repeat(1, min(threads + 1, _FIRST_AHEAD)), repeat(self._group_size(adapter)))
        groups = map(_Group, iter(lambda: list(islice(draws, next(sizes))), []))
        preparation = self._preparation(adapter)
        with spares.kept(), ExitStack() as stack:
            if self.source.is_cached:
                stack.callback(self._fetch_ahead(request).set)
            # Threads that run a user's Python would only lose time by taking shorter turns.
            if threads and (self._pool or _are_ours(adapter.steps)):
                stack.enter_context(prompt_handover())
            prepare: _Prepare = preparation
            if self._pool:
                team = self._pool.team(self.process_count(world_size), preparation, partial(self._starting, request))
                prepare = stack.enter_context(team)
            yield from in_threads(
                partial(self._ready, prepare, request),
                groups,
                threads,
                self._prefetch or partial(self._ahead, threads, prefetch_bytes(world_size)),
                partial(self._waiting, request),
                lambda ready: adapter.anticipate(ready.batches[0]),
            )

    def _draws(self, request: Request) -> Iterator[Draw]:
        order = Order(len(self.source), self._shuffle, self._seed, request.epoch, self._block, self._weights)
        return request.schedule.batches(order, request.rank, request.steps)

    def _preparation(self, adapter: Adapter) -> Preparation:
        schema = self.source.schema
        check_instances_can_follow(schema, adapter.fields, adapter.steps)
        fields = {name: schema[name] for name in adapter.fields}
        return Preparation(self.source, fields, adapter.steps, self._seed, adapter.planar)

    def _has_files(self, adapter: Adapter) -> bool:
        schema = self.source.schema
        return any(schema[name].encoding for name in adapter.fields)

    def _ahead(self, threads: int, allowed_bytes: int) -> int:
        """Enough reads to keep every thread busy, unless they would take too much memory."""
        wanted = threads if self._pool else threads + 1
        if not self._largest_read:
            return min(wanted, _FIRST_AHEAD)
        # A read may be held twice, while it is copied from one step to the next or out of shared memory.
        return min(wanted, max(2, allowed_bytes // (2 * self._largest_read)))

    def _group_size(self, adapter: Adapter) -> int:
        # Our own steps treat each sample by itself, so they can take several batches at once. A user's may not.
        stored = self.source.sample_bytes
        if not _are_ours(adapter.steps) or not stored or self._has_files(adapter) or self.source.is_far:
            return 1
        # What a step makes may be far larger than what was read.
        sample_bytes = max([stored, *(step.pixels * 3 for step in adapter.steps if isinstance(step, Step))])
        return int(np.clip(_GROUP_BYTES // (sample_bytes * self.batch_size), 1, _MOST_IN_GROUP))

    def _fetch_ahead(self, request: Request) -> threading.Event:
        """Start copying shards to the cache. Setting the event stops that."""

        def run() -> None:
            with suppress(DatasetError):  # the read that needs the shard will meet the error, and raise it
                self.source.fetch_ahead((draw.indices for draw in self._draws(request)), request.adapter.fields, stop)

        stop = threading.Event()
        threading.Thread(target=run, name="dsferry-fetch", daemon=True).start()
        return stop

    def _ready(self, prepare: _Prepare, request: Request, group: _Group) -> Ready:
        columns, size, read_seconds, decode_seconds = prepare(group.draw, request.epoch, group.note_read)
        prepared, finish = time.perf_counter(), request.adapter.finish
        self._largest_read = max(self._largest_read, size, size_of(columns), 1)
        if len(group.counts) == 1:
            batches = [finish(columns)]
        else:
            bounds = pairwise(accumulate(group.counts, initial=0))
            batches = [finish({name: values[a:b] for name, values in columns.items()}) for a, b in bounds]
        return Ready(batches, group.counts, size, read_seconds, decode_seconds + time.perf_counter() - prepared)

    def _starting(self, request: Request, seconds: float) -> None:
        message = f"the worker processes for {self.split!r} are still opening it or importing the transform."
        if request.timeout is not None and seconds >= _START_SECONDS + request.timeout:
            raise StorageError(f"{message} Check that, or raise timeout=.")
        if request.warn_after is not None and seconds >= _START_SECONDS + request.warn_after:
            warnings.warn(message, RuntimeWarning, stacklevel=1)

    def _waiting(self, request: Request, group: _Group, seconds: float) -> None:
        timed_out = request.timeout is not None and seconds >= request.timeout
        if not timed_out and (request.warn_after is None or seconds < request.warn_after * 2**group.warnings):
            return
        group.warnings += 1
        if group.is_read:
            cause = "decoding or a transform is still running"
        else:
            cause = f"storage has not answered for {self.source.name_files(group.draw.indices, request.adapter.fields)}"
        message = f"a batch of {self.split!r} is {seconds:.1f} s late: {cause}."
        if timed_out:
            raise StorageError(f"{message} Check that, or raise timeout=.")
        warnings.warn(message, RuntimeWarning, stacklevel=6)


def _are_ours(steps: Sequence[Transform]) -> bool:
    return all(isinstance(step, Step) and step.per_sample for step in steps)


def _check_processes(processes: int | str, threads: int | None) -> None:
    if processes != "auto" and (isinstance(processes, str) or operator.index(processes) < 0):
        raise ValueError(f'processes must be a count or "auto", not {processes!r}')
    if threads is not None:
        raise ValueError("give threads or processes, not both")
    if os.name != "posix":
        raise ValueError("processes needs Linux or macOS; leave it out to use threads")
