"""Merging datasets, --labels on a converted one, and --classes."""

import json

import h5py
import numpy as np
import pytest

import convert
import readers
from tests.support import converted, dsferry, encode, h5, load, need, pixels, refusal, stored_samples, write


def pictures(folder, *names):
    return write(folder, {name: encode(pixels(list(name.encode()))) for name in names})


def grey_pictures(folder, *names):
    return write(folder, {name: encode(pixels(list(name.encode()))[..., 0]) for name in names})


@pytest.fixture
def pets(tmp_path):
    names = ["train/cat/1.png", "train/dog/1.png", "train/dog/2.png", "val/cat/3.png"]
    converted(pictures(tmp_path / "pets-src", *names), tmp_path / "pets")
    return tmp_path / "pets"


@pytest.mark.parametrize("converted_first", [False, True])
def test_classes_are_matched_by_name_and_splits_joined(pets, src, dst, tmp_path, converted_first):
    other = pictures(src, "train/ant/4.png", "train/dog/5.png", "test/dog/6.png")
    if converted_first:
        converted(src, other := tmp_path / "other", "lmdb")
    assert dsferry("convert", pets, other, dst, "--verify")[::2] == (0, "")
    found = stored_samples(dst)
    assert [own.key[-5] for own in found] == list("1124536") and readers.open(dst, "test").classes == [
        "cat",
        "dog",
        "ant",
    ]
    assert all(own.key.startswith(f"{own.split}/{own.label}/") for own in found)
    assert all(own.image == encode(pixels(list(own.key.encode()))) for own in found)
    assert convert.verify(dst, [pets, other]).ok and not convert.verify(dst, pets).ok
    assert load([other, pets]).datasets["train"].classes == ["ant", "dog", "cat"]


def test_a_merge_follows_its_sources(pets, src, dst, tmp_path):
    converted([pets, pictures(src, "train/ant/4.png", "train/dog/5.png")], dst)
    assert converted([pets, src], dst).up_to_date
    pictures(tmp_path / "pets-src", "val/bee/7.png")
    convert.update(pets)
    assert "dsferry update" in dsferry("convert", pets, src, dst).err
    assert convert.update(dst).changes.counts["added"] == 1 and convert.verify(dst, [pets, src]).ok
    assert readers.open(dst, "val").classes == ["cat", "dog", "ant", "bee"]


@pytest.mark.parametrize(
    ("first", "second", "told"),
    [
        ({"x": np.int32(1)}, {"x": np.float32(1)}, "array int32 in {a}, and array float32 in {b}"),
        ({"x": np.zeros(2)}, {"x": np.zeros(3)}, "array float64 2 in {a}, and array float64 3 in {b}"),
        ({"x": 1}, {"x": 1, "y": "text"}, "fields 'x' in {a}, and 'x', 'y' in {b}"),
        ({"image": pixels(0)}, {"image": encode(pixels(0))}, "--store png"),
        ({"image": pixels(0)}, {"image": pixels(0, 4, 4)}, "--resize"),
    ],
)
def test_fields_that_disagree_are_refused(tmp_path, first, second, told):
    a, b = (converted([own], tmp_path / name).destination for name, own in (("a", first), ("b", second)))
    assert told.format(a=a, b=b) in refusal([a, b])
    if told == "--resize":
        assert [image.shape for image in load([a, b], resize="2x2")["train"]["image"]] == [(2, 2, 3)] * 2


def test_a_mode_that_was_chosen_is_not_lost_beside_other_files(pets, src, tmp_path):
    grey = converted(pictures(src, "train/cat/8.png"), tmp_path / "grey", mode="L").destination
    for other in (pets, tmp_path / "pets-src"):
        assert "--mode 'L'" in refusal([other, grey]) and "--mode 'L'" in refusal([grey, other])
        assert {image.shape[2:] for image in load([grey, other], mode="L")["train"]["image"]} == {()}
    assert load([grey, grey])["train"]["image"][1].ndim == 2
    scans = converted(grey_pictures(tmp_path / "scans", "train/cat/9.png"), tmp_path / "grey-files").destination
    assert load([scans, pets])["train"]["image"][0].shape[2:] == (3,)  # as in one folder that has both


def mostly_grey(folder):
    """Its one coloured picture comes last, and in another split."""
    return pictures(grey_pictures(folder, *(f"train/cat/{n}.png" for n in range(70))), "val/cat/z.png")


@pytest.mark.parametrize("mode", ["L", "RGBA", "F"])
def test_a_chosen_mode_is_seen_in_any_split_and_in_a_copy(src, tmp_path, mode):
    chosen = converted(mostly_grey(src), tmp_path / "chosen", mode=mode).destination
    copy = converted(chosen, tmp_path / "copy", "lmdb").destination
    folder = pictures(tmp_path / "folder", "test/cat/1.png")
    for other in (folder, converted(folder, tmp_path / "other").destination):
        told = refusal([copy, other])
        assert "--mode" in told and copy in told and str(other) in told
        kept = load([copy, other], mode=mode)["val"]["image"][0]
        np.testing.assert_array_equal(kept, readers.open(chosen, "val")[0]["image"], strict=True)


def test_a_mode_that_the_files_give_is_no_reason_to_refuse(src, tmp_path):
    natural = converted(mostly_grey(src), tmp_path / "natural").destination
    folder = grey_pictures(tmp_path / "folder", "train/cat/x.png")
    assert {image.shape[2:] for image in load([natural, folder])["train"]["image"]} == {(3,)}
    widened = converted(folder, tmp_path / "widened", mode="RGB").destination
    assert "--mode 'RGB'" in refusal([widened, folder])
    assert load([widened, converted(folder, tmp_path / "grey").destination])["train"]["image"][1].shape[2:] == (3,)


def test_datasets_that_are_named_as_splits_warn_of_a_lost_mode(src, tmp_path):
    grey = converted(pictures(src, "cat/1.png"), tmp_path / "grey", mode="L").destination
    assert "mode L in 'train', and not in 'val'" in load({"train": grey, "val": src}).warnings
    assert "mode" not in load({"train": grey, "val": src}, mode="L").warnings
    assert "mode" not in load({"train": grey, "val": grey}).warnings


def test_no_exif_holds_for_both_sides_or_neither(pets, src, tmp_path):
    unturned = converted(pictures(src, "test/cat/1.png"), tmp_path / "unturned", exif=False).destination
    assert "--no-exif" in refusal([unturned, src]) and "--no-exif" in refusal([unturned, pets], exif=False)
    merged = load([unturned, tmp_path / "pets-src"], exif=False).datasets
    assert [own.schema["image"].exif for own in merged.values()] == [False] * 3


def test_fields_must_agree_across_splits_too(tmp_path):
    def made(name, **values):
        return converted({split: [{"image": own}] for split, own in values.items()}, tmp_path / name).destination

    small, files = made("small", train=pixels(0, 4, 4)), made("files", val=encode(pixels(0)))
    told = refusal([small, files])
    assert "--store png" in told and small in told and files in told
    assert load([small, made("large", val=pixels(0, 6, 6))])["val"]["image"][0].shape == (6, 6, 3)


def test_numbers_need_names_before_they_are_merged_with_names(pets, tmp_path):
    other = converted([{"image": encode(pixels(0)), "label": 0}], tmp_path / "other").destination
    assert "--classes" in refusal([pets, other])
    loaded = load([pets, other], classes=write(tmp_path, {"names.txt": "dog\ncat\n"}) / "names.txt")
    assert loaded["train"]["label"] == [1, 0, 0, 0] and loaded["train"]["key"][-1] == "other/train:0"
    assert "share 4 keys" in load([pets, pets]).warnings


@pytest.mark.parametrize(
    "table",
    [
        "file,label\ntrain/dog/1.png,cat\n3.png,bird\n",
        "Corrections\n\nkey;checked by;Class\ndog\\1.png;me;CAT\n\n3;you;bird\n",
        "image,split,label\ndog/1.png,train,0\n3.png,validation,bird\n3.png,val,bird\n",
    ],
)
def test_labels_changes_only_the_rows_listed(pets, dst, tmp_path, table):
    fixes = write(tmp_path, {"fixes.csv": table}) / "fixes.csv"
    assert "1 new class: 'bird'" in dsferry("convert", pets, dst, "--labels", fixes).err
    changes = convert.diff(pets, dst)
    assert [(own.kind, own.key, own.now) for own in changes.samples] == [
        ("relabelled", "train/dog/1.png", "cat"),
        ("relabelled", "val/cat/3.png", "bird"),
    ]
    assert readers.open(dst, "train").classes == ["cat", "dog", "bird"] and convert.verify(dst, pets).ok
    fixes.write_text("file,label\n3.png,dog\n")
    assert convert.update(dst).changes.counts["relabelled"] == 2


@pytest.mark.parametrize(
    ("table", "told"),
    [
        ("file,label\n1.png,cat\n", "could be"),
        ("file,label\n2.png,cat\n9.png,cat\n", "line 3 is no sample's key"),
        ("file,label\n2.png,cat\n2.png,dog\n", "another label"),
        ("file,label\n2.png,cat\n3.png,\n", "line 3 is empty"),
        ("file,label\n2.png,7\n", "beyond the 2 classes"),
        ("file,old_label,new_label\n2.png,dog,cat\n", "--label-column"),
        ("file,label\nx.png,cat\n", "a column that names samples"),
    ],
)
def test_a_fix_that_is_in_doubt_is_refused(pets, tmp_path, table, told):
    assert told in refusal(pets, labels=write(tmp_path, {"fixes.csv": table}) / "fixes.csv")


def test_samples_without_keys_are_fixed_by_index(dst, tmp_path):
    converted({name: [{"x": 0.5, "label": 4}] * 3 for name in ("train", "test")}, dst)
    loaded = load(dst, labels=write(tmp_path, {"fixes.csv": "split,index,label\ntest,2,1\n"}) / "fixes.csv")
    assert (loaded["train"]["label"], loaded["test"]["label"]) == ([4, 4, 4], [4, 4, 1])


@pytest.mark.parametrize(
    "text", ["n1\nn7\nn3\nn5\n", "\ufeffn1 tench, Tinca\r\nn7 crane\r\nn3 crane\r\nn5 fox\r\n\r\n"]
)
def test_classes_sets_the_ids(src, dst, tmp_path, text):
    names = write(tmp_path, {"names.txt": text}) / "names.txt"
    converted(pictures(src, "n3/1.png", "n7/2.png"), dst, classes=names)
    assert readers.open(dst).column("label").tolist() == [2, 1] and len(readers.open(dst).classes) == 4
    assert convert.verify(dst, src).ok and converted(src, dst, classes=names).up_to_date
    assert f"classes={str(names)!r}" in dsferry("inspect", src, "--classes", names).out
    assert not converted(
        src, dst, classes=write(tmp_path, {"two.txt": "n7\nn3"}) / "two.txt", overwrite=True
    ).up_to_date
    convert.update(dst, pictures(src, "n0/3.png"))
    assert readers.open(dst).column("label").tolist() == [1, 0, 2]
    assert "lacks the source's classes 'n0'" in refusal(src, classes=tmp_path / "two.txt")
    assert "run from 2 to 2" in refusal([{"x": 0.5, "label": 2}], classes=tmp_path / "two.txt")


@pytest.mark.parametrize(
    ("train", "test", "ids"),
    [([0, 1, 2], [1, 2], [0, 1, 2, 1, 2]), ([1, 2, 3], [2, -1], [0, 1, 2, 1, -1])],
)
def test_a_number_is_the_same_class_in_every_split(tmp_path, train, test, ids):
    source = {name: [{"x": 0.5, "label": n} for n in own] for name, own in (("train", train), ("test", test))}
    loaded = load(source, classes=write(tmp_path, {"names.txt": "1\n2\n3\n"}) / "names.txt")
    assert loaded["train"]["label"] + loaded["test"]["label"] == ids


def test_the_classes_of_mask_files_are_not_renamed(src, tmp_path):
    write(src, {"i/1.png": None, "m/1.png": encode(pixels(0, channels=()) % 2)})
    recipe = """
        samples = [{ match = "i/{id}.png" }]
        join = [{ match = "m/{id}.png", field = "mask", kind = "mask" }]
        fields.mask.classes = ["sky", "road"]
    """
    write(tmp_path, {"turned.txt": "road\nsky\n", "longer.txt": "sky\nroad\ncar\n"})
    assert "Keep 'sky', 'road' first" in refusal(src, recipe=recipe, classes=tmp_path / "turned.txt")
    longer = load(src, recipe=recipe, classes=tmp_path / "longer.txt").datasets["train"]
    assert longer.schema["mask"].classes == ("sky", "road", "car")


def test_attributes_that_differ_get_a_warning(tmp_path):
    for unit in ("mm", "cm"):
        with h5py.File(h5(tmp_path / f"{unit}.h5", {"x": np.zeros((3, 4)), "y": np.arange(3)}), "a") as file:
            file.attrs.update(unit=unit, site="north")
        converted(tmp_path / f"{unit}.h5", tmp_path / unit)
    loaded = load([tmp_path / "mm", tmp_path / "cm"])
    assert "attributes 'unit';" in loaded.warnings and loaded.datasets["train"].attributes["unit"] == "mm"


def test_as_many_ids_as_classes_are_still_ids(dst, tmp_path):
    arrow, parquet = need("pyarrow"), need("pyarrow.parquet")
    tags = {"_type": "Sequence", "feature": {"_type": "ClassLabel", "names": ["a", "b", "c"]}}
    table = arrow.table({"image": [encode(pixels(0))], "tags": [[2, 2, 0]]})
    metadata = {"huggingface": json.dumps({"info": {"features": {"tags": tags}}})}
    parquet.write_table(table.replace_schema_metadata(metadata), tmp_path / "a.parquet")
    converted(tmp_path / "a.parquet", dst, resize=4)
    names = write(tmp_path, {"names.txt": "c\nb\na\n"}) / "names.txt"
    for source in (tmp_path / "a.parquet", dst):
        assert load(source, classes=names)["train"]["tags"][0].tolist() == [0, 0, 2]


@pytest.mark.parametrize(("name", "text"), [("n.txt", "1 cat\n2 dog\n3 eel\n"), ("n.csv", "id,name\n1,cat\n2,dog\n")])
def test_a_list_that_counts_from_1_does_not_shift_numbers(src, tmp_path, name, text):
    names, source = write(tmp_path, {name: text}) / name, [{"x": 0.5, "label": 1}]
    assert "If label 1 is 'cat'" in refusal(source, classes=names)
    assert load(pictures(src, "cat/1.png", "dog/2.png"), classes=names)["train"]["label"] == [0, 1]
    names.write_text(text + ("0 unused\n" if name == "n.txt" else "0,unused\n"))
    loaded = load(source, classes=names)
    assert loaded.datasets["train"].classes[loaded["train"]["label"][0]] == "cat"
