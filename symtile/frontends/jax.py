"""Reads a JAX function, or one of its later stages, into a program by way of its HLO text."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from symtile.dtypes import element_of
from symtile.errors import ArgumentError, ParseError, UnsupportedError
from symtile.frontends.stablehlo import (
    FIX_THE_SIZES,
    import_from_jax,
    read_stablehlo,
    read_unseen,
    whole_text,
)
from symtile.graph import operations as ops
from symtile.graph.builder import GraphBuilder
from symtile.graph.types import ArrayType
from symtile.program.program import Module


def from_jax(f: Any, *args: Any, optimized: bool = False) -> Module:
    """The HLO of `f(*args)`, with source lines and with every constant written out.

    `args` are arrays, pytrees of them, or `jax.ShapeDtypeStruct`s. Each leaf is a parameter, used
    or not. With `optimized`, XLA compiles the function first, so the module has its fusions.
    `f` may also be a `Traced`, a `Lowered`, a `Compiled` or an `Exported`, which needs no `args`.
    """
    jax = import_from_jax("jax", "a JAX function")
    stages = jax.stages
    if not isinstance(f, stages.Traced | stages.Lowered | stages.Compiled | jax.export.Exported):
        f = _lowered(jax, f, args)
    elif args:
        raise ArgumentError(
            f"a {type(f).__name__} has its arguments' shapes already", fix="pass it alone"
        )
    if isinstance(f, jax.export.Exported):
        _require_fixed_sizes(jax, f.in_avals)
        if not optimized:
            module = read_stablehlo(f.mlir_module_serialized)
            return _with_every_argument(module, f.in_avals, f.module_kept_var_idx, is_exported=True)
        positional, named = jax.tree.unflatten(f.in_tree, f.in_avals)
        f = _lowered(jax, f.call, positional, **named)
    _require_fixed_sizes(jax, jax.tree.leaves(f.args_info))
    try:
        f = f.lower() if isinstance(f, stages.Traced) else f
        f = f.compile() if optimized and isinstance(f, stages.Lowered) else f
        if isinstance(f, stages.Compiled):
            text = whole_text(f.runtime_executable().hlo_modules()[0])
            shardings = f.in_tree.flatten_up_to(f.input_shardings)
            kept = [number for number, sharding in enumerate(shardings) if sharding is not None]
        else:
            text = f.as_text("hlo", debug_info=True)
            kept = f._lowering.compile_args["kept_var_idx"]  # there is no public way to ask
    except (RuntimeError, ValueError) as error:
        fix = "leave out optimized=True to read it as traced" if optimized else ""
        raise ArgumentError("XLA refuses the function", cause=str(error), fix=fix) from error
    return _with_every_argument(read_unseen(text), jax.tree.leaves(f.args_info), kept)


def read_exported(content: bytes) -> Module:
    """The module in what `Exported.serialize` gives."""
    jax = import_from_jax("jax", "a serialized Exported")
    try:
        exported = jax.export.deserialize(bytearray(content))
    except ImportError as error:
        raise UnsupportedError(
            "JAX cannot read a serialized Exported", cause=str(error), fix="pip install flatbuffers"
        ) from None
    except Exception as error:  # a damaged flatbuffer may fail in any way
        raise ParseError(
            "cannot read this serialized Exported",
            cause=f"{error!s:.300}",
            fix="is the file cut off, or from a newer JAX? Export the function again",
        ) from None
    return from_jax(exported)


def _lowered(jax: Any, f: Any, args: Sequence[Any], /, **named: Any) -> Any:
    leaves = jax.tree.leaves(args)
    _require_fixed_sizes(jax, (x for x in leaves if isinstance(x, jax.ShapeDtypeStruct)))
    try:
        return jax.jit(f, keep_unused=True).lower(*args, **named)
    except Exception as error:  # tracing runs the user's code, which may raise anything
        raise ArgumentError("JAX cannot trace the function", cause=str(error)) from error


def _require_fixed_sizes(jax: Any, arguments: Iterable[Any]) -> None:
    for x in arguments:
        if any(extent is None or jax.export.is_symbolic_dim(extent) for extent in x.shape):
            raise ArgumentError(
                f"from_jax needs fixed sizes, but an argument has the symbolic shape {x.shape}",
                fix=FIX_THE_SIZES,
            )


def _with_every_argument(
    module: Module, arguments: Sequence[Any], kept: Iterable[int], *, is_exported: bool = False
) -> Module:
    """The module with a parameter for each argument, though JAX has `kept` only some.

    An `Exported` may first take the number of its platform, and tokens. Those are given zeros.
    """
    entry, kept = module.computation, sorted(kept)
    leading = len(entry.parameters) - len(kept)
    if (len(kept) == len(arguments) and not leading) or (leading and not is_exported):
        return module
    builder = GraphBuilder(f"{entry.name}.caller")
    own = dict(zip(kept, entry.parameters[leading:], strict=True))
    declared = dict(zip(kept, entry.parameter_types[leading:], strict=True))
    parameters = [
        builder.parameter(declared[number], own[number].name)
        if number in own
        else builder.parameter(_type_of_unused(x), f"unused.{number}")
        for number, x in enumerate(arguments)
    ]
    zeros = [
        builder.add(ops.Constant(x.type, (np.zeros((), x.result.dtype),)))
        for x in entry.parameters[:leading]
    ]
    builder.add(ops.Call(entry), (*zeros, *(parameters[number] for number in kept)))
    caller = builder.finish()
    caller.result_type = entry.result_type
    return Module(module.name, [*module.computations.values(), caller], caller)


def _type_of_unused(x: Any) -> ArrayType:
    if isinstance(x.dtype, np.dtype):
        return ArrayType(element_of(x.dtype), tuple(x.shape))
    # A random key lowers to its words.
    jax = import_from_jax("jax", "a JAX function")
    return _type_of_unused(
        jax.eval_shape(jax.random.key_data, jax.ShapeDtypeStruct(x.shape, x.dtype))
    )
