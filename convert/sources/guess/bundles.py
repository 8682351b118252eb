"""The arrays that belong together, as one sample or one stack of samples, and the rules that read such bundles."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from convert.sources.containers.stored import Stored
from convert.sources.guess.claims import Claim, Hole, Piece, generalise, literal, loosely, marked
from convert.sources.patterns import INSIDE
from convert.sources.recipe import Recipe, Rule
from convert.values.names import as_key


@dataclass(frozen=True)
class Item:
    """`path` is what a recipe matches. `name` is its path inside its file, or for a lone array, the file's own."""

    path: str
    file: str
    name: str
    array: Stored

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape


@dataclass(frozen=True)
class Bundle:
    """`arrays` go by field. `folder` is where its file or group lies, and `values` are other fields that its path gives."""

    split: str | None
    key: str
    folder: str
    arrays: dict[str, Item]
    attributes: dict[str, Any] = field(default_factory=dict)
    label: str | None = None
    values: dict[str, str] = field(default_factory=dict)

    @property
    def first(self) -> Item:
        return next(iter(self.arrays.values()))


def recipe_for(
    bundles: Sequence[Bundle], axes: Sequence[dict[str, int | None]], rule: Rule, keyed: bool, rest: dict[str, str]
) -> Recipe:
    """`axes` are each bundle's by field, and `rule` has what all share. `rest` gives other items' sections."""
    spellings = [_spelling(bundle) for bundle in bundles]
    values = defaultdict(set)
    for hole in (piece for key, _ in spellings for piece in key if isinstance(piece, Hole)):
        values[hole.name].add(hole.value)
    fixed = {name for name, own in values.items() if len(own) == 1 and name not in ("split", "label")}
    claims = [loosely(path, section, "array") for path, section in rest.items()]
    for bundle, own_axes, (key, paths) in zip(bundles, axes, spellings, strict=True):
        template = "".join(
            p if isinstance(p := _freed(piece, fixed), str) else f"{{{p.name}}}" if p.name else literal(p.value)
            for piece in key
        )
        index = ":{index}" if next(iter(own_axes.values())) is not None else ""
        own = replace(rule, key=(template or "sample") + index) if keyed and "key" not in bundle.arrays else rule
        freed = {name: [_freed(piece, fixed) for piece in pieces] for name, pieces in paths.items()}
        claims += _claims(bundle, freed, own_axes, own)
    return generalise(claims)


def _freed(piece: Piece, fixed: set[str]) -> Piece:
    return Hole("", piece.value) if isinstance(piece, Hole) and piece.name in fixed else piece


def _spelling(bundle: Bundle) -> tuple[list[Piece], dict[str, list[Piece]]]:
    """Its key and the path of each of its arrays, with the same holes. The fewer pieces the key is cut into, the better."""
    named = [
        (name, value)
        for name, value in (("split", bundle.split), ("label", bundle.label), *bundle.values.items())
        if value
    ]
    stretches = _with_holes([Hole("", bundle.key)], named)
    for cut in (r"^([\W_]+)|([\W_]+)$", r"(^[\W_]+|[\W_]+$|/)", r"([\W_]+)"):
        key = _numbered([piece for stretch in stretches for piece in _cut(stretch, cut)])
        holes = [piece for piece in key if isinstance(piece, Hole)]
        ordered = sorted(holes, key=lambda hole: -len(hole.value)) + [
            Hole(*pair) for pair in named if Hole(*pair) not in holes
        ]
        paths = {name: _with_holes(_stretches(item.path), ordered) for name, item in bundle.arrays.items()}
        if all(hole in pieces for hole in holes for pieces in paths.values()):
            break
    first = next(iter(paths.values()))
    return [piece if isinstance(piece, str) or piece in first else literal(piece.value) for piece in key], paths


def _stretches(path: str) -> list[Piece]:
    file, inside, inner = as_key(path).partition(INSIDE)
    name, extension = re.fullmatch(r"(.*?)((?:\.[A-Za-z]\w{0,9})?(?:\.gz)?)", file, re.DOTALL).groups()  # type: ignore[union-attr]
    return [Hole("", name), literal(extension) + inside, *([Hole("", inner)] if inner else [])]


def _with_holes(pieces: list[Piece], holes: Sequence[tuple[str, str]]) -> list[Piece]:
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
    count = sum(isinstance(piece, Hole) and not piece.name for piece in key)
    names = iter({1: ["id"], 2: ["part", "item"]}.get(count) or [f"part{n}of{count}" for n in range(1, count + 1)])
    return [Hole(next(names), piece.value) if isinstance(piece, Hole) and not piece.name else piece for piece in key]


def _claims(bundle: Bundle, paths: dict[str, list[Piece]], axes: dict[str, int | None], rule: Rule) -> Iterator[Claim]:
    """One rule with {field} where the paths differ in nothing else. Otherwise the first array, and joins."""
    sources = {name: item.name if item.name in rule.named.values() else name for name, item in bundle.arrays.items()}
    pivoted = {name: marked(pieces, "field", sources[name], last=True) for name, pieces in paths.items()}
    forms = {
        own and tuple(p for p in own if not (isinstance(p, Hole) and p.name == "field")) for own in pivoted.values()
    }
    together = len(forms) == 1 == len(set(axes.values())) and None not in forms
    for number, (name, item) in enumerate(bundle.arrays.items()):
        pieces, is_sample = (pivoted[name] or []) if together else paths[name], together or not number
        own = replace(rule if is_sample else Rule(), field=None if together else name, axis=axes[name])
        given = {piece.name for piece in pieces if isinstance(piece, Hole)}
        own = replace(
            own, split=None if "split" in given else bundle.split, label=None if "label" in given else bundle.label
        )
        yield Claim(item.path, tuple(pieces), "samples" if is_sample else "join", own)
