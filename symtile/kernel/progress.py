"""The function that long work calls now and then, with how much of it is done and the total."""

from collections.abc import Callable
from typing import TypeAlias

from symtile.errors import ArgumentTypeError

Progress: TypeAlias = Callable[[int, int], None]

WHOLE = 10_000
"""The total of work that is made of unlike parts."""


def require_progress(progress: object) -> None:
    if not (progress is None or callable(progress)):
        raise ArgumentTypeError(f"progress must be a function, not {progress!r:.60}")


def part_of(progress: Progress | None, start: float, stop: float) -> Progress | None:
    """The function for a part of the work, which takes it from one share of the whole to another.

    >>> part_of(print, 0.5, 0.75)(1, 2)
    6250 10000
    """
    if progress is None:
        return None
    return lambda done, total: progress(int(WHOLE * (start + (stop - start) * done / total)), WHOLE)
