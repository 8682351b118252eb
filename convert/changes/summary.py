"""Paired samples and their fields, told as changes."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from convert.changes.pairing import Aspect, Side
from convert.changes.parts import Part
from convert.reports import MOST_LISTED, Change, Changes
from convert.values.columns import Split
from readers.schema import Array, Field, Indices, label_field
from readers.text import counted, listed

_AT_ONCE = 1 << 18


class _Named(NamedTuple):
    split: str
    number: int
    key: str | None
    label: str | None


def summarise(old: Side, new: Side, partners: Array) -> Changes:
    """`partners` are as `pairing.pair` gives them."""
    removed = np.ones(len(old) + 1, bool)
    removed[partners] = False
    relabelled, moved = _differing(old, new, partners, Aspect.LABELS), _moved(old, new, partners)
    marks = {
        "added": partners < 0,
        "removed": removed[:-1],
        "changed": _differing(old, new, partners, Aspect.CONTENT),
        "relabelled": relabelled,
        "moved": moved,
        # A key often holds the class or the split.
        "renamed": _differing(old, new, partners, Aspect.KEY) & ~relabelled & ~moved,
    }
    samples = [change for kind, marked in marks.items() for change in _listed(kind, marked, old, new, partners)]
    kept = partners[(partners >= 0) & ~moved]
    return Changes(
        counts={kind: int(np.count_nonzero(marked)) for kind, marked in marks.items()},
        samples=samples,
        classes=list(dict.fromkeys(_class_changes(old.parts, new.parts))),
        schema=list(_schema_changes(old.parts, new.parts)),
        reordered=_is_reordered(old, kept),
    )


def _pieces(count: int) -> Iterator[slice]:
    return (slice(first, min(first + _AT_ONCE, count)) for first in range(0, count, _AT_ONCE))


def _differing(old: Side, new: Side, partners: Array, aspect: Aspect) -> Array:
    ours, theirs, differs = old.hashes(aspect), new.hashes(aspect), partners >= 0
    for piece in _pieces(len(new)):
        differs[piece] &= ours[partners[piece]] != theirs[piece]
    return differs


def _moved(old: Side, new: Side, partners: Array) -> Array:
    spans = {part.name: old.starts[at : at + 2] for at, part in enumerate(old.parts)}
    moved = partners >= 0
    for at, part in enumerate(new.parts):
        own, (first, end) = slice(*new.starts[at : at + 2]), spans.get(part.name, (0, 0))
        moved[own] &= (partners[own] < first) | (partners[own] >= end)
    return moved


def _is_reordered(old: Side, kept: Array) -> bool:
    """The order of the splits themselves does not count."""
    for piece in _pieces(len(kept) - 1):
        run = kept[piece.start : piece.stop + 1]
        if np.any((np.diff(run) < 0) & (np.diff(old.starts.searchsorted(run, side="right")) == 0)):
            return True
    return False


def _first_marked(marked: Array) -> Indices:
    found: list[int] = []
    for piece in _pieces(len(marked)):
        found += (np.flatnonzero(marked[piece])[: MOST_LISTED - len(found)] + piece.start).tolist()
    return np.array(found, np.int64)


def _listed(kind: str, marked: Array, old: Side, new: Side, partners: Array) -> list[Change]:
    indices = _first_marked(marked)
    named = _names(old if kind == "removed" else new, indices)
    told = {"relabelled": "label", "moved": "split", "renamed": "key"}.get(kind)
    if told is None:
        return [Change(kind, own.split, own.number, own.key) for own in named]
    pairs = zip(_names(old, partners[indices].astype(np.int64)), named, strict=True)
    return [Change(kind, now.split, now.number, now.key, getattr(was, told), getattr(now, told)) for was, now in pairs]


def _names(side: Side, indices: Indices) -> list[_Named]:
    found: dict[int, _Named] = {}
    owners = side.starts.searchsorted(indices, side="right") - 1
    for owner in np.unique(owners).tolist():
        part, own = side.parts[owner], indices[owners == owner]
        numbers = own - side.starts[owner]
        key = next((field for field in part.fields if (field.name, field.kind) == ("key", "text")), None)
        keys, labels = (_texts(part.samples, field, numbers) for field in (key, label_field(part.fields)))
        for index, number, text, label in zip(own.tolist(), numbers.tolist(), keys, labels, strict=True):
            found[index] = _Named(part.name, number, text, label)
    return [found[index] for index in indices.tolist()]


def _texts(samples: Split, field: Field | None, indices: Indices) -> Sequence[str | None]:
    if field is None:
        return [None] * len(indices)
    values = samples.by_name()[field.name][1].read(indices)
    if field.kind == "text":
        return [value.decode(errors="replace") for value in values]
    names = dict(enumerate(field.classes or ()))
    return [names.get(number, str(number)) for number in map(int, values)]


def _shared_fields(old: Sequence[Part], new: Sequence[Part]) -> Iterator[tuple[str, Field | None, Field | None]]:
    """Each field of the splits that both sides have, as it was and as it is."""
    for before in old:
        for after in (part for part in new if part.name == before.name):
            was, now = ({field.name: field for field in part.fields} for part in (before, after))
            yield from ((before.name, was.get(name), now.get(name)) for name in was | now)


def _class_changes(old: Sequence[Part], new: Sequence[Part]) -> Iterator[str]:
    for _, was, now in _shared_fields(old, new):
        if was and now and was.classes != now.classes:
            for what, names in _class_differences(was, now).items():
                if names:
                    yield f"{now.name!r}: {counted(len(names), 'class', 'classes')} {what}: {listed(names, 10)}"


def _class_differences(was: Field, now: Field) -> dict[str, list[str]]:
    before, after = ({name: at for at, name in enumerate(field.classes or ())} for field in (was, now))
    return {
        "added": [name for name in after if name not in before],
        "removed": [name for name in before if name not in after],
        "with another id": [name for name in after if before.get(name, after[name]) != after[name]],
    }


def _schema_changes(old: Sequence[Part], new: Sequence[Part]) -> Iterator[str]:
    before, after = [part.name for part in old], [part.name for part in new]
    yield from (f"the split {name!r} was added" for name in after if name not in before)
    yield from (f"the split {name!r} was removed" for name in before if name not in after)
    splits: dict[str, list[str]] = {}
    for split, was, now in _shared_fields(old, new):
        if was and now:
            if _meaning(was) != _meaning(now):
                splits.setdefault(f"{now.name!r} was {_meaning(was)}, and is {_meaning(now)}", []).append(split)
        elif only := was or now:
            splits.setdefault(f"{only.name!r} was {'removed' if was else 'added'}", []).append(split)
    yield from (f"in {listed(names)}, the field {text}" for text, names in splits.items())


def _meaning(field: Field) -> str:
    """All that decides what its values are read as, but for class names."""
    words = [field.describe()]
    if field.encoding and not field.exif:
        words.append("not turned upright")
    if field.role and field.role.type == "boxes":
        words.append(f"as {field.role.format} boxes in {field.role.unit}")
    return " ".join(words)
