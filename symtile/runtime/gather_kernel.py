"""The kernel of a gather, which has its map's arithmetic compiled."""

import functools
import math
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

from symtile.affine import (
    Bound,
    Division,
    Expr,
    FloorDiv,
    IndexingMap,
    Interval,
    Max,
    Min,
    Var,
    as_expr,
    dims_of,
    substitution,
    weighted_sum,
)
from symtile.integers import ceil_div
from symtile.jit import (
    LINE,
    Function,
    IntLike,
    IrType,
    IrValue,
    Struct,
    claimed_items,
    floor_power_of_two,
)
from symtile.runtime.copy.micro.bits import cover, join, load_field, move_bytes, store_field
from symtile.runtime.copy.micro.network import LANE
from symtile.runtime.steps import Gather

_BLOCK = 4096
"""About how many elements a block has."""
_UNROLLED = 16
_SHORT_SPAN = 1 << 17
"""So many bytes of the source stay in the level 2 cache from one row to the next."""
_TARGET_AHEAD = 4096
"""How many bytes ahead to prefetch the target."""
_SHORT_AXIS = 64
"""A last axis of fewer points is merged with the one before, so that it fills vectors."""


class GatherParameters(Struct):
    """What a gather's kernel reads at run time. The runtime values of its map follow."""

    claim: IrValue
    fill: IrValue
    """The address of the fill value."""
    least: IrValue
    greatest: IrValue
    """The first and the last position at which an element lies within the source."""


@dataclass(frozen=True)
class GatherAxis:
    """A loop that takes `variable` through `extent` values from 0."""

    variable: Var
    extent: int
    target_stride: int


@dataclass(frozen=True)
class GatherKernel:
    """Copies from `position` at each point of `axes` that meets `conditions`, and fills the rest.

    Positions and strides count bytes, or bits if elements are packed. Its arguments are those of a
    copy kernel, less the scratch memory. It skips any read outside the source, and then
    returns 1.
    """

    axes: tuple[GatherAxis, ...]
    bits: int
    position: Expr
    conditions: tuple[Bound, ...]
    runtime: tuple[Var, ...]
    target_offset: int
    vector: int = LANE
    """The bytes of the processor's vectors."""
    checks_reads: bool = True
    """False if the bounds of `position` are known to lie within the source."""

    @property
    def cut(self) -> tuple[int, int]:
        """Which axis is cut into blocks, and their size on it. Later axes are whole in each."""
        inner = 1
        for number in range(len(self.axes) - 1, 0, -1):
            if inner * self.axes[number].extent > _BLOCK:
                return number, _BLOCK // inner
            inner *= self.axes[number].extent
        return 0, _BLOCK // inner

    @property
    def blocks(self) -> int:
        number, size = self.cut
        outer = math.prod(axis.extent for axis in self.axes[:number])
        return outer * ceil_div(self.axes[number].extent, size)

    def __str__(self) -> str:
        return "compiled gather"

    @property
    def largest(self) -> int:
        """A bound on every number that index arithmetic meets at a point of the domain."""
        exprs = [self.position, *(bound.expr for bound in self.conditions)]
        atoms = [atom for expr in exprs for atom in expr.atoms()]
        exprs += [operand for atom in atoms for operand in atom.operands]
        numbers = [number for expr in (*exprs, *atoms) for number in (*expr.bounds, expr.constant)]
        numbers += [k for expr in exprs for _, k in expr.terms]
        numbers += [atom.divisor for atom in atoms if isinstance(atom, Division)]
        numbers += [number for bound in self.conditions for number in bound.interval]
        numbers += [axis.extent for axis in self.axes]
        return max(map(abs, numbers))

    @property
    def index_bits(self) -> int:
        """The width of index arithmetic, with room for the sum of two numbers."""
        return 32 if self.largest < 1 << 30 else 64

    @property
    def _first_step(self) -> int:
        """The distance between the first two positions along the last axis."""
        origin = dict.fromkeys([*(axis.variable for axis in self.axes), *self.runtime], 0)
        second = self.position.evaluate(origin | {self.axes[-1].variable: 1})
        return int(abs(second - self.position.evaluate(origin)))

    def render(self) -> str:
        """The kernel as LLVM IR. It takes a vector of points along the last axis at a time."""
        function = Function("parameters", "source", "target", "slot", "scratch")
        table, source, target, slot, _ = function.arguments
        p = GatherParameters.load(table)
        runtime = [table.item(p.nbytes // 8 + n) for n in range(len(self.runtime))]
        scale, last = 8 if self.bits < 8 else 1, self.axes[-1]
        count = min(max(8, self.vector // ceil_div(self.bits, 8)), last.extent)
        count = floor_power_of_two(count)
        steps = function.literal(range(count), f"i{self.index_bits}")
        faulted = function.variable(0)
        with claimed_items(slot, p.claim, self.blocks) as block, ExitStack() as loops:
            first: dict[Any, Any] = dict(zip(self.runtime, runtime, strict=True))
            written = target * scale + self.target_offset
            for axis, index in self._indices(block, count, loops):
                first[axis.variable] = index
                written += index * axis.target_stride
            if self.bits >= 8 and self.blocks > 1:
                self._prefetch_source(source, first, count)
                self._prefetch_target(written, count)
            points = _PointVector(first, last.variable, steps)
            inside = function.constant(1, IrType("i1", count))
            for expr, (lower, upper) in self.conditions:
                inside &= _is_between(points.evaluate(expr), lower, upper)
            positions, safe = points.evaluate(self.position), inside
            if self.checks_reads:
                safe &= _is_between(positions, p.least, p.greatest)
            with function.if_else(safe.all()) as (all_safe, otherwise):
                with all_safe:
                    self._copy(source * scale, positions, steps, written)
                with otherwise:
                    faulted.store(faulted.load() | (inside ^ safe).any())
                    mask = safe.resize(self.index_bits)
                    self._copy_masked(source * scale, positions, mask, p.fill * scale, written)
        return function.finish(faulted.load())

    def _indices(
        self, block: IrValue, count: int, loops: ExitStack
    ) -> list[tuple[GatherAxis, IrValue]]:
        """Opens the loops within a block, and gives the index on every axis."""
        (number, size), indices = self.cut, []
        pieces = ceil_div(self.axes[number].extent, size)
        first, block = block % pieces * size, block // pieces
        for axis in reversed(self.axes[:number]):
            indices.append((axis, block % axis.extent))
            block //= axis.extent
        ranges: list[tuple[IntLike, IntLike]] = [
            (first, (first + size).at_most(self.axes[number].extent))
        ]
        ranges += [(0, axis.extent) for axis in self.axes[number + 1 :]]
        for axis, (start, stop) in zip(self.axes[number:], ranges, strict=True):
            step = count if axis is self.axes[-1] else 1
            index = loops.enter_context(block.function.loop(start, stop, step))
            indices.append((axis, index.at_most(axis.extent - step)))
        return indices

    def _prefetch_source(self, source: IrValue, point: dict[Any, Any], count: int) -> None:
        """Asks for what a later block reads at the place where this one has `point`.

        If the last axis reads within a short span, in whatever order, that is asked for in order.
        """
        (number, size), last, position = self.cut, self.axes[-1], self.position
        along = weighted_sum([x for x in position.terms if last.variable in x[0].inputs])
        span, lines = along.upper - along.lower, 1
        if len(self.axes) > 1 and span <= min(_SHORT_SPAN, 2 * last.extent * self.bits // 8):
            position += along.lower + last.variable * span // last.extent - along
            lines = ceil_div(span * count, last.extent * LINE)
            if self.axes[number] is last:
                number, size = number - 1, 1
        elif self._first_step > LINE:  # One line for a whole vector would be of no use.
            return
        variable = self.axes[number].variable
        later = point | {variable: point[variable] + size}
        for atom in position.atoms():
            if isinstance(atom, Division):
                later[atom] = _divide(atom, atom.dividend.evaluate(later))
        for line in range(lines):
            (source + position.evaluate(later) + line * LINE).prefetch()

    def _prefetch_target(self, target: IrValue, count: int) -> None:
        """A store must first read its line, and few of those can wait at once."""
        if self.axes[-1].target_stride == self.bits // 8 <= LANE:
            for offset in range(0, count * self.bits // 8, LINE):
                (target + (_TARGET_AHEAD + offset)).prefetch()

    def _copy(self, source: IrValue, positions: IrValue, steps: IrValue, target: IrValue) -> None:
        """Moves a vector of elements: as one piece where they are consecutive on both sides."""
        count, stride, size = steps.count, self.axes[-1].target_stride, self.bits // 8
        first = positions.element(0)
        is_piece = source.function.constant(0)
        if self.bits >= 8 and stride == size <= LANE:
            is_piece = positions.compare("eq", steps * size + steps.like(first)).all()
        with source.function.if_else(is_piece) as (consecutive, otherwise):
            with consecutive:
                self._move(source + first, target, count * self.bits)
            with otherwise:
                self._copy_each(source, positions, target)

    def _copy_each(self, source: IrValue, positions: IrValue, target: IrValue) -> None:
        function, count, stride = source.function, positions.count, self.axes[-1].target_stride
        # Loading each position again is faster than taking it out of the vector.
        listed, scalar = function.stack(positions.size), IrType(positions.type.scalar)
        listed.store(positions)
        with function.loop(0, count, _UNROLLED) as start:
            entries = [
                listed + (start + i) * (scalar.bits // 8) for i in range(min(count, _UNROLLED))
            ]
            reads = (source + entry.load_as(scalar).cast("sext", "i64") for entry in entries)
            if self.bits == 8 * stride in (32, 64):
                # With fewer stores waiting, more loads can be under way.
                elements = [read.load_as(IrType(f"i{self.bits}", 1)) for read in reads]
                (target + start * stride).store(join(elements))
            else:
                for i, read in enumerate(reads):
                    self._move(read, target + (start + i) * stride, self.bits)

    def _copy_masked(
        self, source: IrValue, positions: IrValue, mask: IrValue, fill: IrValue, target: IrValue
    ) -> None:
        function, count, stride = source.function, mask.count, self.axes[-1].target_stride
        with function.if_else(mask.equals(0).all()) as (all_filled, otherwise):
            with all_filled:
                for place in range(count):
                    self._move(fill, target + place * stride, self.bits)
            with otherwise, function.loop(0, count) as i:
                read = mask.element(i).choose(source + positions.element(i), fill)
                self._move(read, target + i * stride, self.bits)

    def _move(self, source: IrValue, target: IrValue, bits: int) -> None:
        function, size = source.function, bits // 8
        if self.bits < 8:
            store_field(target, load_field(source, self.bits), self.bits)
        elif size > 8 * LANE:
            count = function.constant(size)
            move_bytes(lambda at, width: (source + at).load_bytes(width), target, count, LANE)
        else:
            width, starts = cover(size, self.vector)
            for start in starts:
                piece = (source + start).load_bytes(width)
                (target + start).store(piece)


class _PointVector:
    """Generates expressions at consecutive values of `variable`, from a `first` point of scalars.

    `Expr.evaluate` does so through operators. What they would do badly is worked out here first.
    """

    def __init__(self, first: dict[Any, Any], variable: Var, steps: IrValue) -> None:
        self.scalars, self.variable, self.steps = first, variable, steps
        self.vectors = {name: steps.like(value) for name, value in first.items()}
        self.vectors[variable] += steps

    def evaluate(self, expr: Expr) -> IrValue:
        for atom in expr.atoms():
            if atom in self.vectors:
                continue
            if isinstance(atom, Division):
                self.scalars[atom] = _divide(atom, atom.dividend.evaluate(self.scalars))
                self.vectors[atom] = self._divide(atom)
            elif isinstance(atom, Min | Max):
                a, b = (self.steps.like(x.evaluate(self.vectors)) for x in atom.operands)
                self.vectors[atom] = a.compare("slt" if isinstance(atom, Min) else "sgt", b).choose(
                    a, b
                )
        return self.steps.like(expr.evaluate(self.vectors))

    def _divide(self, atom: Division) -> IrValue:
        """Vectors divide slowly. If the dividend takes even steps, only the first is divided."""
        steps, variable, dividend, n = self.steps, self.variable, atom.dividend, atom.divisor
        if variable not in atom.inputs:
            return steps.like(self.scalars[atom])
        is_even = not any(variable in term.inputs and term.operands for term, _ in dividend.terms)
        if not is_even or variable.lower > 0:  # Division is wrong at a point outside the bounds.
            return _divide(atom, dividend.evaluate(self.vectors))
        moves = [i * dividend.coefficient(variable) for i in range(steps.count)]
        literal = functools.partial(steps.function.literal, scalar=steps.type.scalar)
        first = (dividend.evaluate(self.scalars) - dividend.lower // n * n) % n
        remainders: IrValue = literal([move % n for move in moves]) + first
        carries = remainders.compare("sge", n)
        if not isinstance(atom, FloorDiv):
            return carries.choose(remainders - n, remainders)
        quotients = literal([move // n for move in moves]) + self.scalars[atom]
        return carries.choose(quotients + 1, quotients)


def _is_between(values: IrValue, lower: IntLike, upper: IntLike) -> IrValue:
    return values.compare("sge", lower) & values.compare("sle", upper)


def _divide(atom: Division, dividend: IrValue) -> IrValue:
    """Division is unsigned, so the dividend is first lifted above 0 by whole divisors."""
    lift = max(0, -(atom.dividend.lower // atom.divisor))
    lifted = dividend + lift * atom.divisor
    return lifted // atom.divisor + -lift if isinstance(atom, FloorDiv) else lifted % atom.divisor


def with_long_last_axis(gather: GatherKernel) -> GatherKernel:
    """The same gather, with short last axes merged where they continue each other."""
    *outer, last = gather.axes
    if not outer or last.extent >= _SHORT_AXIS:
        return gather
    before = outer.pop()
    # An axis that passes its variable's bounds is masked by a condition on that variable.
    is_masked = any(x.variable.bounds != Interval(0, x.extent - 1) for x in (before, last))
    if is_masked or before.target_stride != last.extent * last.target_stride:
        return gather
    both = last.variable.within(0, before.extent * last.extent - 1)
    merged = substitution({before.variable: both // last.extent, last.variable: both % last.extent})
    return with_long_last_axis(
        replace(
            gather,
            axes=(*outer, GatherAxis(both, both.extent, last.target_stride)),
            position=merged(gather.position),
            conditions=tuple([Bound(merged(e), interval) for e, interval in gather.conditions]),
        )
    )


def kernel_of(step: Gather, unit: int) -> GatherKernel:
    """The kernel, with positions that count `unit` bits. An empty map only fills."""
    index, never = step.index, Bound(as_expr(1), Interval(0, 0))
    spare = dims_of([loop.extent for loop in step.loops] or [1])
    if index.is_known_empty:
        index = IndexingMap(spare, (), runtime=index.runtime, constraints=[never])
    axes = [
        GatherAxis(variable, loop.extent, loop.target_stride // unit)
        for variable, loop in zip(index.dims + index.ranges, step.loops, strict=False)
    ]
    axes.sort(key=lambda axis: -abs(axis.target_stride))
    masked = [x.variable for x in axes if x.variable.lower > 0 or x.variable.upper < x.extent - 1]
    conditions = [Bound(v, v.bounds) for v in (*masked, *index.runtime)] + list(index.constraints)
    moves = zip(index.results, [stride // unit for stride in step.source_strides], strict=False)
    return GatherKernel(
        axes=tuple(axes) or (GatherAxis(spare[0], 1, 0),),
        bits=step.bits,
        position=weighted_sum(moves, step.source_offset // unit),
        conditions=tuple(conditions),
        runtime=index.runtime,
        target_offset=step.target_offset // unit,
    )
