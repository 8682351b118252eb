"""Copying a whole dataset to a local folder, which then opens as the dataset and also serves as its cache."""

import json
from contextlib import closing, suppress

from convert.progress import Observer
from convert.publish import commit
from convert.publish.destination import Destination, LocalDestination
from convert.publish.opening import open_destination
from convert.shards.journal import INTENT_FILE
from convert.sources.spec import refuse_overlap
from readers import manifest
from readers.digests import file_digest
from readers.errors import DatasetError, storage_error
from readers.loading.prefetch import prefetch
from readers.storage.cache import Cache
from readers.storage.store import Store, read_manifest_bytes, replaced

_FILES_AT_ONCE = 8


def stage(dataset: str, folder: str, observer: Observer) -> str:
    store, destination = Store(dataset), open_destination(folder)
    if not isinstance(destination, LocalDestination):
        raise DatasetError(
            f"{destination.root}: a dataset is staged to a local folder. To copy it to a URL, convert it."
        )
    refuse_overlap([store.root], destination.root, None)
    entries = list(store.manifest.all_files())
    cache = Cache(store, destination.root, direct=True)

    def copy(entry: manifest.FileEntry) -> None:
        with suppress(FileNotFoundError):
            if file_digest(destination.location(entry.path)) != entry.digest:
                destination.delete([entry.path])
        cache.fetch(entry)
        observer.advance(entry.size)

    try:
        _claim(destination, store)
        missing = sum(entry.size for entry in entries if destination.size(entry.path) != entry.size)
        cache.expect_room(missing - sum(size for _, size in destination.files(manifest.WORK_FOLDER)), "the dataset")
        observer.begin("staging", sum(entry.size for entry in entries), "bytes")
        with closing(prefetch(copy, entries, _FILES_AT_ONCE)) as copies:
            list(copies)
        data = read_manifest_bytes(store.path(manifest.NAME))
        if manifest.checksum_of(data) != store.manifest.checksum:
            raise replaced(store.root)
        destination.sync(entry.path for entry in entries)
        destination.write(manifest.NAME, data)
        destination.delete([INTENT_FILE])
    except OSError as error:
        raise storage_error(str(error.filename or destination.root), error) from None
    return destination.root


def _claim(destination: Destination, store: Store) -> None:
    """Mark the folder as this dataset's copy. There is no lock, so that every rank can run the same command."""
    claim = json.dumps({"stage": store.manifest.checksum}).encode()
    earlier = destination.read(INTENT_FILE)
    present = commit.read_manifest(destination)
    if (present and present.checksum != store.manifest.checksum) or earlier not in (None, claim):
        raise DatasetError(
            f"{destination.root}: holds another dataset, or part of one. Delete it, or name another folder."
        )
    if not present and not earlier:
        try:
            commit.expect_only_ours(destination)
        except DatasetError:
            # Unless another rank has just begun.
            if not destination.read(INTENT_FILE) and not commit.read_manifest(destination):
                raise DatasetError(f"{destination.root}: holds other files. Name a new or empty folder.") from None
        destination.write(INTENT_FILE, claim)
