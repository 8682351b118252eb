"""Putting each field of a split together from the rules that give it."""

from dataclasses import replace
from functools import reduce

import numpy as np

from convert.sources.build.items import Share, marked
from convert.sources.build.masks import Blanks
from convert.sources.files.blobs import Files
from convert.values.columns import Bad, Coded, Column, Concatenated, Converted, Entry, Runs, Selected
from convert.values.fields import MismatchError, widen
from convert.values.names import grouped
from readers.errors import DatasetError
from readers.schema import Array, Field, Indices

Entries = dict[str, Entry]


def fields_of(shares: list[Share], rows: Indices, lengths: Indices | None) -> tuple[Entries, dict[Bad, Indices]]:
    """The fields of the samples in `rows`, and which of those lack a value that the others have."""
    entries: Entries = {}
    lacking: dict[Bad, Indices] = {}
    lengths = None if lengths is None else lengths[rows]
    for name, places in grouped([share.name for share in shares]).items():
        givers = [shares[place] for place in places if _gives(shares[place], rows)]
        givers = [share for share in givers if not share.fallback] or givers
        if givers:
            entries[name], missed = _combined(givers, rows, lengths, entries)
            if len(missed) and not givers[-1].fill:
                lacking[givers[-1].absent] = rows[missed]
    return entries, lacking


def _gives(share: Share, rows: Indices) -> bool:
    """A column that is blank throughout a split, as a test split's label may be, is not a field of it."""
    if share.text is not None and not share.sliced:
        return bool(marked(share.text.where(lambda value: value != ""), share.at[rows]).any())
    return bool((share.at[rows] >= 0).any())


def _combined(givers: list[Share], rows: Indices, lengths: Indices | None, earlier: Entries) -> tuple[Entry, Indices]:
    """The field, and which of `rows` no rule gives it. Where several do, the last counts."""
    parts, at, steps = list(givers[0].parts), givers[0].at[rows], np.full(len(rows), givers[0].sliced)
    for share in givers[1:]:
        own = share.at[rows]
        at[own >= 0], steps[own >= 0] = own[own >= 0] + _length(parts), share.sliced
        parts += share.parts
    missed = np.flatnonzero(at < 0)
    if len(missed):
        filler = _filler(givers[-1], parts, earlier, missed)
        at[missed], steps[missed] = _length(parts) + np.arange(len(missed)) % len(filler[1]), False
        parts.append(filler)
    if len(parts) > 1:
        parts, at = _used(parts, at)
    return (_covering([field for field, _ in parts]), _column(parts, at, lengths, steps)), missed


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


def _used(parts: list[Entry], at: Indices) -> tuple[list[Entry], Indices]:
    """Without the parts that only other splits use, which must not widen the field."""
    starts = np.cumsum([0] + [len(column) for _, column in parts])
    owners = np.minimum(starts.searchsorted(at, side="right") - 1, len(parts) - 1)
    used = np.flatnonzero(np.bincount(owners))
    sizes = np.diff(starts)[used]
    new_starts = (sizes.cumsum() - sizes)[used.searchsorted(owners)]
    return [parts[number] for number in used.tolist()], at - starts[owners] + new_starts


def _column(parts: list[Entry], at: Indices, lengths: Indices | None, steps: Array) -> Column:
    columns = [column for _, column in parts]
    coded = [column for column in columns if isinstance(column, Coded)]
    whole: Column = columns[0] if len(columns) == 1 else Concatenated(columns)
    if lengths is None:
        if len(coded) == len(columns):
            return Coded.joined(coded).at(at)
        in_order = len(at) == len(whole) and np.all(at[1:] > at[:-1])
        return whole if in_order else Selected(whole, at)
    runs = Runs(whole, at, lengths, steps.astype(np.int64))
    if len(coded) == len(columns):
        return Coded.joined(coded).at(runs.positions(np.arange(len(runs))))
    is_whole = steps.all() and lengths.sum() == len(whole) and np.array_equal(at, lengths.cumsum() - lengths)
    return whole if is_whole else runs


def _covering(fields: list[Field]) -> Field:
    try:
        if len({(field.is_blob, field.classes) for field in fields}) > 1:
            raise MismatchError("its kind or its classes differ between files")
        return replace(reduce(widen, dict.fromkeys(fields)), role=fields[0].role)
    except MismatchError as error:
        raise DatasetError(
            f"{fields[0].name!r} cannot be a field: {error}. Convert them apart, or pick others with --field."
        ) from None
