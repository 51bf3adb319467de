"""Parts of the grid, as products of digits of the tiles' indices.

A map such as `d0 floordiv 32` gives runs of tiles the same box. With the grid's axis cut into two
digits there, the box varies along only one, and numpy's broadcasting shares the work.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from math import gcd
from typing import NamedTuple

import numpy as np

from symtile.affine import Division, Kind, periodicity
from symtile.analysis.nodes import Access
from symtile.arguments import Shape
from symtile.dtypes import Array

MAX_DIGITS = 8
"""The most digits that vary in one batch. Each is an axis of its arrays."""


class GridDigit(NamedTuple):
    """A tile's index along `axis` is the sum of one of the `values` of each of its digits."""

    axis: int
    values: Array


def grid_digits(
    accesses: Iterable[Access], sizes: Shape, grid: Shape, rank: int
) -> list[GridDigit]:
    """The whole grid. Its first `rank` axes are cut where the accesses repeat."""
    weights = [[1] for _ in grid]
    spare = MAX_DIGITS - sum(count > 1 for count in grid)
    for axis, period in sorted(set(_periods(accesses))):
        tiles, last = period // gcd(period, sizes[axis]), weights[axis][-1]
        is_boundary = last < tiles < grid[axis] and tiles % last == grid[axis] % tiles == 0
        if is_boundary and axis < rank and spare > 0:
            weights[axis].append(tiles)
            spare -= 1
    return [
        GridDigit(axis, np.arange(0, end, weight))
        for axis, count in enumerate(grid)
        for weight, end in reversed(list(pairwise([*weights[axis], count])))
    ]


def _periods(accesses: Iterable[Access]) -> Iterator[tuple[int, int]]:
    """Each axis that a division depends on, with the number of elements after which it repeats."""
    atoms = {atom for access in accesses for e in access.map.results for atom in e.atoms()}
    for atom in atoms:
        for v in atom.inputs if isinstance(atom, Division) else ():
            if v.kind is Kind.DIM and (found := periodicity(atom, v, {})):
                yield v.index, found.period


def with_values(digits: Sequence[GridDigit], place: int, values: Array) -> list[GridDigit]:
    """The part of the grid in which one digit takes only `values`."""
    return [*digits[:place], digits[place]._replace(values=values), *digits[place + 1 :]]
