"""The `dsferry` command: arguments, printing and exit codes. Commands import what they need, so help is quick."""

from convert.cli.entry import main

__all__ = ["main"]
