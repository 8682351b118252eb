"""The shards that a revision needs. Each gets a number that is not in use, so the dataset opens all the while."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count, pairwise

import numpy as np
import xxhash

from convert.changes.parts import Part
from convert.changes.revision import Revised, Revision
from convert.options import Options
from convert.prepare.batch import Preparation
from convert.progress import Observer
from convert.publish.commit import PENDING
from convert.publish.destination import Destination
from convert.shards import journal
from convert.shards.execution import build_folder
from convert.shards.plan import batch_size, cut, with_slugs
from convert.shards.task import Receipt, ShardTask, write_shard
from convert.values.columns import Selected, Split
from convert.values.fields import stored_alike
from readers.blocks import blocks_name
from readers.digests import blocks_digest, bytes_digest
from readers.errors import DatasetError
from readers.formats import memmap
from readers.formats.base import offset_columns, offsets_name
from readers.loading.machine import cores
from readers.manifest import FileEntry, Manifest, ShardEntry, SplitEntry, digests_path
from readers.schema import Array, Field
from readers.storage.store import Store
from readers.text import counted, slugs


@dataclass(frozen=True)
class Piece:
    """A shard to write: the samples from `first` to `end` of a revised split.

    Where it only changes the fields `changed` of the memmap shard `base`, the other fields' files are taken over.
    """

    number: int
    first: int
    end: int
    base: ShardEntry | None = None
    changed: tuple[int, ...] = ()


@dataclass(frozen=True)
class Rewrite:
    """A revised split with its names on disk, and its shards in order: those that are kept, and those to write."""

    split: Revised
    slug: str
    fields: tuple[Field, ...]
    shards: list[ShardEntry | Piece]
    sample_bytes: float

    @property
    def pieces(self) -> list[Piece]:
        return [shard for shard in self.shards if isinstance(shard, Piece)]


def plan_rewrites(manifest: Manifest, revision: Revision, options: Options) -> list[Rewrite]:
    entries = {split.name: split for split in manifest.splits}
    added = [split.name for split in revision.splits if split.name not in entries]
    new_slugs = dict(zip(added, slugs([*(own.slug for own in entries.values()), *added])[len(entries) :], strict=True))
    usual = sum(file.size for file in manifest.all_files()) / sum(split.count for split in manifest.splits)
    rewrites = []
    for split in revision.splits:
        entry, sample_bytes = entries.get(split.name), split.surveyed.sample_bytes or usual
        shards = list(_revised_shards(entry, revision.stored[split.name], split, options)) if entry else []
        shards = _numbered([*shards, *_added_shards(split, sample_bytes, options)], entry)
        slug = entry.slug if entry else new_slugs[split.name]
        rewrites.append(Rewrite(split, slug, with_slugs(split.fields), shards, max(sample_bytes, usual)))
    return rewrites


def _numbered(shards: list[ShardEntry | Piece], entry: SplitEntry | None) -> list[ShardEntry | Piece]:
    numbers = count(max(shard.number + 1 for shard in entry.shards) if entry else 0)
    return [replace(shard, number=next(numbers)) if isinstance(shard, Piece) else shard for shard in shards]


def _revised_shards(entry: SplitEntry, stored: Part, split: Revised, options: Options) -> Iterator[ShardEntry | Piece]:
    same_names = [field.name for field in entry.fields] == [field.name for field in split.fields]
    is_alike = same_names and all(map(stored_alike, entry.fields, split.fields))
    (digests,) = stored.blocks()
    starts = np.cumsum([0] + [shard.count for shard in entry.shards])
    bounds = split.before[split.before >= 0].searchsorted(starts).tolist()
    for shard, start, first, end in zip(entry.shards, starts.tolist(), bounds, bounds[1:], strict=False):
        if is_alike and end - first == shard.count:
            differs = (digests[start : start + shard.count] != split.digests[first:end]).any(axis=0)
            if not differs.any():
                yield shard
            elif options.to == "memmap":
                yield Piece(0, first, end, shard, tuple(np.flatnonzero(differs).tolist()))
            else:
                yield Piece(0, first, end)
        elif end > first:
            yield Piece(0, first, end)


def _added_shards(split: Revised, sample_bytes: float, options: Options) -> list[Piece]:
    added = int(np.count_nonzero(split.before < 0))
    first = len(split.before) - added
    bounds = cut(sample_bytes, added, math.ceil(sample_bytes * added), options) if added else []
    return [Piece(0, first + start, first + end) for start, end in pairwise(bounds)]


@dataclass(frozen=True)
class Rewriter:
    store: Store
    destination: Destination
    options: Options
    scratch: str
    observer: Observer

    def write(self, rewrites: list[Rewrite]) -> tuple[list[SplitEntry], int]:
        """Each split but for its fingerprint, and how many shards an interrupted run had finished."""
        intent = journal.Intent(self.store.manifest.checksum, self.options.recorded(), plan=_stamp(rewrites))
        if intent != journal.read_intent(self.destination):
            journal.begin(self.destination, intent)
        done = {(receipt.slug, receipt.number): receipt for receipt in journal.read_receipts(self.destination)}
        todo = [(own, piece) for own in rewrites for piece in own.pieces if (own.slug, piece.number) not in done]
        if resumed := len(done):
            self.observer.note(f"resuming: {counted(resumed, 'shard')} of {resumed + len(todo):,} already written")
        self.observer.begin("writing", sum(piece.end - piece.first for _, piece in todo))
        for rewrite, piece in todo:
            done[rewrite.slug, piece.number] = receipt = self._write(rewrite, piece)
            journal.write_receipt(self.destination, receipt)
        splits = []
        for own in rewrites:
            found = [done[own.slug, shard.number].entry if isinstance(shard, Piece) else shard for shard in own.shards]
            shards = tuple(filter(None, found))
            splits.append(SplitEntry(own.split.name, own.slug, len(own.split.chosen), "", own.fields, shards))
        return splits, resumed

    def _write(self, rewrite: Rewrite, piece: Piece) -> Receipt:
        columns = list(piece.changed or range(len(rewrite.fields)))
        fields, indices = _as_written(rewrite, columns), np.arange(piece.first, piece.end)
        task = ShardTask(
            rewrite.slug,
            piece.number,
            Split(fields, tuple(Selected(rewrite.split.part.samples.columns[at], indices) for at in columns)),
            indices,
            Preparation(rewrite.split.name, self.options, fields=fields),
            batch_size(rewrite.sample_bytes),
            self.options.workers or cores(),
            self.destination,
            build_folder(self.destination, self.options, self.scratch),
            is_prepared=True,
        )
        receipt, rows = write_shard(task, self.observer.advance), rewrite.split.digests[piece.first : piece.end]
        if receipt.entry is None or receipt.entry.seal != bytes_digest(rows[:, columns].tobytes()):
            raise DatasetError(f"{self.scratch}: values changed in scratch space. Check that disk, and run it again.")
        if piece.base:
            receipt.entry = self._completed(rewrite, receipt.entry, piece.base, fields, rows)
        return receipt

    def _completed(
        self, rewrite: Rewrite, written: ShardEntry, base: ShardEntry, changed: tuple[Field, ...], rows: Array
    ) -> ShardEntry:
        """A memmap shard of the `changed` fields alone, joined with the files of the others in `base`."""
        old, new = ({file.path.partition("/")[2]: file for file in shard.files} for shard in (base, written))
        taken_over = []
        for field in rewrite.fields:
            for name_of in (memmap.Reader.data_name, blocks_name) if field not in changed else ():
                if file := old.get(name_of(base.number, field)):
                    self.store.check_size(file)
                    name = name_of(written.number, field)
                    new[name] = replace(file, path=f"{rewrite.slug}/{name}")
                    taken_over.append((file.path, f"{PENDING}/{new[name].path}"))
        self.destination.copy(taken_over)
        seal = xxhash.xxh3_64_digest(rows.tobytes())
        sides = {digests_path(rewrite.slug, written.number): rows.tobytes() + seal}
        if offsets := old.get(offsets_name(base.number)):
            path = f"{rewrite.slug}/{offsets_name(written.number)}"
            newer = self.destination.read(f"{PENDING}/{path}") or b""
            sides[path] = _merged_offsets(rewrite.fields, self.store.load(offsets).buffer, changed, newer, base.count)
        for path, data in sides.items():
            self.destination.write(f"{PENDING}/{path}", data)
            new[path.partition("/")[2]] = FileEntry(path, len(data), bytes_digest(data))
        return ShardEntry(written.number, base.count, seal.hex(), base.layout, tuple(new[name] for name in sorted(new)))


def _as_written(rewrite: Rewrite, columns: list[int]) -> tuple[Field, ...]:
    """A tar's members keep the extensions that they have in the kept shards, so that stock readers see one name."""
    kept = next((shard for shard in rewrite.shards if isinstance(shard, ShardEntry)), None)
    members = kept.layout.get("members", {}) if kept else {}
    fields = [rewrite.fields[at] for at in columns]
    return tuple(
        replace(own, encoding=members[own.slug].rpartition(".")[2]) if own.encoding and own.slug in members else own
        for own in fields
    )


def _merged_offsets(fields: tuple[Field, ...], old: bytes, changed: tuple[Field, ...], new: bytes, count: int) -> bytes:
    (ours, width), (theirs, new_width) = (offset_columns(memmap.Reader.indexed(own)) for own in (fields, changed))
    table = np.frombuffer(old, np.int64).reshape(count, width).copy()
    newer = np.frombuffer(new, np.int64).reshape(count, new_width)
    for field in memmap.Reader.indexed(changed):
        span = np.arange(1 + len(field.varying_axes))
        table[:, ours[field.name] + span] = newer[:, theirs[field.name] + span]
    return table.tobytes()


def _stamp(rewrites: list[Rewrite]) -> str:
    """Equal only where the same shards are to be written."""
    outline = ascii([(own.slug, own.fields, own.pieces) for own in rewrites]).encode()
    return blocks_digest([outline, *(own.split.digests.tobytes() for own in rewrites)])
