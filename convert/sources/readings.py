"""The ways in which a source can be read, and what happens when there is more than one."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

from msgspec.structs import replace as edited

from convert.sources import recipe_text
from convert.sources.guess import Question, Trail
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
    """A recipe and what it gives. `choice` says how it differs from others, and `answers` which question it turns."""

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


class Readings:
    """Each is worked out only when it is asked for."""

    def __init__(self, opening: Opening) -> None:
        self._opening, self.draft = opening, opening.draft
        self._trail = Trail()
        self.failure: DatasetError | None = None

    @cached_property
    def _guessed(self) -> Reading | None:
        try:
            recipe = self._opening.guess(self._trail)
            choice = "; ".join(question.answers[0] for question in self._trail.questions if question.weight)
            return Reading(recipe, self._opening.read(recipe), self._trail, choice)
        except _NOT_ITS_FAULT:
            raise
        except DatasetError as error:
            self.failure = error
            return None

    @cached_property
    def _entries(self) -> list[Reading | str]:
        """For each entry of the catalogue that identifies the source, its reading, or why it has none."""
        found: list[Reading | str] = []
        for name, recipe in self._opening.known():
            trail = Trail(reasons=[f"it has the layout of {name}, which is in the catalogue"])
            try:
                recipe = self._opening.pinned(recipe)
                found.append(Reading(recipe, self._opening.read(recipe), trail, f"as {name}"))
            except _NOT_ITS_FAULT:
                raise
            except DatasetError as error:
                found.append(f"it looks like {name}, but the catalogue's recipe does not fit: {error}".rstrip("."))
        return found

    @property
    def _catalogued(self) -> list[Reading]:
        return sorted((entry for entry in self._entries if isinstance(entry, Reading)), key=_flaws)

    @property
    def misfits(self) -> list[str]:
        """Why the catalogue was of no use, where it seemed to know the source."""
        return [] if self._catalogued else [entry for entry in self._entries if isinstance(entry, str)][:1]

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
                recipe, question = self._opening.guess(trail := Trail((number, answer))), self._trail.questions[number]
                reading = Reading(recipe, self._opening.read(recipe), trail, question.answers[answer], question)
                yield next(self._lenient(reading), reading)

    def _lenient(self, reading: Reading) -> Iterator[Reading]:
        """Where a join left samples or partners over, the readings that go on without."""
        if not reading.source.failures:
            return
        options = [("what has no partner is left out", _with_joins(reading.recipe, "drop"))]
        if _can_be_empty(reading.recipe):
            options.append(("a sample without a partner gets an empty one", _with_joins(reading.recipe, "empty")))
        for choice, recipe in options:
            with suppress(DatasetError):
                if not (source := self._opening.read(recipe)).failures:
                    choices = "; ".join(filter(None, [reading.choice, choice]))
                    yield replace(reading, recipe=recipe, source=source, choice=choices)


def _flaws(reading: Reading) -> tuple[bool, bool, bool]:
    open_questions = any(question.weight for question in reading.trail.questions)
    return bool(reading.source.failures), bool(reading.source.unused) or open_questions, open_questions


def _with_joins(recipe: Recipe, missing: Literal["drop", "empty"]) -> Recipe:
    """With joins that leave out what is extra, and do that about what is `missing`. No row can be made up."""
    joins = []
    for rule in recipe.join:
        lenient = "drop" if rule.table and not rule.many else missing
        joins.append(edited(rule, extra="ignore", missing=lenient if rule.missing == "error" else rule.missing))
    sources = {name: _with_joins(own, missing) for name, own in recipe.sources.items()}
    return edited(recipe, join=tuple(joins), sources=sources)


def _can_be_empty(recipe: Recipe) -> bool:
    return any(rule.many or "mask" in (rule.kind, rule.field) for part in recipe.parts() for rule in part.join)
