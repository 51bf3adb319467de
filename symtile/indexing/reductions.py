"""Rules for operations that combine many elements, which range variables count."""

from collections.abc import Iterable, Sequence
from typing import SupportsIndex

from symtile.affine import Bound, Expr, IndexingMap, Interval, Kind, Var, dims_of
from symtile.arguments import Ints, as_axes, as_int, as_ints, as_permutation, as_shape
from symtile.errors import ArgumentError
from symtile.indexing import shapes as shape_of
from symtile.indexing.common import as_list
from symtile.indexing.shapes import Axes, WindowAxis, dilated, other_axes, picked, placed


def reduce(shape: Ints, axes: Ints) -> IndexingMap:
    """out[d] combines x[d, s] over all s, with one range variable for each of `axes`, ascending.

    >>> print(reduce((4, 6), [0]))
    (d0)[s0] -> (s0, d0), domain: d0 in [0, 5], s0 in [0, 3]
    """
    shape = as_shape(shape)
    reduced = tuple(sorted(as_axes(axes, "axes", len(shape))))
    kept = other_axes(len(shape), reduced)
    dims = dims_of(shape_of.reduce(shape, reduced))
    ranges = dims_of(picked(shape, reduced), Kind.RANGE)
    return IndexingMap(dims, placed([*kept, *reduced], dims + ranges), ranges=ranges)


def dot(
    lhs_shape: Ints,
    rhs_shape: Ints,
    lhs_contracting: Ints,
    rhs_contracting: Ints,
    lhs_batch: Ints = (),
    rhs_batch: Ints = (),
) -> tuple[IndexingMap, IndexingMap]:
    """out[b, i, j] sums lhs[b, i, s] * rhs[b, s, j]. Both maps have the same range variables.

    >>> print(dot((2, 3), (3, 4), [1], [0])[1])
    (d0, d1)[s0] -> (s0, d1), domain: d0 in [0, 1], d1 in [0, 3], s0 in [0, 2]
    """
    lhs, rhs = as_shape(lhs_shape, "lhs_shape"), as_shape(rhs_shape, "rhs_shape")
    lhs_contracting = as_axes(lhs_contracting, "lhs_contracting", len(lhs))
    rhs_contracting = as_axes(rhs_contracting, "rhs_contracting", len(rhs))
    lhs_batch = as_axes(lhs_batch, "lhs_batch", len(lhs))
    rhs_batch = as_axes(rhs_batch, "rhs_batch", len(rhs))
    dims = dims_of(shape_of.dot(lhs, rhs, lhs_contracting, rhs_contracting, lhs_batch, rhs_batch))
    ranges = dims_of(picked(lhs, lhs_contracting), Kind.RANGE)
    first_row, first_column = len(lhs_batch), len(lhs) - len(lhs_contracting)

    def operand_map(named: Axes, free: tuple[Var, ...]) -> IndexingMap:
        axes = named + other_axes(len(named) + len(free), named)
        return IndexingMap(dims, placed(axes, dims[:first_row] + ranges + free), ranges=ranges)

    return (
        operand_map(lhs_batch + lhs_contracting, dims[first_row:first_column]),
        operand_map(rhs_batch + rhs_contracting, dims[first_column:]),
    )


def reduce_window(shape: Ints, window: Iterable[WindowAxis | int]) -> IndexingMap:
    """out[d] combines x[d * stride + s * dilation - low]. Padding lies outside the domain.

    Each axis whose window size is not 1 has a range variable. A bare integer is a size.

    >>> print(reduce_window((9,), [WindowAxis(3, stride=2)]))
    (d0)[s0] -> (d0 * 2 + s0), domain: d0 in [0, 3], s0 in [0, 2]
    """
    shape = as_shape(shape)
    axes = _as_window(window)
    dims = dims_of(shape_of.reduce_window(shape, axes))
    ranges = dims_of([w.size for w in axes if w.size != 1], Kind.RANGE)
    unused = iter(ranges)
    taps = [0 if w.size == 1 else next(unused) for w in axes]
    index, constraints = _slide(axes, shape, dims, taps)
    return IndexingMap(dims, index, ranges=ranges, constraints=constraints)


def convolution(
    shape: Ints,
    kernel_shape: Ints,
    window: Iterable[WindowAxis | int] | None = None,
    input_axes: Ints | None = None,
    kernel_axes: Ints | None = None,
    output_axes: Ints | None = None,
    feature_groups: int = 1,
    batch_groups: int = 1,
) -> tuple[IndexingMap, IndexingMap]:
    """out[b, o, d] sums x[b, c, d * stride + s * dilation - low] * kernel[o, c, s].

    The input's and the output's axes are listed as (batch, feature, spatial...), and the kernel's
    as (output feature, input feature, spatial...). Each defaults to that very order. Both maps
    have the same range variables: one for each spatial axis, and then one for the input features
    of a group.

    >>> print(convolution((1, 4, 9), (8, 4, 3))[0].results)
    (d0, s1, d2 + s0)
    """
    shape = as_shape(shape)
    rank = len(shape)
    kernel_shape = as_shape(kernel_shape, "kernel_shape", rank=rank)
    x_axes = _axis_order(input_axes, "input_axes", rank)
    k_axes = _axis_order(kernel_axes, "kernel_axes", rank)
    out_axes = _axis_order(output_axes, "output_axes", rank)
    axes = _as_window(picked(kernel_shape, k_axes[2:]) if window is None else window)
    groups = as_int(feature_groups, "feature_groups"), as_int(batch_groups, "batch_groups")
    dims = dims_of(
        shape_of.convolution(shape, kernel_shape, axes, x_axes, k_axes, out_axes, *groups)
    )
    b, o, *spatial = (dims[axis] for axis in out_axes)
    *taps, c = ranges = dims_of(picked(kernel_shape, (*k_axes[2:], k_axes[1])), Kind.RANGE)
    index, constraints = _slide(axes, picked(shape, x_axes[2:]), spatial, taps)
    feature_group, batch_group = (_group_of(o, count) for count in groups)
    x_index = [batch_group * b.extent + b, feature_group * c.extent + c, *index]
    k_index = [o, c, *[s.upper - s if w.reversed else s for w, s in zip(axes, taps, strict=True)]]
    return (
        IndexingMap(dims, placed(x_axes, x_index), ranges=ranges, constraints=constraints),
        IndexingMap(dims, placed(k_axes, k_index), ranges=ranges),
    )


def _slide(
    window: list[WindowAxis], shape: Sequence[int], dims: Sequence[Var], taps: Sequence[Var | int]
) -> tuple[list[Expr], list[Bound]]:
    """The index under each tap, and the constraints that leave out padding and holes."""
    index, constraints = [], []
    for w, extent, d, s in zip(window, shape, dims, taps, strict=True):
        position = d * w.stride + s * w.dilation - w.low
        index.append(position // w.base_dilation)
        constraints.append(Bound(position, Interval(0, dilated(extent, w.base_dilation) - 1)))
        constraints.append(Bound(position % w.base_dilation, Interval(0, 0)))
    return index, [bound for bound in constraints if not bound.always]


def _group_of(feature: Var, groups: int) -> Expr | int:
    """Which of `groups` equal groups an output feature is in."""
    size = feature.extent // groups
    return 0 if size == feature.extent else feature // size


def _axis_order(axes: Ints | None, name: str, rank: int) -> tuple[int, ...]:
    return as_permutation(range(rank) if axes is None else axes, name, rank)


def _as_window(window: Iterable[WindowAxis | int]) -> list[WindowAxis]:
    axes = []
    for entry in as_list(window, "window"):
        is_size = isinstance(entry, SupportsIndex)
        numbers = as_ints([entry] if is_size else entry, "each entry of window")
        if not 1 <= len(numbers) <= len(WindowAxis._fields):
            raise ArgumentError(f"{numbers} is not a window's axis", fix="pass a WindowAxis")
        defaults = WindowAxis(0)[len(numbers) :]
        axes.append(WindowAxis._make([*numbers, *defaults]))
    return axes
