"""Archives as folders of a tree. Members are read in place, and nothing is ever extracted under its own name."""

import importlib
import lzma
import os
import posixpath
import re
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

from convert.sources.files import tar
from convert.sources.files.blobs import Blob, Zipped
from convert.sources.files.scratch import new_file
from convert.sources.files.tree import Tree, is_junk, join
from convert.values.words import SPLITS
from readers import limits
from readers.errors import DatasetError
from readers.text import format_size, listed

COMPRESSED = {b"\x1f\x8b\x08": "gzip", b"\xfd7zXZ\0": "lzma", b"BZh": "bz2"}
_SUFFIX = re.compile(r"(\.(zip|tar|tgz|tbz2?|txz|gz|xz|bz2))+$", re.IGNORECASE)
_AGAIN = "Download or pack it again."


class Budget:
    """How far a source's archives may expand in all, however deeply they are nested."""

    def __init__(self, packed_bytes: int) -> None:
        self._most = max(limits.ARCHIVE_BYTES, limits.ARCHIVE_RATIO * packed_bytes)
        self._used = 0

    def spend(self, size: int, blob: Blob) -> None:
        self._used += size
        if self._used > self._most:
            raise DatasetError(
                f"{blob.name}: expands past the limit of {format_size(self._most)}. If you trust it, unpack it first."
            )


def unpack(tree: Tree, paths: Sequence[str], budget: Budget) -> Tree:
    """A tree in which each archive of `paths` has become a folder of the same name."""
    blobs = tree.seekable(paths)
    packed = set(paths)
    result = Tree(tree.name, tree.root, tree.scratch, {"": []}, junk=tree.junk, warnings=tree.warnings)
    result.members = {path: tree.blob(path) for path in tree.paths() if path not in packed}
    for path, blob in zip(paths, blobs, strict=True):
        folder = _SUFFIX.sub("", path)
        folder = path if folder in result.folders or folder in result.members else folder
        plain = _decompressed(blob, tree.scratch, budget)
        head = plain.head(512)
        if not (tar.is_header(head) or head.startswith(b"PK")):  # one compressed file
            result.members[folder] = plain
            continue
        found = [(_inside(name, blob), member) for name, member in _members(plain, budget)]
        kept = [(name, member) for name, member in found if name and not any(map(is_junk, name.split("/")))]
        result.junk += sum(1 for name, _ in found if name) - len(kept)
        result.archives[path] = [(name, member) for name, member in kept if member]
        # train.zip usually holds train/, which is not a second folder.
        own = folder.rpartition("/")[2]
        nested = all(name.partition("/")[0] == own and (not member or "/" in name) for name, member in kept)
        base = folder.rpartition("/")[0] if nested or (len(paths) == 1 and not _names_a_split(own, kept)) else folder
        result.add_folder(base)
        for name, member in kept:
            if member:
                result.members[join(base, name)] = member
            else:
                result.add_folder(join(base, name))
    for path in result.members:
        folder, _, name = path.rpartition("/")
        result.add_folder(folder).append(name)
    for names in result.folders.values():
        names.sort()
    return result


def _names_a_split(name: str, members: Sequence[tuple[str, Any]]) -> bool:
    return name.lower() in SPLITS and not any(path.partition("/")[0].lower() in SPLITS for path, _ in members)


def _inside(name: str, archive: Blob) -> str:
    parts = [part for part in name.replace("\\", "/").split("/") if part not in ("", ".")]
    if ".." in parts:
        raise DatasetError(
            f"{archive.name}: its member {name!r} points outside the archive. Pack it again without `..`."
        )
    return "/".join(parts)


def _decompressed(blob: Blob, scratch: str, budget: Budget) -> Blob:
    """A compressed stream cannot seek, so it is spooled once."""
    head = blob.head(8)
    module = next((name for magic, name in COMPRESSED.items() if head.startswith(magic)), None)
    if module is None:
        return blob
    path = new_file(scratch)
    with blob.open() as file, importlib.import_module(module).open(file) as stream, open(path, "wb") as out:
        while True:
            try:
                block = stream.read(1 << 20)
            except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
                if isinstance(error, OSError) and error.errno:
                    raise
                raise DatasetError(f"{blob.name}: the archive is cut short or damaged ({error}). {_AGAIN}") from None
            if not block:
                break
            budget.spend(len(block), blob)
            out.write(block)
    return Blob(blob.name, path, os.path.getsize(path))


def _members(blob: Blob, budget: Budget) -> list[tuple[str, Blob | None]]:
    """Each member's name and content, which for a folder is None."""
    if not tar.is_header(blob.head(512)):
        return list(zip_members(blob, budget))
    try:
        with blob.open() as file:
            found = list(tar.members(file, blob.size))
    except ValueError as error:
        raise DatasetError(f"{blob.name}: the archive cannot be read: {error}. {_AGAIN}") from None
    files = {posixpath.normpath(member.name): member for member in found if member.kind == "file"}
    result: list[tuple[str, Blob | None]] = []
    dangling = []
    for member in found:
        start = posixpath.dirname(member.name) if member.kind == "symlink" else ""
        content = (
            files.get(posixpath.normpath(posixpath.join(start, member.target))) if "link" in member.kind else member
        )
        if content is None:
            dangling.append(member.name)
        elif content.kind == "folder":
            result.append((member.name, None))
        else:
            name = f"{blob.name}/{member.name}"
            result.append((member.name, Blob(name, blob.location, content.size, (blob.start or 0) + content.offset)))
    if dangling:
        raise DatasetError(
            f"{blob.name}: its links {listed(dangling)} lead to no file in the archive. Pack it again with `tar -h`."
        )
    return result


def zip_members(blob: Blob, budget: Budget) -> Iterator[tuple[str, Blob | None]]:
    import zipfile

    try:
        with blob.open() as file:
            infos = zipfile.ZipFile(file).infolist()
    except (zipfile.BadZipFile, ValueError, NotImplementedError, OSError) as error:
        raise DatasetError(f"{blob.name}: the zip archive is cut short or damaged ({error}). {_AGAIN}") from None
    budget.spend(sum(info.file_size for info in infos), blob)
    for info in infos:
        if info.flag_bits & 1 or info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise DatasetError(
                f"{blob.name}: {info.filename!r} is encrypted or compressed in an unusual way. Unpack it first."
            )
        if not 0 <= info.header_offset < blob.size:
            raise DatasetError(f"{blob.name}: the zip archive is cut short or damaged. {_AGAIN}")
        # Without the UTF-8 flag, zipfile assumes an old DOS code page, though most such archives are UTF-8 too.
        raw = info.filename.encode("utf-8" if info.flag_bits & 0x800 else "cp437", errors="replace")
        name = raw.decode() if raw.decode(errors="replace").encode() == raw else info.filename
        zipped = Zipped(info.compress_type == zipfile.ZIP_DEFLATED, info.compress_size, info.CRC)
        member = Blob(
            f"{blob.name}/{name}", blob.location, info.file_size, (blob.start or 0) + info.header_offset, zipped
        )
        yield name, None if name.endswith(("/", "\\")) else member
