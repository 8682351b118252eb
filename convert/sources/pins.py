"""The input flags, as the parts of a recipe that they pin."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from msgspec.structs import replace

from convert.options import Options, Pick, flag, parse_picks
from convert.sources.recipe import FieldSpec, Kind, Recipe, RecipeError
from readers.errors import DatasetError
from readers.schema import Field, is_picture_shape

# These answer what would otherwise be guessed. The others change fields, and so apply to any recipe.
_ANSWERS = ("from_", "sample_axis", "label_column", "labels")
_FROM_KEY = "label from key"


@dataclass(frozen=True)
class Pins:
    """What a guess must keep to. `tables` is None to look for some, and `axis` may be "none"."""

    kind: str | None = None
    tables: tuple[str, ...] | None = None
    label_column: str | None = None
    label_regex: str | None = None
    axis: int | str | None = None
    arrays: tuple[str, ...] = ()

    @classmethod
    def of(cls, options: Options, tables: Iterable[str]) -> "Pins":
        """`tables` are the paths, in the source, of those that --labels names."""
        named = tuple(tables) if options.labels else None
        arrays = tuple(pick.source for pick in options.picks)
        return cls(options.from_, named, options.label_column, options.label_regex, options.sample_axis, arrays)

    def expect_applicable(self, kind: str, where: str) -> None:
        given = {"sample_axis": self.axis, "labels": self.tables, "label_column": self.label_column}
        for name, value in given.items():
            takers = ("arrays",) if name == "sample_axis" else ("arrays", "images", "dataset")
            if value is not None and kind not in takers:
                raise DatasetError(f"{where}: {flag(name)} does not apply to this source, which is {kind}.")


def expect_no_answers(options: Options, uses_outside: bool) -> None:
    for name in (*_ANSWERS, "reading"):
        if name in options.given() and not (name == "labels" and uses_outside):
            raise RecipeError(f"a recipe settles what {flag(name)} would. Edit the recipe, or leave the flag out.")


def pinned(recipe: Recipe, options: Options, fields_of: Callable[[Recipe], list[Field]]) -> Recipe:
    """With --channels-first, --field and --label-regex written in. `fields_of` gives a recipe's fields, unpicked."""
    specs, picks = dict(recipe.fields), _composed(parse_picks(recipe.pick), options.picks)
    if options.channels_first:
        specs |= _channels_last(fields_of(recipe), specs)
    for pick in picks:
        if pick.kind == "bytes" and recipe.samples:  # so that it is never read as text on the way
            specs[pick.source] = replace(specs.get(pick.source, FieldSpec()), kind="bytes")
    if options.label_regex:
        key = next((pick.source for pick in picks if pick.name == "key"), "key")
        if not any(field.name == key for field in fields_of(recipe)):
            raise DatasetError("--label-regex needs file names or keys, and this source has none.")
        specs[_FROM_KEY if picks else "label"] = FieldSpec(source=key, regex=options.label_regex, kind="label")
        picks = picks and [*(pick for pick in picks if pick.name != "label"), Pick("label", None, _FROM_KEY)]
    return replace(recipe, fields=specs, pick=tuple(map(_spelled, picks)))


def _composed(earlier: list[Pick], later: list[Pick]) -> list[Pick]:
    known = {pick.name: pick for pick in earlier}
    found = [(pick, known.get(pick.source, pick)) for pick in later]
    return [Pick(pick.name, pick.kind or own.kind, own.source) for pick, own in found] or earlier


def _spelled(pick: Pick) -> str:
    return f"{pick.name}:{pick.kind}={pick.source}" if pick.kind else f"{pick.name}={pick.source}"


def _channels_last(fields: list[Field], specs: dict[str, FieldSpec]) -> dict[str, FieldSpec]:
    moved = {}
    for field in fields:
        shape = (*field.shape[1:], *field.shape[:1])
        is_last_already = field.kind == "image" and not is_picture_shape(shape)
        if len(shape) != 3 or field.encoding or is_last_already or (field.kind == "mask" and shape[2] != 1):
            continue
        is_image = is_picture_shape(shape) and (field.dtype == "uint8" or field.kind == "image")
        kind: Kind = "image" if is_image else "array"
        spec = specs.get(field.name, FieldSpec())
        axes = spec.axes or (0, 1, 2)
        moved[field.name] = replace(spec, axes=(*axes[1:], axes[0]), kind="mask" if field.kind == "mask" else kind)
    if not moved:
        raise DatasetError("--channels-first needs a field of channels x height x width, and there is none.")
    return moved
