"""Evaluates the operations that make or move elements."""

import math

import numpy as np

from symtile.arguments import Shape
from symtile.dtypes import Array
from symtile.errors import UnsupportedError
from symtile.graph import operations as ops
from symtile.graph.graph import Instruction
from symtile.graph.reference.elements import convert, native, reinterpret, widest
from symtile.graph.reference.interpreter import Arrays, rule
from symtile.graph.types import ArrayType
from symtile.indexing import Layout, Padding
from symtile.integers import ceil_div


def along(axis: int, rank: int, values: Array) -> Array:
    """A vector as an array of `rank` axes that varies only along `axis`."""
    return values.reshape([-1 if other == axis else 1 for other in range(rank)])


def as_indices(x: Array) -> Array:
    """Integers as int64. One too large for that is out of bounds for any array, and stays so."""
    wide = widest(x)
    return np.asarray(np.minimum(wide, 2**63 - 1)).astype(np.int64)


def _literal(x: Array | None, leaf: ArrayType) -> Array:
    if x is None:  # elided; whatever reads this leaf has been refused already
        return np.empty(0, leaf.dtype)
    if x.size == leaf.size:
        return x.reshape(leaf.shape)
    array = np.zeros(leaf.size, leaf.dtype)  # elements that are not listed have bits of zero
    array[: x.size] = convert(x, leaf.element)
    return array.reshape(leaf.shape)


@rule.register
def _constant(op: ops.Constant, instruction: Instruction, operands: Arrays) -> Arrays:
    return list(map(_literal, op.leaves, instruction.type.leaves))


@rule.register
def _iota(op: ops.Iota, instruction: Instruction, operands: Arrays) -> Array:
    result = instruction.result
    counts = convert(np.arange(result.shape[op.axis]), result.element)
    return np.broadcast_to(along(op.axis, result.rank, counts), result.shape)


@rule.register
def _dimension_size(op: ops.GetDimensionSize, instruction: Instruction, operands: Arrays) -> Array:
    return np.array(instruction.operand_types[0].shape[op.axis])


@rule.register
def _copy(op: ops.Copy, instruction: Instruction, operands: Arrays) -> Array:
    return operands[0]


@rule.register
def _reshape(op: ops.Reshape, instruction: Instruction, operands: Arrays) -> Array:
    return operands[0].reshape(instruction.result.shape)


def _memory_order(array: ArrayType, layout: Layout) -> Array:
    """The row-major position of the element in each slot of memory, or -1 for padding."""
    slots = np.arange(array.size).reshape(array.shape).transpose(layout.minor_to_major[::-1])
    for tile in layout.tiles:
        slots = slots.reshape((1,) * (len(tile) - slots.ndim) + slots.shape)
        axis = slots.ndim - len(tile)
        for size in tile:
            before, (extent, *after) = slots.shape[:axis], slots.shape[axis:]
            if size < 0:
                slots = slots.reshape(*before, extent * after[0], *after[1:])
                continue
            widths = [(0, -extent % size if other == axis else 0) for other in range(slots.ndim)]
            slots = np.pad(slots, widths, constant_values=-1)
            slots = np.moveaxis(
                slots.reshape(*before, ceil_div(extent, size), size, *after), axis + 1, -1
            )
            axis += 1
    return slots.ravel()


@rule.register
def _bitcast(op: ops.Bitcast, instruction: Instruction, operands: Arrays) -> Array:
    (source,), result = instruction.operand_types, instruction.result
    before, after = map(_memory_order, (source, result), op.layouts(source))
    if before.size * source.bits != after.size * result.bits:
        raise UnsupportedError(
            f"cannot evaluate {instruction.label}",
            cause=f"the bits of {source} do not fill {result}",
        )
    memory = np.zeros(before.size, source.dtype)  # a tile's padding reads as zeros
    memory[before >= 0] = convert(operands[0], source.element).ravel()[before[before >= 0]]
    memory = reinterpret(memory, result.element)
    elements = np.empty(result.size, result.dtype)
    elements[after[after >= 0]] = memory[after >= 0]
    return elements.reshape(result.shape)


@rule.register
def _bitcast_convert(op: ops.BitcastConvert, instruction: Instruction, operands: Arrays) -> Array:
    (source,), result = instruction.operand_types, instruction.result
    flat = convert(operands[0], source.element).ravel()
    return reinterpret(flat, result.element).reshape(result.shape)


@rule.register
def _broadcast(op: ops.Broadcast, instruction: Instruction, operands: Arrays) -> Array:
    x = operands[0].transpose(np.argsort(op.axes).tolist())
    new_axes = [axis for axis in range(len(op.shape)) if axis not in op.axes]
    return np.broadcast_to(np.expand_dims(x, new_axes), op.shape)


@rule.register
def _transpose(op: ops.Transpose, instruction: Instruction, operands: Arrays) -> Array:
    return operands[0].transpose(op.permutation)


@rule.register
def _reverse(op: ops.Reverse, instruction: Instruction, operands: Arrays) -> Array:
    return np.flip(operands[0], op.axes)


@rule.register
def _slice(op: ops.Slice, instruction: Instruction, operands: Arrays) -> Array:
    return operands[0][tuple(map(slice, op.starts, op.limits, op.strides))]


@rule.register
def _concatenate(op: ops.Concatenate, instruction: Instruction, operands: Arrays) -> Array:
    return np.concatenate([convert(x, instruction.result.element) for x in operands], op.axis)


def pad(x: Array, fill: Array, padding: tuple[Padding, ...]) -> Array:
    """XLA's pad. Negative padding removes elements."""
    if not any(map(any, padding)):
        return x
    shape, sources, targets = [], [], []
    for (low, high, interior), extent in zip(padding, x.shape, strict=True):
        step = interior + 1
        length = max(low + extent + interior * max(extent - 1, 0) + high, 0)
        first = max(ceil_div(-low, step), 0)
        count = max(min(extent, (length - 1 - low) // step + 1) - first, 0)
        shape.append(length)
        sources.append(slice(first, first + count))
        targets.append(slice(low + first * step, low + (first + count) * step, step))
    padded = np.full(shape, fill, x.dtype)
    padded[tuple(targets)] = x[tuple(sources)]
    return padded


@rule.register
def _pad(op: ops.Pad, instruction: Instruction, operands: Arrays) -> Array:
    x, fill = (convert(operand, instruction.result.element) for operand in operands)
    return pad(x, fill, op.padding)


def _block(shape: Shape, sizes: Shape, starts: Arrays) -> tuple[slice, ...]:
    """The block at some start indices, moved to lie within the array."""
    offsets = [int(start) for vector in starts for start in native(vector).ravel()]
    clamped = (min(max(o, 0), n - size) for o, n, size in zip(offsets, shape, sizes, strict=True))
    return tuple(slice(start, start + size) for start, size in zip(clamped, sizes, strict=True))


@rule.register
def _dynamic_slice(op: ops.DynamicSlice, instruction: Instruction, operands: Arrays) -> Array:
    x, *starts = operands
    return x[_block(x.shape, op.sizes, starts)]


@rule.register
def _update_slice(op: ops.DynamicUpdateSlice, instruction: Instruction, operands: Arrays) -> Array:
    x, update, *starts = operands
    result = np.array(convert(x, instruction.result.element))
    result[_block(x.shape, update.shape, starts)] = convert(update, instruction.result.element)
    return result


def gather_positions(op: ops.Gather, shape: Shape, indices: Array) -> tuple[Array, Array]:
    """The row-major position that each output element reads, and whether clamping moved it."""
    vector = op.index_vector_dim
    if vector == indices.ndim:
        indices = indices[..., None]
    components = np.moveaxis(as_indices(indices), vector, 0)
    batch = components.shape[1:]
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]

    corners, clamped = np.zeros(batch, np.int64), np.zeros(batch, bool)
    for axis, wanted in zip(op.start_index_map, components, strict=True):
        start = np.clip(wanted, 0, shape[axis] - op.slice_sizes[axis])
        corners = corners + start * strides[axis]
        clamped = clamped | (start != wanted)
    for axis, paired in zip(op.operand_batching_dims, op.start_indices_batching_dims, strict=True):
        counts = np.arange(shape[axis])
        corners = corners + along(paired - (paired > vector), len(batch), counts) * strides[axis]

    positions = np.expand_dims(corners, op.offset_dims)
    dropped = op.collapsed_slice_dims + op.operand_batching_dims
    kept = (axis for axis in range(len(shape)) if axis not in dropped)
    for axis, output_axis in zip(kept, op.offset_dims, strict=True):
        steps = np.arange(op.slice_sizes[axis]) * strides[axis]
        positions = positions + along(output_axis, positions.ndim, steps)
    return positions, np.broadcast_to(np.expand_dims(clamped, op.offset_dims), positions.shape)


@rule.register
def _gather(op: ops.Gather, instruction: Instruction, operands: Arrays) -> Array:
    x, indices = operands
    if 0 in op.slice_sizes:  # an empty slice along a collapsed axis reads as zeros
        return np.zeros(instruction.result.shape)
    positions, _ = gather_positions(op, x.shape, indices)
    return np.take(x, positions)
