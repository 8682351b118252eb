"""Roles, and boxes under --resize, --map and --preview. Expected values are worked out by hand."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import readers
from convert.commands.inspect.preview import draw_sheet
from convert.options import Options
from convert.prepare.batch import Preparation, prepare
from convert.shards.plan import make_plan
from convert.values.columns import KEY, Bad, InMemory, Source, Split
from readers import manifest
from readers.schema import Field, Role, main_pictures, picture_fields, rival_pictures
from tests.support import assert_same, converted, encode, load, pixels, refusal
from tests.transforming import edit_fields, written_as

ROLE = Role("boxes", "xyxy", "pixels", "image", ("box_labels",))
CLASSES = ("cat", "dog", "owl")
# In a picture 40 high and 80 wide. --resize 20x20 halves it, and keeps the columns from 10 to 30.
CORNERS = [[24, 4, 40, 20], [0, 0, 20, 40], [50, 10, 80, 30]]


def sample(boxes=CORNERS, **more):
    boxes = np.array(boxes, np.float32).reshape(-1, 4)
    return {"image": pixels(0, 40, 80), "boxes": boxes, "box_labels": np.arange(len(boxes))} | more


def with_roles(folder, samples, **role):
    """A dataset whose manifest is given its roles by hand."""

    def edit(fields):
        fields["boxes"]["role"] = vars(ROLE) | role
        fields["box_labels"]["classes"] = CLASSES

    converted(samples, folder)
    edit_fields(folder, edit)
    return folder


def test_roles_pass_from_dataset_to_dataset_outside_the_fingerprint(src, dst, to):
    samples = [sample(), sample([]), sample(CORNERS[:1])]
    report = converted(with_roles(src, samples), dst, to, shard_size=1, workers=1, verify=True)
    data = readers.open(dst)
    assert (data.schema["boxes"].role, data.schema["boxes"].shape) == (ROLE, (None, 4))
    assert_same([row["boxes"] for row in data], [row["boxes"] for row in samples])
    assert data.fingerprint == load(samples).datasets["train"].fingerprint and not report.warnings
    assert (dst / manifest.NAME).read_text().count('"role"') == 1


@pytest.mark.parametrize(
    "role",
    [{"format": "yxyx"}, {"unit": None}, {"picture": "photo"}, {"parallel": [[]]}, {"type": 3}, {"type": "volume"}],
)
def test_an_invalid_role_is_damage(src, role):
    with pytest.raises(readers.DamagedError, match="manifest is invalid"):
        readers.open(with_roles(src, [sample()], **role))


def test_an_unknown_role_is_ignored(src):
    assert readers.open(with_roles(src, [sample()], type="keypoints", format=7)).schema["boxes"].role is None


def test_roles_beat_the_guess():
    boxes, points = (
        Field("boxes", "array", "float32", (None, 4), role=ROLE),
        Field("box_labels", "array", "int8", (9, 2)),
    )
    plain, bands = Field("image", "array", "float32", (9, 9)), Field("x", "array", "uint16", (8, 8, 13))
    assert picture_fields([boxes, points]) == [] and picture_fields([boxes, points, plain, bands]) == [plain]
    for role in (Role("picture"), Role("volume")):
        told = [replace(bands, role=role), replace(bands, name="y", shape=(4, 4, 13), role=role)]
        assert main_pictures([plain, *told]) == told and not rival_pictures([plain, *told])


@pytest.mark.parametrize("unit", ["pixels", "relative", "percent"])
@pytest.mark.parametrize("layout", ["xyxy", "xywh", "cxcywh"])
def test_resize_moves_boxes(src, layout, unit):
    with_roles(src, [sample(written_as(CORNERS, layout, unit, 40, 80)), sample([])], format=layout, unit=unit)
    for size, corners, shape, labels in (
        (20, [[12, 2, 20, 10], [0, 0, 10, 20], [25, 5, 40, 15]], (20, 40), [0, 1, 2]),
        ("20x20", [[2, 2, 10, 10], [15, 5, 20, 15]], (20, 20), [0, 2]),
        ("10x80", [[24, 0, 40, 5], [0, 0, 20, 10], [50, 0, 80, 10]], (10, 80), [0, 1, 2]),
    ):
        data = load(src, resize=size)
        (boxes, none), schema = data["train"]["boxes"], data.datasets["train"].schema
        np.testing.assert_allclose(boxes, written_as(corners, layout, unit, *shape), atol=1e-4)
        assert (boxes.dtype, none.shape, data["train"]["box_labels"][0].tolist()) == ("float32", (0, 4), labels)
        assert schema["boxes"].role == replace(ROLE, format=layout, unit=unit)
        assert schema["box_labels"].classes == CLASSES


def test_instances_go_with_their_boxes(src):
    masks = np.zeros((3, 40, 80), np.uint8)
    for mask, (left, top, right, bottom) in zip(masks, CORNERS, strict=True):
        mask[top:bottom, left:right] = 1
    with_roles(src, [sample(masks=masks)], parallel=["box_labels", "masks"])
    assert_same(load(src, resize="20x20")["train"]["masks"], [masks[[0, 2], ::2, 20:60:2]])


def test_map_keeps_a_role_while_it_only_leaves_boxes_out(src):
    def schema(data):
        fields = data.datasets["train"].schema
        return fields["boxes"].role, fields["box_labels"].classes

    def without_cats(row):
        return row | {name: row[name][1:] if len(row[name]) > 1 else [] for name in ("boxes", "box_labels")}

    def doubled(row):
        return row | {"boxes": row["boxes"] * 2, "box_labels": row["box_labels"] + 1}

    with_roles(src, [sample([]), sample(), sample(CORNERS[:1])])
    data = load(src, map=without_cats, resize="20x20")
    assert schema(data) == (ROLE, CLASSES) and not data.warnings
    assert_same(data["train"]["box_labels"], [np.array(ids, np.int64) for ids in ([], [2], [])])
    data = load(src, map=doubled)
    assert schema(data) == (None, None) and "--map changed 'boxes'" in data.warnings
    assert "cannot move them" in refusal(src, map=doubled, resize=8)


def test_a_role_forgets_the_fields_that_are_left_out(src):
    with_roles(src, [sample()])
    for options in ({"field": ["boxes"]}, {"map": lambda row: {"boxes": row["boxes"]}}):
        assert load(src, **options).datasets["train"].schema["boxes"].role == Role("boxes", "xyxy", "pixels")


def test_boxes_on_a_photo_that_exif_turns_are_kept_with_a_warning(src):
    exif = Image.Exif()
    exif[0x0112] = 6
    data = load(with_roles(src, [sample(image=encode(pixels(0, 80, 40), "JPEG", exif=exif))]))
    assert data["train"]["boxes"][0].tolist() == CORNERS and "--no-exif" in data.warnings
    assert not load(src, exif=False).warnings


def test_preview_draws_boxes_and_every_mask(tmp_path):
    top, left = np.zeros((2, 1, 72, 72), np.uint8)
    top[0, :10, 30:], left[0, 30:, :10] = 1, 1
    entries = [
        (Field("image", "array", "uint8", (72, 72, 13), role=Role("picture")), np.zeros((1, 72, 72, 13), np.uint8)),
        (Field("boxes", "array", "float32", (None, 4), role=ROLE), [np.array([[30, 30, 60, 50]], np.float32)]),
        (Field("box_labels", "array", "int64", (None,), classes=CLASSES), [np.array([0])]),
        (Field("road", "mask", "uint8", (72, 72)), top),
        (Field("lane", "mask", "uint8", (72, 72)), left),
    ]
    source = Source({"train": Split.of((field, InMemory(values)) for field, values in entries)})
    draw_sheet(make_plan(source, Options()), str(tmp_path / "sheet.png"))
    tile = np.asarray(Image.open(tmp_path / "sheet.png"))[30:174, 8:152]
    outline = np.zeros((144, 144), bool)
    outline[60:101, 60:121], outline[61:100, 61:120] = True, False
    assert np.array_equal(tile.any(axis=2)[62:, 20:], outline[62:, 20:]) and tile[49:59, 61:80].any()
    assert len({tuple(tile[y, x]) for y, x in ((5, 100), (100, 5), (5, 5))}) == 3


def test_a_bad_value_may_bring_its_own_remedy():
    split = Split.of([(KEY, InMemory([Bad("it has no row", "Name the table with --labels."), Bad("it is empty")]))])
    for row, ending in enumerate(["it has no row. Name the table with --labels.", "skip to leave it out."]):
        with pytest.raises(readers.DatasetError) as caught:
            prepare(split, np.array([row]), np.array([row]), Preparation("train", Options()))
        assert str(caught.value).endswith(ending)
