"""WebDataset: whether tars are its shards, and which field each of their members is."""

import json
import re
from collections import Counter, defaultdict
from typing import cast

from convert.sources.containers import webdataset
from convert.sources.containers.signatures import PICTURE_SUFFIXES
from convert.sources.guess.bundles import Bundle, Records
from convert.sources.guess.trail import Trail, Weight
from convert.sources.inventory import Inventory
from convert.sources.recipe import FieldSpec, Kind
from convert.values import words
from convert.values.names import leaf, parent
from convert.values.samples import array_kind
from readers.text import counted, listed

_KEY = "__key__"
_SHARD_WORDS = frozenset({"shard", "part"})
# By split, how many samples have each suffix.
_Counts = dict[str | None, Counter[str]]


def of_shards(inventory: Inventory, found: list[Bundle], trail: Trail) -> Records:
    counts: _Counts = defaultdict(Counter)
    for bundle in found:
        facts = inventory.container(bundle.first.file).attributes
        for suffix, item in bundle.arrays.items():
            counts[bundle.split][suffix] += item.shape[0] if suffix == _KEY else facts[suffix]["count"]
    strays = {split: _strays(own) for split, own in counts.items()}
    if odd := sorted(set().union(*strays.values())):
        trail.warn(f"ignored {listed(odd)}, each found in one sample alone")
    _compare_counts(inventory, counts, trail)
    names = _field_names([suffix for split, own in counts.items() for suffix in own if suffix not in strays[split]])
    unnamed = {_KEY} - names.keys()
    bundles = [bundle.without(strays[bundle.split] | unnamed).renamed(names) for bundle in found]
    return Records(bundles, fields=_array_kinds(bundles))


def _strays(counts: Counter[str]) -> set[str]:
    """A README or an index among the samples is not one of them, nor a reason to call them all incomplete."""
    return {suffix for suffix, count in counts.items() if count == 1 and counts[_KEY] > 3}


def _compare_counts(inventory: Inventory, counts: _Counts, trail: Trail) -> None:
    """The counts in timm's _info.json show a shard that was never downloaded."""
    if "_info.json" not in inventory.tree:
        return
    try:
        splits = json.loads(inventory.content("_info.json"))["splits"]
        stated = {split: int(facts["num_samples"]) for split, facts in splits.items()}
    except (AttributeError, KeyError, TypeError, ValueError):  # another tool's file of that name
        return
    for split, count in stated.items():
        if split in counts and counts[split][_KEY] != count:
            trail.warn(f"{split} has {counted(counts[split][_KEY], 'sample')}, but _info.json says {count:,}")


def _field_names(suffixes: list[str]) -> dict[str, str]:
    label = next((kind for kind in words.LABEL_MEMBERS if kind in suffixes), None)
    names: dict[str, str] = {}
    for suffix in dict.fromkeys(name for name in suffixes if name != _KEY):
        kind, own = webdataset.file_type(suffix), suffix.removesuffix(".gz").rpartition(".")[0]
        usual = "image" if f".{kind}" in PICTURE_SUFFIXES else {label: "label", "txt": "text"}.get(kind, kind)
        names[suffix] = next(name for name in (own or usual, suffix, f"{suffix}_") if name not in names.values())
    return names if "key" in names.values() else names | {_KEY: "key"}


def _array_kinds(found: list[Bundle]) -> dict[str, FieldSpec]:
    """Each .npy member was saved as one sample's value, so it is judged as a value from Python is."""
    specs = {}
    for bundle in reversed(found):
        for name, item in bundle.arrays.items():
            if (field := item.array.field) and field.kind == "array":
                specs[name] = FieldSpec(kind=cast(Kind, array_kind(name, item.array.dtype, field.shape)))
    return specs


def holds_shards(inventory: Inventory, trail: Trail) -> bool:
    """Whether the tars are WebDataset shards, rather than packed folders."""
    paths = inventory.paths("shard")
    members = inventory.tree.archives[paths[0]][:2000] if paths else []
    samples = webdataset.group(members)
    suffixes = {suffix for _, parts in samples for suffix in parts}
    if not samples or any(webdataset.file_type(suffix) in words.FOREIGN_MEMBERS for suffix in suffixes):
        return False
    if 2 * sum(len(parts) > 1 for _, parts in samples) > len(samples):
        return not _is_packed_folder(paths, [name for name, _ in members], len(samples), suffixes, trail)
    if len(suffixes) == 1 < len(samples) and webdataset.file_type(min(suffixes)) in words.TEXT_MEMBERS:
        return True
    in_folders = any("/" in key for key, _ in samples)
    return not in_folders and _are_numbered_shards(paths, bool(inventory.files["picture"]), trail)


def _are_numbered_shards(paths: list[str], pictures: bool, trail: Trail) -> bool:
    """Shards are numbered without a gap. Archives of one class each, as ImageNet's are, have other names."""
    matches = (re.fullmatch(r"(\D*)(\d+)(\D*)", words.without_split(leaf(path))) for path in paths)
    numbers = list(filter(None, matches))
    series = {int(match[2]) for match in numbers}
    if len(paths) < 2 or len(numbers) < len(paths) or max(series) - min(series) >= len(series):
        return False
    if any(match[2].startswith("00") or words.has(match[1], _SHARD_WORDS) for match in numbers):
        return True
    return pictures and _asked(f"the archives {listed(paths, 3)} could be shards or classes", trail)


def _asked(text: str, trail: Trail) -> bool:
    answers = ("they are shards", "they are folders of images")
    return not trail.choose(Weight.ASK, f"{text}; --from webdataset or --from images says which", *answers)


def _is_packed_folder(paths: list[str], names: list[str], count: int, suffixes: set[str], trail: Trail) -> bool:
    """Whether `count` samples only seem to be such: `cat.0.jpg` and `cat.1.jpg`, or captions in class folders."""
    pictures = {suffix for suffix in suffixes if f".{webdataset.file_type(suffix)}" in PICTURE_SUFFIXES}
    if sum(bool(re.search(r"\d", suffix.rpartition(".")[0])) for suffix in pictures) >= max(count, 2):
        return True
    others, folders = suffixes - pictures, {parent(name) for name in names if name.lower().endswith(PICTURE_SUFFIXES)}
    numbered = len(paths) > 1 or re.search(r"(?<!\d)0\d+\.(tar|tgz)", paths[0])
    if numbered or len(folders) < 2 or not others or not others <= {"txt", "xml", "json"}:
        return False
    text = "it could be a shard, or folders of images with a JSON file beside each"
    return "json" not in others or not _asked(text, trail)
