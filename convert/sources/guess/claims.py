"""From what a guess says of single items to the few rules that say the same of all, and of no others."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import msgspec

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
    pieces = [Hole("", part) if at % 2 == 0 else part for at, part in enumerate(re.split(r"(:/|/|\.(?=\w+$))", path))]
    return Claim(path, tuple(pieces), section, rule or Rule(), sort)


def marked(pieces: Sequence[Piece], name: str, value: str, last: bool = False) -> list[Piece] | None:
    """With a named hole for `value` in the first unnamed hole that has it, as a word if that can be."""
    for edge in (r"(?<![^\W_]){}(?![^\W_])", r"(?<!\d){}(?!\d)"):
        search = re.compile(edge.format(re.escape(value)))
        for at, piece in list(enumerate(pieces))[:: -1 if last else 1]:
            if isinstance(piece, Hole) and not piece.name and (found := list(search.finditer(piece.value))):
                start, end = found[-1 if last else 0].span()
                around = [Hole("", piece.value[:start]), Hole(name, value), Hole("", piece.value[end:])]
                return [*pieces[:at], *(hole for hole in around if hole.value), *pieces[at + 1 :]]
    return None


def generalise(claims: Sequence[Claim], others: Iterable[tuple[str, str]] = ()) -> Recipe:
    """`others` are the sort and path of items that no rule may take."""
    groups: dict[object, list[Claim]] = defaultdict(list)
    for claim in claims:
        shape = tuple(piece if isinstance(piece, str) else (piece.name,) for piece in claim.pieces)
        groups[claim.section, claim.sort, msgspec.msgpack.encode(claim.rule), shape].append(claim)
    everything = [*claims, *(Claim(path, (), "", sort=sort) for sort, path in others)]
    sections: dict[str, list[Rule]] = defaultdict(list)
    for group in (group for group in groups.values() if group[0].section):
        for text in _patterns(group, everything):
            spelled = {"table": text} if group[0].rule.table else {"match": text}
            sections[group[0].section].append(msgspec.structs.replace(group[0].rule, **spelled))
    texts = {name: tuple(rule.pattern for rule in sections[name]) for name in ("ignore", "attributes")}
    return Recipe(samples=tuple(sections["samples"]), join=tuple(sections["join"]), **texts)  # type: ignore[arg-type]


def _patterns(group: list[Claim], everything: Sequence[Claim]) -> Iterator[str]:
    """The most general that take just this group: with plain placeholders, with choices, or one for each part of it."""
    columns = zip(*(claim.pieces for claim in group), strict=True)
    values = [list(dict.fromkeys(hole.value for hole in column if isinstance(hole, Hole))) for column in columns]
    for choosy in (0, 1, 2):
        text = "".join(_spelled(piece, own, choosy) for piece, own in zip(group[0].pieces, values, strict=True))
        if _is_exact(Pattern(text, "a guessed pattern"), group, everything):
            break
    else:
        varied = [at for at, own in enumerate(values) if len(own) > 1]
        parts: dict[Piece, list[Claim]] = defaultdict(list)
        for claim in group if varied else ():
            parts[claim.pieces[min(varied, key=lambda at: len(values[at]))]].append(claim)
        if parts:
            yield from (text for part in parts.values() for text in _patterns(part, everything))
            return
    yield text


def _spelled(piece: Piece, values: list[str], choosy: int) -> str:
    """At 1, splits, fields and unnamed holes list their values. At 2, all holes do."""
    if isinstance(piece, str):
        return piece
    if piece.name in ("", DEEPER) and len(values) == 1:
        return literal(values[0])
    name = piece.name.strip("*")
    if len(values) <= _MOST_CHOICES and choosy > (name not in ("", "split", "field")):
        return f"{{{name}:{'|'.join(map(literal, values))}}}"
    if piece.name == DEEPER:
        return "**/"
    if any("/" in value for value in values):
        return f"{{{name}:**}}"
    return f"{{{name}}}" if name else "*"


def _is_exact(pattern: Pattern, group: list[Claim], everything: Sequence[Claim]) -> bool:
    for claim in group:
        holes = {p.name: as_key(p.value) for p in claim.pieces if isinstance(p, Hole) and p.name not in ("", DEEPER)}
        if (found := pattern.match(as_key(claim.path))) is None or not holes.items() <= found.items():
            return False
    first, own = group[0], {claim.path for claim in group}
    # What is ignored is never matched, and what a join takes is never a sample.
    harmless = ("ignore", "join") if first.section == "samples" else ("ignore",)
    rivals = (c for c in everything if c.path not in own and c.section not in harmless)
    return all(
        pattern.match(as_key(c.path)) is None for c in rivals if c.sort == first.sort or first.section == "ignore"
    )


def merged(*recipes: Recipe) -> Recipe:
    """All that the recipes say, in order."""
    lists = {
        n: tuple(i for r in recipes for i in getattr(r, n)) for n in ("ignore", "attributes", "raw", "samples", "join")
    }
    maps = {
        name: {k: v for r in recipes for k, v in r.map.get(name, {}).items()} for own in recipes for name in own.map
    }
    fields = {name: spec for recipe in recipes for name, spec in recipe.fields.items()}
    order = next((recipe.order for recipe in recipes if recipe.order), None)
    return Recipe(**lists, map={name: own for name, own in maps.items() if own}, fields=fields, order=order)  # type: ignore[arg-type]
