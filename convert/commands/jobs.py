"""Many conversions from one TOML file."""

import glob
import os
import sys
import time
import tomllib
from dataclasses import dataclass
from itertools import combinations
from typing import Any

from convert import pipeline
from convert.declarations import DECLARATIONS
from convert.options import Options
from convert.prepare import user_function
from convert.progress import Observer
from convert.reports import VerificationError
from convert.sources.spec import NAMED_SPLIT
from convert.writers import writer_for
from readers.errors import DatasetError, storage_error
from readers.storage.urls import is_url, locate, redact
from readers.text import listed


@dataclass(frozen=True)
class Job:
    name: str
    src: list[str]
    dst: str
    options: Options


@dataclass(frozen=True)
class Outcome:
    """`status` is converted, current, failed, or different where `verify` found a difference."""

    name: str
    dst: str
    status: str
    seconds: float
    samples: int | None = None
    skipped: int | None = None
    error: str | None = None


def load_jobs(path: str) -> list[Job]:
    """Every job is validated here. Sources are not looked at, since one job's may be an earlier job's output."""
    defaults, tables = _read_tables(path)
    jobs, problems = [], []
    for number, table in enumerate(tables, 1):
        try:
            jobs.append(_job(_spelled(defaults) | _spelled(table), os.path.dirname(os.path.abspath(path))))
        except DatasetError as error:
            problems.append(f"job {number}: {error}")
    for first, second in combinations(jobs, 2):
        if f"{first.dst}/".startswith(f"{second.dst}/") or f"{second.dst}/".startswith(f"{first.dst}/"):
            problems.append(f"the destinations {first.dst!r} and {second.dst!r} overlap.")
    if problems:
        raise DatasetError(f"{path}: nothing was started. {' '.join(problems)}")
    return jobs


def _read_tables(path: str) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """The defaults, and a table for each job."""
    try:
        with open(path, "rb") as file:
            document = tomllib.loads(file.read().decode("utf-8-sig"))
    except OSError as error:
        raise storage_error(path, error) from None
    except ValueError as error:
        raise DatasetError(f"{path}: is not valid TOML: {error}.") from None
    defaults, tables = document.pop("defaults", {}), document.pop("job", None) or document.pop("jobs", None)
    if (
        document
        or not isinstance(defaults, dict)
        or not isinstance(tables, list)
        or not all(isinstance(t, dict) for t in tables)
    ):
        extra = f", and has the unknown {listed(list(document))}" if document else ""
        raise DatasetError(f"{path}: needs a [[job]] table for each conversion and at most one [defaults]{extra}.")
    return defaults, tables


def _spelled(table: dict[str, Any]) -> dict[str, Any]:
    """Keys as `Options` has them, from keys written as flags."""
    settings = {{"from": "from_"}.get(key, key.replace("-", "_")): value for key, value in table.items()}
    for name, item in DECLARATIONS.items():
        if item.default is True and isinstance(settings.get(f"no_{name}"), bool):
            settings[name] = not settings.pop(f"no_{name}")
    return settings


def _beside(folder: str, location: str) -> str:
    return location if is_url(location) else os.path.join(folder, os.path.expanduser(location))


def _source_beside(folder: str, source: str) -> str:
    def pattern_beside(pattern: str) -> str:
        if is_url(pattern) or os.path.lexists(_beside(folder, pattern)) or glob.escape(pattern) == pattern:
            return _beside(folder, pattern)
        return os.path.join(glob.escape(folder), os.path.expanduser(pattern))

    named = None if os.path.lexists(_beside(folder, source)) else NAMED_SPLIT.fullmatch(source)
    return f"{named[1]}={pattern_beside(named[2])}" if named else pattern_beside(source)


def _value_beside(folder: str, name: str, value: Any) -> Any:
    """An option's value, with a path in it taken as relative to `folder`."""
    if name == "labels" and isinstance(value, list):
        return [_value_beside(folder, name, item) for item in value]
    if not isinstance(value, str) or name not in DECLARATIONS:
        return value
    if name == "labels":
        is_path = os.path.isfile(_beside(folder, value))
    elif name == "recipe":
        is_path = "\n" not in value
    elif name == "map":
        is_path = ".py:" in value
    else:
        is_path = DECLARATIONS[name].flag.is_path
    return _beside(folder, value) if is_path else value


def _job(settings: dict[str, Any], folder: str) -> Job:
    given = dict(settings)
    name, src, dst = (given.pop(key, None) for key in ("name", "src", "dst"))
    if isinstance(src, dict):
        src = [f"{split}={path}" for split, path in src.items()]
    elif not isinstance(src, list):
        src = [src]
    if not src or not all(isinstance(text, str) and text for text in [*src, dst]):
        raise DatasetError("needs `src` (a path, or a list of them) and `dst`.")
    options = Options.of({key: _value_beside(folder, key, value) for key, value in given.items()})
    writer_for(options.to).check_available(options)
    if options.map:
        if folder not in sys.path:
            sys.path.append(folder)
        user_function.load_function(options.map)
    return Job(
        str(name or redact(dst)), [_source_beside(folder, text) for text in src], locate(_beside(folder, dst)), options
    )


def run_job(job: Job, observer: Observer) -> Outcome:
    began = time.monotonic()
    try:
        report = pipeline.run(job.src, job.dst, job.options, observer)
    except Exception as error:  # whatever went wrong, the other jobs still run
        status = "different" if isinstance(error, VerificationError) else "failed"
        cause = redact(str(error) if isinstance(error, DatasetError) else f"{type(error).__name__}: {error}")
        return Outcome(job.name, redact(job.dst), status, time.monotonic() - began, error=cause)
    count = sum(split.count for split in report.splits.values())
    return Outcome(
        job.name, job.dst, "current" if report.up_to_date else "converted", report.seconds, count, len(report.skipped)
    )
