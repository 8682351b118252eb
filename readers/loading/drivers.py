"""Who is driving a loader. Trainers do not say, so this module, and no other, looks at the call stack."""

import math
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

_LIGHTNING = ("lightning.pytorch", "pytorch_lightning")


def lightning_trainer() -> Any:
    """The Lightning Trainer that is running this code, if any."""
    frame = _nearest(*(f"{package}.trainer.trainer" for package in _LIGHTNING))
    return frame and frame.f_locals.get("self")


def is_lightning_fetching() -> bool:
    """Whether it is Lightning that asks for a batch, rather than the user's code in a hook."""
    return _nearest(*(f"{package}.loops.fetchers" for package in _LIGHTNING)) is not None


def lightning_steps() -> tuple[int, float]:
    """If Lightning is training, how many steps of this epoch it counts as done, and of how many."""
    trainer = lightning_trainer()
    if trainer is None or not trainer.training:
        return 0, math.inf
    return trainer.fit_loop.epoch_loop.batch_progress.current.completed, trainer.num_training_batches


def without_empty_epochs(epoch: int) -> int:
    """With `max_steps`, Lightning spends an epoch's number on nothing whenever it resumes from the end of one."""
    trainer = lightning_trainer()
    if trainer is None or trainer.max_steps == -1 or not 0 < trainer.num_training_batches < math.inf:
        return epoch
    steps, each = trainer.fit_loop.epoch_loop.batch_progress, trainer.num_training_batches
    full_epochs, rest = divmod(steps.total.processed, each)
    return min(epoch, full_epochs) if rest == steps.current.processed % each else epoch


def accelerator() -> Any:
    """The accelerate Accelerator that is the direct caller, if any."""
    frame = next(_callers(), None)
    return frame.f_locals.get("self") if frame and _module(frame) == "accelerate.accelerator" else None


def keras_steps_per_epoch() -> int | None:
    """The `steps_per_epoch` of the epoch that Keras is beginning or ending. None if it is starting afresh."""
    frame = _nearest("keras.src.trainers.epoch_iterator")
    if frame is None or frame.f_code.co_name == "reset":
        return None
    return getattr(frame.f_locals.get("self"), "steps_per_epoch", None)


def is_keras_fetching() -> bool:
    """Whether it is Keras that asks for a batch, rather than the user's own code."""
    return _nearest("keras.src.trainers.data_adapters.py_dataset_adapter") is not None


def _nearest(*modules: str) -> FrameType | None:
    return next((frame for frame in _callers() if _module(frame) in modules), None)


def _callers() -> Iterator[FrameType]:
    """The frames outside this package, nearest first."""
    frame: FrameType | None = sys._getframe()
    while frame:
        if not _module(frame).startswith("readers."):
            yield frame
        frame = frame.f_back


def _module(frame: FrameType) -> str:
    return frame.f_globals.get("__name__") or ""
