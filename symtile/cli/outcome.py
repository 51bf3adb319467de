"""What a command hands back, and the parts of it that all kinds of input share."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum
from typing import Any


class Exit(IntEnum):
    DONE = 0
    INVALID = 1  # or a mismatch
    BAD_INPUT = 2
    UNKNOWN = 3
    INTERNAL_ERROR = 70  # as in sysexits.h
    INTERRUPTED = 130  # as shells report SIGINT
    PIPE_CLOSED = 141  # as shells report SIGPIPE


@dataclass(frozen=True)
class Outcome:
    """A command's result: `text` for people, and `data` for `--json`."""

    text: str
    data: dict[str, Any]
    status: Exit = Exit.DONE
