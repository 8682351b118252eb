"""Servers and clients in processes of their own, which are killed, stopped and started again in mid-epoch."""

import os
import signal
import subprocess
import sys
import urllib.request
from contextlib import ExitStack, suppress
from itertools import islice
from pathlib import Path

import pytest

import readers
from readers import Loader, StorageError
from readers.transforms import RandomCrop
from tests.support import DSFERRY, ROOT, converted, need, numbered, wait_for

need("zmq")
from readers.sharing import Server, SharedLoader, make_keys  # noqa: E402
from tests.test_sharing import assert_streams  # noqa: E402

SERVER = """
import sys, readers
from readers.sharing import serve
from readers.transforms import RandomCrop
loader = readers.Loader(readers.open(sys.argv[1]), 2, shuffle=True, transform=RandomCrop(6))
serve(loader, sys.argv[2], keys=sys.argv[3] if sys.argv[3:] else None)
"""
# It takes as many batches as it is told to, and prints their labels.
CLIENT = """
import itertools, sys
from readers.sharing import SharedLoader
batches = iter(SharedLoader())
for count in sys.stdin:
    print(*(label for batch in itertools.islice(batches, int(count)) for label in batch["label"]), flush=True)
"""
STEPS = """
import os
from readers.transforms import RandomCrop

def mortal(batch):
    if os.path.exists("poison"):
        os._exit(3)
    return batch

steps = [RandomCrop(6), mortal]
"""


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    path = tmp_path_factory.mktemp("sharing") / "data"
    converted(numbered(121), path)
    return readers.open(path)


@pytest.fixture
def local(data):
    return Loader(data, 2, shuffle=True, transform=RandomCrop(6), threads=2)


@pytest.fixture
def start(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    environment = os.environ | {"PYTHONPATH": str(ROOT), "OPENBLAS_NUM_THREADS": "1"}

    def start(*command):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        process = stack.enter_context(subprocess.Popen(command, text=True, env=environment, **pipes))
        stack.callback(process.kill)
        return process

    with ExitStack() as stack:
        yield start


def memories():
    """The files of shared memory that this process has open."""
    found = set()
    for path in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            found |= {path.stat().st_ino} if "dsferry-batch" in os.readlink(path) else set()
    return found


def test_a_killed_server_leaves_no_memory_and_its_successor_is_picked_up(data, local, start):
    before = memories()
    server = start(sys.executable, "-c", SERVER, data.path, "ipc://a")
    batches = iter(SharedLoader("ipc://a"))
    seen = list(islice(batches, 10))
    assert len(memories() - before) == 1
    server.kill()
    wait_for(lambda: not memories() - before)
    start(sys.executable, "-c", SERVER, data.path, "ipc://a")
    with pytest.warns(RuntimeWarning, match="ipc://a has stopped answering"):
        assert_streams([*seen, *batches], local)


def test_a_client_goes_on_past_a_killed_server_and_a_frozen_one(data, local, start, monkeypatch):
    monkeypatch.setattr("readers.sharing.link._DEAD_MILLISECONDS", 500)
    monkeypatch.setattr("readers.sharing.connection._HELP_AFTER_SECONDS", 1000)
    make_keys("keys")
    killed, frozen = (start(sys.executable, "-c", SERVER, data.path, f"ipc://{name}", "keys") for name in "ab")
    with Server(local, "tcp://127.0.0.1:0", keys="keys") as last, pytest.warns(RuntimeWarning) as caught:
        loader = SharedLoader(["ipc://a", "ipc://b", last.address], keys="keys")
        wait_for(lambda: len(loader.feed._connection.servers) == 3)
        batches = iter(loader)
        seen = list(islice(batches, 5))
        killed.kill()
        frozen.send_signal(signal.SIGSTOP)
        assert_streams([*seen, *batches], local)
    assert {f"the server at ipc://{name} has stopped answering; going on with the others." for name in "ab"} <= {
        str(warning.message) for warning in caught
    }


def test_killed_and_stopped_clients_do_not_stop_the_others(local, start):
    def take(client, count):
        print(count, file=client.stdin, flush=True)
        return list(map(int, client.stdout.readline().split()))

    expected = list(local)
    with Server(local, buffer=12_000) as server:
        killed, stopped = (start(sys.executable, "-c", CLIENT) for _ in range(2))
        take(killed, 3)
        labels, batches = take(stopped, 3), iter(SharedLoader())
        seen = list(islice(batches, 3))
        killed.kill()
        stopped.send_signal(signal.SIGSTOP)
        assert_streams([*seen, *batches], expected)
        assert server.stats.held_seconds > 0 and server.stats.buffer_bytes <= 12_000
        stopped.send_signal(signal.SIGCONT)
        assert labels + take(stopped, 100) == [label for batch in expected for label in batch["label"]]
        stopped.stdin.close()
        assert stopped.wait() == 0


def test_the_command(data, local, start):
    need("prometheus_client")
    Path("augment.py").write_text(STEPS)
    flags = ["--batch-size=2", "--shuffle", "--transform=augment.py:steps", "--processes=1", "--metrics=0"]
    server = start(*DSFERRY, "serve", data.path, *flags)
    url = server.stdout.readline().split()[-1].rstrip(".")
    assert "at ipc://dsferry.sock: 121 samples in batches of 2" in server.stdout.readline()
    loader = SharedLoader()
    Path("poison").touch()
    with pytest.raises(StorageError, match="worker process exited with status 3"):
        loader.batch_at(0, 0)
    Path("poison").unlink()
    assert_streams(loader, local)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as page:
        assert 'dsferry_server_errors_total{address="ipc://dsferry.sock"' in page.read().decode()
    server.terminate()
    assert server.stdout.read() == "Stopped. Made 61 batches and sent 61.\n"
    assert server.wait() == 0 and not list(Path().glob("*.sock*"))
