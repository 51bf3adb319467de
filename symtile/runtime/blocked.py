"""Cuts a copy into blocks for numpy, which then runs it within a few times a kernel's time.

Left alone, numpy walks the target in order and converts one short run at a time. Here a block has
long runs in both arrays and fits the cache. If it is cast, or its rows lie far apart, it is first
copied to a buffer in the source's order, and rearranged from there.
"""

import functools
import itertools
import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np

from symtile.arguments import Shape
from symtile.dtypes import Array
from symtile.integers import ceil_div
from symtile.jit import LINE_BITS, parallel
from symtile.runtime.fallback import ArraySide, StridedViews, is_strided_copy, phases, run_copy
from symtile.runtime.steps import (
    Conversion,
    Copy,
    Loop,
    extent_of,
    normalize,
    target_bits,
    widen_elements,
)

_BLOCK_BITS = 8 << 19
_LONG_RUN = 32
"""numpy moves a run of this many elements at nearly full speed, even if each has its own line."""

_BlockCopy: TypeAlias = Callable[[Array, Array, int, int], None]
"""Copies one block, given both arrays and the bytes at which it starts in each."""


class _PlacedBlock(NamedTuple):
    copy: _BlockCopy
    points: int
    source_start: int
    target_start: int


class BlockedCopy:
    """A normalised copy. Its methods take what `StridedViews.run` does."""

    def __init__(self, step: Copy, threads: int, block_bits: int = _BLOCK_BITS) -> None:
        self._step, self._room = step, block_bits // _working_bits(step)
        self._threads = threads if step.bits >= 8 else 1  # Packed elements share their bytes.

    def run(self, source: Array, target: Array, source_start: int, target_start: int) -> None:
        blocks, threads = self._blocks, self._threads
        share = ceil_div(len(blocks), threads)

        def run_turn(turn: int) -> None:
            # Blocks that run at once lie far apart, so that no two threads fault in one page.
            if (number := turn % threads * share + turn // threads) < len(blocks):
                copy, _, read, written = blocks[number]
                copy(source, target, source_start + read, target_start + written)

        parallel(run_turn, threads * share, min(threads, len(blocks)))

    def estimate(self, source: Array, target: Array, source_start: int, target_start: int) -> float:
        """The seconds that `run` takes, from those of the first block, which this copies."""
        first, began = next(self._cut()), time.perf_counter()
        first.copy(source, target, source_start, target_start)
        blocks = extent_of(self._step.loops) / first.points
        return (time.perf_counter() - began) * blocks / self._threads

    @functools.cached_property
    def _blocks(self) -> list[_PlacedBlock]:
        return list(self._cut())

    def _cut(self) -> Iterator[_PlacedBlock]:
        """The blocks of each phase, in the target's order."""
        # A few packed elements stay in one block, which is quicker than up to 64 phases.
        is_few = extent_of(self._step.loops) <= self._room // 8
        for phase in [self._step] if is_few else phases(self._step):
            loops, copy_for = phase.loops, functools.cache(functools.partial(_block_copy, phase))
            for box in itertools.product(*map(_cuts, loops, _block_shape(loops, self._room))):
                shape, reads, writes = zip(*box, strict=True) if box else ((), (), ())
                yield _PlacedBlock(copy_for(shape), math.prod(shape), sum(reads), sum(writes))


def _working_bits(step: Copy) -> int:
    """What an element takes while numpy moves it, in temporary arrays too."""
    if step.bits < 8:
        return 64
    if step.conversion is Conversion.EF57:
        return 256
    return 32 if step.conversion else step.bits  # A cast goes through float32.


def _cuts(loop: Loop, size: int) -> list[tuple[int, int, int]]:
    """For each block along a loop: its extent, and the bytes at which it starts in both arrays."""
    return [
        (min(size, loop.extent - i), i * loop.source_stride // 8, i * loop.target_stride // 8)
        for i in range(0, loop.extent, size)
    ]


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
    if not is_strided_copy(block):
        return lambda x, y, read, written: run_copy(
            block, ArraySide(x, read), ArraySide(y, written)
        )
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
