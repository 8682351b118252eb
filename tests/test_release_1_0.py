"""What release 1.0.0 made of some four hundred sources, and the crops and flips that it drew from a seed.

That release wrote tests/release_1_0/. Never write those files again: they stand for users' datasets and checkpoints.
"""

import functools
import json
import pickle
import tarfile
from pathlib import Path

import numpy as np
import pytest

import readers
from readers.transforms import CenterCrop, RandomCrop, RandomFlip, RandomResizedCrop, Resize
from tests.support import SAMPLES, converted, need

FOLDER = Path(__file__).with_name("release_1_0")
LAYOUTS = {case["name"]: case for case in map(json.loads, (FOLDER / "layouts.jsonl").read_text().splitlines())}
# What that release read wrongly. The tests that these are named for hold the right values.
CORRECTED = ("folders-masks-for-only-some-classes", "arrays-a-table-that-does-not-fit-the-arrays")
STEPS = {
    "crop": [RandomCrop(20)],
    "padded crop": [RandomCrop((30, 24), padding=4)],
    "flips": [RandomFlip(), RandomFlip(0.3, vertical=True)],
    "resized crop": [RandomResizedCrop(16)],
    "narrow resized crop": [RandomResizedCrop((12, 20), scale=(0.5, 0.9), ratio=(0.5, 3.0))],
    "flip, then crop": [RandomFlip(), RandomCrop(20)],
    "resized crop, then flip": [RandomResizedCrop(16), RandomFlip()],
    "evaluation": [Resize(24), CenterCrop(20)],
}


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sources")
    with tarfile.open(FOLDER / "layouts.tar.xz") as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)  # Debian 12's Python 3.11.2 has none
        archive.extractall(folder)
    return folder


def located(value, root):
    text = json.dumps(value).replace("{root}", root.as_posix()).replace("{samples}", SAMPLES.as_posix())
    return json.loads(text)


def outline(report):
    return {
        name: {
            "count": split.count,
            "fingerprint": split.fingerprint,
            "fields": [[field.name, field.describe(), field.classes and list(field.classes)] for field in split.fields],
        }
        for name, split in report.splits.items()
    }


@pytest.mark.parametrize("name", [name for name in LAYOUTS if not name.startswith(CORRECTED)])
def test_a_source_converts_as_it_did(name, sources, dst):
    case = LAYOUTS[name]
    if case["kind"] == "parquet":
        need("pyarrow")
    report = converted(located(case["source"], sources / name), dst, **located(case["options"], sources / name))
    assert list(outline(report).items()) == list(case["splits"].items())
    assert report.source_kind == case["kind"]


def corners(folder, steps, ragged):
    """For two epochs of two seeds, each sample's label and where the corners of its mask came from."""
    sizes = [(32 + ragged * (n % 3), 40 - ragged * (n % 5)) for n in range(10)]
    masks = [np.arange(1, height * width + 1, dtype=np.int32).reshape(height, width) for height, width in sizes]
    samples = [{"image": np.zeros((*m.shape, 3), np.uint8), "mask": m, "label": n} for n, m in enumerate(masks)]
    converted(samples, folder)
    found = []
    for seed in (0, 7):
        loader = readers.Loader(readers.open(folder), 4, shuffle=True, seed=seed, transform=steps)
        for batch in [*loader, *loader]:
            for label, mask in zip(batch["label"], batch["mask"], strict=True):
                found.append([int(label), int(mask[0, 0]), int(mask[4, 4]), int(mask[-1, -1])])
    return found


@pytest.mark.parametrize("ragged", [False, True])
@pytest.mark.parametrize("name", STEPS)
def test_a_seed_gives_the_same_crops_and_flips(name, ragged, dst):
    assert corners(dst, STEPS[name], ragged) == json.loads((FOLDER / "crops.json").read_text())[name][ragged]


@pytest.fixture(scope="module")
def ten(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ten") / "data"
    converted([{"image": np.arange(n, n + 64, dtype=np.uint8).reshape(8, 8), "label": n} for n in range(10)], folder)
    return readers.open(folder)


def labels(loader):
    return [label for batch in loader for label in batch["label"].tolist()]


def test_pickled_loaders_and_steps_go_on_as_they_would_have(ten):
    """The file has the objects, with a mark in the dataset's place, and then what that release got from them."""
    need("torch")

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, _):
            return ten

    with (FOLDER / "loaders.pickle").open("rb") as file:
        objects, expected = Unpickler(file).load(), pickle.load(file)
    assert objects["samples"][3][1] == 3
    for name, loader in objects["loaders"].items():
        found = {"state": loader.state_dict(), "epoch": loader.epoch}
        batches = [batch.values() if isinstance(batch, dict) else batch for batch in loader]
        assert found | {"batches": [[column.tolist() for column in batch] for batch in batches]} == expected[name]


def test_a_loaders_dataset_and_ranks_can_be_set(ten):
    loader = readers.Loader(ten, 2)
    loader.dataset = ten.subset([9, 8, 7, 6])
    assert labels(loader) == [9, 8, 7, 6]
    loader.rank, loader.world_size = 1, 2
    assert labels(loader) == [7, 6]
    with pytest.raises(TypeError, match="weights"):
        readers.Loader(ten, 2, shuffle=True, weights="balanced").dataset = ten.subset([0])


def test_a_program_may_add_the_attributes_that_torch_users_expect(ten):
    need("torch")
    from readers.torch import TorchDataset, TorchLoader

    loader, own = TorchLoader(ten, 2), {"cat": 0}
    owners = [(loader, name) for name in ("sampler", "batch_sampler", "generator")]
    for owner, name in [*owners, (TorchDataset(ten), "class_to_idx"), (ten.subset([0]), "class_to_idx")]:
        setattr(owner, name, own)
        assert getattr(owner, name) is own


def test_a_decorator_may_supply_a_functions_second_argument(ten):
    def shifted(batch, amount):
        return batch | {"label": batch["label"] + amount}

    @functools.wraps(shifted)
    def by_ten(batch):
        return shifted(batch, 10)

    assert labels(readers.Loader(ten, 5, transform=by_ten)) == list(range(10, 20))
