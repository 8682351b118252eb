"""Telling what type a file is, from its first bytes and its name."""

import re
import zlib

from convert.sources.containers.idx import is_idx
from convert.sources.containers.pixel_layout import is_pixel_table
from convert.sources.containers.tfrecord_framing import is_tfrecord
from convert.sources.files import tar
from convert.sources.files.archives import COMPRESSED, foreign
from convert.sources.files.blobs import Blob
from convert.values import lmdb_pages
from convert.values.image_headers import image_type, impostor
from convert.values.names import leaf, suffix
from readers import manifest

# A file named like this is taken for a picture unread. If it is not one, it is a bad sample rather than ignored.
PICTURE_SUFFIXES = (
    *(".jpg", ".jpeg", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".ppm", ".pgm", ".pbm", ".jpe", ".jfif"),
    *(".avif", ".avifs", ".apng", ".mpo", ".jp2", ".j2k", ".heic", ".heif", ".jxl"),
)
# Likewise these, so that one cut or empty file among many is an error rather than fewer samples.
_PROMISES = {
    **dict.fromkeys((".h5", ".hdf5", ".hdf", ".he5"), "hdf5"),
    **dict.fromkeys((".tar", ".tgz", ".zip"), "archive"),
    **dict.fromkeys((".tfrecord", ".tfrecords", ".tfrec"), "tfrecord"),
    ".npy": "npy",
    ".npz": "npz",
    ".parquet": "parquet",
    ".nii": "nifti",
    ".dcm": "dicom",
}
_SIGNATURES = {
    "matlab": rb"MATLAB [57]\.[03] MAT-file",
    "npy": rb"\x93NUMPY",
    "parquet": rb"PAR1",
    "sheet": rb"\xd0\xcf\x11\xe0",
    "pickled": rb"\x80[\x02-\x05]",
    "nifti": rb".{344}n\+1\0|.{4}n\+2\0",
    "dicom": rb".{128}DICM",
}
_SIGNATURE = re.compile(b"|".join(b"(?P<%s>%s)" % (k.encode(), v) for k, v in _SIGNATURES.items()), re.DOTALL)
HDF5 = b"\x89HDF\r\n\x1a\n"
_HEAD_BYTES = 4096 + len(HDF5)


def sniff(path: str, blob: Blob) -> tuple[str, str | None]:
    """The file's type, and what is wrong with it if its content is not what its name promises."""
    head = blob.head(_HEAD_BYTES) if blob.size else b""
    found, promised = _type(leaf(path).lower(), head), _PROMISES.get(suffix(path))
    if found == "other" and suffix(path) in (".csv", ".tsv") and len(head) > 256 and is_pixel_table(blob.head(1 << 16)):
        return "pixel_csv", None
    if found != "other":
        return found, None
    if suffix(path) in (".pkl", ".pickle") and head.startswith((b"(", b"}", b"]", b"cnumpy")):
        return found, "it is a pickle of protocol 0 or 1; if you trust it, load it in Python and save it again"
    if promised == "hdf5" and _has_long_user_block(blob):
        return promised, None
    otherwise = promised and (foreign(head) or f"it is named {suffix(path)}, but its content is something else")
    return promised or found, impostor(head) or otherwise


def _has_long_user_block(blob: Blob) -> bool:
    offsets = (1 << power for power in range(13, blob.size.bit_length()) if (1 << power) + len(HDF5) <= blob.size)
    return not blob.zipped and any(
        blob._replace(start=(blob.start or 0) + offset, size=len(HDF5)).read() == HDF5 for offset in offsets
    )


def _type(name: str, head: bytes) -> str:
    if name == manifest.NAME and manifest.is_ours(head):
        return "dataset"
    if tar.is_header(head):
        return "archive"
    if head.startswith(tuple(COMPRESSED)):
        return _read_while_gzipped(head) or "archive"
    if head.startswith(b"PK\x03\x04"):
        return _zipped_type(name, head[30 : 30 + int.from_bytes(head[26:28], "little")])
    if lmdb_pages.header_size(head):
        return "lmdb"
    if found := _by_signature(head):
        return found
    if any(head.startswith(HDF5, offset) for offset in (0, 512, 1024, 2048, 4096)):
        return "hdf5"
    if name.endswith(".bin") and not impostor(head):
        return "binary"
    if image_type(head):
        return "picture"
    return "idx" if is_idx(head) else "other"


def _by_signature(head: bytes) -> str | None:
    # A TFRecord begins with a length, which can look like any short signature.
    if is_tfrecord(head):
        return "tfrecord"
    match = _SIGNATURE.match(head)
    return match and match.lastgroup


def _read_while_gzipped(head: bytes) -> str | None:
    """Judged from the head alone, so that a remote file costs one request."""
    try:
        inner = zlib.decompressobj(31).decompress(head, 512)
    except zlib.error:
        return None
    found = "idx" if is_idx(inner) else _by_signature(inner)
    return found if found in ("idx", "nifti", "tfrecord") else None


def _zipped_type(name: str, first_member: bytes) -> str:
    if first_member.endswith(b".npy") and not name.endswith(".zip"):
        return "npz"
    if name.endswith((".xlsx", ".xlsm", ".ods")):
        return "sheet"
    document = first_member.endswith((b"data.pkl", b"].xml", b"mimetype")) or name.endswith(".keras")
    return "other" if document else "archive"
