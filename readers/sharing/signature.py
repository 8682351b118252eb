"""A digest of a transform that is the same in every process that builds it alike, so that servers can be compared."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from readers.digests import bytes_digest
from readers.transforms.steps import Step

_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")


def signature(transform: Any) -> str:
    """It covers the steps' settings, and the code, defaults, closures and globals of plain functions."""
    return bytes_digest(ascii(_described(transform, {})).encode())


def _described(value: Any, seen: dict[int, Any]) -> Any:
    """`seen` has what could hold itself, by id."""
    if id(value) in seen:
        return "as before"
    parts, inner = _parts(value), partial(_described, seen=seen)
    if parts is not None or isinstance(value, list | dict):
        seen[id(value)] = value
    match value:
        case np.ndarray() if not value.dtype.hasobject:
            return value.dtype.str, value.shape, bytes_digest(value.tobytes())
        case list() | tuple():
            return list(map(inner, value))
        case set() | frozenset():
            return sorted(ascii(inner(item)) for item in value)
        case dict():
            return list(map(inner, value.items()))
        case ModuleType() | type():
            return value.__name__
    return _ADDRESS.sub("", repr(value)) if parts is None else (type(value).__name__, inner(parts))


def _parts(value: Any) -> Any:
    """What decides how the value behaves, or None if its repr says that."""
    match value:
        case CodeType():
            return value.co_code, value.co_consts, value.co_names
        case FunctionType():
            return _function_parts(value)
        case MethodType():
            return value.__func__, value.__self__
        case partial():
            return value.func, value.args, value.keywords
    # torchvision's and albumentations' transforms print their settings, and hold random state besides.
    printer: Any = type(value).__repr__
    if isinstance(value, Step) or printer is object.__repr__:
        return getattr(value, "__dict__", None)
    return None


def _function_parts(function: FunctionType) -> Any:
    used = _globals_used(function.__code__, function.__globals__)
    # What a library's function leads to is that library's state, which may differ from one process to the next.
    known = {
        name: value.__qualname__
        if isinstance(value, FunctionType) and value.__globals__ is not function.__globals__
        else value
        for name, value in used
    }
    cells = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # the variable has no value yet
            cells.append(cell.cell_contents)
    return function.__code__, function.__defaults__, function.__kwdefaults__, cells, known


def _globals_used(code: CodeType, scope: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    yield from ((name, scope[name]) for name in code.co_names if name in scope)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _globals_used(constant, scope)
