"""Storing a Python dataset's pictures as the files that they came from, where those decode to the very same pixels."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from convert.options import Options
from convert.sources.containers.python_insides import Insides, Original
from convert.sources.files.spool import Spool
from convert.values.columns import Entry
from convert.values.fields import in_mode
from convert.values.image_headers import image_type
from readers import images
from readers.schema import PICTURE_KINDS, Field

_PNG_DEPTH = 24


class KeptFiles:
    """A field is kept as files only if every sample's is the same as its pixels, in one mode."""

    def __init__(self, insides: Insides, options: Options, new_spool: Callable[[], Spool]) -> None:
        self._insides, self._exif, self._new_spool = insides, options.exif, new_spool
        # These options work on the pixels, and could give others from a file.
        self._is_wanted = options.storage[0] == "original" and not options.mode
        self._spools: dict[str, Spool] = {}
        self._readings: dict[str, set[tuple[str, bool]]] = {}
        self._given_up: dict[str, int] = {}

    def add(self, index: int, fields: Sequence[Field], values: Mapping[str, Any]) -> None:
        for field in fields if self._is_wanted else ():
            if field.kind in PICTURE_KINDS and not field.encoding and field.name not in self._given_up:
                self._add(index, field, values[field.name])

    def _add(self, index: int, field: Field, pixels: Any) -> None:
        original = self._insides.original(index, field.name)
        reading = original and self._reading(original, field, pixels)
        readings = self._readings.setdefault(field.name, set())
        if original and reading and _covering(readings | {reading}):
            readings.add(reading)
            if field.name not in self._spools:
                self._spools[field.name] = self._new_spool()
            self._spools[field.name].add(original.data)
        else:
            self._given_up[field.name] = index

    def _reading(self, original: Original, field: Field, pixels: Any) -> tuple[str, bool] | None:
        """The mode and the use of EXIF in which the file gives these pixels."""
        if not isinstance(pixels, np.ndarray) or not (original.stored or _is_plain(original.data)):
            return None
        forms = {form: mode for mode, form in images.MODES.items() if mode != ("L" if field.kind == "mask" else "P")}
        mode = original.stored.mode if original.stored else forms.get((pixels.dtype.name, pixels.shape[2:]))
        exif = original.exif and self._exif
        try:
            return (mode, exif) if mode and np.array_equal(images.decode(original.data, mode, exif), pixels) else None
        except images.ImageError:
            return None

    def entry(self, field: Field) -> Entry | None:
        if field.name in self._given_up or not (reading := _covering(self._readings.get(field.name, set()))):
            return None
        mode, exif = reading
        return in_mode(replace(field, encoding="unknown", exif=exif), mode), self._spools[field.name].column()

    def warnings(self) -> list[str]:
        """Where the first sample already differs from its file, the dataset has a transform, and pixels are meant."""
        return [
            f"{name!r} is stored as pixels, which take more space than files, since sample {index} is not what its "
            "file decodes to; --store png or jpeg would compress them"
            for name, index in self._given_up.items()
            if index
        ]


def _covering(readings: set[tuple[str, bool]]) -> tuple[str, bool] | None:
    """Grey pictures among coloured ones are read as RGB, as their pixels would be stored."""
    coloured = {("RGB" if mode == "L" else mode, exif) for mode, exif in readings}
    return next((next(iter(own)) for own in (readings, coloured) if len(own) == 1), None)


def _is_plain(data: bytes) -> bool:
    """Conversion reads more from some deeper files than Pillow does, which would change their values."""
    kind = image_type(data)
    return kind in ("jpg", "webp", "bmp") or (kind == "png" and data[_PNG_DEPTH : _PNG_DEPTH + 1] <= b"\x08")
