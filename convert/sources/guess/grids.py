"""Partners that structure gives away: folders side by side, or kinds of file in a folder, that have the same ids.

Classes are often numbered alike too, so equal ids count only along with a sign in the pixels or the names.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache

from convert.sources.guess import classes, marks, splits
from convert.sources.guess.families import Family, Pair, aligned, common_start, spelled_for, spread
from convert.sources.guess.likeness import Look
from convert.sources.guess.trail import Trail, Weight
from convert.sources.inventory import Folders, Inventory
from convert.values import words
from convert.values.names import join, stem, suffix
from readers.text import listed

_MOST_ROLES, _PLACES, _NAMES, _PICTURES = 6, 4, 200, 4
_NEARLY = 0.8
_TELLING = words.PARTNERS | words.RESOLUTIONS | words.PREVIEWS
_KNOWN = _TELLING | words.VIEWS | words.SIDES | words.DATA | words.PLAIN_PICTURES | words.MASK_FOLDERS
# The files of one place, such as a scene or a split, by their role.
_Row = dict[str, Family]


@dataclass(frozen=True)
class _Grid:
    """`examples` are the paths of a few samples in each role. `ids` are those of one place."""

    examples: dict[str, list[str]]
    ids: list[str]
    is_exact: bool


@dataclass(frozen=True)
class _Verdict:
    likely: bool
    weight: Weight
    home: str
    masks: frozenset[str]
    roles: list[str]


class Judge:
    """`are_pictures` is false for volumes, which are judged by their names alone."""

    def __init__(self, inventory: Inventory, are_pictures: bool, trail: Trail) -> None:
        self._inventory, self._are_pictures, self._trail = inventory, are_pictures, trail
        self._looks: dict[tuple[str, ...], Look] = {}
        others = (name for names in inventory.files["other"].values() for name in names)
        self._has_table = any(suffix(name) in (".csv", ".tsv", ".jsonl") for name in others)

    def between_folders(self, files: Folders, in_doubt: bool) -> list[Pair]:
        """Without `in_doubt`, nothing is asked about folders that are likelier to be classes."""
        found = []
        for level in reversed(range(max(folder.count("/") for folder in files) + 1)):
            places = _by_level(files, level)
            if grid := _grid_of_folders(places, files):
                found.append((self._verdict(grid, _are_distinctive(grid.ids)), places))
        if not found:
            return []
        verdict, places = max(found, key=lambda own: (own[0].likely, own[0].weight))
        text = f"the files of {listed([role or 'the plain folder' for role in verdict.roles])} have the same names"
        if not (verdict.likely or in_doubt) or not self._accepts(verdict, text, "they are classes"):
            return []
        whole = ({role: Family(f, tuple(files[f])) for role, f in place.items()} for place in places)
        return [pair for row in whole for pair in _pairs(row, verdict)]

    def within_folders(self, files: Folders) -> list[Pair]:
        probed = spread([folder for folder, names in files.items() if len(names) > 1], _PLACES)
        for divide in (_by_ending, _by_suffix, _by_stem):
            if not (grid := _grid_of_names(divide, probed, files)):
                continue
            verdict = self._verdict(grid, by_looks=divide is not _by_stem, in_folder=True)
            if not verdict.likely and (not verdict.weight or marks.within(probed[0], files[probed[0]], False)):
                continue
            text = f"files have the same names but for {listed(list(filter(None, verdict.roles)))}"
            if self._accepts(verdict, text, "each file is a sample"):
                return [pair for folder, names in files.items() for pair in _pairs(divide(folder, names), verdict)]
            break
        return []

    def _accepts(self, verdict: _Verdict, text: str, apart: str) -> bool:
        together = f"they go with {verdict.home!r}" if verdict.home else "they go with the plain name"
        return self._trail.affirms(verdict.likely, verdict.weight, f"{text}, so they may be pairs", together, apart)

    def _verdict(
        self, grid: _Grid, distinctive: bool = False, by_looks: bool = True, in_folder: bool = False
    ) -> _Verdict:
        looks = {role: self.look(paths) for role, paths in grid.examples.items()}
        home, *_ = roles = sorted(looks, key=lambda role: _rank(role, looks[role]))
        masks = _masks_of(looks, home)
        verdict = _Verdict(True, Weight.OFFER, home, masks, roles)
        if _have_other_homes(roles):
            return replace(verdict, likely=False)
        if _are_bands(looks):
            return self._in_doubt(verdict, grid.is_exact, grid.is_exact, in_folder)
        if masks or _has_deeper(looks, home) or _are_named_as_pairs(roles):
            return verdict
        if in_folder and _are_made_from(home, grid):
            return verdict
        if roles == ["X", "Y"]:
            return replace(verdict, weight=Weight.ASK)
        sign = distinctive or (by_looks and _look_like_pairs(looks, home))
        return self._in_doubt(verdict, grid.is_exact and sign, grid.is_exact and _are_views(roles), in_folder)

    def look(self, paths: list[str]) -> Look:
        if (key := tuple(paths)) not in self._looks:
            self._looks[key] = Look.of(self._inventory, paths) if self._are_pictures else Look()
        return self._looks[key]

    def sees_masks(self, pair: Pair) -> bool:
        ids = spread(sorted(pair.home.ids.keys() & pair.partner.ids.keys()), _PICTURES)
        home, partner = ([join(own.folder, own.ids[key]) for key in ids] for own in (pair.home, pair.partner))
        return self.look(partner).could_mask(self.look(home))

    def _in_doubt(self, verdict: _Verdict, sign: bool, worded: bool, in_folder: bool) -> _Verdict:
        """A table may well have a row for each of the files."""
        if sign and worded and not self._has_table:
            return verdict
        doubted = (sign or worded or _mention_masks(verdict.roles)) and not (in_folder and self._has_table)
        return replace(verdict, likely=False, weight=Weight.WARN if doubted else Weight.OFFER)


def _rank(role: str, look: Look) -> tuple[object, ...]:
    """The first is the sample."""
    is_mask = words.has(role, words.MASK_FOLDERS | words.PREVIEWS)
    is_given = not role or words.has(role, words.GIVEN | words.FIRST_SIDES | {"red"})
    is_plain = words.has(role, words.DATA | words.PLAIN_PICTURES)
    return is_mask, look.has_few_values, look.is_deep, not is_given, not is_plain, look.is_grey, len(role), role


def _have_other_homes(roles: list[str]) -> bool:
    """Whether all are masks, of pictures that lie elsewhere; or some name their own, as `dog_masks` does."""
    masks = [set(words.of(role)) for role in roles if words.has(role, words.MASK_FOLDERS)]
    plain = [set(words.of(role)) for role in roles if not words.has(role, words.MASK_FOLDERS)]
    return not plain or (len(plain) > 1 and any(own and own < mask for own in plain for mask in masks))


def _are_named_as_pairs(roles: list[str]) -> bool:
    if len(roles) == 2 and roles[0].lower() in words.INPUTS:
        return True
    if words.is_image(roles[0]) and all(map(_is_only_mask, roles[1:])):
        return True
    known = all(words.has(role, _KNOWN) and not words.has(role, words.WEARING) for role in roles if role)
    return known and any(words.has(role, _TELLING) for role in roles)


def _is_only_mask(role: str) -> bool:
    said = {word for word in words.of(role) if not word.isdigit()}
    return bool(said) and said <= words.MASK_FOLDERS


def _are_views(roles: list[str]) -> bool:
    """`left` and `right` may be classes, but beside `up` they surely are."""
    if len(roles) == 2 and roles[1].lower() in (f"no{roles[0].lower()}", f"de{roles[0].lower()}"):
        return True
    unlike = words.WEARING | words.FURTHER_SPLITS
    return all(words.has(r, _KNOWN) and not words.has(r, unlike) and not re.search(r"\d", r) for r in roles if r)


def _mention_masks(roles: list[str]) -> bool:
    worn = any(words.has(role, words.WEARING) for role in roles)
    return len(roles) == 2 and not worn and any(words.has(role, words.MASK_FOLDERS) for role in roles)


def _masks_of(looks: dict[str, Look], home: str) -> frozenset[str]:
    return frozenset(role for role, look in looks.items() if role != home and look.could_mask(looks[home]))


def _has_deeper(looks: dict[str, Look], home: str) -> bool:
    return any(look.is_deeper_than(looks[home]) for role, look in looks.items() if role != home)


def _are_made_from(home: str, grid: _Grid) -> bool:
    """`1_edges.png` is made from `1.jpg`, whereas a flipped copy would be saved as that is."""
    if home or not grid.is_exact:
        return False
    types = {role: set(map(suffix, paths)) for role, paths in grid.examples.items()}
    return all(own.isdisjoint(types[home]) for role, own in types.items() if role != home)


def _are_bands(looks: dict[str, Look]) -> bool:
    return all(look.is_grey and words.has(role, words.BANDS) for role, look in looks.items())


def _look_like_pairs(looks: dict[str, Look], home: str) -> bool:
    others = [look for role, look in looks.items() if role != home]
    return all(look.differs_in_form(looks[home]) or look.resembles(looks[home]) for look in others)


def _are_distinctive(ids: list[str]) -> bool:
    """Whether ids are more than a count, so that two folders would not have the same by chance."""
    start = common_start(ids).rstrip("0123456789")
    counts = [re.fullmatch(r"(\d{1,12})\D*", own.removeprefix(start)) for own in ids]
    numbers = [int(count[1]) for count in counts if count]
    if len(numbers) < len(ids):
        # `00001_00002` is a count too, of tracks and their frames.
        return len({re.sub(r"\d", "", own) for own in ids}) > 3 and min(map(len, ids)) > 3
    # Only the first names in the order of text are at hand, and those of a long count have gaps.
    return 3 < len(ids) < _NAMES and max(numbers) - min(numbers) > 3 * len(ids)


def _by_level(files: Folders, level: int) -> list[dict[str, str]]:
    """For each place, the folders that differ in their name at this level alone. Nothing, if too many names do."""
    places: dict[object, dict[str, str]] = defaultdict(dict)
    roles, parsed = set(), cache(lambda name: (words.split_in(name), words.without_split(name)))
    for folder, parts in ((folder, folder.split("/")) for folder in files):
        if len(parts) > level:
            split, role = parsed(parts[level])
            # `case7/case7_lesion` and `case8/case8_lesion` have one role.
            role = role.removeprefix(f"{parts[level - 1]}_") if level else role
            places[(*parts[:level], split, *parts[level + 1 :])][role] = folder
            roles.add(role)
        if len(roles) > _MOST_ROLES + 1:
            return []
    found = [place for place in places.values() if len(place) > 1]
    return found if 2 * sum(map(len, found)) > len(files) else []


def divided(folder: str, names: list[str], role_of: Callable[[str], str]) -> _Row:
    groups = defaultdict(list)
    for name in names:
        groups[role_of(name)].append(name)
    return {role: Family(folder, tuple(own)) for role, own in groups.items()}


def _by_suffix(folder: str, names: list[str]) -> _Row:
    if len(set(map(stem, names))) == len(names):
        return {}
    return {role[1:]: replace(own, typed=True) for role, own in divided(folder, names, suffix).items()}


def _by_ending(folder: str, names: list[str]) -> _Row:
    return divided(folder, names, marks.ending_of)


def _by_stem(folder: str, names: list[str]) -> _Row:
    return {role: replace(own, prefix=role, lone=True) for role, own in divided(folder, names, stem).items()}


def _grid_of_folders(places: list[dict[str, str]], files: Folders) -> _Grid | None:
    roles = {role for place in places for role in place}
    if splits.of_names(roles):
        return None
    full = spread([place for place in places if place.keys() == roles], _PLACES)
    counts = [[len(files[folder]) for folder in place.values()] for place in full]
    evenness = min((min(own) / max(own) for own in counts), default=0)
    rows = [{role: Family(f, tuple(files[f][:_NAMES])) for role, f in place.items()} for place in full]
    grid = _grid(rows) if evenness >= _NEARLY else None
    return grid and replace(grid, is_exact=grid.is_exact and evenness == 1)


def _grid_of_names(divide: Callable[[str, list[str]], _Row], folders: list[str], files: Folders) -> _Grid | None:
    rows = [divide(folder, files[folder][:_NAMES]) for folder in folders]
    grid = _grid([row for row in rows if len(row) == max(map(len, rows))])
    # `1.png` and `2.png` in each folder are samples.
    return None if grid and divide is _by_stem and classes.are_ids(list(grid.examples)) else grid


def _grid(rows: list[_Row]) -> _Grid | None:
    """If all rows have the same few roles, and nearly the same ids in each."""
    if len({frozenset(row) for row in rows}) != 1 or not 1 < len(rows[0]) <= _MOST_ROLES:
        return None
    examples, shares = defaultdict[str, list[str]](list), []
    for row in rows:
        spelled, ids = _lined_up(list(row.values()))
        shares.append(len(ids) / max(len(own.names) for own in spelled))
        if shares[-1] < _NEARLY or len(ids) * len(rows) < 2:
            return None
        for role, family in zip(row, spelled, strict=True):
            examples[role] += [join(family.folder, family.ids[own]) for own in spread(ids, _PICTURES // len(rows))]
    return _Grid(dict(examples), ids, min(shares) >= 0.95)


def _lined_up(families: list[Family]) -> tuple[list[Family], list[str]]:
    """Each as it is best spelled, and the ids that all have."""
    home = aligned(families[0], families[1]).home
    spelled = [spelled_for(home, family) for family in families]
    return spelled, [own for own in home.ids if all(own in family.ids for family in spelled)]


def _pairs(row: _Row, verdict: _Verdict) -> Iterator[Pair]:
    home = row.get(verdict.home)
    for role in verdict.roles[1:]:
        if home and role in row:
            # Beside a spoilt picture, the ground truth is the sound one.
            is_restored = words.has(verdict.home, words.SPOILT) and words.has(role, words.TRUTHS)
            is_mask = role in verdict.masks or (words.has(role, words.MASK_FOLDERS) and not is_restored)
            yield replace(aligned(home, row[role], is_mask), role=role)
