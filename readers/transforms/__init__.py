"""Transforms of whole batches, for `Loader(transform=[...])`.

Cropping, resizing and flipping apply to every image and mask of a sample alike; where there is no image field, to the
array most like a picture. What is random depends on the seed, the epoch and the sample alone. Any function from
a batch dict to a batch dict can be a step too.
"""

from readers.transforms.boxes import BoxFormat
from readers.transforms.geometry import CenterCrop, RandomCrop, RandomFlip, RandomResizedCrop, Resize
from readers.transforms.normalize import Normalize, ZScore
from readers.transforms.per_sample import PerSample
from readers.transforms.steps import Context, Step
from readers.transforms.views import Views

__all__ = [
    "BoxFormat",
    "CenterCrop",
    "Context",
    "Normalize",
    "PerSample",
    "RandomCrop",
    "RandomFlip",
    "RandomResizedCrop",
    "Resize",
    "Step",
    "Views",
    "ZScore",
]
