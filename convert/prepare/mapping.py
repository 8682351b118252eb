"""One sample through the function that `--map` names."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from convert.options import Options
from convert.prepare import pictures, user_function
from convert.prepare.log import BatchLog
from convert.prepare.pictures import Described, ImageFile
from convert.prepare.rich import RichFile, examine
from convert.values import samples
from convert.values.columns import Bad
from convert.values.fields import MismatchError
from readers.digests import value_digests
from readers.errors import DatasetError
from readers.images import ImageError
from readers.schema import Array, Field, parallel_names


def apply(sample: Described, options: Options, row: int, log: BatchLog) -> Described | None:
    """None if the function drops the sample. A file whose pixels it leaves as they were stays a file."""
    function = user_function.load_function(options.map or "")
    given = {name: _as_read(field, value) for name, (field, value) in sample.items()}
    before = {name: value_digests([given[name]]) for name, (field, _) in sample.items() if field.encoding}
    with user_function.ONE_AT_A_TIME:
        try:
            result = function(dict(given))
        except (Exception, SystemExit) as error:
            raise DatasetError(f"{log.name(row)}: --map raised {type(error).__name__}: {error}") from error
        if result is None:
            return None
        _expect_fields(result, log.name(row))
        mapped = {}
        for name, value in result.items():
            untouched = name in before and value is given[name] and value_digests([value]) == before[name]
            try:
                mapped[name] = sample[name] if untouched else _describe(name, value, sample, options, row, log)
            except MismatchError as error:
                raise DatasetError(f"{log.name(row)}: --map gave field {name!r}, but {error}.") from None
    _check_boxes(sample, mapped, options, row, log)
    return _without_false_masks(_with_renamed_labels(mapped, sample, row, log), sample)


def _expect_fields(result: Any, where: str) -> None:
    if not isinstance(result, Mapping) or not result:
        raise DatasetError(f"{where}: --map must return a dict of fields or None, not {result!r:.40}.")


def _with_renamed_labels(mapped: Described, sample: Described, row: int, log: BatchLog) -> Described:
    """A label that comes back under another name keeps its classes. If that is chance, the next sample shows it."""
    gone = [(field, value) for name, (field, value) in sample.items() if field.classes and name not in mapped]
    found = dict(mapped)
    for name, (field, value) in mapped.items():
        if field.kind == "label" and name not in sample:
            classes = {was.classes for was, old in gone if was.kind == "label" and old == value}
            found[name] = replace(field, classes=classes.pop() if len(classes) == 1 else None), value
        elif field.kind == "label" and sample[name][0].classes and not field.classes:
            remedy = "to name the new ids, convert the result again with --classes"
            log.lose(row, f"--map changed {name!r}, so its class names were dropped ({remedy})")
    return found


def _without_false_masks(mapped: Described, sample: Described) -> Described:
    found = [field for field, _ in mapped.values()]
    return {n: (field if n in sample else samples.as_boxes(field, found), v) for n, (field, v) in mapped.items()}


def _as_read(field: Field, value: Any) -> Any:
    """A value as a Dataset would give it."""
    if isinstance(value, ImageFile):
        return value.pixels()
    if field.is_blob:
        return value
    return int(value) if field.kind == "label" else np.array(value, np.result_type(field.dtype, value))[()]


def _describe(name: Any, value: Any, sample: Described, options: Options, row: int, log: BatchLog) -> tuple[Field, Any]:
    was, old = sample.get(name, (None, None))
    field, value = samples.describe(name, value, was)
    if isinstance(value, Bad):
        log.reject(row, value.reason)  # the first reason is the one that is kept
        raise ImageError(value.reason)
    if field.encoding:
        return _describe_file(field, value, options, row, log)
    if was is None or was.kind != field.kind:
        return field, value
    if field.kind == "array":
        by_box = was.has_role("boxes") or name in parallel_names(f for f, _ in sample.values())
        return _with_meaning(field, value, was, np.asarray(old), by_box)
    # Class names hold only while the ids are left as they were.
    return (was if field.kind == "label" and value == old else field), value


def _describe_file(field: Field, data: bytes, options: Options, row: int, log: BatchLog) -> tuple[Field, Any]:
    file = examine(data, options.exif, options.mode if field.kind == "image" else None)
    if file.misread:
        return RichFile(file, field, options, stacked=False).described()
    mode = pictures.mode_covering(field, options, None, file.header)
    for loss in file.header.losses_in(mode, field.kind):
        log.lose(row, loss)
    return field, ImageFile(data, file.header, mode, options.exif)


def _with_meaning(field: Field, value: Array, was: Field, old: Array, by_box: bool) -> tuple[Field, Array]:
    """A role and class names hold while the function only leaves out boxes, or keeps a picture's axes."""
    if by_box and value.shape == (0,):  # an empty list has neither a type nor a width
        value = old[:0]
        field = replace(field, dtype=value.dtype.name, shape=value.shape)
    if by_box:
        entries = iter(old)
        holds = value.ndim > 0 and all(any(_same(entry, other) for other in entries) for entry in value)
    elif was.role:
        holds = value.ndim == old.ndim and (was.has_role("volume") or value.shape[2:] == old.shape[2:])
    else:
        holds = was.classes is not None and _same(value, old)
    return replace(field, role=was.role if holds else None, classes=was.classes if holds else None), value


def _same(first: Array, second: Array) -> bool:
    return np.array_equal(first, second, equal_nan=True)


def _check_boxes(sample: Described, mapped: Described, options: Options, row: int, log: BatchLog) -> None:
    """Nothing shows whether new numbers are still in the format and unit of the old ones."""
    for name, (field, _) in mapped.items():
        if name in sample and sample[name][0].has_role("boxes") and not field.has_role("boxes"):
            if options.size:
                raise DatasetError(
                    f"{log.name(row)}: --map changed {name!r}, so --resize cannot move them. Resize in the function."
                )
            log.lose(row, f"--map changed {name!r}, so they are stored as plain numbers, which transforms do not move")
