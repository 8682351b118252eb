"""How work tells of its progress."""

import warnings


class Observer:
    """Hears of work as it runs. This one passes warnings on to Python's; the command line's prints."""

    def note(self, message: str) -> None:
        pass

    def warn(self, message: str) -> None:
        warnings.warn(message, stacklevel=2)

    def begin(self, phase: str, total: int, unit: str = "samples") -> None:
        pass

    def advance(self, amount: int) -> None:
        """May be called from any thread."""


class Recorder(Observer):
    """Passes all that it hears on to `observer`, and keeps the notes and warnings for a report."""

    def __init__(self, observer: Observer) -> None:
        self._observer = observer
        self.notes: list[str] = []
        self.warnings: list[str] = []

    def note(self, message: str) -> None:
        self.notes.append(message)
        self._observer.note(message)

    def warn(self, message: str) -> None:
        self.warnings.append(message)
        self._observer.warn(message)

    def begin(self, phase: str, total: int, unit: str = "samples") -> None:
        self._observer.begin(phase, total, unit)

    def advance(self, amount: int) -> None:
        self._observer.advance(amount)
