"""Proving that a dataset is whole, and that it equals its source."""

from convert.commands.verify.checking import check_dataset, verify, verify_with

__all__ = ["check_dataset", "verify", "verify_with"]
