"""Cuts the sizes of one group of axes into cells, and bounds each product's share in each."""

from __future__ import annotations

import heapq
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from symtile.affine import Interval, Var
from symtile.dtypes import Array
from symtile.tiling import Box, Condition, timed, undecided
from symtile.tuning.terms import Factor

_STEPS_PER_CELL = 4


@dataclass(eq=False, slots=True)
class Cell:
    """A box of a group's sizes, and the conditions that it leaves open."""

    box: Box
    conditions: Sequence[Condition]
    spread: float  # the largest ratio between the ends of an interval
    largest_first: tuple[int, ...]
    parts: Cut | None = None

    @classmethod
    def of(cls, box: Box, conditions: Sequence[Condition]) -> Cell:
        spread = max((upper - lower) / lower for lower, upper in box.values())
        return cls(box, conditions, spread, tuple(-upper for _, upper in box.values()))


class Cut(NamedTuple):
    """Cells that hold all valid sizes of another, largest first, with their lower bounds."""

    cells: list[Cell]
    rows: Array


class AxisGroup:
    """Axes that are searched together. Each column is a product of factors of their sizes."""

    def __init__(
        self, box: Box, conditions: Sequence[Condition], columns: Sequence[Sequence[Factor]]
    ) -> None:
        self.whole = Cell.of(box, conditions)
        self._factors = list(dict.fromkeys(factor for column in columns for factor in column))
        number = {factor: n for n, factor in enumerate(self._factors)}
        self._columns = [[number[factor] for factor in column] for column in columns]

    def cut(self, cell: Cell, count: int) -> Cut:
        """`cell` as about `count` smaller ones, or as its points if those are fewer."""
        if cell.parts is None:
            cells = _bisect(cell, count)
            values = np.empty((len(cells), len(self._factors)))
            for row, part in zip(values, timed(cells), strict=True):
                scratch = dict(part.box)
                row[:] = [factor.least(scratch) for factor in self._factors]
            columns = [values[:, column].prod(axis=1) for column in self._columns]
            cell.parts = Cut(cells, np.stack(columns, axis=1))
        return cell.parts


def _bisect(whole: Cell, count: int) -> list[Cell]:
    heap: list[tuple[float, tuple[int, ...], Cell]] = []

    def offer(box: Box, conditions: Sequence[Condition]) -> None:
        remaining = undecided(conditions, box) if conditions else ()
        if remaining is not None:
            cell = Cell.of(box, remaining)
            heapq.heappush(heap, (-cell.spread, cell.largest_first, cell))

    offer(whole.box, whole.conditions)
    for _ in timed(range(_STEPS_PER_CELL * count)):
        if not heap or len(heap) >= count or not heap[0][-1].spread:
            break
        cell = heapq.heappop(heap)[-1]
        v = _widest(cell.box)
        lower, upper = cell.box[v]
        middle = math.isqrt(lower * upper)
        offer(cell.box | {v: Interval(lower, middle)}, cell.conditions)
        offer(cell.box | {v: Interval(middle + 1, upper)}, cell.conditions)
    return sorted((cell for _, _, cell in heap), key=lambda cell: cell.largest_first)


def _widest(box: Box) -> Var:
    v: Var = max(box, key=lambda v: (box[v].upper - box[v].lower) / box[v].lower)
    return v
