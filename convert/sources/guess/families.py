"""Files that are named alike, and how the names of two such families line up."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

from convert.sources.inventory import Folders
from convert.sources.recipe import Rule
from convert.values import words
from convert.values.names import SPLITS, composed, join, leaf, parent, stem

_Item = TypeVar("_Item")
_Sequence = TypeVar("_Sequence", str, list[str])
# An id that more folders than this have tells nothing of where a file belongs.
_MOST_HOMES = 64


def spread(items: Sequence[_Item], count: int) -> list[_Item]:
    """At most `count`, evenly apart."""
    return list(items[:: -(-len(items) // count) or 1])


def common_start(items: list[_Sequence]) -> _Sequence:
    least, most = min(items), max(items)
    return least[: next((at for at, (a, b) in enumerate(zip(least, most, strict=False)) if a != b), len(least))]


@dataclass(frozen=True)
class Family:
    """Some files of a folder, whose stems are `prefix`, an id and `ending`.

    With `lone`, the folder is the id. With `padded`, leading zeros are no part of it. With `typed`, only their
    extension sets them apart from the files beside them.
    """

    folder: str
    names: tuple[str, ...]
    prefix: str = ""
    ending: str = ""
    lone: bool = False
    padded: bool = False
    typed: bool = False

    def __hash__(self) -> int:
        return hash((self.folder, self.prefix, self.ending, len(self.names)))

    @cached_property
    def stems(self) -> list[str]:
        return [composed(stem(name)) for name in self.names]

    @cached_property
    def ids(self) -> dict[str, str]:
        """Each with the name of a file that has it."""
        ids = [own[len(self.prefix) : len(own) - len(self.ending)] for own in self.stems]
        if self.padded:
            ids = [own[:-1].lstrip("0") + own[-1:] for own in ids]
        return dict(zip([""] * len(ids) if self.lone else ids, self.names, strict=True))

    @property
    def path(self) -> str:
        return join(self.folder, self.names[0])

    @cached_property
    def spellings(self) -> list["Family"]:
        """With each choice of what all its stems begin and end with, the shortest first."""
        if self.lone:
            return [self]
        start, end = common_start(self.stems), common_start([own[::-1] for own in self.stems])[::-1]
        prefixes = [start[: cut.end()] for cut in re.finditer(r"[-_. ]+|[^\W\d_](?=\d|$)", start)]
        endings = [end[cut.start() :] for cut in re.finditer(r"[-_. ]+|(?<![^\W\d])[^\W\d_]", end)]
        choices = {(p, e) for p in ["", *prefixes[:2], *prefixes[-1:]] for e in ["", *endings[-5:], *endings[:1]]}
        shortest = min(map(len, self.stems))
        ordered = sorted(choices, key=lambda choice: (len("".join(choice)), choice))
        found = [replace(self, prefix=p, ending=e, padded=False) for p, e in ordered if len(p + e) < shortest]
        return found + [replace(own, padded=True) for own in found if self.stems[0].startswith(f"{own.prefix}0")]


@dataclass(frozen=True)
class Pair:
    """`partner` goes with the samples of `home`. With `many`, a sample has several of its files.

    `role` is what sets the partner apart, where that is known more exactly than by its `words`.
    """

    home: Family
    partner: Family
    is_mask: bool = False
    many: bool = False
    role: str = ""

    @property
    def shared(self) -> int:
        return len(self.home.ids.keys() & self.partner.ids.keys())

    @cached_property
    def words(self) -> tuple[str, ...]:
        """What the partner's path says that its sample's does not."""
        home, partner = (words.of(f"{own.folder} {own.prefix} {own.ending}") for own in (self.home, self.partner))
        said = words.of(self.role) or [word for word in partner if word not in home and word not in SPLITS]
        return tuple(dict.fromkeys(said))


# Each pair, with the rule that joins its partner.
Joins = list[tuple[Pair, Rule]]


def aligned(home: Family, partner: Family, is_mask: bool = False) -> Pair:
    """Spelled so that they share the most ids."""
    best, whole = Pair(home.spellings[0], partner.spellings[0], is_mask), min(len(home.names), len(partner.names))
    most = best.shared
    for pair in (Pair(own, other, is_mask) for own in home.spellings for other in partner.spellings):
        if most == whole:
            break
        if (shared := pair.shared) > most:
            best, most = pair, shared
    return best


def spelled_for(home: Family, partner: Family) -> Family:
    """The partner, spelled so that it shares the most ids with the home as that is."""
    return max(partner.spellings, key=lambda own: Pair(home, own).shared)


class Homes:
    """The folders of samples, by the ids of their files."""

    def __init__(self, files: Folders) -> None:
        self._files, self._families = files, dict[str, Family]()

    def family(self, folder: str) -> Family:
        if folder not in self._families:
            self._families[folder] = Family(folder, tuple(self._files[folder]))
        return self._families[folder]

    @cached_property
    def _by_id(self) -> dict[str, set[str]]:
        found = defaultdict(set)
        for folder in self._files:
            for own in set[str]().union(*(family.ids for family in self.family(folder).spellings)):
                found[own].add(folder)
        return found

    def of(self, partner: Family) -> list[str]:
        """Those that have a sample for half of the partner's files, or a partner for half of their own."""
        for family in partner.spellings:
            homes = [self._by_id[own] for own in family.ids if 0 < len(self._by_id.get(own, ())) <= _MOST_HOMES]
            if 2 * len(homes) >= len(family.ids):
                counts = Counter(home for own in homes for home in own)
                return sorted(h for h, n in counts.items() if 2 * n >= min(len(family.ids), len(self._files[h])))
        return []

    def nearest(self, partner: Family, homes: list[str]) -> list[str]:
        """Of homes with the same ids, those whose paths have most in common with the partner's."""
        if not self.overlap(homes):
            return homes
        folder, said = partner.folder, set(words.of(partner.folder))

        def merit(home: str) -> tuple[int, ...]:
            shared = len(said.intersection(words.of(home)))
            return home == folder, shared, leaf(home) == leaf(folder), parent(home) == parent(folder)

        best = max(map(merit, homes))
        return [home for home in homes if merit(home) == best]

    def overlap(self, homes: list[str]) -> bool:
        ids = [self.family(home).ids for home in homes]
        return len(set[str]().union(*ids)) < sum(map(len, ids))
