"""The manifest of an updated dataset, and its files that are in no shard."""

from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from convert import __version__
from convert.changes import versions
from convert.changes.revision import Revision
from convert.commands.update.rereading import Reread
from convert.publish.destination import Destination
from convert.publish.manifest import skipped_file, with_one_mode, write_pending
from convert.reports import Skipped
from convert.values.classes import classes_of
from readers import manifest
from readers.digests import Fingerprint, bytes_digest
from readers.manifest import FileEntry, Manifest, SplitEntry
from readers.storage.store import Store, read_manifest_bytes

# Entries of the history, and earlier manifests that open readers can still go by.
_MOST_KEPT = 100


def write_record(store: Store, destination: Destination, reread: Reread, splits: list[SplitEntry]) -> None:
    """`splits` lack only their fingerprints."""
    old, (origin, revision, _) = store.manifest, reread
    finished = []
    for entry, split in zip(with_one_mode(splits), revision.splits, strict=True):
        fingerprint = Fingerprint(entry.fields)
        fingerprint.update(split.digests.tobytes())
        finished.append(replace(entry, fingerprint=fingerprint.hexdigest()))
    # --on-error holds for one update alone.
    options = replace(origin.options, on_error=old.options.get("on_error", "fail")).recorded()
    pending = Manifest(old.format, tuple(finished), _source(old, reread), options, origin.whole.attributes)

    files = skipped_file(skipped_in(revision), old.files) | revision.memory.as_file()
    files |= versions.as_file(split.surveyed.versions[split.chosen] for split in revision.splits)
    kept = [entry for entry in old.files if entry.path in files and entry.digest == bytes_digest(files[entry.path])]
    files = {path: data for path, data in files.items() if path not in {entry.path for entry in kept}}
    if set(old.all_files()) - set(old.files) <= set(pending.all_files()):
        kept += _earlier_manifests(old)[1 - _MOST_KEPT :]
        files[manifest.earlier_path(old.checksum)] = read_manifest_bytes(store.path(manifest.NAME))
    history = (*old.history, _event(old, revision))[-_MOST_KEPT:]
    write_pending(destination, replace(pending, files=tuple(kept), history=history), files)


def skipped_in(revision: Revision) -> list[Skipped]:
    return [item for found in revision.surveyed.values() for item in found.skipped]


def _earlier_manifests(old: Manifest) -> list[FileEntry]:
    paths = {manifest.earlier_path(str(event.get("previous"))) for event in old.history}
    return [entry for entry in old.files if entry.path in paths]


def _source(old: Manifest, reread: Reread) -> dict[str, Any]:
    origin, revision, is_guessed = reread
    record = old.source | origin.record()
    if origin.is_replayed:  # a recipe that was given goes on overruling the source's own
        record["own_recipe"] = old.source.get("own_recipe")
    return record | {
        "class_list": old.source.get("class_list"),
        "kind": origin.whole.kind,
        "dropped": sum(found.dropped for found in revision.surveyed.values()),
        "modes": revision.modes,
        "classes": old.source.get("classes", {}) | classes_of(origin.whole.splits),
        "guessed": is_guessed,
    }


def _event(old: Manifest, revision: Revision) -> dict[str, Any]:
    return {
        "time": datetime.now(UTC).isoformat(timespec="seconds"),
        "version": __version__,
        "previous": old.checksum,
        **{kind: count for kind, count in revision.changes.counts.items() if count},
    }
