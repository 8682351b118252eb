"""From what a guess says of single items to the few rules that say the same of all, and of no others."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from convert.sources.patterns import Pattern, escape
from convert.sources.recipe import Recipe, Rule
from convert.values.names import as_key

# The name of a hole that stands for any number of folders.
DEEPER = "**"
_MOST_CHOICES = 24


class Hole(NamedTuple):
    """A part of a path that a placeholder takes, or if it has no name, a wildcard."""

    name: str
    value: str


# Text is a part of a pattern, escaped already.
Piece = str | Hole


@dataclass(frozen=True)
class Claim:
    """The item at `path`, and any others that `pieces` spell, go to `rule` in a `section` of the recipe."""

    path: str
    pieces: tuple[Piece, ...]
    section: str
    rule: Rule = Rule()  # noqa: RUF009
    sort: str = "array"


def literal(text: str) -> str:
    return escape(as_key(text))


def loosely(path: str, section: str, sort: str, rule: Rule | None = None) -> Claim:
    """A claim that may share a pattern with those of like paths."""
    parts = re.split(r"(:/|/|\.(?=\w+$))", path)
    pieces = [part if at % 2 else Hole("", part) for at, part in enumerate(parts)]
    return Claim(path, tuple(pieces), section, rule or Rule(), sort)


def marked(pieces: Sequence[Piece], name: str, value: str, last: bool = False) -> list[Piece] | None:
    """With a named hole for `value` in the first, or `last`, unnamed hole that has it, as a word if that can be."""
    unnamed = [(at, piece.value) for at, piece in enumerate(pieces) if isinstance(piece, Hole) and not piece.name]
    for continues in (str.isalnum, str.isdecimal):
        places = [(at, start, text) for at, text in unnamed for start in _starts(value, text, continues)]
        if places:
            at, start, text = max(places) if last else min(places)
            around = [Hole("", text[:start]), Hole(name, value), Hole("", text[start + len(value) :])]
            return [*pieces[:at], *(hole for hole in around if hole.value), *pieces[at + 1 :]]
    return None


def _starts(value: str, text: str, continues: Callable[[str], bool]) -> Iterator[int]:
    """Where `value` lies in `text`, with no character on either side that `continues` it."""
    start = -1
    while (start := text.find(value, start + 1)) >= 0:
        end = start + len(value)
        if not continues(text[start - 1 : start]) and not continues(text[end : end + 1]):
            yield start


class _Listing(IntEnum):
    """Which holes list their values, rather than take any."""

    NONE = 0
    FEW = 1  # splits, fields and unnamed holes
    ALL = 2


class _Everything:
    """All claims by path, so that a pattern is tried only on the paths that begin as it does."""

    def __init__(self, claims: Iterable[Claim]) -> None:
        self._claims = sorted(claims, key=lambda claim: as_key(claim.path))
        self._paths = [as_key(claim.path) for claim in self._claims]

    def near(self, pattern: str) -> Iterator[Claim]:
        beginning = re.split(r"[\\{*]|\.\*", pattern, maxsplit=1)[0]
        for at in range(bisect_left(self._paths, beginning), len(self._paths)):
            if not self._paths[at].startswith(beginning):
                return
            yield self._claims[at]


def generalise(claims: Sequence[Claim], others: Iterable[tuple[str, str]] = ()) -> Recipe:
    """`others` are the sort and path of items that no rule may take."""
    groups: dict[object, list[Claim]] = defaultdict(list)
    for claim in claims:
        if claim.section:
            form = tuple(piece if isinstance(piece, str) else (piece.name,) for piece in claim.pieces)
            groups[claim.section, claim.sort, msgspec.msgpack.encode(claim.rule), form].append(claim)
    if not groups:
        return Recipe()
    everything = _Everything([*claims, *(Claim(path, (), "", sort=sort) for sort, path in others)])
    sections: dict[str, list[Rule]] = defaultdict(list)
    for group in groups.values():
        rule, section = group[0].rule, sections[group[0].section]
        for text in _patterns(group, everything):
            section.append(replace(rule, table=text) if rule.table else replace(rule, match=text))
    return Recipe(
        samples=tuple(sections["samples"]),
        join=tuple(sections["join"]),
        ignore=tuple(rule.pattern for rule in sections["ignore"]),
        attributes=tuple(rule.pattern for rule in sections["attributes"]),
    )


def ignoring(files: Iterable[str], others: Iterable[str]) -> Recipe:
    """A recipe that ignores these files, and none of the `others`."""
    return generalise([loosely(path, "ignore", "file") for path in files], (("file", path) for path in others))


def _patterns(group: list[Claim], everything: _Everything) -> list[str]:
    """The most general that take just this group: with plain placeholders, with choices, or one for each part of it."""
    columns = zip(*(claim.pieces for claim in group), strict=True)
    values = [list(dict.fromkeys(hole.value for hole in column if isinstance(hole, Hole))) for column in columns]
    places = list(zip(group[0].pieces, values, strict=True))
    texts = ["".join(_spelled(piece, own, listing) for piece, own in places) for listing in _Listing]
    for text in dict.fromkeys(texts):
        if _is_exact(text, group, everything):
            return [text]
    parts = _divided(group, values)
    return [text for part in parts for text in _patterns(part, everything)] if parts else texts[-1:]


def _divided(group: list[Claim], values: list[list[str]]) -> list[list[Claim]]:
    """By the hole that varies least. Nothing, if none varies."""
    varied = [(len(own), at) for at, own in enumerate(values) if len(own) > 1]
    if not varied:
        return []
    _, at = min(varied)
    parts: dict[Piece, list[Claim]] = defaultdict(list)
    for claim in group:
        parts[claim.pieces[at]].append(claim)
    return list(parts.values())


def _spelled(piece: Piece, values: list[str], listing: _Listing) -> str:
    if isinstance(piece, str):
        return piece
    if piece.name in ("", DEEPER) and len(values) == 1:
        return literal(values[0])
    name = "" if piece.name == DEEPER else piece.name
    needed = _Listing.FEW if name in ("", "split", "field") else _Listing.ALL
    if listing >= needed and len(values) <= _MOST_CHOICES:
        return f"{{{name}:{'|'.join(map(literal, values))}}}"
    if piece.name == DEEPER:
        return "**/"
    if any("/" in value for value in values):
        return f"{{{name}:**}}"
    return f"{{{name}}}" if name else "*"


def _is_exact(text: str, group: list[Claim], everything: _Everything) -> bool:
    pattern = Pattern(text, "a guessed pattern")
    if not all(_reproduces(pattern, claim) for claim in group):
        return False
    own = {claim.path for claim in group}
    rivals = (other for other in everything.near(text) if other.path not in own and _is_rival(group[0], other))
    return all(pattern.match(as_key(other.path)) is None for other in rivals)


def _reproduces(pattern: Pattern, claim: Claim) -> bool:
    found = pattern.match(as_key(claim.path))
    named = (piece for piece in claim.pieces if isinstance(piece, Hole) and piece.name not in ("", DEEPER))
    return found is not None and all(found.get(hole.name) == as_key(hole.value) for hole in named)


def _is_rival(claim: Claim, other: Claim) -> bool:
    """What is ignored is never matched, and what a join takes is never a sample."""
    if other.section == "ignore" or (claim.section, other.section) == ("samples", "join"):
        return False
    return other.sort == claim.sort or claim.section == "ignore"


def merged(*recipes: Recipe) -> Recipe:
    """All that the recipes say, in order."""
    whole = Recipe()
    for recipe in recipes:
        maps = {name: whole.map.get(name, {}) | values for name, values in recipe.map.items() if values}
        whole = Recipe(
            order=whole.order or recipe.order,
            slices=whole.slices or recipe.slices,
            ignore=whole.ignore + recipe.ignore,
            attributes=whole.attributes + recipe.attributes,
            raw=whole.raw + recipe.raw,
            samples=whole.samples + recipe.samples,
            join=whole.join + recipe.join,
            map=whole.map | maps,
            fields=whole.fields | recipe.fields,
        )
    return whole
