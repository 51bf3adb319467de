"""Cuts a loop into the steps that need their masks and those that do not.

In causal attention, only the keys beside the diagonal do. The rest get a leaner loop of their own.
"""

import copy
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from symtile.affine import (
    Bound,
    Expr,
    IndexingMap,
    Interval,
    Kind,
    Var,
    as_expr,
    ceildiv,
    maximum,
    minimum,
    simplify,
    variables_of,
    weighted_sum,
)
from symtile.kernel.body import ir


class Stretch(NamedTuple):
    """Some steps of a loop. `originals` has the operation that each copy in it stands for."""

    loop: ir.ForLoop
    originals: dict[ir.Op, ir.Op]
    comment: str = ""


def stretches(loop: ir.ForLoop) -> list[Stretch]:
    """Loops that do the work of `loop` one after another, each with its accumulators in order.

    A loop with no dot waits for memory and not for its masks, so it is left whole.
    """
    whole = [Stretch(loop, {})]
    if len(loop.steps) > 1 or not all(isinstance(x, ir.Op) for x in loop.body):
        return whole
    (step,) = loop.steps
    bounds = [bound for op in loop.body for bound in _selected_by(op) if bound[0].coefficient(step)]
    if not bounds or not any(isinstance(op, ir.DotLanes) for op in loop.body):
        return whole
    start, stop = loop.ranges.get(step, (as_expr(0), as_expr(step.extent)))
    first, last = _steps_within(bounds, step, start, stop)
    if not _can_exceed(last, first):
        return whole
    before, after = (Stretch(loop, {}, "Steps that need the mask.") for _ in range(2))
    inner = Stretch(*_assuming(loop, bounds), "Steps in which the mask is true throughout.")
    return [
        part._replace(
            loop=ir.ForLoop((step,), {step: (a, b)}, part.loop.accumulators, part.loop.body)
        )
        for part, a, b in [(before, start, first), (inner, first, last), (after, last, stop)]
        if _can_exceed(b, a)
    ]


def _selected_by(op: ir.Statement) -> Sequence[Bound]:
    """The bounds within which `op` is just its first choice, if it selects by a mask."""
    match op:
        case ir.Compute(function="select", operands=(ir.Mask() as test, x, ir.Literal())):
            if not test.predicate.padded and set(x.lanes) == set(op.lanes):
                return test.predicate.bounds
    return ()


def _steps_within(bounds: Iterable[Bound], step: Var, start: Expr, stop: Expr) -> tuple[Expr, Expr]:
    """A part of the range from `start` to `stop` in which `bounds` hold in every lane."""
    first, last = as_expr(0), as_expr(step.extent)
    for e, (lower, upper) in bounds:
        if e.coefficient(step) < 0:
            e, lower, upper = -e, -upper, -lower
        stride = e.coefficient(step)
        outer = weighted_sum(
            (atom, k)
            for atom, k in e.terms
            if all(v.kind is Kind.DIM and v is not step for v in atom.variables)
        )
        rest = e - step * stride - outer
        if e.lower < lower:
            first = maximum(first, ceildiv(lower - rest.lower - outer, stride))
        if e.upper > upper:
            last = minimum(last, (upper - rest.upper - outer) // stride + 1)
    first = _clamped(first, start, stop)
    return first, _clamped(last, first, stop)


def _clamped(e: Expr, lower: Expr, upper: Expr) -> Expr:
    """min(max(e, lower), upper), without the parts that never matter."""
    e = simplify(e)
    if _can_exceed(lower, e):
        e = simplify(maximum(e, lower)) if _can_exceed(e, lower) else lower
    if _can_exceed(e, upper):
        e = simplify(minimum(e, upper)) if _can_exceed(upper, e) else upper
    return e


def _can_exceed(a: Expr, b: Expr) -> bool:
    gap = simplify(a - b)
    if gap.upper <= 0 or gap.lower > 0:
        return gap.lower > 0
    is_positive = Bound(gap, Interval(1, gap.upper))
    return not IndexingMap(variables_of([gap]), [], constraints=[is_positive]).is_empty()


def _assuming(loop: ir.ForLoop, bounds: Sequence[Bound]) -> tuple[ir.ForLoop, dict[ir.Op, ir.Op]]:
    """A copy of `loop` for steps in which `bounds` hold, and the original of each operation."""
    copies: dict[ir.Op, ir.Op] = {x: copy.copy(x) for x in loop.accumulators}
    originals = {new: old for old, new in copies.items()}
    body: list[ir.Statement] = []
    for op in loop.body:
        assert isinstance(op, ir.Op)
        if _selected_by(op) and set(_selected_by(op)) <= set(bounds):
            copies[op] = copies.get(op.operands[1], op.operands[1])
            continue
        copies[op] = new = copy.copy(op)
        new.operands = tuple(copies.get(x, x) for x in op.operands)
        if isinstance(new, ir.Load):
            kept = tuple(bound for bound in new.predicate.bounds if bound not in bounds)
            new.predicate = new.predicate._replace(bounds=kept)
        originals[new] = op
        body.append(new)
    accumulators = [x for x in originals if isinstance(x, ir.Accumulator)]
    for x in accumulators:
        x.update = copies.get(x.update, x.update)
    return ir.ForLoop(loop.steps, loop.ranges, accumulators, body), originals
