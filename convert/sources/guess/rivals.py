"""Which of the tables that fit are used: some fit by chance, repeat another, or say otherwise of the same samples."""

from collections import defaultdict
from dataclasses import replace
from itertools import combinations

import numpy as np
from msgspec.structs import replace as edited

from convert.sources.build import Gathered
from convert.sources.guess import boxes, splits
from convert.sources.guess.fits import Fit, covered, reach
from convert.sources.guess.tables import DATA_SUFFIXES
from convert.sources.guess.trail import Trail, Weight
from convert.sources.pins import Pins
from convert.values import words
from convert.values.labels import integer_ids
from convert.values.names import parent, stem, suffix
from readers.text import listed

# More answers than this would crowd out the other readings.
_MOST_OFFERED = 4


def chosen(found: list[Fit], gathered: Gathered, pins: Pins, trail: Trail) -> list[Fit]:
    """Lists of names alone that give neither a split nor a label are among them, if they divide the samples."""
    if not pins.tables:
        found = _without_partial(found, gathered, trail)
        found = _without_lone_boxes(found, gathered, trail)
        found = _beside_boxes(found, gathered, trail)
    found = _with_classes(_with_topics(_with_splits(found, gathered)), gathered)
    found = _without_rivals(_without_repeats([fit for fit in found if _gives(fit)]), gathered, trail)
    return found if pins.tables else _without_sparse(found, gathered, trail)


def _gives(fit: Fit) -> bool:
    return bool(fit.columns or fit.split or fit.rule.label)


def _but(found: list[Fit], others: list[Fit]) -> list[Fit]:
    left_out = set(map(id, others))
    return [fit for fit in found if id(fit) not in left_out]


def _titles(found: list[Fit]) -> str:
    return listed([fit.title for fit in found])


def _without_partial(found: list[Fit], gathered: Gathered, trail: Trail) -> list[Fit]:
    """A few chance matches do not make a table. But a download may hold a part of what its table lists."""
    partial = [fit for fit in found if len(fit.rows) <= fit.orphans and not _is_expected(fit)]
    if not partial:
        return found
    sure = _but(found, partial)
    only_source = "label" not in gathered.values and not any(fit.columns for fit in sure)
    needed = only_source and all(fit.columns and len(fit.rows) == reach(gathered, fit) > 2 for fit in partial)
    text = f"most rows of {_titles(partial)} name no image"
    if trail.affirms(needed, Weight.WARN, text, "those rows are left out", "the table is not used"):
        return sure + [replace(fit, rule=edited(fit.rule, extra="ignore")) for fit in partial]
    return sure


def _without_sparse(found: list[Fit], gathered: Gathered, trail: Trail) -> list[Fit]:
    """Where folders or other files label the samples, tables that leave some of them out can be done without."""
    plain = [fit for fit in found if fit.columns and not fit.format]
    is_labelled = "label" in gathered.samples.values or bool(gathered.joins)
    if not is_labelled or not plain or covered(plain) == reach(gathered, *plain):
        return found
    is_remark = 4 * covered(plain) < reach(gathered, *plain) and not any(words.is_table(fit.path) for fit in plain)
    text, weight = f"some images have no row in {_titles(plain)}", Weight.WARN if is_remark else Weight.OFFER
    return (
        found
        if trail.affirms(not is_remark, weight, text, "it is used", "the table is not used")
        else _but(found, plain)
    )


def _beside_boxes(found: list[Fit], gathered: Gathered, trail: Trail) -> list[Fit]:
    """A table of boxes that was made from the files beside the pictures gives only its split."""
    joins = [joined.matched for joined in gathered.joins if "boxes" in joined.names]
    has_file = np.logical_or.reduce(joins) if joins else np.zeros(len(gathered.samples), bool)
    copies = [fit for fit in found if has_file[list(fit.rows)].all() and _has_boxes(fit)]
    if copies:
        trail.because(f"the boxes come from the file of each picture, not from {_titles(copies)}")
    return _but(found, copies) + [replace(fit, bare=True) for fit in copies]


def _with_classes(found: list[Fit], gathered: Gathered) -> list[Fit]:
    """Lists such as `cat.txt` and `dog.txt` that share the samples out are their classes."""
    lists = [fit for fit in found if not _gives(fit) and not fit.bare and words.could_be_class(stem(fit.path))]
    is_shared_out = sum(len(fit.rows) for fit in lists) == covered(lists) == len(gathered.samples)
    if len(lists) < 2 or not is_shared_out or "label" in gathered.values or any(fit.columns for fit in found):
        return found
    return _but(found, lists) + [replace(fit, rule=edited(fit.rule, label=stem(fit.path))) for fit in lists]


def _is_expected(fit: Fit) -> bool:
    return bool(fit.format) or (words.is_table(fit.path) and suffix(fit.path) in DATA_SUFFIXES)


def _without_lone_boxes(found: list[Fit], gathered: Gathered, trail: Trail) -> list[Fit]:
    """Beside labels, a file of one box for each picture only locates the object, and 1.0.0 left it out."""
    others = [fit for fit in found if fit.format or fit.repeated or not words.has(stem(fit.path), words.BOX_FILES)]
    labelled = "label" in gathered.values or any(fit.columns for fit in others)
    if len(others) == len(found) or not labelled:
        return found
    names = _titles(_but(found, others))
    used = trail.choose(
        Weight.WARN, f"there is one box for each image in {names}", "they are not used", "they are used"
    )
    return found if used else others


def _with_splits(found: list[Fit], gathered: Gathered) -> list[Fit]:
    """Settle the splits that the tables' names give, which depend on the other tables."""
    given = [fit for fit in found if fit.split]
    if _divide_nothing(given, gathered):
        return [replace(fit, split=None) for fit in found]
    if given and "split" not in gathered.values:
        found = _with_other_splits(found, given, len(gathered.samples))
    # Beside lists for train and val, trainval is only the two together.
    finer = {str(fit.split)[:3] for fit in given if not splits.is_trainval(stem(fit.path))} >= {"tra", "val"}
    return [replace(fit, split=None) if finer and splits.is_trainval(stem(fit.path)) else fit for fit in found]


def _with_other_splits(found: list[Fit], given: list[Fit], count: int) -> list[Fit]:
    """Tables such as `holdout.txt` that share out what `train.txt` leaves are splits too."""
    taken = set().union(*(fit.rows for fit in given))
    others = [fit for fit in found if not fit.split and taken.isdisjoint(fit.rows) and words.of(stem(fit.path))]
    if len(taken) + sum(len(fit.rows) for fit in others) != count or covered(given + others) != count:
        return found
    return _but(found, others) + [replace(fit, split="_".join(words.of(stem(fit.path)))) for fit in others]


def _divide_nothing(given: list[Fit], gathered: Gathered) -> bool:
    """Whatever their names. A table of objects leaves out the pictures that have none."""
    if "split" in gathered.values or len({fit.split for fit in given}) > 1:
        return False
    of_objects = all(not fit.format and (_has_boxes(fit) or boxes.are_outlines(fit.columns)) for fit in given)
    return of_objects or covered(given) == len(gathered.samples)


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
        elif len(paths) == 1 and _is_beside_headed(paths[0], found):
            topics[paths[0]] = "_".join(words.of(stem(paths[0])))
    return [replace(fit, topic=topics[fit.path]) if fit.path in topics else fit for fit in found]


def _is_beside_headed(path: str, found: list[Fit]) -> bool:
    own = next(fit for fit in found if fit.path == path)
    headed = (fit for fit in found if fit.rule.header and len(fit.columns) > 1)
    return not words.is_table(path) and any(fit.rows.keys() == own.rows.keys() for fit in headed)


def _differences(names: list[list[str]]) -> list[str]:
    """Each name without the words that all have. Files of labels differ as versions do, so they get none."""
    shared = set(names[0]).intersection(*names)
    if shared & words.TABLES:
        return []
    return ["_".join(word for word in name if word not in shared) for name in names]


def _without_repeats(found: list[Fit]) -> list[Fit]:
    beaten: set[int] = set()
    for a, b in combinations(range(len(found)), 2):
        if a in beaten or b in beaten or not _are_rivals(found[a], found[b]):
            continue
        best, other = (a, b) if _rank([found[a]])[:2] >= _rank([found[b]])[:2] else (b, a)
        if not _adds_to(found[other], found[best]):
            beaten.add(other)
        elif not _adds_to(found[best], found[other]):
            beaten.add(best)
    return [fit for at, fit in enumerate(found) if at not in beaten]


def _without_rivals(found: list[Fit], gathered: Gathered, trail: Trail) -> list[Fit]:
    """Tables whose names differ only in their split stand or fall together, so that splits never mix two kinds."""
    series = sorted(_series(found), key=_rank, reverse=True)
    series.sort(key=lambda own: not own[0].format and 2 * covered(own) <= reach(gathered, *own))
    kept: list[Fit] = []
    while series:
        first = series[0]
        contest = [first, *(own for own in series[1:] if _clash(first, own))]
        winner = contest[_ask(contest, trail) if contest[1:] else 0]
        kept += winner
        series = [own for own in series if own is not winner and not _clash(winner, own)]
    return _but(found, _but(found, kept))


def _series(found: list[Fit]) -> list[list[Fit]]:
    alike = defaultdict(list)
    for fit in found:
        name = f"{parent(fit.path)}/{stem(fit.path)}"
        said = tuple(word for word in words.of(name) if not splits.in_name(word))
        alike[said, suffix(fit.path), fit.topic, bool(fit.columns), _has_boxes(fit)].append(fit)
    series = []
    for own in alike.values():
        overlap = any(_are_rivals(*pair) for pair in combinations(own, 2))
        series += [[fit] for fit in own] if overlap else [own]
    return series


def _clash(first: list[Fit], second: list[Fit]) -> bool:
    return any(_are_rivals(ours, theirs) for ours in first for theirs in second)


def _ask(contest: list[list[Fit]], trail: Trail) -> int:
    best, others = contest[0], [fit for own in contest[1:] for fit in own]
    text = f"{_titles(others)} {'were' if others[1:] else 'was'} not used: {_titles(best)} "
    text += f"{'describe' if best[1:] else 'describes'} the same images; --labels names a table"
    even = _rank(best) == _rank(contest[1]) and best[0].columns and not best[0].format
    answers = (f"{_titles(own)} {'are' if own[1:] else 'is'} used" for own in contest[:_MOST_OFFERED])
    return trail.choose(Weight.ASK if even else Weight.WARN, text, *answers)


def _rank(series: list[Fit]) -> tuple[bool, bool, int]:
    fit = series[0]
    return bool(fit.format), words.is_table(fit.path) if fit.columns else bool(fit.split), covered(series)


def _has_boxes(fit: Fit) -> bool:
    return bool(fit.format.boxes if fit.format else boxes.places(fit.columns, fit.named))


def _are_rivals(first: Fit, second: Fit) -> bool:
    if first.rows.keys().isdisjoint(second.rows) or bool(first.columns) != bool(second.columns):
        return False
    if first.rule.on in second.columns or second.rule.on in first.columns:
        return False
    return _say_alike(first, second)


def _say_alike(first: Fit, second: Fit) -> bool:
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
