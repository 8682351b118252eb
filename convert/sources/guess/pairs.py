"""Which pictures are samples, and which go with them: masks, and second pictures of the same thing."""

import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace

from convert.sources.guess import marks, strays
from convert.sources.guess.families import Family, Homes, Pair, aligned, common_start
from convert.sources.guess.grids import Judge
from convert.sources.guess.trail import NoReadingError, Trail, Weight
from convert.sources.inventory import Folders, Inventory
from convert.sources.pins import Pins
from convert.values import words
from convert.values.names import SPLITS, leaf, parent, stem, suffix
from readers.text import listed

_ROLES = words.MASK_FOLDERS | words.PARTNERS | words.PREVIEWS
_RESERVED = ("image", "label", "key", "split", "group", "text", "boxes")


def find(inventory: Inventory, files: Folders, volumes: bool, pins: Pins, trail: Trail) -> tuple[Folders, list[Pair]]:
    """The files that are samples, and their partners."""
    judge = Judge(inventory, not volumes, trail)
    pairs = _between_folders(files, judge, pins, trail)
    samples = _without_partners(files, pairs)
    inside = _within_folders(samples, judge, volumes, pins)
    if not (pairs or inside or volumes or pins.label_regex):
        inside = strays.pairs(samples, judge, trail)
        samples = _without_partners(samples, [pair for pair in inside if pair.partner.folder != pair.home.folder])
    homes = {pair.home.folder: pair.home for pair in inside}
    samples |= {folder: list(home.names) for folder, home in homes.items()}
    # Only now does `masks/1.png` fit `1_before.png`, which lay among `1_after.png` and its like.
    later = [pair for pair in _ByWords(samples, homes, judge).pairs() if pair.is_mask] if homes else []
    return _without_partners(samples, later), inside + [_moved(pair, homes) for pair in pairs] + later


def _within_folders(samples: Folders, judge: Judge, volumes: bool, pins: Pins) -> list[Pair]:
    inside = [] if pins.label_regex or volumes else judge.within_folders(samples)
    marked = [pair for folder, names in samples.items() for pair in marks.within(folder, names, volumes)]
    # Only words tell that `1_mask_2.png` is a second mask.
    divided = {pair.home.folder for pair in inside} - {pair.home.folder for pair in marked if pair.many}
    inside = [pair for pair in inside if pair.home.folder in divided]
    return inside + [pair for pair in marked if pair.home.folder not in divided]


def _between_folders(files: Folders, judge: Judge, pins: Pins, trail: Trail) -> list[Pair]:
    """What structure is sure of comes first, then what words say, and last what is in doubt."""
    sure = [] if pins.label_regex else judge.between_folders(files, in_doubt=False)
    worded = _ByWords(_without_partners(files, sure), {pair.home.folder for pair in sure}, judge).pairs()
    worded = _wanted(worded, pins, trail)
    if sure or pins.label_regex:
        return sure + worded
    later = judge.between_folders(_without_partners(files, worded), in_doubt=True)
    # The mask of a second picture is one more mask of the sample.
    homes = {pair.partner.folder: Family(pair.home.folder, pair.home.names) for pair in later}
    moved = (_moved(pair, homes) for pair in worded)
    return list({(pair.home.folder, pair.partner.path): pair for pair in moved}.values()) + later


def _without_partners(files: Folders, pairs: list[Pair]) -> Folders:
    taken = {pair.partner.folder for pair in pairs}
    return {folder: names for folder, names in files.items() if folder not in taken}


def _moved(pair: Pair, homes: dict[str, Family]) -> Pair:
    """To another home, where the files of its own turned out not to be the samples, or not all."""
    home = homes.get(pair.home.folder)
    return replace(aligned(home, pair.partner, pair.is_mask), role=pair.role) if home else pair


def _wanted(pairs: list[Pair], pins: Pins, trail: Trail) -> list[Pair]:
    """Folders named as second pictures are may be classes all the same."""
    masks = [pair for pair in pairs if not words.MASKS.isdisjoint(pair.words)]
    if "/" in (pins.label_regex or ""):
        return masks
    if others := sorted({pair.partner.folder for pair in pairs if not pair.is_mask}):
        text = f"the files of {listed(others)} are named as others are"
        return masks if trail.choose(Weight.OFFER, text, "they go with those", "they are samples too") else pairs
    return pairs


class _ByWords:
    """Folders that are named as partners are, wherever they lie. Those in `kept` hold samples."""

    def __init__(self, files: Folders, kept: Collection[str], judge: Judge) -> None:
        text = "/".join(files).lower()
        self._files, self._judge = files if any(word in text for word in _ROLES) else {}, judge
        self._depth = len(common_start([folder.split("/") for folder in files]))
        self._said = {folder: self._words(folder) for folder in self._files}
        self._worded = _worded(self._said) - set(kept)
        plain = {folder: files[folder] for folder in sorted(self._files.keys() - self._worded)}
        self._homes, self._twins = Homes(plain), {_outline(self._said[folder]): folder for folder in plain}
        self._seen: dict[tuple[str, ...], bool] = {}

    def _words(self, folder: str) -> list[str]:
        return [word for name in folder.split("/")[self._depth :] for word in words.of(name)]

    def pairs(self) -> list[Pair]:
        folders = [folder for folder in sorted(self._worded) if self._twins and not _is_worn(folder)]
        return [pair for folder in folders for pair in self._of_one_sample(folder) or self._of_folder(folder)]

    def _twin(self, folder: str) -> Family | None:
        """`images` and `masks` are a pair even where their stems are not."""
        said = self._words(folder)
        twin = self._twins.get(_outline(said))
        if twin is None or words.MASK_FOLDERS.isdisjoint(said) or not words.IMAGES & {*self._said[twin]} - {*said}:
            return None
        return self._homes.family(twin)

    def _of_one_sample(self, folder: str) -> list[Pair]:
        """`masks/7/` holds all the masks of `images/7.png`."""
        home = self._twin(parent(folder))
        if home is None or leaf(folder) not in home.ids:
            return []
        partner = Family(folder, tuple(self._files[folder]), lone=True)
        return [Pair(home, partner, is_mask=True, many=True, role="mask")]

    def _of_folder(self, folder: str) -> list[Pair]:
        is_mask, twin = not words.MASK_FOLDERS.isdisjoint(self._said[folder]), self._twin(folder)
        return [
            _with_several(aligned(home, partner, is_mask))
            for partner in marks.families(folder, self._files[folder])
            for home in ([twin] if twin else map(self._homes.family, self._sure_homes(partner)))
        ]

    def _sure_homes(self, partner: Family) -> list[str]:
        homes = self._homes
        near = homes.nearest(partner, homes.of(partner))
        marked = all(words.has(stem(name), words.MASK_MARKS) for name in partner.names[:50])
        siblings = [home for home in near if parent(home) == parent(partner.folder)]
        # One of many folders side by side whose files are all numbered alike is a class, such as `ski_mask`.
        if len(siblings) > 2 and homes.overlap(siblings) and not marked:
            return []
        sure = [home for home in near if marked or self._belongs(partner, home)]
        if not homes.overlap(sure):
            return sure
        if words.MASK_FOLDERS.isdisjoint(self._said[partner.folder]):
            return []
        raise NoReadingError(f"{partner.folder!r} could go with any of {listed(sure)}. Name each split as SPLIT=PATH.")

    def _belongs(self, partner: Family, home: str) -> bool:
        if _is_pair(set(self._said[partner.folder]), set(self._said[home])):
            return True
        pair = aligned(self._homes.family(home), partner)
        if pair.words not in self._seen:
            self._seen[pair.words] = self._judge.sees_masks(pair)
        return self._seen[pair.words]


def _worded(said: dict[str, list[str]]) -> set[str]:
    """The folders that may hold partners. If all may, those that a model is given do not."""
    worded = {folder for folder, own in said.items() if not _ROLES.isdisjoint(own)}
    if len(worded) < len(said):
        return worded
    unmasked = {folder for folder in worded if words.MASK_FOLDERS.isdisjoint(said[folder])}
    return worded - ({folder for folder in unmasked if not words.GIVEN.isdisjoint(said[folder])} or unmasked)


def _is_worn(folder: str) -> bool:
    return any(words.has(name, _ROLES) and words.has(name, words.WEARING) for name in folder.split("/"))


def _outline(said: list[str]) -> tuple[str, ...]:
    return tuple(word for word in said if word not in words.IMAGES and word not in words.MASK_FOLDERS)


def _with_several(pair: Pair) -> Pair:
    """Where masks do not match one to one: `7_0.png` and `7_1.png`, or any in a folder that has one sample."""
    home, partner = pair.home, pair.partner
    if not pair.is_mask or pair.shared == len(partner.names):
        return pair
    if len(home.names) == 1 and parent(home.folder):
        home, partner = (Family(own.folder, own.names, lone=True) for own in (home, partner))
        return Pair(home, partner, True, len(partner.names) > 1)
    numbered = [re.fullmatch(r"(.+)_\d+", own) for own in partner.stems]
    if 2 * pair.shared >= len(home.names) or not all(numbered):
        return pair
    firsts = sorted({f"{match[1]}." for match in numbered if match})
    own = aligned(Family(home.folder, home.names), Family(partner.folder, tuple(firsts)))
    whole = replace(own.partner, names=partner.names, ending=f"{own.partner.ending}_")
    return Pair(own.home, whole, True, True) if own.shared == len(firsts) else pair


def _is_pair(partner: set[str], home: set[str]) -> bool:
    """`face` and `face_mask` may be two classes with files numbered alike, so the names must say more than that."""
    own, said = home - partner, partner - home
    if not own:
        return len(home) != 1 or home <= set(SPLITS) or not said.isdisjoint(words.TRUTHS - words.EVERYDAY_MASKS)
    only_masks = said - {"ground"} <= words.MASK_FOLDERS and not said <= words.EVERYDAY_MASKS
    return only_masks or not own.isdisjoint(words.PLAIN_PICTURES | words.GIVEN | words.DATA)


def field_names(pairs: list[Pair]) -> list[str]:
    """`mask` for a sample's one mask, or for the likeliest of several to hold classes. Others go by their words."""
    masks: dict[str, set[tuple[str, ...]]] = defaultdict(set)
    for pair in pairs:
        if pair.is_mask:
            masks[pair.home.folder].add(pair.words)
    # A split that has only some of the masks gives them the same names.
    fullest = max(masks.values(), key=len, default=set())
    rivals = {folder: fullest if own <= fullest else own for folder, own in masks.items()}
    return [_mask_name(pair.words, rivals[pair.home.folder]) if pair.is_mask else _name(pair) for pair in pairs]


def _mask_name(said: tuple[str, ...], rivals: set[tuple[str, ...]]) -> str:
    def rank(own: tuple[str, ...]) -> tuple[object, ...]:
        return words.MAIN_MASKS.isdisjoint(own), words.MASK_FOLDERS.isdisjoint(own), len(own), own

    if said == min(rivals, key=rank):
        return "mask"
    shared = {"mask", "masks"} | set.intersection(*map(set, rivals))
    return "_".join(["mask", *([word for word in said if word not in shared] or ["2"])])


def _name(pair: Pair) -> str:
    partner = pair.partner
    if partner.folder == pair.home.folder and partner.ending and not pair.role:
        return partner.ending.strip("-_. ").lower()
    name = "_".join(pair.words) or leaf(partner.folder) or suffix(partner.path)[1:]
    return f"image_{name}" if name in _RESERVED or not name[0].isalpha() else name
