"""Keeping a cache's folder under its limit, for all the processes that share it."""

import os
import re
import shutil
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

_COPY_NAME = re.compile(r"dsferry-[0-9a-f]{16}")
PARTIAL = ".part"
# Another dataset's files are evicted only once nothing has opened any of them for this long.
IDLE_SECONDS = 3600


class Room:
    """The bytes in use are kept as a tally in a file, since walking the folder for each copy would be quadratic.

    The tally misses what is deleted by hand, or copied with no limit. So the folder is walked at first, and again
    once as many files have been asked for as the last walk saw.
    """

    def __init__(self, top: Path, own: Path, limit: int) -> None:
        self._top, self._own, self._limit = top, own, limit
        self._tally = top / ".dsferry.used"
        self._until_walk = 0

    def take(self, size: int) -> bool:
        """Count `size` more bytes, if they fit once idle datasets are evicted. The caller holds the folder's lock."""
        allowed, used = self._limit - size, self._tallied()
        if used is None or self._until_walk <= 0 or (used > allowed >= 0 and self._idle()):
            used = self._evict_down_to(allowed)
        self._until_walk -= 1
        self._tally.touch()
        with self._tally.open("r+") as file:  # in place, since ext4 flushes a file that is emptied and written again
            file.write(f"{used + size * (used <= allowed):20}\n")
        return used <= allowed

    def _tallied(self) -> int | None:
        try:
            return int(self._tally.read_text())
        except (FileNotFoundError, ValueError):
            return None

    def _copies(self) -> list[Path]:
        return [path for path in self._top.iterdir() if _COPY_NAME.fullmatch(path.name)]

    def _idle(self) -> list[Path]:
        """The longest unused first."""
        times = {path: path.stat().st_mtime for path in self._copies() if path != self._own}
        return [path for path in sorted(times, key=times.__getitem__) if time.time() - times[path] > IDLE_SECONDS]

    def _evict_down_to(self, allowed: int) -> int:
        """The bytes that are then in use."""
        copies = {path: _sizes_in(path) for path in self._copies()}
        for path in self._idle():
            if _total(copies.values()) > allowed >= 0:
                shutil.rmtree(path, ignore_errors=True)
                copies.pop(path, None)
        self._until_walk = sum(map(len, copies.values()))
        return _total(copies.values())


def _total(folders: Iterable[dict[int, int]]) -> int:
    """A file that several datasets share counts once."""
    return sum({inode: size for sizes in folders for inode, size in sizes.items()}.values())


def _sizes_in(folder: Path) -> dict[int, int]:
    """By inode, the size that each file has or will have."""
    sizes = {}
    # The walk starts with the copies in progress, so one that finishes meanwhile is not missed.
    for parent, folders, names in os.walk(folder):
        folders.sort()
        for name in names:
            with suppress(FileNotFoundError):
                status = os.stat(f"{parent}/{name}")
                sizes[status.st_ino] = int(name.split(".")[-2]) if name.endswith(PARTIAL) else status.st_size
    return sizes
