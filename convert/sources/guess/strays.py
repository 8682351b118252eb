"""The last look for masks among the samples: those that few pictures have, or whose names give nothing away."""

import re
from collections import defaultdict

from convert.sources.guess.families import Family, Pair, aligned, spread
from convert.sources.guess.grids import Judge, divided
from convert.sources.guess.trail import Trail, Weight
from convert.sources.inventory import Folders
from convert.values import words
from convert.values.names import join, parent, stem

_MOST_FOLDERS, _MOST_KINDS, _PICTURES, _NAMES = 12, 4, 4, 200


def pairs(samples: Folders, judge: Judge, trail: Trail) -> list[Pair]:
    """Where one kind of file has a few values and another is photographs."""
    kinds = _kinds(samples) if len(samples) <= _MOST_FOLDERS else []
    if len(kinds) < 2:
        return []
    looks = [judge.look([join(own[0].folder, name) for name in spread(own[0].names, _PICTURES)]) for own in kinds]
    masks, photos = list[Family](), list[Family]()
    for own, look in zip(kinds, looks, strict=True):
        is_mask = len(own[0].names) > 1 and any(map(look.could_mask, looks))
        (masks if is_mask else photos).extend(own)
    return _asked(masks, photos, trail) if masks and photos else []


def _kinds(samples: Folders) -> list[list[Family]]:
    """By their names without numbers, or where all folders are alike in that, by folder."""
    found = defaultdict(list)
    for folder, names in samples.items():
        forms = {f"{words.without_split(folder)}/": Family(folder, tuple(names))}
        if 1 < len(set(map(_form, names[:_NAMES] + spread(names, _NAMES)))) <= _MOST_KINDS:
            forms = divided(folder, names, _form)
        for form, family in forms.items():
            found[form].append(family)
    return list(found.values()) if len(found) <= _MOST_KINDS else []


def _form(name: str) -> str:
    return re.sub(r"\d+", "", stem(name))


def _asked(masks: list[Family], photos: list[Family], trail: Trail) -> list[Pair]:
    found = [max((aligned(home, own, True) for home in photos), key=_merit) for own in masks]
    text = f"files such as {masks[0].path!r} look like masks"
    if any(pair.shared < len(pair.partner.names) for pair in found):
        trail.choose(Weight.WARN, f"{text}, but their names match no pictures'", "they are samples")
        return []
    # In a folder beside the others, they may be a class of drawings.
    likely = all(pair.home.folder in (pair.partner.folder, parent(pair.partner.folder)) for pair in found)
    weight = Weight.OFFER if likely else Weight.WARN
    return found if trail.affirms(likely, weight, text, "they go with the pictures by name", "they are samples") else []


def _merit(pair: Pair) -> tuple[bool, int, int]:
    shared_words = set(words.of(pair.home.folder)) & set(words.of(pair.partner.folder))
    return pair.home.folder == pair.partner.folder, pair.shared, len(shared_words)
