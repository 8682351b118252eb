"""What clients and servers say to each other. A message is one frame of JSON; a batch's bytes may follow it.

A client has one message, `Want`, which lists all that it is waiting for. So it may be repeated at any time, and a
server that has forgotten everything loses nothing.
"""

import json
from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec import Meta, Struct

from readers import limits
from readers.loading.order import Schedule
from readers.schema import Field

PROTOCOL = 1
# A client that waits repeats itself this often.
REPEAT_SECONDS = 0.5
# CURVE copies each frame to encrypt it, so a batch is sent in small ones.
FRAME_BYTES = 1 << 20

_Count = Annotated[int, Meta(ge=0)]
_Positive = Annotated[int, Meta(gt=0)]


class Span(NamedTuple):
    """Names a batch: a rank's share of the step that covers an epoch's positions from `start` to `stop`.

    Unlike a step's number, that does not depend on where a client resumed.
    """

    epoch: int
    start: _Count
    stop: _Count
    rank: _Count
    world_size: _Positive

    @property
    def samples(self) -> int:
        share, extra = divmod(self.stop - self.start, self.world_size)
        return share + (self.rank < extra)

    def is_within(self, length: int, batch_size: int) -> bool:
        fits = self.world_size <= self.stop - self.start <= batch_size * self.world_size
        return fits and self.stop <= length and self.rank < self.world_size

    def schedule(self, batch_size: int) -> Schedule:
        """A schedule whose only step is this one."""
        return Schedule(self.stop, self.start, batch_size, self.world_size, False)


class Want(Struct, tag=True):
    """The batches that a client has asked for and not yet copied, each under a ticket that is answered once.

    A server answers with its `Description` if `server` is not its own id. `due` has the tickets that a training loop
    is waiting for. With `in_frames`, the client cannot reach the server's memory.
    """

    server: str
    batches: Annotated[list[tuple[int, Span]], Meta(max_length=limits.BATCHES_ASKED)] = []
    due: list[int] = []
    in_frames: bool = True
    protocol: int = PROTOCOL


class Settings(Struct):
    """All that decides what the batches hold. `transform` is a digest."""

    identity: dict[str, Any]
    batch_size: _Positive
    drop_last: bool
    fields: list[Field]
    tuple_names: list[str]
    transform: str


class Description(Struct, tag=True):
    """`server` is new each time one starts. It makes `makers` batches at once, each of about `batch_bytes`."""

    server: str
    path: str
    split: str
    length: _Count
    settings: Settings
    makers: _Positive
    batch_bytes: _Positive


class Label(Struct):
    """A packed batch's size, the size and digest of the outline that it begins with, and what it cost to make."""

    size: _Count
    outline_size: _Count
    digest: str
    stored_bytes: _Count
    read_seconds: float
    decode_seconds: float


class Answer(Struct, tag=True):
    """The batch is at `offset` in the server's memory, or else in the frames that follow."""

    server: str
    ticket: int
    label: Label
    offset: _Count | None


class Failure(Struct, tag=True):
    """A batch could not be made. Without a ticket, the message itself was refused."""

    server: str
    ticket: int | None
    kind: str
    arguments: list[str]
    traceback: str = ""


Reply = Description | Answer | Failure


def encode(message: Want | Reply) -> bytes:
    # Unlike msgspec's, this JSON can hold the lone surrogates of file names that are not UTF-8.
    return json.dumps(msgspec.to_builtins(message), separators=(",", ":")).encode()


def decode(frame: bytes, kind: Any) -> Any:
    """Raises ValueError unless the frame is a message of that kind."""
    try:
        return msgspec.convert(json.loads(frame), kind)
    except (msgspec.ValidationError, RecursionError) as error:
        raise ValueError(str(error)) from None
