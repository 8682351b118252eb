"""What `inspect` reports, and how it is gathered."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from convert.commands import snippets
from convert.commands.inspect.statistics import Statistics, gather_statistics
from convert.options import Options
from convert.progress import Observer
from convert.publish.scratch import scratch_space
from convert.reports import summarise
from convert.shards.plan import SplitPlan, make_plan
from convert.sources.doubt import DoubtError
from convert.sources.origin import Origin
from convert.sources.spec import SourceSpec, refuse_overlap
from convert.values.columns import Bad, in_batches, without_bad
from readers.errors import DatasetError, StorageError, storage_error
from readers.schema import Field, label_field
from readers.storage.store import Store
from readers.storage.urls import locate
from readers.text import counted

_EXAMPLES = 3


@dataclass
class SplitDescription:
    """`class_counts` go by class name, or by id where there are no names. `unlabelled` counts bad labels."""

    count: int
    size: int
    fields: tuple[Field, ...]
    class_counts: dict[str, int] | None
    unlabelled: int
    examples: list[dict[str, str]]
    shards: int | None = None
    fingerprint: str | None = None


@dataclass
class Inspection:
    """`format` is set for a converted dataset. A source's fields and sizes are judged from a few of its samples."""

    path: str
    kind: str
    why: str
    format: str | None
    splits: dict[str, SplitDescription]
    notes: list[str]
    warnings: list[str]
    attributes: dict[str, Any]
    snippets: dict[str, str] = field(default_factory=dict)
    stats: Statistics | None = None
    preview: str | None = None
    readings: list[dict[str, str]] = field(default_factory=list)


class UnreadError(DoubtError):
    """The source cannot be converted as it is. It has these `readings`, and `draft` is the best recipe to edit."""

    def __init__(self, error: DatasetError, readings: list[dict[str, str]]) -> None:
        doubt = error if isinstance(error, DoubtError) else DoubtError(str(error))
        super().__init__(*doubt.lines, draft=readings[0]["recipe"] if readings else doubt.draft)
        self.readings = readings


def _offered(origin: Origin) -> list[dict[str, str]]:
    return [{"summary": reading.summary, "recipe": reading.text} for reading in origin.readings()]


@contextmanager
def _opened(src: SourceSpec, options: Options) -> Iterator[tuple[Origin, str]]:
    """A join that failed is something to be shown, not a reason to stop."""
    try:
        with scratch_space(options.scratch) as scratch:
            origin = Origin(src, options, scratch, looking=True)
            try:
                yield origin, scratch
            except StorageError:
                raise
            except DatasetError as error:
                readings = []
                with suppress(DatasetError):
                    readings = _offered(origin)
                raise UnreadError(error, readings) from error
    except OSError as error:
        raise storage_error(str(error.filename or "scratch space"), error) from None


def _stored(origin: Origin, scratch: str) -> Store | None:
    """The converted dataset that was named, if no flag changes it."""
    root = origin.source.dataset_root
    plain = not origin.options.given().keys() - {"scratch", "strict", "catalogue"}
    return Store(root) if root and plain and not root.startswith(scratch) else None


def recipe_of(src: SourceSpec, options: Options, observer: Observer) -> str:
    """The recipe that a source would be read by, or that a dataset was."""
    with _opened(src, options) as (origin, scratch):
        if not (store := _stored(origin, scratch)):
            for warning in origin.source.warnings:
                observer.warn(warning)
            return origin.reading.text
    if "recipe" not in store.manifest.source:
        raise DatasetError(f"{store.root}: was written by dsferry 1.0.0, which stored no recipe. Inspect its source.")
    return str(store.manifest.source["recipe"])


def inspect(src: SourceSpec, options: Options, observer: Observer, *, stats: bool, preview: str | None) -> Inspection:
    refuse_overlap(src, locate(preview) if preview else None, options.scratch)
    with _opened(src, options) as (origin, scratch):
        source = origin.source
        plans = make_plan(source, options)
        splits = {plan.preparation.split: _describe(plan) for plan in plans}
        report = Inspection(
            origin.name, source.kind, source.why, None, splits, source.notes, source.warnings, source.attributes
        )
        if store := _stored(origin, scratch):
            report = _with_stored(report, store)
        else:
            first = plans[0].preparation
            report.snippets, report.readings = (
                snippets.for_source(list(src), options, first.split, first.fields),
                _offered(origin),
            )
        lenient = [
            replace(p, preparation=replace(p.preparation, options=replace(options, on_error="skip"))) for p in plans
        ]
        if stats:
            report.stats = gather_statistics(lenient, observer)
        if preview:
            from convert.commands.inspect.preview import draw_sheet

            draw_sheet(lenient, preview)
            report.preview = preview
    return report


def _examples(plan: SplitPlan) -> list[dict[str, str]]:
    """The keys, and the labels or boxes, of a few samples from all over the split."""
    samples, target = plan.samples, _target(plan.samples.fields)
    keys, targets = samples.column("key"), samples.column(target.name) if target else None
    columns = [column for column in (keys, targets) if column is not None]
    if not columns or any(column.sequential for column in columns) or plan.preparation.options.map is not None:
        return []
    examples = []
    for row in np.unique(np.linspace(0, len(samples) - 1, _EXAMPLES).astype(np.int64)).reshape(-1, 1):
        key = keys.read(row)[0] if keys else None
        examples.append({"key": key if isinstance(key, str) else f"sample {row[0]}"})
        if target and targets and not isinstance(value := targets.read(row)[0], Bad):
            examples[-1]["label"] = _shown(target, value)
    return examples


def _target(fields: tuple[Field, ...]) -> Field | None:
    return label_field(fields) or next((item for item in fields if item.has_role("boxes")), None)


def _shown(target: Field, value: Any) -> str:
    return counted(len(value), "box", "boxes") if target.has_role("boxes") else snippets.class_name(target, int(value))


def _describe(plan: SplitPlan) -> SplitDescription:
    item = label_field(plan.samples.fields) if plan.preparation.options.map is None else None
    column = plan.samples.labels()
    if item is None or column is None:
        return SplitDescription(len(plan.samples), plan.size, plan.preparation.fields, None, 0, _examples(plan))
    ids: Counter[int] = Counter(dict.fromkeys(range(len(item.classes or ())), 0))
    for values in in_batches(column):
        ids.update(np.asarray(without_bad(values), np.int64).tolist())
    counts: Counter[str] = Counter()
    for number in sorted(ids):
        counts[snippets.class_name(item, number)] += ids[number]
    return SplitDescription(
        len(column), plan.size, plan.preparation.fields, dict(counts), len(column) - ids.total(), _examples(plan)
    )


def _with_stored(report: Inspection, store: Store) -> Inspection:
    """For a converted dataset, the manifest is exact."""
    splits = {
        name: replace(
            report.splits[name], size=own.size, fields=own.fields, shards=own.shards, fingerprint=own.fingerprint
        )
        for name, own in summarise(store.manifest).items()
    }
    return replace(report, format=store.manifest.format, splits=splits, snippets=snippets.for_dataset(store))
