"""Who is driving a loader. Trainers do not say, so this module, and no other, looks at the call stack."""

import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

_LIGHTNING = ("lightning.pytorch.", "pytorch_lightning.")


def lightning_trainer() -> Any:
    """The Lightning Trainer that is running this code, if any."""
    modules = [f"{package}trainer.trainer" for package in _LIGHTNING]
    frame = next((frame for frame in _callers() if _module(frame) in modules), None)
    return frame and frame.f_locals.get("self")


def lightning_steps_done() -> int:
    """If Lightning is asking for a batch to train on, how many steps of this epoch it counts as done. Otherwise 0."""
    trainer = lightning_trainer()
    if trainer is None or not trainer.training:
        return 0
    return trainer.fit_loop.epoch_loop.batch_progress.current.completed


def accelerator() -> Any:
    """The accelerate Accelerator that is the direct caller, if any."""
    frame = next(_callers(), None)
    return frame.f_locals.get("self") if frame and _module(frame) == "accelerate.accelerator" else None


def keras_steps_per_epoch() -> int | None:
    """The `steps_per_epoch` of the epoch that Keras is beginning or ending. None if it is starting afresh."""
    frame = next((frame for frame in _callers() if _module(frame) == "keras.src.trainers.epoch_iterator"), None)
    if frame is None or frame.f_code.co_name == "reset":
        return None
    return getattr(frame.f_locals.get("self"), "steps_per_epoch", None)


def is_keras_fetching() -> bool:
    """Whether it is Keras that asks for a batch, rather than the user's own code."""
    return any(_module(frame) == "keras.src.trainers.data_adapters.py_dataset_adapter" for frame in _callers())


def _callers() -> Iterator[FrameType]:
    """The frames outside this package, nearest first."""
    frame: FrameType | None = sys._getframe()
    while frame:
        if not _module(frame).startswith("readers."):
            yield frame
        frame = frame.f_back


def _module(frame: FrameType) -> str:
    return frame.f_globals.get("__name__") or ""
