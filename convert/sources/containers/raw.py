"""Files of fixed-size records with no signature, whose layout a recipe states."""

import re
from collections.abc import Mapping

import numpy as np

from convert.sources.containers.npy import in_place
from convert.sources.containers.stored import Container
from convert.sources.files.blobs import Blob
from readers.errors import DatasetError
from readers.schema import DTYPES


def open_raw(blob: Blob, record: Mapping[str, str], header: int) -> Container:
    """`record` gives each part as `uint8 3x32x32`, with `>` before a big-endian type."""
    try:
        dtype = np.dtype([(name, *_part(text)) for name, text in record.items()])
    except (ValueError, OverflowError) as error:
        raise DatasetError(f"[[raw]] `record`: {error}. Write each part as in 'uint8 3x32x32' or '>int16'.") from None
    if not dtype.itemsize or blob.size <= header or (blob.size - header) % dtype.itemsize:
        raise DatasetError(
            f"{blob.name}: {blob.size - header:,} bytes is not a whole number of records of {dtype.itemsize:,} bytes. "
            "If it is cut short, download it again; otherwise state its layout under [[raw]] in a recipe."
        )
    count = (blob.size - header) // dtype.itemsize
    return Container(in_place(blob.name, "", lambda: blob, header, dtype, (count,), False))


def _part(text: str) -> tuple[np.dtype[np.generic], tuple[int, ...]]:
    match = re.fullmatch(r"(>?)(\w+)(?: +(\d+(?:x\d+)*))?", text)
    if not match or match[2] not in DTYPES:
        raise ValueError(f"{text!r} is not a type and a shape")
    shape = tuple(map(int, match[3].split("x"))) if match[3] else ()
    return np.dtype(match[2]).newbyteorder(">" if match[1] else "<"), shape
