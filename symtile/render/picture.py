"""What a picture of a tile shows: marked cells of the output and of the operand, cropped."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise, product
from typing import cast

from symtile.affine import IndexingMap, Interval, ReadSet, simplify
from symtile.arguments import Shape
from symtile.render.cell_table import CellTable, Mark
from symtile.text import point_text
from symtile.tiling import SymbolicTile, Witness, narrowed

_MAX_COLUMNS = 24
_MAX_ROWS = 12
_FEW_ROWS = 4


@dataclass(frozen=True)
class Picture:
    """A tile in the output and in the operand. `str` draws it as text; notebooks show the SVG."""

    caption: str
    panels: tuple[CellTable, ...]

    @property
    def legend(self) -> list[Mark]:
        shown = {mark for panel in self.panels for row in panel.cells for mark in row}
        return [mark for mark in Mark if mark in shown and mark.meaning]

    def svg(self) -> str:
        from symtile.render.svg import picture_svg

        return picture_svg(self.caption, self.panels, self.legend)

    _repr_svg_ = svg

    def __str__(self) -> str:
        legend = "   ".join(f"{mark.symbol} {mark.meaning}" for mark in self.legend)
        return "\n\n".join([*map(str, self.panels), legend]).rstrip()


def draw_tile(
    m: IndexingMap, out_shape: Shape, sizes: Shape, index: Shape, runtime: Shape
) -> Picture:
    """One tile of a map, and what it reads."""
    tile = _DrawnTile(m, out_shape, sizes, index, runtime)
    first_read = m.evaluate(tile.corner, [s.lower for s in m.ranges], runtime)
    last_read = m.evaluate(tile.last, [s.upper for s in m.ranges], runtime)

    def in_output(point: Shape) -> Mark:
        return Mark.TILE if tile.contains(point) else Mark.PLAIN

    def in_operand(element: Shape) -> Mark:
        return Mark.TILE if tile.reads(element) else Mark.PLAIN

    output = _table("output", _output_bounds(out_shape), [tile.corner, tile.last], in_output, sizes)
    operand = _table("operand", _operand_bounds(m), [first_read, last_read], in_operand)
    return Picture(f"tile {point_text(index)} of sizes {point_text(sizes)}", (output, operand))


def draw_middle_tile(tile: SymbolicTile, sizes: Shape) -> Picture:
    """The tile in the middle of the map's domain, with each runtime variable at its lowest."""
    m = tile.map
    index = [(d.lower + d.upper) // 2 // size for d, size in zip(m.dims, sizes, strict=True)]
    return tile.picture(sizes, index, [variable.lower for variable in m.runtime])


def draw_witness(witness: Witness, caption: str) -> Picture:
    """The tile that fails, beside the first one, with the offending elements marked."""
    m, sizes, reads = witness.map, witness.sizes, witness.reads
    out_shape = tuple(d.extent for d in m.dims)
    first = _DrawnTile(m, out_shape, sizes, (0,) * len(sizes), reads[0].runtime)
    tile = _DrawnTile(m, out_shape, sizes, witness.index, reads[-1].runtime)
    points, elements = {}, {witness.element: Mark.UNREAD}
    if witness.test == "pattern":
        points = {reads[-1].dims: Mark.OFF_PATTERN}
        elements = {witness.element: Mark.OFF_PATTERN, witness.expected: Mark.EXPECTED}

    def in_output(point: Shape) -> Mark:
        if tile.contains(point):
            return points.get(point, Mark.TILE)
        return Mark.FIRST if first.contains(point) else Mark.PLAIN

    def in_operand(element: Shape) -> Mark:
        if element in elements:
            return elements[element]
        if tile.reads(element):
            return Mark.TILE
        if witness.box:
            return Mark.UNREAD if witness.box.holds(element) else Mark.PLAIN
        return Mark.FIRST if first.reads(element) else Mark.PLAIN

    in_focus = [*elements, *[read.element for read in reversed(reads)]]
    output = _table(
        "output", _output_bounds(out_shape), [r.dims for r in reversed(reads)], in_output, sizes
    )
    return Picture(caption, (output, _table("operand", _operand_bounds(m), in_focus, in_operand)))


class _DrawnTile:
    """One tile of the grid: which points of the output it holds, and which elements it reads."""

    def __init__(
        self, m: IndexingMap, out_shape: Shape, sizes: Shape, index: Shape, runtime: Shape
    ) -> None:
        self.corner = tuple(k * t for k, t in zip(index, sizes, strict=True))
        self.last = tuple(
            min(o + t, n) - 1 for o, t, n in zip(self.corner, sizes, out_shape, strict=True)
        )
        self.reads = ReadSet.of(narrowed(m, self.corner, self.last, runtime)).contains

    def contains(self, point: Shape) -> bool:
        return all(a <= i <= b for a, i, b in zip(self.corner, point, self.last, strict=True))


def _output_bounds(shape: Shape) -> list[Interval]:
    return [Interval(0, n - 1) for n in shape]


def _operand_bounds(m: IndexingMap) -> list[Interval]:
    """The smallest operand that holds every read."""
    return [Interval(0, simplify(e).upper) for e in m.results]


def _table(
    name: str,
    bounds: list[Interval],
    focus: Sequence[Shape],
    mark: Callable[[Shape], Mark],
    sizes: Shape = (),
) -> CellTable:
    """The cells around the points in `focus`, on a slice through the first of them.

    It shows the axes along which those points differ, three at most, filled up to two with the
    last axes. With `sizes`, it marks where tiles of those sizes end.
    """
    rank, anchor = len(bounds), focus[0]
    varying = [axis for axis in range(rank) if len({point[axis] for point in focus}) > 1]
    spare = [axis for axis in reversed(range(rank)) if axis not in varying]
    shown = sorted([*varying, *spare][: 3 if len(varying) > 2 else 2])
    # The last axis shown runs across. The others share the rows.
    limits = [_MAX_ROWS if a in varying and len(shown) < 3 else _FEW_ROWS for a in shown[:-1]]
    limits.append(_MAX_COLUMNS)
    crops = [
        _crop(bounds[a], [point[a] for point in focus], n)
        for a, n in zip(shown, limits, strict=False)
    ]
    columns: list[int | None] = crops.pop() if crops else [0]
    rows: list[Shape | None] = []
    for indices in product(*crops):
        if None not in indices:
            rows.append(cast(Shape, indices))
        elif not rows or rows[-1] is not None:  # one gap stands for all the rows left out there
            rows.append(None)

    def cell(row: Shape | None, column: int | None) -> Mark:
        if row is None or column is None:
            return Mark.OUTSIDE
        chosen = dict(zip(shown, (*row, column), strict=False))
        point = tuple(chosen.get(axis, i) for axis, i in enumerate(anchor))
        found = mark(point)
        is_inside = all(
            lower <= i <= upper for i, (lower, upper) in zip(point, bounds, strict=True)
        )
        return Mark.OUTSIDE if found is Mark.PLAIN and not is_inside else found

    row_breaks = column_breaks = frozenset[int]()
    if sizes:
        column_breaks = _tile_starts(columns, sizes[shown[-1]])
    if len(sizes) > 1:
        row_breaks = _tile_starts([row[-1] if row else None for row in rows], sizes[shown[-2]])
    where = ", ".join(":" if axis in shown else str(i) for axis, i in enumerate(anchor))
    return CellTable(
        title=f"{name}[{where}]" if len(shown) < rank else name,
        rows=[None if row is None else ",".join(map(str, row)) for row in rows],
        columns=[None if column is None else str(column) for column in columns],
        cells=[[cell(row, column) for column in columns] for row in rows],
        row_breaks=row_breaks,
        column_breaks=column_breaks,
    )


def _tile_starts(indices: Sequence[int | None], size: int) -> frozenset[int]:
    """The positions in `indices`, past the first, where a tile of more than one element starts."""
    starts = {position for position, i in enumerate(indices) if i is not None and i % size == 0}
    return frozenset(starts - {0} if size > 1 else ())


def _crop(bounds: Interval, focus: Sequence[int], limit: int) -> list[int | None]:
    """About `limit` indices closest to those in `focus`, in order, with None for each gap."""
    lower, upper = min(bounds.lower, *focus), max(bounds.upper, *focus)
    chosen = set(focus)
    for distance in range(1, limit):
        for i in [centre + side for centre in focus for side in (distance, -distance)]:
            if len(chosen) < limit and lower <= i <= upper:
                chosen.add(i)
    for a, b in pairwise(sorted(chosen)):
        if b - a <= 3:  # an ellipsis would save nothing
            chosen.update(range(a, b))
    indices: list[int | None] = []
    for i in sorted(chosen):
        indices += [i] if i == lower or i - 1 in chosen else [None, i]
    return indices if upper in chosen else [*indices, None]
