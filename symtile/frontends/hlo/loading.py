"""`load_hlo`, and what to tell a user whose text is in another form."""

import os
import re

from symtile.errors import ParseError
from symtile.frontends.content import content_of, decoded, require_within_limit
from symtile.frontends.hlo.reader import read_modules
from symtile.program.program import Module

# After any comments, MLIR opens with an alias, a module or a function.
_MLIR = re.compile(
    r"""(?:\s|//.*+)*+(?:[#!][\w.$]+\s*=
        |(?:builtin\.)?module\s*(?:@|attributes\b|\{\s*+(?!%?[\w.]+\s*=|ROOT))
        |func\.func\s|"(?:builtin\.module|func\.func)")""",
    re.VERBOSE,
)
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
    require_within_limit(len(text))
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
