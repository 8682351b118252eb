"""When to send a failed request again, and when to give up."""

import logging
import os
import random
import time
from contextlib import suppress
from dataclasses import dataclass

from readers.errors import DatasetError, StorageError
from readers.storage.urls import redact
from readers.text import counted, printable

PATIENCE_SECONDS = 120
FIRST_WAIT = 0.1
_LONGEST_WAIT = 10
# What a request gets without patience: so many tries, or fewer if they are slow.
_FEWEST_TRIES, _FEWEST_SECONDS = 6, 30
_WARN_SECONDS = 10


class ExhaustedError(StorageError):
    """A request has had all its tries."""


@dataclass
class Health:
    """What is known of a server. Only one that `answers` is waited for, so a mistyped address fails in seconds."""

    name: str
    answers: bool | None = None
    warned_at: float = float("-inf")

    def expect_answers(self) -> None:
        """Another process has reached it."""
        self.answers = self.answers is not False


class Tries:
    """The tries of one request. With `most`, the user has said how many it gets."""

    def __init__(self, health: Health, most: int | None = None) -> None:
        self._health, self._most = health, most
        self._began, self._count = time.monotonic(), 0

    def failed(self, reason: str, retry_after: str | None = None) -> float:
        """How long to wait before the next try. Raises if there is to be none."""
        self._count += 1
        now, reason = time.monotonic(), redact(reason).rstrip(".")
        spent, patience = now - self._began, _patience() if self._health.answers else 0
        had_fewest = self._count >= _FEWEST_TRIES or spent >= _FEWEST_SECONDS
        if self._count >= self._most if self._most else had_fewest and spent >= patience:
            self._health.answers = False  # so that cleaning up does not wait as long again
            raise ExhaustedError(
                f"failed {counted(self._count, 'time')} in {spent:.0f} s, last with: {reason}. "
                "Check the connection and the endpoint."
            )
        if spent >= _WARN_SECONDS and now - self._health.warned_at > PATIENCE_SECONDS:
            self._health.warned_at = now
            message = f"{self._health.name} has been failing for {spent:.0f} s ({reason}); still trying"
            logging.getLogger("dsferry").warning("warning: %s", printable(message))
        wait = min(FIRST_WAIT * 2 ** min(self._count - 1, 20), _LONGEST_WAIT) * random.uniform(0.5, 1)
        return max(wait, min(_seconds_in(retry_after or ""), PATIENCE_SECONDS))


def may_pass(status: int) -> bool:
    """Whether a request that got this HTTP status might succeed later."""
    return status in (408, 429) or (status >= 500 and status != 501)


def _patience() -> int:
    text = os.environ.get("DSFERRY_RETRY_SECONDS") or str(PATIENCE_SECONDS)
    if not text.isdecimal():
        raise DatasetError(f"DSFERRY_RETRY_SECONDS is {text!r}. Set it to a whole number of seconds.")
    return int(text)


def _seconds_in(retry_after: str) -> float:
    """The header holds a number of seconds or a date."""
    from email.utils import parsedate_to_datetime

    with suppress(ValueError, OverflowError):
        if retry_after.isdecimal():
            return int(retry_after)
        return parsedate_to_datetime(retry_after).timestamp() - time.time()
    return 0
