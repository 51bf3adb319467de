"""Turns a data-movement plan into a program on unsigned words, so that every bit survives."""

import math
from typing import NamedTuple

import numpy as np

from symtile.affine import IndexingMap, Var, as_expr, dims_of
from symtile.arguments import Shape
from symtile.errors import UnsupportedError
from symtile.graph import operations as ops
from symtile.graph.builder import GraphBuilder
from symtile.graph.graph import Instruction
from symtile.graph.types import ArrayType
from symtile.indexing import Padding
from symtile.plan import Plan
from symtile.plan.lowering import over_result
from symtile.plan.storage import Bits, Storage, Strided
from symtile.program.program import Program
from symtile.runtime import Cast

_INT32 = np.iinfo(np.int32)


class _Parts(NamedTuple):
    """An element moves as `number` unsigned integers of `bits`. Several make a last axis."""

    bits: int
    number: int

    @property
    def element(self) -> str:
        return f"u{self.bits}"

    @property
    def axis(self) -> Shape:
        return (self.number,) if self.number > 1 else ()


def plan_program(plan: Plan, widest: int) -> Program:
    """The plan as a program of its input's buffer, and then of a scalar for each runtime value.

    The buffers have the plan's bytes in row-major order, as words of at most `widest` bits.
    """
    _require_movable(plan, widest)
    have, want = (
        _parts(storage, plan, widest) for storage in (plan.input_storage, plan.output_storage)
    )
    builder = GraphBuilder("plan")
    x = _elements_of(builder, plan.input_storage, have)
    runtime = [
        builder.parameter(ArrayType(_index_element(r), ()), plan.map.variable_names[r])
        for r in plan.map.runtime
    ]
    if _is_ef57(plan):
        x = _ef57_halves(builder, x)
    elif isinstance(cast := plan.conversion, Cast):
        for operation in (
            ops.BitcastConvert(cast.source),
            ops.Convert(cast.target),
            ops.BitcastConvert(want.element),
        ):
            x = builder.add(operation, (x,), name="cast")
    elif have.bits != want.bits:  # packing keeps the low bits, and unpacking adds zeros
        x = builder.add(ops.Convert(want.element), (x,), name="converted")
    fill = _fill(builder, plan, want)
    y = builder.add(ops.MappedRead(_map_of_parts(plan, have)), (x, fill, *runtime), name="y")
    return Program(builder.finish(_buffer_of(builder, y, plan.output_storage, want)))


def _is_ef57(plan: Plan) -> bool:
    return len(plan.map.results) > len(plan.input_storage.shape)


def _require_movable(plan: Plan, widest: int) -> None:
    subject, fix = f"no kernel can be written for {plan!r}", "run the plan on the CPU"
    if plan.input_storage.dtype.hasobject:
        cause = f"the elements of {plan.input_storage.dtype} refer to the host's memory"
        raise UnsupportedError(subject, cause=cause, fix=fix)
    if not plan.input_storage.bits:
        raise UnsupportedError(subject, cause=f"{plan.input_storage.dtype} has no bytes", fix=fix)
    if _is_ef57(plan) and _parts(plan.input_storage, plan, widest).number > 1:
        cause = "ef57 computes in float64, which a TPU lacks and a GPU loads only if it is aligned"
        raise UnsupportedError(subject, cause=cause, fix=fix)
    sides = plan.input_storage, plan.output_storage
    if any(side.bits in (3, 5, 6, 7) for side in sides):
        cause = "a program packs only elements of 1, 2 or 4 bits"
        raise UnsupportedError(subject, cause=cause, fix=fix)
    if isinstance(plan.conversion, Cast) and any(_parts(x, plan, widest).number > 1 for x in sides):
        cause = f"a cast needs elements that are aligned, and have at most {widest} bits"
        raise UnsupportedError(subject, cause=cause, fix=fix)


def _parts(storage: Storage, plan: Plan, widest: int) -> _Parts:
    """The widest parts that both of the plan's buffers are made of."""
    if storage.bits < 8:
        return _Parts(storage.bits, 1)
    if isinstance(plan.conversion, Cast):
        bits = math.gcd(widest, storage.bits, *storage.bit_strides())
        return _Parts(bits, storage.bits // bits)
    if isinstance(plan.input_storage, Bits) or isinstance(plan.output_storage, Bits):
        return _Parts(8, storage.bits // 8)
    bits = math.gcd(widest, storage.bits, *plan.input_storage.bit_strides())
    return _Parts(bits, storage.bits // bits)


def _index_element(variable: Var) -> str:
    return "s32" if _INT32.min <= variable.lower and variable.upper <= _INT32.max else "s64"


def _map_of_parts(plan: Plan, parts: _Parts) -> IndexingMap:
    """From each part of the result to a part of what `_elements_of` gives."""
    m, source = over_result(plan.map, plan.out_shape), plan.input_storage
    dims = dims_of(plan.output_storage.shape + parts.axis)
    results, half = m.results[: len(source.shape)], m.results[len(source.shape) :]
    part = dims[len(m.dims) :]
    if isinstance(source, Strided):
        steps = (e * (n // parts.bits) for e, n in zip(results, source.bit_strides(), strict=True))
        origin = as_expr(8 * source.origin // parts.bits)
        return m.replace(dims=dims, results=[sum([*steps, *part], origin), *half], names=())
    return m.replace(dims=dims, results=[*results, *part, *half], names=())


def _fill(builder: GraphBuilder, plan: Plan, parts: _Parts) -> Instruction:
    assert isinstance(plan.fill, bytes)
    words = np.frombuffer(plan.fill, f"<u{max(parts.bits // 8, 1)}").reshape(parts.axis)
    element = ops.Constant(ArrayType(parts.element, parts.axis), (words,))
    shape = plan.output_storage.shape + parts.axis
    spread = ops.Broadcast(shape, tuple(range(len(plan.output_storage.shape), len(shape))))
    return builder.add(spread, (builder.add(element, name="fill"),), name="fill")


def _packed_rows(storage: Bits) -> tuple[Shape, int, int]:
    """The axes that count rows, the bits of elements in a row, and its bytes with any gap.

    Rows that start within a byte count as one long row.
    """
    outer, row_bits = storage.shape[:-1], math.prod(storage.shape[-1:]) * storage.bits
    if row_bits % 8 == 0 and math.prod(storage.shape) * storage.bits == 8 * storage.size:
        return outer, row_bits, row_bits // 8
    while outer and math.prod(outer) != storage.rows:
        outer = outer[:-1]
    return outer, storage.row_bits, storage.pitch


def _elements_of(builder: GraphBuilder, storage: Storage, parts: _Parts) -> Instruction:
    """Adds the input's buffer, and gives its elements' parts. Strided ones stay in the buffer."""
    shape = storage.shape + parts.axis
    if isinstance(storage, Strided):
        shape = (storage.size * parts.number,)
    if not isinstance(storage, Bits):
        return builder.parameter(ArrayType(parts.element, shape), "x")
    outer, row_bits, pitch = _packed_rows(storage)
    x = builder.parameter(ArrayType("u8", (*outer, pitch)), "x")
    rank = len(outer) + 1
    for operation in (
        ops.BitcastConvert(parts.element),
        ops.Reshape((*outer, 8 * pitch // parts.bits)),
        ops.Slice((0,) * rank, (*outer, row_bits // parts.bits), (1,) * rank),
        ops.Reshape(shape),
    ):
        x = builder.add(operation, (x,), name="unpacked")
    return x


def _ef57_halves(builder: GraphBuilder, words: Instruction) -> Instruction:
    """The bits of each float64's high and low float32, along a further last axis."""
    shape = words.result.shape

    def add(name: str, operation: ops.Operation, *operands: Instruction) -> Instruction:
        return builder.add(operation, operands, name=name)

    whole = add("whole", ops.BitcastConvert("f64"), add("x", ops.Reshape((*shape, 1)), words))
    high = add("high", ops.Convert("f32"), whole)
    rest = add("rest", ops.Elementwise("subtract"), whole, add("wide", ops.Convert("f64"), high))
    zero = add("zero", ops.Constant(ArrayType("f32", ()), (np.zeros((), np.float32),)))
    low = add(
        "low",
        ops.Elementwise("select"),
        add("is_finite", ops.Elementwise("is-finite"), high),
        add("low", ops.Convert("f32"), rest),
        add("zero", ops.Broadcast((*shape, 1), ()), zero),
    )
    pair = add("pair", ops.Concatenate(len(shape)), high, low)
    return add("halves", ops.BitcastConvert("u32"), pair)


def _buffer_of(
    builder: GraphBuilder, y: Instruction, storage: Storage, parts: _Parts
) -> Instruction:
    """The result's buffer. Bits that belong to no packed element are zero."""
    if not isinstance(storage, Bits):
        return y
    outer, row_bits, pitch = _packed_rows(storage)
    y = builder.add(ops.Reshape((*outer, row_bits // parts.bits)), (y,), name="rows")
    if spare := (8 * pitch - row_bits) // parts.bits:
        zero = ops.Constant(ArrayType(parts.element, ()), (np.zeros((), np.uint8),))
        padding = ops.Pad((*[Padding(0, 0)] * len(outer), Padding(0, spare)))
        y = builder.add(padding, (y, builder.add(zero, name="zero")), name="padded")
    if parts.bits < 8:
        y = builder.add(ops.Reshape((*outer, pitch, 8 // parts.bits)), (y,), name="grouped")
        y = builder.add(ops.BitcastConvert("u8"), (y,), name="packed")
    return y
