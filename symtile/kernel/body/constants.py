"""Finds the constant arrays that need no load, as index arithmetic gives their elements.

A causal mask is often such a table, made by `np.tril`. As a mask it lets a loop skip steps.
"""

import itertools
from collections.abc import Sequence

import numpy as np

from symtile.affine import Bound, Expr, Interval, as_expr
from symtile.dtypes import ELEMENTS, Array
from symtile.kernel.body.builder import OpBuilder, is_integer
from symtile.kernel.body.ir import Op


def computed_constant(b: OpBuilder, table: Array, index: Sequence[Expr], element: str) -> Op | None:
    """`table[index]` as a literal, as an index, or as a choice between two literals by a mask."""
    if not table.size:
        return b.literal(0, element)
    table = _without_repeats(table)
    if table.size == 1:
        return b.literal(table.reshape(()), element)
    return _as_index(b, table, index, element) or _as_choice(b, table, index, element)


def _bits(table: Array) -> Array:
    return table.view(f"V{table.itemsize}" if table.itemsize > 8 else f"u{table.itemsize}")


def _without_repeats(table: Array) -> Array:
    """The table with size 1 on each axis along which it does not change."""
    # A constant that repeats one element is held with strides of zero, and may be huge.
    table = np.asarray(table[tuple(slice(None if stride else 1) for stride in table.strides)])
    for axis in range(table.ndim):
        first = table.take([0], axis)
        if (_bits(table) == _bits(first)).all():
            table = first
    return table


def _as_index(b: OpBuilder, table: Array, index: Sequence[Expr], element: str) -> Op | None:
    """Whole numbers that rise in equal steps along each axis."""
    is_float = ELEMENTS[element].kind == "float"
    if not (is_float or is_integer(element)):
        return None
    numbers = table.astype(np.float64)
    if not (np.abs(numbers) < 2**31).all():
        return None
    whole = numbers.astype(np.int64)
    if whole.astype(np.float64).tobytes() != numbers.tobytes():
        return None
    rises = [np.unique(np.diff(whole, axis=axis)) for axis in range(table.ndim)]
    if any(rise.size > 1 for rise in rises):
        return None
    steps = [e * int(rise.sum()) for e, rise in zip(index, rises, strict=True)]
    return b.index(sum(steps, as_expr(int(whole.flat[0]))), element)


def _as_choice(b: OpBuilder, table: Array, index: Sequence[Expr], element: str) -> Op | None:
    """One value within a box or a diagonal band, and another outside it."""
    is_first = _bits(table) == _bits(table).flat[0]
    for inside in (is_first, ~is_first):
        within, outside = table[inside], table[~inside]
        if any((_bits(part) != _bits(part)[0]).any() for part in (within, outside)):
            return None
        if (bounds := _bounds_of(inside, index)) is not None:
            choices = (b.literal(part[0], element) for part in (within, outside))
            return b.apply("select", b.mask(b.predicate(bounds)), *choices)
    return None


def _bounds_of(inside: Array, index: Sequence[Expr]) -> list[Bound] | None:
    """Bounds on single axes and on differences of two, which hold just where `inside` does."""
    grid: Sequence[Array] = np.indices(inside.shape, np.int32, sparse=True)
    axes = [(e, positions) for e, positions in zip(index, grid, strict=True) if positions.size > 1]
    differences = [(e - f, p - q) for (e, p), (f, q) in itertools.combinations(axes, 2)]
    bounds, held = [], np.ones(inside.shape, bool)
    for e, positions in [*differences, *axes]:
        kept = np.broadcast_to(positions, inside.shape)[inside]
        lower, upper = int(kept.min()), int(kept.max())
        is_above, is_below = positions >= lower, positions <= upper
        # A limit that rules out nothing more is left open.
        lower = lower if (held & ~is_above).any() else e.lower
        upper = upper if (held & ~is_below).any() else e.upper
        bounds.append(Bound(e, Interval(lower, upper)))
        held &= is_above & is_below
    return bounds if np.array_equal(held, inside) else None
