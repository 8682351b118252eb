"""--labels on a converted dataset, which changes only the rows that it lists; and --classes, which sets class ids."""

import operator
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from convert.options import Options
from convert.sources.files.blobs import Blob
from convert.sources.files.listing import list_tree
from convert.sources.files.tree import Tree
from convert.sources.guess import Trail
from convert.sources.inventory import Inventory
from convert.sources.tables import cells
from convert.sources.tables.matching import Matcher
from convert.sources.tables.table import Table, TableError
from convert.values import labels, words
from convert.values.classes import classes_of, extended, numbers_in, with_classes
from convert.values.columns import Concatenated, InMemory, Source, Split, read_all
from convert.values.names import composed, grouped
from readers.errors import DatasetError
from readers.schema import Field, label_field
from readers.text import counted, listed


def _blobs(location: str, scratch: str) -> list[Blob]:
    tree = list_tree([location], scratch)
    return tree.seekable(list(tree.paths()))


def class_list(options: Options, scratch: str) -> dict[int, str]:
    if not options.classes:
        return {}
    from convert.sources.tables.class_lists import read_numbered_classes  # slow to load, and seldom needed

    blobs = _blobs(options.classes, scratch)
    if len(blobs) != 1 or not (names := read_numbered_classes(blobs[0], options.encoding)):
        raise DatasetError(f"{options.classes}: --classes takes one file, with a class name on each line.")
    return names


def _labelled_field(splits: Sequence[Split], flag: str) -> Field:
    fields = [field for split in splits for field in split.fields]
    if field := label_field(fields) or next((field for field in fields if field.classes), None):
        return field
    raise DatasetError(f"{flag} needs a field of labels, and there is none. Name one with --field NAME:label=SOURCE.")


def _has_label_0(source: Source, name: str) -> bool:
    columns = [column for split in source.splits.values() if (column := split.column(name)) is not None]
    return 0 in numbers_in(Concatenated(columns))


def with_listed_classes(source: Source, numbered: dict[int, str], where: str) -> Source:
    field = _labelled_field(list(source.splits.values()), "--classes")
    names, own = tuple(numbered.values()), classes_of(source.splits).get(field.name, [])
    if not own and 0 not in numbered and not _has_label_0(source, field.name):
        raise DatasetError(
            f"{where}: counts from 1, and the labels are plain numbers. If label 1 is {names[0]!r}, add a class 0 "
            "to the list. If label 0 is, number the list from 0."
        )
    first_words = tuple(name.split()[0] for name in names)
    if own and not set(own) & set(names) and set(own) <= set(first_words):
        names = first_words  # as in `n01440764 tench, Tinca tinca`
    if unlisted := extended(names, own)[len(names) :]:
        raise DatasetError(f"{where}: lacks the source's classes {listed(unlisted)}. Add them, a name on each line.")
    if len(set(names)) < len(names) and tuple(own) != names and (twice := [n for n in own if names.count(n) > 1]):
        raise DatasetError(f"{where}: lists {listed(twice)} more than once, so the id is in doubt. Rename one.")
    return with_classes(source, {field.name: names})


def with_fixes(source: Source, options: Options, scratch: str) -> Source:
    fixes = _Fixes(source, options)
    for location in options.tables:
        for blob in _blobs(location, scratch):
            try:
                fixes.read(blob, scratch)
            except TableError as error:
                raise DatasetError(f"{blob.name}: {error}.") from None
    return fixes.applied()


class _Fixes:
    """Samples are numbered through all splits. One without a key goes by its index in its split."""

    def __init__(self, source: Source, options: Options) -> None:
        self._source, self._options = source, options
        self._field = _labelled_field(list(source.splits.values()), "--labels")
        if self._field.kind != "label":
            raise DatasetError(f"--labels sets one label for each sample, and {self._field.name!r} holds several.")
        self._classes = list(self._field.classes or ())
        self._names: list[str] = []
        for split in source.splits.values():
            keys = split.column("key")
            self._names += map(str, range(len(split)) if keys is None else read_all(keys))
        self._splits = np.repeat(list(source.splits), [len(split) for split in source.splits.values()])
        self._matcher = Matcher(self._names)
        self._labels: dict[int, int] = {}
        self._strays: list[str] = []

    @cached_property
    def _by_name(self) -> dict[str, list[int]]:
        return grouped(self._names)

    def read(self, blob: Blob, scratch: str) -> None:
        from convert.sources.guess import dialects  # slow to load, and seldom needed

        inventory = Inventory(Tree(blob.name, "", scratch, {"": []}), [], {blob.name: blob}, self._options.encoding)
        rules = dialects.keyed(inventory, blob.name, self._matcher, Trail())
        if len(rules) != 1:
            raise TableError(f"it must be one table with a column that names samples, such as {self._names[0]!r}")
        table = inventory.table(blob.name, rules[0])
        for line, name, split, label in self._rows(table, table.column(rules[0].key or 1)):
            for sample in self._samples(name, split, line):
                if self._labels.setdefault(sample, number := self._id(label, line)) != number:
                    raise TableError(f"line {line} gives {name!r} another label than an earlier row. Keep one")

    def _rows(self, table: Table, names: list[str]) -> Iterator[tuple[int, str, str, str]]:
        for row, fault in table.faults.items():
            raise TableError(f"line {table.lines[row]}: {fault}")
        others = {heading: own for heading, own in table.columns.items() if own is not names}
        splits = next(
            (others.pop(heading) for heading in list(others) if heading.lower() == "split"), [""] * len(table)
        )
        if not others:
            raise TableError("it names samples, but has no column of new labels. Add one")
        if wanted := self._options.label_column:
            chosen = [heading for heading in others if heading.casefold() == wanted.casefold()]
        else:
            chosen = [own for own in others if own == self._field.name or words.is_label_column(own)] or list(others)
        if len(chosen) != 1:
            raise TableError(
                f"say with --label-column which of its columns, {listed(list(others))}, has the new labels"
            )
        return zip(table.lines, names, splits, others[chosen[0]], strict=True)

    def _samples(self, name: str, split: str, line: int) -> list[int]:
        found = self._by_name.get(name) or self._matcher.find(name, None, "")
        if split:
            is_same = operator.eq if split in self._source.splits else words.same_split
            found = [sample for sample in found if is_same(split, self._splits[sample])]
        if len(found) > 1:
            rivals = listed([f"{self._splits[sample]}: {self._names[sample]}" for sample in found])
            raise TableError(f"{name!r} on line {line} could be {rivals}. Give its whole key, or add a column `split`")
        if not found and self._options.on_error != "skip":
            raise TableError(f"{name!r} on line {line} is no sample's key. Mend it, or pass --on-error skip")
        if found and self._source.splits[self._splits[found[0]]].column(self._field.name) is None:
            raise TableError(f"{name!r} on line {line} is in a split that has no labels. Take the row out")
        self._strays += [] if found else [name]
        return found

    def _id(self, label: str, line: int) -> int:
        """A class's name, in any letter case; or else an id; or else a new class."""
        if label in self._classes:
            return self._classes.index(label)
        folded = composed(label).casefold()
        alike = [at for at, name in enumerate(self._classes) if composed(name).casefold() == folded]
        if len(alike) == 1:
            return alike[0]
        if not cells.present([label]):
            raise TableError(f"the label on line {line} is empty. Fill it in, or take the row out")
        number = (labels.integer_ids([label]) or {}).get(label)
        if not self._classes and number is None:
            raise TableError(f"the label {label!r} on line {line} is no number, and the dataset has no class names")
        if number is not None and not labels.integer_ids(self._classes):
            if self._classes and not -1 <= number < len(self._classes):
                raise TableError(f"the label {number} on line {line} is beyond the {len(self._classes)} classes")
            return number
        self._classes.append(label)
        return len(self._classes) - 1

    def applied(self) -> Source:
        field, splits, changed, first = replace(self._field, classes=tuple(self._classes) or None), {}, 0, 0
        for name, split in self._source.splits.items():
            entries = split.by_name()
            if field.name in entries:
                ids = np.array(read_all(entries[field.name][1]), np.int64)
                own = {sample - first: to for sample, to in self._labels.items() if 0 <= sample - first < len(ids)}
                changed += int(np.count_nonzero(ids[list(own)] != list(own.values())))
                ids[list(own)] = list(own.values())
                entries[field.name] = field, InMemory(ids)
            splits[name], first = Split.of(entries.values()), first + len(split)
        warnings = list(self._source.warnings)
        if new := self._classes[len(self._field.classes or ()) :]:
            warnings.append(f"--labels adds {counted(len(new), 'new class', 'new classes')}: {listed(new)}")
        if self._strays:
            warnings.append(
                f"--labels has {counted(len(self._strays), 'row')} for no sample, such as {self._strays[0]!r}"
            )
        notes = [*self._source.notes, f"--labels changed {field.name!r} in {counted(changed, 'sample')}"]
        return replace(self._source, splits=splits, notes=notes, warnings=warnings, dataset_root=None)
