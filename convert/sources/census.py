"""Sorting a tree's files by what they are."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from convert.sources.files import tar
from convert.sources.files.archives import COMPRESSED
from convert.sources.files.blobs import Blob
from convert.sources.files.tree import Tree, join
from convert.values import lmdb_pages
from convert.values.image_headers import image_type, impostor
from readers import manifest
from readers.storage import remote
from readers.storage.urls import is_url

# A file named like this is taken for an image unread. If it is not one, it is a bad sample rather than ignored.
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".ppm", ".pgm", ".pbm", ".jpe", ".jfif"),
    *(".avif", ".avifs", ".apng", ".mpo", ".jp2", ".j2k", ".heic", ".heif", ".jxl"),
)
# Likewise these, so that one cut or empty file among many is an error rather than fewer samples.
_PROMISES = {
    **dict.fromkeys((".h5", ".hdf5", ".hdf", ".he5"), "hdf5"),
    **dict.fromkeys((".tar", ".tgz", ".zip"), "archive"),
    ".npy": "npy",
    ".npz": "npz",
    ".parquet": "parquet",
}
_HDF5 = b"\x89HDF\r\n\x1a\n"
_HEAD_BYTES = 4096 + len(_HDF5)
_SAMPLED = 8


def suffix(name: str) -> str:
    dot = name.rfind(".")
    return name[dot:].lower() if dot > name.rfind("/") else ""


@dataclass
class Census:
    """`images` holds names by folder. `files` holds all other paths by kind, and `impostors` why some are fakes."""

    images: dict[str, list[str]] = field(default_factory=dict)
    files: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    impostors: dict[str, str] = field(default_factory=dict)

    @property
    def image_count(self) -> int:
        return sum(map(len, self.images.values()))

    def others(self) -> list[str]:
        return [path for paths in self.files.values() for path in paths]


def take_census(tree: Tree) -> Census:
    census = Census()
    by_suffix = defaultdict(list)
    for folder, names in tree.folders.items():
        named = _named_as_images(names)
        if named:
            census.images[folder] = named
        if len(named) < len(names):
            for name in sorted(set(names) - set(named)):
                by_suffix[suffix(name)].append(join(folder, name))
    for ending, paths in sorted(by_suffix.items()):
        kinds = _sniff_all(tree, paths[:_SAMPLED], census)
        # A million captions are not opened one by one to find that they are text.
        alike = ending and not ending[1:].isdigit() and set(kinds) in ({"other"}, {"image"})
        kinds += [kinds[0]] * (len(paths) - len(kinds)) if alike else _sniff_all(tree, paths[_SAMPLED:], census)
        for path, kind in zip(paths, kinds, strict=True):
            census.files[kind].append(path)
    for path in census.files.pop("image", []):
        folder, _, name = path.rpartition("/")
        census.images.setdefault(folder, []).append(name)
    for names in census.images.values():
        names.sort()
    return census


def _named_as_images(names: list[str]) -> list[str]:
    # Nearly every folder has one extension throughout, which can be counted without a step per file.
    ending = names[0][names[0].rfind(".") :] if names else ""
    if ending.lower() in IMAGE_SUFFIXES and ("/".join(names) + "/").count(f"{ending}/") == len(names):
        return names
    return [name for name in names if name.lower().endswith(IMAGE_SUFFIXES)]


def _sniff_all(tree: Tree, paths: list[str], census: Census) -> list[str]:
    blobs = [tree.blob(path) for path in paths]
    if any(blob.location.startswith("http") for blob in blobs):
        blobs = tree.seekable(paths)
    far = any(is_url(blob.location) for blob in blobs)
    heads = remote.concurrently(_head, blobs, pool="files") if far else map(_head, blobs)
    kinds = []
    for path, head in zip(paths, heads, strict=True):
        kind = _kind(path, head)
        if kind == "other" and (cause := impostor(head)):
            census.impostors[path] = cause
        kinds.append(_PROMISES.get(suffix(path), kind) if kind == "other" else kind)
        if kinds[-1] != kind:
            census.impostors.setdefault(path, f"it is named {suffix(path)}, but its content is something else")
    return kinds


def _head(blob: Blob) -> bytes:
    return blob.head(_HEAD_BYTES) if blob.size else b""


def _kind(path: str, head: bytes) -> str:
    name = path.rpartition("/")[2].lower()
    if name == manifest.NAME and manifest.is_ours(head):
        return "dataset"
    if tar.is_header(head):
        return "archive"
    if any(head.startswith(_HDF5, offset) for offset in (0, 512, 1024, 2048, 4096)):
        return "hdf5"
    if lmdb_pages.header_size(head):
        return "lmdb"
    if head.startswith(b"PK\x03\x04"):
        first = head[30 : 30 + int.from_bytes(head[26:28], "little")]
        if first.endswith(b".npy") and not name.endswith(".zip"):
            return "npz"
        if name.endswith((".xlsx", ".ods")):
            return "spreadsheet"
        return "other" if first.endswith((b"data.pkl", b"].xml", b"mimetype")) or name.endswith(".keras") else "archive"
    signatures = {b"\x93NUMPY": "npy", b"PAR1": "parquet", b"\xd0\xcf\x11\xe0": "spreadsheet"}
    for signature, kind in (signatures | dict.fromkeys(COMPRESSED, "archive")).items():
        if head.startswith(signature):
            return kind
    if re.match(rb"\x80[\x02-\x05]", head):
        return "pickle"
    # CIFAR's binary records have no signature.
    return "records" if name.endswith(".bin") and not impostor(head) else "image" if image_type(head) else "other"


def describe_ignored(paths: list[str]) -> str:
    """For example `3 .txt, 1 .md`."""
    counts = Counter(suffix(path) or "without an extension" for path in paths)
    return ", ".join(f"{count:,} {ending}" for ending, count in counts.most_common(6))
