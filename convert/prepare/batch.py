"""One batch, from a source's values to the values that are stored. Conversion, verify and inspect all use it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from convert.options import Options
from convert.prepare import pictures, user_function
from convert.prepare.pictures import ImageFile
from convert.reports import Skipped
from convert.values import samples
from convert.values.columns import Bad, Split, pick
from convert.values.fields import MismatchError, as_stored, in_mode, widen_all
from convert.values.image_headers import natural_mode, read_header
from readers import limits
from readers.digests import value_digests
from readers.errors import DatasetError
from readers.images import ImageError
from readers.schema import Field, Indices, Values, picture_fields, rival_pictures

# Each value of one sample with its field, by name.
Sample = dict[str, tuple[Field, Any]]


@dataclass(frozen=True)
class Preparation:
    """`modes` say how each field of image files is decoded, and `fields` what is stored; empty until planned."""

    split: str
    options: Options
    modes: dict[str, str] = field(default_factory=dict)
    fields: tuple[Field, ...] = ()


@dataclass
class Prepared:
    """`fields` is the tightest description of `values`; `positions` are the surviving samples' places in the source."""

    positions: Indices
    values: dict[str, Values]
    fields: tuple[Field, ...] = ()
    modes: dict[str, str] = field(default_factory=dict)
    skipped: list[Skipped] = field(default_factory=list)
    # For each thing that decoding drops: in how many files, and the first of them.
    losses: dict[str, tuple[int, str]] = field(default_factory=dict)
    decoded: bool = False

    def stored(self, fields: tuple[Field, ...]) -> list[Values]:
        return [as_stored(self.values[item.name], item) for item in fields]


def add_losses(losses: dict[str, tuple[int, str]], more: dict[str, tuple[int, str]]) -> None:
    for loss, (count, example) in more.items():
        before, first = losses.get(loss, (0, example))
        losses[loss] = before + count, first


def decodes(fields: tuple[Field, ...], options: Options) -> bool:
    """Whether values are computed, rather than stored as they come."""
    return options.map is not None or any(pictures.is_rewritten(item, options) for item in picture_fields(fields))


def sample_name(split: str, position: int, key: str | None) -> str:
    return f"sample {position} of {split!r}" + ("" if key is None else f" ({key!r})")


def prepare(split: Split, indices: Indices, positions: Indices, preparation: Preparation) -> Prepared:
    """Read `indices` of `split`, whose places in the whole source are `positions`."""
    return _Batch(split, indices, positions, preparation).run()


class _Batch:
    def __init__(self, split: Split, indices: Indices, positions: Indices, preparation: Preparation) -> None:
        self._preparation, self._options, self._fields = preparation, preparation.options, split.fields
        self._out = Prepared(positions, split.read(indices), modes=dict(preparation.modes))
        self._keys = self._out.values.get("key")
        self._bad: dict[int, str] = {}

    def run(self) -> Prepared:
        out, rows = self._out, range(len(self._out.positions))
        for item in self._fields:
            values = out.values[item.name]
            if isinstance(values, list) and Bad in set(map(type, values)):
                self._bad = {row: v.reason for row, v in enumerate(values) if isinstance(v, Bad)} | self._bad
        for item in self._fields:
            if item.encoding:
                out.values[item.name] = self._open_images(item, out.values[item.name])
        out.decoded = decodes(self._fields, self._options)
        kept = self._by_sample(rows) if out.decoded else self._by_column()
        if self._bad and self._options.on_error == "fail":
            row = min(self._bad)
            raise DatasetError(
                f"{self._name(row)}: {self._bad[row]}. Mend it, or pass --on-error skip to leave it out."
            )
        bad = sorted(self._bad.items())
        out.skipped = [
            Skipped(self._preparation.split, int(out.positions[row]), self._key(row), why) for row, why in bad
        ]
        if kept is not None:
            out.positions = out.positions[kept]
        return out

    def _key(self, row: int) -> str | None:
        return self._keys[row] if isinstance(self._keys, list) and isinstance(self._keys[row], str) else None

    def _name(self, row: int) -> str:
        return sample_name(self._preparation.split, int(self._out.positions[row]), self._key(row))

    def _open_images(self, item: Field, files: Values) -> list[Any]:
        """Check each file's header, and settle the mode that covers them all."""
        exif, mode, headers = self._options.exif and item.exif, self._out.modes.get(item.name), {}
        for row, data in enumerate(files):
            try:
                if row not in self._bad:
                    headers[row] = read_header(data, exif)
                    mode = pictures.mode_covering(item, self._options, mode, headers[row])
            except ImageError as error:
                self._bad[row] = f"bad {item.kind}: {error}"
            except MismatchError as error:
                raise DatasetError(f"{self._name(row)}: {error}.") from None
        opened: list[Any] = [None] * len(files)
        for row, header in headers.items():
            self._out.modes[item.name] = mode = str(mode)
            opened[row] = ImageFile(files[row], header, mode, exif)
            if losses := header.losses_in(mode):
                add_losses(self._out.losses, dict.fromkeys(losses, (1, self._name(row))))
            # Whether deep values fit another mode shows only on decoding.
            narrowed = header.mode.startswith(("I", "F")) and mode != natural_mode(header.mode, item.kind)
            if self._options.check_images or narrowed:
                try:
                    opened[row].pixels()
                except ImageError as error:
                    self._bad[row] = f"bad {item.kind}: {error}"
        return opened

    def _by_column(self) -> Indices | None:
        """The fast path: values are stored as they came."""
        out = self._out
        for item in self._fields:
            if item.kind == "text":
                out.values[item.name] = self._encode_text(item, out.values[item.name])
            if item.varying_axes:
                self._check_sizes(item, out.values[item.name])
        kept = np.setdiff1d(np.arange(len(out.positions)), list(self._bad)) if self._bad else None
        if kept is not None:
            out.values = {name: pick(values, kept) for name, values in out.values.items()}
        if kept is None or len(kept):
            out.fields = tuple(
                self._close_images(item) if item.encoding else self._covering(item) for item in self._fields
            )
        return kept

    def _covering(self, item: Field) -> Field:
        """Some sources know only their first values' shape and type, so a list of arrays is held against those."""
        values = self._out.values[item.name]
        if item.is_blob or item.kind == "label" or not isinstance(values, list):
            return item
        forms = {(value.dtype, value.shape): row for row, value in enumerate(values) if isinstance(value, np.ndarray)}
        for (dtype, shape), row in forms.items():
            item = widen_all((item,), (replace(item, dtype=dtype.name, shape=shape),), self._name(row))[0]
        return item

    def _close_images(self, item: Field) -> Field:
        files = self._out.values[item.name]
        self._out.values[item.name] = [file.data for file in files]
        extensions, heights, widths, *_ = map(set, zip(*(file.header for file in files), strict=True))
        size = tuple(sides.pop() if len(sides) == 1 else None for sides in (heights, widths))
        encoding = extensions.pop() if len(extensions) == 1 else "mixed"
        return in_mode(replace(item, shape=size, encoding=encoding, exif=files[0].exif), files[0].mode)

    def _encode_text(self, item: Field, texts: Values) -> list[bytes]:
        try:
            return list(map(str.encode, texts))
        except (TypeError, UnicodeError):
            encoded = []
        for row, text in enumerate(texts):
            try:
                encoded.append(b"" if row in self._bad else text.encode())
            except UnicodeError:
                self._bad[row] = f"field {item.name!r} is not valid Unicode"
                encoded.append(b"")
        return encoded

    def _check_sizes(self, item: Field, values: Values) -> None:
        if item.kind == "text" and max(map(len, values)) <= limits.VALUE_BYTES:
            return
        for row, value in enumerate(values):
            if row not in self._bad and _size(value) > limits.VALUE_BYTES:
                self._bad[row] = f"field {item.name!r} is over the limit of 1 GiB for one value"

    def _by_sample(self, rows: range) -> Indices:
        """One sample at a time, so that only one full-size picture is in memory at once."""
        out, kept = self._out, []
        columns: dict[str, list[Any]] = {}
        for row in rows:
            if row in self._bad:
                continue
            sample = {item.name: (item, out.values[item.name][row]) for item in self._fields}
            try:
                mapped = sample if self._options.map is None else self._map(sample, row)
                if mapped is None:
                    continue
                fields, values = self._finish(mapped)
            except (ImageError, UnicodeError) as error:
                self._bad[row] = f"bad {'image' if isinstance(error, ImageError) else 'text'}: {error}"
                continue
            out.fields = widen_all(out.fields, fields, self._name(row))
            for item, value in zip(fields, values, strict=True):
                columns.setdefault(item.name, []).append(value)
            kept.append(row)
        planned = {item.name: item for item in self._preparation.fields}
        for item in out.fields:
            # A file that the user's function left alone is decoded after all if it changed others in the field.
            as_files = item.encoding and planned.get(item.name, item).encoding
            values = columns[item.name]
            columns[item.name] = [
                (v.data if as_files else v.pixels()) if isinstance(v, ImageFile) else v for v in values
            ]
        out.values = dict(columns)
        return np.array(kept, np.int64)

    def _finish(self, sample: Sample) -> tuple[tuple[Field, ...], list[Any]]:
        fields, values = [], []
        if self._options.size and (rivals := rival_pictures(item for item, _ in sample.values())):
            raise DatasetError(f"--resize: any of {rivals} could be the picture. Name it with --field NAME:image=NAME.")
        spatial = {item.name for item in picture_fields(item for item, _ in sample.values())}
        for name, (item, value) in sample.items():
            if name in spatial and pictures.is_rewritten(item, self._options):
                value = pictures.rewrite(value, item, self._options)
            if isinstance(value, ImageFile):
                item = value.field(name, item.kind)
            elif name in spatial:
                item = Field(name, item.kind, value.dtype.name, value.shape)
            elif item.kind == "text":
                value = value.encode()
            elif isinstance(value, np.ndarray) and item.kind == "array":
                item = replace(item, dtype=value.dtype.name, shape=value.shape)
            if _size(value) > limits.VALUE_BYTES:
                raise ImageError(f"field {name!r} is over the limit of 1 GiB for one value")
            fields.append(item)
            values.append(value)
        return tuple(fields), values

    def _map(self, sample: Sample, row: int) -> Sample | None:
        function = user_function.load_function(self._options.map or "")
        given = {name: _as_read(item, value) for name, (item, value) in sample.items()}
        before = {name: value_digests([given[name]]) for name, (item, _) in sample.items() if item.encoding}
        with user_function.ONE_AT_A_TIME:
            try:
                result = function(dict(given))
            except (Exception, SystemExit) as error:
                raise DatasetError(f"{self._name(row)}: --map raised {type(error).__name__}: {error}") from error
            return None if result is None else self._described(result, sample, given, before, row)

    def _described(
        self, result: Any, sample: Sample, given: dict[str, Any], before: dict[str, Any], row: int
    ) -> Sample:
        """The function's result. A file whose pixels are as they were `before` stays a file."""
        if not isinstance(result, Mapping) or not result:
            raise DatasetError(f"{self._name(row)}: --map must return a dict of fields or None, not {result!r:.40}.")
        mapped = {}
        for name, value in result.items():
            was = sample[name][0] if name in sample else None
            if name in before and value is given[name] and value_digests([value]) == before[name]:
                mapped[name] = sample[name]
                continue
            try:
                item, value = samples.describe(name, value, was)
                if isinstance(value, Bad):
                    raise ImageError(value.reason.removeprefix("bad image: "))
                if item.encoding:
                    header = read_header(value, self._options.exif)
                    mode = pictures.mode_covering(item, self._options, None, header)
                    value = ImageFile(value, header, mode, self._options.exif)
            except MismatchError as error:
                raise DatasetError(f"{self._name(row)}: --map gave field {name!r}, but {error}.") from None
            # Class names hold only while the ids are left as they were.
            unchanged = was and was.kind == item.kind == "label" and value == given[name]
            mapped[name] = (was if was and unchanged else item), value
        found = [item for item, _ in mapped.values()]
        return {
            n: (item if n in sample else samples.as_boxes(item, found), value) for n, (item, value) in mapped.items()
        }


def _as_read(item: Field, value: Any) -> Any:
    """A value as a Dataset would give it."""
    if isinstance(value, ImageFile):
        return value.pixels()
    return (
        value
        if item.is_blob
        else int(value)
        if item.kind == "label"
        else np.array(value, np.result_type(item.dtype, value))[()]
    )


def _size(value: Any) -> int:
    data = value.data if isinstance(value, ImageFile) else value
    return len(data) if isinstance(data, bytes) else int(np.asarray(data).nbytes)
