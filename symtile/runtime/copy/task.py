"""Runs a copy or a fill, on numpy or on its kernel.

The modules that choose and write kernels are imported only when one is wanted. Loading them takes
as long as numpy needs to move a hundred megabytes.
"""

import functools
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from symtile.dtypes import Array
from symtile.jit import KernelSpec, Machine, NativeJob, address, compiler, current_machine
from symtile.runtime.blocked import BlockedCopy
from symtile.runtime.fallback import StridedViews, is_strided_copy
from symtile.runtime.steps import (
    Copy,
    Fill,
    fill_as_copy,
    normalize,
    padding_of,
    source_bits,
    target_bits,
    widen_elements,
)
from symtile.runtime.task import Engine, Starts, Task

if TYPE_CHECKING:
    from symtile.runtime.copy.launch import CopyLaunch

_SAMPLED_FROM_BYTES = 1 << 21
"""A smaller copy of whole bytes would take about as long to sample as to run."""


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
        self._is_strided = is_strided_copy(self.step)
        self._blocks = BlockedCopy(self.step, 1 if self.is_brief else self.threads)
        is_small = self._is_strided and not self.is_large
        self._run_on_numpy = StridedViews(self.step).run if is_small else self._blocks.run
        if self._is_strided and self.nbytes < _SAMPLED_FROM_BYTES:
            self.needs_estimate = False
        self._sources: set[int] = set()
        """The addresses of the sources that have come while the copy might wait."""
        self._launch: CopyLaunch | None = None

    def plan(self) -> "CopyLaunch":
        """The kernel and its parameters."""
        from symtile.runtime.copy.launch import plan_launch
        from symtile.runtime.copy.select import choose_padded_view, choose_view

        if not self._launch:
            padding = self._padding and padding_of(self._given, self._padding)
            padded = padding and choose_padded_view(self._given, padding, self.machine)
            step = self._given if padded else self.step
            view = padded or choose_view(step, self.machine)
            self._launch = plan_launch(step, view, self.threads)
        return self._launch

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
        read, read_start = (source, source_start) if self._constant is None else (self._constant, 0)
        arguments = read, target, read_start, target_start
        if self.is_large or self.numpy_seconds_left <= 0:
            estimate = functools.partial(self._blocks.estimate, *arguments)
            if self.wants_kernel(estimate, can_wait=self._can_wait(source)):
                self._compile()
                self.run(source, target, runtime, starts)
                return
        began = time.perf_counter()
        self._run_on_numpy(*arguments)
        seconds = time.perf_counter() - began
        self.numpy_seconds_left -= seconds
        self.numpy_seconds = min(self.numpy_seconds, seconds)
        if self._fill:
            self._fill.run(source, target, runtime, starts)

    def _can_wait(self, source: Array) -> bool:
        """Whether numpy is fairly quick at this copy, and `source` is new to it.

        A buffer that comes again is the sign of a loop, which is likely to repay a kernel. New
        arrays, such as the layers of a model, may soon come to an end.
        """
        if not self._is_strided or address(source) in self._sources:
            return False
        self._sources.add(address(source))
        return True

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
        self._sources.clear()
        return self.jobs


def native_job(
    step: Copy, machine: Machine | None = None, *, prefetches: bool = False, streams: bool = False
) -> NativeJob:
    """A copy that is not empty, compiled for one thread. Nothing checks what it reaches.

    The options are for a block of a source, or of a target, that is too large for the cache.
    """
    machine = machine or current_machine()
    if streams:
        machine = replace(machine, caches=(machine.cache_bytes(1), machine.cache_bytes(2), 0))
    task = CopyTask(normalize(step), machine, threads=1, engine="native")
    if prefetches or streams:
        task._launch = replace(task.plan(), kernel=replace(task.plan().kernel, prefetch=prefetches))
    (job,) = task._compile()
    return job
