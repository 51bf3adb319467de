"""Conditions on tile sizes: ranges and divisibility, joined by `and` and `or`.

Build them with `within`, `divides`, `all_of` and `any_of`, which simplify as they go.
"""

from __future__ import annotations

import operator
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from math import gcd, isqrt
from typing import Any, ClassVar, TypeAlias

from symtile.affine import Bound, Expr, ExprLike, Interval, Kind, Var, as_expr, peel, simplify
from symtile.caches import bounded_cache
from symtile.integers import ceil_div

# No size is larger, so this stands for "any power of two" and for an axis of unknown extent.
LARGEST_SIZE = 1 << 128

Box: TypeAlias = dict[Any, Interval]
Rewriter: TypeAlias = Callable[[Expr], Expr]


def size_variable(axis: int, extent: int = LARGEST_SIZE) -> Var:
    """The tile size `t<axis>`. Without an extent, it takes that of the constraint it joins."""
    return Var(Kind.SIZE, axis, 1, max(1, extent))


class Condition(ABC):
    """A statement about tile sizes."""

    @property
    @abstractmethod
    def variables(self) -> frozenset[Var]: ...

    @abstractmethod
    def holds(self, values: dict[Any, int]) -> bool:
        """Whether this is true for one value of each size."""

    @abstractmethod
    def over(self, box: Box) -> bool | None:
        """True or False if this is so for all sizes in `box`, else None. Never None at a point."""

    @abstractmethod
    def rewrite(self, rewriter: Rewriter) -> Condition:
        """This condition with `rewriter` applied to each of its expressions."""

    @abstractmethod
    def to_sympy(self) -> Any: ...

    def given(self, box: Box) -> Condition | bool:
        """What is left to decide for the sizes in `box`, or the answer for all of them."""
        value = self.over(box)
        return self if value is None else value

    def formula(self) -> Condition:
        """The part that has a closed form. It implies this condition."""
        return self

    @property
    def is_closed(self) -> bool:
        """Whether no part of this is decided size by size."""
        return self.formula() == self

    def __and__(self, other: Condition) -> Condition:
        return all_of((self, other))

    def __or__(self, other: Condition) -> Condition:
        return any_of((self, other))


@dataclass(frozen=True)
class Within(Condition):
    expr: Expr
    interval: Interval

    @property
    def variables(self) -> frozenset[Var]:
        return self.expr.variables

    def holds(self, values: dict[Any, int]) -> bool:
        lower, upper = self.interval
        return bool(lower <= self.expr.evaluate(values) <= upper)

    def over(self, box: Box) -> bool | None:
        lower, upper = self.expr.bounds_within(box)
        if upper < self.interval.lower or self.interval.upper < lower:
            return False
        return True if self.interval.lower <= lower and upper <= self.interval.upper else None

    def rewrite(self, rewriter: Rewriter) -> Condition:
        return within(rewriter(self.expr), *self.interval)

    def to_sympy(self) -> Any:
        import sympy

        e, (lower, upper) = self.expr.to_sympy(), self.interval
        if lower == upper:
            return sympy.Eq(e, lower)
        above = sympy.true if lower <= self.expr.lower else e >= lower
        below = sympy.true if upper >= self.expr.upper else e <= upper
        return sympy.And(above, below)

    def __str__(self) -> str:
        e, (lower, upper) = self.expr, self.interval
        if lower == upper:
            return f"{e} == {lower}"
        if lower <= e.lower:
            return f"{e} <= {upper}"
        return f"{e} >= {lower}" if upper >= e.upper else f"{lower} <= {e} <= {upper}"


@dataclass(frozen=True)
class Divides(Condition):
    """`divisor` is positive, and `multiple` is a multiple of it."""

    divisor: Expr
    multiple: Expr

    @property
    def variables(self) -> frozenset[Var]:
        return self.divisor.variables | self.multiple.variables

    def holds(self, values: dict[Any, int]) -> bool:
        return not self.multiple.evaluate(values) % self.divisor.evaluate(values)

    def over(self, box: Box) -> bool | None:
        divisor, multiple = self.divisor.bounds_within(box), self.multiple.bounds_within(box)
        is_one_multiple = multiple.lower == multiple.upper
        if divisor.lower == divisor.upper:
            n = divisor.lower
            if multiple.upper // n * n < multiple.lower:
                return False
            return True if is_one_multiple or n == 1 else None
        if is_one_multiple and multiple.lower > 0 and not has_divisor(multiple.lower, divisor):
            return False
        return None

    def rewrite(self, rewriter: Rewriter) -> Condition:
        return divides(rewriter(self.divisor), rewriter(self.multiple))

    def to_sympy(self) -> Any:
        import sympy

        divisor, multiple = self.divisor.to_sympy(), self.multiple.to_sympy()
        return sympy.Eq(divisor * sympy.floor(multiple / divisor), multiple)

    def __str__(self) -> str:
        if self.multiple == LARGEST_SIZE:
            return f"{self.divisor} is a power of two"
        return f"{self.divisor} divides {self.multiple}"


@dataclass(frozen=True)
class Junction(Condition):
    parts: tuple[Condition, ...]

    word: ClassVar[str]
    decisive: ClassVar[bool]  # one part with this value decides the whole

    @property
    def variables(self) -> frozenset[Var]:
        return frozenset().union(*[part.variables for part in self.parts])

    def holds(self, values: dict[Any, int]) -> bool:
        decisive = self.decisive
        for part in self.parts:
            if part.holds(values) is decisive:
                return decisive
        return not decisive

    def over(self, box: Box) -> bool | None:
        left = self.given(box)
        return left if isinstance(left, bool) else None

    def given(self, box: Box) -> Condition | bool:
        parts = []
        for part in self.parts:
            left = part.given(box)
            if left is self.decisive:
                return left
            if not isinstance(left, bool):
                parts.append(left)
        if len(parts) > 1:
            return type(self)(tuple(parts))
        return parts[0] if parts else not self.decisive

    def join(self, parts: Iterable[Condition]) -> Condition:
        """The same kind of junction, of other parts."""
        return any_of(parts) if self.decisive else all_of(parts)

    def rewrite(self, rewriter: Rewriter) -> Condition:
        return self.join(part.rewrite(rewriter) for part in self.parts)

    def formula(self) -> Condition:
        return self.join(part.formula() for part in self.parts)

    def to_sympy(self) -> Any:
        import sympy

        return (sympy.Or if self.decisive else sympy.And)(*[p.to_sympy() for p in self.parts])

    def __str__(self) -> str:
        texts = [f"({part})" if isinstance(part, Junction) else str(part) for part in self.parts]
        return f" {self.word} ".join(texts) or ("never" if self.decisive else "always")


class AllOf(Junction):
    word, decisive = "and", False


class AnyOf(Junction):
    word, decisive = "or", True


ALWAYS: Condition = AllOf(())
NEVER: Condition = AnyOf(())


def within(e: ExprLike, lower: int | None = None, upper: int | None = None) -> Condition:
    """`lower <= e <= upper`. An end that is None is open."""
    e = simplify(as_expr(e))
    interval = Interval(e.lower if lower is None else lower, e.upper if upper is None else upper)
    bound = peel(Bound(e, interval))
    if bound.never:
        return NEVER
    return ALWAYS if bound.always else Within(*bound)


def equals(e: ExprLike, value: int) -> Condition:
    return within(e, value, value)


def divides(divisor: ExprLike, multiple: ExprLike) -> Condition:
    """`multiple` is a multiple of `divisor`, which is positive."""
    a, b = simplify(as_expr(divisor)), simplify(as_expr(multiple))
    common = gcd(a.constant, b.constant, *[k for _, k in (*a.terms, *b.terms)])
    if common > 1:
        a, b = simplify(a // common), simplify(b // common)
    if a == 1 or a == b or b == 0:
        return ALWAYS
    if not a.terms:
        first, last = ceil_div(b.lower, a.constant), b.upper // a.constant
        if first >= last:
            return equals(b, first * a.constant)
    elif not b.terms:
        allowed = [d for d in _divisors(abs(b.constant)) if a.lower <= d <= a.upper]
        if len(allowed) == a.bounds.size:
            return ALWAYS
        if len(allowed) <= 1:
            return equals(a, allowed[0]) if allowed else NEVER
    return Divides(a, b)


def all_of(conditions: Iterable[Condition]) -> Condition:
    parts: dict[object, Condition] = {}
    for part in _flatten(conditions, AllOf):
        key = part.expr if isinstance(part, Within) else part
        known = parts.get(key)
        if isinstance(known, Within) and isinstance(part, Within):
            part = within(part.expr, *(part.interval & known.interval))
        if part == NEVER:
            return NEVER
        parts[key] = part
    return next(iter(parts.values())) if len(parts) == 1 else AllOf(tuple(parts.values()))


def any_of(conditions: Iterable[Condition]) -> Condition:
    parts: list[Condition] = []
    for part in _flatten(conditions, AnyOf):
        for known in parts:
            if joint := _union(known, part):
                parts[parts.index(known)] = part = joint
                break
        else:
            parts.append(part)
        if part == ALWAYS:
            return ALWAYS
    return parts[0] if len(parts) == 1 else AnyOf(tuple(parts))


def _union(a: Condition, b: Condition) -> Condition | None:
    """`a or b` as one condition, if they are equal or are ranges that touch."""
    if isinstance(a, Within) and isinstance(b, Within) and a.expr == b.expr:
        low, high = sorted((a.interval, b.interval))
        if high.lower <= low.upper + 1:
            return within(a.expr, low.lower, max(low.upper, high.upper))
    return a if a == b else None


def _flatten(conditions: Iterable[Condition], kind: type[Junction]) -> list[Condition]:
    return [part for c in conditions for part in (c.parts if isinstance(c, kind) else (c,))]


def has_divisor(n: int, interval: Interval) -> bool:
    """Whether a divisor of `n`, which is positive, lies in `interval`."""
    candidates = _divisors(n)
    at = bisect_left(candidates, interval.lower)
    return at < len(candidates) and candidates[at] <= interval.upper


@bounded_cache(1024)
def _divisors(n: int) -> list[int]:
    """The divisors of `n`, in order. Importing sympy pays only for a large odd part."""
    twos = (n & -n).bit_length() - 1  # `n & -n` is the lowest bit that is set
    odd = n >> twos
    if odd < 1 << 32:
        small = [d for d in range(1, isqrt(odd) + 1, 2) if odd % d == 0]
        found = {*small, *[odd // d for d in small]}
    else:
        import sympy

        found = set(map(operator.index, sympy.divisors(odd)))
    return sorted(d << shift for d in found for shift in range(twos + 1))
