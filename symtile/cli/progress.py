"""Shows how far long work has got."""

from __future__ import annotations

import sys
import time
from contextlib import suppress

_SECONDS_BETWEEN_REPORTS = 1.0
_MOST_SECONDS_BETWEEN_LINES = 15.0


class ProgressLine:
    """Tells stderr how far a long run is: on one line of a terminal, or else line by line.

    Lines of their own come ever more seldom, so that a log stays short.
    """

    def __init__(self, subject: str, *, counts: bool = True) -> None:
        """`subject` is what it `counts`, or else the work whose share it shows."""
        self._subject, self._counts = subject, counts

    def __enter__(self) -> ProgressLine:
        self._latest, self._wait = time.monotonic(), _SECONDS_BETWEEN_REPORTS
        self._needs_newline = False
        return self

    def __call__(self, done: int, total: int) -> None:
        if sys.stderr and time.monotonic() - self._latest >= self._wait:
            self._latest, self._needs_newline = time.monotonic(), sys.stderr.isatty()
            if not self._needs_newline:
                self._wait = min(2 * self._wait, _MOST_SECONDS_BETWEEN_LINES)
            counts = f"{done:,} of {total:,} " if self._counts else ""
            line = f"{counts}{self._subject} ({done / total:.0%})"
            with suppress(OSError):  # the result may still have somewhere to go
                print(line, end="\r" if self._needs_newline else "\n", file=sys.stderr, flush=True)

    def __exit__(self, *error: object) -> None:
        if self._needs_newline:
            print(file=sys.stderr)
