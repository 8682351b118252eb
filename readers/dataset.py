"""`Dataset`: one split of a converted dataset, read by index."""

import copy
import operator
import os
import sys
import threading
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, Self, SupportsIndex

import numpy as np

from readers import folds
from readers.blocks import SMALLEST_VALUE
from readers.errors import DamagedError, DatasetError
from readers.overridable import overridable
from readers.rendering import Files, decode_all
from readers.schema import Array, Batch, Field, Indices, Values, label_field
from readers.shards import SplitReader
from readers.source import SampleSource, chosen_fields
from readers.storage import mounts
from readers.storage.cache import Cache
from readers.storage.store import Store
from readers.storage.urls import is_url, locate
from readers.text import listed, parse_size

_advised: set[str] = set()


@dataclass(frozen=True)
class _Address:
    """All that another process needs to open the same data."""

    root: str
    split: str | None
    check: bool
    in_memory: bool
    cache: str | None
    cache_limit: int | None
    checksum: str | None = None

    def open(self) -> SplitReader:
        store = Store(self.root, self.checksum)
        splits = {split.name: split for split in store.manifest.splits}
        name = next(iter(splits)) if self.split is None and len(splits) == 1 else self.split
        if name is None or name not in splits:
            problem = "name a split" if name is None else f"there is no split {name!r}"
            raise DatasetError(f"{self.root}: {problem}; it has {listed(list(splits), 20)}.")
        cache = Cache(store, self.cache, self.cache_limit) if self.cache else None
        return SplitReader(store, splits[name], check=self.check, cache=cache, in_memory=self.in_memory)


def open(
    path: str | os.PathLike[str],
    split: str | None = None,
    *,
    check: bool = True,
    in_memory: bool = False,
    cache: str | os.PathLike[str] | None = None,
    cache_limit: int | str | None = None,
) -> "Dataset":
    """Open one split of the dataset at a path or URL. The split may be left out where there is only one.

    Args:
        check: hold every value that is read against its digest.
        in_memory: load the whole split now.
        cache: a local folder to copy shards into as they are needed. Jobs may share it.
        cache_limit: the most that folder may hold, such as "200GiB". What does not fit is read in place.
    """
    if sys.byteorder != "little":
        raise DatasetError("dsferry reads datasets on little-endian machines only.")
    if cache_limit is not None and cache is None:
        raise ValueError("cache_limit needs cache=")
    if cache is not None and is_url(locate(cache)):
        raise ValueError("cache must be a local folder, not a URL")
    limit = None if cache_limit is None else parse_size(cache_limit)
    dataset = Dataset(_Address(locate(path), split, check, in_memory, None if cache is None else locate(cache), limit))
    if cache is None and not in_memory and not dataset._reader.store.is_remote and dataset.path not in _advised:
        _advised.add(dataset.path)
        if kind := mounts.network_filesystem(dataset.path):
            advice = "Shuffled reads will be slow: pass cache= a local folder, or copy it with `dsferry stage`."
            warnings.warn(f"{dataset.path!r} is on a network file system ({kind}). {advice}", stacklevel=2)
    return dataset


class Dataset(SampleSource):
    """A sequence of samples, each a dict of named values. Made by `readers.open`.

    It is safe across threads and forks, and pickles as its address alone. Arrays that it returns are fresh and
    writable. If the dataset on disk is replaced, it raises rather than mix old and new.
    """

    _fingerprint: str

    def __init__(self, address: _Address, selection: Indices | range | None = None) -> None:
        self._reader = address.open()
        split = self._reader.split
        self._address = replace(address, split=split.name, checksum=self._reader.store.manifest.checksum)
        self._schema = {field.name: field for field in split.fields}
        self._select(selection, split.count)

    def __reduce__(self) -> tuple[Any, ...]:
        return Dataset, (self._address, self._selection)

    def __repr__(self) -> str:
        return f"<Dataset {self.path!r} {self.split!r}: {len(self):,} samples of {listed(self.fields, 8)}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Let go of the open files. A later read opens them again."""
        self._reader.close()

    @property
    def path(self) -> str:
        """The dataset's folder or URL."""
        return self._address.root

    @property
    def split(self) -> str:
        """The split's name."""
        return self._reader.split.name

    @property
    def fields(self) -> list[str]:
        """The fields' names, in order."""
        return list(self._schema)

    @property
    def schema(self) -> dict[str, Field]:
        """Each field's kind, dtype, shape and class names."""
        return dict(self._schema)

    @property
    def classes(self) -> list[str] | None:
        """The label's class names, in the order of their ids, or None if they are not known."""
        field = label_field(self._schema.values()) or self._schema.get("label")
        return None if field is None or field.classes is None else list(field.classes)

    @overridable
    def class_to_idx(self) -> dict[str, int] | None:
        """Each class's id by its name, or None if the names are not known."""
        return None if self.classes is None else {name: number for number, name in enumerate(self.classes)}

    @property
    def attributes(self) -> dict[str, Any]:
        """What the source held that belongs to no sample, such as HDF5 attributes."""
        return copy.deepcopy(self._reader.store.manifest.attributes)

    @property
    def fingerprint(self) -> str:
        """Equal for equal data in equal order, whatever the format. A subset's is computed from its own samples."""
        if self._selection is None:
            return self._reader.split.fingerprint
        self._fingerprint = self._fingerprint or self._reader.fingerprint(map(self._resolve, self._ranges(1 << 16)))
        return self._fingerprint

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: SupportsIndex) -> dict[str, Any]:
        """One sample. A label is an int."""
        if isinstance(index, slice | list | tuple):
            raise TypeError("a Dataset takes one index; for many samples use read() or subset()")
        return self._sample(self.read([operator.index(index)]), 0)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for part in self._ranges(16):
            batch = self.read(part)
            yield from (self._sample(batch, row) for row in range(len(part)))

    def read(
        self, indices: Sequence[int] | Array, fields: Sequence[str] | None = None, *, decode: bool = True
    ) -> Batch:
        """Many samples at once: for each field a stacked array, or a list where sizes vary.

        With `decode=False`, images that are stored as files come as those files' bytes.
        """
        chosen = self._choose(fields)
        positions = self._resolve(indices)
        if not len(positions):
            return {field.name: _nothing(field, decode) for field in chosen}
        batch = {}
        for field, values in zip(chosen, self._reader.read(positions, chosen), strict=True):
            if field.kind == "text":
                values = self._text(values, field)
            elif field.encoding and decode:
                values = self._decode(values, field, indices)
            batch[field.name] = values
        return batch

    def read_volumes(self, indices: Indices, name: str) -> Values:
        (field,) = self._choose([name])
        positions = self._resolve(indices).tolist()
        is_small = not field.varying_axes and field.unit_bytes < SMALLEST_VALUE
        volumes = [None if is_small else self._reader.volume(position, field) for position in positions]
        if not any(volumes):
            return super().read_volumes(indices, name)
        return [volume or self.read([index], [name])[name][0] for volume, index in zip(volumes, indices, strict=True)]

    def column(self, name: str) -> Array:
        """One field of every sample, as an array. Text, bytes and values that vary in size are objects in it."""
        parts = [self.read(indices, [name])[name] for indices in self._ranges(1 << 16)] or [self.read([], [name])[name]]
        if isinstance(parts[0], np.ndarray):
            return parts[0] if len(parts) == 1 else np.concatenate(parts)
        return np.fromiter(chain.from_iterable(parts), object, len(self))

    def subset(self, indices: Sequence[int] | Array | slice) -> "Dataset":
        """The samples at `indices` in that order, in a slice, or where a mask is true. It shares this one's files."""
        if isinstance(indices, slice):
            indices = range(len(self))[indices]
        elif not isinstance(indices, range) and (mask := np.asarray(indices)).dtype == bool:
            if mask.shape != (len(self),):
                raise IndexError(f"a mask needs one value for each of {len(self):,} samples, not shape {mask.shape}")
            indices = np.flatnonzero(mask)
        subset = object.__new__(type(self))
        subset.__dict__.update(self.__dict__)
        whole = self._selection is None
        if whole and isinstance(indices, range) and all(0 <= end < len(self) for end in (*indices[:1], *indices[-1:])):
            subset._select(indices, len(self))
        else:
            subset._select(self._resolve(indices).copy(), len(self))
        return subset

    def folds(
        self, count: int, *, group: str | Sequence[Any] | Array | None = None, seed: int = 0
    ) -> list[tuple["Dataset", "Dataset"]]:
        """For cross-validation, `count` pairs of the samples to fit and those held out. Each is held out once.

        Each fold gets its share of each class. `group` is a field's name or a value for each sample, such as its
        patient: samples with the same value stay in one fold.
        """
        label = label_field(self._schema.values())
        classes = self.column(label.name) if label else np.zeros(len(self), np.int64)
        groups = self.column(group) if isinstance(group, str) else group
        numbers = folds.fold_numbers(classes, groups, count, seed)
        return [(self.subset(numbers != fold), self.subset(numbers == fold)) for fold in range(count)]

    @property
    def is_far(self) -> bool:
        return self._reader.is_far

    @property
    def is_cached(self) -> bool:
        return self._reader.is_cached

    @property
    def sample_bytes(self) -> int:
        return self._reader.sample_bytes

    def fetch_ahead(self, batches: Iterable[Indices], fields: Sequence[str], stop: threading.Event) -> None:
        self._reader.fetch_ahead(map(self._resolve, batches), self._choose(fields), stop)

    def _select(self, selection: Indices | range | None, whole: int) -> None:
        self._selection, self._fingerprint = selection, ""
        self._length = whole if selection is None else len(selection)

    def _ranges(self, size: int) -> Iterator[Indices]:
        return (np.arange(first, min(first + size, len(self))) for first in range(0, len(self), size))

    def _choose(self, names: Sequence[str] | None) -> Sequence[Field]:
        return chosen_fields(self, names)

    def _resolve(self, indices: Sequence[int] | Array) -> Indices:
        """Positions in the whole split. Negative indices count from the end."""
        array = np.asarray(indices)
        if array.dtype != np.int64 or array.ndim != 1:
            if array.ndim != 1 or (array.dtype.kind not in "iu" and array.size):
                raise TypeError(
                    f"indices must be a flat sequence of integers, not {array.dtype} of shape {array.shape}"
                )
            array = (np.minimum(array, 1 << 62) if array.dtype == np.uint64 else array).astype(np.int64)
        # Seen as unsigned, a negative index is out of range too, so the usual case takes one pass.
        unsigned = array.view(np.uint64)
        if array.size and unsigned[unsigned.argmax()] >= self._length:
            outside = (array < -self._length) | (array >= self._length)
            if outside.any():
                raise IndexError(f"index {array[outside][0]} is out of range for {self._length} samples")
            array = array % self._length
        if isinstance(self._selection, range):
            return self._selection.start + array * self._selection.step
        return array if self._selection is None else self._selection[array]

    def _sample(self, batch: Batch, row: int) -> dict[str, Any]:
        return {name: int(v[row]) if self._schema[name].kind == "label" else v[row] for name, v in batch.items()}

    def _text(self, values: Any, field: Field) -> list[str]:
        try:
            return list(map(bytes.decode, values))
        except UnicodeDecodeError:
            raise DamagedError(self.path, f"field {field.name!r} of {self.split!r} is not valid text") from None

    def name_sample(self, index: int) -> str:
        position = index if self._selection is None else self._selection[index]
        return f"{self.path}: sample {position} of {self.split!r}"

    def name_files(self, indices: Indices, fields: Sequence[str]) -> str:
        shards = np.unique(self._reader.shard_positions(self._resolve(indices))).tolist()
        paths = [self._reader.data_path(shard, self._schema[fields[0]]) for shard in shards]
        return listed(paths, 2) + (f" (being copied to {self._address.cache!r})" if self._address.cache else "")

    def _decode(self, files: Any, field: Field, indices: Sequence[int] | Array) -> Values:
        return decode_all(Files(files, field, lambda row: self.name_sample(int(indices[row]) % len(self))))


def _nothing(field: Field, decode: bool) -> Values:
    if field.dtype is None or None in field.shape or (field.encoding and not decode):
        return []
    return np.empty((0, *(size or 0 for size in field.shape)), field.dtype)
