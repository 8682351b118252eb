"""One sample as torchvision or albumentations takes it, and back again."""

import copy
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from readers import images
from readers.boxes import to_corners
from readers.errors import DatasetError
from readers.schema import Array
from readers.transforms import boxes, targets
from readers.transforms.targets import Schema


@dataclass
class Scene:
    """The parts of one sample that a pipeline may move. Arrays have their channels last."""

    pictures: dict[str, Array]
    masks: dict[str, Array] = field(default_factory=dict)
    # Stacks with a mask for each box.
    instances: dict[str, Array] = field(default_factory=dict)
    # The boxes in pixels, and where each was among those that the sample came with.
    corners: Array | None = None
    places: Array | None = None


Runner = Callable[[Scene, int], Scene]


def is_from(package: str, value: object) -> bool:
    """Whether its class, or a base of that, is one of the package's. The package is not imported."""
    return any(f"{kind.__module__}.".startswith(f"{package}.") for kind in type(value).__mro__)


def _as_picture(picture: Array) -> Any:
    """A PIL image, as a torchvision dataset gives, or else a tensor with its channels first."""
    if picture.dtype == np.uint8 and picture.shape[2:] in ((), (1,), (3,), (4,)):
        return images.to_pil(picture)
    return _planes(picture)


def _planes(picture: Array) -> Any:
    import torch

    return torch.from_numpy(picture[None] if picture.ndim == 2 else picture.transpose(2, 0, 1))


def _as_array(result: Any, was: Array) -> Array:
    """A pipeline's picture, with its channels last. One channel has an axis only if it had one before."""
    if is_from("torch", result) and result.ndim in (2, 3):
        pixels = result.detach().numpy()
        pixels = pixels.transpose(1, 2, 0) if pixels.ndim == 3 else pixels
    elif isinstance(result, np.ndarray) or is_from("PIL", result):
        pixels = np.asarray(result)
    else:
        raise TypeError(
            f"PerSample's pipeline must return one picture, not a {type(result).__name__}. For several, use "
            "Views(a=[PerSample(...)], b=[PerSample(...)])."
        )
    if pixels.shape[2:] == (1,) and was.ndim == 2:
        return pixels[..., 0]
    return pixels[..., None] if pixels.ndim == 2 and was.ndim == 3 else pixels


def picture_runner(pipeline: Callable[[Any], Any]) -> Runner:
    """For a pipeline that takes one picture."""

    def run(scene: Scene, seed: int) -> Scene:
        ((name, picture),) = scene.pictures.items()
        return Scene({name: _as_array(pipeline(_as_picture(picture)), picture)})

    return run


def as_v2_value(name: str, sample: Mapping[str, Any], schema: Schema) -> Any:
    """A field of a sample, as the type by which torchvision's v2 transforms know what it is."""
    import torch

    value, role = sample[name], schema[name].role
    if not isinstance(value, np.ndarray):
        return value
    if targets.is_instances(schema, name):
        return _as_v2_mask(value)
    if role and role.type == "boxes":
        picture = boxes.picture_of(role, schema)
        if picture is None or picture not in sample:
            raise DatasetError(f"transforms= needs the picture that {name!r} lie on. Add it to fields=.")
        size = sample[picture].shape[:2]
        return _as_v2_boxes(to_corners(value, role, size).astype(np.float32), size)
    if name in targets.main(schema):
        return _as_v2_image(value)
    if name in targets.pictures(schema, "transforms="):
        return _as_v2_mask(np.moveaxis(value, 2, 0) if value.ndim == 3 else value)
    return torch.from_numpy(value)


def _as_v2_image(picture: Array) -> Any:
    from torchvision import tv_tensors

    value = _as_picture(picture)
    return tv_tensors.Image(value) if is_from("torch", value) else value


def _as_v2_mask(mask: Array) -> Any:
    from torchvision import tv_tensors

    # torch can do little with unsigned integers of more than a byte.
    return tv_tensors.Mask(mask.astype(np.int64) if mask.dtype.kind == "u" and mask.itemsize > 1 else mask)


def _as_v2_boxes(corners: Array, size: Sequence[int]) -> Any:
    from torchvision import tv_tensors

    return tv_tensors.BoundingBoxes(corners, format="XYXY", canvas_size=tuple(size))


def v2_runner(pipeline: Callable[[Any], Any]) -> Runner:
    """For torchvision's v2 transforms, which move masks and boxes with the picture."""
    import torch
    from torchvision.transforms.v2 import functional

    def run(scene: Scene, seed: int) -> Scene:
        given: dict[str, Any] = {
            "pictures": [_as_v2_image(picture) for picture in scene.pictures.values()],
            # As one tensor, a mask's channels could be taken for instances, and dropped with their boxes.
            "masks": [list(map(_as_v2_mask, np.moveaxis(np.atleast_3d(mask), 2, 0))) for mask in scene.masks.values()],
            "instances": [_as_v2_mask(stack) for stack in scene.instances.values()],
        }
        if scene.corners is not None:
            size = next(iter(scene.pictures.values())).shape[:2]
            # SanitizeBoundingBoxes drops the "labels" of the boxes that it drops.
            given |= {"boxes": _as_v2_boxes(scene.corners, size), "labels": torch.arange(len(scene.corners))}
        got = pipeline(given)
        masks = [np.stack([plane.numpy() for plane in planes], axis=-1) for planes in got["masks"]]
        result = Scene(_arrays(scene.pictures, got["pictures"]), _arrays(scene.masks, masks))
        if scene.corners is not None:
            result.corners = functional.convert_bounding_box_format(got["boxes"], new_format="XYXY").numpy()
            result.places = got["labels"].numpy()
        for name, stack in zip(scene.instances, got["instances"], strict=True):
            result.instances[name] = stack.numpy()
        return result

    return run


def _arrays(before: dict[str, Array], after: Sequence[Any]) -> dict[str, Array]:
    return {name: _as_array(value, was) for (name, was), value in zip(before.items(), after, strict=True)}


def albumentations_runner(pipeline: Any, example: Scene) -> Runner:
    """Every scene must have the fields of `example`. A pipeline holds its generators, so each runner has a copy."""
    import albumentations

    own = copy.deepcopy(pipeline)
    keys = {name: f"image{number or ''}" for number, name in enumerate(example.pictures)}
    keys |= {name: f"mask{number or ''}" for number, name in enumerate([*example.masks, *example.instances])}
    compose = albumentations.Compose(
        [own],
        bbox_params=None if example.corners is None else _box_settings(own),
        additional_targets={key: key.rstrip("0123456789") for key in keys.values() if key[-1].isdigit()},
    )

    def run(scene: Scene, seed: int) -> Scene:
        compose.set_random_state(np.random.default_rng(seed), random.Random(seed + 1))
        given = {keys[name]: np.ascontiguousarray(value) for name, value in (scene.pictures | scene.masks).items()}
        size = given["image"].shape[:2]
        for name, stack in scene.instances.items():
            # OpenCV cannot take an array without channels.
            planes = stack if len(stack) else np.zeros((1, *size), stack.dtype)
            given[keys[name]] = np.ascontiguousarray(np.moveaxis(planes, 0, 2))
        if scene.corners is not None:
            given["bboxes"] = np.column_stack([scene.corners, np.arange(len(scene.corners))])
        got = compose(**given)
        result = Scene({name: _as_array(got[keys[name]], was) for name, was in scene.pictures.items()})
        result.masks = {name: _as_array(np.asarray(got[keys[name]]), was) for name, was in scene.masks.items()}
        if scene.corners is not None:
            rows = np.asarray(got["bboxes"], np.float64).reshape(-1, 5)
            result.corners, result.places = rows[:, :4], np.rint(rows[:, 4]).astype(np.int64)
        for name, stack in scene.instances.items():
            result.instances[name] = np.moveaxis(np.atleast_3d(np.asarray(got[keys[name]])), 2, 0)[: len(stack)]
        return result

    return run


def _box_settings(pipeline: Any) -> Any:
    """The pipeline's own limits on boxes, if it has any. Their format and labels are for us to say."""
    import albumentations

    processor = getattr(pipeline, "processors", {}).get("bboxes")
    settings = copy.copy(processor.params) if processor else albumentations.BboxParams("pascal_voc")
    settings.format, settings.label_fields = "pascal_voc", None
    settings.clip = settings.filter_invalid_bboxes = True
    return settings
