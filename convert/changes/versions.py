"""Telling from a listing which samples are as they were, so that an update need not read them.

A sample's version is a hash of all that it is made from: the versions of its files, and its other values. A dataset
keeps one for each sample. A version that differs only means that the sample is read and compared.
"""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from convert import __version__
from convert.changes.pairing import text_hash
from convert.options import Options
from convert.shards.written import Written
from convert.values.columns import Bad, Column, Split, in_batches
from readers.digests import bytes_digest, value_digests
from readers.loading.hashing import mix
from readers.schema import Array, Field, Values
from readers.storage.store import Store

SUFFIX = ".versions"
_AT_ONCE = 1 << 14
_SMALL_BYTES = 4096


def sample_versions(split: Split, code: str, options: Options) -> Array:
    """0 where it is not known. `code` stands for the --map function."""
    # Class ids can be renumbered with no change to any file.
    listed = [None if field.classes else column.versions() for field, column in split.entries()]
    others = [field for field, own in zip(split.fields, listed, strict=True) if own is None]
    if len(others) == len(listed) or not all(map(_is_small, others)):
        return np.broadcast_to(np.uint64(0), len(split))
    versions = np.full(len(split), text_hash(f"{__version__} {code} {options.map_name}"), np.uint64)
    is_known = np.ones(len(split), bool)
    for (field, column), own in zip(split.entries(), listed, strict=True):
        hashes = _read_hashes(column) if own is None else own
        versions = mix(versions ^ np.uint64(text_hash(repr(replace(field, classes=None)))), hashes)
        is_known &= hashes != 0
    return np.where(is_known, versions, np.uint64(0))


def _is_small(field: Field) -> bool:
    """Whether it costs little to read every value for this."""
    if field.is_blob:
        return field.kind == "text"
    return len(field.varying_axes) < 2 and field.unit_bytes <= _SMALL_BYTES


def _read_hashes(column: Column) -> Array:
    return np.concatenate([_hashes(values) for values in in_batches(column, _AT_ONCE)])


def _hashes(values: Values) -> Array:
    if isinstance(values, np.ndarray) and values.dtype.kind in "biufc":
        return value_digests(values)
    return np.array([text_hash(own) if isinstance(own, str) else _hash(own) for own in values], np.uint64)


def _hash(value: object) -> int:
    return 0 if isinstance(value, Bad) else int(value_digests([np.asarray(value)])[0])


def of_conversion(written: Written, code: str) -> dict[str, bytes]:
    """The file that holds the versions of the samples that were written, by its path."""
    found = [sample_versions(plan.samples, code, plan.preparation.options) for plan in written.plans]
    if not any(versions.any() for versions in found):
        return {}
    return as_file(versions[written.positions(plan)] for versions, plan in zip(found, written.plans, strict=True))


def as_file(by_split: Iterable[Array]) -> dict[str, bytes]:
    """Nothing, if no version is known."""
    versions = np.concatenate(list(by_split))
    return {f"source-{bytes_digest(versions.tobytes())}{SUFFIX}": versions.tobytes()} if versions.any() else {}


def stored_versions(store: Store) -> dict[str, Array]:
    splits = store.manifest.splits
    ends = np.cumsum([split.count for split in splits])
    versions = np.zeros(ends[-1], np.uint64)
    for entry in store.manifest.files:
        if entry.path.endswith(SUFFIX) and entry.size == versions.nbytes:
            versions = np.frombuffer(store.load(entry).buffer, np.uint64)
    return dict(zip((split.name for split in splits), np.split(versions, ends[:-1]), strict=True))
