"""After any failure the destination is complete or does not open, and the same command finishes the job."""

import errno
import itertools
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import convert
import readers
from convert import pipeline
from convert.options import Options
from convert.progress import Observer
from convert.shards import journal
from convert.writers import base, memmap
from tests.support import DSFERRY, converted, dsferry, h5, opens, pixels, snapshot, wait_for, write

COUNT, SHARDS = 12, 3
SIZE = {"shard_size": 50_000}


def source(path, first=0):
    return h5(
        path, {"image": np.stack([pixels(first + n, 64, 64) for n in range(COUNT)]), "label": first + np.arange(COUNT)}
    )


def state(dst):
    """The first label of the dataset if it opens, having checked that all of it does."""
    if not opens(dst):
        return None
    assert convert.verify(dst).ok
    labels = readers.open(dst).read(range(COUNT))["label"].tolist()
    assert labels == list(range(labels[0], labels[0] + COUNT))
    return labels[0]


def assert_finished(dst, first=0):
    assert state(dst) == first and sorted(os.listdir(dst)) == ["manifest.json", "train"]


@pytest.mark.parametrize("replacing", [False, True])
def test_fail_each_write_sync_and_rename_in_turn(to, src, dst, tmp_path, monkeypatch, replacing):
    new, left = source(src / "new.h5"), [0]
    converted(source(src / "old.h5", 100), tmp_path / "old", "lmdb")
    options = {"shard_size": 100_000, "overwrite": True}

    def failing(real):
        def call(*arguments, **keywords):
            left[0] -= 1
            if left[0] == 0:
                raise OSError(errno.ENOSPC, "No space left on device")
            return real(*arguments, **keywords)

        return call

    # What is tested is the order of the steps, so the syncs themselves can be spared.
    monkeypatch.setattr(os, "fsync", failing(lambda descriptor: None))
    monkeypatch.setattr(os, "replace", failing(os.replace))
    monkeypatch.setattr(base.Sink, "write", failing(base.Sink.write))
    seen = set()
    for step in itertools.count(1):
        shutil.rmtree(dst, ignore_errors=True)
        if replacing:
            shutil.copytree(tmp_path / "old", dst)
        left[0] = step
        try:
            converted(new, dst, to, **options)
        except readers.StorageError as error:
            assert "No space left" in str(error) and "run the same command again" in str(error)
            seen.add(state(dst))
            assert not replacing or state(dst) is not None or (dst / ".dsferry/ready.json").exists()
            converted(new, dst, to, **options)
            assert_finished(dst)
        else:
            assert left[0] > 0, "a failure was swallowed"
            break
    assert step > 25 and seen == ({100, None, 0} if replacing else {None, 0})


KILLED_AT = """
import os, signal, sys
import convert
replace, left = os.replace, int(sys.argv[4])
def counting(old, new):
    global left
    replace(old, new)
    left -= sys.argv[5] in str(new)
    if not left:
        os.kill(os.getpid(), signal.SIGKILL)
os.replace = counting
convert.convert(*sys.argv[1:4], shard_size=50_000, overwrite=True)
"""


def kill_after(count, what, path, dst, to="memmap"):
    return subprocess.run([sys.executable, "-c", KILLED_AT, path, dst, to, str(count), what]).returncode


def test_kill_at_each_shard_boundary_and_during_each_resume(to, src, dst, tmp_path):
    path = source(src / "a.h5")
    expected = converted(path, tmp_path / "whole", to, **SIZE).splits["train"]
    for finished in range(1, expected.shards + 1):
        assert kill_after(1, "/done/", path, dst, to) == -signal.SIGKILL
        assert len(os.listdir(dst / ".dsferry/done")) == finished
        with pytest.raises(readers.DatasetError, match="run it again"):
            readers.open(dst)
    report = converted(path, dst, to, **SIZE)
    assert (report.resumed_shards, report.splits["train"]) == (expected.shards, expected)
    assert_finished(dst)


def test_kill_at_each_step_of_replacing_a_dataset(src, dst):
    old, new, seen = source(src / "old.h5", 100), source(src / "new.h5"), []
    for step in itertools.count(1, 2):
        converted(old, dst, overwrite=True)
        if kill_after(step, "", new, dst) == 0:
            break
        seen.append(state(dst))
        converted(new, dst, overwrite=True, **SIZE)
        assert_finished(dst)
    assert [value for value, _ in itertools.groupby(seen)][:2] == [100, None]


@pytest.mark.parametrize("change", ["options", "source", "version", "damage"])
def test_resume_keeps_only_what_is_still_right(src, dst, change):
    path = source(src / "a.h5")
    kill_after(2, "/done/", path, dst)
    if change == "source":
        source(path, 50)
    elif change == "version":
        (dst / journal.INTENT_FILE).write_text(
            (dst / journal.INTENT_FILE).read_text().replace(convert.__version__, "0.0.1")
        )
    elif change == "damage":
        (dst / ".dsferry/new/train/label-00000.bin").write_bytes(bytes(32))
    report = converted(path, dst, **({} if change == "options" else SIZE))
    assert report.resumed_shards == (change == "damage")
    assert change == "damage" or change.replace("version", "0.0.1") in report.warnings[0]
    assert_finished(dst, 50 * (change == "source"))


def test_a_finished_destination(src, dst):
    path = source(src / "a.h5")
    converted(path, dst)
    before = {file: file.stat().st_mtime_ns for file in dst.rglob("*")}
    for flags in ([], ["--overwrite", "--verify", "--workers", 2]):
        result = dsferry("convert", path, dst, *flags)
        assert result.code == 0 and "up to date" in result.out
    assert "other options (--to). Pass --overwrite" in dsferry("convert", path, dst, "--to", "lmdb").err
    assert {file: file.stat().st_mtime_ns for file in dst.rglob("*")} == before
    (dst / "train/label-00000.bin").write_bytes(bytes(8 * COUNT))
    assert not converted(path, dst, overwrite=True).up_to_date and state(dst) == 0
    (dst / "train/label-00000.bin").unlink()
    assert "is damaged" in dsferry("convert", path, dst).err
    assert "function has changed" in dsferry("convert", source(path, 1), dst).err


def test_a_source_that_changes_during_conversion(src, dst):
    class Meddler(Observer):
        def advance(self, amount):
            write(src, [f"a/new{amount}.png"])

    with pytest.raises(readers.DatasetError, match="changed during conversion"):
        pipeline.run(write(src, ["a/1.png", "b/2.png"]), dst, Options(), Meddler())
    assert not dst.exists()


def test_verify_runs_before_publishing(src, dst, monkeypatch):
    converted(source(src / "old.h5", 100), dst)
    real = memmap.Writer.write
    monkeypatch.setattr(memmap.Writer, "write", lambda self, columns: real(self, [columns[0][::-1], columns[1]]))
    result = dsferry("convert", source(src / "new.h5"), dst, "--overwrite", "--verify")
    assert result.code == 1 and "nothing was published" in result.err
    assert_finished(dst, 100)


def test_destinations_that_are_refused(src, dst, tmp_path):
    path = source(src / "a.h5")
    (tmp_path / "alias").symlink_to(src)
    converted(path, dst)
    write(dst, {"train/notes.txt": "mine"})
    write(tmp_path, {"theirs/manifest.json": "{}", "file": "x"})
    before = snapshot(tmp_path)
    for origin, target, words in (
        (src, src / "out", "overlaps"),
        (src, tmp_path / "alias/out", "overlaps"),
        (path, tmp_path, "overlaps"),
        (dst, dst, "overlaps"),
        (path, dst, "'train/notes.txt'"),
        (path, tmp_path / "theirs", "'manifest.json'"),
        (path, tmp_path / "file", "is a file"),
    ):
        result = dsferry("convert", origin, target, "--overwrite", "--to", "lmdb")
        assert result.code == 2 and words in result.err
    assert snapshot(tmp_path) == before


STALL = """
import os, pathlib, time
def stall(sample):
    if sample["label"] in (5, 9) and os.getppid() != int(os.environ["TEST_PID"]) and pathlib.Path("hold").exists():
        pathlib.Path(f"worker-{os.getpid()}").touch()
        time.sleep(100)
    return sample
"""


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


@pytest.mark.parametrize(
    ("victim", "number", "code"), [("parent", "SIGKILL", -9), ("parent", "SIGINT", 130), ("worker", "SIGKILL", 2)]
)
def test_signals_leave_no_worker_and_the_same_command_resumes(src, dst, tmp_path, victim, number, code):
    write(tmp_path, {"steps.py": STALL, "hold": ""})
    command = [
        *DSFERRY,
        "convert",
        source(src / "a.h5"),
        dst,
        "--shard-size",
        "50000",
        "--workers",
        "2",
        "--map",
        "steps:stall",
    ]
    options = {
        "cwd": tmp_path,
        "env": os.environ | {"TEST_PID": str(os.getpid())},
        "text": True,
        "stderr": subprocess.PIPE,
    }
    with subprocess.Popen(
        command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL), **options
    ) as process:
        try:
            wait_for(lambda: len(list(tmp_path.glob("worker-*"))) == 2)
            workers = [int(path.name.split("-")[1]) for path in tmp_path.glob("worker-*")]
            second = dsferry("convert", src / "a.h5", dst)
            assert second.code == 2 and "another dsferry is writing here" in second.err
            os.kill(process.pid if victim == "parent" else workers[0], getattr(signal, number))
            errors = process.communicate(timeout=20)[1]
        finally:
            process.kill()
    assert process.returncode == code and (code < 0 or "same command again" in errors) and "Traceback" not in errors
    wait_for(lambda: not any(map(is_alive, workers)), 10)
    assert state(dst) is None
    (tmp_path / "hold").unlink()
    assert (
        f"resuming: 1 shard of {SHARDS}"
        in subprocess.run(command, stdout=subprocess.PIPE, check=True, **options).stdout
    )
    assert_finished(dst)


@pytest.mark.parametrize("limit", [3000, 100_000])
def test_real_write_failures_inside_each_library(to, src, dst, limit):
    """A limit on file size fails a write as a full disk does, and needs no privilege."""
    script = f"import resource as r; r.setrlimit(r.RLIMIT_FSIZE, ({limit}, -1)); import convert.cli.__main__"
    path = source(src / "a.h5")
    done = subprocess.run(
        [sys.executable, "-B", "-c", script, "convert", path, dst, "--to", to], capture_output=True, text=True
    )
    assert (done.returncode, done.stderr.count("\n")) == (2, 1), done.stderr
    assert "same command again" in done.stderr and state(dst) is None
    converted(path, dst, to)
    assert_finished(dst)
