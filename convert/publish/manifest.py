"""The manifest of a pending dataset, and its list of skipped samples."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from convert.publish.commit import PENDING
from convert.publish.destination import Destination
from convert.reports import Skipped
from convert.values.fields import MismatchError, common_mode, in_mode
from readers import limits, manifest
from readers.digests import SEAL_BYTES, Fingerprint, bytes_digest
from readers.errors import DatasetError
from readers.manifest import FileEntry, Manifest, SplitEntry
from readers.storage.store import Store, read_blocks
from readers.text import format_size

SKIPPED = "skipped.jsonl"
# An update may not reuse a name, so it writes skipped-DIGEST.jsonl.
_SKIPPED_NAME = re.compile(r"skipped(-[0-9a-f]+)?\.jsonl")


def write_manifest(
    destination: Destination, to: str, splits: Sequence[SplitEntry], files: Mapping[str, bytes], **records: Any
) -> Manifest:
    """`splits` lack only their fingerprints. `records` are the manifest's source, options and attributes."""
    finished = tuple(_fingerprinted(destination, split) for split in with_one_mode(splits))
    return write_pending(destination, Manifest(to, finished, **records), files)


def write_pending(destination: Destination, pending: Manifest, files: Mapping[str, bytes]) -> Manifest:
    """Write the manifest, having written `files` and added them to its own."""
    for path, content in files.items():
        destination.write(f"{PENDING}/{path}", content)
    entries = (FileEntry(path, len(content), bytes_digest(content)) for path, content in files.items())
    data = manifest.dump(replace(pending, files=(*pending.files, *entries)))
    if len(data) > limits.MANIFEST_BYTES:
        raise DatasetError(f"the manifest would be over {format_size(limits.MANIFEST_BYTES)}. Raise --shard-size.")
    destination.write(f"{PENDING}/{manifest.NAME}", data)
    return manifest.parse(data, destination.location(manifest.NAME))


def skipped_file(skipped: Sequence[Skipped], earlier: Sequence[FileEntry] = ()) -> dict[str, bytes]:
    """The list by its path, if there is anything in it. The path is no other file's among `earlier`."""
    lines = b"".join(json.dumps(vars(item)).encode() + b"\n" for item in skipped)
    digest = bytes_digest(lines)
    is_taken = any(entry.path == SKIPPED and entry.digest != digest for entry in earlier)
    return {f"skipped-{digest}.jsonl" if is_taken else SKIPPED: lines} if lines else {}


def read_skipped(store: Store) -> list[Skipped]:
    lines = [
        line
        for entry in store.manifest.files
        if _SKIPPED_NAME.fullmatch(entry.path)
        for line in store.load(entry).buffer.splitlines()
    ]
    return [Skipped(*(record[key] for key in ("split", "index", "key", "reason"))) for record in map(json.loads, lines)]


def _fingerprinted(destination: Destination, split: SplitEntry) -> SplitEntry:
    fingerprint = Fingerprint(split.fields)
    for shard in split.shards:
        path = manifest.digests_path(split.slug, shard.number)
        size = next(file.size for file in shard.files if file.path == path)
        for block in read_blocks(destination.location(f"{PENDING}/{path}"), 0, size - SEAL_BYTES):
            fingerprint.update(block)
    return replace(split, fingerprint=fingerprint.hexdigest())


def with_one_mode(splits: Sequence[SplitEntry]) -> tuple[SplitEntry, ...]:
    """A field of image files is read in the same mode in every split."""
    modes: dict[str, str] = {}
    for split in splits:
        for field in split.fields:
            try:
                if field.encoding:
                    modes[field.name] = common_mode(field.kind, modes.get(field.name), str(field.mode))
            except MismatchError as error:
                raise DatasetError(f"field {field.name!r} of {split.name!r}: {error}.") from None
    return tuple(
        replace(split, fields=tuple(in_mode(f, modes[f.name]) if f.encoding else f for f in split.fields))
        for split in splits
    )
