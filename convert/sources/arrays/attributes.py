"""Keeping in the manifest what is not per-sample."""

from typing import Any

from convert.sources.containers.stored import Stored, as_json
from convert.values.columns import Source
from readers.text import listed

_MOST_ATTRIBUTES = 256


def keep(kept: dict[str, Any], source: Source) -> None:
    dropped = []
    for name, value in kept.items():
        try:
            if len(source.attributes) >= _MOST_ATTRIBUTES or (isinstance(value, Stored) and value.size > 1 << 20):
                raise ValueError("too large")
            source.attributes[name] = as_json(value.whole() if isinstance(value, Stored) else value)
        except ValueError:
            dropped.append(name)
    if source.attributes:
        source.notes.append(f"kept in the manifest, as they are not per-sample: {listed(list(source.attributes))}")
    if dropped:
        source.warnings.append(
            f"left out, as they are not per-sample and too large or odd for the manifest: {listed(dropped)}"
        )
