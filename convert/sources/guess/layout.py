"""What the folders above each sample mean: a split, a class, or nothing at all."""

from collections import defaultdict
from dataclasses import dataclass

from convert.sources.guess import classes, splits
from convert.sources.guess.splits import Parts
from convert.sources.guess.trail import Trail
from convert.sources.inventory import Folders
from convert.sources.pins import Pins
from convert.sources.recipe import FieldSpec, Recipe
from convert.values import words
from convert.values.names import SPLITS, as_key, composed, in_split_order, parent
from readers.text import listed


@dataclass(frozen=True)
class Place:
    """`split` is the part of the path that stands for `split_name`, if any does. A `group` is no class."""

    split: str | None = None
    split_name: str | None = None
    label: str | None = None
    group: str | None = None
    is_left_out: bool = False


def empty_folders(folders: Folders) -> list[str]:
    """An empty folder may be a class that has no samples here; one that holds only other files is not."""
    occupied = {""}
    for folder in (folder for folder, names in folders.items() if names):
        while folder not in occupied:
            occupied.add(folder)
            folder = parent(folder)
    return [folder for folder in folders if folder not in occupied]


def places(files: Folders, empty: list[str], paired: bool, pins: Pins, trail: Trail) -> dict[str, Place]:
    whole = _below_common({folder: tuple(folder.split("/")) if folder else () for folder in [*files, *empty]}, files)
    if not pins.label_regex and (both := _with_split_and_class(whole, files)):
        trail.because("each folder's name is a split and a class")
        return both
    split_of, named, parts = _below_splits(whole, files, "/" in (pins.label_regex or ""), trail)
    # With a pattern for the label, the first level still orders the samples.
    labels, groups = classes.top_level(parts), classes.Classes()
    if not pins.label_regex:
        labels, groups = classes.of_folders(_below_role(parts, files) if paired else parts, files, trail)
        if not classes.are_classes(labels, split_of, files, paired, trail):
            labels, groups = {}, labels
    found = {}
    for folder, split in split_of.items():
        name = named.get(split or splits.REST)
        is_left_out = bool(named and whole[folder] and not name)
        found[folder] = Place(split, name, labels.get(folder), groups.get(folder), is_left_out)
    return found


def _below_role(parts: dict[str, Parts], files: Folders) -> dict[str, Parts]:
    """What is left of `left/` and `right/`, once they are paired, is no class."""
    while len({parts[folder][:1] for folder in files}) == 1 and all(parts[folder] for folder in files):
        parts = {folder: own[1:] if folder in files else () for folder, own in parts.items()}
    return parts


def _with_split_and_class(parts: dict[str, Parts], files: Folders) -> dict[str, Place]:
    tops = {folder: parts[folder][0] if parts[folder] else "" for folder in files}
    both = splits.with_classes(set(tops.values()))
    found = {}
    for folder, top in tops.items() if both else ():
        split, label = both[top]
        start = max(top.lower().find(split), 0)
        found[folder] = Place(top[start : start + len(split)], split, label)
    return found


def _below_common(parts: dict[str, Parts], files: Folders) -> dict[str, Parts]:
    """Drop the leading folders that all samples share, such as `images/`, unless they could be a split or a class."""
    while len(tops := {parts[folder][:1] for folder in files}) == 1 and (top := tops.pop()):
        could_be_class = all(len(parts[folder]) == 1 for folder in files) and not words.is_image(top[0])
        if top[0].lower() in SPLITS or (could_be_class and any(own and own[:1] != top for own in parts.values())):
            break
        parts = {folder: own[1:] for folder, own in parts.items() if own[:1] == top}
    return parts


def _warn_of_folds(parts: dict[str, Parts], trail: Trail) -> None:
    if len(folds := {own[0] for own in parts.values() if own and "fold" in words.of(own[0])}) > 1:
        trail.warn(f"the splits of {listed(sorted(folds))} were merged, so a picture may be in several. Name one fold")


def _below_splits(
    parts: dict[str, Parts], files: Folders, strictly: bool, trail: Trail
) -> tuple[dict[str, str | None], dict[str, str], dict[str, Parts]]:
    """Each folder's split as its path spells it; the splits by that; and what the paths say besides."""
    level, named = splits.of_folders([parts[folder] for folder in files], trail, strictly)
    split_of = {folder: own[level] if own[level:] and own[level] in named else None for folder, own in parts.items()}
    if named:
        trail.because(f"the folders {listed(sorted(named.keys() - {splits.REST}))} are splits")
    if level:
        _warn_of_folds(parts, trail)
    by_split: dict[str | None, dict[str, Parts]] = defaultdict(dict)
    for folder, own in parts.items():
        by_split[split_of[folder]][folder] = own
    rest: dict[str, Parts] = {}
    for split, own_parts in by_split.items():
        is_rest = not named or (split is None and splits.REST in named)
        below = own_parts if is_rest else _without_split(own_parts, split, level, files)
        rest |= classes.below_fillers(below, files, named.get(split or "", "train"))
    return split_of, named, rest


def _without_split(parts: dict[str, Parts], split: str | None, level: int, files: Folders) -> dict[str, Parts]:
    # An archive unpacked into a folder of its own name gives `test/test`.
    twice = all(own[level + 1 : level + 2] == (split,) for folder, own in parts.items() if folder in files)
    end = level + (2 if twice else 1)
    return {folder: own[:level] + own[end:] if split else () for folder, own in parts.items()}


def names(found: dict[str, Place], files: Folders, pins: Pins, trail: Trail) -> Recipe:
    """What the splits and classes are called, where the folders of the samples alone would not give that."""
    maps = {"split": _as_map({own.split: own.split_name for own in found.values() if own.split and own.split_name})}
    seen: dict[str, set[str]] = defaultdict(set)
    for place in (found[folder] for folder in files):
        if place.label:
            seen[place.split_name or "train"].add(place.label)
    if pins.label_regex or not seen:
        return Recipe(map=maps)
    same = _respelled(seen)
    stated = _stated_classes({own.label for own in found.values() if own.label}, seen, same, trail)
    fields = {"label": FieldSpec(classes=tuple(map(as_key, stated)))} if stated else {}
    return Recipe(map=maps | {"label": _as_map(same)}, fields=fields)


def _as_map(names: dict[str, str]) -> dict[str, str]:
    return {as_key(spelled): as_key(name) for spelled, name in names.items() if spelled != name}


def _respelled(seen: dict[str, set[str]]) -> dict[str, str]:
    """One name for a class that is in two forms of Unicode, or that each split spells its own way."""
    spellings: dict[str, list[tuple[str, str]]] = defaultdict(list)
    for split in in_split_order(seen):
        for name in sorted(seen[split]):
            has_split = len(seen) > 1 and split[:3] in name.lower()
            bare = words.without_split(composed(name)) if has_split else composed(name)
            spellings[bare.casefold().replace(" ", "_").replace("-", "_")].append((split, name))
    found: dict[str, str] = {}
    for own in (own for own in spellings.values() if len({name for _, name in own}) > 1):
        composed_names = [composed(name) for _, name in own]
        # `A` and `a` in one split are two classes.
        if len(set(composed_names)) == 1 or len(dict(own)) == len(own):
            found |= {name: words.without_split(composed_names[0]) or composed_names[0] for _, name in own}
    return found


def _is_open_set(trained: set[str], used: set[str]) -> bool:
    """Flaws are found by training on sound parts alone, and people or letters are told that were never trained on."""
    is_sound = {name.lower() for name in trained} <= words.SOUND
    return is_sound or classes.are_numbers(used) or all(words.has(name, words.KINDS) for name in used)


def _stated_classes(
    folders: set[str], filled: dict[str, set[str]], same: dict[str, str], trail: Trail
) -> list[str] | None:
    """`filled` are the class folders that hold samples, by split."""
    known = sorted({same.get(name, name) for name in folders})
    seen = {split: {same.get(name, name) for name in own} for split, own in filled.items()}
    first, used = in_split_order(seen)[0], set().union(*seen.values())
    trail.because(f"the folders {listed(sorted(used))} are classes")
    if (later := sorted(used - seen[first])) and not _is_open_set(seen[first], used):
        trail.warn(f"{listed(later)} have no images in {first!r}")
    if unused := sorted(set(known) - used):
        trail.warn(f"the folders {listed(unused)} are empty; they are kept as classes")
    return classes.in_number_order(known, trail) or (known if unused else None)
