"""Computes one value on its boxes, from its operands on theirs."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from symtile import indexing
from symtile.affine import IndexingMap, domain_mask
from symtile.analysis.boxes import Boxes
from symtile.analysis.nodes import Node
from symtile.dtypes import Array
from symtile.graph import operations as ops
from symtile.graph.reference import along, apply, as_indices
from symtile.graph.reference.arithmetic import as_factor, contract, fold, masked
from symtile.graph.reference.elements import convert, reinterpret
from symtile.graph.reference.normalization import batch_norm
from symtile.graph.shapes import bitcast_layouts
from symtile.kernel.box_run.arrays import BoxedArray, extended, points, poison

_WITH_RANGES = (ops.Reduction, ops.BatchNorm, ops.Bitcast, ops.BitcastConvert)


class Stride(NamedTuple):
    """A range variable that leading axis `axis` steps through, `size` values at a time."""

    axis: int
    size: int


class Operands:
    """A node's operands at the points of its boxes. The axes are the grid's, dims, then ranges."""

    def __init__(
        self,
        node: Node,
        blocks: Sequence[BoxedArray | None],
        boxes: Boxes,
        lead: int,
        strides: Sequence[Stride | None],
    ) -> None:
        self.node = node
        self._blocks = blocks
        self._boxes = boxes
        self._lead = lead
        self._strides = dict(enumerate(strides))
        ranges = max((m.ranges for m in node.local.maps), key=len, default=())
        has_own = isinstance(node.value.operation, _WITH_RANGES)
        self.extents = tuple(s.extent for s in ranges) if has_own else ()
        self._first_range = lead + node.value.type.rank
        self._rank = self._first_range + len(self.extents)

    def __len__(self) -> int:
        return len(self._blocks)

    @functools.cached_property
    def dims(self) -> list[Array]:
        return points(self._boxes, self._lead, self._rank)

    @functools.cached_property
    def _ranges(self) -> list[Array]:
        arrays = []
        for number, extent in enumerate(self.extents):
            axis, stride = self._first_range + number, self._strides.get(number)
            values = along(axis, self._rank, np.arange(stride.size if stride else extent))
            if stride:
                corners = along(stride.axis, self._rank, np.arange(0, extent, stride.size))
                values = np.minimum(corners + values, extent - 1)
            arrays.append(values)
        return arrays

    @functools.cached_property
    def _runtime(self) -> list[Array]:
        return [as_indices(self._take(*start)) for start in self.node.local.starts]

    def _bind(self, m: IndexingMap) -> dict[Any, Any]:
        values = dict(zip(m.dims, self.dims, strict=True))
        values.update(zip(m.ranges, self._ranges if m.ranges else (), strict=True))
        for variable, start in zip(m.runtime, self._runtime if m.runtime else (), strict=True):
            values[variable] = np.clip(start, *variable.bounds)
        return values

    def _take(self, number: int, m: IndexingMap) -> Array:
        block = self._blocks[number]
        if block is None:
            return extended(poison(self.node.value.operands[number].type.dtype), self._rank)
        if block.boxes is self._boxes and not block.is_whole and m.results == m.dims:
            return extended(block.data, self._rank)
        values = self._bind(m)
        return block.take([e.evaluate(values) for e in m.results], self._rank)

    def values(self, number: int) -> Array:
        return self._joined(self._take(number, self.node.local.maps[number]))

    def in_place(self, number: int) -> Array:
        """An operand of the result's shape, at the result's own index."""
        return self._take(number, IndexingMap.identity(self.node.value.type.shape))

    def mask(self, number: int) -> Array | None:
        """Where an operand's map is in its domain, or None if it is so everywhere."""
        m = self.node.local.maps[number]
        if not m.constraints and tuple(d.extent for d in m.dims) == self.node.value.type.shape:
            return None
        return self._joined(extended(domain_mask(m, self._bind(m)), self._rank))

    def values_or(self, number: int, fill: Array) -> Array:
        """An operand's values, with `fill` where its map is masked."""
        inside = self.mask(number)
        if inside is None:
            return self.values(number)
        if not inside.any():
            return extended(fill, self._rank)
        values = self.values(number)
        return np.where(inside, values, fill.astype(values.dtype))

    def _joined(self, x: Array) -> Array:
        """x with the steps of each tiled range variable laid end to end on its own axis."""
        for number, stride in self._strides.items():
            axis, extent = self._first_range + number, self.extents[number]
            if stride and (x.shape[stride.axis], x.shape[axis]) != (1, 1):
                shape = list(x.shape)
                shape[stride.axis], shape[axis] = -(-extent // stride.size), stride.size
                x = np.moveaxis(np.broadcast_to(x, shape), stride.axis, axis - 1)
                shape[stride.axis], shape[axis] = 1, shape[stride.axis] * stride.size
                x = x.reshape(shape).take(np.arange(extent), axis)
        return x


def compute(operands: Operands) -> Array:
    value = operands.node.value
    return convert(_rule(value.operation, operands), value.type.element)


@functools.singledispatch
def _rule(op: ops.Operation, operands: Operands) -> Array:
    """A pointwise operation is the same on boxes as on whole arrays."""
    arrays = [operands.values(number) for number in range(len(operands))]
    return apply(operands.node.value.instruction, arrays)[0]


@_rule.register
def _iota(op: ops.Iota, operands: Operands) -> Array:
    return operands.dims[op.axis]


@_rule.register
def _move(op: ops.Movement, operands: Operands) -> Array:
    return operands.values(0)


@_rule.register
def _gather(op: ops.Gather, operands: Operands) -> Array:
    x = operands.values(0)
    return np.zeros_like(x) if 0 in op.slice_sizes else x


@_rule.register
def _pad(op: ops.Pad, operands: Operands) -> Array:
    return operands.values_or(0, operands.values(1))


@_rule.register
def _dynamic_update_slice(op: ops.DynamicUpdateSlice, operands: Operands) -> Array:
    return operands.values_or(1, operands.values(0))


@_rule.register
def _concatenate(op: ops.Concatenate, operands: Operands) -> Array:
    result = poison(operands.node.value.type.dtype)
    for number in range(len(operands)):
        result = operands.values_or(number, result)
    return result


@_rule.register
def _bitcast(op: ops.Bitcast | ops.BitcastConvert, operands: Operands) -> Array:
    instruction = operands.node.value.instruction
    (source,), result = instruction.operand_types, instruction.result
    x = convert(operands.values_or(0, np.zeros((), source.dtype)), source.element)
    if operands.extents:
        x = np.broadcast_to(x, x.shape[:-1] + operands.extents)
        return reinterpret(x, result.element)[..., 0]
    parts = reinterpret(x[..., None], result.element)
    if source.bits == result.bits:
        return parts[..., 0]
    layout = bitcast_layouts(source, result)[1] if isinstance(op, ops.Bitcast) else None
    to_memory = indexing.to_physical(result.shape, layout)
    offset = to_memory.results[0].evaluate(dict(zip(to_memory.dims, operands.dims, strict=True)))
    return np.take_along_axis(parts, extended(offset % parts.shape[-1], parts.ndim), -1)[..., 0]


@_rule.register
def _reduce(op: ops.Reduce | ops.ReduceWindow, operands: Operands) -> Array:
    half, count = len(operands) // 2, len(operands.extents)
    values, inside = [operands.values(number) for number in range(2 * half)], operands.mask(0)
    shapes = [x.shape[: x.ndim - count] for x in (*values, inside) if x is not None]
    kept = tuple(map(max, zip(*shapes, strict=True)))
    arrays = [np.broadcast_to(x, kept + operands.extents) for x in values[:half]]
    initial = [x.reshape(x.shape[: len(kept)]) for x in values[half:]]
    return np.asarray(fold(op.body, arrays, initial, count, inside)[operands.node.value.leaf])


@_rule.register
def _product(op: ops.Dot | ops.Convolution | ops.Contraction, operands: Operands) -> Array:
    count = len(op.maps) if isinstance(op, ops.Contraction) else len(operands)
    factors = [as_factor(operands.values(n), operands.node.value.type) for n in range(count)]
    factors = masked(factors, [operands.mask(number) for number in range(count)])
    if isinstance(op, ops.Dot) and count == 4:
        factors = [factors[0] * factors[2], factors[1] * factors[3]]
    return contract(factors, operands.extents, operands.node.value.type.dtype)


@_rule.register
def _batch_norm(op: ops.BatchNorm, operands: Operands) -> Array:
    value, count = operands.node.value, len(operands.extents)
    batch = [operands.values(number) for number in range(len(operands))]
    own = [
        operands.in_place(number) if m.ranges and not value.leaf else batch[number]
        for number, m in enumerate(operands.node.local.maps)
    ]
    axes = tuple(range(-count, 0))
    return batch_norm(op, own, batch, axes, math.prod(operands.extents))[value.leaf].squeeze(axes)
