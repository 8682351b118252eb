"""Which sample of one side is which of the other, judged from digests alone.

A key does not identify a sample: moving a picture to another class folder changes it, and arrays have none. Nor does
content, since pictures are edited. So samples are paired in rounds, from the surest evidence to the weakest.
"""

from collections.abc import Mapping, Sequence
from enum import Flag, auto

import numpy as np
import xxhash

from convert.changes.parts import Part, starts_of
from readers.loading.hashing import mix
from readers.schema import Array, Field


class Aspect(Flag):
    """A share of what makes up a sample. MAIN is the first field, if that is as telling as a picture."""

    SPLIT = auto()
    KEY = auto()
    LABELS = auto()
    CONTENT = auto()
    MAIN = auto()


VALUES = Aspect.KEY | Aspect.LABELS | Aspect.CONTENT
_ROUNDS = (
    VALUES | Aspect.SPLIT,
    Aspect.CONTENT | Aspect.KEY | Aspect.SPLIT,
    VALUES,
    Aspect.CONTENT | Aspect.KEY,
    Aspect.CONTENT | Aspect.SPLIT,
    Aspect.CONTENT,
    Aspect.KEY | Aspect.SPLIT,
    Aspect.KEY,
    Aspect.MAIN | Aspect.SPLIT,
)
# Beyond this many samples, hashes are sorted a sixteenth at a time.
_SORTED_AT_ONCE = 1 << 20


def aspect_of(field: Field) -> Aspect:
    if field.name == "key":
        return Aspect.KEY
    return Aspect.LABELS if field.kind == "label" or field.classes is not None else Aspect.CONTENT


def text_hash(text: str) -> int:
    return xxhash.xxh3_64_intdigest(text.encode(errors="surrogatepass"))


def row_hashes(fields: Sequence[Field], rows: Array, columns: Sequence[int] | None = None) -> Array:
    """One hash of each row's digests, or of those in `columns`. The order of the fields does not count."""
    hashes = np.zeros(len(rows), np.uint64)
    for column in range(len(fields)) if columns is None else columns:
        field = fields[column]
        hashes += mix(text_hash(f"{field.name} {field.stored_dtype} {field.is_blob}"), rows[:, column])
    return hashes


class Side:
    """Parts laid end to end. A field that the same split of `others` lacks is left out of account."""

    def __init__(self, parts: Sequence[Part], others: Sequence[Part] = ()) -> None:
        self.parts, self.starts = parts, starts_of(parts)
        self._shared: Mapping[str, set[str]] = {part.name: {field.name for field in part.fields} for part in others}
        # An array of ids is a label on both sides if either names its classes.
        self._named = {field.name: field for part in (*parts, *others) for field in part.fields if field.classes}

    def __len__(self) -> int:
        return int(self.starts[-1])

    def _columns(self, part: Part, aspects: Aspect) -> list[int]:
        found = []
        for column, field in enumerate(part.fields):
            is_main = column == 0 and (field.encoding is not None or len(field.shape) > 1)
            wanted = aspect_of(self._named.get(field.name, field)) in aspects or (is_main and Aspect.MAIN in aspects)
            if wanted and field.name in self._shared.get(part.name, (field.name,)):
                found.append(column)
        return found

    def evidence(self, aspects: Aspect) -> tuple[object, ...]:
        """Equal for aspects that come to the same fields."""
        return Aspect.SPLIT in aspects, *(tuple(self._columns(part, aspects)) for part in self.parts)

    def hashes(self, aspects: Aspect) -> Array:
        """For each sample, a hash of those aspects, or 0 if it has no field among them."""
        hashes = np.zeros(len(self), np.uint64)
        for part, first in zip(self.parts, self.starts.tolist(), strict=False):
            salt = np.uint64(text_hash(part.name) if Aspect.SPLIT in aspects else 0)
            columns = self._columns(part, aspects)
            for rows in part.blocks() if columns else ():
                hashes[first : first + len(rows)] = row_hashes(part.fields, rows, columns) ^ salt
                first += len(rows)
        return hashes


def pair(old: Side, new: Side) -> Array:
    """For each new sample, the old one that it is, or -1. Equal samples are paired in their order."""
    partners = np.full(len(new), -1, np.int32 if len(old) < 1 << 31 else np.int64)
    taken, tried = np.zeros(len(old), bool), set()
    for aspects in _ROUNDS:
        if taken.all() or partners.min(initial=0) >= 0:
            break
        if (evidence := (old.evidence(aspects), new.evidence(aspects))) not in tried:
            tried.add(evidence)
            _pair_equal(old.hashes(aspects), new.hashes(aspects), taken, partners)
    return partners


def _pair_equal(old: Array, new: Array, taken: Array, partners: Array) -> None:
    shares = 16 if len(old) + len(new) > _SORTED_AT_ONCE else 1
    old_shares, new_shares = (hashes.view(np.uint8)[::8] % shares for hashes in (old, new))
    old_shares[taken | (old == 0)] = shares
    new_shares[partners >= 0] = shares
    for share in range(shares):
        olds, news = _by_hash(old, old_shares == share), _by_hash(new, new_shares == share)
        if len(olds):
            ours, theirs = old[olds], new[news]
            places = ours.searchsorted(theirs) + np.arange(len(theirs)) - theirs.searchsorted(theirs)
            found = (places < len(ours)) & (ours.take(places, mode="clip") == theirs)
            partners[news[found]] = olds[places[found]]
            taken[olds[places[found]]] = True


def _by_hash(hashes: Array, chosen: Array) -> Array:
    indices = np.flatnonzero(chosen)
    return indices[hashes[indices].argsort(kind="stable")]


class Lookup:
    """Finds hashes among `known` ones. 0 stands for none, and is never found."""

    def __init__(self, known: Array) -> None:
        self._order = known.argsort()
        self._sorted = known[self._order]

    def places(self, hashes: Array) -> Array:
        """Where each is among the known ones, or -1."""
        if not len(self._order):
            return np.full(len(hashes), -1)
        at = np.minimum(self._sorted.searchsorted(hashes), len(self._order) - 1)
        return np.where((self._sorted[at] == hashes) & (hashes != 0), self._order[at], -1)
