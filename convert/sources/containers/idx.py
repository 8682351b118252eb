"""The idx files of MNIST and its kin, gzipped or not."""

import struct
from functools import cache, partial

import numpy as np

from convert.sources.containers.flat import GZIP, Flat, damaged, start_of
from convert.sources.containers.stored import Container, Stored
from convert.sources.files.blobs import Blob

_DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def is_idx(head: bytes) -> bool:
    """Judged from the first bytes of the content, after decompression."""
    return len(head) >= 8 and head[:2] == b"\0\0" and head[2] in _DTYPES and 0 < head[3] <= min(16, len(head) // 4 - 1)


def open_container(blob: Blob, scratch: str) -> Container:
    compressed = blob.head(3) == GZIP
    head = start_of(blob, 128, compressed)
    if not is_idx(head):
        raise damaged(blob, "it does not begin with an idx header")
    shape = struct.unpack_from(f">{head[3]}I", head, 4)
    flat = Flat(blob, 4 + 4 * len(shape), np.dtype(_DTYPES[head[2]]), shape, compressed=compressed)
    container = Container([Stored(blob.name, "", shape, flat.dtype, cache(partial(flat.column, scratch)))])
    if not compressed and blob.size > flat.end:
        container.warnings.append(f"{blob.name}: {blob.size - flat.end:,} bytes follow the array, and are left out")
    return container
