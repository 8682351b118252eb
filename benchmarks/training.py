"""Whether training from a converted dataset is the same as training from the original pickles."""

from collections.abc import Iterator
from typing import Any

import readers
from benchmarks.data import Data
from benchmarks.harness import Figure


def _losses(dataset: Any) -> list[float]:
    """Of each step of one epoch, with the seed fixing both the weights and the order."""
    import torch

    from examples.train_pytorch import network

    torch.manual_seed(0)
    model = network(10)
    optimizer, losses = torch.optim.Adam(model.parameters(), 0.003), []
    for images, labels in torch.utils.data.DataLoader(dataset, 128, shuffle=True):
        loss = torch.nn.functional.cross_entropy(model(images / 255 - 0.5), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def same_losses(data: Data) -> Iterator[Figure]:
    import torch

    from readers.torch import TorchDataset

    images, labels = map(torch.from_numpy, data.cifar_train)
    theirs = _losses(torch.utils.data.TensorDataset(images.permute(0, 3, 1, 2), labels))
    ours = _losses(TorchDataset(readers.open(data.converted(data.cifar, "memmap"), "train")))
    for name, step in (("first", 0), ("last", -1)):
        yield Figure(f"loss at the {name} step", f"{ours[step]:.6f}", f"pickles: {theirs[step]:.6f}")
    same = sum(mine == other for mine, other in zip(ours, theirs, strict=True))
    yield Figure("steps with exactly the same loss", f"{same} of {len(ours)}", target="all", met=ours == theirs)
