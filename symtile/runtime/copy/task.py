"""Runs a copy or a fill, on numpy or on its kernel."""

import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from symtile.dtypes import Array
from symtile.integers import ceil_div
from symtile.jit import KernelSpec, Machine, NativeJob, address, compiler, parallel
from symtile.runtime import fallback
from symtile.runtime.copy.launch import CopyLaunch, plan_launch
from symtile.runtime.copy.select import choose_padded_view, choose_view
from symtile.runtime.fallback import ArraySide
from symtile.runtime.steps import (
    Copy,
    Fill,
    extent_of,
    fill_as_copy,
    normalize,
    padding_of,
    source_bits,
    target_bits,
    widen_elements,
)
from symtile.runtime.task import SAMPLE_ELEMENTS, Engine, Starts, Task


class CopyTask(Task):
    """A copy, or a fill as a copy from a constant.

    `padding` is a fill that completes each of a copy's runs. One kernel does both if it can.
    """

    def __init__(
        self,
        step: Copy | Fill,
        machine: Machine,
        threads: int,
        engine: Engine,
        padding: Fill | None = None,
    ) -> None:
        self._constant: Array | None = None
        if isinstance(step, Fill):
            step, value = fill_as_copy(step)
            self._constant = np.frombuffer(value, np.uint8)
        bits = max(source_bits(step), target_bits(step))
        super().__init__(step.loops, bits, machine, threads, engine)
        self._given, self._padding, self.step = step, padding, widen_elements(step)
        self._fill = CopyTask(padding, machine, threads, engine) if padding else None
        is_plain = self.step.bits >= 8 and not step.conversion
        self._views = (
            fallback.StridedViews(self.step) if is_plain and not self.needs_estimate else None
        )
        self._launch: CopyLaunch | None = None

    def plan(self) -> CopyLaunch:
        if not self._launch:
            self._launch = self._plan_with_padding() or plan_launch(
                self.step, choose_view(self.step, self.machine), self.threads
            )
        return self._launch

    def _plan_with_padding(self) -> CopyLaunch | None:
        padding = self._padding and padding_of(self._given, self._padding)
        view = padding and choose_padded_view(self._given, padding, self.machine)
        return plan_launch(self._given, view, self.threads) if view else None

    def spec(self) -> KernelSpec:
        return self.plan().kernel

    def kernel_threads(self) -> int:
        return self.plan().threads

    def run(self, source: Array, target: Array, runtime: Sequence[int], starts: Starts) -> None:
        source_start, target_start = starts
        if jobs := self.jobs:
            for job in jobs:
                job.run(address(source) + source_start, address(target) + target_start)
            return
        if self._constant is not None:
            source, source_start = self._constant, 0
        if self._views and self.numpy_seconds_left > 0:
            began = time.perf_counter()
            self._views.run(source, target, source_start, target_start)
            self.numpy_seconds_left -= time.perf_counter() - began
        else:
            self._decide_and_run(ArraySide(source, source_start), ArraySide(target, target_start))
        if self._fill:
            self._fill.run(source, target, runtime, starts)

    def _decide_and_run(self, source: ArraySide, target: ArraySide) -> None:
        if self.wants_kernel(lambda: self._estimate(source, target)):
            for job in self._compile():
                job.run(source.address(), target.address())
        else:
            began = time.perf_counter()
            self._run_on_numpy(source, target)
            self.numpy_seconds_left -= time.perf_counter() - began

    def _compile(self) -> tuple[NativeJob, ...]:
        """Threads may race to do this, since each job keeps alive all that it uses."""
        launch = self.plan()
        job = NativeJob(
            compiler.kernel_for(launch.kernel, self.machine.cpu),
            launch.parameters,
            launch.threads,
            launch.scratch_bytes,
            self.is_brief,
            self._constant,
            launch.tables,
        )
        fills = self._fill._compile() if self._fill and not launch.pads else ()
        self.jobs = (job, *fills)
        return self.jobs

    def _numpy_threads(self) -> int:
        return 1 if self.is_brief or self.step.bits < 8 else self.threads

    def _estimate(self, source: ArraySide, target: ArraySide) -> float:
        points = extent_of(self.step.loops)
        room = max(1, SAMPLE_ELEMENTS * points // self.elements)
        sample = next(fallback.pieces(self.step, room))
        start = time.perf_counter()
        fallback.run_copy(sample, source, target)
        seconds = time.perf_counter() - start
        return seconds * points / extent_of(sample.loops) / self._numpy_threads()

    def _run_on_numpy(self, source: ArraySide, target: ArraySide) -> None:
        step, threads = self.step, self._numpy_threads()
        if threads == 1:
            fallback.run_copy(step, source, target)
            return
        parts = list(fallback.pieces(step, ceil_div(extent_of(step.loops), 4 * threads)))
        parallel(lambda i: fallback.run_copy(parts[i], source, target), len(parts), threads)


def native_job(
    step: Copy, machine: Machine, *, prefetches: bool = False, streams: bool = False
) -> NativeJob:
    """A copy that is not empty, compiled for one thread. Nothing checks what it reaches.

    The options are for a block of a source, or of a target, that is too large for the cache.
    """
    normal = normalize(step)
    assert isinstance(normal, Copy)
    if streams:
        machine = replace(machine, caches=(machine.cache_bytes(1), machine.cache_bytes(2), 0))
    task = CopyTask(normal, machine, threads=1, engine="native")
    if prefetches:
        task._launch = replace(task.plan(), kernel=replace(task.plan().kernel, prefetch=True))
    (job,) = task._compile()
    return job
