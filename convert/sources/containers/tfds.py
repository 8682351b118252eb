"""What the features.json of TensorFlow Datasets says of each feature."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from readers.errors import DatasetError
from readers.schema import DTYPES, Shape


class FeatureSpec(NamedTuple):
    """`kind` is label, image, array or other. `shape` begins with the lengths of the sequences that it lies in.

    `packing` is how the numbers are turned into bytes, if they are: bytes, zlib or png.
    """

    kind: str
    shape: Shape
    dtype: str | None = None
    packing: str | None = None
    class_file: str | None = None


def declared(features: bytes) -> dict[str, FeatureSpec]:
    try:
        return dict(_walk(json.loads(features), (), ()))
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError) as error:
        raise DatasetError(
            f"features.json: it is not as TensorFlow Datasets writes it ({error!r}). Download it again, or remove it."
        ) from None


def class_files(features: bytes) -> list[str]:
    """The names of the files, beside features.json, that hold class names. TFDS writes none for unnamed classes."""
    return [feature.class_file for feature in declared(features).values() if feature.class_file]


def _unwrapped(node: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """A feature's class and its settings. Releases have spelled them in three ways."""
    if "type" in node:
        body = json.loads(node["content"]) if isinstance(node["content"], str) else node["content"]
        kind = node["type"].rpartition(".")[2]
        return kind, body["features"] if kind == "FeaturesDict" and node.get("proto_cls") else body
    key, body = next(((key, value) for key, value in node.items() if isinstance(value, dict)), ("", {}))
    if key == "featuresDict":
        return "FeaturesDict", body.get("features", {})
    kind = {"classLabel": "ClassLabel", "image": "Image", "sequence": "Sequence"}.get(key)
    return kind or node["pythonClassName"].rpartition(".")[2], body


def _shape(sizes: Any) -> Shape:
    sizes = sizes.get("dimensions", ()) if isinstance(sizes, dict) else sizes
    return tuple(None if size is None or int(size) < 0 else int(size) for size in sizes)


def _walk(node: dict[str, Any], names: tuple[str, ...], lengths: Shape) -> Iterator[tuple[str, FeatureSpec]]:
    (kind, body), path = _unwrapped(node), "/".join(names)
    dtype = body.get("dtype")
    if kind == "FeaturesDict":
        for name, inner in body.items():
            yield from _walk(inner, (*names, name), lengths)
    elif kind == "Sequence":
        yield from _walk(body["feature"], names, lengths + _shape([body.get("length")]))
    elif kind == "ClassLabel":
        stem = "-".join(name.replace("/", ".") for name in names)
        yield path, FeatureSpec("label", lengths, "int64", class_file=f"{stem}.labels.txt")
    elif kind == "BBoxFeature":
        yield path, FeatureSpec("array", (*lengths, 4), "float32")
    elif kind == "Image" and dtype != "float32":
        yield path, FeatureSpec("image", lengths)
    elif kind in ("Image", "Tensor", "Scalar") and dtype in DTYPES:
        packing = "png" if kind == "Image" else str(body.get("encoding") or "none").lower()
        shape = lengths + _shape(body.get("shape", ()))
        yield path, FeatureSpec("array", shape, np.dtype(dtype).name, None if packing == "none" else packing)
    else:
        yield path, FeatureSpec("other", lengths)
