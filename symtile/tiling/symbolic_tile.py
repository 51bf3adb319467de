"""`SymbolicTile`: what a tile of the output reads, as a function of the tile's sizes.

Sizes `t` cut the output into a grid, in which tile `k` starts at `o = k * t`. For a map
`f(d, s, r)` they are valid exactly when, ignoring the map's mask:

1. every tile reads the same pattern: `f(o + i, s, r) - f(o, s_min, r)` depends on neither `o`
   nor `r`; and
2. the pattern is a strided box: a Cartesian product of arithmetic progressions.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from symtile.affine import (
    Attempt,
    Effort,
    Expr,
    IndexingMap,
    ReadSet,
    Var,
    as_map,
    dims_of,
    simplify,
    substitution,
)
from symtile.arguments import Ints, Shape, as_ints, as_shape
from symtile.errors import ArgumentError
from symtile.integers import ceil_div
from symtile.text import labelled, point_text
from symtile.tiling.closed_form.formulas import BoxSide
from symtile.tiling.constraint import Constraint
from symtile.tiling.domains import narrowed, unmasked
from symtile.tiling.group import groups_of
from symtile.tiling.tile import Tile, as_cell, tile_of
from symtile.tiling.verdict import Verdict, judge

if TYPE_CHECKING:
    from symtile.render.picture import Picture


class SizeFunction(IndexingMap):
    """A map whose dimensions are tile sizes. It means something only where they are valid."""

    def evaluate(self, dims: Ints, ranges: Ints = (), runtime: Ints = ()) -> tuple[int, ...]:
        """Sizes above their extent count as the extent. Unused runtime values may be left out."""
        sizes = as_ints(dims, "the tile sizes", length=len(self.dims), minimum=1)
        runtime = as_ints(runtime, "runtime")
        if not runtime and self.used_variables.isdisjoint(self.runtime):
            runtime = tuple(r.lower for r in self.runtime)
        return super().evaluate(map(min, sizes, [t.upper for t in self.dims]), ranges, runtime)


class SymbolicTile:
    """The box of the operand that each tile reads, and the sizes for which there is one.

    >>> m = IndexingMap.parse("(d0) -> (d0 floordiv 6, d0 mod 6), domain: d0 in [0, 47]")
    >>> tile = SymbolicTile.from_indexing_map(m)
    >>> print(tile)
    offsets:     (0, 0)
    sizes:       (t0 ceildiv 6, min(t0, 6))
    strides:     (1, 1)
    constraints: t0 divides 6 or 6 divides t0
    >>> tile.at([12], index=[2])
    Tile(offsets=(4, 0), sizes=(2, 6), strides=(1, 1))
    >>> tile.check([4]).nearest
    [(3,), (6,)]
    """

    def __init__(self, m: IndexingMap, out_shape: Ints | None = None) -> None:
        m = as_map(m, "from_indexing_map")
        if out_shape is None:
            out_shape = [max(0, d.upper + 1) for d in m.dims]
        elif m.is_known_empty and not m.dims:  # KNOWN EMPTY is of any rank
            m = m.replace(dims=dims_of(as_shape(out_shape, "out_shape")), names=())
        self.map = m
        self.out_shape = as_shape(out_shape, "out_shape", rank=len(m.dims))
        self._unmasked = unmasked(m, self.out_shape)
        self._groups = groups_of(self._unmasked)
        clauses = [clause for group in self._groups for clause in group.clauses()]
        self.constraints = Constraint(self.out_shape, clauses)

    @classmethod
    def from_indexing_map(cls, m: IndexingMap, out_shape: Ints | None = None) -> SymbolicTile:
        """The symbolic tile of any map. `out_shape` defaults to the dimensions' upper bounds."""
        return cls(m, out_shape)

    @property
    def closed_form(self) -> bool:
        """Whether all formulas are exact. If not, some sizes are decided when they are checked."""
        return all(group.is_exact for group in self._groups)

    @property
    def is_satisfiable(self) -> bool:
        """Whether any sizes are valid."""
        return self.constraints.is_satisfiable

    @cached_property
    def _sides(self) -> list[BoxSide]:
        sides = {j: s for g in self._groups for j, s in zip(g.positions, g.sides(), strict=True)}
        return [sides[j] for j in range(len(sides))]

    @cached_property
    def offset_map(self) -> IndexingMap:
        """From the sizes and runtime variables to the first tile's offsets."""
        origins = self._origins([0] * len(self.out_shape))
        pairs = zip(origins, self._sides, strict=True)
        return self._of_sizes([simplify(origin + side.shift) for origin, side in pairs])

    @cached_property
    def size_map(self) -> IndexingMap:
        """From the sizes to those of the box."""
        return self._of_sizes([side.size for side in self._sides])

    @cached_property
    def stride_map(self) -> IndexingMap:
        """From the sizes to the box's strides."""
        return self._of_sizes([side.stride for side in self._sides])

    @cached_property
    def tile_map(self) -> IndexingMap:
        """The offsets, then the sizes, then the strides, in one map."""
        maps = (self.offset_map, self.size_map, self.stride_map)
        return self._of_sizes([e for m in maps for e in m.results])

    def _of_sizes(self, results: Sequence[Expr]) -> IndexingMap:
        return SizeFunction(self.constraints.sizes, results, runtime=self._unmasked.runtime)

    def _origins(self, corner: Sequence[Expr | int]) -> list[Expr]:
        """What the tile that starts at `corner` reads first."""
        m = self._unmasked
        first = dict(zip(m.dims, corner, strict=True)) | {s: s.lower for s in m.ranges}
        return list(map(substitution(first), m.results))

    def check(self, sizes: Ints) -> Verdict:
        """Whether `sizes` are valid; if not, why, and which are."""
        return judge(self.constraints, sizes)

    def require(self, sizes: Ints) -> None:
        """Raises `TilingError`, with cause and fix, unless `sizes` are valid."""
        self.check(sizes).require()

    def valid_sizes(self) -> Iterator[Shape]:
        """All valid sizes up to the extents, in ascending order, lazily."""
        return iter(self.constraints)

    def grid(self, sizes: Ints) -> Shape:
        """The number of tiles along each axis."""
        return tuple(map(ceil_div, self.out_shape, self._clamp(sizes)))

    def _clamp(self, sizes: Ints) -> Shape:
        return tuple(self.constraints.bind(sizes).values())

    def _locate(self, sizes: Shape, index: Ints, runtime: Ints) -> tuple[Shape, Shape]:
        """A tile's corner in the output, and the runtime values, both checked."""
        grid = tuple(map(ceil_div, self.constraints.extents, sizes))
        corner = tuple([k * t for k, t in zip(as_cell(index, grid), sizes, strict=True)])
        runtime = as_ints(runtime, "runtime", length=len(self.map.runtime))
        for r, value in zip(self._unmasked.runtime, runtime, strict=True):
            if not r.lower <= value <= r.upper:
                name = self._unmasked.variable_names[r]
                raise ArgumentError(
                    f"{name} is {value}, outside its bounds {r.bounds}", fix="clamp it"
                )
        return corner, runtime

    def at(self, sizes: Ints, index: Ints, runtime: Ints = ()) -> Tile:
        """The box of grid cell `index`. Raises `TilingError` if `sizes` are invalid.

        It holds all that the tile reads, and for a full, unmasked tile nothing else.
        """
        values = self.constraints.bind(sizes)
        clamped, m = tuple(values.values()), self._unmasked
        if self.constraints.failure(values):
            self.require(clamped)
        corner, runtime = self._locate(clamped, index, runtime)
        origin = m.evaluate(corner, [s.lower for s in m.ranges], runtime)
        return Tile(
            tuple([o + s.shift.evaluate(values) for o, s in zip(origin, self._sides, strict=True)]),
            tuple([side.size.evaluate(values) for side in self._sides]),
            tuple([side.stride.evaluate(values) for side in self._sides]),
        )

    def grid_map(self, sizes: Ints) -> IndexingMap:
        """From a tile's index in the grid, and the runtime variables, to its box's offsets.

        >>> m = IndexingMap.parse("(d0) -> (d0 floordiv 6, d0 mod 6), domain: d0 in [0, 47]")
        >>> print(SymbolicTile.from_indexing_map(m).grid_map([3]))
        (d0) -> (d0 floordiv 2, (d0 mod 2) * 3), domain: d0 in [0, 15]
        """
        values = self.constraints.bind(sizes)
        clamped = tuple(values.values())
        self.require(clamped)
        index = dims_of(self.grid(clamped))
        origins = self._origins([k * t for k, t in zip(index, clamped, strict=True)])
        offsets = [o + s.shift.evaluate(values) for o, s in zip(origins, self._sides, strict=True)]
        return IndexingMap(index, offsets, runtime=self._unmasked.runtime).simplify()

    def _cell(self, sizes: Ints, index: Ints, runtime: Ints) -> tuple[Shape, IndexingMap]:
        """A tile's corner, and the map narrowed to that tile."""
        sizes = self._clamp(sizes)
        corner, runtime = self._locate(sizes, index, runtime)
        last = [min(o + t, n) - 1 for o, t, n in zip(corner, sizes, self.out_shape, strict=True)]
        return corner, narrowed(self.map, corner, tuple(last), runtime)

    def mask(self, sizes: Ints, index: Ints, runtime: Ints = ()) -> IndexingMap:
        """What one tile reads, by position in the tile. The map's domain is the tile's mask.

        >>> padded = IndexingMap.parse("(d0) -> (d0 - 2), domain: d0 in [2, 11]")
        >>> print(SymbolicTile.from_indexing_map(padded, [14]).mask([4], index=[0]))
        (d0) -> (d0 - 2), domain: d0 in [2, 3]
        """
        corner, cell = self._cell(sizes, index, runtime)
        dims = [d.within(d.lower - o, d.upper - o) for d, o in zip(cell.dims, corner, strict=True)]
        moved: dict[Var, Expr | int] = {r: r.lower for r in cell.runtime}
        moved |= {d: i + o for d, i, o in zip(cell.dims, dims, corner, strict=True)}
        names = cell.names[: len(dims) + len(cell.ranges)]
        return cell.substitute(moved, dims=dims, runtime=(), names=names).simplify()

    def cover(self, sizes: Ints, index: Ints, runtime: Ints = ()) -> Tile | None:
        """The smallest box around what one tile reads, for any sizes; None if it reads nothing.

        Its strides are positive. If it is too hard to find, a larger box is given.
        """
        _, cell = self._cell(sizes, index, runtime)
        cell = cell.simplify() if cell.constraints else cell
        if cell.is_known_empty:
            return None
        results = list(map(simplify, cell.results))
        axes: list[range] | None = [range(e.lower, e.upper + 1) for e in results]
        with Attempt():
            axes = ReadSet(results, cell.constraints).hull(Effort())
        return None if axes is None else tile_of(axes)

    def picture(self, sizes: Ints, index: Ints, runtime: Ints = ()) -> Picture:
        """One tile and what it reads, for any sizes: print it, or show it in a notebook."""
        from symtile.render.picture import draw_tile

        clamped = self._clamp(sizes)
        _, runtime = self._locate(clamped, index, runtime)
        return draw_tile(self.map, self.out_shape, clamped, as_ints(index, "index"), runtime)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.map, self.out_shape)

    def __str__(self) -> str:
        maps = {"offsets": self.offset_map, "sizes": self.size_map, "strides": self.stride_map}
        rows = {label: point_text(m.results) for label, m in maps.items()}
        return "\n".join(labelled(rows | {"constraints": str(self.constraints)}))

    def __repr__(self) -> str:
        return f"SymbolicTile.from_indexing_map({self.map!r}, {self.out_shape})"
