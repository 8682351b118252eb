"""From the columns of plain tables to fields. It is decided for all together, since each split may have its own."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

import numpy as np
from msgspec.structs import replace as edited

from convert.sources.build import Gathered
from convert.sources.guess import boxes, columns, contests, splits
from convert.sources.guess.claims import Claim
from convert.sources.guess.columns import Pool, Uses
from convert.sources.guess.fits import Fit, as_known, covered, reach
from convert.sources.guess.trail import Trail, Weight
from convert.sources.pins import Pins
from convert.sources.recipe import ColumnName, FieldSpec
from convert.sources.tables import cells
from convert.sources.tables.matching import Matcher
from convert.values import words
from convert.values.names import SPLITS, as_key, stem, suffix
from readers.text import counted, listed

# A table's columns, by the names that all tables share.
Headings = dict[str, str]
Missing = Literal["error", "drop", "empty"]
_LISTS = "each sample has a list"


class Joiner:
    """`claims` are the joins. `labels` are the cells of the label, and `split_names` what cells stand for."""

    def __init__(self, gathered: Gathered, fits: list[Fit], of_arrays: bool, pins: Pins, trail: Trail) -> None:
        self._gathered, self._of_arrays, self._pins, self._trail = gathered, of_arrays, pins, trail
        self._wanted = "none" if pins.label_regex else pins.label_column
        self._fits = fits
        self.split_names: dict[str, str] = {}
        self.specs: dict[str, FieldSpec] = {}
        self.labels: dict[str, set[str]] = {}
        self.claims: list[Claim] = []
        # A table with a row for each object has columns of another meaning than one with a row for each picture.
        objects = [fit for fit in fits if (fit.repeated or fit.rule.each) and boxes.places(fit.columns, fit.named)]
        shapes = {frozenset(fit.columns) for fit in objects}
        of_objects = [fit for fit in fits if frozenset(fit.columns) in shapes]
        self._add([fit for fit in fits if frozenset(fit.columns) not in shapes])
        self._add(of_objects)

    def _add(self, fits: list[Fit]) -> None:
        parts, pooled = [], dict[str, list[str]]()
        for fit in fits:
            headings = _headings(fit, fits)
            split = self._split_column(fit, headings)
            headings = {name: column for name, column in headings.items() if column != split}
            for name, column in headings.items():
                pooled.setdefault(name, []).extend(fit.columns[column])
            parts.append((fit, headings, split))
        uses = self._uses([(fit, headings) for fit, headings, _ in parts], pooled) if pooled else Uses({})
        self.specs |= uses.specs
        if uses.fields.get("table_split") == ("split",):
            self.specs["split"] = FieldSpec(source="table_split")
        for name in ("label", "box_labels"):
            if len(uses.fields.get(name, ())) == 1:
                self.labels[name] = cells.present(pooled[uses.fields[name][0]])
        missing = self._unlisted(fits, uses)
        self.claims += [claim for part in parts for claim in _claims(*part, uses, missing)]

    def _unlisted(self, fits: list[Fit], uses: Uses) -> Missing:
        """A picture that no table of objects lists has none; but where the tables are the splits, it has no place."""
        of_objects = "boxes" in uses.lists or boxes.are_outlines(uses.lists)
        if not of_objects and not any(fit.bare for fit in fits):
            return "error"
        where, count = listed([fit.title for fit in fits]), len(self._gathered.samples) - covered(self._fits)
        if count and "split" not in self._gathered.values and all(fit.split for fit in fits):
            self._trail.warn(f"left out {counted(count, 'picture')} in none of {where}")
            return "drop"
        return self._without_objects(fits, where) if of_objects else "error"

    def _without_objects(self, fits: list[Fit], where: str) -> Missing:
        own = [fit for fit in fits if fit.columns]
        count = reach(self._gathered, *own) - covered(fits)
        weight = Weight.WARN if count > covered(own) else Weight.OFFER
        text = f"{counted(count, 'picture')} had no row in {where}"
        answers = "they have no objects", "they are left out"
        return "drop" if count > 0 and self._trail.choose(weight, text, *answers) else "empty"

    def _split_column(self, fit: Fit, headings: Headings) -> str | None:
        for name, column in headings.items():
            values = set(fit.columns[column])
            if found := splits.of_column(name, values) or self._coded_splits(name, values):
                spelled = {cell: as_known(split, self._gathered) for cell, split in found.items()}
                self.split_names |= {cell: split for cell, split in spelled.items() if cell != split}
                return column
        return None

    def _coded_splits(self, name: str, values: set[str]) -> dict[str, str] | None:
        """Nothing says which number is which split, so they are only offered."""
        said = words.of(name)
        if len(said) == 2 and said[0] == "is" and values == {"0", "1"} and said[1] in SPLITS:
            coded = {"1": said[1], "0": "test" if said[1].startswith("train") else "train"}
            text = f"the column {name!r} may give the splits"
            return [None, coded][self._trail.choose(Weight.WARN, text, "it is a field", f"1 is {said[1]}")]
        if not words.has(name, words.PARTITIONS):
            return None
        text = f"the column {name!r} was kept as a field, since its values do not name the splits"
        if not (2 <= len(values) <= 3 and all(map(str.isdecimal, values))):
            self._trail.warn(text)
            return None
        order = ("train", "val", "test") if len(values) == 3 else ("train", "test")
        options = [dict(zip(sorted(values), order, strict=True))]
        if len(values) == 2:
            options.append(dict(zip(sorted(values, reverse=True), order, strict=True)))
        answers = (", ".join(f"{code} is {split}" for code, split in own.items()) for own in options)
        return [None, *options][self._trail.choose(Weight.WARN, text, "it is a field", *answers)]

    def _uses(self, parts: list[tuple[Fit, Headings]], pooled: dict[str, list[str]]) -> Uses:
        fits = [fit for fit, headings in parts if headings]
        named = all(fit.named or _like(fit, fits) for fit in fits)
        pool = Pool(pooled, named, listed([fit.title for fit in fits]), tables=[own for _, own in parts])
        if self._are_boxes(pool, fits):
            return self._with_boxes(pool, parts)
        files = [name for name in pooled if self._names_files(pooled[name])]
        echoes, disputing = self._against_folders(parts)
        pool = replace(pool, guessing=self._is_guessing(fits, named), echoes=echoes, disputing=disputing)
        uses = columns.uses(replace(pool.without(files), targets=self._targets(parts)), self._wanted, self._trail)
        if self._of_arrays and "label" in uses.fields and len(uses.fields) > 1:
            uses = self._label_alone(uses, pool.where)
        partners = _partners([name for name in files if not self._is_joined(name)], named)
        uses = self._with_lists(uses, parts, pool.where)
        return Uses(uses.fields | partners, uses.specs, uses.lists, partners)

    def _is_joined(self, column: str) -> bool:
        return words.is_mask(column) and any("mask" in joined.names for joined in self._gathered.joins)

    def _targets(self, parts: list[tuple[Fit, Headings]]) -> set[str]:
        """The columns that are to be predicted: those that a submission has, or that the test split goes without."""
        names = {name for _, own in parts for name in own}
        given = {name for fit, own in parts if str(fit.split).startswith("test") for name in own}
        return (names & contests.targets(self._gathered.ledger.inventory)) or (names - given if given else set())

    def _with_lists(self, uses: Uses, parts: list[tuple[Fit, Headings]], where: str) -> Uses:
        """A few repeated samples among many are more likely a mistake, unless the rows outline objects."""
        outlined = any(boxes.are_outlines(own) for _, own in parts)
        varied = _varied([(fit, own) for fit, own in parts if outlined or 2 * len(fit.repeated) >= len(fit.rows)])
        text = f"some samples have several rows in {where}"
        if not varied and _varied(parts) and self._trail.choose(Weight.OFFER, text, "that is a mistake", _LISTS):
            varied = _varied(parts)
        lists = {name for name, group in uses.fields.items() if group[0] in varied}
        if "label" in lists:
            return self._with_several_labels(uses, lists, where, Weight.OFFER if outlined else Weight.WARN)
        return replace(uses, lists=lists)

    def _with_several_labels(self, uses: Uses, lists: set[str], where: str, weight: Weight) -> Uses:
        text = f"samples have several rows in {where}, with different labels"
        if len(uses.fields["label"]) > 1 or self._trail.choose(weight, text, _LISTS, "that is a mistake"):
            return uses
        fields = {"labels" if name == "label" else name: group for name, group in uses.fields.items()}
        specs = {name: spec for name, spec in uses.specs.items() if name != "label"}
        return Uses(fields, specs | {"labels": FieldSpec(kind="label")}, lists | {"labels"})

    def _are_boxes(self, pool: Pool, fits: list[Fit]) -> bool:
        if self._of_arrays or not boxes.places(pool.columns, pool.named):
            return False
        if any(map(_has_several_for_a_sample, fits)):
            return True
        # 1.0.0 made plain fields of one box for each picture, unless it passed the file over for its name.
        likely = not self._pins.tables and all(words.has(stem(fit.path), words.BOX_FILES) for fit in fits)
        # As a plain field, a list of four numbers cannot be blank.
        box = boxes.places(pool.columns, pool.named)[0]
        likely = likely or (len(box) == 1 and "" in pool.columns[box[0]])
        text = f"each row of {pool.where} may be a box"
        # Where folders give the classes, a box only locates the object. Without headings, any numbers might be one.
        is_plain = likely or "label" in self._gathered.samples.values or not pool.named
        weight = Weight.OFFER if is_plain else Weight.WARN
        return self._trail.affirms(likely, weight, text, "each row is a box", "its columns are plain fields")

    def _with_boxes(self, pool: Pool, parts: list[tuple[Fit, Headings]]) -> Uses:
        box, spec = boxes.choose(pool.columns, pool.named, pool.where, self._trail)
        self._trail.because(f"each row of {pool.where} is a box, in {listed(box, 4)}")
        rest, varied = pool.without(box), _varied(parts)
        # Of the columns that are not named like a class, one that never differs within a picture describes that.
        plain = [name for name in rest.columns if name not in varied and not words.is_label_column(name)]
        likely = rest.without(plain).columns if pool.named else rest.columns
        if self._wanted:
            label = columns.label_column(rest, self._wanted, self._trail)
        else:
            label = columns.box_class(likely, pool.named, pool.where, self._trail)
        fields, specs = {"boxes": box}, {"boxes": spec}
        if label:
            fields["box_labels"], specs["box_labels"] = (label,), FieldSpec(kind="label")
        lists = set(fields)
        fits = [fit for fit, _ in parts]
        complete = covered(fits) == reach(self._gathered, *fits)
        for column in rest.without([label]).columns:
            fields[columns.own_name(column)] = (column,)
            # A picture without a row can have an empty list, but no value.
            if column in varied or not complete:
                lists.add(columns.own_name(column))
        return Uses(fields, specs, lists)

    def _names_files(self, values: list[str]) -> bool:
        """Whether a column names pictures that are not the samples."""
        if not suffix(values[0]) or cells.parse({values[0]}):
            return False
        ledger = self._gathered.ledger
        if words.has(values[0], words.MASKS) and values[0].endswith((".nii", ".nii.gz")):
            return any("mask" in joined.names for joined in self._gathered.joins)
        matcher = Matcher([as_key(path) for path in ledger.unclaimed()[0] if path not in ledger.inventory.types])
        return all(matcher.find(cell, None, "") for cell in values[:50])

    def _is_guessing(self, fits: list[Fit], named: bool) -> bool:
        """Whether any column may be the label, which is not so where the folders give it."""
        if self._of_arrays:
            lone = (len(fit.columns) == 1 and words.is_label(words.without_split(stem(fit.path))) for fit in fits)
            return bool(self._pins.tables) or all(lone)
        labels = self._gathered.samples.values.get("label")
        if labels is None or any(fit.rule.on == "label" for fit in fits):
            return True
        has_label = labels.where(bool)
        foldered = [fit for fit in fits if has_label[np.array(list(fit.rows))].any()]
        if named:
            return len(foldered) < len(fits)
        return bool(self._pins.tables) or not any(_is_inventory(fit, len(set(labels.present()))) for fit in foldered)

    def _against_folders(self, parts: list[tuple[Fit, Headings]]) -> tuple[set[str], set[str]]:
        """The columns that have one value for each class folder, and those that put samples in another's class."""
        labels, echoes, disputing = self._gathered.samples.values.get("label"), set[str](), set[str]()
        if labels is None:
            return echoes, disputing
        for fit, headings in parts:
            folders = labels.at(np.array([sample for sample, rows in fit.rows.items() for _ in rows])).cells()
            for name, column in headings.items():
                own = fit.columns[column]
                pairs = set(zip(folders, own, strict=True))
                # With one sample in each folder, any column would do.
                if len(pairs) == len(set(folders)) == len(set(own)) and (len(pairs) < len(own) or own == folders):
                    echoes.add(name)
                elif 1 < sum(folder == cell for folder, cell in pairs) < sum(bool(folder) for folder, _ in pairs):
                    disputing.add(name)
        return echoes, disputing

    def _label_alone(self, uses: Uses, where: str) -> Uses:
        """Beside arrays, 1.0.0 took a table's label and nothing else."""
        others = [name for name in uses.fields if name != "label"]
        text = f"did not use the columns {listed(others)} of {where}"
        if self._trail.choose(Weight.WARN, text, "only the label is kept", "they are fields too"):
            return uses
        return Uses({"label": uses.fields["label"]}, {name: own for name, own in uses.specs.items() if name == "label"})


def _like(fit: Fit, fits: list[Fit]) -> Fit | None:
    """A table without a header has the columns of one like it that has."""
    return next((other for other in fits if other.named and len(other.columns) == len(fit.columns)), None)


def _has_several_for_a_sample(fit: Fit) -> bool:
    """A row that is merely repeated does not count."""
    columns = fit.table.columns.values()
    distinct = ({tuple(own[row] for own in columns) for row in rows} for rows in fit.repeated)
    return bool(fit.rule.each) or any(len(rows) > 1 for rows in distinct)


def _headings(fit: Fit, fits: list[Fit]) -> Headings:
    if fit.topic:
        return dict(zip([fit.topic], fit.columns, strict=False))
    if not fit.named:
        like = _like(fit, fits) or fit
        return dict(zip([like.topic] if like.topic else like.columns, fit.columns, strict=True))
    if set(fit.table.columns) == {"name", "value"} and fit.rule.delimiter is None:  # a JSON object
        topic = "text" if words.is_prose(stem(fit.path)) else "label"
        return {"split" if set(own) <= set(SPLITS) else topic: name for name, own in fit.columns.items()}
    return _outer_headings(fit)


def _outer_headings(fit: Fit) -> Headings:
    """A nested record is kept whole, so of its members only a label is needed."""
    members = {name for name in fit.columns if "." in name and name.partition(".")[0] in fit.columns}
    return {name: name for name in fit.columns if name not in members or _is_class(name, fit.columns[name])}


def _is_class(name: str, values: list[str]) -> bool:
    return words.is_label_column(name) and not any(cell.startswith(("[", "{")) for cell in values)


def _varied(parts: list[tuple[Fit, Headings]]) -> set[str]:
    """The columns that differ between the rows of one sample."""
    found = set()
    for fit, headings in parts:
        for name, column in headings.items():
            own = fit.table.columns[column]
            if any(own[row] != own[rows[0]] for rows in fit.repeated for row in rows):
                found.add(name)
    return found


def _claims(fit: Fit, headings: Headings, split: str | None, uses: Uses, missing: Missing) -> Iterator[Claim]:
    """One rule for the fields that are lists, and one for the others."""
    single: dict[str, ColumnName | tuple[ColumnName, ...]] = {}
    several: dict[str, ColumnName | tuple[ColumnName, ...]] = {}
    for name, group in uses.fields.items():
        if set(group) <= headings.keys():
            own = tuple(headings[heading] for heading in group)
            (several if name in uses.lists else single)[name] = own if len(own) > 1 else own[0]
    if split:
        single["split"] = split
    if several:
        yield fit.claim(edited(fit.rule, columns=several, many=True, missing=missing))
    if single or not several:
        files = tuple(name for name in uses.files if name in single)
        yield fit.claim(edited(fit.rule, columns=single, files=files, missing="drop" if missing == "drop" else "error"))


def _partners(files: list[str], named: bool) -> dict[str, tuple[str, ...]]:
    return {"mask" if words.is_mask(name) or not named else name: (name,) for name in files}


def _is_inventory(fit: Fit, classes: int) -> bool:
    """Whether a table without a header lists numbers, sizes or hashes of files that their folders label."""
    values = min(map(set, fit.columns.values()), key=len)
    measured = all(map(str.isdigit, values)) and not words.is_table(fit.path)
    return not fit.named and len(values) > classes and (len(values) == len(fit.rows) or measured)
