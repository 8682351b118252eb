"""The cores and memory that this process may really use."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

_PROC = Path("/proc/self")


def cores() -> int:
    """The processors that this process may run on, or fewer if a quota allows it less time than they have."""
    return min(affinity(), quota() or affinity())


def affinity(process: int = 0) -> int:
    """How many processors a process may run on; by default this one."""
    try:
        return len(os.sched_getaffinity(process))
    except (AttributeError, OSError):
        return os.cpu_count() or 1


def quota() -> int | None:
    """The processor time that the strictest control group allows, in whole cores."""
    shares = []
    for group in _control_groups("cpu"):
        match _numbers(group, "cpu.max") or _numbers(group, "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [allowed, period] if allowed > 0 and period > 0:
                shares.append(math.ceil(allowed / period))
    return min(shares, default=None)


def memory() -> int | None:
    """The machine's memory in bytes, or what the strictest control group allows."""
    limits = []
    with suppress(AttributeError, OSError, ValueError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for group in _control_groups("memory"):
        limits += _numbers(group, "memory.max") or _numbers(group, "memory.limit_in_bytes")
    return min(limits, default=None)


def _numbers(group: Path, *names: str) -> list[int]:
    """Empty where a file is missing, or says "max"."""
    try:
        return [int(word) for name in names for word in (group / name).read_text().split()]
    except (OSError, ValueError):
        return []


def _control_groups(controller: str) -> Iterator[Path]:
    """The folders of this process's groups and of those above them, in version 1 or 2. A limit on any of them binds."""
    for line in _lines(_PROC / "cgroup"):
        _, controllers, group = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        for root, folder in _mounts(_PROC, controller if controllers else None):
            # A container may be told its group's full name, and yet be shown only the part from that group down.
            below = Path(group).relative_to(root) if Path(group).is_relative_to(root) else Path()
            yield from (folder / part for part in (below, *below.parents))


@lru_cache  # every pass asks, and a container's list of mounts can take milliseconds to read
def _mounts(process: Path, controller: str | None) -> list[tuple[str, Path]]:
    """Each mount of a version 1 controller, or of version 2: the group at its top, and its folder."""
    found = []
    for line in _lines(process / "mountinfo"):
        place, _, system = (part.split(" ") for part in line.partition(" - "))
        kind, options = system[0], system[-1].split(",")
        if (kind == "cgroup" and controller in options) or (kind == "cgroup2" and controller is None):
            found.append((place[3].replace("\\134", "\\"), Path(place[4].replace("\\040", " "))))
    return found


def _lines(path: Path) -> list[str]:
    try:
        return os.fsdecode(path.read_bytes()).splitlines()
    except OSError:
        return []
