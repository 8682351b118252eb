"""Tables whose rows name no file, but a folder, such as a patient's, the number in a file's name, or an id."""

from collections.abc import Iterator
from contextlib import suppress

from msgspec.structs import replace as edited

from convert.sources.build import Gathered
from convert.sources.build.joins import as_id
from convert.sources.build.table_joins import members_by
from convert.sources.guess import classes, dialects, splits
from convert.sources.guess.fits import Fit, reach, scope_of
from convert.sources.guess.trail import Trail
from convert.sources.tables.matching import Matcher
from convert.sources.tables.table import TableError
from convert.values import words
from convert.values.names import stem


def fits(gathered: Gathered, path: str, split: str | None) -> Iterator[Fit]:
    if split and "split" not in gathered.values:
        yield from _folder_lists(gathered, path, split)
    yield from _keyed_tables(gathered, path, split)


def _keyed_tables(gathered: Gathered, path: str, split: str | None) -> Iterator[Fit]:
    inventory, scope = gathered.ledger.inventory, scope_of(gathered, split)
    for on in _ways(gathered):
        members = members_by(on, gathered.samples, gathered.samples.values, scope)
        if len(members) < 2 or (on == "@number" and any(own[1:] for own in members.values())):
            continue
        for rule in dialects.keyed(inventory, path, Matcher([f"{name}." for name in members], ids=True), Trail()):
            table = inventory.table(path, rule)
            rows = _rows(table.column(rule.key or ""), members)
            rule = edited(rule, on=on, extra="error" if on == "@number" else "ignore")
            fit = Fit(path, rule, table, None if scope is None else split, rows)
            if rows and 2 * len(rows) > reach(gathered, fit) and _is_about(on, fit):
                yield fit


def _folder_lists(gathered: Gathered, path: str, split: str) -> Iterator[Fit]:
    """A split that is a list of folders, such as those of patients or clips."""
    inventory, members = gathered.ledger.inventory, members_by("@folder", gathered.samples, {}, None)
    for rule in dialects.keyed(inventory, path, Matcher([f"{name}." for name in members], ids=True), Trail()):
        table = inventory.table(path, rule)
        keys = table.column(rule.key or "")
        if len(table.columns) == 1 and all(as_id(key) in members for key in keys):
            yield Fit(path, edited(rule, on="@folder"), table, split, _rows(keys, members))


def _has_a_row_for_each(fit: Fit) -> bool:
    return bool(fit.named and fit.rule.key) and not fit.format and not fit.repeated


def linked(found: list[Fit], paths: list[str], gathered: Gathered) -> list[Fit]:
    """The tables among `paths` whose rows go by an id that another table gives each file."""
    for fit in filter(_has_a_row_for_each, found):
        for name, cells in fit.columns.items():
            members = {as_id(cell): [sample] for cell, sample in zip(cells, fit.rows, strict=True)}
            if words.of(name)[-1:] == ["id"] and len(members) == len(cells) > 1:
                others = (_by_id(gathered, path, name, members) for path in paths)
                if own := [other for other in others if other and 2 * len(other.rows) > len(members)]:
                    return own
    return []


def _by_id(gathered: Gathered, path: str, name: str, members: dict[str, list[int]]) -> Fit | None:
    inventory = gathered.ledger.inventory
    with suppress(TableError):
        for rule in dialects.keyed(inventory, path, Matcher([f"{own}." for own in members], ids=True), Trail()):
            said = words.of(str(rule.key))
            if rule.key == name or (said[-1:] == ["id"] and words.is_image(str(rule.key))):
                table = inventory.table(path, rule)
                split = None if "split" in gathered.values else splits.in_name(stem(path))
                return Fit(path, edited(rule, on=name), table, split, _rows(table.column(rule.key or ""), members))
    return None


def _rows(keys: list[str], members: dict[str, list[int]]) -> dict[int, list[int]]:
    rows: dict[int, list[int]] = {}
    for row, cell in enumerate(keys):
        for sample in members.get(as_id(cell), ()):
            rows.setdefault(sample, []).append(row)
    return dict(sorted(rows.items()))


def _ways(gathered: Gathered) -> list[str]:
    """What a key could be. Folders that are named like classes are taken for those."""
    values = gathered.samples.values
    ways = ["group"] if "group" in values else []
    if "label" not in values:
        return [*ways, "@folder", "@number"]
    return [*ways, "label"] if classes.are_ids(sorted(filter(None, values["label"].present()))) else ways


def _is_about(on: str, fit: Fit) -> bool:
    """Unlike a table that describes classes, or a log whose steps are numbered as the files are."""
    key, is_named = str(fit.rule.key), words.is_table(fit.path)
    if on == "group":
        return True
    if words.is_label_column(key):
        return False
    if on == "@number":
        return bool(fit.columns) and (is_named or words.has(key, words.FILE_COLUMNS | words.ID_COLUMNS))
    repeating = [name for name in fit.columns if len(set(fit.table.columns[name])) < len(fit.table)]
    about_subjects = words.has(key, words.SUBJECTS | words.PEOPLE) or words.has(stem(fit.path), words.TABLES)
    return any(map(words.is_label_column, repeating)) or (about_subjects and bool(repeating))
