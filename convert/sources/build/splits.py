"""Dealing the samples into splits, and putting each field together from the rules that give it."""

from dataclasses import replace
from functools import reduce

import numpy as np

from convert.sources.build.items import Share, grouped
from convert.sources.build.masks import Blanks
from convert.sources.files.blobs import Files
from convert.values.columns import Bad, Coded, Column, Concatenated, Converted, Entry, Runs, Selected
from convert.values.fields import MismatchError, widen
from readers.errors import DatasetError
from readers.schema import Field, Indices

Entries = dict[str, Entry]


def fields_of(shares: list[Share], rows: Indices, lengths: Indices | None) -> tuple[Entries, dict[Bad, Indices]]:
    """The fields of the samples in `rows`, and which of those lack a value that the others have."""
    entries: Entries = {}
    lacking: dict[Bad, Indices] = {}
    for name, places in grouped([share.name for share in shares]).items():
        present = [(share, at) for share in map(shares.__getitem__, places) if _gives(share, at := share.at[rows])]
        present = [pair for pair in present if not pair[0].fallback] or present
        if present:
            entries[name], missed = _combined(present, lengths if lengths is None else lengths[rows], entries)
            lacking |= {present[-1][0].absent: rows[missed]} if len(missed) else {}
    return entries, lacking


def _gives(share: Share, at: Indices) -> bool:
    """A column that is blank throughout a split, as a test split's label may be, is not a field of it."""
    column = share.parts[0][1]
    if len(share.parts) == 1 and isinstance(column, Coded) and not share.sliced:
        return bool(np.append(column.where(lambda value: value != ""), False)[at].any())
    return bool((at >= 0).any())


def _combined(present: list[tuple[Share, Indices]], lengths: Indices | None, earlier: Entries) -> tuple[Entry, Indices]:
    """Where several rules give a sample the field, the last counts."""
    last, at = present[-1][0], present[0][1]
    parts, steps = list(present[0][0].parts), np.full(len(at), present[0][0].sliced)
    for share, own in present[1:]:
        at, steps = np.where(own < 0, at, own + _length(parts)), np.where(own < 0, steps, share.sliced)
        parts += share.parts
    missed = np.flatnonzero(at < 0)
    if len(missed):
        filler = _filler(last, parts, earlier, missed)
        at, steps = at.copy(), np.where(at < 0, False, steps)
        at[missed] = _length(parts) + np.arange(len(missed)) % len(filler[1])
        parts.append(filler)
    return _entry(parts, at, lengths, steps), missed[:0] if last.fill else missed


def _length(parts: list[Entry]) -> int:
    return sum(len(column) for _, column in parts)


def _filler(share: Share, parts: list[Entry], earlier: Entries, missed: Indices) -> Entry:
    """One value for all the samples that have none, or one for each."""
    field, column = parts[0]
    if share.fill and field.encoding:
        picture = next((own for item, own in earlier.values() if item.encoding), None)
        if picture is not None:
            return field, Converted(Selected(picture, missed), Blanks(column))
    elif share.fill:
        return share.fill
    return field, Coded.of([share.absent], True) if isinstance(column, Coded) else Files([share.absent])


def _entry(parts: list[Entry], at: Indices, lengths: Indices | None, steps: Indices) -> Entry:
    if len(parts) > 1:  # those of other splits must not widen the field
        starts = np.cumsum([0] + [len(column) for _, column in parts])
        owners = np.minimum(starts.searchsorted(at, side="right") - 1, len(parts) - 1)
        used = np.flatnonzero(np.bincount(owners))
        parts = [parts[number] for number in used.tolist()]
        sizes = np.diff(starts)[used]
        at = at - starts[owners] + (sizes.cumsum() - sizes)[used.searchsorted(owners)]
    field, columns = _covering([field for field, _ in parts]), [column for _, column in parts]
    coded = [column for column in columns if isinstance(column, Coded)]
    whole: Column = columns[0] if len(columns) == 1 else Concatenated(columns)
    runs = None if lengths is None else Runs(whole, at, lengths, steps.astype(np.int64))
    if len(coded) == len(columns):
        return field, Coded.joined(coded).at(at if runs is None else runs.positions(np.arange(len(runs))))
    if lengths is None:
        return field, whole if len(at) == len(whole) and np.all(at[1:] > at[:-1]) else Selected(whole, at)
    in_order = steps.all() and lengths.sum() == len(whole) and np.array_equal(at, lengths.cumsum() - lengths)
    return field, whole if in_order or runs is None else runs


def _covering(fields: list[Field]) -> Field:
    try:
        if len({(field.is_blob, field.classes) for field in fields}) > 1:
            raise MismatchError("its kind or its classes differ between files")
        return replace(reduce(widen, dict.fromkeys(fields)), role=fields[0].role)
    except MismatchError as error:
        raise DatasetError(
            f"{fields[0].name!r} cannot be a field: {error}. Convert them apart, or pick others with --field."
        ) from None
