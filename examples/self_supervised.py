"""Learn features without labels, from two views of each picture (SimCLR's loss).

dsferry convert sample_data/images out/images
python examples/self_supervised.py out/images
"""

import argparse

import torch
from torch import nn
from torchvision.transforms import v2

import readers
from readers.torch import TorchLoader
from readers.transforms import Normalize, PerSample, RandomFlip, RandomResizedCrop, Views


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("--epochs", type=int, default=20)
    arguments = parser.parse_args()

    colour = v2.Compose([v2.ColorJitter(0.2, 0.2, 0.2), v2.RandomGrayscale(0.2)])
    view = [RandomResizedCrop(32, scale=(0.4, 1)), RandomFlip(), PerSample(colour), Normalize(0.5, 0.25)]
    train = readers.open(arguments.dataset, "train")
    loader = TorchLoader(train, 18, shuffle=True, fields=["image"], transform=Views(a=view, b=view))

    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Conv2d(3, 16, 4, 4), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.BatchNorm1d(16), nn.Linear(16, 16)
    )
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for epoch in range(arguments.epochs):
        total = 0.0
        for a, b in loader:
            features = nn.functional.normalize(model(torch.cat([a, b])))
            likeness = (features @ features.T / 0.2).fill_diagonal_(-torch.inf)
            # Among all the views in the batch, each must pick out the other view of its own picture.
            loss = nn.functional.cross_entropy(likeness, torch.arange(len(features)).roll(len(a)))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.item()
        print(f"epoch {epoch}: loss {total / len(loader):.3f}")


if __name__ == "__main__":
    main()
