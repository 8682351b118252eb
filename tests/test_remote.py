"""S3 and HTTP on loopback. Set S3_SERVER=seaweedfs to use SeaweedFS instead of moto."""

import functools
import glob
import http.server
import itertools
import json
import multiprocessing
import os
import pickle
import socket
import threading
import time
import uuid

import numpy as np
import pytest

import convert
import readers
from convert import pipeline
from convert.options import Options
from convert.progress import Observer
from convert.sources.files import listing
from readers.storage import remote
from readers.transforms import CenterCrop
from tests.support import (
    SAMPLES,
    assert_same,
    converted,
    dsferry,
    encode,
    load,
    need,
    numbered,
    opens,
    pixels,
    refusal,
    snapshot,
    stored_samples,
    tar_bytes,
    upload,
    write,
)
from tests.transforming import first_batch

BIG = [{"image": pixels(n, 300, 300), "label": n, "key": str(n)} for n in range(10)]


def test_every_format_is_written_verified_and_read_in_place(to, bucket, s3, proxy, dst):
    report = converted(BIG, f"{bucket}/data", to, verify=True, shard_size="1.5MB")
    assert report.splits["train"].fingerprint == converted(BIG, dst).splits["train"].fingerprint
    written = [path for method, path in proxy.requests if method == "PUT" and ".dsferry" not in path]
    assert written[-1].endswith("/data/manifest.json") and not any(".dsferry" in key for key in s3.find(bucket))
    batch = readers.open(f"{bucket}/data").read([9, 0, 4])
    assert_same([*batch["image"], *batch["key"]], [BIG[n][name] for name in ("image", "key") for n in (9, 0, 4)])


def test_a_patch_of_a_volume_is_read_in_place_or_through_a_cache(bucket, s3, proxy, tmp_path):
    volume = np.arange(2 * 48 * 96 * 96, dtype=np.float32).reshape(2, 48, 96, 96)
    converted([{"scan": volume}], url := f"{bucket}/data", verify=True)
    for options in ({}, {"cache": tmp_path}):
        batch = first_batch(readers.open(url, **options), CenterCrop((8, 8, 8)))
        assert_same(batch["scan"][0], volume[:, 20:28, 44:52, 44:52])
    path, damaged = f"{url}/train/scan-00000.bin", volume.copy()
    damaged[0, 0, 0, 0] = -1  # reading the whole volume would find this
    s3.pipe(path, damaged.tobytes())
    assert_same(first_batch(readers.open(url), CenterCrop((8, 8, 8)))["scan"], batch["scan"])
    damaged[1, 24, 48, 48] = -1
    s3.pipe(path, damaged.tobytes())
    with pytest.raises(readers.DamagedError, match=r"scan-00000\.bin"):
        first_batch(readers.open(url), CenterCrop((8, 8, 8)))


def test_sources_in_a_bucket(bucket, s3, src, dst):
    write(src, ["images/a/[1] é+.png", "images/a/2.png", "images/b/3.png", "images/.hidden/4.png"])
    upload(s3, bucket, write(src, {"mri.h5": (SAMPLES / "mri.h5").read_bytes()}))
    s3.call_s3("put_object", Bucket=bucket[5:], Key="images/a/", Body=b"")
    converted(src / "mri.h5", dst)
    upload(s3, f"{bucket}/converted", dst)
    for name, local in (
        ("images", "images"),
        ("images/*/*3.png", "images/*/*3.png"),
        ("mri.h5", "mri.h5"),
        ("converted", "mri.h5"),
    ):
        assert load(f"{bucket}/{name}").report.splits == load(f"{src}/{local}").report.splits, name
    for url in (f"{bucket}/nothing", "s3://no-such-bucket/x"):
        assert dsferry("convert", url, dst.with_name("other")).code == 2
    # SeaweedFS makes a bucket when it is written to.
    assert "S3_SERVER" in os.environ or dsferry("convert", src / "mri.h5", "s3://no-such-bucket/x").code == 2


def test_faults_that_pass_are_retried(bucket, s3, proxy, src):
    upload(s3, f"{bucket}/src", write(src, [f"{n % 2}/{n}.png" for n in range(12)]))
    faults = itertools.cycle(["500", "cut", "slowdown"])
    proxy.fault = lambda *request: next(faults) if proxy.requests.count(request) % 4 == 1 else None
    report = converted(f"{bucket}/src", f"{bucket}/dst", verify=True, on_error="skip")
    assert report.splits == load(src).report.splits and not report.skipped


@pytest.mark.parametrize("fault", ["500", "slowdown", "cut"])
def test_a_read_that_keeps_failing_names_the_object(bucket, s3, proxy, src, dst, fault):
    upload(s3, f"{bucket}/src", write(src, ["1.png", "2.png"]))
    converted(BIG, f"{bucket}/data")
    proxy.requests.clear()
    proxy.fault = lambda method, path: (
        fault if method == "GET" and path.endswith(("2.png", "image-00000.bin")) else None
    )
    result = dsferry("convert", f"{bucket}/src", dst, "--on-error", "skip")
    assert result.code == 2 and f"{bucket}/src/2.png: failed 6 times" in result.err and not opens(dst)
    assert sum(path.endswith("2.png") for _, path in proxy.requests) == 6
    with pytest.raises(readers.StorageError, match=r"image-00000\.bin: failed 6 times"):
        list(readers.Loader(readers.open(f"{bucket}/data"), 4))


def test_a_stalled_read_says_what_it_waits_for(bucket, proxy):
    converted(BIG, f"{bucket}/data")
    data = readers.open(f"{bucket}/data")
    proxy.fault = lambda method, path: "hang" if path.endswith("image-00000.bin") else None
    with (
        pytest.warns(RuntimeWarning, match=r"storage has not answered for .*image-00000\.bin"),
        pytest.raises(readers.StorageError),
    ):
        list(readers.Loader(data, 10, warn_after=0.1, timeout=0.5))


def test_resume_overwrite_and_the_lock(bucket, s3, proxy):
    url, options = f"{bucket}/data", {"shard_size": "1MB"}
    proxy.fault = lambda method, path: "500" if method == "PUT" and "image-00002" in path else None
    with pytest.raises(readers.StorageError, match="same command again"):
        converted(BIG, url, **options)
    assert not opens(url)
    proxy.fault = lambda method, path: None
    lease = {"host": "elsewhere", "pid": 1, "time": time.time()}
    s3.pipe_file(f"{url}/.dsferry/lock", json.dumps(lease).encode())
    with pytest.raises(readers.DatasetError, match="another dsferry"):
        converted(BIG, url, **options)
    s3.pipe_file(f"{url}/.dsferry/lock", json.dumps(lease | {"time": 0}).encode())
    assert converted(BIG, url, **options).resumed_shards == 2 and converted(BIG, url, **options).up_to_date
    old = readers.open(url, check=False)
    converted(BIG[::-1], url, overwrite=True, **options)
    with pytest.raises(readers.DatasetError, match="replaced"):
        old.read([0], ["image"])
    converted(BIG, url, "lmdb", overwrite=True)
    assert convert.verify(url, BIG).ok
    s3.pipe_file(f"{bucket}/theirs/a.txt", b"x")
    assert "'a.txt'" in dsferry("convert", url, f"{bucket}/theirs").err


def test_a_writer_whose_lock_was_taken_over_publishes_nothing_and_leaves_the_lock(bucket, s3):
    url, theirs = f"{bucket}/data", json.dumps({"host": "elsewhere", "pid": 1, "time": 0, "token": "theirs"}).encode()

    class Rival(Observer):
        def advance(self, amount):
            if s3.exists(f"{url}/.dsferry/lock"):
                s3.pipe_file(f"{url}/.dsferry/lock", theirs)

    with pytest.raises(readers.StorageError, match="another dsferry has taken it"):
        pipeline.run(BIG, url, Options(), Rival())
    assert not opens(url) and s3.cat_file(f"{url}/.dsferry/lock") == theirs


def _last_label(data, results):
    results.put(data[9]["label"])


def test_forked_workers_and_no_credentials_in_sight(bucket, s3):
    converted(BIG, f"{bucket}/data", shard_size="1MB")
    data, context = readers.open(f"{bucket}/data"), multiprocessing.get_context("fork")
    data.read([0, 5])
    results = context.Queue()
    worker = context.Process(target=_last_label, args=(data, results))
    worker.start()
    assert results.get(timeout=30) == 9
    worker.join()
    assert b"fake-" not in pickle.dumps(data) + s3.cat_file(f"{bucket}/data/manifest.json")


@pytest.mark.skipif("S3_SERVER" in os.environ, reason="needs object ACLs")
def test_an_anonymous_bucket(bucket, s3, dst, monkeypatch):
    converted(numbered(3), dst)
    for name, data in snapshot(dst).items():
        s3.pipe_file(f"{bucket}/{name}", data, ACL="public-read")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    remote.forget_servers()
    try:
        assert readers.open(bucket)[2]["label"] == 2
    finally:
        remote.forget_servers()


def _epoch(url, cache, results):
    results.put(
        sorted(
            n
            for batch in readers.Loader(readers.open(url, cache=cache), 3, shuffle=True)
            for n in batch["label"].tolist()
        )
    )


def test_the_cache_fetches_each_file_once_for_all_processes(bucket, proxy, tmp_path):
    converted(BIG, f"{bucket}/data", shard_size="1MB")
    proxy.requests.clear()
    proxy.latency, context = 0.02, multiprocessing.get_context("fork")
    results = context.Queue()
    jobs = [context.Process(target=_epoch, args=(f"{bucket}/data", tmp_path / "cache", results)) for _ in range(3)]
    for job in jobs:
        job.start()
    assert [results.get(timeout=60) for _ in jobs] == [list(range(10))] * 3
    for job in jobs:
        job.join()
    _epoch(f"{bucket}/data", tmp_path / "cache", results)
    folder = f"{bucket.removeprefix('s3:/')}/data/train/"  # an earlier test's reads may still be trying
    fetched = [path for method, path in proxy.requests if method == "GET" and folder in path]
    # Of the 15 files, one whose bytes are those of a file already there is linked.
    assert 13 <= len(fetched) == len(set(fetched)) <= 15
    assert (
        dsferry("stage", f"{bucket}/data", tmp_path / "staged").code == 0
        and convert.verify(tmp_path / "staged", BIG).ok
    )


@pytest.fixture
def website(src):
    class Quiet(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Quiet, directory=src)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def test_an_archive_on_a_web_server(website, src, dst):
    write(src, {"cifar.tar.gz": tar_bytes(snapshot(SAMPLES / "cifar-10-batches-py"), "w:gz")})
    url = f"http://me:secret@{website}/cifar.tar.gz?token=secret"
    result = dsferry("convert", url, dst, "--verify")
    assert (
        result.code == 0
        and readers.open(dst, "test").fingerprint == load(SAMPLES / "cifar-10-batches-py").datasets["test"].fingerprint
    )
    missing = dsferry("convert", url.replace("cifar", "nothing"), dst, "--overwrite")
    assert missing.code == 2 and "nothing.tar.gz" in missing.err
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        down = dsferry(
            "convert", url.replace(website, f"127.0.0.1:{unused.getsockname()[1]}"), dst, "--overwrite", "--debug"
        )
    assert "failed 6 times" in down.err
    assert "secret" not in str([result, missing, down, (dst / "manifest.json").read_text()])


@pytest.mark.filterwarnings("ignore:.*ignores requests for ranges")
def test_a_dataset_on_a_web_server_that_knows_no_ranges(website, src):
    converted(BIG, src / "data")
    assert_same(readers.open(f"http://{website}/data")[7]["image"], BIG[7]["image"])
    assert load(f"http://{website}/data")["train"]["label"] == list(range(10))


def test_any_fsspec_url():
    url = f"memory://{uuid.uuid4().hex}/data"
    converted(SAMPLES / "images", url, "webdataset", verify=True)
    assert readers.open(url, "val")[0]["key"] == "val/cross/000.jpg"


@pytest.mark.parametrize(
    "text",
    [
        "2024-02-29T23:59:58.123Z",
        "2024-02-29T23:59:58+05:30",
        "Thu, 29 Feb 2024 23:59:58 GMT",
        "Thursday, 29-Feb-24 23:59:58 GMT",
        "2024-02-29T23:59:58",
        "20240229",
        "0",
        1709251198,
    ],
)
def test_times_are_parsed_as_botocore_parses_them(text):
    assert need("readers.storage.services.s3").parse_time(text) == need("botocore.utils").parse_timestamp(text)


@pytest.mark.parametrize("pattern", ["*/*.png", "p[01]/?.png", "p?/1.png", "**/2.png", "p0/**", "odd [1]/*.png"])
def test_globs_match_what_they_match_on_a_disk(s3, bucket, src, pattern):
    write(src, ["p0/1.png", "p0/.2.png", "p0/deep/2.png", "p1/1.png", "p1/22.png", "p2/2.png", "odd [1]/1.png"])
    upload(s3, bucket, src)
    expected = glob.glob(pattern.replace(" [", " [[]"), root_dir=src, recursive=True)
    assert listing.expand([f"{bucket}/{pattern}"]) == sorted(f"{bucket}/{p}" for p in expected if not p.endswith("/"))


def test_a_glob_never_passes_over_a_folder_that_cannot_be_listed(s3, proxy, bucket, src):
    upload(s3, bucket, write(src, ["p0/1.png", "p1/1.png"]))
    proxy.fault = lambda method, path: "slowdown" if "prefix=p1" in path else None
    assert "p1: failed 6 times" in refusal(f"{bucket}/*/*.png")


def test_a_key_with_a_doubled_slash_is_not_dropped(s3, bucket, src):
    upload(s3, bucket, write(src, ["cat/1.png", "dog/1.png"]))
    name = bucket.removeprefix("s3://")
    s3.call_s3("put_object", Bucket=name, Key="cat/", Body=b"")
    assert len(load(bucket)["train"]["key"]) == 2
    s3.call_s3("put_object", Bucket=name, Key="cat//2.png", Body=(src / "cat/1.png").read_bytes())
    if "cat//2.png" in [item["Key"] for item in s3.call_s3("list_objects_v2", Bucket=name)["Contents"]]:
        assert "doubled slash" in refusal(bucket)
    else:  # some servers tidy the key
        assert len(load(bucket)["train"]["key"]) == 3


def test_queries_tell_files_apart_but_are_never_recorded(website, src, dst):
    url = f"http://{website}/bob's cat.png"
    write(src, ["bob's cat.png"])
    assert "differ only in their query" in refusal([f"{url}?id=1", f"{url}?id=2"])
    converted(f"{url}?id=secret", dst)
    assert "secret" not in (dst / "manifest.json").read_text()
    assert not converted(f"{url}?id=other", dst, overwrite=True).up_to_date


def test_web_servers_that_compress_or_state_no_length(website, src, monkeypatch):
    converted(numbered(3), src / "data")
    handler, asked = http.server.SimpleHTTPRequestHandler, set()
    send = handler.send_header
    monkeypatch.setattr(handler, "send_header", lambda s, *h: asked.add(s.headers["Accept-Encoding"]) or send(s, *h))
    assert readers.open(f"http://{website}/data")[2]["label"] == 2 and asked == {"identity"}
    monkeypatch.setattr(handler, "send_header", lambda s, key, value: key == "Content-Length" or send(s, key, value))
    with pytest.raises(readers.StorageError, match="how long"):
        readers.open(f"http://{website}/data")


def test_an_update_in_a_bucket_is_one_commit_and_resumes(bucket, s3, proxy, src):
    url, source = f"{bucket}/data", upload(s3, f"{bucket}/src", write(src, ["a/1.png", "a/2.png", "b/3.png"]))
    converted(source, url)
    s3.mv(f"{source}/a/2.png", f"{source}/b/2.png")
    proxy.fault = lambda method, path: "500" if method == "PUT" and path.endswith("/data/manifest.json") else None
    with pytest.raises(readers.StorageError, match="same command again"):
        convert.update(url)
    assert [sample.label for sample in stored_samples(url)] == ["a", "a", "b"] and convert.verify(url).ok
    proxy.fault = lambda method, path: None
    convert.update(url)
    opened = readers.open(url)
    s3.pipe_file(f"{source}/c/4.png", encode(pixels(9)))
    proxy.requests.clear()
    assert convert.update(url).written_shards == 1
    assert {path.rpartition("/")[2] for _, path in proxy.requests if path.endswith(".png")} == {"4.png"}
    assert pickle.loads(pickle.dumps(opened)).read(range(3))["label"].tolist() == [0, 1, 1]
    assert convert.verify(url, source).ok and not any(".dsferry" in key for key in s3.find(bucket))
