"""What macOS, Windows and read-only disks do differently, acted out on Linux."""

import errno
import fcntl
import ntpath
import os
from functools import partial
from types import SimpleNamespace

import lmdb
import pytest

import readers
from convert.publish import destination
from readers.storage import syncing, urls
from tests.support import converted, dsferry, h5, numbered, snapshot


def test_macos_flushes_the_drive_where_it_can(dst, monkeypatch):
    flushed, synced = [], []
    monkeypatch.setattr(syncing, "sys", SimpleNamespace(platform="darwin"))
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", lambda descriptor, command: flushed.append(command))
    monkeypatch.setattr(os, "fsync", synced.append)
    converted(numbered(2), dst)
    readers.open(dst, cache=dst.with_name("cache"))[0]
    assert set(flushed) == {51} and not synced
    monkeypatch.setattr(fcntl, "fcntl", lambda *_: os.close(-1))
    syncing.sync(7)
    assert synced == [7]


@pytest.mark.parametrize("url", ["file:///Z:/x/y", "file://Z:/x/y"])
def test_a_file_url_with_a_drive(monkeypatch, url):
    monkeypatch.setattr(urls, "os", SimpleNamespace(path=ntpath, fspath=os.fspath))
    assert urls.locate(url) == r"Z:\x\y"


def test_windows_keeps_the_old_dataset_while_a_reader_has_it_open(src, dst, monkeypatch):
    converted(h5(src / "old.h5", {"x": [1, 2]}), dst)
    command = ["convert", h5(src / "new.h5", {"x": [3, 4]}), dst, "--overwrite"]

    def unless_open(real, *paths, **options):
        if str(dst / "train/x-00000.bin") in map(str, paths):
            raise PermissionError(errno.EACCES, "The process cannot access the file")
        return real(*paths, **options)

    with monkeypatch.context() as patch:
        patch.setattr(destination, "sys", SimpleNamespace(platform="win32"))
        for name in ("rename", "replace", "unlink"):
            patch.setattr(os, name, partial(unless_open, getattr(os, name)))
        assert "x-00000.bin: a program has this file open" in dsferry(*command).err
    assert readers.open(dst)[0]["x"] == 1
    assert "resuming" in dsferry(*command).out and readers.open(dst)[0]["x"] == 3


def test_an_lmdb_file_that_is_as_large_as_its_map_is_cut_to_size(dst, tmp_path, monkeypatch):
    plain = converted(numbered(20), tmp_path / "plain", "lmdb").splits["train"]
    monkeypatch.setattr(lmdb, "open", partial(lmdb.open, writemap=True))  # which pads the file as Windows does
    assert converted(numbered(20), dst, "lmdb", verify=True).splits["train"].size == plain.size


@pytest.mark.parametrize("code", [errno.EACCES, errno.EROFS])
def test_a_current_dataset_on_a_read_only_disk(src, dst, monkeypatch, code):
    source = h5(src / "a.h5", {"x": [1, 2]})
    converted(source, dst)
    before, mkdir = snapshot(dst), os.mkdir

    def refuse(path, *arguments, **options):  # root may write whatever the mode
        if str(path).startswith(f"{dst}/"):
            raise OSError(code, os.strerror(code), str(path))
        mkdir(path, *arguments, **options)

    monkeypatch.setattr(os, "mkdir", refuse)
    result = dsferry("convert", source, dst, "--verify")
    assert result.code == 0 and "up to date" in result.out
    result = dsferry("convert", source, dst, "--to", "lmdb", "--overwrite")
    assert result.code == 2 and os.strerror(code) in result.err and snapshot(dst) == before
