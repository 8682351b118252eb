import json
import os
import subprocess

import numpy as np
from PIL import Image

from tests.support import DSFERRY, SAMPLES, converted, dsferry, encode, h5, pixels, snapshot, write


def inspect(*arguments):
    result = dsferry("inspect", *arguments, "--json")
    assert result.code == 0, result.err
    return json.loads(result.out)


def test_a_source_and_its_dataset_are_described_alike(dst, tmp_path, monkeypatch):
    source = inspect(SAMPLES / "images", "--resize", "16x16")
    monkeypatch.chdir(tmp_path)
    exec(source["snippets"]["dsferry"], {})
    dataset = inspect("converted")
    assert (source["kind"], source["format"], dataset["format"]) == ("images", None, "memmap")
    for report in (source, dataset):
        val = report["splits"]["val"]
        assert (val["count"], val["fields"][0]["shape"], val["class_counts"]) == (
            12,
            [16, 16, 3],
            {"cross": 4, "disc": 4, "triangle": 4},
        )


def test_statistics_and_leaks(src):
    pictures = {
        "train/a/1.png": pixels(1),
        "train/a/2.png": pixels(2, 20, 6),
        "train/b/3.png": pixels(1),
        "test/a/4.png": pixels(4),
    }
    write(
        src,
        {name: encode(array) for name, array in pictures.items()}
        | {"test/b/5.bmp": encode(pixels(2, 20, 6), "BMP"), "test/b/6.png": b""},
    )
    before, stats = snapshot(src), inspect(src, "--stats")["stats"]
    values = np.concatenate([array.reshape(-1, 3) for name, array in pictures.items() if name.startswith("train")])
    train = stats["splits"]["train"]
    np.testing.assert_allclose([train["mean"], train["std"]], [values.mean(axis=0), values.std(axis=0)])
    assert (train["common_sizes"], train["duplicate_examples"]) == (
        {"8x10": 2, "20x6": 1},
        [["train/a/1.png", "train/b/3.png"]],
    )
    assert stats["shared"] == [
        {"splits": ["train", "test"], "count": 1, "examples": [["train/a/2.png", "test/b/5.bmp"]]}
    ]
    assert stats["splits"]["test"]["bad_examples"][0]["key"] == "test/b/6.png"
    assert "LEAK: 1 sample of 'test'" in dsferry("inspect", src, "--stats").out and snapshot(src) == before


def test_statistics_leave_out_nan(src):
    stats = inspect(h5(src / "a.h5", {"v": [[1e9 + 1, np.nan], [1e9 + 3, np.inf]]}), "--stats")["stats"]["splits"][
        "train"
    ]
    assert (stats["mean"], stats["std"], stats["not_finite"]) == ([1e9 + 2], [1], 2)


def test_preview_windows_scans_and_overlays_masks(src, tmp_path):
    scan = np.tile(np.linspace(1000, 1001, 40), (3, 40, 1))
    mask = np.zeros(scan.shape, np.uint8)
    mask[:, :20] = 1
    inspect(h5(src / "a.h5", {"image": scan, "mask": mask}), "--preview", tmp_path / "sheet.png")
    tile = np.asarray(Image.open(tmp_path / "sheet.png"), int)[30:174, 8:152]
    assert tile[100, 0].tolist() == [0, 0, 0] and tile[100, -1].tolist() == [255, 255, 255]
    assert tile[20, 72, 0] > tile[20, 72, 1] + 50
    assert dsferry("inspect", src, "--preview", src / "sheet.png").code == 2


def test_users_text_cannot_drive_the_terminal(src, dst):
    write(src, {"\x1b[2Ja\nb/1.png": None, "c/\x1b]0;x\x07.png": b"", "c/2.png": None})
    results = [
        dsferry("inspect", src, "--stats"),
        dsferry("convert", src, dst),
        dsferry("convert", src, dst, "--on-error", "skip"),
    ]
    converted({"\x1b[1m": [{"\x1b[2m": 1}]}, dst.with_name("names"))
    for result in [*results, dsferry("inspect", dst.with_name("names"))]:
        assert "\\x1b" in result.out + result.err and "\x1b" not in result.out + result.err


def test_a_closed_pipe_is_not_reported_as_damage():
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run([*DSFERRY, "inspect", SAMPLES / "images", "--json"], stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (done.returncode, done.stderr) == (2, b"")
