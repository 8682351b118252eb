"""Joining converted datasets to each other, or to one other source."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from convert.options import Options
from convert.sources import agreement
from convert.sources.files.listing import expand
from convert.values.classes import classes_of, extended, with_classes
from convert.values.columns import KEY, Concatenated, Entry, Numbered, Source, Split, read_all
from convert.values.names import leaf, suffix
from readers import manifest
from readers.errors import DatasetError, MissingError
from readers.schema import Field
from readers.storage.store import read_blocks, size_of
from readers.storage.urls import is_url
from readers.text import counted, listed

# Among more locations than this, those with an extension are taken for files without a look.
_FEW = 64


class Named(NamedTuple):
    name: str
    source: Source


class Members(NamedTuple):
    """The datasets that were named `before` and `after` the `main` source: what is no dataset, or else the first."""

    before: list[str]
    main: list[str]
    after: list[str]


def is_dataset(location: str) -> bool:
    path = f"{location}/{manifest.NAME}"
    if not (os.path.isfile(path) or (is_url(path) and "?" not in path)):
        return False
    try:
        return manifest.is_ours(b"".join(read_blocks(path, 0, min(size_of(path), 64))))
    except MissingError:
        return False


def members_of(patterns: list[str]) -> Members:
    locations = [location for pattern in patterns for location in expand([pattern])]
    suspects = [own for own in locations if len(locations) <= _FEW or not suffix(own)] if locations[1:] else []
    datasets = set(filter(is_dataset, suspects))
    if not datasets:
        return Members([], patterns, [])
    main = [location for location in locations if location not in datasets]
    first = locations.index(main[0]) if main else 0
    after = [location for location in locations[first + 1 :] if location in datasets]
    return Members(locations[:first], main or locations[:1], after)


def merged(members: Sequence[Named], options: Options) -> Source:
    """Splits are joined by name. The first source's classes keep their ids, and those that it lacks follow."""
    classes: dict[str, tuple[str, ...]] = {}
    for member in members:
        for name, own in classes_of(member.source.splits).items():
            classes[name] = extended(classes.get(name, ()), own)
    _expect_named_alike(members)
    members = [Named(name, with_classes(source, classes)) for name, source in members]
    members = [Named(name, _as_asked(source, options)) for name, source in members]
    whole = Source({}, kind="merged", why="; ".join(f"{name}: {source.why}" for name, source in members))
    for name in dict.fromkeys(name for member in members for name in member.source.splits):
        having = [(own.name, own.source.splits[name]) for own in members if name in own.source.splits]
        whole.splits[name] = _joined(name, having, bool(options.size))
    _expect_alike(members)
    for name, source in reversed(members):
        whole.attributes |= source.attributes
        whole.unused_count += source.unused_count
        whole.notes[:0] = [f"{name}: {text}" for text in source.notes]
        whole.warnings[:0] = [f"{name}: {text}" for text in source.warnings]
        whole.unused[:0] = source.unused
    return replace(
        whole,
        unpicked=whole.splits,
        warnings=whole.warnings + _repeated_keys(members) + _lost_attributes(members, whole),
    )


def _expect_named_alike(members: Sequence[Named]) -> None:
    """Ids are matched by name, so each must have one, and only one."""
    fields = [(name, field) for name, own in members for split in own.splits.values() for field in split.fields]
    for name, field in fields:
        others = {
            other: own.classes for other, own in fields if own.name == field.name and own.classes != field.classes
        }
        if others and not field.classes:
            raise DatasetError(
                f"{field.name!r} has class names in {next(iter(others))} and only numbers in {name}, so its ids cannot "
                "be matched. Name them with --classes."
            )
        if others and (twice := [text for text, count in Counter(field.classes).items() if count > 1]):
            raise DatasetError(f"{name}: has several classes called {listed(twice)}, which cannot be matched by name.")


def _expect_alike(members: Sequence[Named]) -> None:
    owned = [(name, source.splits) for name, source in members]
    agreement.expect_alike_across_splits(owned)
    if lost := next(agreement.lost_modes(owned), None):
        raise DatasetError(f"{lost}.")


def _as_asked(source: Source, options: Options) -> Source:
    """--mode overrules a dataset's own mode, and --no-exif holds for the files that are not in a dataset yet."""

    def asked(field: Field) -> Field:
        if field.encoding and not field.mode:
            return replace(field, exif=field.exif and options.exif)
        return agreement.unseen(field) if field.encoding and field.kind == "image" and options.mode else field

    splits = {name: replace(split, fields=tuple(map(asked, split.fields))) for name, split in source.splits.items()}
    return replace(source, splits=splits)


def _joined(name: str, parts: list[tuple[str, Split]], is_resized: bool) -> Split:
    if any(split.column("key") is not None for _, split in parts):
        parts = [(owner, _with_keys(owner, name, split)) for owner, split in parts]
    (first_owner, first), entries = parts[0], list[Entry]()
    for owner, split in parts:
        if split.by_name().keys() != first.by_name().keys():
            raise DatasetError(
                f"{name!r} has the fields {listed(list(first.by_name()), 20)} in {first_owner}, and "
                f"{listed(list(split.by_name()), 20)} in {owner}. Pick the same ones in each with --field."
            )
    for field in first.fields:
        covering = field
        for owner, split in parts:
            other = split.by_name()[field.name][0]
            if remedy := agreement.disagreement(covering, other, is_resized):
                raise DatasetError(
                    f"{field.name!r} of {name!r} is {agreement.told(covering)} in {first_owner}, and "
                    f"{agreement.told(other)} in {owner}. {remedy}."
                )
            covering = agreement.covering(covering, other)
        entries.append((covering, Concatenated([split.by_name()[field.name][1] for _, split in parts])))
    return Split.of(entries)


def _with_keys(owner: str, name: str, split: Split) -> Split:
    if split.column("key") is not None:
        return split
    return Split.of([*split.entries(), (KEY, Numbered(f"{leaf(owner)}/{name}:", len(split)))])


def _repeated_keys(members: Sequence[Named]) -> list[str]:
    seen: set[str] = set()
    repeated: list[str] = []
    for _, source in members:
        columns = [column for split in source.splits.values() if (column := split.column("key")) is not None]
        keys = {key for column in columns for key in read_all(column) if isinstance(key, str)}
        repeated += sorted(keys & seen)
        seen |= keys
    if not repeated:
        return []
    return [f"the sources share {counted(len(repeated), 'key')}, such as {repeated[0]!r}; all their samples are kept"]


def _lost_attributes(members: Sequence[Named], whole: Source) -> list[str]:
    lost = {name for _, own in members for name, value in own.attributes.items() if value != whole.attributes[name]}
    return [f"the sources differ in the attributes {listed(sorted(lost))}; the first value is kept"] if lost else []
