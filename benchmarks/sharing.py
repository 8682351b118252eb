"""One server against local loaders, with every contender in a process of its own.

Processes start and warm up before they are timed. Each timed epoch is a new one, so the server's buffer never has it.
"""

import itertools
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import readers
from benchmarks.data import Data
from benchmarks.harness import Figure, ratio
from readers.sharing import Server, SharedLoader, make_keys
from readers.transforms import RandomFlip, RandomResizedCrop

_SAMPLES = 2560
_ROUNDS = 5
_epochs = itertools.count()


class _Cost(NamedTuple):
    seconds: float
    cpu_seconds: float


def _child(role: str, path: str, address: Any, threads: int | None, options: dict[str, Any]) -> None:
    """Runs each epoch whose number it is sent, if it is not a server, and answers with its processor time so far."""
    if role == "client":
        loader: readers.Loader = SharedLoader(address, **options)
    else:
        steps = [RandomResizedCrop(224), RandomFlip()]
        loader = readers.Loader(readers.open(path), 64, shuffle=True, transform=steps, threads=threads)
    print(json.dumps(Server(loader, address, **options).address if role == "server" else None), flush=True)
    for line in sys.stdin:
        if line.strip():
            loader.set_epoch(int(line))
            assert sum(len(batch["image"]) for batch in loader) == _SAMPLES
        print(time.process_time(), flush=True)


class _Process:
    def __init__(self, process: Any) -> None:
        self._process = process
        self.address = self.answer()

    def tell(self, line: object) -> None:
        print(line, file=self._process.stdin, flush=True)

    def answer(self) -> Any:
        return json.loads(self._process.stdout.readline())

    def cpu_seconds(self) -> float:
        self.tell("")
        return self.answer()


@contextmanager
def _starter(data: Data) -> Iterator[Any]:
    path = str(data.converted(data.photos(_SAMPLES), "memmap"))

    def start(role: str, address: Any = None, threads: int | None = None, **options: Any) -> _Process:
        command = [sys.executable, "-m", __name__, json.dumps([role, path, address, threads, options])]
        process = stack.enter_context(
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        )
        stack.callback(process.kill)
        return _Process(process)

    with ExitStack() as stack:
        yield start, Path(stack.enter_context(tempfile.TemporaryDirectory()))


def _epoch(loaders: Sequence[_Process], servers: Sequence[_Process] = ()) -> _Cost:
    before = sum(process.cpu_seconds() for process in (*loaders, *servers))
    began, epoch = time.perf_counter(), next(_epochs)
    for process in loaders:
        process.tell(epoch)
    after = sum(process.answer() for process in loaders)
    seconds = time.perf_counter() - began
    return _Cost(seconds, after + sum(process.cpu_seconds() for process in servers) - before)


def _costs(*contenders: Any) -> list[_Cost]:
    """They take turns, and the first round is not counted."""
    _, *rounds = ([_epoch(*contender) for contender in contenders] for _ in range(_ROUNDS + 1))
    return [_Cost(*map(median, zip(*costs, strict=True))) for costs in zip(*rounds, strict=True)]


def sweep(data: Data) -> Iterator[Figure]:
    with _starter(data) as (start, folder):
        server = start("server", f"ipc://{folder}/train.sock", buffer="512MiB")
        local, clients = [start("local") for _ in range(4)], [start("client", server.address) for _ in range(4)]
        one, four, shared_one, shared = _costs([local[:1]], [local], [clients[:1], [server]], [clients, [server]])
    what = "processor time of four clients and their server"
    yield ratio(what, shared.cpu_seconds, "one local loader", one.cpu_seconds, " s", most=1.4)
    rates = [_SAMPLES / cost.seconds for cost in (one, four, shared_one, shared)]
    yield ratio("each of four clients", rates[3], "each of four local loaders", rates[1], "/s", least=2.8)
    yield ratio("one client over ipc", rates[2], "a local loader", rates[0], "/s", least=0.9)


def over_tcp(data: Data) -> Iterator[Figure]:
    for name, least in (("without keys", 1.5), ("with keys", 1.5)):
        with _starter(data) as (start, folder):
            make_keys(folder)
            options = {"keys": str(folder)} if name == "with keys" else {"insecure": True}
            servers = [start("server", "tcp://127.0.0.1:0", 1, buffer="256MiB", **options) for _ in range(2)]
            clients = [start("client", [server.address for server in servers[:count]], **options) for count in (1, 2)]
            one, two = (_SAMPLES / cost.seconds for cost in _costs([clients[:1]], [clients[1:]]))
        yield ratio(f"two one-thread servers over loopback tcp, {name}", two, "one", one, "/s", least=least)


if __name__ == "__main__":
    _child(*json.loads(sys.argv[1]))
