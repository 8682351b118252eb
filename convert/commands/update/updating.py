"""An update from start to finish."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from convert.changes.revision import known_classes
from convert.changes.rewriting import Rewriter, plan_rewrites
from convert.changes.survey import Setting
from convert.commands.update import guards
from convert.commands.update.record import skipped_in, write_record
from convert.commands.update.rereading import Reread, reread
from convert.options import Options, stored_options
from convert.pipeline import holding
from convert.prepare import user_function
from convert.progress import Observer, Recorder
from convert.publish import commit
from convert.publish.destination import Destination
from convert.publish.manifest import read_skipped
from convert.publish.opening import open_destination
from convert.publish.scratch import scratch_space
from convert.reports import CHANGE_KINDS, Changes, UpdateReport
from convert.sources.origin import Origin
from convert.sources.spec import SourceSpec, refuse_overlap
from convert.writers import writer_for
from readers.errors import DatasetError, storage_error
from readers.storage.store import Store


@dataclass(frozen=True)
class UpdateRequest:
    """`given` are the options that were given now, where the dataset's own give the rest."""

    source: SourceSpec | None
    given: dict[str, Any]
    dry_run: bool
    allow_removal: bool


def update(
    dst: str | os.PathLike[str],
    source: SourceSpec | None = None,
    *,
    dry_run: bool = False,
    allow_removal: bool = False,
    map: Any = None,
    labels: str | os.PathLike[str] | list[str] | None = None,
    recipe: str | os.PathLike[str] | None = None,
    reading: int | None = None,
    on_error: str | None = None,
    workers: int | None = None,
    scratch: str | os.PathLike[str] | None = None,
) -> UpdateReport:
    """Bring the dataset at `dst` into line with its source, in one commit.

    Samples keep their splits, and classes their ids. If it is interrupted, the same call resumes it.

    Args:
        source: as for `convert`. By default, the paths that the dataset was made from.
        dry_run: report the changes, and make none.
        allow_removal: go on even if most of the samples, a whole split or a field would be removed.
        map: the function that the dataset was converted with. Code named in a manifest is never imported.
        labels: where the label table is now, if it has moved.
        recipe, reading: read the source in this way from now on, and not by the stored recipe.
        on_error, workers, scratch: as for `convert`.

    Raises:
        readers.DatasetError: for bad input, an I/O failure, or a refused removal. The dataset is then as it was.
    """
    given = {"map": map, "labels": labels, "recipe": recipe, "reading": reading}
    given |= {"on_error": on_error, "workers": workers, "scratch": scratch}
    return update_with(dst, UpdateRequest(source, given, dry_run, allow_removal), Observer())


def update_with(dst: str | os.PathLike[str], request: UpdateRequest, observer: Observer) -> UpdateReport:
    began, destination = time.monotonic(), open_destination(dst)
    store = Store(dst)
    options = stored_options(store, request.given)
    writer_for(options.to).check_available(options)
    source = _stored_paths(store) if request.source is None else request.source
    refuse_overlap(source, destination.root, options.scratch)
    with _working(destination, options, request.dry_run) as scratch:
        code = "" if options.map is None else user_function.function_stamp(options.map)
        setting = Setting(options, code, scratch, Recorder(observer), keeps_content=not request.dry_run)
        report = _Update(destination, replace(request, source=source), setting).run()
    return replace(report, seconds=time.monotonic() - began)


def _stored_paths(store: Store) -> list[str]:
    stored = store.manifest.source
    paths = stored.get("paths", [])
    # 1.0.0 kept the first 20, and did not say whether there were more.
    if not paths or not stored.get("all_paths", len(paths) < 20):
        raise DatasetError(f"{store.root}: does not record all the paths of its source. Name the source too.")
    return list(paths)


@contextmanager
def _working(destination: Destination, options: Options, dry_run: bool) -> Iterator[str]:
    """Scratch space. A dry run writes nothing to the destination, not even a lock."""
    try:
        with scratch_space(options.scratch) if dry_run else holding(destination, options) as scratch:
            yield scratch
    except OSError as error:
        raise storage_error(str(error.filename or destination.root), error) from None


class _Update:
    def __init__(self, destination: Destination, request: UpdateRequest, setting: Setting) -> None:
        self._destination, self._request, self._setting = destination, request, setting
        self._store = Store(destination.root)  # again, now that no one else can be writing

    def run(self) -> UpdateReport:
        store, setting, stored = self._store, self._setting, self._store.manifest.source
        options = setting.options
        origin = Origin(
            self._request.source,
            options,
            setting.scratch,
            code=setting.code,
            to=store.root,
            classes=known_classes(store.manifest),
        )
        listing = origin.listing(stored.get("linked", ()))
        is_asked_anew = options.recipe or options.reading or self._request.given.get("labels")
        if listing is not None and listing == stored.get("listing") and not is_asked_anew:
            if not self._request.dry_run:
                commit.discard_work(self._destination)
            return self._unchanged()
        return self._revised(reread(store, origin, setting))

    def _unchanged(self) -> UpdateReport:
        splits, observer = self._store.manifest.splits, self._setting.observer
        return UpdateReport(
            destination=self._store.root,
            changes=Changes(dict.fromkeys(CHANGE_KINDS, 0), [], [], [], reordered=False),
            sizes={split.name: split.count for split in splits},
            kept_shards=sum(len(split.shards) for split in splits),
            written_shards=0,
            resumed_shards=0,
            skipped=read_skipped(self._store),
            notes=observer.notes,
            warnings=observer.warnings,
            up_to_date=True,
            dry_run=self._request.dry_run,
            seconds=0,
        )

    def _revised(self, found: Reread) -> UpdateReport:
        store, setting, request, (origin, revision, _) = self._store, self._setting, self._request, found
        for message in origin.whole.warnings + guards.warnings_of(store, revision):
            setting.observer.warn(message)
        try:
            guards.expect_sound(store, revision, setting.options, request.allow_removal)
        except DatasetError as refusal:
            if not request.dry_run:
                raise
            setting.observer.warn(f"without --dry-run it would stop: {refusal}")
        rewrites = plan_rewrites(store.manifest, revision, setting.options)
        written = sum(len(rewrite.pieces) for rewrite in rewrites)
        report = replace(
            self._unchanged(),
            changes=revision.changes,
            sizes={split.name: len(split.chosen) for split in revision.splits},
            kept_shards=sum(len(rewrite.shards) for rewrite in rewrites) - written,
            written_shards=written,
            skipped=skipped_in(revision),
            up_to_date=revision.changes.equal and not written,
        )
        if request.dry_run:
            return report
        rewriter = Rewriter(store, self._destination, setting.options, setting.scratch, setting.observer)
        splits, resumed = rewriter.write(rewrites)
        self._expect_at_rest(found)
        write_record(store, self._destination, found, splits)
        commit.amend(self._destination)
        return replace(report, resumed_shards=resumed)

    def _expect_at_rest(self, found: Reread) -> None:
        """A local file is read whole, and if it changes afterwards, the next update sees that. Others need a look."""
        origin, revision, _ = found
        by_file = all(own.versions.any() for own in revision.surveyed.values()) and origin.is_local
        if not by_file and origin.has_changed():
            commit.discard_work(self._destination)
            raise DatasetError(f"{origin.name}: the source changed during the update. Run it again when it is at rest.")
