"""Inputs for the tests of transforms."""

import json

import numpy as np

import readers
from readers import manifest
from tests.support import converted, pixels


def coordinates(height, width):
    """A picture whose pixels are their own row and column, counted from 1."""
    return np.stack([*np.indices((height, width)) + 1, np.ones((height, width))], axis=-1).astype(np.uint8)


def written_as(corners, layout, unit, height, width):
    rows = {
        "xyxy": corners,
        "xywh": [[a, b, c - a, d - b] for a, b, c, d in corners],
        "cxcywh": [[(a + c) / 2, (b + d) / 2, c - a, d - b] for a, b, c, d in corners],
    }[layout]
    whole = np.array([width, height] * 2)
    return np.reshape(rows, (-1, 4)) / {"pixels": 1, "relative": whole, "percent": whole / 100}[unit]


def scenes(count, layout="xyxy", unit="pixels"):
    """Pictures of several sizes with up to five boxes, a mask that fills each, and `coordinates` as their own mask."""
    rng, samples = np.random.default_rng(0), []
    for number in range(count):
        height, width, found = 32 + number % 2 * 4, 48 + number % 3 * 4, number % 6
        starts = rng.integers(0, (width - 12, height - 12), (found, 2))
        corners = np.hstack([starts, starts + rng.integers(3, 12, (found, 2))])
        instances = np.zeros((found, height, width), np.uint8)
        for instance, (left, top, right, bottom) in zip(instances, corners, strict=True):
            instance[top:bottom, left:right] = 1
        samples.append(
            {
                "image": pixels(number, height, width),
                "mask": coordinates(height, width),
                "boxes": written_as(corners, layout, unit, height, width),
                "box_labels": np.arange(found) + 10 * number,
                "instances": instances,
            }
        )
    return samples


def edit_fields(folder, edit):
    document = json.loads((folder / manifest.NAME).read_bytes())
    del document["dsferry_checksum"]
    edit({item["name"]: item for item in document["splits"][0]["fields"]})
    (folder / manifest.NAME).write_bytes(manifest.with_checksum(document))


def dataset(folder, samples, layout=None, unit="pixels", **options):
    """With `layout`, the manifest says that `boxes` are written so."""
    converted(samples, folder, overwrite=True, **options)
    if layout:
        parallel = [name for name in ("box_labels", "instances") if name in samples[0]]
        role = {"type": "boxes", "format": layout, "unit": unit, "picture": "image", "parallel": parallel}
        edit_fields(folder, lambda fields: fields["boxes"].update(role=role))
    return readers.open(folder)


def first_batch(data, *steps, **options):
    """All of the dataset."""
    return next(iter(readers.Loader(data, len(data), transform=steps, **options)))
