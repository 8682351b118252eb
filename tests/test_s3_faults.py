"""S3's own rules, and a store that throttles, stalls, refuses or loses replies."""

import itertools
import os
import signal
import subprocess
import sys
import time
from email.utils import formatdate

import fsspec
import numpy as np
import pytest

import readers
from convert.publish.opening import open_destination
from readers.storage import remote, retries
from tests.s3_servers import Refusal
from tests.support import DSFERRY, converted, dsferry, load, need, numbered, pixels, refusal, upload, wait_for, write

MIB = 1 << 20
service = need("readers.storage.services.s3")


@pytest.fixture
def small_parts(monkeypatch):
    """The smallest that S3 allows."""
    monkeypatch.setattr(service, "PART_BYTES", 5 * MIB)
    monkeypatch.setattr(service, "COPY_PART_BYTES", 5 * MIB)


def unfinished_uploads(s3, bucket):
    return s3.call_s3("list_multipart_uploads", Bucket=bucket[5:]).get("Uploads", [])


def sent(proxy, method, word):
    return sum(used == method and word in path for used, path in proxy.requests)


def test_throttling_and_an_outage_cost_only_the_parts_that_they_hit(bucket, proxy, small_parts, monkeypatch):
    """The fifth of five parts is throttled, as is every fifth other request. Its second try meets an outage."""
    monkeypatch.setenv("DSFERRY_RETRY_SECONDS", "60")
    monkeypatch.setattr(retries, "_LONGEST_WAIT", 0.004)
    samples = [{"x": np.full(MIB, n, np.uint8)} for n in range(25)]
    turn, refused = itertools.count(1), 0

    def fault(method, path):
        nonlocal refused
        parts = sent(proxy, "PUT", "partNumber=")
        if parts >= 6 and refused < 30:  # far more requests than six tries would make
            refused += 1
            return "500" if refused % 2 else "drop"
        return "slowdown" if (parts == 5 if "partNumber=" in path else next(turn) % 5 == 0) else None

    proxy.fault = fault
    converted(samples, f"{bucket}/data")
    assert refused == 30 and proxy.received <= 1.5 * 25 * MIB
    assert readers.open(f"{bucket}/data").read([24, 3])["x"][:, -1].tolist() == [24, 3]


def test_a_listing_repeats_only_the_page_that_failed(bucket, s3, proxy):
    s3.pipe({f"{bucket}/{n}": b"x" for n in range(3)})
    proxy.fault = lambda *request: "slowdown" if "continuation" in request[1] and len(proxy.requests) < 4 else None

    def list_in_pages(client, path):
        client.filesystem.s3.meta.events.register(
            "provide-client-params.s3", lambda params, **_: params.update(MaxKeys=2)
        )
        return client.children(path)

    assert len(remote.call(bucket, list_in_pages)) == 3
    assert (len(proxy.requests), sent(proxy, "GET", "continuation")) == (4, 3)


@pytest.mark.parametrize("setting", ["environment", "fsspec"])
def test_the_users_limit_on_tries_is_kept(bucket, proxy, monkeypatch, setting):
    if setting == "environment":
        monkeypatch.setenv("AWS_MAX_ATTEMPTS", "9")
    else:
        monkeypatch.setitem(fsspec.config.conf, "s3", {"config_kwargs": {"retries": {"max_attempts": 8}}})
    monkeypatch.setattr(retries, "FIRST_WAIT", 0)
    proxy.fault = lambda method, path: "slowdown"
    with pytest.raises(readers.StorageError, match=r"a: failed 9 times.*SlowDown"):
        remote.read_range(f"{bucket}/a", 0, 1)
    assert len(proxy.requests) == 9


def test_retry_after_sets_the_wait(bucket, s3, proxy, monkeypatch):
    waits, failed = [], retries.Tries.failed
    monkeypatch.setattr(retries.Tries, "failed", lambda *arguments: waits.append(failed(*arguments)) or 0)
    s3.pipe_file(f"{bucket}/a", b"abc")
    headers = [f"Retry-After: {value}\r\n" for value in (7, formatdate(time.time() + 100, usegmt=True), "soon", 10**9)]
    faults = (Refusal(503, "SlowDown", header) for header in headers)
    proxy.fault = lambda method, path: next(faults, None)
    assert remote.read_range(f"{bucket}/a", 1, 3) == b"bc"
    assert waits[0] == 7 and 10 < waits[1] <= 100 and waits[2] < 1 and waits[3] == 120


def test_only_a_server_that_has_answered_is_waited_for(monkeypatch):
    def tries_until_it_gives_up(health):
        tries, count = retries.Tries(health), 0
        with pytest.raises(readers.StorageError):
            while count := count + 1:
                now[0] += tries.failed("down")
        return count

    now = [0.0]
    monkeypatch.delenv("DSFERRY_RETRY_SECONDS")
    monkeypatch.setattr(retries, "FIRST_WAIT", 0.1)
    monkeypatch.setattr(retries, "time", type("Clock", (), {"monotonic": lambda: now[0]}))
    assert tries_until_it_gives_up(retries.Health("mistyped")) == 6 and now[0] < 4
    now[0], known = 0, retries.Health("known", answers=True)
    assert tries_until_it_gives_up(known) < 35 and 120 <= now[0] <= 130
    assert tries_until_it_gives_up(known) == 6  # tidying up afterwards does not wait again


def test_a_copy_repeats_one_part_aborts_and_keeps_to_the_limit_on_parts(bucket, s3, proxy, small_parts, monkeypatch):
    s3.pipe_file(f"{bucket}/old", data := os.urandom(11 * MIB))
    proxy.fault = lambda method, path: "500" if "partNumber=2" in path else None
    with pytest.raises(readers.StorageError, match="failed 6 times"):
        open_destination(bucket).copy([("old", "new")])
    assert sent(proxy, "PUT", "partNumber=1") == 1 and not unfinished_uploads(s3, bucket)
    proxy.fault = lambda method, path: None
    monkeypatch.setattr(service, "MOST_PARTS", 2)
    open_destination(bucket).copy([("old", "new")])
    assert s3.cat_file(f"{bucket}/new") == data and not sent(proxy, "PUT", "partNumber=3")


@pytest.mark.parametrize(("step", "first_try"), [("copy", "lost"), ("put", Refusal(404, "NoSuchUpload"))])
def test_a_lost_reply_to_the_end_of_an_upload(bucket, s3, proxy, small_parts, src, step, first_try):
    """An older object of the same size must not be taken for the new one."""
    data = b"new".ljust(10 * MIB)
    s3.pipe({f"{bucket}/old": data} if step == "copy" else {f"{bucket}/new": bytes(len(data))})
    replies = iter([first_try, Refusal(404, "NoSuchUpload")] if first_try == "lost" else [first_try])
    proxy.fault = lambda method, path: next(replies, None) if method == "POST" and "uploadId" in path else None
    if step == "put":
        open_destination(bucket).put(write(src, {"file": data}) / "file", "new")
    else:
        open_destination(bucket).copy([("old", "new")])
    assert s3.cat_file(f"{bucket}/new", start=0, end=3) == b"new"
    assert sent(proxy, "POST", "?uploads") == (1 if first_try == "lost" else 2)


def test_a_store_without_conditional_writes_is_a_destination(bucket, s3, proxy, monkeypatch):
    proxy.fault = lambda *_: Refusal(501, "NotImplemented") if b"if-none-match" in proxy.head.lower() else None
    monkeypatch.setattr(service, "SETTLE_SECONDS", 0)
    with open_destination(bucket).lock(), pytest.raises(FileExistsError):
        open_destination(bucket).create(".dsferry/lock", b"mine")
    assert not s3.find(bucket)
    rival = type("Clock", (), {"sleep": lambda _: s3.pipe_file(f"{bucket}/b/.dsferry/lock", b'{"token": "other"}')})
    monkeypatch.setattr(service, "time", rival)
    with pytest.raises(readers.DatasetError, match="another dsferry"):
        converted(numbered(3), f"{bucket}/b")


@pytest.mark.parametrize(
    ("reply", "methods", "remedy"),
    [
        (Refusal(400, "ExpiredToken"), "HEAD GET", "Renew them"),
        (Refusal(403, "InvalidAccessKeyId"), "HEAD GET", "InvalidAccessKeyId). Check the credentials"),
        (Refusal(403, "InvalidObjectState"), "GET", "restore-object"),
    ],
)
def test_a_refusal_gets_its_own_remedy_and_no_second_try(bucket, s3, proxy, src, reply, methods, remedy):
    upload(s3, bucket, write(src, ["a.png"]))
    proxy.fault = lambda method, path: reply if method in methods else None
    assert remedy in refusal(f"{bucket}/a.png")
    assert sent(proxy, "GET", "a.png") == 1


def test_an_unknown_profile(bucket, proxy, monkeypatch):
    monkeypatch.setenv("AWS_PROFILE", "typo")
    message = refusal(f"{bucket}/a.png")
    assert "(typo) could not be found" in message and "list-profiles" in message and not proxy.requests


@pytest.mark.skipif("S3_SERVER" in os.environ, reason="needs object ACLs")
def test_a_setting_that_names_no_credentials_leaves_access_anonymous(bucket, s3, proxy, monkeypatch):
    s3.pipe_file(f"{bucket}/a", b"abc", ACL="public-read")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.setitem(fsspec.config.conf, "s3", {"endpoint_url": os.environ["AWS_ENDPOINT_URL"]})
    assert remote.read_range(f"{bucket}/a", 0, 3) == b"abc" and b"Authorization" not in proxy.head
    remote.forget_servers()
    fsspec.config.conf["s3"] |= {"key": "from-fsspec", "secret": "fake"}
    assert remote.read_range(f"{bucket}/a", 0, 3) == b"abc" and b"Credential=from-fsspec" in proxy.head


@pytest.mark.skipif("S3_SERVER" in os.environ, reason="a name there is a file or a folder")
def test_empty_objects_that_mark_folders_and_keys_that_look_like_versions(bucket, s3, src, dst):
    write(src, ["cat/1.png", "dog/2?versionId=3.png"])
    keys = {f"in/{path.relative_to(src)}": path.read_bytes() for path in src.glob("*/*")}
    for key, data in (keys | dict.fromkeys(["in", "in/cat", "out"], b"")).items():
        s3.call_s3("put_object", Bucket=bucket[5:], Key=key, Body=data)
    report = converted(f"{bucket}/in", dst)
    assert report.splits == load(src).report.splits and not report.warnings
    assert not list(open_destination(f"{bucket}/out").files())


def test_a_current_dataset_in_a_read_only_bucket(bucket, s3, proxy, src, dst):
    converted(write(src, ["a/1.png", "b/2.png"]), dst)
    upload(s3, f"{bucket}/data", dst)
    proxy.fault = lambda method, path: None if method in ("GET", "HEAD") else Refusal(403, "AccessDenied")
    assert converted(src, f"{bucket}/data").up_to_date
    assert "access denied" in dsferry("convert", src, f"{bucket}/data", "--to", "lmdb", "--overwrite").err


STALLED_LOADER = """
import sys, readers
next(iter(readers.Loader(readers.open(sys.argv[1]), 8, timeout=0.5)))
"""


def test_a_stalled_store_does_not_keep_a_process_alive(bucket, s3, proxy, src, dst):
    """The store never answers, and the client would wait for two minutes."""
    converted([{"image": pixels(n, 600, 600)} for n in range(4)], dst, shard_size="3MB")
    upload(s3, f"{bucket}/data", dst)
    environment, held = os.environ | {"DSFERRY_RETRY_SECONDS": "120"}, []
    proxy.fault = lambda method, path: "hang" if method == "GET" and path.endswith(".bin") else None
    command = [sys.executable, "-c", STALLED_LOADER, f"{bucket}/data"]
    done = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=60)
    assert "StorageError" in done.stderr.splitlines()[-1]

    proxy.fault = lambda method, path: (held.append(path) or "hang") if held or path.endswith(".bin") else None
    signal.signal(signal.SIGINT, signal.default_int_handler)  # or a child may inherit that it is ignored
    command = [*DSFERRY, "convert", write(src, ["1.png"]), f"{bucket}/other"]
    with subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, env=environment
    ) as run:
        try:
            wait_for(lambda: held)
            run.send_signal(signal.SIGINT)
            assert run.communicate(timeout=14)[1].strip().startswith("Interrupted.")
        finally:
            run.kill()
    assert run.returncode == 130
