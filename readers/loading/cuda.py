"""Getting batches to a CUDA device: through a ring of pinned buffers, on a stream of their own, and as bytes."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import torch

from readers.loading.feed import Adapter
from readers.loading.layout import Layout
from readers.schema import Array, Batch
from readers.transforms import Normalize
from readers.transforms.pixels import settle
from readers.transforms.steps import Context, Transform

# How many copies may be under way before a thread waits for one, rather than pin more memory.
_MOST_IN_FLIGHT = 4
_ALIGNMENT = 256
# Keeps the place of an array that travels in a parcel.
_IN_PARCEL = object()
# Normalize's scale and shift for each channel.
_Factors = tuple[tuple[float, ...], tuple[float, ...]]


@dataclass
class Parcel:
    """Arrays on their way. `tensors` are views of `buffer` until it is sent, and on the device once `copied` fires."""

    buffer: Any
    tensors: list[Any]
    copied: Any = None


class Ring:
    """`stage` is for any thread, and `send` and `receive` for the training loop's.

    A buffer belongs to its parcel until that is sent, and then to the copy until its event fires. Users never get one:
    they get device tensors, which are allocated afresh. A parcel that is never sent takes its buffer with it.
    """

    def __init__(self, device: Any) -> None:
        self.device = device
        self._sent: deque[tuple[Any, Any]] = deque()

    def __reduce__(self) -> tuple[Any, ...]:
        return Ring, (self.device,)

    @cached_property
    def _stream(self) -> Any:
        return torch.cuda.Stream(self.device)

    def stage(self, arrays: Sequence[Array]) -> Parcel:
        """Copy the arrays into pinned memory."""
        *offsets, size = accumulate((-(-array.nbytes // _ALIGNMENT) * _ALIGNMENT for array in arrays), initial=0)
        # A new thread's current GPU is the first one, where pinning would start a context for every rank.
        with torch.cuda.device(self.device):
            buffer = self._buffer(size)
        tensors = []
        for array, offset in zip(arrays, offsets, strict=True):
            # Views of the buffer, unlike tensors made from numpy, let torch see that a copy is still using it.
            dtype = torch.from_numpy(np.empty(0, array.dtype)).dtype
            tensors.append(buffer[offset : offset + array.nbytes].view(dtype).view(array.shape))
            tensors[-1].numpy()[...] = array  # torch's copy_ would start a pool of threads from each of ours
        return Parcel(buffer, tensors)

    def _buffer(self, size: int) -> Any:
        buffer = self._reclaim()
        if buffer is None or len(buffer) < size:
            # torch rounds pinned blocks up to a power of two in any case, and batches may vary in size.
            buffer = torch.empty(1 << max(size - 1, 1).bit_length(), dtype=torch.uint8, device="cpu", pin_memory=True)
        return buffer

    def _reclaim(self) -> Any:
        """The buffer that was sent longest ago, unless it is better to pin another than to wait for it."""
        try:
            buffer, copied = self._sent.popleft()
        except IndexError:
            return None
        if not copied.query():
            if len(self._sent) + 1 < _MOST_IN_FLIGHT:
                self._sent.appendleft((buffer, copied))
                return None
            copied.synchronize()
        return buffer

    def send(self, parcel: Parcel) -> None:
        """Begin the copy, unless it has begun."""
        if parcel.copied is not None:
            return
        with torch.cuda.stream(self._stream):
            parcel.tensors = [tensor.to(self.device, non_blocking=True) for tensor in parcel.tensors]
        parcel.copied = self._stream.record_event()
        self._sent.append((parcel.buffer, parcel.copied))
        parcel.buffer = None

    def receive(self, parcel: Parcel) -> list[Any]:
        """The tensors, safe to use on the current stream. It is the device that waits for them, not this thread."""
        self.send(parcel)
        current = torch.cuda.current_stream(self.device)
        current.wait_event(parcel.copied)
        tensors, parcel.tensors = parcel.tensors, []
        for tensor in tensors:
            # Or else, once it is dropped, the next copy could be given its memory while the model still reads it.
            tensor.record_stream(current)
        return tensors


class Staged(NamedTuple):
    names: list[str]
    columns: list[Any]
    parcel: Parcel
    factors: dict[str, _Factors]


class Uploader(Adapter):
    """Makes tensors on the device. There it does a last step of Normalize, and puts channels first."""

    def __init__(self, layout: Layout, steps: Sequence[Transform], ring: Ring, contiguous: bool) -> None:
        last = steps[-1] if steps else None
        self._normalize = last if type(last) is Normalize else None
        super().__init__(layout.read, steps[:-1] if self._normalize else steps)
        self._layout, self._schema, self._contiguous = layout, layout.schema, contiguous
        self._ring, self._device = ring, ring.device
        self._constants: dict[_Factors, Any] = {}

    def finish(self, batch: Batch) -> Staged:
        names = self._layout.names_in(batch)
        batch, factors = self._split_normalize(batch)
        arrays = []

        def set_aside(value: Any) -> Any:
            if not isinstance(value, np.ndarray):
                return each_tensor(value, self._pinned)
            arrays.append(value)
            return _IN_PARCEL

        columns = [
            list(map(set_aside, column)) if isinstance(column, list) else set_aside(column)
            for column in map(batch.get, names)
        ]
        return Staged(names, columns, self._ring.stage(arrays), factors)

    def anticipate(self, staged: Staged) -> None:
        self._ring.send(staged.parcel)

    def _split_normalize(self, batch: Batch) -> tuple[Batch, dict[str, _Factors]]:
        """Stacks of bytes are left for the device to normalise. Anything else would be little smaller for it."""
        if self._normalize is None:
            return batch, {}
        stacks: dict[str, Any] = {name: batch[name] for name in self._normalize.targets(batch, self._schema)}
        if stacks and all(isinstance(stack, np.ndarray) and stack.dtype == np.uint8 for stack in stacks.values()):
            return batch, {name: _factors(self._normalize, stack, name) for name, stack in stacks.items()}
        context = Context(self._schema, 0, np.zeros(0, np.int64), False)
        return settle(self._normalize.apply(batch, None, context)), {}

    def _pinned(self, tensor: Any) -> Any:
        """For the tensors that a user's step has made itself."""
        with torch.cuda.device(self._device):
            return tensor.pin_memory() if tensor.is_cpu else tensor

    def deliver(self, staged: Staged) -> Any:
        """The training loop's current stream does the arithmetic."""
        arrived = iter(self._ring.receive(staged.parcel))

        def take(value: Any, name: str, is_stack: bool) -> Any:
            if value is not _IN_PARCEL:
                return each_tensor(value, lambda tensor: tensor.to(self._device, non_blocking=True))
            if is_stack:
                return self._finished(next(arrived), name, staged.factors.get(name))
            return self._finished(next(arrived)[None], name, None)[0]

        columns = [
            [take(value, name, False) for value in column] if isinstance(column, list) else take(column, name, True)
            for column, name in zip(staged.columns, staged.names, strict=True)
        ]
        return self._layout.packed(staged.names, columns)

    def _finished(self, stack: Any, name: str, factors: _Factors | None) -> Any:
        is_image = self._layout.is_image(name) and stack.ndim in (3, 4)
        if is_image:
            stack = stack[:, None] if stack.ndim == 3 else stack.permute(0, 3, 1, 2)
            stack = stack.contiguous() if self._contiguous else stack
        if factors is None:
            return stack
        if factors not in self._constants:
            self._constants[factors] = torch.tensor(factors, dtype=torch.float32, device="cpu").to(self._device)
        constants = self._constants[factors]
        scale, shift = constants[..., None, None] if is_image else constants
        # Two operations round twice, as Normalize does on the host. A fused one would give other values.
        return stack.float().mul_(scale).add_(shift)


def each_tensor(value: Any, function: Callable[[Any], Any]) -> Any:
    if isinstance(value, dict):
        return {name: each_tensor(item, function) for name, item in value.items()}
    if isinstance(value, tuple | list):
        return type(value)(each_tensor(item, function) for item in value)
    return function(value) if torch.is_tensor(value) else value


def _factors(step: Normalize, stack: Array, name: str) -> _Factors:
    scale, shift = step.factors(stack.dtype, stack.shape[1:], name)
    return tuple(scale.tolist()), tuple(shift.tolist())
