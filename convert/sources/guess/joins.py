"""From the tables that fit to the rules that join them."""

from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace as edited

from convert.sources.build import Gathered
from convert.sources.guess import columns, sidecars, splits, tables
from convert.sources.guess.claims import Claim, generalise, loosely, merged
from convert.sources.guess.tables import Fit
from convert.sources.guess.trail import Trail, Weight
from convert.sources.inventory import Inventory
from convert.sources.pins import Pins
from convert.sources.recipe import OUTSIDE, ColumnName, FieldSpec, Recipe, Rule
from convert.sources.tables import cells
from convert.sources.tables.matching import Matcher
from convert.values import words
from convert.values.labels import integer_ids
from convert.values.names import SPLITS, as_key, parent, stem, suffix
from readers.text import listed

_CODES = {"0": "train", "1": "val", "2": "test"}


def join_tables(inventory: Inventory, gathered: Gathered, labelled: bool, pins: Pins, trail: Trail) -> Recipe:
    """`labelled` means that arrays hold labels or masks, which only a table that was named replaces."""
    paths = tables.candidates(inventory, gathered, pins)
    of_arrays = gathered.rules[0].found.sort == "array" and gathered.rules[0].rule.named.get("affine") != "@affine"
    found, broken, unrelated = tables.fits(
        inventory, gathered, [] if labelled and not (pins.tables or pins.label_column) else paths, pins, trail
    )
    found, repeats = tables.without_rivals(found, gathered, pins, trail)
    bare = "label" not in gathered.values and not found and not gathered.joins
    if pins.tables or pins.label_column or not of_arrays:
        tables.expect_usable(inventory, broken, unrelated, bare or bool(pins.label_column and not found), pins)
    for path, problem in (broken | unrelated).items():
        if words.is_table(path) and not words.is_class_names(stem(path)) and (bare or of_arrays):
            trail.warn(f"did not use {path!r}: {problem}")
    for fit in (fit for fit in found if not str(fit.split).startswith("test") and not fit.format):
        if blank := [
            name
            for name in fit.table.columns
            if words.is_label_column(name) and name not in (fit.rule.key, *fit.columns)
        ]:
            trail.warn(f"{fit.title!r} has no values in {listed(blank)}")
    if repeats:
        trail.because(f"ignored {listed(repeats)}, which add nothing to the other tables")
    annotated, plain = [fit for fit in found if fit.format], [fit for fit in found if not fit.format]
    joiner = _Joiner(inventory, gathered, plain, of_arrays, pins, trail)
    claims = [*joiner.claims(), *(_claim(fit, _annotation_rule(fit)) for fit in annotated)]
    claims += [loosely(path, "ignore", "file") for path in repeats]
    taken = {claim.path for claim in claims}
    others = [("file", path) for path in inventory.paths("other", "sheet", "matlab") if path not in taken]
    recipe = generalise(claims, others + [("picture", path) for path in gathered.ledger.view("picture")[:50]])
    return merged(recipe, Recipe(map={"split": joiner.split_names}, fields=joiner.specs | _annotation_specs(annotated)))


def _claim(fit: Fit, rule: Rule) -> Claim:
    rule = edited(rule, table="*", split=fit.split)
    if fit.path.startswith(f"{OUTSIDE}/") and fit.path.count("/") == 2:
        return Claim(fit.path, (f"{parent(fit.path)}/*",), "join", rule, "file")
    return loosely(fit.path, "join", "file", rule)


def _annotation_rule(fit: Fit) -> Rule:
    rule, several = (
        edited(fit.rule, key=None if fit.rule.key == "file" else fit.rule.key),
        any(len(own) > 1 for own in fit.rows.values()),
    )
    split: dict[str, ColumnName | tuple[ColumnName, ...]] = (
        {"split": "split"} if "split" in fit.columns and not fit.split else {}
    )
    if fit.format and fit.format.boxes:
        crowd = {"iscrowd": "iscrowd"} if "1" in fit.columns.get("iscrowd", ()) else {}
        return edited(
            rule, missing="empty", columns={"boxes": "box1..box4", "box_labels": "label", **crowd} if crowd else None
        )
    if "caption" in fit.columns:
        return edited(rule, columns={"caption": "caption"}, many=True)
    return edited(rule, columns={"labels" if several else "label": "label"} | ({} if several else split), many=several)


def _annotation_specs(annotated: list[Fit]) -> dict[str, FieldSpec]:
    specs: dict[str, FieldSpec] = {}
    for name in ("box_labels", "labels"):
        own = [fit for fit in annotated if name in (_annotation_rule(fit).columns or ["box_labels"])]
        listed_names = tuple(dict.fromkeys(text for fit in own for text in fit.table.classes or ()))
        complete = all(set(fit.columns.get("label", ())) <= {"", *listed_names} for fit in own)
        specs |= (
            {name: FieldSpec(kind="label", classes=listed_names if listed_names and complete else None)} if own else {}
        )
    return specs


class _Joiner:
    """Decides for all plain tables together, since each split may have its own."""

    def __init__(
        self, inventory: Inventory, gathered: Gathered, found: list[Fit], of_arrays: bool, pins: Pins, trail: Trail
    ) -> None:
        self._inventory, self._gathered, self._found, self._pins, self._trail = inventory, gathered, found, pins, trail
        self._of_arrays, self._where = of_arrays, listed([fit.title for fit in found])
        self.split_names: dict[str, str] = {}
        self.specs: dict[str, FieldSpec] = {}

    def claims(self) -> Iterator[Claim]:
        headings = [self._headings(fit) for fit in self._found]
        split_columns = [self._split_column(fit, own) for fit, own in zip(self._found, headings, strict=True)]
        pooled: dict[str, list[str]] = {}
        for fit, own, split in zip(self._found, headings, split_columns, strict=True):
            for name, column in own.items():
                pooled.setdefault(name, []).extend(fit.columns[column]) if column != split else None
        uses, lists, files = self._uses(pooled)
        for fit, own, split in zip(self._found, headings, split_columns, strict=True):
            fields = {n: tuple(own[c] for c in group) for n, group in uses.items() if set(group) <= own.keys()}
            spelled = {n: group[0] if len(group) == 1 else group for n, group in fields.items()}
            single = {n: c for n, c in spelled.items() if n not in lists} | ({"split": split} if split else {})
            rule = edited(fit.rule, columns=single, files=tuple(name for name in files if name in single))
            if several := {name: column for name, column in spelled.items() if name in lists}:
                yield _claim(
                    fit,
                    edited(
                        rule, columns=several, files=(), many=True, missing="empty" if "boxes" in several else "error"
                    ),
                )
            if single or not several:
                yield _claim(fit, rule)

    def _headings(self, fit: Fit) -> dict[str, str]:
        """Each column by its name. A table without a header has the columns of one like it that has."""
        own = [
            name
            for name in fit.columns
            if "." not in name or name.partition(".")[0] not in fit.columns or words.is_label_column(name)
        ]
        like = [list(other.columns) for other in self._found if other.named and len(other.columns) == len(own)]
        if fit.named and set(fit.table.columns) == {"name", "value"} and fit.rule.delimiter is None:
            return {"split" if set(fit.columns[name]) <= set(SPLITS) else "label": name for name in own}
        if fit.is_partition and own:
            return {"partition": own[0]}
        return dict(zip(like[0] if like and not fit.named else own, own, strict=True))

    def _split_column(self, fit: Fit, headings: dict[str, str]) -> str | None:
        known = [name for name in getattr(self._gathered.values.get("split"), "values", ()) if name]
        for name, column in headings.items():
            values = set(fit.columns[column])
            found = splits.of_column(name, values)
            if not found and words.has(name, words.PARTITIONS):
                text = f"the column {name!r} was kept as a field, since its values do not name the splits"
                codes = _CODES if "2" in values else {"0": "train", "1": "test"}
                if not values <= codes.keys():
                    self._trail.warn(text)
                elif self._trail.choose(
                    Weight.WARN, text, "it is a field", f"its values are {listed(list(codes.values()))}"
                ):
                    found = codes
            if found:
                spelled = {cell: next((k for k in known if words.same_split(k, s)), s) for cell, s in found.items()}
                self.split_names |= {cell: split for cell, split in spelled.items() if cell != split}
                return column
        return None

    def _uses(self, pooled: dict[str, list[str]]) -> tuple[dict[str, tuple[str, ...]], set[str], list[str]]:
        """Each field's columns; the fields that are lists; and those that name files."""
        named = all(
            fit.named or any(other.named and len(other.columns) == len(fit.columns) for other in self._found)
            for fit in self._found
            if fit.columns
        )
        varied, files = self._varied(), [name for name in pooled if self._names_files(pooled[name])]
        box = columns.boxes(pooled, named) if varied else None
        if box:
            return self._with_boxes(pooled, named, varied, *box)
        rest = {name: own for name, own in pooled.items() if name not in files}
        uses = (
            columns.uses(rest, named, self._is_guessing(named), self._where, self._pins, self._trail)
            if pooled
            else columns.Uses({})
        )
        fields, self.specs = uses.fields, self._with_class_list(uses, pooled)
        if self._of_arrays and "label" in fields and len(fields) > 1:
            fields = self._label_alone(fields)
        partners = {("mask" if words.is_mask(name) or not named else name): (name,) for name in files}
        # Rows that give one sample different labels are a mistake.
        lists = {
            name for name, group in fields.items() if group[0] in varied and varied.isdisjoint(fields.get("label", ()))
        }
        return fields | partners, lists, list(partners)

    def _varied(self) -> set[str]:
        """The columns that differ between the rows of one sample, where many samples have several."""
        found = set()
        for fit in self._found:
            several = [own for own in fit.rows.values() if len(own) > 1 and fit.rule.key is not None]
            if 2 * len(several) >= len(fit.rows) or (several and columns.boxes(fit.columns, fit.named)):
                cells_of = {name: fit.table.columns[column] for name, column in self._headings(fit).items()}
                found |= {
                    name
                    for name, own in cells_of.items()
                    if any(len({own[row] for row in rows}) > 1 for rows in several)
                }
        return found

    def _with_boxes(
        self, pooled: dict[str, list[str]], named: bool, varied: set[str], box: tuple[str, ...], spec: FieldSpec
    ) -> tuple[dict[str, tuple[str, ...]], set[str], list[str]]:
        rest = {name: own for name, own in pooled.items() if name not in box}
        label = columns.label_column(rest, self._pins.label_column, named, True, self._where, self._trail)
        self._trail.because(f"each row of {self._where} is a box, in {listed(box)}")
        self.specs = {"boxes": spec} | ({"box_labels": FieldSpec(kind="label")} if label else {})
        fields = {"boxes": box} | ({"box_labels": (label,)} if label else {})
        others = {
            f"table_{n}" if n in ("image", "key", "label", "mask") else n: (n,)
            for n in rest
            if n != label and n in varied
        }
        return fields | others, {*fields, *others}, []

    def _names_files(self, values: list[str]) -> bool:
        """Whether a column names pictures that are not the samples."""
        if not suffix(values[0]) or cells.parse({values[0]}) or not (left := self._gathered.ledger.unclaimed()[0]):
            return False
        matcher = Matcher([as_key(path) for path in left if path not in self._inventory.types])
        return all(matcher.find(cell, None, "") for cell in values[:50])

    def _is_guessing(self, named: bool) -> bool:
        """Whether any column may be the label, which is not so where the folders give it."""
        labels = self._gathered.samples.values.get("label")
        if self._of_arrays:
            return bool(self._pins.tables) or all(
                len(fit.columns) == 1 and words.is_label(words.without_split(stem(fit.path))) for fit in self._found
            )
        if labels is None:
            return True
        has = labels.where(bool)
        foldered = [fit for fit in self._found if fit.columns and has[np.array(list(fit.rows))].any()]
        if named:
            return len(foldered) < sum(bool(fit.columns) for fit in self._found)
        return bool(self._pins.tables) or not any(_is_inventory(fit, len(set(labels.present()))) for fit in foldered)

    def _label_alone(self, fields: dict[str, tuple[str, ...]]) -> dict[str, tuple[str, ...]]:
        """Beside arrays, 1.0.0 took a table's label and nothing else."""
        others = [name for name in fields if name != "label"]
        text = f"did not use the columns {listed(others)} of {self._where}"
        if self._trail.choose(Weight.WARN, text, "only the label is kept", "they are fields too"):
            return fields
        self.specs = {name: spec for name, spec in self.specs.items() if name == "label"}
        return {"label": fields["label"]}

    def _with_class_list(self, uses: columns.Uses, pooled: dict[str, list[str]]) -> dict[str, FieldSpec]:
        group = uses.fields.get("label", ())
        ids = integer_ids(cells.present(pooled[group[0]])) if len(group) == 1 and "label" not in uses.specs else None
        if not ids or min(ids.values()) != 0 or "label" in self._gathered.samples.values:
            return uses.specs
        names = sidecars.class_list(self._inventory, max(ids.values()))
        taken = names is None or any(as_key(fit.path) == names for fit in self._found)
        return uses.specs if taken else uses.specs | {"label": FieldSpec(classes=names)}


def _is_inventory(fit: Fit, classes: int) -> bool:
    """Whether a table without a header lists numbers, sizes or hashes of files that their folders label."""
    values = min(map(set, fit.columns.values()), key=len)
    measured = all(map(str.isdigit, values)) and not words.is_table(fit.path)
    return not fit.named and len(values) > classes and (len(values) == len(fit.rows) or measured)
