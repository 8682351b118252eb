"""idx, MATLAB and NIfTI files, each as its own library writes it."""

import gzip
import tracemalloc

import h5py
import numpy as np
import pytest

from convert.sources.containers import idx, matlab, nifti
from readers.errors import DatasetError
from tests.array_files import VOLUME, blob, by_path, cell, check, check_refuses_cuts, items, save_v73, values, write_idx
from tests.support import need


@pytest.mark.parametrize("name", ["a-idx3", "a-idx3.gz"])
@pytest.mark.parametrize(("code", "dtype"), [(8, "u1"), (9, "i1"), (11, ">i2"), (12, ">i4"), (13, ">f4"), (14, ">f8")])
def test_idx(src, name, code, dtype):
    write_idx(src / name, VOLUME.astype(dtype), code)
    check(items(idx, src / name)[""], VOLUME.astype(dtype))
    check_refuses_cuts(idx, src / name)


def test_gzip_of_several_streams_is_read_and_a_wrong_checksum_is_not(src):
    packed = gzip.compress(b"\0\0\x08\x01\0\0\0\x03\x07") + gzip.compress(b"\x08\x09")
    (src / "a.gz").write_bytes(packed + bytes(9))
    check(items(idx, src / "a.gz")[""], np.uint8([7, 8, 9]))
    (src / "a.gz").write_bytes(packed[:-8] + bytes(4) + packed[-4:])
    with pytest.raises(DatasetError, match=r"a\.gz.*damaged"):
        values(items(idx, src / "a.gz")[""])


@pytest.fixture(params=["v5", "v7", "v7.3"])
def save_mat(request):
    savemat = need("scipy.io").savemat
    return save_v73 if request.param == "v7.3" else lambda *given: savemat(*given, do_compression=request.param == "v7")


def test_matlab_versions_give_the_same_items(src, save_mat):
    rows = [(np.uint8([[n]]), f"é{n}.jpg", np.ones((n, 4)) if n else np.zeros((0, 0))) for n in range(3)]
    variables = {
        "X": VOLUME.astype("int16"),
        "y": np.float64([[1], [2], [3]]),
        "flags": np.array([[True, False]]),
        "title": "a title",
        "names": cell("cat", "dog "),
        "scan": {"inner": {"image": VOLUME * 0.5}},
        "annotations": np.array([rows], [("class", "O"), ("fname", "O"), ("boxes", "O")]),
        "pictures": cell(VOLUME, VOLUME[:5, :, 0]),
        "table": np.vstack([cell("a", np.int64([[4]])), cell("b", np.int64([[5]]))]),
    }
    save_mat(src / "a.mat", variables)
    found = items(matlab, src / "a.mat")
    assert list(found) == [
        *("X", "annotations/boxes", "annotations/class", "annotations/fname", "flags", "names", "pictures"),
        *("scan/inner/image", "table/1", "table/2", "title", "y"),
    ]
    for name in ("X", "y", "flags"):
        check(found[name], variables[name])
    check(found["scan/inner/image"], VOLUME * 0.5)
    check(found["annotations/class"], np.uint8([0, 1, 2]))
    check(found["table/2"], np.int64([4, 5]))
    texts = {path: values(item) for path, item in found.items() if item.field and item.field.kind == "text"}
    assert texts == {
        "annotations/fname": ["é0.jpg", "é1.jpg", "é2.jpg"],
        "names": ["cat", "dog "],
        "table/1": ["a", "b"],
        "title": ["a title"],
    }
    assert [boxes.shape for boxes in values(found["annotations/boxes"])] == [(0, 0), (1, 4), (2, 4)]
    assert found["pictures"].field.shape == (None, 10, None)
    assert [picture.tolist() for picture in values(found["pictures"])] == [VOLUME.tolist(), VOLUME[:5, :, :1].tolist()]
    check_refuses_cuts(matlab, src / "a.mat")


def test_matlab_keeps_imaginary_parts_and_names_what_it_cannot_read(src):
    savemat, sparse = need("scipy.io").savemat, need("scipy.sparse").eye(3)
    for version in "45":
        savemat(src / "a.mat", {"z": VOLUME[0] * 1j, "s": sparse, "rows": ["ab", "c"]}, format=version)
        found = items(matlab, src / "a.mat")
        check(found["z"], VOLUME[0] * 1j)
        assert "sparse" in found["s"].problem and values(found["rows"]) == ["ab", "c"]
    with h5py.File(src / "b.mat", "w", userblock_size=512) as file:
        file["map"], file["#subsystem#/MCOS"] = np.uint32([[3707764736, 2, 1, 1, 1, 1]]), 0
        file["map"].attrs["MATLAB_class"] = np.bytes_("containers.Map")
    (only,) = items(matlab, src / "b.mat").values()
    assert "containers.Map" in only.problem


def test_matlab_doubles_that_are_stored_as_bytes_are_doubles(src):
    need("scipy.io").savemat(src / "a.mat", {"y": np.uint8([[1, 2, 250]])})
    content = bytearray((src / "a.mat").read_bytes())
    content[144] = 6  # the class: MATLAB itself writes small whole doubles so
    (src / "a.mat").write_bytes(content)
    check(items(matlab, src / "a.mat")["y"], np.float64([[1, 2, 250]]))


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz"])
@pytest.mark.parametrize(
    ("version", "order", "slope", "intercept", "dtype"),
    [(1, "<", 1, 0, "int16"), (2, ">", 1, 0, "int16"), (1, ">", 0.5, 3, "float32"), (2, "<", 100, -1024, "int32")],
)
def test_nifti(src, name, version, order, slope, intercept, dtype):
    kind = getattr(need("nibabel"), f"Nifti{version}Image")
    affine = np.array([[0, -2, 0, 9], [1.5, 0, 0, 8], [0, 0, 3, 7], [0, 0, 0, 1]])
    image = kind(VOLUME.astype("int16"), affine, kind.header_class(endianness=order), dtype="int16")
    image.header.set_slope_inter(slope, intercept)
    image.to_filename(src / name)
    container = nifti.open_container(blob(src / name), str(src))
    check(by_path(container)[""], VOLUME * slope + intercept, dtype)
    assert {key: value.tolist() for key, value in container.attributes[""].items()} == {
        "affine": affine.tolist(),
        "spacing": [1.5, 2, 3],
    }
    check_refuses_cuts(nifti, src / name)


def test_nifti_colours_are_a_last_axis(src):
    colours = VOLUME.astype("u1").reshape(8, 10, 2, 3)
    need("nibabel").Nifti1Image(colours.view([(c, "u1") for c in "RGB"])[..., 0], np.eye(4)).to_filename(src / "a.nii")
    assert items(nifti, src / "a.nii")[""].whole().tolist() == colours.tolist()


@pytest.mark.parametrize("name", ["a-idx.gz", "a.mat", "a.nii.gz"])
def test_slices_of_a_compressed_array_need_little_memory(src, name):
    large = np.zeros((256, 256, 256), np.uint8)
    if name == "a.mat":
        need("scipy.io").savemat(src / name, {"a": large}, do_compression=True)
    elif name == "a.nii.gz":
        need("nibabel").Nifti1Image(large, np.eye(4)).to_filename(src / name)
    else:
        write_idx(src / name, large)
    tracemalloc.start()
    (item,) = items({"a.mat": matlab, "a.nii.gz": nifti}.get(name, idx), src / name).values()
    shape, peak = item.column(2).read(np.arange(4)).shape, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert shape == (4, 256, 256) and peak < large.nbytes / 4
