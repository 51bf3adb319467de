"""The simplifier's rules. Each states its identity and side condition, or returns None.

A rule sees an expression whose operands are simplified already. Rules are tried in the order of
this file. None raises the count of non-affine operations. One that keeps the count shrinks a
dividend, or turns a quotient into a remainder, and none undoes another, so rewriting ends.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import combinations
from typing import Any, TypeAlias, TypeVar

from symtile.affine.expr import (
    Atom,
    Division,
    Expr,
    FloorDiv,
    Mod,
    as_expr,
    from_terms,
    weighted_sum,
)
from symtile.affine.normal import (
    as_quotient,
    has_multiples,
    normal_form,
    normal_quotient,
    split_factor,
    split_multiples,
    split_terms,
)
from symtile.affine.piecewise import Max, Min, Select, maximum, minimum

Rule: TypeAlias = Callable[[Any], Expr | None]
_R = TypeVar("_R", bound=Rule)

# The rules for each type of atom. Those for `Expr` apply to sums.
RULES: dict[type[Expr], list[Rule]] = defaultdict(list)


def rule(*kinds: type[Expr]) -> Callable[[_R], _R]:
    def register(function: _R) -> _R:
        for kind in kinds:
            RULES[kind].append(function)
        return function

    return register


@rule(Atom)
def fold_single_value(e: Atom) -> Expr | None:
    """x == c, if the bounds of x are [c, c]. Applies to every atom."""
    return as_expr(e.lower) if e.lower == e.upper else None


@rule(Mod)
def remove_mod_in_range(e: Mod) -> Expr | None:
    """x % n == x - q * n, if x // n is always q."""
    x, n = e.dividend, e.divisor
    return x - x.lower // n * n if x.lower // n == x.upper // n else None


@rule(FloorDiv)
def extract_multiples(e: FloorDiv) -> Expr | None:
    """(n * a + b) // n == a + b // n."""
    if not has_multiples(e.dividend, e.divisor):
        return None
    a, b = split_multiples(e.dividend, e.divisor)
    return a + b // e.divisor


@rule(Mod)
def drop_multiples(e: Mod) -> Expr | None:
    """(n * a + b) % n == b % n."""
    x, n = e.dividend, e.divisor
    if abs(x.constant) < n and not has_multiples(x, n):
        return None
    constant = x.constant if abs(x.constant) < n else x.constant % n
    return from_terms(split_terms(x, n)[1], constant) % n


@rule(Mod)
def drop_inner_mod(e: Mod) -> Expr | None:
    """(k * (x % m) + y) % n == (k * x + y) % n, if n divides k * m."""
    parts = [(e.dividend, 1)]
    for atom, k in e.dividend.terms:
        if isinstance(atom, Mod) and k * atom.divisor % e.divisor == 0:
            parts += [(atom, -k), (atom.dividend, k)]
    return weighted_sum(parts) % e.divisor if len(parts) > 1 else None


@rule(FloorDiv, Mod)
def divide_by_factor(e: Division) -> Expr | None:
    """(g * a + b) // (g * m) == a // m, with remainder g * (a % m) + b, if b is in [0, g - 1]."""
    split = split_factor(e.dividend, e.divisor)
    if split is None:
        return None
    g, a, b = split
    m = e.divisor // g
    return a // m if isinstance(e, FloorDiv) else weighted_sum(((a % m, g), (b, 1)))


@rule(FloorDiv, Mod)
def fold_congruence(e: Division) -> Expr | None:
    """x % n == r and x // n == (x - r) / n, if r is congruent to x and lies in [0, n - 1]."""
    x, n = e.dividend, e.divisor
    for atom, k in x.terms:
        if min(k % n, -k % n) * (atom.upper - atom.lower) >= n:
            return None  # this term alone spans too much, whichever way it is reduced
    for r in _congruent_sums(x, n):
        if r.lower // n == r.upper // n:
            r -= r.lower // n * n
            return r if isinstance(e, Mod) else split_multiples(x - r, n)[0]
    return None


def _congruent_sums(x: Expr, n: int) -> Iterator[Expr]:
    """Sums congruent to `x` modulo `n` that may span less than `x` does."""
    (atom, k), *others = x.terms
    if not others and atom.upper - atom.lower == 1:
        # Two values lie on a line, whichever way the remainder steps.
        yield atom * (k % n) + x.constant
        yield atom * (k % n - n) + x.constant
    elif any(2 * abs(k) > n for _, k in x.terms):
        yield weighted_sum([(atom, k % n) for atom, k in x.terms], x.constant)
        half = n // 2
        yield weighted_sum([(atom, (k + half) % n - half) for atom, k in x.terms], x.constant)


@rule(Mod)
def reduce_factor(e: Mod) -> Expr | None:
    """(k * x + c) % n == ((k % n) * x + c) % n. A sum keeps its factors, which show its strides."""
    (atom, k), *others = e.dividend.terms
    if others or abs(k) < e.divisor:
        return None
    return (atom * (k % e.divisor) + e.dividend.constant) % e.divisor


@rule(FloorDiv)
def fuse_divisions(e: FloorDiv) -> Expr | None:
    """(x // m + y) // n == (x + m * y) // (m * n)."""
    found = as_quotient(e.dividend)
    return found.dividend // (found.divisor * e.divisor) if found else None


@rule(FloorDiv)
def divide_before_mod(e: FloorDiv) -> Expr | None:
    """(k * (x % m) + y) // n == ((k * x + y) // n) % (k * m / n).

    That holds if n divides k * m, and y is in [0, k - 1].
    """
    for atom, k in e.dividend.terms:
        if isinstance(atom, Mod) and k * atom.divisor % e.divisor == 0:
            y = weighted_sum(((e.dividend, 1), (atom, -k)))
            if y.lower >= 0 and y.upper < k:
                whole = weighted_sum(((atom.dividend, k), (y, 1)))
                return whole // e.divisor % (k * atom.divisor // e.divisor)
    return None


@rule(FloorDiv)
def fuse_across_mod(e: FloorDiv) -> Expr | None:
    """((x // a) % m + y) // n == (x % (a * m) + a * y) // (a * n)."""
    for atom, k in e.dividend.terms:
        if isinstance(atom, Mod) and abs(k) == 1 and (found := as_quotient(atom.dividend)):
            x, a = found
            low = x % (a * atom.divisor)
            rest = (e.dividend - k * atom) * a
            return (rest + (low if k > 0 else a - 1 - low)) // (a * e.divisor)
    return None


@rule(FloorDiv, Mod)
def reflect(e: Division) -> Expr | None:
    """(q * n - 1 - x) // n == q - 1 - x // n, with remainder n - 1 - x % n."""
    dividend, n = e.dividend, e.divisor
    if (dividend.constant + 1) % n or any(k > 0 for _, k in dividend.terms):
        return None
    x = dividend.constant - dividend
    return dividend.constant // n - x // n if isinstance(e, FloorDiv) else n - 1 - x % n


@rule(Min, Max)
def pick_extremum(e: Atom) -> Expr | None:
    """min(a, b) == a and max(a, b) == b, if a <= b always."""
    a, b = e.operands
    gap = b - a
    if gap.lower < 0 < gap.upper:
        return None
    return a if (gap.lower >= 0) == isinstance(e, Min) else b


@rule(Min, Max)
def merge_limits(e: Atom) -> Expr | None:
    """min(min(x, a), b) == min(x, min(a, b)) for constants a and b, and likewise max."""
    inner, b = e.operands
    if isinstance(inner, type(e)) and not b.terms and not inner.operands[1].terms:
        x, a = inner.operands
        return e.rebuild(x, e.rebuild(a, b))
    return None


@rule(Select)
def pick_branch(e: Select) -> Expr | None:
    """select(test, a, b) is a or b, if the bounds decide the test."""
    test, a, b = e.operands
    if test.upper <= 0:
        return a
    return b if test.lower > 0 else None


@rule(Select)
def recognize_extremum(e: Select) -> Expr | None:
    """select(a <= b, a, b) == min(a, b) and select(a >= b, a, b) == max(a, b), as with < and >."""
    test, a, b = e.operands
    if test - (a - b) in (0, 1):
        return minimum(a, b)
    return maximum(a, b) if test - (b - a) in (0, 1) else None


@rule(Expr)
def recombine_div_mod(e: Expr) -> Expr | None:
    """x % m + m * y == x + m * (y - x // m), if the difference cancels the division."""
    for low, k, high, j in _neighbouring_digits(e, FloorDiv):
        x, m = low.dividend, low.divisor
        rest = weighted_sum(((normal_form(high), j), (normal_quotient(x, m), -k * m)))
        result = weighted_sum(((e, 1), (low, -k), (high, -j), (x, k), (rest, 1)))
        if is_gain(result, e):
            return result
    return None


@rule(Expr)
def recombine_mods(e: Expr) -> Expr | None:
    """x % m + m * (y % n) == (x + m * (y - x // m)) % (m * n), if the difference cancels it."""
    for low, k, high, j in _neighbouring_digits(e, Mod):
        if j == k * low.divisor:
            x, m = low.dividend, low.divisor
            carry = normal_form(high.dividend) - normal_quotient(x, m)
            joined = (x + carry * m) % (m * high.divisor)
            if joined.cost < low.cost + high.cost:
                return weighted_sum(((e, 1), (low, -k), (high, -j), (joined, k)))
    return None


def _neighbouring_digits(e: Expr, kind: type[Division]) -> Iterator[tuple[Mod, int, Division, int]]:
    """Terms `k * (x % m)` and `j * y` that share a variable, where `|j| == |k| * m`."""
    for low, k in e.terms:
        if isinstance(low, Mod):
            weight = abs(k) * low.divisor
            for high, j in e.terms:
                if abs(j) == weight and isinstance(high, kind) and high.inputs & low.inputs:
                    yield low, k, high, j


@rule(Expr)
def cancel_digits(e: Expr) -> Expr | None:
    """A sum equals its normal form. Taken if some quotient cancels out of that."""
    divisions = [atom for atom, _ in e.terms if isinstance(atom, Division)]
    if not any(a.inputs & b.inputs for a, b in combinations(divisions, 2)):
        return None
    normal = normal_form(e)
    quotients = {part for atom in divisions for part, _ in normal_form(atom).terms if part.cost}
    is_cancelled = not all(map(normal.coefficient, quotients))
    return normal if is_cancelled and is_gain(normal, e) else None


def is_gain(new: Expr, old: Expr) -> bool:
    """Fewer divisions, and bounds no looser: those would leave later rules and masks undecided."""
    return new.cost < old.cost and old.lower <= new.lower and new.upper <= old.upper


@rule(Expr)
def recognize_mod(e: Expr) -> Expr | None:
    """k * x - k * n * (x // n) == k * (x % n), if the sum holds at least k * x."""
    for atom, j in e.terms:
        if isinstance(atom, FloorDiv) and j % atom.divisor == 0:
            x, k = atom.dividend, -j // atom.divisor
            if all(e.coefficient(part) // (k * c) >= 1 for part, c in x.terms):
                return weighted_sum(((e, 1), (atom, -j), (x, -k), (x % atom.divisor, k)))
    return None


@rule(Expr)
def subtract_digits(e: Expr) -> Expr | None:
    """x % m - n * y == (x % m) % n, if y is (x % m) // n in another spelling."""
    for low, k in e.terms:
        for high, j in e.terms if isinstance(low, Mod) else ():
            n = -j // k
            is_candidate = n > 1 and j == -k * n and high.cost and high.inputs & low.inputs
            if is_candidate and normal_form(high) == normal_quotient(low, n):
                return weighted_sum(((e, 1), (low, -k), (high, -j), (low % n, k)))
    return None
