"""Train a small network on CIFAR-10, or anything of its shape.

make cifar-memmap
python examples/train_pytorch.py out/cifar-memmap
"""

import argparse

import torch
from torch import nn

import readers
from readers.torch import TorchLoader
from readers.transforms import Normalize, RandomCrop, RandomFlip


def network(classes: int) -> nn.Module:
    def block(inputs: int, outputs: int) -> nn.Module:
        return nn.Sequential(nn.Conv2d(inputs, outputs, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2))

    return nn.Sequential(block(3, 16), block(16, 32), block(32, 32), nn.Flatten(), nn.Linear(32 * 4 * 4, classes))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("--epochs", type=int, default=6)
    arguments = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"

    train, test = readers.open(arguments.dataset, "train"), readers.open(arguments.dataset, "test")
    normalize = Normalize((0.4914, 0.4822, 0.4465), (0.247, 0.2435, 0.2616))
    steps = [RandomCrop(32, padding=4), RandomFlip(), normalize]
    batches = TorchLoader(train, batch_size=32, shuffle=True, transform=steps, device=device)
    held_out = TorchLoader(test, batch_size=256, transform=normalize, device=device)

    torch.manual_seed(0)
    model = network(len(train.classes)).to(device)
    optimizer = torch.optim.Adam(model.parameters(), 0.003)
    for epoch in range(arguments.epochs):
        for images, labels in batches:
            loss = nn.functional.cross_entropy(model(images), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        with torch.no_grad():
            right = sum((model(images).argmax(1) == labels).sum().item() for images, labels in held_out)
        print(f"epoch {epoch}: loss {loss.item():.3f}, test accuracy {right / len(test):.3f}")


if __name__ == "__main__":
    main()
