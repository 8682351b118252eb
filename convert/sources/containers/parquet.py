"""Parquet files, with or without the metadata of Hugging Face datasets."""

import json
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from typing import Any
from urllib.parse import unquote

import numpy as np

from convert.options import Options
from convert.sources.arrays.fields import refine
from convert.sources.census import Census
from convert.sources.files.blobs import Blob
from convert.sources.files.tree import Tree
from convert.sources.merging import incomplete_series, merge_parts
from convert.values import words as naming
from convert.values.columns import Bad, Column, Converted, Entry, InMemory, Source, Split, image_files, label
from convert.values.conversions import each
from convert.values.image_headers import image_type
from readers.errors import DatasetError, storage_error
from readers.extras import require
from readers.schema import Field, Indices, Values
from readers.text import listed

_BATCH_BYTES = 4 << 20
_NULL = Bad("it has a null, and there are no nulls")


def read(tree: Tree, census: Census, options: Options) -> Source:
    source = Source({})
    paths = sorted(census.files["parquet"], key=naming.natural)
    picked = {pick.source for pick in options.picks}
    parts = {path: _entries(blob, picked) for path, blob in zip(paths, tree.seekable(paths), strict=True)}
    source.splits = merge_parts(tree, _with_partitions({path: entries for path, entries in parts.items() if entries}))
    for name, split in source.splits.items():
        kept = [entry for entry in split.entries() if not _is_all_null(entry[1])]
        if kept and (empty := [field.name for field in split.fields if field not in dict(kept)]):
            source.warnings.append(f"{name!r} has only nulls in {listed(empty)}, and so goes without")
            source.splits[name] = Split.of(kept)
    source.warnings += incomplete_series(paths)
    return source


def _is_all_null(column: Column) -> bool:
    """As the label of a test split may be."""
    bounds = [0, *range(1, len(column), 4096), len(column)]
    return all(value is _NULL for first, end in pairwise(bounds) for value in column.read(np.arange(first, end)))


def _with_partitions(parts: dict[str, list[Entry]]) -> dict[str, list[Entry]]:
    """A partitioned table keeps some columns in its folders' names alone, as in `label=3/`."""
    found = {path: dict(part.split("=", 1) for part in path.split("/")[:-1] if "=" in part[1:]) for path in parts}
    for name in next(iter(found.values()), {}):
        texts = {path: unquote(own[name]) for path, own in found.items() if name in own}
        stored = any(field.name == name for entries in parts.values() for field, _ in entries)
        if stored or len(texts) < len(parts) or all(map(naming.split_in, texts.values())):
            continue
        numbers = all(re.fullmatch(r"0|-?[1-9]\d{0,17}", text) for text in texts.values())
        field = (
            Field(name, "text")
            if not numbers
            else label(name)
            if naming.is_label(name)
            else Field(name, "array", "int64")
        )
        for path, entries in parts.items():
            count = len(entries[0][1])
            entries.append((field, InMemory(np.full(count, int(texts[path])) if numbers else [texts[path]] * count)))
    return parts


@contextmanager
def _reporting(blob: Blob) -> Iterator[None]:
    try:
        yield
    except (OSError, require("pyarrow", "parquet").ArrowException) as error:
        if isinstance(error, OSError) and error.errno:
            raise storage_error(blob.name, error) from None
        raise DatasetError(
            f"{blob.name}: the Parquet file is cut short or damaged ({error}). Download it again."
        ) from None


def _open(blob: Blob) -> Any:
    parquet = require("pyarrow.parquet", "parquet")
    source = blob.location if blob.start is None else blob.open()
    return parquet.ParquetFile(source, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True)


class _Stream(Column):
    """One column, read forwards in small batches, so that a huge row group is never in memory whole."""

    sequential = True

    def __init__(self, blob: Blob, name: str, group_starts: Indices, rows: int) -> None:
        self._facts = self._blob, self._name, self._group_starts, self._rows = blob, name, group_starts, rows
        self._lock = threading.Lock()
        self._batches: Iterator[Any] = iter(())
        # The latest batches and the index of each one's first row. Threads may ask a little out of order.
        self._recent: list[tuple[int, Any]] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return _Stream, self._facts

    def __len__(self) -> int:
        return int(self._group_starts[-1])

    def _holding(self, index: int) -> tuple[int, Any]:
        group = int(self._group_starts.searchsorted(index, side="right")) - 1
        end = self._recent[-1][0] + len(self._recent[-1][1]) if self._recent else -1
        if not self._recent or index < self._recent[0][0] or end < self._group_starts[group]:
            groups = range(group, len(self._group_starts) - 1)
            self._batches = _open(self._blob).iter_batches(self._rows, groups, [self._name], use_threads=False)
            self._recent, end = [], int(self._group_starts[group])
        while end <= index:
            self._recent = [*self._recent[-3:], (end, next(self._batches).column(0))]
            end += len(self._recent[-1][1])
        return next(batch for batch in reversed(self._recent) if batch[0] <= index)

    def read(self, indices: Indices) -> Values:
        wanted, places = np.unique(indices, return_inverse=True)
        values: list[Any] = []
        with self._lock, _reporting(self._blob):
            while len(values) < len(wanted):
                first, batch = self._holding(int(wanted[len(values)]))
                rows = wanted[len(values) : wanted.searchsorted(first + len(batch))] - first
                values += batch.take(rows).to_pylist()
            if wanted[-1] == len(self) - 1:
                self._batches, self._recent = iter(()), []
        return [_NULL if values[place] is None else values[place] for place in places.tolist()]


def _entries(blob: Blob, picked: set[str]) -> list[Entry]:
    with _reporting(blob), _open(blob) as file:
        metadata, schema = file.metadata, file.schema_arrow
    groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
    starts = np.cumsum([0] + [group.num_rows for group in groups])
    if not starts[-1]:
        return []
    rows = int(np.clip(_BATCH_BYTES * starts[-1] // max(1, sum(group.total_byte_size for group in groups)), 1, 8192))
    try:
        features = dict(json.loads((schema.metadata or {})[b"huggingface"])["info"]["features"])
    except (KeyError, TypeError, ValueError):
        features = {}
    wanted = [
        c for c in schema if not c.name.startswith("__index_level_") and (not picked or c.name in picked | {"key"})
    ]
    found = [(item, _Stream(blob, item.name, starts, rows), features.get(item.name)) for item in wanted or schema]
    return refine(
        [_entry(item.name, item.type, column, meta if isinstance(meta, dict) else {}) for item, column, meta in found]
    )


def _image_bytes(value: dict[str, Any]) -> bytes | Bad:
    return value["bytes"] or Bad(f"its image is not in the file, which only names {value.get('path')!r}")


def _array(dtype: str, rank: int, shape: tuple[int, ...] | None, value: Any) -> Any:
    try:
        objects = np.array(value, object)
        if any(item is None for item in objects.flat):
            return _NULL
        array = np.array(value, dtype)
    except ValueError:
        return Bad("it has lists of unequal length, which make no array")
    return array.reshape(shape or array.shape + (0,) * (rank - array.ndim))


def _as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def _entry(name: str, kind: Any, column: Column, feature: dict[str, Any]) -> Entry:
    types = require("pyarrow", "parquet").types
    tensor = (
        tuple(kind.shape) if hasattr(kind, "storage_type") and all(getattr(kind, "shape", None) or [None]) else None
    )
    kind = getattr(kind, "storage_type", kind)
    kind = kind.value_type if types.is_dictionary(kind) else kind
    is_struct = (
        types.is_struct(kind)
        and {item.name for item in kind} <= {"bytes", "path"}
        and kind.get_field_index("bytes") >= 0
    )
    if is_struct or types.is_binary(kind) or types.is_large_binary(kind) or types.is_fixed_size_binary(kind):
        column = Converted(column, partial(each, _image_bytes)) if is_struct else column
        few = [data for data in column.read(np.arange(min(len(column), 8))) if isinstance(data, bytes)]
        if feature.get("_type") == "Image" or any(map(image_type, few)):
            return image_files(name, "mask" if naming.is_mask(name) else "image"), column
        return Field(name, "bytes"), column
    if feature.get("_type") == "ClassLabel" and types.is_integer(kind):
        return label(name, [str(text) for text in feature["names"]] if feature.get("names") else None), column
    if types.is_string(kind) or types.is_large_string(kind):
        return Field(name, "text"), column
    rank, varies = 0, types.is_list(kind) or types.is_large_list(kind)
    while types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        kind, rank = kind.value_type, rank + 1
    if types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind):
        dtype = np.dtype(kind.to_pandas_dtype()).name
        column = Converted(column, partial(each, partial(_array, dtype, rank, tensor)))
        first = next(
            (value for value in column.read(np.arange(min(len(column), 8))) if not isinstance(value, Bad)), None
        )
        # The first row's shape is a guess, which planning widens if others differ. One number would pass for a label.
        if first is not None and varies and first.size == 1:
            first = None
        return Field(name, "array", dtype, (None,) * rank if first is None else first.shape), column
    return Field(name, "text"), Converted(
        column, partial(each, str if types.is_temporal(kind) and not rank else _as_json)
    )
