"""Interleaving rows into one, as YNNPACK does, and its inverse."""

from typing import Any

from symtile import indexing
from symtile.arguments import Ints, Shape, as_int, as_shape
from symtile.arrays import as_array
from symtile.errors import ArgumentError
from symtile.ops.cache import cached, optional_int
from symtile.plan import Elements, Packed, Plan, plan_between
from symtile.plan.storage import Storage, storage_for


def interleave(x: Any, factor: int, *, out: Any = None, threads: int | None = None) -> Any:
    """The flat `y[j * factor + i] = x[i, j]`, with zeros in place of the rows that `x` lacks.

    >>> interleave([[1, 2], [3, 4]], 3).tolist()
    [1, 3, 0, 2, 4, 0]
    """
    x, factor = as_array(x, "x"), as_int(factor, "factor")
    threads = optional_int(threads, "threads")
    return cached(plan_interleave, x.shape, factor, x.dtype, threads=threads)(x, out)


def deinterleave(
    y: Any, factor: int, rows: int | None = None, *, out: Any = None, threads: int | None = None
) -> Any:
    """The first `rows` rows, by default all `factor`, that `interleave` turned into `y`.

    >>> deinterleave([1, 3, 0, 2, 4, 0], 3, rows=2).tolist()
    [[1, 2], [3, 4]]
    """
    y, factor = as_array(y, "y"), as_int(factor, "factor", minimum=1)
    if y.ndim != 1 or y.size % factor:
        raise ArgumentError(
            f"y has shape {y.shape}, which is not {factor} interleaved rows",
            fix=f"pass a flat array whose length is a multiple of {factor}",
        )
    shape = (factor if rows is None else as_int(rows, "rows", minimum=0), y.size // factor)
    threads = optional_int(threads, "threads")
    return cached(plan_deinterleave, shape, factor, y.dtype, threads=threads)(y, out)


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
    shape, woven = _shapes(shape, factor)
    m = indexing.pack(shape, (), outer_dims_perm=(1, 0), out_shape=woven)
    target = _one_row(woven, dtype if out_dtype is None else out_dtype)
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
    shape, woven = _shapes(shape, factor)
    m = indexing.transpose(shape[::-1], (1, 0))
    target = storage_for(shape, dtype if out_dtype is None else out_dtype)
    return plan_between(m, _one_row(woven, dtype), target, threads)


def _shapes(shape: Ints, factor: int) -> tuple[Shape, Shape]:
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
