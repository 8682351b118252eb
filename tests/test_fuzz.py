"""Seeded mutations of valid inputs: only our own errors may come out. `make fuzz` runs many more rounds."""

import contextlib
import copy
import io
import json
import os
import pickle
import random
import tomllib
import zipfile

import msgspec
import numpy as np
import pytest

import convert
import readers
from convert.options import Options
from convert.shards.plan import make_plan
from convert.sources.origin import Origin
from convert.sources.recipe import FieldSpec, Recipe, Rule
from readers import manifest
from readers.schema import KINDS
from tests.support import converted, encode, h5, numbered, pixels, tar_bytes, write
from tests.test_packed import datum, environment
from tests.test_tables import FORMS, IMAGES

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 60))
pytestmark = pytest.mark.filterwarnings("ignore")


def mutations(data, seed, hot=None):
    """`hot` are the offsets where the structure is, if most of the file is only payload."""
    rng = random.Random(seed)
    for _ in range(ROUNDS):
        changed = bytearray(data)
        for _ in range(rng.choice([1, 1, 2, 5])):
            at = rng.choice(hot or range(len(data)))
            other = rng.randrange(len(data))
            piece = rng.choice(
                [
                    rng.randbytes(1),
                    rng.randbytes(1),
                    b"\xff" * rng.choice([1, 4, 8]),
                    b"\0",
                    b'"',
                    b"\n",
                    data[other : other + 9],
                ]
            )
            end = rng.choice([at + len(piece)] * 6 + [at, at + 7, len(changed)])
            changed[at:end] = piece
        yield bytes(changed)


def read_source(src, scratch, recipe=None):
    with contextlib.suppress(readers.DatasetError):
        options = Options(on_error="skip", recipe=recipe)
        for plan in make_plan(Origin(src, options, str(scratch)).source, options):
            for positions in plan.batches():
                batch = plan.read(positions)
                batch.stored(batch.fields)
        return True
    return False


def fuzz_file(src, name, data, scratch, hot=None):
    assert read_source(write(src, {name: data}), scratch)
    for changed in mutations(data, name + str(len(data)), hot):
        read_source(write(src, {name: changed}), scratch)


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_cifar(src, tmp_path, protocol):
    batch = {
        b"data": np.zeros((2, 12), np.uint8),
        b"labels": [np.int64(1), 0],
        "filenames": np.array(["a", "b"]),
        "label_names": [b"x", "y"],
    }
    fuzz_file(src, "data_batch_1", pickle.dumps(batch, protocol), tmp_path)


@pytest.mark.parametrize(
    "form", ["plain", "quoted", "spaces", "utf-16", "titles and blanks", "json lines", "json object", "numbers"]
)
def test_tables(src, tmp_path, form):
    table = FORMS.get(form, 'file,y,a,b,c,d\n007,1,"[1,2]",1.5,1,0\n7,0,[3],2e3,0,1\ncafé 1,1,[],-1,1,1\n')
    fuzz_file(write(src, IMAGES), "labels.csv", table.encode() if isinstance(table, str) else table, tmp_path)


def test_tar(src, tmp_path):
    array = io.BytesIO()
    np.save(array, np.arange(3))
    parts = {"png": encode(pixels(0)), "cls": b"1", "npy": array.getvalue()}
    data = tar_bytes({f"{name}.{ending}": content for name in ("a", "é" * 60) for ending, content in parts.items()})
    whole, hot = data[: len(data.rstrip(b"\0")) // 512 * 512 + 1536], [at for at, byte in enumerate(data) if byte]
    fuzz_file(src, "a.tar", whole, tmp_path, hot)
    for changed in map(bytearray, mutations(whole, 0, hot)):  # with the checksums made right, to get past them
        for at in range(0, len(changed) - 511, 512):
            if changed[at + 257 : at + 262] == b"ustar":
                changed[at + 148 : at + 156] = b"%06o\0 " % (
                    sum(changed[at : at + 148] + changed[at + 156 : at + 512]) + 256
                )
        read_source(write(src, {"a.tar": bytes(changed)}), tmp_path)


def test_zip_and_npy(src, tmp_path):
    np.savez_compressed(array := io.BytesIO(), x=np.zeros((2, 3)), y=[0, 1])
    fuzz_file(src / "npz", "a.npz", array.getvalue(), tmp_path)
    np.save(array := io.BytesIO(), np.zeros((2, 3)))
    fuzz_file(src / "npy", "a.npy", array.getvalue(), tmp_path)
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a/1.png", encode(pixels(0, 2, 2)))
    fuzz_file(src / "zip", "a.zip", file.getvalue(), tmp_path)


def test_lmdb_and_datum(src, tmp_path):
    records = {
        b"a": datum(3, 2, 2, bytes(range(12)), 1),
        b"b": datum(3, 2, 2, bytes(12), 2),
        b"c": datum(3, 30, 30, bytes(2700), 2),
    }
    data = (environment(tmp_path / "whole", records) / "data.mdb").read_bytes()
    fuzz_file(src, "data.mdb", data, tmp_path, [at for at, byte in enumerate(data) if byte])


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_image_headers(src, tmp_path, kind):
    fuzz_file(src, "a.jpg", encode(pixels(0, 2, 2), kind, exif=b"Exif\0\0II*\0\x08\0\0\0\0\0\0\0\0\0"), tmp_path)


def places(node):
    """Every value in a document, as its container and its key."""
    for key in list(node) if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        yield node, key
        yield from places(node[key])


RECIPES = {
    "files": """
        ignore = ["*.h5", "*.bin"]
        pick = ["image", "m:mask=mask", "label", "boxes", "ids"]
        samples = [{ match = "{split}/{id}.png", key = "{split}/{id}" }]
        map = { split = { a = "train" } }
        [[join]]
        match = "masks/{id}.png"
        field = "mask"
        many = true
        missing = "empty"
        [[join]]
        table = "t.csv"
        key = "file"
        columns = { label = "y" }
        [[join]]
        table = "t.csv"
        key = 1
        on = "id"
        many = true
        columns = { boxes = "a..d", ids = "y" }
        [fields]
        label = { classes = ["p", "q"] }
        boxes = { boxes = "xywh" }
    """,
    "arrays": """
        attributes = ["*.h5:/scale"]
        raw = [{ match = "*.bin", header = 1, record = { n = "uint8" } }]
        samples = [{ match = "{id}.h5:/x", field = "image", axis = 0, key = "{id}:{index}" }]
        join = [{ match = "*.bin", axis = 0 }, { table = "t.csv", header = 1, columns = { label = "a" } }]
        fields = { image = { shape = [3, 2, 2], axes = [1, 2, 0], channels = [2, 1, 0] }, label = { first = 1 } }
    """,
    "rows": """
        samples = [{ table = "t.csv", key = "file", columns = { x = "path", y = "y", v = ["a", "b"] }, files = ["x"] }]
        fields = { y = { separator = "|" }, z = { from = "key", regex = "(.)", kind = "label" } }
    """,
}


@pytest.mark.parametrize("name", RECIPES)
def test_recipes(src, tmp_path, name):
    """Values are swapped for those of any recipe, and keys of the language added, so many rounds get to a build."""
    table = "file,y,a,b,c,d,path\n1,p,1,2,3,4,a/1.png\n2,q,2,2,3,4,b/2.png\n"
    write(src, {"a/1.png": None, "b/2.png": None, "masks/1.png": encode(pixels(0, channels=())), "t.csv": table})
    h5(write(src, {"r.bin": b"\0\1\2"}) / "d.h5", {"x": np.zeros((2, 12), np.uint8), "scale": [1.5, 2, 3]})
    documents, rng = [tomllib.loads(text) for text in RECIPES.values()], random.Random(name)
    values = [node[key] for document in documents for node, key in places(document)]
    values += [0, -1, 7, 2**40, True, "", "**", "**:/**", "{field}", "*/{label}", "key", "split", "@x", "coco", [], {}]
    values += [*KINDS, "drop", "ignore", "numbered", "natural", "folders", "xyxy", ",", " "]
    keys = [field.encode_name for part in (Recipe, Rule, FieldSpec) for field in msgspec.structs.fields(part)]
    assert read_source(src, tmp_path, RECIPES[name])
    for _ in range(4 * ROUNDS):
        document = tomllib.loads(RECIPES[name])
        for _ in range(rng.choice([1, 1, 2])):
            node, key = rng.choice(list(places(document)))
            alike = [value for value in values if type(value) is type(node[key])]
            if isinstance(node[key], dict):
                node[key][rng.choice(keys)] = copy.deepcopy(rng.choice(values))
            elif rng.random() < 0.2:
                del node[key]
            else:
                node[key] = copy.deepcopy(rng.choice(alike))
        read_source(src, tmp_path, as_toml(document))
    for changed in mutations(RECIPES[name].encode(), name):
        read_source(src, tmp_path, changed.decode(errors="replace") + "\n")


def as_toml(document):
    def inline(value):
        if isinstance(value, dict):
            return "{" + ", ".join(f"{json.dumps(key)} = {inline(own)}" for key, own in value.items()) + "}"
        return "[" + ", ".join(map(inline, value)) + "]" if isinstance(value, list) else json.dumps(value)

    return "\n" + "".join(f"{key} = {inline(value)}\n" for key, value in document.items())


def read_dataset(dst):
    for check in (True, False):
        with contextlib.suppress(readers.DatasetError):
            data = readers.open(dst, check=check)
            data.read(range(min(len(data), 9)))
    with contextlib.suppress(readers.DatasetError):
        return convert.verify(dst).ok
    return False


@pytest.fixture
def dataset(to, dst):
    samples = [sample | {"ragged": np.ones((n, 2))} for n, sample in enumerate(numbered(4))]
    converted(samples, dst, to, **({"compression": "gzip"} if to == "hdf5" else {}))
    return dst


def test_indexes(dataset):
    for path in (path for path in dataset.glob("train/*") if path.suffix in (".offsets", ".chunks", ".digests")):
        whole = path.read_bytes()
        for changed in mutations(whole, path.name):
            changed = changed[: len(whole)].ljust(len(whole), b"\0")
            path.write_bytes(changed)
            assert read_dataset(dataset) == (changed == whole)
        path.write_bytes(whole)


def test_manifest(dataset):
    """With its checksum made right, as a faulty or hostile writer would leave it."""
    whole, rng = (dataset / "manifest.json").read_bytes(), random.Random(0)
    odd = [
        None,
        -1,
        0,
        1,
        3,
        2**40,
        2**70,
        1.5,
        True,
        "",
        "x",
        "label",
        "text",
        "\ud800",
        "float64",
        [],
        [None],
        [2**29, 0, 2**29],
        {},
    ]

    for _ in range(3 * ROUNDS):
        document = json.loads(whole)
        del document["dsferry_checksum"]
        node, key = rng.choice(list(places(document)))
        node[key] = rng.choice(odd)
        (dataset / "manifest.json").write_bytes(manifest.with_checksum(document))
        read_dataset(dataset)
    for changed in mutations(whole, 0):
        (dataset / "manifest.json").write_bytes(changed)
        assert read_dataset(dataset) == (changed == whole)
