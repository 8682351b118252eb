"""Which files go with which samples: masks, second pictures, annotations and captions, told by their shared stems."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

from convert.sources.guess.trail import NoReadingError
from convert.sources.inventory import Folders
from convert.values import words
from convert.values.names import SPLITS, join, leaf, parent, stem
from readers.text import listed

_MARK = re.compile(
    r".+?[-_. ](?P<last>[A-Za-z][A-Za-z0-9]*)(?P<n>[-_]\d+)?|(?P<first>[A-Za-z]+)[-_. ]?\d.*|(?P<all>[A-Za-z_]+)"
)
_VOLUME_MARK = re.compile(r".+[-_.](?P<last>[A-Za-z][A-Za-z0-9]*|000\d)|(?P<all>[A-Za-z][A-Za-z0-9_]*)")
_ROLES = words.MASK_MARKS | words.PARTNERS
_HINT = re.compile(rf"(?<![a-z])({'|'.join(sorted(_ROLES))})(?![a-z])")
_SCAN = re.compile(rf"(?i)t[12]\w{{0,2}}|ct|imaging|000\d|{'|'.join(sorted(_ROLES))}")
_MOST_HOMES, _MOST_SCANS = 64, 12


_Sequence = TypeVar("_Sequence", str, list[str])


def _common_start(items: list[_Sequence]) -> _Sequence:
    least, most = min(items), max(items)
    return least[: next((at for at, (a, b) in enumerate(zip(least, most, strict=False)) if a != b), len(least))]


@dataclass(frozen=True)
class Family:
    """Some files of a folder, whose stems are `prefix`, an id and `ending`. With `lone`, the folder is the id."""

    folder: str
    names: tuple[str, ...]
    prefix: str = ""
    ending: str = ""
    lone: bool = False

    @cached_property
    def stems(self) -> list[str]:
        return [unicodedata.normalize("NFC", stem(name)) for name in self.names]

    @cached_property
    def ids(self) -> set[str]:
        return {own[len(self.prefix) : len(own) - len(self.ending)] for own in self.stems}

    @property
    def path(self) -> str:
        return join(self.folder, self.names[0])

    def spellings(self) -> list["Family"]:
        """With each choice of what all its stems begin and end with, the shortest first."""
        start = _common_start(self.stems)
        end = _common_start([own[::-1] for own in self.stems])[::-1]
        prefixes = ["", *(start[: m.end()] for m in re.finditer(r"[-_. ]+|[^\W\d_](?=\d|$)", start))][:3]
        endings = ["", *(end[m.start() :] for m in re.finditer(r"[-_. ]+|(?<![^\W\d])[^\W\d_]", end))][::-1]
        pairs = {(p, e) for p in prefixes for e in ["", *endings[:5]] if len(p + e) < min(map(len, self.stems))}
        return [
            replace(self, prefix=p, ending=e) for p, e in sorted(pairs, key=lambda pair: (len("".join(pair)), pair))
        ]


@dataclass(frozen=True)
class Pair:
    """`partner` goes with the samples of `home`. With `many`, a sample has several of its files."""

    home: Family
    partner: Family
    is_mask: bool = False
    many: bool = False

    @property
    def shared(self) -> int:
        return len(self.home.ids & self.partner.ids)

    @property
    def words(self) -> tuple[str, ...]:
        """What the partner's path says that its sample's does not."""
        home, partner = (words.of(f"{f.folder} {f.prefix} {f.ending}") for f in (self.home, self.partner))
        return tuple(dict.fromkeys(word for word in partner if word not in home and word not in SPLITS))


def aligned(home: Family, partner: Family, is_mask: bool = False) -> Pair:
    """Spelled so that they share the most ids."""
    theirs = partner.spellings()
    return max(
        (Pair(own, other, is_mask) for own in home.spellings() for other in theirs), key=lambda pair: pair.shared
    )


def find(
    files: Folders, volumes: bool, forced: Collection[str] = (), only_masks: bool = False
) -> tuple[Folders, list[Pair]]:
    """The files that are samples, and their partners. Folders named in `forced` hold partners, whatever they are called."""
    pairs = [
        pair for pair in _between_folders(files, forced) if not only_masks or not words.MASKS.isdisjoint(pair.words)
    ]
    taken = {pair.partner.folder for pair in pairs}
    samples = {folder: names for folder, names in files.items() if folder not in taken}
    within = {f: own for f, names in samples.items() if len(names) > 1 and (own := _within(f, names, volumes))}
    samples |= {folder: list(own[0].home.names) for folder, own in within.items()}
    pairs = [
        aligned(within[p.home.folder][0].home, p.partner, p.is_mask) if p.home.folder in within else p for p in pairs
    ]
    return samples, [pair for own in within.values() for pair in own] + pairs


def _by_mark(names: Iterable[str], volumes: bool) -> dict[str, list[str]]:
    """By the word that a name ends or begins with, or is. Those without a word are under the empty one."""
    groups = defaultdict(list)
    for name in names:
        match = (_VOLUME_MARK if volumes else _MARK).fullmatch(stem(name))
        groups[next(filter(None, match.groups())) if match else ""].append(name)
    return groups


def _within(folder: str, names: list[str], volumes: bool) -> list[Pair]:
    """`1_mask.png` or `mask_1.png` beside `1.png`, or a subject's scans beside one another."""
    few = names if len(names) < 100 else names[:30] + names[len(names) // 2 :][:30] + names[-30:]
    if not volumes and not _HINT.search("/".join(few).lower()):
        return []
    groups = _by_mark(names, volumes)
    # Any endings will do for volumes, if several subjects have them or one is known for a scan or a mask.
    scans = volumes and len(groups) <= _MOST_SCANS and (len(names) > len(groups) or any(map(_SCAN.fullmatch, groups)))
    marked = {mark: own for mark, own in groups.items() if mark and (mark.lower() in _ROLES or scans)}
    plain = [name for mark, own in groups.items() if mark not in marked for name in own]
    if not plain and len(marked) > 1:
        plain = marked.pop(min(marked, key=lambda m: (words.is_mask(m), not words.has(m, words.GIVEN | words.DATA), m)))
    found = (_marked_pair(Family(folder, tuple(sorted(plain))), mark, own) for mark, own in marked.items() if plain)
    pairs = list(filter(None, found))
    return pairs if len(pairs) == len(marked) else []


def _marked_pair(home: Family, mark: str, names: list[str]) -> Pair | None:
    is_mask = words.has(mark, words.MASKS)
    if len(names) == len(home.names) == 1 and stem(names[0]) == mark:
        return Pair(replace(home, lone=True), Family(home.folder, tuple(names), mark, lone=True), is_mask)
    # `1_mask_2.png` is a further mask of `1.png`.
    firsts = sorted({re.sub(rf"(?<=[-_. ]{mark})[-_]\d+(?=\.\w+$)", "", name) for name in names})
    several = firsts != names
    pair = aligned(home, Family(home.folder, tuple(firsts)), is_mask)
    some = is_mask and pair.shared == len(firsts) and not pair.home.prefix + pair.home.ending
    # `1_nomask.png` is another class.
    if "mask" in (pair.home.prefix + pair.home.ending).lower() or not (
        some or 2 * pair.shared >= max(len(firsts), len(home.names))
    ):
        return None
    return replace(pair, many=several, partner=replace(pair.partner, names=tuple(names))) if several else pair


class Homes:
    """The folders of samples, by the ids of their files."""

    def __init__(self, files: Folders) -> None:
        self.files = files

    def family(self, folder: str) -> Family:
        return Family(folder, tuple(self.files[folder]))

    @cached_property
    def _by_id(self) -> dict[str, set[str]]:
        found = defaultdict(set)
        for folder in self.files:
            for own in set().union(*(family.ids for family in self.family(folder).spellings())):
                found[own].add(folder)
        return found

    def of(self, partner: Family) -> list[str]:
        """Those that have a sample for half of the partner's files, or a partner for half of their own."""
        for family in partner.spellings():
            homes = [self._by_id[own] for own in family.ids if 0 < len(self._by_id.get(own, ())) <= _MOST_HOMES]
            counts = Counter(home for own in homes for home in own)
            if 2 * len(homes) >= len(family.ids):
                return sorted(h for h, count in counts.items() if 2 * count >= min(len(family.ids), len(self.files[h])))
        return []

    def nearest(self, partner: Family, homes: list[str]) -> list[str]:
        """Of homes with the same ids, the one whose path has most in common with the partner's. Others may share it."""
        said = set(words.of(partner.folder))
        merits = {home: (home == partner.folder, len(said & set(words.of(home)))) for home in homes}
        ids = Counter(own for home in homes for own in self.family(home).ids)
        disjoint = max(ids.values(), default=0) < 2
        return [home for home in homes if disjoint or merits[home] == max(merits.values())]

    def overlap(self, homes: list[str]) -> bool:
        return len({own for home in homes for own in self.family(home).ids}) < sum(
            len(self.family(home).ids) for home in homes
        )


def _roles(files: Folders, forced: Collection[str]) -> tuple[dict[str, list[str]], list[str], list[str]]:
    """Each folder's words below what all share; the folders that may hold partners; and the rest."""
    depth = len(_common_start([folder.split("/") for folder in files]))
    said = {folder: words.of(" ".join(map(" ".join, map(words.of, folder.split("/")[depth:])))) for folder in files}
    worded = {
        f
        for f in files
        if not (words.MASK_FOLDERS | words.PARTNERS).isdisjoint(said[f]) or set(f.split("/")) & set(forced)
    }
    if len(worded) == len(files):
        unmasked = {folder for folder in worded if words.MASK_FOLDERS.isdisjoint(said[folder])}
        worded -= {folder for folder in unmasked if not words.GIVEN.isdisjoint(said[folder])} or unmasked
    return said, sorted(f for f in worded if words.WEARING.isdisjoint(said[f])), sorted(set(files) - worded)


def _between_folders(files: Folders, forced: Collection[str]) -> list[Pair]:
    text = "/".join(files).lower()
    if not forced and not any(word in text for word in words.MASK_FOLDERS | words.PARTNERS):
        return []
    said, worded, plain = _roles(files, forced)
    homes, pairs = Homes({folder: files[folder] for folder in plain}), []

    def outline(folder: str) -> tuple[str, ...]:
        return tuple(word for word in said[folder] if word not in words.IMAGES and word not in words.MASK_FOLDERS)

    twins = {outline(folder): folder for folder in plain}
    for folder in worded if plain else ():
        is_mask, twin = not words.MASK_FOLDERS.isdisjoint(said[folder]), twins.get(outline(folder))
        # `images` and `masks` are a pair even where their stems are not.
        sure = is_mask and twin is not None and not words.IMAGES.isdisjoint(set(said[twin]) - set(said[folder]))
        for partner in _families(folder, files[folder]):
            own = [str(twin)] if sure else _sure_homes(partner, homes, said, bool(set(folder.split("/")) & set(forced)))
            pairs += [_whole_folder(aligned(homes.family(home), partner, is_mask)) for home in own]
    return pairs


def _families(folder: str, names: list[str]) -> list[Family]:
    """One for each ending, where every sample has several files here, such as `_color` and `_labelIds`."""
    groups = _by_mark(names, False)
    several = 1 < len(groups) <= 8 and "" not in groups and len(set(map(len, groups.values()))) == 1
    families = [Family(folder, tuple(own)) for own in groups.values()] if several else []
    alike = all(aligned(families[0], other).shared == len(other.names) for other in families[1:])
    return families if several and alike else [Family(folder, tuple(names))]


def _whole_folder(pair: Pair) -> Pair:
    """Where each sample has a folder, all the masks there are its own, whatever their names."""
    if len(pair.home.names) > 1 or not pair.is_mask or (pair.shared == len(pair.partner.names) == 1):
        return pair
    home, partner = (Family(family.folder, family.names, lone=True) for family in (pair.home, pair.partner))
    return Pair(home, partner, True, len(partner.names) > 1) if parent(home.folder) else pair


def _sure_homes(partner: Family, homes: Homes, said: dict[str, list[str]], forced: bool) -> list[str]:
    found, own = homes.of(partner), set(said[partner.folder])
    marked = all(words.has(stem(name), words.MASK_MARKS) for name in partner.names[:50])
    siblings = [home for home in found if parent(home) == parent(partner.folder)]
    # One of many folders side by side whose files are all numbered alike is a class, such as `ski_mask`.
    if len(siblings) > 2 and homes.overlap(siblings) and not marked:
        return []
    sure = [home for home in homes.nearest(partner, found) if forced or marked or _is_pair(own, set(said[home]))]
    if homes.overlap(sure):
        raise NoReadingError(
            f"{partner.folder!r} could go with any of {listed(sure)}. Name each split as SPLIT=PATH, or write a recipe."
        )
    return sure


def _is_pair(partner: set[str], home: set[str]) -> bool:
    """`face` and `face_mask` may be two classes with files numbered alike, so the names must say more than that."""
    own, said = home - partner, partner - home
    by_split = not own and not home.isdisjoint(SPLITS) and home <= {*SPLITS, *words.FILLERS}
    only_masks = said - {"ground"} <= words.MASK_FOLDERS and not said <= words.EVERYDAY_MASKS
    return bool(
        by_split
        or only_masks
        or own & (words.PLAIN_PICTURES | words.GIVEN | words.DATA)
        or not home
        or (not own and len(home) > 1)
    )


def field_names(pairs: list[Pair]) -> list[str]:
    """`mask` for a sample's one mask, or the one of several that is likeliest to hold classes. Others go by their words."""
    masks: dict[str, set[tuple[str, ...]]] = defaultdict(set)
    for pair in pairs:
        masks[pair.home.folder] |= {pair.words} if pair.is_mask else set()
    names = []
    for pair in pairs:
        rivals = masks[pair.home.folder]
        if not pair.is_mask:
            said = [word for word in pair.words if word in words.PARTNERS] or pair.words
            names.append(
                pair.partner.ending.strip("-_. ").lower()
                if pair.partner.folder == pair.home.folder and pair.partner.ending
                else "_".join(said) or leaf(pair.partner.folder)
            )
        elif pair.words == min(rivals, key=lambda own: (words.CLASS_MASKS.isdisjoint(own), len(own), own)):
            names.append("mask")
        else:
            shared = set.intersection(*map(set, rivals))
            names.append(
                "_".join(
                    ["mask", *(word for word in pair.words if word not in shared | {"mask", "masks"})]
                ).removesuffix("_")
                if set(pair.words) - shared - {"mask", "masks"}
                else "mask_2"
            )
    return names


def with_kind(pair: Pair, are_masks: dict[str, bool]) -> Pair:
    """`are_masks` goes by the name of a folder."""
    return replace(pair, is_mask=pair.is_mask or any(map(are_masks.get, pair.partner.folder.split("/"))))
