"""Runs steps on numpy alone: for small work, for Python objects, and before a kernel exists."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from symtile.arguments import Shape
from symtile.dtypes import Array, dtype_of
from symtile.errors import ArgumentError
from symtile.integers import ceil_div
from symtile.jit import address
from symtile.runtime.steps import (
    Cast,
    Conversion,
    Copy,
    Loop,
    Step,
    source_bits,
    source_reach,
    target_bits,
    target_reach,
)

_FEW = 1 << 13
"""So many elements can each be given an index, in temporary arrays that stay in the cache."""
_SHORT_RUN = 8


def _element_type(bits: int) -> np.dtype[Any]:
    """The type as which numpy moves `bits` fastest, with no change to any of them."""
    size = ceil_div(bits, 8)
    return np.dtype(f"u{size}" if size in (1, 2, 4, 8) else f"V{size}")


def _view(
    array: Array, start: int, shape: Sequence[int], strides: Sequence[int], dtype: np.dtype[Any]
) -> Array:
    """Strided elements that begin `start` bytes after the first of `array`."""
    if array.flags.forc and not dtype.hasobject:
        return np.ndarray(shape, dtype, array, start, strides)
    interface = {
        "version": 3,
        "data": (address(array) + start, not array.flags.writeable),
        "shape": tuple(shape),
        "strides": tuple(strides),
        "typestr": dtype.str,
        "descr": dtype.descr,
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface, base=array))


class ArraySide(NamedTuple):
    """An array, and how many bytes after its first element a step's offsets start."""

    array: Array
    start: int

    def address(self) -> int:
        return address(self.array) + self.start

    def elements(
        self, offset: int, shape: list[int], strides: list[int], dtype: np.dtype[Any]
    ) -> Array:
        """A view of whole-byte elements."""
        return _view(self.array, self.start + offset // 8, shape, [s // 8 for s in strides], dtype)


def is_strided_copy(step: Copy) -> bool:
    """Whether `StridedViews` can run a copy: its elements are whole bytes, and are not split."""
    return step.bits >= 8 and step.conversion is not Conversion.EF57


class StridedViews:
    """A copy of whole bytes, which may cast floats, as an assignment between two numpy views."""

    def __init__(self, step: Copy) -> None:
        self.source_dtype = self.target_dtype = _element_type(step.bits)
        if isinstance(cast := step.conversion, Cast):
            self.source_dtype, self.target_dtype = dtype_of(cast.source), dtype_of(cast.target)
        self.casts = cast is not None
        self.widens_first = np.float32 not in (self.source_dtype, self.target_dtype)
        """ml_dtypes lacks casts between some narrow floats, so those go through float32."""
        self.shape = tuple([loop.extent for loop in step.loops])
        self.source_strides = tuple([loop.source_stride // 8 for loop in step.loops])
        self.target_strides = tuple([loop.target_stride // 8 for loop in step.loops])
        self.source_offset, self.target_offset = step.source_offset // 8, step.target_offset // 8
        self.parts = _parts(self.shape)

    def run(self, source: Array, target: Array, source_start: int, target_start: int) -> None:
        """Runs the copy, whose reach has been checked. The starts are bytes."""
        source_start += self.source_offset
        target_start += self.target_offset
        read = _view(source, source_start, self.shape, self.source_strides, self.source_dtype)
        written = _view(target, target_start, self.shape, self.target_strides, self.target_dtype)
        if self.casts:
            with np.errstate(all="ignore"):
                written[...] = read.astype(np.float32) if self.widens_first else read
        elif self.parts:
            for part in self.parts:
                written[part] = read[part]
        else:
            written[...] = read


def _parts(shape: Shape) -> list[tuple[Any, ...]]:
    """An index for each point of the short last axes, if a large array has such axes.

    numpy's inner loop is the last axis, and starting it takes as long as moving a dozen elements.
    """
    if math.prod(shape) >= _FEW:
        for axis in range(1, len(shape)):
            if math.prod(shape[axis:]) <= _SHORT_RUN < shape[axis - 1]:
                return [(..., *point) for point in itertools.product(*map(range, shape[axis:]))]
    return []


def run_copy(step: Copy, source: ArraySide, target: ArraySide) -> None:
    """Runs a copy whose reach has been checked, all at once. `BlockedCopy` cuts up a large one."""
    if target.array.dtype.hasobject:
        dtype = target.array.dtype
        _written(step, target, dtype)[...] = _read(step, source, dtype)
    elif is_strided_copy(step):
        StridedViews(step).run(source.array, target.array, source.start, target.start)
    elif step.conversion is Conversion.EF57:
        _split_floats(step, source, target)
    elif isinstance(step.conversion, Cast):
        _extend_integers(step, step.conversion, source, target)
    elif all(_period(loop) == 1 for loop in step.loops):
        _copy_phase(step, source, target)
    else:
        _copy_each_packed(step, source, target)


def scatter(
    elements: Array, bits: int, target: ArraySide, offset: int, strides: Sequence[int]
) -> None:
    """Stores an array of elements, one a byte if they are to be packed."""
    moves = zip(elements.shape, elements.strides, strides, strict=True)
    loops = tuple(Loop(extent, 8 * here, there) for extent, here, there in moves)
    step = Copy(loops, bits, 0, offset, Conversion.NARROW if bits < 8 else None)
    run_copy(step, ArraySide(elements, 0), target)


def constant(value: object, bits: int, target: Array) -> Array:
    """A fill value as an array of rank 0."""
    if target.dtype.hasobject:
        holder = np.empty((), target.dtype)
        holder[()] = value
        return holder
    if not isinstance(value, bytes) or len(value) != ceil_div(bits, 8):
        raise ArgumentError(f"an element of {bits} bits cannot be filled with {value!r:.60}")
    return np.frombuffer(value, _element_type(bits)).reshape(())


def boxes(extents: Sequence[int], room: int = _FEW) -> Iterator[tuple[range, ...]]:
    """Boxes of at most `room` points that cover `extents`, and are longest on the last axes."""
    cuts = []
    for extent in reversed(extents):
        size = min(extent, room)
        cuts.append([range(low, min(low + size, extent)) for low in range(0, extent, size)])
        room //= size
    return itertools.product(*reversed(cuts))


def phases(step: Copy) -> Iterator[Copy]:
    """`step` cut into parts with whole-byte strides, whose elements share a place in the byte."""
    periods = list(map(_period, step.loops))
    firsts = [range(min(n, loop.extent)) for n, loop in zip(periods, step.loops, strict=True)]
    for point in itertools.product(*firsts):
        loops, read, written = [], step.source_offset, step.target_offset
        for loop, n, first in zip(step.loops, periods, point, strict=True):
            count = ceil_div(loop.extent - first, n)
            loops.append(Loop(count, n * loop.source_stride, n * loop.target_stride))
            read, written = read + first * loop.source_stride, written + first * loop.target_stride
        yield replace(step, loops=tuple(loops), source_offset=read, target_offset=written)


def _period(loop: Loop) -> int:
    """The fewest iterations that move both positions by whole bytes."""
    return 8 // math.gcd(8, loop.source_stride, loop.target_stride)


def _read(step: Copy, source: ArraySide, dtype: np.dtype[Any]) -> Array:
    shape = [loop.extent for loop in step.loops]
    strides = [loop.source_stride for loop in step.loops]
    return source.elements(step.source_offset, shape, strides, dtype)


def _written(step: Step, target: ArraySide, dtype: np.dtype[Any]) -> Array:
    shape = [loop.extent for loop in step.loops]
    strides = [loop.target_stride for loop in step.loops]
    return target.elements(step.target_offset, shape, strides, dtype)


def _copy_phase(step: Copy, source: ArraySide, target: ArraySide) -> None:
    """Moves packed elements that all start at the same place in their bytes."""
    byte, shift = _element_type(8), step.source_offset % 8
    values = _read(step, source, byte) >> shift
    if shift + source_bits(step) > 8:
        following = replace(step, source_offset=step.source_offset + 8)
        values |= _read(following, source, byte) << (8 - shift)
    values &= (1 << step.bits) - 1
    shift, mask = step.target_offset % 8, (1 << target_bits(step)) - 1
    written = _written(step, target, byte)
    written &= ~(mask << shift) & 0xFF
    written |= values << shift
    if shift + target_bits(step) > 8:
        written = _written(replace(step, target_offset=step.target_offset + 8), target, byte)
        written &= ~(mask >> (8 - shift)) & 0xFF
        written |= values >> (8 - shift)


def _copy_each_packed(step: Copy, source: ArraySide, target: ArraySide) -> None:
    """Moves a few packed elements with any strides, by an index for each."""
    reads, writes = np.array([step.source_offset]), np.array([step.target_offset])
    for loop in step.loops:
        reads = np.add.outer(reads, np.arange(loop.extent) * loop.source_stride).ravel()
        writes = np.add.outer(writes, np.arange(loop.extent) * loop.target_stride).ravel()
    (read_from, read_to), (written_from, written_to) = source_reach(step), target_reach(step)
    byte, bits = _element_type(8), target_bits(step)
    old = source.elements(8 * read_from, [read_to - read_from], [8], byte)
    new = target.elements(8 * written_from, [written_to - written_from], [8], byte)
    writes -= 8 * written_from
    values = read_fields(old, reads - 8 * read_from, step.bits)
    changes = (values ^ read_fields(new, writes, bits)) << (writes & 7)
    np.bitwise_xor.at(new, writes >> 3, changes.astype(byte))
    if 8 % bits:
        np.bitwise_xor.at(new, (writes + bits - 1) >> 3, (changes >> 8).astype(byte))


def read_fields(data: Array, positions: Array, bits: int) -> Array:
    """The fields of up to 8 `bits` at bit `positions` of an array of bytes."""
    words = data[positions >> 3]
    if 8 % bits:  # A field may end in the next byte.
        words = words | data[(positions + bits - 1) >> 3].astype(np.uint16) << 8
    fields: Array = (words >> (positions & 7)) & ((1 << bits) - 1)
    return fields


def _extend_integers(step: Copy, cast: Cast, source: ArraySide, target: ArraySide) -> None:
    written = _written(step, target, dtype_of(cast.target))
    values = np.zeros(written.shape, np.int8)
    moves = zip(step.loops, values.strides, strict=True)
    loops = tuple(replace(loop, target_stride=8 * stride) for loop, stride in moves)
    widening = Copy(loops, step.bits, step.source_offset, 0, Conversion.WIDEN)
    run_copy(widening, source, ArraySide(values, 0))
    spare = (8 - step.bits) * cast.is_signed
    written[...] = values << spare >> spare


def _split_floats(step: Copy, source: ArraySide, target: ArraySide) -> None:
    values = _read(step, source, np.dtype(np.float64))
    with np.errstate(all="ignore"):
        high = values.astype(np.float32)
        low = np.where(np.isfinite(high), values - high, 0).astype(np.float32)
    _written(step, target, high.dtype)[...] = high
    second = replace(step, target_offset=step.target_offset + step.pair_stride)
    _written(second, target, low.dtype)[...] = low
