"""What an unfinished conversion was doing and which shards it finished, so that the same command can resume."""

import json
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from convert import __version__
from convert.publish.commit import PENDING, discard_work
from convert.publish.destination import Destination, LocalDestination
from convert.reports import Skipped
from convert.shards.task import Receipt
from readers import manifest
from readers.digests import file_digest
from readers.manifest import WORK_FOLDER

INTENT_FILE = f"{WORK_FOLDER}/job.json"
_DONE = f"{WORK_FOLDER}/done"


@dataclass(frozen=True)
class Intent:
    """What a conversion set out to write.

    `source` and `classes` are stamps. `probes` are the samples that an earlier plan turned out not to cover.
    """

    source: str
    options: dict[str, Any]
    version: str = __version__
    plan: str = ""
    recipe: str = ""
    classes: str | None = None
    probes: dict[str, list[int]] = field(default_factory=dict)

    def difference(self, earlier: "Intent") -> str | None:
        """Why the shards of an `earlier` intent cannot be kept."""
        if (self.options, self.classes) != (earlier.options, earlier.classes):
            return "the options have changed"
        if self.source != earlier.source:
            return "the source or the --map function has changed"
        if self.version == earlier.version and self.recipe != earlier.recipe:
            return "the source is now read in another way"
        return None if self.version == earlier.version else f"it was begun by dsferry {earlier.version}"


def read_intent(destination: Destination) -> Intent | None:
    try:
        return Intent(**json.loads(destination.read(INTENT_FILE) or b""))
    except (TypeError, ValueError):
        return None


def begin(destination: Destination, intent: Intent) -> None:
    discard_work(destination)
    destination.write(INTENT_FILE, json.dumps(asdict(intent)).encode())


def has_receipts(destination: Destination) -> bool:
    return any(destination.files(_DONE))


def write_receipt(destination: Destination, receipt: Receipt) -> None:
    # Not synced: one that is lost or torn only means that its shard is written again.
    fields = tuple(replace(item, slug="x") for item in receipt.fields)
    document = asdict(replace(receipt, fields=fields, skipped=[], left_out=[]))
    # As texts, since there may be millions, which would each be laid out on a line of their own.
    document["left_out"] = json.dumps(receipt.left_out)
    document["skipped"] = json.dumps([(item.split, item.index, item.key, item.reason) for item in receipt.skipped])
    destination.write(f"{_DONE}/{receipt.slug}-{receipt.number}", manifest.with_checksum(document), durable=False)


def read_receipts(destination: Destination) -> list[Receipt]:
    """Those whose files are still as they were written."""
    destination.clear(f"{WORK_FOLDER}/tmp")
    sizes = dict(destination.files(PENDING))

    def is_whole(file: manifest.FileEntry) -> bool:
        path = f"{PENDING}/{file.path}"
        local = isinstance(destination, LocalDestination)
        return sizes.get(path) == file.size and (not local or file_digest(destination.location(path)) == file.digest)

    stored = (destination.read(path) or b"" for path, _ in list(destination.files(_DONE)))
    receipts = [_parse_receipt(json.loads(data)) for data in stored if manifest.checksum_of(data)]
    return [receipt for receipt in receipts if not receipt.entry or all(map(is_whole, receipt.entry.files))]


def _parse_receipt(document: dict[str, Any]) -> Receipt:
    return Receipt(
        slug=document["slug"],
        number=document["number"],
        taken=document["taken"],
        entry=document["entry"] and manifest.parse_shard(document["entry"]),
        fields=tuple(manifest.parse_field(item) for item in document["fields"]),
        skipped=[Skipped(*item) for item in json.loads(document["skipped"])],
        losses={loss: (count, example) for loss, (count, example) in document["losses"].items()},
        left_out=json.loads(document.get("left_out", "[]")),
    )
