"""manifest.json: what a dataset holds. It is validated once, when it is parsed."""

import json
import re
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from typing import Any, TypeVar

from readers import limits
from readers.digests import SEAL_BYTES, bytes_digest
from readers.errors import DamagedError, DatasetError
from readers.formats import FORMATS
from readers.schema import BOX_FORMATS, BOX_UNITS, DTYPES, KINDS, PICTURE_KINDS, ROLES, Field, Role
from readers.text import SLUG, listed

NAME = "manifest.json"
VERSION = 1
# Where an unfinished conversion or copy keeps its state, inside the destination.
WORK_FOLDER = ".dsferry"

_FIRST_LINE = re.compile(rb'\{"dsferry_checksum": "([0-9a-f]{16})",\n')
_PATH = re.compile(r"[a-z0-9_][a-z0-9_.-]*(/[a-z0-9_][a-z0-9_.-]*)*")
_T = TypeVar("_T")


@dataclass(frozen=True, slots=True)
class FileEntry:
    path: str
    size: int
    digest: str

    @property
    def is_side_file(self) -> bool:
        return self.path.endswith((".digests", ".offsets", ".chunks", ".blocks"))


@dataclass(frozen=True, slots=True)
class ShardEntry:
    """`seal` repeats the last bytes of the digests file, which ties that file, and so every value, to this entry."""

    number: int
    count: int
    seal: str
    layout: dict[str, Any]
    files: tuple[FileEntry, ...]


@dataclass(frozen=True)
class SplitEntry:
    name: str
    slug: str
    count: int
    fingerprint: str
    fields: tuple[Field, ...]
    shards: tuple[ShardEntry, ...]


@dataclass(frozen=True)
class Manifest:
    format: str
    splits: tuple[SplitEntry, ...]
    source: dict[str, Any] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)
    attributes: dict[str, Any] = field(default_factory=dict)
    files: tuple[FileEntry, ...] = ()
    checksum: str = ""
    history: tuple[dict[str, Any], ...] = ()

    def all_files(self) -> Iterator[FileEntry]:
        yield from self.files
        for split in self.splits:
            for shard in split.shards:
                yield from shard.files


def digests_path(split_slug: str, number: int) -> str:
    return f"{split_slug}/{number:05d}.digests"


def earlier_path(checksum: str) -> str:
    """Where an update keeps the manifest that it replaced, for as long as that manifest's shards are all there."""
    return f"update.d/{checksum}.manifest"


def dump(manifest: Manifest) -> bytes:
    document = {"version": VERSION, "requires": [], **asdict(manifest)}
    del document["checksum"]
    if not manifest.history:
        del document["history"]
    for split in document["splits"]:
        for item in split["fields"]:
            if role := item.pop("role"):
                item["role"] = {key: value for key, value in role.items() if value}
    return with_checksum(document)


def with_checksum(document: dict[str, Any]) -> bytes:
    """`document` as JSON whose first line holds the digest of all that follows."""
    body = _lay_out(document, 0).encode()[len("{\n") :] + b"\n"
    return b'{"dsferry_checksum": "%s",\n' % bytes_digest(body).encode() + body


def _lay_out(value: Any, depth: int) -> str:
    """JSON with one line for each field and shard, so that it reads well at any size."""
    line = json.dumps(value, allow_nan=False)
    if depth >= 4 or not isinstance(value, dict | list | tuple) or (depth and len(line) < 100):
        return line
    if isinstance(value, dict):
        items, ends = [f"{json.dumps(key)}: {_lay_out(item, depth + 1)}" for key, item in value.items()], "{}"
    else:
        items, ends = [_lay_out(item, depth + 1) for item in value], "[]"
    margin = "\n" + " " * depth
    return ends[0] + ",".join(f"{margin} {item}" for item in items) + margin + ends[1]


def is_ours(data: bytes) -> bool:
    """Whether `data` is a dsferry manifest, whole or damaged, and not another tool's file of the same name."""
    return b'"dsferry_checksum"' in data or (b'"requires"' in data[:200] and b'"fingerprint"' in data)


def stated_checksum(data: bytes) -> str | None:
    match = _FIRST_LINE.match(data)
    return match[1].decode() if match else None


def checksum_of(data: bytes) -> str | None:
    """None unless the first line is right about the rest."""
    stated = stated_checksum(data)
    return stated if stated == bytes_digest(data.partition(b"\n")[2]) else None


def parse(data: bytes, where: str) -> Manifest:
    checksum = checksum_of(data)
    if checksum is None:
        raise DamagedError(
            where, "the manifest does not match its checksum; it was cut, edited or not written by dsferry"
        )
    try:
        document = json.loads(data)
        _refuse_newer(document, where)
        manifest = Manifest(
            format=document["format"],
            splits=tuple(_split(split) for split in _get(document, "splits", list)),
            source=_get(document, "source", dict),
            options=_get(document, "options", dict),
            attributes=_get(document, "attributes", dict),
            files=tuple(_file(file) for file in _get(document, "files", list)),
            checksum=checksum,
            history=tuple(_optional(document, "history", list) or ()),
        )
        _expect(all(type(entry) is dict for entry in manifest.history), "the history is not a list of objects")
        _expect(bool(manifest.splits), "there are no splits")
        _unique([split.name for split in manifest.splits], "split names")
        _unique([file.path for file in manifest.all_files()], "paths")
    except (ValueError, RecursionError) as error:
        raise DamagedError(where, f"the manifest is invalid: {error}") from None
    return manifest


def _refuse_newer(document: Any, where: str) -> None:
    version, requires, name = (
        _get(document, *pair) for pair in (("version", int), ("requires", list), ("format", str))
    )
    if version != VERSION:
        raise DatasetError(f"{where}: format version {version} is unknown to this dsferry. Upgrade dsferry.")
    if requires or name not in FORMATS:
        raise DatasetError(f"{where}: needs {listed(requires or [name])}, which this dsferry lacks. Upgrade dsferry.")


def _expect(condition: bool, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


def _unique(items: list[Any], what: str) -> None:
    _expect(len(set(items)) == len(items), f"{what} repeat")


def _get(document: Any, key: str, kind: type[_T]) -> _T:
    value = document.get(key) if isinstance(document, dict) else None
    if type(value) is not kind or (isinstance(value, int) and not 0 <= value < 1 << 62):
        raise ValueError(f"{key!r} is missing or is not a valid {kind.__name__}")
    return value


def _optional(document: dict[str, Any], key: str, kind: type[_T]) -> _T | None:
    return None if document.get(key) is None else _get(document, key, kind)


def _slug(document: Any) -> str:
    slug = _get(document, "slug", str)
    _expect(bool(SLUG.fullmatch(slug)), f"{slug!r} is not a valid name on disk")
    return slug


def _file(document: Any) -> FileEntry:
    path = _get(document, "path", str)
    if not _PATH.fullmatch(path) or path == NAME:
        raise ValueError(f"the path {path!r} is not a data file inside the dataset")
    return FileEntry(path, _get(document, "size", int), _get(document, "digest", str))


def parse_field(document: Any) -> Field:
    name, kind, shape = _get(document, "name", str), _get(document, "kind", str), _get(document, "shape", list)
    dtype, classes = _optional(document, "dtype", str), _optional(document, "classes", list)
    encoding, mode = _optional(document, "encoding", str), _optional(document, "mode", str)
    name.encode()
    _expect(kind in KINDS, f"field {name!r} has the unknown kind {kind!r}")
    _expect(dtype is None if kind in ("text", "bytes") else dtype in DTYPES, f"field {name!r} has dtype {dtype!r}")
    _expect(kind != "label" or (dtype, shape) == ("int64", []), f"label {name!r} is not one int64")
    _expect(encoding is None or (kind in PICTURE_KINDS and mode is not None), f"field {name!r} cannot be decoded")
    _expect(len(shape) <= limits.DIMENSIONS, f"field {name!r} has over {limits.DIMENSIONS} dimensions")
    valid = all(size is None or (type(size) is int and 0 <= size <= limits.VALUE_BYTES) for size in shape)
    _expect(valid, f"field {name!r} has an invalid shape")
    _expect(all(type(item) is str for item in classes or ()), f"field {name!r} has class names that are not text")
    classes_or_none = None if classes is None else tuple(classes)
    exif = _get(document, "exif", bool)
    result = Field(name, kind, dtype, tuple(shape), encoding, mode, exif, classes_or_none, _slug(document))
    _expect(result.unit_bytes <= limits.VALUE_BYTES, f"field {name!r} is over the limit on the size of a value")
    return replace(result, role=_role(_optional(document, "role", dict), result))


def _role(document: dict[str, Any] | None, owner: Field) -> Role | None:
    """A type that a later release adds is ignored: the values can be read without it."""
    if document is None or _get(document, "type", str) not in ROLES:
        return None
    where, rank = f"the role of field {owner.name!r}", len(owner.shape)
    fits = {"picture": rank in (2, 3), "volume": rank >= 3, "boxes": owner.shape[1:] == (4,)}[document["type"]]
    _expect(owner.kind == "array" and fits, f"{where} does not suit {owner.describe()}")
    if document["type"] != "boxes":
        return Role(document["type"])
    layout, unit = _get(document, "format", str), _get(document, "unit", str)
    _expect(layout in BOX_FORMATS and unit in BOX_UNITS, f"{where} has an unknown format or unit")
    parallel = _optional(document, "parallel", list) or []
    _expect(all(type(name) is str for name in parallel), f"{where} has names that are not text")
    return Role("boxes", layout, unit, _optional(document, "picture", str), tuple(parallel))


def parse_shard(document: Any) -> ShardEntry:
    files = tuple(_file(file) for file in _get(document, "files", list))
    number, count = _get(document, "number", int), _get(document, "count", int)
    return ShardEntry(number, count, _get(document, "seal", str), _get(document, "layout", dict), files)


def _split(document: Any) -> SplitEntry:
    name, slug, fields = _get(document, "name", str), _slug(document), _get(document, "fields", list)
    _expect(0 < len(fields) <= limits.FIELDS, f"split {name!r} must have 1 to {limits.FIELDS} fields")
    split = SplitEntry(
        name=name,
        slug=slug,
        count=_get(document, "count", int),
        fingerprint=_get(document, "fingerprint", str),
        fields=tuple(parse_field(item) for item in fields),
        shards=tuple(parse_shard(shard) for shard in _get(document, "shards", list)),
    )
    _unique([item.name for item in split.fields], "field names")
    _unique([item.slug for item in split.fields], "fields' names on disk")
    named = {name for item in split.fields if item.role for name in (item.role.picture, *item.role.parallel)}
    _expect(named <= {None, *(item.name for item in split.fields)}, f"a role names a field that {name!r} lacks")
    _expect(0 < split.count == sum(shard.count for shard in split.shards), f"the counts of {name!r} do not add up")
    for shard in split.shards:
        digests = (digests_path(slug, shard.number), shard.count * len(fields) * 8 + SEAL_BYTES)
        whole = shard.count > 0 and any((file.path, file.size) == digests for file in shard.files)
        _expect(whole, f"shard {shard.number} of {name!r} is empty or lacks its digests")
    return split
