"""The reports of `diff` and `update`, as text."""

from convert.cli.printing import say, table
from convert.reports import Change, Changes, UpdateReport
from readers.text import counted

_MOST_SHOWN = 10


def _row(change: Change) -> list[str]:
    name = f"sample {change.index}" if change.key is None else change.key
    is_told = change.was is not None or change.now is not None
    return [change.kind, change.split, name, f"{change.was} -> {change.now}" if is_told else ""]


def _list(changes: Changes) -> None:
    rows = []
    for kind, count in changes.counts.items():
        rows += [_row(change) for change in changes.samples if change.kind == kind][:_MOST_SHOWN]
        if count > _MOST_SHOWN:
            rows.append([kind, "", f"and {count - _MOST_SHOWN:,} more", ""])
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
        shards = f"{counted(report.written_shards, 'shard')} to write, {report.kept_shards:,} kept"
        if report.dry_run:
            say(f"Would update {report.destination}: {_totals(report.changes)}; {shards}.")
        else:
            shards = shards.replace("to write", "written")
            say(f"Updated {report.destination} in {report.seconds:.1f} s: {_totals(report.changes)}; {shards}.")
        table([[name, counted(size, "sample")] for name, size in report.sizes.items()])
    if report.skipped:
        say(f"Skipped {counted(len(report.skipped), 'bad sample')}:")
        table([[item.split, item.key or f"sample {item.index}", item.reason] for item in report.skipped[:_MOST_SHOWN]])
