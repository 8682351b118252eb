"""The rules that join what an annotation tool exported for a whole dataset."""

from collections.abc import Iterator

from msgspec.structs import replace as edited

from convert.sources.build import Gathered
from convert.sources.guess import splits
from convert.sources.guess.claims import Claim
from convert.sources.guess.fits import Fit, by_key, reach
from convert.sources.guess.trail import Trail, Weight
from convert.sources.recipe import FieldSpec, Recipe, Rule
from convert.sources.tables.annotations import outline_fields
from readers.text import counted, listed

# For a format of boxes, the one that reads what the same file says of whole pictures.
_OF_PICTURES = {"coco": "coco_labels", "cvat": "cvat_tags", "label_studio": "label_studio_choices"}


def join_exports(fits: list[Fit], gathered: Gathered, trail: Trail) -> tuple[list[Claim], Recipe]:
    """The claims, and a recipe with what goes with them: the fields' classes and the splits' names."""
    bare = [fit for fit in fits if fit.bare]
    boxed = [fit for fit in fits if fit.format and fit.format.boxes and not fit.bare]
    whole = [fit for fit in fits if fit.format and not fit.format.boxes]
    whole += [_of_pictures(fit, gathered) for fit in boxed if "tags" in fit.columns]
    claims = [fit.claim(edited(_rule(fit), columns={})) for fit in bare] + list(_box_claims(boxed, gathered, trail))
    said, specs = _picture_claims(whole, bool(boxed), gathered)
    if _has_classes(boxed):
        specs["box_labels"] = _classes(boxed)
    dividing, split_names = _split_claims(fits, gathered, trail)
    return claims + said + dividing, Recipe(map={"split": split_names}, fields=specs)


def _has_classes(boxed: list[Fit]) -> bool:
    return any("label" in fit.columns for fit in boxed)


def _picture_claims(whole: list[Fit], has_boxes: bool, gathered: Gathered) -> tuple[list[Claim], dict[str, FieldSpec]]:
    claims = [fit.claim(_rule(fit, caption="caption", many=True)) for fit in whole if "caption" in fit.columns]
    tagged = [fit for fit in whole if "label" in fit.columns]
    # Beside boxes, a tag is a remark that only some pictures need.
    several = any(fit.repeated or (has_boxes and "" in fit.columns["label"]) for fit in tagged)
    name = "labels" if several else "label"
    claims += [fit.claim(edited(_rule(fit, many=several), columns={name: "label"})) for fit in tagged]
    return claims, {name: _classes(tagged)} if tagged and (several or "label" not in gathered.values) else {}


def _split_claims(fits: list[Fit], gathered: Gathered, trail: Trail) -> tuple[list[Claim], dict[str, str]]:
    claims, names = [], dict[str, str]()
    for fit in fits:
        if "split" not in fit.columns or fit.split or "split" in gathered.values:
            continue
        cells = set(fit.columns["split"])
        if found := splits.of_column("split", cells):
            names |= {cell: split for cell, split in found.items() if cell != split}
            form = _OF_PICTURES.get(str(fit.rule.format), fit.rule.format)
            claims.append(fit.claim(edited(_rule(fit, split="split"), format=form)))
        else:
            trail.because(f"the subsets {listed(sorted(cells))} of {fit.title!r} are no splits")
    return claims, names


def _rule(fit: Fit, many: bool = False, **columns: str) -> Rule:
    key = None if fit.rule.key == "file" else fit.rule.key
    return edited(fit.rule, key=key, many=many, columns=columns or None)


def _of_pictures(fit: Fit, gathered: Gathered) -> Fit:
    return by_key(gathered, fit.path, edited(fit.rule, format=_OF_PICTURES[str(fit.rule.format)]), fit.split)


def _box_claims(boxed: list[Fit], gathered: Gathered, trail: Trail) -> Iterator[Claim]:
    if not boxed:
        return
    # These files list a picture that has no objects, so one that they leave out was perhaps never looked at.
    unlisted = reach(gathered, *boxed) - len(set().union(*(fit.rows for fit in boxed)))
    text = f"{counted(unlisted, 'picture')} cannot be found in {listed([fit.title for fit in boxed])}"
    answers = "such pictures are left out", "they have no objects"
    drop = unlisted and not trail.choose(Weight.WARN, text, *answers)
    crowds = any("1" in fit.columns.get("iscrowd", ()) for fit in boxed)
    for fit in boxed:
        rule, outlines = _rule(fit), outline_fields(fit.columns)
        if not _has_classes(boxed):
            rule = _rule(fit, False, boxes="box1..box4", **outlines)
        elif crowds and "iscrowd" in fit.columns:
            rule = _rule(fit, False, boxes="box1..box4", box_labels="label", iscrowd="iscrowd", **outlines)
        yield fit.claim(edited(rule, missing="drop" if drop else "empty"))


def _classes(fits: list[Fit]) -> FieldSpec:
    """In the order that the files list them, unless they use others too."""
    names = tuple(dict.fromkeys(name for fit in fits for name in fit.table.classes or ()))
    used = {name for fit in fits for name in fit.columns.get("label", ())}
    return FieldSpec(kind="label", classes=names if names and used <= {"", *names} else None)
