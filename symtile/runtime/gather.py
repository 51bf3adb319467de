"""Runs a gather: by evaluating its map on arrays of indices, on its kernel, or as a retiling."""

import functools
import math
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from symtile.dtypes import Array
from symtile.errors import ArgumentError
from symtile.integers import ceil_div
from symtile.jit import (
    CompiledKernel,
    Machine,
    NativeJob,
    address,
    bounds,
    compiler,
)
from symtile.runtime import fallback
from symtile.runtime.fallback import ArraySide
from symtile.runtime.gather_kernel import (
    GatherKernel,
    GatherParameters,
    kernel_of,
    with_long_last_axis,
)
from symtile.runtime.retile import Retiling, find_retiling
from symtile.runtime.steps import Gather
from symtile.runtime.task import Engine, Starts, Task

_INT64_LIMIT = 1 << 61
"""Index arithmetic that may pass this is done on Python's integers."""


class GatherTask(Task):
    """A gather. No read leaves the source: unless their bounds show that, positions are checked."""

    def __init__(self, step: Gather, machine: Machine, threads: int, engine: Engine) -> None:
        # An element costs more than in a copy, and packed ones share their bytes.
        threads = threads if step.bits >= 8 else 1
        super().__init__(step.loops, max(step.bits, 64), machine, threads, engine)
        self._kernels: dict[bool, CompiledKernel] = {}
        """The kernels that have run, by whether they check their reads."""
        self._retiled: NativeJob | None = None
        self.step, self.unit = step, 8 if step.bits >= 8 else 1
        self._unmerged = kernel_of(step, self.unit)
        self.gather = with_long_last_axis(self._unmerged)
        self.largest = self.gather.largest
        self.fits_int64 = self.largest < _INT64_LIMIT

    def spec(self) -> GatherKernel:
        return replace(self.gather, vector=self.machine.cpu.vector, checks_reads=False)

    @functools.cached_property
    def _retiling(self) -> Retiling | None:
        is_small = self.elements * self.step.bits < 8 * self.machine.waking_bytes
        return (
            None if is_small or not self.fits_int64 else find_retiling(self._unmerged, self.machine)
        )

    def __str__(self) -> str:
        return str(self._retiling or self.spec())

    def run(self, source: Array, target: Array, runtime: Sequence[int], starts: Starts) -> None:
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
        read, written = ArraySide(source, starts[0]), ArraySide(target, starts[1])
        can_compile = self.fits_int64 and not target.dtype.hasobject
        if can_compile and self.wants_kernel(lambda: self._estimate(read, written, values)):
            self._run_natively(read, written, values)
            return
        start = time.perf_counter()
        for box in fallback.boxes([axis.extent for axis in self.gather.axes]):
            self._run_box(box, read, written, values)
        self.numpy_seconds_left -= time.perf_counter() - start

    def _limits(self, source: ArraySide) -> tuple[int, int]:
        """The least and greatest positions at which an element lies within the source."""
        low, high = (8 * (bound - source.start) for bound in bounds(source.array))
        return low // self.unit, (high - self.step.bits) // self.unit

    def _run_natively(self, source: ArraySide, target: ArraySide, runtime: list[int]) -> None:
        fill = fallback.constant(self.step.fill, self.step.bits, target.array)
        least, greatest = self._limits(source)
        retiling = self._retiling
        if retiling and least <= retiling.least and retiling.greatest <= greatest:
            self._retiled = self._retiled or retiling.compile(fill, self.threads)
            self._retiled.run(source.address(), target.address())
            return
        lower, upper = self.gather.position.bounds
        checks_reads = lower < least or upper > greatest
        if checks_reads not in self._kernels:
            spec = replace(self.spec(), checks_reads=checks_reads)
            self._kernels[checks_reads] = compiler.kernel_for(spec, self.machine.cpu)
        kernel = self._kernels[checks_reads]
        # Clamp the limits so that they fit the kernel's integers. No position is beyond this.
        limit = self.largest + 1
        least, greatest = (min(max(bound, -limit), limit) for bound in (least, greatest))
        if greatest < least:
            least, greatest = 1, 0
        claim = ceil_div(self.gather.blocks, 16 * self.threads)
        words = GatherParameters.pack(
            *runtime, claim=claim, fill=address(fill), least=least, greatest=greatest
        )
        job = NativeJob(kernel, words, self.threads, 0, self.is_brief)
        if job.run(source.address(), target.address()):
            raise self._outside_source()

    def _estimate(self, source: ArraySide, target: ArraySide, runtime: list[int]) -> float:
        box = next(fallback.boxes([axis.extent for axis in self.gather.axes]))
        start = time.perf_counter()
        self._run_box(box, source, target, runtime)
        return (time.perf_counter() - start) * self.elements / math.prod(map(len, box))

    def _run_box(
        self, box: Sequence[range], source: ArraySide, target: ArraySide, runtime: list[int]
    ) -> None:
        gather, shape = self.gather, [len(cut) for cut in box]
        indices = np.ix_(*(np.arange(cut.start, cut.stop) for cut in box))
        values: dict[Any, Any] = dict(zip(gather.runtime, runtime, strict=True))
        for axis, index in zip(gather.axes, indices, strict=True):
            values[axis.variable] = index if self.fits_int64 else index.astype(object)
        inside = np.ones(shape, bool)
        for expr, (lower, upper) in gather.conditions:
            value = expr.evaluate(values)
            inside &= (value >= lower) & (value <= upper)
        positions = np.broadcast_to(gather.position.evaluate(values), shape)[inside]
        least, greatest = self._limits(source)
        if positions.size and (positions.min() < least or positions.max() > greatest):
            raise self._outside_source()
        fill = fallback.constant(self.step.fill, self.step.bits, target.array)
        elements = np.empty(shape, fill.dtype)
        elements[...] = fill
        if positions.size:
            elements[inside] = self._read(source, positions.astype(np.int64), fill.dtype)
        strides = [axis.target_stride * self.unit for axis in gather.axes]
        corner = sum(cut.start * stride for cut, stride in zip(box, strides, strict=True))
        fallback.scatter(
            elements, self.step.bits, target, self.step.target_offset + corner, strides
        )

    def _read(self, source: ArraySide, positions: Array, dtype: np.dtype[Any]) -> Array:
        scale = 8 // self.unit
        first, last = int(positions.min()) // scale, int(positions.max())
        if self.unit == 1:
            last = (last + self.step.bits - 1) // 8
        # An element at every byte, of which only those that were asked for are touched.
        everywhere = source.elements(8 * first, [last - first + 1], [8], dtype)
        if self.unit == 1:
            return fallback.read_fields(everywhere, positions - 8 * first, self.step.bits)
        return np.asarray(everywhere[positions - first])

    def _outside_source(self) -> ArgumentError:
        return ArgumentError(
            f"the map {self.step.index} reads outside the source array",
            fix="bound its domain, or pass a larger array",
        )
