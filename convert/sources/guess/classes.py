"""Which level of folders, or which part of a name, is the class."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence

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
_NUMBERED_TWICE = re.compile(r"(^|/)\d\d+/\d\d+$")
_DATE = re.compile(r"20\d\d[-_.]?[01]\d[-_.]?[0-3]\d(?!\d)")
_WORD_FIRST = re.compile(r"([^\W\d_]+(?:[-_ ][^\W\d_]+)*)[-_. ]*\(?\d[\d_-]*\)?\.\w+")
_WORD_LAST = re.compile(r"\d[\d_-]*[-_. ]([^\W\d_]+(?:[-_ ][^\W\d_]+)*)\.\w+")
_WORD_AT_END = re.compile(r".*\d[-_. ]([^\W\d_]+(?:[-_ ][^\W\d_]+)*)\.\w+")
_PART_FIRST = re.compile(r"([^\W_]{1,24})[-_ ].+")
_NUMBER_SECOND = re.compile(r"([^\W\d_]+[-_. ]\d+)[-_. ]\d+\.\w+")
_NUMBER_LAST = re.compile(r".*\d[_ ](-?\d{1,6}(?:\.\d+)?)\.\w+")
# Sets for recognising a person or a vehicle again name each file by its number, and then by the camera.
_CAMERA_SECOND = re.compile(r"(-?\d+)_c\d+(?:s\d+)?_.+")
# By folder, its class or None.
Classes = dict[str, str | None]


def below_fillers(parts: Mapping[str, Parts], filled: Collection[str], split: str) -> dict[str, Parts]:
    """Within one split, each folder from its first component that says something. `filled` folders hold samples."""
    while len(tops := {own[:1] for folder, own in parts.items() if folder in filled}) == 1 and (top := tops.pop()):
        said = {word for word in words.of(top[0]) if not (word.isdigit() and words.is_image(top[0]))}
        deeper = all(len(own) > 1 for folder, own in parts.items() if folder in filled)
        if not (
            said <= words.FILLERS | words.UNLABELLED | {split, "labeled", "labelled"} or (split in said and deeper)
        ):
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


def are_numbers(names: Collection[str]) -> bool:
    """Whether names are serial numbers, as those of people are."""
    return all(name.isdigit() and len(name) > 2 for name in names)


def top_level(parts: Mapping[str, Parts]) -> Classes:
    return {folder: own[0] if own else None for folder, own in parts.items()}


def of_folders(parts: Mapping[str, Parts], files: Folders, trail: Trail) -> tuple[Classes, Classes]:
    """The first level, unless it only sorts or groups the level below. Then also each folder's group."""
    tops = top_level(parts)
    if any(len(parts[folder]) == 1 for folder in files):
        return _paths(parts) if _has_inner_classes([parts[folder] for folder in files], trail) else tops, {}
    # `amazon/images/bike` is as `amazon/bike`.
    said = {f: own[:1] + own[2:] if own[2:] and own[1].lower() in words.FILLERS else own for f, own in parts.items()}
    below: dict[str, set[str]] = defaultdict(set)
    for own in filter(None, (said[folder] for folder in files)):
        below[own[0]].add(own[1])
    if len(below) < 2:
        return tops, {}
    if all(len(top) == 1 and _are_filed_under(top, own) for top, own in below.items()):
        trail.because("the folders named by a letter only sort the classes")
        return _paths({folder: own[1:] for folder, own in parts.items()}), {}
    return _by_choice(parts, said, below, trail)


def _has_inner_classes(parts: list[Parts], trail: Trail) -> bool:
    """Where `healthy/` holds pictures, and `sick/` only `rust/` and `blight/`."""
    filled = {own[0] for own in parts if len(own) == 1}
    inner = sorted({own[:2] for own in parts if len(own) > 1 and own[0] not in filled})
    if len(inner) == len({top for top, _ in inner}) or _say_nothing([name for _, name in inner]):
        return False
    text = f"{listed(list(map('/'.join, inner)))} could be classes too"
    return bool(trail.choose(Weight.WARN, text, "only the top folders are", "each innermost folder is a class"))


def _are_filed_under(letter: str, names: set[str]) -> bool:
    return all(len(name) > 1 and name[0].lower() == letter.lower() for name in names)


def _paths(parts: Mapping[str, Parts]) -> Classes:
    return {folder: "/".join(own) or None for folder, own in parts.items()}


def _by_choice(
    parts: Mapping[str, Parts], said: Mapping[str, Parts], below: dict[str, set[str]], trail: Trail
) -> tuple[Classes, Classes]:
    names, inner = sorted(below), sorted(set().union(*below.values()))
    if all(own == {top} for top, own in below.items()):
        return top_level(parts), {}
    shared = listed(sorted(set.intersection(*below.values())))
    text = f"the folders {listed(names)} could be classes, though each holds {shared or 'further folders'}"
    answers = "they are the classes", f"{listed(inner)} are the classes", "each innermost folder is a class"
    weight, order = _likeliest(below, inner, [len(own) for own in said.values() if own])
    level = order[trail.choose(weight, text, *(answers[at] for at in order))]
    if level == 1:
        trail.because(f"{listed(names)} only group the classes")
        return top_level({folder: own[1:] for folder, own in said.items()}), top_level(parts)
    return _paths(parts) if level else top_level(parts), {}


def _likeliest(below: dict[str, set[str]], inner: list[str], depths: list[int]) -> tuple[Weight, tuple[int, ...]]:
    """How doubtful it is, and the order of the readings: 0 is the top level, 1 the next, and 2 the whole path."""
    if _only_group(below, inner):
        return Weight.OFFER, (1, 0, 2)
    if all(words.has(name, words.KINDS) for name in inner) and are_ids(inner):
        return Weight.OFFER, (2, 0, 1)
    is_deep = min(depths) > 2
    could_be_inner = not _say_nothing(inner) or (is_deep and not are_ids(inner))
    in_doubt = could_be_inner and 2 * sum(len(own) > 1 for own in below.values()) >= len(below)
    return Weight.WARN if in_doubt else Weight.OFFER, (0, 2, 1) if is_deep else (0, 1, 2)


def _only_group(below: dict[str, set[str]], inner: list[str]) -> bool:
    """Whether the top folders are subjects or domains, each with its own folders for the same classes."""
    if not 1 < len(inner) < sum(map(len, below.values())) or _say_nothing(inner):
        return False
    domains = sum(words.has(name, words.DOMAINS) for name in below)
    are_domains = 2 * domains > len(below) and max(len(below), len(inner)) > 2
    are_outnumbered = len(set.intersection(*below.values())) >= max(8, 3 * len(below))
    return _are_subjects(below) or are_domains or are_outnumbered


def _are_subjects(names: Collection[str]) -> bool:
    """`Type_1`, `n0144` and `3` are ids that may well be classes."""
    said = words.SUBJECTS | words.LOTS | {"subject", "person", "user"}
    return are_ids(names) and all(words.has(name, said) or re.fullmatch(r"[0-9a-f.-]{4,}", name) for name in names)


def _say_nothing(names: Collection[str]) -> bool:
    """Whether the folders within a class are only its views, videos or subjects."""
    if all(words.has(name, words.FILLERS | words.VIEWS) for name in names):
        return True
    are_takes = all(name.isdigit() and len(name) > 1 for name in names)
    return are_takes or are_ids(names)


def are_classes(classes: Classes, splits: Mapping[str, str | None], files: Folders, paired: bool, trail: Trail) -> bool:
    """Not if the folders only keep the files in lots, or hold one sample or one subject each."""
    own = {folder: name for folder in files if (name := classes.get(folder))}
    if not own:
        return True
    names, count = sorted(set(own.values())), sum(len(files[folder]) for folder in own)
    text, answers = f"the folders {listed(names)}", ("they are not classes", "they are classes")
    if paired and (len(names) == count or _are_scenes(names, {(splits[f], name) for f, name in own.items()})):
        return bool(trail.choose(Weight.OFFER, f"{text} seem to hold a subject each", *answers))
    if all(_is_shard(name, files[folder]) for folder, name in own.items()):
        text += f" were taken for shards; {BY_PARENT} would make them classes"
        return bool(trail.choose(Weight.WARN, text, *answers))
    if len(names) > 1 and _hold_subjects(own, names, files):
        return bool(trail.choose(Weight.OFFER, f"{text} seem to hold a subject each", *answers))
    if doubt := _doubt(names, count, list(own)):
        return not trail.choose(Weight.WARN, f"{text} were taken for classes, though {doubt}", *answers[::-1])
    return True


def _are_scenes(names: list[str], places: set[tuple[str | None, str]]) -> bool:
    """For samples with partners: whether no two splits share a folder, or the folders are numbered or lettered lots."""
    is_shared = len(places) > len(names)
    if not is_shared and len({split for split, _ in places}) > 1:
        return True
    if words.has(names[0], words.LABELS | words.GRADES):
        return False
    lettered = len({name[:-1] for name in names}) == 1 and words.has(names[0][:-1], words.FILLERS | words.PARTS)
    # `alley_1` is a take, and `001.albatross` a class.
    numbered = are_ids(names) or all(re.fullmatch(r"\d\d+|\D+\d.*", name) for name in names)
    return lettered or are_numbers(names) or _are_subjects(names) or (numbered and not is_shared)


def _doubt(names: list[str], count: int, folders: list[str]) -> str | None:
    if len(names) < 2:
        return None
    if len(names) == count >= 10:
        return "each holds one sample"
    if all(map(_is_lot, names)) or all(_NUMBERED_TWICE.search(folder) for folder in folders):
        return "their names say nothing of what they show"
    if len(names) > 6:
        return "one is named as a folder of samples is" if {"images", "imgs"} & set(map(str.lower, names)) else None
    if any(name.lower() in ("images", "imgs") for name in names) or _sound_like_partners(names):
        return "they are named as pictures and their masks or pairs are. To pair such files, write a recipe"
    return None


def _is_lot(name: str) -> bool:
    said = {word for word in words.of(name) if not word.isdigit()}
    return bool(_DATE.match(name)) or (bool(said) and said <= words.LOTS)


def _sound_like_partners(names: list[str]) -> bool:
    roles = (words.MASK_FOLDERS - words.EVERYDAY_MASKS) | words.PARTNERS | {"masks"}
    known = words.DATA | words.PLAIN_PICTURES | words.VIEWS | words.SIDES | roles
    return any(words.has(name, roles) for name in names) and all(words.has(name, known) for name in names)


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
    answers = "they are in the order of their names", "they are in the order of their numbers"
    return sorted(names, key=int) if trail.choose(Weight.WARN, text, *answers) else None


def in_names(names: Column, trail: Trail) -> str | None:
    """A regular expression for the class in names such as `cat.0.jpg` or `12_dog.png`."""
    few = list(map(leaf, names.read(np.arange(0, len(names), len(names) // 200 + 1))))
    for pattern in (_WORD_FIRST, _WORD_LAST, _CAMERA_SECOND, _WORD_AT_END, _PART_FIRST, _NUMBER_SECOND, _NUMBER_LAST):
        if not (classes := _repeated(pattern, few, names)) or (pattern is _NUMBER_LAST and _needs_last_number(names)):
            continue
        text = f"the files' names begin or end with one of {listed(classes)}"
        answers = "those are the classes", "there are no classes"
        if pattern in (_WORD_AT_END, _PART_FIRST, _NUMBER_SECOND, _NUMBER_LAST):
            return f"^{pattern.pattern}$" if trail.choose(Weight.WARN, text, *answers[::-1]) else None
        if not trail.choose(Weight.OFFER, text, *answers):
            trail.because(f"{text}, which were taken for their classes")
            return f"^{pattern.pattern}$"
        break
    return None


def known_in_names(paths: Sequence[str], labels: Sequence[str | None], trail: Trail) -> str | None:
    """A regular expression for the class in any path, where `test/cat_7.jpg` lies beside `train/cat/`."""
    known = sorted(set(filter(None, labels)), key=lambda name: (-len(name), name))
    bare = [path for path, label in zip(paths, labels, strict=True) if not label]
    if not bare or not 1 < len(known) <= 100 or any(name.isdigit() for name in known):
        return None
    pattern = rf"(?:^|[/_. -])({'|'.join(map(re.escape, known))})(?![a-zA-Z])"
    found = map(re.compile(pattern).search, paths)
    if not re.search(pattern, bare[0]) or not all(
        match and match[1] == (label or match[1]) for match, label in zip(found, labels, strict=True)
    ):
        return None
    text = f"names such as {bare[0]!r} have a class in them"
    return pattern if trail.choose(Weight.WARN, text, "they have no label", "that is their label") else None


def _needs_last_number(names: Column) -> bool:
    """If the rest of its name tells each file apart, the number says something about it, and is no count."""
    return len({re.sub(r"[_ ][^_ ]*$", "", name) for name in read_all(names)}) < len(names)


def _repeated(pattern: re.Pattern[str], few: list[str], names: Column) -> list[str]:
    """The values that the pattern takes from the names, if it fits all, and they could be classes."""
    seen = {match and match[1] for match in map(pattern.fullmatch, few)}
    if None in seen or len(seen) < 2:
        return []
    counts = Counter(match and match[1] for match in map(pattern.fullmatch, map(leaf, read_all(names))))
    classes = sorted(map(str, counts))
    plain = words.CAMERAS | words.VIEWS | words.MASK_FOLDERS | words.SUBJECTS | words.PARTS
    if any(words.split_in(name) or words.of(name.rstrip("0123456789") or name)[-1] in plain for name in classes):
        return []
    return classes if None not in counts and len(counts) <= len(names) / 3 and min(counts.values()) > 1 else []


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
