"""The record of one guess: its reasons, and each point at which it could have gone another way."""

from dataclasses import dataclass, field
from enum import IntEnum

from readers.errors import DatasetError


class NoReadingError(DatasetError):
    """The files are sound, but no rule explains them."""


class Weight(IntEnum):
    """What the other answers to a question deserve."""

    OFFER = 0  # a place among the readings
    WARN = 1  # a warning too
    ASK = 2  # no conversion until one is chosen


@dataclass(frozen=True)
class Question:
    """`text` says what is unclear. The first of `answers` is the likeliest."""

    text: str
    answers: tuple[str, ...]
    weight: Weight


@dataclass
class Trail:
    """The one argument that the steps of a guess write to. They only append to it, and never read it.

    Every question gets its first answer, but for `turn`: a question's number and the answer to give it. So a guess
    stays a function of the inventory and the turn, and another reading is the same guess with another turn.
    """

    turn: tuple[int, int] | None = None
    questions: list[Question] = field(default_factory=list)
    reasons: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def choose(self, weight: Weight, text: str, *answers: str) -> int:
        self.questions.append(Question(text, answers, weight))
        return self.turn[1] if self.turn and self.turn[0] == len(self.questions) - 1 else 0

    def affirms(self, likely: bool, weight: Weight, text: str, yes: str, no: str) -> bool:
        """A question of yes or no, in which yes comes first if it is `likely`."""
        return self.choose(weight, text, yes, no) == 0 if likely else self.choose(weight, text, no, yes) == 1

    def because(self, reason: str) -> None:
        self.reasons.append(reason)

    def warn(self, warning: str) -> None:
        self.warnings.append(warning)
