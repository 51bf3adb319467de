"""The bodies that stand for all kernels of a program, so that few are built for many sizes.

Sizes change a body's statements in a few ways. A loop or a row may be taken whole, a dot may have
no batch, and a tile may lie within one group of elements that a load repeats, such as one head of
attention. Sizes that agree in those share a *template*: the body at the least such sizes, in which
only the lengths of lanes and loops stand for others.
"""

import math
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from symtile.affine import Var
from symtile.analysis.local_maps import local_maps_of
from symtile.arguments import Shape
from symtile.kernel.body import ir
from symtile.kernel.body.axes import KernelAxis
from symtile.kernel.body.build import LONGEST_ROW, Body
from symtile.kernel.body.dialect import Dialect
from symtile.kernel.kernel import Kernel, KernelOptions
from symtile.kernel.symbolic import SymbolicKernel
from symtile.tuning.devices.strides import AddressPattern, address_pattern

_SMALL_SIZES = (2, 3, 5, 7)


class TunedAxis(NamedTuple):
    """An axis of the output, or of the loop with the number `loop`.

    `given` is its place among the analysis's sizes, or None if the analysis does not cut it.
    """

    extent: int
    loop: int | None
    given: int | None


class Template:
    """A body, and for each of its axes the number of the tuned axis whose size it takes.

    An axis with no number, such as that of a loop which is taken whole, keeps its size.
    """

    def __init__(self, body: Body, numbers: dict[KernelAxis, int]) -> None:
        self.body = body
        self.numbers = numbers
        self.axis_of = {v: axis for axis in body.axes for v in axis.position.variables}
        self.statements = list(ir.all_statements(body.statements))
        self.accesses = [x for x in self.statements if isinstance(x, ir.Load | ir.Store)]

    @cached_property
    def patterns(self) -> dict[ir.Load | ir.Store, AddressPattern]:
        offsets: dict[Var, ir.Offset] = {
            x.variable: x for x in self.statements if isinstance(x, ir.Offset)
        }
        return {x: address_pattern(x, self.body.axes, offsets) for x in self.accesses}

    def tuned_axes(self, lanes: ir.Lanes) -> frozenset[int]:
        """The numbers of the tuned axes that `lanes` run along."""
        axes = (self.axis_of[lane] for lane in lanes)
        return frozenset(self.numbers[axis] for axis in axes if axis in self.numbers)


class Templates:
    """The templates of one program in one dialect. Its sizes have an entry for each of `axes`.

    With `exact_masks`, a row, or a loop over one axis, has one template for the sizes that
    divide it, and another for those that need a mask at its end.
    """

    def __init__(self, symbolic: SymbolicKernel, dialect: Dialect, *, exact_masks: bool) -> None:
        self.symbolic = symbolic
        self.dialect = dialect
        self._exact_masks = exact_masks
        self.axes = list(_tuned_axes(symbolic))
        self.extents = np.array([axis.extent for axis in self.axes], np.int64)
        self.loops: dict[int, list[int]] = {}
        """For each loop, the numbers of its axes."""
        for number, axis in enumerate(self.axes):
            if axis.loop is not None:
                self.loops.setdefault(axis.loop, []).append(number)
        self._built: dict[Shape, Template] = {}

    def kernel(self, sizes: Shape, **options: Any) -> Kernel:
        steps = {loop: tuple(sizes[n] for n in numbers) for loop, numbers in self.loops.items()}
        return Kernel(self.symbolic, self.given_sizes(sizes), KernelOptions(steps, **options))

    def given_sizes(self, sizes: Shape) -> Shape:
        """The entries of `sizes` that the analysis has, in its order."""
        pairs = zip(self.axes, sizes, strict=True)
        return tuple(n for _, n in sorted((x.given, n) for x, n in pairs if x.given is not None))

    def at(self, sizes: Shape) -> Template:
        """The template that is built at exactly these sizes."""
        if sizes not in self._built:
            body, numbers = self.kernel(sizes).body(self.dialect), {}
            for axis in body.axes:
                number = self._number_of(axis)
                if number is not None and axis.size == sizes[number]:
                    numbers[axis] = number
            self._built[sizes] = Template(body, numbers)
        return self._built[sizes]

    def _number_of(self, axis: KernelAxis) -> int | None:
        match axis.key:
            case "output", int(number):
                return number
            case (int(loop), int(place)), _:
                return self.loops[loop][place]
        return None

    @property
    def first(self) -> Template:
        """The template at sizes of 2, in which every axis that can have a lane has one."""
        return self.at(tuple(min(axis.extent, 2) for axis in self.axes))

    @cached_property
    def group_lengths(self) -> list[list[int]]:
        """For each axis, the lengths of the groups of positions at which some load stays put."""
        lengths: list[set[int]] = [set() for _ in self.axes]
        for pattern in self.first.patterns.values():
            for axis in {x.axis for x in pattern.strides} & self.first.numbers.keys():
                unit, phase = min((x.unit, x.phase) for x in pattern.strides if x.axis is axis)
                lengths[self.first.numbers[axis]] |= {unit, math.gcd(unit, phase)} - {1}
        return list(map(sorted, lengths))

    def members(self, sizes: np.ndarray[Any, Any]) -> dict[Shape, list[int]]:
        """The numbers of the rows of `sizes`, by the sizes of their template."""
        members: dict[Shape, list[int]] = {}
        for number, row in enumerate(self.template_sizes(sizes).tolist()):
            members.setdefault(tuple(row), []).append(number)
        return members

    def template_sizes(self, sizes: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
        """For each row of `sizes`, the sizes of its template."""
        least, is_whole = np.empty_like(sizes), sizes == self.extents
        for number, column in enumerate(sizes.T):
            least[:, number] = for_each_size(partial(self._least_alike, number), column)
        outputs = [number for number, axis in enumerate(self.axes) if axis.loop is None]
        stays_whole = np.zeros_like(is_whole)
        stays_whole[:, outputs] = self.extents[outputs] > LONGEST_ROW
        stays_whole[:, self.symbolic.rows] = True
        for numbers in self.loops.values():
            # A loop that is taken whole runs along any whole axis of the output that is as long.
            shared = [n for n in outputs if self.extents[n] in self.extents[numbers]]
            stays_whole[:, numbers + shared] |= is_whole[:, numbers].all(axis=1, keepdims=True)
        is_kept = stays_whole & is_whole
        # A lane along the batch changes which operand of a dot is the left one.
        is_kept[:, self._batch_axes] |= sizes[:, self._batch_axes] == 1
        return np.where(is_kept, sizes, least)

    @cached_property
    def _batch_axes(self) -> list[int]:
        """The numbers of the axes along which both operands of some dot run, and its result."""
        dots = [x for x in self.first.statements if isinstance(x, ir.DotLanes)]
        lanes = [v for x in dots for v in x.lanes if all(v in y.lanes for y in x.operands[:2])]
        return sorted(self.first.tuned_axes(tuple(lanes)))

    def _least_alike(self, number: int, size: int) -> int:
        """The least size with a lane and a counter that nests with each group as `size` does."""
        axis, lengths = self.axes[number], self.group_lengths[number]
        if self._exact_masks and ([number] in self.loops.values() or number in self.symbolic.rows):
            lengths = [*lengths, axis.extent]

        def nesting(n: int) -> list[tuple[bool, bool]]:
            return [(length % n == 0, n > length and n % length == 0) for length in lengths]

        wanted = nesting(size)
        choices = sorted({*_SMALL_SIZES, *(n for x in lengths for n in (x, x + 1, 2 * x))})
        return next((n for n in choices if n < axis.extent and nesting(n) == wanted), size)


def for_each_size(
    function: Callable[[int], int], sizes: np.ndarray[Any, Any]
) -> np.ndarray[Any, Any]:
    """`function` of each of `sizes`. It is called once for each distinct one."""
    distinct = sorted(set(sizes.tolist()))
    return np.array(list(map(function, distinct)))[np.searchsorted(distinct, sizes)]


def _tuned_axes(symbolic: SymbolicKernel) -> Iterator[TunedAxis]:
    analysis = symbolic.analysis
    yield from (TunedAxis(max(n, 1), None, place) for place, n in enumerate(analysis.shape))
    for loop, (value, *_) in enumerate(symbolic.shared_loops):
        extents = [s.extent for s in local_maps_of(value, {}).maps[0].ranges]
        if all(extents):
            places = analysis.axes_cutting(value) or [None] * len(extents)
            yield from (TunedAxis(n, loop, x) for n, x in zip(extents, places, strict=True))
