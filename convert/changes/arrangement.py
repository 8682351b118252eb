"""A source laid out as an updated dataset holds it, so that the two can be compared sample by sample."""

from dataclasses import replace

import numpy as np

from convert.changes.revision import revise
from convert.changes.survey import Setting
from convert.publish.manifest import read_skipped
from convert.reports import key_or_index
from convert.sources.origin import seekable
from convert.values.columns import Source
from readers.storage.store import Store


def arranged(store: Store, source: Source, setting: Setting) -> Source:
    """Digests only say which sample goes where. What the dataset lacks comes last, unless it is listed as skipped."""
    source = seekable(source, setting.scratch)
    revision = revise(store, source, setting)
    listed = set(map(key_or_index, read_skipped(store)))
    unlisted = {
        name: [item.index for item in found.skipped if key_or_index(item) not in listed]
        for name, found in revision.surveyed.items()
    }
    splits = {}
    for split in revision.splits:
        bad = np.array(unlisted.pop(split.origin, []), np.int64)
        splits[split.name] = source.splits[split.origin].take(np.append(split.surveyed.positions[split.chosen], bad))
    splits |= {name: source.splits[name].take(np.array(bad)) for name, bad in unlisted.items() if bad}
    return replace(source, splits=splits)
