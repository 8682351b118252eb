"""One DICOM file: what its header says of its pixels, and reading them."""

import struct
import warnings
from collections.abc import Iterator, MutableSequence, Sequence
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from convert.sources.containers.flat import damaged, reporting
from convert.sources.containers.rescaling import rescale, rescaled_dtype
from convert.sources.files.blobs import Blob, ContentError
from readers.extras import require
from readers.schema import Array

_PIXEL_DATA = b"\xe0\x7f\x10\x00"
_SHARED_GROUPS, _FRAME_GROUPS = 0x52009229, 0x52009230
_COMPRESSED_SIZE = 0xFFFFFFFF
_BIG_ENDIAN = "1.2.840.10008.1.2.2"
_DECODERS = {
    "JPEG 2000": "pylibjpeg pylibjpeg-openjpeg",
    "JPEG-LS": "pyjpegls",
    "JPEG Baseline": "pylibjpeg pylibjpeg-libjpeg",
    "JPEG Extended": "pylibjpeg pylibjpeg-libjpeg",
    "JPEG Lossless": "pylibjpeg pylibjpeg-libjpeg",
}
Vector = tuple[float, ...]


@dataclass(frozen=True, slots=True)
class Picture:
    """A file with pixels. `shape` is one frame's. `scalings` has a slope and an intercept for each frame.

    `positions` are the frames' too, if all have one. `spacing` is between slices, rows and columns. `start` is where
    the pixels begin, if they can be decoded with `options` alone and no second look at the header.
    """

    blob: Blob
    series: str
    modality: str
    number: float | None
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    bounds: tuple[int, int]
    scalings: tuple[Vector, ...]
    positions: tuple[Vector, ...]
    orientation: Vector
    spacing: Vector
    syntax: str
    options: dict[str, Any]
    start: int | None
    problem: str | None

    @property
    def inverted(self) -> bool:
        return self.options["photometric_interpretation"] == "MONOCHROME1"

    def frames(self, wanted: Sequence[int], dtype: np.dtype[Any]) -> Iterator[Array]:
        with reporting(self.blob), _open(self.blob) as file:
            for index, values in zip(wanted, self._decode(file, wanted), strict=True):
                if values.shape != self.shape or not self._is_within_bounds(values):
                    raise damaged(self.blob, "its pixels do not have the size or the bits that its header gives")
                slope, intercept = self.scalings[index]
                yield rescale(dtype, slope, intercept, sum(self.bounds) - values if self.inverted else values)

    def _is_within_bounds(self, values: Array) -> bool:
        """A compressed stream has a precision of its own, and more bits than were declared could overflow."""
        if values.dtype.kind == "f" or (self.scalings[0] == (1, 0) and not self.inverted):
            return True
        return bool(self.bounds[0] <= values.min() and values.max() <= self.bounds[1])

    def _decode(self, file: IO[bytes], wanted: Sequence[int]) -> Iterator[Array]:
        pixels = require("pydicom.pixels", "medical")
        if self.start is not None:
            decoder = pixels.get_decoder(self.syntax)
            for index in wanted:
                file.seek(self.start)
                try:
                    yield decoder.as_array(file, index=index, **self.options)[0]
                except RuntimeError:
                    if decoder.available_plugins != ("pillow",):
                        raise
                    raise ContentError(
                        f"{self.blob.name}: Pillow cannot decode its pixels. If other programs show them, run: "
                        f"pip install {_packages(self.syntax)}. If not, download it again."
                    ) from None
            return
        dataset = _read(file)
        for index in wanted:
            values = pixels.pixel_array(dataset, index=index)
            if self.options["photometric_interpretation"] == "PALETTE COLOR":
                values = pixels.apply_color_lut(values, dataset)
            yield pixels.apply_modality_lut(values, dataset) if dataset.get("ModalityLUTSequence") else values


def tag(blob: Blob, keyword: str) -> str | int | float | list[Any] | None:
    """The value of a tag such as `PatientID`, or None if the file has none or it is not text or numbers."""
    with reporting(blob), _open(blob) as file, warnings.catch_warnings(action="ignore"):
        dataset = _read(file, stop_before_pixels=True)
        element = next((part[keyword] for part in (dataset, dataset.file_meta) if keyword in part.dir()), None)
        if element is None or element.is_empty or element.VR == "SQ" or isinstance(element.value, bytes):
            return None
        values = [
            int(value) if isinstance(value, int) else float(value) if isinstance(value, float) else str(value)
            for value in (element.value if element.VM > 1 else [element.value])
        ]
    return values if len(values) > 1 else values[0]


def _open(blob: Blob) -> IO[bytes]:
    file: Any = blob.open()
    file.raw.name = blob.location  # pydicom asks for it, and a range of an archive has none
    return file


def _read(file: IO[bytes], **options: Any) -> Any:
    pydicom = require("pydicom", "medical")
    # Old files begin with their first tag, without the preamble or a statement of their syntax.
    dataset = pydicom.dcmread(file, force=True, **options)
    if not dataset.file_meta.get("TransferSyntaxUID"):
        dataset.file_meta.TransferSyntaxUID = {
            (True, True): pydicom.uid.ImplicitVRLittleEndian,
            (False, True): pydicom.uid.ExplicitVRLittleEndian,
        }.get(dataset.original_encoding, _BIG_ENDIAN)
    return dataset


def examine(blob: Blob) -> Picture | str:
    """The file's picture, or for a file of a kind that has none, the name of that kind."""
    # pydicom warns of every value that strays from the standard, in tags that do not concern us.
    with reporting(blob), _open(blob) as file, warnings.catch_warnings(action="ignore"):
        dataset = _read(file, stop_before_pixels=True)
        syntax, at, element = dataset.file_meta.TransferSyntaxUID, file.tell(), file.read(12)
        if "Rows" in dataset and (element or (syntax.is_transfer_syntax and syntax.is_deflated)):
            start = at + (12 if element[4:6] in (b"OB", b"OW", b"UN") else 8)
            if element[:4] != _PIXEL_DATA:
                return _picture(blob, dataset, None)
            (size,) = struct.unpack_from("<I", element, start - at - 4)
            if size != _COMPRESSED_SIZE:
                _expect_whole(blob, dataset, start, size)
            return _picture(blob, dataset, start)
        kind = dataset.file_meta.get("MediaStorageSOPClassUID") or dataset.get("SOPClassUID")
        if not kind or not len(dataset) or "Image Storage" in kind.name:
            raise ContentError(
                f"{blob.name}: it has no pixels, so it is cut short or was saved without them. "
                "Download it again, or move it out of the source."
            )
        return kind.name.removesuffix(" Storage")


def _expect_whole(blob: Blob, dataset: Any, start: int, size: int) -> None:
    """Some writers pad the pixels, but never by as much as a frame."""
    if start + size > blob.size:
        raise damaged(blob, "its pixels end early")
    needed = require("pydicom.pixels.utils", "medical").get_expected_length(dataset)
    frame = needed // int(dataset.get("NumberOfFrames") or 1)
    is_plain = dataset.file_meta.TransferSyntaxUID in require("pydicom.uid", "medical").UncompressedTransferSyntaxes
    if is_plain and not needed <= size <= needed + max(frame - 1, 1):
        raise damaged(blob, f"it has {size:,} bytes of pixels, where its header calls for {needed:,}")


def _numbers(dataset: Any, keyword: str, count: int) -> Vector:
    value = dataset.get(keyword)
    numbers = value if isinstance(value, MutableSequence) else [value]
    return tuple(map(float, numbers)) if len(numbers) == count and not {None, ""} & set(numbers) else ()


def _groups(dataset: Any, keyword: str, frames: int) -> list[Any]:
    """Where each frame's tags are. An enhanced file has them in a group, of the frame's own or shared."""
    if _SHARED_GROUPS not in dataset and _FRAME_GROUPS not in dataset and keyword not in dataset:
        return [dataset] * frames
    shared = [*(dataset.get("SharedFunctionalGroupsSequence") or ()), dataset]
    common = next((group.get(keyword)[0] for group in shared if group.get(keyword)), dataset)
    own = dataset.get("PerFrameFunctionalGroupsSequence") or ()
    return [(group.get(keyword) or [common])[0] for group in own] if len(own) == frames else [common] * frames


def _scaling(group: Any) -> Vector:
    slope = _numbers(group, "RescaleSlope", 1) or _numbers(group, "DoseGridScaling", 1)
    return (*(slope if any(slope) else (1.0,)), *(_numbers(group, "RescaleIntercept", 1) or (0.0,)))


def _spacing(group: Any) -> Vector:
    across = _numbers(group, "SpacingBetweenSlices", 1) or _numbers(group, "SliceThickness", 1) or (1.0,)
    within = _numbers(group, "PixelSpacing", 2) or _numbers(group, "ImagerPixelSpacing", 2) or (1.0, 1.0)
    return (abs(across[0]) or 1.0, *within)


def _stored(dataset: Any, options: dict[str, Any]) -> tuple[np.dtype[Any], int, int]:
    """The type of the decoded values, how many of its bits are used, and the number of channels."""
    if options["photometric_interpretation"] == "PALETTE COLOR" or dataset.get("ModalityLUTSequence"):
        table = require("pydicom.pixels", "medical")
        colours = options["photometric_interpretation"] == "PALETTE COLOR"
        probe = (table.apply_color_lut if colours else table.apply_modality_lut)(np.zeros((1, 1), np.int32), dataset)
        return probe.dtype, 8 * probe.itemsize, probe.size
    kind = "f" if "pixel_representation" not in options else "i" if options["pixel_representation"] else "u"
    dtype = np.dtype(f"{kind}{max(1, options['bits_allocated'] // 8)}")
    return dtype, options.get("bits_stored", 8 * dtype.itemsize), options["samples_per_pixel"]


def _picture(blob: Blob, dataset: Any, start: int | None) -> Picture:
    options = require("pydicom.pixels", "medical").as_pixel_options(dataset) | {"pixel_keyword": "PixelData"}
    count, syntax = options["number_of_frames"], dataset.file_meta.TransferSyntaxUID
    if not 0 < count <= blob.size:
        raise damaged(blob, f"it declares {count} frames")
    stored, bits, channels = _stored(dataset, options)
    low = -(1 << bits - 1) if stored.kind == "i" else 0
    bounds = low, low + (1 << bits) - 1
    tables = options["photometric_interpretation"] == "PALETTE COLOR" or bool(dataset.get("ModalityLUTSequence"))
    scalings = [
        (1.0, 0.0) if tables or channels > 1 else _scaling(group)
        for group in _groups(dataset, "PixelValueTransformationSequence", count)
    ]
    positions = [_numbers(part, "ImagePositionPatient", 3) for part in _groups(dataset, "PlanePositionSequence", count)]
    return Picture(
        blob=blob,
        series=str(dataset.get("SeriesInstanceUID") or ""),
        modality=str(dataset.get("Modality") or ""),
        number=next(iter(_numbers(dataset, "InstanceNumber", 1)), None),
        shape=(options["rows"], options["columns"], channels)[: 2 + (channels > 1)],
        dtype=np.result_type(*{rescaled_dtype(stored, bounds, *scaling) for scaling in scalings}),
        bounds=bounds,
        scalings=tuple(scalings),
        positions=tuple(filter(None, positions)),
        orientation=_numbers(_groups(dataset, "PlaneOrientationSequence", count)[0], "ImageOrientationPatient", 6),
        spacing=_spacing(_groups(dataset, "PixelMeasuresSequence", count)[0]),
        syntax=syntax,
        options=options,
        start=None if tables or syntax == _BIG_ENDIAN else start,
        problem=_undecodable(syntax, bits, channels),
    )


def _undecodable(syntax: Any, bits: int, channels: int) -> str | None:
    try:
        decoder = require("pydicom.pixels", "medical").get_decoder(syntax)
    except NotImplementedError:
        return f"its pixels are stored as {syntax.name}, which pydicom cannot decode; export them uncompressed"
    # Pillow takes up these syntaxes, but not at every depth.
    too_deep = bits > 8 and (channels > 1 or "JPEG Extended" in syntax.name)
    if decoder.is_available and not (too_deep and decoder.available_plugins == ("pillow",)):
        return None
    return f"its pixels are stored as {syntax.name}, which needs a decoder; run: pip install {_packages(syntax)}"


def _packages(syntax: Any) -> str:
    return next((names for family, names in _DECODERS.items() if family in syntax.name), "python-gdcm")
