"""Train torchvision's FCOS detector. Boxes follow the crop and the flip, and those cropped away go with their classes.

dsferry convert sample_data/detection out/detection
python examples/detection.py out/detection
"""

import argparse

import torch
from torch import nn
from torchvision.models.detection import FCOS
from torchvision.models.detection.anchor_utils import AnchorGenerator

import readers
from readers.torch import TorchLoader
from readers.transforms import BoxFormat, Normalize, RandomFlip, RandomResizedCrop


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("--epochs", type=int, default=20)
    arguments = parser.parse_args()

    train = readers.open(arguments.dataset, "train")
    # The detector takes pixels from 0 to 1, and corners in pixels. The dataset has COCO's xywh.
    steps = [RandomResizedCrop(64, scale=(0.4, 1)), RandomFlip(), Normalize(0, 1), BoxFormat("xyxy")]
    loader = TorchLoader(train, 4, shuffle=True, fields=["image", "boxes", "box_labels"], transform=steps)

    torch.manual_seed(0)
    backbone = nn.Sequential(nn.Conv2d(3, 32, 8, 8), nn.ReLU())
    backbone.out_channels = 32
    anchors = AnchorGenerator(((8,),), ((1.0,),))
    model = FCOS(backbone, len(train.schema["box_labels"].classes), min_size=64, anchor_generator=anchors)
    optimizer = torch.optim.Adam(model.parameters(), 0.003)
    for epoch in range(arguments.epochs):
        total = 0.0
        for images, boxes, labels in loader:
            targets = [{"boxes": corners, "labels": classes} for corners, classes in zip(boxes, labels, strict=True)]
            loss = sum(model(images, targets).values())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.item()
        print(f"epoch {epoch}: loss {total / len(loader):.3f}")


if __name__ == "__main__":
    main()
