"""Whether the fields of sources that are joined agree, and what to do if not."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations, product

from convert.values.columns import Column, Split, in_batches, without_bad
from convert.values.fields import MismatchError, common_mode, widen
from convert.values.image_headers import natural_mode, read_header
from readers.errors import DatasetError
from readers.schema import PICTURE_KINDS, Field

# A source's name, and its splits.
Owned = tuple[str, dict[str, Split]]

_FILES_AT_ONCE = 64


def told(field: Field) -> str:
    what = f"{field.kind} files" if field.encoding and not field.mode else field.describe()
    role = f" as {field.role.format or field.role.type} {field.role.unit or ''}".rstrip() if field.role else ""
    return what + role + (" not turned upright" if field.encoding and not field.exif else "")


def disagreement(first: Field, second: Field, any_size: bool) -> str | None:
    """What to do about it, if there is one. `any_size` lets pictures that are stored as pixels differ in size."""
    if first.kind == second.kind and bool(first.encoding) != bool(second.encoding):
        return "Convert one of them first, with --store png or --store pixels"
    if (first.kind, first.role) != (second.kind, second.role):
        return "Convert them alike first"
    return _of_files(first, second) if first.encoding else _of_values(first, second, any_size)


def _of_files(first: Field, second: Field) -> str | None:
    if first.exif != second.exif:
        return "Use --no-exif for both, or for neither"
    try:
        covering(first, second)
    except MismatchError:
        return "Choose one mode for both with --mode" if first.kind == "image" else "Save the masks in one mode"
    return None


def _of_values(first: Field, second: Field, any_size: bool) -> str | None:
    is_picture = first.kind in PICTURE_KINDS
    forms = [(own.dtype, len(own.shape), own.shape[2:] if is_picture else ()) for own in (first, second)]
    if forms[0] != forms[1]:
        return "Convert them alike first, with --mode or --map"
    differ = any(None not in sizes and sizes[0] != sizes[1] for sizes in zip(first.shape, second.shape, strict=True))
    if differ and not (is_picture and any_size):
        return "Give them one size with --resize" if is_picture else "Convert them alike first, with --map"
    return None


def covering(first: Field, second: Field) -> Field:
    if first.encoding and not (first.mode and second.mode):
        return unseen(first)
    return widen(replace(first, slug=""), replace(second, slug=""))


def unseen(field: Field) -> Field:
    """Files that have not been looked at yet may be of any mode and size."""
    return Field(field.name, field.kind, encoding="unknown", exif=field.exif)


def expect_alike_across_splits(sources: Sequence[Owned]) -> None:
    """One source's own splits may differ, so it is enough that one of them agrees with one of the other's."""
    # Sources with the same fields agree, so the first of them stands for all.
    distinct: dict[tuple[Field, ...], str] = {}
    for owner, splits in sources:
        distinct.setdefault(tuple(field for split in splits.values() for field in split.fields), owner)
    named = [(owner, _by_name(fields)) for fields, owner in distinct.items()]
    for (first_owner, ours), (second_owner, theirs) in combinations(named, 2):
        for name in (name for name in ours if name in theirs):
            remedies = [disagreement(a, b, any_size=True) for a, b in product(ours[name], theirs[name])]
            if all(remedies):
                raise DatasetError(
                    f"{name!r} is {told(ours[name][0])} in {first_owner}, and {told(theirs[name][0])} in "
                    f"{second_owner}. {remedies[0]}."
                )


def _by_name(fields: Sequence[Field]) -> dict[str, list[Field]]:
    found: dict[str, list[Field]] = {}
    for field in fields:
        found.setdefault(field.name, []).append(field)
    return found


def lost_modes(sources: Sequence[Owned]) -> Iterator[str]:
    """--mode leaves files as they are, so beside other files, in any split, they would get their own mode back."""
    pictures: dict[tuple[str, str, str | None], list[Column]] = {}
    for owner, splits in sources:
        for field, column in (entry for split in splits.values() for entry in split.entries()):
            if field.kind == "image" and field.encoding:
                pictures.setdefault((owner, field.name, field.mode), []).append(column)
    for (owner, name, mode), columns in pictures.items():
        if mode is None:
            continue
        others = [other for other, field_name, own in pictures if field_name == name and _may_change(mode, own)]
        if others and _was_chosen(mode, columns):
            yield (
                f"{name!r} is read in mode {mode} in {owner}, and not in {others[0]}. "
                f"Choose one for both, as with --mode '{mode}'"
            )


def _may_change(mode: str, other: str | None) -> bool:
    try:
        return other is None or common_mode("image", mode, other) != mode
    except MismatchError:
        return True


def _was_chosen(mode: str, columns: Sequence[Column]) -> bool:
    """Whether the files alone would give another mode.

    The stored options cannot tell, since a copy or a subset of a dataset inherits its mode without them.
    """
    files = (data for column in columns for batch in in_batches(column, _FILES_AT_ONCE) for data in without_bad(batch))
    own = (natural_mode(read_header(data, False).mode, "image") for data in files)
    if mode == "L":
        return any(other != "L" for other in own)
    return mode == "RGBA" or mode not in own
