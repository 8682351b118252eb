"""From the storage probe and the race of loaders to a verdict."""

import os
import re
import time
from dataclasses import dataclass, field

import readers
from convert.commands.tune import candidates, probe
from convert.commands.tune.candidates import Trial
from convert.commands.tune.probe import Point
from convert.progress import Observer
from readers.errors import storage_error
from readers.extras import require
from readers.kernels import describe
from readers.loading.machine import cores
from readers.storage.store import Store


@dataclass(frozen=True)
class Tuning:
    """`curves` go by probe, the preferred one first. `limit` is storage or decoding. `trials` run from fastest down."""

    dataset: str
    split: str
    block_bytes: int
    bypassed_cache: bool
    curves: dict[str, list[Point]]
    knee: int
    physical_cores: int
    workers: int
    cold_samples_per_second: float
    trials: list[Trial]
    limit: str
    verdict: str
    code: str
    kernels: str = field(default_factory=describe)


def tune(
    location: str, split: str | None, batch_size: int, seconds: float, plot: str | None, observer: Observer
) -> Tuning:
    deadline = time.monotonic() + seconds
    if plot:
        require("matplotlib", "plot")
    store = Store(location)
    dataset = readers.open(location, split or store.manifest.splits[0].name)
    entry = next(item for item in store.manifest.splits if item.name == dataset.split)
    files = [file for shard in entry.shards for file in shard.files if not file.is_side_file]
    sample_bytes = sum(file.size for file in files) / entry.count
    try:
        target = probe.Target.of(store, files, sample_bytes)
        curves = probe.sweep(target, 0.4 * seconds, observer)
    except OSError as error:
        raise storage_error(str(error.filename or store.root), error) from None
    curve = next(iter(curves.values()))
    knee, physical = probe.knee(curve), physical_cores()
    workers = starting_workers(knee, physical)
    trials, decoding_share = candidates.race(dataset, batch_size, workers, deadline, observer)
    cold = max(point.iops for point in curve) * min(1.0, target.block / sample_bytes)
    limit, verdict = _verdict(cold, trials[0].samples_per_second, decoding_share)
    report = Tuning(
        store.root,
        dataset.split,
        target.block,
        target.direct,
        curves,
        knee,
        physical,
        workers,
        cold,
        trials,
        limit,
        verdict,
        trials[0].code,
    )
    if plot:
        from convert.commands.tune.plot import draw_curves

        draw_curves(curves, knee, target.block, plot)
    return report


def starting_workers(knee: int, physical: int) -> int:
    return max(1, min(int(0.8 * knee), physical))


def physical_cores() -> int:
    try:
        siblings = set()
        for cpu in os.sched_getaffinity(0):
            with open(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list") as file:
                siblings.add(re.split(r"\D", file.read())[0])
        return min(len(siblings), cores())
    except (AttributeError, OSError):
        return cores()


def _verdict(cold: float, best: float, decoding_share: float) -> tuple[str, str]:
    rates = f"storage can supply about {cold:,.0f} samples/s uncached, and the best loader reached {best:,.0f}"
    if cold < best or decoding_share < 0.5:
        return (
            "storage",
            f"{rates}. Data that fits in memory pays this once; otherwise try shuffle_block= or cache=.",
        )
    return "decoding", f"{rates}. More cores would help, as would converting with --resize or --store pixels."
