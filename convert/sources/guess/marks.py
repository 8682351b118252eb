"""Partners in the folder of their samples, told by a word in their names: `1_mask.png` beside `1.png`."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from convert.sources.guess.families import Family, Pair, aligned
from convert.values import words
from convert.values.names import stem

_ENDING = r".+?[-_. ](?P<last>(?:[1-3](?=st|nd|rd))?[A-Za-z][A-Za-z0-9]*)"
_MARK = re.compile(rf"{_ENDING}(?P<n>[-_]\d+)?|(?P<first>[A-Za-z]+)[-_. ]?\d.*|(?P<all>[A-Za-z_]+)")
_VOLUME_MARK = re.compile(
    r".+[-_.](?P<last>[A-Za-z][A-Za-z0-9]*|000\d)|(?P<first>[A-Za-z]+)[-_.]\d+|(?P<all>[A-Za-z][A-Za-z0-9_]*)"
)
_ROLES = words.MASK_MARKS | words.PARTNERS | {"labels", "predict", "pred", "prediction"}
_HINT = re.compile(rf"(?<![a-z])({'|'.join(sorted(_ROLES))})(?![a-z])")
_SCAN = re.compile(rf"(?i)t[12]\w{{0,2}}|ct|imaging|000\d|{'|'.join(sorted(_ROLES))}")
_MOST_SCANS, _MOST_ENDINGS = 12, 24


def ending_of(name: str) -> str:
    match = re.fullmatch(_ENDING, stem(name))
    return match[1] if match else ""


def _by_mark(names: Iterable[str], volumes: bool) -> dict[str, list[str]]:
    """By the word that a name ends or begins with, or is. Those without a word are under the empty one."""
    groups = defaultdict(list)
    for name in names:
        match = (_VOLUME_MARK if volumes else _MARK).fullmatch(stem(name))
        groups[next(filter(None, match.groups())) if match else ""].append(name)
    return groups


def families(folder: str, names: list[str]) -> list[Family]:
    """One for each ending, where samples have several files in a folder of partners: `_color` and `_labelIds`."""
    groups = _by_mark(names, False)
    if 1 < len(groups) <= _MOST_ENDINGS and "" not in groups:
        first, *others = sorted((Family(folder, tuple(own)) for own in groups.values()), key=lambda f: -len(f.names))
        if all(2 * aligned(first, other).shared > len(other.names) for other in others):
            return [first, *others]
    return [Family(folder, tuple(names))]


def within(folder: str, names: list[str], volumes: bool) -> list[Pair]:
    """For volumes, also a subject's scans beside one another."""
    few = names if len(names) < 100 else names[:30] + names[len(names) // 2 :][:30] + names[-30:]
    if len(names) < 2 or not (volumes or _HINT.search("/".join(few).lower())):
        return []
    groups = _by_mark(names, volumes)
    plain, marked = _plain_and_marked(groups, volumes and not _have_own_masks(groups))
    home = Family(folder, tuple(sorted(plain)))
    pairs = [pair for mark, own in marked.items() if plain and (pair := _marked_pair(home, mark, own))]
    return pairs if len(pairs) == len(marked) else []


def _have_own_masks(groups: dict[str, list[str]]) -> bool:
    """`a_t1_gt` beside `a_t1` and `a_t2_gt` beside `a_t2` make two samples, where one `a_gt` would serve both."""
    stems = {stem(name): mark for mark, own in groups.items() for name in own}
    marks = {stems.get(own[: -len(mark) - 1]) for own, mark in stems.items() if mark.lower() in words.MASK_MARKS}
    return len(marks) > 1 and None not in marks


def _plain_and_marked(groups: dict[str, list[str]], volumes: bool) -> tuple[list[str], dict[str, list[str]]]:
    # Any endings will do for volumes, if several subjects have them or one is known for a scan or a mask.
    repeated = any(len(own) > 1 for own in groups.values())
    scans = volumes and len(groups) <= _MOST_SCANS and (repeated or any(map(_SCAN.fullmatch, groups)))
    marked = {mark: own for mark, own in groups.items() if mark and (scans or mark.lower() in _ROLES)}
    plain = [name for mark, own in groups.items() if mark not in marked for name in own]
    if not plain and len(marked) > 1:
        plain = marked.pop(min(marked, key=lambda m: (words.is_mask(m), not words.has(m, words.GIVEN | words.DATA), m)))
    return plain, marked


def _marked_pair(home: Family, mark: str, names: list[str]) -> Pair | None:
    is_mask = words.has(mark, words.MASKS)
    if len(names) == len(home.names) == 1 and stem(names[0]) == mark:
        return Pair(replace(home, lone=True), Family(home.folder, tuple(names), mark, lone=True), is_mask)
    # `1_mask_2.png` is a further mask of `1.png`.
    firsts = sorted({re.sub(rf"(?<=[-_. ]{mark})[-_]\d+(?=\.\w+$)", "", name) for name in names})
    pair = aligned(home, Family(home.folder, tuple(firsts)), is_mask)
    trimmed = pair.home.prefix + pair.home.ending
    for_some = is_mask and pair.shared == len(firsts) and not trimmed
    for_most = 2 * pair.shared >= max(len(firsts), len(home.names))
    # `1_nomask.png` is another class.
    if "mask" in trimmed.lower() or not (for_some or for_most):
        return None
    return pair if firsts == names else replace(pair, many=True, partner=replace(pair.partner, names=tuple(names)))
