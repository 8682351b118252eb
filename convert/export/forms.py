"""How each field is written out, and what a recipe must say to read it back."""

import io
from dataclasses import dataclass
from typing import Any, Literal, cast

import numpy as np

from convert.sources.recipe import FieldSpec, Kind
from convert.sources.tables import cells
from convert.values.image_headers import image_type
from convert.values.names import suffix
from readers import Dataset, images
from readers.errors import DatasetError
from readers.schema import PICTURE_KINDS, Array, Field

# The other spellings of an extension that a file may keep.
_SPELLINGS = {"jpg": (".jpg", ".jpeg"), "tif": (".tif", ".tiff"), "ppm": (".ppm", ".pgm")}
_IN_PNG = {("uint8", ()), ("uint8", (1,)), ("uint8", (3,)), ("uint8", (4,)), ("uint16", ()), ("uint16", (1,))}


@dataclass(frozen=True)
class Form:
    """A value is a picture file, a cell of the table, or a .npy file. `by_name` has a label's cell hold its class."""

    field: Field
    how: Literal["picture", "cell", "array"]
    by_name: bool = False

    def file(self, value: Any, key: str) -> tuple[str, bytes]:
        """The extension and the content."""
        if self.field.encoding:
            kind = str(image_type(value))
            own = key[len(key) - len(suffix(key)) :]
            return (own if own.lower() in _SPELLINGS.get(kind, (f".{kind}",)) else f".{kind}"), value
        file = io.BytesIO()
        if self.how == "picture":
            images.to_pil(np.ascontiguousarray(value)).save(file, "PNG", compress_level=1)
            return ".png", file.getvalue()
        np.save(file, np.frombuffer(value, np.uint8) if isinstance(value, bytes) else value, allow_pickle=False)
        return ".npy", file.getvalue()

    def cell(self, value: Any) -> Any:
        if self.by_name:
            return cast(tuple[str, ...], self.field.classes)[value]
        return value if isinstance(value, str) else value.tolist()

    def spec(self) -> FieldSpec:
        field, role = self.field, self.field.role
        is_number = self.how == "cell" and field.kind == "array"
        spec = FieldSpec(kind=cast(Kind, field.kind), classes=field.classes, dtype=field.dtype if is_number else None)
        if role is None:
            return spec
        told = {"boxes": role.format, "unit": role.unit, "parallel": role.parallel}
        return FieldSpec(kind="array", **cast(Any, told if role.type == "boxes" else {"role": role.type}))


def form_of(field: Field, datasets: list[Dataset]) -> Form:
    """`datasets` are the splits that have the field."""
    for dataset in datasets:
        if _nature(other := dataset.schema[field.name]) != _nature(field):
            raise DatasetError(
                f"--to images needs {field.name!r} to have one type and one list of classes, and it is "
                f"{field.describe()} in {datasets[0].split!r} and {other.describe()} in {dataset.split!r}. "
                "Make them alike with --map, or leave it out with --field."
            )
    if field.encoding or (field.kind in PICTURE_KINDS and _fits_png(field)):
        return Form(field, "picture")
    if field.kind == "text":
        return Form(field, "cell")
    if field.shape or field.is_blob:
        return Form(field, "array")
    values = np.concatenate([dataset.column(field.name) for dataset in datasets])
    if field.kind == "label":
        return Form(field, "cell", _names_serve(field.classes or (), values))
    # JSON has no NaN, and a cell of more digits than this is read as text.
    fits = values.dtype.kind in "biuf" and values.itemsize <= 8 and bool(np.all(np.abs(values.astype(float)) < 1e18))
    return Form(field, "cell" if fits else "array")


def _nature(field: Field) -> tuple[object, ...]:
    """What the splits must agree in, since the recipe describes a field once."""
    pixels = field.kind in PICTURE_KINDS and _fits_png(field)
    return field.kind, field.dtype, len(field.shape), field.classes, field.role, bool(field.encoding), pixels


def _names_serve(names: tuple[str, ...], ids: Array) -> bool:
    """Whether each id has a name that is read back from a cell as that class alone."""
    are_plain = cells.present(name.strip() for name in names) == set(names) and len(set(names)) == len(names)
    return bool(are_plain and ids.min() >= 0 and ids.max() < len(names))


def _fits_png(field: Field) -> bool:
    channels = field.shape[2:]
    return (field.dtype, channels) in _IN_PNG and (field.kind == "image" or not channels)
