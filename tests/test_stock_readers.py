"""numpy, lmdb, webdataset, h5py and pyarrow read our output with no help from us."""

import io
import json
import subprocess
import tarfile

import h5py
import lmdb
import numpy as np
import pytest
import webdataset
from PIL import Image

import readers
from tests.support import SAMPLES, assert_same, converted, dsferry, need, numbered, pixels, write


def rich(count=5):
    return [
        sample | {"boxes": np.full((n, 4), n, np.float32), "weight": np.float64(n / 2)}
        for n, sample in enumerate(numbered(count, 32))
    ]


def test_numpy_with_aligned_records(dst):
    samples = [sample | {"blob": bytes([n]) * (600 * n)} for n, sample in enumerate(numbered(4, 32))]
    converted(samples, dst, align="record")
    records = np.memmap(dst / "train/image-00000.bin", np.uint8, "r", shape=(4, 4096))
    assert_same(list(records[:, :3072].reshape(4, 32, 32, 3)), [sample["image"] for sample in samples])
    assert np.fromfile(dst / "train/label-00000.bin", "<i8").tolist() == [0, 1, 2, 3]
    assert np.fromfile(dst / "train/00000.offsets", "<i8").reshape(4, 4)[:, :2].tolist() == [
        [0, 0],
        [0, 600],
        [4096, 1200],
        [8192, 1800],
    ]


def test_lmdb_grows_and_can_be_open_beside_us(dst):
    samples = [{"image": pixels(n, 700, 700), "label": n} for n in range(30)]
    converted(samples, dst, "lmdb")
    with lmdb.open(str(dst / "train/00000.lmdb"), readonly=True) as env, env.begin() as transaction:
        assert env.stat()["entries"] == 60
        assert transaction.get(b"000000012-image") == samples[12]["image"].tobytes()
        assert transaction.get(b"000000012-label") == (12).to_bytes(8, "little")
        assert readers.open(dst)[12]["label"] == 12
    assert dsferry("verify", dst).code == 0


def test_webdataset_and_tar(dst):
    samples = rich()
    converted(samples, dst, "webdataset")
    shard = str(dst / "train/00000.tar")
    read = list(webdataset.WebDataset([shard], shardshuffle=False).decode("pil"))
    assert [sample["__key__"] for sample in read] == [f"00000_00000000{n}" for n in range(5)]
    for name, member in {
        "image": "npy",
        "label": "cls",
        "key": "key.txt",
        "boxes": "boxes.npy",
        "weight": "weight.npy",
    }.items():
        assert_same([sample[member] for sample in read], [sample[name] for sample in samples])
    with tarfile.open(shard) as archive:
        assert {(member.mtime, member.offset_data - member.offset) for member in archive} == {(0, 512)}
    listing = subprocess.run(["tar", "-tf", shard], capture_output=True, text=True, check=True)
    assert (len(listing.stdout.split()), listing.stderr) == (25, "")


def test_webdataset_keeps_files_with_dotted_and_equal_stems_apart(src, dst):
    write(src, ["c/a.1.jpg", "c/a.2.jpg", "c/a.png", "d/a.jpg"])
    converted(src, dst, "webdataset")
    read = list(webdataset.WebDataset([str(dst / "train/00000.tar")], shardshuffle=False).decode("pil"))
    assert [sample["key.txt"] for sample in read] == ["c/a.1.jpg", "c/a.2.jpg", "c/a.png", "d/a.jpg"]
    assert all(sample["jpg"].tobytes() == Image.open(src / sample["key.txt"]).tobytes() for sample in read)


def test_webdataset_warns_of_sorted_classes_and_makes_several_shards(tmp_path):
    assert "--shuffle" in converted(SAMPLES / "images", tmp_path / "a", "webdataset").warnings[0]
    assert not converted(SAMPLES / "images", tmp_path / "b", "webdataset", shuffle=0).warnings
    report = converted(SAMPLES / "cifar-10-batches-py", tmp_path / "c", "webdataset")
    assert not report.warnings and report.splits["train"].shards == 4


@pytest.mark.parametrize("compression", ["none", "gzip", "zstd"])
def test_h5py(dst, compression):
    if compression == "zstd":
        need("hdf5plugin")
    samples = rich(9)
    converted(samples, dst, "hdf5", compression=compression)
    with h5py.File(dst / "train/00000.h5") as file:
        assert_same(list(file["image"][:]), [sample["image"] for sample in samples])
        assert file["label"][:].tolist() == list(range(9))
        first, end = file["_offsets/boxes"][3:5]
        assert_same(file["boxes"][first:end].reshape(file["_shapes/boxes"][3]), samples[3]["boxes"])
        assert file["key"][slice(*file["_offsets/key"][8:10])].tobytes() == b"sample 8"
        assert file["image"].chunks[1:] == (32, 32, 3) and file["image"].chunks[0] <= 4
        if compression == "none":
            assert [file["image"].id.get_chunk_info(n).byte_offset % 4096 for n in range(3)] == [0, 0, 0]
    assert (dst / "train/00000.h5").read_bytes()[8] == 0, "the oldest superblock, which every HDF5 library reads"


def test_pyarrow_and_hugging_face_metadata(tmp_path):
    parquet = need("pyarrow.parquet")
    samples = [
        s | {"depth": pixels(0, 9, 7, ()).astype(np.uint16) * 200, "small": np.int8(-3), "odd": np.float16([1, 2])}
        for s in rich()
    ]
    converted(
        samples,
        tmp_path / "a",
        "parquet",
        field=["image", "label", "boxes", "weight", "depth:image=depth", "small", "odd"],
    )
    for row, sample in zip(parquet.read_table(tmp_path / "a/train/00000.parquet").to_pylist(), samples, strict=True):
        for name in ("image", "depth"):
            assert_same(np.asarray(Image.open(io.BytesIO(row[name]["bytes"]))), sample[name])
        assert_same(np.load(io.BytesIO(row["odd"])), sample["odd"])
        assert (row["label"], row["key"], row["boxes"], row["small"]) == (
            sample["label"],
            sample["key"],
            sample["boxes"].tolist(),
            -3,
        )
    converted(SAMPLES / "images", tmp_path / "b", "parquet")
    table = parquet.read_table(tmp_path / "b/val/00000.parquet")
    features = json.loads(table.schema.metadata[b"huggingface"])["info"]["features"]
    assert features["image"] == {"_type": "Image"} and features["label"]["names"] == ["cross", "disc", "triangle"]
    assert table["image"][0]["bytes"].as_py() == (SAMPLES / "images/val/cross/000.jpg").read_bytes()


@pytest.mark.parametrize("ragged", [False, True])
def test_the_snippets_that_inspect_prints_run(to, tmp_path, ragged):
    name, folder = 'it\'s "odd"\n', tmp_path / "o'k [1]"
    samples = [{name: pixels(n, 32, 32 + n * ragged), "label": n} for n in range(3)]
    converted(samples, folder, to, **({"align": "record"} if to == "memmap" else {}))
    snippets = json.loads(dsferry("inspect", folder, "--json").out)["snippets"]
    assert len(snippets) == 2
    for code in snippets.values():
        exec(code, scope := {})
        first = scope["first"]["bytes"] if isinstance(scope["first"], dict) else scope["first"]
        assert (first if isinstance(first, bytes) else first.tobytes()).endswith(samples[0][name].tobytes())


def test_hugging_face_is_told_which_lists_hold_class_ids(src, dst):
    parquet = need("pyarrow.parquet")
    write(
        write(src, ["a.png", "b.png"]), {"t.csv": "f,tag\na,sea\na,sky\nb,sky\n", "u.csv": "f,all\na,sea|sky\nb,sky\n"}
    )
    recipe = """
    samples = [{ match = "*.png" }]
    join = [{ table = "t.csv", key = "f", many = true }, { table = "u.csv", key = "f" }]
    fields = { tag = { kind = "label" }, all = { separator = "|" } }
    """
    converted(src, dst, "parquet", recipe=recipe)
    table = parquet.read_table(next(dst.rglob("*.parquet")))
    features = json.loads(table.schema.metadata[b"huggingface"])["info"]["features"]
    assert (table["tag"].to_pylist(), table["all"].to_pylist()) == ([[0, 1], [1]], [[1, 1], [0, 1]])
    assert features["tag"] == {"_type": "Sequence", "feature": {"_type": "ClassLabel", "names": ["sea", "sky"]}}
    assert features["all"] == {"_type": "Sequence", "feature": {"_type": "Value", "dtype": "int64"}}
