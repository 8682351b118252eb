"""What went wrong with the samples of one batch, and the policy for those that are bad."""

from collections.abc import Iterable

from convert.reports import Skipped
from convert.values.columns import Bad
from readers.errors import DatasetError
from readers.schema import Indices, Values
from readers.text import counted

# For each thing that a conversion drops or doubts: in how many files, and the first of them.
Losses = dict[str, tuple[int, str]]
_REMEDY = "Mend it, or pass --on-error skip to leave it out."


def add_losses(losses: Losses, more: Losses) -> None:
    for loss, (count, example) in more.items():
        before, first = losses.get(loss, (0, example))
        losses[loss] = before + count, first


def told_losses(parts: Iterable[Losses]) -> list[str]:
    losses: Losses = {}
    for part in parts:
        add_losses(losses, part)
    return [f"in {counted(count, 'image')}, {loss}; the first is {first}" for loss, (count, first) in losses.items()]


def sample_name(split: str, position: int, key: str | None) -> str:
    return f"sample {position} of {split!r}" + ("" if key is None else f" ({key!r})")


class BatchLog:
    """Samples go by their row in the batch. `bad` holds the first thing that was found wrong with each."""

    def __init__(self, split: str, positions: Indices, keys: Values | None) -> None:
        self._split, self._positions, self._keys = split, positions, keys
        self.bad: dict[int, Bad] = {}
        self.losses: Losses = {}

    def _key(self, row: int) -> str | None:
        return self._keys[row] if isinstance(self._keys, list) and isinstance(self._keys[row], str) else None

    def name(self, row: int) -> str:
        return sample_name(self._split, int(self._positions[row]), self._key(row))

    def reject(self, row: int, reason: str) -> None:
        self.bad.setdefault(row, Bad(reason))

    def reject_bad_values(self, values: Values) -> None:
        if isinstance(values, list) and Bad in set(map(type, values)):
            self.bad = {row: value for row, value in enumerate(values) if isinstance(value, Bad)} | self.bad

    def lose(self, row: int, loss: str) -> None:
        """`loss` completes the sentence "in 3 images, ...". Equal ones become one warning."""
        add_losses(self.losses, {loss: (1, self.name(row))})

    def skipped(self, on_error: str) -> list[Skipped]:
        """The bad samples, if they may be left out."""
        bad = sorted(self.bad.items())
        if bad and on_error == "fail":
            row, first = bad[0]
            remedy = first.remedy or _REMEDY
            raise DatasetError(f"{self.name(row)}: {first.reason}. {remedy.removesuffix('.')}.")
        return [Skipped(self._split, int(self._positions[row]), self._key(row), why.reason) for row, why in bad]
