"""The counters of loaders and servers as Prometheus metrics. Needs the `metrics` extra."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from readers import extras
from readers.loading.loader import Loader

if TYPE_CHECKING:
    from readers.sharing import Server

try:
    from prometheus_client import REGISTRY, CollectorRegistry
    from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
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
_SERVER_HELP = {
    "batches_made": "Batches read and decoded.",
    "batches_sent": "Batches given to clients.",
    "batches_shared": "Batches given to a client that had been given to one before.",
    "sent_bytes": "Bytes given to clients.",
    "read_seconds": _HELP["read_seconds"],
    "decode_seconds": _HELP["decode_seconds"],
    "held_seconds": "Time that a client waited so that a slower one could go on sharing.",
    "errors": "Batches that could not be made.",
    "refusals": "Malformed requests, and connections with an unknown client key.",
    "clients": "Clients that have asked for a batch in the last minute.",
    "buffer_bytes": "Bytes of finished batches that are kept.",
}
_GAUGES = ("clients", "buffer_bytes")


def export(*loaders: "Loader | Server", registry: CollectorRegistry = REGISTRY) -> Collector:
    """Register counters named `dsferry_loader_*_total` for the loaders, labelled by dataset, split and rank.

    A `readers.sharing.Server` among them gets `dsferry_server_*`, labelled by dataset, split and address.
    Call it once with all of them, and serve the registry as usual. The result can be passed to `registry.unregister`.
    """
    collector = _Counters(loaders)
    registry.register(collector)
    return collector


class _Counters(Collector):
    def __init__(self, owners: "tuple[Loader | Server, ...]") -> None:
        self._loaders = [owner for owner in owners if isinstance(owner, Loader)]
        self._servers = [owner for owner in owners if not isinstance(owner, Loader)]

    def collect(self) -> Iterator[Any]:
        loaders = [((item.dataset.path, item.dataset.split, str(item.rank)), item.stats) for item in self._loaders]
        servers = [((item.path, item.split, item.address), item.stats) for item in self._servers]
        if loaders or not servers:
            yield from _families("dsferry_loader", _HELP, "rank", loaders)
        if servers:
            yield from _families("dsferry_server", _SERVER_HELP, "address", servers)


def _families(prefix: str, helps: dict[str, str], last_label: str, rows: list[Any]) -> Iterator[Any]:
    """`rows` pairs the values of the labels with a dataclass of counters."""
    for name, description in helps.items():
        totals: dict[tuple[str, str, str], float] = {}
        for labels, stats in rows:
            totals[labels] = totals.get(labels, 0) + asdict(stats)[name]
        kind = GaugeMetricFamily if name in _GAUGES else CounterMetricFamily
        family = kind(f"{prefix}_{name}", description, labels=["dataset", "split", last_label])
        for labels, total in totals.items():
            family.add_metric([label.encode(errors="backslashreplace").decode() for label in labels], total)
        yield family
