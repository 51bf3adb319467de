"""Operations that stand in for what the rules of a program do not cover directly."""

from collections.abc import Sequence

from symtile.dtypes import ELEMENTS
from symtile.graph import operations as ops
from symtile.graph.builder import GraphBuilder
from symtile.graph.graph import Computation, Instruction, Source
from symtile.graph.types import ArrayType, TupleType, Type, one_or_tuple, scalars


def bitcast(
    operand: Type, result: Type, name: str, line: int, source: Source | None
) -> ops.Operation | None:
    """What a bitcast does if a layout has more than an order and tiles; otherwise None.

    It converts to the type that lies in memory, reinterprets that, and converts to the result.
    Where the memory is not known, or differs in size on the two sides, the operation is opaque.
    """
    if isinstance(operand, TupleType) or isinstance(result, TupleType):
        return ops.Unknown(result) if type(operand) is type(result) else None
    if _is_plain(operand) and _is_plain(result):
        return None
    only_moves = (operand.element, operand.stored_bits) == (result.element, result.stored_bits)
    before, after = (
        _in_memory(x, x.element if only_moves else _container(x)) for x in (operand, result)
    )
    if before is None or after is None or before.buffer_bits != after.buffer_bits:
        return ops.Unknown(result)

    builder = GraphBuilder(name)
    x = builder.parameter(before._replace(element=operand.element), name)
    if before.element != operand.element:
        x = builder.add(ops.Convert(before.element), (x,), before, name, line=line, source=source)
    x = builder.add(ops.Bitcast(after), (x,), after, name, line=line, source=source)
    if after.element != result.element:
        builder.add(ops.Convert(result.element), (x,), result, name, line=line, source=source)
    return ops.Call(builder.finish())


def _is_plain(array: ArrayType) -> bool:
    layout = array.layout
    if layout is None:
        return True
    is_own_width = layout.element_bits is None or layout.element_bits == array.bits
    return is_own_width and layout.tail_alignment == 1 and not layout.unsupported


def _container(array: ArrayType) -> str:
    """The element type that lies in memory. XLA does not say how it resizes a sign or a float."""
    if array.stored_bits == array.bits:
        return array.element
    return f"u{array.stored_bits}" if array.kind in ("pred", "unsigned") else ""


def _in_memory(array: ArrayType, element: str) -> ArrayType | None:
    """`array` with another element type, and with any padding at its end written as a tile."""
    layout = array.physical_layout
    if element not in ELEMENTS or layout.unsupported:
        return None
    return ArrayType(element, array.shape, layout.with_tail_as_tile())


def missing_function(name: str, operands: Sequence[Instruction], result: Type) -> Computation:
    """An opaque function of scalars, for a reduction or a map whose `to_apply` is not defined."""
    arguments = scalars([leaf for operand in operands for leaf in operand.type.leaves])
    builder = GraphBuilder(name)
    parameters = tuple(builder.parameter(x, f"{name}.{n}") for n, x in enumerate(arguments))
    call = ops.Unknown(one_or_tuple(scalars(result.leaves)), f"%{name}")
    builder.add(call, parameters, name=name, opcode="call")
    return builder.finish()
