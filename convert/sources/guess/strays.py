"""The last look for masks among the samples: those that few pictures have, or whose names give nothing away."""

import re
from collections import defaultdict

from convert.sources.guess.families import Family, Pair, aligned, spread
from convert.sources.guess.grids import Judge
from convert.sources.guess.trail import Trail, Weight
from convert.sources.inventory import Folders
from convert.values import words
from convert.values.names import join, stem

_MOST_FOLDERS, _MOST_KINDS, _PICTURES = 12, 4, 4


def pairs(samples: Folders, judge: Judge, trail: Trail) -> list[Pair]:
    """Where one kind of file has a few values and another is photographs."""
    kinds = _kinds(samples) if len(samples) <= _MOST_FOLDERS else []
    if len(kinds) < 2:
        return []
    looks = [judge.look([join(own[0].folder, name) for name in spread(own[0].names, _PICTURES)]) for own in kinds]
    for masks, look in zip(kinds, looks, strict=True):
        photos = [home for own, other in zip(kinds, looks, strict=True) if look.could_mask(other) for home in own]
        if photos and len(masks[0].names) > 1:
            return _asked(masks, photos, trail)
    return []


def _kinds(samples: Folders) -> list[list[Family]]:
    """By their names without numbers, or where all folders are alike in that, by folder."""
    found = defaultdict(list)
    for folder, names in samples.items():
        by_form = defaultdict(list)
        for name in names:
            by_form[re.sub(r"\d+", "", stem(name))].append(name)
            if len(by_form) > _MOST_KINDS:
                by_form.clear()
                break
        forms = by_form if len(by_form) > 1 else {f"{words.without_split(folder)}/": names}
        for form, own in forms.items():
            found[form].append(Family(folder, tuple(own)))
    return list(found.values()) if len(found) <= _MOST_KINDS else []


def _asked(masks: list[Family], photos: list[Family], trail: Trail) -> list[Pair]:
    found = [max((aligned(home, own, True) for home in photos), key=_merit) for own in masks]
    text = f"files such as {masks[0].path!r} look like masks"
    if any(pair.shared < len(pair.partner.names) for pair in found):
        trail.choose(Weight.WARN, f"{text}, but their names match no pictures'", "they are samples")
        return []
    # In folders of their own, they may be a class of drawings.
    likely = all(pair.home.folder == pair.partner.folder for pair in found)
    weight = Weight.OFFER if likely else Weight.WARN
    return found if trail.affirms(likely, weight, text, "they go with the pictures by name", "they are samples") else []


def _merit(pair: Pair) -> tuple[bool, int, int]:
    shared_words = set(words.of(pair.home.folder)) & set(words.of(pair.partner.folder))
    return pair.home.folder == pair.partner.folder, pair.shared, len(shared_words)
