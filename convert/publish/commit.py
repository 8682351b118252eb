"""Publishing a pending dataset, or an amendment to the one that is there. The new manifest comes last.

Shards gather as a whole dataset in PENDING, inside the work folder. Once its manifest is renamed to READY, every later
step can be repeated, so whoever next takes the lock finishes what a crash interrupted.

A new dataset may reuse the old one's file names, so the old manifest goes first. An amendment's files all have new
names, so the old manifest stays until the new one replaces it in one step, and the dataset opens throughout.
"""

from collections.abc import Iterable
from contextlib import nullcontext
from itertools import islice

from convert.progress import Observer
from convert.publish import interrupts
from convert.publish.destination import LOCK, Destination
from readers import limits, manifest
from readers.errors import DatasetError
from readers.formats.lmdb import LOCK_NAME
from readers.manifest import WORK_FOLDER, Manifest
from readers.text import listed

PENDING = f"{WORK_FOLDER}/new"
_READY = f"{WORK_FOLDER}/ready.json"
_AMENDED = f"{WORK_FOLDER}/amended.json"
_RETIRED = f"{WORK_FOLDER}/retired.json"
_LEFT_BY_FILE_MANAGERS = (".DS_Store", "Thumbs.db", "desktop.ini")


def read_manifest(destination: Destination, path: str = manifest.NAME) -> Manifest | None:
    """None if there is no such file, or it is another tool's."""
    data = destination.read(path) if (destination.size(path) or 0) <= limits.MANIFEST_BYTES else None
    return manifest.parse(data, destination.location(path)) if data and manifest.is_ours(data) else None


def is_incidental(path: str) -> bool:
    """Whether a file that no manifest lists may still stand in a dataset's folder."""
    name = path.rpartition("/")[2]
    in_use = path.endswith(f".lmdb/{LOCK_NAME}") or name.startswith(".nfs")
    return path.startswith(f"{WORK_FOLDER}/") or name in _LEFT_BY_FILE_MANAGERS or in_use


def _paths(manifests: Iterable[Manifest | None]) -> set[str]:
    return {file.path for found in manifests if found for file in found.all_files()}


def in_transit(destination: Destination) -> set[str]:
    """The files that a commit under way is bringing in or taking away."""
    return _paths(read_manifest(destination, path) for path in (_READY, _AMENDED, _RETIRED))


def expect_only_ours(destination: Destination, also: Iterable[str] = ()) -> None:
    try:
        current, moving = read_manifest(destination), in_transit(destination)
    except DatasetError as error:
        cause = getattr(error, "cause", None)
        if cause is None:
            raise
        raise DatasetError(
            f"{destination.root}: {cause}, so its files cannot be told from yours. "
            "Delete it, or name another destination."
        ) from None
    ours = _paths([current]) | moving | set(also) | ({manifest.NAME} if current else set())
    others = list(islice((path for path, _ in destination.files() if path not in ours and not is_incidental(path)), 3))
    if others:
        raise DatasetError(
            f"{destination.root}: holds files that dsferry did not write, such as {listed(others)}. "
            "Name a new or empty folder; --overwrite replaces only a dataset."
        )


def publish(destination: Destination, pending: Manifest, observer: Observer) -> None:
    destination.expect_locked()
    expect_only_ours(destination)
    old = _paths([read_manifest(destination)])
    destination.expect_replaceable(old)
    destination.sync(f"{PENDING}/{file.path}" for file in pending.all_files())
    warning = "finishing the swap first, since no dataset opens until it is done. Press Ctrl-C again to stop now"
    with interrupts.deferred(lambda: observer.warn(warning)) if old else nullcontext():
        destination.move([(f"{PENDING}/{manifest.NAME}", _READY)])
        finish_publishing(destination)


def amend(destination: Destination) -> None:
    """Publish the manifest in PENDING, which keeps some of the dataset's files. Its others wait beside it."""
    destination.expect_locked()
    expect_only_ours(destination)
    destination.sync(path for path, _ in destination.files(PENDING))
    destination.write(_RETIRED, destination.read(manifest.NAME) or b"")
    destination.move([(f"{PENDING}/{manifest.NAME}", _AMENDED)])
    finish_publishing(destination)


def finish_publishing(destination: Destination) -> None:
    if ready := read_manifest(destination, _READY):
        if destination.size(manifest.NAME) is not None:
            destination.move([(manifest.NAME, _RETIRED)])
        _delete_obsolete(destination, ready)
        _bring_in(destination, ready)
        destination.move([(_READY, manifest.NAME)])
        discard_work(destination)
    elif amended := read_manifest(destination, _AMENDED):
        _bring_in(destination, amended)
        destination.write(manifest.NAME, destination.read(_AMENDED) or b"")
        _delete_obsolete(destination, amended)
        discard_work(destination)


def _bring_in(destination: Destination, new: Manifest) -> None:
    wanted = _paths([new])
    waiting = [path.removeprefix(f"{PENDING}/") for path, _ in destination.files(PENDING)]
    destination.move([(f"{PENDING}/{path}", path) for path in waiting if path in wanted])


def _delete_obsolete(destination: Destination, new: Manifest) -> None:
    obsolete = _paths([read_manifest(destination, _RETIRED)]) - _paths([new])
    locks = [path.replace("/data.mdb", f"/{LOCK_NAME}") for path in obsolete if path.endswith("/data.mdb")]
    destination.delete([*obsolete, *locks])


def is_publishing(destination: Destination) -> bool:
    return any(destination.size(path) is not None for path in (_READY, _AMENDED))


def discard_work(destination: Destination) -> None:
    """Delete everything in the work folder but the lock and the scratch space."""
    names = {path.split("/")[1] for path, _ in destination.files(WORK_FOLDER) if path.count("/") == 1 and path != LOCK}
    for folder in ("done", "new", "tmp"):
        destination.clear(f"{WORK_FOLDER}/{folder}")
    destination.delete([f"{WORK_FOLDER}/{name}" for name in names])
