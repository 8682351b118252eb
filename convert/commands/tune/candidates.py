"""Timing real loaders on a dataset."""

import importlib.util
import time
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import readers
from convert.progress import Observer
from readers.loading.layout import tuple_fields


@dataclass(frozen=True)
class Trial:
    """`code` makes the loader that was timed, as `loader`."""

    name: str
    samples_per_second: float
    code: str


@dataclass(frozen=True)
class _Candidate:
    """`make(**settings)` is the loader. `call` is that in code, up to the settings."""

    kind: str
    imports: str
    call: str
    make: Callable[..., Iterable[Any]]
    settings: dict[str, Any]


def _candidates(dataset: readers.Dataset, workers: int) -> list[_Candidate]:
    try:
        fields, chosen = tuple_fields(dataset, None), ""
    except readers.DatasetError:
        fields = [name for name in dataset.fields if name != "key"] or dataset.fields
        chosen = f", fields={fields!r}"
    threads = sorted({1, workers, readers.Loader(dataset, 1, rank=0, world_size=1).threads})
    if importlib.util.find_spec("torch") is None:
        make = partial(readers.Loader, dataset, fields=fields)
        return [
            _Candidate("Loader", "", f"readers.Loader(data, fields={fields!r}, ", make, {"threads": n}) for n in threads
        ]
    from torch.utils.data import DataLoader

    from readers.torch import TorchDataset, TorchLoader

    ours = (
        "TorchLoader",
        "from readers.torch import TorchLoader\n",
        f"TorchLoader(data{chosen}, ",
        partial(TorchLoader, dataset, fields=fields),
    )
    imports = "from readers.torch import TorchDataset\nfrom torch.utils.data import DataLoader\n"
    theirs = (
        "DataLoader",
        imports,
        f"DataLoader(TorchDataset(data{chosen}), ",
        partial(DataLoader, TorchDataset(dataset, fields=fields)),
    )
    options: list[dict[str, Any]] = [{"num_workers": 0}, {"num_workers": workers}]
    for count, ahead in dict.fromkeys([(workers, 2), (workers, 4), (max(1, workers // 2), 2)]):
        options.append({"num_workers": count, "prefetch_factor": ahead, "persistent_workers": True})
    return [_Candidate(*ours, {"threads": count}) for count in threads] + [_Candidate(*theirs, o) for o in options]


def _rate(loader: Iterable[Any], seconds: float) -> float:
    """Over as many epochs as fit, so that the cost of starting each one counts."""
    began, count = time.perf_counter(), 0
    while True:
        for batch in loader:
            count += len(next(iter(batch.values())) if isinstance(batch, dict) else batch[0])
            if (elapsed := time.perf_counter() - began) >= seconds:
                return count / elapsed


def race(
    dataset: readers.Dataset, batch_size: int, workers: int, deadline: float, observer: Observer
) -> tuple[list[Trial], float]:
    """The trials, fastest first, and the share of a loader's time that goes on decoding."""
    candidates = _candidates(dataset, workers)
    observer.begin("timing loaders", len(candidates), "loaders")
    # This pass comes first so that the first candidate does not pay alone for filling the page cache.
    warm_up = readers.Loader(dataset, batch_size, shuffle=True, rank=0, world_size=1)
    _rate(warm_up, (deadline - time.monotonic()) / (len(candidates) + 1))
    trials = []
    for number, candidate in enumerate(candidates):
        settings = {"batch_size": batch_size, "shuffle": True} | candidate.settings
        with warnings.catch_warnings(action="ignore"):
            rate = _rate(
                candidate.make(**settings), max(0.05, (deadline - time.monotonic()) / (len(candidates) - number))
            )
        code = (
            f"import readers\n{candidate.imports}data = readers.open({dataset.path!r}, {dataset.split!r})\n"
            f"loader = {candidate.call}{_spelled(settings)})"
        )
        trials.append(Trial(f"{candidate.kind}({_spelled(candidate.settings)})", rate, code))
        observer.advance(1)
    stats = warm_up.stats
    return sorted(trials, key=lambda trial: -trial.samples_per_second), stats.decode_seconds / (
        stats.decode_seconds + stats.read_seconds
    )


def _spelled(settings: dict[str, Any]) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in settings.items())
