"""Datasets and orders of format version 1 must read the same for ever.

Never write tests/format_v1/ again, and never change an expected value here: they stand for users' data and checkpoints.
"""

import json
from pathlib import Path

import numpy as np
import pytest

import convert
import readers
from readers.loading.order import Order
from tests.support import assert_same, converted, need

FOLDER = Path(__file__).with_name("format_v1")
EXPECTED = json.loads((FOLDER / "expected.json").read_text())
DATASETS = ["memmap", "memmap-record", "lmdb", "webdataset", "hdf5", "hdf5-gzip", "hdf5-zstd", "parquet"]


def sample(n):
    return {
        "photo": np.full((2 + n, 3, 3), 50 * n, np.uint8),
        "image": (np.arange(20 * 20 * 3).reshape(20, 20, 3) + n).astype(np.uint8),
        "Boxes/x y": np.arange(4 * n, dtype=np.float32).reshape(n, 4) / 2,
        "weight": np.float16(n - 0.5),
        "raw": b"\0\xff" * n,
        "label": n % 2,
        "key": f"né {n}",
    }


@pytest.mark.parametrize("name", DATASETS)
def test_a_released_dataset_opens_whole(name):
    if name.endswith("zstd"):
        need("zstandard")
    assert convert.verify(FOLDER / name).ok
    for split, numbers in (("train", [0, 1, 2]), ("Held out", [3])):
        data = readers.open(FOLDER / name, split)
        assert (data.fingerprint, data.classes, data.fields) == (
            EXPECTED["fingerprints"][split],
            ["no", "yes"],
            list(sample(0)),
        )
        for read, number in zip(data, numbers, strict=True):
            assert_same(list(read.values()), list(sample(number).values()))


def test_the_same_data_still_gets_the_same_fingerprint(to, dst):
    report = converted(FOLDER / "memmap", dst, to)
    assert {name: split.fingerprint for name, split in report.splits.items()} == EXPECTED["fingerprints"]


@pytest.mark.parametrize("pinned", EXPECTED["orders"], ids=lambda pinned: f"{pinned['length']}-{pinned['block']}")
def test_epoch_orders(pinned):
    order = Order(pinned["length"], True, pinned["seed"], pinned["epoch"], pinned["block"])
    assert order.at(np.arange(10)).tolist() == pinned["first"]


def test_a_saved_state_and_the_seeded_flags(dst):
    converted([{"label": n} for n in range(300)], dst, shuffle=7, split="val=0.02")
    train, val = readers.open(dst, "train"), readers.open(dst, "val")
    assert val.read(range(6))["label"].tolist() == EXPECTED["val"]
    loader = readers.Loader(train, 4, shuffle=True, seed=3)
    loader.load_state_dict(EXPECTED["state"])
    assert next(iter(loader))["label"].tolist() == EXPECTED["resumed"]
