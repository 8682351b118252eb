"""What `inspect` reports, and how it is gathered."""

from collections import Counter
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
from convert.sources.origin import Origin, SourceSpec, refuse_overlap
from convert.values.columns import Bad
from readers.errors import storage_error
from readers.schema import Field, label_field
from readers.storage.store import Store
from readers.storage.urls import locate


@dataclass
class SplitDescription:
    """`class_counts` go by class name, or by id where there are no names. `unlabelled` counts bad labels."""

    count: int
    size: int
    fields: tuple[Field, ...]
    class_counts: dict[str, int] | None
    unlabelled: int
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


def inspect(src: SourceSpec, options: Options, observer: Observer, *, stats: bool, preview: str | None) -> Inspection:
    refuse_overlap(src, locate(preview) if preview else None, options.scratch)
    try:
        with scratch_space(options.scratch) as scratch:
            origin = Origin(src, options, scratch)
            source = origin.source
            plans = make_plan(source, options)
            splits = {plan.preparation.split: _describe(plan) for plan in plans}
            report = Inspection(
                origin.name, source.kind, source.why, None, splits, source.notes, source.warnings, source.attributes
            )
            if (
                source.dataset_root
                and not options.given().keys() - {"scratch"}
                and not source.dataset_root.startswith(scratch)
            ):
                _add_stored(report, Store(source.dataset_root))
            else:
                report.snippets = snippets.for_source(
                    list(src), options, plans[0].preparation.split, plans[0].preparation.fields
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
    except OSError as error:
        raise storage_error(str(error.filename or "scratch space"), error) from None
    return report


def _describe(plan: SplitPlan) -> SplitDescription:
    item = label_field(plan.samples.fields) if plan.preparation.options.map is None else None
    column = plan.samples.labels()
    if item is None or column is None:
        return SplitDescription(len(plan.samples), plan.size, plan.preparation.fields, None, 0)
    ids: Counter[int] = Counter(dict.fromkeys(range(len(item.classes or ())), 0))
    for first in range(0, len(column), 4096):
        values = column.read(np.arange(first, min(first + 4096, len(column))))
        ids.update(
            values.tolist() if isinstance(values, np.ndarray) else (int(v) for v in values if not isinstance(v, Bad))
        )
    counts: Counter[str] = Counter()
    for number in sorted(ids):
        counts[snippets.class_name(item, number)] += ids[number]
    return SplitDescription(len(column), plan.size, plan.preparation.fields, dict(counts), len(column) - ids.total())


def _add_stored(report: Inspection, store: Store) -> None:
    """For a converted dataset, the manifest is exact."""
    report.format = store.manifest.format
    for name, split in summarise(store.manifest).items():
        facts = {"size": split.size, "fields": split.fields, "shards": split.shards, "fingerprint": split.fingerprint}
        report.splits[name] = replace(report.splits[name], **facts)  # type: ignore[arg-type]
    report.snippets = snippets.for_dataset(store)
