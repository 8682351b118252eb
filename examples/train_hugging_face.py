"""Train a small vision transformer with the Hugging Face Trainer. It is made from a config: nothing is downloaded.

make cifar-memmap
python examples/train_hugging_face.py out/cifar-memmap out/vit
"""

import argparse

from transformers import Trainer, TrainingArguments, ViTConfig, ViTForImageClassification, set_seed

import readers
from readers.torch import TorchLoader
from readers.transforms import Normalize, RandomCrop, RandomFlip

# Our fields, under the names that the model takes.
NAMES = {"image": "pixel_values", "label": "labels"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("folder", help="for checkpoints")
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--resume", action="store_true", help="go on from the last checkpoint")
    arguments = parser.parse_args()

    train, test = readers.open(arguments.dataset, "train"), readers.open(arguments.dataset, "test")
    normalize = Normalize(0.5, 0.25)
    steps = [RandomCrop(32, padding=2), RandomFlip(), normalize]

    set_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = ViTConfig(image_size=32, patch_size=8, id2label=dict(enumerate(train.classes)), **sizes)
    trainer = Trainer(
        ViTForImageClassification(config),
        TrainingArguments(arguments.folder, num_train_epochs=arguments.epochs, learning_rate=0.005, report_to=[]),
        compute_metrics=lambda result: {"accuracy": (result.predictions.argmax(1) == result.label_ids).mean()},
    )
    trainer.get_train_dataloader = lambda: TorchLoader(train, 32, shuffle=True, transform=steps, as_dict=NAMES)
    # Every process scores the whole test set: the Trainer can gather only batches of one size.
    trainer.get_eval_dataloader = lambda _: TorchLoader(test, 256, transform=normalize, as_dict=NAMES, world_size=1)
    trainer.train(resume_from_checkpoint=arguments.resume)
    print(f"test accuracy {trainer.evaluate()['eval_accuracy']:.3f}")


if __name__ == "__main__":
    main()
