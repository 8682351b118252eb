"""Files in scratch space."""

import os


def new_file(scratch: str) -> str:
    """A path for a scratch file. Names from a source never reach the file system."""
    return f"{scratch}/{os.urandom(8).hex()}"
