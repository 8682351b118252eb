"""A Python dataset or iterable, read once into scratch space."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

import xxhash

from convert.options import Options
from convert.sources.containers.python_files import KeptFiles
from convert.sources.containers.python_insides import Insides
from convert.sources.files.scratch import new_file
from convert.sources.files.spool import Spool
from convert.values import samples
from convert.values.columns import Column, Converted, Entry, Source, Split
from convert.values.conversions import each
from convert.values.fields import MismatchError, filled_out, in_mode, widen_all
from readers import images
from readers.errors import DatasetError
from readers.schema import Array, Field, Shape


def _iterate(data: Any, where: str) -> Iterator[Any]:
    indexed = hasattr(data, "__len__") and hasattr(data, "__getitem__")
    # torch's IterableDataset inherits a __getitem__ that only raises.
    streamed = any(kind.__name__ == "IterableDataset" for kind in type(data).__mro__)
    if not indexed and not hasattr(data, "__iter__"):
        raise DatasetError(f"{where}: a {type(data).__name__} is not a path, a dataset or an iterable.")
    count = 0
    try:
        for sample in map(data.__getitem__, range(len(data))) if indexed and not streamed else data:
            yield sample
            count += 1
    except Exception as error:
        raise DatasetError(f"sample {count} of {where} raised {type(error).__name__}: {error}") from error


def _as_dict(sample: Any) -> Mapping[Any, Any]:
    if isinstance(sample, Mapping) and sample:
        return sample
    if hasattr(sample, "_asdict"):
        return sample._asdict()
    if isinstance(sample, tuple | list) and len(sample) == 2:
        return {"image": sample[0], "label": sample[1]}
    raise MismatchError(f"it is a {type(sample).__name__}; give a dict of fields or an (image, label) pair")


def spool_splits(
    parts: Mapping[str | None, Any], scratch: str, options: Options
) -> dict[str | None, tuple[Source, str]]:
    """Files are read in one mode in all splits. Where that would change their values, pixels are stored."""
    found = {name: _spool_samples(data, name or "train", scratch, options) for name, data in parts.items()}
    kept = {
        name: {(field.name, field.mode) for split in source.splits.values() for field in split.fields if field.mode}
        for name, (source, _) in found.items()
    }
    modes = set[tuple[str, str]]().union(*kept.values())
    for name in parts if len(modes) > len(dict(modes)) else ():
        if kept[name]:
            found[name] = _spool_samples(parts[name], name or "train", scratch, replace(options, store="pixels"))
    return found


def _spool_samples(data: Any, split: str, scratch: str, options: Options) -> tuple[Source, str]:
    """A Python dataset or iterable as a source, and a digest of all its values."""
    where, state, insides = f"the Python source {split!r}", xxhash.xxh3_64(), Insides(data)
    seen, spools = _Seen(insides.schema), dict[str, Spool]()
    with ExitStack() as stack:

        def new_spool() -> Spool:
            return Spool(stack.enter_context(open(new_file(scratch), "wb")), state)

        files = KeptFiles(insides, options, new_spool)
        for index, sample in enumerate(_iterate(data, where)):
            values = seen.add(sample, f"sample {index} of {where}")
            files.add(index, seen.fields, values)
            for name, value in values.items():
                if name not in spools:
                    spools[name] = new_spool()
                spools[name].add(value)
    if not seen.fields:
        raise DatasetError(f"{where} has no samples.")
    entries = [files.entry(own) or seen.entry(own, spools[own.name].column(), options.mode) for own in seen.fields]
    whole = Split.of(map(insides.with_meaning, entries))
    state.update(ascii(whole.fields).encode() + insides.stamp())
    source = Source({split: whole}, warnings=insides.warnings + files.warnings())
    if not options.mode and any(len(own) > 1 and (4,) in own for own in seen.channels.values()):
        source.warnings.append("only some images have alpha, which was dropped; --mode RGBA would keep it")
    source.kind, source.why = "python", f"a {type(data).__name__}"
    return source, state.hexdigest()


class _Seen:
    """The fields that cover the samples so far."""

    def __init__(self, known: dict[str, Field]) -> None:
        self._known = known
        self.fields: tuple[Field, ...] = ()
        # For each field of 8-bit PIL images, the channels that it has had.
        self.channels: dict[str, set[Shape]] = {}

    def add(self, sample: Any, where: str) -> dict[str, Any]:
        """The sample's values as columns hold them."""
        described, name = {}, None
        try:
            for name, value in _as_dict(sample).items():
                described[name] = self._describe(name, value)
        except MismatchError as error:
            raise DatasetError(f"{where}{'' if name is None else f', field {name!r}'}: {error}.") from None
        own = {name: field for name, (field, _) in described.items()}
        own = {name: f if name in self._known else samples.as_boxes(f, own.values()) for name, f in own.items()}
        found = tuple(own.values())
        if self.fields:
            _expect_stored_alike(self.fields, found, where)
        self.fields = widen_all(self.fields, found, where)
        return {name: value for name, (_, value) in described.items()}

    def _describe(self, name: Any, value: Any) -> tuple[Field, Any]:
        field, stored = samples.describe(name, value, self._known.get(name))
        if hasattr(value, "getbands") and (field.kind, field.dtype) == ("image", "uint8"):
            self.channels.setdefault(name, set()).add(field.shape[2:])
            if len(self.channels[name]) > 1:
                field = _as_pixels(field)
                self.fields = tuple(_as_pixels(f) if f.name == name else f for f in self.fields)
        return field, stored

    def entry(self, field: Field, column: Column, mode: str | None) -> Entry:
        if len(self.channels.get(field.name, ())) > 1:
            return _in_mode((field, column), mode or "RGB")
        if field.kind == "array" and field.shape[:1] in ((None,), (0,)):
            return field, Converted(column, partial(each, partial(filled_out, field)))
        return field, column


def _as_pixels(field: Field, mode: str = "RGB") -> Field:
    """Only a field of files records its mode."""
    return replace(in_mode(field, mode), mode=None)


def _pixels_in(mode: str, pixels: Array) -> Array:
    return images.to_mode(images.to_pil(pixels), mode)


def _in_mode(entry: Entry, mode: str) -> Entry:
    field, column = entry
    return _as_pixels(field, mode), Converted(column, partial(each, partial(_pixels_in, mode)))


def _expect_stored_alike(fields: tuple[Field, ...], found: tuple[Field, ...], where: str) -> None:
    if {field.name for field in fields if field.encoding} != {field.name for field in found if field.encoding}:
        raise DatasetError(f"{where}: a field holds image files in some samples and something else in others.")
