"""Lines, tables, JSON and progress. All text goes through `printable`, so users' names cannot drive the terminal."""

import dataclasses
import json as json_module
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Self

import click

from convert.progress import Observer
from readers.text import printable, shortened

# A name can be of any length. --json, and code to be copied, are never shortened.
_LONGEST_LINE, _LONGEST_CELL = 2000, 400


def say(text: str = "", *, err: bool = False) -> None:
    _echo(shortened(text, _LONGEST_LINE), err)


def _echo(text: str, err: bool = False) -> None:
    encoding = getattr(sys.stderr if err else sys.stdout, "encoding", None) or "utf-8"
    click.echo(printable(text).encode(encoding, "backslashreplace").decode(encoding), err=err)


def table(rows: Sequence[Sequence[str]], indent: str = "  ") -> None:
    rows = [[shortened(printable(cell), _LONGEST_CELL) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        _echo(indent + "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def json(value: Any, **more: Any) -> None:
    click.echo(
        json_module.dumps(
            value if isinstance(value, list | dict) else more | vars(value),
            indent=2,
            allow_nan=False,
            default=dataclasses.asdict,
        )
    )


def verbatim(text: str) -> None:
    """As UTF-8 whatever the terminal's encoding, since it is meant for a file."""
    safe = "".join(f"{printable(line)}\n" for line in text.splitlines())
    click.echo(safe.encode() if hasattr(sys.stdout, "buffer") else safe, nl=False)


class Terminal(Observer):
    """Notes go to stdout unless `quiet`. Warnings go to stderr, as does a progress bar if that is a terminal."""

    def __init__(self, quiet: bool = False, prefix: str = "") -> None:
        self._quiet, self._prefix = quiet, prefix
        self._bar: Any = None
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._close_bar()

    def _close_bar(self) -> None:
        with self._lock:
            if self._bar is not None:
                self._bar.close()
                self._bar = None

    def _say(self, text: str, err: bool) -> None:
        if self._bar is not None:
            self._bar.clear()
        with suppress(BrokenPipeError):  # the work goes on when nobody listens, as after `| head`
            say(self._prefix + text, err=err)

    def note(self, message: str) -> None:
        if not self._quiet:
            self._say(message, err=False)

    def warn(self, message: str) -> None:
        self._say(f"warning: {message}", err=True)

    def begin(self, phase: str, total: int, unit: str = "samples") -> None:
        self._close_bar()
        if sys.stderr.isatty():
            from tqdm import tqdm

            self._bar = tqdm(
                desc=printable(self._prefix + phase), total=total, unit=f" {unit}", unit_scale=True, leave=False
            )

    def advance(self, amount: int) -> None:
        with self._lock:
            if self._bar is not None:
                self._bar.update(amount)


def code(text: str) -> None:
    for line in text.split("\n"):
        _echo(f"  {line}")
