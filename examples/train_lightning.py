"""Classify pictures under Lightning, by timm's recipe: crop, flip, TrivialAugment, erasing and smoothed labels.

make cifar-memmap
python examples/train_lightning.py out/cifar-memmap out/run

Stop it at any point and run it again: it goes on from the last checkpoint. Add --devices 2 for two processes.
"""

import argparse
from pathlib import Path

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch import nn
from torchvision.transforms import v2

import readers
from readers.torch import TorchLoader
from readers.transforms import CenterCrop, Normalize, PerSample, RandomFlip, RandomResizedCrop, Resize


class Classifier(lightning.LightningModule):
    def __init__(self, classes: int) -> None:
        super().__init__()
        layers = [nn.Conv2d(3, 32, 5, stride=2), nn.BatchNorm2d(32), nn.ReLU(), nn.AdaptiveAvgPool2d(3), nn.Flatten()]
        self.network = nn.Sequential(*layers, nn.Linear(32 * 3 * 3, classes))

    def training_step(self, batch: tuple[torch.Tensor, torch.Tensor]) -> torch.Tensor:
        images, labels = batch
        return nn.functional.cross_entropy(self.network(images), labels, label_smoothing=0.1)

    def validation_step(self, batch: tuple[torch.Tensor, torch.Tensor]) -> None:
        images, labels = batch
        self.log("accuracy", (self.network(images).argmax(1) == labels).float().mean(), sync_dist=True)

    def configure_optimizers(self) -> dict:
        optimizer = torch.optim.AdamW(self.parameters(), weight_decay=0.05)
        cosine = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.02, self.trainer.estimated_stepping_batches)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": cosine, "interval": "step"}}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("folder", type=Path, help="for checkpoints")
    parser.add_argument("--held-out", default="test", metavar="SPLIT")
    parser.add_argument("--size", type=int, default=32)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--devices", type=int, default=1)
    arguments = parser.parse_args()

    train, held_out = readers.open(arguments.dataset, "train"), readers.open(arguments.dataset, arguments.held_out)
    normalize = Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    augment = [
        RandomResizedCrop(arguments.size, scale=(0.5, 1.0)),
        RandomFlip(),
        PerSample(v2.TrivialAugmentWide()),
        normalize,
        PerSample(v2.RandomErasing(0.25)),
    ]
    evaluate = [Resize(arguments.size), CenterCrop(arguments.size), normalize]

    lightning.seed_everything(0)
    last = arguments.folder / "last.ckpt"
    trainer = lightning.Trainer(
        max_epochs=arguments.epochs,
        devices=arguments.devices,
        logger=False,
        callbacks=ModelCheckpoint(arguments.folder, "last", every_n_train_steps=10, enable_version_counter=False),
    )
    model = Classifier(len(train.classes))
    batches = TorchLoader(train, 32, shuffle=True, weights="balanced", transform=augment)
    scored = TorchLoader(held_out, 256, transform=evaluate)
    trainer.fit(model, batches, scored, ckpt_path=last if last.exists() else None)
    trainer.print(f"held-out accuracy {trainer.validate(model, scored, verbose=False)[0]['accuracy']:.3f}")


if __name__ == "__main__":
    main()
