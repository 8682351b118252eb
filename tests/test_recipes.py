"""The recipe language, key by key."""

import io
import json
import pickle

import msgspec
import numpy as np
import pytest

from convert.sources import recipe_text
from convert.sources.recipe import FieldSpec, Raw, Recipe, Rule
from tests.support import assert_same, converted, encode, h5, load, numbered, pixels, write

PICTURES = ["a.png", "b.png", "c.png"]
SAMPLES = '[[samples]]\nmatch = "{id}.png"\n'
EXAMPLE = """
version = 1
ignore = ["previews/**"]

[[samples]]
match = "{split}/images/{id}.jpg"
field = "image"

[[join]]
match = "{split}/masks/{id}_mask.png"
field = "mask"
kind = "mask"

[[join]]
table = "labels.csv"
key = "file"
columns = { label = "breed" }
"""


def mask(value):
    return encode(np.full((8, 10), value, np.uint8))


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def joined(src, table, settings="", name="t.csv", **options):
    """Three pictures with one table."""
    write(write(src, PICTURES), {name: table})
    return load(src, recipe=f'{SAMPLES}[[join]]\ntable = "{name}"\n{settings}', **options)


def lists(arrays):
    return [np.asarray(array).tolist() for array in arrays]


def test_pictures_with_masks_and_a_table(src):
    write(src, ["train/images/a.jpg", "train/images/b.jpg", "val/images/c.jpg", "previews/x/a.jpg"])
    masks = {"train/masks/a_mask.png": mask(1), "train/masks/b_mask.png": mask(2), "val/masks/c_mask.png": mask(3)}
    write(src, masks | {"labels.csv": "breed,file\npug,c.jpg\ncollie,b.jpg\npug,a.jpg\n"})
    data = load(src, recipe=EXAMPLE, strict=True)
    assert data.labels() == {"train/images/a.jpg": "pug", "train/images/b.jpg": "collie"}
    assert data.labels("val") == {"val/images/c.jpg": "pug"}
    assert [own.max() for split in data.values() for own in split["mask"]] == [1, 2, 3]
    assert data.datasets["val"].schema["mask"].kind == "mask" and not data.warnings


@pytest.mark.parametrize(
    ("pattern", "keys"),
    [
        ('match = "*.png"', ["top.png"]),
        ('match = "./x/*"', ["x/1.png", "x/2.jpg"]),
        ('match = "x/**"', ["x/1.png", "x/2.jpg", "x/deep/3.png", "x/x/4.png"]),
        ('match = "**/{id}.jpg"', ["x/2.jpg"]),
        ('match = "x/{:1|2}.*"', ["x/1.png", "x/2.jpg"]),
        ('match = "{twice}/{twice}/*"', ["x/x/4.png"]),
        (r"match = '\{y\}/*'", ["{y}/5.png"]),
        (r"regex = '.*/[34]\.png'", ["x/deep/3.png", "x/x/4.png"]),
    ],
)
def test_patterns(src, pattern, keys):
    write(src, ["top.png", "x/1.png", "x/2.jpg", "x/deep/3.png", "x/x/4.png", "{y}/5.png"])
    data = load(src, recipe=f"[[samples]]\n{pattern}\n")
    assert data["train"]["key"] == keys and "did not use" in data.warnings


def test_placeholders_give_splits_labels_keys_and_fields(src):
    write(src, ["0/7_cat_31.png", "0/8_dog_45.png", "1/9_cat_52.png"])
    recipe = """
    [[samples]]
    regex = '(?P<split>\\d)/(?P<id>\\d)_(?P<label>\\w+)_(?P<years>\\d+)\\.png'
    key = "pet {id}"
    columns = { age = "years" }
    [map.split]
    0 = "train"
    1 = "test"
    """
    data = load(src, recipe=recipe)
    assert (data.labels(), data.labels("test")) == ({"pet 7": "cat", "pet 8": "dog"}, {"pet 9": "cat"})
    assert data["train"]["age"] == [31, 45]


def test_rules_state_a_split_or_a_label_and_may_be_optional(src):
    write(src, ["p/1.png", "n/1.png", "later/1.png"])
    rules = [("p", 'label = "yes"\nsplit = "train"'), ("n", 'label = "no"\nsplit = "train"')]
    rules += [("later", 'label = "no"\nsplit = "test"'), ("absent", "optional = true")]
    data = load(src, recipe="".join(f'[[samples]]\nmatch = "{folder}/*"\n{rest}\n' for folder, rest in rules))
    assert (data.labels(), data.labels("test")) == ({"n/1.png": "no", "p/1.png": "yes"}, {"later/1.png": "no"})


@pytest.mark.parametrize(
    ("order", "keys"), [("folders", "a/10 a/9 b/1"), ("natural", "a/9 a/10 b/1"), ("listed", "b/1 a/10 a/9")]
)
def test_order(src, order, keys):
    write(src, ["a/10.png", "a/9.png", "b/1.png"])
    recipe = f'order = "{order}"\n[[samples]]\nmatch = "b/*"\n[[samples]]\nmatch = "a/*"\n'
    assert load(src, recipe=recipe)["train"]["key"] == [f"{key}.png" for key in keys.split()]


def test_a_field_placeholder_makes_one_sample_of_several_files(src):
    write(src, {f"{side}/{n}.png": encode(pixels(10 * n + len(side))) for side in ("left", "right") for n in (1, 2)})
    data = load(src, recipe='[[samples]]\nmatch = "{field}/{id}.png"\n')["train"]
    assert_same([*data["left"], *data["right"]], [pixels(14), pixels(24), pixels(15), pixels(25)])


def test_arrays_are_sliced_concatenated_and_joined(src):
    volumes = {name: np.arange(24).reshape(2, 4, 3) + start for name, start in (("p10", 100), ("p9", 0))}
    for name, volume in volumes.items():
        h5(src / f"{name}.h5", {"scan": volume, "grade": [1, 0, int(name[1:])], "scale": [0.5, 2.0]})
    recipe = """
    attributes = ["p9.h5:/scale"]
    ignore = ["p10.h5:/scale"]
    [[samples]]
    match = "{id}.h5:/scan"
    field = "slice"
    axis = -1
    key = "{id}:{index}"
    [[join]]
    match = "{id}.h5:/grade"
    field = "label"
    axis = 0
    """
    data = load(src, recipe=recipe, strict=True)
    assert data.labels() == {"p9:0": 1, "p9:1": 0, "p9:2": 9, "p10:0": 1, "p10:1": 0, "p10:2": 10}
    assert_same(data["train"]["slice"], [volumes[name][..., n] for name in ("p9", "p10") for n in range(3)])
    assert data.datasets["train"].attributes == {"scale": [0.5, 2.0]}


def test_shape_axes_channels_first_and_classes(src):
    flat = np.stack([pixels(n, 4, 5).transpose(2, 0, 1)[::-1].ravel() for n in range(3)])
    write(src, {"batch": pickle.dumps({"data": flat, "y": [2, 1, 2]}), "names.txt": "ant\nbee\n"})
    recipe = """
    [[samples]]
    match = "batch"
    axis = 0
    columns = { image = "data", label = "y" }
    [fields.image]
    shape = [3, 4, 5]
    axes = [1, 2, 0]
    channels = [2, 1, 0]
    [fields.label]
    first = 1
    classes = "names.txt"
    """
    data = load(src, recipe=recipe, strict=True)
    assert_same(data["train"]["image"], [pixels(n, 4, 5) for n in range(3)])
    assert (data["train"]["label"], data.datasets["train"].classes) == ([1, 0, 1], ["ant", "bee"])


def test_raw_records(src):
    write(src, {"d.bin": b"HEAD" + bytes([1, 10, 11, 12, 13, 0, 20, 21, 22, 23])})
    recipe = '[[raw]]\nmatch = "*.bin"\nheader = 4\nrecord = { label = "uint8", x = "uint8 2x2" }\n'
    data = load(src, recipe=recipe + '[[samples]]\nmatch = "*.bin"\naxis = 0\n')["train"]
    assert (data["label"], lists(data["x"])) == ([1, 0], [[[10, 11], [12, 13]], [[20, 21], [22, 23]]])


@pytest.mark.parametrize(
    ("name", "table", "settings"),
    [
        ("t.csv", "f,y\nc,z\na,x\nb,y\n", 'key = "f"\ncolumns = { label = "y" }'),
        ("t.csv", "c:z\na:x\nb:y\n", 'delimiter = ":"\nheader = 0\nkey = 1\ncolumns = { label = 2 }'),
        ("t.csv", "title\nf,y\nname,class\nc,z\na,x\nb,y", "header = 2\nskip = 3\nkey = 1\ncolumns = { label = 2 }"),
        ("t.csv", "label\nx\ny\nz\n", "header = 1"),
        ("t.csv", "id,y\nc,Z\na,x\nb,y\n", 'key = "id"\non = "id"\ncolumns = { label = "y" }\n[map.label]\nZ = "z"'),
        (
            "t.dat",
            json.dumps({"other": [{"f": "a"}], "rows": [{"f": f, "label": y} for f, y in ("cz", "ax", "by")]}),
            'format = "json"\nat = "rows"\nkey = "f"',
        ),
    ],
)
def test_tables(src, name, table, settings):
    data = joined(src, table, settings, name, strict=True)
    assert data.labels() == {"a.png": "x", "b.png": "y", "c.png": "z"}


def test_encoding(src):
    write(write(src, PICTURES), {"t.csv": "f,label\na,犬\nb,猫\nc,犬\n".encode("cp932")})
    recipe = f'encoding = "cp932"\n{SAMPLES}[[join]]\ntable = "t.csv"\nkey = "f"\n'
    assert list(load(src, recipe=recipe).labels().values()) == ["犬", "猫", "犬"]


def test_missing_and_extra(src):
    table, settings = "f,note\na,first\nc,third\nd,fourth\n", 'key = "f"\nextra = "ignore"\nmissing = '
    assert joined(src, table, settings + '"drop"')["train"]["note"] == ["first", "third"]
    assert joined(src, table, settings + '"empty"')["train"]["note"] == ["first", "", "third"]


def test_many_rows_become_boxes(src):
    table = "f,x,y,w,h,what\na,.1,.25,.5,.5,cat\nc,0,0,1,1,dog\na,0,0,.2,.5,dog\n"
    settings = """key = "f"
    many = true
    missing = "empty"
    columns = { boxes = "x..h", box_labels = "what" }
    [fields.boxes]
    boxes = "xywh"
    unit = "relative"
    [fields.box_labels]
    classes = ["dog", "cat"]
    """
    data = joined(src, table, settings)
    assert lists(data["train"]["boxes"]) == [[[0.1, 0.25, 0.5, 0.5], [0, 0, 0.2, 0.5]], [], [[0, 0, 1, 1]]]
    assert lists(data["train"]["box_labels"]) == [[1, 0], [], [0]]
    role = data.datasets["train"].schema["boxes"].role
    assert (role.format, role.unit) == ("xywh", "relative")


@pytest.mark.parametrize(("many", "row"), [("true", [255, 255, 0]), ('"numbered"', [1, 2, 0])])
def test_many_masks_are_merged(src, many, row):
    parts = {f"m/a_{n}.png": encode(np.tile(np.arange(10) == n, (8, 1)).astype(np.uint8) * 255) for n in (0, 1)}
    recipe = f'{SAMPLES}[[join]]\nmatch = "m/{{id}}_*.png"\nfield = "mask"\nmany = {many}\nmissing = "empty"\n'
    masks = load(write(write(src, PICTURES), parts), recipe=recipe)["train"]["mask"]
    assert [own[0, :3].tolist() for own in masks] == [row, [0, 0, 0], [0, 0, 0]]


def test_rows_are_samples_and_name_files(src):
    write(src, {f"{n}.png": encode(pixels(n)) for n in range(3)} | {"pairs.csv": "x,y,same\n0,1,1\n2,0,0\n"})
    recipe = '[[samples]]\ntable = "pairs.csv"\ncolumns = { x = "x", y = "y", label = "same" }\nfiles = ["x", "y"]\n'
    data = load(src, recipe=recipe, strict=True)["train"]
    assert_same([*data["x"], *data["y"]], [pixels(0), pixels(2), pixels(1), pixels(0)])
    assert data["label"] == [1, 0]


def test_fields_from_text_and_pick(src):
    write(write(src, ["s1_a.png", "s2_b.png"]), {"t.csv": "f,tags,junk\ns1_a,sea|sky,0\ns2_b,sky,0\n"})
    recipe = f"""pick = ["photo=image", "tags", "site"]
    {SAMPLES}
    [[join]]
    table = "t.csv"
    key = "f"
    [fields.tags]
    separator = "|"
    [fields.site]
    from = "key"
    regex = '^(s\\d)_'
    kind = "label"
    """
    data = load(src, recipe=recipe)
    assert list(data["train"]) == ["photo", "tags", "site", "key"]
    assert (lists(data["train"]["tags"]), data["train"]["site"]) == ([[1, 1], [0, 1]], [0, 1])
    assert [data.datasets["train"].schema[name].classes for name in ("tags", "site")] == [("sea", "sky"), ("s1", "s2")]


def test_text_bytes_and_arrays_beside_pictures(src):
    write(write(src, ["a.png"]), {"a.txt": "a cat\n", "a.dat": b"\xff\0", "a.npy": npy(np.arange(2))})
    partners = (("txt", "caption", "text"), ("dat", "raw", "bytes"), ("npy", "vector", "array"))
    joins = [f'[[join]]\nmatch = "{{id}}.{end}"\nfield = "{name}"\nkind = "{kind}"\n' for end, name, kind in partners]
    data = load(src, recipe=SAMPLES + "".join(joins), strict=True)["train"]
    assert (data["caption"], data["raw"], lists(data["vector"])) == (["a cat"], [b"\xff\0"], [[0, 1]])


def test_dataset(src):
    converted(numbered(2), src / "inner")
    data = load(write(src, ["a.png"]), recipe='dataset = "inner"\n[fields.label]\nclasses = ["no", "yes"]\n')
    assert data.labels() == {"sample 0": "no", "sample 1": "yes"}


def test_sources(src):
    write(src, ["one/cat/1.png", "one/dog/2.png", "two/dog_1.png"])
    recipe = """
    [[sources.train.samples]]
    match = "{label}/*"
    [[sources.test.samples]]
    match = "{label}_*"
    """
    data = load({"train": src / "one", "test": src / "two"}, recipe=recipe)
    assert (data.labels(), data.labels("test")) == ({"cat/1.png": "cat", "dog/2.png": "dog"}, {"dog_1.png": "dog"})


def test_the_language_is_as_released():
    """A key that is added here needs a test and a row in docs/recipes.md. None may ever go."""
    keys = {
        Recipe: "version dataset encoding order slices ignore attributes pick raw samples join map fields sources",
        Rule: "match regex table format at each delimiter header skip field kind axis split label key on columns "
        "files many missing extra optional",
        FieldSpec: "from regex separator shape axes channels kind role classes first boxes unit dtype parallel",
        Raw: "match record header",
    }
    for part, names in keys.items():
        assert {field.encode_name for field in msgspec.structs.fields(part)} == set(names.split())


@pytest.mark.parametrize(
    "text", ["a b", 'q"q', "it's \\d", "\\d", "line\nbreak\t", "\x1b[0m\x7f", "é.犬", "#]", "\u2028"]
)
def test_any_name_survives_being_written(text):
    inner = Recipe(samples=(Rule(table="t", label=text, columns={text: (text, 2)}),), map={text: {text: text}})
    recipe = Recipe(sources={text: inner}, fields={text: FieldSpec(classes=(text,))})
    assert recipe_text.parse(recipe_text.dump(recipe, [text]), "") == recipe


def test_arrays_that_are_read_as_a_table_are_accounted_for(src):
    h5(src / "a.h5", {"x": np.zeros((2, 3)), "y": [1, 0]})
    recipe = '[[samples]]\nmatch = "a.h5:/x"\naxis = 0\n[[join]]\ntable = "a.h5"\nat = "y"\ncolumns = { label = 1 }\n'
    assert load(src, recipe=recipe, strict=True)["train"]["label"] == [1, 0]


def test_first_neither_rounds_nor_wraps(src):
    h5(src / "a.h5", {"point": [[1.5, 2.25]], "ids": np.array([[0, 2]], np.uint8), "box": [[1, 1, 3, 3]]})
    recipe = """
        samples = [{ match = "a.h5:/{field}", axis = 0 }]
        fields = { point.first = 1, ids.first = 1, box = { shape = [1, 4], boxes = "xyxy" } }
    """
    loaded = load(src, recipe=recipe)
    assert (loaded["train"]["point"][0].tolist(), loaded["train"]["ids"][0].tolist()) == ([0.5, 1.25], [-1, 1])
    assert loaded.datasets["train"].schema["box"].has_role("boxes")
