"""Keeping boxes on their picture, and changing how they are written."""

import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from readers import boxes
from readers.errors import DatasetError
from readers.schema import BOX_FORMATS, BOX_UNITS, Array, Batch, Field, Role
from readers.transforms import targets
from readers.transforms.steps import Context, SampleStep, Transform
from readers.transforms.targets import Schema

# From corners in pixels, and each one's sample and picture size, to the new corners and which to keep (None for all).
Move = Callable[[Array, Array, Array], tuple[Array, Array | None]]


def picture_of(role: Role, schema: Schema) -> str | None:
    return role.picture or next(iter(targets.main(schema)), None)


def lying_on(pictures: Collection[str], schema: Schema) -> dict[str, Role]:
    """The fields of boxes that belong to one of the `pictures`."""
    roles = {name: field.role for name, field in schema.items() if field.role and field.role.type == "boxes"}
    return {name: role for name, role in roles.items() if picture_of(role, schema) in pictures}


def warn_of_unmoved(batch: Batch, schema: Schema) -> None:
    """Boxes can follow only if their format is known, and their picture is in the batch."""
    on_a_picture = lying_on(batch, schema)
    for name, field in schema.items():
        if name in batch and field.has_role("boxes") and name not in on_a_picture:
            warnings.warn(
                f"the picture that {name!r} lie on is not in the batch, so crops, resizes and flips leave them where "
                "they were. Add it to fields=, and rename or drop it only after those steps.",
                stacklevel=1,
            )
        if name in batch and _looks_like_boxes(field):
            warnings.warn(
                f"the dataset does not say how {name!r} are written, so crops, resizes and flips leave them where they "
                'were. To have them follow, begin with a step such as BoxFormat("xyxy", stored="xywh").',
                stacklevel=1,
            )
        if name in batch and boxes.is_outlines(field):
            warnings.warn(
                f"crops, resizes and flips leave {name!r} where they were, so they no longer match the picture. "
                "Leave them out with fields=.",
                stacklevel=1,
            )


def check_instances_can_follow(stored: Schema, read: Collection[str], steps: Sequence[Transform]) -> None:
    """Only its boxes show that an array is a stack of masks. Without them, steps would leave it where it was."""
    if not any(isinstance(step, SampleStep) and step.may_move_pixels for step in steps):
        return
    known = {name: stored[name] for name in read}
    for name, role in lying_on(stored, stored).items():
        for stack in role.parallel:
            if stack in read and targets.is_instances(stored, stack) and not targets.is_instances(known, stack):
                raise DatasetError(
                    f"{stack!r} can follow its picture only together with {name!r}. Add that to fields=."
                )


def _looks_like_boxes(field: Field) -> bool:
    is_rows_of_four = field.kind == "array" and len(field.shape) == 2 and field.shape[1] == 4
    return is_rows_of_four and field.role is None and "box" in field.name.lower()


def follow(batch: Batch, name: str, role: Role, before: Array, after: Array, move: Move) -> Batch:
    """The columns that change when boxes move. Their pictures go from the sizes `before` to those `after`."""
    joined, owners = _join(name, batch[name])
    corners, kept = move(boxes.to_corners(joined, role, before[owners]), owners, before[owners])
    moved = boxes.from_corners(corners, role, after[owners]).astype(boxes.moved_dtype(joined))
    changed = {name: _split(moved, batch[name])}
    if kept is None:
        return changed
    choices = [(np.flatnonzero(flags), len(flags)) for flags in _split(kept, batch[name])]
    for other in (name, *role.parallel):
        if other in batch:
            column = changed[name] if other == name else batch[other]
            changed[other] = [entries_at(other, each, *choice) for each, choice in zip(column, choices, strict=True)]
    return changed


def entries_at(name: str, entries: Any, places: Array, count: int) -> Any:
    """Of a sample's entries for its `count` boxes, those for the boxes at `places`."""
    if np.shape(entries)[:1] != (count,):
        raise DatasetError(
            f"{name!r} must have one entry for each of a sample's {count} boxes, but has shape "
            f"{np.shape(entries)}. A function that drops boxes must drop their entries too."
        )
    return entries[places] if isinstance(entries, np.ndarray) else [entries[place] for place in places]


def with_instances(
    names: Sequence[str], roles: Mapping[str, Role], present: Collection[str], schema: Schema
) -> list[str]:
    """The fields with pixels: the boxes in `roles` are left out, and stacks of their masks come last."""
    parallel = [other for role in roles.values() for other in role.parallel if other in present]
    stacks = [name for name in dict.fromkeys([*names, *parallel]) if targets.is_instances(schema, name)]
    return [name for name in names if name not in roles and name not in stacks] + stacks


def varying_in_number(schema: Schema, pictures: Collection[str]) -> Schema:
    """The schema after a step that may drop boxes."""
    result = dict(schema)
    for name, role in lying_on(pictures, schema).items():
        for other in (name, *role.parallel):
            if other in result:
                result[other] = targets.reshaped(result[other], (None, *result[other].shape[1:]))
    return result


def as_floats(schema: Schema, pictures: Collection[str]) -> Schema:
    """The schema after a step that moves boxes."""
    whole = [name for name in lying_on(pictures, schema) if np.dtype(schema[name].dtype).kind != "f"]
    return {**schema, **{name: replace(schema[name], dtype="float64") for name in whole}}


def _join(name: str, values: Any) -> tuple[Array, Array]:
    """All the boxes of a batch, and the row of the batch that each is from."""
    if any(np.shape(value)[1:] != (4,) for value in values):
        raise DatasetError(f"the boxes {name!r} must be n x 4 for each sample. Pad or reshape them in the last step.")
    return np.concatenate(values), np.repeat(np.arange(len(values)), [len(value) for value in values])


def _split(joined: Array, like: Any) -> Any:
    if isinstance(like, np.ndarray):
        return joined.reshape(*like.shape[:2], *joined.shape[1:])
    return np.split(joined, np.cumsum([len(value) for value in like[:-1]], dtype=int))


class BoxFormat(SampleStep):
    """Rewrites boxes as float32 in `format` (xyxy, xywh or cxcywh) and `unit` (pixels, relative or percent).

    For boxes whose format the dataset does not record, `stored` and `stored_unit` say it, and `parallel` names the
    fields that have an entry for each box. They then follow the steps after this one.
    """

    takes_files = True

    def __init__(
        self,
        format: str,
        unit: str = "pixels",
        *,
        stored: str | None = None,
        stored_unit: str = "pixels",
        parallel: Sequence[str] = (),
        fields: Sequence[str] | None = None,
    ) -> None:
        for value in (format, stored or format):
            if value not in BOX_FORMATS:
                raise ValueError(f"a box format is one of {', '.join(BOX_FORMATS)}, not {value!r}")
        for value in (unit, stored_unit):
            if value not in BOX_UNITS:
                raise ValueError(f"a box unit is one of {', '.join(BOX_UNITS)}, not {value!r}")
        if stored is None and (parallel or stored_unit != "pixels"):
            raise ValueError('stored_unit and parallel need the stored format too, such as stored="xywh"')
        self.format, self.unit = format, unit
        parallel = (parallel,) if isinstance(parallel, str) else tuple(parallel)
        self.stored = Role("boxes", stored, stored_unit, None, parallel) if stored else None
        super().__init__(fields)

    def candidates(self, schema: Schema) -> list[str]:
        return [name for name, field in schema.items() if field.has_role("boxes") or _looks_like_boxes(field)]

    def _role(self, name: str, schema: Schema) -> Role:
        """How the field is written before this step."""
        recorded = schema[name].role if name in schema and schema[name].has_role("boxes") else None
        if self.stored is None:
            if recorded is None:
                raise DatasetError(
                    f"the dataset does not say how {name!r} are written. Say so, as in "
                    f'BoxFormat("{self.format}", stored="xywh", parallel=["box_labels"]).'
                )
            return recorded
        if recorded is None:
            return self.stored
        return replace(self.stored, picture=recorded.picture, parallel=self.stored.parallel or recorded.parallel)

    def apply(self, batch: Batch, drawn: None, context: Context) -> Batch:
        names = self.fields or [name for name in self.candidates(context.schema) if name in batch]
        if not names or not all(name in batch for name in (*names, *(self.stored.parallel if self.stored else ()))):
            raise DatasetError(f"{self!r} does not find its fields among {list(batch)}. Name the boxes with fields=.")
        return batch | {name: self._rewritten(batch, name, context.schema) for name in names}

    def _rewritten(self, batch: Batch, name: str, schema: Schema) -> Any:
        role, (joined, owners) = self._role(name, schema), _join(name, batch[name])
        picture = picture_of(role, schema)
        if picture in batch:
            sizes = targets.sizes(batch[picture])[owners]
        elif (role.unit == "pixels") == (self.unit == "pixels"):
            sizes = np.ones(2)
        else:
            raise DatasetError(f"BoxFormat needs the size of the picture that {name!r} lie on. Add it to fields=.")
        wanted = replace(role, format=self.format, unit=self.unit)
        rewritten = boxes.from_corners(boxes.to_corners(joined, role, sizes), wanted, sizes)
        return _split(rewritten.astype(np.float32), batch[name])

    def output_schema(self, schema: Schema) -> Schema:
        result = dict(schema)
        for name in self.fields or self.candidates(schema):
            role = replace(self._role(name, schema), format=self.format, unit=self.unit)
            result[name] = replace(schema.get(name, Field(name, "array", shape=(None, 4))), dtype="float32", role=role)
        return result
