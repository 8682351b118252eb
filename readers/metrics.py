"""A loader's counters as Prometheus metrics. Needs the `metrics` extra."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from readers import extras
from readers.loading.loader import Loader

try:
    from prometheus_client import REGISTRY, CollectorRegistry
    from prometheus_client.core import CounterMetricFamily
    from prometheus_client.registry import Collector
except ImportError as error:
    raise extras.missing("prometheus_client", "metrics") from error

__all__ = ["export"]

_HELP = {
    "samples": "Samples delivered.",
    "batches": "Batches delivered.",
    "bytes": "Stored bytes read.",
    "read_seconds": "Time spent reading, summed over threads.",
    "decode_seconds": "Time spent decoding and transforming, summed over threads.",
    "wait_seconds": "Time that training waited for a batch.",
}


def export(*loaders: Loader, registry: CollectorRegistry = REGISTRY) -> Collector:
    """Register counters named `dsferry_loader_*_total` for the loaders, labelled by dataset, split and rank.

    Call it once with all of them, and serve the registry as usual. The result can be passed to `registry.unregister`.
    """
    collector = _Loaders(loaders)
    registry.register(collector)
    return collector


class _Loaders(Collector):
    def __init__(self, loaders: tuple[Loader, ...]) -> None:
        self._loaders = loaders

    def collect(self) -> Iterator[Any]:
        for name, description in _HELP.items():
            totals: dict[tuple[str, str, str], float] = {}
            for loader in self._loaders:
                labels = (loader.dataset.path, loader.dataset.split, str(loader.rank))
                totals[labels] = totals.get(labels, 0) + asdict(loader.stats)[name]
            family = CounterMetricFamily(f"dsferry_loader_{name}", description, labels=["dataset", "split", "rank"])
            for labels, total in totals.items():
                family.add_metric([label.encode(errors="backslashreplace").decode() for label in labels], total)
            yield family
