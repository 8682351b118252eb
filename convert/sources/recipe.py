"""The recipe: how a source is read, as a value. docs/recipes.md describes the language."""

import re
from collections.abc import Iterator
from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from readers.errors import DatasetError

Kind = Literal["image", "mask", "array", "label", "text", "bytes"]
Count = Annotated[int, Meta(ge=0, le=1 << 40)]
# A column's name, or its number from 1.
ColumnName = str | int
# Where the tables that --labels names appear among a source's files.
OUTSIDE = "--labels"


class RecipeError(DatasetError):
    """A recipe does not fit its source. Whoever knows the recipe's file adds that to the message."""


class _Part(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    pass


class Rule(_Part, frozen=True, kw_only=True):
    """One `[[samples]]` or `[[join]]`."""

    match: str | None = None
    regex: str | None = None
    table: str | None = None
    format: str | None = None
    at: str | None = None
    each: str | None = None
    delimiter: Annotated[str, Meta(max_length=1)] | None = None
    header: Count | None = None
    skip: Count = 0
    field: str | None = None
    kind: Kind | None = None
    axis: int | None = None
    split: str | None = None
    label: str | None = None
    key: ColumnName | None = None
    on: str | None = None
    columns: dict[str, ColumnName | tuple[ColumnName, ...]] | None = None
    files: tuple[str, ...] = ()
    many: bool | Literal["numbered"] = False
    missing: Literal["error", "drop", "empty"] = "error"
    extra: Literal["error", "ignore"] = "error"
    optional: bool = False

    @property
    def named(self) -> dict[str, ColumnName | tuple[ColumnName, ...]]:
        return self.columns or {}

    @property
    def pattern(self) -> str:
        return self.match or self.regex or self.table or ""


class FieldSpec(_Part, frozen=True, kw_only=True):
    """One `[fields.NAME]`. Its settings apply in this order."""

    source: str | None = field(default=None, name="from")
    regex: str | None = None
    separator: str | None = None
    shape: tuple[Count, ...] | None = None
    axes: tuple[Count, ...] | None = None
    channels: tuple[Count, ...] | None = None
    dtype: str | None = None
    kind: Kind | None = None
    classes: str | tuple[str, ...] | None = None
    first: Count = 0
    role: Literal["picture", "volume"] | None = None
    boxes: Literal["xyxy", "xywh", "cxcywh"] | None = None
    unit: Literal["pixels", "relative", "percent"] = "pixels"
    parallel: tuple[str, ...] = ()


class Raw(_Part, frozen=True, kw_only=True):
    """One `[[raw]]`: files of fixed-size records, whose parts are written as `uint8 3x32x32`."""

    match: str
    record: dict[str, str]
    header: Count = 0


class Recipe(_Part, frozen=True, kw_only=True):
    """`sources` holds a recipe for each source that was named as SPLIT=PATH."""

    version: int = 1
    dataset: str | None = None
    encoding: str | None = None
    order: Literal["folders", "natural", "listed"] | None = None
    slices: bool = False
    ignore: tuple[str, ...] = ()
    attributes: tuple[str, ...] = ()
    pick: tuple[str, ...] = ()
    raw: tuple[Raw, ...] = ()
    samples: tuple[Rule, ...] = ()
    join: tuple[Rule, ...] = ()
    map: dict[str, dict[str, str]] = {}
    fields: dict[str, FieldSpec] = {}
    sources: "dict[str, Recipe]" = {}

    def parts(self) -> "tuple[Recipe, ...]":
        return (self, *self.sources.values())

    def outside_tables(self) -> set[int]:
        """Which of the tables that --labels names it reads, by their numbers from 1."""
        patterns = (rule.pattern for part in self.parts() for rule in part.samples + part.join)
        return {int(match[1]) for text in patterns if (match := re.match(rf"{OUTSIDE}/(\d{{1,4}})/", text))}

    def rules(self) -> Iterator[tuple[str, Rule]]:
        """Each rule, with what messages call it."""
        for section in ("samples", "join"):
            for number, rule in enumerate(getattr(self, section), 1):
                yield f"[[{section}]] {number}", rule
