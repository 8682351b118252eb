"""A server's conversation with its clients: from their messages to batches that are made, kept and sent."""

import traceback
from collections.abc import Sequence
from dataclasses import dataclass

import zmq

from readers import limits
from readers.errors import DamagedError, DatasetError, StorageError
from readers.sharing.cache import Cache, Client, Entry
from readers.sharing.making import Makers
from readers.sharing.memory import Memory
from readers.sharing.messages import PROTOCOL, Answer, Failure, Want, decode, encode
from readers.sharing.packing import Packed
from readers.text import format_size

# So that a client that floods the server cannot keep it from its other work.
_MESSAGES_IN_A_TURN = 64
_MOST_TEXT = 1 << 14


@dataclass
class ServerStats:
    """Totals since a server started, but for `clients` and `buffer_bytes`. `readers.metrics` says what each counts."""

    batches_made: int = 0
    batches_sent: int = 0
    batches_shared: int = 0
    sent_bytes: int = 0
    read_seconds: float = 0.0
    decode_seconds: float = 0.0
    held_seconds: float = 0.0
    errors: int = 0
    refusals: int = 0
    clients: int = 0
    buffer_bytes: int = 0


class Answering:
    """For one thread. It never waits: what cannot be done in this turn is tried in the next."""

    def __init__(self, socket: "zmq.Socket[bytes]", makers: Makers, memory: Memory, stats: ServerStats) -> None:
        self._socket, self._makers, self._memory, self._stats = socket, makers, memory, stats
        self._description, self._name = makers.description, makers.description.server
        self._greeting = encode(self._description)
        self._cache = Cache(makers.room)
        self._in_hand = 0
        self._made: dict[Entry, Packed] = {}

    def turn(self, now: float) -> None:
        cache, stats = self._cache, self._stats
        cache.advance(now)
        self._listen()
        self._collect()
        self._store()
        while self._in_hand < self._makers.slots and (entry := cache.next_to_make()):
            self._in_hand += 1
            self._makers.submit(entry)
        for client in cache.clients.values():
            self._answer(client)
        stats.clients, stats.buffer_bytes, stats.held_seconds = len(cache.clients), cache.space.used, cache.held_seconds

    def _listen(self) -> None:
        for _ in range(_MESSAGES_IN_A_TURN):
            try:
                name, *frames = self._socket.recv_multipart(zmq.NOBLOCK)
            except zmq.Again:
                return
            try:
                self._hear(name, frames)
            except ValueError as error:
                self._stats.refusals += 1
                reason = f"the server refused a request: {str(error)[:200]}."
                self._send(name, encode(Failure(self._name, None, "DatasetError", [reason])))

    def _hear(self, name: bytes, frames: list[bytes]) -> None:
        if len(frames) != 1:
            raise ValueError("it must be one frame")
        want: Want = decode(frames[0], Want)
        if want.protocol != PROTOCOL:
            raise ValueError("it is from another version of dsferry. Install the same one on both sides")
        if name not in self._cache.clients and len(self._cache.clients) >= limits.CLIENTS:
            raise ValueError(f"it has {limits.CLIENTS:,} clients already. Start another server")
        if want.server != self._name:
            self._send(name, self._greeting)
            return
        for _, span in want.batches:
            if not span.is_within(self._description.length, self._description.settings.batch_size):
                raise ValueError(f"there is no batch {span}")
        self._cache.hear(name, want)

    def _collect(self) -> None:
        while not self._makers.finished.empty():
            entry, outcome = self._makers.finished.get()
            if isinstance(outcome, BaseException):
                self._fail(entry, outcome)
            elif outcome.label.size > self._makers.room:
                size = format_size(outcome.label.size)
                self._fail(entry, DatasetError(f"a batch of {size} does not fit the buffer. Raise --buffer."))
            else:
                self._made[entry] = outcome
                self._stats.batches_made += 1
                self._stats.read_seconds += outcome.label.read_seconds
                self._stats.decode_seconds += outcome.label.decode_seconds

    def _store(self) -> None:
        for entry, (label, buffers) in list(self._made.items()):
            if not self._cache.place(entry, label.size, set(self._made)):
                return
            del self._made[entry]
            try:
                self._memory.write(buffers, entry.offset)
            except StorageError as error:
                self._fail(entry, error)
            else:
                entry.label = label
                self._in_hand -= 1

    def _fail(self, entry: Entry, error: BaseException) -> None:
        """Tell those who are waiting. The error is not kept, so whoever asks next gets another try."""
        self._in_hand -= 1
        self._stats.errors += 1
        self._cache.drop(entry)
        kind, arguments = _told(error)
        trace = "".join(traceback.format_exception(error))[-_MOST_TEXT:]
        for client in self._cache.clients.values():
            for ticket in [ticket for ticket, wanted in client.unanswered() if wanted is entry]:
                if self._send(client.name, encode(Failure(self._name, ticket, kind, arguments, trace))):
                    client.answered.add(ticket)

    def _answer(self, client: Client) -> None:
        for ticket, entry in client.unanswered():
            if entry.label is None:
                continue
            answer = Answer(self._name, ticket, entry.label, None if client.in_frames else entry.offset)
            frames = self._memory.frames(entry.offset, entry.label.size) if client.in_frames else []
            if not self._send(client.name, encode(answer), frames):
                return
            client.answered.add(ticket)
            self._stats.batches_sent += 1
            self._stats.batches_shared += entry.times_sent > 0
            self._stats.sent_bytes += entry.label.size
            entry.times_sent += 1

    def _send(self, name: bytes, message: bytes, frames: Sequence[memoryview] = ()) -> bool:
        """False if the client has gone, or is not reading."""
        try:
            self._socket.send_multipart([name, message, *frames], zmq.NOBLOCK, copy=False)
        except zmq.ZMQError as error:
            if error.errno not in (zmq.EAGAIN, zmq.EHOSTUNREACH):
                raise
            return False
        return True


def _told(error: BaseException) -> tuple[str, list[str]]:
    """The name of the class that a client is to raise, and its arguments."""
    if isinstance(error, DamagedError):
        return "DamagedError", [error.where, error.cause]
    text = str(error) if isinstance(error, DatasetError) else f"{type(error).__name__}: {error}"
    return "StorageError" if isinstance(error, StorageError) else "DatasetError", [text[:_MOST_TEXT]]
