"""Runs a gather: by evaluating its map on arrays of indices, or on its compiled kernel."""

import math
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from symtile.affine import Bound, IndexingMap, Interval, as_expr, dims_of, weighted_sum
from symtile.dtypes import Array
from symtile.errors import ArgumentError
from symtile.jit import NativeJob, address, bounds, compiler
from symtile.runtime import fallback
from symtile.runtime.codegen.gather import Axis, GatherKernel
from symtile.runtime.fallback import Side
from symtile.runtime.steps import Gather
from symtile.runtime.tasks import Engine, Task

_MACHINE_LIMIT = 1 << 61
"""Index arithmetic that may pass this is done on Python's integers."""


class GatherTask(Task):
    """A gather. No read leaves the source: each position is checked as it is computed."""

    def __init__(self, step: Gather, threads: int, engine: Engine) -> None:
        # An element costs more than in a copy, and packed ones share their bytes.
        super().__init__(step.loops, max(step.bits, 64), threads if step.bits >= 8 else 1, engine)
        self.kernel: compiler.CompiledKernel | None = None
        self.step, self.unit = step, 8 if step.bits >= 8 else 1
        self.gather = _describe(step, self.unit)
        self.fits_machine = self.gather.largest < _MACHINE_LIMIT

    def description(self) -> compiler.KernelSpec:
        return self.gather

    def kernel_threads(self) -> int:
        return self.threads

    def run(
        self,
        source: Array,
        target: Array,
        runtime: Sequence[int] = (),
        source_start: int = 0,
        target_start: int = 0,
    ) -> None:
        variables = self.gather.runtime
        if len(runtime) != len(variables):
            raise ArgumentError(
                f"the map takes {len(variables)} runtime values, not {len(runtime)}"
            )
        # All values outside a variable's bounds mean the same, so the nearest stands for them.
        values = [
            min(max(int(r), v.lower - 1), v.upper + 1)
            for r, v in zip(runtime, variables, strict=True)
        ]
        read, written = Side(source, source_start), Side(target, target_start)
        if self.fits_machine and not target.dtype.hasobject:
            if not self.kernel and self.wants_kernel(lambda: self._foresee(read, written, values)):
                self.kernel = compiler.kernel_for(self.gather)
            if self.kernel:
                self._run_kernel(self.kernel, read, written, values)
                return
        start = time.perf_counter()
        for box in fallback.boxes([axis.extent for axis in self.gather.axes]):
            self._run_box(box, read, written, values)
        self.patience -= time.perf_counter() - start

    def _limits(self, source: Side) -> tuple[int, int]:
        """The least and greatest positions at which an element lies within the source."""
        low, high = (8 * (bound - source.start) for bound in bounds(source.array))
        return low // self.unit, (high - self.step.bits) // self.unit

    def _run_kernel(
        self, kernel: compiler.CompiledKernel, source: Side, target: Side, runtime: list[int]
    ) -> None:
        fill = fallback.constant(self.step.fill, self.step.bits, target.array)
        least, greatest = self._limits(source)
        # No position is further from 0 than this, and index arithmetic holds no more.
        limit = self.gather.largest + 1
        least, greatest = (min(max(bound, -limit), limit) for bound in (least, greatest))
        if greatest < least:
            least, greatest = 1, 0
        claim = -(-self.gather.blocks // (16 * self.threads))
        words = np.array([claim, address(fill), least, greatest, *runtime], np.int64)
        if NativeJob(kernel, words, self.threads, 0, self.is_brief).run(
            source.address(), target.address()
        ):
            raise self._strayed()

    def _foresee(self, source: Side, target: Side, runtime: list[int]) -> float:
        box = next(fallback.boxes([axis.extent for axis in self.gather.axes]))
        start = time.perf_counter()
        self._run_box(box, source, target, runtime)
        return (time.perf_counter() - start) * self.elements / math.prod(map(len, box))

    def _run_box(
        self, box: Sequence[range], source: Side, target: Side, runtime: list[int]
    ) -> None:
        gather, shape = self.gather, [len(cut) for cut in box]
        indices = np.ix_(*(np.arange(cut.start, cut.stop) for cut in box))
        values: dict[Any, Any] = dict(zip(gather.runtime, runtime, strict=True))
        for axis, index in zip(gather.axes, indices, strict=True):
            values[axis.variable] = (
                index.astype(np.int64 if self.fits_machine else object) + axis.start
            )
        inside = np.ones(shape, bool)
        for expr, (lower, upper) in gather.conditions:
            value = expr.evaluate(values)
            inside &= (value >= lower) & (value <= upper)
        positions = np.broadcast_to(gather.position.evaluate(values), shape)[inside]
        least, greatest = self._limits(source)
        if positions.size and (positions.min() < least or positions.max() > greatest):
            raise self._strayed()
        fill = fallback.constant(self.step.fill, self.step.bits, target.array)
        elements = np.empty(shape, fill.dtype)
        elements[...] = fill
        if positions.size:
            elements[inside] = self._read(source, positions.astype(np.int64), fill.dtype)
        strides = [axis.target_stride * self.unit for axis in gather.axes]
        offset = self.step.target_offset + sum(
            c.start * s for c, s in zip(box, strides, strict=True)
        )
        fallback.scatter(elements, self.step.bits, target, offset, strides)

    def _read(self, source: Side, positions: Array, dtype: np.dtype[Any]) -> Array:
        starts = positions if self.unit == 8 else positions >> 3
        first = int(starts.min())
        # An element at every byte, of which only those that were asked for are touched.
        everywhere = source.elements(8 * first, [int(starts.max()) - first + 1], [8], dtype)
        found = everywhere[starts - first]
        return found if self.unit == 8 else found >> (positions & 7).astype(np.uint8)

    def _strayed(self) -> ArgumentError:
        return ArgumentError(
            f"the map {self.step.index} reads outside the source array",
            fix="bound its domain, or pass a larger array",
        )


def _describe(step: Gather, unit: int) -> GatherKernel:
    index, never = step.index, Bound(as_expr(1), Interval(0, 0))
    spare = dims_of([loop.extent for loop in step.loops] or [1])
    if index.is_known_empty:
        index = IndexingMap(spare, (), runtime=index.runtime, constraints=[never])
    variables = index.dims + index.ranges
    starts = step.starts or (0,) * len(variables)
    axes = [
        Axis(variable, start, loop.extent, loop.target_stride // unit)
        for variable, start, loop in zip(variables, starts, step.loops, strict=False)
    ]
    axes.sort(key=lambda axis: -abs(axis.target_stride))
    masked = [
        axis.variable
        for axis in axes
        if axis.start < axis.variable.lower or axis.start + axis.extent > axis.variable.upper + 1
    ]
    conditions = [Bound(v, v.bounds) for v in (*masked, *index.runtime)] + list(index.constraints)
    moves = zip(index.results, [stride // unit for stride in step.source_strides], strict=False)
    return GatherKernel(
        axes=tuple(axes) or (Axis(spare[0], 0, 1, 0),),
        bits=step.bits,
        position=weighted_sum(moves, step.source_offset // unit),
        conditions=tuple(conditions),
        runtime=index.runtime,
        target_offset=step.target_offset // unit,
    )
