"""What every source goes through once it is built: one source from several, one class map, one order of fields."""

from dataclasses import replace
from functools import partial

from convert.values import labels, words
from convert.values.columns import Converted, Entry, Source, Split
from convert.values.conversions import each
from readers.errors import DatasetError
from readers.schema import Values
from readers.text import listed


def combined(sources: dict[str, Source]) -> Source:
    """One source from several that were each named as a split."""
    splits = {}
    for name, source in sources.items():
        if len(source.splits) > 1 and name not in source.splits:
            raise DatasetError(
                f"the source for {name!r} has the splits {listed(list(source.splits))}. Name one of them."
            )
        splits[name] = source.splits.get(name) or next(iter(source.splits.values()))
    said = {
        what: [f"{name}: {text}" for name, source in sources.items() for text in getattr(source, what)]
        for what in ("notes", "warnings", "unused", "failures")
    }
    return Source(
        _without_own_names(splits),
        attributes={name: value for source in sources.values() for name, value in source.attributes.items()},
        linked={path for source in sources.values() for path in source.linked},
        kind=" and ".join(dict.fromkeys(source.kind for source in sources.values())),
        why="; ".join(f"{name}: {source.why}" for name, source in sources.items()),
        **said,  # type: ignore[arg-type]
    )


def _without_own_names(splits: dict[str, Split]) -> dict[str, Split]:
    """Where each split's classes all carry its name, `trainA` and `testA` are one class."""
    named = [(name, field.classes) for name, split in splits.items() for field in split.fields if field.classes]
    own = all(words.split_in(text) == name and words.without_split(text) for name, classes in named for text in classes)
    if not own or len(dict(named)) < 2:
        return splits
    return {
        name: Split.of(
            (replace(f, classes=f.classes and tuple(map(words.without_split, f.classes))), c)
            for f, c in split.entries()
        )
        for name, split in splits.items()
    }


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
    for field in (field for split in splits.values() for field in split.fields if field.kind == "label"):
        maps.setdefault(field.name, set()).add(field.classes)
    return {
        name: Split.of(
            sorted(
                (_sharing(_placed(entry, split), maps.get(entry[0].name, set())) for entry in split.entries()),
                key=_rank,
            )
        )
        for name, split in splits.items()
    }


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


def _renumbered(ids: list[int], values: Values) -> Values:
    return each(lambda value: ids[value] if 0 <= value < len(ids) else value, values)


def _sharing(entry: Entry, maps: set[tuple[str, ...] | None]) -> Entry:
    """A label with the one class map of all splits, renumbered where they came with different `maps`."""
    field, column = entry
    if field.kind != "label" or len(maps) == 1:
        return entry
    named = [classes for classes in maps if classes is not None]
    names = {name for classes in named for name in classes}
    # Beside a split of plain numbers, classes that are named by numbers mean those numbers.
    ids = labels.integer_ids(names) if None in maps else None
    if None in maps and not ids and len(named) > 1:
        raise DatasetError(f"the splits name the classes of {field.name!r} differently, and one has only numbers.")
    classes = named[0] if len(named) == 1 else tuple(sorted(names))
    numbers = ids or {name: number for number, name in enumerate(classes)}
    if field.classes is not None:
        column = Converted(column, partial(_renumbered, [numbers[name] for name in field.classes]))
    return replace(field, classes=None if ids else classes), column
