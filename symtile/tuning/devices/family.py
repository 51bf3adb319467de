"""`KernelFamily`: one template at many sizes. Each figure is an array with an entry for each."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from symtile.affine import Expr, Var
from symtile.kernel.body import ir
from symtile.kernel.body.axes import KernelAxis
from symtile.tuning.devices.strides import AxisStride
from symtile.tuning.devices.templates import Template, for_each_size
from symtile.tuning.memory import LINE_BYTES

Figures: TypeAlias = Any
"""A number, or an array whose last axis runs over the kernels of a family."""

VECTOR_BYTES = 16
SECTOR_BYTES = 32
_SAMPLES = 61


class FamilyScope(NamedTuple):
    """The statements of a program, or of one step of `loop`. Those of inner loops are left out.

    The loop takes `steps` steps on average, and one program runs these statements `repeats` times.
    """

    loop: ir.ForLoop | None
    statements: list[ir.Op | ir.Store]
    steps: Figures
    repeats: Figures


class TileRuns(NamedTuple):
    """One tile of a load or a store touches `runs` separate stretches of `run_bytes` each.

    Each starts at a multiple of `alignment_bytes`. A thread can move `vector_bytes` at once.
    """

    runs: Figures
    run_bytes: Figures
    alignment_bytes: Figures
    vector_bytes: Figures


class KernelFamily:
    """The kernels of `template` at each row of `sizes`."""

    def __init__(self, template: Template, sizes: np.ndarray[Any, Any]) -> None:
        self.template = template
        self.body = body = template.body
        self.sizes = sizes
        self._sizes = {
            axis: sizes[:, template.numbers[axis]]
            if axis in template.numbers
            else np.full(len(sizes), axis.size)
            for axis in body.axes
        }
        self._held = {
            lane: self._padded(self.lane_size(lane)) for axis in body.axes for lane in axis.lanes
        }
        self._volumes: dict[frozenset[Var], Figures] = {frozenset(): np.ones(len(sizes))}
        self._runs: dict[ir.Load | ir.Store, TileRuns] = {}

    def __len__(self) -> int:
        return len(self.sizes)

    def size(self, axis: KernelAxis) -> Figures:
        return self._sizes[axis]

    def tiles(self, axis: KernelAxis) -> Figures:
        return np.ceil(axis.extent / self._sizes[axis])

    def lane_size(self, lane: Var) -> Figures:
        """Before any padding. Where it is 1, the kernel itself has no such lane."""
        axis = self.template.axis_of[lane]
        if lane is axis.lanes[0]:
            return self._sizes[axis] // (axis.size // lane.extent)
        return np.full(len(self), lane.extent)

    def _padded(self, sizes: Figures) -> Figures:
        return for_each_size(self.body.dialect.padded, sizes).astype(float)

    def volume(self, lanes: Iterable[Var]) -> Figures:
        """The elements of a tile with these lanes, each padded as the dialect pads it."""
        key = frozenset(lanes)
        if key not in self._volumes:
            self._volumes[key] = math.prod(self._held[lane] for lane in key)
        return self._volumes[key]

    def inside(self, axes: Iterable[KernelAxis]) -> Figures:
        """The share of the points of all tiles that do not overhang any of `axes`."""
        return math.prod(x.extent / (self.tiles(x) * self._sizes[x]) for x in axes)

    @cached_property
    def programs(self) -> Figures:
        return math.prod(map(self.tiles, self.body.grid), start=self.volume(()))

    @cached_property
    def flops(self) -> Figures:
        """Two for each product of a dot, and one for each element of any other arithmetic."""
        total = 0
        for scope in self.scopes:
            counts = Counter[ir.Lanes]()
            for op in scope.statements:
                if isinstance(op, ir.DotLanes | ir.ReduceLanes):
                    counts[op.lanes + op.reduced] += 2 if isinstance(op, ir.DotLanes) else 1
                elif isinstance(op, ir.Compute) and op.function not in ("convert", "bitcast"):
                    counts[op.lanes] += 1
            total = total + scope.repeats * sum(
                n * self.volume(lanes) for lanes, n in counts.items()
            )
        return total * self.programs

    @cached_property
    def scopes(self) -> list[FamilyScope]:
        """The program's own scope, and then that of each loop, before those within it."""
        once = self.volume(())
        return list(self._scopes(None, self.body.statements, once, once))

    def _scopes(
        self,
        loop: ir.ForLoop | None,
        statements: Sequence[ir.Statement],
        steps: Figures,
        repeats: Figures,
    ) -> Iterator[FamilyScope]:
        yield FamilyScope(
            loop, [x for x in statements if not isinstance(x, ir.ForLoop)], steps, repeats
        )
        for inner in statements:
            if isinstance(inner, ir.ForLoop):
                count = math.prod(self._mean_steps(inner, step) for step in inner.steps)
                yield from self._scopes(inner, inner.body, count, repeats * count)

    def _mean_steps(self, loop: ir.ForLoop, step: Var) -> Figures:
        """Under a mask, the template's small tiles give the length that matters.

        Each end of the range that moves then lies half a tile further out, on average.
        """
        axis = self.template.axis_of[step]
        if step not in loop.ranges:
            return self.tiles(axis)
        start, stop = loop.ranges[step]
        length = _mean(stop - start) * axis.size
        for end in (start, stop):
            if movers := [self.template.axis_of[v] for v in end.variables]:
                widest = np.max([self._sizes[x] for x in (axis, *movers)], axis=0)
                length = length + (widest - max(x.size for x in (axis, *movers))) / 2
        return np.clip(length / self._sizes[axis], 1, self.tiles(axis))

    def runs(self, access: ir.Load | ir.Store) -> TileRuns:
        if access not in self._runs:
            self._runs[access] = self._tile_runs(access)
        return self._runs[access]

    def _tile_runs(self, access: ir.Load | ir.Store) -> TileRuns:
        strides, alignment, _ = self.template.patterns[access]
        width = element_bytes(access)
        counts = [np.minimum(np.ceil(self._sizes[x.axis] / x.unit), x.count) for x in strides]
        runs, length = merged_runs(strides, counts, width)
        contiguous = np.ones(len(self), np.int64)
        if strides and strides[0].elements == strides[0].unit == 1:
            # Masks cut a vector at the axis's end and at the end of a tile that is padded.
            axis = strides[0].axis
            contiguous = np.gcd(
                self._sizes[axis], math.gcd(strides[0].count, axis.extent, alignment)
            )
            alignment = np.gcd(self._sizes[axis] * (self.tiles(axis) > 1), alignment)
        vector = np.gcd(contiguous, max(int(VECTOR_BYTES / width), 1)) * width
        aligned = np.gcd(alignment, max(int(LINE_BYTES / width), 1)) * width
        return TileRuns(runs * self.volume(()), length * width, aligned, vector)

    def distinct_bytes(self, access: ir.Load | ir.Store) -> float:
        """What all tiles together touch, with each byte counted once."""
        strides, _, share = self.template.patterns[access]
        width = element_bytes(access)
        runs, length = merged_runs(strides, [x.count for x in strides], width)
        return float(min(runs * length * share, access.array.type.size)) * width

    def mean_share(self, access: ir.Load | ir.Store) -> Figures:
        """The share of a tile that passes the access's mask, on average over all tiles."""
        strides, _, share = self.template.patterns[access]
        return share * self.inside({x.axis for x in strides})


def element_bytes(access: ir.Load | ir.Store) -> float:
    array = access.array.type
    return 1.0 if array.kind == "pred" else array.stored_bits / 8


def merged_runs(
    strides: Sequence[AxisStride], counts: Sequence[Figures], width: float
) -> tuple[Figures, Figures]:
    """The number of contiguous runs, and their length in elements, for `counts` of each stride.

    A stride lengthens the run if it starts within it or just after it. A gap within one sector of
    memory is read with the rest, so it does not end the run.
    """
    runs: Figures = 1.0
    length: Figures = 1.0
    for stride, count in zip(strides, counts, strict=True):
        if stride.elements == math.inf:
            runs = runs * count
            continue
        joins = (stride.elements - length) * width < SECTOR_BYTES
        length = length + joins * (count - 1) * stride.elements
        runs = runs * np.where(joins, 1, count)
    return runs, length


def _mean(e: Expr) -> float:
    """The mean of the positive part of `e`, on a fixed sample of the values of its variables."""
    random = np.random.default_rng(0)
    middles = (np.arange(_SAMPLES) + 0.5) / _SAMPLES
    values: dict[Any, Any] = {
        v: v.lower + (random.permutation(middles) * v.extent).astype(np.int64)
        for v in sorted(e.variables, key=lambda v: v.index)
    }
    return float(np.mean(np.maximum(e.evaluate(values), 0)))
