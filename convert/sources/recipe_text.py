"""A recipe as TOML: reading and validating it, and writing it."""

import difflib
import heapq
import re
import tomllib
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import Any, Literal, get_args, get_origin

import msgspec

from convert.options import is_encoding, parse_picks
from convert.sources.patterns import Expression, Pattern, expect_inside
from convert.sources.recipe import FieldSpec, Raw, Recipe, RecipeError, Rule
from readers import limits
from readers.errors import DatasetError
from readers.text import format_size, listed, printable

_SECTIONS = {"samples": Rule, "join": Rule, "raw": Raw, "fields": FieldSpec, "sources": Recipe}
_NEEDS_TABLE = ("format", "at", "delimiter", "header", "skip", "on", "files")
_ESCAPES = {'"': '\\"', "\\": "\\\\", "\t": "\\t"}
_NEEDS_JOIN = ("on", "many", "missing", "extra")


def nearest(wanted: object, names: Iterable[str]) -> str:
    """The names that a misspelt one may have meant, best first."""
    matcher = difflib.SequenceMatcher(b=str(wanted)[:200])

    def likeness(name: str) -> float:
        matcher.set_seq1(name[:200])
        return matcher.ratio()

    best = heapq.nlargest(4, dict.fromkeys(names), key=likeness)
    return listed(best)


def parse(text: str, where: str) -> Recipe:
    if len(text) > limits.RECIPE_BYTES:
        raise DatasetError(f"{where}: a recipe is limited to {format_size(limits.RECIPE_BYTES)}. Use placeholders.")
    try:
        document = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise DatasetError(f"{where}: is not valid TOML: {error}.") from None
    return validated(document, where)


def validated(document: dict[str, Any], where: str) -> Recipe:
    if isinstance(document.get("version"), int | float) and document["version"] != 1:
        raise DatasetError(f"{where}: `version` is {document['version']!r}, and this dsferry reads 1. Upgrade dsferry.")
    try:
        _expect_well_formed(document, Recipe, "the recipe")
        recipe = msgspec.convert(document, Recipe)
        for part in recipe.parts():
            _check(part)
        _check_sources(recipe)
    except RecursionError:
        raise DatasetError(f"{where}: its tables are nested too deep.") from None
    except DatasetError as error:
        raise DatasetError(f"{where}: {error}") from None
    return recipe


def _expect_well_formed(table: Any, kind: Any, place: str) -> None:
    """What msgspec would refuse in Python's words, and without saying what was meant."""
    if not isinstance(table, dict):
        raise RecipeError(f"{place} must be a table of keys and values.")
    types = _types(kind)
    for key, value in table.items():
        if key in _types(Recipe) and key not in types:
            raise RecipeError(f"{place} has `{key}`, which belongs at the top, above the first heading.")
        if key not in types:
            raise RecipeError(f"{place} has the unknown key {key!r}. The nearest are {nearest(key, types)}.")
        if kind is Recipe and key in _SECTIONS:
            for name, inner in _tables(key, value):
                _expect_well_formed(inner, _SECTIONS[key], name)
        else:
            _expect_type(value, types[key], f"{place} has `{key}` = {_value(value):.60}")
    if kind is Raw and not table.keys() >= {"match", "record"}:
        raise RecipeError(f"{place} needs both `match` and `record`.")


@cache
def _types(kind: Any) -> dict[str, Any]:
    return {field.encode_name: field.type for field in msgspec.structs.fields(kind)}


def _expect_type(value: Any, annotation: Any, what: str) -> None:
    try:
        msgspec.convert(value, annotation)
    except msgspec.ValidationError:
        if isinstance(value, str) and (choices := _choices(annotation)):
            raise RecipeError(f"{what}. The nearest choices are {nearest(value, choices)}.") from None
        raise RecipeError(f"{what}, which must be {_in_words(msgspec.inspect.type_info(annotation))}.") from None


def _in_words(info: msgspec.inspect.Type) -> str:
    types = msgspec.inspect
    match info:
        case types.UnionType():
            return " or ".join(_in_words(own) for own in info.types if not isinstance(own, types.NoneType))
        case types.VarTupleType():
            return f"a list in [ ], each item {_in_words(info.item_type)}"
        case types.DictType():
            return f"a table, each value {_in_words(info.value_type)}"
        case types.LiteralType():
            return " or ".join(map(_value, info.values))
        case types.IntType():
            return "a whole number" if info.ge is None else f"a whole number from {info.ge} to {info.le:,}"
        case types.StrType():
            return "one character in quotes" if info.max_length else "text in quotes"
    return "true or false"


def _choices(annotation: Any) -> list[str]:
    """The words in a Literal, or in a union of them."""
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [word for member in get_args(annotation) if get_origin(member) is Literal for word in get_args(member)]


def _tables(section: str, value: Any) -> list[tuple[str, Any]]:
    """Each with what messages call it."""
    if section in ("fields", "sources"):
        if not isinstance(value, dict):
            raise RecipeError(f"write [{section}.NAME], with one pair of brackets.")
        return [(f"[{section}.{name}]", table) for name, table in value.items()]
    if not isinstance(value, list):
        raise RecipeError(f"write [[{section}]], with two pairs of brackets.")
    return [(f"[[{section}]] {number}", table) for number, table in enumerate(value, 1)]


def _check(recipe: Recipe) -> None:
    if len(recipe.samples + recipe.join) + len(recipe.ignore + recipe.attributes + recipe.raw) > limits.RECIPE_RULES:
        raise RecipeError(f"it has over {limits.RECIPE_RULES:,} rules. Use placeholders.")
    for place, text in _patterns(recipe):
        Pattern(text, place)
    for name, spec in recipe.fields.items():
        if spec.regex and not Expression(spec.regex, f"[fields.{name}] `regex`").groups:
            raise RecipeError(f"[fields.{name}] `regex` needs a group around the value.")
    for number, (place, rule) in enumerate(recipe.rules()):
        if problem := _misplaced(rule, is_join=number >= len(recipe.samples)) or _conflict(rule, place):
            raise RecipeError(f"{place} {problem}.")
    if recipe.encoding is not None and not is_encoding(recipe.encoding):
        raise RecipeError(f"`encoding` {recipe.encoding!r} is unknown; try cp932 or gbk.")
    expect_inside(recipe.dataset or "", "`dataset`")
    parse_picks(recipe.pick, "`pick`")


def _check_sources(recipe: Recipe) -> None:
    if (recipe.sources or recipe.dataset is not None) and (recipe.samples or recipe.join):
        raise RecipeError("it has rules beside `sources` or `dataset`, which would not be used. Keep one or the other.")
    for name, own in recipe.sources.items():
        if own.sources or own.pick:
            raise RecipeError(f"[sources.{name}] has `sources` or `pick`, which belong at the top.")


def _patterns(recipe: Recipe) -> Iterator[tuple[str, str]]:
    """Those outside rules, each after its place."""
    yield from (("`ignore`", text) for text in recipe.ignore)
    yield from (("`attributes`", text) for text in recipe.attributes)
    yield from (("[[raw]] `match`", raw.match) for raw in recipe.raw)
    for name, spec in recipe.fields.items():
        if isinstance(spec.classes, str):
            yield f"[fields.{name}] `classes`", spec.classes


def _misplaced(rule: Rule, is_join: bool) -> str | None:
    given = msgspec.to_builtins(rule)
    if len(given.keys() & {"match", "regex", "table"}) != 1 or not rule.pattern:
        return "needs exactly one of `match`, `regex` and `table`"
    for key in given:
        if key in _NEEDS_TABLE and not rule.table:
            return f"has `{key}`, which needs `table`"
        if key in _NEEDS_JOIN and not is_join:
            return f"has `{key}`, which belongs in a [[join]]"
        if key in ("field", "kind", "axis") and rule.table:
            return f"has `{key}`, but a table's fields are given by `columns`, and their kinds under [fields.NAME]"
    if is_join and rule.key and not rule.table:
        return "has `key`, but files are joined on the placeholders that both patterns have"
    return None


def _conflict(rule: Rule, place: str) -> str | None:
    if "field" in Pattern.of(rule, place).names and rule.field:
        return "has both `field` and a {field} placeholder"
    if unknown := [name for name in rule.files if name not in rule.named]:
        return f"has {listed(unknown)} in `files`, but not in `columns`"
    if rule.on and not rule.key and not rule.format:
        return "has `on`, which needs the `key` column to compare it with"
    if rule.field == "" or "" in rule.named or () in rule.named.values():
        return "has an empty name in `field` or `columns`"
    return None


def dump(recipe: Recipe, comments: Sequence[str] = ()) -> str:
    lines = [f"# {printable(comment)}" for comment in comments]
    return "\n".join([*lines, "version = 1", *_lines(msgspec.to_builtins(recipe), "")]) + "\n"


def _lines(document: dict[str, Any], prefix: str) -> Iterator[str]:
    sections = {key: value for key, value in document.items() if key in _SECTIONS or key == "map"}
    yield from _settings({key: value for key, value in document.items() if key not in sections})
    for key, value in sections.items():
        if not isinstance(value, dict):
            for table in value:
                yield from ("", f"[[{prefix}{key}]]", *_settings(table))
            continue
        for name, table in value.items():
            heading = f"{prefix}{key}.{_key(name)}"
            yield from ("", f"[{heading}]")
            yield from _lines(table, f"{heading}.") if key == "sources" else _settings(table)


def _settings(table: dict[str, Any]) -> list[str]:
    return [f"{_key(key)} = {_value(value)}" for key, value in table.items()]


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _value(name)


def _value(value: Any) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(_settings(value)) + " }"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_value, value)) + "]"
    if not isinstance(value, str):
        return str(value).lower()
    if "\\" in value and "'" not in value and value.isprintable():
        return f"'{value}'"
    return '"' + "".join(map(_escaped, value)) + '"'


def _escaped(character: str) -> str:
    if character in _ESCAPES:
        return _ESCAPES[character]
    return character if character.isprintable() else f"\\U{ord(character):08x}"
