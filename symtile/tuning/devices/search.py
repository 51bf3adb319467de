"""Finds the sizes with the least estimated time on a device.

It estimates all the sizes that the model thinks worth trying, a family at a time. Where those are
too many it takes a fixed sample, and then the neighbours of the best ones until none is new.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from symtile.arguments import Shape
from symtile.kernel.body import ir
from symtile.tiling import timed
from symtile.tuning.devices.family import Figures, KernelFamily
from symtile.tuning.devices.model import DeviceModel, Estimates, VolumeRange
from symtile.tuning.devices.templates import Templates
from symtile.tuning.memory import LINE_BYTES

_Rows = np.ndarray[Any, Any]

_SAMPLE, _WIDEST_PRODUCT = 256, 4096
_WHOLE_GRID = 768  # so many sizes cost less than a sample and the rounds that follow it
_LEADERS, _ROUNDS = 6, 8
_MOST_STATEMENTS, _FEW_TEMPLATES = 1500, 4  # in all templates; allowed whatever their size
_MOST_PAIRED_AXES = 12
_SLIGHT_SHARE = 0.001  # of all bytes, as a bias or a table of offsets has


class Options(NamedTuple):
    """The warps and stages that a user has fixed, if any."""

    warps: int | None = None
    stages: int | None = None


class EstimatedFamily:
    """A family with its estimates, and the best warps and stages for each of its kernels."""

    def __init__(self, family: KernelFamily, model: DeviceModel, options: Options) -> None:
        self.family = family
        self.options = options
        self.estimates = estimates = model.estimate(family, *options)
        figures = _overflow(estimates), estimates.seconds, estimates.warps, estimates.stages
        overflow, seconds, *_ = np.broadcast_arrays(*figures, family.programs)
        self._shape = seconds.shape
        overflow, seconds = (x.reshape(-1, len(family)) for x in (overflow, seconds))
        options = np.where(overflow == overflow.min(axis=0), seconds, np.inf).argmin(axis=0)
        self._places = options * len(family) + np.arange(len(family))
        self._best = overflow.flat[self._places].tolist(), seconds.flat[self._places].tolist()
        self._indices = np.transpose(np.unravel_index(self._places, self._shape))

    def candidates(self) -> Iterator["Candidate"]:
        sizes, members = map(tuple, self.family.sizes.tolist()), range(len(self.family))
        return map(Candidate, *self._best, sizes, members, itertools.repeat(self))

    def figure(self, figures: Figures, member: int) -> float:
        """The entry of `figures` for one kernel, at its best warps and stages."""
        shape = getattr(figures, "shape", ())
        if not shape:
            return float(figures)
        index = self._indices[member, -len(shape) :] % shape  # an axis of length 1 is broadcast
        return float(figures[tuple(index.tolist())])

    @cached_property
    def outlines(self) -> Figures:
        """For each kernel, the volume of each load and store, and its runs up to a cache line.

        Kernels that agree in those differ only in which axes make up their tiles.
        """
        family, columns = self.family, [np.zeros(len(self.family))]
        moved = {x: family.distinct_bytes(x) for x in family.template.accesses}
        for access in (x for x in moved if moved[x] >= _SLIGHT_SHARE * sum(moved.values())):
            run = np.minimum(family.runs(access).run_bytes, LINE_BYTES)
            columns += [family.volume(access.lanes), run * family.volume(())]
        return np.column_stack(columns)


class Candidate(NamedTuple):
    """Sizes for every tuned axis, which are number `member` of `among`.

    `overflow` is 0 if they fit, and otherwise grows with the distance from fitting.
    """

    overflow: float
    seconds: float
    sizes: Shape
    member: int
    among: EstimatedFamily


def _in_order(*candidates: Iterable[Candidate]) -> list[Candidate]:
    return sorted(itertools.chain(*candidates), key=attrgetter("overflow", "seconds", "sizes"))


def _overflow(estimates: Estimates) -> Figures:
    """The shares by which memories overflow, added up, and 1 for each rule that is broken."""
    excess = sum(np.maximum(use.amount / use.capacity - 1, 0) for use in estimates.memory)
    return sum((np.logical_not(rule.holds) for rule in estimates.rules), excess)


class DeviceSearch:
    """Estimates the kernels of one program on one device."""

    def __init__(self, model: DeviceModel, templates: Templates) -> None:
        self.model = model
        self.templates = templates

    def _families(self, sizes: _Rows) -> Iterator[KernelFamily]:
        """`sizes` in families. If those are too many, the ones that cut the fewest loops."""
        members = self.templates.members(sizes)
        most = max(_MOST_STATEMENTS // max(len(self.templates.first.statements), 1), _FEW_TEMPLATES)
        extents = self.templates.extents
        for key in timed(sorted(members, key=lambda key: np.sum(extents != key))[:most]):
            yield KernelFamily(self.templates.at(key), sizes[members[key]])

    def candidates(self, sizes: _Rows, options: Options) -> Iterator[Candidate]:
        for family in self._families(sizes):
            yield from EstimatedFamily(family, self.model, options).candidates()

    def ranked(
        self,
        choices: Sequence[Sequence[int]],
        options: Options,
        is_allowed: Callable[[Shape], bool] | None = None,
    ) -> list[Candidate]:
        """Combinations of `choices`, those that fit first, and then by their time."""
        ranges, ties = self.model.volume_ranges(self.templates), self._ties(choices)

        def explored(limits: Sequence[VolumeRange]) -> list[Candidate]:
            return self._explore(_SizeGrid(choices, limits, ties), options, is_allowed)

        found = explored(ranges)
        if not found or found[0].overflow:
            found = _in_order(found, explored([x._replace(least=1) for x in ranges]))
        return found or explored([])

    def _explore(
        self, grid: "_SizeGrid", options: Options, is_allowed: Callable[[Shape], bool] | None
    ) -> list[Candidate]:
        rows, is_complete = grid.sample(_WIDEST_PRODUCT if is_allowed else _SAMPLE)
        seen: set[Shape] = set()
        found: list[Candidate] = []
        for _ in range(_ROUNDS):
            new = [x for x in dict.fromkeys(map(tuple, rows.tolist())) if x not in seen]
            seen.update(new)
            if not (new := list(filter(is_allowed, new) if is_allowed else new)):
                break
            leaders = found[:_LEADERS]
            sizes = np.array(new, np.int64).reshape(len(new), -1 if new[0] else 0)
            found = _in_order(found, self.candidates(sizes, options))
            if is_complete or found[:_LEADERS] == leaders:
                break
            rows = grid.neighbours([x.sizes for x in found[:_LEADERS]])
        return found

    def _ties(self, choices: Sequence[Sequence[int]]) -> list[tuple[int, int]]:
        """Pairs of axes that take one size: the passes over a row, which have no dot."""
        first, axes = self.templates.first, self.templates.axes
        dots = [x for x in first.statements if isinstance(x, ir.DotLanes)]
        contracted = {n for dot in dots for n in first.tuned_axes(dot.reduced)}
        rows = [numbers[0] for numbers in self.templates.loops.values() if len(numbers) == 1]
        passes: dict[object, list[int]] = {}
        for number in (*self.templates.symbolic.rows[-1:], *rows):
            if number not in contracted:
                passes.setdefault((axes[number].extent, *choices[number]), []).append(number)
        return [(group[0], other) for group in passes.values() for other in group[1:]]


class _SizeGrid:
    """The combinations of `choices` that lie in `ranges`, and that are equal on each of `ties`."""

    def __init__(
        self,
        choices: Sequence[Sequence[int]],
        ranges: Sequence[VolumeRange],
        ties: Sequence[tuple[int, int]],
    ) -> None:
        self._choices = [np.array(x, np.int64) for x in choices]
        self._leader = {other: first for first, other in ties}
        self._ranges = [
            (sorted(axes), min(least, math.prod(choices[n][-1] for n in axes)), most)
            for axes, least, most in ranges
            if axes
        ]

    def _within(self, rows: _Rows) -> _Rows:
        """The rows that some sizes for the remaining axes can bring into every range."""
        known, keeps = rows.shape[1], np.ones(len(rows), bool)
        for axes, least, most in self._ranges:
            volume = rows[:, [n for n in axes if n < known]].prod(axis=1, dtype=float)
            rest = [self._choices[n] for n in axes if n >= known]
            keeps &= volume * math.prod(float(x[0]) for x in rest) <= most
            keeps &= volume * math.prod(float(x[-1]) for x in rest) >= least
        return rows[keeps]

    def sample(self, count: int) -> tuple[_Rows, bool]:
        """All combinations if they are few, or else `count` of them; and whether they are all."""
        rows, is_complete = np.ones((1, 0), np.int64), True
        for number, choices in enumerate(self._choices):
            if number in self._leader:
                rows = np.column_stack([rows, rows[:, self._leader[number]]])
            else:
                rows = np.column_stack([rows.repeat(len(choices), 0), np.tile(choices, len(rows))])
            rows = self._within(rows)
            most = count if number == len(self._choices) - 1 else _WIDEST_PRODUCT
            if len(rows) > max(most, _WHOLE_GRID):
                rows = rows[np.random.default_rng(0).choice(len(rows), most, replace=False)]
                is_complete = False
        return rows, is_complete

    def neighbours(self, points: Sequence[Shape]) -> _Rows:
        """Those with the next size up on one axis, or down on one, or both."""
        rank = len(self._choices)
        free = [n for n in range(rank) if n not in self._leader and len(self._choices[n]) > 1]
        steps = np.eye(rank, dtype=np.int64)[free]
        moves = [*steps, *-steps]
        if len(free) <= _MOST_PAIRED_AXES:
            moves += [up - down for up, down in itertools.permutations(steps, 2)]
        places = np.array([list(map(np.searchsorted, self._choices, x)) for x in points])
        moved = (places[:, None] + np.array(moves)).reshape(-1, rank)
        columns = [
            choices[np.clip(moved[:, self._leader.get(n, n)], 0, len(choices) - 1)]
            for n, choices in enumerate(self._choices)
        ]
        return self._within(np.column_stack(columns))
