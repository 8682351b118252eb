"""Spelling bundles as patterns, so that a few rules read them all."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from convert.sources.guess.bundles import Axes, Bundle
from convert.sources.guess.claims import Claim, Hole, Piece, generalise, literal, loosely, marked
from convert.sources.patterns import INSIDE
from convert.sources.recipe import Recipe, Rule
from convert.values.names import as_key

_EXTENSION = re.compile(r"((?:\.[A-Za-z]\w{0,9})?(?:\.gz)?)\Z")
# Where a key is cut, from the fewest pieces to the most: at its ends, at its slashes too, or between all words.
_CUTS = (r"^([\W_]+)|([\W_]+)$", r"(^[\W_]+|[\W_]+$|/)", r"([\W_]+)")


class _Spelling(NamedTuple):
    """A bundle's key, and by field its arrays' paths, with the same holes."""

    key: list[Piece]
    paths: dict[str, list[Piece]]


def recipe_for(
    bundles: Sequence[Bundle], axes: Sequence[Axes], rule: Rule, rest: dict[str, str], keyed: bool = False
) -> Recipe:
    """`rule` has what all bundles share. `rest` gives other items' sections, or "" for those that no rule may take."""
    spellings = [_spelling(bundle) for bundle in bundles]
    constant = _constant_holes(spellings)
    claims = [loosely(path, section, "array") for path, section in rest.items()]
    for bundle, own_axes, (key, paths) in zip(bundles, axes, spellings, strict=True):
        own = rule
        if keyed and "key" not in bundle.arrays:
            own = replace(rule, key=_template(_unnamed(key, constant), own_axes))
        claims += _claims(bundle, {name: _unnamed(path, constant) for name, path in paths.items()}, own_axes, own)
    return generalise(claims)


def _constant_holes(spellings: list[_Spelling]) -> set[str]:
    """Those that have one value throughout, and so need no placeholder."""
    values = defaultdict(set)
    for spelling in spellings:
        for hole in _holes(spelling.key):
            values[hole.name].add(hole.value)
    return {name for name, own in values.items() if len(own) == 1} - {"split", "label"}


def _holes(pieces: list[Piece]) -> list[Hole]:
    return [piece for piece in pieces if isinstance(piece, Hole)]


def _unnamed(pieces: list[Piece], names: set[str]) -> list[Piece]:
    return [Hole("", piece.value) if isinstance(piece, Hole) and piece.name in names else piece for piece in pieces]


def _template(key: list[Piece], axes: Axes) -> str:
    text = ""
    for piece in key:
        if isinstance(piece, str):
            text += piece
        else:
            text += f"{{{piece.name}}}" if piece.name else literal(piece.value)
    text = text or "sample"
    return text if None in axes.values() else f"{text}:{{index}}"


def _spelling(bundle: Bundle) -> _Spelling:
    """The key is cut only as finely as it must be for every path to have all its pieces."""
    given = {"split": bundle.split, "label": bundle.label, **bundle.values}
    named = [Hole(name, value) for name, value in given.items() if value]
    stretches = _with_holes([Hole("", bundle.key)], named)
    for cut in _CUTS:
        key = _numbered([piece for stretch in stretches for piece in _cut(stretch, cut)])
        holes = sorted(_holes(key), key=lambda hole: -len(hole.value))
        wanted = holes + [hole for hole in named if hole not in holes]
        paths = {name: _with_holes(_stretches(item.path), wanted) for name, item in bundle.arrays.items()}
        if all(set(holes) <= set(path) for path in paths.values()):
            break
    first = next(iter(paths.values()))
    return _Spelling(
        [piece if isinstance(piece, str) or piece in first else literal(piece.value) for piece in key], paths
    )


def _stretches(path: str) -> list[Piece]:
    file, inside, inner = as_key(path).partition(INSIDE)
    name, extension = _EXTENSION.split(file, maxsplit=1)[:2]
    pieces: list[Piece] = [Hole("", name), literal(extension) + inside]
    return [*pieces, Hole("", inner)] if inner else pieces


def _with_holes(pieces: list[Piece], holes: list[Hole]) -> list[Piece]:
    for name, value in holes:
        pieces = marked(pieces, name, value) or pieces
    return pieces


def _cut(piece: Piece, at: str) -> Iterator[Piece]:
    if isinstance(piece, str) or piece.name:
        yield piece
        return
    for part in filter(None, re.split(at, piece.value)):
        yield literal(part) if re.fullmatch(r"[\W_]+", part) else Hole("", part)


def _numbered(key: list[Piece]) -> list[Piece]:
    """Keys of different forms get different placeholders, so that the joins of one never reach the other."""
    count = sum(not hole.name for hole in _holes(key))
    names = iter({1: ["id"], 2: ["part", "item"]}.get(count) or [f"part{n}of{count}" for n in range(1, count + 1)])
    return [Hole(next(names), piece.value) if isinstance(piece, Hole) and not piece.name else piece for piece in key]


def _claims(bundle: Bundle, paths: dict[str, list[Piece]], axes: Axes, rule: Rule) -> Iterator[Claim]:
    """One rule with {field} where the paths differ in nothing else. Otherwise the first array, and joins."""
    by_field = _with_field_hole(bundle, paths, rule) if len(set(axes.values())) == 1 else None
    for number, (name, item) in enumerate(bundle.arrays.items()):
        if by_field:
            section, pieces, own = "samples", by_field[name], rule
        elif number == 0:
            section, pieces, own = "samples", paths[name], replace(rule, field=name)
        else:
            section, pieces, own = "join", paths[name], Rule(field=name)
        spelled = {hole.name for hole in _holes(pieces)}
        split = None if "split" in spelled else bundle.split
        label = None if "label" in spelled else bundle.label
        yield Claim(item.path, tuple(pieces), section, replace(own, axis=axes[name], split=split, label=label))


def _with_field_hole(bundle: Bundle, paths: dict[str, list[Piece]], rule: Rule) -> dict[str, list[Piece]] | None:
    found, forms = {}, set()
    for name, item in bundle.arrays.items():
        written = item.name if item.name in rule.named.values() else name
        if (pieces := marked(paths[name], "field", written, last=True)) is None:
            return None
        found[name] = pieces
        forms.add(tuple(None if piece == Hole("field", written) else piece for piece in pieces))
    return found if len(forms) == 1 else None
