"""What each sample of a source would be stored as. Only samples of an unknown version are read to find out."""

from collections.abc import Generator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from convert.changes.pairing import Aspect, Lookup, aspect_of, row_hashes
from convert.changes.parts import Part
from convert.changes.versions import sample_versions
from convert.options import Options
from convert.prepare.batch import Preparation, Prepared, decodes, prepare
from convert.prepare.log import Losses, add_losses
from convert.progress import Recorder
from convert.reports import Skipped
from convert.shards.plan import batch_size
from convert.sources.files.scratch import new_file
from convert.sources.files.spool import Spool
from convert.values.columns import Concatenated, Split, pick
from convert.values.fields import check_limits, widen_all
from readers.digests import value_digests
from readers.errors import DatasetError
from readers.loading.machine import cores
from readers.loading.prefetch import prefetch
from readers.schema import Array, Field, Indices, Values

_MOST_ATTEMPTS = 12
_VARYING_BATCH = 64


@dataclass(frozen=True)
class Setting:
    """`code` stands for the --map function. Without `keeps_content`, only new keys and labels are held on to."""

    options: Options
    code: str
    scratch: str
    observer: Recorder
    keeps_content: bool


@dataclass(frozen=True)
class Lineage:
    """One split of the source, and the stored splits that came of it: several, if --split carved it.

    `versions` are those of the stored samples, end to end. `fields` cover them all.
    """

    samples: Split
    stored: Sequence[Part]
    versions: Array
    fields: tuple[Field, ...]

    @cached_property
    def digests(self) -> Array:
        return np.concatenate([rows for part in self.stored for rows in part.blocks()])


@dataclass
class Surveyed:
    """The samples of one source split that would be stored, in the source's order.

    Sample `n` is at `positions[n]` in the source, and its values are at `places[n]` in `values`.
    """

    fields: tuple[Field, ...]
    positions: Indices
    versions: Array
    digests: Array
    places: Indices
    values: Split
    sample_bytes: float = 0
    skipped: list[Skipped] = field(default_factory=list)
    dropped: int = 0
    losses: Losses = field(default_factory=dict)


class _OutgrownError(Exception):
    """Digests depend on types and modes, so those that were taken so far are void."""

    def __init__(self, fields: tuple[Field, ...], modes: dict[str, str]) -> None:
        self.fields, self.modes = fields, modes


def survey(
    lineages: Mapping[str, Lineage], modes: dict[str, str], setting: Setting
) -> tuple[dict[str, Surveyed], dict[str, str]]:
    """Each split, and the modes in which all were prepared."""
    found: dict[str, Surveyed] = {}
    planned, first_modes = {name: lineage.fields for name, lineage in lineages.items()}, modes
    for _ in range(_MOST_ATTEMPTS * len(lineages)):
        name = next(name for name in lineages if name not in found)
        preparation = Preparation(name, setting.options, modes, planned[name])
        try:
            found[name] = _Survey(lineages[name], preparation, setting, modes == first_modes).run()
        except _OutgrownError as outgrown:
            if outgrown.modes != modes:
                found, planned, modes = {}, dict.fromkeys(lineages, ()), outgrown.modes
            planned[name] = outgrown.fields
        if len(found) == len(lineages):
            return found, modes
    raise DatasetError(f"the samples of {name!r} keep changing in type. If --map gives them, make it repeatable.")


def digested_alike(first: Sequence[Field], second: Sequence[Field]) -> bool:
    """Whether equal samples have equal rows of digests under both."""
    forms = [
        [(own.name, own.is_blob, own.stored_dtype, len(own.shape)) for own in fields] for fields in (first, second)
    ]
    return forms[0] == forms[1]


class _Survey:
    def __init__(self, lineage: Lineage, preparation: Preparation, setting: Setting, trusts_versions: bool) -> None:
        self._lineage, self._preparation, self._setting = lineage, preparation, setting
        self._fields = preparation.fields
        is_reusable = all(digested_alike(part.fields, self._fields) for part in lineage.stored)
        self._stored = lineage.stored if is_reusable else ()
        self._trusts_versions = trusts_versions and bool(self._stored)
        self._next_place = sum(len(part.samples) for part in self._stored)
        self._spooled = self._spooled_bytes = 0
        count = len(lineage.samples)
        self._places = np.full(count, -1)
        self._digests = np.zeros((count, len(self._fields)), np.uint64)

    def run(self) -> Surveyed:
        lineage, skipped, losses = self._lineage, list[Skipped](), Losses()
        versions = sample_versions(lineage.samples, self._setting.code, self._setting.options)
        if self._trusts_versions:
            self._places = Lookup(lineage.versions).places(versions)
            self._digests = lineage.digests[self._places]
        with ExitStack() as stack:
            spools = [Spool(stack.enter_context(open(new_file(self._setting.scratch), "wb"))) for _ in self._fields]
            for batch in stack.enter_context(closing(self._batches(np.flatnonzero(self._places < 0)))):
                skipped += batch.skipped
                add_losses(losses, batch.losses)
                if batch.fields:
                    self._cover(batch)
                    self._take(batch, spools)
        stored = [part.samples.columns for part in self._stored]
        columns = tuple(Concatenated([*(own[at] for own in stored), spool.column()]) for at, spool in enumerate(spools))
        kept = np.flatnonzero(self._places >= 0)
        return Surveyed(
            self._fields,
            kept,
            versions[kept],
            self._digests[kept],
            self._places[kept],
            Split(self._fields, columns),
            self._spooled_bytes / max(self._spooled, 1),
            skipped,
            len(versions) - len(kept) - len(skipped),
            losses,
        )

    def _batches(self, unknown: Indices) -> Generator[Prepared, None, None]:
        samples, options, observer = self._lineage.samples, self._setting.options, self._setting.observer
        size = batch_size(sum(own.unit_bytes for own in samples.fields), decodes(samples.fields, options))
        if any(own.varying_axes and own.kind != "text" for own in samples.fields):
            size = min(size, _VARYING_BATCH)

        def read(first: int) -> Prepared:
            positions = unknown[first : first + size]
            batch = prepare(samples, positions, positions, self._preparation)
            observer.advance(len(positions))
            return batch

        observer.begin(f"reading {self._preparation.split}", len(unknown))
        return prefetch(read, range(0, len(unknown), size), options.workers or cores())

    def _cover(self, batch: Prepared) -> None:
        """Widen the fields to take in the batch."""
        modes, where = self._preparation.modes, f"the samples from {batch.positions[0]} of {self._preparation.split!r}"
        if batch.decoded and batch.modes != modes:
            raise _OutgrownError((), batch.modes)
        check_limits(batch.fields, where)
        if self._fields is self._lineage.fields:  # the source may have other fields by now
            covering = batch.fields
            with suppress(DatasetError):
                covering = widen_all(self._fields, batch.fields, where)
        else:
            covering = widen_all(self._fields, batch.fields, where)
        if not digested_alike(self._fields, covering):
            raise _OutgrownError(covering, modes)
        self._fields = covering

    @cached_property
    def _twins(self) -> Lookup:
        return Lookup(row_hashes(self._fields, self._lineage.digests) if self._stored else np.empty(0, np.uint64))

    def _take(self, batch: Prepared, spools: list[Spool]) -> None:
        """A sample that is stored already needs no copy in scratch space."""
        columns = batch.stored(self._fields)
        rows = np.stack([value_digests(values) for values in columns], axis=1)
        places = self._twins.places(row_hashes(self._fields, rows))
        new = np.flatnonzero(places < 0)
        places[new] = self._next_place + self._spooled + np.arange(len(new))
        self._spooled += len(new)
        for item, values, spool in zip(self._fields, columns, spools, strict=True):
            self._spool(item, pick(values, new), spool)
        self._places[batch.positions], self._digests[batch.positions] = places, rows

    def _spool(self, item: Field, values: Values, spool: Spool) -> None:
        is_wanted = self._setting.keeps_content or aspect_of(item) != Aspect.CONTENT
        for value in values:
            self._spooled_bytes += len(value) if isinstance(value, bytes) else value.nbytes
            spool.add(value if is_wanted else b"")
