"""`serve` and `Server`: the sockets, and the thread that tends them."""

import os
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any, Self

import zmq

from readers import limits
from readers.errors import StorageError
from readers.loading.loader import Loader
from readers.sharing import addresses
from readers.sharing.answering import Answering, ServerStats
from readers.sharing.bell import Bell
from readers.sharing.keys import Folder, Gate, Keys, read_keys
from readers.sharing.making import Makers
from readers.sharing.memory import Memory
from readers.text import parse_size

_TURN_MILLISECONDS = 50
_REQUESTS_QUEUED = 16


class Server:
    """Serves a loader's batches from a thread, from when it is made until it is closed. Use it in a `with` block.

    The loader gives the data, the order, the transform and the workers. Its epoch and ranks are not used: each client
    has its own.

    Args:
        address: `ipc://PATH`, which only this user can open, or `tcp://HOST:PORT`. Port 0 picks a free one.
        buffer: the memory for batches, both finished and being made, such as "4GiB". By default 2 GiB, or more if
            the workers need it, but at most a quarter of the machine's memory.
        keys: a folder that `make_keys` wrote. A tcp address needs it.
        insecure: serve on a loopback tcp address without keys, to any user of this machine.
    """

    def __init__(
        self,
        loader: Loader,
        address: str = addresses.DEFAULT,
        *,
        buffer: int | str | None = None,
        keys: Folder | None = None,
        insecure: bool = False,
    ) -> None:
        place = addresses.parse(address, keys is not None, insecure)
        size = None if buffer is None else parse_size(buffer)
        secret = None if keys is None else read_keys(keys, "server")
        makers = Makers(loader, size)
        self.path, self.split, self.stats = makers.description.path, makers.description.split, ServerStats()
        self._bell, self._owner, self._is_closing = Bell(), os.getpid(), False
        self._ended = threading.Event()
        self._error: BaseException | None = None
        # What to do when each socket or descriptor can be read.
        self._handlers: dict[Any, Callable[[], None]] = {self._bell.fileno(): self._bell.silence}
        with ExitStack() as stack:
            stack.callback(self._handlers.clear)
            memory, socket = Memory(makers.room), self._bound(stack, place, secret)
            if place.path:
                listener = stack.enter_context(addresses.listening(place.memory_path))
                self._handlers[listener.fileno()] = partial(memory.hand_over, listener, makers.description.server)
            self.address = address if place.path else socket.getsockopt_string(zmq.LAST_ENDPOINT)
            stack.callback(makers.stop)
            makers.start(self._bell.ring)
            arguments = socket, Answering(socket, makers, memory, self.stats), stack.pop_all()
        self._thread = threading.Thread(target=self._run, args=arguments, name="dsferry-server", daemon=True)
        self._thread.start()

    def _bound(self, stack: ExitStack, place: addresses.Address, keys: Keys | None) -> "zmq.Socket[bytes]":
        context = zmq.Context()
        stack.callback(context.destroy, 0)
        socket = context.socket(zmq.ROUTER)
        socket.maxmsgsize = limits.REQUEST_BYTES
        socket.rcvhwm, socket.sndhwm = _REQUESTS_QUEUED, 2 * limits.BATCHES_ASKED
        socket.router_mandatory, socket.tcp_keepalive, socket.ipv6 = True, True, place.is_ipv6
        if keys:
            gate = Gate(socket, keys)
            self._handlers[gate.questions] = partial(self._admit, gate)
        if place.path:
            socket.use_fd = os.dup(stack.enter_context(addresses.listening(place.path)).fileno())
        try:
            socket.bind(place.endpoint)
        except zmq.ZMQError as error:
            advice = "Choose a free port, on one of this machine's IP addresses or on * for all of them."
            raise StorageError(f"{place.text}: {zmq.strerror(error.errno or 0)}. {advice}") from None
        return socket

    def _admit(self, gate: Gate) -> None:
        self.stats.refusals += not gate.answer()

    def _run(self, socket: "zmq.Socket[bytes]", answering: Answering, resources: ExitStack) -> None:
        poller = zmq.Poller()
        for source in (socket, *self._handlers):
            poller.register(source, zmq.POLLIN)
        try:
            with resources:
                while not self._is_closing:
                    for source, _ in poller.poll(_TURN_MILLISECONDS):
                        if source is not socket:
                            self._handlers[source]()
                    answering.turn(time.monotonic())
        except BaseException as error:
            self._error = error
        finally:
            self._ended.set()

    def wait(self) -> None:
        """Until another thread closes the server, or this one is interrupted."""
        self._ended.wait()
        if self._error:
            raise self._error

    def close(self) -> None:
        """Stop serving, free the buffer and remove the socket's files."""
        if os.getpid() == self._owner:
            self._is_closing = True
            self._bell.ring()
            self._thread.join()
            self.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def serve(loader: Loader, address: str = addresses.DEFAULT, **options: Any) -> None:
    """Serve the loader's batches to `SharedLoader`s until the program is interrupted. It takes `Server`'s options."""
    with Server(loader, address, **options) as server:
        server.wait()
