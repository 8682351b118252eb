"""Whether an id means the same in all the mask files of a field.

Shards are written apart, so the plan picks one mask as the model. Masks that all agree with it agree with each other.
"""

import json
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from convert.prepare.log import BatchLog
from convert.prepare.pictures import ImageFile
from readers import images

_BLACK_AND_WHITE = ["000000", "ffffff"]


class _Legend(NamedTuple):
    """The colour of each id, or none if the file holds plain numbers; and the ids that its pixels have."""

    colours: list[str]
    ids: list[int]

    def merit(self) -> tuple[bool, int, int]:
        return bool(self.colours), len(self.ids), len(self.colours)

    def contradicts(self, model: "_Legend") -> bool:
        if self.colours and model.colours:
            return any(self.colours[id : id + 1] != model.colours[id : id + 1] for id in self.ids)
        if self.colours:
            return not set(self.ids) <= {0, *model.ids}
        # Plain 255 is white, which a palette or a 1-bit file may hold under another id.
        greys = {id: f"{id:02x}" * 3 for id in self.ids if id}
        return any(grey in model.colours and model.colours[id : id + 1] != [grey] for id, grey in greys.items())


def model_key(name: str) -> str:
    """Where a plan's modes hold the field's model."""
    return f"{name} palette"


def _colours(file: ImageFile) -> list[str]:
    if file.header.mode != "P":
        return _BLACK_AND_WHITE if file.header.mode == "1" else []
    try:
        image = images.open_image(file.data)
        # Asking for the palette decodes the picture, which a PNG can be spared.
        palette = image.palette.palette if image.format == "PNG" else image.getpalette()
        return bytes(palette).hex(" ", -3).split()
    except Exception as error:  # Pillow's parsers raise many types on bad content
        raise images.ImageError(str(error)) from None


def _legend(file: ImageFile) -> _Legend:
    return _Legend(_colours(file), np.flatnonzero(np.bincount(file.pixels().ravel())).tolist())


def _narrow(files: list[Any]) -> dict[int, ImageFile]:
    return {row: f for row, f in enumerate(files) if isinstance(f, ImageFile) and f.header.mode in ("1", "L", "P")}


def best_model(files: list[Any], known: str) -> str:
    """Of the `known` model and these masks, the one that says most. Empty if there is none."""
    legends = [_parse(known)] if known else []
    for file in _narrow(files).values():
        with suppress(images.ImageError):
            legends.append(_legend(file))
    if not legends:
        return ""
    best = max(legends, key=_Legend.merit)
    return json.dumps([" ".join(best.colours), best.ids])


def _parse(model: str) -> _Legend:
    colours, ids = json.loads(model)
    return _Legend(colours.split(), ids)


def check_ids(name: str, files: list[Any], model: str, log: BatchLog) -> None:
    for row, file in enumerate(files):
        if isinstance(file, ImageFile) and _is_lossy(file):
            log.lose(
                row,
                f"{name!r} is a JPEG or another lossy file, which has stray ids along its edges "
                "(inspect --stats lists them; a --map function can round them off)",
            )
    if not model:
        return
    legend = _parse(model)
    for row, file in _narrow(files).items():
        with suppress(images.ImageError):  # damage is left to --check-images, as for any other file
            if _colours(file) != legend.colours and _legend(file).contradicts(legend):
                log.lose(
                    row,
                    f"{name!r} has another palette or bit depth than other masks, so that their ids do not mean the "
                    "same (save all with one palette, or as 8-bit grey)",
                )


def _is_lossy(file: ImageFile) -> bool:
    return file.header.extension == "jpg" or (file.header.extension == "webp" and b"VP8 " in file.data[:64])
