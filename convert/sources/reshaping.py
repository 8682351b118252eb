"""The input flags that apply to any source: SPLIT=PATH, --field, --channels-first, --label-regex and --split."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from convert.options import Options, Pick
from convert.sources.carving import carve
from convert.sources.files.spool import spool_column
from convert.values import labels
from convert.values import words as naming
from convert.values.columns import Bad, Converted, Entry, Source, Split, image_files, label
from convert.values.conversions import as_text, each
from readers.errors import DatasetError
from readers.schema import PICTURE_KINDS, Field, Values, is_picture_shape
from readers.text import listed


def combine(sources: dict[str, Source]) -> Source:
    """One source from several that were each named as a split."""
    combined = Source({})
    for name, source in sources.items():
        if len(source.splits) > 1 and name not in source.splits:
            raise DatasetError(
                f"the source for {name!r} has the splits {listed(list(source.splits))}. Name one of them."
            )
        combined.splits[name] = source.splits.get(name) or next(iter(source.splits.values()))
        combined.notes += [f"{name}: {note}" for note in source.notes]
        combined.warnings += [f"{name}: {warning}" for warning in source.warnings]
        combined.attributes |= source.attributes
        combined.linked |= source.linked
    _unsplit_classes(combined.splits)
    combined.kind = " and ".join(dict.fromkeys(source.kind for source in sources.values()))
    combined.why = "; ".join(f"{name}: {source.why}" for name, source in sources.items())
    return combined


def _unsplit_classes(splits: dict[str, Split]) -> None:
    """Where each split's classes all carry its name, `trainA` and `testA` are one class."""
    named = [(name, field.classes) for name, split in splits.items() for field in split.fields if field.classes]
    own = all(
        naming.split_in(text) == name and naming.without_split(text) for name, classes in named for text in classes
    )
    for name in list(splits) if own and len(dict(named)) > 1 else ():
        splits[name] = Split.of(
            (replace(field, classes=field.classes and tuple(map(naming.without_split, field.classes))), column)
            for field, column in splits[name].entries()
        )


def reshape(source: Source, options: Options, scratch: str) -> Source:
    for name in [name for name, split in source.splits.items() if not len(split)]:
        source.warnings.append(f"the split {name!r} has no samples, and was left out")
        del source.splits[name]
    if not source.splits:
        raise DatasetError("the source has no samples.")
    unpicked, splits = source.splits, {name: split.entries() for name, split in source.splits.items()}
    if options.channels_first:
        splits = _channels_last(splits)
    if options.picks:
        splits = _picked(splits, options.picks, source.warnings)
    if options.label_regex:
        splits = _labelled(splits, options.label_regex, source.warnings)
    _share_classes(splits)
    source.splits = {name: Split.of(sorted(entries, key=_rank)) for name, entries in splits.items()}
    if options.fractions:
        source.splits = carve(source.splits, unpicked, options, source.notes)
    if options.shuffle is not None:
        source.splits = {
            name: Split.of((f, spool_column(c, f, scratch) if c.sequential else c) for f, c in split.entries())
            for name, split in source.splits.items()
        }
    return source


def _rank(entry: Entry) -> int:
    """Data first, then targets, then the key."""
    field = entry[0]
    target = field.kind in ("label", "mask") or (field.kind != "image" and naming.is_label(field.name))
    return 2 if field.name == "key" else int(target)


def _transposed(values: Values) -> Values:
    return (
        each(lambda value: np.moveaxis(value, 0, 2), values) if isinstance(values, list) else np.moveaxis(values, 1, 3)
    )


def _channels_last(splits: dict[str, list[Entry]]) -> dict[str, list[Entry]]:
    def applies(field: Field) -> bool:
        if field.kind == "image" and not is_picture_shape((*field.shape[1:], *field.shape[:1])):
            return False  # its channels are last already
        return len(field.shape) == 3 and not field.encoding and (field.kind != "mask" or field.shape[0] == 1)

    def moved(field: Field) -> Field:
        shape = (*field.shape[1:], field.shape[0])
        is_image = (
            field.kind != "mask" and is_picture_shape(shape) and (field.dtype == "uint8" or field.kind == "image")
        )
        return replace(field, shape=shape, kind="image" if is_image else "mask" if field.kind == "mask" else "array")

    if not any(applies(field) for entries in splits.values() for field, _ in entries):
        raise DatasetError("--channels-first needs a field of channels x height x width, and there is none.")
    return {
        name: [(moved(f), Converted(c, _transposed)) if applies(f) else (f, c) for f, c in entries]
        for name, entries in splits.items()
    }


def _picked(splits: dict[str, list[Entry]], picks: list[Pick], warnings: list[str]) -> dict[str, list[Entry]]:
    by_name = {name: {field.name: (field, column) for field, column in entries} for name, entries in splits.items()}
    result: dict[str, list[Entry]] = {name: [] for name in splits}
    for pick in picks:
        found = {name: entries[pick.source] for name, entries in by_name.items() if pick.source in entries}
        if not found:
            known = list(dict.fromkeys(name for entries in by_name.values() for name in entries))
            raise DatasetError(f"--field: the source has no {pick.source!r}; it has {listed(known, 20)}.")
        if pick.kind == "label" and any(field.kind == "text" for field, _ in found.values()):
            found = labels.encode({name: labels.read_all(column) for name, (_, column) in found.items()}, warnings)
        for name, entry in found.items():
            field, column = entry if pick.kind in (None, entry[0].kind) else _retyped(entry, str(pick.kind))
            result[name].append((replace(field, name=pick.name), column))
    for name, entries in result.items():
        if not entries:
            raise DatasetError(f"--field: the split {name!r} has none of the fields that were picked.")
        if "key" in by_name[name] and not any("key" in (pick.name, pick.source) for pick in picks):
            entries.append(by_name[name]["key"])
    return result


def _as_label(value: Any) -> Any:
    number = np.asarray(value).reshape(()).item()
    whole = isinstance(number, int) or (isinstance(number, float) and number.is_integer())
    return int(number) if whole and abs(number) < 1 << 63 else Bad(f"the label {number} is not a whole number")


def _as_bytes(value: Any) -> bytes:
    return value.encode(errors="surrogateescape") if isinstance(value, str) else bytes(value)


def _retyped(entry: Entry, kind: str) -> Entry:
    field, column = entry
    numeric = field.dtype is not None and not field.encoding
    holds_bytes = (
        field.kind in ("bytes", "text") or field.encoding or (field.dtype == "uint8" and len(field.shape) == 1)
    )
    if kind == "label" and numeric and all(size == 1 for size in field.shape):
        return label(field.name), Converted(column, partial(each, _as_label))
    if numeric and (kind == "array" or (kind == "image" and is_picture_shape(field.shape))):
        return replace(field, kind=kind), column
    if numeric and kind == "mask" and len(field.shape) > 1:
        return replace(field, kind=kind), column
    if holds_bytes and kind in (*PICTURE_KINDS, "bytes", "text"):
        as_bytes = column if field.kind == "bytes" or field.encoding else Converted(column, partial(each, _as_bytes))
        if kind == "text":
            return Field(field.name, kind), Converted(as_bytes, partial(each, as_text))
        return (Field(field.name, kind) if kind == "bytes" else image_files(field.name, kind)), as_bytes
    hint = " If its channels come first, pass --channels-first." if kind == "image" and len(field.shape) == 3 else ""
    raise DatasetError(f"--field: {field.name!r} is {field.describe()}, which cannot be read as {kind}.{hint}")


def _labelled(splits: dict[str, list[Entry]], pattern: str, warnings: list[str]) -> dict[str, list[Entry]]:
    found = {}
    for name, entries in splits.items():
        keys = next((column for field, column in entries if field.name == "key" and field.kind == "text"), None)
        if keys is None:
            raise DatasetError("--label-regex needs file names or keys, and this source has none.")
        names = labels.read_all(keys)
        values = labels.from_pattern(pattern, names)
        if not all(isinstance(value, Bad) for value in values):
            found[name] = values
        elif name == next(iter(splits)):
            raise DatasetError(
                f"--label-regex {pattern!r} matches none of the names in {name!r}, such as {names[0]!r}."
            )
        else:
            warnings.append(f"--label-regex matches no name in {name!r}, so that split has no label")
    encoded = labels.encode(found, warnings)
    return {
        name: [entry for entry in entries if entry[0].name != "label"] + ([encoded[name]] if name in encoded else [])
        for name, entries in splits.items()
    }


def _renumbered(ids: list[int], values: Values) -> Values:
    return each(lambda value: ids[value] if 0 <= value < len(ids) else value, values)


def _share_classes(splits: dict[str, list[Entry]]) -> None:
    """Give each label one class map in every split, renumbering where the splits came with different ones."""
    found: dict[str, list[Field]] = {}
    for field in (field for entries in splits.values() for field, _ in entries if field.kind == "label"):
        found.setdefault(field.name, []).append(field)
    for entries in splits.values():
        for position, (field, column) in enumerate(entries):
            maps = {other.classes for other in found.get(field.name, ())}
            if field.kind != "label" or len(maps) == 1:
                continue
            named = [classes for classes in maps if classes is not None]
            names = {name for classes in named for name in classes}
            # Beside a split of plain numbers, classes that are named by numbers mean those numbers.
            ids = labels.integer_ids(names) if None in maps else None
            classes = None if ids else named[0] if len(named) == 1 else tuple(sorted(names))
            if None in maps and not ids and len(named) > 1:
                raise DatasetError(
                    f"the splits name the classes of {field.name!r} differently, and one has only numbers."
                )
            ids = ids or {name: number for number, name in enumerate(classes or ())}
            if field.classes is not None:
                column = Converted(column, partial(_renumbered, [ids[name] for name in field.classes]))
            entries[position] = replace(field, classes=classes), column
