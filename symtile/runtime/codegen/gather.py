"""The kernel for a map with no strided form: its index arithmetic, compiled."""

import math
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from symtile.affine import Bound, Division, Expr, FloorDiv, Var
from symtile.jit import Function, Int, IntLike, Vector, claimed_items
from symtile.runtime.codegen import access
from symtile.runtime.codegen.network import LANE

_BLOCK = 4096
"""About how many elements a block has."""


@dataclass(frozen=True)
class Axis:
    """A loop that takes `variable` through `extent` values from `start`."""

    variable: Var
    start: int
    extent: int
    target_stride: int


@dataclass(frozen=True)
class GatherKernel:
    """Copies from `position` at each point of `axes` that meets `conditions`, and fills the rest.

    Positions and strides count bytes, or bits if elements are packed. Its arguments are those of a
    copy kernel, less the scratch memory. Its parameters are the claim, the fill value's address,
    the least and greatest positions within the source, and the runtime values. It skips any read
    outside the source, and then returns 1.
    """

    axes: tuple[Axis, ...]
    bits: int
    position: Expr
    conditions: tuple[Bound, ...]
    runtime: tuple[Var, ...]
    target_offset: int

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
        return outer * -(-self.axes[number].extent // size)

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
        numbers += [end for axis in self.axes for end in (axis.start, axis.start + axis.extent)]
        return max(map(abs, numbers))

    @property
    def index_bits(self) -> int:
        """The width of index arithmetic, with room for the sum of two numbers."""
        return 32 if self.largest < 1 << 30 else 64

    def render(self) -> str:
        """The kernel as LLVM IR. It takes a vector of points along the last axis at a time."""
        function = Function("parameters", "source", "target", "seat", "scratch")
        table, source, target, seat, _ = function.arguments
        claim, fill, least, greatest, *runtime = map(table.item, range(4 + len(self.runtime)))
        scale, last = 8 if self.bits < 8 else 1, self.axes[-1]
        count = min(16 if self.bits <= 16 else 8, 1 << last.extent.bit_length() - 1)
        steps = function.literal(range(count), f"i{self.index_bits}")
        strayed = function.variable(0)
        with claimed_items(seat, claim, self.blocks) as block, ExitStack() as loops:
            values: dict[Any, Any] = dict(zip(self.runtime, map(steps.like, runtime), strict=True))
            written = target * scale + self.target_offset
            for axis, index in self._indices(block, count, loops):
                values[axis.variable] = steps.like(index + axis.start)
                written += index * axis.target_stride
            values[last.variable] += steps
            inside = steps.like(1)
            for expr, (lower, upper) in self.conditions:
                value = _evaluate(expr, values, steps)
                inside &= (value >= lower) & (value <= upper)
            positions = _evaluate(self.position, values, steps)
            safe = inside & (positions >= least) & (positions <= greatest)
            for all_safe in function.either(safe.all()):
                if all_safe:
                    self._copy(source * scale, positions, steps, written)
                    continue
                strayed.store(strayed.load() | (inside <= safe).all() ^ 1)
                self._copy_masked(source * scale, positions, safe, fill * scale, written)
        return function.finish(strayed.load())

    def _indices(self, block: Int, count: int, loops: ExitStack) -> list[tuple[Axis, Int]]:
        """Opens the loops within a block, and gives the index on every axis."""
        (number, size), indices = self.cut, []
        pieces = -(-self.axes[number].extent // size)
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

    def _copy(self, source: Int, positions: Vector, steps: Vector, target: Int) -> None:
        """Moves a vector of elements: as one piece where they are consecutive on both sides."""
        count, stride, size = steps.count, self.axes[-1].target_stride, self.bits // 8
        first = positions.element(0)
        is_piece = source.function.constant(0)
        if self.bits >= 8 and stride == size <= LANE:
            is_piece = positions.equals(steps * size + steps.like(first)).all()
        for whole in source.function.either(is_piece):
            if whole:
                self._move(source + first, target, count * self.bits)
                continue
            for i in range(count):
                self._move(source + positions.element(i), target + i * stride, self.bits)

    def _copy_masked(
        self, source: Int, positions: Vector, mask: Vector, fill: Int, target: Int
    ) -> None:
        function, count, stride = source.function, mask.count, self.axes[-1].target_stride
        for all_filled in function.either(mask.equals(0).all()):
            if all_filled:
                for place in range(count):
                    self._move(fill, target + place * stride, self.bits)
                continue
            with function.loop(0, count) as i:
                read = mask.element(i).choose(source + positions.element(i), fill)
                self._move(read, target + i * stride, self.bits)

    def _move(self, source: Int, target: Int, bits: int) -> None:
        function, size = source.function, bits // 8
        if self.bits < 8:
            access.store_field(target, access.load_field(source, self.bits), self.bits)
        elif size > 8 * LANE:
            count = function.constant(size)
            access.move_bytes(
                lambda at, width: (source + at).load_bytes(width), target, count, LANE
            )
        else:
            width, starts = access.cover(size, 2 * LANE)
            for start in starts:
                piece = (source + start).load_bytes(width)
                (target + start).store(piece)


def _evaluate(expr: Expr, values: dict[Any, Any], steps: Vector) -> Vector:
    """Generates `expr`. Every operation but division is generated by its own definition."""
    for atom in expr.atoms():
        if isinstance(atom, Division) and atom not in values:
            values[atom] = _divide(atom, atom.dividend.evaluate(values))
    return steps.like(expr.evaluate(values))


def _divide(atom: Division, dividend: Vector) -> Vector:
    """Floor division, by unsigned division of a dividend that a multiple makes non-negative."""
    lift = max(0, -(atom.dividend.lower // atom.divisor))
    lifted = dividend + lift * atom.divisor
    return lifted // atom.divisor + -lift if isinstance(atom, FloorDiv) else lifted % atom.divisor
