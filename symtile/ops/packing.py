"""Pack and unpack, as MLIR's `linalg.pack` and `linalg.unpack`, and YNNPACK's interleave."""

from typing import Any

import numpy.typing as npt

from symtile import indexing
from symtile.arguments import Ints, Shape, as_int, as_ints, as_shape
from symtile.arrays import as_array, as_operand, like_operand
from symtile.errors import ArgumentError
from symtile.ops.cache import cached, optional_dtype, optional_int, optional_ints, uncached
from symtile.plan import Elements, Packed, Plan, plan_between
from symtile.plan.elements import as_element
from symtile.plan.storage import Storage, storage_for


def pack(
    x: Any,
    inner_tiles: Ints,
    inner_dims_pos: Ints | None = None,
    outer_dims_perm: Ints | None = None,
    *,
    padding_value: object = 0,
    out: Any = None,
    out_dtype: npt.DTypeLike | None = None,
    threads: int | None = None,
) -> Any:
    """`x` cut into tiles: the outer axes in the order of `outer_dims_perm`, then the tiles.

    `inner_dims_pos` names the tiled axes, by default the last. Partial tiles are padded at the
    high end, and so are whole extra tiles if `out` has larger outer axes.

    >>> pack([1, 2, 3, 4, 5], (2,), padding_value=-1).tolist()
    [[1, 2], [3, 4], [5, -1]]
    """
    array, dtype = as_operand(x, "x"), optional_dtype(out_dtype, "out_dtype")
    stored = array.dtype if dtype is None else dtype
    tiles, positions, perm = as_tiling(inner_tiles, inner_dims_pos, outer_dims_perm)
    # The padding may be any Python object, which a cache should neither compare nor keep.
    plan = (uncached if stored.hasobject else cached)(
        plan_pack,
        array.shape,
        tiles,
        array.dtype,
        positions,
        perm,
        padding_value=as_element(padding_value, stored, "padding_value"),
        out_shape=None if out is None else as_array(out, "out").shape,
        out_dtype=dtype,
        threads=optional_int(threads, "threads"),
    )
    return like_operand(plan(array, out), x, out)


def unpack(
    y: Any,
    shape: Ints,
    inner_tiles: Ints,
    inner_dims_pos: Ints | None = None,
    outer_dims_perm: Ints | None = None,
    *,
    out: Any = None,
    out_dtype: npt.DTypeLike | None = None,
    threads: int | None = None,
) -> Any:
    """The array of `shape` that `pack` turned into `y`, without the padding or extra tiles.

    >>> unpack([[1, 2], [3, 4], [5, -1]], (5,), (2,)).tolist()
    [1, 2, 3, 4, 5]
    """
    array = as_operand(y, "y")
    tiles, positions, perm = as_tiling(inner_tiles, inner_dims_pos, outer_dims_perm)
    plan = cached(
        plan_unpack,
        as_ints(shape, "shape"),
        tiles,
        array.dtype,
        positions,
        perm,
        packed_shape=array.shape,
        out_dtype=optional_dtype(out_dtype, "out_dtype"),
        threads=optional_int(threads, "threads"),
    )
    return like_operand(plan(array, out), y, out)


def plan_pack(
    shape: Ints,
    inner_tiles: Ints,
    dtype: Elements,
    inner_dims_pos: Ints | None = None,
    outer_dims_perm: Ints | None = None,
    *,
    padding_value: object = 0,
    out_shape: Ints | None = None,
    out_dtype: Elements | None = None,
    threads: int | None = None,
) -> Plan:
    """The plan behind `pack`. `out_shape` may add tiles; `dtype` and `out_dtype` may be `Packed`.

    >>> print(plan_pack((10,), (4,), "float32").map)
    (d0, d1) -> (d0 * 4 + d1), domain: d0 in [0, 2], d1 in [0, 3], d0 * 4 + d1 in [0, 9]
    """
    shape = as_shape(shape)
    m = indexing.pack(shape, inner_tiles, inner_dims_pos, outer_dims_perm, out_shape=out_shape)
    stored = tuple([d.extent for d in m.dims])
    target = storage_for(stored, dtype if out_dtype is None else out_dtype)
    padding = target.element(padding_value, "padding_value")
    return Plan(m, storage_for(shape, dtype), target, padding, threads)


def plan_unpack(
    shape: Ints,
    inner_tiles: Ints,
    dtype: Elements,
    inner_dims_pos: Ints | None = None,
    outer_dims_perm: Ints | None = None,
    *,
    packed_shape: Ints | None = None,
    out_dtype: Elements | None = None,
    threads: int | None = None,
) -> Plan:
    """The plan behind `unpack`. `shape` is the result's; `packed_shape` may have extra tiles.

    >>> print(plan_unpack((10,), (4,), "float32").map)
    (d0) -> (d0 floordiv 4, d0 mod 4), domain: d0 in [0, 9]
    """
    shape = as_shape(shape)
    tiling = as_tiling(inner_tiles, inner_dims_pos, outer_dims_perm)
    least, rank = indexing.packed_shape(shape, *tiling), len(shape)
    stored = least if packed_shape is None else as_shape(packed_shape, "packed_shape")
    has_same_tiles = len(stored) == len(least) and stored[rank:] == least[rank:]
    if not has_same_tiles or any(n < needed for n, needed in zip(stored, least, strict=True)):
        raise ArgumentError(
            f"a packed array of shape {stored} does not hold the tiles of {shape}",
            fix=f"pass one of shape {least}, or with larger outer axes",
        )
    target = storage_for(shape, dtype if out_dtype is None else out_dtype)
    return plan_between(
        indexing.unpack(shape, *tiling), storage_for(stored, dtype), target, threads
    )


def as_tiling(
    inner_tiles: Ints, inner_dims_pos: Ints | None, outer_dims_perm: Ints | None
) -> tuple[Shape, Shape | None, Shape | None]:
    """The arguments that every pack and unpack takes, as tuples of integers."""
    return (
        as_ints(inner_tiles, "inner_tiles"),
        optional_ints(inner_dims_pos, "inner_dims_pos"),
        optional_ints(outer_dims_perm, "outer_dims_perm"),
    )


def interleave(
    x: Any,
    factor: int,
    *,
    out: Any = None,
    out_dtype: npt.DTypeLike | None = None,
    threads: int | None = None,
) -> Any:
    """The flat `y[j * factor + i] = x[i, j]`, with zeros in place of the rows that `x` lacks.

    >>> interleave([[1, 2], [3, 4]], 3).tolist()
    [1, 3, 0, 2, 4, 0]
    """
    array, factor = as_operand(x, "x"), as_int(factor, "factor")
    dtype, threads = optional_dtype(out_dtype, "out_dtype"), optional_int(threads, "threads")
    plan = cached(
        plan_interleave, array.shape, factor, array.dtype, out_dtype=dtype, threads=threads
    )
    return like_operand(plan(array, out), x, out)


def deinterleave(
    y: Any,
    factor: int,
    rows: int | None = None,
    *,
    out: Any = None,
    out_dtype: npt.DTypeLike | None = None,
    threads: int | None = None,
) -> Any:
    """The first `rows` rows, by default all `factor`, that `interleave` turned into `y`.

    >>> deinterleave([1, 3, 0, 2, 4, 0], 3, rows=2).tolist()
    [[1, 2], [3, 4]]
    """
    array, factor = as_operand(y, "y"), as_int(factor, "factor", minimum=1)
    if array.ndim != 1 or array.size % factor:
        raise ArgumentError(
            f"y has shape {array.shape}, which is not {factor} interleaved rows",
            fix=f"pass a flat array whose length is a multiple of {factor}",
        )
    shape = (factor if rows is None else as_int(rows, "rows", minimum=0), array.size // factor)
    dtype, threads = optional_dtype(out_dtype, "out_dtype"), optional_int(threads, "threads")
    plan = cached(plan_deinterleave, shape, factor, array.dtype, out_dtype=dtype, threads=threads)
    return like_operand(plan(array, out), y, out)


def plan_interleave(
    shape: Ints,
    factor: int,
    dtype: Elements,
    *,
    out_dtype: Elements | None = None,
    threads: int | None = None,
) -> Plan:
    """The plan behind `interleave`. If `dtype` is `Packed`, it says how the rows lie.

    >>> plan_interleave((3, 100), 4, Packed(2)).output_size
    100
    """
    shape, interleaved = _interleaved_shapes(shape, factor)
    m = indexing.pack(shape, (), outer_dims_perm=(1, 0), out_shape=interleaved)
    target = _one_row(interleaved, dtype if out_dtype is None else out_dtype)
    return plan_between(m, storage_for(shape, dtype), target, threads)


def plan_deinterleave(
    shape: Ints,
    factor: int,
    dtype: Elements,
    *,
    out_dtype: Elements | None = None,
    threads: int | None = None,
) -> Plan:
    """The inverse of `plan_interleave` with the same arguments.

    >>> plan_deinterleave((3, 100), 4, Packed(2)).output_size
    75
    """
    shape, interleaved = _interleaved_shapes(shape, factor)
    m = indexing.transpose(shape[::-1], (1, 0))
    target = storage_for(shape, dtype if out_dtype is None else out_dtype)
    return plan_between(m, _one_row(interleaved, dtype), target, threads)


def _interleaved_shapes(shape: Ints, factor: int) -> tuple[Shape, Shape]:
    """The shape of the rows, and that of the interleaved buffer."""
    rows, columns = as_shape(shape, "the shape of the rows", rank=2)
    factor = as_int(factor, "factor", minimum=1)
    if rows > factor:
        raise ArgumentError(
            f"{rows} rows do not fit an interleave by {factor}",
            fix=f"use a factor of {rows} or more",
        )
    return (rows, columns), (columns, factor)


def _one_row(shape: Shape, dtype: Elements) -> Storage:
    return storage_for(shape, Packed(dtype.bits) if isinstance(dtype, Packed) else dtype, flat=True)
