"""A recipe that is wrong gets exit 2 and a message with the key, the cause and the nearest names."""

import numpy as np
import pytest

from readers import limits
from tests.support import dsferry, h5, snapshot, write

SAMPLES = '[[samples]]\nmatch = "images/{id}.png"\n'
TABLE = f'{SAMPLES}[[join]]\ntable = "labels.csv"\n'
KEYED = f'{TABLE}key = "file"\n'
ARRAY = '[[samples]]\nmatch = "scans.h5:/volume"\n'
# Each recipe, and what its message must hold.
WRONG = {
    "not TOML": ("[[samples]\n", "not valid TOML", "line 1"),
    "not text": (b"\xff\xfe[\0", "UTF-8"),
    "empty": ("", "[[samples]]"),
    "later version": ("version = 2\n", "`version`", "Upgrade"),
    "one bracket": ('[samples]\nmatch = "*"\n', "[[samples]]", "two pairs"),
    "misspelt section": ('[[sample]]\nmatch = "*"\n', "'sample'", "nearest are 'samples'"),
    "misspelt key": (f'{SAMPLES}feild = "x"\n', "[[samples]] 1", "'feild'", "nearest are 'field'"),
    "top key below a rule": (f'{SAMPLES}ignore = ["x"]\n', "[[samples]] 1", "`ignore`", "above"),
    "misspelt choice": (f'{SAMPLES}kind = "imgae"\n', "`kind`", '"imgae"', "are 'image'"),
    "wrong type": (f'{SAMPLES}{SAMPLES}axis = "0"\n', "[[samples]] 2", "`axis`", "a whole number"),
    "text for a list": (f'ignore = "x"\n{SAMPLES}', "`ignore`", "a list"),
    "no pattern": ('[[samples]]\nfield = "x"\n', "[[samples]] 1", "`match`"),
    "no record": (f'{SAMPLES}[[raw]]\nmatch = "*"\n', "[[raw]] 1", "`record`"),
    "key of a table": (f'{SAMPLES}delimiter = ","\n', "`delimiter`", "`table`"),
    "key of a join": (f'{SAMPLES}missing = "drop"\n', "`missing`", "[[join]]"),
    "unpaired brace": ('[[samples]]\nmatch = "{id.png"\n', "`match`", "unpaired {"),
    "shell braces": ('[[samples]]\nmatch = "*.{png,jpg}"\n', "`match`", "this|that"),
    "bad regex": ("[[samples]]\nregex = '(a'\n", "`regex`", "not a regular expression"),
    "huge regex": ("[[samples]]\nregex = '((a{1000}){1000}){1000}'\n", "`regex`", "too large"),
    "unknown encoding": (f'encoding = "utf9"\n{SAMPLES}', "`encoding`", "'utf9'"),
    "bad pick": (f'pick = ["a:b=c"]\n{SAMPLES}', "`pick`", "'a:b=c'"),
    "unknown pick": (f'pick = ["imag"]\n{SAMPLES}', "`pick`", "'imag'", "'image'"),
    "matches nothing": ('[[samples]]\nmatch = "imgs/*.png"\n', "[[samples]] 1 `match`", "are 'images/a.png'"),
    "no such table": (f'{SAMPLES}[[join]]\ntable = "label.csv"\n', "[[join]] 1 `table`", "are 'labels.csv'"),
    "no such array": ('[[samples]]\nmatch = "scans.h5:/vol"\n', "`match`", "are 'scans.h5:/volume'"),
    "no such attribute": (f'attributes = ["scans.h5:/vol"]\n{SAMPLES}', "`attributes`", "'scans.h5:/volume'"),
    "no such key": (f'{TABLE}key = "fiel"\n', "`key`", "'fiel'", "are 'file'"),
    "key names nothing": (f'{TABLE}key = "breed"\n', "`key`", "'pug'", "'images/a.png'"),
    "no such column": (f'{KEYED}columns = {{ label = "bred" }}\n', "`columns`", "'bred'", "are 'breed'"),
    "no such placeholder": (f'{KEYED}on = "idd"\n', "`on`", "'idd'", "are 'id'"),
    "no such format": (f'{KEYED}format = "cocco"\n', "`format`", "'cocco'", "are 'coco'"),
    "no such field": (f'{SAMPLES}[fields.imag]\nkind = "mask"\n', "[fields.imag]", "are 'image'"),
    "no such map": (f'{KEYED}[map.bread]\na = "b"\n', "[map.bread]", "are 'breed'"),
    "map of pictures": (f'{SAMPLES}[map.image]\n255 = "1"\n', "[map.image]", "--map"),
    "map of arrays": (f'{ARRAY}[map.data]\n0 = "1"\n', "[map.data]", "--map"),
    "one flat box": (f'{ARRAY}axis = 0\n[fields.data]\nshape = [12]\nboxes = "xyxy"\n', "`boxes`", "[1, 4]"),
    "no such class": (f'{KEYED}[fields.breed]\nclasses = ["pug", "colie"]\n', "'breed'", "'collie'"),
    "no such list": (f'{KEYED}[fields.breed]\nclasses = "names.txt"\n', "`classes`", "matches nothing"),
    "no such axis": (f"{ARRAY}axis = 3\n", "`axis`", "2x3x4"),
    "wrong shape": (f"{ARRAY}[fields.data]\nshape = [5]\n", "[fields.data]", "`shape`"),
    "no such dataset": ('dataset = "images"\n', "`dataset`", "'images'"),
    "no such source": ('[[sources.val.samples]]\nmatch = "*"\n', "'val'", "SPLIT=PATH"),
    "parent": ('[[samples]]\nmatch = "../outside/*.png"\n', "`match`", "outside the source"),
    "parent within": (f'{SAMPLES}[[join]]\ntable = "images/../../outside/t.csv"\n', "`table`", "outside the source"),
    "absolute": (f'{SAMPLES}[[join]]\ntable = "/outside/t.csv"\n', "`table`", "outside the source", "--labels"),
    "parent's classes": (f'{KEYED}[fields.breed]\nclasses = "../outside/t.csv"\n', "`classes`", "outside the source"),
    "parent's dataset": ('dataset = "../outside"\n', "`dataset`", "outside the source"),
    "parent by regex": ("[[samples]]\nregex = '\\.\\./outside/.*'\n", "`regex`", "matches nothing"),
    "parent in a cell": (
        '[[samples]]\ntable = "labels.csv"\ncolumns = { x = "twin" }\nfiles = ["x"]\n',
        "`files`",
        "of the source",
    ),
    "table not named": (f'{SAMPLES}[[join]]\ntable = "--labels/1/*"\n', "--labels"),
    "too many rules": (SAMPLES * (limits.RECIPE_RULES + 1), "2,000 rules"),
    "too large": (f"{SAMPLES}#{' ' * limits.RECIPE_BYTES}", "limited to 4"),
    "too deep": ("ignore = " + "[" * 5000, "not valid TOML"),
}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = write(tmp_path_factory.mktemp("root"), ["src/images/a.png", "src/images/b.png", "outside/z.png"])
    table = "file,breed,twin\na.png,pug,../outside/z.png\nb.png,collie,../outside/z.png\n"
    h5(folder / "src/scans.h5", {"volume": np.zeros((2, 3, 4))})
    return write(folder, {"src/labels.csv": table, "outside/t.csv": table})


@pytest.mark.parametrize("case", WRONG)
def test_a_wrong_recipe(root, tmp_path, dst, case):
    text, *expected = WRONG[case]
    before = snapshot(root)
    code, out, err = dsferry("convert", root / "src", dst, "--recipe", write(tmp_path, {"r.toml": text}) / "r.toml")
    assert (code, out, err.count("\n")) == (2, "", 1)
    assert [part for part in expected if part not in err] == [], err
    assert "r.toml: " in err or case in ("no such format", "no such class")  # these name the table or the field
    assert not dst.exists() and snapshot(root) == before


def test_a_recipe_that_is_not_there(root, dst):
    code, _, err = dsferry("convert", root / "src", dst, "--recipe", root / "absent.toml")
    assert code == 2 and "absent.toml: the recipe cannot be read: No such file" in err


@pytest.mark.parametrize(
    "recipe",
    [
        "[[samples]]\nregex = '(a|aa)+(?<!b)\\1*c'\n",
        f'[[samples]]\nmatch = "{"{x}*a" * 12}{{x}}b"\n',
        "[[samples]]\nmatch = '*'\n[fields.label]\nfrom = 'key'\nregex = '^(a|aa)+\\1c'\n",
    ],
)
def test_matching_has_a_limit_on_time(src, tmp_path, dst, monkeypatch, recipe):
    monkeypatch.setattr(limits, "MATCH_SECONDS", 0.05)
    write(write(src, ["a" * 200 + "b.c.png"]), {"dsferry.toml": recipe})
    code, _, err = dsferry("convert", src, dst)
    assert code == 2 and "dsferry.toml: " in err and "takes too long" in err and not dst.exists()


def test_no_flag_is_passed_over(root, dst):
    assert "--recipe takes the path" in dsferry("convert", root / "src", dst, "--recipe", "").err
    assert "the recipe alone" in dsferry("inspect", root / "src", "--stats", "--recipe").err
