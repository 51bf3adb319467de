"""Expressions and maps as sympy's. This module imports sympy, so import it on first use."""

import operator
from collections.abc import Callable, Mapping
from typing import Any

import sympy
from sympy.printing.precedence import PRECEDENCE

from symtile.affine import expr, piecewise
from symtile.affine.expr import Atom, Expr, Interval, Var
from symtile.affine.indexing_map import IndexingMap
from symtile.affine.printing import default_name, require_printable
from symtile.caches import bounded_cache


class _SympyDivision(sympy.Function):  # type: ignore[misc]
    """An integer division that folds only numbers. `lambdify` computes it with `_imp_`.

    sympy's own will not do: `Mod` rewrites `2 * (x % 5) % 5` wrongly, and `lambdify` takes
    `floor` through floats.
    """

    is_integer = True

    @classmethod
    def eval(cls, dividend: Any, divisor: Any) -> Any:
        return cls._imp_(dividend, divisor) if dividend.is_Number and divisor.is_Number else None


class SympyFloorDiv(_SympyDivision):
    _imp_ = staticmethod(operator.floordiv)

    def _eval_rewrite_as_floor(self, dividend: Any, divisor: Any, **hints: Any) -> Any:
        return sympy.floor(dividend / divisor)

    def _latex(self, printer: Any, exp: str = "") -> str:
        dividend, divisor = map(printer._print, self.args)
        return _power(rf"\left\lfloor \frac{{{dividend}}}{{{divisor}}} \right\rfloor", exp)


SympyFloorDiv.__name__ = "FloorDiv"  # as sympy prints it


class FloorMod(_SympyDivision):
    _imp_ = staticmethod(operator.mod)

    def _eval_rewrite_as_floor(self, dividend: Any, divisor: Any, **hints: Any) -> Any:
        return dividend - divisor * sympy.floor(dividend / divisor)

    def _latex(self, printer: Any, exp: str = "") -> str:
        dividend, divisor = (printer.parenthesize(e, PRECEDENCE["Mul"]) for e in self.args)
        return _power(rf"\left({dividend} \bmod {divisor}\right)", exp)


def _power(base: str, exponent: str) -> str:
    return f"{base}^{{{exponent}}}" if exponent else base


def symbol(v: Var, names: Mapping[Var, str] | None = None) -> Any:
    """The integer symbol that is named as `v` is printed."""
    return sympy.Symbol((names or {}).get(v) or default_name(v), integer=True)


def expr_to_sympy(e: Expr, names: Mapping[Var, str] | None = None) -> Any:
    """`e` as a sympy expression that stays right under `subs`.

    >>> from symtile.affine import dims_of
    >>> (x,) = dims_of((48,))
    >>> expr_to_sympy(x // 6 + x % 6 * 8, {x: "x"})
    FloorDiv(x, 6) + 8*FloorMod(x, 6)
    """
    require_printable(e)
    converted: dict[Atom, Any] = {}

    def total(part: Expr) -> Any:
        return sympy.Add(*[k * converted[atom] for atom, k in part.terms], part.constant)

    for atom in e.atoms():
        operands = map(total, atom.operands)
        converted[atom] = symbol(atom, names) if isinstance(atom, Var) else _apply(atom, *operands)
    return total(e)


def _apply(atom: Atom, *operands: Any) -> Any:
    match atom:
        case expr.FloorDiv(divisor=n):
            return SympyFloorDiv(operands[0], n)
        case expr.Mod(divisor=n):
            return FloorMod(operands[0], n)
        case expr.Product():
            return sympy.Mul(*operands)
        case piecewise.Min():
            return sympy.Min(*operands)
        case piecewise.Max():
            return sympy.Max(*operands)
        case piecewise.Select():
            test, a, b = operands
            return sympy.Piecewise((a, test <= 0), (b, True))
    return _function_for(atom)(*operands)


@bounded_cache(1024)
def _function_for(atom: Atom) -> Any:
    return opaque_function(atom.name, atom.compute, is_integer=True)


def opaque_function(name: str, compute: Callable[..., Any], **members: Any) -> Any:
    """A sympy function with no formula. It calls `compute` once all its arguments are integers."""

    def evaluate(cls: type, *arguments: Any) -> Any:
        if all(argument.is_Integer for argument in arguments):
            return sympy.Rational(compute(*map(int, arguments)))
        return None

    return type(name, (sympy.Function,), {"eval": classmethod(evaluate), **members})


class SympyMap(tuple[Any, ...]):
    """A map's results as a tuple of sympy expressions.

    `dims`, `ranges` and `runtime` give the bounds of each symbol, and `constraints` those of other
    expressions. `domain` is all of them as one condition.
    """

    dims: dict[Any, Interval]
    ranges: dict[Any, Interval]
    runtime: dict[Any, Interval]
    constraints: list[tuple[Any, Interval]]

    @property
    def domain(self) -> Any:
        bounds = [*(self.dims | self.ranges | self.runtime).items(), *self.constraints]
        return sympy.And(*[(e >= lower) & (e <= upper) for e, (lower, upper) in bounds])


def map_to_sympy(m: IndexingMap) -> SympyMap:
    names = m.variable_names
    converted = SympyMap([expr_to_sympy(e, names) for e in m.results])
    converted.dims, converted.ranges, converted.runtime = (
        {symbol(v, names): v.bounds for v in group} for group in (m.dims, m.ranges, m.runtime)
    )
    converted.constraints = [(expr_to_sympy(e, names), interval) for e, interval in m.constraints]
    return converted
