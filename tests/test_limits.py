"""Each stated limit is refused quickly, in a process that may not use much memory."""

import gzip
import io
import os
import subprocess
import sys
import tarfile
import zipfile

import h5py
import pytest

from tests.support import converted, encode, h5, numbered, pixels, refusal, tar_bytes, write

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
