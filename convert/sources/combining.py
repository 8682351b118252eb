"""What every source goes through once it is built: one source from several, one class map, one order of fields."""

from dataclasses import replace
from functools import partial

import numpy as np

from convert.values import labels, words
from convert.values.classes import looked_up
from convert.values.columns import Converted, Entry, Source, Split
from readers.errors import DatasetError
from readers.schema import Field
from readers.text import listed


def combined(sources: dict[str, Source]) -> Source:
    """One source from several that were each named as a split."""
    whole = Source({}, kind=" and ".join(dict.fromkeys(source.kind for source in sources.values())))
    whole.why = "; ".join(f"{name}: {source.why}" for name, source in sources.items())
    for name, source in sources.items():
        if len(source.splits) > 1 and name not in source.splits:
            raise DatasetError(
                f"the source for {name!r} has the splits {listed(list(source.splits))}. Name one of them."
            )
        whole.splits[name] = source.splits[name] if name in source.splits else next(iter(source.splits.values()))
        for told in ("notes", "warnings", "unused", "failures"):
            getattr(whole, told).extend(f"{name}: {text}" for text in getattr(source, told))
        whole.attributes |= source.attributes
        whole.linked |= source.linked
        whole.unused_count += source.unused_count
    return replace(whole, splits=_without_own_names(whole.splits))


def _without_own_names(splits: dict[str, Split]) -> dict[str, Split]:
    """Where each split's classes all carry its name, `trainA` and `testA` are one class."""
    named = [(name, field.classes) for name, split in splits.items() for field in split.fields if field.classes]
    own = all(words.split_in(text) == name and words.without_split(text) for name, classes in named for text in classes)
    if not own or len(dict(named)) < 2:
        return splits
    return {name: replace(split, fields=tuple(map(_without_split, split.fields))) for name, split in splits.items()}


def _without_split(field: Field) -> Field:
    return replace(field, classes=tuple(map(words.without_split, field.classes))) if field.classes else field


def without_empty_splits(source: Source) -> Source:
    empty = [name for name, split in source.splits.items() if not len(split)]
    if len(empty) == len(source.splits):
        raise DatasetError("the source has no samples.")
    warnings = [f"the split {name!r} has no samples, and was left out" for name in empty]
    return replace(
        source, splits={n: s for n, s in source.splits.items() if len(s)}, warnings=source.warnings + warnings
    )


def arranged(splits: dict[str, Split]) -> dict[str, Split]:
    maps: dict[str, set[tuple[str, ...] | None]] = {}
    for split in splits.values():
        for field in filter(_has_class_ids, split.fields):
            maps.setdefault(field.name, set()).add(field.classes)
    found = {}
    for name, split in splits.items():
        entries = [_placed(entry, split) for entry in split.entries()]
        entries = [_sharing(entry, maps[entry[0].name]) if _has_class_ids(entry[0]) else entry for entry in entries]
        found[name] = Split.of(sorted(entries, key=_rank))
    for split in splits.values():
        _expect_one_meaning(split, next(iter(splits.values())))
    return found


def _has_class_ids(field: Field) -> bool:
    """A label, or a list of them."""
    return field.kind == "label" or (field.classes is not None and field.shape == (None,))


def _expect_one_meaning(split: Split, first: Split) -> None:
    """A field with a place for each class cannot be renumbered."""
    theirs = {field.name: field.classes for field in first.fields}
    for field in split.fields:
        if field.classes and not _has_class_ids(field) and (theirs.get(field.name) or field.classes) != field.classes:
            raise DatasetError(f"the splits have different classes in {field.name!r}. State its `classes` in a recipe.")


def _rank(entry: Entry) -> int:
    """Data first, then targets, then the key."""
    field = entry[0]
    target = field.kind in ("label", "mask") or (field.kind != "image" and words.is_label(field.name))
    return 2 if field.name == "key" else int(target)


def _placed(entry: Entry, split: Split) -> Entry:
    """Boxes belong to the first picture, unless they say otherwise."""
    field, column = entry
    if field.role and field.role.type == "boxes" and not field.role.picture:
        picture = next((other.name for other in split.fields if other.kind == "image"), None)
        return replace(field, role=replace(field.role, picture=picture)), column
    return entry


def _sharing(entry: Entry, maps: set[tuple[str, ...] | None]) -> Entry:
    """A label with the one class map of all splits, renumbered where they came with different `maps`."""
    field, column = entry
    if len(maps) == 1:
        return entry
    named = [classes for classes in maps if classes is not None]
    names = set[str]().union(*named)
    # Beside a split of plain numbers, classes that are named by numbers mean those numbers.
    ids = labels.integer_ids(names) if None in maps else None
    if None in maps and not ids and len(named) > 1:
        raise DatasetError(f"the splits name the classes of {field.name!r} differently, and one has only numbers.")
    classes = named[0] if len(named) == 1 else tuple(sorted(names))
    numbers = ids or {name: number for number, name in enumerate(classes)}
    if field.classes is not None:
        places = np.array([numbers[name] for name in field.classes], np.int64)
        column = Converted(column, partial(looked_up, np.arange(len(places)), places))
    return replace(field, classes=None if ids else classes), column
