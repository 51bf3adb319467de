"""Evaluates expressions on boxes and arrays, as Python integers wherever int64 could overflow."""

import math
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from symtile.affine.domain import Bound
from symtile.affine.expr import Atom, Division, Expr, ExprLike, Interval, Var, as_expr
from symtile.dtypes import Array
from symtile.errors import ArgumentError, ArgumentTypeError, LimitError

MAX_GRID_POINTS = 1 << 28

Indices: TypeAlias = Iterable[Any]  # an integer or an array of them for each variable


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


def evaluate_at(exprs: Sequence[Expr], variables: Sequence[Var], point: Sequence[Any]) -> list[Any]:
    """Each expression, given an integer or an array for each variable."""
    try:
        values = dict(zip(variables, map(operator.index, point), strict=True))
    except TypeError:
        return _evaluate_arrays(exprs, dict(zip(variables, point, strict=True)))
    return [e.evaluate(values) for e in exprs]


def as_entries(indices: Indices, name: str, count: int) -> tuple[Any, ...]:
    try:
        entries = tuple(indices)
    except TypeError:
        raise ArgumentTypeError(
            f"{name} must be a sequence of integers, not {indices!r:.60}",
            fix="pass a tuple or a list, such as (4, 8) or (4,)",
        ) from None
    if len(entries) != count:
        raise ArgumentError(
            f"{name} has {len(entries)} entries, but the map has {count} such variables",
            fix="pass one integer or array for each variable",
        )
    return entries


def _evaluate_arrays(exprs: Sequence[Expr], given: Mapping[Var, Any]) -> list[Array]:
    """Each expression, given an array of integers for each variable. The arrays broadcast."""
    arrays = {v: _as_integers(array) for v, array in given.items()}
    try:
        shape = np.broadcast_shapes(*[array.shape for array in arrays.values()])
    except ValueError:
        shapes = ", ".join(str(array.shape) for array in arrays.values())
        raise ArgumentError(f"the arrays' shapes {shapes} do not broadcast together") from None
    if 0 in shape:
        return [np.empty(shape, np.int64) for _ in exprs]
    dtype = safe_dtype(
        [*exprs, *arrays], {v: Interval(int(a.min()), int(a.max())) for v, a in arrays.items()}
    )
    # Arithmetic on an array without axes would give scalars, which lose the dtype.
    values: dict[Var, Array] = {
        v: np.atleast_1d(array.astype(dtype, copy=False)) for v, array in arrays.items()
    }
    return [_spread(e.evaluate(values), shape, dtype) for e in exprs]


def _spread(value: Any, shape: tuple[int, ...], dtype: type) -> Array:
    if isinstance(value, np.ndarray) and value.shape == shape:
        return value
    return np.full(shape or 1, value, dtype).reshape(shape)


def _as_integers(value: Any) -> Array:
    array: Array = np.asarray(value) if hasattr(value, "dtype") else np.array(value, object)
    if array.dtype.kind in "iu":
        return array
    try:
        if array.dtype == object:
            return np.array(list(map(operator.index, array.flat)), object).reshape(array.shape)
    except TypeError:
        pass
    raise ArgumentTypeError(f"an index must be an integer or an array of them, not {value!r:.60}")
