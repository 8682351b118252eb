"""`dsferry serve`: a loader built from flags, served until the process is told to stop."""

import os
import signal
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import cloudpickle

import readers
from convert.prepare.user_function import load_named
from convert.progress import Observer
from readers import extras
from readers.errors import DatasetError, StorageError
from readers.sharing import Server
from readers.text import counted, parse_size


def serve(
    dataset: str,
    address: str,
    observer: Observer,
    *,
    split: str | None,
    transform: str | None,
    fields: tuple[str, ...],
    buffer: str | None,
    keys: str | None,
    insecure: bool,
    metrics: str | None,
    **options: Any,
) -> None:
    """`options` are the loader's."""
    steps = None if transform is None else _steps(transform)
    with ExitStack() as stack:
        registry = None if metrics is None else stack.enter_context(_metrics_at(metrics, observer))
        try:
            size = None if buffer is None else parse_size(buffer)
            loader = readers.Loader(readers.open(dataset, split), transform=steps, fields=fields or None, **options)
        except (TypeError, ValueError) as error:
            raise DatasetError(f"{str(error).rstrip('.')}.") from error
        # Kubernetes and Slurm stop a process with SIGTERM.
        stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, signal.default_int_handler))
        with warnings.catch_warnings(record=True) as caught:
            server = stack.enter_context(Server(loader, address, buffer=size, keys=keys, insecure=insecure))
        for warning in caught:
            observer.warn(str(warning.message))
        if registry is not None:
            from readers.metrics import export

            export(server, registry=registry)
        with suppress(KeyboardInterrupt):
            what = f"{counted(len(loader.dataset), 'sample')} in batches of {loader.batch_size:,}"
            observer.note(f"Serving {server.split!r} at {server.address}: {what}. Stop with Ctrl-C.")
            server.wait()
    made, sent = server.stats.batches_made, server.stats.batches_sent
    observer.note(f"Stopped. Made {counted(made, 'batch', 'batches')} and sent {sent:,}.")


def _steps(spec: str) -> Any:
    steps, module = load_named("--transform", spec, os.getcwd())
    if spec.rpartition(":")[0].endswith(".py"):
        cloudpickle.register_pickle_by_value(module)  # worker processes could not import it by its name
    return steps


@contextmanager
def _metrics_at(place: str, observer: Observer) -> Iterator[Any]:
    """The registry that is being served."""
    prometheus = extras.require("prometheus_client", "metrics")
    host, _, port = place.rpartition(":")
    host, registry = host or "127.0.0.1", prometheus.CollectorRegistry()
    if not port.isdecimal() or int(port) > 65535:
        raise DatasetError(f"--metrics {place!r}: write PORT or HOST:PORT, such as 9100 or 0.0.0.0:9100.")
    try:
        web, _ = prometheus.start_http_server(int(port), host.strip("[]"), registry)
    except OSError as error:
        raise StorageError(f"--metrics {place}: {error.strerror}. Choose another host or port.") from None
    with web:
        observer.note(f"Metrics are at http://{host}:{web.server_port}/metrics.")
        try:
            yield registry
        finally:
            web.shutdown()
