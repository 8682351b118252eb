"""Statistics that need every sample, gathered in one streaming pass."""

from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any

import numpy as np

from convert.prepare.batch import Prepared
from convert.progress import Observer
from convert.reports import Skipped
from convert.shards.plan import SplitPlan
from readers import images
from readers.digests import value_digests
from readers.loading.machine import cores
from readers.loading.prefetch import prefetch
from readers.schema import Array, Field, Indices, is_picture_shape, parallel_names, picture_fields

_EXAMPLES = 5
# Every 8-bit id, and a bound on memory where the values are not ids at all.
_MOST_IDS = 256


@dataclass
class MaskId:
    """`id` is a number, or a colour such as `#ff0000`. `samples` counts those that have it."""

    id: int | float | str
    pixels: int
    samples: int


@dataclass
class MaskStatistics:
    """The lowest ids, in order; `more` says that there are others. `blank` counts masks that are all zero."""

    ids: list[MaskId]
    more: bool
    blank: int


@dataclass
class SplitStatistics:
    """Of the split's main `field`, in its own units. `duplicates` counts samples that repeat an earlier one."""

    field: str
    dtype: str | None
    mean: list[float] | None
    std: list[float] | None
    not_finite: int
    distinct_sizes: int
    common_sizes: dict[str, int]
    smallest: str | None
    largest: str | None
    duplicates: int
    duplicate_examples: list[list[str]]
    bad: int
    bad_examples: list[Skipped]
    masks: dict[str, MaskStatistics]


@dataclass
class Overlap:
    """`count` samples of the second split are also in the first."""

    splits: tuple[str, str]
    count: int
    examples: list[list[str]]


@dataclass
class Statistics:
    splits: dict[str, SplitStatistics] = field(default_factory=dict)
    shared: list[Overlap] = field(default_factory=list)


@dataclass
class _MaskTally:
    """Holds one id more than is reported, to tell whether there are more."""

    pixels: Counter[Any] = field(default_factory=Counter)
    samples: Counter[Any] = field(default_factory=Counter)
    blank: int = 0

    def add(self, other: "_MaskTally") -> None:
        self.pixels.update(other.pixels)
        self.samples.update(other.samples)
        self.blank += other.blank
        for id in sorted(self.pixels)[_MOST_IDS + 1 :]:
            del self.pixels[id], self.samples[id]

    def observe(self, mask: Array, coloured: bool) -> None:
        if coloured:
            mask = mask[..., :3] @ np.array([1 << 16, 1 << 8, 1])
        numbers = mask.astype(np.uint8) if mask.dtype == bool else mask[np.isfinite(mask)]
        found, counts = np.unique(numbers, return_counts=True)
        values = [int(value) if value % 1 == 0 else value for value in found[: _MOST_IDS + 1].real.tolist()]
        ids = [f"#{id:06x}" if coloured else id for id in values]
        self.add(_MaskTally(Counter(dict(zip(ids, counts.tolist(), strict=False))), Counter(ids), int(not found.any())))

    def summary(self) -> MaskStatistics:
        ids = [MaskId(id, self.pixels[id], self.samples[id]) for id in sorted(self.pixels)]
        return MaskStatistics(ids[:_MOST_IDS], len(ids) > _MOST_IDS, self.blank)


@dataclass
class _Tally:
    """`moments` has a column for each channel, and rows for the count, the mean and the sum of squared deviations."""

    moments: Array | None = None
    not_finite: int = 0
    shapes: Counter[tuple[int, ...]] = field(default_factory=Counter)
    digests: list[Array] = field(default_factory=list)
    positions: list[Indices] = field(default_factory=list)
    bad: list[Skipped] = field(default_factory=list)
    masks: dict[str, _MaskTally] = field(default_factory=dict)

    def add_moments(self, other: Array | None) -> None:
        if self.moments is None or other is None:
            self.moments = other if self.moments is None else self.moments
            return
        # Grey files may come before the first colour one has shown that all are read as RGB.
        (count, mean, spread), (more, their_mean, their_spread) = np.broadcast_arrays(self.moments, other)
        total, gap = np.maximum(count + more, 1), their_mean - mean
        self.moments = np.stack(
            [count + more, mean + gap * more / total, spread + their_spread + gap**2 * count * more / total]
        )

    def add(self, other: "_Tally") -> None:
        self.add_moments(other.moments)
        self.not_finite += other.not_finite
        self.shapes += other.shapes
        self.digests += other.digests
        self.positions += other.positions
        self.bad += other.bad
        for name, tally in other.masks.items():
            self.masks.setdefault(name, _MaskTally()).add(tally)

    def observe(self, stack: Array, has_channels: bool) -> None:
        self.shapes[stack.shape[1:3] if has_channels else stack.shape[1:]] += len(stack)
        if stack.dtype.kind == "c" or not stack.size:
            return
        columns = []
        for channel in stack.reshape(-1, stack.shape[-1] if has_channels else 1).T:
            values = channel.astype(np.float64)
            values = values[np.isfinite(values)] if stack.dtype.kind == "f" else values
            self.not_finite += len(channel) - len(values)
            mean = values.mean() if len(values) else 0.0
            values -= mean
            columns.append((len(values), mean, np.square(values, out=values).sum()))
        self.add_moments(np.array(columns).T)


def gather_statistics(plans: Sequence[SplitPlan], observer: Observer) -> Statistics:
    observer.begin("reading", sum(len(plan.samples) for plan in plans))
    statistics, seen = Statistics(), []
    for plan in plans:
        main = (picture_fields(plan.preparation.fields) or plan.preparation.fields)[0]
        total = _Tally(digests=[np.empty(0, np.uint64)], positions=[np.empty(0, np.int64)])

        def tally(positions: Indices, plan: SplitPlan = plan, main: Field = main) -> _Tally:
            observer.advance(len(positions))
            return _tally(plan, main.name, positions)

        with closing(prefetch(tally, plan.batches(), cores())) as tallies:
            for part in tallies:
                total.add(part)
        seen.append((plan, np.concatenate(total.digests), np.concatenate(total.positions)))
        statistics.splits[plan.preparation.split] = _summary(main, total, *seen[-1])
    for (plan, digests, positions), (other, their_digests, their_positions) in combinations(seen, 2):
        shared = np.flatnonzero(np.isin(their_digests, digests))
        examples = [
            [_name(plan, positions[digests == their_digests[row]][0]), _name(other, their_positions[row])]
            for row in shared[:_EXAMPLES]
        ]
        statistics.shared.append(Overlap((plan.preparation.split, other.preparation.split), len(shared), examples))
    return statistics


def _tally(plan: SplitPlan, name: str, positions: Indices) -> _Tally:
    batch = plan.read(positions)
    tally = _Tally(bad=list(batch.skipped))
    for mask in (item for item in batch.fields if item.kind == "mask"):
        _observe_masks(tally, plan, batch, mask)
    item = next((item for item in batch.fields if item.name == name), None)
    if item is None:
        return tally
    has_channels = len(item.shape) == 3 and (item.has_role("picture") if item.role else is_picture_shape(item.shape))
    values: Any = batch.stored((item,))[0]
    if item.encoding:
        _observe_files(tally, plan, batch, item, has_channels)
        return tally
    tally.digests, tally.positions = [value_digests(values)], [batch.positions]
    if not item.is_blob:
        for stack in [value[None] for value in values] if isinstance(values, list) else [values]:
            tally.observe(stack, has_channels)
    return tally


def _observe_masks(total: _Tally, plan: SplitPlan, batch: Prepared, item: Field) -> None:
    tally = total.masks[item.name] = _MaskTally()
    coloured = item.dtype == "uint8" and item.shape[2:] == (3,) and item.name not in parallel_names(batch.fields)
    for row, value in enumerate(batch.values[item.name]):
        try:
            tally.observe(images.decode(value, str(item.mode), item.exif) if item.encoding else value, coloured)
        except images.ImageError as error:
            position = int(batch.positions[row])
            total.bad.append(Skipped(plan.preparation.split, position, _name(plan, position), f"bad mask: {error}"))


def _observe_files(tally: _Tally, plan: SplitPlan, batch: Prepared, item: Field, has_channels: bool) -> None:
    for row, data in enumerate(batch.values[item.name]):
        try:
            pixels = images.decode(data, str(item.mode), item.exif)
        except images.ImageError as error:
            key = _name(plan, batch.positions[row])
            tally.bad.append(Skipped(plan.preparation.split, int(batch.positions[row]), key, f"bad image: {error}"))
            continue
        # By pixels, so that the same picture saved twice is found; grey as one channel, whatever its batch's mode.
        is_grey = has_channels and bool(
            (pixels[::8, ::8] == pixels[::8, ::8, :1]).all() and (pixels == pixels[..., :1]).all()
        )
        tally.digests.append(value_digests([pixels[..., 0] if is_grey else pixels]))
        tally.positions.append(batch.positions[row : row + 1])
        tally.observe(pixels[None], has_channels)
    tally.digests, tally.positions = (
        [np.concatenate(parts)] if parts else [] for parts in (tally.digests, tally.positions)
    )


def _name(plan: SplitPlan, position: Any) -> str:
    keys = plan.samples.column("key")
    return f"sample {position}" if keys is None else str(keys.read(np.array([position]))[0])


def _summary(main: Field, total: _Tally, plan: SplitPlan, digests: Array, positions: Indices) -> SplitStatistics:
    def shown(shape: tuple[int, ...] | None) -> Any:
        return None if shape is None else "x".join(map(str, shape))

    distinct, counts = np.unique(digests, return_counts=True)
    repeated = [positions[digests == digest][:2] for digest in distinct[counts > 1][:_EXAMPLES]]
    moments = total.moments if total.moments is not None and np.isfinite(total.moments).all() else None
    return SplitStatistics(
        field=main.name,
        dtype=main.dtype,
        mean=None if moments is None else moments[1].tolist(),
        std=None if moments is None else np.sqrt(moments[2] / np.maximum(moments[0], 1)).tolist(),
        not_finite=total.not_finite,
        distinct_sizes=len(total.shapes),
        common_sizes={shown(shape): count for shape, count in total.shapes.most_common(_EXAMPLES)},
        smallest=shown(min(total.shapes, key=np.prod, default=None)),
        largest=shown(max(total.shapes, key=np.prod, default=None)),
        duplicates=len(digests) - len(distinct),
        duplicate_examples=[[_name(plan, position) for position in pair] for pair in repeated],
        bad=len(total.bad),
        bad_examples=total.bad[:_EXAMPLES],
        masks={name: tally.summary() for name, tally in total.masks.items()},
    )
