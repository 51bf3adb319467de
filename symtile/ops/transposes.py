"""Transposes: XLA's, with strides, tilings and ef57, and YNNPACK's, on raw rows with padding."""

from dataclasses import replace
from typing import Any, Literal

import numpy as np
import numpy.typing as npt

from symtile import indexing
from symtile.affine import IndexingMap, dims_of
from symtile.arguments import Ints, Shape, as_int, as_ints, as_permutation, as_shape
from symtile.arrays import as_operand, like_operand, row_major
from symtile.dtypes import as_dtype
from symtile.errors import ArgumentError, ArgumentTypeError
from symtile.ops.cache import cached, optional_dtype, optional_int, optional_ints
from symtile.plan import Elements, Packed, Plan, plan_between
from symtile.plan.storage import Storage, Strided, storage_for
from symtile.runtime import Conversion


def transpose(
    x: Any,
    perm: Ints | None = None,
    *,
    axes: Ints | None = None,
    out: Any = None,
    out_dtype: npt.DTypeLike | None = None,
    threads: int | None = None,
) -> Any:
    """A C-contiguous copy of `x.transpose(perm)`, or `out` with those values.

    `axes` is numpy's name for `perm`. `out_dtype` casts floats in the same pass.

    >>> transpose(np.arange(6).reshape(2, 3)).tolist()
    [[0, 3], [1, 4], [2, 5]]
    """
    if type(x) is not np.ndarray:
        array = as_operand(x, "x")
        result = transpose(array, perm, axes=axes, out=out, out_dtype=out_dtype, threads=threads)
        return like_operand(result, x, out)
    if axes is not None:
        if perm is not None:
            raise ArgumentError("perm and axes are two names for one argument", fix="pass one")
        perm = axes
    if perm is not None:
        perm = as_ints(perm, "perm")
    if threads is None and out_dtype is None:
        return cached(plan_transpose, x.shape, perm, x.dtype)(x, out)
    dtype, threads = optional_dtype(out_dtype, "out_dtype"), optional_int(threads, "threads")
    return cached(plan_transpose, x.shape, perm, x.dtype, out_dtype=dtype, threads=threads)(x, out)


def plan_transpose(
    shape: Ints,
    perm: Ints | None,
    dtype: Elements,
    *,
    input_tiling: Ints = (),
    input_strides: Ints | None = None,
    output_tiling: Ints = (),
    transformation: Literal["ef57"] | None = None,
    threads: int | None = None,
    out_dtype: Elements | None = None,
) -> Plan:
    """A plan that transposes an array of `shape`.

    A tiling covers the last axes, the output's after the permutation. A tiled buffer holds whole
    tiles in row-major order, is returned flat, and has zeros for padding. `input_strides` are
    bytes, between tiles if there are any. "ef57" splits each float64 into two float32 on a new
    last axis, which `perm` may move. `dtype` and `out_dtype` may be `Packed`.

    >>> plan = plan_transpose((3, 2), (1, 0), np.int8, output_tiling=(2, 2))
    >>> plan(np.array([[1, 2], [3, 4], [5, 6]], np.int8)).tolist()
    [1, 3, 2, 4, 5, 0, 6, 0]
    """
    shape = as_shape(shape)
    input_tiling = _as_tiling(input_tiling, "input_tiling", len(shape))
    source = _source(shape, dtype, input_tiling, input_strides)
    is_ef57 = _is_ef57(transformation, source, out_dtype)
    axes = (*shape, 2) if is_ef57 else shape
    perm = _as_perm(perm, len(shape), len(axes))
    m, stored = indexing.transpose(axes, perm), tuple([axes[axis] for axis in perm])
    if input_tiling:
        m = m.then(_with_axes(indexing.unpack(shape, input_tiling), axes))
    if output_tiling := _as_tiling(output_tiling, "output_tiling", len(axes)):
        m = indexing.pack(stored, output_tiling).then(m)
        stored = indexing.packed_shape(stored, output_tiling)
    if out_dtype is None:
        out_dtype = np.float32 if is_ef57 else dtype
    target = storage_for(stored, out_dtype, flat=bool(output_tiling))
    return plan_between(m, source, target, threads, Conversion.EF57 if is_ef57 else None)


def transpose_padded(
    data: Any,
    shape: Ints,
    bits: int,
    *,
    out_shape: Ints | None = None,
    n_bytes_a: int | None = None,
    input_stride: int | None = None,
    output_stride: int | None = None,
    out: Any = None,
    threads: int | None = None,
) -> Any:
    """The transpose of a matrix of `shape` in the flat uint8 `data`, zero-padded to `out_shape`.

    Elements have 1 to 7 `bits`, or any whole bytes. Rows start on bytes, by default with no gap,
    or else the strides apart. Only the first `n_bytes_a` bytes of each input row are read, even
    if they end within an element; the rest count as zero. Gaps in `out` are left as they are.

    >>> transpose_padded(b"\\1\\2\\3\\4\\5\\6", (2, 2), 16, n_bytes_a=3, input_stride=3).tolist()
    [1, 2, 4, 5, 3, 0, 6, 0]
    """
    plan = cached(
        plan_transpose_padded,
        as_ints(shape, "shape"),
        as_int(bits, "bits"),
        out_shape=optional_ints(out_shape, "out_shape"),
        n_bytes_a=optional_int(n_bytes_a, "n_bytes_a"),
        input_stride=optional_int(input_stride, "input_stride"),
        output_stride=optional_int(output_stride, "output_stride"),
        threads=optional_int(threads, "threads"),
    )
    return plan(data, out)


def plan_transpose_padded(
    shape: Ints,
    bits: int,
    *,
    out_shape: Ints | None = None,
    n_bytes_a: int | None = None,
    input_stride: int | None = None,
    output_stride: int | None = None,
    threads: int | None = None,
) -> Plan:
    """The plan behind `transpose_padded`.

    >>> plan_transpose_padded((5, 3), 4, out_shape=(4, 8)).output_size
    16
    """
    (rows, columns), bits = as_shape(shape, rank=2), Packed(bits).bits
    stored = (columns, rows) if out_shape is None else as_shape(out_shape, "out_shape", rank=2)
    if stored[0] < columns or stored[1] < rows:
        raise ArgumentError(
            f"out_shape {stored} cannot hold the transpose", fix=f"use {(columns, rows)} or more"
        )
    target = Packed(bits, row_aligned=True, row_stride=output_stride).storage(stored)
    valid_bits = columns * bits
    if n_bytes_a is not None:
        valid_bits = min(valid_bits, 8 * as_int(n_bytes_a, "n_bytes_a", minimum=0))
    unit, tile = bits, list[int]()
    if valid_bits % bits and bits < 8:
        raise ArgumentError(
            f"n_bytes_a is {n_bytes_a}, which ends within an element of {bits} bits",
            fix=f"use a multiple of {bits}",
        )
    if valid_bits % bits:
        # Rows end within an element, so each element moves as a tile of bytes, which `pack` pads.
        unit, tile = 8, [bits // 8]
        target = replace(target, shape=(*stored, *tile), width=8, strides=(*target.strides, 8))
    stride = Packed(bits).nbytes((columns,)) if input_stride is None else input_stride
    source = Packed(unit, row_stride=stride).storage((rows, valid_bits // unit))
    m = indexing.pack(source.shape, tile, outer_dims_perm=(1, 0), out_shape=target.shape)
    return plan_between(m, source, target, threads)


def _as_tiling(tiling: Ints, name: str, rank: int) -> Shape:
    sizes = as_ints(tiling, name, minimum=1)
    if len(sizes) > rank:
        raise ArgumentError(
            f"{name} {sizes} has more entries than the array has axes",
            fix=f"give sizes for at most the last {rank}",
        )
    return sizes


def _as_perm(perm: Ints | None, rank: int, rank_with_pair: int) -> Shape:
    """A permutation of all axes. If `perm` leaves out the pair axis of ef57, that stays last."""
    given = as_ints(reversed(range(rank)) if perm is None else perm, "perm")
    listed = rank_with_pair if len(given) > rank else rank
    return (*as_permutation(given, "perm", listed), *range(listed, rank_with_pair))


def _is_ef57(transformation: object, source: Storage, out_dtype: Elements | None) -> bool:
    if transformation is None:
        return False
    if not isinstance(transformation, str) or transformation != "ef57":
        raise ArgumentError(
            f"there is no transformation {transformation!r:.60}", fix='use "ef57" or None'
        )
    if source.dtype != np.float64 or out_dtype is not None:
        raise ArgumentError(
            f"ef57 turns float64 into float32, but the input is {source}",
            fix="plan for float64 in the machine's byte order, with no out_dtype",
        )
    return True


def _source(shape: Shape, dtype: Elements, tiling: Shape, strides: Ints | None) -> Storage:
    stored = indexing.packed_shape(shape, tiling) if tiling else shape
    if strides is None:
        return storage_for(stored, dtype, flat=bool(tiling))
    if isinstance(dtype, Packed):
        raise ArgumentTypeError(
            "packed elements take no input_strides", fix="set Packed's row_stride"
        )
    dtype = as_dtype(dtype)
    between = as_ints(strides, "input_strides", length=len(shape))
    return Strided(stored, dtype, between + row_major(tiling, dtype.itemsize))


def _with_axes(m: IndexingMap, axes: Shape) -> IndexingMap:
    """`m`, extended by the identity on those of `axes` that follow its own."""
    extra = dims_of(axes)[len(m.dims) :]
    return m.replace(dims=m.dims + extra, results=m.results + extra)
