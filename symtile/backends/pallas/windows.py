"""Turns a tile's box into what Pallas can fetch: a block within the array that holds the box."""

from __future__ import annotations

from typing import NamedTuple

from symtile.affine import Bound, Expr, Interval, Kind, Var, dims_of, simplify, substitution
from symtile.arguments import Shape
from symtile.backends.pallas.rounding import (
    LANES,
    LARGEST_INDEX,
    SUBLANES,
    RoundedAxis,
    alignments,
    round_axis,
)
from symtile.errors import UnsupportedError
from symtile.kernel.blocks import Block


class WindowSpan(NamedTuple):
    """One axis of the dense window around a box. `start` depends on the grid and on offsets."""

    start: Expr
    size: int
    extent: int  # of the array
    take: slice  # from the window to the box


class BlockMask(NamedTuple):
    """An array of `shape`, true where `bounds` hold. Range variable n indexes axis n."""

    shape: Shape
    bounds: list[Bound]


class Window:
    """A block at fixed, valid sizes. `fetched` is what a spec takes, so as to hold `axes`."""

    def __init__(self, block: Block, sizes: Shape) -> None:
        self.block = block
        self.sizes = sizes
        tile = block.node.tile
        self.offsets = tile.grid_map(sizes)
        values = tile.constraints.bind(sizes)
        self.axes = []
        for offset, size, stride, window, extent in zip(
            self.offsets.results, block.sizes, block.strides, block.window, block.shape, strict=True
        ):
            step = stride.evaluate(values)
            last = (size.evaluate(values) - 1) * step
            start = offset + min(last, 0)
            take = slice(-last if step < 0 else None, None, None if step == 1 else step)
            self.axes.append(WindowSpan(start, window.evaluate(values), extent, take))
        self._require_expressible()
        self.fetch(is_tiled=False)

    def fetch(self, *, is_tiled: bool) -> None:
        """Chooses the block. If it `is_tiled`, axes that no tile size aligns are rounded out."""
        self.fetched = self._rounded(is_tiled, by_element=False)
        if not all(axis.is_blocked for axis in self.fetched):
            self.fetched = self._rounded(is_tiled, by_element=True)

    def _rounded(self, is_tiled: bool, *, by_element: bool) -> list[RoundedAxis]:
        array, rounded = self.block.node.value.type, []
        multiples = alignments(array.rank, array.element)
        for number, (start, size, extent, _) in enumerate(self.axes):
            is_rounded = is_tiled and (by_element or not self.block.follows_tile(number))
            multiple = multiples[number] if is_rounded else 1
            rounded.append(round_axis(start, size, extent, multiple, by_element=by_element))
        return rounded

    @property
    def suits_a_tpu(self) -> bool:
        """Whether the window has whole lanes, and whole sublanes or else a short block of rows."""
        multiples = (*[1] * len(self.axes), SUBLANES, LANES)[2:]
        return all(
            size == extent or size % n == 0 or (n == SUBLANES and n % size == 0)
            for (_, size, extent, _), n in zip(self.axes, multiples, strict=True)
        )

    @property
    def is_shifted(self) -> bool:
        """Whether the block that is fetched differs from the window."""
        pairs = zip(self.fetched, self.axes, strict=True)
        return any(block.offset != 0 or block.size != axis.size for block, axis in pairs)

    def _require_expressible(self) -> None:
        value = self.block.node.value
        if value.type.bits in (0, 1, 6):
            raise UnsupportedError(
                f"Pallas cannot hold {value} = {value.type}",
                cause=f"JAX has no arrays of {value.type.element}",
                fix="convert it outside the kernel",
            )
        for axis in self.axes:
            if max(-axis.start.lower, axis.start.upper + axis.size, axis.extent) > LARGEST_INDEX:
                raise UnsupportedError(
                    f"Pallas cannot index {value} = {value.type}",
                    cause="its index maps compute in 32 bits, and an index here passes 2^31",
                    fix="reshape the long axis into two",
                )

    @property
    def shape(self) -> Shape:
        return tuple(axis.size for axis in self.axes)

    @property
    def mask(self) -> BlockMask:
        """Which elements of the window lie in the array."""
        bounds = [
            Bound(axis.start + position, Interval(0, axis.extent - 1))
            for axis, position in zip(self.axes, dims_of(self.shape, Kind.RANGE), strict=True)
            if axis.start.lower < 0 or axis.start.upper + axis.size > axis.extent
        ]
        return BlockMask(self.shape, bounds)

    def domain(self, rank: int) -> BlockMask:
        """Which points of the tile, and then of its window or reduction, read this block.

        Pallas drops what a tile has past the output's edge, so that counts only from axis `rank`.
        """
        m, extents = self.block.node.map, self.block.node.access.extents
        shape = (*self.sizes, *(s.extent for s in m.ranges))
        positions = dims_of(shape, Kind.RANGE)
        corners = [k * size for k, size in zip(self.offsets.dims, self.sizes, strict=True)]
        starts: list[Expr | int] = [*corners, *(s.lower for s in m.ranges)]
        moved: dict[Var, Expr] = dict(zip(m.runtime, self.offsets.runtime, strict=True))
        for v, start, position in zip(m.dims + m.ranges, starts, positions, strict=True):
            moved[v] = position + start
        limited = [
            Bound(d, d.bounds)
            for d, extent in zip(m.dims, extents, strict=True)
            if d.extent < extent or (d.index >= rank and d in m.used_variables)
        ]
        apply = substitution(moved)
        bounds = [Bound(simplify(apply(e)), ends) for e, ends in (*limited, *m.constraints)]
        bounds = [bound for bound in bounds if not bound.always]
        used = {v for bound in bounds for v in bound.expr.variables}
        return BlockMask(tuple(p.extent if p in used else 1 for p in positions), bounds)
