"""Reads the JSON that XLA's backends attach to an instruction."""

import json
from typing import Any

from symtile.arguments import Shape
from symtile.graph.graph import Instruction

_MAX_DIGITS = 18


def backend_config(instruction: Instruction, *path: str) -> Any:
    """The entry under the keys of `path` in the instruction's `backend_config`, or None."""
    try:
        entry = json.loads(dict(instruction.attributes).get("backend_config", "null"))
        if isinstance(entry, str):  # older versions of XLA print the JSON as a quoted string
            entry = json.loads(entry)
    except (ValueError, RecursionError):  # a custom call's configuration can be any text
        return None
    for key in path:
        entry = entry.get(key) if isinstance(entry, dict) else None
    return entry


def as_count(entry: object) -> int | None:
    """An entry that is a whole number, which XLA may have written as a string; or else None."""
    text = str(entry)
    return int(text) if text.isdecimal() and len(text) <= _MAX_DIGITS else None


def as_counts(entry: object) -> Shape | None:
    """An entry that is a list of whole numbers; or else None."""
    if not isinstance(entry, list):
        return None
    counts = [count for count in map(as_count, entry) if count is not None]
    return tuple(counts) if len(counts) == len(entry) else None
