"""Finds the regions that need no kernel, as torch and JAX do their work in one call."""

from symtile.analysis.scans import scan_of
from symtile.graph import operations as ops
from symtile.graph.array_builder import identity
from symtile.graph.reference import evaluate
from symtile.partition.dataflow import Vertex
from symtile.partition.regions import Region

_ACCUMULATED = ("f16", "bf16", "f32", "f64", "s8", "s16", "s32", "s64")
_FEW_PIECES = 8
"""A kernel computes every piece of a concatenation at each element, so it suits only a few."""


def library_kind(region: Region) -> str:
    """`"view"`, `"fill"`, `"update"`, `"accumulate"`, `"concatenate"`, or else nothing."""
    if len(region.outputs) > 1:
        return ""
    (output,), inputs = region.outputs, set(region.inputs)
    if _is_fill(region):
        return "fill"
    if output.form.is_in_place and inputs.issuperset(output.operands[:2]):
        starts = output.operands[2:]
        return "update" if all(x in inputs or _is_number(x) for x in starts) else ""
    if isinstance(output.value.operation, ops.Concatenate) and len(inputs) > _FEW_PIECES:
        return "concatenate" if inputs.issuperset(output.operands) else ""
    if len(inputs) != 1:
        return ""
    if output.operands[0] in inputs and _is_plain_scan(output) and output.operands[1] not in inputs:
        return "accumulate"
    return "view" if all(map(_keeps_order, region.computed)) else ""


def _is_number(vertex: Vertex) -> bool:
    return vertex.is_free and vertex.value.is_constant


def _is_plain_scan(vertex: Vertex) -> bool:
    """Whether it is a running sum or the like, which starts from the identity."""
    value, element = vertex.value, vertex.value.type.element
    if element not in _ACCUMULATED or not (scan := scan_of(value)):
        return False
    initial = value.operands[1]
    return initial.is_constant and evaluate([initial], {})[0] == identity(scan.function, element)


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
