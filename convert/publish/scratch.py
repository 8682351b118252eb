"""Temporary space for sources that must be unpacked, downloaded or spooled before they can be read by index."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from convert.publish.destination import Destination, LocalDestination
from readers.digests import bytes_digest
from readers.manifest import WORK_FOLDER


@contextmanager
def scratch_space(parent: str | None, destination: Destination | None = None) -> Iterator[str]:
    """An empty folder that is deleted afterwards.

    A conversion's is named after its locked destination, so the next run clears what a killed one left. By default it
    lies inside a local destination, whose disk is known to be large.
    """
    if parent:
        os.makedirs(parent, exist_ok=True)
    if destination is None:
        folder = tempfile.mkdtemp(prefix="dsferry-scratch-", dir=parent)
    else:
        if parent is None and isinstance(destination, LocalDestination):
            folder = destination.location(f"{WORK_FOLDER}/scratch")
        else:
            folder = f"{parent or tempfile.gettempdir()}/dsferry-scratch-{bytes_digest(os.fsencode(destination.root))}"
        shutil.rmtree(folder, ignore_errors=True)
        os.mkdir(folder, 0o700)
    try:
        yield os.path.abspath(folder)
    finally:
        shutil.rmtree(folder, ignore_errors=True)
