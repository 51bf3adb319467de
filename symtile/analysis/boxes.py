"""The box that each tile reads, for one tile or for arrays of tile indices at once."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from symtile.affine import (
    Bound,
    IndexingMap,
    count_points,
    dims_of,
    domain_mask,
    independent_parts,
    safe_dtype,
)
from symtile.analysis.canonical import as_ranges, renumbered
from symtile.analysis.nodes import Access, RuntimeSource
from symtile.arguments import Shape
from symtile.caches import bounded_cache
from symtile.dtypes import Array
from symtile.graph.inline import Value
from symtile.integers import ceil_div
from symtile.tiling import SymbolicTile, Tile, judge

_FEW_POINTS = 1 << 13  # in each of many tiles
_POINTS_AT_ONCE = 1 << 18

PerTile: TypeAlias = Any  # an integer, or an array of them that broadcasts over the tiles


class Progression(NamedTuple):
    """One axis of a box."""

    offset: PerTile
    size: PerTile
    stride: PerTile

    @property
    def varying(self) -> frozenset[int]:
        """The leading axes along which the tiles differ in this."""
        return _varying(self)

    def inside(self, extent: int) -> "Progression":
        """The elements that lie on an axis of `extent`, in ascending order."""
        offset, size, stride = map(_shared, self)
        lowest = offset + np.minimum((size - 1) * stride, 0)
        stride = abs(stride)
        if np.min(lowest) >= 0 and np.max(lowest + (size - 1) * stride) < extent:
            return Progression(lowest, size, stride)
        first = np.maximum(ceil_div(-lowest, stride), 0)
        end = np.minimum((extent - 1 - lowest) // stride + 1, size)
        return Progression(lowest + first * stride, _shared(np.maximum(end - first, 0)), stride)


class Boxes(NamedTuple):
    """A box for each tile. A tile that is not `present` reads nothing."""

    present: PerTile
    axes: list[Progression]

    @property
    def longest(self) -> list[int]:
        """The greatest size on each axis."""
        return [int(np.max(axis.size)) for axis in self.axes]

    @property
    def varying(self) -> frozenset[int]:
        """The leading axes along which the boxes differ."""
        return _varying([self.present]).union(*[axis.varying for axis in self.axes])

    def volumes(self, lead: int) -> Array:
        """The number of elements in each box, with `lead` axes."""
        return np.asarray(math.prod([axis.size for axis in self.axes], start=np.ones((1,) * lead)))

    def inside(self, shape: Shape) -> "Boxes":
        """The elements that lie in an array of `shape`, with all that tiles share held once."""
        axes = [axis.inside(extent) for axis, extent in zip(self.axes, shape, strict=True)]
        return Boxes(_shared(self.present), axes)

    def split(self, axis: int, count: int) -> Iterator["Boxes"]:
        """The boxes in about `count` slabs along `axis`."""
        offset, size, stride = self.axes[axis]
        step = ceil_div(self.longest[axis], count)
        for start in range(0, self.longest[axis], step):
            slab = Progression(offset + start * stride, np.clip(size - start, 0, step), stride)
            yield Boxes(self.present, [*self.axes[:axis], slab, *self.axes[axis + 1 :]])

    def single(self) -> Tile | None:
        """The box, where there is only one tile."""
        offsets, sizes, strides = (tuple(int(axis[n]) for axis in self.axes) for n in range(3))
        return Tile(offsets, sizes, strides) if self.present else None


def _shared(x: PerTile) -> PerTile:
    """x, with size 1 on each axis along which it does not change."""
    for axis, count in enumerate(getattr(x, "shape", ())):
        if count > 1 and (x == (first := x.take([0], axis))).all():
            x = first
    return x


def _varying(arrays: Iterable[PerTile]) -> frozenset[int]:
    shapes = [getattr(x, "shape", ()) for x in arrays]
    return frozenset([axis for shape in shapes for axis, count in enumerate(shape) if count > 1])


class BoxEvaluator:
    """Gives boxes for one choice of sizes. `contents` gives the array that holds some offsets."""

    def __init__(self, sizes: Shape, contents: Callable[[Value], Array]) -> None:
        self.sizes = sizes
        self._contents = contents

    def boxes(self, access: Access, index: Sequence[PerTile]) -> Boxes:
        """The symbolic tile's box where the sizes are valid, and a cover where they are not."""
        is_fixed = tuple(all(map(self._reads_one, s.access.chain)) for s in access.sources)
        found: dict[RuntimeSource, PerTile] = {}
        runtime = {
            v.index: np.clip(self._element(source, index, found), *v.bounds)
            for source, v in zip(access.sources, access.map.runtime, strict=True)
            if is_fixed[v.index]
        }
        present: PerTile = True
        axes: dict[int, Progression] = {}
        for positions, numbers, m in _parts(access.map, access.extents, is_fixed):
            part = _tiled_part(m, access.extents, self.sizes)
            boxes = part.boxes(index, [runtime[number] for number in numbers])
            present = present & boxes.present
            axes.update(zip(positions, boxes.axes, strict=True))
        return Boxes(present, [axes[position] for position in range(len(axes))])

    def _reads_one(self, access: Access) -> bool:
        return bool(judge(access.one_element, self.sizes))

    def _element(
        self, source: RuntimeSource, index: Sequence[PerTile], found: dict[RuntimeSource, PerTile]
    ) -> PerTile:
        """The one element of a source that each tile reads. `found` has those known so far."""
        if source not in found:
            m = source.access.map
            values = {d: k * size for d, k, size in zip(m.dims, index, self.sizes, strict=True)}
            for inner, v in zip(source.access.sources, m.runtime, strict=True):
                values[v] = np.clip(self._element(inner, index, found), *v.bounds)
            table = self._contents(source.value)
            # A tile that is masked out may point outside the table.
            where = zip(m.results, table.shape, strict=True)
            found[source] = table[tuple(np.clip(e.evaluate(values), 0, n - 1) for e, n in where)]
        return found[source]


class _MapPart(NamedTuple):
    """Some results of a map, as a map of their own with some of its runtime variables."""

    positions: tuple[int, ...]
    runtime: list[int]
    map: IndexingMap


@bounded_cache(4096)
def _parts(m: IndexingMap, extents: Shape, is_fixed: tuple[bool, ...]) -> list[_MapPart]:
    """Parts that share no variable. Their boxes cost the sum of their grids, not the product."""
    m = as_ranges(m, [v for v, fixed in zip(m.runtime, is_fixed, strict=True) if not fixed])
    full = dims_of(extents)
    narrowed = [Bound(d, d.bounds) for d in m.dims if d is not full[d.index]]
    parts = []
    for own, positions, bounds in independent_parts(
        m.results, [*m.constraints, *narrowed], m.runtime
    ):
        part, runtime = renumbered(
            m.replace(
                dims=[d if d in own else full[d.index] for d in m.dims],
                results=[m.results[n] for n in positions],
                constraints=[bound for bound in m.constraints if bound in bounds],
            )
        )
        parts.append(_MapPart(positions, runtime, part))
    return parts


@bounded_cache(4096)
def _tiled_part(m: IndexingMap, extents: Shape, sizes: Shape) -> "_TiledPart":
    tile = SymbolicTile.from_indexing_map(m, extents)
    used = m.used_variables
    axes = [d.index for d in m.dims if d in used or d.extent < extents[d.index]]
    if not tile.check(sizes):
        return _TiledPart(tile, sizes, axes, None, None)
    first = tile.at(sizes, [0] * len(sizes), [v.lower for v in m.runtime])
    return _TiledPart(tile, sizes, axes, tile.grid_map(sizes), first)


@dataclass
class _TiledPart:
    """A map under given sizes. If they are valid, all boxes are `first`, moved to `offsets`."""

    tile: SymbolicTile
    sizes: Shape
    axes: list[int]
    offsets: IndexingMap | None
    first: Tile | None

    def boxes(self, index: Sequence[PerTile], runtime: Sequence[PerTile]) -> Boxes:
        if self.offsets is None or self.first is None:
            return self._covers(index, runtime)
        values = dict(zip(self.offsets.variables, [*index, *runtime], strict=True))
        offsets = [e.evaluate(values) for e in self.offsets.results]
        axes = list(map(Progression, offsets, self.first.sizes, self.first.strides))
        if self.tile.map.constraints:
            return Boxes(self._covers(index, runtime).present, axes)
        present: PerTile = True
        for axis in self.axes:
            d, corner = self.tile.map.dims[axis], index[axis] * self.sizes[axis]
            if d.extent < self.tile.out_shape[axis]:
                present = present & (corner <= d.upper) & (d.lower < corner + self.sizes[axis])
        return Boxes(present, axes)

    def _covers(self, index: Sequence[PerTile], runtime: Sequence[PerTile]) -> Boxes:
        """The smallest box around each tile's reads."""
        first, *keys = np.broadcast_arrays(0, *(index[axis] for axis in self.axes), *runtime)
        cells = np.reshape(keys, (len(keys), first.size)).T.astype(np.int64)
        m = self.tile.map
        points = math.prod(self.sizes[axis] for axis in self.axes) * count_points(m.ranges)
        if points <= _FEW_POINTS and safe_dtype([*m.results, *dict(m.constraints)]) is np.int64:
            step = _POINTS_AT_ONCE // points
            chunks = [self._listed(cells[n : n + step]) for n in range(0, len(cells), step)]
            table = np.concatenate(chunks)
        else:
            table = np.array([self._derived(cell) for cell in cells.tolist()], np.int64)
        present, *columns = table.T.reshape(-1, *first.shape)
        return Boxes(
            present > 0, list(map(Progression, columns[::3], columns[1::3], columns[2::3]))
        )

    def _derived(self, cell: list[int]) -> list[int]:
        """One row: whether the tile is present, then an offset, a size and a stride an axis."""
        place = dict(zip(self.axes, cell, strict=False))
        index = tuple(place.get(axis, 0) for axis in range(len(self.sizes)))
        box = _cover(self.tile, self.sizes, index, tuple(cell[len(self.axes) :]))
        if box is None:
            return [0, *[0, 0, 1] * len(self.tile.map.results)]
        return [1, *(number for axis in zip(*box, strict=True) for number in axis)]

    def _listed(self, cells: Array) -> Array:
        """The rows of `_derived` for many small tiles at once, by listing their points."""
        m = self.tile.map
        dims = [m.dims[axis] for axis in self.axes]
        spans = [self.sizes[axis] for axis in self.axes]
        steps = np.indices(spans + [s.extent for s in m.ranges])
        steps = steps.reshape(len(steps), math.prod(steps.shape[1:]))
        values: dict[Any, Any] = {d: d.lower for d in m.dims}
        values.update(zip((*dims, *m.runtime), cells.T[..., None], strict=True))
        for d, span, step in zip(dims, spans, steps, strict=False):
            values[d] = values[d] * span + step
        values.update(zip(m.ranges, steps[len(dims) :], strict=True))
        inside = np.broadcast_to(domain_mask(m, values), (len(cells), steps.shape[1]))
        present = inside.any(axis=1)
        columns = [present]
        for e in m.results:
            read = np.broadcast_to(e.evaluate(values), inside.shape)
            lowest = read.min(axis=1, where=inside, initial=e.upper)
            distances = np.where(inside, read - lowest[:, None], 0)
            stride = np.maximum(np.gcd.reduce(distances, axis=1), 1)
            columns += [lowest, distances.max(axis=1) // stride + present, stride]
        return np.stack(columns, axis=1)


_cover = bounded_cache(1 << 16)(SymbolicTile.cover)
