"""Finds the blocks of one value that are the same box, and under which sizes they are.

A softmax reads its input as a tile and as whole rows. Where the tile is whole rows, those are one.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from typing import TypeAlias

from symtile.affine import Expr, FloorDiv, Kind, Mod, Var, dims_of, simplify, substitution
from symtile.analysis.nodes import Access
from symtile.kernel.blocks import Block
from symtile.tiling import NEVER, Condition, all_of, divides, equals, timed

Aliases: TypeAlias = dict[Block, Condition]
"""Earlier blocks of the same value, each with the sizes at which it is the same box."""

_FEW_BLOCKS = 8
_MAX_ALIASES = 32


def find_aliases(blocks: Sequence[Block]) -> Iterator[tuple[Block, Aliases]]:
    """Each block, with its aliases among those before it."""
    first_read, coincide = cache(_first_read), cache(_coincide)
    counts = Counter(block.node.value for block in blocks)
    families: dict[object, list[Block]] = {}
    for block in timed(blocks):
        value, access = block.node.value, block.node.access
        # Among many blocks, only those that start at the same element are worth comparing.
        start = first_read(access) if counts[value] > _FEW_BLOCKS else None
        earlier = families.setdefault((value, access.sources, start), [])
        conditions = {
            other: coincide(access, other.node.access) for other in earlier[:_MAX_ALIASES]
        }
        yield block, {other: c for other, c in conditions.items() if c != NEVER}
        earlier.append(block)


def _starts(access: Access) -> list[Expr]:
    """What each point of the output reads first, whatever the mask."""
    m = access.map
    points = dict(zip(m.dims, dims_of(access.extents), strict=True))
    return list(map(substitution(points | {s: s.lower for s in m.ranges}), m.results))


def _first_read(access: Access) -> tuple[Expr, ...]:
    origin = substitution(dict.fromkeys(access.map.dims + access.map.ranges, 0))
    return tuple(map(origin, access.map.results))


def _coincide(a: Access, b: Access) -> Condition:
    """The sizes at which two accesses with equal sources give the same box in every tile."""
    pairs = zip(a.tile.tile_map.results, b.tile.tile_map.results, strict=True)
    alike = [equals(x - y, 0) for x, y in pairs]
    gaps = [simplify(x - y) for x, y in zip(_starts(a), _starts(b), strict=True)]
    return all_of([*alike, *(c for gap in gaps for c in _never_moves(gap, a))])


def _never_moves(gap: Expr, access: Access) -> Iterator[Condition]:
    """Conditions under which `gap` is the same at the corner of every tile."""
    sizes = access.tile.constraints.sizes
    for atom, _ in gap.terms:
        if any(v.kind is not Kind.DIM for v in atom.inputs):
            yield NEVER
            continue
        for d in atom.inputs:
            t = sizes[d.index]
            yield equals(t, t.upper) | _repeats(atom, d, t)


def _repeats(atom: Expr, d: Var, t: Var) -> Condition:
    """The sizes at which a digit of `d` is the same at each tile's corner."""
    if isinstance(atom, Mod) and atom.dividend is d:
        return divides(atom.divisor, t)
    if isinstance(atom, Mod) and isinstance(atom.dividend, FloorDiv):
        row = atom.dividend
        return divides(row.divisor * atom.divisor, t) if row.dividend is d else NEVER
    return NEVER
