"""Lowers a program that only moves data to one plan."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from symtile.analysis.nodes import Node
from symtile.arguments import Ints
from symtile.dtypes import Array
from symtile.errors import UnsupportedError
from symtile.graph import operations as ops
from symtile.graph.inline import Value
from symtile.graph.reference import evaluate
from symtile.graph.reference.elements import convert

if TYPE_CHECKING:
    from symtile.plan import Plan


def fused_plan(
    output: Value, nodes: Sequence[Node], sizes: Ints | None, threads: int | None
) -> "Plan":
    """Follows the moved elements back to their input. Any others must be one constant."""

    def refusal(cause: str) -> UnsupportedError:
        return UnsupportedError(f"{output} does not lower to one plan", cause=cause)

    element = output.type.element
    sources: list[Node] = []
    fills: dict[bytes, Array] = {}
    moved = set(nodes[:1])
    for node in filter(moved.__contains__, nodes):
        value, operation = node.value, node.value.operation
        if value.type.element != element:
            raise refusal(f"{value.instruction.label} has another element type")
        if isinstance(operation, ops.Parameter):
            sources.append(node)
        elif isinstance(operation, ops.Pad) and not value.operands[1].is_constant:
            raise refusal(f"the padding value of {value.instruction.label} is not a constant")
        elif value.is_constant and not value.type.rank:
            fill = convert(evaluate([value], {})[0], element)
            fills[fill.tobytes()] = fill
        elif isinstance(operation, ops.DynamicSlice | ops.Gather):
            moved.update(filter(None, node.operands[:1]))
        elif isinstance(operation, ops.DynamicUpdateSlice):
            raise refusal(f"{value.instruction.label} writes one array over another")
        elif isinstance(operation, ops.Movement):
            moved.update(filter(None, node.operands))
        else:
            raise refusal(f"{value.instruction.label} does more than move elements of an input")
    if len(sources) != 1:
        raise refusal(f"it takes its elements through {len(sources)} maps, not one")
    if len(fills) > 1:
        raise refusal("it is padded with several different values")
    (source,) = sources
    if any(offset.varies for offset in source.access.sources):
        raise refusal("its runtime offsets vary from element to element")
    from symtile.plan import lower  # only now, as it loads the runtime

    shape, dtype = source.value.type.shape, output.type.dtype
    out_shape, padding = output.type.shape, next((x[()] for x in fills.values()), 0)
    return lower(
        source.map, shape, dtype, sizes=sizes, out_shape=out_shape, fill=padding, threads=threads
    )
