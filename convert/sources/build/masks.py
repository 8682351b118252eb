"""Masks that no one file holds: several merged, or a blank one."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np

from convert.values.columns import Bad, Column, Entry, first_few, image_files
from convert.values.conversions import each
from convert.values.image_headers import natural_mode, read_header
from readers import images
from readers.schema import Indices, Values


def _png(pixels: Any) -> bytes:
    file = io.BytesIO()
    images.to_pil(pixels).save(file, "png")
    return file.getvalue()


def _pixels(data: bytes) -> Any:
    return images.decode(data, natural_mode(read_header(data, True).mode, "mask"), True)


class Merged(Column):
    """For each group of mask files, their highest value at each pixel; or with `numbered`, the last that marks it."""

    def __init__(self, files: Column, groups: Sequence[list[int]], numbered: bool) -> None:
        self._files, self._groups, self._numbered = files, groups, numbered

    @classmethod
    def entry(cls, name: str, files: Column, groups: Sequence[list[int]], numbered: bool) -> Entry:
        return image_files(name, "mask"), cls(files.take(np.arange(len(files))), groups, numbered)

    def __len__(self) -> int:
        return len(self._groups)

    def read(self, indices: Indices) -> Values:
        return [self._merged(self._files.read(np.array(self._groups[index]))) for index in indices.tolist()]

    def _merged(self, files: Values) -> bytes | Bad:
        merged = None
        try:
            for number, data in enumerate(files, 1):
                if isinstance(data, Bad) or (len(files) == 1 and not self._numbered):
                    return data
                mask = _pixels(data)
                if self._numbered:
                    mask = np.where(mask.reshape(*mask.shape[:2], -1).any(axis=2), number, 0).astype(np.uint16)
                if merged is not None and merged.shape != mask.shape:
                    return Bad("its masks differ in size or mode")
                merged = mask if merged is None else np.maximum(merged, mask)
        except images.ImageError as error:
            return Bad(f"bad mask: {error}")
        return _png(merged)


class Blanks:
    """Turns picture files into masks of their size that mark nothing, in the mode of the real `masks`."""

    def __init__(self, masks: Column) -> None:
        few = [mask for mask in each(_pixels_or_bad, first_few(masks, 2)) if not isinstance(mask, Bad)]
        self._like: Any = few[0][:0, :0] if few else np.zeros((0, 0), np.uint8)

    def __call__(self, pictures: Values) -> Values:
        return each(self._blank, pictures)

    def _blank(self, picture: bytes) -> bytes | Bad:
        try:
            header = read_header(picture, True)
        except images.ImageError as error:
            return Bad(f"bad image: {error}")
        return _png(np.zeros((header.height, header.width, *self._like.shape[2:]), self._like.dtype))


def _pixels_or_bad(data: bytes) -> Any:
    try:
        return _pixels(data)
    except images.ImageError as error:
        return Bad(str(error))
