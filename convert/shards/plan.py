"""A conversion's plan: what each split will hold, cut into shards that can be written independently."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import chain

import numpy as np

from convert.options import Options, flag
from convert.prepare.batch import Preparation, Prepared, prepare
from convert.values.columns import Source, Split
from convert.values.fields import check_limits, widen_all
from readers import limits
from readers.digests import bytes_digest
from readers.errors import DatasetError
from readers.formats import FORMATS
from readers.formats.base import offsets_name
from readers.loading.hashing import key_of
from readers.loading.order import permute
from readers.manifest import FileEntry, ShardEntry, digests_path
from readers.schema import PICTURE_KINDS, Array, Field, Indices, Values, picture_fields
from readers.text import format_size, slugs

SHARD_BYTES = 256 << 20
# Unless a shard size is given. It keeps what is held for each sample of a shard small, however small the samples are.
SHARD_SAMPLES = 1 << 20
BATCH_BYTES = 4 << 20
BATCH_SAMPLES = 8192
_SMALLEST_SHARD = 256 << 10
_PROBES = 16
# Small enough that every thread gets some, and that the full-size files behind small outputs fit in memory.
DECODED_BATCH = 16


@dataclass(frozen=True)
class SplitPlan:
    """Shard `n` holds the samples from `bounds[n]` to `bounds[n + 1]` of the output order."""

    slug: str
    samples: Split
    preparation: Preparation
    bounds: list[int]
    batch_samples: int
    size: int
    decodes: bool

    def positions(self, first: int, end: int) -> Indices:
        return source_positions(np.arange(first, end), len(self.samples), self.preparation.options.shuffle)

    def batches(self) -> Iterator[Indices]:
        """The source positions of the whole split, a batch at a time, in output order."""
        for first in range(0, len(self.samples), self.batch_samples):
            yield self.positions(first, min(first + self.batch_samples, len(self.samples)))

    def read(self, positions: Indices) -> Prepared:
        return prepare(self.samples, positions, positions, self.preparation)


def batch_size(sample_bytes: float, decodes: bool = False) -> int:
    return int(np.clip(BATCH_BYTES // max(sample_bytes, 1), 1, DECODED_BATCH if decodes else BATCH_SAMPLES))


def source_positions(places: Indices, length: int, seed: int | None) -> Indices:
    # Not the key of any loader's epoch, which would then apply the same permutation twice.
    return places if seed is None else permute(places, length, key_of(seed, -1))


def make_plan(source: Source, options: Options, probes: Mapping[str, Sequence[int]] | None = None) -> list[SplitPlan]:
    """Plan from a few samples of each split, and from `probes`: samples that did not fit an earlier plan."""
    _check_applicable(source, options)
    lenient = replace(options, on_error="skip", check_images=False)
    modes: dict[str, str] = {}
    while True:
        before = dict(modes)
        seen = {
            name: _probe(split, Preparation(name, lenient, modes), (probes or {}).get(name, ()))
            for name, split in source.splits.items()
        }
        # Pixels that were computed before the modes were settled may have another shape now.
        if modes == before or not any(probe.decodes for probe in seen.values()):
            break
    plans = []
    for slug, (name, split) in zip(slugs(source.splits), source.splits.items(), strict=True):
        probe = seen[name]
        check_limits(probe.fields, f"split {name!r}")
        fields = with_slugs(probe.fields)
        sizes = _stored_sizes(split, probe, options)
        total = int(sizes.sum() if isinstance(sizes, np.ndarray) else sizes * len(split))
        largest = max(total / len(split), *(sum(sample.values()) for sample in probe.sizes))
        batch = batch_size(largest, probe.decodes)
        bounds = cut(sizes, len(split), total, options)
        plans.append(
            SplitPlan(slug, split, Preparation(name, options, modes, fields), bounds, batch, total, probe.decodes)
        )
    _check_shard_count(plans, options)
    return plans


def _check_shard_count(plans: Sequence[SplitPlan], options: Options) -> None:
    """Refuse now if even the shortest entries for these shards would take the manifest over its limit."""
    reader, digest, least = FORMATS[options.to].reader(), bytes_digest(b""), 0
    for plan in plans:
        names = {f"{plan.slug}/{reader.data_name(0, field)}" for field in plan.preparation.fields}
        names.add(digests_path(plan.slug, 0))
        if reader.indexed(plan.preparation.fields):
            names.add(f"{plan.slug}/{offsets_name(0)}")
        entry = ShardEntry(0, 0, digest, {}, tuple(FileEntry(name, 0, digest) for name in names))
        least += (len(plan.bounds) - 1) * len(json.dumps(asdict(entry)))
    if least > limits.MANIFEST_BYTES:
        count = sum(len(plan.bounds) - 1 for plan in plans)
        raise DatasetError(
            f"there would be {count:,} shards of {format_size(options.shard_bytes or SHARD_BYTES)}, too many for a "
            f"manifest of {format_size(limits.MANIFEST_BYTES)}. Raise --shard-size, and give it a unit, as in 256MiB."
        )


def with_slugs(fields: tuple[Field, ...]) -> tuple[Field, ...]:
    named = zip(fields, slugs(field.name for field in fields), strict=True)
    return tuple(replace(field, slug=slug) for field, slug in named)


def plan_stamp(plans: Sequence[SplitPlan]) -> str:
    outline = [
        (plan.slug, plan.bounds, plan.batch_samples, plan.preparation.modes, plan.preparation.fields) for plan in plans
    ]
    return bytes_digest(ascii(outline).encode())


def _check_applicable(source: Source, options: Options) -> None:
    if options.map is not None:
        return
    fields = [field for split in source.splits.values() for field in split.fields]
    possible = {
        "resize": any(picture_fields(split.fields) for split in source.splits.values()),
        "store": any(field.kind in PICTURE_KINDS for field in fields),
        "mode": any(field.kind == "image" for field in fields),
    }
    for name in options.given():
        if not possible.get(name, True):
            raise DatasetError(
                f"{flag(name)} needs an image field, and there is none. Name one with --field NAME:image=SOURCE."
            )


@dataclass(frozen=True)
class _Probe:
    """What a few samples became. `sizes` holds each one's stored bytes, field by field."""

    fields: tuple[Field, ...]
    sizes: list[dict[str, int]]
    decodes: bool


def _probe(split: Split, preparation: Preparation, extra: Sequence[int]) -> _Probe:
    """Prepare a few samples, one at a time. Widens `preparation.modes` in place."""
    check_limits(split.fields, f"split {preparation.split!r}")
    length = len(split)
    slow = any(column.sequential for column in split.columns)
    spread = np.arange(min(length, _PROBES)) if slow else np.linspace(0, length - 1, _PROBES).astype(np.int64)
    chosen = list(dict.fromkeys([*spread.tolist(), *extra]))
    fields: tuple[Field, ...] = ()
    sizes: list[dict[str, int]] = []
    decodes = False
    # If all of the chosen samples are bad or dropped, the search goes on through the rest.
    for number, position in enumerate(chain(chosen, range(length))):
        if sizes and number >= len(chosen):
            break
        index = np.array([position])
        batch = prepare(split, index, index, replace(preparation, fields=fields))
        decodes = batch.decoded
        if decodes and batch.modes != preparation.modes:
            fields, sizes = (), []
        preparation.modes.update(batch.modes)
        if batch.fields:
            fields = widen_all(fields, batch.fields, f"sample {position} of {preparation.split!r}")
            sizes.append({name: _bytes_in(values) for name, values in batch.values.items()})
    if not sizes:
        first = np.zeros(1, np.int64)
        bad = prepare(split, first, first, preparation).skipped
        cause = f"for the first ({bad[0].key or 0!r}): {bad[0].reason}" if bad else "--map dropped them"
        raise DatasetError(f"none of the {length:,} samples of {preparation.split!r} can be converted; {cause}.")
    return _Probe(fields, sizes, decodes)


def _bytes_in(values: Values) -> int:
    return sum(len(value) if isinstance(value, bytes) else np.asarray(value).nbytes for value in values)


def _stored_sizes(split: Split, probe: _Probe, options: Options) -> Array | float:
    """About what each sample will take on disk, or one figure for all."""
    total: Array | float = 0.0
    for field in probe.fields:
        column = None if probe.decodes or not field.varying_axes else split.column(field.name)
        known = None if column is None else column.sizes()
        estimate = sum(sizes[field.name] for sizes in probe.sizes) / len(probe.sizes)
        total = total + (estimate if known is None else known) + FORMATS[options.to].overhead
    if isinstance(total, np.ndarray):
        return total[source_positions(np.arange(len(split)), len(split), options.shuffle)] + 1
    return max(total, 1.0)


def cut(sizes: Array | float, length: int, total: int, options: Options) -> list[int]:
    """Boundaries of shards of nearly equal size."""
    count = math.ceil(total / (options.shard_bytes or SHARD_BYTES))
    if options.shard_bytes is None:
        wanted = min(FORMATS[options.to].min_shards, total // _SMALLEST_SHARD)
        count = max(count, wanted, math.ceil(length / SHARD_SAMPLES))
    count = min(max(count, 1), length)
    if isinstance(sizes, np.ndarray):
        inner = (sizes.cumsum() - sizes / 2).searchsorted(np.arange(1, count) * (total / count)).tolist()
    else:
        inner = [length * number // count for number in range(1, count)]
    return sorted({0, *inner, length})


def is_sorted_by_class(plan: SplitPlan) -> bool:
    """Whether long runs of samples share a class, judged from a few stretches of the split."""
    column = plan.samples.labels()
    if column is None or plan.preparation.options.shuffle is not None:
        return False
    starts = np.linspace(0, max(0, len(column) - 64), 8).astype(np.int64)
    indices = np.unique((starts[:, None] + np.arange(min(64, len(column)))).ravel())
    labels = np.array([value for value in column.read(indices) if isinstance(value, int | np.integer)], np.int64)
    shares = np.unique(labels, return_counts=True)[1] / max(len(labels), 1)
    changes_if_shuffled = (1 - (shares**2).sum()) * len(labels)
    return len(shares) > 1 and np.count_nonzero(np.diff(labels)) < 0.6 * changes_if_shuffled
