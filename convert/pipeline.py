"""A conversion from start to finish."""

import os
import time
from contextlib import suppress
from typing import Any

from convert.commands.verify import check_dataset
from convert.options import Options
from convert.prepare.batch import add_losses
from convert.publish import commit
from convert.publish.destination import Destination, open_destination
from convert.publish.manifest import read_skipped, stage_manifest
from convert.publish.scratch import scratch_space
from convert.reports import ConvertReport, Observer, VerificationError, summarise
from convert.shards import journal
from convert.shards.execution import write_shards
from convert.sources.origin import Origin, SourceSpec, refuse_overlap
from convert.writers import writer_for
from readers.errors import DamagedError, DatasetError, StorageError, storage_error
from readers.manifest import Manifest
from readers.storage.store import Store
from readers.text import counted


def convert(src: SourceSpec, dst: str | os.PathLike[str], to: str = "memmap", **options: Any) -> ConvertReport:
    """Convert `src` into a dataset at `dst`. If it is interrupted, the same call resumes it.

    Args:
        src: a path, glob or URL; a list of them; a Python dataset or iterable; or a dict of any of those by split.
        dst: a new or empty folder, or a URL.
        to: memmap, lmdb, webdataset, hdf5 or parquet.
        options: the flags of `dsferry convert`, such as `shard_size="1GiB"`, `resize=256` or `verify=True`.
            `--from` is `from_`, `--no-exif` is `exif=False`, and `map` may be a function.

    Raises:
        readers.DatasetError: for bad options, bad input, an I/O failure, or a difference found by `verify=True`.
    """
    return run(src, dst, Options.of({"to": to, **options}), Observer())


def run(src: SourceSpec, dst: str | os.PathLike[str], options: Options, observer: Observer) -> ConvertReport:
    destination = open_destination(dst)
    writer_for(options.to).check_available(options)
    refuse_overlap(src, destination.root, options.scratch)
    try:
        commit.expect_only_ours(destination)
        with destination.lock(), scratch_space(options.scratch, destination) as scratch:
            try:
                return _Conversion(destination, options, observer, scratch).run(src)
            except BaseException:
                with suppress(OSError, DatasetError):
                    if not journal.has_receipts(destination) and not commit.is_publishing(destination):
                        commit.discard_work(destination)
                raise
    except OSError as error:
        failure: StorageError = storage_error(str(error.filename or destination.root), error)
    except StorageError as error:
        failure = error
    again = "Once the cause is mended, run the same command again; finished shards are kept."
    raise type(failure)(f"{str(failure).rstrip('.')}. {again}") from failure


class _Conversion(Observer):
    """Passes all that it hears on to `observer`, and keeps the notes and warnings for the report."""

    def __init__(self, destination: Destination, options: Options, observer: Observer, scratch: str) -> None:
        self._destination, self._options, self._observer, self._scratch = destination, options, observer, scratch
        self._notes: list[str] = []
        self._warnings: list[str] = []
        self._began = time.monotonic()
        self.begin, self.advance = observer.begin, observer.advance  # type: ignore[method-assign]

    def note(self, message: str) -> None:
        self._notes.append(message)
        self._observer.note(message)

    def warn(self, message: str) -> None:
        self._warnings.append(message)
        self._observer.warn(message)

    def run(self, src: SourceSpec) -> ConvertReport:
        destination, options = self._destination, self._options
        commit.finish_publishing(destination)
        origin = Origin(src, options, self._scratch)
        existing = commit.read_manifest(destination)
        if existing and self._is_current(existing, origin):
            if options.verify:
                self._verify(destination.root, origin)
            commit.discard_work(destination)
            return self._report(None)

        origin.stamp()  # before anything is read, so that any later change shows
        source = origin.source
        self.note(f"source: {source.kind} ({source.why})")
        for message in source.notes:
            self.note(message)
        for message in source.warnings:
            self.warn(message)
        stamp = origin.stamp()
        try:
            written = write_shards(
                source, options, journal.Intent(stamp, options.recorded()), destination, self._scratch, self
            )
        except DatasetError:
            self._expect_unchanged(origin)
            raise
        self._expect_unchanged(origin)

        losses: dict[str, tuple[int, str]] = {}
        for receipt in written.receipts:
            add_losses(losses, receipt.losses)
        for loss, (count, example) in losses.items():
            self.warn(f"in {counted(count, 'image')}, {loss}; the first is {example}")
        dropped = sum(r.taken - len(r.skipped) - (r.entry.count if r.entry else 0) for r in written.receipts)
        facts = {"kind": source.kind, "stamp": stamp, "dropped": dropped, "modes": written.plans[0].preparation.modes}
        records = {"source": origin.record() | facts, "options": options.recorded(), "attributes": source.attributes}
        staged = stage_manifest(destination, written.plans, written.receipts, **records)
        if options.verify:
            self._verify(destination.location(commit.PENDING), origin)
        commit.publish(destination, staged)
        return self._report(written.resumed)

    def _is_current(self, existing: Manifest, origin: Origin) -> bool:
        """Whether there is nothing to do. Raises if there is, and the dataset in the way may not be replaced."""
        if existing.options != self._options.recorded():
            problem = "was made with other options"
        elif existing.source.get("stamp") != origin.stamp(existing.source.get("linked", ())):
            problem = "was made from another source, or its source or --map function has changed"
        elif self._options.overwrite and self._options.map is not None:
            return False  # what the function gives may depend on more than its code
        else:
            store = Store(self._destination.root)
            try:
                for entry in existing.all_files():
                    (store.check if self._options.overwrite else store.check_size)(entry)
                return True
            except (DamagedError, StorageError) as error:
                problem = f"is damaged ({getattr(error, 'cause', error)})"
        if not self._options.overwrite:
            raise DatasetError(f"{self._destination.root}: the dataset here {problem}. Pass --overwrite to replace it.")
        return False

    def _expect_unchanged(self, origin: Origin) -> None:
        if origin.has_changed():
            commit.discard_work(self._destination)
            raise DatasetError(
                f"{origin.name}: the source changed during conversion. Run the command again when it is at rest."
            )

    def _verify(self, location: str, origin: Origin) -> None:
        report = check_dataset(location, origin, self)
        if not report.ok:
            commit.discard_work(self._destination)
            first = report.problems[0]
            raise VerificationError(
                f"{self._destination.root}: verification failed ({first.detail}); nothing was published.", report
            )

    def _report(self, resumed: int | None) -> ConvertReport:
        store = Store(self._destination.root)
        return ConvertReport(
            destination=store.root,
            format=store.manifest.format,
            source_kind=store.manifest.source.get("kind", ""),
            splits=summarise(store.manifest),
            skipped=read_skipped(store),
            dropped=store.manifest.source.get("dropped", 0),
            notes=self._notes,
            warnings=self._warnings,
            resumed_shards=resumed or 0,
            up_to_date=resumed is None,
            verified=self._options.verify,
            seconds=time.monotonic() - self._began,
        )
