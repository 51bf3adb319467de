"""Finds the steps of a loop that change nothing, because a mask is false throughout them.

A step that is skipped reads nothing, so a NaN or an infinity that only it would meet is lost.
"""

import functools
import math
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
from symtile.kernel.body.axes import KernelAxis
from symtile.kernel.body.builder import is_change_of_precision, number_of
from symtile.kernel.body.ir import (
    Compute,
    DotLanes,
    Index,
    Literal,
    Mask,
    Op,
    ReduceLanes,
    StepRanges,
    Total,
)

_MASK_VALUE, _LOWEST_FLOAT16 = -5e8, -65504
"""A constant this low is taken for a mask, which lies far below any dot of the program."""
_NO_WEIGHT = -3e4
"""What is left of a mask's value after any scaling must still be below this."""
_DEEPEST = 12
"""How many operations may lie between a mask and the reduction."""


def step_ranges(bounds: Iterable[Bound], steps: Sequence[Var]) -> StepRanges:
    """For each of the counters `steps`, a range outside of which some bound fails in every lane.

    For `0 <= i - k`, with `i = 128 * tile + lane` and `k = 64 * step + lane`, the largest `i` is
    `128 * tile + 127`, so `step` stops before `2 * tile + 2`.
    """
    ranges: StepRanges = {}
    for step in steps:
        starts, stops = [as_expr(0)], [as_expr(step.extent)]
        for e, (lower, upper) in bounds:
            if e.coefficient(step) < 0:
                e, lower, upper = -e, -upper, -lower
            if stride := e.coefficient(step):
                outer = weighted_sum([term for term in e.terms if _is_outer(term[0], steps)])
                rest = e - step * stride - outer
                starts.append(ceildiv(lower - rest.upper - outer, stride))
                stops.append((upper - rest.lower - outer) // stride + 1)
        start = simplify(functools.reduce(maximum, starts))
        stop = simplify(functools.reduce(minimum, stops))
        if start != 0 or stop != step.extent:
            ranges[step] = start, stop
    return ranges


def _is_outer(e: Expr, steps: Sequence[Var]) -> bool:
    """Whether `e` is one number that is known before the loop."""
    return all(v.kind is Kind.DIM and v not in steps for v in e.variables)


def nonzero_bounds(op: Op, depth: int = _DEEPEST) -> list[Bound]:
    """Bounds outside of which `op` is zero."""
    match op:
        case _ if not depth:
            return []
        case Compute(function="select", operands=(test, x, y)) if 0 in map(number_of, (x, y)):
            is_first = number_of(y) == 0
            return _implied(test, is_first).bounds + nonzero_bounds(x if is_first else y, depth - 1)
        case Compute(function="convert" | "negate" | "multiply"):
            return [b for x in dict.fromkeys(op.operands) for b in nonzero_bounds(x, depth - 1)]
        case Compute(function="divide", operands=(x, Literal() as y)) if number_of(y):
            return nonzero_bounds(x, depth - 1)
    return _implied(op, True).bounds if op.element == "pred" else []


class _Implied(NamedTuple):
    """Bounds that hold wherever a test has some outcome, and nowhere else if they `are_exact`."""

    bounds: list[Bound]
    are_exact: bool


def _implied(test: Op, outcome: bool, depth: int = _DEEPEST) -> _Implied:
    match test:
        case Mask() if outcome:
            return _Implied(list(test.predicate.bounds), are_exact=True)
        case Mask() if opposite := test.predicate.opposite():
            return _Implied([opposite], are_exact=True)
        case Compute(function="not", operands=(x,)) if depth:
            return _implied(x, not outcome, depth - 1)
        case Compute(function="and" | "or") if depth and outcome == (test.function == "and"):
            x_part, y_part = (_implied(x, outcome, depth - 1) for x in test.operands)
            return _Implied(x_part.bounds + y_part.bounds, x_part.are_exact and y_part.are_exact)
    return _Implied([], are_exact=False)


def maximum_bounds(scores: Op) -> list[Bound]:
    """Bounds outside of which `scores` are minus infinity."""
    masks = _score_masks(scores, _DEEPEST)
    return [bound for mask in masks if mask.value == -math.inf for bound in mask.bounds]


def softmax_bounds(
    scores: Op, rate: float, axes: Sequence[KernelAxis], others: Iterable[Bound]
) -> list[Bound]:
    """Bounds outside of which `rate * scores` have no weight in a softmax along `axes`.

    Minus infinity never has any. A finite mask value has in a row with nothing above it, as the
    softmax is then uniform. So it counts only if every row is proved to keep a score, within the
    bounds `others`, and the scores come from nothing else that could be a mask.
    """
    masks = list(_score_masks(scores, _DEEPEST))
    bounds = [bound for mask in masks for bound in mask.bounds]
    are_low = all(mask.is_exact and mask.value * rate <= _NO_WEIGHT for mask in masks)
    if are_low and _every_row_has_a_point(bounds, axes, others):
        return bounds
    return maximum_bounds(scores)


class _ScoreMask(NamedTuple):
    """Scores outside `bounds` become `value`. If the mask `is_exact`, it keeps all the others."""

    bounds: list[Bound]
    value: float
    is_exact: bool


_UNKNOWN_MASK = _ScoreMask([], math.nan, is_exact=False)


def _score_masks(scores: Op, depth: int) -> list[_ScoreMask]:
    """The masks that are applied to `scores`, and anything else that could be one."""
    if isinstance(scores, Literal):
        return [_UNKNOWN_MASK] if _masks(scores) else []
    if not isinstance(scores, Compute) or not depth:
        # An input may hold a mask. Positions and dots are taken to give ordinary scores.
        return [] if isinstance(scores, Index | DotLanes | ReduceLanes | Total) else [_UNKNOWN_MASK]
    match scores.function, scores.operands:
        case "select", (test, x, y) if _masks(x) != _masks(y):
            kept, value = (x, number_of(y)) if _masks(y) else (y, number_of(x))
            bounds, is_exact = _implied(test, _masks(y))
            # Where both masks apply, the outer one's value replaces the inner one's.
            inner = [
                m if value <= m.value else _UNKNOWN_MASK for m in _score_masks(kept, depth - 1)
            ]
            return [_ScoreMask(bounds, value, is_exact), *inner]
        case "convert", (x,) if isinstance(x, Index) or is_change_of_precision(scores):
            return _score_masks(x, depth - 1)
        case "add", (x, y):
            return _score_masks(x, depth - 1) + _score_masks(y, depth - 1)
        case "subtract", (x, y):
            return _score_masks(x, depth - 1) + [_UNKNOWN_MASK] * bool(_score_masks(y, depth - 1))
        case (("multiply" | "divide"), (x, Literal() as y)) | ("multiply", (Literal() as y, x)):
            if 0 < number_of(y) < -_MASK_VALUE:
                scale = number_of(y) if scores.function == "multiply" else 1 / number_of(y)
                return [m._replace(value=m.value * scale) for m in _score_masks(x, depth - 1)]
        case (("tanh" | "logistic"), _):
            return []
    if scores.function in ("multiply", "divide", "negate", "abs"):
        # Ordinary scores stay so under a scale, such as a temperature or a slope for each head.
        x, *scales = sorted(scores.operands, key=_variable_count, reverse=True)
        is_scaled = all(_variable_count(y) < _variable_count(x) and not _masks(y) for y in scales)
        if not any(_score_masks(y, depth - 1) for y in ([x] if is_scaled else scores.operands)):
            return []
    return [_UNKNOWN_MASK]


def _variable_count(op: Op) -> int:
    return len(op.lanes) + len(op.counters)


def _masks(op: Op) -> bool:
    value = number_of(op)
    return value is not None and (value <= _MASK_VALUE or value == _LOWEST_FLOAT16)


def _every_row_has_a_point(
    bounds: Sequence[Bound], axes: Sequence[KernelAxis], others: Iterable[Bound]
) -> bool:
    """Whether some position on the one axis meets `bounds`, wherever `others` hold."""
    if len(axes) != 1:
        return False
    position = axes[0].position
    firsts, lasts = [as_expr(0)], [as_expr(axes[0].extent - 1)]
    for e, (lower, upper) in bounds:
        if not (e + position).variables & position.variables:
            e, lower, upper = -e, -upper, -lower
        rest = e - position
        if rest.variables & position.variables:
            return False
        firsts.append(lower - rest)
        lasts.append(upper - rest)
    gap = functools.reduce(maximum, firsts) - functools.reduce(minimum, lasts)
    known = [bound for bound in others if bound.expr.variables & gap.variables]
    empty_rows = [Bound(gap, Interval(1, gap.upper)), *known]
    variables = variables_of(bound.expr for bound in empty_rows)
    return bool(IndexingMap(variables, [], constraints=empty_rows).is_empty())
