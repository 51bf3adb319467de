"""The ways in: a file, text, or a JAX function."""

import os
import re
import sys
from collections.abc import Callable
from typing import Any

from symtile.errors import (
    ArgumentError,
    ArgumentTypeError,
    LimitError,
    ParseError,
    UnsupportedError,
)
from symtile.frontends.hlo.reader import read_modules
from symtile.graph.graph import collector_paused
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
        with collector_paused():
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


def from_jax(f: Callable[..., Any], *args: Any, optimized: bool = False) -> Module:
    """The HLO of `f(*args)`, with source lines and with every constant written out.

    `args` are arrays, pytrees of them, or `jax.ShapeDtypeStruct`s. Each leaf is a parameter, used
    or not. With `optimized`, XLA compiles the function first, so the module has its fusions.
    """
    try:
        import jax
    except ImportError:
        raise UnsupportedError(
            "from_jax needs JAX", fix="pip install jax, or read a dump with load_hlo"
        ) from None
    for leaf in jax.tree.leaves(args):
        shape = leaf.shape if isinstance(leaf, jax.ShapeDtypeStruct) else ()
        if any(extent is None or jax.export.is_symbolic_dim(extent) for extent in shape):
            raise ArgumentError(
                f"from_jax needs fixed sizes, but an argument has the shape {shape}",
                fix="give each axis a number, as in jax.ShapeDtypeStruct((8, 128), dtype)",
            )
    try:
        lowered = jax.jit(f, keep_unused=True).lower(*args)
    except Exception as error:  # tracing runs the user's code, which may raise anything
        raise ArgumentError("JAX cannot trace the function", cause=str(error)) from error
    try:
        text = _compiled_text(lowered) if optimized else lowered.as_text("hlo", debug_info=True)
    except (RuntimeError, ValueError) as error:
        fix = "leave out optimized=True to read it as traced" if optimized else ""
        raise ArgumentError("XLA refuses the function", cause=str(error), fix=fix) from error
    return read_hlo(text)


def _compiled_text(lowered: Any) -> str:
    # The compiled function's as_text elides constants. The options' home varies with the version.
    module = lowered.compile().runtime_executable().hlo_modules()[0]
    options = sys.modules[type(module).__module__].HloPrintOptions()
    options.print_large_constants = True
    return str(module.to_string(options))
