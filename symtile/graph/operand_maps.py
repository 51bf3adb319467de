"""The indexing maps of one instruction, from its result to each operand."""

import functools
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from symtile import indexing
from symtile.affine import Bound, Expr, IndexingMap, Interval, Kind, as_expr, dims_of
from symtile.graph import operations as ops
from symtile.graph.shapes import bitcast_layouts
from symtile.graph.types import ArrayType

Types: TypeAlias = Sequence[ArrayType]
Maps: TypeAlias = list[IndexingMap]


class Start(NamedTuple):
    """Where a runtime variable comes from: an operand, and the map to the element of it."""

    operand: int
    map: IndexingMap


@functools.singledispatch
def operand_maps(op: ops.Operation, result: ArrayType, operands: Types) -> Maps:
    """One map for each operand. An operation without a rule reads them whole."""
    return _wholes(result, operands)


def _wholes(result: ArrayType, operands: Types) -> Maps:
    """Each output element reads all of each operand."""
    sweeps = (dims_of(x.shape, Kind.RANGE) for x in operands)
    return [IndexingMap(dims_of(result.shape), ranges, ranges=ranges) for ranges in sweeps]


def _unread(result: ArrayType, x: ArrayType) -> IndexingMap:
    """The map to an operand of which no element is read."""
    never = Bound(as_expr(0), Interval(1, 1))
    return IndexingMap(dims_of(result.shape), [0] * x.rank, constraints=[never])


def starts(op: ops.Operation, operands: Types, maps: Maps) -> list[Start]:
    """The source of each runtime variable in an instruction's maps."""
    count = max((len(m.runtime) for m in maps), default=0)
    if not count:
        return []
    last = len(operands) - 1
    if not maps[last].ranges and not isinstance(op, ops.Gather):
        return [Start(n, maps[n]) for n in range(len(operands) - count, len(operands))]
    (component,) = maps[last].ranges
    return [Start(last, maps[last].substitute({component: k}, ranges=())) for k in range(count)]


@operand_maps.register
def _pointwise(op: ops.Pointwise | ops.Copy, result: ArrayType, operands: Types) -> Maps:
    return [indexing.elementwise(x.shape, result.shape) for x in operands]


@operand_maps.register
def _broadcast(op: ops.Broadcast, result: ArrayType, operands: Types) -> Maps:
    return [indexing.broadcast(operands[0].shape, result.shape, op.axes)]


@operand_maps.register
def _transpose(op: ops.Transpose, result: ArrayType, operands: Types) -> Maps:
    return [indexing.transpose(operands[0].shape, op.permutation)]


@operand_maps.register
def _reverse(op: ops.Reverse, result: ArrayType, operands: Types) -> Maps:
    return [indexing.reverse(result.shape, op.axes)]


@operand_maps.register
def _reshape(op: ops.Reshape, result: ArrayType, operands: Types) -> Maps:
    return [indexing.reshape(operands[0].shape, result.shape)]


@operand_maps.register
def _bitcast(op: ops.Bitcast, result: ArrayType, operands: Types) -> Maps:
    (x,) = operands
    layout, out_layout = bitcast_layouts(x, result)
    if x.bits == result.bits or x.size == result.size:
        return [indexing.bitcast(x.shape, result.shape, layout, out_layout)]
    to_memory = indexing.to_physical(result.shape, out_layout)
    (offset,) = to_memory.results
    parts = dims_of([result.bits // x.bits] * (x.bits < result.bits), Kind.RANGE)
    slot = sum(parts, offset * result.bits // x.bits)
    to_slot = to_memory.replace(results=[slot], ranges=parts)
    return [to_slot.then(indexing.from_physical(x.shape, layout))]


@operand_maps.register
def _bitcast_convert(op: ops.BitcastConvert, result: ArrayType, operands: Types) -> Maps:
    (x,), dims = operands, dims_of(result.shape)
    parts = dims_of(x.shape[result.rank :], Kind.RANGE)
    return [IndexingMap(dims, dims[: x.rank] + parts, ranges=parts)]


@operand_maps.register
def _slice(op: ops.Slice, result: ArrayType, operands: Types) -> Maps:
    return [indexing.slice(operands[0].shape, op.starts, op.limits, op.strides)]


@operand_maps.register
def _concatenate(op: ops.Concatenate, result: ArrayType, operands: Types) -> Maps:
    return list(indexing.concatenate([x.shape for x in operands], op.axis))


@operand_maps.register
def _pad(op: ops.Pad, result: ArrayType, operands: Types) -> Maps:
    return [indexing.pad(operands[0].shape, op.padding), *_wholes(result, operands[1:])]


@operand_maps.register
def _dynamic_slice(op: ops.DynamicSlice, result: ArrayType, operands: Types) -> Maps:
    return [indexing.dynamic_slice(operands[0].shape, op.sizes), *_wholes(result, operands[1:])]


@operand_maps.register
def _dynamic_update_slice(op: ops.DynamicUpdateSlice, result: ArrayType, operands: Types) -> Maps:
    maps = indexing.dynamic_update_slice(result.shape, operands[1].shape)
    return [*maps, *_wholes(result, operands[2:])]


@operand_maps.register
def _gather(op: ops.Gather, result: ArrayType, operands: Types) -> Maps:
    x, indices = operands
    if result.size and 0 in op.slice_sizes:
        return [_unread(result, x), _unread(result, indices)]
    return list(indexing.gather(x.shape, indices.shape, **vars(op)))


@operand_maps.register
def _reduce(op: ops.Reduce, result: ArrayType, operands: Types) -> Maps:
    half = len(operands) // 2
    return [indexing.reduce(operands[0].shape, op.axes)] * half + _wholes(result, operands[half:])


@operand_maps.register
def _reduce_window(op: ops.ReduceWindow, result: ArrayType, operands: Types) -> Maps:
    half = len(operands) // 2
    windows = indexing.reduce_window(operands[0].shape, op.window)
    return [windows] * half + _wholes(result, operands[half:])


@operand_maps.register
def _dot(op: ops.Dot, result: ArrayType, operands: Types) -> Maps:
    lhs, rhs, *scales = operands
    maps = list(indexing.dot(lhs.shape, rhs.shape, **vars(op)))
    for m, x, scale in zip(maps[:2], operands, scales, strict=False):
        blocks = zip(m.results, x.shape, scale.shape, strict=False)
        index: list[Expr] = [e // (n // count) if n else as_expr(0) for e, n, count in blocks]
        maps.append(m.replace(results=index))
    return maps


@operand_maps.register
def _convolution(op: ops.Convolution, result: ArrayType, operands: Types) -> Maps:
    x, kernel = operands
    return list(indexing.convolution(x.shape, kernel.shape, **vars(op)))


@operand_maps.register
def _contraction(op: ops.Contraction, result: ArrayType, operands: Types) -> Maps:
    return [*op.maps, *_wholes(result, operands[len(op.maps) :])]


@operand_maps.register
def _batch_norm(op: ops.BatchNorm, result: ArrayType, operands: Types) -> Maps:
    """The first result has the input's shape. Any others have one element for each feature."""
    shape, is_first = operands[0].shape, result.rank == operands[0].rank
    feature = indexing.broadcast([shape[op.axis]], result.shape, [op.axis if is_first else 0])
    if op.kind == "inference":
        return [IndexingMap.identity(shape)] + [feature] * 4
    ranges = dims_of(shape[: op.axis] + shape[op.axis + 1 :], Kind.RANGE)
    index = [*ranges[: op.axis], *feature.results, *ranges[op.axis :]]
    batch = IndexingMap(feature.dims, index, ranges=ranges)
    weight = feature if is_first else _unread(result, operands[1])
    if op.kind == "training":
        return [batch, weight, weight]
    return [batch, weight, feature, feature, batch]
