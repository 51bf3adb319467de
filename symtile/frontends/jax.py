"""Reads a JAX function into a program, by way of its HLO text."""

import sys
from collections.abc import Callable
from typing import Any

from symtile.errors import ArgumentError, UnsupportedError
from symtile.frontends.hlo import read_hlo
from symtile.program.program import Module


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
