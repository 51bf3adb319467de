"""Reads a command's INPUT, and tells which kind it is."""

import os
import re
from argparse import Namespace
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from symtile.errors import ArgumentError, LimitError

if TYPE_CHECKING:
    import numpy as np

MAX_INPUT_CHARACTERS = 1 << 28

_STDIN = 0
_MAP = re.compile(r"[\s\ufeff]*(\(|KNOWN\s+EMPTY|(#[\w.]+\s*=\s*)?(affine_map|#xla[\w.]*)\s*<)")


class Input(NamedTuple):
    kind: Literal["map", "hlo", "einsum"]
    text: str
    name: str  # the file's name, or nothing for text on the command line


def read_input(options: Namespace) -> Input:
    given: str = options.input
    if options.shapes is not None:
        return Input("einsum", given, "")
    if given == "-" or os.path.exists(given):
        text = _read(given)
        return Input("map" if _MAP.match(text) else "hlo", text, "stdin" if given == "-" else given)
    if _MAP.match(given):
        return Input("map", given, "")
    if "=" in given:
        return Input("hlo", given, "")
    raise ArgumentError(
        f"{given!r:.200} is neither a file nor a map",
        fix="give a path, '-', a map like '(d0) -> (d0 * 2), domain: d0 in [0, 9]', "
        "or an einsum equation with --shapes",
    )


def element_dtype(options: Namespace) -> "np.dtype[Any]":
    """The type that `--dtype` names. A name means what it does in symtile's own output."""
    from symtile.dtypes import as_dtype

    return as_dtype(getattr(options, "dtype", None) or "f32", "--dtype", xla=True)


def _read(path: str) -> str:
    source = _STDIN if path == "-" else path
    try:
        with open(source, encoding="utf-8-sig", errors="replace", closefd=path != "-") as file:
            text = file.read(MAX_INPUT_CHARACTERS + 1)
    except OSError as error:
        name = "standard input" if path == "-" else path
        raise ArgumentError(f"cannot read {name}", cause=error.strerror or "") from None
    if len(text) > MAX_INPUT_CHARACTERS:
        raise LimitError(
            f"{path} has over {MAX_INPUT_CHARACTERS:,} characters", fix="cut out one module"
        )
    if not text.strip():
        raise ArgumentError(f"{path} is empty", fix="put a map or HLO text in it")
    return text
