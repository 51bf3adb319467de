"""Tiled axes, and the three changes of variables that remove divisions from results."""

from __future__ import annotations

from dataclasses import dataclass, field

from symtile.affine import Expr, Var, as_expr


@dataclass(eq=False)
class TiledAxis:
    """A variable that runs from 0, cut into tiles whose sizes are formulas of the tile sizes."""

    var: Var
    size: Expr  # the number of points in the first tile
    step: Expr  # from one tile to the next; below `size` where a window makes tiles overlap
    start: Expr = field(default_factory=lambda: as_expr(0))  # where the first tile begins
    parts: tuple[tuple[TiledAxis, int], ...] = ()  # where a tile is a sum of multiples, not a run
    is_aligned: bool = True  # tiles begin at multiples of `step`, so more moves can follow
    is_full: bool = True  # every value occurs, whatever values the other axes take
    split: Split | None = None
    merge: Merge | StridedSum | None = None

    @property
    def extent(self) -> int:
        return self.var.upper + 1

    @property
    def overlaps(self) -> bool:
        return self.size != self.step

    @property
    def movers(self) -> tuple[tuple[TiledAxis, int], ...]:
        """The axes that move this one within a tile, each with its multiple."""
        return self.parts or ((self, 1),)

    @property
    def is_merged_later(self) -> bool:
        """Whether this axis, or a digit of it, goes into a merge or a strided sum."""
        if self.split:
            return self.split.row.is_merged_later or self.split.column.is_merged_later
        return self.merge is not None


@dataclass(frozen=True, eq=False)
class Split:
    """`axis + phase == row * width + column`."""

    axis: TiledAxis
    width: int
    phase: int
    row: TiledAxis
    column: TiledAxis
    uses_row: bool
    uses_column: bool

    @property
    def is_plain(self) -> bool:
        """Whether this is a reshape's split, with no slice or window before it."""
        return not self.phase and not self.axis.parts and not self.axis.overlaps


@dataclass(frozen=True, eq=False)
class Merge:
    """`merged == major * ratio + minor`, with no gap. The minor axis may run backwards."""

    major: TiledAxis
    minor: TiledAxis
    ratio: int
    merged: TiledAxis

    @property
    def is_window(self) -> bool:
        return self.ratio < self.minor.extent


@dataclass(frozen=True, eq=False)
class StridedSum:
    """`merged` is any sum of multiples of its `parts`, as under a strided slice."""

    merged: TiledAxis
