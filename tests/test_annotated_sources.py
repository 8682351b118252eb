"""The same three pictures with the same boxes, as each tool exports them, converted from end to end."""

import csv
import io
import json

import numpy as np
import pytest

from tests.support import encode, load, pixels, write

WIDTH, HEIGHT = 40, 20
# Each box is a class and two corners. The second picture has no object.
OBJECTS = {"a": [("yak", 4, 2, 20, 12), ("elk", 10, 5, 30, 15)], "b": [], "c": [("elk", 24, 10, 36, 18)]}
CLASSES = ["elk", "yak"]
PICTURES = {f"images/{name}.png": encode(pixels(n, HEIGHT, WIDTH)) for n, name in enumerate(OBJECTS)}
ROWS = [(f"{name}.png", *box) for name, boxes in OBJECTS.items() for box in boxes]


def sized(box):
    return [box[1], box[2], box[3] - box[1], box[4] - box[2]]


def centred(box):
    return [(box[1] + box[3]) / 2, (box[2] + box[4]) / 2, *sized(box)[2:]]


def scaled(numbers, whole):
    return [number * whole / size for number, size in zip(numbers, (WIDTH, HEIGHT) * 2, strict=True)]


def keyed(keys, numbers):
    return dict(zip(keys.split(), numbers, strict=True))


def as_csv(*rows):
    csv.writer(file := io.StringIO()).writerows(rows)
    return file.getvalue()


def for_each(pattern, describe):
    return {pattern.format(name): describe(boxes) for name, boxes in OBJECTS.items()}


def lines(boxes, describe, mark=" "):
    return "".join(mark.join(map(str, describe(box))) + "\n" for box in boxes)


def coco(**more):
    return json.dumps(
        {
            "images": [{"id": n, "file_name": f"{name}.png"} for n, name in enumerate(OBJECTS)],
            "categories": [{"id": 5 + n, "name": name} for n, name in enumerate(CLASSES)],
            "annotations": [
                {"image_id": n, "category_id": 5 + CLASSES.index(box[0]), "bbox": sized(box)}
                for n, boxes in enumerate(OBJECTS.values())
                for box in boxes
            ],
        }
        | more
    )


def voc(boxes):
    corners = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
    item = "<object><name>{}</name><bndbox>" + corners + "</bndbox></object>"
    return f"<annotation><size/><filename>x</filename>{''.join(item.format(*box) for box in boxes)}</annotation>"


def cvat():
    item = '<box label="{}" xtl="{}" ytl="{}" xbr="{}" ybr="{}"/>'
    shapes = for_each("{}.png", lambda boxes: "".join(item.format(*box) for box in boxes))
    images = (f'<image id="{n}" name="{name}">{own}</image>' for n, (name, own) in enumerate(shapes.items()))
    return f"<annotations>{''.join(images)}</annotations>"


def regions(boxes):
    return [keyed("x y width height", scaled(sized(box), 100)) | {"rectanglelabels": [box[0]]} for box in boxes]


UPLOADS = for_each("/data/upload/2/0c4f11ab-{}.png", regions)
YOLO = for_each("labels/{}.txt", lambda own: lines(own, lambda b: [CLASSES.index(b[0]), *scaled(centred(b), 1)]))
CORNERS, SIZED = ("xyxy", "pixels", lambda box: list(box[1:])), ("xywh", "pixels", sized)
PERCENT = ("xywh", "percent", lambda box: scaled(sized(box), 100))
FRACTIONS = ("cxcywh", "relative", lambda box: scaled(centred(box), 1))
EXPORTS = {
    "coco": (SIZED, {"annotations/instances.json": coco()}),
    "yolo": (FRACTIONS, YOLO | {"data.yaml": "names: {0: elk, 1: yak}"}),
    "darknet": (FRACTIONS, YOLO | {"_darknet.labels": "elk\nyak"}),
    "yolo beside coco": (FRACTIONS, YOLO | {"classes.txt": "elk\nyak", "all.json": coco()}),
    "voc": (CORNERS, for_each("xml/{}.xml", voc)),
    "kitti": (
        CORNERS,
        for_each("label_2/{}.txt", lambda own: lines(own, lambda b: [b[0], 0, 0, 1.5, *b[1:], *[1] * 7])),
    ),
    "cvat": (CORNERS, {"annotations.xml": cvat()}),
    "csv": (CORNERS, {"train.csv": as_csv(["file", "class", "xmin", "ymin", "xmax", "ymax"], *ROWS)}),
    "csv without a header": (CORNERS, {"all.csv": as_csv(*((row[0], *row[2:], row[1]) for row in ROWS))}),
    "csv with a box in a cell": (
        SIZED,
        {"train.csv": as_csv(["image", "class", "bbox"], *((*row[:2], sized(row[1:])) for row in ROWS))},
    ),
    "labelme": (
        CORNERS,
        for_each(
            "images/{}.json",
            lambda own: json.dumps(
                {
                    "imagePath": "x",
                    "shapes": [{"label": b[0], "shape_type": "rectangle", "points": [b[3:], b[1:3]]} for b in own],
                }
            ),
        ),
    ),
    "supervisely": (
        CORNERS,
        for_each(
            "ann/{}.png.json",
            lambda own: json.dumps(
                {
                    "size": {"height": HEIGHT},
                    "tags": [],
                    "objects": [{"classTitle": b[0], "points": {"exterior": [b[1:3], b[3:]]}} for b in own],
                }
            ),
        ),
    ),
    "label studio": (
        PERCENT,
        {
            "project.json": [
                {"data": {"image": file}, "annotations": [{"result": [{"from_name": "x", "value": v} for v in own]}]}
                for file, own in UPLOADS.items()
            ]
        },
    ),
    "label studio csv": (
        PERCENT,
        {
            "project.csv": as_csv(
                ["annotation_id", "annotator", "id", "image", "label", "lead_time"],
                *([n, 1, n, file, json.dumps(own), 2.5] for n, (file, own) in enumerate(UPLOADS.items())),
            )
        },
    ),
    "via": (
        SIZED,
        {
            "via.json": {
                f"{name}.png9": {
                    "filename": f"{name}.png",
                    "file_attributes": {},
                    "regions": [
                        {
                            "shape_attributes": {"name": "rect"} | keyed("x y width height", sized(box)),
                            "region_attributes": {"animal": box[0]},
                        }
                        for box in boxes
                    ],
                }
                for name, boxes in OBJECTS.items()
            }
        },
    ),
    "create ml": (
        ("cxcywh", "pixels", centred),
        {
            "all.json": [
                {
                    "image": f"{name}.png",
                    "annotations": [{"label": b[0], "coordinates": keyed("x y width height", centred(b))} for b in own],
                }
                for name, own in OBJECTS.items()
            ]
        },
    ),
    "records nested in one file": (
        CORNERS,
        {
            "scenes.json": {
                "version": 1,
                "frames": [
                    {"name": f"{name}.png", "seen": [{"class": b[0], "box": keyed("x1 y1 x2 y2", b[1:])} for b in own]}
                    for name, own in OBJECTS.items()
                ],
            }
        },
    ),
    "records for each picture": (
        CORNERS,
        for_each("ann/{}.json", lambda own: {"objects": [{"label": box[0], "bbox": box[1:]} for box in own]}),
    ),
    "lines for each picture": (CORNERS, for_each("labels/{}.txt", lambda own: lines(own, list))),
}


def source(src, files):
    texts = {path: own if isinstance(own, str) else json.dumps(own) for path, own in files.items()}
    return write(src, PICTURES | texts)


def boxes_of(data):
    return next(field for field in data.report.splits["train"].fields if field.name == "boxes")


@pytest.mark.parametrize("name", EXPORTS)
def test_boxes_keep_their_numbers_and_classes(src, name):
    (form, unit, numbers), files = EXPORTS[name]
    data = load(source(src, files))
    assert data["train"].keys() - {"polygons"} == {"image", "boxes", "box_labels", "key"} and not data.warnings
    assert [own.tolist() for own in data["train"]["boxes"]] == [list(map(numbers, own)) for own in OBJECTS.values()]
    assert data["train"]["boxes"][1].shape == (0, 4)
    assert (boxes_of(data).role.format, boxes_of(data).role.unit) == (form, unit)
    assert [own.tolist() for own in data["train"]["box_labels"]] == [[1, 0], [], [0]]
    assert {field.classes for field in data.report.splits["train"].fields} == {None, tuple(CLASSES)}


@pytest.mark.parametrize(("name", "factors"), [("coco", 2), ("yolo", 1), ("label studio", 1)])
def test_resizing_moves_boxes_that_are_in_pixels(src, name, factors):
    (_, _, numbers), files = EXPORTS[name]
    data = load(source(src, files), resize=f"{2 * HEIGHT}x{2 * WIDTH}")["train"]
    assert data["image"][0].shape[:2] == (2 * HEIGHT, 2 * WIDTH)
    assert data["boxes"][0] == pytest.approx(np.array(list(map(numbers, OBJECTS["a"]))) * factors)


@pytest.mark.parametrize("cell", ["", "n/a", "inf"])
def test_a_box_that_lacks_a_number_is_a_bad_sample(src, cell):
    table = as_csv(["file", "class", "x1", "y1", "x2", "y2"], *ROWS, ["b.png", "elk", 1.5, 2, cell, 4])
    (bad,) = load(source(src, {"all.csv": table}), on_error="skip").report.skipped
    assert bad.key == "images/b.png" and "lacks a number" in bad.reason


def test_captions_beside_boxes(src):
    said = [{"image_id": n, "caption": text} for n, text in [(0, "two"), (1, "none"), (0, "a pair"), (2, "one")]]
    data = load(source(src, {"instances.json": coco(), "captions.json": coco(annotations=said)}))["train"]
    assert list(map(json.loads, data["caption"])) == [["two", "a pair"], ["none"], ["one"]]
    assert list(map(len, data["boxes"])) == [2, 0, 1]


def test_boxes_that_were_kept_as_text_are_offered(src):
    objects = for_each("{}.png", lambda own: {"bbox": list(map(sized, own)), "category": [box[0] for box in own]})
    table = "\n".join(json.dumps({"file_name": file, "objects": own}) for file, own in objects.items())
    data = load(source(src, {"metadata.jsonl": table}))
    assert list(data["train"]) == ["image", "objects", "key"] and "--reading 2" in data.warnings
    assert load(src, reading=2)["train"]["boxes"][0].tolist() == list(map(sized, OBJECTS["a"]))


def test_a_recipe_takes_its_classes_from_an_export(src):
    rules = '[[samples]]\nmatch = "images/*"\nfield = "image"\n[[join]]\ntable = "all.json"\nformat = "coco"\n'
    backwards = coco(categories=[{"id": 6, "name": "ant"}, {"id": 5, "name": "zebu"}])
    recipe = f'{rules}[fields.box_labels]\nclasses = "all.json"'
    data = load(source(src, {"all.json": backwards, "dsferry.toml": recipe}))
    assert {field.classes for field in data.report.splits["train"].fields} == {None, ("zebu", "ant")}


def test_annotations_of_other_pictures_are_not_dropped_in_silence(src):
    assert "'all.json'" in load(source(src, {"all.json": coco().replace(".png", "_old.png")})).warnings
