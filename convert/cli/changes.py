"""The reports of `diff` and `update`, as text."""

from convert.cli.printing import say, table
from convert.cli.reports import MOST_SHOWN, skipped
from convert.reports import Change, Changes, UpdateReport
from readers.text import counted


def _row(change: Change) -> list[str]:
    name = f"sample {change.index}" if change.key is None else change.key
    is_told = change.was is not None or change.now is not None
    return [change.kind, change.split, name, f"{change.was} -> {change.now}" if is_told else ""]


def _list(changes: Changes) -> None:
    rows = []
    for kind, count in changes.counts.items():
        rows += [_row(change) for change in changes.samples if change.kind == kind][:MOST_SHOWN]
        if count > MOST_SHOWN:
            rows.append([kind, "", f"and {count - MOST_SHOWN:,} more", ""])
    table(rows)
    for line in changes.classes + changes.schema:
        say(f"  {line}")


def _totals(changes: Changes) -> str:
    return ", ".join(f"{count:,} {kind}" for kind, count in changes.counts.items() if count) or "no sample differs"


def difference(changes: Changes) -> None:
    if changes.equal:
        say("Equal, but for the order of the samples." if changes.reordered else "Equal.")
    else:
        _list(changes)
        say(f"DIFFERENT: {_totals(changes)}.")


def update(report: UpdateReport) -> None:
    if report.up_to_date:
        say(f"{report.destination} is up to date.")
    else:
        _list(report.changes)
        totals, written, kept = _totals(report.changes), counted(report.written_shards, "shard"), report.kept_shards
        if report.dry_run:
            say(f"Would update {report.destination}: {totals}; {written} to write, {kept:,} kept.")
        else:
            say(f"Updated {report.destination} in {report.seconds:.1f} s: {totals}; {written} written, {kept:,} kept.")
        table([[name, counted(size, "sample")] for name, size in report.sizes.items()])
    skipped(report.skipped)
