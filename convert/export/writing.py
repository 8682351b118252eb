"""Writing the folder. Class folders serve torchvision, metadata.jsonl Hugging Face, and dsferry.toml the way back."""

import json
import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import readers
from convert.export.forms import Form, form_of
from convert.export.names import Names
from convert.options import Options
from convert.progress import Observer
from convert.publish import commit
from convert.publish.destination import Destination, LocalDestination
from convert.publish.opening import open_destination
from convert.shards.plan import batch_size
from convert.sources import recipe_text
from convert.sources.guess.claims import literal
from convert.sources.inventory import RECIPE_NAME
from convert.sources.recipe import Recipe, Rule
from convert.values.names import leaf, stem, suffix
from readers.errors import DatasetError
from readers.manifest import WORK_FOLDER
from readers.schema import Field, label_field, parallel_names
from readers.storage.store import Store
from readers.text import listed

# Hugging Face takes a table of the first name in the place of the class folders.
_METADATA, _INDEX = "metadata.jsonl", "dsferry.jsonl"
_KNOWN_TO_TORCHVISION = {".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp"}


def open_folder(location: str | os.PathLike[str]) -> Destination:
    destination = open_destination(location)
    if not isinstance(destination, LocalDestination):
        raise DatasetError(f"{destination.root}: --to images writes to a local folder. Name one, and upload that.")
    # A split's folder is moved into place whole, which even a stray file in one of that name would prevent.
    others = (path for path, _ in destination.files() if not path.startswith(f"{WORK_FOLDER}/"))
    if any("/" in path or not commit.is_incidental(path) for path in others):
        raise DatasetError(f"{destination.root}: is not empty, and --to images replaces nothing. Name a new folder.")
    return destination


def options_to_read_back(store: Store) -> Options:
    """What a recipe cannot say."""
    fields = [field for split in store.manifest.splits for field in split.fields]
    main = next(field for field in fields if field.kind == "image")
    mode = main.mode if main.mode != "RGB" or "mode" in store.manifest.options else None
    return Options(mode=mode, exif=main.exif, store=None if main.encoding else "pixels")


def export(store: Store, folder: Path, observer: Observer) -> None:
    datasets = [readers.open(store.root, split.name) for split in store.manifest.splits]
    forms, folders = _forms(datasets), Names(RECIPE_NAME)
    splits = [_Split(dataset, forms, folders.take(dataset.split)) for dataset in datasets]
    observer.begin("exporting", sum(map(len, datasets)))
    for split in splits:
        split.write(folder, observer)
    _write_recipe(folder, splits, forms)
    for warning in dict.fromkeys(warning for split in splits for warning in split.warnings()):
        observer.warn(warning)
    if flags := options_to_read_back(store).as_flags():
        observer.note(f"to get the same dataset from it again, convert it with {' '.join(flags)}")


def _forms(datasets: list[readers.Dataset]) -> dict[str, Form]:
    fields = {name: field for dataset in reversed(datasets) for name, field in dataset.schema.items()}
    if taken := sorted(fields.keys() & {"split", "file_name"}):
        raise DatasetError(f"--to images needs the name {taken[0]!r} for itself. Rename that field with --field.")
    return {name: form_of(own, [data for data in datasets if name in data.schema]) for name, own in fields.items()}


def _write_recipe(folder: Path, splits: list["_Split"], forms: dict[str, Form]) -> None:
    if all(split.is_plain for split in splits):
        # The folders say it all, so pictures can be added and moved before it is converted again.
        recipe = Recipe(samples=(Rule(match="{split}/{label}/*.*"),))
        for split in splits:
            (folder / split.folder / _INDEX).unlink()
    else:
        specs = {name: form.spec() for name, form in forms.items()}
        recipe = Recipe(samples=tuple(split.rule() for split in splits), fields=specs)
    (folder / RECIPE_NAME).write_text(recipe_text.dump(recipe), "utf-8")


class _Split:
    """`is_plain` holds while converting its folders alone would give the same keys, ids and order."""

    def __init__(self, dataset: readers.Dataset, forms: dict[str, Form], folder: str) -> None:
        self._dataset, self.folder = dataset, folder
        fields = list(dataset.schema.values())
        self._forms = {field.name: replace(forms[field.name], field=field) for field in fields}
        pictures = [form.field for form in self._forms.values() if form.how == "picture"]
        if not pictures or pictures[0].kind != "image":
            raise DatasetError(
                f"--to images needs a field of image files, or of pixels that PNG can hold, and {dataset.split!r} has "
                f"{listed([f'{own.name}: {own.describe()}' for own in fields])}. "
                "Name one with --field NAME:image=SOURCE."
            )
        self._main = pictures[0]
        # In class folders, masks would be taken for samples.
        self._label = None if pictures[1:] else label_field(fields)
        self.class_folders = self._class_folders()
        names = Names(_METADATA, _INDEX)
        self._field_folders = {field.name: names.take(field.name) for field in pictures}
        self._names: dict[str, Names] = defaultdict(Names)
        is_bare = self._label and self._forms.keys() <= {self._main.name, self._label.name, "key"}
        self._table = _INDEX if is_bare else _METADATA
        self._extensions: set[str] = set()
        self._last = ("", "")
        classes = tuple(self.class_folders.values())
        self.is_plain = bool(self._label and self._label.classes == classes == tuple(sorted(classes)))
        self.is_plain &= folder == dataset.split and dataset.fields == ["image", "label", "key"]

    def _class_folders(self) -> dict[int, str]:
        """By id, in order. Numbers are padded, so that they sort as ids do."""
        if self._label is None:
            return {}
        ids, names = np.unique(self._dataset.column(self._label.name)).tolist(), Names(_METADATA, _INDEX)
        classes = dict(enumerate(self._label.classes or ()))
        return {number: names.take(classes.get(number, str(number).zfill(len(str(ids[-1]))))) for number in ids}

    def _samples(self, observer: Observer) -> Iterator[dict[str, Any]]:
        size = batch_size(self._dataset.sample_bytes)
        for first in range(0, len(self._dataset), size):
            batch = self._dataset.read(range(first, min(first + size, len(self._dataset))), decode=False)
            yield from (dict(zip(batch, values, strict=True)) for values in zip(*batch.values(), strict=True))
            observer.advance(len(batch[self._main.name]))

    def write(self, root: Path, observer: Observer) -> None:
        for folder in (self.class_folders or self._field_folders).values():
            (root / self.folder / folder).mkdir(parents=True)
        with open(root / self.folder / self._table, "x", encoding="utf-8") as table:
            for index, sample in enumerate(self._samples(observer)):
                table.write(json.dumps(self._write_sample(root / self.folder, index, sample)) + "\n")

    def _write_sample(self, root: Path, index: int, sample: dict[str, Any]) -> dict[str, Any]:
        """Its row of the table."""
        key = sample["key"] if isinstance(sample.get("key"), str) else str(index).zfill(len(str(len(self._dataset))))
        home = self.class_folders[sample[self._label.name]] if self._label else self._field_folders[self._main.name]
        name, row = self._names[home].take(stem(leaf(key))), {}
        for number, (field, form) in enumerate(self._forms.items()):
            if form.how == "cell" or self._is_shown(form.field):
                row[field] = form.cell(sample[field])
            if form.how != "cell":
                extension, data = form.file(sample[field], key)
                folder = home if self._label else self._field_folders.get(field, home)
                path = f"{folder}/{name}{extension}" if form.how == "picture" else f"{home}/{name}.{number}{extension}"
                with open(root / path, "xb") as file:
                    file.write(data)
                row[self._column(form)] = path
        path, place = row["file_name"], (home, leaf(row["file_name"]))
        self._extensions.add(suffix(path))
        self.is_plain &= key == f"{self.folder}/{path}" and self._last < place
        self._last = place
        return row

    def _is_shown(self, field: Field) -> bool:
        """Boxes and their labels are in the table too, for readers that do not open .npy files."""
        by_box = field.has_role("boxes") or field.name in parallel_names(self._dataset.schema.values())
        return by_box and len(field.shape) <= 2

    def _column(self, form: Form) -> str:
        if form.field is self._main:
            return "file_name"
        return form.field.name + {"picture": "_file_name", "array": "_npy", "cell": ""}[form.how]

    def rule(self) -> Rule:
        return Rule(
            table=literal(f"{self.folder}/{self._table}"),
            split=self._dataset.split,
            columns={name: self._column(form) for name, form in self._forms.items()},
            files=tuple(name for name, form in self._forms.items() if form.how != "cell"),
        )

    def warnings(self) -> Iterator[str]:
        if not self._label:
            return
        if unknown := sorted(self._extensions - _KNOWN_TO_TORCHVISION):
            yield f"torchvision's ImageFolder passes over {listed(unknown)} files; --store png would make them PNGs"
        if sorted(self.class_folders, key=self.class_folders.__getitem__) != list(range(len(self.class_folders))):
            yield "ImageFolder numbers a split's folders in sorted order, so its class ids will not be the dataset's"
