"""Conversions to, from and between layouts as XLA prints them, such as `{1,0:T(8,128)(2,1)}`."""

import math
from typing import Any

import numpy.typing as npt

from symtile import indexing
from symtile.arguments import Ints, Shape, as_shape
from symtile.arrays import as_operand, like_operand
from symtile.dtypes import as_dtype
from symtile.errors import ArgumentError
from symtile.indexing.layouts import Layout, LayoutLike, as_layout
from symtile.ops.cache import cached, optional_dtype, optional_int
from symtile.plan import Elements, Packed, Plan, plan_between
from symtile.plan.storage import Storage, storage_for


def to_layout(
    x: Any,
    layout: LayoutLike,
    *,
    out: Any = None,
    out_dtype: npt.DTypeLike | None = None,
    threads: int | None = None,
) -> Any:
    """The flat buffer that holds `x` in `layout`, with zeros for padding.

    If the layout packs its elements, as with `E(4)`, the buffer is uint8. If it widens them,
    as `E(32)` does a bool, each element of `x` is followed by zeros up to that width.

    >>> to_layout([[1, 2, 3], [4, 5, 6]], "{1,0:T(2,2)}").tolist()
    [1, 2, 4, 5, 3, 0, 6, 0]
    """
    array = as_operand(x, "x")
    plan = cached(
        plan_layout,
        array.shape,
        array.dtype,
        output_layout=_as_key(layout, array.ndim),
        out_dtype=optional_dtype(out_dtype, "out_dtype"),
        threads=optional_int(threads, "threads"),
    )
    return like_operand(plan(array, out), x, out)


def from_layout(
    data: Any,
    shape: Ints,
    layout: LayoutLike,
    dtype: npt.DTypeLike | None = None,
    *,
    out: Any = None,
    out_dtype: npt.DTypeLike | None = None,
    threads: int | None = None,
) -> Any:
    """The array of `shape` that `data` holds in `layout`. Packed elements need their `dtype`.

    >>> from_layout([1, 2, 4, 5, 3, 0, 6, 0], (2, 3), "{1,0:T(2,2)}").tolist()
    [[1, 2, 3], [4, 5, 6]]
    """
    array, shape = as_operand(data, "data"), as_shape(shape)
    plan = cached(
        plan_layout,
        shape,
        array.dtype if dtype is None else as_dtype(dtype),
        input_layout=_as_key(layout, len(shape)),
        out_dtype=optional_dtype(out_dtype, "out_dtype"),
        threads=optional_int(threads, "threads"),
    )
    return like_operand(plan(array, out), data, out)


def plan_layout(
    shape: Ints,
    dtype: Elements,
    *,
    input_layout: LayoutLike = None,
    output_layout: LayoutLike = None,
    out_dtype: Elements | None = None,
    threads: int | None = None,
) -> Plan:
    """A plan from one layout to another. A side with no layout is an ordinary array of `shape`.

    >>> plan = plan_layout((20, 200), "bfloat16", output_layout="{1,0:T(8,128)(2,1)}")
    >>> plan.input_size, plan.output_size
    (4000, 6144)
    """
    shape = as_shape(shape)
    source = _storage(shape, input_layout, dtype)
    target = _storage(shape, output_layout, dtype if out_dtype is None else out_dtype)
    # A buffer, seen as a row-major array of its physical shape, is a bitcast of the array. If the
    # layout widens elements, the storage has one more axis: the element, and then its zeros.
    m = indexing.elementwise(shape)
    if output_layout is not None:
        stored = indexing.physical_shape(shape, output_layout)
        m = indexing.bitcast(shape, stored, layout=output_layout)
        if stored != target.shape:
            m = indexing.reshape(stored, (*stored, 1)).then(m)
    if input_layout is not None:
        stored = indexing.physical_shape(shape, input_layout)
        m = m.then(indexing.bitcast(stored, shape, out_layout=input_layout))
        if stored != source.shape:
            m = m.replace(results=(*m.results, 0))
    return plan_between(m, source, target, threads)


def padding_overhead(shape: Ints, layout: LayoutLike) -> float:
    """The padding that `layout` adds, as a fraction of the array's own elements.

    >>> padding_overhead((4, 128), "{1,0:T(8,128)}")
    1.0
    """
    shape = as_shape(shape)
    stored, own = math.prod(indexing.physical_shape(shape, layout)), math.prod(shape)
    return (stored - own) / own if own else 0.0


def _as_key(layout: LayoutLike, rank: int) -> Layout | str:
    return layout if type(layout) is str else as_layout(layout, rank)


def _storage(shape: Shape, layout: LayoutLike, dtype: Elements) -> Storage:
    if layout is None:
        return storage_for(shape, dtype)
    layout = as_layout(layout, len(shape))
    stored = indexing.physical_shape(shape, layout)
    storage, bits = storage_for(stored, dtype, flat=True), layout.element_bits
    if not bits or bits == storage.bits:
        return storage
    if bits in (1, 2, 4):
        return storage_for(stored, Packed(bits))
    # Only these types have one meaning in more bits: XLA does not say how others are widened.
    is_unsigned = storage.dtype.kind in "bu" and storage.dtype.isnative
    if is_unsigned and bits % storage.bits == 0:
        return storage_for((*stored, bits // storage.bits), dtype, flat=True)
    raise ArgumentError(
        f"the layout {layout} has elements of {bits} bits",
        cause=f"{storage.dtype} has {storage.bits}, and only bool and unsigned types are widened",
        fix=f"convert the array to a type of {bits} bits, or leave E({bits}) out",
    )
