"""A source as a tree of files, whether it is a folder, a bucket, a glob or an archive."""

import os
import time
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import reduce
from itertools import accumulate, chain, pairwise, starmap
from typing import NamedTuple

import numpy as np
import xxhash

from convert.sources.files.blobs import Blob
from convert.sources.files.scratch import new_file
from convert.values.names import join
from readers.errors import storage_error
from readers.loading.hashing import mix
from readers.schema import Array
from readers.storage import remote
from readers.storage.urls import redact

_SECOND = 10**9
_JUNK = frozenset({"__MACOSX", "Thumbs.db", "thumbs.db", "desktop.ini", "Desktop.ini", "@eaDir", "lost+found"})
# Spark's unfinished output, and the summaries of a Parquet table, which repeat its files' footers.
_JUNK |= {"_temporary", "_metadata", "_common_metadata", "_SUCCESS"}


def is_junk(name: str) -> bool:
    return name[:1] == "." or name in _JUNK


def without_junk(names: list[str]) -> list[str]:
    """`is_junk` for a whole folder, at a fraction of the cost."""
    names.sort()
    del names[bisect_left(names, ".") : bisect_left(names, "/")]
    return names if _JUNK.isdisjoint(names) else [name for name in names if name not in _JUNK]


class Status(NamedTuple):
    """Of one folder's files: their sizes, their `Column.versions`, and a digest of their sizes and dates."""

    sizes: Array
    versions: Array
    digest: bytes


@dataclass
class Tree:
    """Paths are relative to `root` and use `/`. A file is at root/path unless it is one of `members`.

    `folders` holds the sorted file names of every folder, even an empty one, with junk left out. `archives` holds the
    members of each unpacked archive in the order in which they were packed.
    """

    name: str
    root: str
    scratch: str
    folders: dict[str, list[str]] = field(default_factory=dict)
    members: dict[str, Blob] = field(default_factory=dict)
    archives: dict[str, list[tuple[str, Blob]]] = field(default_factory=dict)
    junk: int = 0
    warnings: list[str] = field(default_factory=list)
    status: dict[str, Status] = field(default_factory=dict)  # of the folders that have been examined

    def paths(self) -> Iterator[str]:
        return (join(folder, name) for folder, names in self.folders.items() for name in names)

    def __contains__(self, path: str) -> bool:
        folder, _, name = path.rpartition("/")
        names = self.folders.get(folder, [])
        return names[(at := bisect_left(names, name)) : at + 1] == [name]

    def add_folder(self, folder: str) -> list[str]:
        """The folder's list of names, made if need be along with those of the folders above it."""
        above = folder
        while above not in self.folders:
            self.folders[above] = []
            above = above.rpartition("/")[0]
        return self.folders[folder]

    def blob(self, path: str) -> Blob:
        if path in self.members:
            return self.members[path]
        folder, _, name = path.rpartition("/")
        location = f"{self.root}/{path}"
        if folder not in self.status:
            return Blob(location, location, _stat(location)[0])
        status, at = self.status[folder], bisect_left(self.folders[folder], name)
        return Blob(location, location, status.sizes.item(at), version=status.versions.item(at))

    def versions(self, folder: str, names: list[str]) -> Array:
        """The `Blob.version` of some files of one folder."""
        if folder in self.status and not self.members and names == self.folders[folder]:
            return self.status[folder].versions
        if folder not in self.status and not self.members:
            return np.zeros(len(names), np.uint64)
        return np.array([self.blob(join(folder, name)).version for name in names], np.uint64)

    def shown(self, path: str) -> str:
        return self.members[path].name if path in self.members else redact(f"{self.root}/{path}")

    def stamp(self) -> str:
        """Changes when a file is added, removed, renamed, resized or written to. For a tree with nothing unpacked."""
        state = xxhash.xxh3_64(os.fsencode(redact(self.root)))
        self.status |= _statuses(
            self.root, {own: names for own, names in self.folders.items() if own not in self.status}
        )
        for folder, names in sorted(self.folders.items()):
            state.update(os.fsencode("\0".join([folder, *names, ""])) + self.status[folder].digest)
        return state.hexdigest()

    def version(self) -> str | None:
        """Like `stamp`, but it also sees a file replaced by one of the same size and date. None if it might not."""
        stamp = self.stamp()
        versions = np.concatenate([self.status[folder].versions for folder in sorted(self.folders)])
        return stamp + xxhash.xxh3_64_hexdigest(versions.tobytes()) if versions.all() else None

    def seekable(self, paths: Sequence[str]) -> list[Blob]:
        """The files, copied to scratch space if they are remote or zipped."""
        blobs = [self.blob(path) for path in paths]
        if all(blob.is_seekable for blob in blobs):
            return blobs
        blobs = remote.concurrently(lambda blob: make_seekable(blob, self.scratch), blobs, pool="files")
        self.members.update(zip(paths, blobs, strict=True))
        return blobs

    def inside(self, folder: str) -> "Tree":
        """The tree below `folder`."""
        cut = len(folder) + 1

        def below(path: str) -> bool:
            return path == folder or path.startswith(f"{folder}/")

        return Tree(
            self.name,
            f"{self.root}/{folder}",
            self.scratch,
            {path[cut:]: names for path, names in self.folders.items() if below(path)},
            {path[cut:]: blob for path, blob in self.members.items() if below(path)},
            self.archives,
            self.junk,
            self.warnings,
            {path[cut:]: facts for path, facts in self.status.items() if below(path)},
        )


def _statuses(root: str, folders: dict[str, list[str]]) -> dict[str, Status]:
    """All folders at once, since there may be as many of them as of files."""
    began = time.time_ns()
    prefixes = {folder: f"{root}/{join(folder, '')}/" for folder in folders}
    locations = (prefixes[folder] + name for folder, names in folders.items() for name in names)
    facts = np.fromiter(chain.from_iterable(map(_stat, locations)), np.int64).reshape(-1, 4)
    sizes, changed, dated = facts[:, 0].copy(), facts[:, 2], facts[:, :2].copy()
    versions = reduce(mix, facts.T, np.zeros(len(facts), np.uint64))
    # Where times are whole seconds, a file that was just written can be written again under the same time.
    versions[(changed % _SECOND == 0) & (changed > began - 2 * _SECOND)] = 0
    spans = starmap(slice, pairwise(accumulate(map(len, folders.values()), initial=0)))
    return {
        folder: Status(sizes[span], versions[span], xxhash.xxh3_64_digest(dated[span].tobytes()))
        for folder, span in zip(folders, spans, strict=True)
    }


def _stat(location: str) -> tuple[int, int, int, int]:
    """The size and the date, and then two facts that `cp -p` and `mv` cannot carry over from another file."""
    try:
        status = os.stat(location)
    except FileNotFoundError:
        return 0, 0, 0, 0  # a broken link, which is an error only if it is read
    except OSError as error:
        raise storage_error(location, error) from None
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino % (1 << 63)


def make_seekable(blob: Blob, scratch: str) -> Blob:
    if blob.is_seekable:
        return blob
    path = new_file(scratch)
    if blob.location.startswith(("http://", "https://")):
        remote.download(blob.location, path, blob.size)
    else:
        with open(path, "wb") as file:
            file.writelines(blob.blocks())
    return Blob(blob.name, path, os.path.getsize(path))
