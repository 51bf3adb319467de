"""Operations that stand in for what the rules of a program do not cover directly."""

import math
from collections.abc import Sequence
from dataclasses import replace

from symtile.dtypes import ELEMENTS
from symtile.graph import operations as ops
from symtile.graph.graph import Computation, Instruction
from symtile.graph.shapes.signature import one_or_tuple, scalars
from symtile.graph.types import ArrayType, TupleType, Type
from symtile.indexing import physical_shape


def bitcast(instruction: Instruction) -> ops.Operation | None:
    """What a bitcast does if a layout has more than an order and tiles; otherwise None.

    It converts to the type that lies in memory, reinterprets that, and converts to the result.
    Where the memory is not known, or differs in size on the two sides, the operation is opaque.
    """
    if len(instruction.operands) != 1:
        return None  # the shape rule refuses it
    source, result = instruction.operands[0].type, instruction.type
    if isinstance(source, TupleType) or isinstance(result, TupleType):
        return ops.Unknown() if type(source) is type(result) else None
    if _is_plain(source) and _is_plain(result):
        return None
    only_moves = (source.element, source.stored_bits) == (result.element, result.stored_bits)
    before, after = (
        _in_memory(x, x.element if only_moves else _container(x)) for x in (source, result)
    )
    if before is None or after is None or _total_bits(before) != _total_bits(after):
        return ops.Unknown()

    steps = [_step(instruction, ops.Parameter(0), before._replace(element=source.element))]
    if before.element != source.element:
        steps.append(_step(instruction, ops.Elementwise("convert"), before, steps[-1]))
    steps.append(_step(instruction, ops.Bitcast(), after, steps[-1]))
    if after.element != result.element:
        steps.append(_step(instruction, ops.Elementwise("convert"), result, steps[-1]))
    return ops.Call(Computation(instruction.name, steps, steps[-1]))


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


def _total_bits(array: ArrayType) -> int:
    return math.prod(physical_shape(array.shape, array.layout)) * array.bits


def _step(
    whole: Instruction, operation: ops.Operation, result: Type, *operands: Instruction
) -> Instruction:
    """A part of `whole`, which messages name as they would name `whole`."""
    opcode = operation.function if isinstance(operation, ops.Elementwise) else whole.opcode
    return replace(whole, opcode=opcode, operation=operation, type=result, operands=operands)


def missing_function(name: str, operands: Sequence[Instruction], result: Type) -> Computation:
    """An opaque function of scalars, for a reduction or a map whose `to_apply` is not defined."""
    arguments = scalars([leaf for operand in operands for leaf in operand.type.leaves])
    parameters = tuple(
        Instruction(f"{name}.{number}", "parameter", ops.Parameter(number), scalar)
        for number, scalar in enumerate(arguments)
    )
    returned = one_or_tuple(scalars(result.leaves))
    root = Instruction(name, "call", ops.Unknown(f"%{name}"), returned, parameters)
    return Computation(name, (*parameters, root), root)
