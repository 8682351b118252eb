"""Timing, memory and cache control for the benchmarks."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

DSFERRY = (sys.executable, "-m", "convert.cli")
MB = 1e6


@dataclass(frozen=True)
class Figure:
    """One row of a table. `met` is None where there is no target."""

    what: str
    ours: str
    reference: str = ""
    ratio: str = ""
    target: str = ""
    met: bool | None = None


def _number(value: float, unit: str) -> str:
    return f"{value:,.0f}{unit}" if value >= 100 else f"{value:.3g}{unit}"


def ratio(what: str, ours: float, name: str, theirs: float, unit: str, *, least: float = 0, most: float = 0) -> Figure:
    times = ours / theirs
    target = f"≥ {least:g}x" if least else f"≤ {most:g}x" if most else ""
    met = times >= least if least else times <= most if most else None
    shown = f"{times:.2f}x" if times < 10 else f"{times:.0f}x"
    return Figure(what, _number(ours, unit), f"{name}: {_number(theirs, unit)}", shown, target, met)


def bounded(what: str, value: float, unit: str, most: float = 0) -> Figure:
    return Figure(
        what, _number(value, unit), target=f"≤ {most:g}{unit}" * bool(most), met=value <= most if most else None
    )


def seconds(function: Callable[[], Any]) -> float:
    began = time.perf_counter()
    function()
    return time.perf_counter() - began


def medians(contenders: dict[str, Callable[[], float]], rounds: int) -> dict[str, float]:
    """Each one's median, with all taking turns so that a slow spell of the machine hits them alike."""
    results: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, measure in contenders.items():
            results[name].append(measure())
    return {name: statistics.median(values) for name, values in results.items()}


@dataclass(frozen=True)
class Run:
    """Memory is in bytes: `resident` and `private` for the largest process, and `total_private` over all at once."""

    seconds: float
    output: str
    resident: int
    private: int
    total_private: int

    def json(self) -> Any:
        return json.loads(self.output.splitlines()[-1])


def _family(pid: int) -> Iterator[int]:
    yield pid
    with suppress(OSError):
        for task in os.listdir(f"/proc/{pid}/task"):
            for child in Path(f"/proc/{pid}/task/{task}/children").read_text().split():
                yield from _family(int(child))


def memory(pid: int | str = "self", key: str = "RssAnon") -> int:
    with suppress(OSError, IndexError):
        return int(Path(f"/proc/{pid}/status").read_text().split(f"{key}:")[1].split()[0]) * 1024
    return 0


def run(*command: Any, watch: bool = False, env: dict[str, str] | None = None) -> Run:
    """Run a process to its end. With `watch`, its memory and its children's are sampled 50 times a second."""
    began, resident, private, total = time.perf_counter(), 0, 0, 0
    arguments = list(map(str, command))
    with subprocess.Popen(
        arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, env=os.environ | (env or {})
    ) as process:
        while True:
            try:
                output, errors = process.communicate(timeout=0.02 if watch else None)
                break
            except subprocess.TimeoutExpired:
                family = list(_family(process.pid))
                sizes = [memory(pid) for pid in family]
                resident = max(resident, *(memory(pid, "VmHWM") for pid in family))
                private, total = max(private, *sizes), max(total, sum(sizes))
    if process.returncode:
        raise RuntimeError(f"{' '.join(arguments)} failed:\n{errors[-2000:]}")
    return Run(time.perf_counter() - began, output, resident, private, total)


def remove(path: Path) -> None:
    """Delete it, and let the disk finish, so that the next measurement does not pay."""
    shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
    os.sync()


def files_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.is_file()) if folder.is_dir() else [folder]


def evict(folder: Path) -> None:
    """Drop its files from the page cache. Nothing may have them mapped."""
    os.sync()
    for path in files_in(folder):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def read_once(paths: Sequence[Path]) -> None:
    buffer = bytearray(1 << 20)
    for path in paths:
        with path.open("rb", buffering=0) as file:
            while file.readinto(buffer):
                pass
