"""What a dataset must become to equal its source: each sample's split and place, and how that differs from now."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from convert.changes.pairing import Side, pair
from convert.changes.parts import Part, stored_part
from convert.changes.placing import KnownSides, place
from convert.changes.summary import summarise
from convert.changes.survey import Lineage, Setting, Surveyed, digested_alike, survey
from convert.changes.versions import stored_versions
from convert.reports import Changes
from convert.shards.plan import source_positions
from convert.sources.carving import groups_of, parent_of
from convert.values.classes import classes_of, with_more_classes
from convert.values.columns import Selected, Source, Split
from convert.values.fields import widen_all
from readers.errors import DatasetError
from readers.manifest import Manifest
from readers.schema import Array, Field, Indices
from readers.storage.store import Store


@dataclass(frozen=True)
class Revised:
    """One split as it will be: the samples at `chosen` among those that were surveyed in the source's split `origin`.

    `before[n]` is the index that sample `n` has now in this split, or -1. Those that have one come first, in order.
    """

    name: str
    origin: str
    surveyed: Surveyed
    chosen: Indices
    fields: tuple[Field, ...]
    before: Indices

    @cached_property
    def digests(self) -> Array:
        return self.surveyed.digests[self.chosen]

    @cached_property
    def part(self) -> Part:
        places = self.surveyed.places[self.chosen]
        columns = tuple(Selected(column, places) for column in self.surveyed.values.columns)
        return Part(self.name, Split(self.fields, columns), lambda: [self.digests])


@dataclass(frozen=True)
class Revision:
    """`stored` are the splits as they are now, by name, and `surveyed` the source's."""

    stored: dict[str, Part]
    surveyed: dict[str, Surveyed]
    splits: list[Revised]
    modes: dict[str, str]
    memory: KnownSides
    changes: Changes


def known_classes(manifest: Manifest) -> dict[str, list[str]]:
    """The class names of the source's fields, in the order of the ids that they were given."""
    found = {field.name: list(field.classes) for split in manifest.splits for field in split.fields if field.classes}
    return dict(manifest.source.get("classes", found))


def revise(store: Store, source: Source, setting: Setting, trusts_versions: bool = True) -> Revision:
    """`source` is not carved, and its labels have the dataset's ids."""
    options = setting.options
    stored = {split.name: _in_memory(stored_part(store, split)) for split in store.manifest.splits}
    versions = stored_versions(store) if trusts_versions else {}
    parent = parent_of(source, options) if options.fractions else None
    grown = _Grown(known_classes(store.manifest), classes_of(source.splits), options.map is not None)
    lineages = {}
    for name, samples in source.splits.items():
        members = (name, *options.fractions) if name == parent else (name,)
        lineages[name] = _lineage(samples, [stored[own] for own in members if own in stored], versions, grown)
    surveyed, modes = survey(lineages, store.manifest.source.get("modes", {}), setting)

    memory, splits = KnownSides.of(store), []
    for name, found in surveyed.items():
        whole = Revised(name, name, found, np.arange(len(found.positions)), found.fields, np.empty(0, np.int64))
        shares = {name: whole.chosen}
        if name == parent and len(found.positions):
            groups = groups_of(source, name, options.group_by)[found.positions] if options.group_by else None
            shares, memory = place(lineages[name].stored, whole.part, groups, options, memory)
        splits += _shared_out(whole, shares)

    splits, partners = _in_stored_order(splits, list(stored.values()), options.shuffle)
    splits = [replace(split, fields=_fields(split, stored.get(split.name), grown)) for split in splits]
    changes = summarise(*_sides(list(stored.values()), splits), partners)
    return Revision(stored, surveyed, splits, modes, memory, changes)


def _lineage(samples: Split, stored: list[Part], versions: dict[str, Array], grown: "_Grown") -> Lineage:
    known = [versions.get(part.name, np.zeros(len(part.samples), np.uint64)) for part in stored]
    fields = _covering([grown.fields(part.fields) for part in stored])
    return Lineage(samples, stored, np.concatenate([np.empty(0, np.uint64), *known]), fields)


def _shared_out(whole: Revised, shares: dict[str, Array]) -> list[Revised]:
    return [replace(whole, name=name, chosen=chosen) for name, chosen in shares.items() if len(chosen)]


def _in_memory(part: Part) -> Part:
    blocks = [np.concatenate(list(part.blocks()))]
    return replace(part, blocks=lambda: blocks)


@dataclass(frozen=True)
class _Grown:
    """The source's class names by field, as they were and as they are."""

    was: dict[str, list[str]]
    now: dict[str, list[str]]
    is_mapped: bool

    def fields(self, fields: tuple[Field, ...]) -> tuple[Field, ...]:
        """Stored fields, with the classes that the source has gained."""
        return tuple(map(self._field, fields))

    def _field(self, field: Field) -> Field:
        if field.classes is None and field.name in self.now and not self.is_mapped:
            return replace(field, classes=tuple(self.now[field.name]))
        # --map may have given the field another name.
        for name in sorted(self.now, key=lambda name: name != field.name):
            if field.classes and list(field.classes) == self.was.get(name):
                return with_more_classes(field, tuple(self.now[name]))
        return field


def _covering(fields: Sequence[tuple[Field, ...]]) -> tuple[Field, ...]:
    covering: tuple[Field, ...] = ()
    try:
        for own in fields:
            covering = widen_all(covering, own, "the dataset")
    except DatasetError:
        return ()
    return covering


def _sides(stored: list[Part], splits: list[Revised]) -> tuple[Side, Side]:
    parts = [split.part for split in splits]
    return Side(stored, parts), Side(parts, stored)


def _in_stored_order(splits: list[Revised], stored: list[Part], seed: int | None) -> tuple[list[Revised], Array]:
    """Splits and samples that stay keep their order, and others follow. Also each sample's partner in `stored`."""
    names = [part.name for part in stored] + [split.name for split in splits]
    splits = sorted(splits, key=lambda split: names.index(split.name))
    old, new = _sides(stored, splits)
    spans = {part.name: old.starts[at : at + 2] for at, part in enumerate(stored)}
    ordered, paired = [], [np.empty(0, np.int64)]
    for split, partners in zip(splits, np.split(pair(old, new), new.starts[1:-1]), strict=False):
        first, end = spans.get(split.name, (0, 0))
        before = np.where((first <= partners) & (partners < end), partners - first, -1)
        staying, added = np.flatnonzero(before >= 0), np.flatnonzero(before < 0)
        if len(added):
            added = added[source_positions(np.arange(len(added)), len(added), seed)]
        order = np.append(staying[before[staying].argsort()], added)
        ordered.append(replace(split, chosen=split.chosen[order], before=before[order]))
        paired.append(partners[order])
    return ordered, np.concatenate(paired)


def _fields(split: Revised, stored: Part | None, grown: _Grown) -> tuple[Field, ...]:
    """A split that takes in no new value keeps its own fields, which may be tighter than its lineage's."""
    if stored is None or not digested_alike(stored.fields, split.fields):
        return split.fields
    (digests,) = stored.blocks()
    if split.before.min() >= 0 and np.array_equal(digests[split.before], split.digests):
        return grown.fields(stored.fields)
    return split.fields
