"""Sums of arithmetic progressions: when one is a progression again, and its size and stride.

Each function takes the terms of one result, ordered by stride.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from symtile.affine import Bound, Expr, Interval, Var, as_expr, peel, select, simplify, weighted_sum
from symtile.tiling.closed_form.axes import TiledAxis
from symtile.tiling.conditions import ALWAYS, Condition, all_of, any_of, equals, within


class ProgressionTerm(NamedTuple):
    """In a tile, this adds `stride * arange(axis.size)` to a result, or subtracts it."""

    axis: TiledAxis
    stride: int
    ascends: bool

    @property
    def period(self) -> int:
        """The stride of the next digit, were this one digit of a mixed-radix number."""
        return self.stride * self.axis.size.upper


def choose(test: Expr, a: Expr, b: Expr) -> Expr:
    """`select(test, a, b)` with its test on a bare size if it can, and not repeated in a branch."""
    bound = peel(Bound(simplify(test), Interval(test.lower, 0)))
    if bound.always or bound.never:
        return simplify(a if bound.always else b)
    t, (lower, upper) = bound
    if not isinstance(t, Var) or lower > t.lower:
        return simplify(select(test, a, b))

    def given(e: Expr, least: int, most: int) -> Expr:
        if t not in e.variables:
            return simplify(e)
        known = t.within(least, most)
        return simplify.substitution({t: known})(e).substitute({known: t})

    return select(t - upper, given(a, lower, upper), given(b, upper + 1, t.upper))


def reach(terms: Sequence[ProgressionTerm]) -> Expr:
    """From the lowest value of the sum to its highest."""
    return weighted_sum([(t.axis.size, t.stride) for t in terms], -sum([t.stride for t in terms]))


def stride(terms: Sequence[ProgressionTerm], sign: int) -> Expr:
    """The shortest step that the tile takes, or 1 if it takes none."""
    shortest = as_expr(1)
    for term in reversed(terms):
        step = as_expr(sign * term.stride)
        shortest = step if step == shortest else choose(term.axis.size - 1, shortest, step)
    return shortest


def size(terms: Sequence[ProgressionTerm]) -> Expr:
    """The number of values that the sum takes, given that they leave no gap."""
    if _never_overlap(terms):
        count = as_expr(1)
        for term in terms:
            count *= term.axis.size
        return simplify(count)
    shortest = terms[0]
    count = reach(terms) // shortest.stride + 1
    if terms[-1].stride > shortest.stride:
        count = choose(shortest.axis.size - 1, size(terms[1:]), count)
    return simplify(count)


def leaves_no_gap(terms: Sequence[ProgressionTerm]) -> Condition:
    """The last term keeps the sum of the others a progression, given that it is one.

    It does if its stride is a multiple of theirs, and at most one step past their reach.
    """
    *shorter, term = terms
    still = [equals(t.axis.size, 1) for t in shorter]
    options = [equals(term.axis.size, 1), all_of(still)]
    if _never_overlap(terms):
        # Only the next digit down can reach this one, and only when it is whole.
        below = shorter[-1]
        if term.stride == below.period:
            options.append(equals(below.axis.size, below.axis.size.upper))
        return any_of(options)
    for j, shortest in enumerate(shorter):
        if term.stride % shortest.stride == 0:
            is_shortest = within(shortest.axis.size, 2) if shorter[j + 1 :] else ALWAYS
            reaches_it = within(reach(shorter[j:]) + shortest.stride, term.stride)
            options.append(all_of([*still[:j], is_shortest, reaches_it]))
    return any_of(options)


def _never_overlap(terms: Sequence[ProgressionTerm]) -> bool:
    return all(after.stride >= before.period for before, after in pairwise(terms))
