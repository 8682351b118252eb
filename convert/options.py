"""Checking and parsing the options of `convert.declarations`. The command line, job files and Python all come here."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from convert.declarations import DECLARATIONS, Declared
from readers.errors import DatasetError
from readers.formats import FORMATS
from readers.schema import KINDS
from readers.storage.store import Store
from readers.storage.urls import redact
from readers.text import listed, parse_size


class Pick(NamedTuple):
    """One `--field NAME[:KIND]=SOURCE`."""

    name: str
    kind: str | None
    source: str


def flag(name: str) -> str:
    return DECLARATIONS[name].spelling


def is_encoding(name: str) -> bool:
    try:
        "a".encode(name)
    except (LookupError, ValueError):
        return False
    return True


@dataclass(frozen=True, kw_only=True)
class Options(Declared):
    """Each is the flag of the same name; docs/inputs.md and docs/formats.md describe them."""

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "Options":
        """Validated options from keyword arguments, where None means the default."""
        if unknown := [name for name in given if name not in DECLARATIONS]:
            raise DatasetError(f"unknown option {listed(unknown)}. The options are {', '.join(DECLARATIONS)}.")
        options = cls(**{name: _plain(name, value) for name, value in given.items() if value is not None})
        options._validate()
        return options

    def given(self) -> dict[str, Any]:
        """The options that differ from their defaults."""
        return {name: getattr(self, name) for name, item in DECLARATIONS.items() if getattr(self, name) != item.default}

    def recorded(self) -> dict[str, Any]:
        """What goes in the manifest: the options given that affect the output, as JSON values."""
        record = {name: value for name, value in self.given().items() if DECLARATIONS[name].flag.recorded}
        record["to"] = self.to
        if self.labels:
            record["labels"] = tuple(map(redact, self.labels)) if self.labels[1:] else redact(self.labels[0])
        if callable(self.map):
            record["map"] = f"{self.map.__module__}:{getattr(self.map, '__qualname__', type(self.map).__name__)}"
        return {name: list(value) if isinstance(value, tuple) else value for name, value in record.items()}

    def as_flags(self) -> list[str]:
        """The command line that gives these options, but for those that choose a reading."""
        flags = []
        for name, value in self.given().items():
            if name in ("reading", "strict") or callable(value):
                continue
            if isinstance(value, bool):
                flags.append(flag(name))
            else:
                flags += [f"{flag(name)}={redact(str(item))}" for item in _several(value)]
        return flags

    @property
    def recipe_is_text(self) -> bool:
        """Whether `recipe` is the TOML itself, which a line break tells from a path."""
        return "\n" in (self.recipe or "")

    @property
    def recipe_name(self) -> str | None:
        return "the recipe given" if self.recipe_is_text else self.recipe

    @property
    def map_name(self) -> str:
        """Without its module. The stamp of a function's code is that of its files, which may hold several."""
        return self.map.rpartition(":")[2] if isinstance(self.map, str) else ""

    @property
    def tables(self) -> tuple[str, ...]:
        return tuple(location for location in self.labels if location != "none")

    def _validate(self) -> None:
        given = self.given()
        for name, value in given.items():
            _check_value(name, value, self.to)
        for name in ("label_regex", "group_by"):
            if name in given:
                _check_pattern(name, given[name])
        _parse_shard_size(self.shard_size)
        parse_picks(self.field)
        _parse_fractions(self.split)
        _parse_resize(self.resize)
        _parse_store(self.store)
        conflicts = {
            "--workers must be at least 1.": self.workers is not None and self.workers < 1,
            "--sample-axis takes an axis number or none.": isinstance(self.sample_axis, str)
            and self.sample_axis != "none",
            "--recipe takes the path of a recipe.": self.recipe == "",
            "--reading counts from 1.": self.reading is not None and self.reading < 1,
            "--labels takes the path of a table.": not all(isinstance(path, str) for path in self.labels),
            "--labels none cannot be combined with a table.": "none" in self.labels and self.tables,
            f"--encoding {self.encoding!r} is unknown; try cp932 or gbk.": self.encoding
            and not is_encoding(self.encoding),
            "--group-by needs --split.": self.group_by and not self.split,
            "--store original cannot be combined with --resize.": self.resize and self.store == "original",
            "--label-regex cannot be combined with --label-column.": self.label_regex and self.label_column,
        }
        for message, conflict in conflicts.items():
            if conflict:
                raise DatasetError(message)

    @cached_property
    def shard_bytes(self) -> float | None:
        return _parse_shard_size(self.shard_size)

    @cached_property
    def picks(self) -> list[Pick]:
        return parse_picks(self.field)

    @cached_property
    def fractions(self) -> dict[str, float]:
        """The splits to carve out of train."""
        return _parse_fractions(self.split)

    @cached_property
    def size(self) -> tuple[int, ...]:
        """Nothing, the short side, or height and width."""
        return _parse_resize(self.resize)

    @cached_property
    def storage(self) -> tuple[str, int]:
        """How images are stored, and the JPEG quality."""
        default = "pixels" if self.resize else "original"
        return _parse_store(self.store or default)


def stored_options(store: Store, given: Mapping[str, Any]) -> Options:
    """The options that a dataset was converted with, and over them those of `given` that have a value."""
    recorded = store.manifest.options
    given = {name: value for name, value in given.items() if value not in (None, ())}
    if "map" in recorded and "map" not in given:
        raise DatasetError(f"{store.root}: was converted with --map {recorded['map']!r}. Pass --map again.")
    if unknown := set(recorded) - set(DECLARATIONS):
        raise DatasetError(
            f"{store.root}: was converted with {sorted(unknown)}, which this dsferry lacks. Upgrade dsferry."
        )
    return Options.of(recorded | {"scratch": None} | given)


def _several(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, list | tuple) else (value,)


def _table_location(value: Any) -> Any:
    path = os.fspath(value) if isinstance(value, os.PathLike) else value
    return os.path.abspath(path) if isinstance(path, str) and os.path.isfile(path) else path


def _plain(name: str, value: Any) -> Any:
    """One spelling for each value, so that equal requests compare equal however they were made."""
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    types = DECLARATIONS[name].types
    if name == "labels":
        return tuple(map(_table_location, _several(value)))
    if tuple in types:
        items = [f"{key}={item}" for key, item in value.items()] if isinstance(value, Mapping) else value
        return _several(items)
    if name == "resize" and isinstance(value, list | tuple):
        return "x".join(map(str, value))
    if types == (int, str) and re.fullmatch(r"-?[0-9]+", str(value)):
        return int(value)
    return value


def _check_value(name: str, value: Any, to: str) -> None:
    types, choices = DECLARATIONS[name].types, DECLARATIONS[name].flag.allowed()
    if not isinstance(value, types) or (isinstance(value, bool) and bool not in types):
        raise DatasetError(f"{flag(name)} cannot be {value!r}.")
    if choices and value not in choices:
        raise DatasetError(f"{flag(name)} cannot be {value!r}; choose from {', '.join(choices)}.")
    formats = [row.name for row in FORMATS.values() if name in row.options]
    if formats and to not in formats:
        raise DatasetError(f"{flag(name)} applies only with --to {' or '.join(formats)}.")


def _check_pattern(name: str, pattern: str) -> None:
    try:
        groups = re.compile(pattern).groups
    except re.error as error:
        raise DatasetError(f"{flag(name)} {pattern!r} is not a regular expression: {error}.") from None
    if name == "label_regex" and not groups:
        raise DatasetError(f"--label-regex {pattern!r} needs a group around the label, as in '_(\\d+)\\.png$'.")


def _parse_shard_size(size: int | str | None) -> float | None:
    if size is None:
        return None
    if size == "none":
        return float("inf")
    try:
        return parse_size(size)
    except ValueError as error:
        raise DatasetError(f"--shard-size: {error}, or none.") from None


def parse_picks(texts: tuple[str, ...], place: str = "--field") -> list[Pick]:
    picks: list[Pick] = []
    for text in texts:
        target, _, source = str(text).partition("=")
        name, colon, kind = target.rpartition(":") if ":" in target else (target, "", "")
        if not name or (colon and kind not in KINDS) or name in (pick.name for pick in picks):
            raise DatasetError(
                f"{place} {text!r}: write NAME[:KIND]=SOURCE with a new NAME, and KIND one of {', '.join(KINDS)}."
            )
        picks.append(Pick(name, kind or None, source or name))
    return picks


def _parse_fractions(texts: tuple[str, ...]) -> dict[str, float]:
    matches = [re.fullmatch(r"([^=]+)=(0?\.\d*[1-9]\d*)", str(text)) for text in texts]
    fractions = {match[1]: float(match[2]) for match in matches if match}
    if len(fractions) != len(matches) or sum(fractions.values()) >= 1:
        raise DatasetError(f"--split {listed(texts)}: write NAME=FRACTION, as in val=0.2, adding up to under 1.")
    return fractions


def _parse_resize(resize: int | str | None) -> tuple[int, ...]:
    if resize is None:
        return ()
    if not re.fullmatch(r"[1-9]\d{0,4}(x[1-9]\d{0,4})?", str(resize)):
        raise DatasetError(f"--resize {resize!r}: give the short side, as in 256, or HEIGHTxWIDTH, as in 224x224.")
    return tuple(int(side) for side in str(resize).split("x"))


def _parse_store(store: str | None) -> tuple[str, int]:
    match = re.fullmatch(r"(original|pixels|png|jpeg)(?:(?<=jpeg):(100|[1-9]\d?))?", store or "original")
    if not match:
        raise DatasetError(f"--store {store!r}: choose original, pixels, png, jpeg or jpeg:QUALITY (1 to 100).")
    return match[1], int(match[2] or 90)
