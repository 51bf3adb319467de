"""Integer index expressions: canonical sums of integer multiples of atoms.

A variable carries its bounds, so every expression knows an interval that holds its values.
Operators fold constants and collect like terms as they build. They never use bounds: that is the
simplifier's job, so an expression means what was written outside its bounds too.
"""

from __future__ import annotations

import operator
import os
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from enum import IntEnum
from typing import Any, ClassVar, NamedTuple, Self, TypeAlias, cast

from symtile.arguments import as_int
from symtile.errors import ArgumentError, LimitError, UnsupportedError

MAX_DEPTH = 64

Term: TypeAlias = "tuple[Atom, int]"
ExprLike: TypeAlias = "Expr | int"


class Interval(NamedTuple):
    """The integers from `lower` to `upper`, both included."""

    lower: int
    upper: int

    @property
    def size(self) -> int:
        lower, upper = self
        return upper - lower + 1 if lower <= upper else 0

    def __and__(self, other: Interval) -> Interval:
        return Interval(max(self.lower, other.lower), min(self.upper, other.upper))

    def __str__(self) -> str:
        return f"[{self.lower}, {self.upper}]"


class Expr:
    """`constant + sum(k * atom for atom, k in terms)`, whose values lie in `[lower, upper]`.

    Build expressions from variables with `+ - * // %`. Division floors, as in Python.

    >>> x = Var(Kind.DIM, 0, 0, 47)
    >>> e = (x // 6) * 2 + 1
    >>> print(e, "in", e.bounds)
    (d0 floordiv 6) * 2 + 1 in [1, 15]
    """

    __slots__ = ("constant", "cost", "lower", "terms", "upper")
    terms: tuple[Term, ...]
    constant: int
    lower: int
    upper: int
    cost: int  # the number of non-affine operations in the written-out expression

    def __init__(self, terms: tuple[Term, ...], constant: int) -> None:
        lower = upper = constant
        cost = 0
        for atom, k in terms:
            cost += atom.cost
            if k > 0:
                lower += k * atom.lower
                upper += k * atom.upper
            else:
                lower += k * atom.upper
                upper += k * atom.lower
        self.terms = terms
        self.constant = constant
        self.lower = lower
        self.upper = upper
        self.cost = cost

    @property
    def bounds(self) -> Interval:
        return Interval(self.lower, self.upper)

    @property
    def variables(self) -> frozenset[Var]:
        if len(self.terms) == 1:
            return self.terms[0][0].inputs
        return frozenset().union(*[atom.inputs for atom, _ in self.terms])

    @property
    def is_affine(self) -> bool:
        """Whether every atom is a variable."""
        return not self.cost

    def coefficient(self, atom: Atom) -> int:
        """The multiple of `atom` in this sum."""
        for candidate, k in self.terms:
            if candidate is atom:
                return k
        return 0

    def atoms(self, seen: set[Atom] | None = None) -> Iterator[Atom]:
        """Each distinct atom not yet in `seen`, after the atoms of its operands."""
        seen = set() if seen is None else seen
        for atom, _ in self.terms:
            if atom not in seen:
                seen.add(atom)
                for operand in atom.operands:
                    yield from operand.atoms(seen)
                yield atom

    def evaluate(self, values: dict[Any, Any]) -> Any:
        """The value, given an integer or an array for each variable.

        The values of inner atoms are added to `values`, so shared ones are computed once.
        """
        total = self.constant
        for atom, k in self.terms:
            value = values.get(atom)
            if value is None:
                value = values[atom] = atom.compute(*[e.evaluate(values) for e in atom.operands])
            total = total + (value if k == 1 else k * value)
        return total

    def bounds_within(self, box: dict[Any, Interval]) -> Interval:
        """Bounds, when the variables in `box` are narrowed. `box` is extended as in `evaluate`."""
        lower = upper = self.constant
        for atom, k in self.terms:
            bounds = box.get(atom)
            if bounds is None:
                bounds = box[atom] = atom.bound(*[e.bounds_within(box) for e in atom.operands])
            lower += k * bounds[k < 0]
            upper += k * bounds[k > 0]
        return Interval(lower, upper)

    def substitute(self, replacements: Mapping[Any, ExprLike]) -> Expr:
        """This expression with variables, or other atoms, replaced all at once."""
        return substitution(replacements)(self)

    def __add__(self, other: ExprLike) -> Expr:
        if type(other) is not int:
            if isinstance(other, Expr):
                return weighted_sum(((self, 1), (other, 1)))
            other = _as_constant(other)
        return from_terms(self.terms, self.constant + other) if other else self

    def __sub__(self, other: ExprLike) -> Expr:
        if isinstance(other, Expr):
            return weighted_sum(((self, 1), (other, -1)))
        return self + -_as_constant(other)

    def __rsub__(self, other: int) -> Expr:
        return -self + other

    def __neg__(self) -> Expr:
        return self * -1

    def __mul__(self, other: ExprLike) -> Expr:
        if isinstance(other, Expr):
            return Product.build(self, other)
        factor = _as_constant(other)
        if factor == 1:
            return self
        terms = tuple([(atom, k * factor) for atom, k in self.terms]) if factor else ()
        return from_terms(terms, self.constant * factor)

    __radd__ = __add__
    __rmul__ = __mul__

    def __floordiv__(self, other: ExprLike) -> Expr:
        divisor = other if type(other) is int and other else _as_divisor(other)
        if divisor < 0:
            return -self // -divisor
        if not self.terms:
            return Expr((), self.constant // divisor)
        return self if divisor == 1 else FloorDiv(self, divisor)

    def __mod__(self, other: ExprLike) -> Expr:
        divisor = other if type(other) is int and other else _as_divisor(other)
        if divisor < 0:
            return -(-self % -divisor)
        if not self.terms or divisor == 1:
            return Expr((), self.constant % divisor)
        return Mod(self, divisor)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Expr):
            return self.constant == other.constant and self.terms == other.terms
        return not self.terms and self.constant == other

    def __hash__(self) -> int:
        return hash((self.terms, self.constant) if self.terms else self.constant)

    def __reduce__(self) -> tuple[Any, ...]:
        return Expr, (self.terms, self.constant)

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def to_sympy(self) -> Any:
        from symtile.affine.bridges.to_sympy import expr_to_sympy

        return expr_to_sympy(self)

    def __repr__(self) -> str:
        from symtile.affine.printing import format_expr

        return format_expr(self)


_interned: weakref.WeakValueDictionary[tuple[Any, ...], Any] = weakref.WeakValueDictionary()
_interning = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_interning.acquire,
        after_in_parent=_interning.release,
        after_in_child=_interning.release,
    )


class Atom(Expr):
    """An expression that is not a sum: a variable, or one operation on expressions.

    Equal atoms are one object, so comparing and hashing never walk an expression. A new operation
    is a subclass with a `name`, `compute` and `bound`; its arguments that are expressions become
    its `operands`.
    """

    __slots__ = ("__weakref__", "arguments", "depth", "inputs", "key", "operands")

    name: ClassVar[str]
    arguments: tuple[Any, ...]
    operands: tuple[Expr, ...]
    inputs: frozenset[Var]
    depth: int
    key: tuple[Any, ...]  # orders the terms of a sum: the first variable's `place`, then structure

    def __new__(cls, *arguments: Any) -> Self:
        identity = (cls, arguments)
        atom: Self | None = _interned.get(identity)
        if atom is None:
            atom = object.__new__(cls)
            atom.arguments = arguments
            atom.terms, atom.constant = ((atom, 1),), 0
            atom._describe()
            if atom.depth > MAX_DEPTH:
                raise LimitError(f"an index expression nests more than {MAX_DEPTH} operations")
            with _interning:
                return cast(Self, _interned.setdefault(identity, atom))
        return atom

    def __init__(self, *arguments: Any) -> None:
        """`__new__` has found or made the atom."""

    def _describe(self) -> None:
        self.operands = operands = tuple([a for a in self.arguments if isinstance(a, Expr)])
        inputs: frozenset[Var] = frozenset()
        cost = depth = 0
        firsts = []
        for operand in operands:
            cost += operand.cost
            for atom, _ in operand.terms:
                inputs |= atom.inputs
                depth = atom.depth if atom.depth > depth else depth
                firsts.append(atom.key[0])
        self.inputs, self.cost, self.depth = inputs, cost + 1, depth + 1
        self.lower, self.upper = self.bound(*[operand.bounds for operand in operands])
        structure = [sort_key(a) if isinstance(a, Expr) else a for a in self.arguments]
        self.key = (min(firsts, default=0), self.depth, self.name, structure)

    def compute(self, *values: Any) -> Any:
        """The operation on its operands' values, which may be integers or arrays."""
        raise NotImplementedError

    def bound(self, *bounds: Interval) -> Interval:
        """An interval that holds the result, given one for each operand."""
        raise NotImplementedError

    def rebuild(self, *operands: Expr) -> Expr:
        """The same operation on other operands."""
        if not any(operand.terms for operand in operands):
            return Expr((), int(self.compute(*[operand.constant for operand in operands])))
        remaining = iter(operands)
        return type(self)(*[next(remaining) if isinstance(a, Expr) else a for a in self.arguments])

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self.arguments


class Kind(IntEnum):
    """What a variable stands for."""

    DIM = 0  # a position in the output
    RANGE = 1  # a position in a reduction or a window
    RUNTIME = 2  # an offset that is known only when the program runs
    SIZE = 3  # a tile size


class Var(Atom):
    """`Var(kind, index, lower, upper)`: the variable number `index` of its kind, with bounds."""

    __slots__ = ("index", "kind", "place")
    kind: Kind
    index: int
    place: int  # the kind and the index as one number: the same whatever the bounds are

    def _describe(self) -> None:
        self.kind, self.index, self.lower, self.upper = self.arguments
        self.operands, self.inputs = (), frozenset((self,))
        self.cost = self.depth = 0
        self.place = (self.kind << 32) + self.index
        self.key = (self.place, 0, "", [self.lower, self.upper])

    @property
    def extent(self) -> int:
        return max(0, self.upper - self.lower + 1)

    def within(self, lower: int, upper: int) -> Var:
        """The same variable with other bounds."""
        return Var(self.kind, self.index, lower, upper)

    def compute(self, *values: Any) -> Any:
        raise ArgumentError(f"no value was given for the variable {self} in {self.bounds}")

    def bounds_within(self, box: dict[Any, Interval]) -> Interval:
        return box.get(self) or self.bounds

    def bound(self, *bounds: Interval) -> Interval:
        return self.bounds

    def rebuild(self, *operands: Expr) -> Expr:
        return self


class Division(Atom):
    """A `FloorDiv` or a `Mod` by a constant above 1. Build one with `//` or `%`."""

    __slots__ = ("dividend", "divisor")
    dividend: Expr
    divisor: int

    def _describe(self) -> None:
        # Nearly every atom is a division, so this does in one pass what the general method does.
        x, n = self.dividend, self.divisor = self.arguments
        first = x.terms[0][0]
        inputs, depth = first.inputs, 0
        structure: list[Any] = []
        for atom, k in x.terms:
            structure += (atom.key, k)
            inputs = inputs if atom is first else inputs | atom.inputs
            depth = atom.depth if atom.depth > depth else depth
        self.operands, self.inputs, self.cost, self.depth = (x,), inputs, x.cost + 1, depth + 1
        self.lower, self.upper = self.span(x.lower, x.upper)
        self.key = (first.key[0], depth + 1, self.name, structure, x.constant, n)

    def span(self, lower: int, upper: int) -> tuple[int, int]:
        """Bounds on the result, given those of the dividend."""
        raise NotImplementedError

    def bound(self, *bounds: Interval) -> Interval:
        return Interval(*self.span(*bounds[0]))

    def rebuild(self, *operands: Expr) -> Expr:
        (x,) = operands
        return type(self)(x, self.divisor) if x.terms else Expr((), self.compute(x.constant))


class FloorDiv(Division):
    __slots__ = ()
    name = "floordiv"

    def compute(self, *values: Any) -> Any:
        return values[0] // self.divisor

    def span(self, lower: int, upper: int) -> tuple[int, int]:
        return lower // self.divisor, upper // self.divisor


class Mod(Division):
    __slots__ = ()
    name = "mod"

    def compute(self, *values: Any) -> Any:
        return values[0] % self.divisor

    def span(self, lower: int, upper: int) -> tuple[int, int]:
        n = self.divisor
        return (lower % n, upper % n) if lower // n == upper // n else (0, n - 1)


class Product(Atom):
    """A product of two expressions, neither of them constant."""

    __slots__ = ()
    name = "*"

    @staticmethod
    def build(a: Expr, b: Expr) -> Expr:
        if not a.terms:
            return b * a.constant
        if not b.terms:
            return a * b.constant
        scale, factors = 1, []
        for factor in (a, b):
            if len(factor.terms) == 1 and not factor.constant:
                factor, k = factor.terms[0]
                scale *= k
            factors.append(factor)
        return Product(*sorted(factors, key=sort_key)) * scale

    def compute(self, *values: Any) -> Any:
        return values[0] * values[1]

    def bound(self, *bounds: Interval) -> Interval:
        corners = [a * b for a in bounds[0] for b in bounds[1]]
        return Interval(min(corners), max(corners))

    def rebuild(self, *operands: Expr) -> Expr:
        return Product.build(*operands)


def as_expr(value: ExprLike) -> Expr:
    return value if isinstance(value, Expr) else Expr((), _as_constant(value))


def from_terms(terms: tuple[Term, ...], constant: int = 0) -> Expr:
    """The sum of terms that are in order already, such as some of another sum's."""
    if len(terms) == 1 and not constant and terms[0][1] == 1:
        return terms[0][0]
    return Expr(terms, constant)


def weighted_sum(parts: Iterable[tuple[Expr, int]], constant: int = 0) -> Expr:
    """`constant + sum(weight * e for e, weight in parts)`, in one pass."""
    multiples: dict[Atom, int] = {}
    for e, weight in parts:
        constant += e.constant * weight
        for atom, k in e.terms:
            multiples[atom] = multiples[atom] + k * weight if atom in multiples else k * weight
    terms = []
    for atom in sorted(multiples, key=_key_of) if len(multiples) > 1 else multiples:
        if k := multiples[atom]:
            terms.append((atom, k))
    return from_terms(tuple(terms), constant)


def substitution(
    replacements: Mapping[Any, ExprLike], tidy: Callable[[Expr], Expr] | None = None
) -> Callable[[Expr], Expr]:
    """A function that replaces atoms, and shares its work among the expressions it is given.

    `tidy` is applied to each atom and each sum that it builds.
    """
    done: dict[Atom, Expr] = {atom: as_expr(e) for atom, e in replacements.items()}

    def apply(e: Expr) -> Expr:
        for atom, _ in e.terms:
            if atom not in done:
                rebuilt = atom.rebuild(*map(apply, atom.operands))
                done[atom] = tidy(rebuilt) if tidy else rebuilt
        if isinstance(e, Atom):
            return done[e]
        total = weighted_sum([(done[atom], k) for atom, k in e.terms], e.constant)
        return tidy(total) if tidy else total

    return apply


def renumbered(variables: Iterable[Var], kind: Kind, start: int = 0) -> dict[Var, Var]:
    """For each variable, the next one of `kind`, with the same bounds."""
    return {v: Var(kind, i, v.lower, v.upper) for i, v in enumerate(variables, start)}


def ceildiv(dividend: ExprLike, divisor: ExprLike) -> Expr:
    """`dividend / divisor`, rounded up."""
    n = _as_divisor(divisor)
    return (as_expr(dividend) + (n - 1 if n > 0 else n + 1)) // n


def sort_key(e: Expr) -> tuple[Any, ...]:
    """A total order on expressions that is the same in every process. Constants come last."""
    return not e.terms, [(atom.key, k) for atom, k in e.terms], e.constant


_key_of = operator.attrgetter("key")


def _as_constant(value: int) -> int:
    return value if type(value) is int else as_int(value, "a constant in an index expression")


def _as_divisor(value: ExprLike) -> int:
    if isinstance(value, Expr) and value.lower != value.upper:
        raise UnsupportedError(f"cannot divide by {value}", fix="divide by a constant")
    divisor = value.lower if isinstance(value, Expr) else _as_constant(value)
    if not divisor:
        raise ArgumentError("an index expression divides by zero")
    return divisor
