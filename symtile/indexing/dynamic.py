"""Rules for operations whose offsets are known only when the program runs.

Runtime variable `k` is component `k` of the start index, after XLA has clamped it so that the
slice fits. Its bounds are those of that clamp.
"""

from collections.abc import Sequence

from symtile.affine import Expr, IndexingMap, Kind, Var, as_expr, dims_of
from symtile.arguments import Ints, Shape, as_axes, as_int, as_ints, as_shape
from symtile.indexing import shapes as shape_of
from symtile.indexing.common import inside
from symtile.indexing.shapes import other_axes, require_slice_fits


def dynamic_slice(shape: Ints, sizes: Ints) -> IndexingMap:
    """out[d] = x[d + start].

    >>> print(dynamic_slice((10,), (4,)))
    (d0){rt0} -> (d0 + rt0), domain: d0 in [0, 3], rt0 in [0, 6]
    """
    shape = as_shape(shape)
    sizes = _as_slice_sizes(sizes, "sizes", shape)
    dims, starts = dims_of(sizes), _starts(shape, sizes, range(len(shape)))
    return IndexingMap(dims, [d + r for d, r in zip(dims, starts, strict=True)], runtime=starts)


def dynamic_update_slice(shape: Ints, update_shape: Ints) -> tuple[IndexingMap, IndexingMap]:
    """out[d] = update[d - start] in the second map's domain, and x[d] elsewhere.

    The first map is the identity: which part of x survives is not known ahead.

    >>> print(dynamic_update_slice((10,), (4,))[1])
    (d0){rt0} -> (d0 - rt0), domain: d0 in [0, 9], rt0 in [0, 6], d0 - rt0 in [0, 3]
    """
    shape = as_shape(shape)
    sizes = _as_slice_sizes(update_shape, "update_shape", shape)
    dims, starts = dims_of(shape), _starts(shape, sizes, range(len(shape)))
    index = [d - r for d, r in zip(dims, starts, strict=True)]
    update = IndexingMap(dims, index, runtime=starts, constraints=inside(index, sizes))
    return IndexingMap(dims, dims), update


def gather(
    shape: Ints,
    indices_shape: Ints,
    offset_dims: Ints,
    collapsed_slice_dims: Ints,
    start_index_map: Ints,
    index_vector_dim: int,
    slice_sizes: Ints,
    operand_batching_dims: Ints = (),
    start_indices_batching_dims: Ints = (),
) -> tuple[IndexingMap, IndexingMap]:
    """out[batch, offset] = x[indices[batch] + offset], with the attributes of XLA's gather.

    The second map reads `indices`. Its range variable runs over the components of the start
    index, so runtime variable `k` of the first map is the element that it reads at `s0 = k`.

    >>> rows, ids = gather((100, 8), (5, 1), [1], [0], [0], 1, (1, 8))
    >>> print(rows.results, ids.results)
    (rt0, d1) (d0, s0)
    """
    shape, indices = as_shape(shape), as_shape(indices_shape, "indices_shape")
    rank, sizes = len(shape), as_ints(slice_sizes, "slice_sizes")
    collapsed = as_axes(collapsed_slice_dims, "collapsed_slice_dims", rank)
    started = as_axes(start_index_map, "start_index_map", rank)
    batching = as_axes(operand_batching_dims, "operand_batching_dims", rank)
    paired = as_axes(start_indices_batching_dims, "start_indices_batching_dims", len(indices))
    vector_axis = as_int(index_vector_dim, "index_vector_dim")
    batch_axes = other_axes(len(indices), [vector_axis])
    sliced = other_axes(rank, collapsed + batching)
    offset_axes = as_axes(offset_dims, "offset_dims", len(batch_axes) + len(sliced))
    attributes = offset_axes, collapsed, started, vector_axis, sizes, batching, paired
    dims = dims_of(shape_of.gather(shape, indices, *attributes))

    out_batch_axes = other_axes(len(dims), offset_axes)
    batch = {axis: dims[out] for axis, out in zip(batch_axes, out_batch_axes, strict=True)}
    starts = _starts(shape, sizes, started)
    index: list[Expr] = [as_expr(0)] * rank
    addends = [*[dims[out] for out in offset_axes], *starts, *[batch[axis] for axis in paired]]
    for axis, addend in zip(sliced + started + batching, addends, strict=True):
        index[axis] += addend
    component = Var(Kind.RANGE, 0, 0, len(started) - 1)
    where = [batch.get(axis, component) for axis in range(len(indices))]
    return IndexingMap(dims, index, runtime=starts), IndexingMap(dims, where, ranges=[component])


def _starts(shape: Shape, sizes: Shape, axes: Sequence[int]) -> tuple[Var, ...]:
    return dims_of([shape[axis] - sizes[axis] + 1 for axis in axes], Kind.RUNTIME)


def _as_slice_sizes(values: Ints, name: str, shape: Shape) -> Shape:
    sizes = as_ints(values, name)
    require_slice_fits(shape, sizes)
    return sizes
