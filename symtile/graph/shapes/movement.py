"""Shape rules for operations that make or move elements."""

import math
from collections.abc import Sequence

from symtile.arguments import Shape
from symtile.errors import ArgumentError
from symtile.graph import operations as ops
from symtile.graph.shapes.signature import (
    Signature,
    agree,
    infer,
    require,
    require_axes,
    require_integers,
    require_per_axis,
    same_element,
    without,
)
from symtile.graph.types import ArrayType, Type
from symtile.indexing import Layout, physical_shape


@infer.register
def _iota(op: ops.Iota, signature: Signature) -> Type:
    signature.arrays(0)
    require_axes([op.axis], signature.stated_array.rank, "iota_dimension")
    return signature.stated


@infer.register
def _get_dimension_size(op: ops.GetDimensionSize, signature: Signature) -> Type:
    (x,) = signature.arrays(1)
    require_axes([op.axis], x.rank, "dimensions")
    require(x.shape[op.axis] < 2**31, "the size does not fit in s32")
    return ArrayType("s32", ())


@infer.register
def _set_dimension_size(op: ops.SetDimensionSize, signature: Signature) -> Type:
    return signature.arrays(2)[0]


@infer.register
def _copy(op: ops.Copy, signature: Signature) -> Type:
    require(len(signature.operands) > 0, "it needs an operand")
    return signature.operands[0]


@infer.register
def _reshape(op: ops.Reshape, signature: Signature) -> Type:
    (x,), result = signature.arrays(1), signature.stated_array
    if x.size != result.size:
        raise ArgumentError(f"{x} has {x.size} elements, but {result} has {result.size}")
    return x.with_shape(result.shape)


def bitcast_layouts(x: ArrayType, result: ArrayType) -> tuple[Layout, Layout]:
    """The layouts under which two arrays fill the same memory: with their tiles if they do so."""
    tiled = x.physical_layout, result.physical_layout
    if tiled[0].tiles or tiled[1].tiles:
        have, want = (math.prod(physical_shape(a.shape, a.layout)) * a.bits for a in (x, result))
        if have == want:
            return tiled
    narrow, wide = sorted((x.bits, result.bits))
    same_bits = x.size * x.bits == result.size * result.bits and narrow > 0 == wide % narrow
    if not same_bits and x.size != result.size:
        raise ArgumentError(f"{x} and {result} do not fill the same memory")
    return Layout(tiled[0].minor_to_major), Layout(tiled[1].minor_to_major)


@infer.register
def _bitcast(op: ops.Bitcast, signature: Signature) -> Type:
    (x,), result = signature.arrays(1), signature.stated_array
    bitcast_layouts(x, result)
    return result


@infer.register
def _bitcast_convert(op: ops.BitcastConvert, signature: Signature) -> Type:
    (x,), result = signature.arrays(1), signature.stated_array
    narrow, wide = sorted((x, result), key=lambda array: array.bits)
    if narrow.bits == 0 or wide.bits % narrow.bits:
        raise ArgumentError(f"{x} cannot be read as {result}")
    parts = (wide.bits // narrow.bits,) if wide.bits > narrow.bits else ()
    expected = narrow.with_shape(wide.shape + parts)
    if narrow.shape != expected.shape:
        raise ArgumentError(f"{wide} has the bits of {expected}, not of {narrow}")
    return result


@infer.register
def _broadcast(op: ops.Broadcast, signature: Signature) -> Type:
    (x,), result = signature.arrays(1), signature.stated_array
    require_per_axis(op.axes, x, "dimensions")
    require_axes(op.axes, result.rank, "dimensions")
    fits = x.shape == tuple([result.shape[axis] for axis in op.axes])
    if not fits:
        raise ArgumentError(f"{x} is not axes {list(op.axes)} of {result}")
    return x.with_shape(result.shape)


@infer.register
def _transpose(op: ops.Transpose, signature: Signature) -> Type:
    (x,) = signature.arrays(1)
    require_per_axis(op.permutation, x, "dimensions")
    require_axes(op.permutation, x.rank, "dimensions")
    return x.with_shape(tuple([x.shape[axis] for axis in op.permutation]))


@infer.register
def _reverse(op: ops.Reverse, signature: Signature) -> Type:
    (x,) = signature.arrays(1)
    require_axes(op.axes, x.rank, "dimensions")
    return x


@infer.register
def _slice(op: ops.Slice, signature: Signature) -> Type:
    (x,) = signature.arrays(1)
    require_per_axis(op.starts, x, "slice")
    shape = []
    for start, limit, stride, extent in zip(op.starts, op.limits, op.strides, x.shape, strict=True):
        fits = 0 <= start <= limit <= extent and stride > 0
        if not fits:
            raise ArgumentError(
                f"[{start}:{limit}:{stride}] is no slice of an axis of {extent} in {x}"
            )
        shape.append(-((start - limit) // stride))
    return x.with_shape(tuple(shape))


@infer.register
def _concatenate(op: ops.Concatenate, signature: Signature) -> Type:
    first, *rest = signature.arrays()
    require_axes([op.axis], first.rank, "dimensions")
    shape = list(first.shape)
    for x in rest:
        fits = x.rank == first.rank and without(x.shape, [op.axis]) == without(shape, [op.axis])
        if not (fits and same_element(x, first)):
            raise ArgumentError(f"{first} and {x} do not join on axis {op.axis}")
        shape[op.axis] += x.shape[op.axis]
    return first.with_shape(tuple(shape))


@infer.register
def _pad(op: ops.Pad, signature: Signature) -> Type:
    x, fill = signature.arrays(2)
    if not agree(fill, x.with_shape(())):
        raise ArgumentError(f"the padding value of {x} cannot be {fill}")
    require_per_axis(op.padding, x, "padding")
    shape = []
    for (low, high, interior), extent in zip(op.padding, x.shape, strict=True):
        require(interior >= 0, "interior padding cannot be negative")
        shape.append(low + extent + interior * max(extent - 1, 0) + high)
    if shape and min(shape) < 0:
        raise ArgumentError(f"its padding removes more than all of {x}")
    return x.with_shape(tuple(shape))


def _require_block(x: ArrayType, sizes: Shape) -> None:
    require_per_axis(sizes, x, "the slice")
    fits = all(0 <= size <= extent for size, extent in zip(sizes, x.shape, strict=True))
    if not fits:
        raise ArgumentError(f"a slice of {list(sizes)} does not fit in {x}")


def _require_starts(x: ArrayType, starts: Sequence[ArrayType]) -> None:
    shapes = [start.shape for start in starts]
    fits = shapes in ([()] * x.rank, [(x.rank,)])
    if not fits:
        raise ArgumentError(f"it needs one scalar start index for each axis of {x}")
    for start in starts:
        require_integers(start)


@infer.register
def _dynamic_slice(op: ops.DynamicSlice, signature: Signature) -> Type:
    x, *starts = signature.arrays()
    _require_block(x, op.sizes)
    _require_starts(x, starts)
    return x.with_shape(op.sizes)


@infer.register
def _dynamic_update_slice(op: ops.DynamicUpdateSlice, signature: Signature) -> Type:
    x, update, *starts = signature.arrays(at_least=2)
    if not same_element(x, update):
        raise ArgumentError(f"{update} cannot update {x}")
    _require_block(x, update.shape)
    _require_starts(x, starts)
    return x


@infer.register
def gather_type(op: ops.Gather, signature: Signature) -> ArrayType:
    x, indices = signature.arrays(2)
    require_integers(indices)
    _require_block(x, op.slice_sizes)
    vector = op.index_vector_dim
    require_axes([vector], indices.rank + 1, "index_vector_dim")
    components = math.prod(indices.shape[vector : vector + 1])
    if components != len(op.start_index_map):
        raise ArgumentError(
            f"{indices} has {components} indices a slice, for axes {list(op.start_index_map)}"
        )
    dropped = op.collapsed_slice_dims + op.operand_batching_dims
    require_axes(op.start_index_map + op.operand_batching_dims, x.rank, "indexed and batching axes")
    require_axes(dropped, x.rank, "collapsed and batching axes")
    require(all(op.slice_sizes[axis] <= 1 for axis in dropped), "a collapsed axis needs size 1")
    paired = op.start_indices_batching_dims
    require_axes((*paired, vector), indices.rank + (vector == indices.rank), "the indices' axes")
    batched = [x.shape[axis] for axis in op.operand_batching_dims]
    require(batched == [indices.shape[axis] for axis in paired], "its batching axes differ in size")

    window, batch = without(op.slice_sizes, dropped), without(indices.shape, [vector])
    require_axes(op.offset_dims, len(window) + len(batch), "the slice's axes")
    in_order = list(op.offset_dims) == sorted(op.offset_dims)
    if not (in_order and len(window) == len(op.offset_dims)):
        raise ArgumentError(
            f"it needs {len(window)} ascending axes for the slice, not {list(op.offset_dims)}"
        )
    shape = list(batch)
    for axis, size in zip(op.offset_dims, window, strict=True):
        shape.insert(axis, size)
    return x.with_shape(tuple(shape))
