"""What a table's columns are for: the label, boxes, or fields of their own."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from convert.sources.guess.trail import Trail, Weight
from convert.sources.pins import Pins
from convert.sources.recipe import FieldSpec
from convert.sources.tables import cells
from convert.values import words
from convert.values.labels import integer_ids
from readers.errors import DatasetError
from readers.text import listed

Columns = Mapping[str, list[str]]
_OWN_NAMES = ("image", "mask", "key", "label", "split")
_FILE = re.compile(r"(?i)\.(png|jpe?g|tiff?|bmp|npy|nii|nii\.gz|dcm)$")
_MOST_SERIAL = 8


@dataclass(frozen=True)
class Uses:
    """Each field's column, or its several columns."""

    fields: dict[str, tuple[str, ...]]
    specs: dict[str, FieldSpec] = field(default_factory=dict)


def uses(columns: Columns, named: bool, guessing: bool, where: str, pins: Pins, trail: Trail) -> Uses:
    """`named` means that there is a header. Without `guessing`, only a column that is named like a label is one."""
    wanted = "none" if pins.label_regex else pins.label_column
    chosen = (
        None
        if wanted == "none" and "none" not in columns
        else label_column(columns, wanted, named, guessing, where, trail)
    )
    rest = {name: own for name, own in columns.items() if name != chosen}
    together = _multi_hot(rest) if guessing and not (chosen or wanted) and not any(map(_is_score, rest.items())) else []
    fields = {"label": tuple(together)} if together else {}
    if not named and len(rest) == 4 and not together and all(integer_ids(own) for own in rest.values()):
        fields, together = {"box": tuple(rest)}, list(rest)
    specs = {}
    for name in (name for name in rest if name not in together):
        own = _field_name(name, rest, named, bool(chosen or "label" in fields))
        fields[own] = (name,)
        if kind := _stated_kind(own, name, rest[name]):
            specs[own] = FieldSpec(kind=kind)  # type: ignore[arg-type]
    if chosen:
        trail.because(f"the column {chosen!r} is the label")
        fields["label"] = (chosen,)
        specs |= _label_spec(chosen, columns, trail)
    return Uses(fields, specs)


def _is_score(column: tuple[str, list[str]]) -> bool:
    """A column that is called the label, and holds measurements."""
    return column[0].lower() in words.LABELS and cells.is_measured(cells.present(column[1]) or {"0"})


def _field_name(name: str, rest: Columns, named: bool, labelled: bool) -> str:
    if not named and len(rest) == 1 and cells.parse(cells.present(rest[name])) is None:
        return "text"
    return (
        f"table_{name}"
        if name in _OWN_NAMES
        and (name not in ("label", "split") or (name == "label" and (labelled or _FILE.search(rest[name][0]))))
        else name
    )


def _stated_kind(name: str, column: str, values: list[str]) -> str | None:
    """Where the recipe must say so, or the field would be read as something else."""
    parsed = cells.parse(cells.present(values))
    if words.is_prose(column) and (parsed or cells.odd_number(cells.present(values))):
        return "text"
    return None if name != "label" else "array" if parsed else "text"


def label_column(
    columns: Columns, wanted: str | None, named: bool, guessing: bool, where: str, trail: Trail
) -> str | None:
    if wanted is not None:
        found = [name for name in columns if name == wanted] or [n for n in columns if n.lower() == wanted.lower()]
        if not found:
            raise DatasetError(
                f"{where}: --label-column names {wanted!r}, but the columns are {listed(list(columns), 20)}."
            )
        return found[0]
    found = _named_as_labels(columns) if named else []
    if len(found) > 1 and _multi_hot({name: columns[name] for name in found}):
        return None
    if len(found) > 1 and not guessing:
        text = f"the folders give the labels, though {listed(found)} of {where} could"
        return [None, *found][trail.choose(Weight.OFFER, text, "the folders are the classes", *_answers(found))]
    likely = [name for name in columns if _could_be_classes(name, columns, named)]
    if not found and likely and not guessing:
        text = f"the folders give the labels, though {listed(likely)} of {where} could; --label-column names a column"
        return [None, *likely][trail.choose(Weight.WARN, text, "the folders are the classes", *_answers(likely))]
    if not found and not any(map(_is_score, columns.items())):
        found = (
            [name for name in likely if len(columns) == 1 or _tells_classes(name, columns[name])]
            if len(likely) == 1
            else likely
        )
    if len(found) > 1:
        text = f"any of {listed(found)} in {where} could be the label; --label-column names one"
        return [*found, None][trail.choose(Weight.ASK, text, *_answers(found), "there is no label")]
    return _lone(found, likely, trail)


def _lone(found: list[str], likely: list[str], trail: Trail) -> str | None:
    if found or not likely:
        return found[0] if found else None
    return [None, *likely][
        trail.choose(Weight.OFFER, f"{listed(likely)} could be the label", "there is no label", *_answers(likely))
    ]


def _answers(names: list[str]) -> list[str]:
    return [f"the label is {name!r}" for name in names]


def _named_as_labels(columns: Columns) -> list[str]:
    found = [
        name for name, own in columns.items() if words.is_label_column(name) and _holds_classes(cells.present(own))
    ]
    found = [name for name in found if name.lower() == "label"] or found
    # `dx_type` only says something about `dx`.
    found = [
        name
        for name in found
        if all(other.lower().startswith(name.lower()) for other in found) and not _names_for(found[-1], columns)
    ] or found
    # An id beside its name.
    return next(([name] for name in found if len(found) == 2 and _names_for(name, columns)), found)


def _holds_classes(values: set[str]) -> bool:
    return (
        bool(values)
        and not any(value[0] in "[{" or _FILE.search(value) for value in values)
        and not cells.is_measured(values)
    )


def _tells_classes(name: str, values: list[str]) -> bool:
    """Beside other columns, a patient's sex or a tool's version is a circumstance."""
    return not words.has(name, words.CIRCUMSTANCES) and (len(set(values)) > 1 or len(values) < 3)


def _could_be_classes(name: str, columns: Columns, named: bool) -> bool:
    values, count, alone = cells.present(columns[name]), len(columns[name]), len(columns) == 1
    if not _holds_classes(values) or words.is_prose(name) or words.has(name, words.PARTITIONS | {"version"}):
        return False
    if integer_ids(values) is not None:
        is_serial = len(values) == count >= _MOST_SERIAL
        return alone and not words.has(name, words.QUANTITIES) and not (is_serial and named)
    if cells.parse(values) or (named and "id" in words.of(name)):
        return False
    short = max(len(value.split()) for value in values) <= 3
    return (len(values) < count or (short and len(values) <= 20)) and (short or alone)


def _names_for(name: str, columns: Columns) -> tuple[str, ...] | None:
    """Class names for labels that run from 0, where a column such as `class_name` gives each exactly one."""
    ids = integer_ids(set(columns[name]))
    for other, own in columns.items():
        if ids and len(own) == len(columns[name]) and words.is_label(other) and integer_ids(cells.present(own)) is None:
            pairs = sorted({(ids[number], text) for number, text in zip(columns[name], own, strict=True)})
            if [number for number, _ in pairs] == list(range(len(pairs))):
                return tuple(text for _, text in pairs)
    return None


def _multi_hot(columns: Columns) -> list[str]:
    """The columns of 0 and 1, if there are several."""
    values = {
        name: integer_ids(cells.present(own)) for name, own in columns.items() if not words.has(name, words.PARTITIONS)
    }
    binary = {name: set(ids.values()) for name, ids in values.items() if ids and set(ids.values()) <= {0, 1}}
    return list(binary) if len(binary) > 1 and len(set().union(*binary.values())) > 1 else []


def _label_spec(name: str, columns: Columns, trail: Trail) -> dict[str, FieldSpec]:
    if names := _names_for(name, columns):
        return {"label": FieldSpec(classes=names)}
    values = cells.present(columns[name])
    for mark in ("|", ";", ",", " "):
        lists = [[part.strip() for part in value.split(mark)] for value in values]
        parts = {part for own in lists for part in own}
        if not any(mark in value for value in values) or cells.is_measured(values):
            continue
        # In `sea lion` and `sea otter`, the words are no classes by themselves.
        sure = (
            mark == "|"
            or bool(integer_ids(parts))
            or (len(parts) < len(values) and 2 * len(parts & values) >= 1 and mark != " ")
        )
        if sure or (len(parts) <= len(values) and parts & values):
            text = f"cells of {name!r} such as {min(v for v in values if mark in v)!r} may hold several labels"
            answers = ["each is one class", "the label has a 0 or 1 for each class"]
            likely = sure or len(parts) < len(values)
            if trail.choose(Weight.OFFER if sure else Weight.WARN, text, *answers[:: -1 if likely else 1]) != likely:
                trail.because(f"{text}, so {answers[1]}")
                return {"label": FieldSpec(separator=mark)}
    return {}


def boxes(columns: Columns, named: bool) -> tuple[tuple[str, ...], FieldSpec] | None:
    """The four columns of a box, and its format."""
    plain = {re.sub(r"^(bbox|box|roi)|[^a-z0-9]", "", name.lower()): name for name in columns}
    options = [(form, spelling.split()) for form, spellings in words.BOX_COLUMNS.items() for spelling in spellings]
    found = next(
        ((form, tuple(plain[n] for n in names)) for form, names in options if plain.keys() >= set(names)), None
    )
    runs = [tuple(columns)[at : at + 4] for at in range(len(columns) - 3)] if not named else []
    for form, names in [found] if found else [("xyxy", run) for run in runs]:
        numbers = cells.stacked([columns[name] for name in names])[0]
        numbers = numbers[(numbers == numbers).all(axis=1)]
        if len(numbers) and (found or (numbers[:, 2:] > numbers[:, :2]).all()):
            return names, FieldSpec(boxes=form, unit="relative" if numbers.max() <= 1 else "pixels")  # type: ignore[arg-type]
    return None
