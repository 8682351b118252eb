"""Import of optional dependencies."""

import importlib
from typing import Any

from readers.errors import DatasetError


class MissingExtraError(DatasetError, ImportError):
    """An optional dependency is not installed."""


def missing(module: str, extra: str) -> MissingExtraError:
    remedy = f'Run pip install ".[{extra}]" in a clone of dsferry, or pip install "WHEEL[{extra}]" with its wheel.'
    return MissingExtraError(f"{module} is not installed. {remedy}")


def require(module: str, extra: str) -> Any:
    """Import `module`, or raise an error that names the command that installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise missing(module, extra) from error
