"""`dsferry update`: what it reads, what it writes, what it keeps and what it refuses."""

import json
import os
import pickle
import shutil
from collections import Counter

import numpy as np
import pytest

import convert
import readers
from convert.sources.files import blobs, listing
from readers import manifest
from tests.support import assert_same, converted, dsferry, encode, h5, pixels, snapshot, stored_samples, write

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(autouse=True)
def no_syncs(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)


def photos(folder, numbers, label=None, **size):
    names = {n: f"{label or ('cat', 'dog')[n % 2]}/{n}.jpg".lstrip("/") for n in numbers}
    return write(folder, {name: encode(pixels(n, **size), "JPEG") for n, name in names.items()})


def updated(dst, source=None, **options):
    """The counts that are not 0, having checked the result against the source."""
    report = convert.update(dst, source, **options)
    paths = source or json.loads((dst / "manifest.json").read_text())["source"]["paths"]
    checked = convert.verify(dst, paths, map=options.get("map"))
    assert checked.ok, checked.problems
    return {kind: count for kind, count in report.changes.counts.items() if count}


def splits(dst):
    return {sample.key: sample.split for sample in stored_samples(dst)}


@pytest.fixture
def opened(monkeypatch):
    """The names of the source's files that are read as samples."""
    names, read = [], blobs._read_local

    def recording(some):
        names.extend(os.path.basename(blob.name) for blob in some if blob.start is None)
        return read(some)

    monkeypatch.setattr(blobs, "_read_local", recording)
    return names


@pytest.mark.parametrize("options", [{}, {"resize": "4x4", "shuffle": 1}])
def test_only_new_and_touched_files_are_read(src, dst, opened, options):
    converted(photos(src, range(20)), dst, split="val=0.2", **options)
    before = splits(dst)
    photos(src, [20, 21])
    os.utime(src / "cat/4.jpg")
    opened.clear()
    assert convert.update(dst).changes.counts["added"] == 2
    assert sorted(opened) == ["20.jpg", "21.jpg", "4.jpg"]
    assert splits(dst).items() > before.items() and convert.verify(dst, src).ok


def test_nothing_to_do_costs_one_listing(src, dst, opened, monkeypatch):
    converted(photos(src, range(6)), dst)
    before, scanned, scan = snapshot(dst), [], listing._scan
    monkeypatch.setattr(listing, "_scan", lambda *arguments: scanned.append(arguments[0]) or scan(*arguments))
    opened.clear()
    assert dsferry("update", dst).out == f"{dst} is up to date.\n"
    assert (len(scanned), opened, snapshot(dst)) == (3, [], before)


def test_class_folders_that_swap_names_are_seen(src, dst):
    write(src, {f"{label}/{n}.bmp": encode(pixels([n, len(label)]), "BMP") for label in ("a", "bb") for n in range(3)})
    for path in src.rglob("*.bmp"):
        os.utime(path, (1e9, 1e9))
    converted(src, dst)
    for old, new in (("a", "x"), ("bb", "a"), ("x", "bb")):
        (src / old).rename(src / new)
    assert updated(dst) == {"relabelled": 6}


def test_new_samples_make_up_each_class_share(src, dst):
    converted(photos(src, range(20)), dst, split=["val=0.2", "test=0.1"])
    photos(photos(src, range(20, 60)), range(60, 70), "ant")
    assert updated(dst) == {"added": 50}
    shares = Counter((sample.label, sample.split) for sample in stored_samples(dst))
    assert [shares[label, split] for label in ("cat", "ant") for split in ("train", "val", "test")] == [
        21,
        6,
        3,
        7,
        2,
        1,
    ]
    assert readers.open(dst, "test").classes == ["cat", "dog", "ant"]


@pytest.mark.parametrize("by_table", [False, True])
def test_relabelling_writes_no_image_bytes(src, dst, by_table):
    photos(src, range(8), "/" if by_table else None)
    rows = {f"{n}.jpg": ("cat", "dog")[n % 2] for n in range(8)}

    def write_table():
        write(src, {"labels.csv": "file,label\n" + "".join(f"{name},{label}\n" for name, label in rows.items())})

    if by_table:
        write_table()
    converted(src, dst, align="record")
    inode = (dst / "train/image-00000.bin").stat().st_ino
    if by_table:
        rows["2.jpg"] = "bird"
        write_table()
    else:
        (src / "cat/2.jpg").rename(src / "dog/two.jpg")
    assert updated(dst) == {"relabelled": 1}
    assert [path.stat().st_ino for path in dst.glob("train/image-*")] == [inode]


def test_a_reader_goes_on_across_additions_and_no_further(to, src, dst):
    converted(photos(src, range(6)), dst, to, shard_size=2000)
    data, expected = readers.open(dst, check=False), list(readers.open(dst))
    for number in (6, 7):
        photos(src, [number], "ant", height=12)
        convert.update(dst)
    for reader in (data, pickle.loads(pickle.dumps(data))):
        assert (len(reader), reader.classes) == (6, ["cat", "dog"])
        assert_same([sample["image"] for sample in reader], [sample["image"] for sample in expected])
    (src / "cat/0.jpg").unlink()
    convert.update(dst)
    data.close()
    with pytest.raises(readers.DatasetError, match="replaced"):
        list(data)
    assert not (dst / "update.d").exists()
    history = json.loads((dst / "manifest.json").read_text())["history"]
    assert [(own.get("added"), own.get("removed")) for own in history] == [(1, None), (1, None), (None, 1)]


def test_a_dry_run_tells_all_and_writes_nothing(src, dst):
    converted(photos(src, range(6)), dst)
    before = snapshot(dst)
    (photos(src, [6]) / "dog/1.jpg").rename(src / "cat/1.jpg")
    dry = json.loads(dsferry("update", dst, "--dry-run", "--json").out)
    assert "relabelled  train  cat/1.jpg  dog -> cat" in dsferry("update", dst, "--dry-run").out
    assert snapshot(dst) == before and dry["changes"]["counts"]["added"] == 1
    assert json.loads(dsferry("update", dst, src, "--json").out)["changes"] == dry["changes"]


@pytest.mark.parametrize(
    ("gone", "told"),
    [("train/*/[0-6].jpg", "7 of its 12 samples"), ("val/*/*", "the split 'val'"), ("*.csv", "the field 'weight'")],
)
def test_a_great_loss_is_refused_unless_it_is_meant(src, dst, gone, told):
    photos(src / "train", range(10))
    photos(src / "val", range(10, 12))
    if gone == "*.csv":
        write(src, {"labels.csv": "file,weight\n" + "".join(f"{n}.jpg,0.{n}\n" for n in range(12))})
    converted(src, dst)
    before = snapshot(dst)
    for path in src.glob(gone):
        path.unlink()
    result = dsferry("update", dst)
    assert result.code == 2 and told in result.err and "--allow-removal" in result.err and snapshot(dst) == before
    assert dsferry("update", dst, "--allow-removal").code == 0 and convert.verify(dst, src).ok


def test_a_move_between_the_sources_own_splits_is_followed_with_a_warning(src, dst):
    photos(src / "train", range(6))
    photos(src / "val", range(6, 8))
    converted(src, dst)
    (src / "train/cat/0.jpg").rename(src / "val/cat/0.jpg")
    photos(src / "test", [9])
    assert "from 'train' to 'val'" in dsferry("update", dst).err and convert.verify(dst, src).ok
    assert Counter(splits(dst).values()) == {"train": 5, "val": 3, "test": 1}


def test_rows_without_keys_go_by_their_content(src, dst):
    def save(numbers, labels):
        h5(src / "a.h5", {"image": np.stack([pixels(n) for n in numbers]), "label": np.array(labels)})

    def sides():
        return {sample.image.tobytes(): sample.split for sample in stored_samples(dst)}

    save(range(20), [n % 2 for n in range(20)])
    converted(src, dst, split="val=0.3")
    before = sides()
    save([40, *range(19, 0, -1)], [0, 5, *(n % 2 for n in range(18, 0, -1))])
    assert updated(dst) == {"added": 1, "removed": 1, "relabelled": 1}
    assert len(sides().items() & before.items()) == 19


def test_groups_stay_whole_though_the_field_is_not_stored_and_slices_repeat(dst):
    def scans(patients, slices):
        return [{"image": pixels([p, n]) * (n > 0), "patient": p} for p in patients for n in range(slices)]

    def sides():
        owners = {scan["image"].tobytes(): scan["patient"] for scan in scans(range(20), 4) if scan["image"].any()}
        return {(owners[own.image.tobytes()], own.split) for own in stored_samples(dst) if own.image.any()}

    converted(scans(range(10), 3), dst, split="val=0.3", group_by="patient", field="image")
    before = sides()
    assert updated(dst, scans(range(19, -1, -1), 4)) == {"added": 50}
    assert before < sides() and Counter(split for _, split in sides()) == {"train": 14, "val": 6}


@pytest.mark.parametrize(("to", "options"), [("parquet", {}), ("hdf5", {"resize": 4}), ("memmap", {"store": "pixels"})])
def test_a_picture_of_another_size_and_mode_widens_the_field(to, src, dst, tmp_path, options):
    converted(photos(src, range(4), channels=()), dst, to, **options)
    photos(src, [4], height=20)
    assert updated(dst)["added"] == 1
    converted(src, tmp_path / "fresh", **options)
    assert convert.diff(dst, tmp_path / "fresh").equal


def test_a_first_png_among_jpegs_is_taken_in(src, dst):
    converted(photos(src, range(4)), dst, "webdataset")
    for name in ("cat/new.png", "dog/deep/new.jpeg"):
        write(src, {name: encode(pixels(len(name)))})
        assert updated(dst) == {"added": 1}


def test_a_recipe_that_lists_its_classes_gains_the_new_one(src, dst):
    recipe = '[[samples]]\nmatch = "{label}/*.jpg"\n[fields.label]\nclasses = ["dog", "cat"]\n'
    converted(photos(src, range(4)), dst, recipe=recipe)
    write(photos(src, [4], "ant"), ["cat/other.png"])
    assert updated(dst) == {"added": 1} and readers.open(dst).classes == ["dog", "cat", "ant"]
    assert updated(dst, recipe=recipe.replace("jpg", "*").replace('"cat"', '"ant", "cat"')) == {"added": 1}
    assert readers.open(dst).classes == ["dog", "cat", "ant"]


def test_a_place_for_each_class_grows_at_the_end(src, dst):
    recipe = '[[samples]]\nmatch = "*.jpg"\n[[join]]\ntable = "t.csv"\nkey = "file"\ncolumns = { tags = "tags" }\n'
    write(photos(src, range(2), "/"), {"t.csv": "file,tags\n0.jpg,m z\n1.jpg,z\n"})
    converted(src, dst, recipe=recipe + '[fields.tags]\nseparator = " "\n')
    write(photos(src, [2], "/"), {"t.csv": "file,tags\n0.jpg,m z\n1.jpg,z\n2.jpg,a m\n"})
    updated(dst)
    assert readers.open(dst).read(range(3))["tags"].tolist() == [[1, 1, 0], [0, 1, 0], [1, 0, 1]]


MAP = """
def code(sample):
    number = int(sample["key"][4:-4])
    return None if number == 3 else {"image": sample["image"], "code": 10 * sample["label"], "key": f"#{number}"}
"""


def test_a_function_sees_the_same_ids_and_only_new_samples(src, dst, tmp_path, opened):
    function = f"{write(tmp_path, {'coding.py': MAP})}/coding.py:code"
    converted(photos(src, range(6)), dst, map=function, shuffle=1)
    photos(src, [6], "ant")
    assert "Pass --map again" in dsferry("update", dst).err
    opened.clear()
    convert.update(dst, map=function)
    assert sorted(opened) == ["3.jpg", "6.jpg"] and convert.verify(dst, src, map=function).ok
    codes = {sample["key"]: sample["code"] for sample in readers.open(dst)}
    assert codes == {"#0": 0, "#1": 10, "#2": 0, "#4": 0, "#5": 10, "#6": 20}


def test_bad_samples_stop_it_or_are_listed(src, dst):
    converted(photos(src, range(4)), dst)
    write(src, {"cat/bad.jpg": "no picture"})
    assert "--on-error skip" in dsferry("update", dst).err
    for bad in (["cat/bad.jpg"], ["cat/bad.jpg", "dog/1.jpg"]):
        write(src, dict.fromkeys(bad, "no picture"))
        updated(dst, on_error="skip")
        assert [item.key for item in convert.update(dst).skipped] == bad
    photos(src, [1])
    assert updated(dst, on_error="skip") == {"added": 1}


def test_numbers_are_not_renumbered_by_a_stray_word(src, dst):
    table = "file,label\n0.jpg,10\n1.jpg,2\n2.jpg,2\n"
    converted(write(photos(src, range(3), "/"), {"labels.csv": table}), dst)
    write(photos(src, [3], "/"), {"labels.csv": table + "3.jpg,unsure\n"})
    assert "would renumber them" in dsferry("update", dst).err


def test_a_python_source_must_be_given_again(dst):
    samples = [{"image": pixels(n), "label": n % 2} for n in range(6)]
    converted(samples[:4], dst)
    assert "Name the source too" in dsferry("update", dst).err
    assert updated(dst, samples[1:]) == {"added": 2, "removed": 1}


def test_verify_still_finds_each_difference(src, dst):
    converted(photos(src, range(10)), dst, split="val=0.2")
    updated(dst, photos(src, [10], "ant"))
    write(photos(src, [11]), {"cat/2.jpg": encode(pixels(99), "JPEG"), "cat/bad.jpg": "no picture"})
    (src / "dog/3.jpg").unlink()
    found = {(problem.kind, problem.key) for problem in convert.verify(dst, src).problems}
    assert found == {
        ("missing", "dog/11.jpg"),
        ("different", "cat/2.jpg"),
        ("extra", "dog/3.jpg"),
        ("unreadable", "cat/bad.jpg"),
    }


def as_release_1_0(dst):
    """That release kept no recipe and no versions."""
    document = json.loads((dst / "manifest.json").read_text())
    kept = ("paths", "linked", "kind", "stamp", "dropped", "modes")
    document |= {"source": {name: document["source"][name] for name in kept}, "files": []}
    del document["dsferry_checksum"]
    (dst / "manifest.json").write_bytes(manifest.with_checksum(document))
    for path in dst.glob("*.versions"):
        path.unlink()


def test_a_dataset_without_a_recipe_is_updated_by_a_guess_that_fits(src, dst):
    converted(photos(src, range(8)), dst, split="val=0.25")
    as_release_1_0(dst)
    before = splits(dst)
    assert updated(dst, photos(src, [8], "ant")) == {"added": 1} and splits(dst).items() > before.items()


def test_a_dataset_that_no_guess_gives_is_refused(src, dst):
    recipe = '[[samples]]\nmatch = "{label}/*.jpg"\n[map.label]\ncat = "dog"\ndog = "cat"\n'
    converted(photos(src, range(8)), dst, recipe=recipe)
    as_release_1_0(dst)
    result = dsferry("update", dst, photos(src, [8]))
    assert result.code == 2 and "no reading of" in result.err
    assert updated(dst, recipe=recipe) == {"added": 1}


def test_overwrite_warns_of_samples_that_change_split(src, dst):
    converted(photos(src, range(40)), dst, split="val=0.2")
    before = splits(dst)
    (src / "cat/0.jpg").unlink()
    assert "dsferry update" in dsferry("convert", src, dst, "--split=val=0.2").err
    shutil.copytree(dst, dst.with_name("copy"))
    (warning,) = converted(src, dst, split="val=0.2", overwrite=True).warnings
    moved = len(splits(dst).items() - before.items())
    assert moved and warning.startswith(f"{moved} samples changed split") and "dsferry update" in warning
    assert updated(dst.with_name("copy")) == {"removed": 1} and splits(dst.with_name("copy")).items() < before.items()
    assert not converted(src, dst, "lmdb", split="val=0.2", overwrite=True).warnings


@pytest.mark.parametrize("first", ["guessed", "dsferry.toml", "--recipe"])
def test_an_edit_to_the_sources_own_recipe_is_followed_unless_one_was_given(src, dst, first):
    outer, inner = (f'[[samples]]\nmatch = "{folders}/*.png"\n' for folders in ("{label}/*", "*/{label}"))
    write(src, ["a/x/1.png", "a/y/2.png", "b/x/3.png"])
    if first == "dsferry.toml":
        write(src, {"dsferry.toml": outer})
    converted(src, dst, recipe=outer if first == "--recipe" else None)
    convert.update(dst, write(src, {"b/y/4.png": encode(pixels(4))}))
    updated(dst, write(src, {"dsferry.toml": inner}))
    assert "".join(sample.label for sample in stored_samples(dst)) == ("aabb" if first == "--recipe" else "xyxy")


def test_the_command_with_classes_is_up_to_date_after_an_update(src, dst, tmp_path):
    names = write(tmp_path, {"names.txt": "dog\ncat\n"}) / "names.txt"
    converted(photos(src, range(4)), dst, classes=names)
    assert updated(dst, photos(src, [4])) == {"added": 1}
    assert converted(src, dst, classes=names).up_to_date
    assert "other --classes" in dsferry("convert", src, dst).err


@pytest.mark.parametrize("table", ["src/t.csv", "t.csv"])
def test_a_new_recipe_settles_what_the_stored_flags_did(src, dst, tmp_path, table):
    write(tmp_path, {"src/1.png": None, "src/2.png": None, table: "file,a,b\n1.png,x,q\n2.png,y,p\n"})
    converted(src, dst, labels=tmp_path / table, label_column="a", from_="images")
    recipe = dsferry("inspect", src, "--labels", tmp_path / table, "--label-column=b", "--recipe").out
    updated(dst, recipe=recipe, allow_removal=True)
    assert [sample.label for sample in stored_samples(dst)] == ["q", "p"]


def test_another_function_of_the_same_file_is_run_on_every_sample(src, dst, tmp_path):
    code = "".join(f"def by_{n}(sample):\n    return sample | {{'n': {n}}}\n" for n in (1, 2))
    file = write(tmp_path, {"two.py": code}) / "two.py"
    converted(photos(src, range(4)), dst, map=f"{file}:by_1")
    assert updated(dst, map=f"{file}:by_2") == {"changed": 4}
    assert readers.open(dst).column("n").tolist() == [2] * 4


def test_verify_makes_no_scratch_folder_in_the_source(src, dst):
    converted(photos(src, range(2)), dst)
    assert "inside the source" in dsferry("verify", dst, "--source", src, "--scratch", src / "tmp").err
    assert not (src / "tmp").exists()


def test_an_edit_to_a_table_of_class_names_is_followed(src, dst):
    write(src, ["p.png", "q.png", "r.png"])
    write(src, {"labels.csv": "file,label\np.png,1\nq.png,2\nr.png,1\n", "classes.csv": "id,name\n1,cat\n2,dog\n"})
    converted(src, dst)
    assert convert.verify(dst, src).ok
    assert not convert.verify(dst, write(src, {"classes.csv": "id,name\n1,dog\n2,cat\n"})).ok
    assert updated(dst, src) == {"relabelled": 3}
    assert [sample.label for sample in stored_samples(dst)] == ["dog", "cat", "dog"]
    assert not convert.verify(dst, write(src, {"classes.csv": "id,name\n1,cat\n2,dog\n"})).ok
