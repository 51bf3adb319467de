"""Turns a Python function of integers into expressions, by running it on stand-ins."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from symtile.affine.bitwise import bitwise_and, bitwise_or, bitwise_xor, shift_left, shift_right
from symtile.affine.expr import Expr, Var, as_expr
from symtile.affine.indexing_map import IndexingMap
from symtile.affine.piecewise import Select, at_most_zero, maximum, select
from symtile.affine.printing import are_names
from symtile.affine.rules import recognize_extremum
from symtile.errors import ArgumentError, ArgumentTypeError, LimitError, SymtileError

MAX_BRANCHES = 10  # along one path, so a function runs at most 2**10 times

_SUPPORTED = "use + - * // % << >> & | ^ ~, divmod, abs, min, max and if, and return integers"


class _BranchPath:
    """One way through the function's branches: those that are `chosen`, and then each first."""

    def __init__(self, chosen: Sequence[bool]) -> None:
        self.chosen = chosen
        self.tests: list[Expr] = []

    def holds(self, test: Expr) -> bool:
        """Whether `test <= 0` on this path."""
        if test.upper <= 0 or test.lower > 0:
            return test.upper <= 0
        if test not in self.tests:
            self.tests.append(test)
        if len(self.tests) > MAX_BRANCHES:
            raise LimitError(f"the function branches on its indices over {MAX_BRANCHES} times")
        position = self.tests.index(test)
        return position >= len(self.chosen) or self.chosen[position]


def _arithmetic(
    operation: Callable[[Any, Any], Expr],
) -> Callable[[_TracedInteger, Any], _TracedInteger]:
    return lambda self, other: _TracedInteger(operation(self.expr, _unwrap(other)), self.path)


def _comparison(relation: str) -> Callable[[_TracedInteger, Any], bool]:
    return lambda self, other: self.path.holds(at_most_zero(self.expr - _unwrap(other), relation))


class _TracedInteger:
    """Stands for an integer. Unlike an `Expr`, it answers a comparison by taking a branch."""

    __array_ufunc__ = None  # so that a numpy integer on the left defers to it

    def __init__(self, expr: Expr, path: _BranchPath) -> None:
        self.expr, self.path = expr, path

    __add__ = __radd__ = _arithmetic(operator.add)
    __mul__ = __rmul__ = _arithmetic(operator.mul)
    __sub__ = _arithmetic(operator.sub)
    __rsub__ = _arithmetic(lambda e, other: other - e)
    __floordiv__ = _arithmetic(operator.floordiv)
    __mod__ = _arithmetic(operator.mod)
    __lshift__ = _arithmetic(shift_left)
    __rshift__ = _arithmetic(shift_right)
    __and__ = __rand__ = _arithmetic(bitwise_and)
    __or__ = __ror__ = _arithmetic(bitwise_or)
    __xor__ = __rxor__ = _arithmetic(bitwise_xor)
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("<", "<=", ">", ">="))
    __eq__ = _comparison("==")

    def __bool__(self) -> bool:
        return self != 0

    def __neg__(self) -> _TracedInteger:
        return _TracedInteger(-self.expr, self.path)

    def __invert__(self) -> _TracedInteger:
        return _TracedInteger(-1 - self.expr, self.path)

    def __abs__(self) -> _TracedInteger:
        return _TracedInteger(maximum(self.expr, -self.expr), self.path)

    def __divmod__(self, other: Any) -> tuple[_TracedInteger, _TracedInteger]:
        return self // other, self % other


def _unwrap(value: Any) -> Expr:
    return value.expr if isinstance(value, _TracedInteger) else as_expr(value)


def map_from_function(
    function: Callable[..., Any], dims: Sequence[Var], ranges: Sequence[Var], runtime: Sequence[Var]
) -> IndexingMap:
    """The map of `function`, with its variables named after the parameters."""
    variables = [*dims, *ranges, *runtime]
    results = _trace(function, variables)
    code = function.__code__ if inspect.isfunction(function) else None
    names = code.co_varnames[: code.co_argcount][: len(variables)] if code else ()
    names = names if are_names(names, len(variables)) else ()
    return IndexingMap(dims, results, ranges=ranges, runtime=runtime, names=names)


def _trace(
    function: Callable[..., Any], variables: Sequence[Var], chosen: tuple[bool, ...] = ()
) -> list[Expr]:
    """What `function` returns, with a `select` for each branch that depends on the variables."""
    path = _BranchPath(chosen)
    try:
        returned = function(*[_TracedInteger(v, path) for v in variables])
        results = list(map(_unwrap, returned if isinstance(returned, Iterable) else [returned]))
    except (TypeError, IndexError, AttributeError) as error:
        cause = error.message if isinstance(error, SymtileError) else str(error)
        raise ArgumentTypeError(
            f"cannot read the function as a map of {len(variables)} variables",
            cause=cause.replace(_TracedInteger.__name__, "index"),
            fix=_SUPPORTED,
        ) from error
    for position in reversed(range(len(chosen), len(path.tests))):
        taken = (True,) * (position - len(chosen))
        others = _trace(function, variables, (*chosen, *taken, False))
        if len(others) != len(results):
            raise ArgumentError(f"the function returns both {len(results)} and {len(others)} items")
        test = path.tests[position]
        results = [_branch(test, a, b) for a, b in zip(results, others, strict=True)]
    return results


def _branch(test: Expr, a: Expr, b: Expr) -> Expr:
    """`select(test, a, b)`, but as the `min` or the `max` that it came from, if any."""
    e = select(test, a, b)
    return (recognize_extremum(e) or e) if isinstance(e, Select) else e
