"""`Views`: several differently augmented copies of each picture, from one decode."""

import copy
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from readers.errors import DatasetError
from readers.loading.hashing import key_of
from readers.schema import Array, Batch, Field
from readers.transforms import boxes, targets
from readers.transforms.pixels import Pending, settled
from readers.transforms.spatial import Windowed
from readers.transforms.steps import Context, SampleStep, Step, Transform, as_steps, output_schema, run_lazily
from readers.transforms.targets import Schema

T = TypeVar("T")


class Views(SampleStep):
    """Puts a field for each list of steps in the picture's place: `Views(a=[...], b=[...])` makes `a` and `b`.

    Each view draws its own random numbers. It has its own masks and boxes too, called `a_mask`, `a_boxes` and so on.
    """

    takes_files = True
    may_move_pixels = True

    def __init__(self, *, fields: Sequence[str] | None = None, **views: Transform | Sequence[Transform]) -> None:
        if not views:
            raise ValueError("Views needs a list of steps for each view, as in Views(a=[...], b=[...])")
        self.views = {name: as_steps(steps) for name, steps in views.items()}
        super().__init__(fields)

    def _steps(self) -> list[Transform]:
        return [step for steps in self.views.values() for step in steps]

    @property
    def per_sample(self) -> bool:  # type: ignore[override]
        return all(isinstance(step, Step) and step.per_sample for step in self._steps())

    @property
    def shares_arrays(self) -> bool:  # type: ignore[override]
        return any(not isinstance(step, Step) or step.shares_arrays for step in self._steps())

    @property
    def pixels(self) -> int:
        return sum(step.pixels for step in self._steps() if isinstance(step, Step))

    def candidates(self, schema: Schema) -> list[str]:
        volumes = sorted(targets.volumes(schema), key=lambda name: targets.is_mask(schema, name))
        return volumes or super().candidates(schema)

    def _own_fields(self, pictures: Sequence[str], present: Collection[str], schema: Schema) -> list[str]:
        """What each view has a copy of. The first is the field that the view is named in place of."""
        names = list(pictures)
        for name, role in boxes.lying_on(pictures, schema).items():
            names += [name, *role.parallel]
        return [name for name in dict.fromkeys(names) if name in present]

    def apply(self, batch: Batch, drawn: None, context: Context) -> Batch:
        names = self._own_fields(self.targets(batch, context.schema), batch, context.schema)
        schema = {name: context.schema[name] for name in names if name in context.schema}
        contexts = [Context(schema, key_of(context.key, n), context.indices, True) for n in range(len(self.views))]
        shared, made = self._decoded({name: batch[name] for name in names}, contexts), {}
        for (view, steps), own in zip(self.views.items(), contexts, strict=True):
            result = run_lazily(steps, _copied(shared, steps, schema), own)
            made[view] = {_name_in(view, name, names[0]): values for name, values in result.items()}
        return _in_place_of(names, batch, list(made.values()))

    def _decoded(self, batch: Batch, contexts: Sequence[Context]) -> Batch:
        """Where every view begins by cropping a file, only what the crops span is decoded."""
        windows: dict[str, list[Array]] = {name: [] for name in _undecoded(batch, contexts[0].schema)}
        for steps, context in zip(self.views.values(), contexts, strict=True) if windows else ():
            if steps and isinstance(steps[0], Windowed) and steps[0].takes_files:
                axes, _, drawn = steps[0].draw(batch, context.for_step(0))
                for name in windows.keys() & axes.keys():
                    windows[name].append(drawn)
        parts = {name: batch[name].within(found) for name, found in windows.items() if len(found) == len(contexts)}
        return {name: parts[name] if name in parts else settled(column) for name, column in batch.items()}

    def output_schema(self, schema: Schema) -> Schema:
        names = self._own_fields(self.fields or self.candidates(schema), [*schema, *(self.fields or ())], schema)
        made = []
        for view, steps in self.views.items():
            fields = output_schema(steps, {name: schema[name] for name in names if name in schema})
            renamed = [_field_in(view, field, names[0], fields) for field in fields.values()]
            made.append({field.name: field for field in renamed})
        return _in_place_of(names, schema, made)


def _undecoded(batch: Batch, schema: Schema) -> list[str]:
    """The columns of files, but for masks: a crop may look at the whole of one to choose its place."""
    files = [name for name, column in batch.items() if isinstance(column, Pending) and column.is_undecoded]
    return [name for name in files if not targets.is_mask(schema, name)]


def _copied(batch: Batch, steps: Sequence[Transform], schema: Schema) -> Batch:
    """A batch that the steps may change in place. What they crop first needs no copy."""
    cropped = steps[0].targets(batch, schema) if steps and isinstance(steps[0], Windowed) else []
    return {name: values if name in cropped else copy.deepcopy(values) for name, values in batch.items()}


def _name_in(view: str, name: str, picture: str) -> str:
    return view if name == picture else f"{view}_{name}"


def _field_in(view: str, field: Field, picture: str, schema: Schema) -> Field:
    role = field.role
    if role and role.type == "boxes":
        parallel = tuple(_name_in(view, name, picture) for name in role.parallel)
        own = boxes.picture_of(role, schema) or picture
        role = replace(role, picture=_name_in(view, own, picture), parallel=parallel)
    return replace(field, name=_name_in(view, field.name, picture), role=role, encoding=None)


def _in_place_of(names: Sequence[str], before: Mapping[str, T], views: Sequence[Mapping[str, T]]) -> dict[str, T]:
    """A batch or a schema with the views' fields where the picture was, and without the fields that they copy."""
    entries = []
    for name, value in before.items():
        if name not in names:
            entries.append((name, value))
        elif name == names[0]:
            entries += [entry for view in views for entry in view.items()]
    if twice := [name for name, count in Counter(name for name, _ in entries).items() if count > 1]:
        raise DatasetError(f"Views would make a second field called {twice[0]!r}. Give that view another name.")
    return dict(entries)
