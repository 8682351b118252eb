"""Recipes as users meet them: printed, passed, found in a source, stored and replayed."""

import json
import re
import shutil
import tomllib
import zipfile

import numpy as np
import pytest

import convert
import readers
from convert.sources.guess import catalogue
from readers import manifest
from tests.support import SAMPLES, converted, dsferry, h5, load, refusal, snapshot, write

CLASSES = ["cat/1.png", "cat/2.png", "dog/3.png", "dog/4.png"]
# No guess would take the label from there.
BY_NAME = '[[samples]]\nmatch = "*/{label}.png"\n'
BY_FOLDER = '[[samples]]\nmatch = "{label}/*.png"\n'


def stored(dst):
    return json.loads((dst / "manifest.json").read_text())


def as_released(dst):
    """Without what later releases added to the manifest."""
    document = stored(dst)
    del document["dsferry_checksum"]
    released = ("paths", "linked", "kind", "stamp", "dropped", "modes")
    document["source"] = {name: document["source"][name] for name in released}
    (dst / "manifest.json").write_bytes(manifest.with_checksum(document))


@pytest.mark.parametrize("where", ["pets/dsferry.toml", "dsferry.toml"])
@pytest.mark.parametrize("packed", [False, True])
def test_a_recipe_in_the_source_is_used_and_reported(src, dst, where, packed):
    write(write(src, [f"pets/{path}" for path in CLASSES]), {where: '[[samples]]\nmatch = "pets/*/{label}.png"\n'})
    code, out, err = dsferry("convert", shutil.make_archive(src, "zip", src) if packed else src, dst, "--verify")
    assert (code, err) == (0, "") and "the recipe is dsferry.toml" in out
    assert readers.open(dst).classes == ["1", "2", "3", "4"]


def test_a_given_recipe_comes_before_the_sources_own(src, tmp_path):
    write(write(src, CLASSES), {"dsferry.toml": BY_NAME})
    for recipe in (BY_FOLDER, write(tmp_path, {"r.toml": "\ufeff" + BY_FOLDER.replace("\n", "\r\n")}) / "r.toml"):
        assert load(src, recipe=recipe, strict=True).datasets["train"].classes == ["cat", "dog"]
    assert "a recipe settles what --label-column would" in refusal(src, label_column="y")


@pytest.mark.parametrize(
    ("source", "flags"),
    [
        ("images", ["--label-regex", r"(\d)\."]),
        ("cifar-10-batches-py", ["--field", "x=image"]),
        ("mri.h5", ["--sample-axis", "0"]),
    ],
)
def test_a_printed_recipe_has_the_flags_written_in(tmp_path, source, flags):
    code, text, _ = dsferry("inspect", SAMPLES / source, "--recipe", *flags)
    assert code == 0 and text.startswith("# ") and dsferry("inspect", "--recipe", SAMPLES / source, *flags).out == text
    plain = json.loads(dsferry("convert", SAMPLES / source, tmp_path / "plain", "--json", *flags).out)
    report = converted(SAMPLES / source, tmp_path / "by recipe", recipe=text)
    assert {n: s.fingerprint for n, s in report.splits.items()} == {
        n: s["fingerprint"] for n, s in plain["splits"].items()
    }
    assert tomllib.loads(dsferry("inspect", tmp_path / "plain", "--recipe").out) == tomllib.loads(text)


def test_the_manifest_holds_the_recipe_and_the_version(src, dst):
    converted(write(src, CLASSES), dst, recipe=BY_NAME, strict=True, encoding="cp932")
    source = stored(dst)["source"]
    assert tomllib.loads(source["recipe"]) == tomllib.loads(BY_NAME) | {"version": 1, "encoding": "cp932"}
    assert source["version"] == convert.__version__
    assert stored(dst)["options"] == {"to": "memmap"}  # 1.0.0 refuses options that it does not know


def test_verify_replays_the_stored_recipe(src, dst):
    converted(write(src, CLASSES), dst, recipe=BY_NAME)
    assert dsferry("verify", dst, "--source", src).code == 0
    write(src, {"dsferry.toml": BY_FOLDER, "README.md": "Pets."})
    assert dsferry("verify", dst, "--source", src).code == 0


@pytest.mark.parametrize(
    ("added", "removed", "told"),
    [
        (["dog/5.png"], [], "missing: split 'train', sample 4, key 'dog/5.png'"),
        (["dog/5.jpg"], [], "new items: the stored recipe did not use 'spare.png', 'dog/5.jpg'"),
        ([], ["dog/4.png"], "extra: split 'train', sample 3, key 'dog/4.png'"),
    ],
)
def test_verify_notices_files_that_came_or_went(src, dst, added, removed, told):
    converted(write(src, [*CLASSES, "spare.png"]), dst, recipe=BY_FOLDER)
    for path in removed:
        (src / path).unlink()
    code, out, _ = dsferry("verify", dst, "--source", write(src, added))
    assert code == 1 and told in out, out


def test_overwrite_converts_again_only_when_the_reading_changed(src, dst):
    converted(write(src, CLASSES), dst, recipe=BY_NAME)
    before = snapshot(dst)
    assert converted(src, dst, recipe=f"# The same.\n{BY_NAME}", overwrite=True).up_to_date
    code, _, err = dsferry("convert", src, dst)
    assert code == 2 and "another reading" in err and "--overwrite" in err and snapshot(dst) == before
    assert not converted(src, dst, overwrite=True).up_to_date and readers.open(dst).classes == ["cat", "dog"]
    assert converted(src, dst, overwrite=True).up_to_date


def test_a_dataset_without_a_recipe_is_verified_by_guessing(src, dst):
    converted(write(src, CLASSES), dst)
    as_released(dst)
    assert dsferry("verify", dst, "--source", src).code == 0 and converted(src, dst).up_to_date
    code, _, err = dsferry("inspect", dst, "--recipe")
    assert code == 2 and "stored no recipe" in err


def test_a_misreading_without_a_recipe_is_named_and_mended(src, dst):
    converted(write(src, CLASSES), dst, recipe=BY_NAME)
    as_released(dst)
    code, out, _ = dsferry("verify", dst, "--source", src)
    assert code == 1 and "it is the reading that differs" in out
    assert dsferry("convert", src, dst, "--overwrite").code == dsferry("verify", dst, "--source", src).code == 0


def test_sources_named_as_splits_each_have_a_recipe(src, dst):
    write(src, [f"a/{path}" for path in CLASSES])
    h5(src / "b.h5", {"image": np.zeros((2, 8, 10, 3), np.uint8), "label": [1, 0]})
    sources = [f"train={src / 'a'}", f"test={src / 'b.h5'}"]
    text = dsferry("inspect", *sources, "--recipe").out
    assert list(tomllib.loads(text)["sources"]) == ["train", "test"]
    converted(sources, dst, recipe=text)
    assert readers.open(dst, "test").read([0, 1])["label"].tolist() == [1, 0]
    assert dsferry("verify", dst, *(f"--source={source}" for source in sources)).code == 0


def test_tables_that_labels_names_add_up_wherever_they_lie(src, tmp_path, dst):
    write(write(src, ["1.png", "2.png", "3.png"]), {"inner.csv": "file,label\n1.png,ant\n"})
    write(tmp_path, {"x/t.csv": "file,label\n2.png,bee\n", "y/t.csv": "file,label\n3.png,ant\n"})
    tables = [src / "inner.csv", tmp_path / "x/t.csv", tmp_path / "y/t.csv"]
    flags = [f"--labels={table}" for table in tables]
    text = dsferry("inspect", src, "--recipe", *flags).out
    assert str(tmp_path) not in text
    for options in ({}, {"recipe": text}):
        assert load(src, labels=tables, **options).labels() == {"1.png": "ant", "2.png": "bee", "3.png": "ant"}
    assert dsferry("convert", src, dst, *flags).code == dsferry("verify", dst, "--source", src).code == 0
    (tmp_path / "y").rename(tmp_path / "moved")
    code, _, err = dsferry("verify", dst, "--source", src)
    assert code == 2 and "y/t.csv" in err and "--labels" in err
    assert convert.verify(dst, src, labels=[*tables[:2], tmp_path / "moved/t.csv"]).ok
    (tmp_path / "x/t.csv").write_text("file,label\n2.png,ant\n")
    assert not convert.verify(dst, src, labels=[*tables[:2], tmp_path / "moved/t.csv"]).ok


def test_encoding_serves_tables_and_the_names_in_a_zip(src, tmp_path, dst):
    picture = (write(src, ["x.png"]) / "x.png").read_bytes()
    with zipfile.ZipFile(packed := tmp_path / "a.zip", "w") as archive:
        archive.writestr("AAAA.png", picture)
        archive.writestr("labels.csv", "file,label\n写真.png,犬\n".encode("cp932"))
    # zipfile itself writes such names only as UTF-8.
    packed.write_bytes(packed.read_bytes().replace(b"AAAA.png", "写真.png".encode("cp932")))
    assert dsferry("convert", packed, dst, "--encoding", "cp932", "--strict").code == 0
    assert (readers.open(dst)[0]["key"], readers.open(dst).classes) == ("写真.png", ["犬"])
    assert dsferry("verify", dst, "--source", packed).code == 0


@pytest.mark.parametrize(("source", "example"), [("images", r"train/\w+/\S+ +\w+"), ("detection", r"\S+ +\d+ box")])
def test_inspect_shows_some_samples(source, example):
    assert re.search(rf"Some samples:\n +train +{example}", dsferry("inspect", SAMPLES / source).out)


def test_it_is_said_when_an_entry_of_the_catalogue_does_not_fit(src, monkeypatch):
    monkeypatch.setattr(catalogue, "entries", lambda: {"pets.toml": {"name": "Pets", "identify": ["cat/"]}})
    monkeypatch.setattr(catalogue, "_texts", lambda: {"pets.toml": '[[samples]]\nmatch = "{label}/*.jpg"'})
    notes = load(write(src, CLASSES)).report.notes
    assert any("looks like Pets" in note and "'{label}/*.jpg' matches nothing" in note for note in notes)
