"""Ctrl-C at awkward moments."""

import importlib
import os
import signal
import subprocess
import sys
import time

import pytest

import readers
from convert import pipeline
from convert.shards import processes
from tests.support import DSFERRY, SAMPLES, converted, dsferry, h5, opens, python

INTERRUPTED = "Interrupted. Run the same command again; finished work is kept.\n"


@pytest.fixture(autouse=True)
def usual_handler():
    """A job in the background starts with Ctrl-C ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.parametrize("presses", [1, 2])
def test_the_swap_of_overwrite_is_finished_unless_it_is_pressed_twice(src, dst, monkeypatch, presses):
    converted(h5(src / "old.h5", {"x": [1, 2]}), dst)
    replace = os.replace

    def press_once_the_old_manifest_is_gone(old, new):
        replace(old, new)
        for _ in range(presses * new.endswith("retired.json")):
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(os, "replace", press_once_the_old_manifest_is_gone)
    result = dsferry("convert", h5(src / "new.h5", {"x": [3, 4]}), dst, "--overwrite")
    assert result.code == 130 and "Press Ctrl-C again" in result.err and opens(dst) == (presses == 1)
    assert presses == 2 or readers.open(dst)[0]["x"] == 3


def test_nothing_is_imported_before_it_can_be_caught():
    loaded = python("import sys, convert.cli; print(*sys.modules)").split()
    assert "click" not in loaded and "convert.cli.commands" not in loaded


def test_a_library_that_turns_it_into_another_error(src, dst, monkeypatch):
    library = "import signal\ntry: signal.raise_signal(2)\nexcept KeyboardInterrupt: raise ImportError('no C module')"
    (src / "half_imported.py").write_text(library)
    monkeypatch.syspath_prepend(src)
    monkeypatch.setattr(pipeline, "run", lambda *_: importlib.import_module("half_imported"))
    assert dsferry("convert", src, dst) == (130, "", INTERRUPTED)


def test_a_finalizer_cannot_drop_it(src, dst, monkeypatch):
    class Interrupted:
        def __del__(self):
            signal.raise_signal(signal.SIGINT)

    def run(*_):
        Interrupted()
        for _ in range(3000):
            time.sleep(0.01)

    monkeypatch.setattr(pipeline, "run", run)
    assert dsferry("convert", src, dst) == (130, "", f"\n{INTERRUPTED}")


def test_a_worker_whose_parent_has_gone_before_it_starts_says_nothing():
    done = subprocess.run([sys.executable, "-c", processes._START], input=b"", capture_output=True)
    assert (done.returncode, done.stderr) == (1, b"")


def test_a_conversion_finishes_when_its_output_is_closed(dst):
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run([*DSFERRY, "convert", SAMPLES / "images", dst], stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert done.stderr == b"" and opens(dst, "train")
