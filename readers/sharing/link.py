"""A client's line to one server."""

import math
from collections.abc import Iterator
from functools import partial

import zmq

from readers import limits
from readers.errors import DatasetError
from readers.sharing.addresses import Address
from readers.sharing.keys import Keys, secure_client
from readers.sharing.memory import View, read_frames
from readers.sharing.messages import REPEAT_SECONDS, Answer, Description, Reply, Span, Want, decode, encode
from readers.sharing.packing import Read

# libzmq's own thread answers these, so a server that is only busy is not taken for dead.
_PING_MILLISECONDS = 500
_DEAD_MILLISECONDS = 2500
# libzmq gives up on a peer that broke the protocol, as one with other keys does. So a silent line is made afresh.
_REDIAL_SECONDS = 5.0


class Link:
    """For one thread. It is up while it has a `description`."""

    def __init__(self, context: "zmq.Context[zmq.Socket[bytes]]", address: Address, keys: Keys | None) -> None:
        self.address, self._context, self._keys = address, context, keys
        self.description: Description | None = None
        self._view: View | None = None
        self._said: Want | None = None
        self._said_at = -math.inf
        self._down_since: float | None = None
        self.socket = self._dial()

    def _dial(self) -> "zmq.Socket[bytes]":
        socket = self._context.socket(zmq.DEALER)
        # With `immediate`, a socket can be written to only while it is connected.
        socket.immediate, socket.linger, socket.ipv6 = True, 0, self.address.is_ipv6
        socket.maxmsgsize = limits.REPLY_FRAME_BYTES
        socket.heartbeat_ivl, socket.heartbeat_timeout = _PING_MILLISECONDS, _DEAD_MILLISECONDS
        if self._keys:
            secure_client(socket, self._keys)
        try:
            socket.connect(self.address.endpoint)
        except zmq.ZMQError as error:
            reason = zmq.strerror(error.errno or 0)
            raise DatasetError(f"{self.address.text}: {reason}. Name the server's host and port.") from None
        return socket

    @property
    def events(self) -> int:
        """What to poll for. A line that is down has something to say as soon as it connects."""
        return zmq.POLLIN | (zmq.POLLOUT if self._said is None else 0)

    def tend(self, now: float) -> None:
        if self.description and not self.socket.poll(0, zmq.POLLOUT):
            # Letting go of the view frees the memory of a server that was killed.
            self.description = self._view = self._said = None
        if self.description:
            self._down_since = None
        elif self._down_since is None:
            self._down_since = now
        elif now - self._down_since > _REDIAL_SECONDS:
            self.socket.close()
            self.socket, self._down_since, self._said = self._dial(), now, None

    def say(self, batches: list[tuple[int, Span]], due: list[int], now: float) -> None:
        """Unless the server has heard just that."""
        want = Want(self.description.server, batches, due, self._view is None) if self.description else Want("")
        must_repeat = (batches or not self.description) and now - self._said_at >= REPEAT_SECONDS
        if want != self._said or must_repeat:
            try:
                self.socket.send(encode(want), zmq.NOBLOCK)
            except zmq.Again:
                self._said = None
            else:
                self._said, self._said_at = want, now

    def replies(self) -> Iterator[tuple[Reply, list[memoryview]]]:
        while self.socket.poll(0):
            first, *frames = self.socket.recv_multipart(copy=False)
            try:
                reply = decode(first.bytes, Reply)
            except ValueError as error:
                raise not_understood(self.address, error) from None
            yield reply, [frame.buffer for frame in frames]

    def meet(self, description: Description) -> None:
        if self.description is None or self.description.server != description.server:
            self._view = View.of(self.address.memory_path, description.server) if self.address.path else None
            self.description = description

    def reader(self, answer: Answer, frames: list[memoryview]) -> Read:
        label, read, there = answer.label, partial(read_frames, frames), sum(map(len, frames))
        if answer.offset is not None and self._view:
            read, there = partial(self._view.read, answer.offset), self._view.size - answer.offset
        if not label.outline_size <= label.size <= there:
            raise not_understood(self.address, ValueError("a batch is not of its stated size"))
        return read


def not_understood(address: Address, error: Exception) -> DatasetError:
    return DatasetError(
        f"{address.text}: a reply is not valid: {str(error)[:200]}. "
        "Check that this is a dsferry server, of the same version as the client."
    )
