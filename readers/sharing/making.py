"""The threads that make a server's batches, and what the server says about them."""

import copy
import os
import queue
import threading
import time
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from readers.errors import DatasetError
from readers.loading import machine
from readers.loading.feed import Adapter, Ready, Request
from readers.loading.layout import Layout
from readers.loading.loader import Loader
from readers.loading.local import LocalFeed
from readers.schema import Field
from readers.sharing.cache import Entry
from readers.sharing.messages import Description, Settings, Span
from readers.sharing.packing import Packed, pack
from readers.sharing.signature import signature
from readers.text import format_size
from readers.transforms.steps import output_schema

_USUAL_BUFFER = 2 << 30
# How long a thread that is stuck in a read may delay shutdown. It is then left behind.
_JOIN_SECONDS = 2.0


class Makers:
    """Takes the loader's settings as they are now. It makes one batch at once, to learn its fields and size.

    `buffer` is divided between the batches in hand, of which there are at most `slots`, and `room` for finished ones.
    """

    def __init__(self, loader: Loader, buffer: int | None) -> None:
        if (
            not isinstance(loader, Loader)
            or not isinstance(loader.feed, LocalFeed)
            or type(loader.adapter) is not Adapter
        ):
            raise TypeError(
                f"a server takes a readers.Loader of a dataset, not a {type(loader).__name__}. "
                "Clients choose the framework, as in TorchLoader(SharedLoader(address))."
            )
        self._feed, self._adapter = copy.copy(loader.feed), loader.adapter
        if not len(self._feed):
            raise DatasetError(f"{self._feed.path}: {self._feed.split!r} has no samples to serve.")
        transform = signature(self._adapter.steps)  # before a step has run, and perhaps changed its state
        with self._feed.maker(self._adapter) as make:
            first = make(self._request(Span(0, 0, min(self._feed.batch_size, len(self._feed)), 0, 1)))
        size = pack(first).label.size
        self._count, self.slots, self.room = self._divide(buffer, size, first.stored_bytes)
        feed = self._feed
        fields, tuple_names = self._fields(first), self._tuple_names(first)
        settings = Settings(feed.identity(), feed.batch_size, bool(feed.drop_last), fields, tuple_names, transform)
        name = os.urandom(8).hex()
        self.description = Description(name, feed.path, feed.split, len(feed), settings, self._count, size)
        self.finished: queue.SimpleQueue[tuple[Entry, Packed | BaseException]] = queue.SimpleQueue()
        self._todo: queue.SimpleQueue[Entry | None] = queue.SimpleQueue()
        self._threads: list[threading.Thread] = []

    def _divide(self, buffer: int | None, size: int, stored: int) -> tuple[int, int, int]:
        """At least half goes to finished batches. One slot more than there are threads keeps them all busy."""
        # A batch may be held twice: between two steps, or by the allocator once it has been freed.
        in_hand = 2 * (size + stored)
        wanted = self._feed.process_count(1) or self._feed.thread_count(1, self._adapter) or 1
        if buffer is None:
            buffer = min(
                max(_USUAL_BUFFER, _needed(wanted, in_hand) << 20), (machine.memory() or 4 * _USUAL_BUFFER) // 4
            )
        most = buffer // 2 // in_hand
        if most < 2:
            raise DatasetError(
                f"a buffer of {format_size(buffer)} is too small for batches that take {format_size(in_hand)} to make. "
                f"Raise --buffer to {_needed(1, in_hand)}MiB or more, or lower the batch size."
            )
        count = min(wanted, most - 1)
        if count < wanted:
            warnings.warn(
                f"a buffer of {format_size(buffer)} has room for only {count} of {wanted} workers. "
                f"To use them all, raise --buffer to {_needed(wanted, in_hand)}MiB.",
                RuntimeWarning,
                stacklevel=4,
            )
        return count, count + 1, buffer - (count + 1) * in_hand

    def _fields(self, first: Ready) -> list[Field]:
        stored = self._feed.schema
        known = output_schema(self._adapter.steps, {name: stored[name] for name in self._adapter.fields})
        # How a field is stored makes no difference to a client.
        return [replace(known.get(name) or Field(name, "array"), encoding=None, slug="") for name in first.batches[0]]

    def _tuple_names(self, first: Ready) -> list[str]:
        """What a local loader would put in a tuple. Nothing, where it would refuse or warn that a field is left out."""
        stored, read = list(self._feed.schema), list(self._adapter.fields)
        try:
            layout = Layout(self._feed, None if read == stored else read, self._adapter.steps, as_dict=False)
        except DatasetError:
            return []
        foreseen = output_schema(self._adapter.steps, {name: self._feed.schema[name] for name in read})
        served = first.batches[0].keys()
        return layout.names if set(layout.names) <= served <= foreseen.keys() else []

    def _request(self, span: Span) -> Request:
        return Request(span.epoch, span.schedule(self._feed.batch_size), span.rank, range(1), self._adapter)

    def start(self, on_finished: Callable[[], None]) -> None:
        for _ in range(self._count):
            self._threads.append(
                threading.Thread(target=self._work, args=[on_finished], name="dsferry-maker", daemon=True)
            )
            self._threads[-1].start()

    def submit(self, entry: Entry) -> None:
        self._todo.put(entry)

    def _work(self, on_finished: Callable[[], None]) -> None:
        make: Any = None
        with ExitStack() as stack:
            while entry := self._todo.get():
                try:
                    make = make or stack.enter_context(self._feed.maker(self._adapter))
                    self.finished.put((entry, pack(make(self._request(entry.span)))))
                except BaseException as error:
                    self.finished.put((entry, error))
                    # A worker process may have died, so the next batch gets a new one.
                    stack.close()
                    make = None
                on_finished()

    def stop(self) -> None:
        for _ in self._threads:
            self._todo.put(None)
        deadline = time.monotonic() + _JOIN_SECONDS
        for thread in self._threads:
            thread.join(max(0, deadline - time.monotonic()))


def _needed(workers: int, in_hand: int) -> int:
    """The least buffer for that many workers, in MiB."""
    return (2 * (workers + 1) * in_hand >> 20) + 1
