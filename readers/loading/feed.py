"""The two sides of a loader: a `Feed` makes batches, and an `Adapter` puts them in a framework's form."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from readers.loading.order import Schedule
from readers.schema import Batch, Field
from readers.transforms.steps import Transform


class Adapter:
    """Serves one pass: says what to read and run, and finishes the batches. This one leaves them as dicts of arrays."""

    # The fields that `finish` puts channels-first, which the last step may do in passing.
    planar: Sequence[str] = ()

    def __init__(self, fields: Sequence[str], steps: Sequence[Transform]) -> None:
        self.fields, self.steps = fields, steps

    def finish(self, batch: Batch) -> Any:
        """The last of the work that any thread may do."""
        return batch

    def anticipate(self, batch: Any) -> None:
        """Called in the training loop's thread, perhaps twice or not at all, with a batch that is soon to be due."""

    def deliver(self, batch: Any) -> Any:
        """What must be done in the training loop's thread. The loader calls it, not the feed."""
        return batch


@dataclass(frozen=True)
class Request:
    """One rank's batches for some `steps` of a schedule. They depend on this and the feed's identity alone."""

    epoch: int
    schedule: Schedule
    rank: int
    steps: range
    adapter: Adapter
    warn_after: float | None = None
    timeout: float | None = None


class Ready(NamedTuple):
    """Consecutive batches that the adapter has finished, the number of samples in each, and what they cost together."""

    batches: list[Any]
    counts: list[int]
    stored_bytes: int
    read_seconds: float
    decode_seconds: float


class Feed(ABC):
    """Makes any batch on request, and keeps no place in the epoch.

    `Loader`, `TorchLoader`, `KerasDataset` and `tf_dataset` each take one in place of a dataset and a batch size. They
    add the cursor, the state, ranks and what trainers expect.
    """

    batch_size: int
    drop_last: bool
    # What messages and metrics call it.
    path: str
    split: str
    # What a tuple holds by default, if the feed has run steps of its own. Empty if the user must choose.
    tuple_names: Sequence[str] | None = None

    @property
    @abstractmethod
    def schema(self) -> dict[str, Field]:
        """The fields that an adapter may ask for."""

    @abstractmethod
    def __len__(self) -> int:
        """The number of samples in an epoch."""

    @abstractmethod
    def identity(self) -> dict[str, Any]:
        """JSON for all that decides the order, `length` included. A saved state is held against it."""

    @abstractmethod
    def batches(self, request: Request) -> Generator[Ready, None, None]:
        """The batches in order, each through `request.adapter.finish`. Closing the generator stops the work."""

    def batch(self, request: Request) -> Any:
        """The batch for a request of one step. Several threads may call it at once."""
        (ready,) = self.batches(request)
        return ready.batches[0]

    def close(self) -> None:  # noqa: B027
        """Let go of what is kept between passes."""
