"""Expressions in XLA's text form."""

import re
from collections.abc import Iterable, Mapping, Sequence

from symtile.affine.expr import (
    Atom,
    Division,
    Expr,
    FloorDiv,
    Interval,
    Kind,
    Product,
    Var,
    from_terms,
)
from symtile.affine.piecewise import Select
from symtile.errors import LimitError

MAX_PRINTED_OPERATIONS = 100_000

NAME = r"[^\W\d]\w*"
_PREFIXES = ("d", "s", "rt", "t")
_BRACKETS = {"()": (Kind.DIM, Kind.SIZE), "[]": (Kind.RANGE,), "{}": (Kind.RUNTIME,)}


def default_name(variable: Var) -> str:
    return f"{_PREFIXES[variable.kind]}{variable.index}"


def are_names(names: Sequence[object], count: int) -> bool:
    """Whether `names` can stand for `count` variables in a map's text."""
    is_word = all(isinstance(name, str) and re.fullmatch(NAME, name) for name in names)
    return is_word and len(names) == len(set(names)) == count


def format_expr(e: Expr, names: Mapping[Var, str] | None = None) -> str:
    """`e` as text that parses back to it."""
    return Printer(names or {}).listed([e])


def format_signature(
    variables: Sequence[Var], results: Sequence[Expr], names: Mapping[Var, str]
) -> str:
    """A map without its domain, such as `(d0)[s0] -> (d0 + s0)`."""
    listed, text = Printer(names).listed, ""
    for brackets, kinds in _BRACKETS.items():
        if (own := [v for v in variables if v.kind in kinds]) or Kind.DIM in kinds:
            text += f"{brackets[0]}{listed(own)}{brackets[1]}"
    return f"{text} -> ({listed(results)})"


def format_domain(domain: Iterable[tuple[Expr, Interval]], names: Mapping[Var, str]) -> str:
    """A map's domain, such as `d0 in [0, 9], d0 + s0 in [1, 8]`."""
    listed = Printer(names).listed
    return ", ".join(f"{listed([e])} in {interval}" for e, interval in domain)


def require_printable(e: Expr) -> None:
    """Shared subexpressions are written out each time, so a small map may have a huge text."""
    if e.cost > MAX_PRINTED_OPERATIONS:
        raise LimitError(
            f"an expression of over {MAX_PRINTED_OPERATIONS:,} operations is not written out",
            fix="evaluate the map instead, or look at the maps that it is composed of",
        )


class Printer:
    """Writes XLA's syntax. A subclass writes another by overriding `atom`, `word` or `times`."""

    times = " * "

    def __init__(self, names: Mapping[Var, str]) -> None:
        # By kind and number, so that a variable keeps its name when its bounds are narrowed.
        self.names = {v.place: name for v, name in names.items()}

    def listed(self, exprs: Sequence[Expr]) -> str:
        for e in exprs:
            require_printable(e)
        return ", ".join(map(self.sum, exprs))

    def word(self, text: str) -> str:
        """How the name of an operation or a relation is written."""
        return text

    def sum(self, e: Expr) -> str:
        if isinstance(e, Atom):
            return self.atom(e)
        if not e.terms:
            return str(e.constant)
        (first, k), *rest = e.terms
        # Unary minus binds tightest, so `-(x floordiv 2)` needs its parentheses.
        text = self.term(first, k) if k > 0 else f"-{self.term(first, -k, negated=True)}"
        for atom, k in rest:
            text += f" {'+' if k > 0 else '-'} {self.term(atom, abs(k))}"
        if e.constant:
            text += f" {'+' if e.constant > 0 else '-'} {abs(e.constant)}"
        return text

    def term(self, atom: Atom, k: int, *, negated: bool = False) -> str:
        if k != 1:
            return f"{self.operand(atom)}{self.times}{k}"
        return self.operand(atom) if negated else self.atom(atom)

    def operand(self, e: Expr) -> str:
        is_closed = isinstance(e, Atom) and not isinstance(e, Division | Product)
        return self.sum(e) if is_closed else f"({self.sum(e)})"

    def atom(self, atom: Atom) -> str:
        match atom:
            case Var():
                return self.names.get(atom.place) or default_name(atom)
            case FloorDiv(dividend=x, divisor=n) if x.constant == n - 1 and _is_size(x):
                return f"{self.operand(x - x.constant)} ceildiv {n}"
            case Division():
                return f"{self.operand(atom.dividend)} {self.word(atom.name)} {atom.divisor}"
            case Product():
                return self.times.join(map(self.operand, atom.operands))
            case Select(operands=(test, a, b)):
                return f"{self.word(atom.name)}({self.test(test)}, {self.sum(a)}, {self.sum(b)})"
        return f"{self.word(atom.name)}({', '.join(map(self.sum, atom.operands))})"

    def test(self, e: Expr) -> str:
        left = from_terms(tuple(term for term in e.terms if term[1] > 0))
        relation = "==" if e.lower == 0 else "<="
        return f"{self.sum(left)} {self.word(relation)} {self.sum(left - e)}"


def _is_size(e: Expr) -> bool:
    """Whether `e` counts elements, so that rounding up reads more naturally than an offset."""
    return (e - e.constant).lower >= 1 and all(v.kind is Kind.SIZE for v in e.variables)
