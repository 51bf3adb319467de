"""Sums of products of functions of the sizes: the form of every cost, which the search exploits."""

from __future__ import annotations

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from symtile.affine import Expr, Interval, Product, Var, variables_of
from symtile.tiling import Box, Condition

_serials = itertools.count(1)


class Factor(ABC):
    """A function of some tile sizes that is never negative."""

    @property
    @abstractmethod
    def variables(self) -> frozenset[Var]: ...

    @abstractmethod
    def least(self, box: Box) -> float:
        """A lower bound for the valid sizes in `box`. At a point, it is the value."""

    def to_sympy(self) -> Any:
        """Without a closed form: a function that is computed when it is given numbers."""
        return _opaque_formula(self)


class Term(NamedTuple):
    weight: int
    factors: tuple[Factor, ...]

    def least(self, box: Box) -> float:
        return math.prod([factor.least(box) for factor in self.factors], start=self.weight)

    def to_sympy(self) -> Any:
        return math.prod([factor.to_sympy() for factor in self.factors], start=self.weight)


@dataclass(frozen=True)
class Formula(Factor):
    expr: Expr

    @property
    def variables(self) -> frozenset[Var]:
        return self.expr.variables

    def least(self, box: Box) -> float:
        return self.expr.bounds_within(box).lower

    def to_sympy(self) -> Any:
        return self.expr.to_sympy()


@dataclass(frozen=True)
class TileCount(Factor):
    """The number of tiles of `size` that reach the indices from `first` to `last`."""

    size: Var
    first: int
    last: int

    @property
    def variables(self) -> frozenset[Var]:
        return self.size.variables

    def least(self, box: Box) -> float:
        small, large = box[self.size]
        aligned = (self.last - self.first) // large + 1
        return max(aligned, self.last // large - self.first // small + 1)

    def to_sympy(self) -> Any:
        import sympy

        t = self.size.to_sympy()
        return sympy.ceiling((self.last + 1) / t) - sympy.floor(self.first / t)


@dataclass(frozen=True)
class CoveredElements(Factor):
    """The elements in all the tiles' boxes: the number of tiles times the size of a box.

    For sizes 1 to 64 on an axis of 64, there is at least 1 tile of at least 1 element, so intervals
    bound the product by 1. But the boxes hold all 64 elements that are read, which is `distinct`.
    """

    term: Term
    distinct: int

    @property
    def variables(self) -> frozenset[Var]:
        return frozenset().union(*(factor.variables for factor in self.term.factors))

    def least(self, box: Box) -> float:
        return max(self.term.least(box), self.distinct)

    def to_sympy(self) -> Any:
        return self.term.to_sympy()


@dataclass(frozen=True)
class OnceIf(Factor):
    """1 where `condition` holds, and `count` elsewhere."""

    condition: Condition
    count: Factor

    @property
    def variables(self) -> frozenset[Var]:
        return self.condition.variables | self.count.variables

    def least(self, box: Box) -> float:
        return self.count.least(box) if self.condition.over(box) is False else 1

    def to_sympy(self) -> Any:
        import sympy

        return sympy.Piecewise((1, self.condition.to_sympy()), (self.count.to_sympy(), True))


@dataclass(frozen=True)
class Unless(Factor):
    """0 where `condition` holds, and 1 elsewhere."""

    condition: Condition

    @property
    def variables(self) -> frozenset[Var]:
        return self.condition.variables

    def least(self, box: Box) -> float:
        return int(self.condition.over(box) is False)

    def to_sympy(self) -> Any:
        import sympy

        return sympy.Piecewise((0, self.condition.to_sympy()), (1, True))


def _opaque_formula(factor: Factor) -> Any:
    from symtile.affine.bridges.to_sympy import opaque_function

    sizes = variables_of(factor.variables)

    def compute(*values: Any) -> Any:
        return factor.least(
            {t: Interval(int(n), int(n)) for t, n in zip(sizes, values, strict=True)}
        )

    # sympy and lambdify tell functions apart by name.
    name = f"{type(factor).__name__}{next(_serials)}"
    function = opaque_function(name, compute, _imp_=staticmethod(compute))
    return function(*[t.to_sympy() for t in sizes])


def as_terms(e: Expr) -> list[Term] | None:
    """`e` as a sum of products, or None if some part of it may be negative."""
    terms = [Term(k, tuple(map(Formula, _factors(atom)))) for atom, k in e.terms]
    parts = [part for atom, _ in e.terms for part in _factors(atom)]
    if e.constant < 0 or any(t.weight < 0 for t in terms) or any(p.lower < 0 for p in parts):
        return None
    return [*terms, Term(e.constant, ())] if e.constant else terms


def merged(terms: Iterable[Term]) -> list[Term]:
    """The same sum, with like terms collected."""
    weights: dict[tuple[Factor, ...], int] = {}
    for weight, factors in terms:
        weights[factors] = weights.get(factors, 0) + weight
    return [Term(weight, factors) for factors, weight in weights.items()]


def _factors(e: Expr) -> Iterator[Expr]:
    if isinstance(e, Product):
        for operand in e.operands:
            yield from _factors(operand)
    else:
        yield e
