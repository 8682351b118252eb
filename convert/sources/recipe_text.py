"""A recipe as TOML: reading and validating it, and writing it."""

import codecs
import difflib
import re
import tomllib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec

from convert.options import parse_picks
from convert.sources.patterns import Pattern, expression
from convert.sources.recipe import FieldSpec, Raw, Recipe, Rule
from readers import limits
from readers.errors import DatasetError
from readers.text import format_size, listed, printable

_SECTIONS = {"samples": Rule, "join": Rule, "raw": Raw, "fields": FieldSpec, "sources": Recipe}
_NEEDS_TABLE = ("format", "at", "delimiter", "header", "skip", "on", "files")
_NEEDS_JOIN = ("on", "many", "missing", "extra")


def nearest(wanted: object, names: Iterable[str]) -> str:
    """The names that a misspelt one may have meant, best first."""
    return listed(difflib.get_close_matches(str(wanted)[:200], list(dict.fromkeys(names)), 4, 0))


def parse(text: str, where: str) -> Recipe:
    if len(text) > limits.RECIPE_BYTES:
        raise DatasetError(f"{where}: a recipe is limited to {format_size(limits.RECIPE_BYTES)}. Use placeholders.")
    try:
        document = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise DatasetError(f"{where}: is not valid TOML: {error}.") from None
    return validated(document, where)


def validated(document: dict[str, Any], where: str) -> Recipe:
    if document.get("version", 1) != 1:
        raise DatasetError(f"{where}: `version` is {document['version']!r}, and this dsferry reads 1. Upgrade dsferry.")
    try:
        _expect_known_keys(document, Recipe, "the recipe")
        recipe = msgspec.convert(document, Recipe)
        for part in (recipe, *recipe.sources.values()):
            _check(part)
    except (ValueError, LookupError, RecursionError, DatasetError) as error:
        raise DatasetError(f"{where}: {str(error).rstrip('.').replace('`$.', '`')}.") from None
    return recipe


def _expect_known_keys(table: Any, kind: Any, place: str) -> None:
    for key, value in table.items() if isinstance(table, dict) else ():
        if key not in kind.__struct_encode_fields__:
            raise ValueError(
                f"{place} has the unknown key {key!r}. The nearest are {nearest(key, kind.__struct_encode_fields__)}"
            )
        if kind is Recipe and key in _SECTIONS and isinstance(value, list | dict):
            if isinstance(value, dict) and key not in ("fields", "sources"):
                raise ValueError(f"write [[{key}]], with two brackets")
            for name, inner in enumerate(value, 1) if isinstance(value, list) else value.items():
                _expect_known_keys(
                    inner, _SECTIONS[key], f"[[{key}]] {name}" if isinstance(value, list) else f"[{key}.{name}]"
                )


def _check(recipe: Recipe) -> None:
    if len(recipe.samples + recipe.join) + len(recipe.ignore + recipe.attributes + recipe.raw) > limits.RECIPE_RULES:
        raise ValueError(f"it has over {limits.RECIPE_RULES:,} rules. Use placeholders")
    patterns = [("`ignore`", text) for text in recipe.ignore] + [("`attributes`", text) for text in recipe.attributes]
    patterns += [("[[raw]] `match`", raw.match) for raw in recipe.raw]
    patterns += [(f"[fields.{n}] `classes`", f.classes) for n, f in recipe.fields.items() if isinstance(f.classes, str)]
    for place, text in patterns:
        Pattern(text, place)
    for name, spec in recipe.fields.items():
        if spec.regex and not expression(spec.regex, f"[fields.{name}] `regex`").groups:
            raise ValueError(f"[fields.{name}] `regex` needs a group around the value")
    for place, rule in recipe.rules():
        if problem := next(_problems(rule, Pattern.of(rule, place), place.startswith("[[join")), None):
            raise ValueError(f"{place} {problem}")
    codecs.lookup(recipe.encoding or "utf-8")
    parse_picks(recipe.pick)


def _problems(rule: Rule, pattern: Pattern, is_join: bool) -> Iterator[str]:
    given = msgspec.to_builtins(rule)
    if len(given.keys() & {"match", "regex", "table"}) != 1:
        yield "needs exactly one of `match`, `regex` and `table`"
    for key in given:
        if key in _NEEDS_TABLE and not rule.table:
            yield f"has `{key}`, which needs `table`"
        if key in _NEEDS_JOIN and not is_join:
            yield f"has `{key}`, which belongs in a [[join]]"
        if key in ("field", "kind", "axis") and rule.table:
            yield f"has `{key}`, but a table's fields are given by `columns`, and their kinds under [fields.NAME]"
    if rule.field and "field" in pattern.names:
        yield "has both `field` and a {field} placeholder"
    if is_join and rule.key and not rule.table:
        yield "has `key`, but files are joined on the placeholders that both patterns have"
    if unknown := [name for name in rule.files if name not in rule.named]:
        yield f"has {listed(unknown)} in `files`, but not in `columns`"


def dump(recipe: Recipe, comments: Sequence[str] = ()) -> str:
    lines = [f"# {printable(comment)}" for comment in comments]
    return "\n".join([*lines, "version = 1", *_lines(msgspec.to_builtins(recipe), "")]) + "\n"


def _lines(document: dict[str, Any], prefix: str) -> Iterator[str]:
    tables = {key: value for key, value in document.items() if key in _SECTIONS or key == "map"}
    yield from (f"{key} = {_value(value)}" for key, value in document.items() if key not in tables)
    for key, value in tables.items():
        for name, table in value.items() if isinstance(value, dict) else ((None, table) for table in value):
            yield ""
            yield f"[[{prefix}{key}]]" if name is None else f"[{prefix}{key}.{_key(name)}]"
            if key == "sources":
                yield from _lines(table, f"{key}.{_key(str(name))}.")
            else:
                yield from (f"{_key(setting)} = {_value(item)}" for setting, item in table.items())


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _value(name)


def _value(value: Any) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{_key(key)} = {_value(item)}" for key, item in value.items()) + " }"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_value, value)) + "]"
    if not isinstance(value, str):
        return str(value).lower()
    if "\\" in value and "'" not in value and value.isprintable():
        return f"'{value}'"
    escapes = {'"': '\\"', "\\": "\\\\", "\t": "\\t"}
    return '"' + "".join(escapes.get(c) or (c if c.isprintable() else f"\\U{ord(c):08x}") for c in value) + '"'
