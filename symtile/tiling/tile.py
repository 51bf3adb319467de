"""`Tile`, a strided box of an operand, and a tile's place in its grid."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from symtile.affine import range_size
from symtile.arguments import Ints, Shape, as_ints
from symtile.errors import ArgumentError


class Tile(NamedTuple):
    """The elements `offsets[j] + strides[j] * arange(sizes[j])` on each axis `j`.

    >>> tile = Tile(offsets=(4, 9), sizes=(2, 3), strides=(1, -2))
    >>> print(tile)
    [4:6, 9:4:-2]
    >>> tile.holds((5, 7)), tile.holds((5, 8))
    (True, False)
    """

    offsets: tuple[int, ...]
    sizes: tuple[int, ...]
    strides: tuple[int, ...]

    @property
    def axes(self) -> tuple[range, ...]:
        """The indices on each axis."""
        return tuple(range(o, o + n * s, s) for o, n, s in zip(*self, strict=True))

    @property
    def volume(self) -> int:
        return prod(self.sizes)

    def holds(self, element: Sequence[int]) -> bool:
        return all(i in axis for i, axis in zip(element, self.axes, strict=True))

    def __str__(self) -> str:
        return f"[{', '.join(map(_slice_text, self.axes))}]"


def tile_of(axes: Sequence[range]) -> Tile:
    """The tile with the given indices on each axis."""
    sizes = tuple(map(range_size, axes))
    strides = tuple(axis.step if n > 1 else 1 for axis, n in zip(axes, sizes, strict=True))
    return Tile(tuple(axis.start for axis in axes), sizes, strides)


def as_cell(index: Ints, grid: Shape) -> Shape:
    """`index` as the place of a tile in `grid`."""
    cell = as_ints(index, "the tile's index", length=len(grid))
    if not all(0 <= k < count for k, count in zip(cell, grid, strict=True)):
        raise ArgumentError(
            f"tile {cell} is outside the grid {grid}",
            fix="give the tile's place in the grid, not its first element",
        )
    return cell


def _slice_text(axis: range) -> str:
    stop = axis[-1] + (1 if axis.step > 0 else -1)
    end = "" if axis.step < 0 and stop == -1 else stop
    return f"{axis.start}:{end}" + (f":{axis.step}" if axis.step != 1 else "")
