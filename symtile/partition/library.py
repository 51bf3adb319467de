"""Finds the regions that need no kernel, as torch and JAX do their work in one call."""

from typing import NamedTuple

from symtile.graph import operations as ops
from symtile.graph.array_builder import identity
from symtile.graph.inline import Value
from symtile.graph.reducers import commutative_function
from symtile.graph.reference import evaluate
from symtile.indexing import WindowAxis
from symtile.partition.dataflow import Vertex
from symtile.partition.regions import Region

_ACCUMULATED = ("f16", "bf16", "f32", "f64", "s8", "s16", "s32", "s64")


class Accumulation(NamedTuple):
    """A running sum, product, maximum or minimum along an axis."""

    function: str
    axis: int
    reverse: bool


def library_kind(region: Region) -> str:
    """`"view"`, `"fill"`, `"accumulate"`, or else nothing."""
    if len(region.outputs) > 1:
        return ""
    (output,) = region.outputs
    if _is_fill(region):
        return "fill"
    if len(region.inputs) != 1:
        return ""
    if output.operands[:1] == tuple(region.inputs) and accumulation_of(output.value):
        return "accumulate" if output.operands[1] not in region.inputs else ""
    return "view" if all(map(_keeps_order, region.computed)) else ""


def accumulation_of(value: Value) -> Accumulation | None:
    """For a window that reaches from one end of an axis to each element, as a `cumsum`'s does."""
    op, array = value.operation, value.type
    if not isinstance(op, ops.ReduceWindow) or array.element not in _ACCUMULATED:
        return None
    function = commutative_function(op.body)
    axes = [n for n, window in enumerate(op.window) if window != WindowAxis(1)]
    if function not in ("add", "multiply", "maximum", "minimum") or len(axes) != 1:
        return None
    (axis,), (x, initial) = axes, value.operands
    if (x.type.element, x.type.shape) != (array.element, array.shape) or not initial.is_constant:
        return None
    length = array.shape[axis]
    forward, backward = WindowAxis(length, low=length - 1), WindowAxis(length, high=length - 1)
    is_neutral = evaluate([initial], {})[0] == identity(function, array.element)
    if not is_neutral or op.window[axis] not in (forward, backward):
        return None
    return Accumulation(function, axis, op.window[axis] == backward)


def _is_fill(region: Region) -> bool:
    """Whether its output repeats one constant, or has no elements."""
    (output,), spreads = region.outputs, ops.Constant | ops.Broadcast | ops.Reshape | ops.Copy
    if output.is_uniform and not region.inputs:
        return all(isinstance(x.value.operation, spreads) for x in region.vertices)
    return not output.value.type.size


def _keeps_order(vertex: Vertex) -> bool:
    value = vertex.value
    if len(vertex.operands) != 1:
        return False
    given = vertex.operands[0].value.type
    if (given.element, given.size) != (value.type.element, value.type.size):
        return False
    match value.operation:
        case ops.Transpose(axes):
            long = [axis for axis in axes if given.shape[axis] > 1]
        case ops.Broadcast(_, axes):
            long = [axis for axis in axes if value.type.shape[axis] > 1]
        case other:
            return isinstance(other, ops.Reshape | ops.Copy | ops.Convert)
    return long == sorted(long)
