"""`Loader`: batches in a seeded order, prepared ahead, exact across ranks and restarts."""

import os
import time
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any, Literal

from readers.errors import DatasetError
from readers.loading.cursor import Cursor, Progress, place_in
from readers.loading.feed import Adapter, Feed, Request
from readers.loading.local import LocalFeed
from readers.loading.old_pickles import upgraded
from readers.loading.order import Schedule
from readers.loading.ranks import Ranks
from readers.loading.stats import LoaderStats
from readers.loading.trainers import DrivenByTrainers
from readers.loading.weights import Weighting
from readers.source import SampleSource, chosen_fields, not_a_dataset
from readers.transforms.steps import Transform, as_steps

_WARN_AFTER = 30.0


class Loader(DrivenByTrainers):
    """Yields dicts of numpy arrays. Each pass is a new epoch, whose order depends on seed, epoch and length alone.

    Ranks take the same number of steps, and between them see each sample exactly once.

    Args:
        batch_size: samples per step on each rank.
        transform: steps from `readers.transforms`, or functions from a batch dict to a batch dict.
        fields: which fields to read; by default all.
        drop_last: leave out a last step that would not be full on every rank.
        rank, world_size: by default found as each pass begins, from torch.distributed or a launcher's variables.
        shuffle_block: shuffle runs of this many neighbours, and within each run. For slow or remote storage.
        weights: "balanced", or a number for each sample. An epoch keeps its length, and draws samples in proportion.
        threads: by default this rank's share of the cores. With 0, batches are prepared in the calling thread.
        processes: prepare batches in this many worker processes instead, for transforms written in Python. "auto" is
            this rank's share of the cores.
        prefetch: how many reads may be in progress or waiting. By default one more than `threads` or two for each
            process, as far as memory allows. A read is one batch, or up to 6 MiB of small ones.
        warn_after: warn, with what it is waiting for, when a batch is this many seconds late.
        timeout: raise when a batch is this many seconds late.
    """

    def __init__(
        self,
        dataset: "Readable",
        batch_size: int | None = None,
        *,
        shuffle: bool = False,
        seed: int = 0,
        transform: Transform | Sequence[Transform] | None = None,
        fields: Sequence[str] | None = None,
        drop_last: bool = False,
        rank: int | None = None,
        world_size: int | None = None,
        shuffle_block: int | None = None,
        weights: Weighting | None = None,
        threads: int | None = None,
        processes: int | Literal["auto"] | None = None,
        prefetch: int | None = None,
        warn_after: float | None = _WARN_AFTER,
        timeout: float | None = None,
    ) -> None:
        check_positive(batch_size=batch_size, shuffle_block=shuffle_block, prefetch=prefetch)
        check_positive(warn_after=warn_after, timeout=timeout)
        if threads is not None and threads < (0 if timeout is None else 1):
            raise ValueError("threads cannot be negative, and timeout needs at least one")
        self.feed = _feed_for(
            dataset,
            batch_size,
            shuffle=shuffle,
            seed=seed,
            drop_last=drop_last,
            shuffle_block=shuffle_block,
            weights=weights,
            threads=threads,
            processes=processes,
            prefetch=prefetch,
        )
        self.stats = LoaderStats()
        self._fields, self._warn_after, self._timeout = fields, warn_after, timeout
        self._cursor, self._ranks = Cursor(), Ranks(rank, world_size)
        if isinstance(dataset, Loader):
            self._stand_in_for(dataset, rank is None and world_size is None)
        self.transform = transform
        len(self._schedule(0))

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state if "feed" in state else upgraded(state))

    def _stand_in_for(self, other: "Loader", keeps_ranks: bool) -> None:
        """Be `other` in another form: both have one cursor and one set of counters. Options given here come first."""
        self._cursor, self.stats = other._cursor, other.stats
        self._ranks = other._ranks if keeps_ranks else self._ranks
        self._fields = other._fields if self._fields is None else self._fields
        self._timeout = self._timeout or other._timeout
        self._warn_after = other._warn_after if self._warn_after == _WARN_AFTER else self._warn_after

    @property
    def dataset(self) -> Any:
        """What the loader was given to read."""
        return self.feed.source if isinstance(self.feed, LocalFeed) else self.feed

    @dataset.setter
    def dataset(self, dataset: SampleSource) -> None:
        self._local_feed("dataset").change_source(dataset)

    @property
    def batch_size(self) -> int:
        """Samples per step on each rank. A new value takes effect at the next pass."""
        return self.feed.batch_size

    @batch_size.setter
    def batch_size(self, size: int) -> None:
        check_positive(batch_size=size)
        self._local_feed("batch_size").batch_size = size

    @property
    def transform(self) -> Transform | Sequence[Transform] | None:
        """The steps. A new value takes effect at the next pass."""
        return self._transform

    @transform.setter
    def transform(self, transform: Transform | Sequence[Transform] | None) -> None:
        if transform is not None:
            self._local_feed("transform")
        steps = as_steps(transform)
        self._check_steps(steps)
        self._transform, self._steps = transform, steps

    @property
    def adapter(self) -> Adapter:
        """What the next pass will read and run, and how it will finish its batches."""
        return self._adapter(self._steps)

    @property
    def rank(self) -> int:
        """This process's number among those that share each epoch."""
        return self._ranks.rank

    @rank.setter
    def rank(self, rank: int) -> None:
        self._ranks.given_rank = rank

    @property
    def world_size(self) -> int:
        """How many processes share each epoch."""
        return self._ranks.world_size

    @world_size.setter
    def world_size(self, size: int) -> None:
        self._ranks.given_world_size = size

    @property
    def threads(self) -> int:
        """How many threads the next pass will use."""
        return self._local_feed("threads").thread_count(self.world_size, self._adapter(self._steps))

    @threads.setter
    def threads(self, count: int) -> None:
        self._local_feed("threads").threads = count

    @property
    def processes(self) -> int:
        """How many worker processes the next pass will use."""
        return self._local_feed("processes").process_count(self.world_size)

    @property
    def epoch(self) -> int:
        """The epoch in progress, or else the one that the next pass will run."""
        return self._cursor.epoch

    def set_epoch(self, epoch: int) -> None:
        """Choose the next pass's epoch. A position loaded for that same epoch is kept."""
        self._cursor.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """Small JSON, the same on every rank. `position` counts the samples that all ranks have been given."""
        return self._cursor.state(self.feed.identity())

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass go on from `state`. The world size and batch size may differ from those that saved it."""
        epoch, position = place_in(state, self.feed.identity())
        len(self._schedule(position))
        self._cursor.move(epoch, position)

    def __len__(self) -> int:
        """The number of batches in this pass or the next: after `load_state_dict`, those that remain.

        Trainers count the steps that are done themselves, so they are told the whole epoch's.
        """
        start = self._cursor.start
        return len(self._schedule(0 if start and self._trainer_counts_steps() else start))

    def batch_at(self, epoch: int, step: int) -> Any:
        """What this rank gets at `step` of a whole pass over `epoch`. The loader's place and stats stay as they are."""
        schedule = self._schedule(0)
        if not -len(schedule) <= step < len(schedule):
            raise IndexError(f"step {step} is out of range for an epoch of {len(schedule):,} steps")
        step %= len(schedule)
        request = self._request(epoch, schedule, range(step, step + 1))
        return request.adapter.deliver(self.feed.batch(request))

    def close(self) -> None:
        """End the worker processes now, rather than when the loader is dropped. A later pass starts new ones."""
        self.feed.close()

    def __iter__(self) -> Iterator[Any]:
        self._catch_up_with_trainer()
        epoch, start = self._cursor.upcoming
        schedule = self._schedule(start)
        request = self._request(epoch, schedule, range(len(schedule)))
        progress = self._cursor.begin(epoch, schedule)
        try:
            yield from self._delivered(request, progress)
        finally:
            progress.is_open = False
        self._cursor.finish(progress)

    def _delivered(self, request: Request, progress: Progress) -> Generator[Any, None, None]:
        stats, owner = self.stats, os.getpid()
        survives_fork = isinstance(self.feed, LocalFeed) and self.feed.threads == 0
        with closing(self.feed.batches(request)) as prepared:
            asked = time.perf_counter()
            for ready in prepared:
                stats.wait_seconds += time.perf_counter() - asked
                stats.bytes += ready.stored_bytes
                stats.read_seconds += ready.read_seconds
                stats.decode_seconds += ready.decode_seconds
                for count, batch in zip(ready.counts, ready.batches, strict=True):
                    delivered = request.adapter.deliver(batch)
                    stats.samples += count
                    stats.batches += 1
                    progress.done += 1
                    yield delivered
                    if not survives_fork and os.getpid() != owner:
                        raise DatasetError(
                            "this pass over the loader began before a fork, and its threads stayed in the parent. "
                            "Begin a new pass here; to go on from the same place, first call "
                            "loader.load_state_dict(loader.state_dict())."
                        )
                asked = time.perf_counter()

    def _schedule(self, start: int) -> Schedule:
        return Schedule(len(self.feed), start, self.feed.batch_size, self.world_size, self.feed.drop_last)

    def _request(self, epoch: int, schedule: Schedule, steps: range) -> Request:
        self._ranks.warn_of_doubt()
        adapter = self._adapter(self._steps)
        return Request(int(epoch), schedule, self.rank, steps, adapter, self._warn_after, self._timeout)

    def _check_steps(self, steps: list[Transform]) -> None:
        """Raise now if the fields that were asked for cannot be had."""
        self._adapter(steps)

    def _adapter(self, steps: list[Transform]) -> Adapter:
        """For a framework's loader to override."""
        fields = chosen_fields(self.feed, self._fields)
        return Adapter([field.name for field in fields], steps)

    def _local_feed(self, option: str) -> LocalFeed:
        if not isinstance(self.feed, LocalFeed):
            raise _not_ours(option, self.feed)
        return self.feed


# A loader is accepted only if its batches come ready made, as a SharedLoader's do.
Readable = SampleSource | Feed | Loader


def _feed_for(dataset: Readable, batch_size: int | None, **options: Any) -> Feed:
    if isinstance(dataset, Loader) and not isinstance(dataset.feed, LocalFeed):
        dataset = dataset.feed
    if isinstance(dataset, Feed):
        for name, value in (options | {"batch_size": batch_size}).items():
            is_default = value is None or value is False or (name == "seed" and value == 0)
            if not is_default:
                raise _not_ours(name, dataset)
        return dataset
    if not isinstance(dataset, SampleSource):
        raise not_a_dataset(dataset, "a loader")
    if batch_size is None:
        raise TypeError("a loader needs a batch_size")
    return LocalFeed(dataset, batch_size, **options)


def _not_ours(option: str, feed: Feed) -> TypeError:
    return TypeError(f"the batches of {feed.path} come ready made, so {option} can be set only where they are made")


def check_positive(**options: float | None) -> None:
    for name, value in options.items():
        if value is not None and value <= 0:
            raise ValueError(f"{name} must be positive, not {value}")
