"""The checks in order: a dataset against its digests, then against its source."""

import os
from contextlib import suppress
from dataclasses import replace
from typing import Any

from convert.changes.arrangement import arranged
from convert.changes.survey import Setting
from convert.commands.verify.comparison import compare
from convert.commands.verify.damage import find_damage
from convert.options import stored_options
from convert.progress import Observer, Recorder
from convert.publish.scratch import scratch_space
from convert.reports import Problem, VerifyReport, record
from convert.sources.doubt import DoubtError
from convert.sources.origin import Origin
from convert.sources.recipe import RecipeError
from convert.sources.replay import recipe_to_replay
from convert.sources.spec import SourceSpec, refuse_overlap
from readers.errors import DamagedError, DatasetError, storage_error
from readers.manifest import NAME, Manifest
from readers.storage.store import Store


def verify(
    dst: str | os.PathLike[str],
    source: SourceSpec | None = None,
    *,
    map: Any = None,
    labels: str | os.PathLike[str] | list[str] | None = None,
    scratch: str | os.PathLike[str] | None = None,
) -> VerifyReport:
    """Check every file and value of the dataset at `dst` against its digest. Damage is reported, not raised.

    Args:
        source: also read this source again, by the stored recipe and options, and compare every value.
        map: the function that the dataset was converted with. Code named in a manifest is never imported.
        labels: where the label table is now, if it has moved.
        scratch: a folder in which to unpack the source.
    """
    return verify_with(dst, source, {"map": map, "labels": labels, "scratch": scratch}, Observer())


def verify_with(
    dst: str | os.PathLike[str], source: SourceSpec | None, given: dict[str, Any], observer: Observer
) -> VerifyReport:
    given = {name: value for name, value in given.items() if value not in (None, ())}
    if source is None:
        if given:
            raise DatasetError(f"--{next(iter(given))} applies only with --source.")
        return check_dataset(dst, None, observer)
    try:
        store = Store(dst)
    except DamagedError:
        return check_dataset(dst, None, observer)
    manifest, options = store.manifest, stored_options(store, given | {"on_error": "skip"})
    refuse_overlap(source, None, options.scratch)
    recipe, classes = manifest.source.get("recipe"), manifest.source.get("classes")
    try:
        with scratch_space(options.scratch) as folder:
            origin = Origin(source, options, folder, classes=classes)
            if isinstance(recipe, str):
                origin = origin.replaying(recipe_to_replay(origin, manifest.source))
            return (_check_by_replaying if recipe else _check_by_guessing)(dst, origin, manifest, observer)
    except OSError as error:
        raise storage_error(str(error.filename or dst), error) from None


def _check_by_replaying(
    dst: str | os.PathLike[str], origin: Origin, manifest: Manifest, observer: Observer
) -> VerifyReport:
    """Files that were added since may fit no rule, and those that have gone may leave the recipe without a field."""
    try:
        source = origin.whole
    except RecipeError as error:
        if not origin.is_replayed:
            raise
        report = replace(check_dataset(dst, None, observer), compared=True)
        record(report, Problem("different", f"the source no longer fits the stored recipe: {error}", NAME))
        return report
    report = check_dataset(dst, origin, observer)
    if origin.is_replayed and source.unused_count > manifest.source.get("unused", source.unused_count):
        record(report, Problem("missing", f"the source has new items: the stored recipe {source.unused[0]}", NAME))
    return report


def _check_by_guessing(
    dst: str | os.PathLike[str], origin: Origin, manifest: Manifest, observer: Observer
) -> VerifyReport:
    """Release 1.0.0 stored no recipe. Where today's best reading is not the one that it took, another may be."""
    stored = {split.name: [field.name for field in split.fields] for split in manifest.splits}
    report = None
    with suppress(DoubtError):
        if (report := check_dataset(dst, origin, observer)).ok:
            return report
    for number, reading in enumerate(origin.readings(), 1):
        fields = {name: [field.name for field in split.fields] for name, split in reading.source.splits.items()}
        untried = (number > 1 or report is None) and fields == stored
        if untried and (other := check_dataset(dst, origin.by_reading(number), observer)).ok:
            return other
    report = check_dataset(dst, origin.by_reading(1), observer) if report is None else report
    if (
        manifest.source.get("stamp") == origin.stamp(manifest.source.get("linked", ()))
        and check_dataset(dst, None, Observer()).ok
    ):
        detail = "the source is unchanged, and it is the reading that differs from the one that wrote this dataset"
        report.problems.insert(0, Problem("different", f"{detail}; convert it again with --overwrite", NAME))
        report.counts["different"] += 1
    return report


def check_dataset(location: str | os.PathLike[str], origin: Origin | None, observer: Observer) -> VerifyReport:
    report = VerifyReport(os.fspath(location), compared=origin is not None)
    try:
        store = Store(location)
    except DamagedError as error:
        record(report, Problem("unreadable", error.cause, file=NAME))
        return report
    if origin and store.manifest.history:
        return _check_updated(store, origin, report, observer)
    source = origin and origin.source
    damaged = find_damage(store, report, observer)
    if origin and source:
        compare(store, source, origin.options, damaged, report, observer)
    return report


def _check_updated(store: Store, origin: Origin, report: VerifyReport, observer: Observer) -> VerifyReport:
    """Its order and its splits are its own. Its digests tell them, so it is compared only if it is undamaged."""
    whole = origin.whole
    find_damage(store, report, observer)
    if report.ok:
        source = arranged(store, whole, Setting(origin.options, "", origin.scratch, Recorder(observer), False))
        compare(store, source, replace(origin.options, shuffle=None), {}, report, observer)
    return report
