"""Moves a reduction across threads out of its loop, which then keeps a tile of partial results."""

import dataclasses
from collections import Counter

from symtile.backends.triton.lanes import is_matmul
from symtile.dtypes import ELEMENTS
from symtile.kernel.body import ir
from symtile.kernel.body.builder import number_of


def with_partial_results(loop: ir.ForLoop) -> tuple[ir.ForLoop, dict[ir.Accumulator, ir.Op]]:
    """A loop that does no `acc + sum(x)` but `acc + x`, and what then gives each old total.

    Beside a dot there are no registers to spare.
    """
    statements = list(ir.all_statements(loop.body))
    if any(map(is_matmul, statements)):
        return loop, {}
    updates = [x.update for x in loop.accumulators]
    reads = Counter([*updates, *(x for op in ir.reachable(updates) for x in ir.inputs_of(op))])
    body, accumulators, totals = list(loop.body), list(loop.accumulators), {}
    for place, old in enumerate(loop.accumulators):
        reduction = _reduction_into(old)
        if (
            reduction
            and reduction in body
            and all(reads[x] == 1 for x in (old, old.update, reduction))
        ):
            (x,) = reduction.operands
            accumulators[place] = new = dataclasses.replace(old, lanes=x.lanes, role="partials")
            new.update = dataclasses.replace(old.update, lanes=x.lanes, operands=(new, x))
            body = [new.update if op is old.update else op for op in body if op is not reduction]
            partials = ir.Total(element=new.element, lanes=new.lanes, accumulator=new)
            totals[old] = dataclasses.replace(reduction, operands=(partials,))
    return ir.ForLoop(loop.steps, loop.ranges, accumulators, body), totals


def _reduction_into(accumulator: ir.Accumulator) -> ir.Op | None:
    """The reduction that each step adds, if every lane may start from the initial value."""
    match accumulator.update:
        case ir.Compute(function=function, operands=(first, ir.ReduceLanes() as reduction)):
            start = number_of(accumulator.initial)
            may_repeat = function in ("maximum", "minimum") or (function, start) == ("add", 0)
            is_whole = set(reduction.operands[0].lanes) == {*accumulator.lanes, *reduction.reduced}
            is_plain = first is accumulator and reduction.combiner == function and start is not None
            if may_repeat and is_whole and is_plain and ELEMENTS[first.element].bits >= 32:
                return reduction
    return None
