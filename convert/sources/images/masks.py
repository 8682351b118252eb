"""Telling masks from images, and pairing each image with its own."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from convert.sources.files.tree import join
from convert.values import words as naming
from convert.values.columns import Bad, Source
from readers.errors import DatasetError
from readers.text import listed

_MASK_WORDS = naming.MASKS | {"annot", "truth", "truths", "gts"}
# People wear masks and bottles have labels, so these words may also name a class.
_EVERYDAY = {"mask", "masks", "label", "labels", "truth", "scribble"}
_WEARING = {"with", "without", "no", "non", "not"}
_PLAIN_WORDS = {"original", "originals", "raw", "rgb", "frame", "frames"}
_ROLES = "|".join(sorted(naming.IMAGES | _MASK_WORDS, key=len, reverse=True))
_ROLE_AFFIX = re.compile(rf"^({_ROLES})[\W_]*|[\W_]*({_ROLES})$", re.IGNORECASE)
_MASK_ENDING = re.compile(r"[-_. ](?:mask|seg|segmentation|gt|label|trimap)(?:[-_]\d+)?(?=\.\w+(?:/|$))", re.IGNORECASE)
_MASK_MARK = re.compile(rf"{_MASK_ENDING.pattern}|(?<![^/])(?:mask|seg|gt|label)[-_. ]?(?=\d)", re.IGNORECASE)
Folders = dict[str, list[str]]


@dataclass
class Masks:
    """`of` maps an image's path to its mask's. `folders` hold images that ought to have one.

    `orphans` are the masks without an image, each with the folder where that would be.
    """

    of: dict[str, str | Bad] = field(default_factory=dict)
    folders: set[str] = field(default_factory=set)
    orphans: list[tuple[str, str]] = field(default_factory=list)

    def add(self, folder: str, images: dict[str, str], masks: dict[str, str]) -> None:
        """Both map a path to what an image and its mask have in common."""
        self.folders.add(folder)
        by_core: dict[str, list[str]] = {}
        for path, core in masks.items():
            by_core.setdefault(core, []).append(path)
        uses = Counter(images.values())
        for path, core in images.items():
            if found := by_core.get(core):
                alone = len(found) == uses[core] == 1
                self.of[path] = found[0] if alone else Bad(f"several images or masks share its stem ({listed(found)})")
        self.orphans += [(folder, path) for path, core in masks.items() if core not in uses]


def separate(files: Folders, where: str, source: Source) -> tuple[Folders, Masks]:
    """The files that are samples, by folder, and their masks."""
    masks, pairs = Masks(), _folder_pairs(files, where, source)
    for folder, home in sorted(pairs.items()):
        if home in masks.folders:
            rivals = sorted(other for other in pairs if pairs[other] == home)
            raise DatasetError(
                f"{where}: {listed(rivals)} all hold masks for {home!r}. Move all but one away, "
                f"or convert {home!r} alone."
            )
        cores = max(_spellings(files[home], files[folder]), key=lambda c: _shared(*c))
        masks.add(home, _paths(home, files[home], cores[0]), _paths(folder, files[folder], cores[1]))
    images = {folder: names for folder, names in files.items() if folder not in pairs}
    for folder, names in images.items():
        text = "/".join(names).lower()  # searched first for plain words, which is many times quicker
        if folder not in masks.folders and any(word in text for word in ("mask", "seg", "gt", "label", "trimap")):
            images[folder] = _without_own_masks(folder, names, masks)
    return images, masks


def _paths(folder: str, names: list[str], cores: list[str]) -> dict[str, str]:
    return {join(folder, name): core for name, core in zip(names, cores, strict=True)}


def _without_own_masks(folder: str, names: list[str], masks: Masks) -> list[str]:
    """`1_mask.png` or `mask_1.png`, beside `1.png`, `image_1.png` or `1_sat.png`."""
    marked = [name for name in names if _MASK_MARK.search(name)]
    plain = [name for name in names if not _MASK_MARK.search(name)]
    if not plain or not marked:
        return names
    own = _bare([_MASK_MARK.sub("", name) for name in marked])
    # `1_nomask.png` is another class.
    spellings = _SPELLINGS[1:2] if "mask" in plain[0].lower() else _SPELLINGS[1:]
    cores = max((spell(plain) for spell in spellings), key=lambda cores: _shared(cores, own))
    if 2 * _shared(cores, own) < max(len(set(own)), len(plain)):
        return names
    masks.add(folder, _paths(folder, plain, cores), _paths(folder, marked, own))
    return plain


def _stems(names: list[str]) -> list[str]:
    return [unicodedata.normalize("NFC", naming.stem(name)) for name in names]


def _bare(names: list[str]) -> list[str]:
    return [_ROLE_AFFIX.sub("", stem) or stem for stem in _stems(names)]


def _common_start(items: Sequence[Sequence[str]]) -> int:
    differing = (at for at, column in enumerate(zip(*items, strict=False)) if len(set(column)) > 1)
    return next(differing, min(map(len, items)))


def _without_ending(names: list[str]) -> list[str]:
    """Stems without the words that all of them end in, such as `_leftImg8bit`."""
    stems = _stems(names)
    shared = stems[0][len(stems[0]) - _common_start([stem[:0:-1] for stem in stems]) :]
    ending = re.search(r"([-_. ][^\W\d_][^\W_]*)+$", shared)
    return [stem.removesuffix(ending[0]) for stem in stems] if ending else stems


_SPELLINGS: tuple[Callable[[list[str]], list[str]], ...] = (_stems, _bare, _without_ending)


def _spellings(images: list[str], masks: list[str]) -> list[tuple[list[str], list[str]]]:
    return [(spell(images), spell(masks)) for spell in _SPELLINGS]


def _shared(first: list[str], second: list[str]) -> int:
    return len(set(first) & set(second))


def _words(path: str) -> list[str]:
    found = (re.fullmatch(r"(train|val|test)(annot|masks?|labels?)", word) or word for word in naming.words(path))
    return [part for word in found for part in ([word] if isinstance(word, str) else word.groups())]


def _folder_pairs(files: Folders, where: str, source: Source) -> dict[str, str]:
    """Each folder of masks, and the folder of its images."""
    depth = _common_start([folder.split("/") for folder in files])
    words = {folder: _words("/".join(folder.split("/")[depth:])) for folder in files}
    worded = {folder for folder in files if not _MASK_WORDS.isdisjoint(words[folder])}
    plain = sorted(set(files) - worded)
    masked = sorted(folder for folder in worded if _WEARING.isdisjoint(words[folder]))
    if not masked or not plain:
        return {}

    def outline(folder: str) -> tuple[str, ...]:
        return tuple(word for word in words[folder] if word not in naming.IMAGES and word not in _MASK_WORDS)

    twins = {outline(folder): folder for folder in plain}
    pairs: dict[str, str] = {}
    homes: dict[str, set[str]] = {}
    for folder in masked:
        twin = twins.get(outline(folder))
        if twin is not None and naming.is_image(" ".join(set(words[twin]) - set(words[folder]))):
            pairs[folder] = twin  # `images` and `masks` are a pair even where their stems are not
            continue
        homes = homes or _homes(files, plain)
        own = set(words[folder])
        merits = {home: len(own & set(words[home])) for home in _with_its_stems(files[folder], homes)}
        top = max(merits.values(), default=0)
        best = sorted(home for home, merit in merits.items() if merit == top)
        marked = all(map(_MASK_ENDING.search, files[folder]))
        # One of many folders side by side whose files are all numbered alike is a class, such as `ski_mask`.
        siblings = sum(home.rpartition("/")[0] == folder.rpartition("/")[0] for home in merits)
        if siblings > 2 and not marked:
            continue
        sure = [home for home in best if marked or _is_pair(own, set(words[home]))]
        if len(sure) > 1:
            raise DatasetError(
                f"{where}: {folder!r} could hold the masks of any of {listed(sure)}. Name each split as SPLIT=PATH, "
                "or move the other folders away."
            )
        if sure:
            pairs[folder] = sure[0]
        elif best:
            source.warnings.append(
                f"{folder!r} was taken for samples, though its files are named as those of {best[0]!r} are. "
                "If they are masks, name the two folders images and masks"
            )
    return pairs


def _homes(files: Folders, plain: list[str]) -> dict[str, set[str]]:
    homes: dict[str, set[str]] = {}
    for folder in plain:
        for spell in _SPELLINGS:
            for core in spell(files[folder]):
                homes.setdefault(core, set()).add(folder)
    return homes


def _with_its_stems(names: list[str], homes: dict[str, set[str]]) -> set[str]:
    """The folders that have an image for at least half of these files."""
    counts = (Counter(home for core in spell(names) for home in homes.get(core, ())) for spell in _SPELLINGS)
    return {home for count in counts for home, number in count.items() if 2 * number >= len(names)}


def _is_pair(mask: set[str], image: set[str]) -> bool:
    """`face` and `face_mask` may be two classes with files numbered alike, so the names must say more than that."""
    own = image - mask
    by_split = not own and not image.isdisjoint(naming.SPLITS) and image <= {*naming.SPLITS, *naming.FILLERS}
    said = mask - image
    only_masks = said - {"ground"} <= _MASK_WORDS and not said <= _EVERYDAY
    return bool(by_split or only_masks or own & _PLAIN_WORDS or naming.is_data(" ".join(own)))
