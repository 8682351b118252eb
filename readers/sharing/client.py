"""`SharedLoader`, and the feed through which it gets its batches from servers."""

import os
import time
import warnings
import weakref
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from typing import Any

from readers import limits
from readers.errors import StorageError
from readers.loading.feed import Adapter, Feed, Ready, Request
from readers.loading.gil import prompt_handover
from readers.loading.loader import Loader, check_positive
from readers.loading.prefetch import prefetch as in_threads
from readers.loading.ranks import prefetch_bytes
from readers.schema import Batch, Field
from readers.sharing.addresses import DEFAULT, Address, parse
from readers.sharing.connection import Arrival, Connection
from readers.sharing.keys import Folder, read_keys
from readers.sharing.link import not_understood
from readers.sharing.messages import Description, Label, Span
from readers.sharing.packing import ChangedError, unpack

# Once one server has answered, the others have this long to do so before the first pass. They may still join later.
_GRACE_SECONDS = 0.5
_POLL_SECONDS = 0.005


class SharedLoader(Loader):
    """Yields what the `Loader` that is served at `address` would, and has its own epoch, state and ranks.

    `TorchLoader`, `tf_dataset` and `KerasDataset` take one in place of a dataset and a batch size. Making one waits
    until a server answers.

    Args:
        address: one server's, or a list. Requests are spread over those that are up.
        keys: a folder that `make_keys` wrote. A tcp address needs it.
        insecure: connect to a loopback tcp address without keys.
        fields: which of the served fields to yield; by default all.
        rank, world_size: as for `Loader`.
        prefetch: how many batches to ask for ahead. By default enough to keep the servers busy, if memory allows.
        warn_after: warn when a batch, or the first answer, is this many seconds late.
        timeout: raise when it is this many seconds late.
    """

    def __init__(
        self,
        address: str | Sequence[str] = DEFAULT,
        *,
        keys: Folder | None = None,
        insecure: bool = False,
        fields: Sequence[str] | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        prefetch: int | None = None,
        warn_after: float | None = 10.0,
        timeout: float | None = 300.0,
    ) -> None:
        check_positive(prefetch=prefetch, warn_after=warn_after, timeout=timeout)
        texts = [address] if isinstance(address, str) else list(dict.fromkeys(address))
        if not texts:
            raise ValueError("SharedLoader needs at least one address")
        feed = SharedFeed(
            [parse(text, keys is not None, insecure) for text in texts], keys, prefetch, warn_after, timeout
        )
        super().__init__(feed, fields=fields, rank=rank, world_size=world_size, warn_after=warn_after, timeout=timeout)


class _Fetch:
    """One batch on its way. It is asked for again if the server had reused its place before it was copied."""

    def __init__(self, connection: Connection, span: Span) -> None:
        self.connection, self.ask = connection, connection.ask(span)
        self.is_due = self.is_cancelled = False

    def urge(self) -> None:
        self.is_due = True
        self.connection.urge(self.ask)

    def cancel(self) -> None:
        self.is_cancelled = True
        self.connection.release(self.ask)

    def result(self) -> tuple[Batch, Label]:
        while True:
            try:
                return _copied(self.ask.wait())
            except ChangedError:
                pass
            finally:
                self.connection.release(self.ask)
            self.ask = self.connection.ask(self.ask.span)
            if self.is_cancelled:
                self.cancel()
            elif self.is_due:
                self.urge()


@contextmanager
def _cancelled_on_error(fetches: deque[_Fetch]) -> Iterator[None]:
    """So that their threads end, and the servers stop making them."""
    try:
        yield
    except BaseException:
        for fetch in fetches:
            fetch.cancel()
        raise


def _copied(arrival: Arrival) -> tuple[Batch, Label]:
    try:
        return unpack(arrival.label, arrival.read), arrival.label
    except (ValueError, EOFError, IndexError) as error:
        raise not_understood(arrival.address, error) from None


class SharedFeed(Feed):
    """It connects afresh after a fork, unpickling, `close` or a refusal, and holds servers to what it first met."""

    def __init__(
        self,
        addresses: list[Address],
        keys: Folder | None,
        prefetch: int | None,
        warn_after: float | None,
        timeout: float | None,
    ) -> None:
        self._addresses, self._prefetch = addresses, prefetch
        self._keys = None if keys is None else os.path.abspath(keys)
        self._connection: Connection | None = None
        self._first: tuple[Address, Description] | None = None
        try:
            self._first = self._meet(_Lateness(addresses, keys is not None, warn_after, timeout))
        except BaseException:
            self.close()
            raise
        self._served = served = self._first[1]
        self.path, self.split = served.path, served.split
        self.batch_size, self.drop_last = served.settings.batch_size, served.settings.drop_last
        self.tuple_names = served.settings.tuple_names

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_connection": None}

    def _meet(self, lateness: "_Lateness") -> tuple[Address, Description]:
        connection, began = self._connected(), time.monotonic()
        while not connection.first and not connection.error:
            time.sleep(_POLL_SECONDS)
            lateness.check(connection, "the first answer", time.monotonic() - began)
        deadline = time.monotonic() + _GRACE_SECONDS
        while len(connection.servers) < len(self._addresses) and not connection.error and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
        if connection.error:
            raise connection.error
        assert connection.first
        return connection.first

    def _connected(self) -> Connection:
        connection = self._connection
        if connection is None or connection.error or connection.owner != os.getpid():
            keys = None if self._keys is None else read_keys(self._keys, "client")
            connection = self._connection = Connection(self._addresses, keys, self._first)
            weakref.finalize(self, connection.close)
        return connection

    def close(self) -> None:
        if self._connection:
            self._connection.close()

    @property
    def schema(self) -> dict[str, Field]:
        return {field.name: field for field in self._served.settings.fields}

    def __len__(self) -> int:
        return self._served.length

    def identity(self) -> dict[str, Any]:
        return dict(self._served.settings.identity)

    def batches(self, request: Request) -> Generator[Ready, None, None]:
        connection, adapter, fetches = self._connected(), request.adapter, deque[_Fetch]()
        lateness = _Lateness(self._addresses, self._keys is not None, request.warn_after, request.timeout)

        def begun() -> Iterator[_Fetch]:
            for span in _spans(request):
                fetches.append(_Fetch(connection, span))
                if len(fetches) == 1:
                    fetches[0].urge()
                yield fetches[-1]

        def check(seconds: float) -> None:
            with _cancelled_on_error(fetches):
                lateness.check(connection, f"a batch of {self.split!r}", seconds)

        # Each batch has a thread, or one that has arrived could keep its place from an earlier one that needs it.
        results = in_threads(
            partial(self._ready, adapter),
            begun(),
            limits.BATCHES_ASKED,
            partial(self._ahead, connection, prefetch_bytes(request.schedule.world_size)),
            lambda _, seconds: check(seconds),
            lambda ready: adapter.anticipate(ready.batches[0]),
        )
        with prompt_handover(), closing(results), _cancelled_on_error(fetches):
            for ready in results:
                fetches.popleft()
                check(0)
                yield ready
                if fetches:
                    fetches[0].urge()

    def _ahead(self, connection: Connection, allowed_bytes: int) -> int:
        wanted = max(2, sum(server.makers + 2 for server in connection.servers))
        affordable = max(2, allowed_bytes // (2 * self._served.batch_bytes))
        return min(self._prefetch or min(wanted, affordable), limits.BATCHES_ASKED)

    def _ready(self, adapter: Adapter, fetch: _Fetch) -> Ready:
        batch, label = fetch.result()
        # A function may add a field to some batches only.
        if list(adapter.fields) != list(self.schema):
            batch = {name: batch[name] for name in adapter.fields if name in batch}
        costs = label.stored_bytes, label.read_seconds, label.decode_seconds
        return Ready([adapter.finish(batch)], [fetch.ask.span.samples], *costs)


def _spans(request: Request) -> Iterator[Span]:
    schedule = request.schedule
    for step in request.steps:
        yield Span(
            request.epoch, schedule.position(step), schedule.position(step + 1), request.rank, schedule.world_size
        )


class _Lateness:
    """Warns of servers that have gone and of a wait that is long, and raises when it is too long."""

    def __init__(
        self, addresses: list[Address], has_keys: bool, warn_after: float | None, timeout: float | None
    ) -> None:
        self._where, self._has_keys = ", ".join(address.text for address in addresses), has_keys
        self._warn_after, self._timeout, self._warnings = warn_after, timeout, 0

    def check(self, connection: Connection, what: str, seconds: float) -> None:
        while connection.lost:
            sequel = "going on with the others" if connection.servers else "waiting for a server to start"
            message = f"the server at {connection.lost.popleft().text} has stopped answering; {sequel}."
            warnings.warn(message, RuntimeWarning, stacklevel=1)
        if self._timeout is not None and seconds >= self._timeout:
            raise StorageError(f"{self._why(connection, what, seconds)}, or raise timeout=.")
        if self._warn_after is None or seconds < self._warn_after:
            self._warnings = 0
        elif seconds >= self._warn_after * 2**self._warnings:
            self._warnings += 1
            warnings.warn(f"{self._why(connection, what, seconds)}.", RuntimeWarning, stacklevel=1)

    def _why(self, connection: Connection, what: str, seconds: float) -> str:
        late = f"{what} is {seconds:.1f} s late"
        if connection.servers:
            return f"{late}: the server at {self._where} is still making it. Check its storage and its transform"
        keys = "keys from the same `dsferry keys`" if self._has_keys else "no keys"
        return f"{late}: no server answers at {self._where}. Check that one is running there, with {keys}"
