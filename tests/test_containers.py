"""What each container says that a file holds. The files are written by the stock libraries."""

import gzip
import io
import json
import os
import pickle
import struct
import uuid
from decimal import Decimal

import h5py
import lmdb
import numpy as np
import pytest

from convert.sources.containers import hdf5, npy, parquet, pickled, webdataset
from convert.sources.containers import lmdb as lmdb_container
from convert.sources.files.blobs import Blob
from convert.values.columns import Bad
from readers import DatasetError
from tests.array_files import unpacked
from tests.support import assert_same, encode, load, need, pixels, python, refusal, tar_bytes


def opened(module, path, **options):
    return module.open_container(Blob(str(path), str(path), path.stat().st_size), str(path.parent), **options)


def values(container):
    """By path, all values, read as a worker would after the column was sent to it."""
    columns = {item.path: pickle.loads(pickle.dumps(item.column(0))) for item in container.arrays}
    return {path: list(column.read(np.arange(len(column)))) for path, column in columns.items()}


def kinds(container):
    return [(item.path, item.field.kind) for item in container.arrays]


def shard(folder, members):
    return webdataset.open_shard("a.tar", unpacked(folder, "a.tar", tar_bytes(members)).archives["a.tar"])


def test_npy_has_the_empty_path_and_members_their_names(tmp_path):
    np.save(tmp_path / "a.npy", np.asfortranarray(pixels(0)))
    np.save(tmp_path / "b.npy", np.array([(1, [2, 3]), (4, [5, 6])], [("id", "i2"), ("box", "f4", 2)]))
    assert_same(values(opened(npy, tmp_path / "a.npy"))[""], list(pixels(0)))
    found = values(opened(npy, tmp_path / "b.npy"))
    assert {path: np.array(rows).tolist() for path, rows in found.items()} == {"id": [1, 4], "box": [[2, 3], [5, 6]]}


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
@pytest.mark.parametrize("form", [list, np.array, lambda items: list(np.array(items))])
def test_a_pickled_dict(tmp_path, protocol, form):
    data = np.asfortranarray(pixels(0, 3, 1024, ()))
    top = {b"data": data, "labels": form([300, 1, 0]), "names": form(["é", "b", "c"]), b"about": b"x", "n": np.int8(3)}
    (tmp_path / "a").write_bytes(pickle.dumps(top, protocol))
    container = opened(pickled, tmp_path / "a")
    assert [item.describe() for item in container.arrays] == [
        *("data (uint8 3x1024)", "labels (int64 3)", "names (object 3)")
    ]
    found = values(container)
    assert_same(found["data"], list(data))
    assert (found["labels"], found["names"]) == ([300, 1, 0], ["é", "b", "c"])
    assert container.arrays[2].whole().tolist() == ["é", "b", "c"] and container.arrays[2].field.kind == "text"
    assert container.attributes == {"": {"about": "x", "n": 3}}


def test_pickles_that_cannot_be_read(tmp_path):
    bomb = [1]
    for _ in range(7):
        bomb = [bomb] * 50
    causes = {
        "repeats": pickle.dumps(bomb),
        "cut short": pickle.dumps({"a": bytes(9000)})[:4000],
        "never runs": pickle.dumps({"a": os.getcwd}),
    }
    for cause, content in causes.items():
        (tmp_path / "a").write_bytes(content)
        with pytest.raises(DatasetError, match=cause):
            opened(pickled, tmp_path / "a")
    (tmp_path / "a").write_bytes(pickle.dumps({"a": [1, "b"], "b": [None], "c": {}, "d": [0.5]}))
    assert [item.path for item in opened(pickled, tmp_path / "a").arrays if not item.problem] == ["d"]


def environment(folder, records, **options):
    with lmdb.open(str(folder), 1 << 24) as env, env.begin(write=True) as transaction:
        for key, value in records.items():
            transaction.put(key, value)
    return opened(lmdb_container, folder / "data.mdb", **options)


def test_datums_keep_their_channel_order(tmp_path):
    datum = bytes([0x08, 3, 0x10, 1, 0x18, 2, 0x22, 6, 10, 11, 20, 21, 30, 31, 0x28, 7])
    container = environment(tmp_path, {b"a": datum})
    found = values(container)
    assert_same(found.pop("image"), [np.uint8([[[10, 20, 30], [11, 21, 31]]])])
    assert (found, container.attributes) == ({"label": [7], "key": ["a"]}, {"": {"layout": "datum"}})


def test_numbered_pictures_are_there_both_paired_and_singly(tmp_path):
    first, second = encode(pixels(0)), encode(pixels(1))
    assert values(environment(tmp_path, {b"cat-1": first, b"dog-1": second})) == {
        "cat": [first],
        "dog": [second],
        "key": ["000000001"],
        "each/image": [first, second],
        "each/key": ["cat-1", "dog-1"],
    }


def test_a_shard_has_an_item_for_each_suffix(tmp_path):
    np.save(array := io.BytesIO(), np.arange(3.0))
    members = {"a.png": b"0", "a.cls": b"4", "a.txt.gz": gzip.compress(b"hi"), "a.x.npy": array.getvalue()}
    container = shard(tmp_path, members | {"b.JPEG": b"1", "b.cls": b"5", "b.bin": b"\xff"})
    assert dict(kinds(container)) == {
        "jpg": "image",
        "cls": "label",
        "txt.gz": "text",
        "x.npy": "array",
        "bin": "bytes",
        "__key__": "text",
    }
    found = values(container)
    assert (found["jpg"], found["cls"], found["__key__"]) == ([b"0", b"1"], [4, 5], ["a", "b"])
    assert found["txt.gz"] == ["hi", Bad("it has no .txt.gz member")] and found["x.npy"][0].tolist() == [0, 1, 2]
    assert (container.attributes["jpg"], container.attributes["bin"]) == ({"count": 2}, {"count": 1})


@pytest.mark.parametrize(
    ("names", "samples"),
    [
        ("b.png a.png a.cls b.cls", [("b", 0, 3), ("a", 1, 2)]),
        ("a.png a.cls a.png a.cls", [("a", 0, 1), ("a", 2, 3)]),
        ("a.png a.cls b.png b.cls a.jpg a.cls", [("a", 0, 1), ("b", 2, 3), ("a", 4, 5)]),
        ("a.png b.png a.png b.png a.cls b.cls a.cls b.cls", [("a", 0, 4), ("b", 1, 5), ("a", 2, 6), ("b", 3, 7)]),
    ],
)
def test_members_pair_wherever_they_lie(tmp_path, names, samples):
    found = values(shard(tmp_path, [(name, b"%d" % n) for n, name in enumerate(names.split())]))
    assert list(zip(found["__key__"], map(int, found["jpg"]), found["cls"], strict=True)) == samples


def table(folder, columns, features=None):
    metadata = {"huggingface": json.dumps({"info": {"features": features}})} if features else None
    need("pyarrow.parquet").write_table(need("pyarrow").table(columns, metadata=metadata), folder / "a.parquet")
    return opened(parquet, folder / "a.parquet")


def test_parquet_columns(tmp_path):
    picture = encode(pixels(0))
    columns = {"mask": [{"bytes": picture, "path": None}], "y": [1], "label": [2], "none": [None], "words": [["a"]]}
    features = {"y": {"_type": "ClassLabel", "names": ["z", "a"]}}
    container = table(tmp_path, columns | {"__index_level_0__": [9]}, features)
    assert kinds(container) == [
        ("mask", "image"),
        ("y", "label"),
        ("label", "array"),
        ("none", "text"),
        ("words", "text"),
    ]
    assert container.arrays[1].field.classes == ("z", "a")
    assert [item.path for item in container.arrays if parquet.is_all_null(item.column(0))] == ["none"]
    found = values(container)
    assert (found["mask"], found["y"], found["label"], found["words"]) == ([picture], [1], [2], ['["a"]'])
    assert table(tmp_path, {"x": []}).arrays == []


def test_parquet_types_of_text(tmp_path):
    pa, name = need("pyarrow"), "12345678-1234-5678-1234-567812345678"
    cases = {
        "view": (["a", "b", "c"], pa.string_view(), ["a", "c"]),
        "views": ([["a"], [], ["c"]], pa.list_(pa.string_view()), ['["a"]', '["c"]']),
        "raw": ([b"a", b"b", b"\xff"], pa.binary_view(), [b"a", b"\xff"]),
        "uuid": ([uuid.UUID(name).bytes] * 3, pa.uuid(), [name] * 2),
        "price": ([Decimal("1.5"), None, Decimal("1e-8")], pa.decimal128(12, 8), ["1.50000000", "0.00000001"]),
    }
    container = table(tmp_path, {path: pa.array(given, kind) for path, (given, kind, _) in cases.items()})
    for item in container.arrays:
        assert_same(item.column(0).read(np.array([0, 2])), cases[item.path][2])
        assert item.field.kind == ("bytes" if item.path == "raw" else "text")


@pytest.mark.parametrize("hidden", ["pandas", "nothing"])
def test_nanoseconds_are_kept_with_or_without_pandas(tmp_path, hidden):
    pa, moment = need("pyarrow"), 86_400 * 10**9 + 123_456_789
    cases = {
        "at": (moment, pa.timestamp("ns"), "1970-01-02 00:00:00.123456789"),
        "whole": (10**9, pa.timestamp("ns"), "1970-01-01 00:00:01"),
        "zoned": (-1, pa.timestamp("ns", "+09:00"), "1970-01-01 08:59:59.999999999+09:00"),
        "time": (5, pa.time64("ns"), "00:00:00.000000005"),
        "span": (moment, pa.duration("ns"), "1 days 00:00:00.123456789"),
        "inner": ([{"t": 5}], pa.list_(pa.struct({"t": pa.time64("ns")})), '[{"t": "00:00:00.000000005"}]'),
    }
    table(tmp_path, {path: pa.array([given], kind) for path, (given, kind, _) in cases.items()})
    code = """
import json, sys, numpy
class Hide:
    def find_spec(name, *_):
        if name == sys.argv[2]: raise ModuleNotFoundError(name)
sys.meta_path.insert(0, Hide)
from convert.sources.containers.parquet import Blob, open_container
items = open_container(Blob("", sys.argv[1], 0), "").arrays
print(json.dumps([item.column(0).read(numpy.arange(1))[0] for item in items]))
"""
    assert json.loads(python(code, tmp_path / "a.parquet", hidden)) == [text for _, _, text in cases.values()]


def test_parquet_lists_and_tensors(tmp_path):
    pa = need("pyarrow")
    kind = pa.fixed_shape_tensor(pa.int32(), [2, 3, 4], permutation=[2, 0, 1])
    tensor = pa.ExtensionArray.from_storage(kind, pa.array([list(range(24))], kind.storage_type))
    view = pa.list_view if int(pa.__version__.split(".")[0]) >= 27 else pa.list_  # 23 cannot write one
    columns = {"tensor": tensor, "view": pa.array([[1, 2]], view(pa.int8())), "new": [[1]], "old": [[0]]}
    classes = {"_type": "ClassLabel", "names": ["z", "a"]}
    container = table(tmp_path, columns, {"new": {"_type": "List", "feature": classes}, "old": [classes]})
    found = values(container)
    # By Arrow's specification. pyarrow's own to_numpy_ndarray gives this tensor strides that overlap.
    assert_same(found["tensor"], [np.fromfunction(lambda k, i, j: 12 * i + 4 * j + k, (4, 2, 3), dtype=np.int32)])
    assert_same(found["view"], [np.int8([1, 2])])
    assert [item.field.classes for item in container.arrays] == [None, None, ("z", "a"), ("z", "a")]


def test_bytes_inside_a_parquet_list_or_record_are_refused(tmp_path):
    picture = {"bytes": encode(pixels(0)), "path": None}
    *nested, plain = table(tmp_path, {"a": [[picture]], "b": [{"left": picture}], "c": [[b"x"]], "d": [picture]}).arrays
    for item in nested:
        with pytest.raises(DatasetError, match=f"'{item.path}' cannot be read.*--field"):
            item.column(0)
    assert plain.column(0).read(np.arange(1)) == [picture["bytes"]]


def test_a_parquet_summary_has_no_rows_of_its_own(tmp_path):
    pa, pq, parts = need("pyarrow"), need("pyarrow.parquet"), []
    pq.write_to_dataset(rows := pa.table({"x": [1, 2]}), tmp_path, metadata_collector=parts)
    pq.write_metadata(rows.schema, tmp_path / "_metadata", metadata_collector=parts)
    assert opened(parquet, tmp_path / "_metadata").arrays == []


def test_hdf5_behind_a_user_block_with_an_empty_attribute(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w", userblock_size=1 << 16) as file:
        file["x"] = [4, 5]
        file["x"].attrs["none"] = h5py.Empty("S1")
    container = opened(hdf5, tmp_path / "a.h5")
    assert (values(container), container.attributes) == ({"x": [4, 5]}, {"x": {"none": []}})


@pytest.mark.parametrize(
    ("places", "gaps"),
    [
        ([np.s_[:2]], True),
        ([np.s_[:2], np.s_[1:3]], True),
        ([np.s_[:2], np.s_[2:]], False),
        ([np.s_[::2], np.s_[1::2]], False),
        ([[0, 3], [1, 2]], False),
    ],
)
def test_a_virtual_dataset_with_gaps_is_reported(tmp_path, places, gaps):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["part"], layout = np.ones((2, 3)), h5py.VirtualLayout((4, 3), float)
        for place in places:
            layout[place] = h5py.VirtualSource(file["part"])
        assert file.create_virtual_dataset("x", layout)[:].all() != gaps
    assert ["'x' was never written" in text for text in opened(hdf5, tmp_path / "a.h5").warnings] == [True] * gaps


def test_hdf5_from_a_newer_library_is_not_called_damaged(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["x"] = np.arange(4)
        layout = struct.pack("<BBQ", 3, 1, file["x"].id.get_offset())
    whole = (tmp_path / "a.h5").read_bytes()
    for newer in (whole.replace(layout, b"\x09" + layout[1:]), whole[:8] + b"\x09" + whole[9:]):
        (tmp_path / "a.h5").write_bytes(newer)
        with pytest.raises(DatasetError, match=r"newer HDF5.*pip install -U h5py") as caught:
            values(opened(hdf5, tmp_path / "a.h5"))
        assert "damaged" not in str(caught.value)


@pytest.mark.parametrize("order", [[0, 1, 2], [1, 0, 2], [1, 1, 2, 0]])
@pytest.mark.parametrize("empty", [[], np.array([])], ids=["list", "array"])
def test_an_empty_list_takes_the_form_of_the_others(order, empty):
    ids, boxes = [[1, 2], empty, [3]], [np.float32([[1, 2, 3, 4]]), empty, np.ones((2, 4), np.float32)]
    data = load([{"ids": ids[n], "boxes": boxes[n], "none": empty} for n in order])["train"]
    assert_same(data["ids"], [np.array(ids[n], np.int64) for n in order])
    assert_same(data["boxes"], [np.float32(boxes[n]).reshape(-1, 4) for n in order])
    assert_same(data["none"], [np.zeros(0)] * len(order))
    assert "does not match" in refusal([{"a": empty}, {"a": 1}])
