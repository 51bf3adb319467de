"""The cost model: the bytes that a tiling moves, as terms in its sizes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from symtile.affine import (
    Attempt,
    Bound,
    Effort,
    Expr,
    ReadSet,
    Var,
    as_expr,
    independent_parts,
    variables_of,
    weighted_sum,
)
from symtile.caches import bounded_cache
from symtile.kernel.blocks import Block
from symtile.kernel.symbolic import LoopNest, SymbolicKernel
from symtile.tiling import Box, Condition, all_of, any_of, equals
from symtile.tuning.masks import Unshared, at_first_offsets, tile_counts
from symtile.tuning.memory import LINE_BYTES
from symtile.tuning.terms import (
    CoveredElements,
    Factor,
    Formula,
    OnceIf,
    Term,
    TileCount,
    Unless,
    merged,
)

TILE_BYTES = 1024  # starting a tile costs as much as moving this many bytes

_COUNTING_STEPS = 50_000


class Transfer(NamedTuple):
    """The bits that all tiles together move for one block."""

    block: Block
    bits: Term


class Traffic:
    """What the tiles of a kernel load and store. A box counts whole, even where it overhangs."""

    def __init__(self, kernel: SymbolicKernel) -> None:
        sizes = kernel.analysis.constraints.sizes
        self.loads = [
            Transfer(block, Term(block.bits, _elements(block, nest) + _once(block, aliases)))
            for block, aliases, nests in kernel.loads
            for nest in nests
        ]
        self.stores = [
            Transfer(block, Term(block.bits, _elements(block, LoopNest(block.node.access.axes))))
            for block in kernel.stores
        ]
        # Each step of an innermost loop pays the fee, as each tile does if there is no loop.
        nests = {frozenset(range(kernel.rank))}
        nests.update(nest.all_axes for load in kernel.loads for nest in load.nests)
        innermost = [axes for axes in nests if not any(axes < other for other in nests)]
        self._fees = [
            Term(8 * TILE_BYTES, tuple(_tiles_along(sizes[axis]) for axis in axes))
            for axes in sorted(map(sorted, innermost))
            if kernel.blocks
        ]

    @cached_property
    def cost(self) -> list[Term]:
        """In bits: all that moves, with short runs charged as whole lines, and a fee per tile."""
        moves = [
            Term(bits.weight, (*bits.factors, _LinePenalty(Runs.of(block).within_a_line())))
            for block, bits in self.loads + self.stores
            if block.bits
        ]
        return merged([*moves, *self._fees])


class _RunAxis(NamedTuple):
    size: Expr
    stride: Expr
    extent: int


class Runs(NamedTuple):
    """The contiguous runs of a block. `axes` are in memory order, the innermost first."""

    axes: tuple[_RunAxis, ...]
    bits: int

    @classmethod
    def of(cls, block: Block) -> Runs:
        axes = list(map(_RunAxis, block.sizes, block.strides, block.shape))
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


def _elements(block: Block, nest: LoopNest) -> tuple[Factor, ...]:
    """The elements in all of a block's boxes, each as often as `nest` repeats it."""
    m, sizes = at_first_offsets(block.node.map), block.node.tile.constraints.sizes
    if m.is_known_empty:
        return (Formula(as_expr(0)),)
    dims = [d for d in m.dims if d.index in nest.axes]
    # A size formula ignores the mask, so it may mention an axis that the masked result does not.
    links = [
        weighted_sum([(v, 1) for v in e.variables | {m.dims[t.index] for t in size.variables}])
        for e, size in zip(m.results, block.sizes, strict=True)
    ]
    factors: list[Factor] = [] if block.copies == 1 else [Formula(block.copies)]
    whole_axes = [Bound(d, d.bounds) for d in dims]
    for own, positions, bounds in independent_parts(links, [*m.constraints, *whole_axes]):
        mask = tuple(bound for bound in bounds if bound in m.constraints)
        tiles = tile_counts(tuple((d, sizes[d.index]) for d in dims if d in own), mask)
        term = Term(1, (*tiles, *(Formula(block.sizes[n]) for n in positions)))
        results = tuple(m.results[n] for n in positions)
        factors.append(CoveredElements(term, _distinct(results, mask)))
    for axis, inner in nest.unless_whole:
        is_hoisted = all_of(equals(sizes[n], sizes[n].upper) for n in sorted(inner))
        factors.append(OnceIf(is_hoisted, _tiles_along(sizes[axis])))
        if nest.is_made_outside:
            factors.append(Unless(is_hoisted))
    return tuple(factors)


def _tiles_along(size: Var) -> TileCount:
    return TileCount(size, 0, size.upper - 1)


@bounded_cache(4096)
def _distinct(results: tuple[Expr, ...], mask: tuple[Bound, ...]) -> int:
    """The number of elements that the results read, or 0 if that is slow to find."""
    reads = ReadSet(results, mask)
    if not mask and all(e in reads.variables for e in results):
        return reads.box_size
    with Attempt():
        return ReadSet.of(reads.as_map().simplify()).count(Effort(_COUNTING_STEPS))
    return 0
