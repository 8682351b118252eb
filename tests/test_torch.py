import json
import os
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import readers
from readers.transforms import Normalize
from tests import s3_servers
from tests.support import ROOT, SAMPLES, assert_same, converted, need, numbered, pixels, python_on_loopback

torch = need("torch")
from torch.utils.data import ConcatDataset, DataLoader, DistributedSampler, Subset, default_collate  # noqa: E402

from readers.torch import TorchDataset, TorchLoader  # noqa: E402

PLANES = np.stack([sample["image"].transpose(2, 0, 1) for sample in numbered(10)])


@pytest.fixture
def data(dst):
    converted(numbered(10), dst, shard_size=900)
    return readers.open(dst)


def assert_batches(batches, order):
    images, labels = (torch.cat(column) for column in zip(*batches, strict=True))
    assert labels.dtype == torch.int64 and labels.tolist() == list(order)
    assert_same(images.numpy(), PLANES[list(order)])


def test_a_plain_dataloader_reads_a_batch_at_a_time(data, monkeypatch):
    calls, read = [], readers.Dataset.read
    monkeypatch.setattr(readers.Dataset, "read", lambda *arguments: calls.append(1) or read(*arguments))
    batches = list(DataLoader(TorchDataset(data), 4))
    assert_batches(batches, range(10))
    assert len(calls) == 3 and batches[0][0].is_contiguous()
    batches[0][0].zero_()
    image, label = TorchDataset(data)[0]
    assert_same([image.numpy(), label], [PLANES[0], 0])


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers(data, method):
    data.read([0])
    loader = DataLoader(
        TorchDataset(data), 4, shuffle=True, num_workers=2, multiprocessing_context=method, persistent_workers=True
    )
    epochs = [list(loader) for _ in range(2)]
    orders = [torch.cat([labels for _, labels in batches]).tolist() for batches in epochs]
    assert orders[0] != orders[1] and sorted(orders[1]) == list(range(10))
    assert_batches(epochs[1], orders[1])


def test_wrappers_samplers_and_collate_functions(data):
    dataset = TorchDataset(data)
    assert_batches(DataLoader(Subset(dataset, [7, 2]), 2), [7, 2])
    assert_batches(DataLoader(ConcatDataset([dataset, dataset]), 4), [*range(10)] * 2)
    assert_batches(DataLoader(dataset, 2, sampler=DistributedSampler(dataset, 2, 1, shuffle=False)), [1, 3, 5, 7, 9])
    assert_batches(
        DataLoader(dataset, 4, collate_fn=lambda rows: default_collate([r for r in rows if r[1] % 2])), [1, 3, 5, 7, 9]
    )
    uncollated = DataLoader(dataset, 3, collate_fn=lambda rows: rows, num_workers=1, multiprocessing_context="fork")
    assert [label for _, label in next(iter(uncollated))] == [0, 1, 2]

    def longest_first(rows):
        rows.sort(key=lambda row: -row[1])
        return default_collate(rows)

    assert_batches(DataLoader(dataset, 5, collate_fn=longest_first), [4, 3, 2, 1, 0, 9, 8, 7, 6, 5])


def test_a_subclass_is_not_bypassed(data):
    class WithIndex(TorchDataset):
        def __getitem__(self, index):
            return (*super().__getitem__(index), -index)

    assert next(iter(DataLoader(WithIndex(data), 3)))[2].tolist() == [0, -1, -2]


def test_it_stands_in_for_a_torchvision_dataset(dst):
    converted(SAMPLES / "images", dst)
    dataset = TorchDataset(readers.open(dst, "val"), lambda image: torch.tensor(image.size), lambda label: label + 10)
    sizes, labels = next(iter(DataLoader(dataset, 5)))
    assert tuple(sizes[0]) == Image.open(SAMPLES / "images/val/cross/000.jpg").size and labels.tolist() == [10] * 4 + [
        11
    ]
    assert dataset.classes == ["cross", "disc", "triangle"] and dataset.targets == [0] * 4 + [1] * 4 + [2] * 4


def test_which_fields_make_the_tuple(dst):
    converted([{"image": pixels(n, channels=()), "a": np.ones(n), "b": "t", "key": "k"} for n in range(2)], dst)
    with pytest.raises(readers.DatasetError, match="fields="):
        TorchDataset(readers.open(dst))
    text, grey, ragged = next(iter(DataLoader(TorchDataset(readers.open(dst), fields=["b", "image", "a"]), 2)))
    assert (text, grey.shape, [len(tensor) for tensor in ragged]) == (["t", "t"], (2, 1, 8, 10), [0, 1])


def test_a_scan_without_a_mask_needs_no_choice_of_fields(dst):
    converted([{"image": np.full((2, 3, 4), 7.0), "spacing": np.ones(3), "affine": np.eye(4)}], dst)
    (scans,) = next(iter(TorchLoader(readers.open(dst), 1)))
    assert_same(scans.numpy(), np.full((1, 2, 3, 4), 7.0))


def test_torch_loader(data):
    assert_batches(TorchLoader(data, 4, device="cpu"), range(10))
    images, _ = next(iter(TorchLoader(data, 10, transform=Normalize(0, 1), channels_last=True, device="cpu")))
    assert images.is_contiguous(memory_format=torch.channels_last)
    np.testing.assert_allclose(images, PLANES / 255, atol=1e-6)
    assert next(iter(TorchLoader(data, 4, device="meta")))[0].device.type == "meta"
    flipped, _ = next(iter(TorchLoader(data, 10, transform=lambda batch: batch | {"image": batch["image"][:, ::-1]})))
    assert_same(flipped.numpy(), PLANES[:, :, ::-1])


def test_a_torchrun_job_is_stopped_and_resumed_at_another_size(dst, tmp_path):
    converted(SAMPLES / "cifar-10-batches-py", dst)

    def torchrun(processes, *flags):
        launcher = ["-m", "torch.distributed.run", f"--nproc-per-node={processes}", "--master-addr=127.0.0.1"]
        launcher += [f"--master-port={s3_servers.free_port()}", "--local-addr=127.0.0.1"]
        script = [ROOT / "examples/resume_distributed.py", dst, tmp_path / "run", "--epochs", "2", *flags]
        python_on_loopback(*launcher, *script, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"})

    torchrun(2, "--stop-after", "11")
    torchrun(3)
    steps = [
        json.loads(line) for path in (tmp_path / "run").glob("seen-*.jsonl") for line in path.read_text().splitlines()
    ]
    keys = sorted(readers.open(dst, "train").read(range(500))["key"])
    for epoch, sizes in ((0, {2}), (1, {2, 3})):
        assert sorted(key for step in steps if step["epoch"] == epoch for key in step["keys"]) == keys
        assert {step["world_size"] for step in steps if step["epoch"] == epoch} == sizes


def test_the_pytorch_example_learns(dst):
    converted(SAMPLES / "cifar-10-batches-py", dst)
    done = subprocess.run(
        [sys.executable, ROOT / "examples/train_pytorch.py", dst], capture_output=True, text=True, check=True
    )
    assert float(done.stdout.split()[-1]) > 0.5


def test_a_field_may_be_yielded_twice(dst):
    converted(numbered(3), dst)
    inputs, targets = next(iter(TorchLoader(readers.open(dst), 3, fields=["image", "image"])))
    assert inputs.shape == (3, 3, 8, 8) and torch.equal(inputs, targets)
