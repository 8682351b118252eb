import os
import pickle
import zipfile

import numpy as np
import pytest

import convert
import readers
from tests.support import SAMPLES, converted, dsferry, load, opens, refusal, snapshot, tar_bytes, write


def rows(count, first=0):
    """CIFAR's rows, in which each byte is known from its sample, channel, row and column."""
    return np.array(
        [
            [(first + n + 80 * c + 3 * y + x) % 256 for c in range(3) for y in range(32) for x in range(32)]
            for n in range(count)
        ],
        np.uint8,
    )


def assert_pictures(images, count):
    n, y, x, c = np.indices((count, 32, 32, 3))
    np.testing.assert_array_equal(images, (n + 80 * c + 3 * y + x) % 256)


def batch(count, first=0, protocol=3, **more):
    names = [b"%d.png" % n for n in range(first, first + count)]
    return pickle.dumps(
        {b"data": rows(count, first), b"labels": [n % 3 for n in range(count)], b"filenames": names, **more}, protocol
    )


def cifar_files():
    meta = pickle.dumps({b"label_names": [b"a", b"b", b"c"]}, 3)
    return {"data_batch_1": batch(2), "data_batch_2": batch(3, 2), "test_batch": batch(2), "batches.meta": meta}


def test_python_layout(src):
    data = load(write(src, cifar_files()))
    assert list(data) == ["train", "test"] and list(data["train"]) == ["image", "label", "key"]
    assert_pictures(data["train"]["image"], 5)
    assert data.labels() == {"0.png": "a", "1.png": "b", "2.png": "a", "3.png": "b", "4.png": "c"}


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
@pytest.mark.parametrize("form", ["lists", "arrays", "scalars", "fortran", "numpy 1"])
def test_peoples_own_pickles(src, protocol, form):
    labels = {"arrays": np.array([300, 1, 0], ">i4"), "scalars": list(np.array([300, 1, 0]))}.get(form, [300, 1, 0])
    names = np.array(["é", "b", "c"]) if form == "arrays" else ["é", "b", "c"]
    data = pickle.dumps(
        {"data": np.asfortranarray(rows(3)) if form == "fortran" else rows(3), "labels": labels, "filenames": names},
        protocol,
    )
    if form == "numpy 1" and protocol < 4:
        data = data.replace(b"numpy._core.", b"numpy.core.")
    loaded = load(write(src, {"mine.pkl": data}) / "mine.pkl")
    assert_pictures(loaded["train"]["image"], 3)
    assert loaded.labels() == {"é": 300, "b": 1, "c": 0}


def test_python_2_pickle(src):
    """As the official files are written: byte strings as STRING opcodes."""
    array = b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R(K\x01K\x02M\x00\x0c\x86"
    dtype = b"cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb"
    data = (
        b"\x80\x02}(U\x04data"
        + array
        + dtype
        + b"\x89T\x00\x18\x00\x00"
        + rows(2).tobytes()
        + b"tbU\x06labels](K\x06K\teu."
    )
    assert pickle.loads(data, encoding="bytes")[b"labels"] == [6, 9]
    loaded = load(write(src, {"data_batch_1": data}))
    assert_pictures(loaded["train"]["image"], 2)
    assert loaded["train"]["label"] == [6, 9]


def test_cifar_100_in_both_layouts(src):
    fine, coarse = [2, 0], [1, 0]
    meta = {b"fine_label_names": [b"a", b"b", b"c"], b"coarse_label_names": [b"x", b"y"]}
    write(
        src / "py",
        {
            "train": pickle.dumps({b"data": rows(2), b"fine_labels": fine, b"coarse_labels": coarse}),
            "meta": pickle.dumps(meta),
        },
    )
    records = np.column_stack([coarse, fine, rows(2)]).astype(np.uint8).tobytes()
    write(
        src / "bin",
        {"train.bin": records, "fine_label_names.txt": "a\nb\nc\n\n", "coarse_label_names.txt": "x\r\ny\r\n"},
    )
    for folder in ("py", "bin"):
        data = load(src / folder)
        assert_pictures(data["train"]["image"], 2)
        assert (data["train"]["label"], data["train"]["coarse_label"]) == (fine, coarse)
        assert data.datasets["train"].classes == ["a", "b", "c"]
        assert data.datasets["train"].schema["coarse_label"].classes == ("x", "y")


def test_binary_layout(src):
    records = np.column_stack([[7, 1, 2], rows(3)]).astype(np.uint8).tobytes()
    data = load(write(src, {"data_batch_1.bin": records, "test.bin": records[:3073]}))
    assert_pictures(data["train"]["image"], 3)
    assert (data["train"]["label"], data["test"]["label"]) == ([7, 1, 2], [7])


@pytest.mark.parametrize("kind", ["w", "w:gz", "w:xz", "w:bz2", "zip"])
def test_archives_equal_the_folder(src, kind):
    members = {f"cifar-10-batches-py/{name}": data for name, data in cifar_files().items()}
    if kind == "zip":
        with zipfile.ZipFile(src / "download", "w", zipfile.ZIP_DEFLATED) as archive:
            for name, data in members.items():
                archive.writestr(name, data)
    else:
        write(src, {"download": tar_bytes(members, kind)})
    assert load(src / "download").report.splits == load(write(src / "folder", members)).report.splits


def test_missing_batches_are_named(src):
    assert "'data_batch_2'" in load(write(src, {"data_batch_1": batch(1), "data_batch_3": batch(1)})).warnings


def test_no_code_runs_from_a_pickle(src, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    assert "never runs" in refusal(write(src, {"data_batch_1": batch(1, extra=Trap())}))
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("data_batch_2", batch(2)[:4000], "cut short"),
        ("data_batch_2", b"", "empty"),
        ("data_batch_2", b"<!DOCTYPE html><html>", "HTML"),
        ("data_batch_2", pickle.dumps([1, 2]), "is not a CIFAR batch"),
        ("data_batch_2", pickle.dumps({"weights": np.zeros(3)}), "'weights'"),
        ("data_batch_2", pickle.dumps({"data": rows(2), "labels": [1]}), "2 pictures but 1 labels"),
        ("data_batch_2", pickle.dumps({"data": rows(1)[:, :3000], "labels": [1]}), "square RGB"),
        ("data_batch_2", pickle.dumps({"data": rows(1), "labels": [3]}), "3 class names"),
        ("data_batch_2.bin", bytes(3072 * 2), "whole number"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_gives_one_message_and_leaves_nothing(src, dst, name, content, cause):
    result = dsferry("convert", write(src, cifar_files() | {name: content}), dst)
    assert (result.code, result.err.count("\n")) == (2, 1)
    assert name in result.err and cause in result.err
    assert not dst.exists()


def test_missing_path_and_occupied_destination(src, dst):
    result = dsferry("convert", src / "nowhere", dst)
    assert result.code == 2 and "nowhere: no such file" in result.err and not dst.exists()
    before = snapshot(write(dst, {"thesis.txt": "mine"}))
    result = dsferry("convert", write(src, cifar_files()), dst, "--overwrite")
    assert result.code == 2 and "'thesis.txt'" in result.err
    assert snapshot(dst) == before and not opens(dst)


def test_sample_data_is_in_the_true_layout(dst):
    converted(SAMPLES / "cifar-10-batches-py", dst)
    original = pickle.loads((SAMPLES / "cifar-10-batches-py/test_batch").read_bytes())
    images = np.memmap(dst / "test/image-00000.bin", np.uint8, "r", shape=(100, 32, 32, 3))
    assert images.ctypes.data % 4096 == 0
    np.testing.assert_array_equal(images, original[b"data"].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1))
    assert readers.open(dst, "test").read(range(100))["label"].tolist() == original[b"labels"]
    assert convert.verify(dst, source=SAMPLES / "cifar-10-batches-py").ok
    assert sum(map(len, snapshot(SAMPLES).values())) < 3e6


def test_a_batch_of_no_known_split_is_not_merged_into_train(src):
    batch = (SAMPLES / "cifar-10-batches-py/test_batch").read_bytes()
    assert "'holdout.pkl' belongs to no split" in refusal(write(src / "a", {"train.pkl": batch, "holdout.pkl": batch}))
    assert list(load(write(src / "b", {"trainbatch": batch, "testbatch": batch}))) == ["train", "test"]
