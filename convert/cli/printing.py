"""Progress, errors and the reports of convert and verify. Everything printed goes through `printable`."""

import dataclasses
import json as json_module
import sys
import threading
from collections.abc import Sequence
from typing import Any, Self

import click

from convert.reports import ConvertReport, Observer, Problem, VerifyReport
from convert.snippets import with_readers
from readers.errors import DatasetError
from readers.schema import Field
from readers.storage.urls import redact
from readers.text import counted, format_size, listed, printable

_MOST_SHOWN = 10


def say(text: str = "", *, err: bool = False) -> None:
    encoding = getattr(sys.stderr if err else sys.stdout, "encoding", None) or "utf-8"
    click.echo(printable(text).encode(encoding, "backslashreplace").decode(encoding), err=err)


def table(rows: Sequence[Sequence[str]], indent: str = "  ") -> None:
    rows = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        say(indent + "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def json(value: Any, **more: Any) -> None:
    document = (
        [dataclasses.asdict(item) for item in value] if isinstance(value, list) else more | dataclasses.asdict(value)
    )
    click.echo(json_module.dumps(document, indent=2, allow_nan=False))


def error(failure: Exception) -> None:
    if (report := getattr(failure, "report", None)) is not None:
        verification(report, err=True)
    known = isinstance(failure, DatasetError)
    unexpected = f"{type(failure).__name__}: {failure}. Run it again with --debug for a traceback."
    say(f"error: {redact(str(failure) if known else unexpected)}", err=True)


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
        say(self._prefix + text, err=err)

    def note(self, message: str) -> None:
        if not self._quiet:
            self._say(message, err=False)

    def warn(self, message: str) -> None:
        self._say(f"warning: {message}", err=True)

    def begin(self, stage: str, total: int, unit: str = "samples") -> None:
        self._close_bar()
        if sys.stderr.isatty():
            from tqdm import tqdm

            self._bar = tqdm(
                desc=printable(self._prefix + stage), total=total, unit=f" {unit}", unit_scale=True, leave=False
            )

    def advance(self, amount: int) -> None:
        with self._lock:
            if self._bar is not None:
                self._bar.update(amount)


def fields(by_split: dict[str, Sequence[Field]]) -> None:
    """Each field once, saying which splits have it if not all do."""
    homes: dict[tuple[str, str], list[str]] = {}
    for split, items in by_split.items():
        for item in items:
            classes = (
                f", {counted(len(item.classes), 'class', 'classes')}: {listed(item.classes)}" if item.classes else ""
            )
            homes.setdefault((item.name, item.describe() + classes), []).append(split)
    where = {key: "" if len(splits) == len(by_split) else f" (in {', '.join(splits)})" for key, splits in homes.items()}
    table([[name, description + where[name, description]] for name, description in homes])


def code(text: str) -> None:
    for line in text.split("\n"):
        say(f"  {line}")


def conversion(report: ConvertReport) -> None:
    if report.up_to_date:
        say(f"{report.destination} is up to date{' and verified' * report.verified}; nothing was written.")
    else:
        say(
            f"Wrote{' and verified' * report.verified} {report.destination} as {report.format} in {report.seconds:.1f} s."
        )
    rows = [
        [
            name,
            counted(split.count, "sample"),
            counted(split.shards, "shard"),
            format_size(split.size),
            split.fingerprint,
        ]
        for name, split in report.splits.items()
    ]
    table(rows)
    say("Fields:")
    fields({name: split.fields for name, split in report.splits.items()})
    if report.dropped:
        say(f"--map dropped {counted(report.dropped, 'sample')}.")
    if report.skipped:
        say(f"Skipped {counted(len(report.skipped), 'bad sample')}, all listed in skipped.jsonl:")
        table([[item.split, item.key or f"sample {item.index}", item.reason] for item in report.skipped[:_MOST_SHOWN]])
    say("Read it:")
    name, first = next(iter(report.splits.items()))
    code(with_readers(report.destination, name, first.fields))


def _place(problem: Problem) -> str:
    parts = [problem.file] if problem.file else []
    if problem.split is not None:
        parts.append(f"split {problem.split!r}")
    if problem.index is not None:
        last = problem.index + problem.count - 1
        parts.append(f"sample {last}" if problem.count == 1 else f"samples {problem.index} to {last}")
    parts += [
        f"{name} {value!r}" for name, value in (("key", problem.key), ("field", problem.field)) if value is not None
    ]
    return ", ".join(parts)


def verification(report: VerifyReport, err: bool = False) -> None:
    if report.ok:
        proof = "match their digests" + " and equal the source" * report.compared
        skipped = f" {counted(report.skipped, 'bad sample')} skipped at conversion." if report.skipped else ""
        say(f"OK: {counted(report.samples, 'sample')} in {counted(report.files, 'file')} {proof}.{skipped}")
        return
    for kind, count in report.counts.items():
        shown = [problem for problem in report.problems if problem.kind == kind][:_MOST_SHOWN]
        for problem in shown:
            say(f"{kind}: {_place(problem)}: {problem.detail}", err=err)
        if count > len(shown):
            say(f"{kind}: and {count - len(shown):,} more; --json lists up to 1,000", err=err)
    say("FAILED: " + ", ".join(f"{count:,} {kind}" for kind, count in report.counts.items()), err=err)
