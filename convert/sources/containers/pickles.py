"""Reading the data in a pickle without running it.

This interprets the few opcodes that plain containers and numpy arrays use. A name that the pickle asks for stays a
name, and a call stays a record of the call. Long byte strings are not copied: they stay where they lie in the file.
"""

import codecs
import math
import re
import struct
from dataclasses import dataclass
from typing import Any

import numpy as np

from convert.values.conversions import has_invalid_text
from readers import limits

_LONG = 2048
_SMALL_INTEGERS = re.compile(rb"(?:K.){1,1024}", re.DOTALL)
_NUMPY = re.compile(r"numpy(\._?core\.(multiarray|numeric))?")
_ALLOWED = {"_reconstruct", "_frombuffer", "scalar", "ndarray", "dtype"}
_PLAIN = {"_codecs.encode", "collections.OrderedDict", "builtins.bytearray", "__builtin__.bytearray"}
_PLAIN |= {"builtins.bytes", "__builtin__.bytes"}

# Opcode to the width of its argument.
_BYTES = {ord("U"): 1, ord("C"): 1, ord("T"): 4, ord("B"): 4, 0x8E: 8, 0x96: 8}
_TEXT = {0x8C: 1, ord("X"): 4, 0x8D: 8}
_PUT, _GET = {ord("q"): 1, ord("r"): 4}, {ord("h"): 1, ord("j"): 4}
_NUMBERS = {ord("M"): struct.Struct("<H"), ord("J"): struct.Struct("<i"), ord("G"): struct.Struct(">d")}
_IGNORED = {0x80: 1, 0x95: 8, 0x98: 0}
_CONSTANTS = {ord("N"): None, 0x88: True, 0x89: False, ord(")"): ()}


class PickleError(ValueError):
    pass


class DamagedPickleError(PickleError):
    """Python could not load it either."""


@dataclass(frozen=True)
class Span:
    """A long byte string in the file. With `is_text`, it is UTF-8 text."""

    offset: int
    size: int
    is_text: bool = False


@dataclass(eq=False)
class Call:
    name: str
    arguments: Any = None
    state: Any = None


@dataclass(frozen=True)
class StoredArray:
    """A numpy array whose bytes are in the file, or in memory where the pickle encoded them."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    fortran: bool
    data: Span | bytes


def parse(data: Any, start: int = 0) -> Any:
    """The pickle in `data`, which is bytes or a map. Raises PickleError."""
    if data[start : start + 1] != b"\x80":
        raise PickleError("it is not a pickle of protocol 2 to 5")
    try:
        return _run(data, start)
    except PickleError:
        raise
    except (IndexError, KeyError, TypeError, AttributeError, ValueError, struct.error):
        raise DamagedPickleError("it is cut short or damaged") from None


def _run(data: Any, position: int) -> Any:
    stack: list[Any] = []
    marks: list[list[Any]] = []
    memo: dict[int, Any] = {}
    number = int.from_bytes
    while True:
        code = data[position]
        position += 1
        if width := _BYTES.get(code) or _TEXT.get(code):
            start = position + width
            position = start + (data[position] if width == 1 else number(data[position:start], "little"))
            stack.append(_string(data, start, position, code in _TEXT))
        elif width := _PUT.get(code):
            memo[number(data[position : position + width], "little")] = stack[-1]
            position += width
        elif code == 0x94:
            memo[len(memo)] = stack[-1]
        elif code == 75:  # K: labels come as long runs of these
            run = _SMALL_INTEGERS.match(data, position - 1)[0]  # type: ignore[index]
            stack += run[1::2]
            position += len(run) - 1
        elif width := _GET.get(code):
            stack.append(memo[number(data[position : position + width], "little")])
            position += width
        elif code == ord("("):
            if len(marks) >= limits.PICKLE_NESTING:
                raise PickleError(f"it is nested over the limit of {limits.PICKLE_NESTING} deep")
            marks.append(stack)
            stack = []
        elif code in b"eut":
            items, stack = stack, marks.pop()
            _add(stack, chr(code), items)
        elif code == ord("."):
            return stack.pop()
        else:
            position = _rare(stack, code, data, position)


def _string(data: Any, start: int, end: int, is_text: bool) -> Any:
    if end > len(data):
        raise DamagedPickleError("it is cut short")
    if end - start >= _LONG:
        return Span(start, end - start, is_text)
    return data[start:end].decode() if is_text else data[start:end]


def _rare(stack: list[Any], code: int, data: Any, position: int) -> int:
    """Carry out an opcode that need not be fast, and return where the next begins."""
    if code in _NUMBERS:
        stack += _NUMBERS[code].unpack_from(data, position)
        return position + _NUMBERS[code].size
    if code == 0x8A:
        stack.append(int.from_bytes(data[position + 1 : position + 1 + data[position]], "little", signed=True))
        return position + 1 + data[position]
    if code == ord("c"):
        module, name, _ = data[position : position + 256].split(b"\n", 2)
        stack.append(_name(module.decode(), name.decode()))
        return position + len(module) + len(name) + 2
    if code not in _IGNORED:
        _build(stack, code)
    return position + _IGNORED.get(code, 0)


def _name(module: Any, name: Any) -> Call:
    if not isinstance(module, str) or not isinstance(name, str):
        raise DamagedPickleError("it is damaged")
    if not ((_NUMPY.fullmatch(module) and name in _ALLOWED) or f"{module}.{name}" in _PLAIN):
        raise PickleError(
            f"it holds a Python object ({f'{module}.{name}'[:80]!r}), and dsferry never runs a pickle's code"
        )
    return Call(name)


def _add(stack: list[Any], code: str, items: list[Any]) -> None:
    if code == "t":
        stack.append(tuple(items))
    elif code == "e":
        stack[-1].extend(items)
    else:
        # Hashing a deeply nested tuple would overflow the C stack.
        parts = (part for key in items[::2] for part in (key if isinstance(key, tuple) else (key,)))
        if not all(isinstance(part, str | bytes | int) for part in parts):
            raise PickleError("it has a dict whose keys are not text or numbers")
        stack[-1].update(zip(items[::2], items[1::2], strict=True))


def _build(stack: list[Any], code: int) -> None:
    def pop(count: int) -> list[Any]:
        return [stack.pop() for _ in range(count)][::-1]

    if code in _CONSTANTS:
        stack.append(_CONSTANTS[code])
    elif code in b"]}":
        stack.append([] if code == ord("]") else {})
    elif code in (0x85, 0x86, 0x87):
        _add(stack, "t", pop(code - 0x84))
    elif code in b"as":
        _add(stack, *(("e", pop(1)) if code == ord("a") else ("u", pop(2))))
    elif code == 0x93:
        stack.append(_name(*pop(2)))
    elif code == ord("R"):
        function, arguments = pop(2)
        if function.name == "encode" and isinstance(arguments[0], str):
            stack.append(arguments[0].encode("latin-1"))
        else:
            stack.append({} if function.name == "OrderedDict" and arguments == () else Call(function.name, arguments))
    elif code == ord("b"):
        target, state = pop(2)
        target.state = state
        stack.append(target)
    else:
        raise PickleError(f"it holds something other than plain data (opcode {code:#04x}), or is damaged")


def as_bytes(value: Any, data: Any) -> bytes:
    """The content of a byte string, however it was pickled."""
    if isinstance(value, Call) and value.name in ("encode", "bytes", "bytearray"):
        inner = value.arguments[0] if value.arguments else b""
        inner = inner.arguments[0] if isinstance(inner, Call) and inner.name == "encode" else inner
        if isinstance(inner, Span) and inner.is_text:  # protocol 2 spells bytes as Latin-1 text
            pieces = (
                data[at : min(at + (1 << 20), inner.offset + inner.size)]
                for at in range(inner.offset, inner.offset + inner.size, 1 << 20)
            )
            return b"".join(text.encode("latin-1") for text in codecs.iterdecode(pieces, "utf-8"))
        value = inner.encode("latin-1") if isinstance(inner, str) else inner
    if isinstance(value, Span):
        return data[value.offset : value.offset + value.size]
    if not isinstance(value, bytes):
        raise PickleError("it has something else where bytes should be")
    return value


def as_text(value: Any, data: Any) -> str:
    return value if isinstance(value, str) else as_bytes(value, data).decode(errors="backslashreplace")


def as_array(value: Any, data: Any) -> StoredArray | None:
    """None if `value` is not a numpy array or scalar of plain numbers or strings."""
    if not isinstance(value, Call) or value.name not in ("_reconstruct", "_frombuffer", "scalar"):
        return None
    if value.name == "_reconstruct":
        shape, kind, fortran, content = value.state[-4:]
    elif value.name == "_frombuffer":
        content, kind, shape, order = value.arguments
        fortran = order == "F"
    else:
        (kind, content), shape, fortran = value.arguments, (), False
    spelling = as_text(kind.state[1], data) + as_text(kind.arguments[0], data)
    if not re.fullmatch(r"[<>|=]([biuf](1|2|4|8)|[SU][1-9]\d{0,5})", spelling):
        return None
    content = content if isinstance(content, Span) else as_bytes(content, data)
    size = content.size if isinstance(content, Span) else len(content)
    if not all(type(n) is int and n >= 0 for n in shape) or math.prod(shape) * np.dtype(spelling).itemsize != size:
        raise PickleError("an array's shape does not match its bytes")
    return StoredArray(np.dtype(spelling), tuple(shape), fortran is True or fortran == 1, content)


def as_list(value: Any, data: Any) -> list[Any]:
    """The items of a list, a tuple or an array, with numpy's scalars as Python's."""
    if array := as_array(value, data):
        items = np.frombuffer(as_bytes(array.data, data), array.dtype)
        if has_invalid_text(items):
            raise DamagedPickleError("its text is damaged")
        return items.tolist()
    if isinstance(value, Call) and value.name == "_reconstruct":  # an array of objects
        value = value.state[-1]
    if not isinstance(value, list | tuple):
        raise PickleError("it has something else where a list should be")
    return [as_list(item, data)[0] if isinstance(item, Call) and item.name == "scalar" else item for item in value]
