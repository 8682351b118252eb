"""The `[fields.NAME]` settings and `pick`: giving each field its kind, with one class map for all splits."""

import json
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from convert.options import Pick
from convert.sources.build import arrays
from convert.sources.build.splits import Entries
from convert.sources.patterns import Clock, expression
from convert.sources.recipe import FieldSpec
from convert.sources.recipe_text import nearest
from convert.sources.tables import cells
from convert.values import labels
from convert.values.columns import Bad, Coded, Column, Entry, InMemory, Selected, Split, label, read_all
from convert.values.fields import with_role_renamed
from readers.errors import DatasetError
from readers.schema import Field
from readers.text import counted, listed

# One field in each split that has it, and warnings.
_Settled = tuple[dict[str, Entry], list[str]]


def settle(
    splits: dict[str, Entries], specs: Mapping[str, FieldSpec], by_default: bool
) -> tuple[dict[str, Entries], list[str]]:
    """With `by_default`, a field called image, mask or label has that kind if it can."""
    known = list(dict.fromkeys(name for entries in splits.values() for name in entries))
    result, warnings = {split: dict(entries) for split, entries in splits.items()}, []
    for name in dict.fromkeys([*known, *specs]):
        spec = specs.get(name, FieldSpec())
        found = {
            split: entries[spec.source or name] for split, entries in splits.items() if (spec.source or name) in entries
        }
        if not found:
            raise DatasetError(
                f"[fields.{name}]: there is no field {spec.source or name!r}. The nearest are {nearest(spec.source or name, known)}."
            )
        settled, told = _settled(name, spec, found, by_default)
        warnings += told
        for split, entries in result.items():
            if spec.source:
                entries.pop(name, None)
            entries.update({name: settled[split]} if split in settled else {})
    return result, warnings


def _settled(name: str, spec: FieldSpec, found: dict[str, Entry], by_default: bool) -> _Settled:
    is_text = all(field.kind == "text" for field, _ in found.values())
    raw = {split: column for split, (_, column) in found.items() if isinstance(column, Coded) and by_default}
    if len(raw) < len(found) and not (is_text and (spec.kind == "label" or spec.regex or spec.separator)):
        return {split: arrays.settled(name, spec, entry, by_default) for split, entry in found.items()}, []
    is_label = spec.kind == "label" or (spec.kind is None and name == "label")
    columns = {split: raw.get(split) or Coded.of(read_all(column)) for split, (_, column) in found.items()}
    warnings: list[str] = []
    if spec.regex:
        columns, warnings = _extracted(name, spec.regex, columns, spec.source == "key")
    elif is_label:
        columns = {
            s: cells.as_labels(name, c) if s in raw and not (c.named or _has_lists(c)) else c
            for s, c in columns.items()
        }
    if spec.separator:
        columns = {
            s: c.mapped(lambda cell: tuple(filter(None, map(str.strip, cell.split(spec.separator)))))
            for s, c in columns.items()
        }
    if spec.kind is None and is_label and not spec.classes and cells.is_measured(_texts(columns) or {"0"}):
        is_label = False
    settled, told = (
        _labelled(name, spec, columns) if is_label or spec.classes or spec.separator else _typed(name, spec, columns)
    )
    return settled, warnings + told


def _has_lists(column: Coded) -> bool:
    return any(isinstance(value, tuple) for value in column.values)


def _texts(columns: Mapping[str, Coded]) -> set[str]:
    values = (value for column in columns.values() for value in column.present())
    return {text for value in values for text in (value if isinstance(value, tuple) else (value,))}


def _extracted(
    name: str, pattern: str, columns: dict[str, Coded], of_paths: bool
) -> tuple[dict[str, Coded], list[str]]:
    """Group 1 of a search in each value. In a key, only the file's name is searched, unless the pattern has a slash."""
    place = f"the pattern {pattern!r} for {name!r}"
    search, clock, unmatched = (
        expression(pattern, place).search,
        Clock(place),
        Bad(f"--label-regex {pattern!r} does not match its name"),
    )

    def extract(text: str) -> str | Bad:
        match = clock.run(search, text.rpartition("/")[2] if of_paths and "/" not in pattern else text)
        return match[1] if match and match[1] else unmatched

    found = {split: column.mapped(extract) for split, column in columns.items()}
    bare = [split for split, column in found.items() if not column.present()]
    if bare[:1] == list(found)[:1]:
        raise DatasetError(f"{place} matches none of the names in {bare[0]!r}, such as {columns[bare[0]].values[0]!r}.")
    return {s: c for s, c in found.items() if s not in bare}, [
        f"{place} matches no name in {s!r}, so that split goes without" for s in bare
    ]


def _column(coded: Coded, field: Field) -> Column:
    """Plain numbers as one array, where no sample is bad."""
    if None in field.shape or not field.dtype or coded.where(lambda value: isinstance(value, Bad)).any():
        return Selected(InMemory(coded.values), coded.codes)
    zero = np.zeros([size or 0 for size in field.shape])
    table = np.array(
        [zero if value is None or isinstance(value, Bad) else value for value in coded.values], field.dtype
    )
    return InMemory(table[coded.codes])


def _labelled(name: str, spec: FieldSpec, columns: dict[str, Coded]) -> _Settled:
    known = {
        value
        for column in columns.values()
        if column.named
        for value in column.values
        if value and isinstance(value, str)
    }
    told = _texts({split: column for split, column in columns.items() if not column.named})
    if spec.classes:
        encoding = labels.encode_as(told | known, spec.classes, spec.first, f"the field {name!r}")
    else:
        encoding = labels.encode(told, known | told if spec.separator and not labels.integer_ids(told) else known)
    ids, classes, lists = encoding.ids, encoding.classes, any(map(_has_lists, columns.values()))
    field = Field(name, "array", "int64", (None,), classes=classes) if lists else label(name, classes)
    if spec.separator:
        classes = classes or tuple(map(str, sorted(set(ids.values()))))
        ids = ids if encoding.classes else {text: classes.index(str(number)) for text, number in ids.items()}
        field = Field(name, "array", "int64", (len(classes),), classes=classes)

    def encoded(value: Any) -> Any:
        if not isinstance(value, tuple):
            return ids.get(value, Bad(f"its {name!r} is empty"))
        numbers = np.array([ids.get(text, -1) for text in value], np.int64)
        return np.isin(np.arange(len(classes or ())), numbers).astype(np.int64) if spec.separator else numbers

    doubts = [f"the label 'null' of {name!r} was taken for a class, not for a blank"] if "null" in told else []
    return {s: (field, _column(c.mapped(encoded), field)) for s, c in columns.items()}, encoding.warnings + doubts


def _typed(name: str, spec: FieldSpec, columns: dict[str, Coded]) -> _Settled:
    """Numbers where every cell is one, and otherwise text."""
    texts, lists = _texts(columns), any(map(_has_lists, columns.values()))
    parsed = None if spec.kind == "text" else cells.parse(cells.present(texts))
    if parsed is None or (lists and parsed.shape):
        odd = None if spec.kind else cells.odd_number(cells.present(texts))
        as_text = {s: c.mapped(partial(json.dumps, ensure_ascii=False)) if lists else c for s, c in columns.items()}
        found = {
            s: arrays.settled(name, spec, (Field(name, "text"), _column(c, Field(name, "text"))), False)
            for s, c in as_text.items()
        }
        return found, [f"the column {name!r} was kept as text, since {odd!r} is not a plain number"] if odd else []
    values, dtype, warnings = parsed.values, parsed.dtype, []
    if (blank := texts - values.keys()) and not parsed.shape:
        count = sum(int(column.where(blank.__contains__).sum()) for column in columns.values())
        warnings.append(f"the column {name!r} has {counted(count, 'empty cell')}, kept as NaN among floats")
        values, dtype = values | dict.fromkeys(blank, np.nan), "float64"
    field, empty = (
        Field(name, "array", dtype, (None,) if lists else parsed.shape),
        Bad(f"its {name!r} in the table is empty"),
    )

    def number(value: Any) -> Any:
        return np.array([values.get(text, 0) for text in value], dtype) if lists else values.get(value, empty)

    return {
        s: arrays.settled(name, spec, (field, _column(c.mapped(number), field)), False) for s, c in columns.items()
    }, warnings


def picked(splits: dict[str, Split], picks: Sequence[Pick]) -> tuple[dict[str, Split], list[str]]:
    """Only the fields named, and `key`."""
    by_name = {split: {field.name: (field, column) for field, column in own.entries()} for split, own in splits.items()}
    result, warnings = {split: list[Entry]() for split in splits}, []
    renamed = {pick.source: pick.name for pick in reversed(picks)}
    for pick in picks:
        found = {split: entries[pick.source] for split, entries in by_name.items() if pick.source in entries}
        if not found:
            known = list(dict.fromkeys(name for entries in by_name.values() for name in entries))
            raise DatasetError(f"--field: the source has no {pick.source!r}; it has {listed(known, 20)}.")
        settled, told = _settled(pick.name, FieldSpec(kind=pick.kind), found, False)  # type: ignore[arg-type]
        warnings += told
        for split, (field, column) in settled.items():
            result[split].append((with_role_renamed(field, renamed), column))
    for split, entries in result.items():
        if not entries:
            raise DatasetError(f"--field: the split {split!r} has none of the fields that were picked.")
        if "key" in by_name[split] and not any("key" in (pick.name, pick.source) for pick in picks):
            entries.append(by_name[split]["key"])
    return {split: Split.of(entries) for split, entries in result.items()}, warnings
