"""Working out how to read a source, where it has very many classes or rows."""

import io
import sys
from collections.abc import Iterator
from pathlib import Path

from PIL import Image

from benchmarks.data import Data
from benchmarks.harness import DSFERRY, MB, Figure, bounded, medians, ratio, remove, run

_REFUSED = """
import sys
from convert.cli import main
assert main(sys.argv[1:]) == 2
"""
_MILLION = 1_000_000


def _pictures(data: Data, name: str, paths: list[str]) -> Path:
    folder, needed = data.made(name)
    Image.new("RGB", (8, 8)).save(picture := io.BytesIO(), "png")
    for path in paths if needed else ():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(picture.getvalue())
    return folder


def _with_table(data: Data, name: str, matching: int) -> Path:
    """A thousand pictures, and a table that names that many of them beside a million that are not there."""
    folder = _pictures(data, name, [f"photo_{number}.png" for number in range(1000)])
    names = [f"photo_{number}.png" for number in range(matching)] + [f"gone_{n}.png" for n in range(_MILLION)]
    rows = (f"{file},class{number % 10}\n" for number, file in enumerate(names))
    (folder / "labels.csv").write_text("file,label\n" + "".join(rows))
    return folder


def many_classes(data: Data) -> Iterator[Figure]:
    out = data.work / "written"

    def convert(classes: int) -> float:
        paths = [f"kind_{number % classes}/photo_{number}.png" for number in range(20_000)]
        remove(out)
        return run(*DSFERRY, "convert", _pictures(data, f"classes-{classes}", paths), out).seconds

    times = medians({"many": lambda: convert(20_000), "few": lambda: convert(10)}, rounds=3)
    yield ratio("convert 20,000 classes of one picture", times["many"], "10 classes", times["few"], " s", most=3)


def unmatched_rows(data: Data) -> Iterator[Figure]:
    out = data.work / "written"
    remove(out)
    refused = run(sys.executable, "-c", _REFUSED, "convert", _with_table(data, "unrelated-table", 0), out)
    yield bounded("refuse a table of 1,000,000 rows that matches nothing", refused.seconds, " s", 3)
    skipped = run(*DSFERRY, "convert", _with_table(data, "long-table", 1000), out, "--on-error", "skip", watch=True)
    yield bounded("skip 1,000,000 rows that name no picture", skipped.seconds, " s")
    yield bounded("its peak resident memory", skipped.resident / MB, " MB")
