"""Reading a source again, and comparing every value with what the dataset's reader returns."""

from collections import deque
from contextlib import closing, suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from convert.commands.verify.damage import key_at, key_field
from convert.options import Options
from convert.prepare.batch import Preparation, Prepared, decodes, prepare
from convert.progress import Observer
from convert.publish.manifest import read_skipped
from convert.reports import MOST_LISTED, Problem, VerifyReport, key_or_index, record
from convert.shards.plan import batch_size, source_positions
from convert.values.columns import Source, Split, pick
from convert.values.fields import MismatchError, widen
from readers.digests import raw_bytes
from readers.errors import DamagedError, MissingError
from readers.loading.machine import cores
from readers.loading.prefetch import prefetch
from readers.manifest import NAME
from readers.schema import Array, Field, Indices, Values
from readers.shards import SplitReader
from readers.storage.store import Store


def compare(
    store: Store, source: Source, options: Options, damaged: dict[str, Array], report: VerifyReport, observer: Observer
) -> None:
    """Samples marked in `damaged` have been reported already, and are passed over."""
    stored = {split.name: split for split in store.manifest.splits}
    try:
        skipped = {(item.split, key_or_index(item)) for item in read_skipped(store)}
    except (DamagedError, MissingError):  # reported already
        skipped = set()
    if source.attributes != store.manifest.attributes and source.kind != "python":
        record(report, Problem("different", "the attributes differ from the source's", NAME))
    for name, split in stored.items():
        if name not in source.splits:
            record(report, Problem("extra", "the source has no such split", split=name, index=0, count=split.count))
    observer.begin("comparing", sum(len(split) for name, split in source.splits.items() if name in stored))
    for name, samples in source.splits.items():
        if name not in stored:
            record(report, Problem("missing", "the dataset has no such split", split=name, index=0, count=len(samples)))
            continue
        modes = store.manifest.source.get("modes", {})
        preparation = Preparation(name, replace(options, on_error="skip"), modes, stored[name].fields)
        reader = SplitReader(store, stored[name])
        _Comparison(reader, damaged.get(name), skipped, report).run(samples, preparation, observer)


class _Comparison:
    """Pairs samples by position. Once a key disagrees it pairs them by key, so one lost sample is one finding."""

    def __init__(self, reader: SplitReader, damaged: Array | None, skipped: set[Any], report: VerifyReport) -> None:
        self._reader, self._split, self._skipped, self._report = reader, reader.split, skipped, report
        self._damaged = damaged
        self._next = 0
        self._by_key: dict[bytes, deque[int]] | None = None
        self._theirs: dict[str, Field] = {}
        self._told: set[Any] = set()

    def run(self, samples: Split, preparation: Preparation, observer: Observer) -> None:
        options, length = preparation.options, len(samples)
        size = batch_size(self._reader.sample_bytes, decodes(samples.fields, options))

        def read(first: int) -> Prepared:
            positions = source_positions(np.arange(first, min(first + size, length)), length, options.shuffle)
            batch = prepare(samples, positions, positions, preparation)
            observer.advance(len(positions))
            return batch

        with closing(prefetch(read, range(0, length, size), options.workers or cores())) as batches:
            for batch in batches:
                for item in batch.skipped:
                    if (item.split, key_or_index(item)) not in self._skipped:
                        self._add("unreadable", f"in the source: {item.reason}", item.index, item.key)
                if batch.fields:
                    self._compare(batch)
        self._compare_fields()
        unpaired = range(self._next, self._split.count) if self._by_key is None else sorted(self._unpaired())
        for index in unpaired:
            key = key_at(self._reader, index) if self._report.counts["extra"] < MOST_LISTED else None
            self._add("extra", "the source has no such sample", index, key)

    def _compare_fields(self) -> None:
        for name, theirs in self._theirs.items():
            ours = self._fields[name]
            # 1.0.0 stored no recipe, and found fewer lists of class names.
            if theirs.classes != ours.classes and (ours.classes or "recipe" in self._reader.store.manifest.source):
                self._add("different", "the class names differ from the source's", name=name)
            # An update does not narrow a type when the samples that needed it go.
            is_kept_wide = self._reader.store.manifest.history and np.can_cast(theirs.stored_dtype, ours.stored_dtype)
            if theirs.dtype != ours.dtype and not (ours.encoding or is_kept_wide):
                self._add("different", f"the source has {theirs.describe()}, not {ours.describe()}", name=name)

    def _unpaired(self) -> list[int]:
        return [index for indices in (self._by_key or {}).values() for index in indices]

    def _add(
        self, kind: str, detail: str, index: int | None = None, key: str | None = None, name: str | None = None
    ) -> None:
        record(self._report, Problem(kind, detail, split=self._split.name, index=index, key=key, field=name))

    def _add_once(self, kind: str, detail: str, name: str | None = None) -> None:
        if (kind, name) not in self._told:
            self._told.add((kind, name))
            self._add(kind, detail, name=name)

    def _compare(self, batch: Prepared) -> None:
        keys = batch.values.get("key") if key_field(self._split) and self._damaged is None else None
        keys = keys if isinstance(keys, list) and isinstance(keys[0], bytes) else None
        partners = self._pair(keys, len(batch.positions))
        for row in np.flatnonzero(partners < 0).tolist():
            key = keys[row].decode() if keys else None
            self._add("missing", "the dataset has no such sample", int(batch.positions[row]), key)
        rows = np.flatnonzero(partners >= 0)
        rows = rows if self._damaged is None else rows[~self._damaged[partners[rows]]]
        fields = self._shared_fields(batch.fields)
        if not len(rows) or not fields:
            return
        for item, values in zip(fields, self._reader.read(partners[rows], fields), strict=True):
            expected = batch.values[item.name]
            for row in _differing(expected if len(rows) == len(partners) else pick(expected, rows), values):
                index = int(partners[rows[row]])
                key = key_at(self._reader, index) if self._report.counts["different"] < MOST_LISTED else None
                self._add("different", "the value differs from the source's", index, key, item.name)

    def _shared_fields(self, fields: tuple[Field, ...]) -> list[Field]:
        theirs = {item.name: item for item in fields}
        for name in theirs.keys() - self._fields.keys():
            self._add_once("missing", "the dataset has no such field", name)
        for name in self._fields:
            if name not in theirs:
                self._add_once("extra", "the source has no such field", name)
            else:
                with suppress(MismatchError):  # the values will differ too
                    self._theirs[name] = widen(self._theirs.get(name, theirs[name]), theirs[name])
        return [item for name, item in self._fields.items() if name in theirs]

    @cached_property
    def _fields(self) -> dict[str, Field]:
        return {item.name: item for item in self._split.fields}

    def _stored_keys(self, indices: Indices) -> Values:
        return self._reader.read(indices, [self._fields["key"]])[0] if len(indices) else []

    def _pair(self, keys: list[bytes] | None, count: int) -> Indices:
        """The index in the dataset of each sample of a batch, or -1."""
        if self._by_key is None:
            indices = np.arange(self._next, min(self._next + count, self._split.count))
            if keys is None or self._stored_keys(indices) == keys[: len(indices)]:
                self._next += len(indices)
                return np.append(indices, np.full(count - len(indices), -1))
            self._by_key = {}
            for first in range(self._next, self._split.count, 1 << 14):
                indices = np.arange(first, min(first + (1 << 14), self._split.count))
                for index, key in zip(indices.tolist(), self._stored_keys(indices), strict=True):
                    self._by_key.setdefault(key, deque()).append(index)
        partners = np.array(
            [places.popleft() if (places := self._by_key.get(key)) else -1 for key in keys or ()], np.int64
        )
        paired = np.append(self._next - 1, partners[partners >= 0])
        if np.any(np.diff(paired) < 0):
            self._add_once("different", "the samples are in another order than the source's")
        self._next = int(paired[-1]) + 1
        return partners


def _differing(expected: Values, stored: Values) -> list[int]:
    """The rows that differ. Bits are compared, so that NaN equals itself."""
    if isinstance(expected, np.ndarray) and isinstance(stored, np.ndarray) and _same(expected, stored):
        return []
    return [row for row, pair in enumerate(zip(expected, stored, strict=True)) if not _same(*pair)]


def _same(expected: Any, stored: Any) -> bool:
    if isinstance(expected, bytes) or isinstance(stored, bytes):
        return type(expected) is type(stored) and expected == stored
    expected, stored = np.asarray(expected), np.asarray(stored)
    if expected.shape != stored.shape or not np.can_cast(expected.dtype, stored.dtype):
        return False
    if stored.dtype.name == "float128":  # its padding bytes mean nothing
        return np.array_equal(expected, stored, equal_nan=True)
    return np.array_equal(raw_bytes(expected.astype(stored.dtype, copy=False)), raw_bytes(stored))
