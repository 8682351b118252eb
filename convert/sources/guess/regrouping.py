"""Bundles that do not follow the files: x and y saved apart, classes saved together, or files that name no split."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import replace

from convert.sources.guess import axes
from convert.sources.guess.bundles import Bundle
from convert.sources.guess.trail import Trail, Weight
from convert.sources.pins import Pins
from convert.values import words
from convert.values.names import join, leaf, parent, stem
from readers.text import listed


def _role(key: str) -> tuple[str, str]:
    """The last word of a key that names a field, and the key without it: `x` and `train` for `train_x`."""
    tokens = re.split(r"([\W_]+)", key)
    for at in reversed(range(0, len(tokens), 2)):
        word = words.without_split(tokens[at])
        if len(words.of(word)) == 1 and (words.is_data(word) or words.is_mask(word)):
            rest = tokens[: at - 1] + tokens[at + 1 :] if at else tokens[2:]  # one separator goes with the word
            return word, "".join(rest)
    return "", key


def paired(bundles: list[Bundle]) -> list[Bundle]:
    """One bundle for files whose names differ only in a field's name, as `train_x.h5` and `train_y.h5` do.

    The name may be there twice, as in `masks/mask_1.h5`.
    """
    if len(bundles) == 2 and bundles[0].split == bundles[1].split:
        whole = replace(bundles[0], key=parent(bundles[0].key), arrays=bundles[0].arrays | bundles[1].arrays)
        if axes.is_labelled_cube(whole) and all(len(own.arrays) == 1 for own in bundles):
            return [whole]
    for divide in (_role, _role_twice, *([_first_word] if _differ_by_first_word(bundles) else [])):
        if len(found := _paired(bundles, divide)) < len(bundles):
            return found
    return bundles


def _role_twice(key: str) -> tuple[str, str]:
    role, rest = _role(key)
    return role, _role(rest)[1]


def _first_word(key: str) -> tuple[str, str]:
    match = re.fullmatch(r"(.*/)?([^\W\d_]+)[-_. ]?(\d[^/]*)", key)
    return (match[2], f"{match[1] or ''}{match[3]}") if match else ("", key)


def _differ_by_first_word(bundles: list[Bundle]) -> bool:
    """Whether files such as `frames_1` and `speeds_1` hold arrays too unlike to be joined end to end."""
    forms = {(_first_word(own.key)[0], len(own.first.shape), own.first.array.dtype) for own in bundles if own.arrays}
    return len({word for word, *_ in forms}) == len(forms) and len({form[1:] for form in forms}) > 1


def _paired(bundles: list[Bundle], divide: Callable[[str], tuple[str, str]]) -> list[Bundle]:
    groups: dict[tuple[str | None, str], list[tuple[str, Bundle]]] = defaultdict(list)
    for bundle in bundles:
        role, rest = divide(bundle.key)
        groups[bundle.split, rest].append((role, bundle))
    return [bundle for (split, key), group in groups.items() for bundle in _as_one(split, key, group)]


def _as_one(split: str | None, key: str, group: list[tuple[str, Bundle]]) -> list[Bundle]:
    """Its fields are named as the arrays are, if those all differ, and otherwise as the files are."""
    names = Counter(name for _, bundle in group for name in bundle.arrays)
    by_array = max(names.values(), default=1) == 1 and "arr_0" not in names
    distinct = len({role for role, _ in group if role}) == len(group) > 1
    if not distinct or not (by_array or names.total() == len(group)):
        return [bundle for _, bundle in group]
    arrays = {name if by_array else role: item for role, bundle in group for name, item in bundle.arrays.items()}
    attributes = {name: value for _, bundle in group for name, value in bundle.attributes.items()}
    return [Bundle(split, key, parent(key), arrays, attributes)]


def one_set(bundles: list[Bundle], weight: Weight, trail: Trail) -> list[Bundle]:
    """`digits_x` with `digits_y`, beside `letters_x` with `letters_y`, are two sets even if equally long."""
    roles = {name: _role(name) for bundle in bundles for name in bundle.arrays}
    sets = defaultdict(set)
    for role, rest in roles.values():
        sets[rest].add(role)
    are_whole = (any(map(words.is_data, own)) and any(map(words.is_label, own)) for own in sets.values())
    if len(sets) < 2 or not all(are_whole):
        return bundles
    names = sorted(sets)
    answers = "they are fields of the same samples", *(f"only {name!r} is read" for name in names)
    if not (answer := trail.choose(weight, f"{listed(names)} each have their own data and labels", *answers)):
        return bundles
    own = {name: role for name, (role, rest) in roles.items() if rest == names[answer - 1]}
    return [bundle.without(roles.keys() - own).renamed(own) for bundle in bundles if own.keys() & bundle.arrays]


def _are_like_variables(bundles: list[Bundle]) -> bool:
    first, names = bundles[0].first, [leaf(bundle.key) for bundle in bundles]
    forms = {(own.split, parent(own.key), tuple(own.arrays), own.first.shape) for own in bundles}
    worded = names == [leaf(bundle.first.name) for bundle in bundles] and not re.search(r"\d", "".join(names))
    return len(forms) == 1 < len(bundles) and worded and axes.could_be_stack(first) and first.array.dtype != "uint8"


def as_variables(bundles: list[Bundle], pins: Pins, trail: Trail) -> list[Bundle]:
    """Many stacks of one shape, each named by a word, may be the fields of their samples just as a few are."""
    if pins.axis is not None or pins.label_regex or not _are_like_variables(bundles):
        return bundles
    names = [leaf(bundle.key) for bundle in bundles]
    weight = Weight.OFFER if len({bundle.first.file for bundle in bundles}) == 1 else Weight.ASK
    if trail.choose(weight, f"{listed(names)} could be fields or samples", "they are fields", "they are not fields"):
        return bundles
    arrays = {name: bundle.first for name, bundle in zip(names, bundles, strict=True)}
    return [replace(bundles[0], key=parent(bundles[0].key), arrays=arrays)]


def are_by_class(bundles: list[Bundle], pins: Pins, trail: Trail) -> bool:
    """Whether the arrays `cat` and `dog` are classes. Where they are equally long, they could as well be fields."""
    if pins.arrays or len({bundle.split for bundle in bundles}) < len(bundles) or not all(map(axes.are_alike, bundles)):
        return False
    names, first = list(bundles[0].arrays), bundles[0].first
    uneven = any(len({item.shape for item in bundle.arrays.values()}) > 1 for bundle in bundles)
    # Other numbers of uneven length are too often unrelated tables, such as embeddings and their centroids.
    pictures = (first.array.dtype == "uint8" or len(first.shape) > 3) and pins.axis in (None, 0)
    if pins.label_regex or uneven:
        return bool(pins.label_regex) or pictures
    as_fields = " ".join(f"--field {name}={name}" for name in names[:3] if name.isidentifier())
    text = f"the arrays {listed(names)} could be classes ({axes.AS_CLASSES}), or fields of each sample ({as_fields})"
    if pictures:
        return trail.choose(Weight.ASK, text, "they are classes", "they are fields") == 0
    return trail.choose(Weight.WARN, text, "they are fields", "they are classes") == 1


def by_class(bundles: list[Bundle]) -> list[Bundle]:
    return [
        Bundle(own.split, join(own.key, name), "", {"data": item})
        for own in bundles
        for name, item in own.arrays.items()
    ]


def in_splits(bundles: list[Bundle], trail: Trail) -> list[Bundle]:
    """Beside other splits, what names none is train. Beside train, it is not known what it is."""
    loose = [bundle.first.file for bundle in bundles if not bundle.split]
    if len(loose) in (0, len(bundles)):
        return bundles
    split = "train"
    if any(bundle.split in ("train", "training") for bundle in bundles):
        text = f"{loose[0]!r} belongs to no split, but others do; any file can be named as SPLIT=PATH"
        if trail.choose(Weight.ASK, text, "it is a split of its own", "it is part of train") == 0:
            split = re.sub(r"[\W_]+", "_", stem(loose[0].removesuffix("/data.mdb")).lower())
    return [replace(bundle, split=bundle.split or split) for bundle in bundles]
