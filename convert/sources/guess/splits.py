"""Which folders, files, arrays and columns name splits."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable

from convert.sources.guess.trail import Trail, Weight
from convert.values import words
from convert.values.names import SPLITS, leaf, stem
from readers.text import listed

Parts = tuple[str, ...]
SERIES = re.compile(r"(.+)-\d{5}-of-(\d{5})\b.*")
_TRAINVAL = re.compile(r"(?i)train[\W_]?val(?![a-z])")
_SPLIT_WORD = re.compile(rf"(?i:(?<![a-z])({'|'.join(SPLITS)})(?-i:[A-C])?(?![a-z]))")
# Among the names of folders that are splits, this stands for all the others.
REST = "/"
_HELD_OUT = {
    spelled
    for name in words.HELD_OUT | {"test", "testing", "val", "validation"}
    for spelled in (name, name.title(), name.upper())
}
# More names than this make a series, in which one that mentions a split does so by chance.
_MANY = 8


def in_name(name: str) -> str | None:
    """`trainval` is what a set is trained on, and `test-dev` is for testing."""
    return words.split_in(_TRAINVAL.sub("train", re.sub(r"(?i)(?<=test)[-_]dev\b", "", name)))


def is_trainval(name: str) -> bool:
    return bool(_TRAINVAL.search(name))


def _of_folder(name: str) -> str | None:
    """As `in_name`, but with the abbreviations and other languages that only a folder's name is trusted with."""
    spelled = {words.SPLIT_SPELLINGS.get(word) for word in [*words.of(name), name.lower()]} - {None}
    return in_name(name) or (spelled.pop() if len(spelled) == 1 else None)


def _beside_split(name: str) -> Parts:
    """The words of a name that say something besides its split."""
    if name.lower() in words.SPLIT_SPELLINGS:
        return ()
    unversioned = re.sub(r"[-_ ]v\d+", "", _TRAINVAL.sub("train", name))
    found = (word for word in words.of(unversioned) if word not in words.SPLIT_SPELLINGS)
    return tuple(word for word in found if not (word in SPLITS or word in words.FILLERS or word.isdigit()))


def of_names(names: set[str]) -> dict[str, str] | None:
    """Each name's split, if all are splits: `Train` and `test`, `train2017` and `val2017`, or `train_images`."""
    if len(names) > 2 * len(SPLITS):
        return None
    found = {name: split for name in names if (split := _of_folder(name))}
    if any(name.lower() in SPLITS for name in names):  # then 1.0.0 called the others as they are spelled
        found |= {name: name.lower() for name in found if not in_name(name)}
    distinct = len(set(found.values())) == len(names)
    plain = len(names) > 1 or all(name.lower() in SPLITS for name in names)
    return found if distinct and plain and len(set(map(_beside_split, names))) == 1 else None


def of_folders(parts: Collection[Parts], trail: Trail, strictly: bool) -> tuple[int, dict[str, str]]:
    """The level of folders that names splits, as in split/class or class/split, and each name's split.

    If `strictly`, only where every name of the level is a split.
    """
    below: dict[str, set[str]] = defaultdict(set)
    for own in filter(None, parts):
        below[own[0]].update(own[1:2])
    found = of_names(set(below))
    if not found and not strictly:
        found = _beside_classes(below, trail) or _among_others(below, trail)
    if found:
        return 0, found
    for level in range(1, min(map(len, parts))):
        if found := of_names({own[level] for own in parts}):
            return level, found
    return 0, {}


def _beside_classes(below: dict[str, set[str]], trail: Trail) -> dict[str, str] | None:
    """`test` or `unlabeled` beside the classes of a training set that has no folder of its own."""
    held = {name: name.lower() for name in below.keys() & _HELD_OUT}
    rest, inner = below.keys() - held, set().union(*(below[name] for name in held))
    if not held or not inner <= rest or any(map(in_name, rest)):
        return None
    is_one_tree = len(rest) == 1 and bool(below[min(rest)]) and set(held.values()).isdisjoint(SPLITS)
    if len(rest) < 2 and not is_one_tree:
        return None
    is_sure = bool(inner) or is_one_tree or set(held.values()) == {"test"}
    text, answers = f"{listed(sorted(held))} lies beside the other folders", ("it is a split", "it is a class")
    is_split = trail.affirms(is_sure, Weight.OFFER if is_sure else Weight.WARN, text, *answers)
    return {REST: "train"} | held if is_split else None


def _among_others(below: dict[str, set[str]], trail: Trail) -> dict[str, str] | None:
    """Where only some folders are named like splits: `train` may be a vehicle, or `holdout` a split."""
    mentioning = {name for name in below if re.search(r"(?i)train|val|dev|test", name) and _of_folder(name)}
    if not mentioning:
        return None
    if found := _with_unnamed_train(below, mentioning):
        return found
    named = _plainly_splits(mentioning, below)
    if not named or (len(named) == 1 and not any(below[name] for name in named)):
        return _named_alike(set(below), mentioning, trail)
    return _beside_splits(named, below, trail)


def _with_further_splits(names: set[str], mentioning: set[str]) -> dict[str, str] | None:
    """`query` and `predict` are splits, beside others."""
    further = {name: words.FURTHER_SPLITS.intersection(words.of(name)) for name in names - mentioning}
    if not further or any(len(own) != 1 for own in further.values()) or not (found := of_names(mentioning)):
        return None
    found |= {name: name.lower() if found.keys() <= set(SPLITS) else min(own) for name, own in further.items()}
    return found if len(set(found.values())) == len(names) else None


def _with_unnamed_train(below: dict[str, set[str]], mentioning: set[str]) -> dict[str, str] | None:
    """`pets` beside `pets-test-set` with the same classes, or `background` beside `evaluation` with others."""
    splits = {name: _of_folder(name) or "train" for name in below}
    if len(below) - len(mentioning) != 1 or len(set(splits.values())) < len(below):
        return None
    if len(set(map(_beside_split, below))) == 1 and len(set.intersection(*below.values())) > 1:
        return splits
    # Beside one that is plainly `test`, the other folder keeps its own name.
    only_named = all(name.lower() not in SPLITS and not _beside_split(name) for name in mentioning)
    return splits if only_named and len({bool(own) for own in below.values()}) == 1 else None


def _plainly_splits(mentioning: set[str], below: dict[str, set[str]]) -> set[str]:
    exact, deep = {name for name in mentioning if name.lower() in SPLITS}, {name for name in mentioning if below[name]}
    return exact or (deep if len(deep) > 1 and set.intersection(*(below[name] for name in deep)) else set())


def _beside_splits(named: set[str], below: dict[str, set[str]], trail: Trail) -> dict[str, str] | None:
    """The other folders are splits too if they hold the same classes, or none."""
    classes, names = set().union(*(below[name] for name in named)), set(below)
    if len({in_name(name) for name in names} - {None}) == len(names):
        return {name: str(in_name(name)) for name in names}
    splits = {name: str(_of_folder(name)) if name in named else name.lower() for name in names}
    fits = all(below[name] & classes or (classes and len(named) > 1 and not below[name]) for name in names - named)
    return splits if fits and len(set(splits.values())) == len(names) else _asked(named, names, trail)


def _named_alike(names: set[str], mentioning: set[str], trail: Trail) -> dict[str, str] | None:
    """`seg_train` and `seg_test` differ only in their split, unlike `bullet_train` and `test_tube`."""
    groups: dict[Parts, set[str]] = defaultdict(set)
    for name in sorted(mentioning):
        groups[_beside_split(name)].add(name)
    for shared, named in groups.items():
        splits = {name: str(_of_folder(name)) for name in named}
        if len(set(splits.values())) > 1:
            for name in names - named:
                rest = [word for word in words.of(name) if word not in shared]
                if len(rest) == 1 < len(words.of(name)):
                    splits[name] = rest[0]
            return splits if len(set(splits.values())) == len(names) else _asked(mentioning, names, trail)
    return _with_further_splits(names, mentioning)


def _asked(named: set[str], names: set[str], trail: Trail) -> dict[str, str] | None:
    if found := _with_further_splits(names, named):
        return found
    further = {name for name in names - named if words.has(name, words.FURTHER_SPLITS)}
    named = named | further if names - named - further else named
    but = f"{listed(sorted(names - named))} do not" if names - named else "several name the same one"
    text = f"{listed(sorted(named))} look like splits, but {but}; any folder can be named as SPLIT=PATH"
    answers = "each folder is a split", "only those are splits, and the rest is left out", "each folder is a class"
    answer = trail.choose(Weight.ASK, text, *answers)
    splits = {name: _of_folder(name) or name.lower() for name in names}
    sharing = Counter(splits.values())
    apart = {name: split if sharing[split] == 1 else name.lower() for name, split in splits.items()}
    return [apart, {name: splits[name] for name in named}, {}][answer]


def in_file_names(ids: Iterable[str], trail: Trail) -> tuple[str, dict[str, str]]:
    """A pattern for ids that each name a split, as `train_1` and `7_test` do, and the splits by their spelling."""
    found, places = {}, set()
    for own in ids:
        if not (match := _SPLIT_WORD.search(own)):
            return "{id}", {}
        found[match[0]] = match[0].lower()
        places.add((match.start() > 0, match.end() < len(own)))
    text = f"the files' names have {listed(sorted(found))} in them"
    is_divided = len(set(found.values())) == len(found) > len(places) == 1
    if not is_divided or trail.choose(Weight.OFFER, text, "those are their splits", "there is one split"):
        return "{id}", {}
    trail.because(f"{text}, which are their splits")
    before, after = places.pop()
    split = f"{{split:{'|'.join(sorted(found, reverse=True))}}}"
    start = "{name}" if before else ""
    pattern = f"{start}{split}{{id}}" if after else f"{{id}}{split}"
    return pattern, {spelled: name for spelled, name in found.items() if spelled != name}


def with_classes(names: set[str]) -> dict[str, tuple[str, str]]:
    """Each name's split and class, for `trainA`, `trainB`, `testA` and `testB`."""
    if not 4 <= len(names) <= 400 or not all(map(words.split_in, names)):
        return {}
    found = {name: (str(words.split_in(name)), words.without_split(name)) for name in names}
    splits, classes = (set(column) for column in zip(*found.values(), strict=True))
    is_grid = min(len(splits), len(classes)) > 1 and len(splits) * len(classes) == len(names)
    return found if is_grid and "" not in classes else {}


def of_files(paths: list[str]) -> dict[str, str | None]:
    """Each file's split, from its folders or its name. An odd name among many, such as `bullet_train`, is no split."""
    by_folder = {path: next((p.lower() for p in path.split("/")[:-1] if p.lower() in SPLITS), None) for path in paths}
    found = {path: by_folder[path] or in_name(stem(path)) or in_name(path) for path in paths}
    if len(paths) > _MANY and 2 * sum(map(bool, found.values())) < len(paths) and not any(map(SERIES.fullmatch, paths)):
        return by_folder
    return found | _of_series(found)


def _of_series(found: dict[str, str | None]) -> dict[str, str | None]:
    """In `NAME-00000-of-00002`, NAME is a split of its own, as `unsupervised` and `test_matched` are."""
    matches = {path: SERIES.fullmatch(leaf(path)) for path in found if words.split_in(leaf(path)) or not found[path]}
    series = {path: match[1] for path, match in matches.items() if match}
    sharing = Counter(map(words.split_in, set(series.values())))
    own = {path: name for path, name in series.items() if not found[path] or sharing[found[path]] > 1}
    return {path: re.sub(r"[\W_]+", "_", name.lower()) for path, name in own.items()} if sharing.total() > 1 else {}


def of_array(path: str) -> tuple[str | None, str]:
    """The split that an array's path names, and the path without it."""
    parts = path.split("/")
    for at, part in enumerate(parts):
        split, rest, own = words.split_in(part), words.without_split(part), words.of(part.replace("t10k", "test"))
        # `trainX` names a split, but `TestArray` and `bullet_train_7` only contain the word.
        if not split or (part.isalpha() and rest and not (words.is_data(rest) or words.is_mask(rest))):
            continue
        if at < len(parts) - 1 and set(words.of(rest)) <= words.FILLERS - words.IMAGES:
            return split, "/".join(parts[:at] + parts[at + 1 :])
        if split in (own[0], own[-1]) or "set" in own:
            return split, "/".join([*parts[:at], rest or "data", *parts[at + 1 :]])
    return None, path


def of_column(name: str, cells: Iterable[str]) -> dict[str, str] | None:
    """Each value's split, if the column gives splits."""
    values, own = {cell: cell.lower() for cell in cells}, words.of(name)
    if len(own) == 2 and own[0] == "is" and own[1] in SPLITS and set(values.values()) == {"true", "false"}:
        other = "test" if own[1].startswith("train") else "train"
        return {cell: own[1] if value == "true" else other for cell, value in values.items()}
    named = set(values.values()) & set(SPLITS)
    all_splits = len(named) == len(set(values.values())) > 1 and not words.is_label_column(name)
    return values if named and "" not in values and (all_splits or words.has(name, words.SPLIT_COLUMNS)) else None
