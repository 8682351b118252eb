"""One batch, from a source's values to the values that are stored. Conversion, verify and inspect all use it."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from convert.options import Options
from convert.prepare import alignment, checks, files, mapping, palettes, pictures, resizing
from convert.prepare.log import BatchLog, Losses
from convert.prepare.pictures import Described, ImageFile
from convert.prepare.rich import RichFile
from convert.reports import Skipped
from convert.values.classes import as_id_list, is_multi_hot
from convert.values.columns import Split, pick
from convert.values.fields import as_stored, filled_out, formed_as, widen_all, with_sound_roles
from readers.images import ImageError
from readers.schema import Field, Indices, Values, picture_fields


@dataclass(frozen=True)
class Preparation:
    """`modes` hold all that is settled about each field of image files, and `fields` what is stored.

    Both are empty at first, and grow as the plan looks at samples.
    """

    split: str
    options: Options
    modes: dict[str, str] = field(default_factory=dict)
    fields: tuple[Field, ...] = ()

    @property
    def is_planned(self) -> bool:
        """Fields get their names on disk last of all."""
        return any(item.slug for item in self.fields)


@dataclass
class Prepared:
    """`fields` is the tightest description of `values`; `positions` are the surviving samples' places in the source."""

    positions: Indices
    values: dict[str, Values]
    fields: tuple[Field, ...] = ()
    modes: dict[str, str] = field(default_factory=dict)
    skipped: list[Skipped] = field(default_factory=list)
    losses: Losses = field(default_factory=dict)
    decoded: bool = False

    def stored(self, fields: tuple[Field, ...]) -> list[Values]:
        return [as_stored(self.values[item.name], item) for item in fields]


def decodes(fields: tuple[Field, ...], options: Options) -> bool:
    """Whether the options have values computed, rather than stored as they come."""
    return options.map is not None or any(pictures.is_rewritten(item, options) for item in picture_fields(fields))


def prepare(split: Split, indices: Indices, positions: Indices, preparation: Preparation) -> Prepared:
    """Read `indices` of `split`, whose places in the whole source are `positions`."""
    return _Batch(split, indices, positions, preparation).run()


class _Batch:
    def __init__(self, split: Split, indices: Indices, positions: Indices, preparation: Preparation) -> None:
        self._preparation, self._options = preparation, preparation.options
        self._fields = with_sound_roles(tuple(replace(item, slug="") if item.slug else item for item in split.fields))
        self._out = Prepared(positions, split.read(indices), modes=dict(preparation.modes))
        self._log = BatchLog(preparation.split, positions, self._out.values.get("key"))

    def run(self) -> Prepared:
        out, log = self._out, self._log
        for item in self._fields:
            log.reject_bad_values(out.values[item.name])
        out.decoded = decodes(self._fields, self._options)
        for item in self._fields:
            if item.encoding:
                self._open_files(item)
        out.values |= alignment.follow_exif(self._fields, out.values, log)
        kept = self._by_sample() if out.decoded else self._by_column()
        out.skipped, out.losses = log.skipped(self._options.on_error), log.losses
        if kept is not None:
            out.positions = out.positions[kept]
        return out

    def _open_files(self, item: Field) -> None:
        out = self._out
        opened = files.open_files(item, out.values[item.name], out.modes, self._options, self._log)
        out.values[item.name] = opened.files
        out.modes |= opened.modes
        # A field that ceases to be stored as pixels overturns the plan too, and only a decoded batch may do that.
        if any(modes.get(files.pixels_key(item.name)) for modes in (out.modes, self._preparation.modes)):
            out.decoded = True
        if item.kind == "mask":
            key = palettes.model_key(item.name)
            if not self._preparation.is_planned:
                out.modes[key] = palettes.best_model(opened.files, out.modes.get(key, ""))
            palettes.check_ids(item.name, opened.files, out.modes.get(key, ""), self._log)

    def _by_column(self) -> Indices | None:
        """The fast path: values are stored as they came."""
        out, log = self._out, self._log
        for item in self._fields:
            if item.kind == "text":
                out.values[item.name] = checks.encode_text(item, out.values[item.name], log)
            if item.varying_axes:
                checks.check_sizes(item, out.values[item.name], log)
        fields = [checks.covering(item, out.values[item.name], log) for item in self._fields]
        kept = np.setdiff1d(np.arange(len(out.positions)), list(log.bad)) if log.bad else None
        if kept is not None:
            out.values = {name: pick(values, kept) for name, values in out.values.items()}
            if not len(kept):
                return kept
        for at, item in enumerate(fields):
            if item.encoding:
                fields[at], out.values[item.name] = files.close_files(item, list(out.values[item.name]))
        out.fields = tuple(fields)
        return kept

    def _by_sample(self) -> Indices:
        """One sample at a time, so that only one full-size picture is in memory at once."""
        out, log, kept = self._out, self._log, []
        columns: dict[str, list[Any]] = {}
        for row in range(len(out.positions)):
            try:
                sample = None if row in log.bad else self._sample(row)
            except (ImageError, UnicodeError) as error:
                log.reject(row, f"bad {'image' if isinstance(error, ImageError) else 'text'}: {error}")
                continue
            if sample is None:
                continue
            out.fields = widen_all(out.fields, with_sound_roles(tuple(f for f, _ in sample.values())), log.name(row))
            for name, (_, value) in sample.items():
                columns.setdefault(name, []).append(value)
            kept.append(row)
        planned = {item.name: item for item in self._preparation.fields}
        out.fields = tuple(formed_as(item, planned.get(item.name, item)) for item in out.fields)
        out.values = {item.name: _closed(item, planned.get(item.name, item), columns[item.name]) for item in out.fields}
        return np.array(kept, np.int64)

    def _sample(self, row: int) -> Described | None:
        sample: Described = {}
        for item in self._fields:
            value = self._out.values[item.name][row]
            sample[item.name] = value.described() if isinstance(value, RichFile) else (item, value)
        if self._options.map is not None:
            mapped = mapping.apply(sample, self._options, row, self._log)
            if mapped is None:
                return None
            fields = with_sound_roles(tuple(item for item, _ in mapped.values()))
            sample = {item.name: (item, mapped[item.name][1]) for item in fields}
        spatial = picture_fields(item for item, _ in sample.values())
        changed, names = self._rewrite(sample, spatial, row), {item.name for item in spatial}
        return {
            name: _as_stored(item, changed.get(name, value), name in names) for name, (item, value) in sample.items()
        }

    def _rewrite(self, sample: Described, spatial: list[Field], row: int) -> dict[str, Any]:
        """The values that --mode, --resize and --store change."""
        options = self._options
        rewritten = [item for item in spatial if pictures.is_rewritten(item, options)]
        pixels = {item.name: pictures.decoded(sample[item.name][1], item, options) for item in rewritten}
        if options.size:
            pixels = resizing.resize(sample, pixels, options.size, partial(self._log.lose, row))
        return pixels | {item.name: pictures.as_asked(pixels[item.name], item, options) for item in rewritten}


def _closed(item: Field, planned: Field, values: list[Any]) -> list[Any]:
    """A file that the user's function left alone is decoded after all if it changed others in the field."""
    as_files = item.encoding and planned.encoding
    values = [(v.data if as_files else v.pixels()) if isinstance(v, ImageFile) else v for v in values]
    return [filled_out(item, value) if isinstance(value, np.ndarray) else value for value in values]


def _as_stored(item: Field, value: Any, is_picture: bool) -> tuple[Field, Any]:
    """A value as it is stored, with the tightest field for it."""
    if isinstance(value, ImageFile):
        item = value.field(item.name, item.kind)
    elif is_picture:
        item = Field(item.name, item.kind, value.dtype.name, value.shape, role=item.role)
    elif item.kind == "text":
        value = value.encode()
    elif isinstance(value, np.ndarray) and item.kind == "array":
        tight = replace(item, dtype=value.dtype.name, shape=value.shape)
        item = tight if is_multi_hot(item) else as_id_list(tight)
    if checks.is_too_large(value):
        raise ImageError(checks.too_large(item))
    return item, value
