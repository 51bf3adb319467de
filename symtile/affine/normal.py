"""A normal form without `mod`, in which the digits of one index cancel when they are summed.

Each `x % n` becomes `x - n * (x // n)`, and each quotient is reduced to one spelling. The form is
for comparing expressions. It is harder to read than the simplifier's, and has looser bounds.
"""

from math import gcd
from typing import NamedTuple

from symtile.affine.expr import Atom, Expr, FloorDiv, Mod, Term, from_terms, weighted_sum
from symtile.caches import bounded_cache


def split_terms(x: Expr, n: int) -> tuple[tuple[Term, ...], tuple[Term, ...]]:
    """The terms of `x` that `n` divides, divided by it, and the other terms."""
    whole, rest = [], []
    for atom, k in x.terms:
        if k % n:
            rest.append((atom, k))
        else:
            whole.append((atom, k // n))
    return tuple(whole), tuple(rest)


def split_multiples(x: Expr, n: int) -> tuple[Expr, Expr]:
    """`(a, b)` with `x == n * a + b`, where `a` takes each term that `n` divides."""
    whole, rest = split_terms(x, n)
    carry = 0 if x.constant % n else x.constant // n
    return from_terms(whole, carry), from_terms(rest, x.constant - carry * n)


def has_multiples(x: Expr, n: int) -> bool:
    """Whether `split_multiples` would take anything out of `x`."""
    for _, k in x.terms:
        if not k % n:
            return True
    return x.constant != 0 and not x.constant % n


def split_factor(x: Expr, n: int) -> tuple[int, Expr, Expr] | None:
    """`(g, a, b)` with `x == g * a + b` and `b` in [0, g - 1], for a large factor `g` of `n`."""
    factors: set[int] = set()
    for _, k in x.terms:
        if (g := gcd(k, n)) > 1:
            if factors:
                factors.update([gcd(g, other) for other in factors])
            factors.add(g)
    factors.discard(1)
    for g in sorted(factors, reverse=True):
        lower = upper = x.constant
        for atom, k in x.terms:
            if k % g:
                lower += k * (atom.lower if k > 0 else atom.upper)
                upper += k * (atom.upper if k > 0 else atom.lower)
        if (carry := lower // g) == upper // g:
            a, b = split_terms(x, g)
            return g, from_terms(a, carry), from_terms(b, x.constant - carry * g)
    return None


class Quotient(NamedTuple):
    dividend: Expr
    divisor: int


def as_quotient(e: Expr) -> Quotient | None:
    """`y + x // m` as `(m * y + x) // m`, or `y - x // m` as `(m * y + m - 1 - x) // m`."""
    for atom, k in e.terms:
        if abs(k) == 1 and isinstance(atom, FloorDiv):
            m = atom.divisor
            parts = ((atom.dividend, k), (e, m), (atom, -k * m))
            return Quotient(weighted_sum(parts, 0 if k > 0 else m - 1), m)
    return None


def normal_form(e: Expr) -> Expr:
    """An expression with no `mod` that equals `e` within the bounds of its variables."""
    if not e.cost:
        return e
    if isinstance(e, Atom):
        return _normal_atom(e)
    return weighted_sum([(_normal_atom(atom), k) for atom, k in e.terms], e.constant)


def normal_quotient(x: Expr, n: int) -> Expr:
    """The normal form of `x // n`."""
    return _divide(normal_form(x), n)


@bounded_cache(4096)
def _normal_atom(atom: Atom) -> Expr:
    if isinstance(atom, FloorDiv):
        return normal_quotient(atom.dividend, atom.divisor)
    if isinstance(atom, Mod):
        x, n = normal_form(atom.dividend), atom.divisor
        return weighted_sum(((x, 1), (_divide(x, n), -n)))
    return atom.rebuild(*map(normal_form, atom.operands))


@bounded_cache(4096)
def _divide(x: Expr, n: int) -> Expr:
    """`x // n` for a normal `x`: coefficients below `n`, the first positive, nothing nested."""
    # Coefficients are divided towards zero, so that the rest keeps its sign.
    whole = [(atom, k // n if k > 0 else -(-k // n)) for atom, k in x.terms if abs(k) >= n]
    if whole or not 0 <= x.constant < n:
        rest = [(atom, k % n if k > 0 else -(-k % n)) for atom, k in x.terms if k % n]
        quotient = _divide(from_terms(tuple(rest), x.constant % n), n)
        return weighted_sum([*whole, (quotient, 1)], x.constant // n)
    if x.lower // n == x.upper // n:
        return from_terms((), x.lower // n)
    if x.terms[0][1] < 0:
        return -_divide(n - 1 - x, n)
    if split := split_factor(x, n):
        return _divide(split[1], n // split[0])
    if found := as_quotient(x):
        return _divide(found.dividend, found.divisor * n)
    return x // n
