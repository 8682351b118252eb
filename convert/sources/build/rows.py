"""The rows of all the tables that a rule matches, and their columns as fields."""

import re
from collections.abc import Container
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import numpy as np

from convert.sources.build.items import Matched, Share, mapped, marked, texts
from convert.sources.containers.entries import entries
from convert.sources.files.blobs import Files
from convert.sources.inventory import CONTAINERS
from convert.sources.recipe import ColumnName, RecipeError
from convert.sources.recipe_text import nearest
from convert.sources.tables import annotations, cells
from convert.sources.tables.matching import Matcher
from convert.sources.tables.table import Table, TableError
from convert.values.columns import Bad, Coded, Entry, InMemory, image_files
from convert.values.names import as_key, leaf, parent
from readers.errors import DatasetError
from readers.schema import Array, Field, Indices, Role


@dataclass(frozen=True)
class Rows:
    """Row `n` is in the table `file_ids[n]`. Those of table `t` begin at `starts[t]`."""

    matched: Matched
    paths: list[str]
    tables: list[Table]
    file_ids: Indices
    starts: Indices

    @classmethod
    def of(cls, matched: Matched, unread: Container[int] = ()) -> "Rows":
        inventory, paths, tables = matched.ledger.inventory, matched.found.paths(), []
        for file, path in enumerate(paths):
            try:
                tables.append(Table({}, []) if file in unread else inventory.table(path, matched.rule))
            except TableError as error:
                raise DatasetError(
                    f"{inventory.blob(path).name}: {error}. Mend it, or the table of {matched.place}."
                ) from None
            matched.ledger.account_for(path, matched.rule.at or "", tables[-1])
        counts = [len(table) for table in tables]
        return cls(matched, paths, tables, np.repeat(np.arange(len(paths)), counts), np.cumsum([0, *counts]))

    def __len__(self) -> int:
        return len(self.file_ids)

    @cached_property
    def _titles(self) -> list[str]:
        outside = self.matched.ledger.inventory.outside
        return [repr(as_key(leaf(path) if path in outside else path)) for path in self.paths]

    def title(self, file: int = 0) -> str:
        return self._titles[file]

    @cached_property
    def _lines(self) -> list[int]:
        return list(chain.from_iterable(table.lines for table in self.tables))

    @cached_property
    def _openings(self) -> list[str]:
        return list(chain.from_iterable(next(iter(table.columns.values()), []) for table in self.tables))

    def is_comment(self, row: int) -> bool:
        """Or a remark: words in the key's column, with nothing in the others."""
        is_bare = bool(self.cells) and not self.format and not any(own[row] for own in self.cells.values())
        return self._openings[row].startswith("#") or (is_bare and not re.search(r"[\d.]", self.keys[row]))

    def where(self, row: int) -> str:
        return f"line {self._lines[row]} of {self._titles[self.file_ids[row]]}"

    @cached_property
    def format(self) -> annotations.Format | None:
        return annotations.FORMATS.get(self.matched.rule.format or "")

    @cached_property
    def names(self) -> list[str]:
        usual = ["label", "box1", "box2", "box3", "box4"] if self.format and self.format.boxes else []
        return list(dict.fromkeys([*usual, *(name for table in self.tables for name in table.columns)]))

    @cached_property
    def key(self) -> str | None:
        key = self.matched.rule.key or ("file" if self.format and not self.format.per_picture else None)
        return None if key is None else self._resolved(key, "key")[0]

    @cached_property
    def keys(self) -> list[str]:
        return self._cells(self.key or "")

    @cached_property
    def sources(self) -> dict[str, list[str]]:
        """Each field's columns. Without `columns`, an annotation file gives its boxes, and a table all that it has."""
        stated = self.matched.rule.columns
        if stated is None and self.format and self.format.boxes:
            stated = {"boxes": "box1..box4", "box_labels": "label", **annotations.outline_fields(self.names)}
        if stated is None:
            return {name: [name] for name in self.names if name != self.key}
        groups = {name: group if isinstance(group, tuple) else (group,) for name, group in stated.items()}
        return {
            name: [own for item in group for own in self._resolved(item, "columns")] for name, group in groups.items()
        }

    def _resolved(self, column: ColumnName, key: str) -> list[str]:
        """A column by name or number, or a run of them as `first..last`."""
        names = self.names
        if isinstance(column, int) and 0 < column <= len(names):
            return [names[column - 1]]
        if column in names:
            return [str(column)]
        first, _, last = str(column).partition("..")
        if first in names and last in names[names.index(first) :]:
            return names[names.index(first) : names.index(last) + 1]
        raise RecipeError(
            f"{self.matched.place}: `{key}` names the column {column!r}, which {self.title()} lacks. "
            f"The nearest are {nearest(column, names)}."
        )

    def _cells(self, column: str) -> list[str]:
        return list(chain.from_iterable(table.columns.get(column) or [""] * len(table) for table in self.tables))

    @cached_property
    def cells(self) -> dict[str, list[str]]:
        return {column: self._cells(column) for columns in self.sources.values() for column in columns}

    @cached_property
    def faults(self) -> dict[int, Bad]:
        found: dict[int, Bad] = {}
        for start, table in zip(self.starts.tolist(), self.tables, strict=False):
            found |= {start + row: Bad(f"{self.where(start + row)}: {why}") for row, why in table.faults.items()}
        return found

    def _column(self, name: str) -> Coded:
        return mapped(self.matched.recipe, name, Coded.of(self.cells[self.sources[name][0]]))

    def _numbers(self, name: str) -> tuple[np.ndarray, str]:
        columns = [self.cells[column] for column in self.sources[name]]
        if renamed := self.matched.recipe.map.get(name):
            columns = [[renamed.get(cell, cell) for cell in column] for column in columns]
        return cells.stacked(columns)

    def share(self, name: str, at: Indices, absent: Bad, disputed: dict[int, Bad] | None = None) -> Share:
        """A field with one row for each sample."""
        faults, columns = self.faults | (disputed or {}), self.sources[name]
        if name in self.matched.rule.files:
            return Share(name, self._files(name), at, absent)
        if len(columns) == 1:
            column = self._column(name)
            codes = column.codes.copy()
            codes[list(faults)] = len(column.values) + np.arange(len(faults))
            return Share(name, texts(name, Coded(column.values + list(faults.values()), codes)), at, absent)
        numbers, dtype = self._numbers(name)
        blank = np.isnan(numbers)
        empty = Bad(f"its {name!r} in the table is empty")
        faults = dict.fromkeys(np.flatnonzero(blank.any(axis=1)).tolist(), empty) | faults
        array = np.nan_to_num(numbers).astype(dtype)
        values = [faults.get(row, value) for row, value in enumerate(array)] if faults else array
        headed = name == "label" and not columns[0].startswith("column_")
        field = Field(name, "array", dtype, (len(columns),), classes=tuple(columns) if headed else None)
        # A test split may leave its labels blank.
        at = np.where(marked(~blank.all(axis=1), at), at, -1)
        return Share(name, [(field, InMemory(values))], at, absent)

    def lists(self, name: str, groups: list[list[int]], at: Indices, absent: Bad) -> Share:
        """A field with a list of rows for each sample, `groups[at[n]]`."""
        if self._is_outline(name):
            own, field = self.cells[self.sources[name][0]], Field(name, "text")
            whole = InMemory([f"[{', '.join(own[row] or 'null' for row in rows)}]" for rows in groups])
            return Share(name, [(field, whole)], at, absent, fill=(field, InMemory(["[]"])))
        role = self._role(name)
        if len(self.sources[name]) == 1 and not role:
            own = self._column(name).cells()
            values = [self._fault(rows) or tuple(own[row] for row in rows) for rows in groups]
            return Share(name, texts(name, Coded.of(values)), at, absent, fill=texts(name, Coded.of([()]))[0])
        numbers, dtype = self._numbers(name)
        if role and numbers.shape[1] != 4:
            numbers = np.full((len(numbers), 4), np.nan)
        field = Field(name, "array", "float64" if role else dtype, (None, numbers.shape[1]), role=role)

        def array(rows: list[int]) -> Array | Bad:
            if np.isnan(numbers[rows]).any() or (role and np.isinf(numbers[rows]).any()):
                return Bad(f"a row of its {name!r} in the table lacks a number")
            return numbers[rows].astype(field.dtype)

        arrays = InMemory([self._fault(rows) or array(rows) for rows in groups])
        return Share(name, [(field, arrays)], at, absent, fill=(field, InMemory([array([])])))

    def _is_outline(self, name: str) -> bool:
        """Outlines differ in length, so those of a picture are one JSON text."""
        return bool(self.format) and annotations.outline_fields(self.names).get(name) == self.sources[name][0]

    def _fault(self, rows: list[int]) -> Bad | None:
        return next((self.faults[row] for row in rows if row in self.faults), None)

    def _role(self, name: str) -> Role | None:
        spec = self.matched.recipe.fields.get(name)
        stated = spec if spec and spec.boxes else self.format
        if not (stated and stated.boxes and len(self.sources[name]) in ((1, 4) if stated is spec else (4,))):
            return None
        parallel = tuple(
            other for other in self.sources if other not in (name, "split") and not self._is_outline(other)
        )
        return Role("boxes", stated.boxes, stated.unit, None, parallel)

    def _files(self, name: str) -> list[Entry]:
        """The pictures, or else the arrays, that a column names."""
        ledger, inventory = self.matched.ledger, self.matched.ledger.inventory
        if chosen := self._named(name, "picture", ledger.view("picture")):
            files = Files([path if isinstance(path, Bad) else inventory.blob(path) for path in chosen])
            return [(image_files(name), files)]
        containers = [path for path in ledger.view("file") if inventory.types[path] in CONTAINERS]
        if not (chosen := self._named(name, "file", containers)):
            raise RecipeError(
                f"{self.matched.place}: `files` has {name!r}, but no cell of that column of {self.title()} names one "
                "picture or array file of the source."
            )
        paths = dict.fromkeys(path for path in chosen if isinstance(path, str))
        parts = {path: entries(name, inventory.container(path).arrays[:1], None)[0] for path in paths}
        like = next(iter(parts.values()))[0]
        return [parts[path] if isinstance(path, str) else (like, InMemory([path])) for path in chosen]

    def _named(self, name: str, sort: str, paths: list[str]) -> list[str | Bad]:
        """Which of `paths` each row names, or nothing if no row names any."""
        matcher, chosen = Matcher(list(map(as_key, paths))), list[str | Bad]()
        for row, cell in enumerate(self._column(name).cells()):
            found = matcher.find(cell, None, parent(self.paths[self.file_ids[row]]))
            chosen.append(
                paths[found[0]] if len(found) == 1 else Bad(f"{self.where(row)} names no one file as {name!r}")
            )
        named = [path for path in chosen if isinstance(path, str)]
        self.matched.ledger.mark(sort, named)
        return chosen if named else []
