"""Applies the rules to an expression, from the inside out, until none fires."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from symtile.affine.expr import Atom, Expr, Interval, Var, substitution, weighted_sum
from symtile.affine.printing import format_expr
from symtile.affine.rules import RULES
from symtile.caches import BoundedDict, on_clear

_REMEMBERED = 1 << 14

Traced: TypeAlias = Expr | tuple[Expr, Interval] | str


@dataclass(frozen=True)
class Rewrite:
    """One step of a trace: `rule` turned `before` into `after`."""

    rule: str
    before: str
    after: str

    def __str__(self) -> str:
        return f"{self.rule}: {self.before} -> {self.after}"


class Simplifier:
    """Simplifies expressions, and appends each rule that fires to `trace` if one is given."""

    def __init__(
        self, trace: list[Rewrite] | None = None, names: Mapping[Var, str] | None = None
    ) -> None:
        self.trace = trace
        self._names = names
        self.known = BoundedDict[Expr, Expr](_REMEMBERED)

    def __call__(self, e: Expr) -> Expr:
        """An expression that equals `e` within the bounds of its variables."""
        if not e.cost:
            for atom, _ in e.terms:
                if atom.lower == atom.upper:
                    break
            else:
                return e
        known, path = self.known, []
        while (result := known.get(e)) is None:
            path.append(e)
            step = self._step_atom(e) if isinstance(e, Atom) else self._step_sum(e)
            if step is None:
                result = e
                break
            e = step
        if path:
            known.store(path.pop(), result)  # which makes room for the others too
            for visited in path:
                known[visited] = result
        return result

    def substitution(self, replacements: Mapping[Any, Expr]) -> Callable[[Expr], Expr]:
        """A function that replaces variables and simplifies, in one pass."""
        return substitution({v: self(e) for v, e in replacements.items()}, self)

    def record(self, rule: str, before: Traced, after: Traced) -> None:
        if self.trace is not None:
            self.trace.append(Rewrite(rule, self._text(before), self._text(after)))

    def _text(self, item: Traced) -> str:
        if isinstance(item, tuple):
            return f"{format_expr(item[0], self._names)} in {item[1]}"
        return item if isinstance(item, str) else format_expr(item, self._names)

    def _step_atom(self, atom: Atom) -> Expr | None:
        operands = tuple(map(self, atom.operands))
        if operands != atom.operands:
            return atom.rebuild(*operands)
        return self._rewrite(atom, Atom) or self._rewrite(atom, type(atom))

    def _step_sum(self, e: Expr) -> Expr | None:
        for atom, _ in e.terms:
            if self.known.get(atom) is not atom and self(atom) is not atom:
                return weighted_sum([(self(atom), k) for atom, k in e.terms], e.constant)
        return self._rewrite(e, Expr) if e.cost and len(e.terms) > 1 else None

    def _rewrite(self, e: Expr, kind: type[Expr]) -> Expr | None:
        for rule in RULES[kind]:
            if (result := rule(e)) is not None:
                self.record(rule.__name__, e, result)
                return result
        return None


simplify = Simplifier()
on_clear(simplify.known.clear)
