"""Runs the benchmarks. With real CIFAR-10 and photos, it also rewrites their tables in docs/benchmarks.md."""

import argparse
import compileall
import time
from pathlib import Path

from benchmarks import (
    augmenting,
    changing,
    cold,
    containers,
    conversion,
    faults,
    peers,
    planning,
    reading,
    remote,
    report,
    resuming,
    scale,
    sharing,
    threads,
    training,
)
from benchmarks.data import Data

SECTIONS = {
    "loaders": [peers.loaders],
    "numpy": [peers.without_kernels],
    "release": [peers.earlier_release],
    "storage": [peers.storage],
    "reading": [reading.epochs, reading.formats, reading.many_shards, reading.frameworks],
    "threads": [threads.beside_python, threads.gil_share, threads.scaling],
    "recipes": [augmenting.recipe, augmenting.views],
    "patches": [augmenting.patches],
    "sharing": [sharing.sweep, sharing.over_tcp],
    "cifar": [conversion.cifar],
    "photos": [conversion.photos],
    "verify": [conversion.verification],
    "sources": [conversion.awkward_hdf5, conversion.listing, planning.many_classes, planning.unmatched_rows],
    "containers": [containers.containers],
    "changing": [changing.updates, changing.comparison],
    "resuming": [resuming.repeated_shards],
    "cold": [cold.disk],
    "s3": [remote.s3],
    "outage": [faults.outage],
    "faults": [faults.stalls, faults.limited_cache],
    "training": [training.same_losses],
    "scale": [scale.scale],
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)}; by default all but scale")
    parser.add_argument("--cifar", type=Path, help="the unpacked cifar-10-batches-py")
    parser.add_argument("--photos", type=Path, help="a folder of ImageNet-sized JPEGs, which are copied many times")
    parser.add_argument("--peers", type=Path, help="the python of an environment that has ffcv, litdata or torchvision")
    parser.add_argument("--work", type=Path, default=Path("out/benchmarks"), help="where to put up to 55 GB of files")
    parser.add_argument("--release", type=Path, help="a checkout of an earlier release, for the section `release`")
    parser.add_argument("--print-only", action="store_true", help="leave the docs as they are")
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - set(SECTIONS):
        parser.error(f"there is no section {', '.join(unknown)}")
    arguments.work.mkdir(parents=True, exist_ok=True)
    for package in ("convert", "readers"):  # as they are once installed
        compileall.compile_dir(Path(__file__).parents[1] / package, quiet=1)
    data = Data(arguments.work.absolute(), arguments.cifar, arguments.photos, arguments.peers, arguments.release)
    for section in arguments.sections or list(SECTIONS)[:-1]:
        began = time.monotonic()
        figures = [figure for benchmark in SECTIONS[section] for figure in benchmark(data)]
        print(f"\n{section} ({time.monotonic() - began:.0f} s)\n{report.with_targets(figures)}", flush=True)
        if data.real_cifar and data.real_photos and not arguments.print_only:
            report.write_docs(section, figures)


main()
