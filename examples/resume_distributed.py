"""Distributed training that can stop at any step and go on with another number of processes.

make cifar-memmap
torchrun --nproc-per-node 2 examples/resume_distributed.py out/cifar-memmap out/run --stop-after 5
torchrun --nproc-per-node 3 examples/resume_distributed.py out/cifar-memmap out/run

Each rank logs the keys that it trained on, so that you can see every sample appear once in each epoch.
"""

import argparse
import json
from pathlib import Path

import torch
import torch.distributed as distributed
from torch import nn

import readers
from readers.torch import TorchLoader
from readers.transforms import Normalize


def train(dataset: str, folder: Path, epochs: int, stop_after: int | None) -> None:
    data = readers.open(dataset, "train")
    loader = TorchLoader(
        data, batch_size=32, shuffle=True, transform=Normalize(0.5, 0.25), fields=["image", "label", "key"]
    )
    model = nn.parallel.DistributedDataParallel(nn.Sequential(nn.Flatten(), nn.Linear(3 * 32 * 32, len(data.classes))))
    optimizer = torch.optim.SGD(model.parameters(), 0.002, momentum=0.9)

    parts, checkpoint = {"model": model, "optimizer": optimizer, "loader": loader}, folder / "checkpoint.pt"
    if checkpoint.exists():
        for name, state in torch.load(checkpoint).items():
            parts[name].load_state_dict(state)

    steps = 0
    while loader.epoch < epochs:
        for images, labels, keys in loader:
            loss = nn.functional.cross_entropy(model(images), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            with (folder / f"seen-{loader.rank}.jsonl").open("a") as log:
                print(json.dumps({"epoch": loader.epoch, "world_size": loader.world_size, "keys": keys}), file=log)
            if loader.rank == 0:  # the loader's state is the same on every rank
                torch.save({name: part.state_dict() for name, part in parts.items()}, folder / "next.pt")
                (folder / "next.pt").replace(checkpoint)
                print(f"epoch {loader.epoch}, sample {loader.state_dict()['position']}: loss {loss.item():.3f}")
            if (steps := steps + 1) == stop_after:
                return


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--stop-after", type=int, metavar="STEPS")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    distributed.init_process_group("gloo")
    train(arguments.dataset, arguments.folder, arguments.epochs, arguments.stop_after)
    distributed.barrier()
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
