import json
import os
import shutil

import pytest
from PIL import Image

from convert.commands.tune import aio, probe, tuning
from tests.support import SAMPLES, converted, dsferry, need, snapshot


def test_tune_reads_only_and_prints_code_that_runs(tmp_path):
    need("matplotlib")
    need("torch")
    path = tmp_path / "odd: 'name'"
    converted(SAMPLES / "cifar-10-batches-py", path)
    before = snapshot(path)
    result = dsferry("tune", path, "--seconds", 3, "--batch-size", 50, "--json", "--plot", tmp_path / "curve.png")
    report = json.loads(result.out)
    with_fio = report["bypassed_cache"] and (shutil.which("fio") or os.environ.get("CI"))
    assert list(report["curves"]) == ["fio"] * bool(with_fio) + ["built-in"]
    for curve in report["curves"].values():
        assert [point["depth"] for point in curve] == [1, 2, 4, 8, 16, 32, 64]
        assert all(point["bytes_per_second"] == pytest.approx(point["iops"] * 4096, rel=0.05) for point in curve)
    assert {trial["name"].split("(")[0] for trial in report["trials"]} == {"TorchLoader", "DataLoader"}
    for trial in report["trials"]:
        exec(trial["code"], scope := {})
        assert sum(len(labels) for _, labels in scope["loader"]) == 500
    assert snapshot(path) == before and Image.open(tmp_path / "curve.png").width > 500


def test_without_fio_asynchronous_reads_or_torch(dst, monkeypatch):
    converted(SAMPLES / "images", dst)
    monkeypatch.setattr(shutil, "which", lambda name: None)
    monkeypatch.setattr(aio, "keep_reading", lambda *arguments: None)
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    result = dsferry("tune", dst, "--seconds", 1, "--split", "val")
    assert (
        result.code == 0
        and "built-in reads/s" in result.out
        and "fio reads" not in result.out
        and "readers.Loader(data" in result.out
    )


def test_the_knee_the_workers_and_the_verdict():
    curve = [probe.Point(depth, iops, 0, 0) for depth, iops in {1: 13_000, 4: 43_000, 16: 97_000, 64: 101_000}.items()]
    assert probe.knee(curve) == 16
    assert [tuning.starting_workers(*pair) for pair in ((16, 64), (16, 4), (1, 4))] == [12, 4, 1]
    assert [tuning._verdict(*figures)[0] for figures in ((9000, 1000, 0.9), (500, 1000, 0.9))] == [
        "decoding",
        "storage",
    ]
