"""SFTP, FTP, and web servers that know no ranges. `make test-clouds` adds Google Cloud Storage and Azure."""

import http.server
import multiprocessing
import os
import threading
import uuid
import warnings
from functools import partial

import fsspec
import pytest

import convert
import readers
from convert.publish.opening import open_destination
from readers.storage import remote, retries
from readers.storage.urls import redact
from tests import file_servers
from tests.support import converted, dsferry, h5, load, need, numbered, pixels, refusal, snapshot, write

CLOUDS = ["gcs", "azure"] if os.environ.get("TEST_CLOUDS") else []
# Each shard's images are over 1 MiB, and so are read in ranges.
LARGE = [{"image": pixels(n, 400, 400), "label": n} for n in range(6)]
ODD_NAMES = ["a/1 #é%41?.png", "a/[2].png", "a2/3.png", "b/4.png"]


@pytest.fixture(autouse=True)
def fresh_clients():
    yield
    remote.forget_servers()


@pytest.fixture(scope="module")
def ssh(tmp_path_factory):
    if not file_servers.SSHD and not os.environ.get("CI"):
        pytest.skip("needs OpenSSH's server")
    home = tmp_path_factory.mktemp("ssh")
    with file_servers.openssh(home) as host, pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(home))
        patch.delenv("SSH_AUTH_SOCK", raising=False)
        yield f"sftp://{host}"


@pytest.fixture(scope="module", params=["sftp", *CLOUDS])
def top(request, tmp_path_factory):
    """The URL of an empty folder or bucket, and another client's way to put a file there."""
    folder = tmp_path_factory.mktemp(request.param)
    if request.param == "sftp":
        yield f"{request.getfixturevalue('ssh')}{folder}", lambda name, data: write(folder, {name: data})
        return
    with getattr(file_servers, request.param)(folder) as variables, pytest.MonkeyPatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(name, value)
        fsspec.config.set_conf_env(fsspec.config.conf)
        protocol = {"gcs": "gs", "azure": "az"}[request.param]
        client = fsspec.filesystem(protocol)
        client.mkdir("bucket")
        if protocol == "gs":
            yield "gs://bucket", lambda name, data: client.pipe_file(f"bucket/{name}", data)
        else:
            container = need("azure.storage.blob").ContainerClient.from_connection_string(*variables.values(), "bucket")
            yield "az://bucket", partial(container.upload_blob, overwrite=True)


@pytest.fixture
def place(top):
    """A new URL, and a function that copies a local folder below it."""
    name = uuid.uuid4().hex

    def send(folder, below):
        for path, data in snapshot(folder).items():
            top[1](f"{name}/{below}/{path}", data)
        return f"{top[0]}/{name}/{below}"

    return f"{top[0]}/{name}", send


def test_as_a_source(place, src):
    h5(write(src / "images", ODD_NAMES).parent / "a.h5", {"x": [[1, 2], [3, 4]]})
    url = place[1](src, "in")
    for name in ("images", "images/*/4.p?g", "a.h5"):
        assert load(f"{url}/{name}").report.splits == load(f"{src}/{name}").report.splits, name
    assert "nothing: no such" in refusal(f"{url}/nothing")


def _label_in_child(data, results):
    results.put(data[5]["label"])


def test_as_a_destination_and_a_dataset(place, dst, tmp_path):
    url, options = f"{place[0]}/data", {"shard_size": "1.5MB"}
    assert converted(LARGE, url, **options).splits == converted(LARGE, dst, **options).splits
    assert {path for path, _ in open_destination(url).files()} == set(snapshot(dst))
    assert converted(LARGE, url, **options).up_to_date and convert.verify(url, LARGE).ok
    data, context = readers.open(url), multiprocessing.get_context("fork")
    assert (data.read([4, 0])["image"] == [LARGE[4]["image"], LARGE[0]["image"]]).all()
    child = context.Process(target=_label_in_child, args=(data, results := context.Queue()))
    child.start()
    assert results.get(timeout=60) == 5 and data[1]["label"] == 1
    child.join()
    assert (readers.open(url, cache=tmp_path / "cache")[3]["image"] == LARGE[3]["image"]).all()
    converted(numbered(2), url, "lmdb", overwrite=True)
    assert convert.verify(url, numbered(2)).ok


def test_an_update_and_the_lock(place, src):
    source, url = place[1](write(src, ["a/1.png", "b/2.png"]), "in"), f"{place[0]}/data"
    converted(source, url)
    with open_destination(url).lock():
        assert "another dsferry" in dsferry("update", url).err
    place[1](write(src, ["a/1.png", "b/2.png", "b/3.png"]), "in")
    convert.update(url)
    assert readers.open(url).read(range(3))["label"].tolist() == [0, 1, 1] and convert.verify(url, source).ok
    assert "did not write" in dsferry("convert", src, source).err


@pytest.mark.skipif(not CLOUDS, reason="run by `make test-clouds`")
def test_large_shards_from_several_workers(place, src, dst):
    source = h5(src / "a.h5", {"image": [pixels(n, 1200, 1200) for n in range(32)]})
    options = {"workers": 2, "shard_size": "70MB"}
    report = converted(source, place[0], verify=True, **options)
    assert report.splits["train"].fingerprint == converted(source, dst).splits["train"].fingerprint


def test_sftp_leaves_no_work_folder_and_has_renames_and_copies(ssh, dst):
    converted(numbered(2), f"sftp://nas{dst}")
    assert sorted(os.listdir(dst)) == ["manifest.json", "train"]
    server = open_destination(f"{ssh}{dst}")
    server.create("one", b"1")
    with pytest.raises(FileExistsError):
        server.create("one", b"2")
    server.copy([("one", "in/two")])
    for _ in range(2):  # as after a lost reply
        server.move([("one", "three")])
    assert [(dst / name).read_bytes() for name in ("in/two", "three")] == [b"1", b"1"]


def test_sftp_follows_links_and_connects_again(ssh, src, tmp_path):
    write(src, ["a/1.png"])
    (src / "b").symlink_to(write(tmp_path / "elsewhere", ["2.png"]))
    (src / "a/up").symlink_to(src)
    loaded = load(f"{ssh}{src}")
    assert loaded.labels() == {"a/1.png": "a", "b/2.png": "b"} and "links back" in loaded.warnings
    for connection in remote.call(ssh, lambda service, _: service._connections._idle):
        connection.sock.get_transport().close()
    assert remote.read_range(f"{ssh}{src}/a/1.png", 1, 4) == b"PNG"


def test_sftp_refuses_an_unknown_host_and_explains_a_failed_login(ssh, src, monkeypatch):
    assert "the login failed" in refusal(f"sftp://nobody-here@{ssh.partition('@')[2]}{src}")
    monkeypatch.setenv("HOME", str(src))
    assert "not in ~/.ssh/known_hosts" in refusal(f"{ssh}{src}")
    other = need("paramiko").ECDSAKey.generate()
    write(src, {".ssh/known_hosts": f"[127.0.0.1]:{ssh.rpartition(':')[2]} {other.get_name()} {other.get_base64()}"})
    assert "key differs" in refusal(f"{ssh}{src}")


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("sftp://me@host/a@b", "sftp://me@host/a@b"),
        ("abfs://box@account.dfs.core.windows.net/a", "abfs://box@account.dfs.core.windows.net/a"),
        ("sftp://me:secret@host/a", "sftp://host/a"),
        ("ftp://me@example.com:secret@host/a", "ftp://host/a"),
        ("https://token@host/a", "https://host/a"),
    ],
)
def test_a_login_is_part_of_the_address_but_a_password_is_not(url, shown):
    assert redact(url) == shown


@pytest.mark.filterwarnings("ignore:.*ignores requests for ranges", "ignore:The asyn.* module is deprecated")
@pytest.mark.parametrize("without", [(), ("MLSD", "REST")], ids=["modern", "plain"])
def test_ftp_as_a_source_and_a_dataset(src, without):
    need("pyftpdlib")
    converted(LARGE, write(src / "images", ODD_NAMES).parent / "data")
    with file_servers.ftp(src, without) as (host, _):
        assert load(f"ftp://{host}/images").report.splits == load(src / "images").report.splits
        data = readers.open(f"ftp://{host}/data")
        assert all((data[n]["image"] == LARGE[n]["image"]).all() for n in (4, 0, 5))
        assert convert.verify(f"ftp://{host}/data").ok
        assert "cannot be an HTTP or FTP URL" in dsferry("convert", src / "images", f"ftp://{host}/new").err


def test_ftp_logins_and_forbidden_folders(src, monkeypatch):
    need("pyftpdlib")
    with file_servers.ftp(write(src, ["a/1.png", "b/2.png"])) as (host, users):
        users.add_user("me", "secret", str(src))
        users.override_perm("anonymous", str(src / "b"), "e", recursive=True)
        assert "b: access denied (the folder cannot be listed" in refusal(f"ftp://{host}/")
        assert "Set FSSPEC_FTP_PASSWORD" in refusal(f"ftp://me:secret@{host}/b")
        assert "access denied" in refusal(f"ftp://me@{host}/b")
        monkeypatch.setitem(fsspec.config.conf, "ftp", {"password": "secret"})
        assert load(f"ftp://me@{host}/b")["train"]["key"] == ["2.png"]


@pytest.fixture
def plain_website(src):
    """Python's own server, which ignores Range. Gives its URL, and the replies to send before any file."""
    refusals = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def do_GET(self):
            if not refusals:
                return super().do_GET()
            self.send_response(refusals.pop())
            self.send_header("Retry-After", "7")
            return self.end_headers()

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=src)) as server:
        server.handle_error = lambda *_: None  # the client hangs up on a reply that it cannot use
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", refusals
        server.shutdown()


@pytest.mark.parametrize("cached", [False, True])
def test_a_server_that_ignores_ranges_sends_each_shard_once(plain_website, src, dst, monkeypatch, cached):
    converted(LARGE * 4, src / "data")
    streams, received = need("aiohttp").StreamReader, []
    feed = streams.feed_data
    monkeypatch.setattr(streams, "feed_data", lambda self, data, *rest: received.append(len(data)) or feed(self, data))
    monkeypatch.setattr(remote, "BLOCK_BYTES", 1 << 19)
    data = readers.open(f"{plain_website[0]}/data", cache=dst if cached else None)
    with warnings.catch_warnings(record=True, action="always") as warned:
        assert all((data[n]["image"] == LARGE[n % 6]["image"]).all() for n in range(23, 0, -3))
    assert sum(received) < 1.3 * (src / "data/train/image-00000.bin").stat().st_size
    assert any("Pass cache=" in str(warning.message) for warning in warned) != cached


def test_a_web_servers_retry_after_and_final_refusals(plain_website, src, monkeypatch):
    url, refusals = plain_website
    write(src, {"a": "abc"})
    waits, failed = [], retries.Tries.failed
    monkeypatch.setattr(retries.Tries, "failed", lambda *arguments: waits.append(failed(*arguments)) or 0)
    refusals += [429, 503]
    assert remote.read_range(f"{url}/a", 0, 2) == b"ab" and waits == [7, 7]
    refusals += [400]
    with pytest.raises(readers.StorageError, match="HTTP 400"):
        remote.read_range(f"{url}/a", 0, 2)
