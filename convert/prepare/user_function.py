"""Loading the function that `--map` names, and telling when its code has changed."""

import ast
import importlib
import importlib.util
import inspect
import os
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from importlib.machinery import PathFinder
from itertools import accumulate
from pathlib import Path
from types import ModuleType
from typing import Any

from readers.digests import bytes_digest
from readers.errors import DatasetError

MapFunction = Callable[[dict[str, Any]], Mapping[str, Any] | None]
# Held while a user's function runs and its result is copied, since it may reuse a buffer or keep other state.
ONE_AT_A_TIME = threading.RLock()


def load_function(spec: str | MapFunction) -> MapFunction:
    return spec if callable(spec) else _load(spec, os.getcwd())[0]


def function_stamp(spec: str | MapFunction) -> str:
    """Stands for the code as it was when loaded. A function object could hide any state, so it never compares equal."""
    return os.urandom(8).hex() if callable(spec) else _load(spec, os.getcwd())[1]


@cache
def _load(spec: str, working_folder: str) -> tuple[MapFunction, str]:
    function, module = load_named("--map", spec, working_folder)
    if not callable(function):
        raise DatasetError(f"--map {spec!r} is not a function.")
    return function, bytes_digest(b"".join(path.read_bytes() for path in sorted(_own_files(module))))


def load_named(flag: str, spec: str, working_folder: str) -> tuple[Any, ModuleType]:
    """What `module:name` or `file.py:name` stands for, and its module."""
    where, _, name = spec.rpartition(":")
    if not where or not name:
        raise DatasetError(f"{flag} {spec!r}: write MODULE:NAME or FILE.py:NAME.")
    is_file = where.endswith(".py")
    folder = os.path.dirname(os.path.abspath(where)) if is_file else working_folder
    if folder not in sys.path:
        sys.path.append(folder)
    try:
        module = _run_file(os.path.abspath(where)) if is_file else importlib.import_module(where)
        return getattr(module, name), module
    except (Exception, SystemExit) as error:
        raise DatasetError(f"{flag} {spec!r} cannot be loaded: {type(error).__name__}: {error}.") from error


def _run_file(path: str) -> ModuleType:
    """Under a name of its own, so that no other module of the same name can stand in for it."""
    spec: Any = importlib.util.spec_from_file_location(f"dsferry_map_{bytes_digest(os.fsencode(path))}", path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _own_files(top: ModuleType) -> set[Path]:
    """The module's file, and those of the modules that it uses which are not installed packages."""
    installed = tuple(os.path.join(prefix, "lib") for prefix in (sys.prefix, sys.base_prefix))
    files, waiting = set(), [top]
    while waiting:
        module = waiting.pop()
        name = str(getattr(module, "__file__", ""))
        own = module is top or not (name.lower().startswith(tuple(map(str.lower, installed))) or "-packages" in name)
        if own and os.path.isfile(name) and Path(name) not in files:
            files.add(Path(name))
            waiting += filter(None, map(inspect.getmodule, list(vars(module).values())))
            waiting += _imported(module)
    return files


def _imported(module: ModuleType) -> Iterator[ModuleType]:
    """What its import statements name. A constant does not say where it came from, and a function may not have run."""
    try:
        nodes = ast.walk(ast.parse(Path(str(module.__file__)).read_bytes()))
    except (SyntaxError, ValueError):  # compiled
        return
    for node in nodes:
        names = [alias.name for alias in node.names] if isinstance(node, ast.Import | ast.ImportFrom) else []
        if isinstance(node, ast.ImportFrom):
            above = "." * node.level + (node.module or "")
            names = [above, *(f"{above}.{name}" if node.module else above + name for name in names)]
        for name in names:
            with suppress(ImportError, KeyError, ValueError):
                yield from _found(importlib.util.resolve_name(name, module.__package__))


def _found(name: str) -> Iterator[ModuleType]:
    """The module and the packages above it, without running any that is not loaded."""
    folders = None
    for full in accumulate(name.split("."), "{}.{}".format):
        module = sys.modules.get(full)
        if module is None:
            if (spec := PathFinder.find_spec(full, folders)) is None:
                return
            module = ModuleType(full)
            module.__file__, module.__package__ = spec.origin, spec.parent
            module.__path__ = spec.submodule_search_locations or []
        yield module
        folders = list(vars(module).get("__path__", ()))
