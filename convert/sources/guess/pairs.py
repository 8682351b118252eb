"""Which pictures are samples, and which go with them: masks, and second pictures of the same thing."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace

from convert.sources.guess import marks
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
    """The files that are samples, and their partners. Structure is asked first, and words settle what it leaves."""
    judge = Judge(inventory, not volumes, trail)
    pairs = [] if pins.label_regex else judge.between_folders(files)
    worded = _by_words(_without_partners(files, pairs), {pair.home.folder for pair in pairs})
    pairs += _wanted(worded, pins, trail)
    samples = _without_partners(files, pairs)
    inside = [] if pins.label_regex or volumes else judge.within_folders(samples)
    divided = {pair.home.folder for pair in inside}
    for folder, names in samples.items():
        inside += [] if folder in divided else marks.within(folder, names, volumes)
    homes = {pair.home.folder: pair.home for pair in inside}
    samples |= {folder: list(home.names) for folder, home in homes.items()}
    return samples, inside + [_moved(pair, homes) for pair in pairs]


def _without_partners(files: Folders, pairs: list[Pair]) -> Folders:
    taken = {pair.partner.folder for pair in pairs}
    return {folder: names for folder, names in files.items() if folder not in taken}


def _moved(pair: Pair, homes: dict[str, Family]) -> Pair:
    """Where only some files of its folder of samples turned out to be samples."""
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


def _by_words(files: Folders, kept: Collection[str]) -> list[Pair]:
    """Folders that are named as partners are, wherever they lie. Those in `kept` hold samples."""
    text = "/".join(files).lower()
    if not any(word in text for word in _ROLES):
        return []
    depth = len(common_start([folder.split("/") for folder in files]))
    said = {folder: [word for name in folder.split("/")[depth:] for word in words.of(name)] for folder in files}
    worded = _worded(said) - set(kept)
    plain = {folder: files[folder] for folder in sorted(files.keys() - worded)}
    homes, twins = Homes(plain), {_outline(said[folder]): folder for folder in plain}
    named = [folder for folder in sorted(worded) if plain and words.WEARING.isdisjoint(said[folder])]
    return [pair for folder in named for pair in _pairs_of(folder, files[folder], homes, twins, said)]


def _worded(said: dict[str, list[str]]) -> set[str]:
    """The folders that may hold partners. If all may, those that a model is given do not."""
    worded = {folder for folder, own in said.items() if not _ROLES.isdisjoint(own)}
    if len(worded) < len(said):
        return worded
    unmasked = {folder for folder in worded if words.MASK_FOLDERS.isdisjoint(said[folder])}
    return worded - ({folder for folder in unmasked if not words.GIVEN.isdisjoint(said[folder])} or unmasked)


def _outline(said: list[str]) -> tuple[str, ...]:
    return tuple(word for word in said if word not in words.IMAGES and word not in words.MASK_FOLDERS)


def _pairs_of(
    folder: str, names: list[str], homes: Homes, twins: dict[tuple[str, ...], str], said: dict[str, list[str]]
) -> list[Pair]:
    is_mask, twin = not words.MASK_FOLDERS.isdisjoint(said[folder]), twins.get(_outline(said[folder]))
    # `images` and `masks` are a pair even where their stems are not.
    if not is_mask or (twin is not None and words.IMAGES.isdisjoint(set(said[twin]) - set(said[folder]))):
        twin = None
    return [
        _whole_folder(aligned(homes.family(home), partner, is_mask))
        for partner in marks.families(folder, names)
        for home in (_sure_homes(partner, homes, said) if twin is None else [twin])
    ]


def _whole_folder(pair: Pair) -> Pair:
    """Where each sample has a folder, all the masks there are its own, whatever their names."""
    if len(pair.home.names) > 1 or not pair.is_mask or (pair.shared == len(pair.partner.names) == 1):
        return pair
    home, partner = (Family(family.folder, family.names, lone=True) for family in (pair.home, pair.partner))
    return Pair(home, partner, True, len(partner.names) > 1) if parent(home.folder) else pair


def _sure_homes(partner: Family, homes: Homes, said: dict[str, list[str]]) -> list[str]:
    found, own = homes.of(partner), set(said[partner.folder])
    marked = all(words.has(stem(name), words.MASK_MARKS) for name in partner.names[:50])
    siblings = [home for home in found if parent(home) == parent(partner.folder)]
    # One of many folders side by side whose files are all numbered alike is a class, such as `ski_mask`.
    if len(siblings) > 2 and homes.overlap(siblings) and not marked:
        return []
    sure = [home for home in homes.nearest(partner, found) if marked or _is_pair(own, set(said[home]))]
    if not homes.overlap(sure):
        return sure
    if words.MASK_FOLDERS.isdisjoint(own):
        return []
    raise NoReadingError(f"{partner.folder!r} could go with any of {listed(sure)}. Name each split as SPLIT=PATH.")


def _is_pair(partner: set[str], home: set[str]) -> bool:
    """`face` and `face_mask` may be two classes with files numbered alike, so the names must say more than that."""
    own, said = home - partner, partner - home
    if not own:
        return len(home) != 1 or home <= set(SPLITS)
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
