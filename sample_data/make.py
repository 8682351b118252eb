"""Draws the synthetic sample data beside this file. The same seed gives the same pictures."""

import json
import pickle
import shutil
from pathlib import Path

import h5py
import nibabel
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


def scene(rng: np.random.Generator) -> tuple[Image.Image, Image.Image, list[tuple[int, list[int]]]]:
    """A picture of up to three discs and squares, its mask, and each object's class (1 or 2) and box as x, y, w, h."""
    image, mask = Image.new("RGB", (96, 64), tuple(rng.integers(0, 90, 3).tolist())), Image.new("L", (96, 64))
    objects = []
    for column in sorted(rng.choice(3, rng.integers(1, 4), replace=False).tolist()):
        kind, side = int(rng.integers(1, 3)), int(rng.integers(16, 29))
        x, y = 32 * column + int(rng.integers(0, 32 - side)), int(rng.integers(0, 64 - side))
        for canvas, ink in ((image, tuple(rng.integers(150, 256, 3).tolist())), (mask, kind)):
            pen = ImageDraw.Draw(canvas)
            (pen.ellipse if kind == 1 else pen.rectangle)((x, y, x + side - 1, y + side - 1), ink)
        objects.append((kind, [x, y, side, side]))
    return image, mask, objects


def segmentation(folder: Path, rng: np.random.Generator) -> None:
    """Pictures beside their masks, and a table that says which pictures hold a disc."""
    rows = ["file,label,camera"]
    for split, numbers in (("train", range(12)), ("val", range(12, 16))):
        for name in ("images", "masks"):
            (folder / split / name).mkdir(parents=True)
        for number in numbers:
            image, mask, objects = scene(rng)
            image.save(folder / split / "images" / f"{number:03d}.jpg", quality=85)
            mask.save(folder / split / "masks" / f"{number:03d}_mask.png")
            holds = "disc" if any(kind == 1 for kind, _ in objects) else "no disc"
            rows.append(f"{number:03d}.jpg,{holds},{'AB'[number % 2]}")
    (folder / "pictures.csv").write_text("\n".join(rows) + "\n")


def detection(folder: Path, rng: np.random.Generator) -> None:
    """COCO's layout: a folder of pictures and a file of annotations for each split."""
    for split, count in (("train", 12), ("val", 4)):
        (folder / split).mkdir(parents=True)
        pictures, found = [], []
        for number in range(count):
            image, _, objects = scene(rng)
            image.save(folder / split / f"{number:03d}.jpg", quality=85)
            pictures.append({"id": number, "file_name": f"{number:03d}.jpg", "width": 96, "height": 64})
            for kind, box in objects:
                found.append({"id": len(found), "image_id": number, "category_id": kind, "bbox": box})
        categories = [{"id": 1, "name": "disc"}, {"id": 2, "name": "square"}]
        document = {"images": pictures, "annotations": found, "categories": categories}
        (folder / f"instances_{split}.json").write_text(json.dumps(document) + "\n")


def volumes(folder: Path, rng: np.random.Generator) -> None:
    """Head-like phantoms in two contrasts, as NIfTI files of x, y, z and channel, each with the mask of its lesion."""
    grid = np.mgrid[-1:1:28j, -1:1:28j, -1:1:20j]
    for split, numbers in (("train", range(4)), ("val", range(4, 6))):
        for name in ("images", "masks"):
            (folder / split / name).mkdir(parents=True)
        for number in numbers:
            head = np.linalg.norm(grid, axis=0) < rng.uniform(0.85, 0.95)
            lesion = np.linalg.norm(grid - rng.uniform(-0.3, 0.3, (3, 1, 1, 1)), axis=0) < rng.uniform(0.25, 0.35)
            contrasts = np.stack([10 - 3 * lesion, 8 + 6 * lesion], axis=-1) + rng.integers(-1, 2, (*head.shape, 2))
            scan = contrasts * head[..., None] * rng.integers(20, 60)  # a scanner's units mean nothing
            for name, values in (("images", np.int16(scan)), ("masks", np.uint8(lesion))):
                nibabel.save(nibabel.Nifti1Image(values, np.eye(4)), folder / split / name / f"case{number}.nii.gz")


def main() -> None:
    rng = np.random.default_rng(0)
    for name, make in (("cifar-10-batches-py", cifar), ("images", images)):
        shutil.rmtree(HERE / name, ignore_errors=True)
        make(HERE / name, rng)
    mri(HERE / "mri.h5", rng)
    for name, make in (("segmentation", segmentation), ("detection", detection), ("volumes", volumes)):
        shutil.rmtree(HERE / name, ignore_errors=True)
        make(HERE / name, rng)


if __name__ == "__main__":
    main()
