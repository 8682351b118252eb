"""Counts of threads and workers, and the memory that they fill, on machines that are described to the loader."""

import os
import threading
import time

import numpy as np
import pytest

import readers
from readers.loading import machine, ranks
from tests.support import converted, numbered, write

V2 = "30 1 0:26 {root} {folder}/v2 rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"
V1 = (
    "31 1 0:27 {root} {folder}/set rw - cgroup cgroup rw,cpuset\n"
    "32 1 0:28 {root} {folder}/cpu rw - cgroup cgroup rw,cpu,cpuacct\n"
    "33 1 0:29 {root} {folder}/memory rw - cgroup cgroup rw,memory\n"
)


@pytest.fixture
def describe(tmp_path, monkeypatch):
    """A machine of 128 cores. `affinity` is by process id, with 0 for this one."""

    def describe(groups="", mounts="", files=None, root="/", affinity=None, **environment):
        texts = {"cgroup": groups, "mountinfo": mounts.format(root=root, folder=tmp_path)}
        monkeypatch.setattr(machine, "_PROC", write(tmp_path, texts | (files or {})))
        monkeypatch.setattr(os, "cpu_count", lambda: 128)
        monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range((affinity or {}).get(pid, 128)), raising=False)
        for name in ranks._RANKS_HERE:
            monkeypatch.delenv(name, raising=False)
        for name, value in environment.items():
            monkeypatch.setenv(name, value)

    return describe


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    path = tmp_path_factory.mktemp("machine") / "data"
    converted(numbered(150, 2), path)
    return readers.open(path)


def v1_quota(group, allowed):
    return {f"cpu/{group}cpu.cfs_quota_us": f"{allowed}\n", f"cpu/{group}cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("groups", "mounts", "root", "files", "expected"),
    [
        ("", "", "/", {}, 128),
        ("0::/\n", V2, "/", {"v2/cpu.max": "max 100000\n"}, 128),
        ("0::/\n", V2, "/", {"v2/cpu.max": "250000 100000\n"}, 3),
        ("0::/\n", V2, "/", {"v2/cpu.max": "1000 100000\n"}, 1),
        ("0::/a/b/c\n", V2, "/", {"v2/a/cpu.max": "200000 10000\n", "v2/a/b/c/cpu.max": "4000000 100000\n"}, 20),
        ("0::/a/b\n", V2, "/", {"v2/other/cpu.max": "100000 100000\n", "v2/a/b/cpu.max": "600000 100000\n"}, 6),
        ("3:cpuset:/x\n2:cpu,cpuacct:/a/b\n0::/\n", V1 + V2, "/", v1_quota("a/", 500000) | v1_quota("a/b/", -1), 5),
        ("3:cpuset:/x\n2:cpu,cpuacct:/\n", V1, "/", v1_quota("x/", 100000) | v1_quota("", -1), 128),
        ("2:cpu,cpuacct:/docker/f00\n", V1, "/docker/f00", v1_quota("", 400000), 4),
        ("2:cpu,cpuacct:/docker/f00/job\n", V1, "/docker/f00", v1_quota("", 400000) | v1_quota("job/", 200000), 2),
    ],
)
def test_cores_follow_the_strictest_quota(describe, groups, mounts, root, files, expected):
    describe(groups, mounts, files, root)
    assert machine.cores() == expected


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"LOCAL_WORLD_SIZE": "4"}, 32),
        ({"LOCAL_WORLD_SIZE": "4", "affinity": {0: 32, os.getppid(): 32}}, 8),
        ({"LOCAL_WORLD_SIZE": "4", "groups": "0::/\n", "mounts": V2, "files": {"v2/cpu.max": "24 1"}}, 6),
        ({"SLURM_STEP_TASKS_PER_NODE": "4(x2)", "affinity": {0: 20}}, 20),
        ({"OMPI_COMM_WORLD_LOCAL_SIZE": "2", "affinity": {0: 20, 1: 20}}, 10),
        ({"groups": "0::/\n", "mounts": V2, "files": {"v2/cpu.max": "12 1"}}, 12),
        ({}, 16),
    ],
)
def test_the_ranks_on_a_node_share_its_cores(describe, data, options, expected):
    describe(**options)
    job = {"transform": dict, "rank": 0, "world_size": 8}
    assert readers.Loader(data, 2, **job).threads == expected
    assert readers.Loader(data, 2, processes="auto", **job).processes == expected


@pytest.mark.parametrize(
    "limits",
    [
        ("0::/a/b\n", V2, {"v2/a/memory.max": "160000000\n", "v2/a/b/memory.max": "max\n"}),
        ("4:memory:/a\n", V1, {"memory/a/memory.limit_in_bytes": "160000000\n"}),
    ],
)
def test_many_cores_do_not_fill_the_memory(describe, data, limits):
    describe(*limits)
    made = []
    loader = readers.Loader(data, 1, transform=lambda b: made.append(1) or {"large": np.empty(10**6, np.uint8)})
    ahead = []
    for taken, _ in zip(range(1, 15), loader, strict=False):
        time.sleep(0.005)
        ahead.append(len(made) - taken)
    assert loader.threads == 128 and 4 < max(ahead) <= 10


def test_more_than_sixteen_threads_work_at_once(describe, data):
    describe()
    together = threading.Barrier(100, timeout=20)

    def meet(batch):
        if 10 <= batch["label"][0] < 110:
            together.wait()
        return batch

    assert len(list(readers.Loader(data, 1, transform=meet))) == 150
