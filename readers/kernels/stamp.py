"""A number that changes with the C sources. The build records it, so that a stale build is never used."""

import zlib
from pathlib import Path


def source_stamp() -> int | None:
    """None in an installed package, which has no sources."""
    sources = sorted(Path(__file__).with_name("src").glob("*.[ch]"))
    return zlib.crc32(b"".join(path.read_bytes() for path in sources)) >> 1 if sources else None
