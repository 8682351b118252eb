"""One known dataset, saved in many ways, converts to that dataset or is refused."""

import json
import random
import shutil

import numpy as np
import pytest

from convert.sources.doubt import DoubtError
from tests.support import dsferry, encode, h5, load, pixels, write

NAMINGS = [["cat", "dog", "emu"], ["Zebra fish", "ant", "café"], ["n0144", "n0153", "n0298"], ["A", "B", "C"]]


def shuffled(items):
    return random.Random(0).sample(items, len(items))


def in_class_folders(rows, rng):
    top = rng.choice(["", "data/", "v2/images/"])
    return {f"{top}{split}/{name}/{stem}.png": encode(image) for split, name, stem, image in rows}


def with_one_table(rows, rng):
    mark, ending, folder = rng.choice(",;\t"), rng.choice(["", ".png"]), rng.choice(["", "images/"])
    lines = [mark.join([stem + ending, name, split]) for split, name, stem, _ in shuffled(rows)]
    heading = mark.join([rng.choice(["file", "id", "Image"]), rng.choice(["label", "Class"]), "split"])
    return {f"{folder}{stem}.png": encode(image) for *_, stem, image in rows} | {
        "labels.csv": "\n".join([heading, *lines])
    }


def with_a_table_for_each_split(rows, rng):
    files = {f"{split}/{stem}.png": encode(image) for split, _, stem, image in rows}
    for split in ("train", "test"):
        records = [{"file_name": f"{stem}.png", "label": name} for own, name, stem, _ in rows if own == split]
        files[f"{split}/metadata.jsonl"] = "\n".join(map(json.dumps, shuffled(records)))
    return files


def as_arrays(rows, rng):
    names, (x, y) = sorted({row[1] for row in rows}), rng.choice([("x", "y"), ("images", "labels")])
    spelling, arrays = rng.choice(["{}_{}", "{1}_{0}", "{1}/{0}"]), {}
    for split in ("train", "test"):
        own = [row for row in rows if row[0] == split]
        arrays[spelling.format(x, split)] = np.stack([image for *_, image in own])
        arrays[spelling.format(y, split)] = np.array([names.index(row[1]) for row in own])
    return arrays


def saved(folder, layout, names, count, seed):
    """The source, and for each split its samples' classes by their pixels."""
    rng = random.Random(seed)
    stem = rng.choice(["{}", "img_{:03d}", "photo {}"])
    places = [("train", n) for n in range(count)] + [("test", n) for n in range(count, count + 4)]
    rows = [(split, names[n % 3], stem.format(n), pixels(n, 16, 20)) for split, n in places]
    files = layout(rows, rng)
    if layout is not as_arrays:
        write(folder, files)
    elif rng.random() < 0.5:
        h5(folder / "data.h5", files)
    else:
        folder.mkdir()
        np.savez(folder / "data.npz", **files)
    packing = rng.choice([None, "zip", "gztar"])
    truth = {split: {row[3].tobytes(): row[1] for row in rows if row[0] == split} for split in ("train", "test")}
    return shutil.make_archive(folder, packing, folder) if packing else folder, truth


def rules(source):
    return [line for line in dsferry("inspect", source, "--recipe").out.splitlines() if not line.startswith("#")]


@pytest.mark.parametrize("layout", [in_class_folders, with_one_table, with_a_table_for_each_split, as_arrays])
def test_every_way_of_saving_gives_the_same_dataset(tmp_path, layout):
    refused = 0
    for seed in range(8):
        names, count = NAMINGS[seed % 4], [3, 7, 16, 20][seed // 2]  # some as many as a picture has rows or columns
        source, truth = saved(tmp_path / str(seed), layout, names, count, seed)
        try:
            data = load(source)
        except DoubtError:
            refused += 1
            continue
        for split, own in data.items():
            classes = data.datasets[split].classes or sorted(names)
            by_kind = {field.kind: own[name] for name, field in data.datasets[split].schema.items()}
            pairs = zip(by_kind["image"], by_kind["label"], strict=True)
            assert {image.tobytes(): classes[number] for image, number in pairs} == truth.pop(split)
        assert not truth and not data.warnings
        recipe = rules(source)
        assert load(source, recipe="\n".join(recipe)).report.splits == data.report.splits
        assert rules(saved(tmp_path / f"renamed {seed}", layout, NAMINGS[seed % 4 - 1], count + 2, seed)[0]) == recipe
    assert refused < 3
