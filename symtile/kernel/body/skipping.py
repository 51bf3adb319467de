"""Finds the steps of a loop that change nothing, because a mask is false throughout them."""

import functools
import math
from collections.abc import Iterable, Iterator, Sequence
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
from symtile.kernel.body.builder import number_of
from symtile.kernel.body.ir import Compute, Literal, Load, Mask, Op, StepRanges

_MASK_VALUE = -1e9
"""A score this low is taken to have no weight beside any score that is not masked."""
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
            return _implied(test, is_first) + nonzero_bounds(x if is_first else y, depth - 1)
        case Compute(function="convert" | "negate" | "multiply"):
            return [b for x in dict.fromkeys(op.operands) for b in nonzero_bounds(x, depth - 1)]
    return _implied(op, True) if op.element == "pred" else []


def _implied(test: Op, outcome: bool) -> list[Bound]:
    """Bounds that hold wherever `test` has this outcome."""
    match test:
        case Mask() if outcome:
            return list(test.predicate.bounds)
        case Mask() if len(test.predicate.bounds) == 1 and not test.predicate.padded:
            ((e, (lower, upper)),) = test.predicate.bounds
            if lower <= e.lower:
                return [Bound(e, Interval(upper + 1, e.upper))]
            if upper >= e.upper:
                return [Bound(e, Interval(e.lower, lower - 1))]
        case Compute(function="not", operands=(x,)):
            return _implied(x, not outcome)
        case Compute(function="and" | "or") if outcome == (test.function == "and"):
            return [bound for x in test.operands for bound in _implied(x, outcome)]
    return []


def unmasked_bounds(scores: Op, axes: Sequence[KernelAxis], others: Iterable[Bound]) -> list[Bound]:
    """Bounds outside of which `scores` play no part in their maximum along `axes`, or in a softmax.

    Minus infinity never does. A finite mask value does in a row that has nothing else, as the
    softmax is then uniform. So it counts only if every row is proved to keep a score, within the
    bounds `others`, and no array that could mask the rest is added.
    """
    masks = list(_score_masks(scores, _DEEPEST))
    bounds = [bound for mask in masks for bound in mask.bounds]
    if all(mask.is_exact for mask in masks) and _every_row_has_a_point(bounds, axes, others):
        return bounds
    return [bound for mask in masks if mask.value == -math.inf for bound in mask.bounds]


class _ScoreMask(NamedTuple):
    """Scores outside `bounds` become `value`. If the mask `is_exact`, it keeps all the others."""

    bounds: list[Bound]
    value: float
    is_exact: bool


_UNKNOWN_MASK = _ScoreMask([], math.nan, is_exact=False)


def _score_masks(scores: Op, depth: int) -> Iterator[_ScoreMask]:
    """The masks that are applied to `scores`, and anything else that could be one."""
    match scores:
        case _ if not depth:
            yield _UNKNOWN_MASK
        case Compute(function="select", operands=(test, x, y)) if _masks(x) != _masks(y):
            kept, value = (x, number_of(y)) if _masks(y) else (y, number_of(x))
            bounds = _implied(test, _masks(y))
            yield _ScoreMask(bounds, value, bool(bounds) and _is_exact(test, _masks(y)))
            # Where both masks apply, the outer one's value replaces the inner one's.
            for inner in _score_masks(kept, depth - 1):
                yield inner if value <= inner.value else _UNKNOWN_MASK
        case Compute(function="select"):
            yield _UNKNOWN_MASK
        case Compute(function="convert" | "add" | "subtract" | "multiply" | "divide"):
            for x in scores.operands:
                if scores.function in ("add", "subtract") and _is_array(x):
                    yield _UNKNOWN_MASK
                for inner in _score_masks(x, depth - 1):
                    yield inner if scores.function in ("convert", "add") else _UNKNOWN_MASK


def _is_array(op: Op) -> bool:
    """Whether `op` is the elements of an array, perhaps converted or scaled."""
    if isinstance(op, Compute) and op.function in ("convert", "multiply", "subtract"):
        varying = [x for x in op.operands if not isinstance(x, Literal)]
        return len(varying) == 1 and _is_array(varying[0])
    return isinstance(op, Load) and bool(op.lanes or op.counters)


def _masks(op: Op) -> bool:
    return isinstance(op, Literal) and bool(number_of(op) <= _MASK_VALUE)


def _is_exact(test: Op, outcome: bool) -> bool:
    """Whether `test` has this outcome wherever the bounds that this implies hold."""
    match test:
        case Compute(function="not", operands=(x,)):
            return _is_exact(x, not outcome)
        case Compute(function="and" | "or") if outcome == (test.function == "and"):
            return all(_is_exact(x, outcome) for x in test.operands)
    return isinstance(test, Mask) and bool(_implied(test, outcome))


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
