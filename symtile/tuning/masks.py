"""Counts the tiles that a map's mask lets through, and so load its box."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from symtile.affine import (
    MAX_ENUMERATION,
    Bound,
    IndexingMap,
    Kind,
    Var,
    count_points,
    independent_parts,
    mask_of_box,
    variables_of,
)
from symtile.caches import bounded_cache
from symtile.dtypes import Array
from symtile.integers import ceil_div
from symtile.kernel.blocks import Block
from symtile.tiling import Box, Condition
from symtile.tuning.terms import Factor, TileCount

Axes: TypeAlias = tuple[tuple[Var, Var], ...]  # dims, each with its tile size


def at_first_offsets(m: IndexingMap) -> IndexingMap:
    """The map with each runtime variable at its lowest."""
    if not m.runtime:
        return m
    return m.substitute({r: r.lower for r in m.runtime}, runtime=(), names=()).simplify()


@bounded_cache(256)
def tile_counts(axes: Axes, mask: tuple[Bound, ...]) -> tuple[TileCount | UnmaskedTiles, ...]:
    """Factors of the number of tiles that read anything. A mask too large to list is ignored."""
    in_mask = variables_of(bound.expr for bound in mask)
    if not mask or count_points(in_mask) > MAX_ENUMERATION:
        return tuple(TileCount(t, d.lower, d.upper) for d, t in axes)
    free = [TileCount(t, d.lower, d.upper) for d, t in axes if d not in in_mask]
    masked = [(d, t) for d, t in axes if d in in_mask]
    ranges = tuple(n for n, v in enumerate(in_mask) if v.kind is not Kind.DIM)
    reads = np.asarray(mask_of_box(mask, in_mask).any(axis=ranges))
    if reads.any():
        spans = [(int(i.min()), int(i.max())) for i in np.argwhere(reads).T]
        if np.count_nonzero(reads) == math.prod(last - first + 1 for first, last in spans):
            ends = zip(masked, spans, strict=True)
            return (*free, *(TileCount(t, d.lower + a, d.lower + b) for (d, t), (a, b) in ends))
    return (*free, UnmaskedTiles(tuple(masked), reads))


@dataclass(frozen=True, eq=False)
class UnmaskedTiles(Factor):
    """The number of tiles with a point that `reads`, which is a table over the dims of `axes`."""

    axes: Axes
    reads: Array

    @property
    def variables(self) -> frozenset[Var]:
        return frozenset(t for _, t in self.axes)

    @cached_property
    def _points(self) -> int:
        return int(np.count_nonzero(self.reads))

    def least(self, box: Box) -> float:
        if all(box[t].size == 1 for _, t in self.axes):
            return int(np.count_nonzero(self.tiles({t: box[t].lower for _, t in self.axes})))
        return ceil_div(self._points, math.prod(box[t].upper for _, t in self.axes))

    def tiles(self, sizes: Mapping[Var, int]) -> Array:
        """Whether each tile reads, from the first that meets the dims' bounds to the last."""
        tiles = self.reads
        for axis, (d, t) in enumerate(self.axes):
            starts = np.arange(-(d.lower % sizes[t]), d.extent, sizes[t]).clip(0)
            tiles = np.logical_or.reduceat(tiles, starts, axis)
        return tiles


_TileMask: TypeAlias = list[TileCount | UnmaskedTiles]


class Unshared(Factor):
    """The share of a block's tiles in which no alias, under another mask, has the same box."""

    def __init__(self, block: Block, aliases: Sequence[tuple[Block, Condition]]) -> None:
        self._own = _mask_of(block)
        self._aliases = [(_mask_of(alias), same) for alias, same in aliases]
        masks = [self._own, *(mask for mask, _ in self._aliases)]
        # Only the axes on which the masks differ bear on the share.
        uneven = [part for mask in masks for part in mask if not all(part in m for m in masks)]
        linked = [part for mask in masks for part in mask if len(part.variables) > 1]
        self._axes = variables_of(t for part in uneven + linked for t in part.variables)

    @cached_property
    def variables(self) -> frozenset[Var]:
        return frozenset(self._axes).union(*(same.variables for _, same in self._aliases))

    def least(self, box: Box) -> Any:
        possible = [mask for mask, same in self._aliases if same.over(box) is not False]
        if not possible or any(box[t].size > 1 for t in self._axes):
            return int(not possible)
        sizes = {t: box[t].lower for t in self._axes}
        if math.prod(ceil_div(t.upper, size) for t, size in sizes.items()) > MAX_ENUMERATION:
            return 1
        own, *others = (_tiles(mask, sizes) for mask in (self._own, *possible))
        alone = own & ~functools.reduce(np.logical_or, others)
        return Fraction(int(np.count_nonzero(alone)), int(np.count_nonzero(own)) or 1)


def _mask_of(block: Block) -> _TileMask:
    m, sizes = at_first_offsets(block.node.map), block.node.tile.constraints.sizes
    if m.is_known_empty:
        return [UnmaskedTiles((), np.array(False))]
    bounds = [*(Bound(d, d.bounds) for d in m.dims), *m.constraints]
    mask: _TileMask = []
    for variables, _, part in independent_parts((), bounds):
        axes = tuple((d, sizes[d.index]) for d in m.dims if d in variables)
        mask += tile_counts(axes, part[len(axes) :])
    return mask


def _tiles(mask: _TileMask, sizes: Mapping[Var, int]) -> Array:
    """Whether each tile reads, on the grid of the axes that `sizes` has."""
    grid = {t: ceil_div(t.upper, size) for t, size in sizes.items()}
    reads = np.ones(list(grid.values()), bool)
    for part in mask:
        if part.variables <= grid.keys():
            table = np.zeros([n if t in part.variables else 1 for t, n in grid.items()], bool)
            if isinstance(part, TileCount):
                size = sizes[part.size]
                table.flat[part.first // size : part.last // size + 1] = True
            else:
                spans = [slice(d.lower // sizes[t], d.upper // sizes[t] + 1) for d, t in part.axes]
                table.reshape([grid[t] for _, t in part.axes])[tuple(spans)] = part.tiles(sizes)
            reads &= table
    return reads
