"""Runs a large copy of whole bytes on numpy, a block at a time, within a few times a kernel's time.

Left alone, numpy walks the target in order and converts one short run at a time. Here a block has
long runs in both arrays and fits the cache. If it is cast, or its rows lie far apart, it is first
copied to a buffer in the source's order, and rearranged from there.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from symtile.arguments import Shape
from symtile.dtypes import Array
from symtile.integers import ceil_div
from symtile.jit import LINE_BITS, parallel
from symtile.runtime.fallback import ArraySide, StridedViews
from symtile.runtime.steps import Copy, Loop, normalize, target_bits, widen_elements

_BLOCK_BITS = 8 << 19
_LONG_RUN = 32
"""numpy moves a run of this many elements at nearly full speed, even if each has its own line."""

_BlockCopy: TypeAlias = Callable[[Array, Array, int, int], None]
"""Copies one block, given both arrays and the bytes at which it starts in each."""


class BlockedCopy:
    """A normalised copy of whole bytes, with no conversion or a cast between floats."""

    def __init__(self, step: Copy, block_bits: int = _BLOCK_BITS) -> None:
        self._step = step
        widest = 32 if step.conversion else step.bits  # A cast goes through float32.
        self._shape = _block_shape(step.loops, block_bits // widest)
        axes = zip(step.loops, self._shape, strict=True)
        self._counts = [ceil_div(loop.extent, size) for loop, size in axes]
        self.count = math.prod(self._counts)
        self._copy_for = functools.cache(functools.partial(_block_copy, step))

    def run(self, source: ArraySide, target: ArraySide, threads: int) -> None:
        """Runs the copy, whose reach has been checked."""
        share = ceil_div(self.count, threads)

        def run_turn(turn: int) -> None:
            # Blocks that run at once lie far apart, so that no two threads fault in one page.
            if (number := turn % threads * share + turn // threads) < self.count:
                self.run_block(number, source, target)

        parallel(run_turn, threads * share, threads)

    def run_block(self, number: int, source: ArraySide, target: ArraySide) -> None:
        """Copies one of the `count` blocks, which are numbered in the target's order."""
        shape, read, written = list(self._shape), source.start, target.start
        for axis in reversed(range(len(shape))):
            number, place = divmod(number, self._counts[axis])
            loop, first = self._step.loops[axis], place * shape[axis]
            shape[axis] = min(shape[axis], loop.extent - first)
            read += first * loop.source_stride // 8
            written += first * loop.target_stride // 8
        self._copy_for(tuple(shape))(source.array, target.array, read, written)


def _block_shape(loops: Sequence[Loop], room: int) -> Shape:
    """The extents of a block of at most `room` points, or of one, with long runs in both arrays.

    The source and the target take turns to double their innermost loop that is not yet whole.

    >>> _block_shape([Loop(1000, 8, 16000), Loop(2000, 8000, 8)], room=4096)
    (63, 63)
    """
    sizes = [1] * len(loops)
    for order in itertools.cycle([_source_order(loops), range(len(loops))[::-1]]):
        axis = next((axis for axis in order if sizes[axis] < loops[axis].extent), None)
        if axis is None or 2 * math.prod(sizes) > room:
            break
        sizes[axis] = min(2 * sizes[axis], loops[axis].extent)
    # The blocks along each loop are made about equal, so that the last is not a sliver.
    axes = zip(loops, sizes, strict=True)
    return tuple([ceil_div(loop.extent, ceil_div(loop.extent, size)) for loop, size in axes])


def _source_order(loops: Sequence[Loop]) -> list[int]:
    """The numbers of the loops, from the innermost in the source to the outermost."""
    return sorted(range(len(loops)), key=lambda axis: abs(loops[axis].source_stride))


def _block_copy(step: Copy, shape: Shape) -> _BlockCopy:
    loops = [replace(loop, extent=size) for loop, size in zip(step.loops, shape, strict=True)]
    block = normalize(replace(step, loops=tuple(loops)))
    if not _needs_buffer(block):
        return StridedViews(block).run
    bits = target_bits(block)
    strides, buffer_bits = _buffer_layout(block.loops, bits)
    axes = list(zip(block.loops, strides, strict=True))
    loads = tuple([Loop(loop.extent, loop.source_stride, stride) for loop, stride in axes])
    stores = tuple([Loop(loop.extent, stride, loop.target_stride) for loop, stride in axes])
    load = StridedViews(normalize(replace(block, loops=loads, target_offset=0)))
    store = StridedViews(widen_elements(Copy(stores, bits, 0, block.target_offset)))

    def copy_through_buffer(source: Array, target: Array, read: int, written: int) -> None:
        buffer = np.empty(buffer_bits // 8, np.uint8)
        load.run(source, buffer, read, 0)
        store.run(buffer, target, 0, written)

    return copy_through_buffer


def _needs_buffer(block: Copy) -> bool:
    """Whether the target's order would cast short or strided runs, or read from many rows."""
    if len(block.loops) < 2:
        return False
    inner = block.loops[-1]
    if block.conversion:
        return inner.extent <= _LONG_RUN or inner.source_stride != block.bits
    is_strided = block.bits < LINE_BITS < abs(inner.source_stride)
    return is_strided and inner.extent > _LONG_RUN


def _buffer_layout(loops: Sequence[Loop], bits: int) -> tuple[list[int], int]:
    """The stride of each loop in a buffer that has the source's order, and the buffer's bits."""
    strides, size = [0] * len(loops), bits
    for axis in _source_order(loops):
        if loops[axis].extent >= _LONG_RUN and size % (8 * LINE_BITS) == 0:
            size += LINE_BITS  # Otherwise these rows would compete for a few sets of the cache.
        strides[axis] = size
        size *= loops[axis].extent
    return strides, size
