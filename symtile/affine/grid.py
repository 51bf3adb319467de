"""Evaluates expressions on numpy arrays, as Python integers wherever int64 could overflow."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from symtile.affine.domain import Bound
from symtile.affine.expr import Atom, Division, Expr, ExprLike, Interval, Var, as_expr
from symtile.dtypes import Array
from symtile.errors import LimitError

MAX_GRID_POINTS = 1 << 28


def count_points(variables: Iterable[Var]) -> int:
    """The number of points in the box of the variables' bounds."""
    return math.prod([v.extent for v in variables])


def variables_of(exprs: Iterable[Expr]) -> list[Var]:
    """The variables that the expressions mention, in order."""
    found = {v for e in exprs for atom, _ in e.terms for v in atom.inputs}
    return sorted(found, key=lambda v: v.key)


def safe_dtype(exprs: Iterable[Expr], box: Mapping[Var, Interval] | None = None) -> type:
    """int64 if it holds every step of evaluating `exprs`, and otherwise `object`.

    The variables stay within their bounds, or within `box` if one is given.
    """
    bounds: dict[Any, Interval] = dict(box or {})
    seen: set[Atom] = set()
    pending = list(exprs)
    while pending:
        e = pending.pop()
        reach = abs(e.constant)
        for atom, k in e.terms:
            lower, upper = atom.bounds_within(bounds) if box else (atom.lower, atom.upper)
            reach += abs(k) * max(1, -lower, upper)
            if atom not in seen:
                seen.add(atom)
                pending += atom.operands
                reach += atom.divisor if isinstance(atom, Division) else 0
        if reach >> 63:
            return object
    return np.int64


def sparse_grid(axes: Mapping[Var, Sequence[int]], dtype: type) -> dict[Any, Any]:
    """Values for `Expr.evaluate`: each variable runs through its own, along an axis of its own."""
    values = {}
    for position, (v, axis) in enumerate(axes.items(), 1):
        if isinstance(axis, range) and dtype is not object:
            array = np.arange(len(axis)) * axis.step + axis.start
        else:
            array = np.array(axis, dtype)
        values[v] = array.reshape((len(axis),) + (1,) * (len(axes) - position))
    return values


def evaluate_box(exprs: Sequence[ExprLike], variables: Sequence[Var]) -> list[Array]:
    """The value of each expression at every point of the box, with one axis for each variable.

    The arrays are read-only. They hold int64, or Python integers where that could overflow.

    >>> from symtile.affine import dims_of
    >>> x, y = dims_of((2, 3))
    >>> evaluate_box([(x * 3 + y) % 4], [x, y])[0].tolist()
    [[0, 1, 2], [3, 0, 1]]
    """
    if count_points(variables) > MAX_GRID_POINTS or len(variables) > 64:
        raise LimitError(f"a box may have {MAX_GRID_POINTS:,} points and 64 axes to be listed")
    given = list(map(as_expr, exprs))
    dtype = safe_dtype([*given, *variables])
    shape = [v.extent for v in variables]
    if 0 in shape:
        return [np.empty(shape, dtype) for _ in exprs]
    values = sparse_grid({v: range(v.lower, v.upper + 1) for v in variables}, dtype)
    return [np.broadcast_to(np.asarray(e.evaluate(values), dtype), shape) for e in given]


def mask_of_box(constraints: Sequence[Bound], variables: Sequence[Var]) -> Array:
    """Whether each point of the box meets the constraints."""
    always, *values = evaluate_box([1, *[bound.expr for bound in constraints]], variables)
    return np.asarray(all_within(values, constraints, always == 1))


def all_within(values: Iterable[Any], constraints: Iterable[Bound], mask: Any = True) -> Any:
    """Where `mask` holds, and each value is in the interval of its constraint."""
    for value, bound in zip(values, constraints, strict=True):
        mask = mask & bound.admits(value)
    return mask
