"""Which of the tables that fit are used: some fit by chance, repeat another, or say otherwise of the same samples."""

from collections import defaultdict
from dataclasses import replace
from itertools import combinations

from msgspec.structs import replace as edited

from convert.sources.build import Gathered
from convert.sources.guess import boxes, splits
from convert.sources.guess.columns import affirms
from convert.sources.guess.tables import DATA_SUFFIXES, Fit, reach
from convert.sources.guess.trail import Trail, Weight
from convert.sources.pins import Pins
from convert.values import words
from convert.values.labels import integer_ids
from convert.values.names import stem, suffix
from readers.text import listed

# More questions than this would crowd out the other readings.
_MOST_ASKED = 3


def chosen(found: list[Fit], gathered: Gathered, pins: Pins, trail: Trail) -> list[Fit]:
    if not pins.tables:
        found = _without_partial(found, gathered, trail)
        found = _without_lone_boxes(found, gathered, trail)
    found = _without_rivals(_with_topics(_with_splits(found, gathered)), trail)
    return [fit for fit in found if fit.columns or fit.split]


def _without_partial(found: list[Fit], gathered: Gathered, trail: Trail) -> list[Fit]:
    """A few chance matches do not make a table. But a download may hold a part of what its table lists."""
    partial = [fit for fit in found if len(fit.rows) <= fit.orphans and not _is_expected(fit)]
    if not partial:
        return found
    sure = [fit for fit in found if not any(fit is other for other in partial)]
    only_source = "label" not in gathered.values and not any(fit.columns for fit in sure)
    needed = only_source and all(fit.columns and len(fit.rows) == reach(gathered, fit) > 2 for fit in partial)
    text = f"most rows of {listed([fit.title for fit in partial])} name no image"
    if affirms(trail, needed, Weight.WARN, text, "those rows are left out", "the table is not used"):
        return sure + [replace(fit, rule=edited(fit.rule, extra="ignore")) for fit in partial]
    return sure


def _is_expected(fit: Fit) -> bool:
    return bool(fit.format) or (words.is_table(fit.path) and suffix(fit.path) in DATA_SUFFIXES)


def _without_lone_boxes(found: list[Fit], gathered: Gathered, trail: Trail) -> list[Fit]:
    """Beside labels, a file of one box for each picture only locates the object, and 1.0.0 left it out."""
    others = [fit for fit in found if fit.format or fit.repeated or not words.has(stem(fit.path), words.BOX_FILES)]
    labelled = "label" in gathered.values or any(fit.columns for fit in others)
    if len(others) == len(found) or not labelled:
        return found
    names = listed([fit.title for fit in found if not any(fit is other for other in others)])
    used = trail.choose(
        Weight.WARN, f"there is one box for each image in {names}", "they are not used", "they are used"
    )
    return found if used else others


def _with_splits(found: list[Fit], gathered: Gathered) -> list[Fit]:
    """Settle the splits that the tables' names give, which depend on the other tables."""
    given = [fit for fit in found if fit.split]
    if "split" not in gathered.values and len({fit.split for fit in given}) == 1:
        covered = set().union(*(fit.rows for fit in given))
        if len(covered) == len(gathered.samples):  # it divides nothing, whatever its name
            return [replace(fit, split=None) for fit in found]
    # Beside lists for train and val, trainval is only the two together.
    finer = {str(fit.split)[:3] for fit in given if not splits.is_trainval(stem(fit.path))} >= {"tra", "val"}
    return [replace(fit, split=None) if finer and splits.is_trainval(stem(fit.path)) else fit for fit in found]


def _with_topics(found: list[Fit]) -> list[Fit]:
    """Tables without a header that each give the same samples one number are named for their findings."""
    alike = defaultdict(list)
    for fit in found:
        if not fit.named and len(fit.columns) == 1 and integer_ids(set(*fit.columns.values())):
            alike[tuple(fit.rows), words.is_table(fit.path)].append(fit.path)
    topics: dict[str, str] = {}
    for paths in alike.values():
        names = _differences([words.of(words.without_split(stem(path))) for path in paths])
        if len(set(names)) == len(paths) > 1 and all(map(words.could_be_class, names)):
            topics.update(zip(paths, names, strict=True))
    return [replace(fit, topic=topics[fit.path]) if fit.path in topics else fit for fit in found]


def _differences(names: list[list[str]]) -> list[str]:
    """Each name without the words that all have. Files of labels differ as versions do, so they get none."""
    shared = set(names[0]).intersection(*names)
    if shared & words.TABLES:
        return []
    return ["_".join(word for word in name if word not in shared) for name in names]


def _without_rivals(found: list[Fit], trail: Trail) -> list[Fit]:
    beaten, asked = set[int](), 0
    for a, b in combinations(range(len(found)), 2):
        if a in beaten or b in beaten or not _are_rivals(found[a], found[b]):
            continue
        best, other = (a, b) if _rank(found[a]) >= _rank(found[b]) else (b, a)
        if not _adds_to(found[other], found[best]):
            beaten.add(other)
        elif not _adds_to(found[best], found[other]):
            beaten.add(best)
        else:
            asked += 1
            turned = asked <= _MOST_ASKED and _ask(found[best], found[other], trail)
            beaten.add(best if turned else other)
    return [fit for at, fit in enumerate(found) if at not in beaten]


def _ask(best: Fit, other: Fit, trail: Trail) -> int:
    text = f"{other.title!r} was not used: {best.title!r} describes the same images; --labels names a table"
    even = _rank(best) == _rank(other) and best.columns and not best.format
    weight = Weight.ASK if even else Weight.WARN
    return trail.choose(weight, text, f"{best.title!r} is used", f"{other.title!r} is used")


def _rank(fit: Fit) -> tuple[bool, bool]:
    return bool(fit.format), words.is_table(fit.path) if fit.columns else bool(fit.split)


def _has_boxes(fit: Fit) -> bool:
    return bool(fit.format.boxes if fit.format else boxes.places(fit.columns, fit.named))


def _are_rivals(first: Fit, second: Fit) -> bool:
    if first.rows.keys().isdisjoint(second.rows) or bool(first.columns) != bool(second.columns):
        return False
    if first.format or second.format:
        has_boxes = _has_boxes(first)
        has_captions = "caption" in first.columns, "caption" in second.columns
        return has_boxes == _has_boxes(second) and (has_boxes or has_captions[0] == has_captions[1])
    if not first.columns:
        return True
    if any(fit.repeated and _has_boxes(fit) for fit in (first, second)):
        return _has_boxes(first) and _has_boxes(second)
    return not _complement(first, second)


def _complement(first: Fit, second: Fit) -> bool:
    """Whether they say different things of the same samples."""
    if not (first.named and second.named):
        return False
    names = [{fit.topic} if fit.topic else set(fit.columns) for fit in (first, second)]
    return names[0].isdisjoint(names[1]) and first.rows.keys() == second.rows.keys()


def _adds_to(own: Fit, other: Fit) -> bool:
    """It does not if `other` says the same of the samples that both have, and has them all or gives them a split."""
    if own.split not in (None, other.split):
        return True
    shared = sorted(own.rows.keys() & other.rows.keys())
    within = len(shared) == len(own.rows)
    if not own.columns:
        return bool(own.split) and not within
    if not within and (own.split or not other.split):
        return True
    return not _said(own, shared) <= _said(other, shared)


def _said(fit: Fit, samples: list[int]) -> set[tuple[str, ...]]:
    rows = [row for sample in samples for row in fit.rows[sample]]
    return {tuple(map(fit.table.columns[name].__getitem__, rows)) for name in fit.columns}
