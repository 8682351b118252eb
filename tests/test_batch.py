import json

import pytest

import readers
from tests.support import dsferry, write

JOBS = """
[defaults]
to = "lmdb"
overwrite = true

[[job]]
name = "broken"
src = "nowhere"
dst = "out/broken"

[[job]]
src = { train = "photos", test = "photos" }
dst = "out/small"
resize = 4
shard-size = "1MiB"
no-exif = true

[[job]]
src = "out/small"
dst = "out/again"
to = "memmap"
"""


def test_goes_on_past_a_failure_and_skips_what_is_current(src):
    write(src, {"jobs.toml": JOBS, "photos/a/1.png": None, "photos/b/2.png": None})
    result = dsferry("batch", src / "jobs.toml")
    assert result.code == 2 and "broken: " in result.err and "no such file" in result.err
    assert [line.split()[:2] for line in result.out.splitlines()[-3:]] == [
        ["broken", "failed"],
        ["out/small", "converted"],
        ["out/again", "converted"],
    ]
    assert readers.open(src / "out/again", "test")[1]["image"].shape == (4, 5, 3)
    result = dsferry("batch", write(src, ["nowhere/1.png"]) / "jobs.toml", "--json")
    assert result.code == 0 and [job["status"] for job in json.loads(result.out)] == ["converted", "current", "current"]


@pytest.mark.parametrize(
    ("addition", "words"),
    [
        ("resise = 3", "job 3: unknown option 'resise'"),
        ('verify = "yes"', "--verify cannot be"),
        ('map = "no.such:f"', "cannot be loaded"),
        ("[[job]]\nsrc = 'a'", "job 4: needs `src`"),
        ("[[job]]\nsrc = 'a'\ndst = 'out/small/x'", "overlap"),
        ("[other]", "'other'"),
        ("= 1", "not valid TOML"),
    ],
)
def test_everything_is_validated_before_anything_starts(src, addition, words):
    result = dsferry("batch", write(src, {"jobs.toml": JOBS + addition, "photos/1.png": None}) / "jobs.toml")
    assert result.code == 2 and words in result.err and not (src / "out").exists()


def test_the_folder_of_the_file_is_not_a_pattern(tmp_path):
    folder = write(tmp_path / "jobs [1]", {"jobs.toml": '[[job]]\nsrc = "raw/*.png"\ndst = "out"\n'})
    write(folder, ["raw/1.png", "raw/2.png"])
    assert dsferry("batch", folder / "jobs.toml").code == 0 and len(readers.open(folder / "out")) == 2
