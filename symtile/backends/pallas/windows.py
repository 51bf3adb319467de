"""Turns a tile's box into what Pallas can fetch: a dense window that starts near its array."""

from __future__ import annotations

from contextlib import suppress
from typing import NamedTuple

from symtile.affine import (
    Bound,
    Expr,
    Interval,
    Kind,
    Var,
    dims_of,
    maximum,
    minimum,
    simplify,
    substitution,
    tight_bounds,
)
from symtile.arguments import Shape
from symtile.dtypes import ELEMENTS
from symtile.errors import UndecidedError, UnsupportedError
from symtile.kernel.blocks import Block

MAX_INDEX = 2**31 - 1


class BlockAxis(NamedTuple):
    """One axis of a block. `start` is a function of the grid's index and of runtime offsets."""

    start: Expr
    reach: Interval  # of `start`
    size: int
    extent: int  # of the array
    take: slice  # from the window to the tile's box

    @property
    def block_index(self) -> Expr | None:
        """The start in whole blocks, kept inside the array; None if it is no multiple of one."""
        if simplify(self.start % self.size) != 0:
            return None
        reach = Interval(*(end // self.size for end in self.reach))
        allowed = Interval(0, (self.extent - 1) // self.size)
        return _clamped(simplify(self.start // self.size), reach, allowed)

    @property
    def _touching(self) -> Interval:
        """The starts at which the window holds an element of the array."""
        return Interval(1 - self.size, self.extent - 1)

    @property
    def padding(self) -> tuple[int, int]:
        lowest, highest = (min(max(end, 1 - self.size), self.extent - 1) for end in self.reach)
        return max(0, -lowest), max(0, highest + self.size - self.extent)

    @property
    def element_index(self) -> Expr:
        """The start in the padded array."""
        return _clamped(self.start, self.reach, self._touching) + self.padding[0]


class BlockMask(NamedTuple):
    """An array of `shape`, true where `bounds` hold. Range variable n indexes axis n."""

    shape: Shape
    bounds: list[Bound]


class Window:
    """A block at fixed, valid sizes."""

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
            self.axes.append(BlockAxis(start, _reach(start), window.evaluate(values), extent, take))
        self._require_expressible()

    def _require_expressible(self) -> None:
        value = self.block.node.value
        if ELEMENTS[value.type.element].bits in (0, 1, 6):
            raise UnsupportedError(
                f"Pallas cannot hold {value} = {value.type}",
                cause=f"JAX has no arrays of {value.type.element}",
                fix="convert it outside the kernel",
            )
        for axis in self.axes:
            if max(-axis.reach.lower, axis.reach.upper + axis.size, axis.extent) > MAX_INDEX:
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
        """Which elements of the block lie in the array."""
        bounds = [
            Bound(axis.start + position, Interval(0, axis.extent - 1))
            for axis, position in zip(self.axes, dims_of(self.shape, Kind.RANGE), strict=True)
            if axis.reach.lower < 0 or axis.reach.upper + axis.size > axis.extent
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


def clamped(e: Expr, allowed: Interval) -> Expr:
    """`e`, moved into `allowed` where it may leave it."""
    return _clamped(e, _reach(e), allowed)


def _clamped(e: Expr, reach: Interval, allowed: Interval) -> Expr:
    e = maximum(e, allowed.lower) if reach.lower < allowed.lower else e
    return minimum(e, allowed.upper) if reach.upper > allowed.upper else e


def _reach(e: Expr) -> Interval:
    with suppress(UndecidedError):
        return e.bounds if e.is_affine else tight_bounds(e) or e.bounds
    return e.bounds
