"""Builds the body of a kernel at given sizes, and chooses the steps that the sizes leave open."""

import itertools
import math
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from symtile.affine import Bound, Division, Interval, Kind, Var, as_expr, simplify
from symtile.analysis.local_maps import local_maps_of
from symtile.analysis.outputs import Output
from symtile.analysis.scans import scan_of
from symtile.arguments import Shape
from symtile.graph import operations as ops
from symtile.graph.inline import Value
from symtile.graph.operations.tile_rules import SumOfProducts
from symtile.kernel.body.axes import AxisTable, KernelAxis, variables_of_axes
from symtile.kernel.body.builder import OpBuilder
from symtile.kernel.body.dialect import Dialect
from symtile.kernel.body.ir import DotLanes, Statement, Store, exprs_of, reachable
from symtile.kernel.body.lowering import AxisChooser, Lowering
from symtile.kernel.body.schedule import schedule

LONGEST_ROW = 1 << 16
"""The most elements that a tile takes whole along an axis. A longer axis becomes a loop."""

_ELEMENTS_OF_A_STEP = 1 << 13
_ROW_STEP = 4096
_FEWEST_STEPS = 4
_MOST_SPLITS = 4


class LoopSizes(NamedTuple):
    """A loop that some reductions share: its number, and its sizes if the user gave them."""

    number: int
    sizes: Shape | None


class KernelPlan(NamedTuple):
    """What a body is built from.

    `outputs` are tiled by `sizes` of `shape`. `loops` has an entry for each reduction. A program
    loops over the `row_axes` itself if it has a loop anyway, rather than repeat that for each tile.
    """

    outputs: Sequence[Output]
    shape: Shape
    sizes: Shape
    loops: Mapping[Value, LoopSizes]
    row_axes: Sequence[int]
    input_names: frozenset[str]


@dataclass(frozen=True)
class Body:
    """What one program of the grid does. `grid` are the axes that have several programs."""

    axes: list[KernelAxis]
    grid: list[KernelAxis]
    statements: list[Statement]
    dialect: Dialect


def build_body(plan: KernelPlan, dialect: Dialect) -> Body:
    is_long = [size == n > LONGEST_ROW for size, n in zip(plan.sizes, plan.shape, strict=True)]
    sizes = tuple(_ROW_STEP if long else n for long, n in zip(is_long, plan.sizes, strict=True))
    digits: dict[Hashable, Shape] = {}
    for _ in range(_MOST_SPLITS):
        table, builder = AxisTable(digits, plan.input_names), OpBuilder(dialect)
        outer = table.output_axes(plan.shape, sizes)
        stores = lower_outputs(builder, _SizedAxes(table, plan.loops, dialect), plan.outputs, outer)
        if not (finer := _finer_digits(table, stores, dialect)):
            break
        digits = digits | finer
    operations = list(reachable(store.value for store in stores))
    counters = frozenset().union(*(op.counters for op in operations))
    used = counters.union(*(op.lanes for op in operations), variables_of_axes(outer))
    has_loop = bool(counters - variables_of_axes(outer))
    looped = [
        axis.counter
        for number, axis in enumerate(outer)
        if axis.counter and (is_long[number] or (has_loop and number in plan.row_axes))
    ]
    grid = [axis for axis in outer if axis.counter and axis.counter not in looped]
    on_grid = [axis.counter for axis in grid if axis.counter]
    for store in stores:  # an output that lacks an axis of the grid is stored by its first tile
        missing = [v for v in on_grid if v not in builder.variables(store.index)]
        first = tuple(Bound(v, Interval(0, 0)) for v in missing)
        store.predicate = store.predicate._replace(bounds=store.predicate.bounds + first)
    axes = [axis for axis in table.axes.values() if axis.position.variables & used]
    return Body(axes, grid, schedule(stores, on_grid, looped), dialect)


def lower_outputs(
    builder: OpBuilder, chooser: AxisChooser, outputs: Sequence[Output], axes: Sequence[KernelAxis]
) -> list[Store]:
    """A store for each output that has elements, on a grid of `axes`."""
    lowering, stores = Lowering(builder, chooser), []
    for number, (value, placement) in enumerate(outputs):
        if value.type.size:
            index = tuple(as_expr(0) if n is None else axes[n].position for n in placement)
            lanes = builder.lanes_in(index)
            inside = builder.predicate([axes[n].inside for n in placement if n is not None], lanes)
            assert inside is not None
            stores.append(Store(number, value, index, lanes, inside, lowering.lower(value, index)))
    return stores


class _SizedAxes:
    """Gives each reduction the axes of its loop. Whole axes are shared by their extent alone."""

    def __init__(
        self, table: AxisTable, loops: Mapping[Value, LoopSizes], dialect: Dialect
    ) -> None:
        self._table = table
        self._loops = loops
        self._dialect = dialect
        self._sizes: dict[Hashable, Shape] = {}

    def bounds(self) -> list[Bound]:
        return [axis.inside for axis in self._table.axes.values()]

    def axes_for(
        self,
        value: Value,
        ranges: Sequence[Var],
        taken: frozenset[Var],
        enclosing: list[KernelAxis],
    ) -> list[KernelAxis]:
        loop = self._loops.get(value)
        key = loop.number if loop else value
        if key not in self._sizes:
            volume = math.prod(v.extent for v in taken if v.kind is Kind.RANGE)
            given = loop and loop.sizes
            self._sizes[key] = given or _default_sizes(value, ranges, volume, self._dialect)
        axes: list[KernelAxis] = []
        for number, (s, size) in enumerate(zip(ranges, self._sizes[key], strict=True)):
            unavailable = taken | variables_of_axes(axes)
            candidates = self._candidates((key, number), s.extent, size)
            axes.append(next(x for x in candidates if unavailable.isdisjoint(x.position.variables)))
        return axes

    def _candidates(self, key: Hashable, extent: int, size: int) -> Iterator[KernelAxis]:
        if size == extent:
            # On an axis that the kernel has already, such as a row of the output, loads are shared.
            yield from [x for x in self._table.axes.values() if x.extent == x.size == extent]
            key = "whole", extent
        for copy in itertools.count():
            yield self._table.axis((key, copy), extent, size)


def _default_sizes(value: Value, ranges: Sequence[Var], volume: int, dialect: Dialect) -> Shape:
    """Steps for a reduction that has no sizes, and whose results make a tile of `volume`.

    The taps of a small window go one at a time. Other axes go whole if they fit, the last first.
    """
    results = local_maps_of(value, {}).maps[0].results
    sliding = (e.variables for e in results if any(v.kind is Kind.DIM for v in e.variables))
    taps = {v.index for variables in sliding for v in variables if v.kind is Kind.RANGE}
    if scan_of(value):  # it reduces what comes before the tile, which does not slide
        taps = set()
    is_window = isinstance(value.operation, ops.ReduceWindow)
    is_product = isinstance(value.tile_rule, SumOfProducts) and len(value.operands) > 1
    whole = max(LONGEST_ROW // volume, _FEWEST_STEPS * dialect.shortest_step)
    whole = _FEWEST_STEPS * dialect.dot_step if is_product else whole
    step = min(max(_ELEMENTS_OF_A_STEP // volume, dialect.shortest_step), _ROW_STEP)
    step = dialect.dot_step if is_product else 1 << (step.bit_length() - 1)
    sizes: list[int] = []
    for s in reversed(ranges):
        held = math.prod(sizes)
        if s.index in taps and s.extent <= dialect.most_taps and (is_window or is_product):
            sizes.append(1)
        elif held * s.extent <= (whole if s.index not in taps else step):
            sizes.append(s.extent)
        else:
            sizes.append(min(s.extent, 1 << max((step // held).bit_length() - 1, 0)))
    return tuple(reversed(sizes))


def _finer_digits(
    table: AxisTable, stores: Sequence[Store], dialect: Dialect
) -> dict[Hashable, Shape]:
    """For each axis with a lane that a reshape cuts into whole rows, its digits with that cut.

    With two heads of 64 in a tile of 128, the lane becomes (2, 64). A dot is then batched over the
    heads, where it would otherwise have to take each of the 128 columns as a batch of its own.
    """
    operations = list(reachable(store.value for store in stores))
    batched = {
        lane
        for op in operations
        if isinstance(op, DotLanes)
        for lane in op.lanes
        if all(lane in x.lanes for x in op.operands[:2])
    }
    atoms = dict.fromkeys(atom for op in operations for e in exprs_of(op) for atom in e.atoms())
    divisions = [atom for atom in atoms if isinstance(atom, Division)]
    finer: dict[Hashable, Shape] = {}
    for key, axis in table.axes.items():
        digits: list[int] = []
        for lane in axis.lanes:
            row = (
                _row_length(lane, divisions) if dialect.splits_every_lane or lane in batched else 0
            )
            digits += [lane.extent // row, row] if row else [lane.extent]
        if len(digits) > len(axis.lanes):
            finer[key] = tuple(digits)
    return finer


def _row_length(lane: Var, divisions: Iterable[Division]) -> int:
    """A length at which splitting `lane` takes its low digit out of some division, or 0."""
    for atom in divisions:
        row = atom.divisor // math.gcd(atom.divisor, atom.dividend.coefficient(lane))
        if 1 < row < lane.extent and lane.extent % row == 0:
            low = Var(Kind.SIZE, 0, 0, row - 1)
            split = simplify(
                atom.substitute({lane: lane.within(0, lane.extent // row - 1) * row + low})
            )
            if not any(isinstance(x, Division) and low in x.inputs for x in split.atoms()):
                return row
    return 0
