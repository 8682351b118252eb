"""`Loader`: batches in a seeded order, prepared ahead by threads or processes, exact across ranks and restarts."""

import operator
import os
import threading
import time
import warnings
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from functools import partial
from itertools import accumulate, chain, islice, pairwise, repeat
from typing import Any, Literal, NamedTuple

import numpy as np

from readers.dataset import Dataset
from readers.errors import DatasetError, StorageError
from readers.loading.order import Order, Schedule
from readers.loading.prefetch import prefetch as in_threads
from readers.loading.preparation import Preparation, Prepared, size_of
from readers.loading.ranks import fair_cores, prefetch_bytes, rank_and_world_size
from readers.loading.stats import LoaderStats
from readers.schema import Batch, Indices
from readers.transforms.steps import Step, Transform, as_steps

# Small batches are read several at a time, which spreads the cost of each call and deepens the disk's queue.
_GROUP_BYTES = 4 << 20
_MOST_IN_GROUP = 16
# How many reads are begun before the size of one is known.
_FIRST_AHEAD = 4
# Worker processes may have a framework to import, so they are not late until they have had this long to start.
_START_SECONDS = 60.0

_Prepare = Callable[[Indices, int, Callable[[], None]], Prepared]


class _Group:
    """Consecutive steps that one thread prepares: for each, its samples and the position that it reaches."""

    def __init__(self, steps: list[tuple[Indices, int]], epoch: int) -> None:
        self.steps, self.epoch = steps, epoch
        self.indices = np.concatenate([indices for indices, _ in steps])
        self.is_read = False
        self.warnings = 0

    def note_read(self) -> None:
        self.is_read = True


class _Ready(NamedTuple):
    group: _Group
    batches: list[Any]
    size: int
    read_seconds: float
    decode_seconds: float


class Loader:
    """Yields dicts of numpy arrays. Each pass is a new epoch, whose order depends on seed, epoch and length alone.

    Ranks take the same number of steps, and between them see each sample exactly once.

    Args:
        batch_size: samples per step on each rank.
        transform: steps from `readers.transforms`, or functions from a batch dict to a batch dict.
        fields: which fields to read; by default all.
        drop_last: leave out a last step that would not be full on every rank.
        rank, world_size: by default from torch.distributed, or from RANK and WORLD_SIZE.
        shuffle_block: shuffle runs of this many neighbours, and within each run. For slow or remote storage.
        threads: by default this rank's share of the cores. With 0, batches are prepared in the calling thread.
        processes: prepare batches in this many worker processes instead, for transforms written in Python. "auto" is
            this rank's share of the cores.
        prefetch: how many reads may be in progress or waiting. By default one more than `threads` or two for each
            process, as far as memory allows. A read is one batch, or up to 4 MiB of small ones.
        warn_after: warn, with what it is waiting for, when a batch is this many seconds late.
        timeout: raise when a batch is this many seconds late.
    """

    def __init__(
        self,
        dataset: Dataset,
        batch_size: int,
        *,
        shuffle: bool = False,
        seed: int = 0,
        transform: Transform | Sequence[Transform] | None = None,
        fields: Sequence[str] | None = None,
        drop_last: bool = False,
        rank: int | None = None,
        world_size: int | None = None,
        shuffle_block: int | None = None,
        threads: int | None = None,
        processes: int | Literal["auto"] | None = None,
        prefetch: int | None = None,
        warn_after: float | None = 30.0,
        timeout: float | None = None,
    ) -> None:
        if not isinstance(dataset, Dataset):
            raise TypeError(f"a loader takes what readers.open returns, not a {type(dataset).__name__}")
        _check_positive(
            batch_size=batch_size,
            shuffle_block=shuffle_block,
            prefetch=prefetch,
            warn_after=warn_after,
            timeout=timeout,
        )
        _check_workers(threads, processes, timeout)
        if shuffle_block is not None and not shuffle:
            raise ValueError("shuffle_block needs shuffle=True")
        self.dataset, self.batch_size = dataset, operator.index(batch_size)
        self.rank, self.world_size = rank_and_world_size(rank, world_size)
        self.stats = LoaderStats()
        self._schema = {field.name: field for field in dataset._choose(fields)}
        self._steps = as_steps(transform)
        self._shuffle, self._seed, self._drop_last = bool(shuffle), operator.index(seed), drop_last
        self._block = None if shuffle_block is None else operator.index(shuffle_block)
        self._has_files = any(field.encoding for field in self._schema.values())
        self.processes = fair_cores(self.world_size) if processes == "auto" else operator.index(processes or 0)
        self.threads = self._default_threads() if threads is None else threads
        self._pool = None
        if self.processes:
            from readers.loading.processes import REQUESTS_EACH, Pool

            self._pool, self.threads = Pool(self.processes), REQUESTS_EACH * self.processes
        self._prefetch_bytes, self._largest_read = prefetch_bytes(self.world_size), 0
        self._prefetch, self._warn_after, self._timeout = prefetch, warn_after, timeout
        self._epoch = self._position = self._start = 0
        # The pass that last began. While it is set, the next pass belongs to the next epoch.
        self._pass: object | None = None
        # Whether that pass was left after its last batch, as `islice` and `zip` leave it.
        self._left_at_end = False
        len(self)

    def _default_threads(self) -> int:
        share = fair_cores(self.world_size)
        # Plain copying holds the GIL much of the time. Threads that wait for a network need no core.
        if self.dataset._reader.is_far:
            return max(share, 4)
        return share if self._steps or self._has_files else min(share, 2)

    def close(self) -> None:
        """End the worker processes now, rather than when the loader is dropped. A later pass starts new ones."""
        if self._pool:
            self._pool.close()

    def _schedule(self, start: int) -> Schedule:
        return Schedule(len(self.dataset), start, self.batch_size, self.world_size, self._drop_last)

    def _order(self, epoch: int) -> Order:
        return Order(len(self.dataset), self._shuffle, self._seed, epoch, self._block)

    def __len__(self) -> int:
        """The number of batches in this pass or the next: after `load_state_dict`, those that remain."""
        return len(self._schedule(self._start if self._pass else self._position))

    @property
    def epoch(self) -> int:
        """The epoch in progress, or else the one that the next pass will run."""
        return self._epoch + bool(self._pass and self._left_at_end)

    def set_epoch(self, epoch: int) -> None:
        """Choose the next pass's epoch. A position loaded for that same epoch is kept."""
        if self._pass or epoch != self._epoch:
            self._epoch, self._position, self._pass = operator.index(epoch), 0, None

    def _identity(self) -> dict[str, Any]:
        order = {"shuffle": self._shuffle, "seed": self._seed, "shuffle_block": self._block}
        return order | {"length": len(self.dataset), "fingerprint": self.dataset.fingerprint}

    def state_dict(self) -> dict[str, Any]:
        """Small JSON, the same on every rank. `position` counts the samples that all ranks have been given."""
        return {"epoch": self._epoch, "position": self._position} | self._identity()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass go on from `state`. The world size and batch size may differ from those that saved it."""
        for name, value in self._identity().items():
            if state.get(name) != value:
                raise DatasetError(
                    f"the state was saved with {name}={state.get(name)!r}, but this loader has {value!r}. "
                    "Resume with the same data and order, or begin an epoch with set_epoch."
                )
        epoch, position = state.get("epoch", ""), state.get("position", "")
        whole = all(type(number) is int or isinstance(number, np.integer) for number in (epoch, position))
        if not whole or not 0 <= position <= len(self.dataset):
            raise DatasetError(f"the state's epoch ({epoch!r}) or position ({position!r}) is not valid.")
        len(self._schedule(int(position)))
        self._epoch, self._position, self._pass = int(epoch), int(position), None

    def __iter__(self) -> Iterator[Any]:
        if self._pass:
            self._epoch, self._position = self._epoch + 1, 0
        this_pass = self._pass = object()
        self._left_at_end = False
        epoch, self._start = self._epoch, self._position
        schedule, stats, owner = self._schedule(self._start), self.stats, os.getpid()
        remaining = len(schedule)
        try:
            with closing(self._prepared(schedule, epoch)) as prepared:
                asked = time.perf_counter()
                for ready in prepared:
                    stats.wait_seconds += time.perf_counter() - asked
                    stats.bytes += ready.size
                    stats.read_seconds += ready.read_seconds
                    stats.decode_seconds += ready.decode_seconds
                    for (indices, reached), batch in zip(ready.group.steps, ready.batches, strict=True):
                        delivered = self._deliver(batch)
                        stats.samples += len(indices)
                        stats.batches += 1
                        remaining -= 1
                        if self._pass is this_pass:
                            self._position = reached
                        yield delivered
                        if self.threads and os.getpid() != owner:
                            raise DatasetError(
                                "this pass over the loader began before a fork, and its threads stayed in the parent. "
                                "Begin a new pass here; to go on from the same place, first call "
                                "loader.load_state_dict(loader.state_dict())."
                            )
                    asked = time.perf_counter()
        finally:
            if self._pass is this_pass:
                self._start, self._left_at_end = 0, not remaining
        if self._pass is this_pass:
            self._epoch, self._position, self._pass = epoch + 1, 0, None

    def _prepared(self, schedule: Schedule, epoch: int) -> Generator[_Ready, None, None]:
        order, stop = self._order(epoch), threading.Event()
        steps = schedule.batches(order, self.rank, range(len(schedule)))
        # The first reads are of one batch each, so that training starts before many shards have to be opened.
        sizes = chain(repeat(1, min(self.threads + 1, _FIRST_AHEAD)), repeat(self._group_size()))
        groups = (_Group(group, epoch) for group in iter(lambda: list(islice(steps, next(sizes))), []))
        with ExitStack() as stack:
            stack.callback(stop.set)
            self._fetch_ahead(schedule, order, stop)
            prepare: _Prepare = self._preparation()
            if self._pool:
                prepare = stack.enter_context(self._pool.team(self._preparation(), self._starting))
            yield from in_threads(
                partial(self._ready, prepare),
                groups,
                self.threads,
                self._prefetch or self._ahead,
                self._waiting,
                lambda ready: self._anticipate(ready.batches[0]),
            )

    def _ahead(self) -> int:
        """Enough reads to keep every thread busy, unless they would take too much memory."""
        wanted = self.threads if self.processes else self.threads + 1
        if not self._largest_read:
            return min(wanted, _FIRST_AHEAD)
        # A read may be held twice, while it is copied from one step to the next or out of shared memory.
        return min(wanted, max(2, self._prefetch_bytes // (2 * self._largest_read)))

    def _group_size(self) -> int:
        # Our own steps treat each sample by itself, so they can take several batches at once. A user's may not.
        divisible = all(isinstance(step, Step) for step in self._steps) and not self._has_files
        if not divisible or self.dataset._reader.is_far:
            return 1
        # What a step makes may be far larger than what was read.
        sample_bytes = max(
            [self.dataset._reader.sample_bytes, *(step.pixels * 3 for step in self._steps if isinstance(step, Step))]
        )
        return int(np.clip(_GROUP_BYTES // (sample_bytes * self.batch_size), 1, _MOST_IN_GROUP))

    def _fetch_ahead(self, schedule: Schedule, order: Order, stop: threading.Event) -> None:
        def run() -> None:
            steps = schedule.batches(order, self.rank, range(len(schedule)))
            with suppress(DatasetError):  # the read that needs the shard will meet the error, and raise it
                reader.fetch_ahead((self.dataset._resolve(i) for i, _ in steps), list(self._schema.values()), stop)

        reader = self.dataset._reader
        if reader.is_cached:
            threading.Thread(target=run, name="dsferry-fetch", daemon=True).start()

    def _batch_at(self, epoch: int, step: int) -> Any:
        """One step by itself, for frameworks that ask for batches by number."""
        steps = list(self._schedule(0).batches(self._order(epoch), self.rank, range(step, step + 1)))
        return self._deliver(self._ready(self._preparation(), _Group(steps, epoch)).batches[0])

    def _preparation(self) -> Preparation:
        return Preparation(self.dataset, self._schema, self._steps, self._seed)

    def _ready(self, prepare: _Prepare, group: _Group) -> _Ready:
        columns, size, read_seconds, decode_seconds = prepare(group.indices, group.epoch, group.note_read)
        prepared = time.perf_counter()
        self._largest_read = max(self._largest_read, size, size_of(columns), 1)
        if len(group.steps) == 1:
            batches = [self._finish(columns)]
        else:
            bounds = pairwise(accumulate((len(indices) for indices, _ in group.steps), initial=0))
            batches = [self._finish({name: values[a:b] for name, values in columns.items()}) for a, b in bounds]
        return _Ready(group, batches, size, read_seconds, decode_seconds + time.perf_counter() - prepared)

    def _finish(self, batch: Batch) -> Any:
        """For adapters: the last of the work that is done in a thread."""
        return batch

    def _anticipate(self, batch: Any) -> None:
        """For adapters: called in the training loop's thread, perhaps twice, with a batch that is soon to be due."""

    def _deliver(self, batch: Any) -> Any:
        """For adapters: what must be done in the training loop's own thread."""
        return batch

    def _starting(self, seconds: float) -> None:
        message = f"the worker processes for {self.dataset.split!r} are still opening it or importing the transform."
        if self._timeout is not None and seconds >= _START_SECONDS + self._timeout:
            raise StorageError(f"{message} Check that, or raise timeout=.")
        if self._warn_after is not None and seconds >= _START_SECONDS + self._warn_after:
            warnings.warn(message, RuntimeWarning, stacklevel=1)

    def _waiting(self, group: _Group, seconds: float) -> None:
        timed_out = self._timeout is not None and seconds >= self._timeout
        if not timed_out and (self._warn_after is None or seconds < self._warn_after * 2**group.warnings):
            return
        group.warnings += 1
        if group.is_read:
            cause = "decoding or a transform is still running"
        else:
            cause = f"storage has not answered for {self.dataset._name_files(group.indices, self._schema)}"
        message = f"a batch of {self.dataset.split!r} is {seconds:.1f} s late: {cause}."
        if timed_out:
            raise StorageError(f"{message} Check that, or raise timeout=.")
        warnings.warn(message, RuntimeWarning, stacklevel=6)


def _check_positive(**options: float | None) -> None:
    for name, value in options.items():
        if value is not None and value <= 0:
            raise ValueError(f"{name} must be positive, not {value}")


def _check_workers(threads: int | None, processes: int | str | None, timeout: float | None) -> None:
    if threads is not None and threads < (0 if timeout is None else 1):
        raise ValueError("threads cannot be negative, and timeout needs at least one")
    if not processes:
        return
    if processes != "auto" and (isinstance(processes, str) or processes < 0):
        raise ValueError(f'processes must be a count or "auto", not {processes!r}')
    if threads is not None:
        raise ValueError("give threads or processes, not both")
    if os.name != "posix":
        raise ValueError("processes needs Linux or macOS; leave it out to use threads")
