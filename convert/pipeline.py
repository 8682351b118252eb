"""A conversion from start to finish."""

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from convert import export
from convert.changes import versions
from convert.changes.datasets import compare_datasets
from convert.commands.verify import check_dataset
from convert.options import Options
from convert.prepare import user_function
from convert.progress import Observer, Recorder
from convert.publish import commit
from convert.publish.destination import Destination, LocalDestination
from convert.publish.existing import is_current
from convert.publish.manifest import read_skipped, skipped_file, write_manifest
from convert.publish.opening import open_destination
from convert.publish.scratch import scratch_space
from convert.reports import ConvertReport, VerificationError, summarise
from convert.shards import journal
from convert.shards.execution import write_shards
from convert.shards.task import out_of_memory
from convert.shards.written import Written
from convert.sources.origin import Origin
from convert.sources.spec import SourceSpec, lone_dataset, refuse_overlap
from convert.values.classes import classes_of
from convert.values.columns import Source
from convert.writers import writer_for
from readers.errors import DamagedError, DatasetError, DeniedError, MissingError, StorageError, storage_error
from readers.manifest import Manifest
from readers.storage.store import Store
from readers.storage.urls import redact
from readers.text import counted


def convert(src: SourceSpec, dst: str | os.PathLike[str], to: str = "memmap", **options: Any) -> ConvertReport:
    """Convert `src` into a dataset at `dst`. If it is interrupted, the same call resumes it.

    Args:
        src: a path, glob or URL; a list of them; a Python dataset or iterable; or a dict of any of those by split.
            Converted datasets in a list are merged.
        dst: a new or empty folder, or a URL.
        to: memmap, lmdb, webdataset, hdf5 or parquet; or images, for a folder of pictures.
        options: the flags of `dsferry convert`, such as `shard_size="1GiB"`, `resize=256` or `verify=True`.
            `--from` is `from_`, `--no-exif` is `exif=False`, `--no-catalogue` is `catalogue=False`,
            `recipe` is a recipe's path or its TOML text, and `map` may be a function.

    Raises:
        readers.DatasetError: for bad options, bad input, an I/O failure, or a difference found by `verify=True`.
    """
    return run(src, dst, Options.of({"to": to, **options}), Observer())


def run(src: SourceSpec, dst: str | os.PathLike[str], options: Options, observer: Observer) -> ConvertReport:
    if options.to == "images":
        return _export(src, dst, options, observer)
    destination = open_destination(dst)
    writer_for(options.to).check_available(options)
    refuse_overlap(src, destination.root, options.scratch)
    with _holding_if_allowed(destination, options) as (scratch, denied):
        began, recorder = time.monotonic(), Recorder(observer)
        code = "" if options.map is None else user_function.function_stamp(options.map)
        origin = Origin(src, options, scratch, code=code, to=redact(os.fspath(dst)))

        if is_current(destination, origin, options):
            if options.verify:
                _verify(destination, destination.root, origin, recorder)
            if not denied:
                commit.discard_work(destination)
            return _report(destination.root, options, recorder, began, None)
        if denied:
            raise denied

        source = _open_source(origin, recorder)
        intent = journal.Intent(origin.stamp(), options.recorded(), recipe=origin.recipe, classes=origin.classes_stamp)
        with _source_at_rest(destination, origin):
            written = write_shards(source, options, intent, destination, scratch, recorder)
        for message in written.warnings():
            recorder.warn(message)

        facts = {"kind": source.kind, "dropped": written.dropped(), "modes": written.modes()}
        if options.map is not None or options.classes:  # the ids that the source must be given again
            facts["classes"] = classes_of(source.splits)
        records = {"source": origin.record() | facts, "options": intent.options, "attributes": source.attributes}
        files = skipped_file(written.skipped()) | versions.of_conversion(written, code)
        pending = write_manifest(destination, options.to, written.splits(), files, **records)
        if options.verify:
            _verify(destination, destination.location(commit.PENDING), origin, recorder)
        _warn_of_moves(destination, pending, recorder)
        commit.publish(destination, pending, recorder)
        return _report(destination.root, options, recorder, began, written)


def _export(src: SourceSpec, dst: str | os.PathLike[str], options: Options, observer: Observer) -> ConvertReport:
    """Anything but a dataset as it stands is converted first, in scratch space."""
    destination, began, recorder = export.open_folder(dst), time.monotonic(), Recorder(observer)
    refuse_overlap(src, destination.root, options.scratch)
    with holding(destination, options) as scratch:
        commit.discard_work(destination)
        root = lone_dataset(src)
        if root is None or options.given().keys() - {"to", "verify", "overwrite", "workers", "scratch"}:
            root = run(src, f"{scratch}/dataset", replace(options, to="memmap", scratch=None), recorder).destination
        store, folder = Store(root), Path(destination.location(commit.PENDING))
        export.export(store, folder, recorder)
        if options.verify:
            _verify(destination, root, Origin(folder, export.options_to_read_back(store), scratch), recorder)
        destination.move([(f"{commit.PENDING}/{name}", name) for name in os.listdir(folder)])
        commit.discard_work(destination)
        report = _report(root, options, recorder, began, None)
        return replace(report, destination=destination.root, format="images", up_to_date=False)


@contextmanager
def holding(destination: Destination, options: Options) -> Iterator[str]:
    """Lock the destination, finish any commit, and give scratch space. After a failure, keep what can be resumed."""
    try:
        commit.expect_only_ours(destination)
        with destination.lock(), scratch_space(options.scratch, destination) as scratch:
            try:
                commit.finish_publishing(destination)
                yield scratch
            except BaseException as error:
                # Ctrl-C does not wait for a server, which may be stalled.
                if isinstance(destination, LocalDestination) or not isinstance(error, KeyboardInterrupt):
                    _discard_unless_resumable(destination)
                raise
    except MemoryError as error:
        raise _resumable(out_of_memory(destination.root)) from error
    except OSError as error:
        failure = storage_error(str(error.filename or destination.root), error)
        raise _resumable(failure) from failure
    except StorageError as error:
        raise _resumable(error) from error


@contextmanager
def _holding_if_allowed(destination: Destination, options: Options) -> Iterator[tuple[str, DeniedError | None]]:
    """Scratch space, and the error if a dataset is there but read-only. That matters only if it must be replaced."""
    with ExitStack() as stack:
        denied = None
        try:
            scratch = stack.enter_context(holding(destination, options))
        except DeniedError as error:
            if commit.read_manifest(destination) is None:
                raise
            denied, scratch = error, stack.enter_context(scratch_space(options.scratch))
        yield scratch, denied


def _discard_unless_resumable(destination: Destination) -> None:
    with suppress(OSError, DatasetError):
        destination.expect_locked()
        if not journal.has_receipts(destination) and not commit.is_publishing(destination):
            commit.discard_work(destination)


def _resumable(failure: StorageError) -> StorageError:
    again = "Once the cause is mended, run the same command again; finished shards are kept."
    return type(failure)(f"{str(failure).rstrip('.')}. {again}")


def _open_source(origin: Origin, observer: Observer) -> Source:
    origin.stamp()  # before anything is read, so that any later change shows
    source = origin.source
    observer.note(f"source: {source.kind} ({source.why})")
    for message in source.notes:
        observer.note(message)
    for message in source.warnings:
        observer.warn(message)
    return source


@contextmanager
def _source_at_rest(destination: Destination, origin: Origin) -> Iterator[None]:
    """A source that changed spoils the work, and explains any other complaint about it."""

    def expect_unchanged() -> None:
        if origin.has_changed():
            commit.discard_work(destination)
            raise DatasetError(
                f"{origin.name}: the source changed during conversion. Run the command again when it is at rest."
            )

    try:
        yield
    except DatasetError:
        expect_unchanged()
        raise
    expect_unchanged()


def _verify(destination: Destination, location: str, origin: Origin, observer: Observer) -> None:
    report = check_dataset(location, origin, observer)
    if not report.ok:
        with suppress(OSError, DeniedError):  # a read-only destination may hold old work
            commit.discard_work(destination)
        first = report.problems[0]
        raise VerificationError(
            f"{destination.root}: verification failed ({first.detail}); nothing was published.", report
        )


def _warn_of_moves(destination: Destination, pending: Manifest, observer: Observer) -> None:
    """Say so if the dataset that is being replaced has some of the same samples in other splits."""
    replaced = commit.read_manifest(destination)
    if replaced is None or len({split.name for split in replaced.splits + pending.splits}) < 2:
        return
    with suppress(DamagedError, MissingError):  # --overwrite is how damage is mended
        changes = compare_datasets(Store(destination.root), Store(destination.location(commit.PENDING)))
        if first := next((change for change in changes.samples if change.kind == "moved"), None):
            observer.warn(
                f"{counted(changes.counts['moved'], 'sample')} changed split, such as {first.key or first.index!r} "
                f"from {first.was!r} to {first.now!r}, so a model that was trained before may be scored on what it "
                "saw. `dsferry update` keeps every sample in its split"
            )


def _report(root: str, options: Options, recorder: Recorder, began: float, written: Written | None) -> ConvertReport:
    store = Store(root)
    return ConvertReport(
        destination=store.root,
        format=store.manifest.format,
        source_kind=store.manifest.source.get("kind", ""),
        splits=summarise(store.manifest),
        skipped=written.skipped() if written else read_skipped(store),
        dropped=store.manifest.source.get("dropped", 0),
        notes=recorder.notes,
        warnings=recorder.warnings,
        resumed_shards=written.resumed if written else 0,
        up_to_date=written is None,
        verified=options.verify,
        seconds=time.monotonic() - began,
    )
