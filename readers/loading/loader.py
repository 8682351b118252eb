"""`Loader`: batches in a seeded order, prepared ahead by threads, exact across ranks and restarts."""

import operator
import threading
import time
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from itertools import accumulate, chain, islice, pairwise, repeat
from typing import Any, NamedTuple

import numpy as np

from readers.dataset import Dataset
from readers.errors import DatasetError, StorageError
from readers.loading.hashing import key_of
from readers.loading.order import Order, Schedule
from readers.loading.prefetch import prefetch as in_threads
from readers.loading.ranks import fair_threads, rank_and_world_size
from readers.loading.stats import LoaderStats
from readers.schema import Batch, Indices, Values
from readers.transforms.steps import Step, Transform, as_steps, run_steps

# Small batches are read several at a time, which spreads the cost of each call and deepens the disk's queue.
_GROUP_BYTES = 4 << 20
_MOST_IN_GROUP = 16
_MOST_THREADS = 16


class _Group:
    """Consecutive steps that one thread prepares: for each, its samples and the position that it reaches."""

    def __init__(self, steps: list[tuple[Indices, int]], epoch: int) -> None:
        self.steps, self.epoch = steps, epoch
        self.indices = np.concatenate([indices for indices, _ in steps])
        self.is_read = False
        self.warnings = 0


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
        prefetch: how many reads may be in progress or waiting; by default one more than `threads`. A read is one
            batch, or up to 4 MiB of small ones.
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
        prefetch: int | None = None,
        warn_after: float | None = 30.0,
        timeout: float | None = None,
    ) -> None:
        if not isinstance(dataset, Dataset):
            raise TypeError(f"a loader takes what readers.open returns, not a {type(dataset).__name__}")
        positive = {"batch_size": batch_size, "shuffle_block": shuffle_block, "prefetch": prefetch}
        for name, value in (positive | {"warn_after": warn_after, "timeout": timeout}).items():
            if value is not None and value <= 0:
                raise ValueError(f"{name} must be positive, not {value}")
        if shuffle_block is not None and not shuffle:
            raise ValueError("shuffle_block needs shuffle=True")
        if threads is not None and threads < (timeout is not None):
            raise ValueError("threads cannot be negative, and timeout needs at least one")
        self.dataset, self.batch_size = dataset, operator.index(batch_size)
        self.rank, self.world_size = rank_and_world_size(rank, world_size)
        self.stats = LoaderStats()
        self._schema = {field.name: field for field in dataset._choose(fields)}
        self._steps = as_steps(transform)
        self._shuffle, self._seed, self._drop_last = bool(shuffle), operator.index(seed), drop_last
        self._block = None if shuffle_block is None else operator.index(shuffle_block)
        self._has_files = any(field.encoding for field in self._schema.values())
        self.threads = self._default_threads() if threads is None else threads
        self._prefetch, self._warn_after, self._timeout = prefetch, warn_after, timeout
        self._epoch = self._position = self._start = 0
        # The pass that last began. While it is set, the next pass belongs to the next epoch.
        self._pass: object | None = None
        # Whether that pass was left after its last batch, as `islice` and `zip` leave it.
        self._left_at_end = False
        len(self)

    def _default_threads(self) -> int:
        share = min(fair_threads(self.world_size), _MOST_THREADS)
        # Plain copying holds the GIL much of the time. Threads that wait for a network need no core.
        if self.dataset._reader.is_far:
            return max(share, 4)
        return share if self._steps or self._has_files else min(share, 2)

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
        schedule, order, stats = self._schedule(self._start), self._order(epoch), self.stats
        steps = schedule.batches(order, self.rank, range(len(schedule)))
        # The first reads are of one batch each, so that training starts before many shards have to be opened.
        sizes = chain(repeat(1, self.threads + 1), repeat(self._group_size()))
        groups = (_Group(group, epoch) for group in iter(lambda: list(islice(steps, next(sizes))), []))
        stop, remaining = threading.Event(), len(schedule)
        self._fetch_ahead(schedule, order, stop)
        try:
            with closing(in_threads(self._prepare, groups, self.threads, self._prefetch, self._waiting)) as prepared:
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
                    asked = time.perf_counter()
        finally:
            stop.set()
            if self._pass is this_pass:
                self._start, self._left_at_end = 0, not remaining
        if self._pass is this_pass:
            self._epoch, self._position, self._pass = epoch + 1, 0, None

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
        return self._deliver(self._prepare(_Group(steps, epoch)).batches[0])

    def _prepare(self, group: _Group) -> _Ready:
        began = time.perf_counter()
        columns = self.dataset.read(group.indices, list(self._schema), decode=False)
        size = sum(map(_size, columns.values()))
        group.is_read, read = True, time.perf_counter()
        key = key_of(self._seed, group.epoch, 1)
        columns = run_steps(self._steps, columns, self._schema, key, group.indices, self.dataset._name_sample)
        if len(group.steps) == 1:
            batches = [self._finish(columns)]
        else:
            bounds = pairwise(accumulate((len(indices) for indices, _ in group.steps), initial=0))
            batches = [self._finish({name: values[a:b] for name, values in columns.items()}) for a, b in bounds]
        return _Ready(group, batches, size, read - began, time.perf_counter() - read)

    def _finish(self, batch: Batch) -> Any:
        """For adapters: the last of the work that is done in a thread."""
        return batch

    def _deliver(self, batch: Any) -> Any:
        """For adapters: what must be done in the training loop's own thread."""
        return batch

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
        warnings.warn(message, RuntimeWarning, stacklevel=4)


def _size(values: Values) -> int:
    if isinstance(values, np.ndarray):
        return values.nbytes
    return sum(value.nbytes for value in values) if isinstance(values[0], np.ndarray) else sum(map(len, values))
