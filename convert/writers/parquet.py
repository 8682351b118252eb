"""Writes Parquet that pyarrow and Hugging Face datasets understand, and in which each value is one range of bytes.

Each column of a row group is a single page of plain, uncompressed values, which end where the page ends.
"""

import errno
import json
import struct
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from convert.options import Options
from convert.writers.base import ShardWriter, buffers, headers, lengths, npy_header, starts
from readers.digests import raw_bytes
from readers.extras import require
from readers.formats import parquet
from readers.schema import PICTURE_KINDS, Array, Field, Values, is_picture_shape

# Parquet stores these as they are in memory. It widens narrower integers to 32 bits and packs bools.
_PLAIN = ("int32", "int64", "uint32", "uint64", "float32", "float64")
_WIDENED = ("int8", "int16", "uint8", "uint16", "bool")
_LENGTH_BYTES = 4


def _form(field: Field) -> str:
    """How a field is laid out: number, lists, text, bytes, file (an image's own), tiff or npy."""
    if field.is_blob:
        return "file" if field.encoding else field.kind
    if not field.shape:
        return "number" if field.dtype in _PLAIN + _WIDENED else "npy"
    channels = field.shape[2:]
    in_tiff = (field.dtype == "uint8" and channels != (2,)) or (
        field.dtype in ("uint16", "int32", "float32") and not channels
    )
    if field.kind in PICTURE_KINDS and is_picture_shape(field.shape) and in_tiff:
        return "tiff"
    return "lists" if field.dtype in _PLAIN else "npy"


@lru_cache(maxsize=1024)
def _tiff_header(dtype: str, shape: tuple[int, ...]) -> bytes:
    """Makes raw pixels an image file that any decoder opens, at no cost to a reader that skips it."""
    kind, channels = np.dtype(dtype), shape[2] if len(shape) > 2 else 1
    tags = {256: shape[1], 257: shape[0], 258: kind.itemsize * 8, 259: 1, 262: 2 if channels > 2 else 1, 273: 0}
    tags |= {277: channels, 278: shape[0], 279: shape[0] * shape[1] * channels * kind.itemsize}
    tags |= ({338: 2} if channels == 4 else {}) | {339: "uif".index(kind.kind) + 1}
    tags[273] = 14 + 12 * len(tags)
    types = {tag: 4 if tag in (256, 257, 273, 278, 279) else 3 for tag in tags}
    entries = b"".join(struct.pack("<HHII", tag, types[tag], 1, value) for tag, value in tags.items())
    return b"II*\0" + struct.pack("<IH", 8, len(tags)) + entries + bytes(4)


def _feature(field: Field) -> dict[str, Any]:
    """The field in the terms of Hugging Face datasets."""
    form = _form(field)
    if form in ("file", "tiff"):
        return {"_type": "Image"}
    names = {"text": "string", "bytes": "binary", "npy": "binary"}
    feature: dict[str, Any] = {"_type": "Value", "dtype": names.get(form, _number_type(field))}
    if _holds_class_ids(field):
        feature = {"_type": "ClassLabel", "names": list(field.classes or ())}
    for _ in field.shape if form == "lists" else ():
        feature = {"_type": "Sequence", "feature": feature}
    return feature


def _holds_class_ids(field: Field) -> bool:
    """A label, or a list of them, as a ClassLabel can name it. A list with a place for each class holds no ids."""
    if field.classes is None or len(set(field.classes)) < len(field.classes) or field.dtype != "int64":
        return False
    return not field.shape or (len(field.shape) == 1 and field.shape[0] != len(field.classes))


def _number_type(field: Field) -> str:
    return "uint8" if field.dtype == "bool" else str(field.dtype)


class Writer(ShardWriter):
    reader = parquet.Reader

    @classmethod
    def check_available(cls, options: Options) -> None:
        require("pyarrow", "parquet")

    def start(self) -> None:
        self._arrow, self._parquet = require("pyarrow", "parquet"), require("pyarrow.parquet", "parquet")
        self._writer: Any = None
        # For each row group: its rows, and for each field the size and first bytes of its plain values.
        self._groups: list[tuple[int, list[tuple[int, bytes]]]] = []

    def _numbers(self, array: Array) -> Any:
        # pyarrow.array would import pandas, which takes longer than writing a shard.
        arrow = self._arrow
        return arrow.Array.from_buffers(arrow.from_numpy_dtype(array.dtype), len(array), [None, arrow.py_buffer(array)])

    def _column(self, field: Field, values: Values) -> tuple[Any, Array, int, bytes]:
        """The Arrow array, each value's offset among the page's plain values, their size, and how they begin."""
        arrow, form = self._arrow, _form(field)
        if form == "number":
            numbers = np.asarray(values).astype(_number_type(field))
            plain = numbers.astype(np.int32) if field.dtype in _WIDENED else numbers
            return self._numbers(numbers), np.arange(len(plain)) * plain.itemsize, plain.nbytes, plain[:8].tobytes()
        bodies = buffers(values)
        if form == "lists":
            flat = np.frombuffer(b"".join(bodies), field.stored_dtype)
            array, shapes = self._numbers(flat), np.array([value.shape for value in values], np.int64)
            for axis in reversed(range(shapes.shape[1])):
                counts = shapes[:, axis].repeat(shapes[:, :axis].prod(axis=1))
                array = arrow.ListArray.from_arrays(
                    self._numbers(np.append(0, counts.cumsum()).astype(np.int32)), array
                )
            return array, starts(lengths(bodies)), flat.nbytes, raw_bytes(flat[:8]).tobytes()
        header = _tiff_header if form == "tiff" else npy_header
        prefixes = [b""] * len(bodies) if field.is_blob else headers(values, header)
        skips = lengths(prefixes)
        sizes = skips + lengths(bodies)
        data = b"".join(part for pair in zip(prefixes, bodies, strict=True) for part in pair)
        memory = [None, arrow.py_buffer(np.append(0, sizes.cumsum()).astype(np.int32)), arrow.py_buffer(data)]
        array = arrow.Array.from_buffers(arrow.string() if form == "text" else arrow.binary(), len(sizes), memory)
        if form in ("file", "tiff"):
            array = arrow.StructArray.from_arrays([array, arrow.nulls(len(sizes), arrow.string())], ["bytes", "path"])
        head = struct.pack("<I", sizes[0]) + data[: min(sizes[0], 64)]
        return array, starts(sizes + _LENGTH_BYTES) + _LENGTH_BYTES + skips, int((sizes + _LENGTH_BYTES).sum()), head

    def write(self, columns: Sequence[Values]) -> dict[str, Array]:
        names = [field.name for field in self.fields]
        arrays, offsets, sizes, heads = zip(*map(self._column, self.fields, columns), strict=True)
        features = json.dumps({"info": {"features": {field.name: _feature(field) for field in self.fields}}})
        table = self._arrow.Table.from_arrays(list(arrays), names, metadata={"huggingface": features})
        if self._writer is None:
            one_page = dict.fromkeys(("data_page_size", "max_rows_per_page"), (1 << 31) - 1)
            plain = {"compression": "none", "use_dictionary": False, "write_statistics": False}
            file = self.resources.enter_context(self._arrow.OSFile(str(self.data_path()), "wb"))
            self._writer = self._parquet.ParquetWriter(file, table.schema, **one_page, **plain)
            self.resources.callback(self._writer.close)
            self._file = file
        self._writer.write_table(table, row_group_size=len(table))
        self._groups.append((len(table), list(zip(sizes, heads, strict=True))))
        return dict(zip(names, offsets, strict=True))

    def finish(self) -> dict[str, Any]:
        self._writer.close()
        self._file.close()
        leaves = starts(np.array([2 if _form(field) in ("file", "tiff") else 1 for field in self.fields])).tolist()
        bases = []
        with self.data_path().open("rb") as file:
            metadata = self._parquet.read_metadata(file)
            for number, (_, columns) in enumerate(self._groups):
                chunks = [metadata.row_group(number).column(leaf) for leaf in leaves]
                ends = [chunk.data_page_offset + chunk.total_compressed_size for chunk in chunks]
                bases.append(np.array(ends) - [size for size, _ in columns])
                for base, (_, head) in zip(bases[-1].tolist(), columns, strict=True):
                    file.seek(base)
                    if file.read(len(head)) != head:
                        raise OSError(
                            errno.EIO, "this version of pyarrow lays pages out in a way that dsferry does not know"
                        )
        remaining = iter(bases)
        self.move_offsets([count for count, _ in self._groups], lambda _: next(remaining))
        return {}
