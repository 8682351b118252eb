"""Listing a tar archive. Python's tarfile takes a cut or damaged header for the end; here that is an error."""

import re
from collections.abc import Iterator
from typing import IO, NamedTuple

_BLOCK = 512
_LONGEST_EXTENSION = 1 << 20


class Member(NamedTuple):
    """`kind` is file, folder, link (to `target` from the archive's root) or symlink (from its own folder)."""

    name: str
    kind: str
    offset: int
    size: int
    target: str


def is_header(block: bytes) -> bool:
    checksum = block[148:156].strip(b"\0 ")
    valid = len(block) >= _BLOCK and re.fullmatch(b"[0-7]+", checksum)
    return bool(valid) and int(checksum, 8) == sum(block[:148]) + 8 * ord(" ") + sum(block[156:_BLOCK])


def _text(raw: bytes) -> str:
    return raw.partition(b"\0")[0].decode(errors="surrogateescape")


def members(file: IO[bytes], size: int) -> Iterator[Member]:
    """Raises ValueError, with the cause."""
    position, ended = 0, False
    extended: dict[str, str] = {}
    while True:
        file.seek(position)
        header = file.read(_BLOCK)
        position += _BLOCK
        if ended and len(header) < _BLOCK:
            return
        if len(header) < _BLOCK:
            raise ValueError("it is cut short")
        # Reading on past the end marker finds archives that were joined with cat, and headers that were zeroed.
        if ended := not header.strip(b"\0"):
            continue
        if not is_header(header):
            raise ValueError(f"the header at byte {position - _BLOCK:,} is damaged")
        kind = header[156:157]
        length = _length(header, extended)
        if not 0 <= length <= size - position:
            raise ValueError("it is cut short")
        if kind in b"xLK":
            extended |= _extension(kind, file.read(min(length, _LONGEST_EXTENSION)))
        elif kind == b"S" or any(key.startswith("GNU.sparse") for key in extended):
            raise ValueError("it holds sparse files; unpack it first")
        elif kind != b"g":
            if kind in b"\x0001257":
                yield _member(header, extended, position, length)
            extended = {}
        position += length + -length % _BLOCK


def _length(header: bytes, extended: dict[str, str]) -> int:
    kind, digits = header[156:157], header[124:136]
    length = int.from_bytes(digits[1:]) if digits[0] & 0x80 else int(digits.strip(b"\0 ") or b"0", 8)
    return 0 if kind in b"123456" else length if kind in b"xgLK" else int(extended.get("size", length))


def _member(header: bytes, extended: dict[str, str], offset: int, size: int) -> Member:
    prefix = _text(header[345:500]) if header[257:263] == b"ustar\0" else ""
    name = extended.get("path") or (f"{prefix}/" if prefix else "") + _text(header[:100])
    kinds = {b"1": "link", b"2": "symlink", b"5": "folder"}
    kind = kinds.get(header[156:157], "folder" if name.endswith("/") else "file")
    return Member(name, kind, offset, size, extended.get("linkpath") or _text(header[157:257]))


def _extension(kind: bytes, data: bytes) -> dict[str, str]:
    """What a GNU or PAX extension header says of the next member."""
    if kind != b"x":
        return {"path" if kind == b"L" else "linkpath": _text(data)}
    found, position = {}, 0
    while match := re.compile(rb"([1-9]\d{0,6}) ([^=]*)=").match(data, position):
        position += int(match[1])
        found[_text(match[2])] = _text(data[match.end() : position - 1])
    return found
