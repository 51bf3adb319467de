"""A quick outline of indexing maps: which digits of a kernel's axes each index depends on.

Composing and simplifying the maps of every candidate kernel would take too long. To tell how often
a value is computed, it is enough to know what its index varies with. So an index is kept as a list
of digits, and a map's expressions are applied to that: a sum joins lists, a quotient drops the last
digits, and a remainder keeps them.
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from symtile.affine import Division, Expr, FloorDiv, IndexingMap, Kind, Var
from symtile.graph import operations as ops
from symtile.partition.forms import Form


class LoopAxis(NamedTuple):
    """Axis `number` of a loop over `extents`. Equal loops within each other differ by `copy`."""

    extents: tuple[int, ...]
    copy: int
    number: int


class AxisDigit(NamedTuple):
    """`position % high // low`, where `axis` is a loop's, or the number of one of the grid."""

    axis: int | LoopAxis
    low: float
    high: float


class Coordinate(NamedTuple):
    """An index along one axis: its digits, the most significant first, and a constant `shift`.

    A quotient's shift is not rounded, so that `(i + 1) // 2` stays distinct from `i // 2`.
    One that `is_looked_up` comes from an array, so any part of it varies with all of its digits.
    """

    digits: tuple[AxisDigit, ...] = ()
    shift: float = 0
    is_looked_up: bool = False


Loop: TypeAlias = tuple[tuple[int, ...], int]
"""The extents of a loop, and its copy."""


class Outline:
    """The index at which a kernel needs a value. Equal outlines are one object.

    It varies with the `on_grid` digits, and takes `loop_points` values in the `loops`.
    """

    def __init__(self, index: tuple[Coordinate, ...]) -> None:
        self.index = index
        digits = dict.fromkeys(digit for coordinate in index for digit in coordinate.digits)
        self.on_grid = tuple(digit for digit in digits if isinstance(digit.axis, int))
        self.loops: set[Loop] = {x.axis[:2] for x in digits if isinstance(x.axis, LoopAxis)}
        self.loop_points = math.prod(x.high / x.low for x in digits if x not in self.on_grid)
        self.reads: dict[Form, tuple[list[Outline], Loop | None]] = {}


class Outlines:
    """Makes outlines, and remembers how each operation changes them."""

    def __init__(self) -> None:
        self._outlines: dict[tuple[Coordinate, ...], Outline] = {}

    def on_grid(self, shape: Sequence[int], placement: Sequence[int | None]) -> Outline:
        """The outline of an output, each of whose axes lies along one of the grid or along none."""
        axes = zip(placement, shape, strict=True)
        return self._outline(tuple(Coordinate() if n is None else _whole(n, x) for n, x in axes))

    def of_operands(self, form: Form, outline: Outline) -> tuple[list[Outline], Loop | None]:
        """The outline of each operand, and the loop that reads them if there is one."""
        if (found := outline.reads.get(form)) is None:
            found = outline.reads[form] = self._read(form, outline)
        return found

    def _outline(self, index: tuple[Coordinate, ...]) -> Outline:
        if index not in self._outlines:
            self._outlines[index] = Outline(index)
        return self._outlines[index]

    def _read(self, form: Form, outline: Outline) -> tuple[list[Outline], Loop | None]:
        value = form.value
        if isinstance(value.operation, ops.Pointwise):
            return [outline if x.rank else self._outline(()) for x in value.operand_types], None
        maps, starts = form.local_maps
        known = {(Kind.DIM, n): coordinate for n, coordinate in enumerate(outline.index)}
        loop = None
        if isinstance(value.operation, ops.Reduction):
            extents = tuple(s.extent for s in maps[0].ranges)
            loop = next(x for x in _copies(extents) if x not in outline.loops)
            for n, extent in enumerate(extents):
                known[Kind.RANGE, n] = _whole(LoopAxis(*loop, n), extent)
        for n, start in enumerate(starts):
            digits = (digit for x in _applied(start.map, known) for digit in x.digits)
            known[Kind.RUNTIME, n] = Coordinate(tuple(digits), is_looked_up=True)
        return [self._outline(_applied(m, known)) for m in maps], loop


def _copies(extents: tuple[int, ...]) -> Iterator[Loop]:
    return ((extents, copy) for copy in itertools.count())


def _whole(axis: int | LoopAxis, extent: int) -> Coordinate:
    return Coordinate((AxisDigit(axis, 1, extent),) if extent > 1 else ())


_Known: TypeAlias = Mapping[tuple[Kind, int], Coordinate]


def _applied(m: IndexingMap, known: _Known) -> tuple[Coordinate, ...]:
    return tuple(_coordinate(e, known) for e in m.results)


def _coordinate(e: Expr, known: _Known) -> Coordinate:
    if isinstance(e, Var):
        return known.get((e.kind, e.index), Coordinate())
    if isinstance(e, Division):
        digits, shift, is_looked_up = whole = _coordinate(e.dividend, known)
        if is_looked_up:
            return whole
        high, low = _cut(digits, e.divisor)
        if isinstance(e, FloorDiv):
            return Coordinate(high, shift / e.divisor)
        return Coordinate(low, shift % e.divisor)
    joined: list[AxisDigit] = []
    shift, is_looked_up = float(e.constant), False
    for atom, coefficient in sorted(e.terms, key=lambda term: -abs(term[1])):
        for part in [atom] if isinstance(atom, Var | Division) else atom.operands:
            digits, moved, is_from_array = _coordinate(part, known)
            is_looked_up |= is_from_array
            shift += coefficient * moved
            for digit in digits:
                if joined and joined[-1][:2] == (digit.axis, digit.high):  # two that were one
                    digit = digit._replace(high=joined.pop().high)
                joined.append(digit)
    return Coordinate(tuple(joined), shift, is_looked_up)


def _cut(
    digits: tuple[AxisDigit, ...], divisor: float
) -> tuple[tuple[AxisDigit, ...], tuple[AxisDigit, ...]]:
    """The digits of the quotient, and those of the remainder."""
    for place in reversed(range(len(digits))):
        axis, low, high = digits[place]
        if divisor <= 1:
            return digits[: place + 1], digits[place + 1 :]
        if low * divisor < high:
            upper, lower = AxisDigit(axis, low * divisor, high), AxisDigit(axis, low, low * divisor)
            return (*digits[:place], upper), (lower, *digits[place + 1 :])
        divisor = divisor * low / high
    return (), digits
