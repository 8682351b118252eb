"""Each stated limit is refused quickly, in a process that may not use much memory."""

import gzip
import io
import os
import subprocess
import sys
import tarfile
import zipfile

import h5py
import numpy as np
import pytest

import readers
from tests.support import converted, dsferry, encode, h5, need, numbered, pixels, refusal, tar_bytes, write

CAPPED = "import resource; resource.setrlimit(resource.RLIMIT_DATA, (500 << 20,) * 2); import convert.cli.__main__"


def capped(*arguments):
    done = subprocess.run([sys.executable, "-c", CAPPED, *arguments], capture_output=True, text=True, timeout=60)
    assert done.returncode in (1, 2) and "Traceback" not in done.stderr
    return done.stdout + done.stderr


def test_manifest_size(dst):
    converted(numbered(1), dst)
    os.truncate(dst / "manifest.json", 8 << 30)
    assert "over the limit of 64.0 MiB" in capped("verify", dst)


def test_fields(src, dst):
    assert "limit of 1024" in capped("convert", h5(src / "a.h5", {f"f{n:x}g": [1, 2] for n in range(1025)}), dst)


def test_value_size(src, dst):
    with h5py.File(src / "a.h5", "w") as file:
        file.create_dataset("x", (2, 1 << 20, 1 << 20), "f4", chunks=(1, 1024, 1024))
    assert "over the limit of 1 GiB" in capped("convert", src / "a.h5", dst)
    os.truncate(write(src / "big", ["a.png", "b.png"]) / "b.png", 8 << 30)
    assert "over the limit of 1 GiB" in capped("convert", src / "big", dst)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"(" * 10**6, "nested over the limit"),
        (b"\x8e" + b"\xff" * 8, "cut short"),
        (b"Nr\xff\xff\xff\xff.", "dict"),
        (b"})" + b"\x85" * 10**6 + b"Ns.", "keys"),
    ],
    ids=["marks", "length", "memo", "tuples"],
)
def test_pickles(src, dst, content, words):
    assert words in capped("convert", write(src, {"data_batch_1": b"\x80\x04" + content}), dst)


def test_archive_expansion_and_nesting(src, dst, monkeypatch):
    with zipfile.ZipFile(src / "bomb.zip", "w") as archive:
        archive.writestr("a.png", b"x")
        archive.filelist[0].file_size = 1 << 40
    assert "expands past the limit" in capped("convert", src / "bomb.zip", dst)
    nested = tar_bytes({"a.png": encode(pixels(0))})
    for _ in range(3):
        nested = tar_bytes({"inner.tar": nested})
    assert "nested over 3" in capped("convert", write(src, {"nested.tar": nested}) / "nested.tar", dst)
    monkeypatch.setattr("readers.limits.ARCHIVE_BYTES", 1 << 20)
    assert "expands past the limit" in refusal(write(src, {"bomb.tgz": gzip.compress(bytes(20 << 20))}) / "bomb.tgz")


def test_archive_members_cannot_leave_their_root(src, dst, tmp_path):
    picture = encode(pixels(0))
    assert "points outside" in refusal(write(src, {"up.tar": tar_bytes({"../../x.png": picture})}) / "up.tar")
    with tarfile.open(src / "link.tar", "w") as archive:
        link = tarfile.TarInfo("a.png")
        link.type, link.linkname = tarfile.SYMTYPE, str(write(tmp_path, ["secret.png"]) / "secret.png")
        archive.addfile(link, io.BytesIO())
    assert "lead to no file in the archive" in refusal(src / "link.tar")
    converted(write(src, {"root.tar": tar_bytes({f"{tmp_path}/planted.png": picture})}) / "root.tar", dst)
    assert not (tmp_path / "planted.png").exists()


def test_too_many_shards_are_refused_before_any_is_written(src, dst):
    result = dsferry("convert", h5(src / "a.h5", {"x": np.zeros((300_000, 256), np.uint8)}), dst, "--shard-size", 256)
    assert result.code == 2 and "300,000 shards of 256 B" in result.err and "256MiB" in result.err and not dst.exists()


def test_shards_that_fit_the_manifest_are_never_refused(to, dst, tmp_path, monkeypatch):
    converted(numbered(12), dst, to, shard_size=1)
    monkeypatch.setattr("readers.limits.MANIFEST_BYTES", (dst / "manifest.json").stat().st_size)
    assert converted(numbered(12), tmp_path / "again", to, shard_size=1).splits["train"].shards == 12


def test_a_sample_that_does_not_fit_in_memory(src, dst):
    need("pyarrow")
    with h5py.File(src / "a.h5", "w") as file:
        file.create_dataset("x", (1, 600 << 20), "u1", chunks=(1, 1 << 20))
    assert "out of memory. Allow more" in capped("convert", src / "a.h5", dst, "--to", "parquet")


def test_a_writer_that_runs_out_of_memory(dst, monkeypatch):
    def write(*_):
        raise need("pyarrow").ArrowMemoryError("realloc of size 2147483648 failed")

    monkeypatch.setattr(need("convert.writers.parquet").Writer, "write", write)
    with pytest.raises(readers.StorageError, match="shard 0 of 'train': out of memory"):
        converted(numbered(2), dst, "parquet")


def test_a_very_long_name_is_stored_whole_and_printed_short(src, dst):
    name = "long " * 12_000 + "end"
    write(src, {"1.png": None, "2.png": None, "labels.csv": f"file,label\n1.png,{name}\n2.png,short\n"})
    for command in (["convert", src, dst], ["inspect", src], ["inspect", dst, "--stats"]):
        result = dsferry(*command)
        assert result.code == 0 and "long end" in result.out and len(result.out + result.err) < 8000
    assert readers.open(dst).classes[0] == name


def test_gzip_says_that_it_is_slow_to_shuffle(dst, tmp_path):
    assert "shuffled reads many times slower" in " ".join(converted(numbered(2), dst, "hdf5", compression="gzip").notes)
    assert "slower" not in " ".join(converted(numbered(2), tmp_path / "plain", "hdf5").notes)
