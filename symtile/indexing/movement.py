"""Rules for operations whose output elements each copy one element, at a static place."""

from collections.abc import Iterable, Iterator

from symtile.affine import Expr, ExprLike, IndexingMap, dims_of, simplify, weighted_sum
from symtile.arguments import Ints, Shape, as_axes, as_ints, as_shape
from symtile.errors import ArgumentError
from symtile.indexing import shapes as shape_of
from symtile.indexing.common import as_list
from symtile.indexing.shapes import Padding, dilated, placed


def elementwise(shape: Ints, out_shape: Ints | None = None) -> IndexingMap:
    """out[d] = f(x[d]). With `out_shape`, x is first broadcast to it as numpy would.

    >>> print(elementwise((1, 3), (2, 4, 3)))
    (d0, d1, d2) -> (0, d2), domain: d0 in [0, 1], d1 in [0, 3], d2 in [0, 2]
    """
    shape = as_shape(shape)
    out = shape if out_shape is None else as_shape(out_shape, "out_shape")
    if len(shape) > len(out):
        raise ArgumentError(f"cannot broadcast {shape} to {out}, which has fewer axes")
    return broadcast(shape, out, range(len(out) - len(shape), len(out)))


def broadcast(shape: Ints, out_shape: Ints, axes: Ints) -> IndexingMap:
    """out[d] = x[d[axes]]. An axis of size 1 may also be stretched.

    >>> print(broadcast((3,), (2, 3), [1]))
    (d0, d1) -> (d1), domain: d0 in [0, 1], d1 in [0, 2]
    """
    shape, out = as_shape(shape), as_shape(out_shape, "out_shape")
    axes = as_axes(axes, "axes", len(out))
    dims = dims_of(shape_of.broadcast(shape, out, axes))
    pairs = zip(shape, axes, strict=True)
    return IndexingMap(dims, [dims[axis] if extent == out[axis] else 0 for extent, axis in pairs])


def iota(shape: Ints, axis: int) -> IndexingMap:
    """out[d] = d[axis]. There is no operand, so the map's one result is the value itself.

    >>> print(iota((2, 3), 1))
    (d0, d1) -> (d1), domain: d0 in [0, 1], d1 in [0, 2]
    """
    dims = dims_of(as_shape(shape))
    return IndexingMap(dims, [dims[as_axes([axis], "axis", len(dims))[0]]])


def transpose(shape: Ints, permutation: Ints) -> IndexingMap:
    """Axis `i` of the output is axis `permutation[i]` of x.

    >>> print(transpose((2, 3), (1, 0)))
    (d0, d1) -> (d1, d0), domain: d0 in [0, 2], d1 in [0, 1]
    """
    shape = as_shape(shape)
    axes = as_axes(permutation, "permutation", len(shape))
    dims = dims_of(shape_of.transpose(shape, axes))
    return IndexingMap(dims, placed(axes, dims))


def reverse(shape: Ints, axes: Ints) -> IndexingMap:
    """out[d] = x[extent - 1 - d] along `axes`.

    >>> print(reverse((8,), [0]))
    (d0) -> (-d0 + 7), domain: d0 in [0, 7]
    """
    dims = dims_of(as_shape(shape))
    flipped = as_axes(axes, "axes", len(dims))
    return IndexingMap(dims, [d.upper - d if d.index in flipped else d for d in dims])


def slice(shape: Ints, starts: Ints, limits: Ints, strides: Ints | None = None) -> IndexingMap:
    """out[d] = x[start + stride * d] along every axis, up to but without the limit.

    >>> print(slice((10,), [1], [8], [3]))
    (d0) -> (d0 * 3 + 1), domain: d0 in [0, 2]
    """
    shape = as_shape(shape)
    first, stops = as_ints(starts, "starts"), as_ints(limits, "limits")
    steps = (1,) * len(shape) if strides is None else as_ints(strides, "strides")
    dims = dims_of(shape_of.slice(shape, first, stops, steps))
    return IndexingMap(dims, [a + step * d for a, step, d in zip(first, steps, dims, strict=True)])


def concatenate(shapes: Iterable[Ints], axis: int) -> tuple[IndexingMap, ...]:
    """out[d] = x[d - start] along `axis`. Each map's bounds are its operand's part of the output.

    >>> print(*concatenate([(2,), (3,)], 0), sep="\\n")
    (d0) -> (d0), domain: d0 in [0, 1]
    (d0) -> (d0 - 2), domain: d0 in [2, 4]
    """
    parts = [as_shape(shape, "each of shapes") for shape in as_list(shapes, "shapes")]
    if not parts:
        raise ArgumentError("shapes is empty", fix="concatenate at least one array")
    (axis,) = as_axes([axis], "axis", len(parts[0]))
    shape_of.concatenate(parts, axis)
    maps, start = [], 0
    for shape in parts:
        dims = list(dims_of(shape))
        dims[axis] = dims[axis].within(start, start + shape[axis] - 1)
        maps.append(IndexingMap(dims, [d - d.lower for d in dims]))
        start += shape[axis]
    return tuple(maps)


def pad(shape: Ints, padding: Iterable[Ints]) -> IndexingMap:
    """out[low + (interior + 1) * i] = x[i]. The padding is what lies outside the domain.

    `padding` has `(low, high)` or `(low, high, interior)` for each axis.

    >>> print(pad((3,), [(1, 2, 1)]))
    (d0) -> ((d0 - 1) floordiv 2), domain: d0 in [1, 5], (d0 - 1) mod 2 in [0, 0]
    """
    shape = as_shape(shape)
    entries = [_as_padding(entry) for entry in as_list(padding, "padding")]
    shape_of.pad(shape, entries)
    dims, index, constraints = [], [], []
    for d, (low, high, interior) in zip(dims_of(shape), entries, strict=True):
        span = dilated(d.extent, interior + 1)
        position = d.within(max(low, 0), low + span + min(high, 0) - 1)
        dims.append(position)
        index.append((position - low) // (interior + 1))
        if interior:
            constraints.append(((position - low) % (interior + 1), (0, 0)))
    return IndexingMap(dims, index, constraints=constraints)


def _as_padding(entry: Ints) -> Padding:
    numbers = as_ints(entry, "each entry of padding")
    if len(numbers) not in (2, 3):
        raise ArgumentError(
            f"{numbers} is not the padding of an axis",
            fix="pass (low, high) or (low, high, interior)",
        )
    return Padding(*numbers)


def reshape(shape: Ints, out_shape: Ints) -> IndexingMap:
    """Both arrays list the same elements in row-major order.

    Runs of axes that hold the same elements on both sides stay independent of each other.

    >>> print(reshape((2, 3, 4), (6, 4)))
    (d0, d1) -> (d0 floordiv 3, d0 mod 3, d1), domain: d0 in [0, 5], d1 in [0, 3]
    """
    shape, out = as_shape(shape), as_shape(out_shape, "out_shape")
    dims = dims_of(shape_of.reshape(shape, out))
    if shape == out:
        return IndexingMap(dims, dims)
    index: list[ExprLike] = [0] * len(shape)
    for axes, out_axes in () if 0 in shape else _matching_runs(shape, out):
        stride, flat = 1, []
        for axis in out_axes:
            flat.append((dims[axis], stride))
            stride *= out[axis]
        digits = _digits(weighted_sum(flat), [shape[axis] for axis in axes])
        for axis, digit in zip(axes, digits, strict=True):
            index[axis] = digit
    return IndexingMap(dims, index)


def _matching_runs(shape: Shape, out: Shape) -> Iterator[tuple[list[int], list[int]]]:
    """The shortest runs of axes with equal products, minor axes first, without unit axes."""
    left = [axis for axis, extent in enumerate(shape) if extent > 1]
    right = [axis for axis, extent in enumerate(out) if extent > 1]
    while left:
        axes, out_axes = [left.pop()], [right.pop()]
        size, out_size = shape[axes[0]], out[out_axes[0]]
        while size != out_size:
            if size < out_size:
                axes.append(left.pop())
                size *= shape[axes[-1]]
            else:
                out_axes.append(right.pop())
                out_size *= out[out_axes[-1]]
        yield axes, out_axes


def _digits(flat: Expr, radices: list[int]) -> Iterator[Expr]:
    """The mixed-radix digits of `flat`, lowest first."""
    stride = 1
    for radix in radices[:-1]:
        yield simplify(flat // stride % radix)
        stride *= radix
    yield simplify(flat // stride)
