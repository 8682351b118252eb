"""A column of picture files: checking each, and settling the one way in which all of them are read."""

import json
from dataclasses import replace
from typing import Any, NamedTuple

from convert.options import Options
from convert.prepare import pictures
from convert.prepare.log import BatchLog
from convert.prepare.pictures import ImageFile
from convert.prepare.rich import Depth, Examined, RichFile, examine
from convert.values.fields import MismatchError, in_mode
from convert.values.image_headers import natural_mode
from readers.errors import DatasetError
from readers.images import ImageError
from readers.schema import Field, Values

_NOT_ORIGINAL = "--store original does not hold, since a reader would get the values wrong; pixels are stored instead"


class _AsPixels(NamedTuple):
    """That a field of files is stored as pixels, because of files like the one called `first`.

    Unless that is `needed`, it holds only while all files are alike: one scan of several pages among photographs must
    not turn them all into stacks.
    """

    depth: Depth
    stacked: bool
    needed: bool
    first: str


def pixels_key(name: str) -> str:
    """Where a plan's modes say whether the field is stored as pixels. A change there makes a new plan."""
    return f"{name} as pixels"


class Opened(NamedTuple):
    """`files` has None for a bad sample. `modes` are the entries of a plan's modes that cover them."""

    files: list[Any]
    modes: dict[str, str]


def open_files(field: Field, values: Values, modes: dict[str, str], options: Options, log: BatchLog) -> Opened:
    exif, examined = options.exif and field.exif, {}
    asked = options.mode if field.kind == "image" else None
    for row, data in enumerate(values):
        try:
            if row not in log.bad:
                examined[row] = examine(data, exif, asked)
        except ImageError as error:
            log.reject(row, f"bad {field.kind}: {error}")
    key, settled = pixels_key(field.name), {}
    as_pixels = _settle_pixels(field, examined, modes, options, log)
    if as_pixels or key in modes:
        settled[key] = json.dumps(as_pixels) if as_pixels else ""
    if examined and not (as_pixels and as_pixels.needed):
        settled[field.name] = _settle_mode(field, examined, modes.get(field.name), options, log)
    files: list[Any] = [None] * len(values)
    for row, file in examined.items():
        if as_pixels:
            files[row] = RichFile(file, field, options, as_pixels.stacked)
            _check_rich(files[row], as_pixels, row, log)
        else:
            files[row] = ImageFile(file.data, file.header, settled[field.name], exif)
            _check_plain(files[row], field.kind, options, row, log)
    return Opened(files, settled)


def _settle_pixels(
    field: Field, files: dict[int, Examined], modes: dict[str, str], options: Options, log: BatchLog
) -> _AsPixels | None:
    state = None
    if recorded := modes.get(pixels_key(field.name)):
        depth, *rest = json.loads(recorded)
        state = _AsPixels(Depth(*depth), *rest)
    undecided = field.name not in modes
    for row, file in files.items():
        if state and state.needed:
            state = state._replace(stacked=state.stacked or bool(file.pages))
        elif file.misread or (undecided and _is_wanted_whole(file, field, options)):
            state = _AsPixels(file.depth(field.kind), bool(file.pages), file.misread, log.name(row))
        elif state and not (file.is_reduced and (file.depth(field.kind), bool(file.pages)) == state[:2]):
            state = None
        undecided = False
    return state


def _is_wanted_whole(file: Examined, field: Field, options: Options) -> bool:
    """Options that need a flat or an 8-bit picture get the one that Pillow gives, with its warning."""
    if not file.is_reduced or pictures.chosen_mode(field, options) or options.store not in (None, "pixels"):
        return False
    return not (file.pages and options.size)


def _settle_mode(field: Field, files: dict[int, Examined], mode: str | None, options: Options, log: BatchLog) -> str:
    for row, file in files.items():
        try:
            mode = pictures.mode_covering(field, options, mode, file.header)
        except MismatchError as error:
            raise DatasetError(f"{log.name(row)}: {error}.") from None
    return str(mode)


def _check_plain(file: ImageFile, kind: str, options: Options, row: int, log: BatchLog) -> None:
    for loss in file.header.losses_in(file.mode, kind):
        log.lose(row, loss)
    # Whether deep values fit another mode shows only on decoding.
    narrowed = file.header.mode.startswith(("I", "F")) and file.mode != natural_mode(file.header.mode, kind)
    if options.check_images or narrowed:
        try:
            file.pixels()
        except ImageError as error:
            log.reject(row, f"bad {kind}: {error}")


def _check_rich(file: RichFile, state: _AsPixels, row: int, log: BatchLog) -> None:
    kind, depth = file.field.kind, file.file.depth(file.field.kind)
    # A mask's values are ids, which keep their meaning in a wider integer. A picture's brightness would not.
    fits = depth.bands == state.depth.bands if kind == "mask" else depth == state.depth or file.options.mode
    if not fits:
        by_mode = kind == "image" and max(depth.bands, state.depth.bands) <= 4
        raise DatasetError(
            f"{log.name(row)}: its {kind} has {depth.describe()}, but that of {state.first} has "
            f"{state.depth.describe()}. Convert them apart{', or choose one mode with --mode' if by_mode else ''}."
        )
    for loss in file.losses():
        log.lose(row, loss)
    if file.options.store == "original":
        log.lose(row, _NOT_ORIGINAL)


def close_files(field: Field, files: list[ImageFile]) -> tuple[Field, list[bytes]]:
    """The tightest field for files that are stored as they are, and their bytes."""
    extensions, heights, widths, *_ = map(set, zip(*(file.header for file in files), strict=True))
    size = tuple(sides.pop() if len(sides) == 1 else None for sides in (heights, widths))
    encoding = extensions.pop() if len(extensions) == 1 else "mixed"
    field = replace(field, shape=size, encoding=encoding, exif=files[0].exif)
    return in_mode(field, files[0].mode), [file.data for file in files]
