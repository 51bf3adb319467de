"""The operations that choose between expressions: min, max and select.

They compute by arithmetic, which serves integers and arrays alike.
"""

from collections.abc import Callable
from typing import Any

from symtile.affine.expr import Atom, Expr, ExprLike, Interval, as_expr, from_terms, sort_key


class Min(Atom):
    __slots__ = ()
    name = "min"

    def compute(self, *values: Any) -> Any:
        a, b = values
        return a * (a <= b) + b * (b < a)

    def bound(self, *bounds: Interval) -> Interval:
        return Interval(*map(min, *bounds))

    def rebuild(self, *operands: Expr) -> Expr:
        return minimum(*operands)


class Max(Atom):
    __slots__ = ()
    name = "max"

    def compute(self, *values: Any) -> Any:
        a, b = values
        return a * (a >= b) + b * (b > a)

    def bound(self, *bounds: Interval) -> Interval:
        return Interval(*map(max, *bounds))

    def rebuild(self, *operands: Expr) -> Expr:
        return maximum(*operands)


class Select(Atom):
    """`Select(test, a, b)` is `a` where `test <= 0`, and `b` elsewhere."""

    __slots__ = ()
    name = "select"

    def compute(self, *values: Any) -> Any:
        test, a, b = values
        return a * (test <= 0) + b * (test > 0)

    def bound(self, *bounds: Interval) -> Interval:
        test, a, b = bounds
        if test.upper <= 0 or test.lower > 0:
            return a if test.upper <= 0 else b
        return Interval(min(a.lower, b.lower), max(a.upper, b.upper))

    def rebuild(self, *operands: Expr) -> Expr:
        return select(*operands)


def minimum(a: ExprLike, b: ExprLike) -> Expr:
    return _extremum(Min, min, as_expr(a), as_expr(b))


def maximum(a: ExprLike, b: ExprLike) -> Expr:
    return _extremum(Max, max, as_expr(a), as_expr(b))


def select(test: ExprLike, a: ExprLike, b: ExprLike) -> Expr:
    """`a` where `test <= 0`, and `b` elsewhere."""
    test, a, b = as_expr(test), as_expr(a), as_expr(b)
    if not test.terms or a == b:
        return a if test.constant <= 0 else b
    return Select(test, a, b)


def at_most_zero(gap: Expr, relation: str) -> Expr:
    """An expression that is at most zero exactly where `gap relation 0` holds."""
    if relation == "==":
        return gap if gap.lower >= 0 else maximum(gap, -gap)
    excess = gap if relation in ("<", "<=") else -gap
    is_strict = relation in ("<", ">")
    return excess + 1 if is_strict else excess  # for integers, x < 0 is x + 1 <= 0


def _extremum(kind: type[Atom], pick: Callable[[int, int], int], a: Expr, b: Expr) -> Expr:
    if a.terms == b.terms:
        return from_terms(a.terms, pick(a.constant, b.constant))
    return kind(*sorted((a, b), key=sort_key))
