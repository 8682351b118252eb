"""Publishing a pending dataset: the old manifest goes first and the new one comes last.

Shards gather as a whole dataset in PENDING, inside the work folder. Once its manifest is renamed to READY, every later
step can be repeated, so whoever next takes the lock finishes what a crash interrupted.
"""

from collections.abc import Iterable
from itertools import islice

from convert.publish.destination import LOCK, Destination
from readers import limits, manifest
from readers.errors import DatasetError
from readers.formats.lmdb import LOCK_NAME
from readers.manifest import WORK_FOLDER, Manifest
from readers.text import listed

PENDING = f"{WORK_FOLDER}/new"
_READY = f"{WORK_FOLDER}/ready.json"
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


def expect_only_ours(destination: Destination, also: Iterable[str] = ()) -> None:
    try:
        current, *in_transit = (read_manifest(destination, path) for path in (manifest.NAME, _READY, _RETIRED))
    except DatasetError as error:
        cause = getattr(error, "cause", None)
        if cause is None:
            raise
        raise DatasetError(
            f"{destination.root}: {cause}, so its files cannot be told from yours. "
            "Delete it, or name another destination."
        ) from None
    ours = _paths([current, *in_transit]) | set(also) | ({manifest.NAME} if current else set())
    others = list(islice((path for path, _ in destination.files() if path not in ours and not is_incidental(path)), 3))
    if others:
        raise DatasetError(
            f"{destination.root}: holds files that dsferry did not write, such as {listed(others)}. "
            "Name a new or empty folder; --overwrite replaces only a dataset."
        )


def publish(destination: Destination, pending: Manifest) -> None:
    expect_only_ours(destination)
    destination.sync(f"{PENDING}/{file.path}" for file in pending.all_files())
    destination.move([(f"{PENDING}/{manifest.NAME}", _READY)])
    finish_publishing(destination)


def finish_publishing(destination: Destination) -> None:
    ready = read_manifest(destination, _READY)
    if ready is None:
        return
    if destination.size(manifest.NAME) is not None:
        destination.move([(manifest.NAME, _RETIRED)])
    wanted = _paths([ready])
    obsolete = _paths([read_manifest(destination, _RETIRED)]) - wanted
    locks = [path.replace("/data.mdb", f"/{LOCK_NAME}") for path in obsolete if path.endswith("/data.mdb")]
    destination.delete([*obsolete, *locks])
    waiting = [path.removeprefix(f"{PENDING}/") for path, _ in destination.files(PENDING)]
    destination.move([(f"{PENDING}/{path}", path) for path in waiting if path in wanted])
    destination.move([(_READY, manifest.NAME)])
    discard_work(destination)


def is_publishing(destination: Destination) -> bool:
    return destination.size(_READY) is not None


def discard_work(destination: Destination) -> None:
    """Delete everything in the work folder but the lock and the scratch space."""
    names = {path.split("/")[1] for path, _ in destination.files(WORK_FOLDER) if path.count("/") == 1 and path != LOCK}
    for folder in ("done", "new", "tmp"):
        destination.clear(f"{WORK_FOLDER}/{folder}")
    destination.delete([f"{WORK_FOLDER}/{name}" for name in names])
