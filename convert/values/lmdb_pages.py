"""Where each value of an LMDB file lies, found by walking its tree.

The library does not tell, and it trusts the file: a cut or damaged page kills the process. This only reads pages,
checks each number it follows, and leaves the file unmapped and unlocked.
"""

import struct
from collections.abc import Callable, Iterator

MAGIC = b"\xde\xc0\xef\xbe"
# Where a page's header ends, in the files of LMDB 0.9 and of LMDB 1.0.
HEADER_SIZES = (16, 24)
_BRANCH, _LEAF = 0x01, 0x02
_IN_OVERFLOW = 0x01
_NO_PAGE = (1 << 64) - 1
_MOST_DEPTH = 32
_NODE = struct.Struct("<IHH")


def header_size(head: bytes) -> int | None:
    return next((size for size in HEADER_SIZES if head.startswith(MAGIC, size)), None)


def records(read: Callable[[int, int], bytes], size: int) -> Iterator[tuple[bytes, int, int]]:
    """Key, offset and size of each value, in key order. `read(offset, size)` reads the file. Raises ValueError."""
    try:
        yield from _records(read, size)
    except (struct.error, IndexError):
        raise ValueError("a page is damaged") from None


def _records(read: Callable[[int, int], bytes], size: int) -> Iterator[tuple[bytes, int, int]]:
    header = header_size(read(0, 32))
    if header is None:
        raise ValueError("it is not a 64-bit, little-endian LMDB file")
    page_size = struct.unpack_from("<I", read(header + 24, 4))[0]
    if page_size not in [1 << power for power in range(9, 17)] or size < 2 * page_size:
        raise ValueError("its first pages are cut short or damaged")
    metas = [struct.unpack("<QQQQ", read(start + header + 104, 32)) for start in (0, page_size)]
    entries, root, _, _ = max(metas, key=lambda meta: meta[3])
    # LMDB 1.0 counts a node's place from the end of the page's header.
    base = 0 if header == HEADER_SIZES[0] else header
    found, visits = 0, 0
    stack = [] if root == _NO_PAGE else [(root, 0)]
    while stack:
        number, depth = stack.pop()
        start, visits = number * page_size, visits + 1
        if start + page_size > size:
            raise ValueError("it is cut short")
        page = read(start, page_size)
        flags, lower = struct.unpack_from("<HH", page, header - 6)
        looping = depth > _MOST_DEPTH or visits > size // page_size
        if looping or not flags & (_BRANCH | _LEAF) or int.from_bytes(page[:8], "little") != number:
            raise ValueError(f"page {number} is damaged")
        places = [base + place for place in struct.unpack_from(f"<{(lower + base - header) // 2}H", page, header)]
        if flags & _BRANCH:
            stack += [(int.from_bytes(page[place : place + 6], "little"), depth + 1) for place in reversed(places)]
            continue
        for place in places:
            length, kind, key_length = _NODE.unpack_from(page, place)
            if kind & ~_IN_OVERFLOW:
                raise ValueError("it has named sub-databases or several values for a key, which are not supported")
            key_end = place + _NODE.size + key_length
            at = key_end + (key_length & 1 if base else 0)
            offset = struct.unpack_from("<Q", page, at)[0] * page_size + header if kind else start + at
            if offset + length > (size if kind else start + page_size):
                raise ValueError("it is cut short")
            yield page[place + _NODE.size : key_end], offset, length
        found += len(places)
    if found != entries:
        raise ValueError(f"it should hold {entries:,} records, but its pages hold {found:,}")
