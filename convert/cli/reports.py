"""Each command's report, as text."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from convert.cli.printing import code, say, table
from convert.commands.snippets import with_readers
from convert.reports import ConvertReport, Problem, Skipped, VerifyReport
from readers.errors import DatasetError
from readers.schema import Field
from readers.storage.urls import redact
from readers.text import counted, format_size, listed

if TYPE_CHECKING:
    from convert.commands.inspect import Inspection
    from convert.commands.inspect.statistics import SplitStatistics, Statistics
    from convert.commands.jobs import Outcome
    from convert.commands.tune import Tuning

MOST_SHOWN = 10
_MOST_CLASSES = 12


def error(failure: Exception) -> None:
    if (report := getattr(failure, "report", None)) is not None:
        verification(report, err=True)
    known = isinstance(failure, DatasetError)
    unexpected = f"{type(failure).__name__}: {failure}. Run it again with --debug for a traceback."
    first, *others = getattr(failure, "lines", [str(failure) if known else unexpected])
    for line in (f"error: {first}", *others):
        say(redact(line), err=True)


def fields(by_split: dict[str, Sequence[Field]]) -> None:
    """Each field once, saying which splits have it if not all do."""
    splits_with: dict[tuple[str, str], list[str]] = {}
    for split, items in by_split.items():
        for item in items:
            description = item.describe()
            if item.classes:
                description += f", {counted(len(item.classes), 'class', 'classes')}: {listed(item.classes)}"
            splits_with.setdefault((item.name, description), []).append(split)
    rows = []
    for (name, description), splits in splits_with.items():
        where = "" if len(splits) == len(by_split) else f" (in {', '.join(splits)})"
        rows.append([name, description + where])
    table(rows)


def skipped(samples: Sequence[Skipped], listing: str = "") -> None:
    if samples:
        say(f"Skipped {counted(len(samples), 'bad sample')}{listing}:")
        table([[item.split, item.key or f"sample {item.index}", item.reason] for item in samples[:MOST_SHOWN]])


def conversion(report: ConvertReport) -> None:
    if report.up_to_date:
        state = "up to date and verified" if report.verified else "up to date"
        say(f"{report.destination} is {state}; nothing was written.")
    else:
        verb = "Wrote and verified" if report.verified else "Wrote"
        say(f"{verb} {report.destination} as {report.format} in {report.seconds:.1f} s.")
    rows = [
        [
            name,
            counted(split.count, "sample"),
            counted(split.shards, "shard"),
            format_size(split.size),
            split.fingerprint,
        ]
        for name, split in report.splits.items()
    ]
    is_dataset = report.format != "images"
    table(rows if is_dataset else [row[:2] for row in rows])
    say("Fields:")
    fields({name: split.fields for name, split in report.splits.items()})
    if report.dropped:
        say(f"--map dropped {counted(report.dropped, 'sample')}.")
    skipped(report.skipped, ", all listed in skipped.jsonl" if is_dataset else "")
    if is_dataset:
        say("Read it:")
        name, first = next(iter(report.splits.items()))
        code(with_readers(report.destination, name, first.fields))


def _place(problem: Problem) -> str:
    parts = [problem.file] if problem.file else []
    if problem.split is not None:
        parts.append(f"split {problem.split!r}")
    if problem.index is not None:
        last = problem.index + problem.count - 1
        parts.append(f"sample {last}" if problem.count == 1 else f"samples {problem.index} to {last}")
    parts += [
        f"{name} {value!r}" for name, value in (("key", problem.key), ("field", problem.field)) if value is not None
    ]
    return ", ".join(parts)


def verification(report: VerifyReport, err: bool = False) -> None:
    if report.ok:
        proof = "match their digests and equal the source" if report.compared else "match their digests"
        skipped = f" {counted(report.skipped, 'bad sample')} skipped at conversion." if report.skipped else ""
        say(f"OK: {counted(report.samples, 'sample')} in {counted(report.files, 'file')} {proof}.{skipped}")
        return
    for kind, count in report.counts.items():
        shown = [problem for problem in report.problems if problem.kind == kind][:MOST_SHOWN]
        for problem in shown:
            say(f"{kind}: {_place(problem)}: {problem.detail}", err=err)
        if count > len(shown):
            say(f"{kind}: and {count - len(shown):,} more; --json lists up to 1,000", err=err)
    say("FAILED: " + ", ".join(f"{count:,} {kind}" for kind, count in report.counts.items()), err=err)


def inspection(report: "Inspection") -> None:
    say(f"{report.path}: " + (f"a {report.format} dataset" if report.format else f"{report.kind} ({report.why})"))
    for note in report.notes:
        say(f"  {note}")
    for warning in report.warnings:
        say(f"warning: {warning}", err=True)
    say("Splits:")
    rows = []
    for name, split in report.splits.items():
        size = format_size(split.size) if report.format else f"about {format_size(split.size)}"
        stored = [counted(split.shards, "shard"), split.fingerprint or ""] if split.shards else []
        rows.append([name, counted(split.count, "sample"), size, *stored])
    table(rows)
    say("Fields:" if report.format else "Fields, judged from a few samples:")
    fields({name: split.fields for name, split in report.splits.items()})
    _balance(report)
    _examples(report)
    if report.attributes:
        say(f"Attributes: {listed(list(report.attributes), 10)}")
    if report.stats:
        _statistics(report.stats)
    for library, text in report.snippets.items():
        say(f"Read it with {library}:")
        code(text)
    if report.preview:
        say(f"Drew {report.preview}.")


def _examples(report: "Inspection") -> None:
    rows = [[name, own["key"], own.get("label", "")] for name, split in report.splits.items() for own in split.examples]
    if rows:
        say("Some samples:")
        table(rows[:MOST_SHOWN])
    if len(report.readings) > 1:
        say("Readings, for --reading:")
        table([[str(number), reading["summary"]] for number, reading in enumerate(report.readings, 1)])


def _balance(report: "Inspection") -> None:
    counts = {name: split.class_counts for name, split in report.splits.items() if split.class_counts}
    classes = list(dict.fromkeys(name for found in counts.values() for name in found))
    if not classes:
        return
    totals = {name: sum(found.get(name, 0) for found in counts.values()) for name in classes}
    if len(classes) > _MOST_CLASSES:
        ranked = sorted(classes, key=lambda name: -totals[name])
        classes = ranked[: _MOST_CLASSES // 2] + ranked[-_MOST_CLASSES // 2 :]
    say("Classes:" if len(classes) == len(totals) else f"The largest and smallest of {len(totals):,} classes:")
    table([["", *counts], *([name, *(f"{found.get(name, 0):,}" for found in counts.values())] for name in classes)])
    for name, split in report.splits.items():
        if split.unlabelled:
            say(f"  {name!r} has {counted(split.unlabelled, 'sample')} without a label or an image; see --stats")


def _split_statistics(split: "SplitStatistics") -> None:
    def numbers(values: Sequence[float], scale: float = 1) -> str:
        return "[" + ", ".join(f"{value / scale:.{6 if scale == 1 else 4}g}" for value in values) + "]"

    if split.mean and split.std:
        say(f"  mean {numbers(split.mean)}, std {numbers(split.std)}")
        if split.dtype == "uint8":
            say(f"  Normalize({numbers(split.mean, 255)}, {numbers(split.std, 255)})")
    if split.not_finite:
        say(f"  {counted(split.not_finite, 'value')} NaN or infinite, and left out of those")
    if split.distinct_sizes > 1:
        common = ", ".join(f"{size} ({count:,})" for size, count in split.common_sizes.items())
        say(f"  {split.distinct_sizes:,} sizes, from {split.smallest} to {split.largest}; most often {common}")
    elif split.smallest:
        say(f"  all are {split.smallest}")
    say(f"  {counted(split.duplicates, 'exact duplicate')}{_pairs(split.duplicate_examples)}")
    for field, mask in split.masks.items():
        ids = ", ".join(
            f"{own.id} ({counted(own.pixels, 'pixel')} in {counted(own.samples, 'sample')})" for own in mask.ids[:20]
        )
        more = ", and more" if mask.more or len(mask.ids) > 20 else ""
        say(f"  ids of {field!r}: {ids}{more}; {mask.blank:,} blank")
    if split.bad:
        say(f"  {counted(split.bad, 'bad sample')}, such as:")
        table([[item.key or f"sample {item.index}", item.reason] for item in split.bad_examples], indent="    ")


def _statistics(stats: "Statistics") -> None:
    for name, split in stats.splits.items():
        say(f"Statistics of {split.field!r} in {name!r}:")
        _split_statistics(split)
    for overlap in stats.shared:
        first, second = overlap.splits
        shared = f"{counted(overlap.count, 'sample')} of {second!r} also in {first!r}"
        say(f"LEAK: {shared}{_pairs(overlap.examples)}" if overlap.count else shared)


def _pairs(examples: Sequence[Sequence[str]]) -> str:
    return ", such as " + "; ".join(" = ".join(map(repr, pair)) for pair in examples[:2]) if examples else ""


def jobs(outcomes: Sequence["Outcome"]) -> None:
    def number(value: int | None) -> str:
        return "" if value is None else f"{value:,}"

    rows = [
        [item.name, item.status, number(item.samples), number(item.skipped), f"{item.seconds:.1f}"] for item in outcomes
    ]
    table([["job", "status", "samples", "skipped", "seconds"], *rows], indent="")
    for outcome in outcomes:
        if outcome.error:
            say(f"error: {outcome.name}: {outcome.error}", err=True)


def tuning(report: "Tuning") -> None:
    how = (
        "past the page cache"
        if report.bypassed_cache
        else "through the page cache, which this file system cannot bypass"
    )
    say(f"Random reads of {format_size(report.block_bytes)} from {report.split!r}, {how}:")
    head = ["depth"] + [f"{name} {unit}" for name in report.curves for unit in ("reads/s", "MiB/s", "ms")]
    rows = [
        [str(points[0].depth)]
        + [
            text
            for p in points
            for text in (f"{p.iops:,.0f}", f"{p.bytes_per_second / 2**20:,.0f}", f"{p.latency_ms:.2f}")
        ]
        for points in zip(*report.curves.values(), strict=True)
    ]
    table([head, *rows])
    cores = counted(report.physical_cores, "physical core")
    say(f"The knee is at depth {report.knee}. With {cores}, that suggests {counted(report.workers, 'worker')}.")
    advice = " `make kernels` builds the compiled ones, which are faster." if report.kernels == "numpy" else ""
    say(f"Kernels: {report.kernels}.{advice}")
    say("Shuffled samples a second, with checks on and no transform:")
    table([[f"{trial.samples_per_second:,.0f}", trial.name] for trial in report.trials])
    say(f"The limit is {report.limit}: {report.verdict}")
    say("The fastest:")
    code(report.code)
