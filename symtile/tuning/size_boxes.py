"""Cuts the sizes of one group of axes into boxes, and bounds each product's factors in each."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from symtile.affine import Effort, Interval
from symtile.dtypes import Array
from symtile.tiling import Box, Branch, Condition, branch_and_bound, check_time, timed
from symtile.tuning.terms import Factor

_SPLITS_PER_BOX = 4  # halves that are ruled out use up splits without adding boxes
_STEPS_PER_FACTOR = 4


@dataclass(eq=False, slots=True)
class SizeBox:
    """A box of a group's sizes, with the conditions that it leaves open."""

    branch: Branch
    spread: float  # 0 for a single point
    largest_first: tuple[int, ...]
    parts: Subdivision | None = None

    @classmethod
    def of(cls, branch: Branch) -> SizeBox:
        return cls(branch, *_measures(branch.box))


class Subdivision(NamedTuple):
    """Boxes that hold all valid sizes of another, largest first, with their lower bounds."""

    boxes: list[SizeBox]
    rows: Array


class AxisGroup:
    """Axes that are searched together. Each column is a product of factors of their sizes."""

    def __init__(
        self, box: Box, conditions: Sequence[Condition], columns: Sequence[Sequence[Factor]]
    ) -> None:
        self.whole = SizeBox.of(Branch(box, conditions))
        self._factors = list(dict.fromkeys(factor for column in columns for factor in column))
        number = {factor: n for n, factor in enumerate(self._factors)}
        self._columns = [[number[factor] for factor in column] for column in columns]

    def cut(self, whole: SizeBox, count: int, effort: Effort) -> Subdivision:
        """`whole` as about `count` smaller ones, or as its points if those are fewer."""
        if whole.parts is None:
            boxes = _bisect(whole.branch, count, effort)
            effort.charge(_STEPS_PER_FACTOR * len(boxes) * len(self._factors))
            values = np.empty((len(boxes), len(self._factors)))
            for row, part in zip(values, timed(boxes), strict=True):
                scratch = dict(part.branch.box)
                row[:] = [factor.least(scratch) for factor in self._factors]
            columns = [values[:, column].prod(axis=1) for column in self._columns]
            whole.parts = Subdivision(boxes, np.stack(columns, axis=1))
        return whole.parts


def _bisect(root: Branch, count: int, effort: Effort) -> list[SizeBox]:
    """Halves the box with the widest spread, until there are `count` boxes."""
    boxes, splits = 1, 0

    def split(branch: Branch) -> list[Branch] | None:
        nonlocal boxes, splits
        if boxes >= count or splits >= _SPLITS_PER_BOX * count:
            return None
        v, (lower, upper) = max(branch.box.items(), key=lambda side: _spread(side[1]))
        if lower == upper:
            return None
        check_time()
        halves = branch.halves(v, math.isqrt(lower * upper))
        kept = [half for half in halves if half.prune(effort)]
        boxes, splits = boxes + len(kept) - 1, splits + 1
        return kept

    def widest_first(box: Box) -> tuple[float, tuple[int, ...]]:
        spread, largest_first = _measures(box)
        return -spread, largest_first

    leaves = map(SizeBox.of, branch_and_bound(root, split, effort, widest_first))
    return sorted(leaves, key=lambda leaf: leaf.largest_first)


def _spread(side: Interval) -> float:
    """How much larger the upper end is than the lower, as a share of the lower."""
    return (side.upper - side.lower) / side.lower


def _measures(box: Box) -> tuple[float, tuple[int, ...]]:
    """The widest spread of a side, and a key that sorts larger sizes first."""
    return max(map(_spread, box.values())), tuple([-upper for _, upper in box.values()])
