"""The `[fields.NAME]` settings and `pick`: giving each field its kind, with one class map for all splits."""

import json
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any, cast

import numpy as np

from convert.options import Pick
from convert.sources.build import arrays
from convert.sources.build.splits import Entries
from convert.sources.patterns import Expression
from convert.sources.recipe import FieldSpec, Kind, RecipeError
from convert.sources.recipe_text import nearest
from convert.sources.tables import cells
from convert.values import labels
from convert.values.columns import Bad, Coded, Column, Entry, InMemory, Selected, Split, label, read_all
from convert.values.fields import with_role_renamed
from readers.schema import Field
from readers.text import counted, listed

# One field in each split that has it, and warnings.
_Settled = tuple[dict[str, Entry], list[str]]


def settle(
    splits: dict[str, Entries], specs: Mapping[str, FieldSpec], by_default: bool
) -> tuple[dict[str, Entries], list[str]]:
    """With `by_default`, a field called image, mask or label has that kind if it can."""
    known = _names(splits)
    result, warnings = {split: dict(entries) for split, entries in splits.items()}, []
    for name in dict.fromkeys([*known, *specs]):
        spec = specs.get(name, FieldSpec())
        source = spec.source or name
        if source not in known:
            raise RecipeError(
                f"[fields.{name}]: there is no field {source!r}. The nearest are {nearest(source, known)}."
            )
        settled, told = _settled(name, spec, _across(splits, source), by_default)
        warnings += told
        for split, entries in result.items():
            if spec.source:
                entries.pop(name, None)
            if split in settled:
                entries[name] = settled[split]
            if name == "split" and source in entries and not spec.regex:
                # In a rule that name would deal out the samples, so the field came under another, and takes its place.
                entries[source] = entries.pop(name)
                result[split] = {name if own == source else own: entry for own, entry in entries.items()}
    return result, warnings


def _names(splits: dict[str, Entries]) -> list[str]:
    return list(dict.fromkeys(name for entries in splits.values() for name in entries))


def _across(splits: dict[str, Entries], name: str) -> dict[str, Entry]:
    return {split: entries[name] for split, entries in splits.items() if name in entries}


def _settled(name: str, spec: FieldSpec, found: dict[str, Entry], by_default: bool) -> _Settled:
    raw = {split: column for split, (_, column) in found.items() if by_default and isinstance(column, Coded)}
    is_text = all(field.kind == "text" for field, _ in found.values())
    if len(raw) == len(found) or (is_text and (spec.kind == "label" or spec.regex or spec.separator)):
        columns = {split: raw.get(split) or Coded.of(read_all(column)) for split, (_, column) in found.items()}
        return _from_text(name, spec, columns, raw.keys())
    if spec.regex or spec.separator:
        raise RecipeError(f"[fields.{name}]: `regex` and `separator` are for text, and this field holds none.")
    return {split: arrays.settled(name, spec, entry, by_default) for split, entry in found.items()}, []


def _from_text(name: str, spec: FieldSpec, columns: dict[str, Coded], raw: Collection[str]) -> _Settled:
    """`raw` are the splits whose text is cells of a table or names of files."""
    is_label = spec.kind == "label" or (spec.kind is None and name == "label")
    warnings: list[str] = []
    if (spec.regex or spec.separator) and any(map(_has_lists, columns.values())):
        raise RecipeError(
            f"[fields.{name}]: `regex` and `separator` cannot be used on the lists of a join with `many`."
        )
    if spec.regex:
        columns, warnings = _extracted(name, spec.regex, columns, spec.source == "key")
    elif is_label:
        columns = {split: _as_labels(name, own) if split in raw else own for split, own in columns.items()}
    if spec.separator:
        columns = {split: own.mapped(partial(_separated, spec.separator)) for split, own in columns.items()}
    encode = _labelled if _has_classes(spec, columns, is_label) else _typed
    settled, told = encode(name, spec, columns)
    return settled, warnings + told


def _as_labels(name: str, column: Coded) -> Coded:
    return column if column.named or _has_lists(column) else cells.as_labels(name, column)


def _separated(separator: str, cell: str) -> tuple[str, ...]:
    if cell[:1] + cell[-1:] == "[]":  # as Python and JSON print a list
        return tuple(filter(None, (part.strip(" '\"") for part in cell[1:-1].split(separator))))
    return tuple(filter(None, map(str.strip, cell.split(separator))))


def _has_classes(spec: FieldSpec, columns: dict[str, Coded], is_label: bool) -> bool:
    """A field that is only called label may hold measurements."""
    if spec.classes or spec.separator or spec.kind == "label":
        return True
    return is_label and not cells.is_measured(_texts(columns) or {"0"})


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
    expression = Expression(pattern, place)
    unmatched = Bad(f"--label-regex {pattern!r} does not match its name")

    def extract(text: str) -> str | Bad:
        match = expression.find(text.rpartition("/")[2] if of_paths and "/" not in pattern else text, whole=False)
        return match[1] if match and match[1] else unmatched

    found = {split: column.mapped(extract) for split, column in columns.items()}
    bare = [split for split, column in found.items() if not column.present()]
    if bare[:1] == list(found)[:1]:
        raise RecipeError(f"{place} matches none of the names in {bare[0]!r}, such as {columns[bare[0]].values[0]!r}.")
    doubtful = [split for split in bare if not split.startswith("test")]  # a test split often has no labels
    warnings = [f"{place} matches no name in {split!r}, so that split goes without" for split in doubtful]
    return {split: column for split, column in found.items() if split not in bare}, warnings


def _column(coded: Coded, field: Field) -> Column:
    """Plain numbers as one array, where no sample is bad."""
    if None in field.shape or not field.dtype or coded.where(lambda value: isinstance(value, Bad)).any():
        return Selected(InMemory(coded.values), coded.codes)
    zero = np.zeros([size or 0 for size in field.shape])
    table = np.array(
        [zero if value is None or isinstance(value, Bad) else value for value in coded.values], field.dtype
    )
    return InMemory(table[coded.codes])


def _encoding(name: str, spec: FieldSpec, columns: dict[str, Coded]) -> labels.Encoding:
    named = [value for column in columns.values() if column.named for value in column.values]
    known = {value for value in named if value and isinstance(value, str)}
    told = _texts({split: column for split, column in columns.items() if not column.named})
    if spec.classes:
        encoding = labels.encode_as(told | known, spec.classes, spec.first, f"the field {name!r}")
    elif spec.separator and not labels.integer_ids(told):
        encoding = labels.encode(told, known | told)
    else:
        encoding = labels.encode(told, known)
    if spec.first and not spec.classes:
        encoding = labels.counted_from(encoding, spec.first, f"[fields.{name}]")
    doubts = [f"the label 'null' of {name!r} was taken for a class, not for a blank"] if "null" in told else []
    return encoding._replace(warnings=encoding.warnings + doubts)


def _labelled(name: str, spec: FieldSpec, columns: dict[str, Coded]) -> _Settled:
    """A class id for each sample; a list of them; or with a `separator`, a 0 or 1 for each class."""
    ids, classes, warnings = _encoding(name, spec, columns)
    if spec.separator and not classes:
        places = {number: place for place, number in enumerate(sorted(set(ids.values())))}
        ids, classes = {text: places[number] for text, number in ids.items()}, tuple(map(str, places))
    width = len(classes or ()) if spec.separator else None
    field = label(name, classes)
    if spec.separator or any(map(_has_lists, columns.values())):
        field = Field(name, "array", "int64", (width,), classes=classes)
    empty = Bad(f"its {name!r} is empty")

    def encoded(value: Any) -> Any:
        if not isinstance(value, tuple):
            return ids.get(value, empty)
        numbers = np.array([ids.get(text, -1) for text in value], np.int64)
        return numbers if width is None else np.isin(np.arange(width), numbers).astype(np.int64)

    return {split: (field, _column(own.mapped(encoded), field)) for split, own in columns.items()}, warnings


def _typed(name: str, spec: FieldSpec, columns: dict[str, Coded]) -> _Settled:
    """Numbers where every cell is one, and otherwise text."""
    texts, lists = _texts(columns), any(map(_has_lists, columns.values()))
    parsed = None if spec.kind == "text" else cells.parse(cells.present(texts))
    if parsed is None or (lists and parsed.shape):
        odd = None if spec.kind else cells.odd_number(cells.present(texts))
        warnings = [f"the column {name!r} was kept as text, since {odd!r} is not a plain number"] if odd else []
        as_text = partial(json.dumps, ensure_ascii=False) if lists else str
        return _converted(Field(name, "text"), spec, columns, as_text), warnings
    values, dtype, warnings = parsed.values, parsed.dtype, []
    if (blank := texts - values.keys()) and not parsed.shape:
        count = sum(int(column.where(blank.__contains__).sum()) for column in columns.values())
        warnings.append(f"the column {name!r} has {counted(count, 'empty cell')}, kept as NaN among floats")
        values, dtype = values | dict.fromkeys(blank, np.nan), "float64"
    empty = Bad(f"its {name!r} in the table is empty")

    def number(value: Any) -> Any:
        return np.array([values.get(text, 0) for text in value], dtype) if lists else values.get(value, empty)

    return _converted(Field(name, "array", dtype, (None,) if lists else parsed.shape), spec, columns, number), warnings


def _converted(
    field: Field, spec: FieldSpec, columns: dict[str, Coded], convert: Callable[[Any], Any]
) -> dict[str, Entry]:
    entries = {split: (field, _column(column.mapped(convert), field)) for split, column in columns.items()}
    return {split: arrays.settled(field.name, spec, entry, by_default=False) for split, entry in entries.items()}


def picked(splits: dict[str, Split], picks: Sequence[Pick], place: str) -> tuple[dict[str, Split], list[str]]:
    """Only the fields named, and `key`. `place` is where the user named them."""
    by_name = {split: own.by_name() for split, own in splits.items()}
    result, warnings = {split: list[Entry]() for split in splits}, []
    renamed = {pick.source: pick.name for pick in reversed(picks)}
    for pick in picks:
        if not (found := _across(by_name, pick.source)):
            raise RecipeError(f"{place}: the source has no {pick.source!r}; it has {listed(_names(by_name), 20)}.")
        settled, told = _settled(pick.name, FieldSpec(kind=cast(Kind | None, pick.kind)), found, by_default=False)
        warnings += told
        for split, (field, column) in settled.items():
            result[split].append((with_role_renamed(field, renamed), column))
    keeps_key = all("key" not in (pick.name, pick.source) for pick in picks)
    for split, entries in result.items():
        if not entries:
            raise RecipeError(f"{place}: the split {split!r} has none of the fields that were picked.")
        if keeps_key and "key" in by_name[split]:
            entries.append(by_name[split]["key"])
    return {split: Split.of(entries) for split, entries in result.items()}, warnings
