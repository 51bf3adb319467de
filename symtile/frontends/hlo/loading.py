"""The ways in: a file, or text."""

import os
import re

from symtile.errors import ArgumentError, ArgumentTypeError, LimitError, ParseError
from symtile.frontends.hlo.reader import read_modules
from symtile.program.program import Module

MAX_TEXT_SIZE = 256 * 2**20

_MLIR = re.compile(r'\A\s*(?:#loc|module\b|func\.func\b|"builtin\.module")|\b(?:stable|m)hlo\.\w')
_PROTO = re.compile(r'[\x00-\x08\x0e-\x1a\ufffd]|\bentry_?computation_?name"?\s*:', re.IGNORECASE)
_HOW_TO_GET_TEXT = (
    'get HLO text with jax.jit(f).lower(*args).as_text("hlo") or .compile().as_text(), '
    "or with XLA_FLAGS='--xla_dump_to=DIR --xla_dump_hlo_as_text'"
)


def load_hlo(path_or_text: str | os.PathLike[str]) -> Module:
    """Reads an HLO module from a file or from text. Raises `ParseError`, with a line.

    If the text has several modules, pick one by name: `load_hlo(path)["jit_f"]`.

    >>> module = load_hlo('''
    ...     ENTRY main {
    ...       x = f32[6,8] parameter(0)
    ...       ROOT flat = f32[48] reshape(x)
    ...     }''')
    >>> print(module.entry.operand_maps()[0][0])
    (d0) -> (d0 floordiv 8, d0 mod 8), domain: d0 in [0, 47]
    """
    return read_hlo(_text_of(path_or_text))


def read_hlo(text: str) -> Module:
    """`load_hlo` for a string that is known to be text, and not a path."""
    text = text.removeprefix("\ufeff")
    if len(text) > MAX_TEXT_SIZE:
        raise _too_large()
    try:
        return read_modules(text)
    except ParseError:
        opening = text[:4096]
        if opening.lstrip().startswith("HloModule"):
            raise
        if _PROTO.search(opening):
            problem = "this is a serialized proto or other binary data, not HLO text in UTF-8"
            raise ParseError(problem, fix=_HOW_TO_GET_TEXT) from None
        if _MLIR.search(opening):
            raise ParseError("this is StableHLO (MLIR), not HLO", fix=_HOW_TO_GET_TEXT) from None
        raise


def _text_of(given: object) -> str:
    if isinstance(given, bytes):
        return given.decode(errors="replace")
    if not isinstance(given, str | os.PathLike):
        raise ArgumentTypeError(
            f"load_hlo takes a path or HLO text, not {type(given).__name__}", fix=_HOW_TO_GET_TEXT
        )
    looks_like_text = isinstance(given, str) and re.search(r"[\0\n{=]|^\s*(HloModule\b|$)", given)
    if isinstance(given, str) and looks_like_text and not os.path.isfile(given[:4096]):
        return given
    try:
        if os.path.getsize(given) <= MAX_TEXT_SIZE:
            with open(given, encoding="utf-8", errors="replace") as file:
                return file.read(MAX_TEXT_SIZE + 1)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or str(error)
        raise ArgumentError(f"cannot read {os.fspath(given)!r:.200}", cause=cause) from None
    raise _too_large()


def _too_large() -> LimitError:
    return LimitError(
        f"HLO text may take {MAX_TEXT_SIZE >> 20} MiB", fix="dump it without large constants"
    )
