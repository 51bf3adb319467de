"""Checks the arrays that a user passes to a program."""

from collections.abc import Sequence
from numbers import Number
from typing import Any

import numpy as np

from symtile.dtypes import ELEMENTS, Array, element_of
from symtile.errors import ArgumentError, ArgumentTypeError, UnsupportedError
from symtile.graph import operations as ops
from symtile.graph.inline import Value
from symtile.graph.reference.elements import convert, native
from symtile.text import counted

_GENERALITY = {"token": 0, "pred": 0, "unsigned": 1, "signed": 1, "float": 2, "complex": 3}


def bind(inputs: Sequence[Value], args: Sequence[Any]) -> dict[Value, Array]:
    """One array for each input. Tuples, lists and dicts of arrays are flattened as JAX does."""
    args = with_weights(inputs, args)
    if len(args) != len(inputs):
        wanted = [value for value in inputs if not isinstance(value.operation, ops.Weight)]
        expected = ", ".join(f"{value.name}: {value.type}" for value in wanted)
        raise ArgumentError(
            f"the program takes {counted(len(wanted), 'array')}, not {len(args)}",
            fix=f"pass ({expected:.400})",
        )
    return {value: _as_input(value, arg) for value, arg in zip(inputs, args, strict=True)}


def weights_of(inputs: Sequence[Value]) -> list[Value]:
    """The inputs that bring their own values."""
    return [value for value in inputs if isinstance(value.operation, ops.Weight)]


def with_weights(inputs: Sequence[Value], args: Sequence[Any]) -> list[Any]:
    """The flattened arguments, with the weights in their places if just those are missing."""
    args = flattened(args)
    if len(args) + len(weights_of(inputs)) != len(inputs):
        return args
    given = iter(args)
    operations = (value.operation for value in inputs)
    return [op.array() if isinstance(op, ops.Weight) else next(given) for op in operations]


def flattened(args: Sequence[Any]) -> list[Any]:
    """The arrays within tuples, lists and dicts of them. None stands for no array."""
    arrays = []
    for arg in args:
        if arg is None:
            continue
        if isinstance(arg, dict):
            arg = tuple(arg[key] for key in sorted(arg))
        arrays += flattened(arg) if isinstance(arg, tuple) or _holds_arrays(arg) else [arg]
    return arrays


def _holds_arrays(arg: Any) -> bool:
    """A list of numbers, or of such lists, is one array. Any other list holds several."""
    if not isinstance(arg, list):
        return False
    return any(_holds_arrays(x) or not isinstance(x, list | Number | np.generic) for x in arg)


def _as_input(value: Value, arg: Any) -> Array:
    expected = value.type
    subject = f"the parameter {value} is {expected}"
    if not isinstance(arg, np.ndarray | np.generic | Number | list):
        from symtile.arrays import as_array  # it knows torch's tensors, but loads the runtime

        arg = as_array(arg, f"the argument for {value}")
    try:
        x = np.asarray(arg)
        x = x.astype(x.dtype.newbyteorder("="), copy=False)
        kind = ELEMENTS[element_of(x.dtype)].kind
    except (ValueError, UnsupportedError) as error:
        raise ArgumentTypeError(f"{subject}, not {arg!r:.60}", cause=str(error)) from None
    if x.shape != expected.shape:
        raise ArgumentError(f"{subject}, but its argument has the shape {x.shape}")
    if _GENERALITY[kind] > _GENERALITY[expected.kind]:
        raise ArgumentTypeError(f"{subject}, not {x.dtype}", fix=f"pass {expected.dtype}")
    with np.errstate(all="ignore"):
        converted = convert(x, expected.element)
    op = value.operation
    if isinstance(op, ops.FixedParameter) and isinstance(arg, Number) and x != op.value:
        raise ArgumentError(
            f"the program was traced with {value.name}={op.value}, and holds only for that",
            fix="trace it again, or pass a tensor in place of the number",
        )
    may_wrap = converted is not x and expected.kind in ("signed", "unsigned")
    if may_wrap and np.any(native(converted) != native(x)):
        raise ArgumentError(f"{subject}, which cannot hold all of its argument's values")
    return converted
