"""What the commands return."""

from dataclasses import dataclass, field

from readers.errors import DatasetError
from readers.manifest import Manifest
from readers.schema import Field

PROBLEM_KINDS = ("different", "missing", "extra", "unreadable")
CHANGE_KINDS = ("added", "removed", "changed", "relabelled", "moved", "renamed")


@dataclass(frozen=True)
class Skipped:
    """A bad sample that was left out. `index` is its position in the source's split."""

    split: str
    index: int
    key: str | None
    reason: str


def key_or_index(item: Skipped) -> str | int:
    return item.index if item.key is None else item.key


@dataclass(frozen=True)
class SplitSummary:
    """One split of a converted dataset. `size` is in bytes on disk."""

    count: int
    fields: tuple[Field, ...]
    shards: int
    size: int
    fingerprint: str


def summarise(manifest: Manifest) -> dict[str, SplitSummary]:
    return {
        split.name: SplitSummary(
            split.count,
            split.fields,
            len(split.shards),
            sum(file.size for shard in split.shards for file in shard.files),
            split.fingerprint,
        )
        for split in manifest.splits
    }


@dataclass(frozen=True)
class ConvertReport:
    """The outcome of a conversion.

    `up_to_date` means that the destination already held this conversion. `dropped` counts the samples for which the
    `map` function returned None, and `resumed_shards` the shards that were kept from an interrupted run.
    """

    destination: str
    format: str
    source_kind: str
    splits: dict[str, SplitSummary]
    skipped: list[Skipped]
    dropped: int
    notes: list[str]
    warnings: list[str]
    resumed_shards: int
    up_to_date: bool
    verified: bool
    seconds: float


@dataclass(frozen=True)
class Problem:
    """One finding of `verify`: `kind` is different, missing, extra or unreadable.

    It concerns a file, `count` samples from `index` on, or both. A missing sample's index is its place in the source.
    """

    kind: str
    detail: str
    file: str | None = None
    split: str | None = None
    index: int | None = None
    count: int = 1
    key: str | None = None
    field: str | None = None


@dataclass
class VerifyReport:
    """The outcome of `verify`, true if nothing is wrong. `counts` covers every problem; `problems` lists the first."""

    dataset: str
    compared: bool = False
    files: int = 0
    samples: int = 0
    skipped: int = 0
    counts: dict[str, int] = field(default_factory=lambda: dict.fromkeys(PROBLEM_KINDS, 0))
    problems: list[Problem] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        """Whether no problem was found."""
        return not any(self.counts.values())

    def __bool__(self) -> bool:
        return self.ok


class VerificationError(DatasetError):
    """`convert(verify=True)` found the problems in `report`, so nothing was published."""

    def __init__(self, message: str, report: VerifyReport | None = None) -> None:
        super().__init__(message)
        self.report = report


@dataclass(frozen=True)
class Change:
    """What became of one sample: `kind` is added, removed, changed, relabelled, moved or renamed.

    `split`, `index` and `key` say where it is now, or if it was removed, where it was. `was` and `now` are the labels
    of one that was relabelled, the splits of one that was moved, and the keys of one that was renamed.
    """

    kind: str
    split: str
    index: int
    key: str | None
    was: str | None = None
    now: str | None = None


@dataclass(frozen=True)
class Changes:
    """How two datasets differ. `counts` covers every sample, by kind; `samples` lists the first 1,000 of each kind.

    `classes` and `schema` have a line for each change to the class names, and to the splits and fields. `reordered`
    means that the samples which both have are in another order; that alone leaves them `equal`.
    """

    counts: dict[str, int]
    samples: list[Change]
    classes: list[str]
    schema: list[str]
    reordered: bool

    @property
    def equal(self) -> bool:
        """Whether the samples, their splits, the classes and the fields are all the same."""
        return not (any(self.counts.values()) or self.classes or self.schema)


@dataclass(frozen=True)
class UpdateReport:
    """The outcome of an update, or with `dry_run`, what it would be.

    `up_to_date` means that no sample, class or field had to change. `sizes` are the samples that each split then has.
    `written_shards` includes the `resumed_shards`, which an interrupted run had finished.
    """

    destination: str
    changes: Changes
    sizes: dict[str, int]
    kept_shards: int
    written_shards: int
    resumed_shards: int
    skipped: list[Skipped]
    notes: list[str]
    warnings: list[str]
    up_to_date: bool
    dry_run: bool
    seconds: float


MOST_LISTED = 1000


def record(report: VerifyReport, problem: Problem) -> None:
    report.counts[problem.kind] += 1
    if report.counts[problem.kind] <= MOST_LISTED:
        report.problems.append(problem)
