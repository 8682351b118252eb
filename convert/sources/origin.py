"""What the user named as the source: its listing, its stamp, and the splits that it gives."""

import copy
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

from msgspec.structs import replace as edited

from convert import __version__
from convert.options import Options
from convert.sources import recipe_text
from convert.sources.agreement import lost_modes
from convert.sources.carving import carve
from convert.sources.containers.python import spool_splits
from convert.sources.doubt import Request, accepted, decide
from convert.sources.files.listing import list_tree
from convert.sources.files.spool import spool_column
from convert.sources.files.tree import Tree
from convert.sources.guess import Trail
from convert.sources.inventory import RECIPE_NAME
from convert.sources.ledger import NoMatchError
from convert.sources.merging import Named, is_dataset, members_of, merged
from convert.sources.opening import Opening, given_recipe, uses_catalogue
from convert.sources.readings import Reading, Readings
from convert.sources.recipe import Recipe, RecipeError
from convert.sources.relabelling import class_list, with_fixes, with_listed_classes
from convert.sources.spec import SourceSpec, parts_of, patterns_of
from convert.values.classes import Classes, with_classes
from convert.values.columns import Source, Split
from readers import limits
from readers.digests import blocks_digest, bytes_digest
from readers.errors import DatasetError
from readers.storage.urls import is_url, locate, redact

_MOST_PATHS = 1000


class Origin:
    """Making one lists the files, or spools a Python source. Nothing else is read until `reading` is used.

    `code` stands for the --map function. Commands that are offered write `to` there. To one who is only `looking`, a
    join that failed is a warning. `classes` are those that have their ids already. Converted datasets that are named
    beside other sources are merged with them; the recipe is that of the rest.
    """

    def __init__(
        self,
        src: SourceSpec,
        options: Options,
        scratch: str,
        *,
        code: str = "",
        to: str = "converted",
        looking: bool = False,
        classes: Classes | None = None,
    ) -> None:
        self.options, self.scratch, self._function, self._to = options, scratch, code, to
        self._replayed: str | None = None
        self._looking, self._classes = looking, classes or {}
        self.is_replayed = False  # whether the stored recipe was taken up
        self._stated = given_recipe(options)
        self._class_list = class_list(options, scratch)
        self._named, self._parts = parts_of(src), parts_of(src)
        self._before: list[Origin] = []
        self._after: list[Origin] = []
        for name, part in self._named.items():
            if patterns_of(part) and options.from_ in (None, "dataset"):
                self._set_datasets_apart(name, part)
        self._trees = {name: list_tree(part, scratch) for name, part in self._parts.items() if patterns_of(part)}
        objects = {name: part for name, part in self._parts.items() if name not in self._trees}
        self._spooled = spool_splits(objects, scratch, options)
        self._linked: dict[str, str] = {}
        self._listing: str | None = None
        self.name = ", ".join(tree.name for tree in self._trees.values()) or "the Python source"

    def _set_datasets_apart(self, name: str | None, patterns: list[str]) -> None:
        before, self._parts[name], after = members_of(patterns)
        # Flags that say how to read a source are for the one that is not a dataset, if there is one.
        alike = Options(field=self.options.field if after and is_dataset(self._parts[name][0]) else ())
        self._before += [Origin({name: own} if name else own, alike, self.scratch) for own in before]
        self._after += [Origin({name: own} if name else own, alike, self.scratch) for own in after]

    def _open(self, stated: Recipe | None) -> Opening:
        parts = {name: self._trees.get(name) or self._spooled[name][0] for name in self._parts}
        return Opening(parts, self.options, stated)

    @cached_property
    def _opening(self) -> Opening:
        return self._open(self._stated)

    @cached_property
    def _settled(self) -> Reading | None:
        """Where a recipe leaves nothing to guess."""
        if self._replayed is not None:
            stored = recipe_text.parse(self._replayed, "the stored recipe")
            with suppress(NoMatchError):  # it is compared with another kind of source
                if _applies(stored, self._trees):
                    self.is_replayed = True
                    return Reading(stored, self._open(stored).read(_optional(stored)))
            self.is_replayed = False
        where = self.options.recipe_name or RECIPE_NAME
        try:
            if (stated := self._opening.stated()) is None:
                return None
            return Reading(stated, self._opening.read(stated), Trail(reasons=[f"the recipe is {where}"]))
        except RecipeError as error:
            raise RecipeError(f"{where}: {error}") from None

    @cached_property
    def _readings(self) -> Readings:
        return Readings(self._opening)

    def readings(self) -> list[Reading]:
        """Best first."""
        return [self._settled] if self._settled else self._readings.all

    def _afresh(self, *names: str) -> "Origin":
        """The same listing. It has forgotten its reading, and the cached properties that are named."""
        other = copy.copy(self)
        for name in ("reading", "whole", "source", *names):
            vars(other).pop(name, None)
        return other

    def by_reading(self, number: int) -> "Origin":
        other = self._afresh()
        other.options = replace(self.options, reading=number)
        return other

    def replaying(self, recipe: str) -> "Origin":
        """Read by a stored recipe, which has the flags written in."""
        other = self._afresh("_settled")
        other._replayed = recipe
        return other

    def restated(self) -> "Origin":
        """Read by the recipe that was given or came with it, without the stored flags that a recipe settles."""
        needs_tables = self._stated.outside_tables() if self._stated else self._opening.linked
        labels = self.options.labels if needs_tables else ()
        other = self._afresh("_opening", "_settled")
        other.options = replace(self.options, from_=None, sample_axis=None, label_column=None, labels=labels)
        return other

    def open(self) -> Source:
        """`whole`, for a caller that only wants to know that it can be read."""
        return self.whole

    @cached_property
    def reading(self) -> Reading:
        """The one to convert by. Its source tells all that there is to say about it."""
        skipping = self.options.on_error == "skip" or self._looking
        request = Request(self.name, [*self._paths(redact), self._to], self.options, skipping)
        if self._settled:
            reading, doubts, misfits = self._settled, accepted(self._settled, request), []
        else:
            (reading, doubts), misfits = decide(self._readings, request), self._readings.misfits
        source, trail = reading.source, reading.trail
        self._linked = {path: _file_stamp(path) for path in source.linked | self._opening.linked}
        if all(tree.status for tree in self._trees.values()):  # only a caller that took a stamp will record it
            self._listing = self.listing(self._linked)
        warnings = trail.warnings + source.warnings + doubts + (source.failures if self._looking else [])
        notes = misfits + trail.reasons + source.notes
        return replace(reading, source=replace(source, notes=notes, warnings=warnings))

    @cached_property
    def whole(self) -> Source:
        """Merged and relabelled, but not yet carved by --split."""
        options, members = self.options, []
        for origin in (*self._before, self, *self._after):
            source = origin.reading.source
            if self._class_list:
                source = with_listed_classes(source, self._class_list, str(options.classes))
            members.append(Named(origin.name, with_classes(source, self._classes)))
        whole = merged(members, options) if members[1:] else members[0].source
        if not (members[1:] or options.mode or None in self._parts):  # sources that are each named as a split
            lost = lost_modes([(repr(name), {name: split}) for name, split in whole.splits.items()])
            whole = replace(whole, warnings=[*whole.warnings, *lost])
        is_fixed = options.tables and self.reading.source.kind == "dataset"
        return with_fixes(whole, options, self.scratch) if is_fixed else whole

    @property
    def _all_trees(self) -> list[Tree]:
        return [tree for origin in (*self._before, self, *self._after) for tree in origin._trees.values()]

    @cached_property
    def source(self) -> Source:
        source = carve(self.whole, self.options) if self.options.fractions else self.whole
        return source if self.options.shuffle is None else seekable(source, self.scratch)

    @property
    def is_local(self) -> bool:
        return not any(is_url(tree.root) for tree in self._all_trees)

    @property
    def recipe(self) -> str:
        return recipe_text.dump(self.reading.recipe)

    def reading_stamp(self, recipe: str) -> str:
        """Equal only if this dsferry, asked in the same way, arrived at `recipe`. It saves reading a source again."""
        options = self.options
        asked = (self._stated, options.reading, options.encoding, options.strict, uses_catalogue(options))
        return bytes_digest(ascii((__version__, asked, recipe)).encode())

    @property
    def classes_stamp(self) -> str | None:
        """Stands for the names that --classes lists."""
        return bytes_digest(ascii(self._class_list).encode()) if self._class_list else None

    @cached_property
    def own_recipe_stamp(self) -> str:
        """Stands for the dsferry.toml at the top of the source. Empty if there is none."""
        blobs = [tree.blob(RECIPE_NAME) for tree in self._trees.values() if RECIPE_NAME in tree]
        return blocks_digest(block for blob in blobs for block in blob.blocks(limits.RECIPE_BYTES)) if blobs else ""

    def _paths(self, spell: Callable[[str], str]) -> list[str]:
        return [(f"{name}=" if name else "") + spell(path) for name in self._trees for path in self._named[name]]

    @cached_property
    def _stamps(self) -> dict[str | None, str]:
        trees = self._trees
        return {name: trees[name].stamp() if name in trees else self._spooled[name][1] for name in self._parts}

    def stamp(self, linked: Iterable[str] | None = None) -> str:
        """Equal for the same files, unchanged. `linked` stands in for those that opening the source would find."""
        parts = list(self._stamps.items())
        parts += [(None, origin.stamp()) for origin in self._before + self._after]
        others = self._linked if linked is None else {path: _file_stamp(path) for path in linked}
        return bytes_digest(ascii((parts, sorted(others.items()), self._function)).encode())

    def listing(self, linked: Iterable[str]) -> str | None:
        """Like `stamp`, but it is equal only if no file was touched at all. None if that cannot be known."""
        try:
            trees = [*self._all_trees, *(list_tree([path], "") for path in sorted(linked))]
        except DatasetError:
            return None
        versions = [tree.version() for tree in trees]
        spooled = [stamp for _, stamp in self._spooled.values()]
        facts = (__version__, self._function, self.options.map_name, list(self._parts), spooled)
        return None if None in versions else bytes_digest(ascii((facts, versions)).encode())

    def has_changed(self) -> bool:
        listed_again = (
            list_tree(self._parts[name], self.scratch).stamp() != self._stamps[name] for name in self._trees
        )
        return any(listed_again) or any(_file_stamp(path) != stamp for path, stamp in self._linked.items())

    def record(self) -> dict[str, Any]:
        """For the manifest, without credentials."""
        paths = self._paths(lambda path: redact(locate(path)))
        return {
            "paths": paths[:_MOST_PATHS],
            "all_paths": len(paths) <= _MOST_PATHS and not self._spooled,
            "stamp": self.stamp(),
            "listing": self._listing,
            "guessed": not (self._settled or self.options.reading),
            "linked": sorted(map(redact, self._linked)),
            "recipe": self.recipe,
            "version": __version__,
            "reading": self.reading_stamp(self.recipe),
            "unused": self.reading.source.unused_count,
            "class_list": self.classes_stamp,
            "own_recipe": None if self._stated else self.own_recipe_stamp,
        }


def seekable(source: Source, scratch: str) -> Source:
    """The same values, readable in any order."""
    splits = {
        name: Split.of((f, spool_column(c, f, scratch) if c.sequential else c) for f, c in split.entries())
        for name, split in source.splits.items()
    }
    return replace(source, splits=splits)


def _applies(recipe: Recipe, trees: Mapping[str | None, Tree]) -> bool:
    """Whether the recipe was written for sources named as these are."""
    if recipe.dataset is not None:
        return False  # there is nothing to guess about a dataset, and it may be compared with its own source
    return bool(trees) if recipe.samples else recipe.sources.keys() == trees.keys()


def _optional(recipe: Recipe) -> Recipe:
    """Files that have gone since are differences to report, not faults of the recipe."""
    rules = {name: tuple(edited(rule, optional=True) for rule in getattr(recipe, name)) for name in ("samples", "join")}
    return edited(recipe, **rules, sources={name: _optional(own) for name, own in recipe.sources.items()})


def _file_stamp(location: str) -> str:
    try:
        return list_tree([location], "").stamp()
    except DatasetError:
        return "missing"
