"""TFRecord files as TensorFlow writes them, with and without the metadata of TensorFlow Datasets."""

import importlib.util
import io
import json
import pickle
import zlib

import numpy as np
import pytest
from PIL import Image

from convert.sources.containers import tfrecord
from convert.values.columns import Bad
from readers.errors import DatasetError
from tests.array_files import blob, by_path, check_refuses_cuts, items, values
from tests.support import load, need, python

WRITE_RECORDS = """
import pickle, sys
import tensorflow as tf

def feature(values):
    name = {bytes: "bytes", int: "int64", float: "float"}[type(values[0]) if values else float]
    return tf.train.Feature(**{f"{name}_list": {"value": values}})

with open(f"{sys.argv[1]}/rows", "rb") as file:
    rows = pickle.load(file)
examples = [tf.train.Example(features={"feature": {k: feature(v) for k, v in row.items()}}) for row in rows]
sequence = tf.train.SequenceExample()
sequence.feature_lists.feature_list["a"].feature.append(feature([1]))
files = {"": examples, "GZIP": examples, "ZLIB": examples, "one": examples[1:2], "sequence": [sequence]}
for name, messages in files.items():
    with tf.io.TFRecordWriter(f"{sys.argv[1]}/{name}.tfrecord", name if name.isupper() else "") as writer:
        for message in messages:
            writer.write(message.SerializeToString())
"""


def png(array):
    Image.fromarray(array).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


ROWS = [
    {
        "image": [png(np.full((4, 4), n, "u1"))],
        "depth": [png(np.full((2, 3, 1), n / 4, "<f4").view("u1"))],
        "label": [n],
        "name": [f"é{n}".encode()],
        "raw": [zlib.compress(np.full(6, -n, "<i2").tobytes())],
        "objects/bbox": [0.5] * 4 * n,
        **({"objects/label": [1] * n, "words": [b"a"] * n} if n else {}),
        **({"late": [-(2**40)]} if n == 2 else {}),
    }
    for n in range(3)
]


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    for module in ("google_crc32c", "google.protobuf"):
        need(module)
    if not importlib.util.find_spec("tensorflow"):
        need("tensorflow")
    path = tmp_path_factory.mktemp("tfrecord")
    (path / "rows").write_bytes(pickle.dumps(ROWS))
    python(WRITE_RECORDS, path)
    return path


@pytest.mark.parametrize("name", ["", "GZIP", "ZLIB"])
def test_tfrecord(recorded, src, name):
    content = (recorded / f"{name}.tfrecord").read_bytes()
    (src / "a.tfrecord").write_bytes(content)
    found = items(tfrecord, src / "a.tfrecord")
    assert tfrecord.is_tfrecord(content) == (not name) and not tfrecord.is_tfrecord(bytes(12))
    assert [(path, item.field.kind, item.field.dtype, item.field.shape) for path, item in found.items()] == [
        *[("depth", "image", None, ()), ("image", "image", None, ()), ("label", "array", "int64", ())],
        *[("late", "array", "int64", ()), ("name", "text", None, ()), ("objects/bbox", "array", "float32", (None,))],
        *[("objects/label", "array", "int64", (None,)), ("raw", "bytes", None, ()), ("words", "text", None, ())],
    ]
    assert values(found["image"]) == [row["image"][0] for row in ROWS] and values(found["label"]) == [0, 1, 2]
    assert values(found["name"]) == ["é0", "é1", "é2"] and values(found["words"]) == ["[]", '["a"]', '["a", "a"]']
    assert [value.tolist() for value in values(found["objects/label"])] == [[], [1], [1, 1]]
    assert values(found["late"]) == [Bad("its record has no 'late'")] * 2 + [-(2**40)]
    check_refuses_cuts(tfrecord, src / "a.tfrecord")


def test_tfrecord_checks_both_checksums_and_tells_damage_from_other_messages(recorded, src):
    for place in (8, 100):
        content = bytearray((recorded / ".tfrecord").read_bytes())
        content[place] ^= 1
        (src / "a.tfrecord").write_bytes(content)
        with pytest.raises(DatasetError, match=r"a\.tfrecord.*damaged"):
            items(tfrecord, src / "a.tfrecord")
    with pytest.raises(DatasetError, match=r"records are tf\.train\.SequenceExample"):
        items(tfrecord, recorded / "sequence.tfrecord")


def test_tfrecord_shards_agree_on_what_is_a_list(recorded, src):
    shards = tfrecord.open_shards([blob(recorded / name) for name in ("one.tfrecord", ".tfrecord")], str(src))
    assert [value.tolist() for value in values(by_path(shards[0])["objects/label"])] == [[1]]


def described(spelling):
    def node(kind, key, **body):
        if spelling == "new" and "shape" in body:
            body["shape"] = {"dimensions": [str(size or -1) for size in body["shape"]]}
        if spelling == "new":
            return {"pythonClassName": f"tfds.{kind}", key: body}
        return {"type": f"tfds.{kind}", "content": body["features"] if kind == "FeaturesDict" else body}

    label = node("ClassLabel", "classLabel")
    objects = node("FeaturesDict", "featuresDict", features={"bbox": node("BBoxFeature", "tensor"), "label": label})
    features = {
        "label": label,
        "depth": node("Image", "image", shape=[None, None, 1], dtype="float32"),
        "raw": node("Tensor", "tensor", shape=[2, 3], dtype="int16", encoding="zlib"),
        "objects": node("Sequence", "sequence", feature=objects, length="-1" if spelling == "new" else None),
    }
    return json.dumps(node("FeaturesDict", "featuresDict", features=features)).encode()


@pytest.mark.parametrize("spelling", ["old", "new"])
def test_tfds_features_give_classes_shapes_and_types(recorded, spelling):
    assert tfrecord.class_files(described(spelling)) == ["label.labels.txt", "objects-label.labels.txt"]
    found = items(tfrecord, recorded / ".tfrecord", described(spelling), {"label.labels.txt": b"a\nb c\nd\n"})
    assert (found["label"].field.kind, found["label"].field.classes) == ("label", ("a", "b c", "d"))
    assert [boxes.shape for boxes in values(found["objects/bbox"])] == [(0, 4), (1, 4), (2, 4)]
    np.testing.assert_array_equal(values(found["raw"])[2], np.full((2, 3), -2, "int16"), strict=True)
    np.testing.assert_array_equal(values(found["depth"])[1], np.full((2, 3, 1), 0.25, "float32"), strict=True)


def test_a_tensorflow_datasets_folder_converts(recorded, src):
    for split in ("train", "test"):
        (src / f"toy-{split}.tfrecord-00000-of-00001").write_bytes((recorded / ".tfrecord").read_bytes())
    features = {"label": {"classLabel": {}}, "image": {"image": {"dtype": "uint8"}}}
    (src / "features.json").write_text(json.dumps({"featuresDict": {"features": features}}))
    (src / "label.labels.txt").write_text("ant\nbee\ncow\n")
    (src / "dataset_info.json").write_text("{}")
    data = load(src, field=["image", "label", "name"])
    assert list(data) == ["train", "test"] and not data.warnings
    assert data.datasets["test"].classes == ["ant", "bee", "cow"]
    assert (data["test"]["label"], data["test"]["name"]) == ([0, 1, 2], ["é0", "é1", "é2"])
    assert [image.tolist() for image in data["train"]["image"]] == [[[n] * 4] * 4 for n in range(3)]
