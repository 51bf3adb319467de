"""Reads sympy's expressions as a map. This module imports sympy, so import it on first use."""

import functools
import math
import operator
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import sympy

from symtile.affine.bridges.to_sympy import FloorMod, SympyFloorDiv, SympyMap
from symtile.affine.expr import Expr, Kind, Var, as_expr, ceildiv, weighted_sum
from symtile.affine.indexing_map import IndexingMap
from symtile.affine.piecewise import at_most_zero, maximum, minimum, select
from symtile.affine.solver.points import find_nonzero
from symtile.arguments import as_ints
from symtile.errors import ArgumentError, ArgumentTypeError, LimitError, UnsupportedError

MAX_EXPONENT = 16


class _Fraction(NamedTuple):
    """sympy spreads `floor((a + b) / 6)` out as `floor(a/6 + b/6)`, so parts are rational."""

    numerator: Expr
    denominator: int = 1


def map_from_sympy(
    results: Any, dims: Any, ranges: Any, runtime: Any, constraints: Iterable[Any]
) -> IndexingMap:
    if isinstance(results, SympyMap) and dims is None:
        dims, ranges, runtime = results.dims, results.ranges, results.runtime
        constraints = results.constraints
    groups = [
        _variables(dims, Kind.DIM, "dims"),
        _variables(ranges or {}, Kind.RANGE, "ranges"),
        _variables(runtime or {}, Kind.RUNTIME, "runtime"),
    ]
    names = [name for group in groups for name in group]
    reader = _SympyReader(groups[0] | groups[1] | groups[2])
    try:
        bounded = [(e, bounds) for e, bounds in constraints]
    except (TypeError, ValueError):
        raise ArgumentTypeError("constraints must be pairs of an expression and bounds") from None
    return IndexingMap(
        groups[0].values(),
        map(reader.integer, results if isinstance(results, Iterable) else [results]),
        ranges=groups[1].values(),
        runtime=groups[2].values(),
        constraints=[(reader.integer(e), bounds) for e, bounds in bounded],
        names=names,
    )


def _variables(bounds: Any, kind: Kind, name: str) -> dict[str, Var]:
    if not isinstance(bounds, Mapping):
        raise ArgumentTypeError(
            f"{name} must map each symbol to its bounds, not be {bounds!r:.60}",
            fix="pass a dict, such as {i: (0, 47)}",
        )
    return {
        str(symbol): Var(kind, index, *as_ints(ends, f"the bounds of {symbol}", length=2))
        for index, (symbol, ends) in enumerate(bounds.items())
    }


class _SympyReader:
    def __init__(self, variables: dict[str, Var]) -> None:
        self.variables = variables

    def integer(self, e: Any) -> Expr:
        if not isinstance(e, sympy.Basic):
            return as_expr(e)
        numerator, denominator = self.fraction(e)
        if denominator > 1 and find_nonzero([numerator % denominator]) is not None:
            raise ArgumentError(f"{e} is not always an integer", fix="round it with sympy.floor")
        return numerator // denominator

    def common(self, exprs: Iterable[Any]) -> tuple[list[Expr], int]:
        """The numerators over one denominator."""
        fractions = list(map(self.fraction, exprs))
        n = math.lcm(*[denominator for _, denominator in fractions])
        return [numerator * (n // denominator) for numerator, denominator in fractions], n

    def fraction(self, e: Any) -> _Fraction:
        match e:
            case sympy.Rational():
                return _Fraction(as_expr(e.p), e.q)
            case sympy.Symbol() if str(e) in self.variables:
                return _Fraction(self.variables[str(e)])
            case sympy.Symbol():
                raise ArgumentError(f"the symbol {e} has no bounds", fix="add it to dims")
            case sympy.Add():
                numerators, n = self.common(e.args)
                return _Fraction(weighted_sum([(numerator, 1) for numerator in numerators]), n)
            case sympy.Mul():
                return _product(map(self.fraction, e.args))
            case sympy.Pow(exp=sympy.Integer(p=exponent)) if exponent > 0:
                if exponent > MAX_EXPONENT:
                    raise LimitError(f"the exponent in {e} is above {MAX_EXPONENT}")
                return _product([self.fraction(e.base)] * exponent)
            case sympy.floor():
                return _Fraction(operator.floordiv(*self.fraction(e.args[0])))
            case sympy.ceiling():
                return _Fraction(ceildiv(*self.fraction(e.args[0])))
            case SympyFloorDiv():
                return _Fraction(operator.floordiv(*self.common(e.args)[0]))
            case FloorMod() | sympy.Mod():
                (dividend, divisor), n = self.common(e.args)
                return _Fraction(dividend % divisor, n)
            case sympy.Min() | sympy.Max():
                numerators, n = self.common(e.args)
                pick = minimum if isinstance(e, sympy.Min) else maximum
                return _Fraction(functools.reduce(pick, numerators), n)
            case sympy.Abs():
                numerator, n = self.fraction(e.args[0])
                return _Fraction(maximum(numerator, -numerator), n)
            case sympy.Piecewise() if e.args[-1].cond is sympy.true:
                (*numerators, result), n = self.common([piece.expr for piece in e.args])
                for piece, numerator in reversed(list(zip(e.args, numerators, strict=False))):
                    result = select(self.test(piece.cond), numerator, result)
                return _Fraction(result, n)
        raise _unsupported(e)

    def test(self, condition: Any) -> Expr:
        """An expression that is at most zero just where `condition` holds."""
        match condition:
            case sympy.Ne():
                return 1 - self.test(condition.negated)
            case sympy.Rel():
                (left, right), _ = self.common(condition.args)
                return at_most_zero(left - right, condition.rel_op)
            case sympy.And():
                return functools.reduce(maximum, map(self.test, condition.args))
            case sympy.Or():
                return functools.reduce(minimum, map(self.test, condition.args))
            case sympy.Not() | sympy.ITE():
                return self.test(condition.to_nnf())
        raise _unsupported(condition)


def _product(factors: Iterable[_Fraction]) -> _Fraction:
    numerators, denominators = zip(*factors, strict=True)
    return _Fraction(functools.reduce(operator.mul, numerators), math.prod(denominators))


def _unsupported(e: Any) -> UnsupportedError:
    return UnsupportedError(
        f"{e!s:.60} is not an index expression",
        fix="use integers, + - *, floor, ceiling, Mod, Min, Max, Abs, or Piecewise with a default",
    )
