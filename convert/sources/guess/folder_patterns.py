"""Spelling each folder as a pattern, so that samples and their partners have the same placeholders."""

from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache

from msgspec.structs import replace

from convert.sources.guess.claims import DEEPER, Claim, Hole, Piece, literal, marked
from convert.sources.guess.families import Family, Pair
from convert.sources.guess.keys import is_picture
from convert.sources.guess.layout import Place
from convert.sources.inventory import Folders
from convert.sources.recipe import Rule
from convert.values import words
from convert.values.names import join, leaf, suffix


class Speller:
    """`joins` are the partners, each with its rule. `naming` is a pattern for the samples' ids."""

    def __init__(self, samples: Folders, places: dict[str, Place], joins: list[tuple[Pair, Rule]], naming: str) -> None:
        self._samples, self._places, self._joins, self._naming = samples, places, joins, naming
        self._homes = {pair.home.folder: pair.home for pair, _ in joins}
        self._partners: dict[Family, list[str]] = defaultdict(list)
        for pair, _ in joins:
            self._partners[pair.partner].append(pair.home.folder)
        levels: dict[int, set[str]] = defaultdict(set)
        for folder in self._homes:
            for level, name in enumerate(folder.split("/")):
                levels[level].add(name)
        self._varied = {level for level, names in levels.items() if len(names) > 1}

    def claims(self, rule: Rule, sort: str) -> Iterator[Claim]:
        for folder, names in self._samples.items():
            if home := self._homes.get(folder):
                pieces = (*self._own(folder), _name(home, self._naming))
            else:
                pieces = (*_trimmed(self._own(folder)), "*" if self._naming == "{id}" else f"{self._naming}.*")
            own = rule if self._places[folder].split else replace(rule, split=self._places[folder].split_name)
            yield self._if_wanted(Claim(join(folder, names[0]), pieces, "samples", own, sort), folder)
        for pair, own in self._joins:
            yield self._if_wanted(self._partner_claim(pair, own, sort), pair.home.folder)

    def _if_wanted(self, claim: Claim, folder: str) -> Claim:
        """A picture that was drawn from a sample, for people to look at, is no field of it."""
        if self._places[folder].is_left_out or _is_preview(claim.rule.field or ""):
            return Claim(claim.path, claim.pieces, "ignore", sort=claim.sort)
        return claim

    def _own(self, folder: str) -> list[Piece]:
        place, pieces = self._places[folder], _holes(folder)
        for name, value in (("split", place.split), ("label", place.label), ("group", place.group)):
            pieces = _named(pieces, name, value) if value else pieces
        if folder in self._homes:
            for level, name in enumerate(folder.split("/")):
                if level in self._varied and Hole("", name) in pieces:
                    pieces[pieces.index(Hole("", name))] = Hole(f"folder{level + 1}", name)
        return pieces

    def _partner_claim(self, pair: Pair, rule: Rule, sort: str) -> Claim:
        """With the placeholders of its samples' folders, as far as its own path has their values."""
        partner, homes = pair.partner, self._partners[pair.partner]
        first, *others = map(self._own, homes)
        holes = [hole for hole in first if isinstance(hole, Hole) and hole.name and all(hole in own for own in others)]
        pieces = _holes(partner.folder)
        for hole in holes:
            pieces = _named(pieces, *hole)
        if partner.lone and not pair.home.lone:
            pieces[-2] = Hole("id", leaf(partner.folder))
        splits = {self._places[home].split_name for home in homes}
        if len(splits) == 1 and Hole("split", str(self._places[homes[0]].split)) not in pieces:
            rule = replace(rule, split=splits.pop())
        own_sort = _sort_of(partner, rule, sort)
        name = _name(partner, self._naming, pair.many, own_sort != sort)
        return Claim(partner.path, (*pieces, name), "join", rule, own_sort)


@lru_cache(maxsize=64)
def _is_preview(field: str) -> bool:
    return words.has(field, words.PREVIEWS)


def _sort_of(partner: Family, rule: Rule, sort: str) -> str:
    if rule.table or rule.kind in ("text", "label"):
        return "file"
    if is_picture(partner.path):
        return "picture"
    return "array" if suffix(partner.path) == ".npy" or not rule.field else sort


def _holes(folder: str) -> list[Piece]:
    return [piece for name in folder.split("/") if name for piece in (Hole("", name), "/")]


def _named(pieces: list[Piece], name: str, value: str) -> list[Piece]:
    """A whole folder, or a run of them, or else a part of a folder's name."""
    if pieces == [("", value), "/"]:  # a class folder, of which there may be very many
        return [Hole(name, value), "/"]
    run = _holes(value)[:-1]
    for at in range(len(pieces)):
        if pieces[at : at + len(run)] == run:
            return [*pieces[:at], Hole(name, value), *pieces[at + len(run) :]]
    return marked(pieces, name, value) or pieces


def _trimmed(pieces: list[Piece]) -> list[Piece]:
    """The folders below a class are any folders."""
    named = {piece.name: at for at, piece in enumerate(pieces) if isinstance(piece, Hole) and piece.name}
    if named.keys().isdisjoint({"label", "group"}):
        return pieces
    end = pieces.index("/", max(named.values())) + 1
    return [*pieces[:end], Hole(DEEPER, "".join(p if isinstance(p, str) else p.value for p in pieces[end:]))]


def _name(family: Family, naming: str, many: bool = False, typed: bool = False) -> str:
    first = family.names[0]
    extension = literal(first[len(first) - len(suffix(first)) :]) if typed or family.typed else ".*"
    if family.lone:
        return literal(family.prefix) + extension if family.prefix else "*"
    zeros = ""
    if family.padded:
        most = max(len(own) - len(family.prefix + family.ending) for own in family.stems) - 1
        zeros = "{:" + "|".join("0" * count for count in range(most, -1, -1)) + "}"
    return f"{literal(family.prefix)}{zeros}{naming}{literal(family.ending)}{'*' if many else ''}{extension}"
