"""How much work a killed conversion does again."""

import json
import re
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.data import Data
from benchmarks.harness import DSFERRY, Figure, bounded, files_in, remove, run
from readers.manifest import WORK_FOLDER

_WORKERS = 2
_KILLS = 12


def _begun(out: Path) -> int:
    """The shards that have a file of any kind, finished or not."""
    return len({match[0] for path in files_in(out / WORK_FOLDER) if (match := re.search(r"\d{5}(?=\.)", path.name))})


def repeated_shards(data: Data) -> Iterator[Figure]:
    out = data.work / "written"
    flags = ("--workers", _WORKERS, "--shard-size", "16MiB", "--json")
    command = list(map(str, (*DSFERRY, "convert", data.records(200_000), out, *flags)))
    repeated = []
    for number in range(_KILLS):
        remove(out)
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            while len(list(out.glob(f"{WORK_FOLDER}/done/*"))) <= 2 * number:
                if process.poll() is not None:
                    raise RuntimeError("the conversion ended before it could be killed")
                time.sleep(0.001)
            time.sleep(0.003 * number)  # so that kills fall at different stages of a shard
            process.kill()
        time.sleep(1)  # for the workers to follow
        begun, report = _begun(out), run(*command)
        repeated.append(begun - json.loads(report.output)["resumed_shards"])
    remove(out)
    yield bounded(f"most shards begun again, in {_KILLS} kills of {_WORKERS} workers", max(repeated), "", _WORKERS)
