"""DICOM files and series, as pydicom writes them."""

import pickle

import numpy as np
import pytest

from convert.sources.containers import dicom
from readers.errors import DatasetError
from tests.array_files import VOLUME, blob, by_path, check, check_refuses_cuts, write_dicom
from tests.support import encode, load, need, write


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


def test_each_slice_that_has_a_picture_as_its_mask_is_a_sample(src):
    write(src, {"scans/": None} | {f"masks/{at}.png": encode(VOLUME[at].astype("uint8") % 2) for at in range(3)})
    for at in range(3):
        write_dicom(src / f"scans/{at}.dcm", VOLUME[at], InstanceNumber=at)
    data = load(src)
    assert np.array_equal(data["train"]["image"], VOLUME[:3]) and not data.warnings
    assert np.array_equal(data["train"]["mask"], VOLUME[:3] % 2)
