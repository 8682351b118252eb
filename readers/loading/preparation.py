"""Reading samples and running the steps on them: the work that a thread or a worker process is given."""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from operator import length_hint
from typing import Any, NamedTuple

from readers.loading.hashing import key_of
from readers.loading.order import Draw
from readers.schema import Batch, Field
from readers.source import SampleSource
from readers.transforms.steps import Step, Transform, run_steps


class Prepared(NamedTuple):
    columns: Batch
    stored_bytes: int
    read_seconds: float
    decode_seconds: float


@dataclass(frozen=True)
class Preparation:
    dataset: SampleSource
    schema: Mapping[str, Field]
    steps: Sequence[Transform]
    seed: int
    planar: Collection[str] = ()

    def __call__(self, draw: Draw, epoch: int, on_read: Callable[[], None]) -> Prepared:
        """`on_read` is called once storage has answered."""
        began = time.perf_counter()
        stored = self._read(draw)
        size, read = size_of(stored), time.perf_counter()
        on_read()
        key = key_of(self.seed, epoch, 1)
        columns = run_steps(self.steps, stored, self.schema, key, draw.numbers, partial(self._name, draw), self.planar)
        if self._volumes:  # they are read as they are cropped
            size = size_of(stored)
        return Prepared(columns, size, read - began, time.perf_counter() - read)

    @cached_property
    def _volumes(self) -> list[str]:
        first = self.steps[0] if self.steps else None
        return first.cropped_volumes(self.schema) if isinstance(first, Step) else []

    def _read(self, draw: Draw) -> Batch:
        others = [name for name in self.schema if name not in self._volumes]
        batch = self.dataset.read(draw.indices, others, decode=False) if others else {}
        if not self._volumes:
            return batch
        batch |= {name: self.dataset.read_volumes(draw.indices, name) for name in self._volumes}
        return {name: batch[name] for name in self.schema}

    def _name(self, draw: Draw, number: int) -> str:
        return self.dataset.name_sample(int(draw.indices[draw.numbers == number][0]))


def size_of(values: Any) -> int:
    """The bytes in a batch or a column. What is neither an array nor a string counts for nothing."""
    if isinstance(values, dict):
        return sum(map(size_of, values.values()))
    if not isinstance(values, list | tuple):
        return getattr(values, "nbytes", 0)
    is_strings = bool(values) and isinstance(values[0], str | bytes)
    return sum(map(length_hint if is_strings else size_of, values))
