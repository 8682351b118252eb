"""TFRecord files of `tf.train.Example`, with a column for each feature.

The format has no schema and no index, so opening a file reads it once through.
"""

import io
import json
import os
import zlib
from array import array
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import Any

import numpy as np
from PIL import Image

from convert.sources.containers.flat import reporting
from convert.sources.containers.stored import Container, Stored, records
from convert.sources.containers.tfds import FeatureSpec, class_files, declared
from convert.sources.containers.tfrecord_framing import examples, is_tfrecord, not_examples, uncompressed
from convert.sources.files.blobs import Blob
from convert.values.classes import as_id_list
from convert.values.columns import Bad, Column, image_files, label
from convert.values.conversions import as_text
from convert.values.image_headers import image_type
from readers import limits
from readers.schema import Array, Field, Indices, Shape, Values

__all__ = ["class_files", "is_tfrecord", "open_container", "open_shards"]

_GROUP_BYTES, _GROUP_RECORDS = 4 << 20, 2048
# From a feature's values in one record to what the column gives, or to None where one was needed and it has none.
Decode = Callable[[Any], Any]


@dataclass
class _Seen:
    """What the records show of a feature: in how many it is, its types, and how many values it has."""

    records: int = 0
    kinds: set[str] = field(default_factory=set)
    counts: set[int] = field(default_factory=set)
    text: bool = True
    image: bool = False

    def add(self, feature: Any) -> None:
        self.records += 1
        if (kind := feature.WhichOneof("kind")) is None:
            self.counts.add(0)
            return
        values = getattr(feature, kind).value
        self.kinds.add(kind)
        self.counts.add(len(values))
        for value in values if kind == "bytes" and not self.image else ():
            self.text = self.text and isinstance(as_text(value), str)
            self.image = not self.text and image_type(value) is not None


def open_container(
    blob: Blob, scratch: str, features: bytes | None = None, classes: Mapping[str, bytes] | None = None
) -> Container:
    """`features` is the content of TFDS's features.json, and `classes` that of its `class_files`, by file name."""
    return open_shards([blob], scratch, features, classes)[0]


def open_shards(
    blobs: Sequence[Blob], scratch: str, features: bytes | None = None, classes: Mapping[str, bytes] | None = None
) -> list[Container]:
    """A container for each, with the same fields in all. Alone, a shard may show a list that never has two values."""
    known, seen = declared(features) if features else {}, defaultdict[str, _Seen](_Seen)
    plain = [uncompressed(blob, scratch) for blob in blobs]
    bounds = [_scan(blob, seen.__getitem__) for blob in plain]
    total = sum(len(starts) - 1 for starts in bounds)
    if total and not seen:
        raise not_examples(blobs[0])
    plans = [_plan(name, seen[name], total, known.get(name), classes or {}) for name in sorted(seen)]
    containers = []
    for blob, starts in zip(plain, bounds, strict=True):
        column = partial(_Feature, blob, os.urandom(8), starts[:-1], np.diff(starts))
        containers.append(Container([_item(blob, column, *plan) for plan in plans]))
    return containers


def _scan(blob: Blob, seen: Callable[[str], _Seen]) -> Array:
    bounds = array("q", [0])
    with reporting(blob), blob.open() as file:
        for end, features in examples(blob, file):
            bounds.append(end)
            for name in features:
                seen(name).add(features[name])
    return np.array(bounds)


def _item(blob: Blob, column: Callable[[str, Decode], Column], item: Field, decode: Decode | str) -> Stored:
    if isinstance(decode, str):
        problem = f"{decode}; pick other features with --field, or read it in a Python dataset"
        return replace(records(blob.name, item.name, item, column(item.name, list)), problem=problem)
    return records(blob.name, item.name, item, column(item.name, decode))


def _plan(
    name: str, seen: _Seen, total: int, known: FeatureSpec | None, classes: Mapping[str, bytes]
) -> tuple[Field, Decode | str]:
    """A feature's field, and how to decode it or why that cannot be done."""
    if len(seen.kinds) > 1:
        return Field(name, "bytes"), f"it is {' in some records and '.join(sorted(seen.kinds))} in others"
    if known and known.dtype and known.shape.count(None) <= (2 if known.packing == "png" else 1):
        return _as_declared(name, known, classes)
    if seen.kinds == {"bytes"}:
        return _strings(name, seen, known)
    dtype, count = next(iter(seen.kinds), "float32"), max(seen.counts)
    fixed = count and len(seen.counts) == 1 and seen.records == total
    shape = () if seen.counts == {1} else (count if fixed else None,)
    return Field(name, "array", dtype, shape), partial(_numbers, dtype, shape)


def _as_declared(name: str, known: FeatureSpec, classes: Mapping[str, bytes]) -> tuple[Field, Decode]:
    lines = classes.get(known.class_file or "", b"").decode(errors="replace").split("\n")
    names = tuple(filter(None, map(str.strip, lines))) or None
    is_label = known.kind == "label" and not known.shape
    item = label(name, names) if is_label else as_id_list(Field(name, "array", known.dtype, known.shape, classes=names))
    return item, partial(_unpacked, known) if known.packing else partial(_numbers, str(known.dtype), known.shape)


def _strings(name: str, seen: _Seen, known: FeatureSpec | None) -> tuple[Field, Decode | str]:
    if seen.counts != {1} or (known and known.shape):
        if not seen.text:
            return Field(name, "bytes"), "it is a list of files or of binary strings, and a field holds only one"
        return Field(name, "text"), _as_json
    if seen.image or (known and known.kind == "image"):
        return image_files(name), partial(_single, bytes)
    return Field(name, "text" if seen.text else "bytes"), partial(_single, as_text if seen.text else bytes)


def _single(convert: Callable[[bytes], Any], values: Any) -> Any:
    return convert(values[0]) if values else None


def _as_json(values: Any) -> str:
    return json.dumps([value.decode() for value in values], ensure_ascii=False)


def _shaped(values: Array, shape: Shape) -> Array | Bad:
    try:
        return values.reshape([(-1 if values.size else 0) if size is None else size for size in shape])
    except ValueError:
        return Bad(f"it has {values.size:,} values, which do not make the shape {shape} that features.json gives")


def _numbers(dtype: str, shape: Shape, values: Any) -> Any:
    if not values and None not in shape:
        return None
    if not shape and dtype == "int64" and len(values) == 1:  # most features, and several times faster
        return np.int64(values[0])
    # TFDS keeps every integer type in int64, and uint64 bit for bit.
    return _shaped(np.array(values[:]).astype(dtype), shape)


def _unpacked(known: FeatureSpec, values: Any) -> Array | Bad | None:
    if not values and known.shape[:1] != (None,):
        return None
    if known.packing == "png":  # the four channels are the bytes of one float
        frames = np.array([np.asarray(Image.open(io.BytesIO(value))).view("<f4") for value in values], np.float32)
        return frames[0] if len(known.shape) == 3 and values else frames
    if known.packing == "zlib":
        values = [zlib.decompressobj().decompress(value, limits.VALUE_BYTES + 1) for value in values]
    return _shaped(np.frombuffer(b"".join(values), known.dtype), known.shape)


@lru_cache(maxsize=8)
def _parsed(blob: Blob, opening: bytes, starts: bytes) -> list[Any]:
    """Each feature's column asks for the same records in turn. `opening` tells a file from one that replaced it."""
    with blob.open() as file:
        return [features for _, features in examples(blob, file, array("q", starts).tolist())]


class _Feature(Column):
    def __init__(self, blob: Blob, opening: bytes, starts: Array, sizes: Array, name: str, decode: Decode) -> None:
        self._blob, self._opening, self._starts, self._sizes = blob, opening, starts, sizes
        self._name, self._decode = name, decode

    def __len__(self) -> int:
        return len(self._starts)

    def read(self, indices: Indices) -> Values:
        weights = np.maximum(self._sizes[indices], _GROUP_BYTES // _GROUP_RECORDS)
        groups = np.split(self._starts[indices], np.flatnonzero(np.diff(weights.cumsum() // _GROUP_BYTES)) + 1)
        with reporting(self._blob):
            return [self._value(row) for group in groups for row in _parsed(self._blob, self._opening, group.tobytes())]

    def _value(self, features: Any) -> Any:
        feature = features.get(self._name)
        kind = None if feature is None else feature.WhichOneof("kind")
        value = self._decode(getattr(feature, kind).value if kind else ())
        return Bad(f"its record has no {self._name!r}") if value is None else value

    def take(self, indices: Indices) -> Column:
        starts, sizes = self._starts[indices], self._sizes[indices]
        return _Feature(self._blob, self._opening, starts, sizes, self._name, self._decode)
