"""Runs a gather that only changes tilings as two strided copies, a block at a time.

Between two tilings of which neither divides the other, no few strided copies will do. But one copy
takes whole tiles of the source to a plain array, and a second takes that to whole tiles of the
target. The plain array is a buffer, which holds one block and stays in the cache.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from symtile.affine import Bound, Expr, independent_groups, weighted_sum
from symtile.arrays import row_major
from symtile.dtypes import Array
from symtile.integers import ceil_div, round_up
from symtile.jit import (
    LINE,
    Function,
    IrValue,
    Machine,
    NativeJob,
    Struct,
    address,
    claimed_items,
    compiler,
    run_alone,
)
from symtile.runtime.copy.task import native_job
from symtile.runtime.gather_kernel import GatherAxis, GatherKernel
from symtile.runtime.steps import Copy, Loop, extent_of

_LONGEST_AXIS = 1 << 20
_MOST_BUFFER_BYTES = 3 << 18
_WIDTH = 4
"""How much longer a block is on its last axis, along which the source has its longest runs."""


class _Digit(NamedTuple):
    extent: int
    stride: int


@dataclass(frozen=True)
class _PlainAxis:
    """An axis of the plain array, whose index is a number with digits in each of the two arrays.

    Digits go from the innermost out, and the last counts tiles. Past `extent`, there is padding.
    """

    extent: int
    offset: int
    source: tuple[_Digit, ...]
    target: tuple[_Digit, ...]

    def room(self, tiles: int) -> int:
        """The whole tiles of the source that so many of the target may lie in, in elements."""
        tile = _tile(self.source)
        return round_up(tiles * _tile(self.target) + tile - 1, tile)

    def spans(self, tiles: int) -> list["_Span"]:
        """The axis, cut into blocks of so many tiles of the target."""
        read, written, spans = _tile(self.source), _tile(self.target), []
        for first in range(0, self.target[-1].extent, tiles):
            target = range(first, min(first + tiles, self.target[-1].extent))
            start, stop = target.start * written, min(target.stop * written, self.extent)
            source = range(start // read, ceil_div(stop, read))
            spans.append(_Span(source, target, start % read, self.extent - source.start * read))
        return spans


class _Span(NamedTuple):
    """A block along one axis: its tiles in the two arrays, and where it lies in the buffer."""

    source: range
    target: range
    start: int
    padding: int
    """Where the padding starts in the buffer, which may be past its end."""


class _RetilingParameters(Struct):
    blocks: IrValue
    ends: IrValue
    """A table of where each block's calls start, and where the last one's end."""
    fill: IrValue
    buffer_bytes: IrValue
    """The buffer starts a thread's scratch memory, and the copies have the rest."""


class _BlockCopy(Struct):
    """One copy. A block's first reads the source, and its last the buffer. Any others pad that."""

    job: IrValue
    read: IrValue
    written: IrValue


@dataclass(frozen=True)
class _RetilingKernel:
    """Makes the calls. From Python, the threads would wait for each other's hold on the GIL."""

    def render(self) -> str:
        function = Function("parameters", "source", "target", "slot", "scratch")
        table, source, target, slot, buffer = function.arguments
        p = _RetilingParameters.load(table)
        with claimed_items(slot, 1, p.blocks) as block:
            first, stop = p.ends.item(block), p.ends.item(block + 1)
            with function.loop(first, stop, _BlockCopy.nbytes) as entry:
                call, is_last = _BlockCopy.load(entry), (entry + _BlockCopy.nbytes).equals(stop)
                read = is_last.choose(buffer, entry.equals(first).choose(source, p.fill))
                written = is_last.choose(target, buffer) + call.written
                run_alone(call.job, read + call.read, written, buffer + p.buffer_bytes)
        return function.finish()


class Retiling:
    """The blocks of a gather for which `find_retiling` has found `axes`."""

    def __init__(
        self,
        gather: GatherKernel,
        axes: Sequence[_PlainAxis],
        tiles: Sequence[int],
        machine: Machine,
    ) -> None:
        self._gather, self._axes, self._tiles, self._machine = gather, axes, tiles, machine
        self._shape = tuple(map(_PlainAxis.room, axes, tiles))
        self._origin = gather.position.constant + sum(axis.offset for axis in axes)
        moves = [(digit.extent - 1) * digit.stride for axis in axes for digit in axis.source]
        self.least = self._origin + sum(move for move in moves if move < 0)
        self.greatest = self._origin + sum(move for move in moves if move > 0)
        """The first and the last position that it reads, in whole tiles of the source."""

    def __str__(self) -> str:
        return f"two copies through a buffer of {'x'.join(map(str, self._shape))}"

    def compile(self, fill: Array, threads: int) -> NativeJob:
        """The job that runs all blocks, and pads with the one element of `fill`."""
        bits, machine = self._gather.bits, self._machine
        is_large = machine.outgrows_cache(math.prod(x.extent for x in self._axes) * bits // 8)
        jobs: dict[tuple[tuple[Loop, ...], bool, bool], NativeJob] = {}
        calls, counts = [], [0]
        for spans in itertools.product(*map(_PlainAxis.spans, self._axes, self._tiles)):
            copies = list(self._copies(spans))
            for number, (loops, read, written) in enumerate(copies, 1):
                far_source = is_large and number == 1
                far_target = is_large and number == len(copies)
                if (key := (loops, far_source, far_target)) not in jobs:
                    step = Copy(loops, bits)
                    jobs[key] = native_job(step, machine, prefetches=far_source, streams=far_target)
                calls.append(_BlockCopy.pack(job=jobs[key].address, read=read, written=written))
            counts.append(len(calls))
        table, blocks = np.concatenate(calls), len(counts) - 1
        ends = address(table) + _BlockCopy.nbytes * np.array(counts, np.int64)
        buffer_bytes = round_up(math.prod(self._shape) * bits // 8, LINE)
        return NativeJob(
            compiler.kernel_for(_RetilingKernel()),
            _RetilingParameters.pack(
                blocks=blocks, ends=address(ends), fill=address(fill), buffer_bytes=buffer_bytes
            ),
            min(threads, blocks),
            buffer_bytes + max(job.scratch_bytes for job in jobs.values()),
            is_brief=False,
            tables=(table, ends, fill, jobs),
        )

    def _copies(self, spans: Sequence[_Span]) -> Iterator[tuple[tuple[Loop, ...], int, int]]:
        """The loops of each of a block's copies, and the bytes at which it reads and writes."""
        strides = row_major(self._shape, self._gather.bits // 8)
        untile, tile, padding = list[Loop](), list[Loop](), []
        read, buffered, written = self._origin, 0, self._gather.target_offset
        whole = [
            Loop(extent, 0, 8 * stride) for extent, stride in zip(self._shape, strides, strict=True)
        ]
        for n, (axis, span, stride) in enumerate(zip(self._axes, spans, strides, strict=True)):
            untile += _untiling(axis.source, len(span.source), stride)
            for loop in _untiling(axis.target, len(span.target), stride):
                tile.append(Loop(loop.extent, loop.target_stride, loop.source_stride))
            read += span.source.start * axis.source[-1].stride
            written += span.target.start * axis.target[-1].stride
            buffered += span.start * stride
            if (added := span.start + len(span.target) * _tile(axis.target) - span.padding) > 0:
                loops = (*whole[:n], Loop(added, 0, 8 * stride), *whole[n + 1 :])
                padding.append((loops, 0, span.padding * stride))
        yield tuple(untile), read, 0
        yield from padding
        yield tuple(tile), buffered, written


def find_retiling(gather: GatherKernel, machine: Machine) -> Retiling | None:
    """The gather as a change of tilings, if it is one and whole tiles fit the buffer."""
    if gather.bits < 8 or gather.runtime:
        return None
    axes, free = [], list(gather.axes)
    for group in independent_groups(gather.position, gather.conditions):
        own = [axis for axis in free if axis.variable in group.variables]
        free = [axis for axis in free if axis not in own]
        axes.append(_plain_axis(own, weighted_sum(group.terms), group.constraints))
    axes += [_plain_axis([axis], weighted_sum([]), ()) for axis in free]
    if not (found := [axis for axis in axes if axis]) or len(found) < len(axes):
        return None
    found.sort(key=lambda axis: -abs(axis.source[0].stride))
    size = min(_MOST_BUFFER_BYTES, machine.cache_bytes(2) * 3 // 4)
    tiles = _block_tiles(found, size * 8 // gather.bits)
    return Retiling(gather, found, tiles, machine) if tiles else None


def _plain_axis(
    axes: Sequence[GatherAxis], position: Expr, conditions: Sequence[Bound]
) -> _PlainAxis | None:
    """Lists the positions along `axes`, and reads the source's digits off them."""
    shape = [axis.extent for axis in axes]
    if not axes or math.prod(shape) > _LONGEST_AXIS:
        return None
    indices = np.indices(shape).reshape(len(shape), -1)
    values: dict[Any, Any] = {
        axis.variable: index for axis, index in zip(axes, indices, strict=True)
    }
    inside = np.ones(indices.shape[1], bool)
    for expr, (lower, upper) in conditions:
        inside &= (expr.evaluate(values) >= lower) & (expr.evaluate(values) <= upper)
    extent = int(inside.sum())
    # Padding must come last, and within the last tile.
    if not inside[:extent].all() or extent <= inside.size - math.prod(shape[1:]):
        return None
    positions = np.broadcast_to(position.evaluate(values), inside.shape)[:extent]
    source = _digits(positions - positions[0])
    target = tuple(_Digit(axis.extent, axis.target_stride) for axis in reversed(axes))
    return _PlainAxis(extent, int(positions[0]), source, target) if source else None


def _digits(positions: Array) -> tuple[_Digit, ...] | None:
    """The digits of an index that give `positions`, which start at 0."""
    stride = int(positions[1]) if positions.size > 1 else 0
    indices = np.arange(positions.size)
    (breaks,) = np.nonzero(positions != indices * stride)
    if not breaks.size:
        return (_Digit(positions.size, stride),)
    extent = int(breaks[0])
    repeats = positions == positions[indices - indices % extent] + indices % extent * stride
    outer = _digits(positions[::extent]) if repeats.all() else None
    return (_Digit(extent, stride), *outer) if outer else None


def _block_tiles(axes: Sequence[_PlainAxis], room: int) -> list[int] | None:
    """How many tiles of the target a block has on each axis, if one fits in `room` elements.

    It grows to half of that, so that the source fits the cache too. The shortest doubles first.
    """
    tiles, growing = [1] * len(axes), set(range(len(axes)))

    def size() -> int:
        return math.prod(map(_PlainAxis.room, axes, tiles))

    while growing:
        n = min(
            growing,
            key=lambda n: tiles[n] * _tile(axes[n].target) / (_WIDTH if n == len(axes) - 1 else 1),
        )
        before, tiles[n] = tiles[n], min(2 * tiles[n], axes[n].target[-1].extent)
        if tiles[n] == before or size() > room // 2:
            tiles[n] = before
            growing.remove(n)
    return tiles if size() <= room else None


def _tile(digits: Sequence[_Digit]) -> int:
    return math.prod(digit.extent for digit in digits[:-1])


def _untiling(digits: Sequence[_Digit], tiles: int, stride: int) -> list[Loop]:
    """Loops from so many `tiles` to an axis whose elements are `stride` bytes apart."""
    loops: list[Loop] = []
    for digit in (*digits[:-1], digits[-1]._replace(extent=tiles)):
        loops.append(Loop(digit.extent, 8 * digit.stride, 8 * stride * extent_of(loops)))
    return loops
