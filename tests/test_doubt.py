"""Where a source has several readings or none: what is said, and that each command on offer does what it says."""

import json
import re
import subprocess

import numpy as np
import pytest

import readers
from tests.support import dsferry, encode, h5, load, refusal, write

FOUR = ["a.png", "b.png", "c.png", "d.png"]
MASK = encode(np.eye(8, 10, dtype=np.uint8))
TWO_TABLES = {"labels.csv": "file,label\na,x\nb,y\nc,x\nd,y\n", "labels_2.csv": "file,label\na,p\nb,q\nc,r\nd,r\n"}
SOURCES = {
    "two tables": dict.fromkeys(FOUR) | TWO_TABLES,
    "two columns": dict.fromkeys(FOUR) | {"labels.csv": "file,class,category\na,x,p\nb,y,q\nc,x,r\nd,y,r\n"},
    "splits or classes": dict.fromkeys(["train/1.png", "test/2.png", "holiday/3.png"]),
    "rows missing": dict.fromkeys(FOUR) | {"labels.csv": "file,label\na,x\nb,y\nc,x\n"},
    "rows over": dict.fromkeys(FOUR[:3]) | {"labels.csv": TWO_TABLES["labels.csv"]},
    "masks missing": {f"images/{name}": None for name in FOUR} | {f"masks/{name}": MASK for name in FOUR[:3]},
    "numbered classes": {f"{number}/{number}{name}": None for number in range(11) for name in FOUR[:2]},
}
FAILED_JOINS = ("rows missing", "rows over", "masks missing")
OFFER = re.compile(r"^ +(\d)\. (.*)\n +(dsferry convert .*)$|If instead (.*), run: (dsferry convert .*)$", re.MULTILINE)


def shell(command):
    """Run it with the words that a real shell makes of it."""
    script = f"dsferry() {{ printf '%s\\0' \"$@\"; }}; {command}"
    words = subprocess.run(["bash", "-c", script], capture_output=True, check=True).stdout
    return dsferry(*words.decode(errors="surrogateescape").split("\0")[:-1])


def outline(dst):
    """The words of a reading's summary, from what was written."""
    splits = {name: readers.open(dst, name) for name in fingerprints(dst)}
    fields = {name: field.classes for data in splits.values() for name, field in data.schema.items()}
    counts = ", ".join(f"{len(data)} {name}" for name, data in splits.items())
    return f"{counts}, with " + ", ".join(f"{n} ({len(own)} classes)" if own else n for n, own in fields.items())


def fingerprints(dst):
    return {split["name"]: split["fingerprint"] for split in json.loads((dst / "manifest.json").read_text())["splits"]}


@pytest.mark.parametrize("name", SOURCES)
def test_each_command_on_offer_gives_the_reading_that_it_describes(src, tmp_path, name):
    readings = json.loads(dsferry("inspect", write(src, SOURCES[name]), "--json").out)["readings"]
    assert 2 <= len(readings) <= 5 and len({reading["summary"] for reading in readings}) == len(readings)
    offers = OFFER.findall(dsferry("convert", src, dst := tmp_path / "dst", "--overwrite").err)
    assert offers
    for _, summary, listed, choice, suggested in offers:
        code, _, err = shell(listed or suggested)
        assert code == 0 and "dsferry convert" not in err, err
        reading = readings[int((listed or suggested).split()[-1]) - 1]
        assert reading["summary"] == summary or reading["summary"].startswith(f"{choice}: ")
        assert reading["summary"].replace("1 class)", "1 classes)").endswith(outline(dst))
        recipe = write(tmp_path, {"r.toml": reading["recipe"]}) / "r.toml"
        assert dsferry("convert", src, tmp_path / "other", "--recipe", recipe, "--overwrite").code == 0
        assert fingerprints(tmp_path / "other") == fingerprints(dst)
        assert dsferry("verify", dst, "--source", src).code == 0


@pytest.mark.parametrize("folder", ["it's $HOME `x` *", "-dash", "a\nb\x1b", "caf\udce9", "x=y", "{a,b}", "犬 \\"])
@pytest.mark.parametrize("split", ["", "test="])
def test_a_command_keeps_its_paths_and_flags_through_the_shell(tmp_path, monkeypatch, folder, split):
    monkeypatch.chdir(write(tmp_path, {f"{folder}/{path}": own for path, own in SOURCES["two tables"].items()}))
    flags = [
        "--to",
        "webdataset",
        "--field",
        "it's $x=image",
        "--field",
        "label",
        "--resize",
        "4x6",
        "--no-exif",
        "--strict",
    ]
    code, _, err = dsferry("convert", *flags, "--", split + folder, f"{folder} out")
    assert code == 2 and not (tmp_path / f"{folder} out").exists()
    command = next(offer[2] for offer in OFFER.findall(err) if "'labels_2.csv' is used" in offer[1])
    assert shell(command).code == 0
    data = readers.open(tmp_path / f"{folder} out", split[:-1] or "train")
    assert (data.classes, data[0]["it's $x"].shape) == (["p", "q", "r"], (4, 6, 3))
    assert list((tmp_path / f"{folder} out").rglob("*.tar"))


def test_a_warning_gives_a_command_that_replaces_what_was_written(src, dst):
    code, _, err = dsferry("convert", write(src, SOURCES["numbered classes"]), dst)
    assert (code, err.count("\n"), readers.open(dst).classes[:3]) == (0, 1, ["0", "1", "10"])
    assert shell(OFFER.search(err)[5]).code == 0 and readers.open(dst).classes[:3] == ["0", "1", "2"]


@pytest.mark.parametrize("name", SOURCES)
def test_strict_stops_at_every_doubt(src, dst, name):
    code, out, err = dsferry("convert", write(src, SOURCES[name]), dst, "--strict", "--on-error", "skip")
    assert (code, out) == (2, "") and OFFER.search(err) and not dst.exists()
    code, out, _ = dsferry("inspect", src, "--strict", "--json")
    assert code == 2 and all(own.keys() == {"summary", "recipe"} for own in json.loads(out)["readings"])
    assert len(json.loads(out)["readings"]) > 1


def test_files_that_nothing_claims_are_a_doubt(src):
    write(write(src, ["cat/1.png", "dog/2.png"]), {"README.md": "Pets.", ".DS_Store": ""})
    assert not load(src, strict=True).warnings
    write(src, {"weights.csv": "kilos,year\n3.5,2020\n"})
    assert "did not use 'weights.csv'" in load(src).warnings
    assert "`ignore`" in refusal(src, strict=True)
    recipe = '[[samples]]\nmatch = "{label}/*"\n'
    assert "`ignore`" in refusal(src, strict=True, recipe=recipe)
    assert not load(src, strict=True, recipe=f'ignore = ["weights.csv"]\n{recipe}').warnings


@pytest.mark.parametrize("name", FAILED_JOINS)
def test_skipping_is_never_advised_for_a_join_that_failed(src, tmp_path, dst, name):
    recipe = json.loads(dsferry("inspect", write(src, SOURCES[name]), "--json").out)["readings"][0]["recipe"]
    for flags in ([], ["--reading", 1], ["--recipe", write(tmp_path, {"r.toml": recipe}) / "r.toml"]):
        code, _, err = dsferry("convert", src, dst, *flags)
        assert code == 2 and re.search(r"\bd(\.png)?'", err) and "--on-error" not in err and not dst.exists()
    assert "--on-error" not in dsferry("inspect", src).err
    assert len(load(src, on_error="skip").report.skipped) == 1


def test_reading_takes_a_number_that_is_on_offer(src):
    write(src, SOURCES["two tables"])
    assert sorted(load(src, reading=n).datasets["train"].classes for n in (1, 2)) == [["p", "q", "r"], ["x", "y"]]
    assert "has 2 readings" in refusal(src, reading=3) and "from 1" in refusal(src, reading=0)


@pytest.mark.parametrize(
    ("files", "field", "values"),
    [
        ({"pos/1.txt": "good", "neg/2.txt": "bad", "neg/3.txt": "dull"}, "text", ["bad", "dull", "good"]),
        ({"a.xyz": b"\xff\0", "b.xyz": b"\xfe\0"}, "data", [b"\xff\0", b"\xfe\0"]),
        ({"iris.csv": "length,species\n5.1,setosa\n7.0,versicolor\n"}, "species", ["setosa", "versicolor"]),
    ],
)
def test_with_no_reading_there_is_a_recipe_to_edit(src, dst, files, field, values):
    code, _, err = dsferry("convert", write(src, files), dst)
    first, draft = err.split("\n", 1)
    assert code == 2 and "--recipe" in first and not dst.exists()
    assert load(src, recipe=draft)["train"][field] == values
    assert dsferry("inspect", src, "--recipe")[:2] == (2, draft)


def test_arrays_that_fit_no_rule_get_a_recipe_to_edit(src, dst):
    h5(src / "a.h5", {"p": np.zeros((5, 3)), "q": np.zeros((7, 2))})
    code, out, err = dsferry("inspect", src, "--recipe")
    assert code == 2 and "differ in length" in err
    assert len(load(src, recipe=out)["train"]["data"]) == 5
