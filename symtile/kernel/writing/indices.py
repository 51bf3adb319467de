"""Prints index expressions as Python."""

import math
from collections.abc import Callable, Iterator, Sequence

from symtile.affine import Atom, Division, Expr, FloorDiv, Printer, Select, Var
from symtile.integers import ceil_div


class PythonPrinter(Printer):
    """`text_of` names variables, and any other atom that has a name, and otherwise gives None.

    `minimum`, `maximum` and `where` are taken from `module`. If the language `truncates` its
    divisions, as C does, a dividend that may be negative is first raised by whole divisors.
    """

    def __init__(
        self, text_of: Callable[[Atom], str | None], module: str = "", *, truncates: bool = False
    ) -> None:
        super().__init__({})
        self._text_of = text_of
        self._prefix = f"{module}." if module else ""
        self._truncates = truncates

    def word(self, text: str) -> str:
        functions = {"min": "minimum", "max": "maximum", "select": "where"}
        if text in functions:
            return self._prefix + functions[text]
        return {"floordiv": "//", "mod": "%"}.get(text, text)

    def sum(self, e: Expr) -> str:
        """Terms go from the largest stride to the least, and what is subtracted goes last."""
        if isinstance(e, Atom):
            return self.atom(e)
        terms = tuple(sorted(e.terms, key=lambda term: (term[1] < 0, -abs(term[1]))))
        if terms and terms[0][1] < 0 < e.constant:
            return " - ".join([str(e.constant), *(self.term(atom, -k) for atom, k in terms)])
        return super().sum(Expr(terms, e.constant))

    def operand(self, e: Expr) -> str:
        is_named = isinstance(e, Atom) and self._text_of(e) is not None
        return self.sum(e) if is_named else super().operand(e)

    def atom(self, atom: Atom) -> str:
        return self._text_of(atom) or self.spelled_out(atom)

    def spelled_out(self, atom: Atom) -> str:
        """The atom's own operation, even if the atom has a name."""
        match atom:
            case Division(dividend=x, divisor=n):
                rows = ceil_div(-x.lower, n) if self._truncates and x.lower < 0 else 0
                text = f"{self.operand(x + rows * n)} {self.word(atom.name)} {n}"
                return f"({text} - {rows})" if rows and isinstance(atom, FloorDiv) else text
            case Select(operands=(test, a, b)):
                return (
                    f"{self.word(atom.name)}({self.sum(test)} <= 0, {self.sum(a)}, {self.sum(b)})"
                )
        return super().atom(atom)


def digit_texts(number: str, counters: Sequence[Var]) -> Iterator[str]:
    """The text of each counter, where `number` counts through them all, the last one fastest."""
    for place, counter in enumerate(counters):
        stride = math.prod(inner.extent for inner in counters[place + 1 :])
        quotient = number if stride == 1 else f"{number} // {stride}"
        yield f"{quotient} % {counter.extent}" if place else quotient
