"""Flags that several commands share. `convert.declarations` says what they are, and `convert.options` checks them."""

from collections.abc import Callable
from typing import Any

from click import option

from convert.declarations import DECLARATIONS, Declaration

Decorator = Callable[[Any], Any]


def _option(item: Declaration) -> Decorator:
    if item.types == (bool,):
        return option(
            item.spelling,
            item.name,
            is_flag=True,
            flag_value=not item.default,
            default=item.default,
            help=item.flag.help,
        )
    return option(
        item.spelling,
        item.name,
        type=int if item.types == (int,) else str,
        multiple=tuple in item.types,
        metavar=item.flag.metavar or "|".join(item.flag.allowed()),
        help=item.flag.help,
    )


def _group(name: str) -> Decorator:
    def apply(command: Any) -> Any:
        for item in reversed(DECLARATIONS.values()):
            if item.flag.group == name:
                command = _option(item)(command)
        return command

    return apply


debug = option("--debug", is_flag=True, expose_value=False, help="Show a traceback on error.")
as_json = option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
scratch, workers, on_error = (_option(DECLARATIONS[name]) for name in ("scratch", "workers", "on_error"))
stored_map = option("--map", metavar="MODULE:FUNCTION", help="The function that DST was converted with.")
moved_labels = option("--labels", multiple=True, metavar="FILE", help="Where the label table is now, if it has moved.")
output, recipe, source, run = map(_group, ("output", "recipe", "source", "run"))
