"""A Python dataset or iterable, read once into scratch space."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any

import xxhash

from convert.sources.files.scratch import new_file
from convert.sources.files.spool import Spool
from convert.values import samples
from convert.values.columns import Converted, Entry, Source, Split
from convert.values.conversions import each
from convert.values.fields import MismatchError, in_mode, widen_all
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


def spool_samples(data: Any, split: str, scratch: str, mode: str | None) -> tuple[Source, str]:
    """A Python dataset or iterable as a source, and a digest of all its values."""
    where, state = f"the Python source {split!r}", xxhash.xxh3_64()
    known = getattr(data, "schema", None)
    known = known if isinstance(known, dict) and all(isinstance(item, Field) for item in known.values()) else {}
    fields: tuple[Field, ...] = ()
    spools: dict[str, Spool] = {}
    # For each field of 8-bit PIL images, the channels that it has had.
    channels: dict[str, set[Shape]] = {}
    with ExitStack() as stack:
        for index, sample in enumerate(_iterate(data, where)):
            described, name = {}, None
            try:
                for name, value in _as_dict(sample).items():
                    field, stored = samples.describe(name, value, known.get(name))
                    if hasattr(value, "getbands") and (field.kind, field.dtype) == ("image", "uint8"):
                        seen = channels.setdefault(name, set())
                        seen.add(field.shape[2:])
                        if len(seen) > 1:
                            field = _as_pixels(field)
                            fields = tuple(_as_pixels(f) if f.name == name else f for f in fields)
                    described[name] = field, stored
            except MismatchError as error:
                subject = f"sample {index} of {where}" + ("" if name is None else f", field {name!r}")
                raise DatasetError(f"{subject}: {error}.") from None
            found = tuple(field for field, _ in described.values())
            found = tuple(field if field.name in known else samples.as_boxes(field, found) for field in found)
            if any(field.encoding for field in (*fields, *found)) and fields:
                _expect_stored_alike(fields, found, f"sample {index} of {where}")
            fields = widen_all(fields, found, f"sample {index} of {where}")
            for name, (_, value) in described.items():
                if name not in spools:
                    spools[name] = Spool(stack.enter_context(open(new_file(scratch), "wb")), state)
                spools[name].add(value)
    if not fields:
        raise DatasetError(f"{where} has no samples.")
    fields = tuple(map(partial(_with_classes, data, known), fields))
    state.update(ascii(fields).encode())
    mixed = {name for name, seen in channels.items() if len(seen) > 1}
    entries = [(field, spools[field.name].column()) for field in fields]
    source = Source({split: Split.of(_in_mode(e, mode or "RGB") if e[0].name in mixed else e for e in entries)})
    if not mode and any((4,) in channels[name] for name in mixed):
        source.warnings.append("only some images have alpha, which was dropped; --mode RGBA would keep it")
    source.kind, source.why = "python", f"a {type(data).__name__}"
    return source, state.hexdigest()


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


def _with_classes(data: Any, known: dict[str, Field], field: Field) -> Field:
    """Class names from one of our own datasets, or from `.classes` as torchvision's have it."""
    names = (
        known[field.name].classes
        if field.name in known
        else getattr(data, "classes", None)
        if field.name == "label"
        else None
    )
    if isinstance(names, Mapping) and field.kind == "label":
        by_id = names if all(isinstance(key, Integral) for key in names) else {n: name for name, n in names.items()}
        if by_id.keys() != set(range(len(names))):
            raise DatasetError("the Python source's .classes must be a list, or a dict that numbers the names from 0.")
        names = [by_id[number] for number in range(len(names))]
    return replace(field, classes=tuple(map(str, names))) if field.kind == "label" and names is not None else field
