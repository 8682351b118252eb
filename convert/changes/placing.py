"""Which side of --split each sample is on. Those that have a side keep it, and new ones make up the fractions.

A dataset remembers the side of every group, and of every sample that was removed, in case it comes back.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from convert.changes.pairing import Aspect, Lookup, Side, pair, text_hash
from convert.changes.parts import Part
from convert.options import Options
from convert.sources.carving import groups_in
from convert.values.columns import Converted, Split
from convert.values.conversions import as_text, each
from readers.digests import bytes_digest
from readers.errors import DatasetError
from readers.loading.hashing import key_of, mix, uniform
from readers.schema import Array, label_field
from readers.storage.store import Store

SUFFIX = ".sides"
_SEED = key_of(0, -3)
_IDENTITIES = (Aspect.CONTENT, Aspect.KEY)


@dataclass(frozen=True)
class KnownSides:
    """A row for each hash that identifies a sample or a group: that hash, and the hash of its split's name."""

    rows: Array

    @classmethod
    def of(cls, store: Store) -> "KnownSides":
        data = b"".join(store.load(entry).buffer for entry in store.manifest.files if entry.path.endswith(SUFFIX))
        return cls(np.frombuffer(data, np.uint64).reshape(-1, 2))

    def recall(self, identities: Array, names: Sequence[str]) -> Array:
        """Each one's place among `names`, or -1."""
        sides = np.append(Lookup(_name_hashes(names)).places(self.rows[:, 1]), -1)
        return sides[Lookup(self.rows[:, 0]).places(identities)]

    def learning(self, identities: Array, sides: Array, names: Sequence[str]) -> "KnownSides":
        rows = np.concatenate([np.stack([identities, _name_hashes(names)[sides]], axis=1), self.rows])
        rows = rows[np.unique(rows[:, 0], return_index=True)[1]]
        return KnownSides(rows[rows[:, 0] != 0])

    def as_file(self) -> dict[str, bytes]:
        data = self.rows.tobytes()
        return {f"source-{bytes_digest(data)}{SUFFIX}": data} if data else {}


def _name_hashes(names: Sequence[str]) -> Array:
    return np.array(list(map(text_hash, names)), np.uint64)


def place(
    stored: Sequence[Part], whole: Part, groups: Array | None, options: Options, memory: KnownSides
) -> tuple[dict[str, Array], KnownSides]:
    """The samples of `whole` that each split gets. `stored` are the splits that were carved out of it before."""
    names, fractions = [*options.fractions, whole.name], list(options.fractions.values())
    as_one = [replace(part, name=whole.name) for part in stored]
    old, new = Side(as_one, [whole]), Side([whole], as_one)
    partners = pair(old, new)
    before = np.repeat([names.index(part.name) for part in stored], np.diff(old.starts)).astype(np.int64)
    sides = np.append(before, -1)[partners]
    removed = np.setdiff1d(np.arange(len(old)), partners, assume_unique=True)
    for aspect in _IDENTITIES:
        unplaced = np.flatnonzero(sides < 0)
        sides[unplaced] = memory.recall(new.hashes(aspect)[unplaced], names)
    for aspect in _IDENTITIES if len(removed) else ():
        memory = memory.learning(old.hashes(aspect)[removed], before[removed], names)
    if groups is None:
        sides = _by_class(sides, _classes(whole), fractions)
    else:
        memory = _with_stored_groups(memory, stored, names, options)
        known, members = np.unique(groups, return_inverse=True)
        by_group = _by_group(memory.recall(known, names), members, sides, fractions)
        sides, memory = by_group[members], memory.learning(known, by_group, names)
    return {name: np.flatnonzero(sides == names.index(name)) for name in [whole.name, *options.fractions]}, memory


def _classes(whole: Part) -> Array:
    if (field := label_field(whole.fields)) is None:
        return np.zeros(len(whole.samples), np.uint64)
    return np.concatenate([rows[:, whole.fields.index(field)] for rows in whole.blocks()])


def _by_class(sides: Array, classes: Array, fractions: list[float]) -> Array:
    """Give each class its share of each split, as far as its new samples go."""
    known, members, sizes = np.unique(classes, return_inverse=True, return_counts=True)
    left = np.flatnonzero(sides < 0)
    left = left[np.lexsort((mix(_SEED, left), members[left]))]
    # Each class rounds its share in its own way, or classes of one sample would never give any.
    roundings = uniform(mix(_SEED, known), len(fractions))
    for side, fraction in enumerate(fractions):
        lacking = np.floor(sizes * fraction + roundings[side]) - np.bincount(members[sides == side], None, len(known))
        own = members[left]
        chosen = np.arange(len(own)) - own.searchsorted(own) < lacking[own]
        sides[left[chosen]], left = side, left[~chosen]
    sides[left] = len(fractions)
    return sides


def _by_group(remembered: Array, members: Array, sides: Array, fractions: list[float]) -> Array:
    """Each group's side: the one that is remembered, or that most of its samples had, or else one that has room."""
    votes = np.zeros((len(remembered), len(fractions) + 1), np.int64)
    np.add.at(votes, (members[sides >= 0], sides[sides >= 0]), 1)
    found = np.where((remembered < 0) & votes.any(axis=1), votes.argmax(axis=1), remembered)
    sizes = np.bincount(members)
    room = [fraction * len(members) - sizes[found == side].sum() for side, fraction in enumerate(fractions)]
    for group in np.flatnonzero(found < 0).tolist():
        side = int(np.argmax(room))
        if room[side] >= sizes[group] / 2:
            found[group] = side
            room[side] -= sizes[group]
        else:
            found[group] = len(fractions)
    return found


def _with_stored_groups(memory: KnownSides, stored: Sequence[Part], names: list[str], options: Options) -> KnownSides:
    """A conversion records no groups. Its samples show them, unless --map or --field took away what they went by."""
    for part in stored if options.map is None else ():
        as_read = Split.of(
            (field, Converted(column, partial(each, as_text)) if field.kind == "text" else column)
            for field, column in part.samples.entries()
        )
        with suppress(DatasetError):
            groups = np.unique(groups_in(as_read, str(options.group_by)))
            groups = groups[memory.recall(groups, names) < 0]
            memory = memory.learning(groups, np.full(len(groups), names.index(part.name)), names)
    return memory
