"""Expressions and maps as LaTeX, for notebooks."""

import re

from symtile.affine.expr import Atom, Expr, FloorDiv, Mod, Var
from symtile.affine.indexing_map import IndexingMap
from symtile.affine.printing import Printer


class _LatexPrinter(Printer):
    times = r" \cdot "

    def operand(self, e: Expr) -> str:
        return self.atom(e) if isinstance(e, FloorDiv) else super().operand(e)

    def atom(self, atom: Atom) -> str:
        match atom:
            case Var():
                return _symbol(super().atom(atom))
            case FloorDiv(dividend=x, divisor=n):
                return rf"\left\lfloor \frac{{{self.sum(x)}}}{{{n}}} \right\rfloor"
        return super().atom(atom)

    def word(self, text: str) -> str:
        words = {"mod": r"\bmod", "<=": r"\le", "==": "="}
        return words.get(text) or rf"\operatorname{{{_escaped(text)}}}"

    def term(self, atom: Atom, k: int, *, negated: bool = False) -> str:
        # Without parentheses, `a + b mod 4` would read as the remainder of the sum.
        return super().term(atom, k, negated=negated or isinstance(atom, Mod))


def _symbol(name: str) -> str:
    if numbered := re.fullmatch(r"([A-Za-z]+)([0-9]+)", name):
        return f"{_symbol(numbered[1])}_{{{numbered[2]}}}"
    return name if re.fullmatch("[A-Za-z]", name) else rf"\mathit{{{_escaped(name)}}}"


def _escaped(name: str) -> str:
    return name.replace("_", r"\_")


def map_to_latex(m: IndexingMap) -> str:
    if m.is_known_empty:
        return r"\varnothing"
    printer = _LatexPrinter(m.variable_names)
    text = f"({printer.listed(m.dims)})"
    text += f"[{printer.listed(m.ranges)}]" if m.ranges else ""
    text += rf"\{{{printer.listed(m.runtime)}\}}" if m.runtime else ""
    text += rf" \mapsto \left({printer.listed(m.results)}\right)"
    domain = [rf"{printer.listed([e])} \in {interval}" for e, interval in m.domain]
    return r", \quad ".join([text, r",\; ".join(domain)]) if domain else text
