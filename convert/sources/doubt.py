"""What is said or refused where a reading is in doubt, and the commands that take another."""

import os
import shlex
from collections.abc import Iterator
from dataclasses import dataclass

from convert.options import Options
from convert.sources.guess import NoReadingError, Question, Weight
from convert.sources.readings import Reading, Readings
from readers.errors import DatasetError
from readers.text import counted


class DoubtError(DatasetError):
    """The source can be read in several ways, or in none. `lines` are the message's. `draft` is a recipe to edit."""

    def __init__(self, *lines: str, draft: str | None = None) -> None:
        super().__init__("\n".join(lines))
        self.lines, self.draft = lines, draft


@dataclass(frozen=True)
class Request:
    """A conversion as the user asked for it. With `skipping`, a join that failed does not stop it."""

    name: str
    paths: list[str]
    options: Options
    skipping: bool

    def command(self, reading: int, overwrite: bool = False) -> str:
        # A path that begins with a dash would be taken for a flag.
        paths = [f"./{path}" if path.startswith("-") else path for path in self.paths]
        flags = self.options.as_flags()
        if overwrite and not self.options.overwrite:
            flags.append("--overwrite")
        return " ".join(map(_quoted, ["dsferry", "convert", *paths, *flags, "--reading", str(reading)]))


def _quoted(word: str) -> str:
    """Messages spell out what cannot be printed, so such a word is written as the shell reads escapes."""
    if word.isprintable():
        return shlex.quote(word)
    plain = set(range(32, 127)) - set(b"'\\")
    return "$'" + "".join(chr(byte) if byte in plain else f"\\x{byte:02x}" for byte in os.fsencode(word)) + "'"


def decide(readings: Readings, request: Request) -> tuple[Reading, list[str]]:
    """The reading to convert by, and its doubts as warnings."""
    if request.options.reading:
        reading = _numbered(readings, request.options.reading, request)
        return reading, accepted(reading, request)
    if (best := readings.best) is None:
        raise _none_fits(readings, request)
    if stops := _stops(best, request):
        offers = list(_offers(readings, request, with_failures=request.options.on_error == "skip"))
        advice = "These are its readings, each with the command that takes it:" if offers else "Mend that."
        raise DoubtError(f"{request.name}: {'. '.join(stops)}. {advice}", *offers)
    warnings = [_warning(question, readings, request) for question in _questions(best, Weight.WARN)]
    return best, warnings + _unused(best)


def _unused(reading: Reading) -> list[str]:
    advice = "Name a table with --labels, or give each a rule or an `ignore` in a recipe"
    return [f"{text}. {advice}" for text in reading.source.unused]


def accepted(reading: Reading, request: Request) -> list[str]:
    """The doubts that remain about a reading that the user chose or wrote, as warnings."""
    strict, failures = request.options.strict, reading.source.failures
    if failures and (strict or not request.skipping):
        raise DatasetError(
            f"{request.name}: {'. '.join(failures)}. Mend that. To leave out what only lacks a partner, "
            'give the join in a recipe `missing = "drop"` and `extra = "ignore"`.'
        )
    unused = [f"{text}. If they are not wanted, add them to a recipe's `ignore`" for text in reading.source.unused]
    if unused and strict:
        raise DatasetError(f"{request.name}: {'. '.join(unused)}.")
    return unused


def _questions(reading: Reading, weight: Weight) -> list[Question]:
    return [question for question in reading.trail.questions if question.weight == weight]


def _stops(reading: Reading, request: Request) -> list[str]:
    stops = [question.text for question in _questions(reading, Weight.ASK)]
    if request.options.strict or not request.skipping:
        stops += reading.source.failures
    if request.options.strict:
        stops += [question.text for question in _questions(reading, Weight.WARN)] + _unused(reading)
    return stops


def _numbered(readings: Readings, number: int, request: Request) -> Reading:
    if not readings.all:
        raise _none_fits(readings, request)
    if number > len(readings.all):
        raise DatasetError(
            f"--reading {number}: the source has {counted(len(readings.all), 'reading')}, as inspect shows."
        )
    return readings.all[number - 1]


def _offers(readings: Readings, request: Request, with_failures: bool = False) -> Iterator[str]:
    for number, reading in enumerate(readings.all, 1):
        if with_failures or not reading.source.failures:
            yield f"  {number}. {reading.summary}"
            yield f"     {request.command(number)}"


def _warning(question: Question, readings: Readings, request: Request) -> str:
    warning = f"{question.text}." + (f" In this reading, {question.answers[0]}." if question.answers[1:] else "")
    for number, reading in enumerate(readings.all, 1):
        if reading.answers is question and not reading.source.failures:
            return f"{warning} If instead {reading.choice}, run: {request.command(number, overwrite=True)}"
    return warning


def _none_fits(readings: Readings, request: Request) -> DatasetError:
    failure = readings.failure or DatasetError(f"{request.name}: it cannot be read.")
    if offers := list(_offers(readings, request)):
        return DoubtError(f"{failure} It could be read otherwise:", *offers)
    if isinstance(failure, NoReadingError):
        draft = readings.draft()
        return DoubtError(f"{failure} Or edit this recipe, and pass it as --recipe:", *draft.splitlines(), draft=draft)
    return failure
