"""The ways in which a source can be read, and what happens when there is more than one."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

from msgspec.structs import replace as edited

from convert.sources import recipe_text
from convert.sources.guess import NoReadingError, Question, Trail, Weight
from convert.sources.opening import Opening
from convert.sources.recipe import Recipe
from convert.values.columns import Source
from readers.errors import DatasetError, StorageError
from readers.extras import MissingExtraError
from readers.text import counted

MOST_READINGS = 5
# A reading that fails for one of these would not fail for what it is.
_NOT_ITS_FAULT = (StorageError, MissingExtraError)


@dataclass(frozen=True)
class Reading:
    """A recipe and what it gives. `choice` says how it differs from the others, and `answers` which question it turns."""

    recipe: Recipe
    source: Source
    trail: Trail = field(default_factory=Trail)
    choice: str = ""
    answers: Question | None = None

    @property
    def summary(self) -> str:
        counts = ", ".join(f"{len(split):,} {name}" for name, split in list(self.source.splits.items())[:6])
        fields = {own.name: own for split in reversed(self.source.splits.values()) for own in split.fields}.values()
        names = [f"{f.name} ({counted(len(f.classes), 'class', 'classes')})" if f.classes else f.name for f in fields]
        outline = f"{counts}, with {', '.join(names[:8])}{' and more' if names[8:] else ''}"
        return f"{self.choice}: {outline}" if self.choice else outline

    @property
    def text(self) -> str:
        return recipe_text.dump(self.recipe, [self.summary, *self.trail.reasons])


class DoubtError(DatasetError):
    """The source can be read in several ways, or in none. `lines` are the message's."""

    def __init__(self, *lines: str) -> None:
        super().__init__("\n".join(lines))
        self.lines = lines


class Readings:
    """Each is worked out only when it is asked for."""

    def __init__(self, opening: Opening) -> None:
        self._guess, self._read, self._known, self.draft = opening.guess, opening.read, opening.known, opening.draft
        self._trail = Trail()
        self.failure: DatasetError | None = None

    @cached_property
    def _guessed(self) -> Reading | None:
        try:
            recipe = self._guess(self._trail)
            choice = "; ".join(question.answers[0] for question in self._trail.questions if question.weight)
            return Reading(recipe, self._read(recipe), self._trail, choice)
        except _NOT_ITS_FAULT:
            raise
        except DatasetError as error:
            self.failure = error
            return None

    @cached_property
    def _catalogued(self) -> list[Reading]:
        found = []
        for name, recipe in self._known():
            trail = Trail(reasons=[f"it has the layout of {name}, which is in the catalogue"])
            with suppress(DatasetError):
                found.append(Reading(recipe, self._read(recipe), trail, f"as {name}"))
        return sorted(found, key=_flaws)

    @cached_property
    def best(self) -> Reading | None:
        """An entry of the catalogue comes first, unless the general rules account for the source better."""
        if self._catalogued and not any(_flaws(self._catalogued[0])):
            return self._catalogued[0]
        return min(filter(None, [*self._catalogued[:1], self._guessed]), key=_flaws, default=None)

    @cached_property
    def all(self) -> list[Reading]:
        found: dict[str, Reading] = {}
        for reading in self._candidates():
            found.setdefault(recipe_text.dump(reading.recipe), reading)
            if len(found) == MOST_READINGS:
                break
        return list(found.values())

    def _candidates(self) -> Iterator[Reading]:
        if self.best:
            yield self.best
            yield from self._lenient(self.best)
        yield from filter(None, [*self._catalogued, self._guessed])
        questions = sorted(enumerate(self._trail.questions), key=lambda pair: -pair[1].weight)
        turns = [(number, answer) for number, question in questions for answer in range(1, len(question.answers))]
        for number, answer in turns[: 2 * MOST_READINGS]:
            with suppress(DatasetError):
                recipe, question = self._guess(trail := Trail((number, answer))), self._trail.questions[number]
                reading = Reading(recipe, self._read(recipe), trail, question.answers[answer], question)
                yield next(self._lenient(reading), reading)

    def _lenient(self, reading: Reading) -> Iterator[Reading]:
        """Where a join left samples or partners over, the readings that go on without."""
        choices = {"drop": "what has no partner is left out", "empty": "a sample without a partner gets an empty one"}
        for missing, choice in choices.items() if reading.source.failures else ():
            with suppress(DatasetError):
                recipe = _with_joins(reading.recipe, missing)
                source = self._read(recipe)

                if not source.failures and (
                    missing == "drop" or any("mask" in (r.kind, r.field) or r.many for r in recipe.join)
                ):
                    yield replace(
                        reading, recipe=recipe, source=source, choice="; ".join(filter(None, [reading.choice, choice]))
                    )


def _flaws(reading: Reading) -> tuple[bool, bool, bool]:
    open_questions = any(question.weight for question in reading.trail.questions)
    return bool(reading.source.failures), bool(reading.source.unused) or open_questions, open_questions


def _with_joins(recipe: Recipe, missing: str) -> Recipe:
    def lenient(gives_split: bool, stated: str) -> str:
        return stated if stated != "error" else "drop" if gives_split else missing

    joins = (edited(r, extra="ignore", missing=lenient(bool(r.table) and not r.many, r.missing)) for r in recipe.join)
    return edited(
        recipe, join=tuple(joins), sources={name: _with_joins(own, missing) for name, own in recipe.sources.items()}
    )


def decide(readings: Readings, command: str, strict: bool, skipping: bool, name: str) -> tuple[Reading, list[str]]:
    """The reading to convert by, and its doubts as warnings. `command` converts the source, short of --reading."""
    best = readings.best
    if best is None:
        raise _none_fits(readings, command)
    asked = [question.text for question in best.trail.questions if question.weight == Weight.ASK]
    warned = [question for question in best.trail.questions if question.weight == Weight.WARN]
    failures = best.source.failures if strict or not skipping else []
    if stops := asked + failures + ([*(question.text for question in warned), *best.source.unused] if strict else []):
        advice = "These are its readings, each with the command that takes it:"
        usable = [(number, own) for number, own in enumerate(readings.all, 1) if skipping or not own.source.failures]
        raise DoubtError(f"{name}: {'. '.join(stops)}. {advice if usable else 'Mend that.'}", *_offers(usable, command))
    warnings = [_warning(question, readings.all, command) for question in warned]
    return best, warnings + [
        f"{text}. To use them, name a table with --labels, or write a recipe" for text in best.source.unused
    ]


def numbered(readings: Readings, number: int) -> Reading:
    if not readings.all:
        raise _none_fits(readings, "")
    if number > len(readings.all):
        raise DatasetError(f"--reading {number}: there is {counted(len(readings.all), 'reading')}, as inspect shows.")
    return readings.all[number - 1]


def accepted(reading: Reading, strict: bool, skipping: bool, name: str) -> list[str]:
    """The doubts that remain about a reading that the user chose or wrote, as warnings."""
    failures, unused = (
        reading.source.failures,
        [f"{text}. A recipe's `ignore` accounts for them" for text in reading.source.unused],
    )
    if failures and (strict or not skipping):
        advice = (
            'Mend that; or give the recipe\'s join `missing = "drop"` or `extra = "ignore"`, to leave such things out'
        )
        raise DatasetError(f"{name}: {'. '.join(failures)}. {advice}.")
    if unused and strict:
        raise DatasetError(f"{name}: {'. '.join(unused)}.")
    return unused


def _offers(usable: list[tuple[int, Reading]], command: str) -> Iterator[str]:
    for number, reading in usable:
        yield f"  {number}. {reading.summary}"
        yield f"     {command} --reading {number}"


def _warning(question: Question, offered: list[Reading], command: str) -> str:
    others = [(number, own) for number, own in enumerate(offered, 1) if own.answers is question][:1]
    again = command if "--overwrite" in command.split() else f"{command} --overwrite"
    offers = (f" If instead {own.choice}, run: {again} --reading {number}" for number, own in others)
    return f"{question.text}. As it was read, {question.answers[0]}.{''.join(offers)}"


def _none_fits(readings: Readings, command: str) -> DatasetError:
    failure = readings.failure or DatasetError("it cannot be read")
    if usable := [(number, own) for number, own in enumerate(readings.all, 1) if not own.source.failures]:
        return DoubtError(f"{failure} It could be read otherwise:", *_offers(usable, command))
    if isinstance(failure, NoReadingError):
        return DoubtError(f"{failure} Or edit this recipe, and pass it as --recipe:", *readings.draft().splitlines())
    return failure
