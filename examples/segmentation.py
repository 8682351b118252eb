"""Segment pictures, with albumentations after the fast crop. Padding is marked 255, which the loss ignores.

dsferry convert sample_data/segmentation out/segmentation
python examples/segmentation.py out/segmentation
"""

import argparse

import albumentations
import torch
from torch import nn

import readers
from readers.torch import TorchLoader
from readers.transforms import Normalize, PerSample, RandomCrop, RandomFlip

CLASSES, IGNORED = 3, 255


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("--epochs", type=int, default=20)
    arguments = parser.parse_args()

    train, val = readers.open(arguments.dataset, "train"), readers.open(arguments.dataset, "val")
    augment = albumentations.Compose([albumentations.RandomRotate90(), albumentations.RandomBrightnessContrast()])
    normalize = Normalize(0.5, 0.25)
    steps = [RandomCrop(48, padding=8, fill={"mask": IGNORED}), RandomFlip(), PerSample(augment), normalize]
    loader = TorchLoader(train, 4, shuffle=True, fields=["image", "mask"], transform=steps)

    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, CLASSES, 3, padding=4, dilation=4))
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    for epoch in range(arguments.epochs):
        total = 0.0
        for images, masks in loader:
            loss = nn.functional.cross_entropy(model(images), masks.long(), ignore_index=IGNORED)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.item()
        print(f"epoch {epoch}: loss {total / len(loader):.3f}")

    held_out = TorchLoader(val, 4, fields=["image", "mask"], transform=normalize)
    right = torch.cat([model(images).argmax(1) == masks for images, masks in held_out])
    print(f"share of unseen pixels that are right: {right.float().mean():.3f}")


if __name__ == "__main__":
    main()
