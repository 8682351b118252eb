import itertools
import json
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

import readers
from readers import Loader
from readers.loading import machine
from readers.transforms import RandomCrop, RandomFlip
from tests.support import assert_same, converted, flip, need, numbered, wait_for

COUNT = 23


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    path = tmp_path_factory.mktemp("loader") / "data"
    converted(numbered(COUNT), path, shard_size=1500)
    return readers.open(path)


def labels(batches):
    return [int(label) for batch in batches for label in batch["label"]]


@pytest.fixture
def loader_threads():
    """Those that this test has started. Another test's trainer may still hold a pass."""
    before = set(threading.enumerate())
    return lambda: [thread for thread in set(threading.enumerate()) - before if thread.name == "dsferry-prefetch"]


def test_each_pass_is_a_new_epoch_that_can_be_chosen(data):
    loader = Loader(data, 5, shuffle=True, seed=1)
    first, second = list(loader), list(loader)
    assert (
        len(first) == len(loader) == 5
        and sorted(labels(first)) == list(range(COUNT))
        and labels(first) != labels(second)
    )
    assert_same(list(first[0]["image"]), [numbered(COUNT)[n]["image"] for n in first[0]["label"]])
    assert not any(np.shares_memory(first[0]["image"], batch["image"]) for batch in first[1:] + second)
    loader.set_epoch(0)
    next(iter(loader))
    assert labels(loader) == labels(second) and loader.epoch == 2
    assert labels(Loader(data, 5)) == list(range(COUNT)) and len(labels(Loader(data, 5, drop_last=True))) == 20


def test_the_order_is_the_same_for_every_format_batch_size_and_thread_count(data, to, dst):
    converted(numbered(COUNT), dst, to)
    assert labels(Loader(readers.open(dst), 7, shuffle=True, threads=3)) == labels(
        Loader(data, 2, shuffle=True, threads=0)
    )


@pytest.mark.parametrize(("before", "after"), [(1, 1), (2, 3), (3, 1)])
@pytest.mark.parametrize("block", [None, 4])
def test_restoring_at_every_step_at_any_world_size(data, before, after, block):
    options = {"shuffle": True, "shuffle_block": block, "transform": [RandomCrop(8, 2), RandomFlip()]}

    def job(world, size):
        return [Loader(data, size, rank=rank, world_size=world, **options) for rank in range(world)]

    def pictures(batches):
        return sorted(
            (int(n), image.tobytes())
            for batch in batches
            for n, image in zip(batch["label"], batch["image"], strict=True)
        )

    reference = job(1, 4)[0]
    expected, following = pictures(reference), pictures(reference)
    loaders, seen = job(before, 3), []
    for batches in zip(*loaders, strict=True):
        seen += batches
        states = {json.dumps(loader.state_dict()) for loader in loaders}
        state = json.loads(states.pop())
        assert not states and state["position"] == len(labels(seen))
        resumed = job(after, 2)
        if 0 < COUNT - state["position"] < after:
            with pytest.raises(readers.DatasetError, match="drop_last"):
                resumed[0].load_state_dict(state)
            continue
        for loader in resumed:
            loader.load_state_dict(state)
            loader.set_epoch(0)
        lengths, rest = [len(loader) for loader in resumed], [list(loader) for loader in resumed]
        assert (
            lengths == list(map(len, rest))
            and pictures(seen + [batch for batches in rest for batch in batches]) == expected
        )
        assert pictures([batch for loader in resumed for batch in loader]) == following


def test_len_inside_a_resumed_pass_and_an_iterator_that_is_never_used(data):
    loader = Loader(data, 5)
    loader.load_state_dict(loader.state_dict() | {"position": 10})
    iter(loader)
    assert [len(loader) for _ in loader] == [3, 3, 3] and len(loader) == 5


def test_a_state_for_other_data_or_order_is_refused(data):
    state = Loader(data, 4, shuffle=True, seed=1).state_dict()
    with pytest.raises(readers.DatasetError, match="seed=1, but this loader has 2"):
        Loader(data, 4, shuffle=True, seed=2).load_state_dict(state)
    with pytest.raises(readers.DatasetError, match="fingerprint"):
        Loader(data.subset(range(COUNT)[::-1]), 4, shuffle=True, seed=1).load_state_dict(state)


def test_ranks_and_threads_come_from_the_environment(data, monkeypatch):
    monkeypatch.setattr(machine, "affinity", lambda process=0: 16)
    monkeypatch.setattr(machine, "quota", lambda: None)
    for name, value in {"RANK": "1", "WORLD_SIZE": "8", "LOCAL_WORLD_SIZE": "4"}.items():
        monkeypatch.setenv(name, value)
    loader = Loader(data, 2, transform=RandomFlip())
    assert (loader.rank, loader.world_size, loader.threads, labels(loader)) == (1, 8, 4, [2, 3, 16])
    assert len(labels(Loader(data, 2, world_size=1))) == COUNT


def test_an_error_in_a_thread_reaches_the_loop(loader_threads, data):
    def fail_late(batch):
        if 12 in batch["label"]:
            raise KeyError("boom")
        return batch

    seen = []
    with pytest.raises(KeyError, match="boom"):
        seen.extend(Loader(data, 4, transform=fail_late, threads=3))
    assert labels(seen) == list(range(12)) and not loader_threads()


def test_damage_never_shortens_an_epoch(dst):
    converted(numbered(COUNT), dst)
    flip(dst / "train/image-00000.bin", 4000)
    with pytest.raises(readers.DamagedError):
        list(Loader(readers.open(dst), 4))


def test_prefetch_is_bounded_and_break_stops_it(loader_threads, data):
    calls = []
    for _ in Loader(data, 1, transform=lambda batch: calls.append(1) or batch, threads=2, prefetch=3):
        wait_for(lambda: len(calls) == 4)
        time.sleep(0.1)
        break
    assert len(calls) == 4 and not loader_threads()


def test_ctrl_c_ends_a_process_whose_read_hangs(data):
    script = """
import readers, sys, time
list(readers.Loader(readers.open(sys.argv[1]), 1, transform=lambda batch: print(flush=True) or time.sleep(100)))
"""
    pipes = {
        "stdout": subprocess.PIPE,
        "stderr": subprocess.PIPE,
        "preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    }
    with subprocess.Popen([sys.executable, "-c", script, data.path], **pipes) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert b"KeyboardInterrupt" in process.communicate(timeout=20)[1]


def test_a_late_batch_warns_and_times_out(data):
    def slow(batch):
        time.sleep(0.6)
        return batch

    with pytest.warns(RuntimeWarning, match="late: decoding or a transform"):
        assert len(labels(Loader(data, COUNT, transform=slow, warn_after=0.1))) == COUNT
    with pytest.raises(readers.StorageError, match="timeout="):
        list(Loader(data, COUNT, transform=slow, timeout=0.1))


def test_stats_and_their_export(tmp_path):
    prometheus = need("prometheus_client")
    from prometheus_client.parser import text_string_to_metric_families

    from readers.metrics import export

    split = 'a"}\nb 1'
    converted({split: numbered(10)}, tmp_path / "data")
    loader = Loader(
        readers.open(tmp_path / "data"),
        4,
        fields=["image", "label"],
        transform=lambda b: time.sleep(0.02) or b,
        threads=0,
    )
    export(loader, registry=(registry := prometheus.CollectorRegistry()))
    list(loader)
    stats = loader.stats
    assert (stats.samples, stats.batches, stats.bytes) == (
        10,
        3,
        2000,
    ) and stats.wait_seconds >= stats.decode_seconds >= 0.06
    samples = [
        s
        for family in text_string_to_metric_families(prometheus.generate_latest(registry).decode())
        for s in family.samples
    ]
    assert {sample.labels["split"] for sample in samples} == {split}
    assert {sample.name: sample.value for sample in samples}["dsferry_loader_samples_total"] == 10


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 0},
        {"shuffle_block": 4},
        {"rank": 2, "world_size": 2},
        {"world_size": 2},
        {"threads": 0, "timeout": 1},
        {"threads": 2, "processes": 2},
        {"processes": -1},
        {"processes": "all"},
    ],
)
def test_bad_options(data, options):
    with pytest.raises(ValueError):
        Loader(data, **({"batch_size": 2} | options))


def test_a_pass_that_is_left_after_its_last_batch_is_over(data):
    loader, epochs = Loader(data, 5), []
    while loader.epoch < 2:
        epochs.append({loader.epoch for _ in itertools.islice(loader, len(loader))})
    assert epochs == [{0}, {1}]
    next(iter(loader))
    assert loader.epoch == 2
    loader.load_state_dict(loader.state_dict())
    assert labels(loader) == list(range(5, COUNT))


def test_numpy_integers_go_into_and_come_out_of_a_state(data):
    loader = Loader(data, 5, shuffle=True, shuffle_block=np.int64(4))
    loader.load_state_dict(loader.state_dict() | {"epoch": np.int64(3), "position": np.int32(5)})
    assert json.loads(json.dumps(loader.state_dict()))["epoch"] == 3 and len(labels(loader)) == COUNT - 5
    for wrong in (True, 1.0, "1"):
        with pytest.raises(readers.DatasetError, match="not valid"):
            loader.load_state_dict(loader.state_dict() | {"position": wrong})
