"""Boxes in no tool's format: nested in a table's cells, or in a file of its own for each picture."""

from contextlib import suppress
from dataclasses import replace

from msgspec.structs import replace as edited

from convert.sources.build import Gathered
from convert.sources.guess import boxes, columns, fits
from convert.sources.guess.families import Joins, Pair, spread
from convert.sources.guess.fits import Fit
from convert.sources.guess.keys import is_picture
from convert.sources.guess.trail import Trail, Weight
from convert.sources.inventory import Inventory
from convert.sources.recipe import ColumnName, FieldSpec, Rule
from convert.sources.tables import cells, objects
from convert.sources.tables.table import Table, TableError
from convert.values import words
from convert.values.names import join, suffix
from readers.text import listed

_SAMPLED, _MOST_FOLDERS = 24, 8
_UNREAD = Rule(table="*", format="record", columns={})


def unnested(found: list[Fit], gathered: Gathered, trail: Trail) -> list[Fit]:
    """With a row for each box, where a table's cells list boxes."""
    spread = {at: own for at, fit in enumerate(found) if (own := _by_object(fit, gathered))}
    if not spread:
        return found
    text = f"the cells of {listed([fit.title for fit in spread.values()])} list boxes"
    # 1.0.0 kept them as text, in the tables that it could read.
    was_read = all(fit.rule.at is None and suffix(fit.path) != ".xml" for fit in spread.values())
    weight = Weight.WARN if was_read else Weight.OFFER
    if trail.affirms(not was_read, weight, text, "they are read as boxes", "they are kept as JSON text"):
        return [spread.get(at, fit) for at, fit in enumerate(found)]
    return found


def _by_object(fit: Fit, gathered: Gathered) -> Fit | None:
    if fit.format or fit.rule.on or not fit.rule.key or boxes.places(fit.columns, fit.named):
        return None
    for name in objects.listing_columns(fit.table):
        with suppress(TableError):
            own = fits.by_key(gathered, fit.path, edited(fit.rule, each=name), fit.split)
            if boxes.places(own.columns, True):
                return replace(own, topic=None)
    return None


def beside(inventory: Inventory, found: Joins, trail: Trail) -> tuple[Joins, dict[str, FieldSpec]]:
    """Of the files that go with the samples as text or as records, those that list boxes are read as such."""
    boxed, paths = _listing_boxes(inventory, found)
    reading = _asked(inventory, boxed, paths, trail) if boxed else None
    if reading is None:
        return [own for own in found if own[1] != _UNREAD], {}
    rule, specs = reading[0], {"boxes": reading[1]}
    if "box_labels" in rule.named:
        specs["box_labels"] = FieldSpec(kind="label")
    found = [(pair, rule if pair in boxed else own) for pair, own in found]
    return [own for own in found if own[1] != _UNREAD], specs


def _listing_boxes(inventory: Inventory, found: Joins) -> tuple[list[Pair], list[str]]:
    """Those that do, all alike, and some of their files. None does beside a tool's own files."""
    if any(rule.format not in (None, "record") for _, rule in found):
        return [], []
    plain = (pair for pair, rule in found if (rule.field == "text" or rule.format) and pair.shared > 1)
    boxed = [pair for pair in plain if _of_files(inventory, _some(pair), Trail())]
    paths = [path for pair in boxed[:_MOST_FOLDERS] for path in _some(pair)]
    return (boxed, paths) if boxed and _of_files(inventory, paths, Trail()) else ([], [])


def _asked(inventory: Inventory, boxed: list[Pair], paths: list[str], trail: Trail) -> tuple[Rule, FieldSpec] | None:
    # 1.0.0 kept a text file beside its picture as text.
    was_read = all(pair.partner.folder == pair.home.folder and suffix(pair.partner.path) == ".txt" for pair in boxed)
    text, weight = f"files such as {paths[0]!r} seem to list boxes", Weight.WARN if was_read else Weight.OFFER
    likely = trail.affirms(not was_read, weight, text, "they are read as boxes", "they are kept as text")
    return _of_files(inventory, paths, trail) if likely else None


def _some(pair: Pair) -> list[str]:
    return [join(pair.partner.folder, name) for name in spread(pair.partner.names, _SAMPLED)]


def as_record(inventory: Inventory, pair: Pair, paths: list[str]) -> Rule:
    """For files of JSON or XML that each describe one sample: its label, and its other members."""
    rule = _UNREAD
    with suppress(TableError):
        tables = [inventory.table(path, rule) for path in paths]
        shared = {name: own[0] for name, own in tables[0].columns.items() if all(name in t.columns for t in tables)}
        labels = [name for name, cell in shared.items() if _is_label(name, cell)][:1]
        if labels or pair.shared == len(pair.home.ids) > 1:
            # A number or a word may be blank, and a list may not.
            some = {name: own[0] for table in tables for name, own in table.columns.items() if own[0][:1] != "["}
            members = _members({name: cell for name, cell in (shared | some).items() if name not in labels})
            return edited(rule, columns=members | ({"label": labels[0]} if labels else {}))
    return rule


def _is_label(name: str, cell: str) -> bool:
    return words.is_label_column(name.rpartition(".")[2]) and cell[:1] not in ("", "[", "{")


def _members(record: dict[str, str]) -> dict[str, ColumnName | tuple[ColumnName, ...]]:
    """A nested record is kept whole."""
    return {columns.own_name(name): name for name, cell in record.items() if "." not in name and not is_picture(cell)}


def _of_files(inventory: Inventory, paths: list[str], trail: Trail) -> tuple[Rule, FieldSpec] | None:
    """The rule and the boxes' settings, if these files, each of one picture, have a line or a record for each box."""
    for rule in _dialects(inventory, paths):
        with suppress(TableError):
            pooled, named = (
                _pooled([inventory.table(path, edited(rule, many=True)) for path in paths]),
                bool(rule.format),
            )
            if pooled and (named or _are_plain(pooled)) and boxes.places(pooled, named):
                return _with_columns(rule, pooled, f"a file such as {paths[0]!r}", trail)
    return None


def _with_columns(rule: Rule, pooled: dict[str, list[str]], where: str, trail: Trail) -> tuple[Rule, FieldSpec]:
    box, spec = boxes.choose(pooled, bool(rule.format), where, trail)
    rest = {name: own for name, own in pooled.items() if name not in box}
    fields: dict[str, ColumnName | tuple[ColumnName, ...]] = {"boxes": box if box[1:] else box[0]}
    if label := columns.box_class(rest, bool(rule.format), where, trail):
        fields["box_labels"] = label
    fields |= {columns.own_name(name): name for name in rest if name != label and not is_picture(rest[name][0])}
    return edited(rule, columns=fields, many=True, missing="empty"), spec


def _dialects(inventory: Inventory, paths: list[str]) -> list[Rule]:
    if suffix(paths[0]) not in (".json", ".xml"):
        return [Rule(table="*", delimiter=mark, header=0) for mark in (",", " ")]
    record, names = Rule(table="*", format="record"), list[str]()
    for path in paths:
        with suppress(TableError):
            names += objects.listing_columns(inventory.table(path, record))
    return [*(edited(record, each=name) for name in dict.fromkeys(names)), Rule(table="*", format="json"), record]


def _pooled(tables: list[Table]) -> dict[str, list[str]]:
    names = dict.fromkeys(name for table in tables for name in table.columns)
    return {name: [cell for own in tables for cell in own.columns.get(name) or [""] * len(own)] for name in names}


def _are_plain(pooled: dict[str, list[str]]) -> bool:
    """Without headings, a box has a class beside it, and no negative number as a matrix or a pose has."""
    texts = [name for name, own in pooled.items() if not cells.parse(cells.present(own))]
    negative = any(cell.startswith("-") for own in pooled.values() for cell in own)
    return len(pooled) > 4 and len(texts) < 2 and not negative and all(map(all, pooled.values()))
