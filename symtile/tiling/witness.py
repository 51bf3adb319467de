"""Concrete points that show why sizes are invalid."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, NamedTuple

from symtile.affine import Effort, IndexingMap, Point, ReadSet
from symtile.arguments import Shape
from symtile.text import point_text
from symtile.tiling.domains import narrowed
from symtile.tiling.tile import Tile, tile_of


class Read(NamedTuple):
    """The map reads `element` at the point `dims`, `ranges`, `runtime`."""

    dims: Shape
    ranges: Shape
    runtime: Shape
    element: Shape

    def __str__(self) -> str:
        return f"{Point(self.dims, self.ranges, self.runtime)} -> {point_text(self.element)}"


class Cover(NamedTuple):
    """The smallest box around a tile's reads, and the number of distinct elements among them."""

    box: Tile
    elements_read: int

    @property
    def over_read(self) -> float:
        """How many elements loading the box takes for each that is needed."""
        return self.box.volume / self.elements_read

    def __str__(self) -> str:
        return (
            f"the box {self.box} holds the tile's {self.elements_read} elements among "
            f"{self.box.volume} ({self.over_read:.2f}x)"
        )


@dataclass(frozen=True)
class Witness:
    """Why tile `index` of `map`, cut by `sizes`, fails one of the two tests of validity.

    For the test `"pattern"`, `reads` are the first tile's origin and a point in it, then the same
    two in this tile. The last reads `element`, which is not where the first tile's step leads.

    For the test `"box"`, `reads` are the first tile's first and last points. `box` is the smallest
    box that holds what the tile reads, and `element` is in it but never read.
    """

    test: Literal["pattern", "box"]
    map: IndexingMap  # without its mask, which the tests ignore
    sizes: Shape
    index: Shape
    reads: tuple[Read, ...]
    element: Shape
    box: Tile | None = None

    @property
    def expected(self) -> Shape:
        """For the test `"pattern"`: where the first tile's step would lead in this tile."""
        first, stepped, origin, _ = (read.element for read in self.reads)
        return tuple(o + b - a for a, b, o in zip(first, stepped, origin, strict=True))

    def cover(self) -> Cover:
        """What loading this tile as one box would cost. Raises `UndecidedError`."""
        first = tuple(k * t for k, t in zip(self.index, self.sizes, strict=True))
        last = tuple(o + t - 1 for o, t in zip(first, self.sizes, strict=True))
        tile = narrowed(self.map, first, last, self.reads[-1].runtime).simplify()
        return Cover(tile_of(ReadSet(tile.results).hull(Effort()) or []), tile.count_elements())

    def __str__(self) -> str:
        tile = f"tile {point_text(self.index)}"
        if self.test == "box":
            return (
                f"{tile} reads from {self.reads[0]} to {self.reads[1]}; the smallest box around "
                f"its reads is {self.box}, but it never reads {point_text(self.element)}"
            )
        first, stepped, origin, reached = self.reads
        return (
            f"the first tile reads {first} and {stepped}; {tile} reads {origin}, so it should go "
            f"on to {point_text(self.expected)}, but it reads {reached}"
        )
