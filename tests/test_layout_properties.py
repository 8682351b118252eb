"""One known dataset in many layouts, containers, namings and sizes: it comes out whole, or is refused or doubted."""

import json
import random
from dataclasses import dataclass
from functools import partial

import numpy as np
import pytest

import readers
from tests.array_files import objects, save, write_dicom
from tests.support import converted, dsferry, encode, need, tar_bytes

CLASSES = [("cat", "dog"), ("ant", "bee", "cow"), ("Normal", "Viral Pneumonia"), ("glass", "grass", "thé", "moss")]
ARRAYS = [("x", "y"), ("X", "Y"), ("images", "labels"), ("data", "target"), ("img", "label")]
STEMS = ["{}", "{:04}", "img_{}", "IMG{:03}", "s{}-a"]
SPLITS = [("train",), ("train", "test"), ("train", "val", "test")]


@dataclass(frozen=True)
class Known:
    """The first pixel of each picture is its number. Labels are shuffled, so that a join by position goes wrong."""

    classes: tuple[str, ...]
    x: str
    y: str
    stem: str
    splits: tuple[str, ...]
    count: int

    def rows(self, split):
        first = self.splits.index(split) * self.count
        numbers = range(first, first + (self.count if split == "train" else 2 * len(self.classes)))
        labels = [at % len(self.classes) for at in range(len(numbers))]
        random.Random(first).shuffle(labels)
        return list(zip(numbers, labels, strict=True))

    def samples(self):
        """Each one's split, stem, picture and class."""
        return [(s, self.stem.format(n), picture(n), self.classes[y]) for s in self.splits for n, y in self.rows(s)]

    def stacks(self):
        """Each split with its pictures and its ids."""
        for split in self.splits:
            numbers, labels = zip(*self.rows(split), strict=True)
            yield split, np.stack(list(map(picture, numbers))), np.array(labels)

    def named(self, ids):
        return [self.classes[number] for number in ids]


def picture(number):
    values = np.random.default_rng(number).integers(0, 256, (12, 12), np.uint8)
    values[0, 0] = number
    return values


def raw(content):
    return lambda path: path.write_bytes(content)


def lines(header, rows, separator=","):
    return "".join(separator.join(map(str, row)) + "\n" for row in [header, *rows])


def class_folders(k, ending):
    return {f"{split}/{name}/{stem}{ending}": x for split, stem, x, name in k.samples()}


def table_for_each_split(k, ending):
    files = {f"{split}/{stem}{ending}": x for split, stem, x, _ in k.samples()}
    for split in k.splits:
        rows = [(stem + ending, name) for own, stem, _, name in k.samples() if own == split]
        files[f"{split}.csv"] = lines(["file", "label"], rows[::-1])
    return files


def one_table(k):
    rows = [(at, stem, name, split) for at, (split, stem, _, name) in enumerate(k.samples()[::-1])]
    files = {f"images/{stem}.png": x for _, stem, x, _ in k.samples()}
    return files | {"labels.csv": lines(["", "image_id", "class", "split"], rows, ";")}


def json_lines(k):
    files = {f"{split}/{stem}.png": x for split, stem, x, _ in k.samples()}
    for split in k.splits:
        rows = [{"file_name": f"{stem}.png", "label": name} for own, stem, _, name in k.samples() if own == split]
        files[f"{split}/metadata.jsonl"] = "\n".join(map(json.dumps, rows))
    return files


def one_container(k, name, form):
    return {name: {form.format(s=s, a=a): v for s, x, y in k.stacks() for a, v in ((k.x, x), (k.y, y))}}


def file_for_each_split(k, ending):
    return {split + ending: {k.x: x, k.y: y} for split, x, y in k.stacks()}


def file_for_each_array(k, form):
    return {form.format(s=s, a=a): v for s, x, y in k.stacks() for a, v in ((k.x, x), (k.y, y))}


def file_for_each_sample(k, ending):
    return {f"{s}/{stem}{ending}": {k.x: x, k.y: k.classes.index(name)} for s, stem, x, name in k.samples()}


def shards(k):
    files = {}
    for split, x, y in k.stacks():
        members = {}
        for at in range(len(y)):
            members |= {f"{at:05}.png": encode(x[at]), f"{at:05}.cls": b"%d" % y[at]}
        files[f"{split}-000000.tar"] = raw(tar_bytes(members))
    return files


def parquet(k):
    write, table = need("pyarrow.parquet").write_table, need("pyarrow").table
    return {
        f"data/{split}-00000-of-00001.parquet": partial(write, table({k.x: list(map(encode, x)), k.y: y}))
        for split, x, y in k.stacks()
    }


def pixel_tables(k):
    header = ["label", *(f"pixel{n}" for n in range(144))]
    return {f"{split}.csv": lines(header, np.c_[y, x.reshape(-1, 144)]) for split, x, y in k.stacks()}


def dicom_folders(k):
    return {path: partial(write_dicom, pixels=x, bits=8, Modality="CR") for path, x in class_folders(k, ".dcm").items()}


LAYOUTS = {
    "class folders": partial(class_folders, ending=".png"),
    "class folders of npy": partial(class_folders, ending=".npy"),
    "class folders of NIfTI": partial(class_folders, ending=".nii"),
    "class folders of DICOM": dicom_folders,
    "class folders in a tar": lambda k: {
        "a.tar": raw(tar_bytes({path: encode(x) for path, x in class_folders(k, ".png").items()}))
    },
    "class groups": lambda k: {"a.h5": class_folders(k, "")},
    "a table for each split": partial(table_for_each_split, ending=".png"),
    "a table for each split of npy": partial(table_for_each_split, ending=".npy"),
    "one table": one_table,
    "JSON Lines": json_lines,
    "one HDF5 file": partial(one_container, name="a.h5", form="{s}/{a}"),
    "one npz file": partial(one_container, name="a.npz", form="{a}_{s}"),
    "one MATLAB file": partial(one_container, name="a.mat", form="{s}_{a}"),
    "an HDF5 file for each split": partial(file_for_each_split, ending=".h5"),
    "a pickle for each split": partial(file_for_each_split, ending=".pkl"),
    "samples last in MATLAB": lambda k: {f"{s}.mat": {k.x: np.moveaxis(x, 0, -1), k.y: y} for s, x, y in k.stacks()},
    "an npy file for each array": partial(file_for_each_array, form="{a}_{s}.npy"),
    "a pickle for each array": partial(file_for_each_array, form="{s}/{a}.pkl"),
    "an npz file for each sample": partial(file_for_each_sample, ending=".npz"),
    "a MATLAB file for each sample": partial(file_for_each_sample, ending=".mat"),
    "pickled pairs": lambda k: {f"{s}.pkl": list(zip(x, k.named(y), strict=True)) for s, x, y in k.stacks()},
    "pickled tuples": lambda k: {f"{s}.pkl": (x, y) for s, x, y in k.stacks()},
    "arrays of objects": lambda k: {f"{s}.npz": {k.x: objects(list(x)), k.y: y} for s, x, y in k.stacks()},
    "idx": lambda k: {
        f"{s}-{name}-ubyte": array
        for s, x, y in k.stacks()
        for name, array in (("images-idx3", x), ("labels-idx1", y.astype("u1")))
    },
    "shards": shards,
    "Parquet": parquet,
    "tables of pixels": pixel_tables,
}


def drawn(name, seed):
    """Two datasets that differ only in their classes' names and in how many samples they have."""
    rng = random.Random(f"{name} {seed}")
    (x, y), stem, splits = rng.choice(ARRAYS), rng.choice(STEMS), rng.choice(SPLITS)
    counts = rng.sample([8, 9, 10, 12, 13, 25], 2)
    return [Known(own, x, y, stem, splits, count) for own, count in zip(rng.sample(CLASSES, 2), counts, strict=True)]


def found_in(folder, split, known):
    """Each sample's number and class."""
    dataset = readers.open(folder, split)
    (label,) = [name for name, field in dataset.schema.items() if field.kind == "label"]
    (image,) = [name for name, field in dataset.schema.items() if field.shape[:2] == (12, 12)]
    classes = dataset.schema[label].classes or known.classes
    for sample in dataset:
        number = int(sample[image][0, 0])
        assert np.array_equal(sample[image], picture(number))
        yield number, classes[sample[label]]


def outcome(known, source, folder):
    """Checks the result, and gives the form of the reading. None if it was refused or doubted."""
    try:
        report = converted(source, folder / "plain", workers=1, strict=True)
    except readers.DatasetError:
        return None
    assert list(report.splits) == list(known.splits)
    for split in known.splits:
        expected = [(number, known.classes[label]) for number, label in known.rows(split)]
        assert sorted(found_in(folder / "plain", split, known)) == expected
    again = converted(source, folder / "again", workers=1, recipe=dsferry("inspect", source, "--recipe").out)
    assert [own.fingerprint for own in again.splits.values()] == [own.fingerprint for own in report.splits.values()]
    assert [own.fields for own in again.splits.values()] == [own.fields for own in report.splits.values()]
    return [(field.name, field.kind) for field in report.splits["train"].fields]


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("name", LAYOUTS)
def test_a_known_dataset_comes_out_whole_whatever_its_names_and_size(name, seed, tmp_path):
    outcomes = []
    for number, known in enumerate(drawn(name, seed)):
        source = save(tmp_path / f"source{number}", LAYOUTS[name](known))
        outcomes.append(outcome(known, source, tmp_path / str(number)))
    assert outcomes[0] == outcomes[1] is not None
