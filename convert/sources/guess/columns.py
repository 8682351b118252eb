"""What a table's columns are for: the label, or fields of their own."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from convert.sources.guess import tags
from convert.sources.guess.trail import Trail, Weight
from convert.sources.recipe import FieldSpec, Kind
from convert.sources.tables import cells
from convert.values import words
from convert.values.labels import integer_ids
from readers.errors import DatasetError
from readers.text import listed

Columns = Mapping[str, list[str]]
_FILE = re.compile(r"(?i)\.(png|jpe?g|tiff?|bmp|npy|nii|nii\.gz|dcm)$")
# So many different numbers, none repeated, are serial numbers.
_LEAST_SERIAL = 8
_MOST_OFFERED = 3


@dataclass(frozen=True)
class Pool:
    """The columns of all tables, by heading. `named` means that there are headers, and `where` names the tables.

    Without `guessing`, only a column that is named like a label is one. `echoes` only repeat the class folders.
    `disputing` contradict them. `tables` has the headings of each table, and `targets` are to be predicted.
    """

    columns: Columns
    named: bool
    where: str
    guessing: bool = True
    echoes: Collection[str] = ()
    tables: Sequence[Collection[str]] = ()
    disputing: Collection[str] = ()
    targets: Collection[str] = ()

    def without(self, names: Collection[str | None]) -> "Pool":
        return replace(self, columns={name: own for name, own in self.columns.items() if name not in names})


@dataclass(frozen=True)
class Uses:
    """Each field's column, or its several columns. `lists` have an entry for each of a sample's rows."""

    fields: dict[str, tuple[str, ...]]
    specs: dict[str, FieldSpec] = field(default_factory=dict)
    lists: Collection[str] = ()
    files: Collection[str] = ()


def uses(pool: Pool, wanted: str | None, trail: Trail) -> Uses:
    """`wanted` is the label's column as a flag names it, or "none"."""
    chosen = label_column(pool, wanted, trail)
    if chosen and not wanted and not _is_class(chosen, pool, trail):
        chosen, wanted = None, "none"
    rest = pool.without([chosen]).columns
    fields, specs = _groups(pool, rest, bool(chosen or wanted)), dict[str, FieldSpec]()
    together, labelled = set().union(*fields.values()), bool(chosen) or "label" in fields
    for column in (column for column in rest if column not in together):
        name = _field_name(column, rest, pool.named, labelled)
        fields[name] = (column,)
        if kind := _stated_kind(name, column, rest[column]):
            specs[name] = FieldSpec(kind=kind)
    if chosen:
        trail.because(f"the column {chosen!r} is the label")
        fields["label"] = (chosen,)
        if spec := _label_spec(chosen, pool.columns, trail):
            specs["label"] = spec
    return Uses(fields, specs)


def _groups(pool: Pool, rest: Columns, has_label: bool) -> dict[str, tuple[str, ...]]:
    """The fields that take several columns."""
    if not has_label and (flags := _flags(pool)):
        return {"label": flags}
    is_box = not pool.named and len(rest) == 4 and all(integer_ids(set(own)) for own in rest.values())
    return {"box": tuple(rest)} if is_box else {}


def _is_class(name: str, pool: Pool, trail: Trail) -> bool:
    """Doubts of the column that seems to be the label."""
    values = pool.columns[name]
    if name in pool.disputing:
        text = f"{name!r} of {pool.where} and the folders disagree on some samples' class"
        likely = not words.has(name, words.PREDICTIONS)
        return trail.affirms(likely, Weight.WARN, text, "the table gives the labels", "the folders are the classes")
    distinct = cells.present(values)
    if len(distinct) > 0.75 * len(values) and len(values) >= _LEAST_SERIAL and not cells.parse(distinct):
        text = f"nearly every row of {pool.where} has another value of {name!r}"
        return not trail.choose(Weight.WARN, text, "each is a class", "they are text")
    return True


def box_class(columns: Columns, named: bool, where: str, trail: Trail) -> str | None:
    """Of the columns beside a box, the one with its class. Without headings, words come before numbers."""
    if named:
        return label_column(Pool(columns, named, where), None, trail)
    varied = [name for name, own in columns.items() if _holds_classes(cells.present(own))]
    worded = [name for name in varied if integer_ids(cells.present(columns[name])) is None]
    found = worded or sorted(varied, key=lambda name: -len(set(columns[name])))
    if len(found) < 2:
        return next(iter(found), None)
    text = f"any of {listed(found)} in {where} could be the class of a box"
    return found[trail.choose(Weight.WARN, text, *(f"it is {name!r}" for name in found))]


def _flags(pool: Pool) -> tuple[str, ...]:
    """The columns that together are the label. A field takes its columns from one table."""
    found = _multi_hot(pool.columns) if pool.guessing and not _has_score(pool.columns) else ()
    if pool.targets and set(found).isdisjoint(pool.targets):
        return ()
    together = all(set(found) <= set(own) or set(found).isdisjoint(own) for own in pool.tables)
    return found if together else ()


def _has_score(columns: Columns) -> bool:
    """Whether a column is called the label, and holds measurements."""
    named = (own for name, own in columns.items() if name.lower() in words.LABELS)
    return any(cells.is_measured(cells.present(own) or {"0"}) for own in named)


def _field_name(column: str, rest: Columns, named: bool, labelled: bool) -> str:
    if not named and len(rest) == 1 and cells.parse(cells.present(rest[column])) is None:
        return "text"
    if column == "label" and not labelled and not _FILE.search(rest[column][0]):
        return column
    return own_name(column)


def own_name(column: str) -> str:
    """Clear of the fields that samples have anyway."""
    return f"table_{column}" if column in ("image", "mask", "key", "label", "split") else column


def _stated_kind(name: str, column: str, values: list[str]) -> Kind | None:
    """Where the recipe must say so, or the field would be read as something else."""
    if not (words.is_prose(column) or words.has(column, words.OUTLINES) or name == "label"):
        return None
    present = cells.present(values)
    parsed = cells.parse(present)
    if name == "label":
        return "array" if parsed else "text"
    return "text" if (parsed and words.is_prose(column)) or (not parsed and cells.odd_number(present)) else None


def label_column(pool: Pool, wanted: str | None, trail: Trail) -> str | None:
    if wanted is not None:
        return _wanted(pool, wanted)
    named = _named_as_labels(pool.columns) if pool.named else []
    named = [name for name in named if name in pool.targets] or named
    if len(named) == 1:
        return named[0]
    if _multi_hot({name: pool.columns[name] for name in named}):
        return None
    likely = named or [name for name in pool.columns if _could_be_classes(name, pool)]
    if not pool.guessing:
        return _instead_of_folders(pool, likely, trail)
    return _among(pool, named or _plausible(pool, likely), likely, trail)


def _among(pool: Pool, found: list[str], likely: list[str], trail: Trail) -> str | None:
    """`found` are the columns that could well be the label, and `likely` those that could at all."""
    if len(found) > 1:
        found = [name for name in found if name in pool.targets] or found
    if len(found) > 1:
        text = f"any of {listed(found)} in {pool.where} could be the label; --label-column names one"
        return [*found, None][trail.choose(Weight.ASK, text, *_answers(found), "there is no label")]
    return found[0] if found else _offered(pool, likely, trail)


def _offered(pool: Pool, likely: list[str], trail: Trail) -> str | None:
    """Columns that 1.0.0 kept as fields, though they may be classes."""
    if _flags(pool) and not likely:
        return None
    repeating = [name for name, own in pool.columns.items() if _repeats_classes(name, own)]
    wanted = [name for name in repeating if name in pool.targets or tags.are_listed(name, set(pool.columns[name]))]
    offered = list(dict.fromkeys(wanted + likely + repeating))[:_MOST_OFFERED]
    if not offered:
        return None
    text, weight = f"{listed(offered)} could be the label", Weight.WARN if len(wanted) == 1 else Weight.OFFER
    return [None, *offered][trail.choose(weight, text, "there is no label", *_answers(offered))]


def _repeats_classes(name: str, values: list[str]) -> bool:
    distinct = cells.present(values)
    if tags.are_listed(name, distinct):
        return True
    return 1 < len(distinct) <= 0.75 * len(values) and _holds_classes(distinct) and not words.is_prose(name)


def _wanted(pool: Pool, wanted: str) -> str | None:
    if wanted in pool.columns:
        return wanted
    if wanted == "none":
        return None
    for name in pool.columns:
        if name.lower() == wanted.lower():
            return name
    known = listed(list(pool.columns), 20)
    raise DatasetError(f"{pool.where}: --label-column names {wanted!r}, but the columns are {known}.")


def _instead_of_folders(pool: Pool, likely: list[str], trail: Trail) -> str | None:
    others = [name for name in likely if name not in pool.echoes]
    if not others:
        return None
    # A table that bears the folders out leaves little doubt of them.
    doubtful = not pool.echoes and any(_tells_classes(name, pool.columns[name]) for name in others)
    text = f"the folders give the labels, though {listed(others)} of {pool.where} could; --label-column names a column"
    answer = trail.choose(
        Weight.WARN if doubtful else Weight.OFFER, text, "the folders are the classes", *_answers(others)
    )
    return [None, *others][answer]


def _plausible(pool: Pool, likely: list[str]) -> list[str]:
    if _has_score(pool.columns) or (len(likely) > 1 and sum(map(_is_finding, pool.columns.values())) > len(likely)):
        return []
    if len(pool.columns) == 1 or any(_tells_classes(name, pool.columns[name]) for name in likely):
        return likely
    return []


def _is_finding(values: list[str]) -> bool:
    """Present, absent, or with -1 uncertain."""
    return {cell.removesuffix(".0") for cell in cells.present(values)} <= {"-1", "0", "1"}


def _answers(names: list[str]) -> list[str]:
    return [f"the label is {name!r}" for name in names]


def _named_as_labels(columns: Columns) -> list[str]:
    found = [name for name in columns if words.is_label_column(name) and _holds_classes(cells.present(columns[name]))]
    found = [name for name in found if name.lower() == "label"] or found
    if len(found) < 2:
        return found
    # An id beside its name.
    if len(found) == 2 and (ids := [name for name in found if _names_for(name, columns)]):
        return ids[:1]
    return _unqualified(found, columns)


def _unqualified(found: list[str], columns: Columns) -> list[str]:
    # `dx_type` only says something about `dx`.
    shortest = min(found, key=len)
    qualified = all(name.lower().startswith(shortest.lower()) for name in found)
    return [shortest] if qualified and not _multi_hot({name: columns[name] for name in found}) else found


def _holds_classes(values: set[str]) -> bool:
    if not values or any(value[0] in "[{" or _FILE.search(value) for value in values):
        return False
    return not cells.is_measured(values)


def _tells_classes(name: str, values: list[str]) -> bool:
    """Beside other columns, a patient's sex or a tool's version is a circumstance."""
    return not words.has(name, words.CIRCUMSTANCES) and (len(set(values)) > 1 or len(values) < 3)


def _could_be_classes(name: str, pool: Pool) -> bool:
    values, count, alone = cells.present(pool.columns[name]), len(pool.columns[name]), len(pool.columns) == 1
    if (
        words.is_prose(name)
        or words.has(name, words.PARTITIONS | words.OUTLINES | {"version"})
        or not _holds_classes(values)
    ):
        return False
    if integer_ids(values) is not None:
        is_serial = pool.named and len(values) == count >= _LEAST_SERIAL
        return alone and not words.has(name, words.QUANTITIES) and not is_serial
    if cells.parse(values) or (pool.named and "id" in words.of(name)):
        return False
    if all(len(value.split()) <= 3 for value in values):
        return len(values) < count or len(values) <= 20
    return alone and len(values) < count


def _names_for(name: str, columns: Columns) -> tuple[str, ...] | None:
    """Class names for labels that run from 0, where a column such as `class_name` gives each exactly one."""
    ids = integer_ids(set(columns[name]))
    if not ids:
        return None
    for other, own in columns.items():
        if len(own) == len(columns[name]) and words.is_label(other) and integer_ids(cells.present(own)) is None:
            pairs = sorted({(ids[number], text) for number, text in zip(columns[name], own, strict=True)})
            if [number for number, _ in pairs] == list(range(len(pairs))):
                return tuple(text for _, text in pairs)
    return None


def _multi_hot(columns: Columns) -> tuple[str, ...]:
    """The columns of 0 and 1, if there are several."""
    found, seen = [], set[int]()
    for name, own in columns.items():
        values = set((integer_ids(cells.present(own)) or {}).values())
        if values and values <= {0, 1} and not words.has(name, words.PARTITIONS):
            found.append(name)
            seen |= values
    return tuple(found) if len(found) > 1 and len(seen) > 1 else ()


def _label_spec(name: str, columns: Columns, trail: Trail) -> FieldSpec | None:
    if names := _names_for(name, columns):
        return FieldSpec(classes=names)
    mark = tags.separator(name, cells.present(columns[name]), trail)
    return FieldSpec(separator=mark) if mark else None
