"""`PerSample`: a torchvision or albumentations pipeline as a step."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from readers import boxes as box_arithmetic
from readers.errors import DatasetError
from readers.schema import Array, Batch, Role, Values
from readers.transforms import boxes, libraries, targets
from readers.transforms.generators import own_generators
from readers.transforms.libraries import Runner, Scene, is_from
from readers.transforms.pixels import Pending, settled
from readers.transforms.steps import Context, SampleStep, Step
from readers.transforms.targets import Schema


class _SceneFields(NamedTuple):
    """The names of the fields that make up a scene."""

    pictures: list[str]
    masks: list[str]
    instances: list[str]
    boxes: dict[str, Role]

    @property
    def with_pixels(self) -> list[str]:
        return self.pictures + self.masks + self.instances


class PerSample(SampleStep):
    """Runs a torchvision or albumentations pipeline, or any function of a picture, on each sample.

    albumentations and torchvision's v2 transforms get the masks and boxes too; `fields` gives a pipeline only the
    fields named. Others get what a torchvision dataset gives: a PIL image, or for other dtypes than uint8 a tensor with
    its channels first. What the pipeline draws from torch, `random` or `numpy.random` depends on the seed, the epoch
    and the sample alone, and those generators are left as they were.
    """

    # The result's size is unknown, so batches are not joined.
    per_sample = False
    takes_files = True
    may_move_pixels = True

    def __init__(self, pipeline: Callable[..., Any], *, fields: Sequence[str] | None = None) -> None:
        if isinstance(pipeline, Step):
            raise TypeError(f"{pipeline!r} is a step already. Put it in the loader's transform=[...] by itself.")
        if not callable(pipeline) or isinstance(pipeline, type):
            raise TypeError(f"PerSample takes one transform, such as v2.Compose([...]), not {pipeline!r}")
        self.pipeline = pipeline
        super().__init__(fields)

    def draw(self, batch: Batch, context: Context) -> list[int]:
        return context.seeds()

    def apply(self, batch: Batch, drawn: list[int], context: Context) -> Batch:
        parts = self._parts(self.targets(batch, context.schema), batch, context.schema)
        if not parts.pictures or len(parts.boxes) > 1:
            raise DatasetError("PerSample needs a picture, and takes one field of boxes. Choose them with fields=.")
        targets.picture_axes("PerSample", parts.with_pixels, batch, context.schema, bool(self.fields))
        if not self.fields:
            boxes.warn_of_unmoved(batch, context.schema)
        planar = self._planar(batch, parts)
        batch = batch | {name: settled(batch[name], name in planar) for name in parts.with_pixels}
        scenes = [_scene(batch, row, parts, context.fresh) for row in range(len(drawn))]
        run, samples = self._runner(scenes[0], parts), []
        with own_generators() as generators:
            for row, (scene, seed) in enumerate(zip(scenes, drawn, strict=True)):
                generators.reseed(seed)
                samples.append(_sample(scene, run(scene, seed), batch, row, parts))
        result = {name: [sample[name] for sample in samples] for name in samples[0]}
        stacked = {name: _stacked(result[name], batch[name], context.fresh) for name in parts.pictures + parts.masks}
        return batch | result | stacked | {name: Pending.of(stacked[name], True) for name in planar}

    def _planar(self, batch: Batch, parts: _SceneFields) -> list[str]:
        """The pictures that will reach the pipeline as tensors. They are best made a channel at a time."""
        if is_from("albumentations", self.pipeline):
            return []
        return [name for name in parts.pictures if isinstance(batch[name], Pending) and batch[name].is_scaled]

    def _parts(self, names: Sequence[str], present: Collection[str], schema: Schema) -> _SceneFields:
        roles = boxes.lying_on(names, schema)
        roles = {name: role for name, role in roles.items() if name in (self.fields or present)}
        names = boxes.with_instances(names, roles, present, schema)
        instances = [name for name in names if targets.is_instances(schema, name)]
        # An array that merely has the picture's size, such as a depth map, is moved but not recoloured.
        inputs = self.fields or targets.main(schema)
        pictures = [n for n in names if n in inputs and n not in instances and not targets.is_mask(schema, n)]
        return _SceneFields(pictures, [name for name in names if name not in pictures + instances], instances, roles)

    def _runner(self, example: Scene, parts: _SceneFields) -> Runner:
        if is_from("albumentations", self.pipeline):
            return libraries.albumentations_runner(self.pipeline, example)
        first, *others = [*parts.with_pixels, *parts.boxes]
        if not others:
            return libraries.picture_runner(self.pipeline)
        if is_from("torchvision.transforms.v2", self.pipeline):
            return libraries.v2_runner(self.pipeline)
        raise DatasetError(
            f"PerSample's {type(self.pipeline).__name__} takes one picture, so {others} would not follow it. Use "
            f"torchvision.transforms.v2 or albumentations; or, if it moves no pixel, PerSample(..., fields={first!r})."
        )

    def output_schema(self, schema: Schema) -> Schema:
        """Only running the pipeline shows the sizes and dtypes that it makes."""
        names = [name for name in self.fields or self.candidates(schema) if name in schema]
        parts, result = self._parts(names, schema, schema), dict(schema)
        for name in parts.with_pixels:
            field = targets.reshaped(schema[name], (None,) * len(schema[name].shape))
            result[name] = replace(field, dtype=None) if name in parts.pictures else field
        return boxes.varying_in_number(boxes.as_floats(result, names), names) if parts.boxes else result


def _scene(batch: Batch, row: int, parts: _SceneFields, fresh: bool) -> Scene:
    def values(names: list[str]) -> dict[str, Array]:
        # A pipeline may work in place.
        return {name: batch[name][row] if fresh else np.array(batch[name][row], order="C") for name in names}

    scene = Scene(values(parts.pictures), values(parts.masks), values(parts.instances))
    for name, role in parts.boxes.items():
        scene.corners = box_arithmetic.to_corners(batch[name][row], role, _size(scene))
    return scene


def _size(scene: Scene) -> tuple[int, ...]:
    return next(iter(scene.pictures.values())).shape[:2]


def _sample(before: Scene, after: Scene, batch: Batch, row: int, parts: _SceneFields) -> dict[str, Any]:
    """The new value of each field that the pipeline has changed."""
    sample, old_masks = dict(after.pictures), before.masks | before.instances
    for name, mask in (after.masks | after.instances).items():
        sample[name] = mask.astype(old_masks[name].dtype, copy=False)
    if before.corners is None or after.corners is None or after.places is None:
        return sample
    ((name, role),) = parts.boxes.items()
    # A pipeline may leave a box that was cropped away as a line on the edge.
    kept = _has_area(after.corners) | ~_has_area(before.corners)[after.places]
    moved = box_arithmetic.from_corners(after.corners[kept], role, _size(after))
    sample[name] = moved.astype(box_arithmetic.moved_dtype(batch[name][row]))
    count = len(before.corners)
    for other in role.parallel:
        if other in after.instances and len(sample[other]) != count:  # the pipeline has dropped them with their boxes
            sample[other] = sample[other][kept]
        elif other in batch:
            sample[other] = boxes.entries_at(other, sample.get(other, batch[other][row]), after.places[kept], count)
    return sample


def _has_area(corners: Array) -> Array:
    return np.minimum(corners[:, 2] - corners[:, 0], corners[:, 3] - corners[:, 1]) > box_arithmetic.SLIVER


def _stacked(values: list[Array], before: Values, fresh: bool) -> Values:
    """One array if the values are alike, and where it can be the one that they came from."""
    shape, dtype = (len(values), *values[0].shape), values[0].dtype
    if any((value.shape, value.dtype) != (shape[1:], dtype) for value in values):
        return [np.array(value, order="C") for value in values]
    is_reusable = fresh and isinstance(before, np.ndarray) and (before.shape, before.dtype) == (shape, dtype)
    stack = before if is_reusable else np.empty(shape, dtype)
    for row, value in enumerate(values):
        stack[row] = value
    return stack
