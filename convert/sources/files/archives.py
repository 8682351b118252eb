"""Archives as folders of a tree. Members are read in place, and nothing is ever extracted under its own name."""

import importlib
import lzma
import os
import posixpath
import re
import stat
import struct
import zlib
from collections.abc import Sequence
from typing import Any

import xxhash

from convert.sources.files import tar
from convert.sources.files.blobs import Blob, Zipped
from convert.sources.files.scratch import new_file
from convert.sources.files.tree import Tree, is_junk
from convert.values.names import SPLITS, join
from readers import limits
from readers.errors import DatasetError
from readers.text import format_size, listed

COMPRESSED = {b"\x1f\x8b\x08": "gzip", b"\xfd7zXZ\0": "lzma", b"BZh": "bz2"}
_FOREIGN = {
    b"\x28\xb5\x2f\xfd": "zstd",
    b"\x04\x22\x4d\x18": "lz4",
    b"7z\xbc\xaf\x27\x1c": "7z",
    b"Rar!\x1a\x07": "rar",
}
_SUFFIX = re.compile(r"(\.(zip|tar|tgz|tbz2?|txz|gz|xz|bz2))+$", re.IGNORECASE)
_AGAIN = "Download or pack it again."
_MOST_LINKS = 40
_UTF8_FLAG, _UNICODE_PATH = 0x800, 0x7075

# A member's name and content, which for a folder is None. Until it is followed, a link has its target from the root.
Member = tuple[str, Blob | None]
Listed = tuple[str, Blob | str | None]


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


def foreign(head: bytes) -> str | None:
    """Why a file that begins so cannot be unpacked, if it is an archive of a kind that we do not read."""
    name = next((name for magic, name in _FOREIGN.items() if head.startswith(magic)), None)
    return name and f"it is packed with {name}, which dsferry does not read; unpack it with {name} first"


def unpack(tree: Tree, paths: Sequence[str], budget: Budget, encoding: str | None = None) -> Tree:
    """A tree in which each archive of `paths` has become a folder of the same name.

    `encoding` is that of the names in a zip that does not state one.
    """
    blobs = tree.seekable(paths)
    packed = set(paths)
    result = Tree(tree.name, tree.root, tree.scratch, {"": []}, junk=tree.junk, warnings=list(tree.warnings))
    result.members = {path: tree.blob(path) for path in tree.paths() if path not in packed}
    hidden, unclear = [], []
    for path, blob in zip(paths, blobs, strict=True):
        folder = _SUFFIX.sub("", path)
        folder = path if folder in result.folders or folder in result.members else folder
        plain = _decompressed(blob, tree.scratch, budget)
        head = plain.head(512)
        if tar.is_header(head):
            found = _tar_members(plain)
        elif head.startswith(b"PK"):
            found, guessed, warnings = _zip_members(plain, budget, encoding)
            unclear += guessed
            result.warnings += warnings
        else:  # one compressed file
            result.members[folder] = plain
            continue
        kept, junk = _wanted(found, blob)
        result.junk += junk
        result.archives[path] = [(name, member) for name, member in kept if member]
        base = _base(folder, kept, alone=len(paths) == 1)
        result.add_folder(base)
        for name, member in kept:
            if not member:
                result.add_folder(join(base, name))
                continue
            if _differ(result.members.get(join(base, name), member), member):
                hidden.append(member.name)
            result.members[join(base, name)] = member
    for path in result.members:
        folder, _, name = path.rpartition("/")
        result.add_folder(folder).append(name)
    for names in result.folders.values():
        names.sort()
    result.warnings += _name_warnings(hidden, unclear)
    return result


def _name_warnings(hidden: list[str], unclear: list[str]) -> list[str]:
    causes = {
        "different files share each of these names, and the name stands for the last of them": hidden,
        "these names in a zip are not UTF-8, and were read as cp437; if they look wrong, pass --encoding with "
        "the code page of the computer that packed them, such as cp932, gbk or cp866": unclear,
    }
    return [f"{cause}: {listed(names, 3)}" for cause, names in causes.items() if names]


def _differ(first: Blob, second: Blob) -> bool:
    def digest(blob: Blob) -> bytes:
        state = xxhash.xxh3_128()
        for block in blob.blocks():
            state.update(block)
        return state.digest()

    return first != second and (first.size != second.size or digest(first) != digest(second))


def _wanted(found: list[Member], archive: Blob) -> tuple[list[Member], int]:
    """The members under plain paths, and how many were left out as junk."""
    named = [(path, member) for name, member in found if (path := _inside(name, archive))]
    kept = [(name, member) for name, member in named if not any(map(is_junk, name.split("/")))]
    return kept, len(named) - len(kept)


def _base(folder: str, members: list[Member], alone: bool) -> str:
    """The folder that an archive's members go into. train.zip usually holds train/, which is not a second folder."""
    above, _, own = folder.rpartition("/")
    nested = all(name.partition("/")[0] == own and (not member or "/" in name) for name, member in members)
    return above if nested or (alone and not _names_a_split(own, members)) else folder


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
    head = blob.head(512)
    if not tar.is_header(head) and (cause := foreign(head)):
        raise DatasetError(f"{blob.name}: {cause}.")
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


def _target(name: str, text: str) -> str:
    return posixpath.normpath(posixpath.join(posixpath.dirname(name), text))


def _followed(found: list[Listed]) -> tuple[list[Member], list[str]]:
    """The members, each link with the content that it leads to, and the names of links that lead to no file."""
    # tar stores a file that it is given twice as a link to its own name.
    named = {path: item for name, item in found if item and item != (path := posixpath.normpath(name))}
    members: list[Member] = []
    dangling = []
    for name, item in found:
        content, steps = item, 0
        while isinstance(content, str) and content in named and steps < _MOST_LINKS:
            content, steps = named[content], steps + 1
        if isinstance(content, str):
            dangling.append(name)
        else:
            members.append((name, content))
    return members, dangling


def _tar_members(blob: Blob) -> list[Member]:
    def content(member: tar.Member) -> Blob | str | None:
        if member.kind == "file":
            return Blob(f"{blob.name}/{member.name}", blob.location, member.size, (blob.start or 0) + member.offset)
        return (
            None if member.kind == "folder" else _target(member.name if member.kind == "symlink" else "", member.target)
        )

    try:
        with blob.open() as file:
            members, dangling = _followed([(member.name, content(member)) for member in tar.members(file, blob.size)])
    except ValueError as error:
        raise DatasetError(f"{blob.name}: the archive cannot be read: {error}. {_AGAIN}") from None
    if dangling:
        raise DatasetError(
            f"{blob.name}: its links {listed(dangling)} lead to no file in the archive. Pack it again with `tar -h`."
        )
    return members


def zip_members(blob: Blob, budget: Budget) -> list[Member]:
    return _zip_members(blob, budget, None)[0]


def _zip_members(blob: Blob, budget: Budget, encoding: str | None) -> tuple[list[Member], list[str], list[str]]:
    """The members, the names whose encoding is a guess, and warnings."""
    infos = _zip_infos(blob, None)
    names = list(map(_unicode_name, infos))
    # Names that are all UTF-8 are no accident, and then `encoding` was meant for a table.
    if encoding and None in names:
        infos = _zip_infos(blob, encoding)
        names = [
            name if info.flag_bits & _UTF8_FLAG or _UNICODE_PATH in _extras(info) else None
            for name, info in zip(names, infos, strict=True)
        ]
    budget.spend(sum(info.file_size for info in infos), blob)
    found = [_zip_member(blob, info, name or info.orig_filename) for name, info in zip(names, infos, strict=True)]
    members, dangling = _followed(found)
    cause = f"{blob.name}: its links {listed(dangling)} lead to no file in the archive"
    if len(dangling) > sum(bool(member) for _, member in members):
        raise DatasetError(f"{cause}. Pack it again without `zip -y`.")
    guessed = [own for name, (own, _) in zip(names, found, strict=True) if name is None and not encoding]
    return members, guessed, [f"{cause}, and were left out; pack it again without `zip -y`"] if dangling else []


def _zip_infos(blob: Blob, encoding: str | None) -> list[Any]:
    import zipfile

    try:
        with blob.open() as file:
            return zipfile.ZipFile(file, metadata_encoding=encoding).infolist()
    except (zipfile.BadZipFile, ValueError, NotImplementedError, OSError, LookupError) as error:
        if encoding:  # it has been read once without
            raise DatasetError(
                f"{blob.name}: its names are not in {encoding} ({error}). Pass another --encoding."
            ) from None
        raise DatasetError(f"{blob.name}: the zip archive is cut short or damaged ({error}). {_AGAIN}") from None


def _extras(info: Any) -> dict[int, bytes]:
    found, at = {}, 0
    while at + 4 <= len(info.extra):
        tag, size = struct.unpack_from("<HH", info.extra, at)
        found[tag], at = info.extra[at + 4 : at + 4 + size], at + 4 + size
    return found


def _unicode_name(info: Any) -> str | None:
    """A member's name, if it is in UTF-8 or has a copy that is. zipfile reads that copy only from Python 3.12."""
    if info.flag_bits & _UTF8_FLAG:
        return str(info.orig_filename)
    # Without the flag, zipfile assumes an old DOS code page, though most such archives are UTF-8 too.
    raw: bytes = info.orig_filename.encode("cp437")
    copy = _extras(info).get(_UNICODE_PATH, b"")
    try:
        return (copy[5:] if copy[5:] and copy[:5] == struct.pack("<BI", 1, zlib.crc32(raw)) else raw).decode()
    except UnicodeDecodeError:
        return None


def _zip_member(blob: Blob, info: Any, name: str) -> Listed:
    stored, deflated = 0, 8
    name = name.partition("\0")[0]
    if info.flag_bits & 1 or info.compress_type not in (stored, deflated):
        raise DatasetError(f"{blob.name}: {name!r} is encrypted or compressed in an unusual way. Unpack it first.")
    if not 0 <= info.header_offset < blob.size:
        raise DatasetError(f"{blob.name}: the zip archive is cut short or damaged. {_AGAIN}")
    zipped = Zipped(info.compress_type == deflated, info.compress_size, info.CRC)
    member = Blob(f"{blob.name}/{name}", blob.location, info.file_size, (blob.start or 0) + info.header_offset, zipped)
    if stat.S_ISLNK(info.external_attr >> 16 & 0xFFFF):
        return name, _target(name, member.head(4096).decode(errors="surrogateescape"))
    return name, None if name.endswith(("/", "\\")) else member
