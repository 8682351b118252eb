"""Parquet files, with or without the metadata of Hugging Face datasets."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from convert.sources.containers.stored import Container, records
from convert.sources.files.blobs import Blob
from convert.values.classes import as_id_list
from convert.values.columns import Bad, Column, Converted, Entry, first_few, image_files, label
from convert.values.conversions import each
from convert.values.image_headers import image_type
from readers.errors import DatasetError, storage_error
from readers.extras import require
from readers.schema import Field, Indices, Values

_BATCH_BYTES = 4 << 20
_BINARIES = ("binary", "large_binary", "fixed_size_binary", "binary_view")
_VARYING_LISTS = ("list", "large_list", "list_view", "large_list_view")
_NULL = Bad("it has a null, and there are no nulls")


def is_all_null(column: Column) -> bool:
    """As the label of a test split may be."""
    bounds = [0, *range(1, len(column), 4096), len(column)]
    return all(value is _NULL for first, end in pairwise(bounds) for value in column.read(np.arange(first, end)))


@contextmanager
def _reporting(blob: Blob) -> Iterator[None]:
    try:
        yield
    except (OSError, require("pyarrow", "parquet").ArrowException) as error:
        if isinstance(error, OSError) and error.errno:
            raise storage_error(blob.name, error) from None
        if isinstance(error, NotImplementedError):
            raise DatasetError(
                f"{blob.name}: pyarrow cannot read this Parquet file ({error}). Run `pip install -U pyarrow`."
            ) from None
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
                values += _values(batch, rows)
            if wanted[-1] == len(self) - 1:
                self._batches, self._recent = iter(()), []
        return [_NULL if values[place] is None else values[place] for place in places.tolist()]


def _leaves(kind: Any) -> list[Any]:
    """The plain types inside a type."""
    inner = [kind.field(number).type for number in range(kind.num_fields)]
    inner = [kind.value_type] if hasattr(kind, "index_type") else inner
    return [leaf for part in inner for leaf in _leaves(part)] or [kind]


def _values(batch: Any, rows: Indices) -> list[Any]:
    if any(getattr(leaf, "unit", None) == "ns" for leaf in _leaves(batch.type)):
        return [_exact(batch[row]) for row in rows.tolist()]
    # `take` has no kernel for string_view.
    if rows[-1] - rows[0] == len(rows) - 1:
        return batch.slice(rows[0], len(rows)).to_pylist()
    return [batch[row].as_py() for row in rows.tolist()]


def _exact(scalar: Any) -> Any:
    """`as_py`, which refuses nanoseconds without pandas and may drop them with it. They are spelled as pandas does."""
    arrow, kind = require("pyarrow", "parquet"), scalar.type
    if not scalar.is_valid:
        return None
    if arrow.types.is_struct(kind):
        return {name: _exact(item) for name, item in scalar.items()}
    if kind.num_fields:
        items = list(map(_exact, scalar.values))
        return [list(pair.values()) for pair in items] if arrow.types.is_map(kind) else items
    if getattr(kind, "unit", None) != "ns" or not scalar.value % 1000:
        return scalar.as_py()
    micro, nano = divmod(scalar.value, 1000)
    if arrow.types.is_timestamp(kind):
        text = arrow.scalar(micro, arrow.timestamp("us", kind.tz)).as_py().isoformat(" ", "microseconds")
        return f"{text[:26]}{nano:03d}{text[26:]}"
    days, micro = divmod(micro, 86_400 * 10**6)
    text = f"{arrow.scalar(micro, arrow.time64('us')).as_py().isoformat('microseconds')}{nano:03d}"
    return text if arrow.types.is_time(kind) else f"{days} days {'+' if days < 0 else ''}{text}"


def open_container(blob: Blob, scratch: str) -> Container:
    with _reporting(blob), _open(blob) as file:
        metadata, schema = file.metadata, file.schema_arrow
    groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
    starts = np.cumsum([0] + [group.num_rows for group in groups])
    # A summary such as `_metadata` lists the rows of other files.
    if not starts[-1] or groups[0].column(0).file_path:
        return Container()
    rows = int(np.clip(_BATCH_BYTES * starts[-1] // max(1, sum(group.total_byte_size for group in groups)), 1, 8192))
    features, container = _features(schema), Container()
    for item in [item for item in schema if not item.name.startswith("__index_level_")] or schema:
        column = _Stream(blob, item.name, starts, rows)
        problem = (
            "two columns have this name; write it again" if schema.names.count(item.name) > 1 else _problem(item.type)
        )
        entry = (
            (Field(item.name, "bytes"), column)
            if problem
            else _entry(item.name, item.type, column, features.get(item.name))
        )
        container.arrays.append(replace(records(blob.name, item.name, *entry), problem=problem))
    return container


def _features(schema: Any) -> dict[str, Any]:
    try:
        return dict(json.loads((schema.metadata or {})[b"huggingface"])["info"]["features"])
    except (KeyError, TypeError, ValueError):
        return {}


def _is_a(kind: Any, *names: str) -> bool:
    return any(getattr(require("pyarrow", "parquet").types, f"is_{name}")(kind) for name in names)


def _is_file(kind: Any) -> bool:
    """Whether it is the record in which Hugging Face keeps a picture or a sound."""
    return _is_a(kind, "struct") and {item.name for item in kind} in ({"bytes"}, {"bytes", "path"})


def _problem(kind: Any) -> str | None:
    if kind.num_fields and not _is_file(kind) and any(_is_a(leaf, *_BINARIES) for leaf in _leaves(kind)):
        return (
            "it has pictures or other bytes inside a list or a record, and a field holds one value a sample. "
            "Pick the other columns with --field, or write it again with a column or a row for each"
        )
    return None


def _image_bytes(value: dict[str, Any]) -> bytes | Bad:
    return value["bytes"] or Bad(f"its image is not in the file, which only names {value.get('path')!r}")


def _array(dtype: str, rank: int, shape: list[int] | None, order: list[int] | None, value: Any) -> Any:
    try:
        objects = np.array(value, object)
        if any(item is None for item in objects.flat):
            return _NULL
        array = np.array(value, dtype)
    except ValueError:
        return Bad("it has lists of unequal length, which make no array")
    array = array.reshape(shape or array.shape + (0,) * (rank - array.ndim))
    return array.transpose(order) if order else array


def _as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def _feature_type(feature: Any) -> tuple[Any, tuple[str, ...] | None]:
    """What Hugging Face calls a column's innermost values, and their class names."""
    while inner := feature[:1] if isinstance(feature, list) else isinstance(feature, dict) and feature.get("feature"):
        feature = inner[0] if isinstance(feature, list) else inner
    feature = feature if isinstance(feature, dict) else {}
    names = feature.get("names")
    return feature.get("_type"), tuple(map(str, names)) if isinstance(names, list) and names else None


def _entry(name: str, stated: Any, column: Column, feature: Any) -> Entry:
    meaning, classes = _feature_type(feature)
    kind = getattr(stated, "storage_type", stated)
    kind = kind.value_type if _is_a(kind, "dictionary") else kind
    if getattr(stated, "extension_name", None) == "arrow.uuid" or _is_a(kind, "temporal"):
        return Field(name, "text"), Converted(column, partial(each, str))
    if _is_file(kind) or _is_a(kind, *_BINARIES):
        column = Converted(column, partial(each, _image_bytes)) if _is_file(kind) else column
        are_pictures = meaning == "Image" or any(map(image_type, first_few(column)))
        return image_files(name) if are_pictures else Field(name, "bytes"), column
    if meaning == "ClassLabel" and _is_a(kind, "integer"):
        return label(name, classes), column
    if _is_a(kind, "string", "large_string", "string_view"):
        return Field(name, "text"), column
    if _is_a(kind, "decimal"):
        return Field(name, "text"), Converted(column, partial(each, "{:f}".format))
    return _numbers(name, stated, kind, column, classes) or (
        Field(name, "text"),
        Converted(column, partial(each, _as_json)),
    )


def _numbers(name: str, stated: Any, kind: Any, column: Column, classes: tuple[str, ...] | None) -> Entry | None:
    """None unless the values are numbers, or lists or tensors of them."""
    rank, varies = 0, _is_a(kind, *_VARYING_LISTS)
    while _is_a(kind, "fixed_size_list", *_VARYING_LISTS):
        kind, rank = kind.value_type, rank + 1
    if not _is_a(kind, "integer", "floating", "boolean"):
        return None
    empty = require("pyarrow", "parquet").array([], kind)  # `kind.to_pandas_dtype` may need pandas
    dtype, shape = empty.to_numpy(zero_copy_only=False).dtype.name, getattr(stated, "shape", None)
    tensor = (shape, getattr(stated, "permutation", None)) if shape and all(shape) else (None, None)
    column = Converted(column, partial(each, partial(_array, dtype, rank, *tensor)))
    first = next(iter(first_few(column)), None)
    # The first row's shape is a guess, which planning widens if others differ. One number would pass for a label.
    guess = (None,) * rank if first is None or (varies and first.size == 1) else first.shape
    return as_id_list(Field(name, "array", dtype, guess, classes=classes)), column
