"""One-call functions on elements of 1 to 7 bits, packed into flat buffers of uint8 or of words.

Element 0 sits in the low bits. Rows follow each other densely, as in XLA, unless `row_aligned`
starts each on a byte, as in YNNPACK. Bits that belong to no element are written as zeros.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import numpy.typing as npt

from symtile.arguments import Ints, as_int, as_ints
from symtile.arrays import as_operand, like_operand
from symtile.dtypes import Array, as_dtype
from symtile.errors import ArgumentError, ArgumentTypeError
from symtile.ops.cache import cached, optional_ints
from symtile.ops.packing import (
    as_tiling,
    plan_deinterleave,
    plan_interleave,
    plan_pack,
    plan_unpack,
)
from symtile.ops.transposes import plan_transpose
from symtile.plan import Elements, Packed, Plan
from symtile.plan.elements import as_packed_element


def pack_bits(
    x: Any, bits: int, *, row_aligned: bool = False, out: Any = None, threads: int | None = None
) -> Any:
    """The low `bits` of each element of `x`: integers, bools, or ml_dtypes of that width.

    >>> pack_bits([1, 2, 3], 4).tobytes().hex()
    '2103'
    """
    array = as_operand(x, "x")
    data = transpose_to_bits(
        array, range(array.ndim), bits, row_aligned=row_aligned, out=out, threads=threads
    )
    return like_operand(data, x, out)


def unpack_bits(
    data: Any,
    shape: Ints,
    bits: int,
    dtype: npt.DTypeLike,
    *,
    row_aligned: bool = False,
    out: Any = None,
    threads: int | None = None,
) -> Any:
    """An array of `shape` and `dtype`: any integer, or a type of ml_dtypes with that width.

    A signed integer takes each element's highest bit for its sign.

    >>> unpack_bits(b"\\x21\\x0f", (3,), 4, "int8").tolist()
    [1, 2, -1]
    """
    shape, packed = as_ints(shape, "shape"), _packed(bits, row_aligned)
    arguments = shape, range(len(shape)), packed
    return _run(plan_transpose, arguments, as_dtype(dtype), data, out, threads)


def transpose_to_bits(
    x: Any,
    perm: Ints | None,
    bits: int,
    *,
    row_aligned: bool = False,
    out: Any = None,
    threads: int | None = None,
) -> Any:
    """`pack_bits(x.transpose(perm), bits)`, in one pass.

    >>> transpose_to_bits([[1, 2], [3, 4]], (1, 0), 4).tobytes().hex()
    '3142'
    """
    array = _low_bytes(as_operand(x, "x"))
    arguments = array.shape, optional_ints(perm, "perm"), array.dtype
    data = _run(plan_transpose, arguments, _packed(bits, row_aligned), array, out, threads)
    return like_operand(data, x, out)


def transpose_packed(
    data: Any,
    shape: Ints,
    perm: Ints | None,
    bits: int,
    *,
    row_aligned: bool = False,
    out: Any = None,
    threads: int | None = None,
) -> Any:
    """The transpose of the packed array of `shape` in `data`, without unpacking it.

    >>> transpose_packed(b"\\x21\\x43", (2, 2), (1, 0), 4).tobytes().hex()
    '3142'
    """
    arguments = as_ints(shape, "shape"), optional_ints(perm, "perm"), _packed(bits, row_aligned)
    return _run(plan_transpose, arguments, None, data, out, threads)


def pack_packed(
    data: Any,
    shape: Ints,
    bits: int,
    inner_tiles: Ints,
    inner_dims_pos: Ints | None = None,
    outer_dims_perm: Ints | None = None,
    *,
    padding_value: object = 0,
    row_aligned: bool = False,
    out: Any = None,
    threads: int | None = None,
) -> Any:
    """`pack` of the packed array of `shape` in `data`, such as 4-bit weights. The tiles are dense.

    >>> pack_packed(b"\\x21\\x43\\x65", (2, 3), 4, (2, 2), padding_value=15).tobytes().hex()
    '2154f3f6'
    """
    packed = _packed(bits, row_aligned)
    tiles, positions, perm = as_tiling(inner_tiles, inner_dims_pos, outer_dims_perm)
    padding = as_packed_element(padding_value, packed.bits, "padding_value")
    arguments = as_ints(shape, "shape"), tiles, packed, positions, perm
    return _run(plan_pack, arguments, _packed(bits), data, out, threads, padding)


def unpack_packed(
    data: Any,
    shape: Ints,
    bits: int,
    inner_tiles: Ints,
    inner_dims_pos: Ints | None = None,
    outer_dims_perm: Ints | None = None,
    *,
    row_aligned: bool = False,
    out: Any = None,
    threads: int | None = None,
) -> Any:
    """The inverse of `pack_packed` with the same arguments.

    >>> unpack_packed(b"\\x21\\x54\\xf3\\xf6", (2, 3), 4, (2, 2)).tobytes().hex()
    '214365'
    """
    tiles, positions, perm = as_tiling(inner_tiles, inner_dims_pos, outer_dims_perm)
    arguments = as_ints(shape, "shape"), tiles, _packed(bits), positions, perm
    return _run(plan_unpack, arguments, _packed(bits, row_aligned), data, out, threads)


def interleave_packed(
    data: Any,
    shape: Ints,
    factor: int,
    bits: int,
    *,
    row_aligned: bool = False,
    out: Any = None,
    threads: int | None = None,
) -> Any:
    """`interleave` of the packed rows of `shape` in `data`.

    >>> interleave_packed(b"\\x21\\x43", (2, 2), 4, 4).tobytes().hex()
    '31004200'
    """
    arguments = as_ints(shape, "shape"), as_int(factor, "factor"), _packed(bits, row_aligned)
    return _run(plan_interleave, arguments, None, data, out, threads)


def deinterleave_packed(
    data: Any,
    shape: Ints,
    factor: int,
    bits: int,
    *,
    row_aligned: bool = False,
    out: Any = None,
    threads: int | None = None,
) -> Any:
    """The inverse of `interleave_packed` with the same arguments.

    >>> deinterleave_packed(b"\\x31\\x00\\x42\\x00", (2, 2), 4, 4).tobytes().hex()
    '2143'
    """
    arguments = as_ints(shape, "shape"), as_int(factor, "factor"), _packed(bits, row_aligned)
    return _run(plan_deinterleave, arguments, None, data, out, threads)


def _run(
    planner: Callable[..., Plan],
    arguments: tuple[object, ...],
    out_dtype: Elements | None,
    x: Any,
    out: Any,
    threads: int | None,
    padding: bytes | None = None,
) -> Any:
    """Calls the cached plan of a planner, whose `arguments` are normalised already."""
    if threads is not None:
        threads = as_int(threads, "threads")
    # A key with no keywords is quicker to build.
    return cached(_plan, planner, arguments, out_dtype, threads, padding)(x, out)


def _plan(
    planner: Callable[..., Plan],
    arguments: tuple[object, ...],
    out_dtype: Elements | None,
    threads: int | None,
    padding: bytes | None,
) -> Plan:
    options = {} if padding is None else {"padding_value": padding}
    return planner(*arguments, out_dtype=out_dtype, threads=threads, **options)


_FORMATS = {
    (bits, aligned): Packed(bits, aligned) for bits in range(1, 8) for aligned in (False, True)
}


def _packed(bits: int, row_aligned: bool = False) -> Packed:
    if not isinstance(row_aligned, (bool, np.bool_)):
        raise ArgumentTypeError(f"row_aligned must be True or False, not {row_aligned!r:.60}")
    packed = _FORMATS.get((as_int(bits, "bits"), row_aligned))
    if packed is None:
        raise ArgumentError(
            f"bits must be 1 to 7, not {bits}", fix="view wider elements as an ordinary array"
        )
    return packed


def _low_bytes(x: Array) -> Array:
    """A view of the least significant byte of each integer or bool; other types as they are."""
    if x.dtype.kind not in "iub" or x.dtype == np.uint8:
        return x
    return x[..., None].view(np.uint8)[..., -1 if x.dtype.str.startswith(">") else 0]
