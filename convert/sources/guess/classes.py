"""Which level of folders, or which part of a name, is the class."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping

import numpy as np

from convert.sources.guess.splits import Parts
from convert.sources.guess.trail import Trail, Weight
from convert.sources.inventory import Folders
from convert.values import words
from convert.values.columns import Column, read_all
from convert.values.names import leaf, stem
from readers.text import listed

BY_PARENT = "--label-regex '([^/]+)/[^/]+$'"
_SHARD = re.compile(r"(.*[\W_])?(part|shard|batch|chunk|images|imgs)[\W_]?\d+", re.IGNORECASE)
_WORD_FIRST = re.compile(r"([^\W\d_]+(?:[-_ ][^\W\d_]+)*)[-_. ]*\(?\d[\d_-]*\)?\.\w+")
_WORD_LAST = re.compile(r"\d[\d_-]*[-_. ]([^\W\d_]+(?:[-_ ][^\W\d_]+)*)\.\w+")
# By folder, its class or None.
Classes = dict[str, str | None]


def below_fillers(parts: Mapping[str, Parts], filled: Collection[str], split: str) -> dict[str, Parts]:
    """Within one split, each folder from its first component that says something. `filled` folders hold samples."""
    while len(tops := {own[:1] for folder, own in parts.items() if folder in filled}) == 1 and (top := tops.pop()):
        said = {word for word in words.of(top[0]) if not (word.isdigit() and words.is_image(top[0]))}
        deeper = all(len(own) > 1 for folder, own in parts.items() if folder in filled)
        if not (said <= words.FILLERS | words.UNLABELLED | {split} or (split in said and deeper)):
            break
        parts = {folder: own[1:] if own[:1] == top else () for folder, own in parts.items()}
    return dict(parts)


def are_ids(names: Collection[str]) -> bool:
    """Whether names only number things, as `patient01` and `10253` do, and unlike `class1` or `001.albatross`."""
    if not all(re.search(r"\d", name) for name in names):
        return False
    hashes = all(re.fullmatch(r"[0-9a-f.-]{4,}", name) for name in names)
    firsts = {words.of(name)[0] for name in names}
    return hashes or (len(firsts) == 1 and not words.is_label(min(firsts)))


def of_folders(parts: Mapping[str, Parts], files: Folders, trail: Trail) -> Classes:
    """The first level, unless it only sorts or groups the level below."""
    tops = {folder: own[0] if own else None for folder, own in parts.items()}
    below: dict[str, set[str]] = defaultdict(set)
    for own in (parts[folder] for folder in files if parts.get(folder)):
        below[own[0]].add(own[1] if own[1:] else "")
    names, inner = sorted(below), set().union(*below.values())
    if len(names) < 2 or "" in inner:
        return tops
    if all(
        len(name) == 1 and all(len(own) > 1 and own[0].lower() == name.lower() for own in below[name]) for name in names
    ):
        trail.because("the folders named by a letter only sort the classes")
        return {folder: "/".join(own[1:]) or None for folder, own in parts.items()}
    shared = sorted(set.intersection(*below.values()))
    grouping = are_ids(names) and 1 < len(inner) < sum(map(len, below.values())) and not _say_nothing(inner)
    if len(shared) < 2 and not grouping:
        return _or_whole_paths(tops, parts, files, below, trail)
    answers = [f"{listed(names)} are the classes", f"{listed(sorted(inner))} are the classes"]
    text = f"the folders {listed(names)} could be classes, though each holds {listed(shared or sorted(inner))}"
    weight = Weight.OFFER if grouping or _say_nothing(inner) else Weight.WARN
    if trail.choose(weight, text, *answers[:: -1 if grouping else 1]) == grouping:
        return tops
    trail.because(f"{listed(names)} only group the classes")
    return {folder: own[1] if own[1:] else None for folder, own in parts.items()}


def _or_whole_paths(
    tops: Classes, parts: Mapping[str, Parts], files: Folders, below: dict[str, set[str]], trail: Trail
) -> Classes:
    """A deep tree that branches at every level may have its classes at the bottom."""
    deep = all(len(parts[folder]) > 2 for folder in files if folder in parts) and all(
        len(own) > 1 for own in below.values()
    )
    text = f"the folders {listed(sorted(below))} were taken for classes, though each holds a tree of folders"
    if deep and trail.choose(Weight.WARN, text, "the top folders are the classes", "each innermost folder is a class"):
        return {folder: "/".join(own) or None for folder, own in parts.items()}
    return tops


def _say_nothing(names: Collection[str]) -> bool:
    return all(words.has(name, words.FILLERS | words.VIEWS) for name in names) or are_ids(names)


def are_classes(classes: Classes, splits: Mapping[str, str | None], files: Folders, paired: bool, trail: Trail) -> bool:
    """Not if the folders only keep the files in lots, or hold one sample or one subject each."""
    own = {folder: name for folder in files if (name := classes.get(folder))}
    names, count = sorted(set(own.values())), sum(len(files[folder]) for folder in own)
    if not own:
        return True
    places = {(splits[folder], name) for folder, name in own.items()}
    unshared = len(places) == len(names) and len({split for split, _ in places}) > 1
    text, answers = f"the folders {listed(names)}", ("they are not classes", "they are classes")
    if paired and (len(names) == count or unshared or are_ids(names)):
        return bool(trail.choose(Weight.OFFER, f"{text} seem to hold a subject each", *answers))
    if all(_is_shard(name, files[folder]) for folder, name in own.items()):
        return bool(
            trail.choose(Weight.WARN, f"{text} were taken for shards; {BY_PARENT} would make them classes", *answers)
        )
    if len(names) > 1 and _hold_subjects(own, names, files):
        return bool(trail.choose(Weight.WARN, f"{text} seem to hold a subject each", *answers))
    if (len(names) > 1 and any(name.lower() in ("images", "imgs") for name in names)) or len(names) == count >= 10:
        return not trail.choose(Weight.WARN, f"{text} were taken for classes", *answers[::-1])
    return True


def _is_shard(name: str, files: list[str]) -> bool:
    # Classes are numbered too, but only a shard's number begins the number of each of its files.
    numbered = len(name) >= 5 and all(own.isdigit() and own.startswith(name) for own in map(stem, files))
    return numbered or bool(_SHARD.fullmatch(name))


def _hold_subjects(own: dict[str, str], names: list[str], files: Folders) -> bool:
    one_each = len(own) == len(names) and all(list(map(stem, files[folder])) == [name] for folder, name in own.items())
    return (one_each or all(words.has(name, words.SUBJECTS) for name in names)) and are_ids(names)


def in_number_order(names: list[str], trail: Trail) -> list[str] | None:
    """The classes by their values, if the user wants that rather than torchvision's order."""
    if not all(re.fullmatch(r"[0-9]{1,9}", name) for name in names) or sorted(names, key=int) == names:
        return None
    text = f"the class folders are numbered as text, as torchvision does: {listed(names)}"
    by_value = trail.choose(
        Weight.WARN, text, "classes in the order of their names", "classes in the order of their numbers"
    )
    return sorted(names, key=int) if by_value else None


def in_names(names: Column, trail: Trail) -> str | None:
    """A regular expression for the class in names such as `cat.0.jpg` or `12_dog.png`."""
    few = list(map(leaf, names.read(np.arange(0, len(names), len(names) // 200 + 1))))
    for pattern in (_WORD_FIRST, _WORD_LAST):
        if None in (seen := {match and match[1] for match in map(pattern.fullmatch, few)}) or len(seen) < 2:
            continue
        counts = Counter(match and match[1] for match in map(pattern.fullmatch, map(leaf, read_all(names))))
        classes = sorted(map(str, counts))
        generic = any(
            set(words.of(name)) <= words.CAMERAS | words.VIEWS | words.MASK_FOLDERS or words.split_in(name)
            for name in classes
        )
        if None not in counts and not generic and 1 < len(counts) <= len(names) / 3 and min(counts.values()) > 1:
            text = f"the files' names begin or end with one of {listed(classes)}"
            if not trail.choose(Weight.OFFER, text, "those are the classes", "there are no classes"):
                trail.because(f"{text}, which were taken for their classes")
                return f"^{pattern.pattern}$"
    return None


def distinctive(names: list[str]) -> list[str]:
    """Each name without its split, or the words that all begin or end with: `cat` from `cat_train_lmdb`."""
    tokens = [re.findall(r"[^\W_]+|[\W_]+", words.without_split(name)) for name in names]
    for end in (0, -1):
        while all(tokens) and len({own[end] for own in tokens}) == 1:
            tokens = [own[:-1] if end else own[1:] for own in tokens]
    return ["".join(own) for own in tokens]


def of_stacks(names: list[str], splits: list[str | None]) -> list[str | None] | None:
    """The class of each stack, where those of a split are named as different classes: `cat.h5` beside `dog.h5`."""
    by_split: dict[str | None, set[str]] = defaultdict(set)
    for name, split in zip(own := distinctive(names), splits, strict=True):
        by_split[split].add(name)
    having = {split: found for split, found in by_split.items() if all(map(words.could_be_class, found))}
    if not any(len(found) > 1 for found in having.values()):
        return None
    return [name if split in having else None for name, split in zip(own, splits, strict=True)]
