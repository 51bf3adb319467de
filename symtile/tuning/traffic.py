"""The cost model: the bytes that a tiling moves, as terms in its sizes."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

from symtile.affine import (
    Bound,
    Expr,
    IndexingMap,
    Var,
    as_expr,
    connected,
    count_points,
    variables_of,
)
from symtile.errors import UndecidedError
from symtile.kernel.blocks import Block
from symtile.kernel.symbolic import SymbolicKernel
from symtile.tiling import Box, Condition, any_of
from symtile.tuning.masks import Unshared, at_first_offsets, tile_counts
from symtile.tuning.terms import Factor, Formula, Sweep, Term, TileCount, Unless, merged

LINE_BYTES = 128  # a shorter contiguous run costs as much as this one
TILE_BYTES = 1024  # starting a tile costs as much as moving this many bytes

_COUNTING_SECONDS = 0.05


class Transfer(NamedTuple):
    """The bits that all tiles together move for one block."""

    block: Block
    bits: Term


class Traffic:
    """What the tiles of a kernel load and store. A box counts whole, even where it overhangs."""

    def __init__(self, kernel: SymbolicKernel) -> None:
        self.loads = [
            Transfer(block, Term(block.bits, _elements(block) + _once(block, aliases)))
            for block, aliases in kernel.loads
        ]
        self.stores = [
            Transfer(block, Term(block.bits, _elements(block, len(block.shape))))
            for block in kernel.stores
        ]
        grid = tuple(TileCount(t, 0, t.upper - 1) for t in kernel.analysis.constraints.sizes)
        self._overhead = Term(8 * TILE_BYTES if kernel.blocks else 0, grid)

    @cached_property
    def cost(self) -> list[Term]:
        """In bits: all that moves, with short runs charged as whole lines, and a fee per tile."""
        moves = [
            Term(bits.weight, (*bits.factors, _LinePenalty(Runs.of(block).within_a_line())))
            for block, bits in self.loads + self.stores
            if block.bits
        ]
        return merged([*moves, self._overhead])


class _Axis(NamedTuple):
    size: Expr
    stride: Expr
    extent: int


class Runs(NamedTuple):
    """The contiguous runs of a block. `axes` are in memory order, the innermost first."""

    axes: tuple[_Axis, ...]
    bits: int

    @classmethod
    def of(cls, block: Block) -> Runs:
        axes = list(map(_Axis, block.sizes, block.strides, block.shape))
        return cls(tuple(axes[n] for n in block.minor_to_major if axes[n].extent > 1), block.bits)

    def within_a_line(self) -> Runs:
        """Only the axes that decide whether a run is shorter than a line."""
        count, bits = 0, self.bits
        while count < len(self.axes) and bits < 8 * LINE_BYTES:
            count, bits = count + 1, bits * self.axes[count].extent
        return Runs(self.axes[:count], self.bits)

    def longest_bits(self, box: Box) -> int:
        """An upper bound on a run, for the sizes in `box`. At a point, it is the run."""
        bits = self.bits
        for size, stride, extent in self.axes:
            lower, upper = stride.bounds_within(box)
            length = 1 if lower > 1 or upper < -1 else min(size.bounds_within(box).upper, extent)
            bits *= length
            if length < extent:
                break
        return bits


@dataclass(frozen=True)
class _LinePenalty(Factor):
    runs: Runs

    @property
    def variables(self) -> frozenset[Var]:
        return frozenset(variables_of(e for axis in self.runs.axes for e in axis[:2]))

    def least(self, box: Box) -> float:
        bits = self.runs.longest_bits(box)
        return 8 * LINE_BYTES / bits if bits < 8 * LINE_BYTES else 1


def _once(block: Block, aliases: Mapping[Block, Condition]) -> tuple[Factor, ...]:
    """Leaves out the tiles in which an earlier block has loaded the same box."""
    alike = [same for alias, same in aliases.items() if block.has_mask_of(alias)]
    others = [(alias, same) for alias, same in aliases.items() if not block.has_mask_of(alias)]
    return (
        *([Unless(any_of(alike))] if alike else []),
        *([Unshared(block, others)] if others else []),
    )


def _elements(block: Block, rank: int | None = None) -> tuple[Factor, ...]:
    """The elements in all of a block's boxes, over the first `rank` axes of the grid."""
    m, sizes = at_first_offsets(block.node.map), block.node.tile.constraints.sizes
    if m.is_known_empty:
        return (Formula(as_expr(0)),)
    dims = m.dims[:rank]
    # A size formula ignores the mask, so it may mention an axis that the masked result does not.
    links = [
        *(
            e.variables | {m.dims[t.index] for t in size.variables}
            for e, size in zip(m.results, block.sizes, strict=True)
        ),
        *(bound.expr.variables for bound in m.constraints),
        *(d.variables for d in dims),
    ]
    factors, count = [], len(m.results)
    for members in connected(range(len(links)), links.__getitem__):
        own = frozenset().union(*(links[n] for n in members))
        positions = [n for n in members if n < count]
        mask = tuple(bound for n, bound in enumerate(m.constraints, count) if n in members)
        tiles = tile_counts(tuple((d, sizes[d.index]) for d in dims if d in own), mask)
        term = Term(1, (*tiles, *(Formula(block.sizes[n]) for n in positions)))
        factors.append(Sweep(term, _distinct(tuple(m.results[n] for n in positions), mask)))
    return tuple(factors)


@lru_cache(maxsize=4096)
def _distinct(results: tuple[Expr, ...], mask: tuple[Bound, ...]) -> int:
    """The number of elements that the results read, or 0 if that is slow to find."""
    variables = variables_of([*results, *(bound.expr for bound in mask)])
    if not mask and all(e in variables for e in results):
        return count_points(variables)
    with suppress(UndecidedError):
        part = IndexingMap(variables, results, constraints=mask)
        return part.count_elements(seconds=_COUNTING_SECONDS)
    return 0
