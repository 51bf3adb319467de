"""For each rule, the check of its attributes against its shapes, which gives the output's shape.

The rules of this package and the operations of a program share these checks. They take tuples of
Python integers, count axes from 0, and build no map, so that reading a program stays fast.
"""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias, TypeVar

from symtile.arguments import Shape
from symtile.caches import bounded_cache
from symtile.errors import ArgumentError
from symtile.text import counted

Axes: TypeAlias = tuple[int, ...]
_T = TypeVar("_T")


class Padding(NamedTuple):
    """Elements added before, after and between those of an axis. Negative edges cut."""

    low: int
    high: int
    interior: int = 0


class WindowAxis(NamedTuple):
    """A window along one axis.

    The operand is spread out by `base_dilation`, and then padded by `low` and `high`. The window's
    taps lie `dilation` apart. `reversed` flips a convolution's kernel.
    """

    size: int
    stride: int = 1
    low: int = 0
    high: int = 0
    base_dilation: int = 1
    dilation: int = 1
    reversed: bool = False

    def positions(self, extent: int) -> int:
        """The size of the output along an operand axis of `extent`."""
        padded = self.low + dilated(extent, self.base_dilation) + self.high
        return max(0, (padded - dilated(self.size, self.dilation)) // self.stride + 1)


def dilated(extent: int, dilation: int) -> int:
    """The span of `extent` elements that lie `dilation` apart."""
    return (extent - 1) * dilation + 1 if extent else 0


def placed(axes: Iterable[int], values: Iterable[_T]) -> list[_T]:
    """The list that holds each value at its axis."""
    at = dict(zip(axes, values, strict=True))
    return [at[axis] for axis in range(len(at))]


def picked(shape: Shape, axes: Iterable[int]) -> Shape:
    return tuple([shape[axis] for axis in axes])


def without(shape: Shape, axes: Sequence[int]) -> Shape:
    return tuple([extent for axis, extent in enumerate(shape) if axis not in axes])


def other_axes(rank: int, axes: Sequence[int]) -> Axes:
    return tuple([axis for axis in range(rank) if axis not in axes])


@bounded_cache(1024)
def _are_axes(axes: Axes, rank: int) -> bool:
    return len(set(axes)) == len(axes) and all(0 <= axis < rank for axis in axes)


def require_axes(axes: Axes, rank: int, name: str) -> None:
    if not _are_axes(axes, rank):
        raise ArgumentError(f"{name} {axes} must be distinct axes below {rank}")


def require_per_axis(entries: Sequence[object], shape: Shape, name: str) -> None:
    if len(entries) != len(shape):
        found = counted(len(entries), "entry", "entries")
        raise ArgumentError(f"{name} has {found}, but needs one for each axis of {shape}")


def require_slice_fits(shape: Shape, sizes: Shape) -> None:
    require_per_axis(sizes, shape, "the slice")
    if not all(0 <= size <= extent for size, extent in zip(sizes, shape, strict=True)):
        raise ArgumentError(f"a slice of {sizes} does not fit the shape {shape}")


def _require_equal(what: str, first: Shape, second: Shape) -> None:
    if first != second:
        raise ArgumentError(f"{what} differ in size: {first} and {second}")


def broadcast(shape: Shape, out_shape: Shape, axes: Axes) -> Shape:
    require_per_axis(axes, shape, "axes")
    require_axes(axes, len(out_shape), "axes")
    for extent, axis in zip(shape, axes, strict=True):
        if extent not in (1, out_shape[axis]):
            raise ArgumentError(
                f"cannot broadcast {shape} to {out_shape}: "
                f"axis {axis} of the output has size {out_shape[axis]}, not {extent}"
            )
    return out_shape


def transpose(shape: Shape, permutation: Axes) -> Shape:
    if len(permutation) != len(shape) or not _are_axes(permutation, len(shape)):
        raise ArgumentError(f"the permutation {permutation} must list {len(shape)} distinct axes")
    return picked(shape, permutation)


def reshape(shape: Shape, out_shape: Shape) -> Shape:
    if math.prod(shape) != math.prod(out_shape):
        raise ArgumentError(
            f"cannot reshape {shape}, which has {math.prod(shape)} elements, "
            f"to {out_shape}, which has {math.prod(out_shape)}"
        )
    return out_shape


def slice(shape: Shape, starts: Shape, limits: Shape, strides: Shape) -> Shape:
    if not len(shape) == len(starts) == len(limits) == len(strides):
        raise ArgumentError(f"a slice needs a start, a limit and a stride for each axis of {shape}")
    out = []
    for axis, extent in enumerate(shape):
        start, limit, stride = starts[axis], limits[axis], strides[axis]
        if not (0 <= start <= limit <= extent and stride > 0):
            raise ArgumentError(
                f"[{start}:{limit}:{stride}] is no slice of an axis of {extent} in {shape}",
                fix="use `reverse` to flip" if start > limit else "",
            )
        out.append((limit - start + stride - 1) // stride)
    return tuple(out)


def concatenate(shapes: Sequence[Shape], axis: int) -> Shape:
    first = shapes[0]
    require_axes((axis,), len(first), "the axis")
    for shape in shapes[1:]:
        if len(shape) != len(first) or without(shape, [axis]) != without(first, [axis]):
            raise ArgumentError(f"the shapes {first} and {shape} do not join on axis {axis}")
    return (*first[:axis], sum(shape[axis] for shape in shapes), *first[axis + 1 :])


def pad(shape: Shape, padding: Sequence[Padding]) -> Shape:
    require_per_axis(padding, shape, "padding")
    out = []
    for (low, high, interior), extent in zip(padding, shape, strict=True):
        if interior < 0:
            raise ArgumentError(f"interior padding must be at least 0, not {interior}")
        out.append(low + dilated(extent, interior + 1) + high)
        if out[-1] < 0:
            raise ArgumentError(f"padding {(low, high)} cuts more than all of an axis of {extent}")
    return tuple(out)


def reduce(shape: Shape, axes: Axes) -> Shape:
    require_axes(axes, len(shape), "the reduced axes")
    return without(shape, axes)


def reduce_window(shape: Shape, window: Sequence[WindowAxis]) -> Shape:
    require_per_axis(window, shape, "the window")
    for w in window:
        if w.size < 0 or min(w.stride, w.base_dilation, w.dilation) < 1:
            raise ArgumentError(f"{w} needs a size from 0, and a positive stride and dilations")
    return tuple(map(WindowAxis.positions, window, shape))


def dot(
    lhs: Shape,
    rhs: Shape,
    lhs_contracting: Axes,
    rhs_contracting: Axes,
    lhs_batch: Axes,
    rhs_batch: Axes,
) -> Shape:
    lhs_axes, rhs_axes = lhs_batch + lhs_contracting, rhs_batch + rhs_contracting
    require_axes(lhs_axes, len(lhs), "the left batch and contracting axes")
    require_axes(rhs_axes, len(rhs), "the right batch and contracting axes")
    batch, summed = picked(lhs, lhs_batch), picked(lhs, lhs_contracting)
    _require_equal("the batch axes", batch, picked(rhs, rhs_batch))
    _require_equal("the contracting axes", summed, picked(rhs, rhs_contracting))
    return batch + without(lhs, lhs_axes) + without(rhs, rhs_axes)


def convolution(
    shape: Shape,
    kernel_shape: Shape,
    window: Sequence[WindowAxis],
    input_axes: Axes,
    kernel_axes: Axes,
    output_axes: Axes,
    feature_groups: int,
    batch_groups: int,
) -> Shape:
    if len(shape) < 2 or len(kernel_shape) != len(shape):
        raise ArgumentError(f"{shape} and the kernel {kernel_shape} need one rank, of 2 or more")
    for axes in (input_axes, kernel_axes, output_axes):
        transpose(shape, axes)
    batch, features, *extents = picked(shape, input_axes)
    outputs, inputs, *taps = picked(kernel_shape, kernel_axes)
    _require_equal("the window and the kernel", tuple([w.size for w in window]), tuple(taps))
    for total, what, groups in (
        (batch, "batch entries", batch_groups),
        (outputs, "output features", batch_groups),
        (outputs, "output features", feature_groups),
    ):
        if groups < 1 or total % groups:
            raise ArgumentError(f"{total} {what} do not split into {groups} groups")
    if features != inputs * feature_groups:
        raise ArgumentError(
            f"the input has {features} features, but the kernel takes {inputs * feature_groups}"
        )
    positions = reduce_window(tuple(extents), window)
    return tuple(placed(output_axes, (batch // batch_groups, outputs, *positions)))


def gather(
    shape: Shape,
    indices: Shape,
    offset_dims: Axes,
    collapsed_slice_dims: Axes,
    start_index_map: Axes,
    index_vector_dim: int,
    slice_sizes: Shape,
    operand_batching_dims: Axes,
    start_indices_batching_dims: Axes,
) -> Shape:
    require_slice_fits(shape, slice_sizes)
    batching, paired = operand_batching_dims, start_indices_batching_dims
    dropped = collapsed_slice_dims + batching
    require_axes(start_index_map + batching, len(shape), "the indexed and batching axes")
    require_axes(dropped, len(shape), "the collapsed and batching axes")
    if any(slice_sizes[axis] > 1 for axis in dropped):
        raise ArgumentError(f"the slice {slice_sizes} needs size 1 on collapsed and batching axes")
    if index_vector_dim == len(indices):  # each index is a scalar
        indices = (*indices, 1)
    require_axes((*paired, index_vector_dim), len(indices), "the indices' batch and vector axes")
    if indices[index_vector_dim] != len(start_index_map):
        raise ArgumentError(
            f"an index has {counted(indices[index_vector_dim], 'component')}, "
            f"but start_index_map is {start_index_map}"
        )
    _require_equal("the batching axes", picked(shape, batching), picked(indices, paired))
    window, batch = without(slice_sizes, dropped), without(indices, [index_vector_dim])
    rank = len(window) + len(batch)
    require_per_axis(offset_dims, window, "offset_dims")
    require_axes(offset_dims, rank, "offset_dims")
    return tuple(placed(offset_dims + other_axes(rank, offset_dims), window + batch))
