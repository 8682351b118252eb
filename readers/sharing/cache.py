"""Which batches a server keeps, and who waits for whom. It does no I/O, and is told the time.

The oldest batch makes room for a new one, unless a client is copying it or is following: it shared its latest batch
with a client that has since asked for this one. Waiting for followers is what keeps runs together. It draws on a small
allowance, so a follower that has stopped, or is far slower, is soon left to have its own batches made.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

from readers.sharing.memory import Space
from readers.sharing.messages import Label, Span, Want

# Training may be held up for this long at once, and for this share of the time in the long run.
PATIENCE_SECONDS = 2.0
PATIENCE_SHARE = 0.25
# A client repeats itself while it copies, so one that is silent for this long is not copying.
SILENT_SECONDS = 2.0
FORGOTTEN_SECONDS = 60.0
# Bounds the time that a search takes, and the memory that is spent on keeping track of tiny batches.
MOST_KEPT = 1024


@dataclass(eq=False)
class Entry:
    """A batch, and all the clients that have asked for it. It has a label once it is in memory."""

    span: Span
    clients: set[bytes] = field(default_factory=set)
    label: Label | None = None
    offset: int = 0
    times_sent: int = 0


@dataclass(eq=False)
class Client:
    """`wanted` and `answered` are by ticket. `latest` is what it last asked for, unless it has been left behind."""

    name: bytes
    heard: float = 0.0
    wanted: dict[int, Entry] = field(default_factory=dict)
    answered: set[int] = field(default_factory=set)
    due: list[int] = field(default_factory=list)
    in_frames: bool = True
    latest: Entry | None = None

    def is_following(self, entry: Entry) -> bool:
        latest = self.latest
        if latest is None or self.name in entry.clients or entry.span <= latest.span:
            return False
        return not latest.clients.isdisjoint(entry.clients)

    def unanswered(self) -> list[tuple[int, Entry]]:
        return [(ticket, entry) for ticket, entry in self.wanted.items() if ticket not in self.answered]


class Cache:
    def __init__(self, size: int) -> None:
        self.space = Space(size)
        self.clients: dict[bytes, Client] = {}
        self.held_seconds = 0.0
        self._entries: dict[Span, Entry] = {}
        # These two are in order of age.
        self._waiting: dict[Entry, None] = {}
        self._kept: dict[Entry, int] = {}
        self._now, self._patience, self._is_holding = 0.0, PATIENCE_SECONDS, False

    def advance(self, now: float) -> None:
        elapsed, self._now = now - self._now, now
        held = elapsed if self._is_holding else 0.0
        self.held_seconds += held
        self._patience = min(PATIENCE_SECONDS, max(0.0, self._patience + elapsed * PATIENCE_SHARE - held))
        self._is_holding = False
        for client in [client for client in self.clients.values() if now - client.heard > FORGOTTEN_SECONDS]:
            del self.clients[client.name]
            for entry in self._entries.values():
                entry.clients.discard(client.name)

    def hear(self, name: bytes, want: Want) -> None:
        client = self.clients.setdefault(name, Client(name))
        before, client.wanted = client.wanted, {}
        for ticket, span in want.batches:
            entry = before.get(ticket)
            if entry is None or (ticket not in client.answered and self._entries.get(span) is not entry):
                entry = client.latest = self._entry(span)
                entry.clients.add(name)
            client.wanted[ticket] = entry
        client.answered &= client.wanted.keys()
        client.heard, client.due, client.in_frames = self._now, want.due, want.in_frames

    def _entry(self, span: Span) -> Entry:
        if span not in self._entries:
            self._entries[span] = Entry(span)
            self._waiting[self._entries[span]] = None
        return self._entries[span]

    def next_to_make(self) -> Entry | None:
        """The batch that was asked for first, of those that somebody still wants."""
        wanted = self._wanted() if self._waiting else set()
        while self._waiting:
            entry = next(iter(self._waiting))
            del self._waiting[entry]
            if entry in wanted:
                return entry
            self.drop(entry)
        return None

    def place(self, entry: Entry, size: int, made: set[Entry]) -> bool:
        """Find room for a batch, if that can be done now. `made` has all the batches that are waiting for room."""
        victims = self._victims(made)
        while (offset := self.space.take(size) if len(self._kept) < MOST_KEPT else None) is None:
            if (victim := next(victims, None)) is None:
                return False
            self.drop(victim)
        entry.offset, self._kept[entry] = offset, size
        return True

    def drop(self, entry: Entry) -> None:
        del self._entries[entry.span]
        if entry in self._kept:
            self.space.give_back(entry.offset, self._kept.pop(entry))
        entry.label = None

    def _victims(self, made: set[Entry]) -> Iterator[Entry]:
        wanted, followed = self._wanted(), []
        for entry in [entry for entry in self._kept if entry not in wanted]:
            if any(client.is_following(entry) for client in self.clients.values()):
                followed.append(entry)
            else:
                yield entry
        if not followed or not self._keeps_training_waiting(made):
            return
        if self._patience > 0:
            self._is_holding = True
            return
        for entry in followed:
            for client in self.clients.values():
                if client.is_following(entry):
                    client.latest = None
            yield entry

    def _keeps_training_waiting(self, made: set[Entry]) -> bool:
        """Whether a lack of room does. A batch that is only being fetched ahead can wait at no cost."""
        due = (client.wanted.get(ticket) for client in self._present() for ticket in client.due)
        return any(entry in made or entry in self._waiting for entry in due)

    def _present(self) -> list[Client]:
        return [client for client in self.clients.values() if self._now - client.heard < SILENT_SECONDS]

    def _wanted(self) -> set[Entry]:
        return {entry for client in self._present() for entry in client.wanted.values()}
