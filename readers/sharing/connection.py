"""A process's lines to its servers, and the thread that deals requests out among those that are up."""

import itertools
import math
import os
import threading
import time
from collections import deque
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec
import zmq

from readers import limits
from readers.errors import DamagedError, DatasetError, StorageError
from readers.sharing.addresses import Address
from readers.sharing.bell import Bell
from readers.sharing.keys import Keys
from readers.sharing.link import Link
from readers.sharing.messages import Answer, Description, Failure, Label, Settings, Span
from readers.sharing.packing import Read

_TURN_MILLISECONDS = 100
# When training has waited this long for a batch, a server that has nothing to do is asked for it too.
_HELP_AFTER_SECONDS = 1.0


class Arrival(NamedTuple):
    address: Address
    label: Label
    read: Read


@dataclass(eq=False)
class Ask:
    """One request for a batch. `settled` is set once it has an `outcome`."""

    ticket: int
    span: Span
    due_since: float = math.inf
    links: list[Link] = field(default_factory=list)
    outcome: Arrival | Exception | None = None
    settled: threading.Event = field(default_factory=threading.Event)

    def settle(self, outcome: Arrival | Exception) -> None:
        if self.outcome is None:
            self.outcome = outcome
            self.settled.set()

    def wait(self) -> Arrival:
        self.settled.wait()
        outcome = self.outcome
        if isinstance(outcome, Arrival):
            return outcome
        assert outcome
        raise outcome


class Connection:
    """Every server must agree with `first`, which is by default the first that answers. Any thread may ask."""

    def __init__(self, addresses: list[Address], keys: Keys | None, first: tuple[Address, Description] | None) -> None:
        self.first, self.owner = first, os.getpid()
        # Once it is set, the connection is of no more use.
        self.error: Exception | None = None
        # The addresses of servers that were up and have gone, for the training loop to warn of.
        self.lost = deque[Address](maxlen=len(addresses))
        self._asks: dict[int, Ask] = {}
        # The collector may end an abandoned pass, which releases its asks, in a thread that holds the lock.
        self._tickets, self._lock = itertools.count(), threading.RLock()
        self._bell, self._context = Bell(), zmq.Context()
        try:
            self._links = [Link(self._context, address, keys) for address in addresses]
        except BaseException:
            self._context.destroy(0)
            raise
        self._thread = threading.Thread(target=self._run, name="dsferry-client", daemon=True)
        self._thread.start()

    @property
    def servers(self) -> list[Description]:
        """Those that are up."""
        return [description for link in self._links if (description := link.description)]

    def ask(self, span: Span) -> Ask:
        with self._lock:
            ask = Ask(next(self._tickets), span)
            self._asks[ask.ticket] = ask
            if self.error:
                ask.settle(self.error)
        self._bell.ring()
        return ask

    def urge(self, ask: Ask) -> None:
        """Training is waiting for it."""
        if not ask.settled.is_set():
            ask.due_since = time.monotonic()
            self._bell.ring()

    def release(self, ask: Ask) -> None:
        """The batch has been copied, or is no longer wanted."""
        if os.getpid() == self.owner:
            # An arrival would keep its frames, or the memory of a server that may since have died.
            ask.outcome = StorageError("the pass has ended.")
            ask.settled.set()
            with self._lock:
                self._asks.pop(ask.ticket, None)
            self._bell.ring()

    def close(self) -> None:
        if os.getpid() == self.owner:
            self.error = self.error or DatasetError("the loader was closed during a pass. Begin a new one.")
            self._bell.ring()
            if threading.current_thread() is not self._thread:
                self._thread.join()

    def _run(self) -> None:
        try:
            while not self.error:
                self._turn()
        except Exception as error:
            self.error = error
        finally:
            self._context.destroy(0)
        self._links = []
        with self._lock:
            for ask in self._asks.values():
                ask.settle(self.error)
            self._asks.clear()

    def _turn(self) -> None:
        sources: list[Any] = [(link.socket, link.events) for link in self._links]
        zmq.zmq_poll([*sources, (self._bell.fileno(), zmq.POLLIN)], _TURN_MILLISECONDS)
        self._bell.silence()
        now = time.monotonic()
        for link in self._links:
            self._listen(link)
            was_up = link.description is not None
            link.tend(now)
            if was_up and link.description is None:
                self.lost.append(link.address)
        with self._lock:
            asks = list(self._asks.values())
        self._deal([ask for ask in asks if ask.outcome is None], now)
        for link in self._links:
            its = [ask for ask in asks if link in ask.links][: limits.BATCHES_ASKED]
            due = [ask.ticket for ask in its if ask.due_since < math.inf and ask.outcome is None]
            link.say([(ask.ticket, ask.span) for ask in its], due, now)

    def _listen(self, link: Link) -> None:
        for reply, frames in link.replies():
            if isinstance(reply, Description):
                self.first = self.first or (link.address, reply)
                _check_alike(self.first, (link.address, reply))
                link.meet(reply)
            elif reply.ticket is None:
                raise _error_of(link.address, reply)
            elif link.description and link.description.server == reply.server and (ask := self._asks.get(reply.ticket)):
                if isinstance(reply, Answer):
                    ask.settle(Arrival(link.address, reply.label, link.reader(reply, frames)))
                else:
                    ask.settle(_error_of(link.address, reply))

    def _deal(self, asks: list[Ask], now: float) -> None:
        """Servers take turns in order of their ids. So every client asks the same one for a batch, and shares it."""
        by_id = {link.description.server: link for link in self._links if link.description}
        up = [by_id[name] for name in sorted(by_id)]
        if not up or not self.first:
            return
        batch_size = self.first[1].settings.batch_size
        for ask in asks:
            turn = ask.span.start // (batch_size * ask.span.world_size) + ask.span.rank
            ask.links = [link for link in ask.links if link in up] or [up[turn % len(up)]]
        _help_out(asks, up, now)


def _help_out(asks: list[Ask], up: list[Link], now: float) -> None:
    """If a batch is late, a server with nothing to do is given all that the late one owes. Whichever is first wins."""
    late = [ask for ask in asks if now - ask.due_since > _HELP_AFTER_SECONDS]
    idle = [link for link in up if late and not any(link in ask.links for ask in asks)]
    if idle:
        for ask in [ask for ask in asks if ask.links == late[0].links]:
            ask.links = [*ask.links, idle[0]]


def _error_of(address: Address, failure: Failure) -> DatasetError:
    if failure.kind == "DamagedError" and len(failure.arguments) == 2:
        error: DatasetError = DamagedError(*failure.arguments)
    else:
        kind = StorageError if failure.kind == "StorageError" else DatasetError
        error = kind(f"{address.text}: {' '.join(failure.arguments)}")
    if failure.traceback:
        error.add_note(f"On the server at {address.text}:\n{failure.traceback.rstrip()}")
    return error


def _check_alike(first: tuple[Address, Description], other: tuple[Address, Description]) -> None:
    ours, theirs = _flat(first[1].settings), _flat(other[1].settings)
    for name in ours | theirs:
        if ours.get(name) != theirs.get(name):
            values = f"{name}={theirs.get(name)!r:.200}, but {first[0].text} had {ours.get(name)!r:.200}"
            raise DatasetError(
                f"the server at {other[0].text} has {values}. Start every server with the same data, settings and code."
            )


def _flat(settings: Settings) -> dict[str, Any]:
    plain = msgspec.structs.asdict(settings)
    fields = {f"field {item.name!r}": item for item in settings.fields}
    return plain.pop("identity") | plain | {"fields": [item.name for item in settings.fields]} | fields
