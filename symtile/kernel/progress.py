"""The function that long work calls now and then, with how much of it is done and the total."""

from collections.abc import Callable
from typing import TypeAlias

from symtile.errors import ArgumentTypeError

Progress: TypeAlias = Callable[[int, int], None]


def require_progress(progress: object) -> None:
    if not (progress is None or callable(progress)):
        raise ArgumentTypeError(f"progress must be a function, not {progress!r:.60}")
