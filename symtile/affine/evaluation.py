"""Evaluates a map's expressions at the points that a user gives, as integers or as arrays."""

import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from symtile.affine.expr import Expr, Interval, Var
from symtile.affine.grid import safe_dtype
from symtile.dtypes import Array
from symtile.errors import ArgumentError, ArgumentTypeError

Indices: TypeAlias = Iterable[Any]  # an integer or an array of them for each variable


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
