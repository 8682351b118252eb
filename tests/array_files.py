"""Writing files of arrays with their own libraries, and looking into containers."""

import gzip
import pickle
import struct

import h5py
import numpy as np
import pytest

from convert.sources.files.archives import Budget, unpack
from convert.sources.files.blobs import Blob
from convert.sources.files.listing import list_tree
from readers.errors import DatasetError
from tests.support import encode, h5, need

AFFINE = np.array([[0, 2, 0, 5], [1, 0, 0, 6], [0, 0, 3, 7], [0, 0, 0, 1.0]])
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


def objects(values):
    return np.fromiter(values, object, len(values))


def save(folder, files):
    """Each in the format that its name says. Text is written as it is, and a function is given the path."""
    writers = {
        ".npy": np.save,
        ".npz": lambda path, arrays: np.savez(path, **arrays),
        ".pkl": lambda path, value: path.write_bytes(pickle.dumps(value)),
        ".png": lambda path, array: path.write_bytes(encode(array)),
        ".mat": lambda path, arrays: need("scipy.io").savemat(path, arrays),
        ".nii": lambda path, array: need("nibabel").Nifti1Image(array, AFFINE).to_filename(path),
        "ubyte": write_idx,
    }
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            (folder / name).write_text(content)
        elif callable(content):
            content(folder / name)
        else:
            ending = next((ending for ending in writers if name.removesuffix(".gz").endswith(ending)), None)
            writers.get(ending, h5)(folder / name, content)
    return folder


def unpacked(folder, name, content, **options):
    (folder / name).write_bytes(content)
    return unpack(list_tree([str(folder / name)], str(folder)), [name], Budget(len(content)), **options)
