"""Run by test_ray.py in a process of its own: a real Ray of two nodes, kept on loopback. It prints what it found."""

import json
import os
import signal
import sys
import threading
from pathlib import Path

import ray
from ray.cluster_utils import Cluster

import convert
import readers
from convert.cli import main
from readers.ray import ray_dataset
from tests import s3_servers
from tests.support import SAMPLES, converted

work, found = Path(sys.argv[1]), {}
CIFAR = SAMPLES / "cifar-10-batches-py"


def fingerprints(report):
    return {name: split.fingerprint for name, split in report.splits.items()}


def note_node_and_die_once(sample):
    if ray.get_runtime_context().worker.mode == ray.WORKER_MODE:
        (work / f"node-{ray.get_runtime_context().get_node_id()}").touch()
        if sample["key"].endswith("3_050.png") and not (work / "died").exists():
            (work / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
    return sample


def error_of(*arguments, **options):
    try:
        converted(*arguments, engine="ray", **options)
    except readers.DatasetError as error:
        return str(error)
    return None


def scenario():
    found["local"] = fingerprints(converted(CIFAR, work / "local"))
    found["killed"] = fingerprints(
        converted(CIFAR, work / "killed", engine="ray", shard_size="100KB", map=note_node_and_die_once, verify=True)
    )
    found["nodes"], found["died"] = len(list(work.glob("node-*"))), (work / "died").exists()

    (work / "bad").mkdir()
    for number in range(20):
        (work / f"bad/{number:02d}.jpg").write_bytes(
            (SAMPLES / "images/val/disc/000.jpg").read_bytes() * (number != 17)
        )
    found["bad sample"] = error_of(work / "bad", work / "resumed", shard_size=1, workers=1)
    found["receipts"] = len(list(work.glob("resumed/.dsferry/done/*")))

    # /proc/self/cwd is another folder in a process with another working directory, as a disk is on another node.
    os.chdir(work)
    found["not shared"] = error_of(CIFAR, "/proc/self/cwd/unshared")
    found["s3"] = fingerprints(converted(CIFAR, "s3://bucket/data", "webdataset", engine="ray"))

    data = readers.open(work / "local", "train")
    shares, keys = ray_dataset(data, blocks=6).streaming_split(2, equal=True), [[], []]

    def consume(number):
        for batch in shares[number].iter_batches(batch_size=64):
            assert batch["image"].shape[1:] == (32, 32, 3)
            keys[number] += list(batch["key"])

    threads = [threading.Thread(target=consume, args=(number,)) for number in range(2)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    found["shares"], found["all once"] = (
        list(map(len, keys)),
        sorted(keys[0] + keys[1]) == sorted(data.read(range(500))["key"]),
    )
    convert.convert(SAMPLES / "images", work / "images")
    photos = readers.open(work / "images", "val")
    rows = {row["key"]: row["image"] for row in ray_dataset(photos).take_all()}
    found["ragged"] = [(rows[sample["key"]] == sample["image"]).all().item() for sample in photos]


with s3_servers.moto(work) as port:
    import s3fs

    os.environ.update(s3_servers.environment(port))
    s3fs.S3FileSystem().mkdir("bucket")
    node = {
        "num_cpus": 2,
        "num_gpus": 0,
        "resources": {"TPU": 0},
        "object_store_memory": 100 << 20,
        "node_ip_address": "127.0.0.1",
    }
    os.makedirs(f"{sys.argv[2]}/ray")
    cluster = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False, "temp_dir": sys.argv[2]})
    try:
        cluster.add_node(**node)
        os.environ["RAY_ADDRESS"] = cluster.address
        found["exit code"] = main(["convert", str(CIFAR), str(work / "by address"), "--engine", "ray", "--verify"])
        ray.init(address=cluster.address, logging_level="ERROR", _node_ip_address="127.0.0.1")
        scenario()
    finally:
        ray.shutdown()
        cluster.shutdown()
del os.environ["RAY_ADDRESS"]
found["own ray"] = fingerprints(converted(CIFAR, work / "own", engine="ray"))
print(json.dumps(found))
