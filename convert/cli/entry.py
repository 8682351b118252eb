"""Running a command, and turning whatever it raises into a message and an exit code."""

import gc
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

DONE, DIFFERENT, FAILED, INTERRUPTED = 0, 1, 2, 130


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    # No command multiplies matrices, and starting a thread for each core slows numpy's import.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Listings and tables make millions of objects that all stay, and the collector would keep going over them.
    gc.set_threshold(100_000)
    try:
        with _noting_ctrl_c() as was_pressed:
            return _run(arguments, was_pressed)
    except KeyboardInterrupt:
        print("Interrupted. Run the same command again; finished work is kept.", file=sys.stderr)
        return INTERRUPTED


@contextmanager
def _noting_ctrl_c() -> Iterator[Callable[[], bool]]:
    """A library that is being imported may turn KeyboardInterrupt into another error, and a finalizer drops it."""
    presses: list[int] = []
    usual_hook, usual_handler = sys.unraisablehook, signal.getsignal(signal.SIGINT)

    def note(number: int, _: object) -> None:
        presses.append(number)
        raise KeyboardInterrupt

    def press_again(dropped: "sys.UnraisableHookArgs") -> None:
        if dropped.exc_type is KeyboardInterrupt:
            threading.Timer(0.01, signal.raise_signal, [signal.SIGINT]).start()  # at once, it would be dropped too
        else:
            usual_hook(dropped)

    is_ours = usual_handler is signal.default_int_handler and threading.current_thread() is threading.main_thread()
    try:
        if is_ours:
            signal.signal(signal.SIGINT, note)
            sys.unraisablehook = press_again
        yield lambda: bool(presses)
    finally:
        if is_ours:
            signal.signal(signal.SIGINT, usual_handler)
            sys.unraisablehook = usual_hook


def _run(arguments: list[str], was_pressed: Callable[[], bool]) -> int:
    import click  # only now, so that Ctrl-C during the imports is caught

    try:
        from convert.cli.commands import dsferry

        return int(dsferry.main(arguments, "dsferry", standalone_mode=False) or DONE)
    except click.ClickException as error:
        error.show()
        return FAILED
    except SystemExit as error:
        # click leaves with 1 when the output is closed, as by `head`. Here that code would mean damage.
        return FAILED if error.code else DONE
    except Exception as error:
        if isinstance(error, click.Abort) or was_pressed():
            raise KeyboardInterrupt from None
        import traceback

        from convert.cli import reports

        if "--debug" in arguments:
            traceback.print_exc()
        reports.error(error)
        return DIFFERENT if getattr(error, "report", None) is not None else FAILED
