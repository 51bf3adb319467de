"""Splits expressions and constraints into groups that share no variable, to be solved apart."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple, TypeVar

from symtile.affine.domain import Bound
from symtile.affine.expr import Expr, Term, Var

_T = TypeVar("_T")


def connected(items: Iterable[_T], keys: Callable[[_T], Iterable[Hashable]]) -> list[list[_T]]:
    """`items` in groups that share no key with each other. Order is kept."""
    items = list(items)
    leader = list(range(len(items)))
    owners: dict[Hashable, int] = {}

    def find(i: int) -> int:
        while leader[i] != i:
            leader[i] = leader[leader[i]]
            i = leader[i]
        return i

    for i, item in enumerate(items):
        for key in keys(item):
            leader[find(i)] = find(owners.setdefault(key, i))
    groups: dict[int, list[_T]] = {}
    for i, item in enumerate(items):
        groups.setdefault(find(i), []).append(item)
    return list(groups.values())


class IndependentPart(NamedTuple):
    """The `positions` of some expressions, and the constraints that are linked to them."""

    variables: frozenset[Var]
    positions: tuple[int, ...]
    constraints: tuple[Bound, ...]


def independent_parts(
    exprs: Sequence[Expr], constraints: Iterable[Bound], fixed: Iterable[Var] = ()
) -> list[IndependentPart]:
    """The smallest parts that share no variable. Those that are `fixed` link nothing.

    >>> from symtile.affine import Interval, dims_of
    >>> x, y, z = dims_of((4, 4, 4))
    >>> [part.positions for part in independent_parts([x, y, z], [Bound(x + z, Interval(0, 3))])]
    [(0, 2), (1,)]
    """
    bounds, ignored, count = list(constraints), frozenset(fixed), len(exprs)
    links = [e.variables - ignored for e in (*exprs, *[bound.expr for bound in bounds])]
    return [
        IndependentPart(
            frozenset().union(*[links[n] for n in members]),
            tuple([n for n in members if n < count]),
            tuple([bounds[n - count] for n in members if n >= count]),
        )
        for members in connected(range(len(links)), links.__getitem__)
    ]


class IndependentTerms(NamedTuple):
    """Terms of a sum, and the constraints that are linked to them."""

    variables: frozenset[Var]
    terms: tuple[Term, ...]
    constraints: tuple[Bound, ...]


def independent_groups(e: Expr, constraints: Iterable[Bound]) -> list[IndependentTerms]:
    """The `independent_parts` of the terms of `e`."""
    parts = independent_parts([atom for atom, _ in e.terms], constraints)
    return [
        IndependentTerms(variables, tuple([e.terms[n] for n in positions]), bounds)
        for variables, positions, bounds in parts
    ]
