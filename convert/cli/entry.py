"""Running a command, and turning whatever it raises into a message and an exit code."""

import gc
import os
import sys
import traceback
from collections.abc import Sequence

import click

from convert.cli.commands import dsferry

DONE, DIFFERENT, FAILED, INTERRUPTED = 0, 1, 2, 130


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    # No command multiplies matrices, and starting a thread for each core slows numpy's import.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Listings and tables make millions of objects that all stay, and the collector would keep going over them.
    gc.set_threshold(100_000)
    try:
        return int(dsferry.main(arguments, "dsferry", standalone_mode=False) or DONE)
    except click.ClickException as error:
        error.show()
        return FAILED
    except SystemExit as error:
        # click leaves with 1 when the output is closed, as by `head`. Here that code would mean damage.
        return FAILED if error.code else DONE
    except (click.Abort, KeyboardInterrupt):
        click.echo("Interrupted. Run the same command again; finished work is kept.", err=True)
        return INTERRUPTED
    except Exception as error:
        from convert.cli import reports

        if "--debug" in arguments:
            traceback.print_exc()
        reports.error(error)
        return DIFFERENT if getattr(error, "report", None) is not None else FAILED
