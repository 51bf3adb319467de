"""The axes of a kernel: how each is cut into tiles, and the variables that count within it."""

import itertools
import math
from collections.abc import Hashable, Iterator, Mapping, Set
from dataclasses import dataclass
from functools import cached_property

from symtile.affine import Bound, Expr, Interval, Kind, Var, as_expr
from symtile.arguments import Shape
from symtile.integers import ceil_div
from symtile.kernel.body.ir import Lanes

_REDUCTION_NAMES = "knmrstu"


@dataclass(eq=False)
class KernelAxis:
    """`extent` elements, taken `size` at a time: `position == counter * size + lane`.

    There is no counter if one tile takes them all, and no lane if a tile takes one. The lane may be
    split into digits, the most significant first, so that a reshape of the axis is affine in them.
    """

    key: Hashable
    name: str
    extent: int
    size: int
    counter: Var | None
    lanes: Lanes

    @cached_property
    def lane(self) -> Expr:
        """The position within a tile."""
        position = as_expr(0)
        for digit in self.lanes:
            position = position * digit.extent + digit
        return position

    @cached_property
    def position(self) -> Expr:
        return self.lane if self.counter is None else self.counter * self.size + self.lane

    @cached_property
    def inside(self) -> Bound:
        """Holds unless the last tile overhangs the axis."""
        return Bound(self.position, Interval(0, self.extent - 1))


class AxisTable:
    """Makes the axes of one kernel, under names that are not `reserved`.

    `digits` gives the sizes of the lanes of the axes that are split.
    """

    def __init__(self, digits: Mapping[Hashable, Shape], reserved: Set[str] = frozenset()) -> None:
        self.axes: dict[Hashable, KernelAxis] = {}
        self._digits = digits
        self._reserved = reserved
        self._numbers = itertools.count()
        self._names = (name for name in _reduction_names() if name not in reserved)

    def output_axes(self, shape: Shape, sizes: Shape) -> list[KernelAxis]:
        is_matrix = len(shape) <= 2 and self._reserved.isdisjoint("ij")
        names = "ij" if is_matrix else [f"d{number}" for number in range(len(shape))]
        return [self.axis(("output", n), shape[n], sizes[n], names[n]) for n in range(len(shape))]

    def axis(self, key: Hashable, extent: int, size: int, name: str = "") -> KernelAxis:
        """The axis with this key, which is made when it is first asked for."""
        if key not in self.axes:
            count = ceil_div(extent, size)
            counter = self._variable(Kind.DIM, count) if count > 1 else None
            digits = self._digits.get(key, (size,))
            if math.prod(digits) != size:
                digits = (size,)
            lanes = tuple(self._variable(Kind.RANGE, digit) for digit in digits if digit > 1)
            name = name or (next(self._names) if extent > 1 else "_")
            self.axes[key] = KernelAxis(key, name, extent, size, counter, lanes)
        return self.axes[key]

    def _variable(self, kind: Kind, extent: int) -> Var:
        return Var(kind, next(self._numbers), 0, extent - 1)


def variables_of_axes(axes: list[KernelAxis]) -> frozenset[Var]:
    return frozenset().union(*(axis.position.variables for axis in axes))


def _reduction_names() -> Iterator[str]:
    yield from _REDUCTION_NAMES
    yield from (f"k{number}" for number in itertools.count(2))
