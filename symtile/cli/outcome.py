"""What a command gives back: text for people, data for `--json`, and an exit status."""

from enum import IntEnum
from typing import Any, NamedTuple

from symtile.errors import MismatchError, SymtileError, TilingError, UndecidedError


class Exit(IntEnum):
    DONE = 0
    INVALID = 1  # or a mismatch
    BAD_INPUT = 2
    UNKNOWN = 3
    INTERNAL_ERROR = 70  # as in sysexits.h
    INTERRUPTED = 130  # as shells report SIGINT
    PIPE_CLOSED = 141  # as shells report SIGPIPE


_EXIT_OF_ERROR = {
    TilingError: Exit.INVALID,
    MismatchError: Exit.INVALID,
    UndecidedError: Exit.UNKNOWN,
}


class Outcome(NamedTuple):
    """A command's result, or a part of it: `text` for people, and `data` for `--json`."""

    text: str
    data: dict[str, Any]
    status: Exit = Exit.DONE


def stacked(*parts: Outcome) -> Outcome:
    """The parts' texts one under another, and all their keys, with the status of the first."""
    text = "\n".join(part.text for part in parts if part.text)
    data = {key: value for part in parts for key, value in part.data.items()}
    return Outcome(text, data, parts[0].status)


def show_error(error: SymtileError) -> Outcome:
    data = {
        "type": type(error).__name__,
        "message": error.message,
        "cause": error.cause,
        "fix": error.fix,
    }
    status = _EXIT_OF_ERROR.get(type(error), Exit.BAD_INPUT)
    return Outcome(f"symtile: {error}", {"error": data}, status)
