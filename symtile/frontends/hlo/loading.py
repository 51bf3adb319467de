"""The ways in: a file, or text."""

import os
import re

from symtile.errors import ArgumentError, ArgumentTypeError, LimitError, ParseError
from symtile.frontends.encoding import decoded
from symtile.frontends.hlo.reader import read_modules
from symtile.program.program import Module

MAX_TEXT_SIZE = 256 * 2**20

# After any comments, MLIR opens with an alias, a module or a function.
_MLIR = re.compile(
    r"""(?:\s|//.*+)*+(?:[#!][\w.$]+\s*=
        |(?:builtin\.)?module\s*(?:@|attributes\b|\{\s*+(?!%?[\w.]+\s*=|ROOT))
        |func\.func\s|"(?:builtin\.module|func\.func)")""",
    re.VERBOSE,
)
_NOT_IN_A_PATH = re.compile(r"[\0\n{=]|^\s*(HloModule\b|$)")
_PROTO = re.compile(r'[\x00-\x08\x0e-\x1a\ufffd]|\bentry_?computation_?name"?\s*:', re.IGNORECASE)
_HOW_TO_GET_TEXT = (
    'get HLO text with jax.jit(f).lower(*args).as_text("hlo") or .compile().as_text(), '
    "or with XLA_FLAGS='--xla_dump_to=DIR --xla_dump_hlo_as_text'; "
    "symtile.load also reads StableHLO and binary protos"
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
    return read_hlo(decoded(content_of(path_or_text, "load_hlo")))


def read_hlo(text: str) -> Module:
    """`load_hlo` for a string that is known to be text, and not a path."""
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
        if is_mlir(text):
            raise ParseError("this is StableHLO (MLIR), not HLO", fix=_HOW_TO_GET_TEXT) from None
        raise


def is_mlir(text: str) -> bool:
    return _MLIR.match(text) is not None


def is_text(given: str | os.PathLike[str]) -> bool:
    """Whether an argument is a program's text, and not a path."""
    if not isinstance(given, str) or not _NOT_IN_A_PATH.search(given):
        return False
    return not os.path.exists(given[:4096])


def content_of(given: object, function: str) -> str | bytes:
    """The text or the bytes that were given to `function`, or those of the file that was."""
    if not isinstance(given, str | bytes | bytearray | os.PathLike):
        raise ArgumentTypeError(
            f"{function} takes a path or a program's text, not {type(given).__name__}",
            fix="for a function, a model or one of their later stages, use from_jax or from_torch",
        )
    content: str | bytes
    if isinstance(given, bytes | bytearray):
        content = bytes(given)
    elif isinstance(given, str) and is_text(given):
        content = given
    else:
        content = _read_file(given)
    if len(content) > MAX_TEXT_SIZE:
        raise _too_large()
    return content


def _read_file(path: str | os.PathLike[str]) -> bytes:
    try:
        if os.path.getsize(path) <= MAX_TEXT_SIZE:
            with open(path, "rb") as file:
                return file.read(MAX_TEXT_SIZE + 1)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or str(error)
        raise ArgumentError(f"cannot read {os.fspath(path)!r:.200}", cause=cause) from None
    raise _too_large()


def _too_large() -> LimitError:
    return LimitError(
        f"a program's text may take {MAX_TEXT_SIZE >> 20} MiB",
        fix="dump it without large constants",
    )
