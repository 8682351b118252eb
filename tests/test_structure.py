"""The direction of imports, what importing costs, and the public surface."""

import ast
import importlib.util
import inspect
import json
import re

import pytest

from convert.cli.commands import convert as command
from convert.options import Options
from tests.support import ROOT, SAMPLES, need, python

PUBLIC = {
    "convert": "Change Changes ConvertReport Problem Skipped SplitSummary UpdateReport VerificationError VerifyReport "
    "convert diff update verify",
    "readers": "DamagedError Dataset DatasetError Field Loader LoaderStats SampleSource StorageError concat open",
    "readers.transforms": "BoxFormat CenterCrop Context Normalize PerSample RandomCrop RandomFlip RandomResizedCrop "
    "Resize Step Views ZScore",
    "readers.torch": "TorchDataset TorchLoader",
    "readers.tensorflow": "tf_dataset",
    "readers.keras": "KerasDataset",
    "readers.ray": "ray_dataset",
    "readers.metrics": "export",
    "readers.sharing": "Server SharedLoader make_keys serve",
}
LOADED = """
import json, sys
before = set(sys.modules)
{}
print(json.dumps(sorted({{name.partition(".")[0] for name in set(sys.modules) - before}} - sys.stdlib_module_names)))
"""
WITHOUT = "import sys; sys.modules.update(dict.fromkeys(sys.argv.pop(1).split())); sys.stderr = sys.stdout\n"
EXTRAS = "torch tensorflow keras ray pyarrow s3fs aiohttp matplotlib hdf5plugin zstandard prometheus_client zmq"


# Lowest first. A module imports only from its own layer and those before it, and is in the first layer that names it.
LAYERS = [
    "readers",
    "convert.__version__",
    "convert.reports",
    "convert.progress",
    "convert.declarations",
    "convert.options",
    "convert.values",
    "convert.sources",
    "convert.prepare",
    "convert.writers",
    "convert.publish",
    "convert.shards",
    "convert.changes",
    "convert.export",
    "convert.commands.verify",
    "convert.pipeline",
    "convert.commands",
    "convert.cli",
    "convert.__init__",
]


def layer(name):
    """`convert` itself, and the public names that it loads on demand, stand above everything."""
    if name == "convert" or name.removeprefix("convert.") in PUBLIC["convert"].split():
        name = "convert.__init__"
    found = [number for number, prefix in enumerate(LAYERS) if f"{name}.".startswith(f"{prefix}.")]
    assert found, f"{name} is in no layer"
    return found[0]


def imports(path, package):
    """The full name of all that a file imports, inside functions too."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def test_imports_point_one_way():
    upward = set()
    for path in [*(ROOT / "readers").rglob("*.py"), *(ROOT / "convert").rglob("*.py")]:
        module = ".".join(path.relative_to(ROOT).with_suffix("").parts)
        own = layer(module)
        for name in imports(path, module.rpartition(".")[0]):
            if name.partition(".")[0] == "convert" and layer(name) > own:
                upward.add((module, name))
    assert not upward


def test_build_cannot_import_guess():
    """Not even by way of other modules: a recipe is carried out without guessing."""
    files = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts): path for path in ROOT.glob("convert/sources/**/*.py")
    }
    reached, waiting = set(), [module for module in files if module.startswith("convert.sources.build.")]
    while waiting:
        reached.add(module := waiting.pop())
        for name in imports(files[module], module.rpartition(".")[0]):
            above = name.rpartition(".")[0]
            waiting += {name, above, f"{name}.__init__", f"{above}.__init__"} & files.keys() - reached
    assert "convert.sources.inventory" in reached
    assert not [module for module in reached if module.startswith("convert.sources.guess")]


def test_no_function_that_reads_sources_is_too_complex():
    cc_visit = need("radon.complexity").cc_visit
    blocks = ((path, block) for path in ROOT.glob("convert/sources/**/*.py") for block in cc_visit(path.read_text()))
    assert [f"{path.name}: {block.name}" for path, block in blocks if block.complexity > 15] == []


def test_a_guess_only_appends_to_its_trail():
    guesses = set(ROOT.glob("convert/sources/guess/*.py")) - {ROOT / "convert/sources/guess/trail.py"}
    nodes = (node for path in guesses for node in ast.walk(ast.parse(path.read_text())))
    used = {n.attr for n in nodes if isinstance(n, ast.Attribute) and ast.unparse(n.value) in ("trail", "self._trail")}
    assert used == {"affirms", "because", "choose", "warn"}


def private_names(code):
    """The private names that a module defines, and those that it imports or takes from some other object."""
    own, taken = set(), set()
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            own.add(node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            own.add(node.id)
        elif isinstance(node, ast.ImportFrom):
            taken.update(alias.name for alias in node.names)
        elif isinstance(node, ast.Attribute):
            (own if ast.unparse(node.value) in ("self", "cls", "super()") else taken).add(node.attr)
    return [{name for name in names if re.match("_[^_]", name)} for names in (own, taken - own)]


def test_no_module_reaches_into_anothers_private_members():
    assert private_names("from a import _b; self._c = d._c + d._e") == [{"_c"}, {"_b", "_e"}]
    paths = [path for folder in ("readers", "examples") for path in (ROOT / folder).rglob("*.py")]
    modules = {path.relative_to(ROOT).as_posix(): private_names(path.read_text()) for path in paths}
    ours = set().union(*(own for own, _ in modules.values())) - {"_size", "_strip_protocol"}  # Pillow's, fsspec's
    assert {name: taken & ours for name, (_, taken) in modules.items() if taken & ours} == {}


def test_a_command_package_holds_only_its_interface():
    for path in [ROOT / "convert/cli/__init__.py", *(ROOT / "convert/commands").rglob("__init__.py")]:
        assert all(
            isinstance(node, ast.Expr | ast.ImportFrom | ast.Assign) for node in ast.parse(path.read_text()).body
        ), path


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("import readers", ["numpy", "readers", "xxhash"]),
        ("from convert.cli import main; main(['--help'])", ["click", "convert"]),
    ],
)
def test_what_is_loaded(code, expected):
    loaded = json.loads(python(LOADED.format(code)).splitlines()[-1])
    assert [name for name in loaded if not name.startswith(("_", "cython"))] == expected


@pytest.mark.parametrize("name", PUBLIC)
def test_the_public_surface_is_as_released_and_documented(name):
    libraries = {"readers.metrics": "prometheus_client", "readers.sharing": "zmq", "readers.transforms": "numpy"}
    need(libraries.get(name, name.removeprefix("readers.")))
    module = importlib.import_module(name)
    assert sorted(module.__all__) == PUBLIC[name].split()
    assert all(inspect.getdoc(getattr(module, item)) for item in module.__all__)


def test_flags_and_keywords_are_the_same():
    assert {item.name for item in command.params} - {"src", "dst", "as_json", "debug"} == set(
        Options.__dataclass_fields__
    )


def test_the_core_works_without_any_extra(tmp_path):
    code = """
import convert, readers
from readers.transforms import RandomResizedCrop
for to in ("memmap", "lmdb", "webdataset", "hdf5"):
    convert.convert(sys.argv[1], f"{sys.argv[2]}/{to}", to, shuffle=0, verify=True)
    print(len(list(readers.Loader(readers.open(f"{sys.argv[2]}/{to}", "val"), 4, transform=RandomResizedCrop(8)))))
"""
    assert python(WITHOUT + code, EXTRAS, SAMPLES / "images", tmp_path).split() == ["3"] * 4


@pytest.mark.parametrize(
    ("code", "extra"),
    [
        *[(f"import readers.{name}", name) for name in ("torch", "tensorflow", "ray", "metrics")],
        ("import readers.keras", "tensorflow"),
        ("import readers.sharing", "zmq"),
        ("readers.open('s3://bucket/data')", "s3"),
        ("convert.convert(*sys.argv[1:], 'parquet')", "parquet"),
        ("convert.convert(*sys.argv[1:], 'hdf5', compression='zstd')", "codecs"),
        ("convert.convert(*sys.argv[1:], engine='ray')", "ray"),
    ],
)
def test_a_missing_extra_names_the_command(dst, code, extra):
    script = f"{WITHOUT}import convert, readers\ntry: {code}\nexcept readers.DatasetError as error: print(error)"
    assert f'pip install ".[{extra}]"' in python(script, EXTRAS, SAMPLES / "mri.h5", dst) and not dst.exists()
