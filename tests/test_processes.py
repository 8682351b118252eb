"""`processes=`: the same stream as threads, and workers that neither hang their parent nor outlive it."""

import copy
import gc
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import readers
from readers import Loader
from readers.loading import channel, prefetch
from readers.transforms import RandomCrop, RandomFlip
from tests.support import ROOT, assert_same, converted, flip, numbered, python, wait_for

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="looks at processes through /proc")
COUNT = 23


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    path = tmp_path_factory.mktemp("processes") / "data"
    converted(numbered(COUNT, 64), path, shard_size=100_000)
    return readers.open(path)


@pytest.fixture(scope="module")
def shared(data):
    steps = []
    loader = Loader(data, 4, transform=lambda batch: steps[0](batch) | {"pid": os.getpid()}, processes=1)
    yield loader, steps
    loader.close()


@pytest.fixture
def running(shared, monkeypatch):
    """A loader with the given step. One worker serves all these tests, since it takes a while to start."""
    monkeypatch.setattr(prefetch, "_JOIN_SECONDS", 0.5)
    loader, steps = shared

    def running(step=dict):
        steps[:] = [step]
        return loader

    return running


def labels(batches):
    return [int(label) for batch in batches for label in batch["label"]]


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def test_the_stream_and_state_are_those_of_threads_and_workers_last(data):
    def invert(batch):
        return batch | {"image": 255 - batch["image"], "pid": os.getpid()}

    options = {"shuffle": True, "seed": 3, "transform": [RandomCrop(60, 2), invert, RandomFlip()]}
    data.read([0])  # the first read opens the one descriptor that watches files, for good
    before = len(os.listdir("/proc/self/fd"))
    threads, processes = Loader(data, 3, **options), Loader(data, 3, processes=2, **options)
    pairs = []
    for _ in range(2):
        for pair in zip(threads, processes, strict=True):
            pairs.append(pair)
            assert threads.state_dict() == processes.state_dict()
    next(iter(processes))
    processes.load_state_dict(processes.state_dict())
    pairs += zip(list(threads)[1:], processes, strict=True)
    for expected, batch in pairs:
        assert_same([batch[name] for name in data.fields], [expected[name] for name in data.fields])
        batch["image"][:] = batch["label"][:] = 0  # later batches are still to be compared
    assert processes.stats.bytes == threads.stats.bytes and processes.stats.decode_seconds > 0
    pids = {batch["pid"] for _, batch in pairs}
    assert len(pids - {os.getpid()}) == 2 and all(map(is_alive, pids))
    assert copy.deepcopy(processes).state_dict() == processes.state_dict()
    del processes
    assert not any(map(is_alive, pids))
    wait_for(lambda: len(os.listdir("/proc/self/fd")) <= before, 5)


def test_a_step_that_has_changed_is_sent_again_and_any_batch_comes_back(running):
    def ragged(batch):
        return {"many": [np.full(20_000 + n, n % 251, np.uint8) for n in range(1100)], "turned": batch["image"].T}

    first = next(iter(running()))
    loader = running(lambda batch: ragged(batch) if 0 in batch["label"] else batch)
    second = next(iter(loader))
    assert_same([second["many"], second["turned"]], list(ragged(first).values()))
    assert first["pid"] == second["pid"]


def test_a_transfer_goes_on_where_a_call_stopped_short(tmp_path):
    buffers = [memoryview(b"abcde"), memoryview(b"fg"), memoryview(b"hijklmn")]
    with open(tmp_path / "file", "wb") as file:
        channel.transfer(lambda fd, parts, at: os.pwrite(fd, b"".join(parts)[:3], at), file.fileno(), buffers)
    assert (tmp_path / "file").read_bytes() == b"abcdefghijklmn"


def test_errors_keep_their_type_and_their_turn(running):
    class PickyError(Exception):
        def __init__(self, what, number):
            super().__init__(f"{what} {number}")
            self.number = number

    def fail_late(batch):
        if 12 in batch["label"]:
            raise PickyError("boom", 12)
        return batch

    def fail_oddly(batch):
        raise KeyError(threading.Lock())

    seen = []
    with pytest.raises(PickyError, match="boom 12") as caught:
        seen.extend(running(fail_late))
    assert labels(seen) == list(range(12)) and caught.value.number == 12 and "fail_late" in caught.value.__notes__[0]
    with pytest.raises(RuntimeError, match="KeyError: <unlocked"):
        list(running(fail_oddly))
    with pytest.raises(TypeError, match="cannot leave its worker"):
        list(running(lambda batch: {"lock": threading.Lock()}))
    assert next(iter(running()))["pid"] == seen[0]["pid"]


def test_a_step_that_cannot_be_sent_or_loaded_says_what_works(running, tmp_path, monkeypatch):
    lock = threading.Lock()
    with pytest.raises(TypeError, match=r"cannot be sent.*lock.*lambdas.*threads"):
        list(running(lambda batch: lock and batch))
    list(running())
    (tmp_path / "found_later.py").write_text("def step(batch): return batch")
    monkeypatch.syspath_prepend(tmp_path)
    step = __import__("found_later").step
    (tmp_path / "found_later.py").unlink()
    with pytest.raises(TypeError, match=r"cannot load.*found_later.*lambdas"):
        list(running(step))


def test_full_shared_memory_is_an_error(running):
    def limited(size):
        def step(batch):
            import resource

            resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))
            return batch

        return step

    with pytest.raises(readers.StorageError, match=r"shared memory has no room.*batch_size"):
        list(running(limited(1000)))
    assert labels(running(limited(-1))) == list(range(COUNT))


def test_overlapping_passes_do_not_mix(running):
    loader = running()
    for first, second in zip(loader, loader, strict=True):
        assert_same(first["image"], second["image"])
    gc.collect()
    assert is_alive(first["pid"]) != is_alive(second["pid"])


def test_a_dead_worker_raises_and_is_replaced(running, tmp_path):
    done = tmp_path / "done"

    def die_leaving_a_child(batch):
        if not os.fork():  # it holds the worker's end of the line open
            while not done.exists():
                time.sleep(0.02)
        os._exit(7)

    try:
        with pytest.raises(readers.StorageError, match="exited with status 7"):
            list(running(die_leaving_a_child))
    finally:
        done.touch()
    batches = list(running())
    assert labels(batches) == list(range(COUNT))
    os.kill(batches[0]["pid"], signal.SIGKILL)
    with pytest.raises(readers.StorageError, match=r"was killed\. If memory ran out"):
        list(running())


def test_a_timeout_spares_the_start_and_ends_a_stuck_worker(data, monkeypatch):
    def stick(batch):
        time.sleep(100 if 8 in batch["label"] else 0)
        return {"pid": os.getpid()}

    monkeypatch.setattr(prefetch, "_JOIN_SECONDS", 0.1)
    loader, seen = Loader(data, 4, transform=stick, processes=1, prefetch=1, timeout=0.5), []
    with pytest.raises(readers.StorageError, match="a transform is still running"):
        seen.extend(loader)
    assert len(seen) == 2 and not is_alive(seen[0]["pid"])


def test_damage_is_the_same_error(dst):
    converted(numbered(COUNT), dst)
    flip(dst / "train/image-00000.bin", 4000)
    errors = []
    for processes in (0, 1):
        with pytest.raises(readers.DamagedError) as caught:
            list(Loader(readers.open(dst), 4, processes=processes))
        errors.append(str(caught.value))
    assert errors[0] == errors[1]


UNGUARDED = """
import ctypes, os, signal, sys, threading, readers
signal.signal(signal.SIGINT, signal.default_int_handler)
print("script", flush=True)
stuck = False
def step(batch):
    if stuck:
        print(os.getpid())
        ctypes.PyDLL(None).sleep(100)  # holds the GIL
    return batch
loader = readers.Loader(readers.open(sys.argv[1]), 4, transform=step, processes=1)
starter = threading.Thread(target=list, args=[loader])
starter.start()
starter.join()
readers.loading.prefetch._JOIN_SECONDS, stuck = 0.1, True
list(loader)
"""


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_no_worker_outlives_a_script_without_a_main_guard(data, tmp_path, number):
    (tmp_path / "train.py").write_text(UNGUARDED)
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "env": os.environ | {"PYTHONPATH": search_path()}}
    with subprocess.Popen([sys.executable, tmp_path / "train.py", data.path], process_group=0, **options) as script:
        assert script.stdout.readline() == b"script\n"
        worker = int(script.stdout.readline())
        held = [os.readlink(path) for path in Path(f"/proc/{worker}/fd").iterdir()]
        os.killpg(script.pid, number)
        wait_for(lambda: not is_alive(worker), 10)
        assert script.stderr.read().count(b"KeyboardInterrupt") == (number == signal.SIGINT)
    assert not [name for name in held if name.startswith("/dev/shm")]


def search_path():
    return os.pathsep.join([str(ROOT), *sys.path])


def test_a_module_that_runs_the_loader_when_imported_does_not_start_workers_for_ever(data, tmp_path, monkeypatch):
    run = f"list(readers.Loader(readers.open({data.path!r}), 4, transform=step, processes=1))"
    (tmp_path / "eager.py").write_text(f"import readers\ndef step(batch): return batch\n{run}")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(TypeError, match="__main__"):
        __import__("eager")


FORKED = """
import os, sys, readers
loader = readers.Loader(readers.open(sys.argv[1]), 1, processes=int(sys.argv[2]))
batches = iter(loader)
next(batches)
if not os.fork():
    try:
        list(batches)
    except readers.DatasetError as error:
        loader.load_state_dict(loader.state_dict())
        print("before a fork" in str(error), len(list(loader)))
    sys.exit()
os.wait()
print(len(list(batches)))
"""


@pytest.mark.parametrize("processes", [0, 1])
def test_a_forked_child_cannot_go_on_with_a_pass_but_can_resume_it(data, processes):
    assert python(FORKED, data.path, processes, timeout=60).split() == ["True", "22", "22"]
