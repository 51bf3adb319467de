"""Pack and unpack, as MLIR's `linalg.pack` and `linalg.unpack`."""

from typing import Any

from symtile import indexing
from symtile.arguments import Ints, as_ints, as_shape
from symtile.arrays import as_array
from symtile.errors import ArgumentError
from symtile.ops.cache import cached, optional_int, optional_ints, uncached
from symtile.plan import Elements, Plan, plan_between
from symtile.plan.elements import as_element
from symtile.plan.storage import storage_for


def pack(
    x: Any,
    inner_tiles: Ints,
    inner_dims_pos: Ints | None = None,
    outer_dims_perm: Ints | None = None,
    *,
    padding_value: object = 0,
    out: Any = None,
    threads: int | None = None,
) -> Any:
    """`x` cut into tiles: the outer axes in the order of `outer_dims_perm`, then the tiles.

    `inner_dims_pos` names the tiled axes, by default the last. Partial tiles are padded at the
    high end, and so are whole extra tiles if `out` has larger outer axes.

    >>> pack([1, 2, 3, 4, 5], (2,), padding_value=-1).tolist()
    [[1, 2], [3, 4], [5, -1]]
    """
    x = as_array(x, "x")
    # The padding may be any Python object, which a cache should neither compare nor keep.
    plan = (uncached if x.dtype.hasobject else cached)(
        plan_pack,
        x.shape,
        as_ints(inner_tiles, "inner_tiles"),
        x.dtype,
        optional_ints(inner_dims_pos, "inner_dims_pos"),
        optional_ints(outer_dims_perm, "outer_dims_perm"),
        padding_value=as_element(padding_value, x.dtype, "padding_value"),
        out_shape=None if out is None else as_array(out, "out").shape,
        threads=optional_int(threads, "threads"),
    )
    return plan(x, out)


def unpack(
    y: Any,
    shape: Ints,
    inner_tiles: Ints,
    inner_dims_pos: Ints | None = None,
    outer_dims_perm: Ints | None = None,
    *,
    out: Any = None,
    threads: int | None = None,
) -> Any:
    """The array of `shape` that `pack` turned into `y`, without the padding or extra tiles.

    >>> unpack([[1, 2], [3, 4], [5, -1]], (5,), (2,)).tolist()
    [1, 2, 3, 4, 5]
    """
    y = as_array(y, "y")
    plan = cached(
        plan_unpack,
        as_ints(shape, "shape"),
        as_ints(inner_tiles, "inner_tiles"),
        y.dtype,
        optional_ints(inner_dims_pos, "inner_dims_pos"),
        optional_ints(outer_dims_perm, "outer_dims_perm"),
        packed_shape=y.shape,
        threads=optional_int(threads, "threads"),
    )
    return plan(y, out)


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
    tiling = (
        as_ints(inner_tiles, "inner_tiles"),
        optional_ints(inner_dims_pos, "inner_dims_pos"),
        optional_ints(outer_dims_perm, "outer_dims_perm"),
    )
    least, rank = indexing.packed_shape(shape, *tiling), len(shape)
    stored = least if packed_shape is None else as_shape(packed_shape, "packed_shape")
    if (
        len(stored) != len(least)
        or stored[rank:] != least[rank:]
        or any(map(int.__lt__, stored, least))
    ):
        raise ArgumentError(
            f"a packed array of shape {stored} does not hold the tiles of {shape}",
            fix=f"pass one of shape {least}, or with larger outer axes",
        )
    target = storage_for(shape, dtype if out_dtype is None else out_dtype)
    return plan_between(
        indexing.unpack(shape, *tiling), storage_for(stored, dtype), target, threads
    )
