"""Folders as people really lay them out. Each expectation is what the layout means to whoever made it."""

import numpy as np
import pytest
from braceexpand import braceexpand

from tests.support import encode, load, pixels, write

VOC = (
    "<annotation><object><name>cat</name><bndbox><xmin>1</xmin><ymin>2</ymin><xmax>5</xmax><ymax>6</ymax></bndbox>"
    "</object></annotation>"
)


def mask(number):
    """Its first row says which file it is."""
    ids = np.zeros((16, 20), np.uint8)
    ids[0, : number % 19 + 1] = 255
    return ids


def scene(number):
    return np.kron(pixels(number, 4, 5), np.ones((4, 4, 1), np.uint8)) // 2 + pixels(number, 16, 20) // 4


CONTENTS = {
    "": lambda n: encode(pixels(n, 16, 20)),
    "small": lambda n: encode(pixels(n, 8, 10)),
    "grey": lambda n: encode(pixels(n, 16, 20, ())),
    "deep": lambda n: encode(pixels(n, 16, 20, ()).astype(np.uint16) * 200),
    "blank": lambda n: encode(mask(n) * 0),
    "mask": lambda n: encode(mask(n)),
    "yolo": lambda n: "0 0.5 0.5 0.25 0.25\n",
    "voc": lambda n: VOC,
    "text": lambda n: f"line {n}\n",
}


def lay_out(src, layout):
    """Each word is a path with braces, and after `=` a kind of content, or lines set apart by commas."""
    files = {}
    for pattern, _, kind in (word.partition("=") for word in layout.split()):
        for path in braceexpand(pattern):
            files[path] = CONTENTS[kind](len(files)) if kind in CONTENTS else kind.replace(",", "\n") + "\n"
    return write(src, files)


def outline(data):
    """Such as `train 4, test 2: image label(cat dog) mask`."""
    fields = {field.name: field for split in data.report.splits.values() for field in split.fields}
    names = [f"label({' '.join(own.classes or ())})" if name == "label" else name for name, own in fields.items()]
    counts = ", ".join(f"{split} {len(own['key'])}" for split, own in data.items())
    return f"{counts}: {' '.join(sorted(set(names) - {'key'}))}"


PLAIN = {
    # Masks and second pictures that no word gives away.
    "{train,val}/{A,B}/t{1..3}.png {train,val}/label/t{1..3}.png=mask": "train 3, val 3: b image mask",
    "bilder/b_{1..3}.jpg masken/m_{1..3}.png=mask": "train 3: image mask",
    "{1..3}.jpg {1..3}.png=mask": "train 3: image mask",
    "e_0{1..3}.jpg e_0{1..3}_{1st,2nd}HO.png=mask": "train 3: image mask mask_2_nd",
    "{left,right}/{1..3}.png disparity/{1..3}.png=deep": "train 3: disparity image right",
    "{a,b}/rgb.png {a,b}/normal.png {a,b}/z.png=deep": "train 2: image normal z",
    "p7/p7_photo/p7.png p7/p7_spot/p7.png=mask p8/p8_photo/p8.png p8/p8_spot/p8.png=mask": "train 2: image mask",
    "color/{1..3}.png gray/{1..3}.png=grey": "train 3: gray image",
    "{x1,y2}_{red,green,blue}.png=grey": "train 2: blue green image",
    "{low,high}_res/{1..3}.png": "train 3: high_res image",
    "{hazy,GT}/{1..3}.png": "train 3: gt image",
    "{cat,dog}/{1..3}.png {cat,dog}_mask/{1..3}.png=mask": "train 6: image label(cat dog) mask",
    "{train,val,test}/{1,2}.png {train,val,test}_labels/{1,2}.png=mask": "train 2, val 2, test 2: image mask",
    "images/{1,2}.png masks/{road,water}/{1,2}.png=mask": "train 2: image mask mask_water",
    "images/{1,2}.png masks/{1,2}.png=mask masks_overlay/{1,2}.png": "train 2: image mask",
    "train/ok/1.png test/{ok,ko}/{1,2}.png truth/ko/{1,2}.png=mask": "train 1, test 4: image label(ko ok) mask",
    "{1..3}.png=grey {1..3}_mask.png=blank": "train 3: image mask",
    "n{0,1}/images/{0,1}.png n{0,1}/mask-{0,1}/{0,1}.png=blank": "train 4: image mask mask_1",
    "alley_{1,2}/{rgb,depth}/{1,2}.png": "train 4: depth image",
    # Classes that only look like those.
    "{left,right,up,down}/{1,2}.png": "train 8: image label(down left right up)",
    "{clean,dirty}/{1..4}.png": "train 8: image label(clean dirty)",
    "{with,without}_mask/{1..3}.png": "train 6: image label(with_mask without_mask)",
    "{one,two}/{1..3}.png=mask": "train 6: image label(one two)",
    "{Rice/Rice,Rye/Rye}/{1,2}.png": "train 4: image label(Rice Rye)",
    "{real,fake}/00{0,1}/1.png": "train 4: image label(fake real)",
    "{a,b}/0{0,1}_0{0,1}.png": "train 8: image label(a b)",
    "grade{1,2}/images/{1,2}.png grade{1,2}/masks/{1,2}.png=mask": "train 4: image label(grade1 grade2) mask",
    # The level that is the class.
    "{photo,cartoon}/{cat,dog,owl}/1.png": "train 6: group image label(cat dog owl)",
    "subject{1,2}/{fist,palm}/1.png": "train 4: group image label(fist palm)",
    "{Greek,Latin}/character0{1,2}/1.png": (
        "train 4: image label(Greek/character01 Greek/character02 Latin/character01 Latin/character02)"
    ),
    "video_{1,2}/{1,2}.png": "train 4: image",
    "train/{Cat,Dog}/1.png test/{cat,dog}/1.png": "train 2, test 2: image label(Cat Dog)",
    "train/train_{cat,dog}/1.png test/test_{cat,dog}/1.png": "train 2, test 2: image label(cat dog)",
    "train/{cat,dog}.{1..3}.png test/1.png": "train 6, test 1: image label(cat dog)",
    # Splits.
    "X-{TR,TE}/{a,b}/1.png": "train 2, test 2: image label(a b)",
    "{treino,teste}/{a,b}/1.png": "train 2, test 2: image label(a b)",
    "{a,b}/{1,2}.png test/{a,b}/1.png": "train 4, test 2: image label(a b)",
    "labeled/{a,b}/1.png unlabeled/1.png": "train 2, unlabeled 1: image label(a b)",
    "train/00{1,2}/1.png {gallery,query}/003/1.png": "train 2, gallery 1, query 1: image label(001 002 003)",
    "train_{1..3}.png test_1.png": "train 3, test 1: image",
    # What came with the project.
    "data/{a,b}/{1..4}.png assets/net.png train.py=text": "train 8: image label(a b)",
    "{a,b}/{1..4}.png confusion_matrix.png": "train 8: image label(a b)",
    # A file beside each picture.
    "{1,2}.png {1,2}.caption=text": "train 2: image text",
    "img/{1,2}.png {box,words}/{1,2}.txt=text": "train 2: image text_box text_words",
    "images/{1..4}.png labels/{1,2}.txt=cat labels/{3,4}.txt=dog": "train 4: image label(cat dog)",
    "images/{1,2}.png labels/{1,2}.txt=yolo voc/{1,2}.xml=voc": "train 2: box_labels boxes image",
}


@pytest.mark.parametrize("layout", PLAIN)
def test_a_layout_is_read_with_no_flag_and_no_warning(src, layout):
    data = load(lay_out(src, layout), catalogue=False)
    assert (outline(data), data.warnings) == (PLAIN[layout], "")


DOUBTED = {
    "{low,high}/{1..3}.png": ("train 6: image label(high low)", "train 3: high image"),
    "big/{1..3}.png little/{1..3}.png=small": ("train 6: image label(big little)", "train 3: image little"),
    "{p,q}/{11,250,37,49}.png": ("train 8: image label(p q)", "train 4: image q"),
    "{deck,wall}/{bad,fine}/1.png": ("train 4: image label(deck wall)", "train 4: group image label(bad fine)"),
    "n0{1,2}/{old,young}/1.png": ("train 4: image label(n01 n02)", "train 4: group image label(old young)"),
    "0{1,2}/0{1,2}/1.png": ("train 4: image label(01 02)", "train 4: image"),
    "{a,b}/{1..3}.png examples/x.png": ("train 7: image label(a b examples)", "train 6: image label(a b)"),
    "cam{1,2}/{a,b}1.png": ("train 4: image label(cam1 cam2)", "train 4: image"),
    "{no,yes,pred}/1.png": ("train 3: image label(no pred yes)", "train 2, pred 1: image label(no yes)"),
    "obj{1,2}__{0,5,10}.png": ("train 6: image", "train 6: image label(obj1 obj2)"),
}


@pytest.mark.parametrize("layout", DOUBTED)
def test_a_doubt_is_one_warning_whose_reading_is_the_other(src, layout):
    data = load(lay_out(src, layout), catalogue=False)
    (warning,) = data.report.warnings
    other = load(src, catalogue=False, reading=int(warning.rpartition("--reading ")[2]))
    assert (outline(data), outline(other)) == DOUBTED[layout]


def test_pictures_that_show_the_same_scenes_are_pairs(src):
    write(src, {f"low/{n}.png": encode(scene(n) // 3) for n in range(3)})
    data = load(write(src, {f"high/{n}.png": encode(scene(n)) for n in range(3)}))
    assert np.array_equal(data["train"]["high"], [scene(n) for n in range(3)]) and not data.warnings
    assert data["train"]["key"] == [f"low/{n}.png" for n in range(3)]


@pytest.mark.parametrize(("image", "name"), [("{}.jpg", "{:03}.png"), ("{:04}.jpg", "m{}.png")])
def test_numbers_pair_by_their_value(src, image, name):
    numbers = [0, 1, 10, 100]
    write(src, {f"images/{image.format(n)}": None for n in numbers})
    data = load(write(src, {f"masks/{name.format(n)}": encode(mask(n)) for n in numbers}))["train"]
    masks = dict(zip(data["key"], data["mask"], strict=True))
    assert all(np.array_equal(masks[f"images/{image.format(n)}"], mask(n)) for n in numbers)


@pytest.mark.parametrize("name", ["masks/{}/{}.png", "masks/{}_{}.png"])
def test_each_mask_of_a_picture_is_an_instance(src, name):
    write(src, dict.fromkeys(["images/1.png", "images/11.png"], encode(pixels(0, 16, 20))))
    files = {name.format(1, 0): mask(3), name.format(1, 1): mask(1), name.format(11, 0): mask(0)}
    data = load(write(src, {path: encode(ids) for path, ids in files.items()}))["train"]
    assert [ids[0, :5].tolist() for ids in data["instances"]] == [[2, 2, 1, 1, 0], [1, 0, 0, 0, 0]]
    assert np.array_equal(data["mask"], [mask(3), mask(0)])


def test_one_of_several_kinds_of_mask_may_be_missing(src):
    data = load(lay_out(src, "images/{1..3}.png masks/cup/{1..3}.png=mask masks/spot/{1,3}.png=mask"))
    assert [bool(ids.any()) for ids in data["train"]["mask_spot"]] == [True, False, True] and not data.warnings


def test_a_class_in_two_forms_of_unicode_is_one(src):
    data = load(write(src, ["th\u00e9/1.png", "the\u0301/2.png", "eau/3.png"]))
    assert sorted(data.labels().values()) == ["eau", "th\u00e9", "th\u00e9"] and not data.warnings
