"""A served loader's clients get what the loader itself yields. Here servers are threads of the test's own process."""

import json
import os
import pickle
import socket
import stat
import threading
import warnings
from contextlib import ExitStack
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import pytest

import readers
from readers import DamagedError, DatasetError, Loader, StorageError, limits
from readers.transforms import Normalize, RandomCrop, RandomFlip, Views
from tests.support import assert_same, converted, dsferry, need, numbered, wait_for

zmq = need("zmq")
from readers.sharing import Server, SharedLoader, make_keys  # noqa: E402
from readers.sharing.memory import View  # noqa: E402

OPTIONS = {"shuffle": True, "seed": 3, "transform": [RandomCrop(6), RandomFlip()]}
TCP = "tcp://127.0.0.1:0"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    path = tmp_path_factory.mktemp("sharing") / "data"
    converted(numbered(23), path)
    return readers.open(path)


@pytest.fixture
def local(data):
    return lambda batch_size=4, **options: Loader(data, batch_size, **OPTIONS | options)


@pytest.fixture
def served(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(Server(*arguments, **options))


def assert_streams(actual, expected):
    actual, expected = list(actual), list(expected)
    assert expected and [list(batch) for batch in actual] == [list(batch) for batch in expected]
    assert_same([list(batch.values()) for batch in actual], [list(batch.values()) for batch in expected])


@pytest.mark.parametrize(
    "options", [{}, {"drop_last": True, "weights": list(range(23))}, {"shuffle_block": 5, "fields": ["image"]}]
)
def test_epochs_ranks_and_states_are_the_loaders(local, served, options):
    served(local(**options))
    for place in ({}, {"rank": 0, "world_size": 2}, {"rank": 4, "world_size": 5}):
        ours, theirs = SharedLoader(**place), local(**options, **place)
        assert len(ours) == len(theirs)
        assert_streams([*ours, *ours], [*theirs, *theirs])
        for loader in (ours, theirs):
            loader.set_epoch(7)
        assert_streams(islice(ours, 1), islice(theirs, 1))
        assert ours.state_dict() == theirs.state_dict() and ours.stats.samples == theirs.stats.samples
        for loader in (ours, theirs):
            loader.load_state_dict(theirs.state_dict() | {"position": 2})
        assert len(ours) == len(theirs)
        assert_streams([*ours, ours.batch_at(2, -1)], [*theirs, theirs.batch_at(2, -1)])


def test_clients_share_one_decode_but_not_their_arrays(local, served):
    server = served(local())
    first, second = SharedLoader(), SharedLoader(fields=["label", "image"])
    for batch in first:
        batch["image"][...] = 0
    assert_streams(second, ({"label": batch["label"], "image": batch["image"]} for batch in local()))
    wait_for(lambda: server.stats.batches_sent == 12)
    assert (server.stats.batches_made, server.stats.batches_shared, server.stats.clients) == (6, 6, 2)

    prometheus = need("prometheus_client")
    need("readers.metrics").export(server, first, registry=(registry := prometheus.CollectorRegistry()))
    labels = {"dataset": server.path, "split": server.split}
    at = labels | {"address": "ipc://dsferry.sock"}
    assert registry.get_sample_value("dsferry_server_batches_shared_total", at) == 6
    assert registry.get_sample_value("dsferry_server_clients", at) == 2
    assert registry.get_sample_value("dsferry_loader_samples_total", labels | {"rank": "0"}) == 23


def test_a_batch_whose_place_was_reused_is_asked_for_again(local, served, monkeypatch):
    served(local())
    read, calls = View.read, []

    def torn(self, start, buffers, offset):
        read(self, start, buffers, offset)
        calls.append(offset)
        if len(calls) in (1, 3):  # the outline, and then the arrays
            buffers[-1][-1] ^= 1

    monkeypatch.setattr(View, "read", torn)
    assert_streams([SharedLoader().batch_at(0, 0)], [local().batch_at(0, 0)])
    assert len(calls) == 5


def test_a_client_that_cannot_reach_the_memory_gets_frames(local, served):
    served(local())
    os.unlink("dsferry.sock.mem")
    assert_streams(SharedLoader(), local())


def test_a_copy_a_fork_and_a_closed_loader_connect_again(local, served):
    served(local())
    loader, expected = SharedLoader(), list(local())
    assert_streams(pickle.loads(pickle.dumps(loader)), expected)
    with warnings.catch_warnings(action="ignore"):
        child = os.fork()
    if not child:
        try:
            assert_streams(loader, expected)
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    loader.close()
    assert_streams(loader, expected)


def test_requests_are_spread_alike_by_every_client(local, served):
    make_keys("keys")

    def big(batch):
        return batch | {"big": np.arange(300_000) + batch["label"][0]}

    servers = [served(local(transform=big), TCP, keys="keys") for _ in range(2)]
    addresses = [server.address for server in servers]
    for order in (addresses, addresses[::-1]):
        loader = SharedLoader(order, keys="keys")
        wait_for(lambda: len(loader.feed._connection.servers) == 2)  # noqa: B023
        assert_streams(loader, local(transform=big))
    assert [server.stats.batches_made for server in servers] == [3, 3]


def test_a_server_that_is_stuck_is_helped_out(local, served, monkeypatch):
    monkeypatch.setattr("readers.sharing.connection._HELP_AFTER_SECONDS", 0.05)
    stuck, flowing = threading.Event(), threading.Event()

    class Hanging(RandomFlip):
        def apply(self, *arguments):
            if stuck.is_set() and threading.current_thread() in makers:
                flowing.wait()
            return super().apply(*arguments)

    makers = []
    served(local(transform=Hanging()), "ipc://a")
    makers += threading.enumerate()
    served(local(transform=Hanging()), "ipc://b")
    stuck.set()
    assert_streams(SharedLoader(["ipc://a", "ipc://b"]), local(transform=RandomFlip()))
    with pytest.raises(StorageError, match="ipc://a is still making it"):
        list(SharedLoader("ipc://a", timeout=0.2))
    flowing.set()


def scaled(batch, by):
    return batch | {"label": batch["label"] * by}


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("seed", {"seed": 4}),
        ("batch_size", {"batch_size": 5}),
        ("drop_last", {"drop_last": True}),
        ("fields", {"fields": ["label"]}),
        ("transform", {"transform": partial(scaled, by=3)}),
        ("fingerprint", {}),
    ],
)
def test_servers_that_differ_are_refused(data, served, name, options):
    alike = {"batch_size": 4, "transform": partial(scaled, by=2)}
    with Server(Loader(data, **alike), "ipc://a"):
        loader = SharedLoader("ipc://a", warn_after=None)
        other = Loader(data if options else data.subset(range(22, -1, -1)), **alike | options)
        served(other, "ipc://b")
        with pytest.raises(DatasetError, match=f"has {name}=.*, but ipc://. had"):
            list(SharedLoader(["ipc://a", "ipc://b"]))
    served(other, "ipc://a")
    with warnings.catch_warnings(action="ignore"), pytest.raises(DatasetError, match=f"ipc://a has {name}="):
        list(loader)


@pytest.mark.parametrize(
    ("error", "kind", "text"),
    [
        (ZeroDivisionError("oops"), DatasetError, "ipc://dsferry.sock: ZeroDivisionError: oops"),
        (DamagedError("shard", "bad digest"), DamagedError, "shard: bad digest. Run `dsferry verify`"),
        (StorageError("disk gone"), StorageError, "disk gone"),
        ({1}, DatasetError, "the field 'extra' holds a set"),
        (np.zeros(1 << 20), DatasetError, "does not fit the buffer"),
    ],
)
def test_an_error_is_raised_at_its_step_and_is_not_kept(data, served, error, kind, text):
    faults = [error]

    def failing(batch):
        if batch["label"][0] == 8 and faults:
            if isinstance(faults[0], Exception):
                raise faults.pop()
            return batch | {"extra": faults.pop()}
        return batch

    served(Loader(data, 4, transform=failing), buffer="1MiB")
    loader, seen = SharedLoader(), []
    with pytest.raises(kind, match=text) as caught:
        for batch in loader:
            seen += batch["label"].tolist()
    assert type(caught.value) is kind and ("in failing" in caught.value.__notes__[0]) == isinstance(error, Exception)
    loader.load_state_dict(loader.state_dict())
    assert seen + [label for batch in loader for label in batch["label"]] == list(range(23))


def test_with_no_server_a_client_warns_and_then_raises(local, served):
    with pytest.warns(RuntimeWarning, match="no server answers"), pytest.raises(StorageError, match="raise timeout="):
        SharedLoader(warn_after=0.01, timeout=0.05)
    with Server(local()):
        loader = SharedLoader(timeout=0.5)
    with pytest.warns(RuntimeWarning, match="stopped answering"), pytest.raises(StorageError, match="no server answ"):
        list(loader)


class Touch:
    def __reduce__(self):
        return Path("touched").touch, ()


def test_malformed_requests_are_refused_and_others_go_on(local, served):
    server = served(local())
    batches = iter(SharedLoader())
    first = next(batches)
    with zmq.Context() as context, context.socket(zmq.DEALER) as line:
        line.linger, line.rcvtimeo = 0, 30_000
        line.connect("ipc://dsferry.sock")
        line.send_json({"type": "Want", "server": ""})
        want = {"type": "Want", "server": line.recv_json()["server"]}
        spans = [
            [0, 20, 24, 0, 1],
            [0, 0, 5, 0, 1],
            [0, 4, 4, 0, 1],
            [0, -4, 0, 0, 1],
            [0, 0, 4, 1, 1],
            [0, 0, 4, 0, 0],
        ]
        spans += [[0.5, 0, 4, 0, 1], [0, 0, 4], [0, 0, 1 << 70, 0, 1 << 69], "/etc/passwd"]
        wrong = [want | {"batches": [[0, span]]} for span in spans]
        wrong += [want | {"protocol": 0}, want | {"batches": [[0, [0, 0, 4, 0, 1]]] * (limits.BATCHES_ASKED + 1)}]
        messages = [[json.dumps(message).encode()] for message in [*wrong, [], {"type": "Answer"}, None]]
        messages += [[b""], [b"\xff"], [b"[" * 20_000], [b"9" * 9000], [pickle.dumps(Touch())], [b"{}", b"{}"]]
        for message in messages:
            line.send_multipart(message)
            assert "refused a request" in line.recv_json()["arguments"][0]
        with line.get_monitor_socket(zmq.EVENT_DISCONNECTED) as monitor:
            line.send(json.dumps(want).encode().ljust(limits.REQUEST_BYTES + 1))
            assert monitor.poll(30_000)
            line.disable_monitor()
    with socket.socket(socket.AF_UNIX) as raw:
        raw.connect("dsferry.sock")
        raw.sendall(b"GET / HTTP/1.1\r\n\r\n" * 10)
    assert_streams([first, *batches], local())
    assert server.stats.refusals == len(messages) and not os.path.exists("touched")


def test_a_malformed_reply_is_an_error(served):
    with zmq.Context() as context, context.socket(zmq.ROUTER) as other:
        other.bind("ipc://other")
        thread = threading.Thread(
            target=lambda: other.send_multipart([other.recv_multipart()[0], pickle.dumps(Touch())])
        )
        thread.start()
        with pytest.raises(DatasetError, match="ipc://other: a reply is not valid"):
            SharedLoader("ipc://other")
        thread.join()
    assert not os.path.exists("touched")


def test_sockets_are_private_and_replace_only_dead_ones(local, served):
    with socket.socket(socket.AF_UNIX) as dead:
        dead.bind("dsferry.sock")
    mask = os.umask(0)
    try:
        server = served(local())
    finally:
        os.umask(mask)
    assert [stat.S_IMODE(os.stat(name).st_mode) for name in os.listdir()] == [0o600] * 2
    with pytest.raises(DatasetError, match="listening there already"):
        Server(local())
    assert_streams(SharedLoader(), local())
    server.close()
    Path("notes").write_text("mine")
    with pytest.raises(DatasetError, match="not a socket"):
        Server(local(), "ipc://notes")
    assert os.listdir() == ["notes"] and Path("notes").read_text() == "mine"


def test_addresses_that_are_refused(local, served):
    from readers.sharing.addresses import parse

    for address, insecure, text in [
        (TCP, False, "tcp needs keys.*On loopback"),
        ("tcp://*:5000", True, "tcp needs keys"),
        ("tcp://0.0.0.0:5000", True, "tcp needs keys"),
        ("tcp://127.0.0.1.example:5000", True, "tcp needs keys"),
        ("tcp://127.0.0.1:1;192.0.2.1:5000", True, "not an address"),
        ("ipc://@abstract", False, "must name a file"),
        ("ipc://" + "x" * 100, False, "at most 99 bytes"),
        ("train.sock", False, "not an address"),
    ]:
        with pytest.raises(DatasetError, match=text):
            parse(address, False, insecure)
    server = served(local(), TCP, insecure=True)
    for take in (partial(Server, local()), SharedLoader):
        with pytest.raises(DatasetError, match="tcp needs keys"):
            take(server.address)
    assert_streams(SharedLoader(server.address, insecure=True), local())
    with pytest.raises(StorageError, match="in use"):
        Server(local(), server.address, insecure=True)


def test_only_the_clients_key_is_admitted(local, served):
    assert dsferry("keys", "keys").code == 0 and "never replaced" in dsferry("keys", "keys").err
    modes = [stat.S_IMODE(os.stat(path).st_mode) for path in ("keys", "keys/server.key", "keys/client.key")]
    assert modes == [0o700, 0o600, 0o600]
    server = served(local(), TCP, keys="keys")
    make_keys("other")
    ours, theirs = (json.loads(Path(folder, "client.key").read_text()) for folder in ("keys", "other"))
    # This client knows the server's public key, which is all that CURVE itself asks.
    Path("other/client.key").write_text(json.dumps(theirs | {"peer": ours["peer"]}))
    for options in ({"keys": "other"}, {"insecure": True}):
        with pytest.raises(StorageError, match="no server answers"):
            SharedLoader(server.address, timeout=0.3, **options)
    assert wait_for(lambda: server.stats.refusals)
    assert_streams(SharedLoader(server.address, keys="keys"), local())
    os.chmod("keys/client.key", 0o644)
    Path("other/client.key").write_text(json.dumps(theirs | {"peer": "~" * 40}))
    for folder, text in (("keys", "other users can read"), ("other", "not a key file"), ("none", "No such file")):
        with pytest.raises(DatasetError, match=text):
            SharedLoader(server.address, keys=folder)


def test_what_cannot_be_served(data, local, served):
    for flags, text in [
        (["--buffer", "1000"], "Raise --buffer to 1MiB"),
        (["--buffer", "lots"], "is not a size"),
        (["--transform", "os:nothing"], "--transform 'os:nothing' cannot be loaded"),
        (["--transform", "os:sep"], "not a batch transform"),
        (["--threads", 1, "--processes", 1], "not both"),
        (["--metrics", "web"], "write PORT or HOST:PORT"),
    ]:
        result = dsferry("serve", data.path, *flags)
        assert result.code == 2 and text in result.err and "--debug" not in result.err
    with pytest.warns(RuntimeWarning, match="room for only .* of 50 workers"):
        served(local(threads=50), buffer=20_000)
    with pytest.raises(TypeError, match="Loader of a dataset, not a SharedLoader"):
        Server(SharedLoader(), "ipc://again")


def test_torch(data, local, served):
    TorchLoader = need("readers.torch").TorchLoader
    options = OPTIONS | {"transform": [RandomCrop(6), Normalize(0.5, 0.25)]}
    served(local(**options))
    shared, expected = SharedLoader(rank=1, world_size=2), TorchLoader(data, 4, rank=1, world_size=2, **options)
    loader = TorchLoader(shared, device="cpu")
    shared.set_epoch(2)
    expected.set_epoch(2)
    assert_same([list(batch) for batch in loader], [list(batch) for batch in expected])
    assert loader.state_dict() == shared.state_dict() == expected.state_dict()
    assert next(iter(TorchLoader(shared, device="meta", as_dict=True)))["image"].is_meta
    with pytest.raises(TypeError, match="Clients choose the framework"):
        Server(expected, "ipc://torch")


def test_a_tuple_has_the_fields_that_steps_make(data, local, served):
    TorchLoader = need("readers.torch").TorchLoader
    options = OPTIONS | {"transform": Views(image=RandomCrop(6), small=RandomCrop(4))}
    served(local(**options))
    ours, theirs = next(iter(TorchLoader(SharedLoader()))), next(iter(TorchLoader(data, 4, **options)))
    assert [tuple(column.shape) for column in ours] == [(4, 3, 6, 6), (4, 3, 4, 4), (4,)]
    assert_same([list(ours)], [list(theirs)])


def test_a_field_that_a_function_adds_is_not_left_out_of_a_tuple_unasked(local, served):
    TorchLoader = need("readers.torch").TorchLoader
    served(local(transform=lambda batch: batch | {"twice": 2 * batch["label"]}))
    with pytest.raises(readers.DatasetError, match=r"say which of .*'twice'"):
        TorchLoader(SharedLoader())
    labels, twice = next(iter(TorchLoader(SharedLoader(), fields=["label", "twice"])))
    assert twice.tolist() == [2 * label for label in labels.tolist()]


def test_tf_data(data, local, served):
    tf_dataset = need("readers.tensorflow").tf_dataset
    served(local())
    ours, theirs = tf_dataset(SharedLoader()), tf_dataset(data, 4, **OPTIONS)
    assert ours.element_spec == theirs.element_spec and len(ours) == 6
    assert_same(*([list(batch) for _ in range(2) for batch in each] for each in (ours, theirs)))


def test_keras(data, local, served):
    keras, KerasDataset = need("keras"), need("readers.keras").KerasDataset
    served(local())
    model = keras.Sequential([keras.Input((6, 6, 3)), keras.layers.Flatten()])
    ours, theirs = KerasDataset(SharedLoader(), workers=2), KerasDataset(data, 4, **OPTIONS)
    assert_same(model.predict(ours, verbose=0), model.predict(theirs, verbose=0))
