"""Pareto fronts of partial products, which tell the search the best that other axes can do."""

import numpy as np

from symtile.affine import Effort
from symtile.dtypes import Array
from symtile.tiling import check_time

_BLOCK = 64
_COMPARISONS_PER_STEP = 1000
_FINEST_BUCKET = 1 / 256  # as a difference of logarithms


def front(rows: Array, limit: int, keep_apart: Array, effort: Effort) -> Array:
    """At most `limit` rows, such that each of `rows` is at least one of them in every column.

    It is the exact Pareto front if that is short enough. If not, rows that are close in the
    columns `keep_apart` give way to their minimum.
    """
    if len(rows) > 8 * limit:
        rows = _coarsened(rows, 8 * limit, keep_apart)
    rows = rows[np.argsort(np.log1p(rows).sum(axis=1), kind="stable")]
    kept, count = [], 0
    while len(rows) and count <= limit:
        check_time()
        effort.spend(_BLOCK * rows.size // _COMPARISONS_PER_STEP)
        # In this order, a row can be dominated only by an earlier one.
        best, rows = rows[:_BLOCK], rows[_BLOCK:]
        best = best[~np.triu(_dominates(best, best), 1).any(axis=0)]
        rows = rows[~_dominates(best, rows).any(axis=0)]
        kept.append(best)
        count += len(best)
    return _coarsened(np.concatenate([*kept, rows]), limit, keep_apart)


def _dominates(a: Array, b: Array) -> Array:
    """For each pair of rows, whether that of `a` is nowhere larger."""
    result = np.ones((len(a), len(b)), bool)
    for x, y in zip(a.T, np.ascontiguousarray(b.T), strict=True):
        result &= x[:, None] <= y
    return result


def _coarsened(rows: Array, limit: int, keep_apart: Array) -> Array:
    """Replaces the rows in each bucket by their minimum, with buckets as fine as `limit` allows."""
    if len(rows) <= limit:
        return rows
    logarithms, width = np.log1p(rows[:, keep_apart]), _FINEST_BUCKET
    # A bucket is hashed to one float, by weighing its coordinates with irrational numbers.
    # Buckets whose hashes collide merge too, which only loosens the bound.
    hash_weights = np.sqrt(np.arange(logarithms.shape[1]) * 1.618 + 2)
    while True:
        check_time()
        hashes = np.floor(logarithms / width) @ hash_weights
        buckets = len(np.unique(hashes))
        if buckets <= limit:
            order = np.argsort(hashes)
            starts = np.flatnonzero(np.diff(hashes[order], prepend=-1))
            return np.minimum.reduceat(rows[order], starts)
        width *= max(1.3, (buckets / limit) ** (1 / logarithms.shape[1]))
