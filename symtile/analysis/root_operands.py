"""The maps from a computation's root to its own operands."""

from symtile.analysis.local_maps import local_maps_of
from symtile.analysis.nodes import Access, RuntimeSource
from symtile.analysis.propagate import Propagation
from symtile.graph import operations as ops
from symtile.graph.graph import Computation
from symtile.graph.inline import Value, flatten_root


def operand_accesses(computation: Computation, output: int) -> list[list[Access]]:
    """For each operand, the ways in which array number `output` of the result reads it."""
    operands, outputs = flatten_root(computation)
    value = outputs[output]
    found: dict[Value, list[Access]] = {leaf: [] for operand in operands for leaf in operand}
    if value in found or isinstance(computation.root.operation, ops.Call | ops.BatchNorm):
        for node in Propagation(
            [(value, range(value.type.rank))], value.type.shape, {}, ends=found
        ).nodes:
            found.get(node.value, []).append(node.access)
    else:
        for operand, access in zip(value.operands, _own_accesses(value), strict=True):
            found[operand].append(access)
    return [[access for leaf in operand for access in found[leaf]] for operand in operands]


def _own_accesses(value: Value) -> list[Access]:
    """One operation's maps, with all the variables that its rule gives them."""
    step, shape = local_maps_of(value, {}), value.type.shape
    sources = tuple(
        RuntimeSource(value.operands[start.operand], Access(start.map, (), shape, value))
        for start in step.starts
    )
    return [Access(m, sources if m.runtime else (), shape, value) for m in step.maps]
