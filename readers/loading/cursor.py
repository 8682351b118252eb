"""Where a loader is: its epoch, and how many of that epoch's samples all ranks together have been given."""

import operator
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from readers.errors import DatasetError
from readers.loading.order import Schedule


@dataclass
class Progress:
    """How far one pass has come. Its iterator counts `done`, which moves the cursor until another pass begins."""

    epoch: int
    schedule: Schedule
    done: int = 0
    is_open: bool = True


class Cursor:
    """A pass that has begun counts as its epoch, however soon it is left."""

    def __init__(self) -> None:
        self._epoch = self._position = 0
        # The pass that last began, unless it ran out. While it is set, the next pass belongs to the next epoch.
        self._progress: Progress | None = None

    @property
    def epoch(self) -> int:
        """The epoch in progress, or else the one that the next pass will run."""
        last = self._progress
        # `islice` and `zip` leave a pass after its last batch, without running it out.
        left_at_end = last is not None and not last.is_open and last.done == len(last.schedule)
        return self._epoch + 1 if left_at_end else self._epoch

    @property
    def start(self) -> int:
        """The position at which the pass in progress began, or else at which the next will."""
        return self._position if self._progress is None or self._progress.is_open else 0

    @property
    def upcoming(self) -> tuple[int, int]:
        """The epoch and position of the next pass."""
        return (self._epoch, self._position) if self._progress is None else (self._epoch + 1, 0)

    def move(self, epoch: int, position: int) -> None:
        self._epoch, self._position, self._progress = operator.index(epoch), position, None

    def set_epoch(self, epoch: int) -> None:
        """A position that was loaded for that same epoch is kept."""
        if self._progress is not None or epoch != self._epoch:
            self.move(epoch, 0)

    def begin(self, epoch: int, schedule: Schedule) -> Progress:
        self.move(epoch, schedule.start)
        self._progress = Progress(epoch, schedule)
        return self._progress

    def finish(self, progress: Progress) -> None:
        """The pass has run out."""
        if progress is self._progress:
            self.move(progress.epoch + 1, 0)

    def state(self, identity: Mapping[str, Any]) -> dict[str, Any]:
        last = self._progress
        position = last.schedule.position(last.done) if last else self._position
        return {"epoch": self._epoch, "position": position} | dict(identity)


def place_in(state: Mapping[str, Any], identity: Mapping[str, Any]) -> tuple[int, int]:
    """The epoch and position of a saved state, which must be for the data and order that `identity` describes."""
    for name, value in ({"weights": None} | dict(identity)).items():
        if state.get(name) != value:
            raise DatasetError(
                f"the state was saved with {name}={state.get(name)!r}, but this loader has {value!r}. "
                "Resume with the same data and order, or begin an epoch with set_epoch."
            )
    epoch, position = state.get("epoch", ""), state.get("position", "")
    whole = all(type(number) is int or isinstance(number, np.integer) for number in (epoch, position))
    if not whole or not 0 <= position <= identity["length"]:
        raise DatasetError(f"the state's epoch ({epoch!r}) or position ({position!r}) is not valid.")
    return int(epoch), int(position)
