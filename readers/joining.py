"""`concat`: several datasets read as one."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import tee
from typing import Any

import numpy as np
import xxhash

from readers.dataset import Dataset
from readers.errors import DatasetError
from readers.merging import merged
from readers.schema import Array, Batch, Field, Indices, Values
from readers.source import not_a_dataset
from readers.text import listed


def concat(datasets: Iterable[Dataset]) -> Dataset:
    """The samples of `datasets`, one after another, as a Dataset. Nothing is copied.

    They must have the same fields; sizes may differ. Classes are matched by name: the first dataset keeps its ids, and
    names that it lacks get the next ones.
    """
    if isinstance(datasets, Dataset):
        raise TypeError("concat takes a list of datasets: readers.concat([a, b])")
    parts = list(datasets)
    if not parts:
        raise ValueError("concat needs at least one dataset")
    for part in parts:
        if not isinstance(part, Dataset):
            raise not_a_dataset(part, "concat")
    return Concatenation(parts)


class Concatenation(Dataset):
    """It inherits indexing and subsets, and hands to its parts whatever touches storage."""

    def __init__(self, parts: list[Dataset], selection: Indices | range | None = None) -> None:
        self._parts = parts
        self._starts = np.cumsum([0, *map(len, parts)])
        self._schema = _joined_schema(parts)
        self._new_ids = [_new_ids(part, self._schema) for part in parts]
        self._select(selection, int(self._starts[-1]))

    def __reduce__(self) -> tuple[Any, ...]:
        return Concatenation, (self._parts, self._selection)

    def close(self) -> None:
        for part in self._parts:
            part.close()

    @property
    def path(self) -> str:
        return " + ".join(dict.fromkeys(part.path for part in self._parts))

    @property
    def split(self) -> str:
        return "+".join(dict.fromkeys(part.split for part in self._parts))

    @property
    def attributes(self) -> dict[str, Any]:
        """Those on which all parts agree."""
        first, *others = (part.attributes for part in self._parts)
        return {name: value for name, value in first.items() if all(other.get(name) == value for other in others)}

    @property
    def fingerprint(self) -> str:
        """Equal for equal parts in equal order, with their classes matched alike."""
        if not self._fingerprint:
            digest = xxhash.xxh3_128()
            for part, new_ids in zip(self._parts, self._new_ids, strict=True):
                digest.update(repr((part.fingerprint, [ids.tolist() for ids in new_ids.values()])).encode())
            for indices in () if self._selection is None else self._ranges(1 << 16):
                digest.update(self._resolve(indices).tobytes())
            self._fingerprint = digest.hexdigest()
        return self._fingerprint

    @property
    def is_far(self) -> bool:
        return any(part.is_far for part in self._parts)

    @property
    def is_cached(self) -> bool:
        return any(part.is_cached for part in self._parts)

    @property
    def sample_bytes(self) -> int:
        return max(part.sample_bytes for part in self._parts)

    def read(
        self, indices: Sequence[int] | Array, fields: Sequence[str] | None = None, *, decode: bool = True
    ) -> Batch:
        chosen = {field.name: field for field in self._choose(fields)}
        shares = list(self._shares(indices)) or [(0, np.zeros(0, np.int64), np.zeros(0, np.int64))]
        batches = [self._read_part(number, own, chosen, decode) for number, _, own in shares]
        order, result = np.concatenate([rows for _, rows, _ in shares]), {}
        for name, field in chosen.items():
            # Sizes may vary in the whole though they do not in any part.
            columns = [list(batch[name]) if None in field.shape else batch[name] for batch in batches]
            result[name] = merged(columns, order)
        return result

    def read_volumes(self, indices: Indices, name: str) -> Values:
        if any(name in new_ids for new_ids in self._new_ids):
            return self.read(indices, [name])[name]
        volumes: dict[int, Any] = {}
        for number, rows, own in self._shares(indices):
            volumes.update(zip(rows.tolist(), self._parts[number].read_volumes(own, name), strict=True))
        return [volumes[row] for row in range(len(indices))]

    def name_sample(self, index: int) -> str:
        number, _, own = next(self._shares([index]))
        return self._parts[number].name_sample(int(own[0]))

    def name_files(self, indices: Indices, fields: Sequence[str]) -> str:
        return " or ".join(self._parts[number].name_files(own, fields) for number, _, own in self._shares(indices))

    def fetch_ahead(self, batches: Iterable[Indices], fields: Sequence[str], stop: threading.Event) -> None:
        def share(number: int, batches: Iterable[Indices]) -> Iterator[Indices]:
            return (own for indices in batches for at, _, own in self._shares(indices) if at == number)

        cached = [number for number, part in enumerate(self._parts) if part.is_cached]
        for number, copy in zip(cached, tee(batches, len(cached)), strict=True):
            self._parts[number].fetch_ahead(share(number, copy), fields, stop)

    def _shares(self, indices: Sequence[int] | Array) -> Iterator[tuple[int, Indices, Indices]]:
        """For each part that has some of `indices`: its number, their places among `indices`, and its own for them."""
        positions = self._resolve(indices)
        numbers = self._starts.searchsorted(positions, side="right") - 1
        for number in np.unique(numbers).tolist():
            rows = np.flatnonzero(numbers == number)
            yield number, rows, positions[rows] - self._starts[number]

    def _read_part(self, number: int, indices: Indices, fields: dict[str, Field], decode: bool) -> Batch:
        part = self._parts[number]
        schema = part.schema
        # Where one part holds files and another pixels, the whole holds pixels.
        as_pixels = [name for name, field in fields.items() if decode or (schema[name].encoding and not field.encoding)]
        as_stored = [name for name in fields if name not in as_pixels]
        batch = part.read(indices, as_pixels) if as_pixels else {}
        if as_stored:
            batch |= part.read(indices, as_stored, decode=False)
        for name, new_ids in self._new_ids[number].items():
            if name in batch:
                batch[name] = _renumbered(batch[name], new_ids)
        return batch


def _renumbered(ids: Array, new_ids: Indices) -> Array:
    """An id that has no name, such as -1 for a sample without a label, stays as it is."""
    named = (ids >= 0) & (ids < len(new_ids))
    ids[named] = new_ids[ids[named]]
    return ids


def _joined_schema(parts: list[Dataset]) -> dict[str, Field]:
    first = parts[0]
    schema = first.schema
    for part in parts[1:]:
        both = f"{first.split!r} of {first.path} and {part.split!r} of {part.path} cannot be joined"
        if set(part.fields) != set(schema):
            raise DatasetError(
                f"{both}: one has the fields {listed(first.fields, 20)}, and the other {listed(part.fields, 20)}. "
                "Convert them with the same fields."
            )
        for name, field in part.schema.items():
            if conflict := _conflict(schema[name], field):
                raise DatasetError(f"{both}: {name!r} {conflict}")
            schema[name] = _joined_field(schema[name], field)
    return schema


def _conflict(ours: Field, theirs: Field) -> str | None:
    same_channels = ours.kind != "image" or ours.shape[2:] == theirs.shape[2:]
    if (ours.kind, ours.dtype, len(ours.shape)) != (theirs.kind, theirs.dtype, len(theirs.shape)) or not same_channels:
        return f"is {ours.describe()} in one and {theirs.describe()} in the other. Convert them alike."
    if ours.role != theirs.role:
        return f"is {ours.role} in one and {theirs.role} in the other. Convert them alike."
    if ours.classes == theirs.classes:
        return None
    if ours.classes is None or theirs.classes is None:
        return "has class names in only one, so its ids cannot be matched. Convert the other with --classes."
    if ours.kind != "label":
        return "has other class names in each, and only a label is renumbered. Convert both with the same --classes."
    if any(len(set(names)) < len(names) for names in (ours.classes, theirs.classes)):
        return "has two classes of one name, so its ids cannot be matched. Convert both with the same --classes."
    return None


def _joined_field(ours: Field, theirs: Field) -> Field:
    shape = tuple(size if size == other else None for size, other in zip(ours.shape, theirs.shape, strict=True))
    joined = replace(ours, shape=shape)
    if (ours.encoding, ours.mode, ours.exif) != (theirs.encoding, theirs.mode, theirs.exif):
        joined = replace(joined, encoding=None, mode=None)
    if ours.classes and theirs.classes and ours.classes != theirs.classes:
        joined = replace(joined, classes=tuple(dict.fromkeys(ours.classes + theirs.classes)))
    return joined


def _new_ids(part: Dataset, schema: dict[str, Field]) -> dict[str, Indices]:
    """For each field whose ids change in the whole, what each becomes."""
    changed = {}
    for name, whole in schema.items():
        own = part.schema[name].classes
        if own and whole.classes and own != whole.classes[: len(own)]:
            ids = {class_name: number for number, class_name in enumerate(whole.classes)}
            changed[name] = np.array([ids[class_name] for class_name in own], np.int64)
    return changed
