"""The changes that an update refuses to make, and those that it warns of."""

from convert.changes.revision import Revision
from convert.options import Options
from convert.prepare.log import told_losses
from readers.errors import DatasetError
from readers.storage.store import Store
from readers.text import counted, listed


def expect_sound(store: Store, revision: Revision, options: Options, allows_removal: bool) -> None:
    if not revision.splits:
        raise DatasetError(f"{store.root}: no sample of the source can be converted. Nothing was changed.")
    if not allows_removal and (loss := _great_loss(revision, options)):
        raise DatasetError(
            f"{store.root}: this would remove {loss}, so nothing was changed. Check that all of the source is there. "
            "If it is meant, pass --allow-removal."
        )
    for split in revision.splits:
        was = revision.stored[split.name].fields if split.name in revision.stored else ()
        numbered = {field.name for field in was if field.kind == "label" and field.classes is None}
        named = [field for field in split.fields if field.name in numbered and field.classes]
        if named and revision.changes.counts["relabelled"]:
            raise DatasetError(
                f"{store.root}: {named[0].name!r} holds plain numbers, and the source now has the class names "
                f"{listed(named[0].classes or ())}, which would renumber them. Mend the labels, or convert it again."
            )


def _great_loss(revision: Revision, options: Options) -> str | None:
    removed, count = revision.changes.counts["removed"], sum(len(part.samples) for part in revision.stored.values())
    if 2 * removed > count:
        return f"{removed:,} of its {counted(count, 'sample')}"
    fields = {split.name: {field.name for field in split.fields} for split in revision.splits}
    for name, part in revision.stored.items():
        if name not in fields and name not in options.fractions:
            return f"the split {name!r}"
        if lost := [field.name for field in part.fields if field.name not in fields.get(name, (field.name,))]:
            return f"the field {lost[0]!r} of {name!r}"
    return None


def warnings_of(store: Store, revision: Revision) -> list[str]:
    warnings, changes = told_losses(found.losses for found in revision.surveyed.values()), revision.changes
    if first := next((change for change in changes.samples if change.kind == "moved"), None):
        warnings.append(
            f"the source has moved {counted(changes.counts['moved'], 'sample')} to another split or group, such as "
            f"{first.key or first.index!r} from {first.was!r} to {first.now!r}; "
            "a model that was trained before may be scored on what it saw"
        )
    if changes.classes and store.manifest.format == "parquet":
        warnings.append(
            "the Parquet files that were kept still list the old classes, and Hugging Face datasets goes by that list; "
            "for it, write them anew with `dsferry convert DST NEW --to parquet`"
        )
    return warnings
