"""idx, MATLAB, NIfTI, DICOM, TFRecord and tables of pixels, each as its own library writes it."""

import csv
import gzip
import importlib.util
import io
import json
import pickle
import struct
import tracemalloc
import zlib

import h5py
import numpy as np
import pytest
from PIL import Image

from convert.sources.containers import dicom, idx, matlab, nifti, pixel_csv, tfrecord
from convert.sources.files.blobs import Blob
from convert.values.columns import Bad
from readers.errors import DatasetError
from tests.support import need, python

VOLUME = np.arange(8 * 10 * 6).reshape(8, 10, 6)
PIXELS = np.random.default_rng(0).integers(0, 256, (12, 64))


def blob(path):
    """The file as a range of a larger one, as it is in a tar."""
    outer = path.with_name(f"{path.name}.outer")
    outer.write_bytes(b"x" * 700 + path.read_bytes() + b"y" * 700)
    return Blob(f"folder/{path.name}", str(outer), path.stat().st_size, 700)


def items(module, path, *more):
    return by_path(module.open_container(blob(path), str(path.parent), *more))


def by_path(container):
    return {item.path: item for item in container.arrays}


def values(item, axis=0):
    """All of them, asked for backwards from a column that has been pickled."""
    column = pickle.loads(pickle.dumps(item.column(axis)))
    return column.read(np.arange(len(column))[::-1])[::-1]


def check(item, expected, dtype=None):
    assert (item.shape, item.dtype.name) == (expected.shape, dtype or expected.dtype.name)
    for axis in (None, *range(expected.ndim)):
        found = values(item, axis)
        np.testing.assert_array_equal(found, expected[None] if axis is None else np.moveaxis(expected, axis, 0))
        assert found.dtype.name == item.dtype.name


def check_refuses_cuts(module, path):
    content = path.read_bytes()
    for size in (5, 140, len(content) // 2, len(content) - 9):
        path.write_bytes(content[:size])
        with pytest.raises(DatasetError, match=f"{path.name}.*cut short"):
            [values(item, None) for item in items(module, path).values()]


def write_idx(path, array, code=8):
    content = struct.pack(f">HBB{array.ndim}I", 0, code, array.ndim, *array.shape) + array.tobytes()
    path.write_bytes(gzip.compress(content, 1) if path.suffix == ".gz" else content)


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


def cell(*parts):
    return np.fromiter(parts, object).reshape(1, -1)


def save_v73(path, variables):
    """As MathWorks lays it out: axes reversed, classes in attributes, and cells as references."""

    def put(group, name, value):
        if isinstance(value, dict) or (not isinstance(value, str) and value.dtype.names):
            item, kind = group.create_group(name), "struct"
            for key in value if isinstance(value, dict) else value.dtype.names:
                put(item, key, value[key])
        elif isinstance(value, str):
            item, kind = group.create_dataset(name, data=np.uint16([[ord(letter)] for letter in value])), "char"
        elif value.dtype == object:
            links = [put(references, new_name(), inner).ref for inner in value.flat]
            item, kind = group.create_dataset(name, data=np.array(links, h5py.ref_dtype).reshape(value.shape).T), "cell"
        else:
            kind = {"float64": "double", "bool": "logical"}.get(value.dtype.name, value.dtype.name)
            data = (value.astype("u1") if kind == "logical" else value).T if value.size else np.uint64(value.shape)
            item = group.create_dataset(name, data=data, compression="gzip")
            item.attrs.update({} if value.size else {"MATLAB_empty": np.uint8(1)})
        item.attrs["MATLAB_class"] = np.bytes_(kind)
        return item

    new_name = map(str, range(1000)).__next__
    with h5py.File(path, "w", userblock_size=512) as file:
        references = file.create_group("#refs#")
        for name, value in variables.items():
            put(file, name, value)
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")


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


def write_dicom(path, pixels, photometric="MONOCHROME2", bits=12, syntax=None, **tags):
    pydicom = need("pydicom")
    dataset = pydicom.Dataset()
    dataset.SOPClassUID, dataset.SeriesInstanceUID = pydicom.uid.CTImageStorage, "2.25.1"
    dataset.set_pixel_data(np.asarray(pixels, "u2" if bits > 8 else "u1"), photometric, bits)
    dataset.update({"Modality": "CT", "PatientName": "Doe^Jane", "PatientBirthDate": "19700101"} | tags)
    if syntax == "rle":
        dataset.compress(pydicom.uid.RLELossless)
    elif syntax:
        dataset.file_meta.TransferSyntaxUID = getattr(pydicom.uid, syntax)
    dataset.save_as(path, enforce_file_format=True)


def folder(src):
    return dicom.open_folder([blob(path) for path in src.glob("*.dcm")], str(src))


@pytest.mark.parametrize("syntax", [None, "rle", "ImplicitVRLittleEndian", "DeflatedExplicitVRLittleEndian"])
def test_a_dicom_series_is_a_volume_in_spatial_order(src, syntax):
    # Sagittal slices, whose normal points to -x. Neither their names nor their numbers are in that order.
    tags = {"ImageOrientationPatient": [0, 1, 0, 0, 0, -1], "PixelSpacing": [0.5, 0.25], "RescaleIntercept": -1024}
    for number, at in enumerate([3, 0, 7, 1, 2, 6, 5, 4]):
        place = {"ImagePositionPatient": [10 - 2 * at, 20, 30], "InstanceNumber": number, "RescaleSlope": 1}
        write_dicom(src / f"{number}.dcm", VOLUME[at], syntax=syntax, **tags, **place)
    container = folder(src)
    check(by_path(container)["0.dcm"], VOLUME - 1024, "int16")
    facts = container.attributes["0.dcm"]
    assert facts["affine"].tolist() == [[2, 0, 0, -10], [0, 0, -0.25, -20], [0, -0.5, 0, 30], [0, 0, 0, 1]]
    assert facts["spacing"].tolist() == [2, 0.5, 0.25] and facts["files"] == [f"{n}.dcm" for n in "13407652"]
    assert not container.warnings and b"Doe" not in pickle.dumps((container.attributes, container.arrays[0].column(0)))
    asked = ("PatientName", "InstanceNumber", "PixelSpacing", "StudyID")
    assert [dicom.tag(blob(src / "2.dcm"), name) for name in asked] == ["Doe^Jane", 2, [0.5, 0.25], None]
    check_refuses_cuts(dicom, src / "0.dcm")


@pytest.mark.parametrize(("depths", "doubt"), [([0, 1, 3], "gaps"), ([0, 1, 1], "share a position")])
def test_a_dicom_series_with_uneven_slices_gets_a_warning(src, depths, doubt):
    for at, depth in enumerate(depths):
        write_dicom(src / f"{at}.dcm", VOLUME[at], ImagePositionPatient=[0, 0, depth], RescaleSlope=1 + at / 2)
    container = folder(src)
    check(container.arrays[0], VOLUME[:3] * [[[1]], [[1.5]], [[2]]], "float32")
    assert len(container.warnings) == 1 and doubt in container.warnings[0]


def test_dicom_files_that_are_no_stack_stay_apart(src):
    pydicom = need("pydicom")
    for at in (0, 1):
        write_dicom(src / f"slice{at}.dcm", VOLUME[at], InstanceNumber=2 - at)
        write_dicom(src / f"view{at}.dcm", VOLUME[at], "MONOCHROME1", Modality="MG", SeriesInstanceUID="2.25.2")
        turned = {"ImagePositionPatient": [0, 0, at], "ImageOrientationPatient": [1, 0, 0, 0, at, 1 - at]}
        write_dicom(src / f"scout{at}.dcm", VOLUME[at], **turned)
    write_dicom(src / "small.dcm", VOLUME[0, :4])
    write_dicom(src / "film.dcm", VOLUME.reshape(4, 5, 8, 3) % 256, "RGB", 8)
    contours = pydicom.Dataset()
    contours.SOPClassUID, contours.SOPInstanceUID = pydicom.uid.RTStructureSetStorage, "2.25.3"
    contours.save_as(src / "contours.dcm", implicit_vr=True, enforce_file_format=True)
    container = folder(src)
    found = by_path(container)
    assert [path[:-4] for path in found] == ["film", "scout0", "scout1", "slice0", "small", "view0", "view1"]
    check(found["slice0.dcm"], VOLUME[1::-1], "uint16")
    check(found["view1.dcm"], 4095 - VOLUME[1], "uint16")
    check(found["film.dcm"], VOLUME.reshape(4, 5, 8, 3) % 256, "uint8")
    assert "RT Structure Set" in container.notes[0] and "MONOCHROME1" in container.notes[1] and not container.warnings


def test_enhanced_dicom_has_positions_and_slopes_for_each_frame(src):
    def group(**tags):
        (dataset := need("pydicom").Dataset()).update(tags)
        return [dataset]

    frames = [
        group(
            PlanePositionSequence=group(ImagePositionPatient=[0, 0, -at]),
            PixelValueTransformationSequence=group(RescaleSlope=at + 1, RescaleIntercept=0),
        )[0]
        for at in range(2)
    ]
    write_dicom(src / "a.dcm", VOLUME[:2], PerFrameFunctionalGroupsSequence=frames)
    check(folder(src).arrays[0], np.stack([2 * VOLUME[1], VOLUME[0]]), "int32")


@pytest.mark.parametrize("tags", [{"Rows": 11}, {"NumberOfFrames": 1}])
def test_dicom_pixels_must_have_the_size_that_the_header_gives(src, tags):
    write_dicom(src / "a.dcm", VOLUME[:2], DataSetTrailingPadding=bytes(100), **tags)
    with pytest.raises(DatasetError, match=r"a\.dcm.*240 bytes of pixels"):
        folder(src)


def test_dicom_without_a_decoder_names_the_package(src):
    pydicom = need("pydicom")
    if pydicom.pixels.get_decoder(pydicom.uid.JPEGLSLossless).is_available:
        pytest.skip("a JPEG-LS decoder is installed")
    write_dicom(src / "a.dcm", VOLUME[0], syntax="rle")
    dataset = pydicom.dcmread(src / "a.dcm")
    dataset.file_meta.TransferSyntaxUID = pydicom.uid.JPEGLSLossless
    dataset.save_as(src / "a.dcm")
    with pytest.raises(DatasetError, match=r"a\.dcm.*JPEG-LS.*pip install pyjpegls"):
        folder(src).arrays[0].whole()


WRITE_RECORDS = """
import pickle, sys
import tensorflow as tf

def feature(values):
    name = {bytes: "bytes", int: "int64", float: "float"}[type(values[0]) if values else float]
    return tf.train.Feature(**{f"{name}_list": {"value": values}})

with open(f"{sys.argv[1]}/rows", "rb") as file:
    rows = pickle.load(file)
examples = [tf.train.Example(features={"feature": {k: feature(v) for k, v in row.items()}}) for row in rows]
sequence = tf.train.SequenceExample(feature_lists={"feature_list": {"a": {"feature": [feature([1])]}}})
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


def table(header, rows, delimiter=","):
    csv.writer(text := io.StringIO(), delimiter=delimiter).writerows([header, *rows] if header else rows)
    return text.getvalue()


def pixel_items(src, text, encoding="utf-8"):
    (src / "a.csv").write_bytes(text.encode(encoding))
    assert pixel_csv.is_pixel_table(text.encode(encoding)[: 1 << 16])
    return items(pixel_csv, src / "a.csv")


@pytest.mark.parametrize(("delimiter", "encoding"), [(",", "utf-8"), (";", "utf-8-sig"), ("\t", "utf-16")])
@pytest.mark.parametrize("names", [[f"pixel{n}" for n in range(64)], list(range(64)), ["pixels"]])
def test_pixel_tables_with_a_header(src, delimiter, encoding, names):
    cells = PIXELS.tolist() if len(names) > 1 else [[" ".join(map(str, row))] for row in PIXELS]
    rows = [[n, *row, f"0{n}", n / 2, f'é,;\n"{n}'] for n, row in enumerate(cells)]
    text = table(["label", *names, "id", "weight", "note"], [*rows[:5], [], ["", ""], *rows[5:]], delimiter)
    found = pixel_items(src, f"A title\r\n{text}", encoding)
    assert list(found) == ["pixels", "label", "id", "weight", "note"]
    check(found["pixels"], PIXELS, "uint8")
    check(found["label"], np.arange(12))
    check(found["weight"], np.arange(12) / 2)
    assert values(found["id"])[7] == "07" and values(found["note"])[7] == 'é,;\n"7'


@pytest.mark.parametrize(("at", "name"), [(0, "column_1"), (64, "column_65")])
@pytest.mark.parametrize("form", ["%d", "%.18e"])
def test_pixel_tables_without_a_header(src, at, name, form):
    dark = PIXELS * (np.arange(64) > 1)
    np.savetxt(text := io.StringIO(), np.insert(dark, at, np.arange(12), axis=1), form, ",")
    found = pixel_items(src, text.getvalue())
    check(found["pixels"], dark, "uint8")
    check(found[name], np.arange(12))


def test_a_label_that_could_be_at_either_end_gets_a_warning(src):
    (src / "a.csv").write_text(table(None, np.pad(PIXELS[:, :61], [(0, 0), (2, 2)]).tolist()))
    assert "first or the last" in pixel_csv.open_container(blob(src / "a.csv"), str(src)).warnings[0]


@pytest.mark.parametrize("prefix", ["", "pixel"])
def test_pixel_columns_that_were_sorted_as_text_are_put_back(src, prefix):
    order = sorted(range(64), key=str)
    check(
        pixel_items(src, table([f"{prefix}{n}" for n in order], PIXELS[:, order].tolist()))["pixels"], PIXELS, "uint8"
    )


@pytest.mark.parametrize(("last", "dtype"), [(256, "int16"), (-70000, "int32"), (0.1, "float64")])
def test_one_late_pixel_widens_them_all(src, last, dtype):
    rows = [*np.tile(PIXELS, (500, 1)).tolist(), [last] * 64]
    check(pixel_items(src, table(None, rows))["pixels"], np.array(rows), dtype)


def test_rows_longer_than_the_head_are_pixels_too(src):
    wide = np.tile(PIXELS[:3], 625)
    for header in (None, [f"p{n}" for n in range(40000)]):
        assert pixel_items(src, table(header, wide.tolist()))["pixels"].whole().tolist() == wide.tolist()


@pytest.mark.parametrize("last", ["1,2,3", "1," * 63, "1," * 64 + "1", "x," * 63 + "1"])
def test_a_bad_row_of_pixels_is_named(src, last):
    with pytest.raises(DatasetError, match=r"a\.csv: line 14 "):
        pixel_items(src, table([f"pixel{n}" for n in range(64)], PIXELS.tolist()) + last)


def test_tables_of_labels_are_not_pixels():
    hot, runs = (PIXELS > 200).astype(int).tolist(), " ".join(f"{100 * n + 1} 5" for n in range(32))
    for text in (
        table(["file", *(f"class{n}" for n in range(80))], [["a.jpg", *row, *row[:16]] for row in hot]),
        table(["id", *range(64)], [[n, *row] for n, row in enumerate(hot)]),
        table(None, [["a", *row] for row in hot]),
        table(["file", *(f"f{n}" for n in range(1024))], [["a.png", *row * 16] for row in PIXELS.tolist()]),
        table(["ImageId", "EncodedPixels"], [["a", runs], ["b", runs]]),
        table(["ImageId", "EncodedPixels"], [["a", "5 2 " * n] for n in range(32, 40)]),
        table(["ImageId", "Label"], [[1, 0]]),
        "",
    ):
        assert not pixel_csv.is_pixel_table(text.encode()), text[:80]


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
