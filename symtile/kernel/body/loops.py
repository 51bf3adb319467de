"""Finds which reductions share a loop, whatever the sizes.

It lowers the outputs with every reduction as a loop of single steps, where reductions of equal
extents get the same counters wherever they can. The schedule then shows which of them run together.
"""

import itertools
from collections.abc import Iterator, Sequence

from symtile.affine import Bound, Var
from symtile.analysis.outputs import Output
from symtile.arguments import Shape
from symtile.errors import LimitError, UnsupportedError
from symtile.graph import operations as ops
from symtile.graph.inline import Value, ancestors
from symtile.kernel.body.axes import AxisTable, KernelAxis, variables_of_axes
from symtile.kernel.body.build import lower_outputs
from symtile.kernel.body.builder import OpBuilder
from symtile.kernel.body.dialect import Dialect
from symtile.kernel.body.ir import Accumulator, ForLoop, Total, all_of_type, inputs_of
from symtile.kernel.body.schedule import schedule


def shared_loops(outputs: Sequence[Output], shape: Shape) -> list[list[Value]]:
    """The reductions behind `outputs`, in groups that share a loop, from the outputs backwards."""
    values = ancestors(output.value for output in outputs)
    by_order: dict[int, list[Value]] = {}  # the results of one instruction have one order
    for value in reversed(values):
        if isinstance(value.operation, ops.Reduction):
            by_order.setdefault(value.order, []).append(value)
    groups = {order: [order] for order in by_order}
    if len(groups) > 1:
        _join_groups(groups, outputs, shape)
    distinct = dict.fromkeys(tuple(sorted(group, reverse=True)) for group in groups.values())
    return [[value for order in group for value in by_order[order]] for group in distinct]


def _join_groups(groups: dict[int, list[int]], outputs: Sequence[Output], shape: Shape) -> None:
    table, builder = AxisTable({}), OpBuilder(Dialect())
    outer = table.output_axes(shape, (1,) * len(shape))
    try:
        stores = lower_outputs(builder, _SingleSteps(table), outputs, outer)
        loops = all_of_type(ForLoop, schedule(stores, variables_of_axes(outer), []))
    except (LimitError, UnsupportedError):  # there is no kernel, and so no loop to share
        return
    nested = {
        frozenset((a, b))
        for loop in loops
        for accumulator in loop.accumulators
        for a in accumulator.reductions
        for b in _reductions_within(accumulator)
    }
    for loop in loops:
        first, *others = (order for x in loop.accumulators for order in x.reductions)
        for other in others:
            if first in groups and other in groups and groups[first] is not groups[other]:
                # Elsewhere in the kernel one of them may run inside the other.
                pairs = itertools.product(groups[first], groups[other])
                if nested.isdisjoint(map(frozenset, pairs)):
                    joined = groups[first] + groups[other]
                    groups.update(dict.fromkeys(joined, joined))


def _reductions_within(accumulator: Accumulator) -> Iterator[int]:
    """The reductions whose results change from one step of the accumulator's loop to the next."""
    pending, seen = [accumulator.update], set()
    while pending:
        op = pending.pop()
        if op not in seen and not op.counters.isdisjoint(accumulator.steps):
            seen.add(op)
            pending += inputs_of(op)
            yield from op.accumulator.reductions if isinstance(op, Total) else ()


class _SingleSteps:
    def __init__(self, table: AxisTable) -> None:
        self._table = table
        self._loops: dict[KernelAxis, list[KernelAxis]] = {}

    def bounds(self) -> list[Bound]:
        return []

    def axes_for(
        self,
        value: Value,
        ranges: Sequence[Var],
        taken: frozenset[Var],
        enclosing: list[KernelAxis],
    ) -> list[KernelAxis]:
        # A softmax's maximum takes the axes of the sum that waits for it, so that both run online.
        extents = tuple(s.extent for s in ranges)
        preferred = (self._loops[axis] for axis in reversed(enclosing))
        others = (self._loop(extents, copy) for copy in itertools.count())
        return next(
            axes
            for axes in itertools.chain(preferred, others)
            if tuple(axis.extent for axis in axes) == extents
            and taken.isdisjoint(variables_of_axes(axes))
        )

    def _loop(self, extents: Shape, copy: int) -> list[KernelAxis]:
        axes = [self._table.axis((extents, copy, n), x, 1) for n, x in enumerate(extents)]
        self._loops.update(dict.fromkeys(axes, axes))
        return axes
