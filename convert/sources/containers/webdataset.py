"""Other people's WebDataset shards: members that share a key are one sample."""

import gzip
import io
import re
import zlib
from collections import Counter, defaultdict
from functools import partial
from typing import Any

import numpy as np

from convert.sources.containers.signatures import PICTURE_SUFFIXES
from convert.sources.containers.stored import Container, records
from convert.sources.files.blobs import Blob, Files
from convert.values.columns import Bad, Column, Converted, Entry, InMemory, image_files, label
from convert.values.conversions import as_text, each
from convert.values.image_headers import image_type
from convert.values.names import as_key
from convert.values.words import LABEL_MEMBERS, TEXT_MEMBERS
from readers import limits
from readers.schema import DTYPES, Field

_IMAGES = frozenset(suffix[1:] for suffix in PICTURE_SUFFIXES)
_PICKLES = ("pkl", "pickle", "pyd", "pth")
Sample = tuple[str, dict[str, Blob]]


def open_shard(name: str, members: list[tuple[str, Blob]]) -> Container:
    """An item for each suffix, and `__key__`. The rows are the samples of `group`."""
    samples = group(members)
    if all(len(set(map(_column_name, parts))) == len(parts) for _, parts in samples):
        samples = [(key, {_column_name(suffix): blob for suffix, blob in parts.items()}) for key, parts in samples]
    container = Container()
    for suffix, count in Counter(suffix for _, parts in samples for suffix in parts).items():
        absent = Bad(f"it has no .{suffix} member")
        entry = _entry(suffix, [parts.get(suffix, absent) for _, parts in samples])
        container.arrays.append(records(name, suffix, *entry))
        container.attributes[suffix] = {"count": count}
        if file_type(suffix) in _PICKLES:
            container.warnings.append(
                f"the .{suffix} members are pickles, which dsferry never runs; they are kept as bytes"
            )
    keys = [as_key(key) for key, _ in samples]
    container.arrays.append(records(name, "__key__", Field("__key__", "text"), InMemory(keys)))
    return container


def group(members: list[tuple[str, Blob]]) -> list[Sample]:
    """Each sample's key and its members by suffix, in order of first appearance."""
    samples: list[Sample] = []
    by_key: dict[str, list[dict[str, Blob]]] = defaultdict(list)
    for key, parts in _runs(members):
        # A key may be used again. A run goes to the first of its samples that comes after all that have its suffixes.
        own = by_key[key]
        at = len(own)
        while at and own[at - 1].keys().isdisjoint(parts):
            at -= 1
        if at == len(own):
            own.append({})
            samples.append((key, own[at]))
        own[at].update(parts)
    return samples


def _runs(members: list[tuple[str, Blob]]) -> list[Sample]:
    """Neighbours that share a key and differ in suffix."""
    runs: list[Sample] = []
    for name, blob in members:
        folder, slash, base = name.rpartition("/")
        stem, _, suffix = base.partition(".")
        key, suffix = folder + slash + stem, suffix.lower()
        if suffix and not re.fullmatch(r"__.*__", name):
            if not runs or runs[-1][0] != key or suffix in runs[-1][1]:
                runs.append((key, {}))
            runs[-1][1][suffix] = blob
    return runs


def file_type(suffix: str) -> str:
    """`npy` for `depth.npy.gz`."""
    return suffix.removesuffix(".gz").rpartition(".")[2]


def _column_name(suffix: str) -> str:
    """All image types of one name are one item, so that a PNG among JPEGs is not a sample without its image."""
    stem, _, kind = suffix.removesuffix(".gz").rpartition(".")
    return f"{stem}.jpg".lstrip(".") if kind in _IMAGES else suffix


def _gunzip(data: bytes) -> bytes | Bad:
    try:
        plain = gzip.GzipFile(fileobj=io.BytesIO(data)).read(limits.VALUE_BYTES + 1)
    except (EOFError, OSError, zlib.error) as error:
        return Bad(f"a gzip member is damaged ({error})")
    return plain if len(plain) <= limits.VALUE_BYTES else Bad("a gzip member expands past the limit of 1 GiB")


def _integer(data: bytes) -> int | Bad:
    return (
        int(data) if re.fullmatch(rb"\s*-?\d{1,18}\s*", data) else Bad(f"its label, {data[:20]!r}, is not an integer")
    )


def _array(rank: int | None, data: bytes) -> Any:
    try:
        array = np.load(io.BytesIO(data), allow_pickle=False)
    except Exception as error:  # numpy evaluates the header, which can fail in many ways
        return Bad(f"a .npy member cannot be read ({error})")
    return array if rank in (None, array.ndim) else Bad(f"an array has {array.ndim} dimensions, and the others {rank}")


def _entry(name: str, blobs: list[Blob | Bad]) -> Entry:
    kind, gzipped = file_type(name), name.endswith(".gz")
    column = Converted(Files(blobs), partial(each, _gunzip)) if gzipped else Files(blobs)
    if kind in _IMAGES:
        return image_files(name), column
    present = np.flatnonzero([isinstance(blob, Blob) for blob in blobs])
    few = [data for data in column.read(present[:8]) if isinstance(data, bytes)]
    if any(map(image_type, few)):
        return image_files(name), column
    if kind in LABEL_MEMBERS and not all(isinstance(_integer(data), Bad) for data in few):
        return label(name), Converted(column, partial(each, _integer))
    if kind in TEXT_MEMBERS or kind in LABEL_MEMBERS:
        return Field(name, "text"), Converted(column, partial(each, as_text))
    return _arrays(name, column, few) if kind == "npy" else (Field(name, "bytes"), column)


def _arrays(name: str, column: Column, few: list[bytes]) -> Entry:
    first = next((array for data in few if not isinstance(array := _array(None, data), Bad)), None)
    if first is None or first.dtype.name not in DTYPES:
        return Field(name, "bytes"), column
    field = Field(name, "array", first.dtype.name, first.shape)
    return field, Converted(column, partial(each, partial(_array, first.ndim)))
