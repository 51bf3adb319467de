"""Runs a user's index map at every point of a grid."""

import itertools
import math
import operator
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from symtile.arguments import Shape
from symtile.dtypes import Array
from symtile.errors import ArgumentError, ArgumentTypeError, LimitError
from symtile.text import point_text

MAX_GRID_POINTS = 1 << 22

_FEW_POINTS = 64  # calling JAX this many times is quicker than tracing


def tabulate(
    index_map: Callable[..., Any], grid: Shape, rank: int, prefetch: Sequence[Any]
) -> Array:
    """A row of `rank` indices for each point of the grid, in the order in which Pallas runs."""
    count = math.prod(grid)
    if count > MAX_GRID_POINTS:
        raise LimitError(
            f"the grid {grid} has over {MAX_GRID_POINTS:,} points",
            fix="check the same index map on a smaller array",
        )
    if count and "jax" in sys.modules and _needs_jax(index_map, grid, prefetch):
        # If tracing fails, the calls below either work or name the point that does not.
        with suppress(Exception):
            return _traced(index_map, grid, rank, prefetch)
    indices: list[int] = []
    for point in itertools.product(*map(range, grid)):
        indices += _call(index_map, point, rank, prefetch)
    try:
        return np.array(indices, np.int64).reshape(count, rank)
    except OverflowError:
        raise LimitError("the index map returns an index past 2^63") from None


def _as_tuple(result: Any) -> Sequence[Any]:
    return result if isinstance(result, tuple | list) else (result,)


def _needs_jax(index_map: Callable[..., Any], grid: Shape, prefetch: Sequence[Any]) -> bool:
    """Whether the index map fails on plain integers, or is slow on them because it calls JAX."""
    try:
        first = _as_tuple(index_map(*[0] * len(grid), *prefetch))
    except Exception:  # perhaps it calls methods of arrays
        return True
    is_jax = any(isinstance(index, sys.modules["jax"].Array) for index in first)
    return is_jax and math.prod(grid) > _FEW_POINTS


def _traced(
    index_map: Callable[..., Any], grid: Shape, rank: int, prefetch: Sequence[Any]
) -> Array:
    """The same table as `tabulate` gives, from one call of the index map under `jax.vmap`."""
    jax, count = sys.modules["jax"], math.prod(grid)
    tables = list(map(jax.numpy.asarray, prefetch))
    points = np.indices(grid, np.int32).reshape(len(grid), count)
    columns = jax.vmap(lambda *point: _as_tuple(index_map(*point, *tables)))(*points)
    return np.stack(columns, axis=1).astype(np.int64, casting="same_kind").reshape(count, rank)


def _call(
    index_map: Callable[..., Any], point: Shape, rank: int, prefetch: Sequence[Any]
) -> list[int]:
    try:
        result = _as_tuple(index_map(*point, *prefetch))
    except Exception as error:
        raise ArgumentError(
            f"the index map fails at the grid point {point_text(point)}",
            cause=f"{type(error).__name__}: {error!s:.200}",
            fix="it must take one integer for each axis of the grid, and then each of `prefetch`",
        ) from error
    if len(result) != rank:
        raise ArgumentError(
            f"the index map returns {len(result)} indices, but the array's rank is {rank}",
            fix="return one for each axis, squeezed ones too",
        )
    try:
        return list(map(operator.index, result))
    except TypeError:
        raise ArgumentTypeError(
            f"at the grid point {point_text(point)}, the index map returns {result!r:.80}",
            fix="return integers: divide with //",
        ) from None
