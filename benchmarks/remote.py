"""S3 on loopback, behind a proxy that adds 20 ms to every request. It uses SeaweedFS if `weed` is on the PATH."""

import io
import os
import shutil
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from PIL import Image

import convert
import readers
from benchmarks.data import Data
from benchmarks.harness import DSFERRY, Figure, medians, ratio, remove, run, seconds
from tests import s3_servers

_IMAGES = 5000
_SERIAL = 200


def s3(data: Data) -> Iterator[Figure]:
    import s3fs

    name, server = ("SeaweedFS", s3_servers.seaweedfs) if shutil.which("weed") else ("moto", s3_servers.moto)
    scratch, out, cache = data.work / "s3-server", data.work / "written", data.work / "cache"
    for path in (scratch, out, cache):
        remove(path)
    with server(scratch) as port, s3_servers.proxy_process(port, latency=0.02) as slow_port:
        os.environ.update(s3_servers.environment(port))
        filesystem = s3fs.S3FileSystem(skip_instance_cache=True)
        filesystem.mkdir("bench")

        def upload(index: int) -> None:
            Image.fromarray(data.cifar_train[0][index]).save(file := io.BytesIO(), "PNG")
            filesystem.pipe_file(f"bench/images/class{data.cifar_train[1][index]}/{index}.png", file.getvalue())

        with ThreadPoolExecutor(8) as pool:
            list(pool.map(upload, range(_IMAGES)))
        convert.convert(data.cifar, "s3://bench/cifar")
        slow = s3_servers.environment(slow_port)
        keys = filesystem.find("bench/images")[:_SERIAL]
        serial = s3fs.S3FileSystem(endpoint_url=slow["AWS_ENDPOINT_URL"], skip_instance_cache=True)

        def ours() -> float:
            remove(out)
            return _IMAGES / run(*DSFERRY, "convert", "s3://bench/images", out, env=slow).seconds

        def one_by_one() -> float:
            return _SERIAL / seconds(lambda: [serial.cat_file(key, max_concurrency=1) for key in keys])

        rates = medians({"ours": ours, "serial": one_by_one}, rounds=3)
        yield ratio(
            f"convert 5,000 small PNGs from {name}", rates["ours"], "serial fetch", rates["serial"], "/s", least=10
        )
        rates = run(
            sys.executable, "-m", __name__, "s3://bench/cifar", cache, data.converted(data.cifar, "memmap"), env=slow
        ).json()
        yield ratio("a later epoch of CIFAR-10 with `cache=`", rates[0], "local", rates[1], "/s", least=0.9)
    remove(scratch)


def _epochs(url: str, cache: str, local: str) -> None:
    datasets = {"cached": readers.open(url, "train", cache=cache), "local": readers.open(local, "train")}
    loaders = {
        name: readers.Loader(dataset, 256, shuffle=True, fields=["image", "label"])
        for name, dataset in datasets.items()
    }
    times = medians(
        {name: partial(seconds, lambda each=loader: sum(1 for _ in each)) for name, loader in loaders.items()}, 41
    )
    print([50_000 / time for time in times.values()])


if __name__ == "__main__":
    _epochs(*sys.argv[1:])
