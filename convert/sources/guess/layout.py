"""What the folders above each sample mean: a split, a class, or nothing at all."""

from collections import defaultdict
from dataclasses import dataclass

from convert.sources.guess import classes, splits
from convert.sources.guess.splits import Parts
from convert.sources.guess.trail import Trail
from convert.sources.inventory import Folders
from convert.sources.pins import Pins
from convert.values import words
from convert.values.names import SPLITS, in_split_order, parent
from readers.text import listed


@dataclass(frozen=True)
class Place:
    """`split` is the folder's name, or the part of it, that stands for `split_name`. A `group` is no class."""

    split: str | None = None
    split_name: str | None = None
    label: str | None = None
    group: str | None = None


def empty_folders(folders: Folders) -> list[str]:
    """An empty folder may be a class that has no samples here; one that holds only other files is not."""
    occupied = {""}
    for folder in (folder for folder, names in folders.items() if names):
        while folder not in occupied:
            occupied.add(folder)
            folder = parent(folder)
    return [folder for folder in folders if folder not in occupied]


def places(files: Folders, empty: list[str], paired: bool, pins: Pins, trail: Trail) -> dict[str, Place]:
    parts = _below_common({folder: tuple(folder.split("/")) if folder else () for folder in [*files, *empty]}, files)
    filled = [parts[folder] for folder in files]
    if not pins.label_regex and all(filled) and (both := splits.with_classes({own[0] for own in filled})):
        trail.because("each folder's name is a split and a class")
        return {f: Place(_spelling(parts[f][0], both[parts[f][0]][0]), *both[parts[f][0]]) for f in files}
    level, named = splits.of_folders(filled, trail, strictly="/" in (pins.label_regex or ""))
    split_of = {folder: own[level] if own[level:] and own[level] in named else None for folder, own in parts.items()}
    if named:
        trail.because(f"the folders {listed(sorted(named))} are splits")
        parts = _without_splits(parts, split_of, level, files)
    by_split: dict[str | None, dict[str, Parts]] = defaultdict(dict)
    for folder, own in parts.items():
        by_split[split_of[folder]][folder] = own
    parts = {
        f: own
        for s, group in by_split.items()
        for f, own in classes.below_fillers(group, files, named.get(s or "", "train")).items()
    }
    # With a pattern for the label, the first level still orders the samples.
    found = (
        {f: own[0] if own else None for f, own in parts.items()}
        if pins.label_regex
        else classes.of_folders(parts, files, trail)
    )
    are_classes = bool(pins.label_regex) or classes.are_classes(found, split_of, files, paired, trail)
    return {
        f: Place(
            split_of[f],
            named.get(split_of[f] or ""),
            found[f] if are_classes else None,
            None if are_classes else found[f],
        )
        for f in parts
    }


def _spelling(name: str, split: str) -> str:
    start = name.lower().index(split) if split in name.lower() else 0
    return name[start : start + len(split)]


def _below_common(parts: dict[str, Parts], files: Folders) -> dict[str, Parts]:
    """Drop the leading folders that all samples share, such as `images/`, unless they could be a split or a class."""
    while len(tops := {parts[folder][:1] for folder in files}) == 1 and (top := tops.pop()):
        is_last = all(len(parts[folder]) == 1 for folder in files)
        beside_empty_classes = (
            is_last and not words.is_image(top[0]) and any(own and own[:1] != top for own in parts.values())
        )
        if top[0].lower() in SPLITS or beside_empty_classes:
            break
        parts = {folder: own[1:] for folder, own in parts.items() if own[:1] == top}
    return parts


def _without_splits(
    parts: dict[str, Parts], split_of: dict[str, str | None], level: int, files: Folders
) -> dict[str, Parts]:
    # An archive unpacked into a folder of its own name gives `test/test`.
    single = {split_of[folder] for folder in files if parts[folder][level + 1 :][:1] != (split_of[folder],)}
    return {
        f: own[:level] + own[level + (1 if split_of[f] in single else 2) :] if split_of[f] else ()
        for f, own in parts.items()
    }


def class_names(found: dict[str, Place], files: Folders, trail: Trail) -> list[str] | None:
    """The classes, where the folders of the samples alone would not give them."""
    names = sorted({place.label for place in found.values() if place.label})
    seen: dict[str, set[str]] = defaultdict(set)
    for place in (found[folder] for folder in files if found[folder].label):
        seen[place.split_name or "train"].add(str(place.label))
    if not seen:
        return None
    first, used = in_split_order(seen)[0], set().union(*seen.values())
    trail.because(f"the folders {listed(sorted(used))} are classes")
    if later := sorted(used - seen[first]):
        trail.warn(f"{listed(later)} have no images in {first!r}")
    if unused := sorted(set(names) - used):
        trail.warn(f"the folders {listed(unused)} are empty; they are kept as classes")
    return classes.in_number_order(names, trail) or (names if unused else None)
