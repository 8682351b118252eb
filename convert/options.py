"""Everything that a conversion can be told. The command line, batch files and Python all come through here."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, NamedTuple

from readers.errors import DatasetError
from readers.formats import FORMATS
from readers.schema import KINDS
from readers.storage.urls import redact
from readers.text import listed, parse_size

SOURCE_KINDS = ("dataset", "lmdb", "cifar", "parquet", "arrays", "webdataset", "images")
CHOICES = {
    "to": tuple(FORMATS),
    "from_": SOURCE_KINDS,
    "align": ("file", "record"),
    "compression": ("none", "gzip", "zstd"),
    "mode": ("RGB", "L", "RGBA", "I;16", "I", "F"),
    "on_error": ("fail", "skip"),
    "engine": ("local", "ray"),
}
# These change how a conversion runs, but not what it writes.
_UNRECORDED = ("verify", "overwrite", "workers", "engine", "scratch")
_TYPES: dict[str, Any] = {
    **dict.fromkeys(("channels_first", "exif", "check_images", "verify", "overwrite"), bool),
    **dict.fromkeys(("shuffle", "workers"), int),
    **dict.fromkeys(("shard_size", "sample_axis", "resize"), int | str),
    **dict.fromkeys(("field", "split"), tuple),
    "map": str | Callable,
}


class Pick(NamedTuple):
    """One `--field NAME[:KIND]=SOURCE`."""

    name: str
    kind: str | None
    source: str


def flag(name: str) -> str:
    return "--no-exif" if name == "exif" else "--" + name.strip("_").replace("_", "-")


@dataclass(frozen=True, kw_only=True)
class Options:
    """Each is the flag of the same name; docs/inputs.md and docs/formats.md describe them."""

    to: str = "memmap"
    shard_size: int | str | None = None
    align: str = "file"
    compression: str = "none"
    shuffle: int | None = None

    from_: str | None = None
    labels: str | None = None
    label_column: str | None = None
    label_regex: str | None = None
    field: tuple[str, ...] = ()
    channels_first: bool = False
    sample_axis: int | str | None = None
    split: tuple[str, ...] = ()
    group_by: str | None = None
    resize: int | str | None = None
    store: str | None = None
    mode: str | None = None
    exif: bool = True
    check_images: bool = False
    map: str | Callable[[dict[str, Any]], Mapping[str, Any] | None] | None = None
    on_error: str = "fail"

    verify: bool = False
    overwrite: bool = False
    workers: int | None = None
    engine: str = "local"
    scratch: str | None = None

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "Options":
        """Validated options from keyword arguments, where None means the default."""
        names = [option.name for option in fields(cls)]
        if unknown := [name for name in given if name not in names]:
            raise DatasetError(f"unknown option {listed(unknown)}. The options are {', '.join(names)}.")
        options = cls(**{name: _plain(name, value) for name, value in given.items() if value is not None})
        options._validate()
        return options

    def given(self) -> dict[str, Any]:
        """The options that differ from their defaults."""
        return {o.name: getattr(self, o.name) for o in fields(self) if getattr(self, o.name) != o.default}

    def recorded(self) -> dict[str, Any]:
        """What goes in the manifest: the options given that affect the output, as JSON values."""
        record = {name: value for name, value in self.given().items() if name not in _UNRECORDED} | {"to": self.to}
        if self.labels:
            record["labels"] = redact(self.labels)
        if callable(self.map):
            record["map"] = f"{self.map.__module__}:{getattr(self.map, '__qualname__', type(self.map).__name__)}"
        return {name: list(value) if isinstance(value, tuple) else value for name, value in record.items()}

    def _validate(self) -> None:
        given = self.given()
        for name, value in given.items():
            kind = _TYPES.get(name, str)
            if not isinstance(value, kind) or isinstance(value, bool) != (kind is bool):
                raise DatasetError(f"{flag(name)} cannot be {value!r}.")
            if name in CHOICES and value not in CHOICES[name]:
                raise DatasetError(f"{flag(name)} cannot be {value!r}; choose from {', '.join(CHOICES[name])}.")
            formats = [row.name for row in FORMATS.values() if name in row.options]
            if formats and self.to not in formats:
                raise DatasetError(f"{flag(name)} applies only with --to {' or '.join(formats)}.")
        for name in ("label_regex", "group_by"):
            if name in given:
                _check_pattern(name, given[name])
        _ = self.shard_bytes, self.picks, self.fractions, self.size, self.storage
        conflicts = {
            "--workers must be at least 1.": self.workers is not None and self.workers < 1,
            "--sample-axis takes an axis number or none.": isinstance(self.sample_axis, str)
            and self.sample_axis != "none",
            "--group-by needs --split.": self.group_by and not self.split,
            "--store original cannot be combined with --resize.": self.resize and self.store == "original",
            "--label-regex cannot be combined with --label-column.": self.label_regex and self.label_column,
        }
        for message, conflict in conflicts.items():
            if conflict:
                raise DatasetError(message)

    @cached_property
    def shard_bytes(self) -> float | None:
        try:
            return (
                None
                if self.shard_size is None
                else float("inf")
                if self.shard_size == "none"
                else parse_size(self.shard_size)
            )
        except ValueError as error:
            raise DatasetError(f"--shard-size: {error}, or none.") from None

    @cached_property
    def picks(self) -> list[Pick]:
        picks: list[Pick] = []
        for text in self.field:
            target, _, source = str(text).partition("=")
            name, colon, kind = target.rpartition(":") if ":" in target else (target, "", "")
            if not name or (colon and kind not in KINDS) or name in (pick.name for pick in picks):
                raise DatasetError(
                    f"--field {text!r}: write NAME[:KIND]=SOURCE with a new NAME, and KIND one of {', '.join(KINDS)}."
                )
            picks.append(Pick(name, kind or None, source or name))
        return picks

    @cached_property
    def fractions(self) -> dict[str, float]:
        """The splits to carve out of train."""
        matches = [re.fullmatch(r"([^=]+)=(0?\.\d*[1-9]\d*)", str(text)) for text in self.split]
        fractions = {match[1]: float(match[2]) for match in matches if match}
        if len(fractions) != len(matches) or sum(fractions.values()) >= 1:
            raise DatasetError(
                f"--split {listed(self.split)}: write NAME=FRACTION, as in val=0.2, adding up to under 1."
            )
        return fractions

    @cached_property
    def size(self) -> tuple[int, ...]:
        """Nothing, the short side, or height and width."""
        if self.resize is None:
            return ()
        if not re.fullmatch(r"[1-9]\d{0,4}(x[1-9]\d{0,4})?", str(self.resize)):
            raise DatasetError(
                f"--resize {self.resize!r}: give the short side, as in 256, or HEIGHTxWIDTH, as in 224x224."
            )
        return tuple(int(side) for side in str(self.resize).split("x"))

    @cached_property
    def storage(self) -> tuple[str, int]:
        """How images are stored, and the JPEG quality."""
        match = re.fullmatch(r"(original|pixels|png|jpeg)(?:(?<=jpeg):(100|[1-9]\d?))?", self.store or "original")
        if not match:
            raise DatasetError(
                f"--store {self.store!r}: choose original, pixels, png, jpeg or jpeg:QUALITY (1 to 100)."
            )
        return ("pixels" if self.resize and not self.store else match[1]), int(match[2] or 90)


def _plain(name: str, value: Any) -> Any:
    """One spelling for each value, so that equal requests compare equal however they were made."""
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if name in ("field", "split"):
        items = [f"{key}={item}" for key, item in value.items()] if isinstance(value, Mapping) else value
        return tuple(items) if isinstance(items, list | tuple) else (items,)
    if name == "resize" and isinstance(value, list | tuple):
        return "x".join(map(str, value))
    if name in ("resize", "sample_axis", "shard_size") and re.fullmatch(r"-?[0-9]+", str(value)):
        return int(value)
    if name == "labels" and isinstance(value, str) and os.path.isfile(value):
        return os.path.abspath(value)
    return value


def _check_pattern(name: str, pattern: str) -> None:
    try:
        groups = re.compile(pattern).groups
    except re.error as error:
        raise DatasetError(f"{flag(name)} {pattern!r} is not a regular expression: {error}.") from None
    if name == "label_regex" and not groups:
        raise DatasetError(f"--label-regex {pattern!r} needs a group around the label, as in '_(\\d+)\\.png$'.")
