"""Draws the synthetic sample data beside this file. The same seed gives the same pictures."""

import pickle
import shutil
from pathlib import Path

import h5py
import numpy as np
from PIL import Image, ImageDraw

HERE = Path(__file__).parent
SHAPES = ("disc", "ring", "square", "frame", "triangle", "plus", "cross", "rows", "columns", "dots")


def draw(shape: str, width: int, height: int, rng: np.random.Generator) -> Image.Image:
    """A bright shape, a little off centre, on a dark ground."""
    image = Image.new("RGB", (4 * width, 4 * height), tuple(rng.integers(0, 90, 3).tolist()))
    pen, ink = ImageDraw.Draw(image), tuple(rng.integers(150, 256, 3).tolist())
    x, y = np.array(image.size) * rng.uniform(0.45, 0.55, 2)
    r = min(image.size) * rng.uniform(0.28, 0.38)
    box, thick = (x - r, y - r, x + r, y + r), int(r / 3.5)
    lines = {
        "plus": [(-1, 0, 1, 0), (0, -1, 0, 1)],
        "cross": [(-1, -1, 1, 1), (-1, 1, 1, -1)],
        "rows": [(-1, at, 1, at) for at in (-0.8, 0, 0.8)],
        "columns": [(at, -1, at, 1) for at in (-0.8, 0, 0.8)],
    }
    if shape in ("disc", "ring"):
        pen.ellipse(box, ink if shape == "disc" else None, ink, thick)
    elif shape in ("square", "frame"):
        pen.rectangle(box, ink if shape == "square" else None, ink, thick)
    elif shape == "triangle":
        pen.polygon([(x, y - r), (x - r, y + r), (x + r, y + r)], ink)
    elif shape == "dots":
        for dx, dy in ((-0.7, -0.7), (0.7, -0.7), (-0.7, 0.7), (0.7, 0.7)):
            pen.circle((x + dx * r, y + dy * r), thick, ink)
    for a, b, c, d in lines.get(shape, ()):
        pen.line((x + a * r, y + b * r, x + c * r, y + d * r), ink, thick)
    return image.resize((width, height), Image.Resampling.LANCZOS)


def cifar(folder: Path, rng: np.random.Generator) -> None:
    """CIFAR-10's Python layout: rows of red, green and blue planes, under bytes keys."""
    folder.mkdir()
    for name in [f"data_batch_{number}" for number in range(1, 6)] + ["test_batch"]:
        labels = rng.permutation(np.arange(100) % len(SHAPES)).tolist()
        rows = [np.asarray(draw(SHAPES[label], 32, 32, rng)).transpose(2, 0, 1).ravel() for label in labels]
        files = [f"{SHAPES[label]}_{name}_{index:03d}.png".encode() for index, label in enumerate(labels)]
        batch = {b"batch_label": name.encode(), b"labels": labels, b"data": np.stack(rows), b"filenames": files}
        (folder / name).write_bytes(pickle.dumps(batch, 3))
    meta = {b"num_cases_per_batch": 100, b"label_names": [shape.encode() for shape in SHAPES], b"num_vis": 3072}
    (folder / "batches.meta").write_bytes(pickle.dumps(meta, 3))


def images(folder: Path, rng: np.random.Generator) -> None:
    for split, count in (("train", 12), ("val", 4)):
        for shape in ("cross", "disc", "triangle"):
            (folder / split / shape).mkdir(parents=True)
            for index in range(count):
                width, height = rng.integers(64, 113, 2).tolist()
                draw(shape, width, height, rng).save(folder / split / shape / f"{index:03d}.jpg", quality=85)


def mri(path: Path, rng: np.random.Generator) -> None:
    """Slices of a head-like phantom, ten from each patient. Those labelled 1 have a bright spot."""
    y, x = np.mgrid[-1:1:48j, -1:1:48j]
    labels, slices = rng.permutation(np.arange(120) % 2), []
    for label in labels:
        radius = np.hypot(x / rng.uniform(0.7, 0.8), y / rng.uniform(0.85, 0.95))
        spot = np.hypot(x - rng.uniform(-0.3, 0.3), y - rng.uniform(-0.4, 0.4)) < rng.uniform(0.18, 0.26)
        tissue = 0.35 * (radius < 0.85) + 0.6 * ((radius > 0.9) & (radius < 1)) + 0.6 * spot * label
        slices.append(np.round((tissue + np.abs(rng.normal(0, 0.03, x.shape))) * 128) / 128)
    with h5py.File(path, "w") as file:
        file.create_dataset(
            "mri_images", data=np.float32(slices), chunks=(8, 48, 48), compression="gzip", track_times=False
        )
        file.create_dataset("labels", data=labels, track_times=False)
        file.create_dataset(
            "key", data=[b"patient%02d:%d" % divmod(n, 10) for n in range(120)], dtype="S11", track_times=False
        )
        file.attrs["class_names"] = ["clear", "lesion"]


def main() -> None:
    rng = np.random.default_rng(0)
    for name, make in (("cifar-10-batches-py", cifar), ("images", images)):
        shutil.rmtree(HERE / name, ignore_errors=True)
        make(HERE / name, rng)
    mri(HERE / "mri.h5", rng)


if __name__ == "__main__":
    main()
