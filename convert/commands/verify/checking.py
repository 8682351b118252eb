"""The checks in order: a dataset against its digests, then against its source."""

import os
from typing import Any

from convert.commands.verify.comparison import compare
from convert.commands.verify.damage import find_damage
from convert.declarations import DECLARATIONS
from convert.options import Options
from convert.progress import Observer
from convert.publish.scratch import scratch_space
from convert.reports import Problem, VerifyReport, record
from convert.sources.origin import Origin, SourceSpec
from readers.errors import DamagedError, DatasetError, storage_error
from readers.manifest import NAME
from readers.storage.store import Store


def verify(
    dst: str | os.PathLike[str],
    source: SourceSpec | None = None,
    *,
    map: Any = None,
    labels: str | os.PathLike[str] | None = None,
    scratch: str | os.PathLike[str] | None = None,
) -> VerifyReport:
    """Check every file and value of the dataset at `dst` against its digest. Damage is reported, not raised.

    Args:
        source: also read this source again, with the recorded options, and compare every value.
        map: the function that the dataset was converted with. Code named in a manifest is never imported.
        labels: where the label table is now, if it has moved.
        scratch: a folder in which to unpack the source.
    """
    return verify_with(dst, source, {"map": map, "labels": labels, "scratch": scratch}, Observer())


def verify_with(
    dst: str | os.PathLike[str], source: SourceSpec | None, given: dict[str, Any], observer: Observer
) -> VerifyReport:
    given = {name: value for name, value in given.items() if value is not None}
    if source is None:
        if given:
            raise DatasetError(f"--{next(iter(given))} applies only with --source.")
        return check_dataset(dst, None, observer)
    try:
        recorded = Store(dst).manifest.options
    except DamagedError:
        return check_dataset(dst, None, observer)
    if "map" in recorded and "map" not in given:
        raise DatasetError(f"{dst}: was converted with --map {recorded['map']!r}. Pass --map again to compare it.")
    if unknown := set(recorded) - set(DECLARATIONS):
        raise DatasetError(f"{dst}: was converted with {sorted(unknown)}, which this dsferry lacks. Upgrade dsferry.")
    options = Options.of(recorded | {"scratch": None} | given)
    try:
        with scratch_space(options.scratch) as folder:
            return check_dataset(dst, Origin(source, options, folder), observer)
    except OSError as error:
        raise storage_error(str(error.filename or dst), error) from None


def check_dataset(location: str | os.PathLike[str], origin: Origin | None, observer: Observer) -> VerifyReport:
    report = VerifyReport(os.fspath(location), compared=origin is not None)
    try:
        store = Store(location)
    except DamagedError as error:
        record(report, Problem("unreadable", error.cause, file=NAME))
        return report
    source = origin and origin.source
    damaged = find_damage(store, report, observer)
    if origin and source:
        compare(store, source, origin.options, damaged, report, observer)
    return report
