"""Runs one step: on numpy at first, and on a generated kernel once that pays."""

import abc
import math
import time
from collections.abc import Callable, Sequence
from typing import Literal, TypeAlias

import numpy as np

from symtile.dtypes import Array
from symtile.jit import NativeJob, address, compiler, host_cpu, parallel
from symtile.runtime import fallback
from symtile.runtime.fallback import Side
from symtile.runtime.launch import Launch, plan_launch
from symtile.runtime.nest import Padding, extent_of, fill_as_copy, widen_elements
from symtile.runtime.selection import choose_padded_panel, choose_panel
from symtile.runtime.steps import Copy, Fill, Loop, source_bits, target_bits

Engine: TypeAlias = Literal["auto", "native", "numpy"]

TEAM_BYTES = 1 << 15
"""n threads are worth gathering for n * n times this many bytes."""
WAKING_BYTES = 1 << 20
"""A smaller step is over before a sleeping thread wakes."""

_COMPILE_SECONDS = 0.03
"""About what a kernel costs. The first costs three times as much, with the import of LLVM."""
_PLANNING_SECONDS = 0.001
"""Choosing a kernel can take this long, so a shorter step does not look for one that exists."""
_PATIENCE_SECONDS = 0.001
"""A step that comes again after this long on numpy is taken to be in a loop, and is compiled."""
_SAMPLE = 1 << 15
"""The elements on which numpy is timed, to foresee how long a large step would take it."""


class Task(abc.ABC):
    """What all steps share: a number of threads, and the choice between numpy and a kernel."""

    def __init__(self, loops: Sequence[Loop], bits: int, threads: int, engine: Engine) -> None:
        self.elements = extent_of(loops)
        size = self.elements * bits // 8
        self.threads = max(1, min(threads, math.isqrt(size // TEAM_BYTES)))
        self.is_brief = size < WAKING_BYTES
        self.patience = {"auto": _PATIENCE_SECONDS, "native": 0.0, "numpy": math.inf}[engine]
        """The seconds that the step may still spend on numpy."""
        self.jobs: tuple[NativeJob, ...] = ()
        """All that there is to running the step, once it is compiled, if it is that simple."""
        self.must_foresee = engine == "auto" and self.elements >= 4 * _SAMPLE

    @abc.abstractmethod
    def description(self) -> compiler.KernelSpec:
        """The step's kernel."""

    @abc.abstractmethod
    def kernel_threads(self) -> int:
        """The threads that the kernel runs on."""

    @abc.abstractmethod
    def run(
        self,
        source: Array,
        target: Array,
        runtime: Sequence[int] = (),
        source_start: int = 0,
        target_start: int = 0,
    ) -> None:
        """Runs the step on arrays that its fixed strides are known to stay within."""

    def wants_kernel(self, foresee: Callable[[], float]) -> bool:
        """Whether to use a kernel now. `foresee` gives numpy's seconds, from a sample."""
        if self.must_foresee:
            self.must_foresee = False
            seconds = foresee()
            cost = _COMPILE_SECONDS * (1 if compiler.has_compiled() else 3)
            # The first sample pays for page faults, which a kernel would pay for too.
            if (seconds > _PLANNING_SECONDS and self._is_ready()) or (
                seconds > cost and foresee() > cost
            ):
                self.patience = 0.0
        return self.patience <= 0

    def _is_ready(self) -> bool:
        return compiler.has_compiled() and compiler.is_compiled(self.description(), host_cpu())


class CopyTask(Task):
    """A copy, or a fill as a copy from a constant."""

    def __init__(self, step: Copy | Fill, threads: int, engine: Engine) -> None:
        self.constant: Array | None = None
        if isinstance(step, Fill):
            step, value = fill_as_copy(step)
            self.constant = np.frombuffer(value, np.uint8)
        super().__init__(step.loops, max(source_bits(step), target_bits(step)), threads, engine)
        self.step = widen_elements(step)
        is_plain = self.step.bits >= 8 and not step.conversion
        self._views = fallback.Views(self.step) if is_plain and not self.must_foresee else None
        # Threads that race each add theirs and take the first, so that none is freed in use.
        self._launches: list[Launch] = []
        self._compiled: list[tuple[NativeJob, ...]] = []

    def plan(self) -> Launch:
        if not self._launches:
            self._launches.append(self.plan_for(host_cpu().vector))
        return self._launches[0]

    def plan_for(self, vector: int) -> Launch:
        return plan_launch(self.step, choose_panel(self.step, vector), vector, self.threads)

    def description(self) -> compiler.KernelSpec:
        return self.plan().kernel

    def kernel_threads(self) -> int:
        return self.plan().threads

    def run(
        self,
        source: Array,
        target: Array,
        runtime: Sequence[int] = (),
        source_start: int = 0,
        target_start: int = 0,
    ) -> None:
        if self.constant is not None:
            source, source_start = self.constant, 0
        if jobs := self.jobs:
            for job in jobs:
                job.run(address(source) + source_start, address(target) + target_start)
        elif self._views and self.patience > 0:
            start = time.perf_counter()
            self._views.run(source, target, source_start, target_start)
            self.patience -= time.perf_counter() - start
        else:
            self._decide_and_run(Side(source, source_start), Side(target, target_start))

    def _decide_and_run(self, source: Side, target: Side) -> None:
        if self.wants_kernel(lambda: self._foresee(source, target)):
            for job in self.compile():
                job.run(source.address(), target.address())
        else:
            start = time.perf_counter()
            self._run_on_numpy(source, target)
            self.patience -= time.perf_counter() - start

    def compile(self) -> tuple[NativeJob, ...]:
        self._compiled.append(self.new_jobs())
        self.jobs = self._compiled[0]
        return self.jobs

    def new_jobs(self) -> tuple[NativeJob, ...]:
        plan, is_brief = self.plan(), self.is_brief
        kernel, scratch = compiler.kernel_for(plan.kernel, host_cpu()), plan.scratch_bytes
        return (NativeJob(kernel, plan.parameters, plan.threads, scratch, is_brief, self.constant),)

    def _numpy_threads(self) -> int:
        return 1 if self.is_brief or self.step.bits < 8 else self.threads

    def _foresee(self, source: Side, target: Side) -> float:
        points = extent_of(self.step.loops)
        room = max(1, _SAMPLE * points // self.elements)
        box = next(fallback.boxes([loop.extent for loop in self.step.loops], room))
        start = time.perf_counter()
        fallback.run_copy(fallback.part(self.step, box), source, target)
        seconds = time.perf_counter() - start
        return seconds * points / math.prod(map(len, box)) / self._numpy_threads()

    def _run_on_numpy(self, source: Side, target: Side) -> None:
        step, threads = self.step, self._numpy_threads()
        if threads == 1:
            fallback.run_copy(step, source, target)
            return
        room = -(-extent_of(step.loops) // (4 * threads))
        boxes = fallback.boxes([loop.extent for loop in step.loops], room)
        parts = [fallback.part(step, box) for box in boxes]
        parallel(lambda i: fallback.run_copy(parts[i], source, target), len(parts), threads)


class PaddedCopyTask(CopyTask):
    """A copy and the fill that completes each of its runs: one kernel, if a tile spans a run."""

    def __init__(
        self, copy: Copy, padding: Padding, fill: Fill, threads: int, engine: Engine
    ) -> None:
        super().__init__(copy, threads, engine)
        self._copy, self._padding, self._fill = copy, padding, CopyTask(fill, threads, engine)

    def plan_for(self, vector: int) -> Launch:
        if panel := choose_padded_panel(self._copy, self._padding, vector):
            return plan_launch(self._copy, panel, vector, self.threads)
        return super().plan_for(vector)

    def run(
        self,
        source: Array,
        target: Array,
        runtime: Sequence[int] = (),
        source_start: int = 0,
        target_start: int = 0,
    ) -> None:
        # Asked first, since another thread may compile the kernel while this one is on numpy.
        was_compiled = bool(self.jobs)
        super().run(source, target, runtime, source_start, target_start)
        if not was_compiled:
            self._fill.run(source, target, runtime, source_start, target_start)

    def new_jobs(self) -> tuple[NativeJob, ...]:
        return super().new_jobs() + (() if self.plan().pads else self._fill.compile())
