"""What Lightning, accelerate and the Hugging Face Trainer expect of a loader. None of them is imported for it."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

from readers.loading import drivers
from readers.loading.cursor import Cursor
from readers.loading.order import Schedule
from readers.overridable import overridable


class DrivenByTrainers(ABC):
    """The parts of a torch DataLoader through which trainers set the epoch and skip steps."""

    _cursor: Cursor
    # Whether a trainer has set an epoch that it has yet to begin, and where that was to begin before a hook ran a pass.
    _was_told_epoch = False
    _place_before_hook: tuple[int, int] | None = None
    # accelerate skips batches by building a DataLoader from our `batch_sampler`, our `collate_fn` and this. That one
    # drops the first steps of the sampler, which hold no indices, and calls `collate_fn` for each of the others.
    prefetch_factor = None
    _due_step = 0
    _skipped_pass: Iterator[Any] | None = None

    @abstractmethod
    def __iter__(self) -> Iterator[Any]: ...

    @abstractmethod
    def _schedule(self, start: int) -> Schedule: ...

    @overridable
    def sampler(self) -> "_Steps":
        """For trainers, which set the epoch through it."""
        return _Steps(self)

    batch_sampler = sampler

    def collate_fn(self, _: Any) -> Any:
        """For `accelerate.skip_first_batches`: the batch that is due."""
        if self._skipped_pass is None:
            self._skip_to(self._due_step)
            self._skipped_pass = iter(self)
        return next(self._skipped_pass)

    def _tell_epoch(self, epoch: int) -> None:
        self._cursor.set_epoch(drivers.without_empty_epochs(epoch))
        self._was_told_epoch, self._place_before_hook = True, None

    def _empty_steps(self) -> Iterator[list[int]]:
        self._skipped_pass = None
        count = len(self._schedule(0))
        try:
            for step in range(count):
                self._due_step = step
                yield []
            if self._skipped_pass is None:
                self._cursor.move(self._cursor.upcoming[0] + 1, 0)
            else:
                next(self._skipped_pass, None)
        finally:
            self._skipped_pass = None

    def _skip_to(self, step: int) -> None:
        """Steps count from the start of the epoch, so those that a loaded state has skipped are not skipped twice."""
        epoch, position = self._cursor.upcoming
        if position and not len(self._schedule(position)):
            epoch += 1  # the state was saved on an epoch's last step
        self._cursor.move(epoch, self._schedule(0).position(step))

    def _trainer_counts_steps(self) -> bool:
        return drivers.lightning_trainer() is not None

    def _catch_up_with_trainer(self) -> None:
        """Called as a pass begins. One that a hook runs, say to log a few pictures, does not use up the epoch."""
        if not self._was_told_epoch:
            return
        place = self._place_before_hook or self._cursor.upcoming
        if not drivers.is_lightning_fetching():
            self._place_before_hook = place
            return
        self._was_told_epoch = False
        self._cursor.move(*place)
        self._go_to_step(*drivers.lightning_steps())

    def _go_to_step(self, done: int, count: float) -> None:
        """Lightning always restores its count of steps, but not our state if `estimated_stepping_batches` was read."""
        (epoch, position), whole = self._cursor.upcoming, self._schedule(0)
        if not done or not len(whole):
            return
        if done >= count:
            self._cursor.move(epoch, whole.length)
        elif position in (0, whole.position(done + 1)):  # the second, if an error ended the last step
            # Beside a longer loader, this one is passed over several times in an epoch.
            passes, step = divmod(done, len(whole))
            self._cursor.move(epoch + passes, whole.position(step))
        elif done < len(whole) < done + len(self._schedule(position)):
            warnings.warn(
                f"Lightning counts {done} steps of this epoch as done, but they were smaller than today's, so it will "
                "end the epoch early. To change the batch size or the ranks, resume from the end of an epoch.",
                RuntimeWarning,
                stacklevel=1,
            )


class _Steps:
    """Made on demand: one that the loader kept would be a cycle, and delay the end of its worker processes."""

    def __init__(self, loader: DrivenByTrainers) -> None:
        self._loader = loader

    def set_epoch(self, epoch: int) -> None:
        self._loader._tell_epoch(epoch)

    def __len__(self) -> int:
        return len(self._loader._schedule(0))

    def __iter__(self) -> Iterator[list[int]]:
        return self._loader._empty_steps()
