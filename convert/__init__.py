"""Make datasets that read fast, and prove that they equal their source.

import convert
convert.convert("cifar-10-batches-py", "data/cifar10", to="memmap")
convert.verify("data/cifar10", source="cifar-10-batches-py").ok
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from convert.commands.diff import diff
    from convert.commands.update import update
    from convert.commands.verify import verify
    from convert.pipeline import convert
    from convert.reports import (
        Change,
        Changes,
        ConvertReport,
        Problem,
        Skipped,
        SplitSummary,
        UpdateReport,
        VerificationError,
        VerifyReport,
    )

__all__ = [
    "Change",
    "Changes",
    "ConvertReport",
    "Problem",
    "Skipped",
    "SplitSummary",
    "UpdateReport",
    "VerificationError",
    "VerifyReport",
    "convert",
    "diff",
    "update",
    "verify",
]
__version__ = "1.1.0"

# Imported on first use, so that `dsferry --help` does not wait for numpy.
_MODULES = {"convert": "pipeline", "diff": "commands.diff", "update": "commands.update", "verify": "commands.verify"}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'convert' has no attribute {name!r}")
    return getattr(importlib.import_module(f"convert.{_MODULES.get(name, 'reports')}"), name)
