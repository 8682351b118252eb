"""The manual's code runs, its links lead somewhere, and it names every flag."""

import os
import re
import shlex
import subprocess

import click
import pytest

import readers
from convert.cli.commands import dsferry as commands
from tests.support import ROOT, SAMPLES, converted, dsferry, need

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_code_blocks_run(page, tmp_path, monkeypatch):
    for module in ("torch", "tensorflow", "matplotlib", "prometheus_client"):
        need(module)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "sample_data").symlink_to(SAMPLES)
    converted(SAMPLES / "cifar-10-batches-py", "out/cifar-memmap")
    scope = {}
    for language, code in re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE):
        assert language in ("python", "toml", "sh", "text")
        if language == "python":
            exec(compile(code, str(page), "exec"), scope)
        elif language == "toml":
            (tmp_path / code.split()[1]).write_text(code)
        for program, *arguments in (shlex.split(line, comments=True) for line in code.splitlines() if language == "sh"):
            if program == "make":
                subprocess.run(["make", "--dry-run", "-C", ROOT, *arguments], check=True, capture_output=True)
            else:
                result = dsferry(*arguments)
                assert (program, result.code) == ("dsferry", 0), result.err


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)(?:#([^)]*))?\)", page.read_text()):
        target = page.parent / (path or page.name)
        assert target.exists()
        assert not anchor or anchor in [
            h.lower().replace(" ", "-") for h in re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
        ]


@pytest.mark.parametrize("name", commands.commands)
def test_help_has_an_example_and_the_manual_has_every_flag(name):
    assert re.search(rf"Examples?:\s+dsferry {name} ", dsferry(name, "--help").out)
    manual = "".join(page.read_text() for page in PAGES)
    flags = [item.opts[0] for item in commands.commands[name].params if isinstance(item, click.Option)]
    assert [flag for flag in flags if flag not in manual] == []


@pytest.mark.skipif(not (ROOT / ".venv/dev.installed").exists(), reason="needs the environment that `make test` makes")
@pytest.mark.parametrize(
    ("target", "split"), [("cifar-memmap", "test"), ("images-webdataset", "val"), ("hdf5-lmdb", "train")]
)
def test_make_targets(tmp_path, target, split):
    out = tmp_path / "it's $(odd) `x`"
    environment = {name: value for name, value in os.environ.items() if not name.startswith("MAKE")}
    command = ["make", "-C", ROOT, "--old-file=.venv/core.installed", target, f"OUT={out}"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True, env=environment).stdout
    assert "Wrote and verified" in printed and "readers.open(" in printed and len(readers.open(out, split)) > 0
