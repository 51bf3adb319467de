"""Decides how one step runs: on numpy at first, and on a generated kernel once that pays."""

import abc
import math
from collections.abc import Callable, Sequence
from typing import Literal, TypeAlias

from symtile.dtypes import Array
from symtile.jit import KernelSpec, Machine, NativeJob, compiler
from symtile.runtime.steps import Loop, extent_of

Engine: TypeAlias = Literal["auto", "native", "numpy"]
Starts: TypeAlias = tuple[int, int]
"""The bytes that are added to every offset in the source, and in the target."""

_LARGE_ELEMENTS = 1 << 17
"""From this size, a step times numpy on a sample before it runs."""
_COMPILE_SECONDS = 0.04
"""About what a kernel costs. The first costs three times as much, as it loads the compiler."""
_PLANNING_SECONDS = 0.001
"""Choosing a kernel can take this long, so a shorter step does not look for one that exists."""
_JIT_THRESHOLDS = {"auto": 0.001, "native": 0.0, "numpy": math.inf}
"""A step that comes again after this many seconds on numpy is compiled, unless it can wait."""


class Task(abc.ABC):
    """What all steps share: a number of threads, and the choice between numpy and a kernel."""

    _seconds_lost = 0.0
    """What all steps that wait have lost by it, since one of them was last compiled."""

    def __init__(
        self, loops: Sequence[Loop], bits: int, machine: Machine, threads: int, engine: Engine
    ) -> None:
        self.machine, self.elements = machine, extent_of(loops)
        self.nbytes = self.elements * bits // 8
        self.threads = max(1, min(threads, math.isqrt(self.nbytes // machine.thread_bytes)))
        self.is_brief = self.nbytes < machine.waking_bytes
        self.is_large = self.elements >= _LARGE_ELEMENTS
        self.needs_estimate = engine == "auto" and self.is_large
        self.numpy_seconds_left = _JIT_THRESHOLDS[engine]
        self.numpy_seconds = math.inf
        """The least that a run on numpy has taken, or is estimated to take."""
        self.jobs: tuple[NativeJob, ...] = ()
        """The native calls that run a compiled copy. A gather has none: it needs Python too."""

    @abc.abstractmethod
    def spec(self) -> KernelSpec:
        """The step's kernel."""

    def __str__(self) -> str:
        return str(self.spec())

    def kernel_threads(self) -> int:
        """The threads that the kernel runs on."""
        return self.threads

    @abc.abstractmethod
    def run(self, source: Array, target: Array, runtime: Sequence[int], starts: Starts) -> None:
        """Runs the step on arrays that its fixed strides are known to stay within."""

    def wants_kernel(self, estimate: Callable[[], float], *, can_wait: bool = False) -> bool:
        """Whether to use a kernel now. `estimate` gives numpy's seconds, from a sample.

        A step that `can_wait` stays on numpy until such steps have lost the cost of a kernel.
        """
        cost = _COMPILE_SECONDS * (1 if compiler.has_compiled() else 3)
        if self.needs_estimate:
            self.needs_estimate = False
            # The first sample pays for page faults and cache misses, as a kernel would too.
            seconds = self.numpy_seconds = min(estimate(), estimate())
            pays_now = seconds > cost and estimate() > cost
            if pays_now or (seconds > _PLANNING_SECONDS and self._has_kernel()):
                self.numpy_seconds_left = 0.0
                return True
        if self.numpy_seconds_left > 0:
            return False
        if can_wait and self.numpy_seconds < math.inf and not self._has_kernel():
            Task._seconds_lost += self.numpy_seconds / 2  # A kernel would save about half.
            if Task._seconds_lost < cost:
                return False
            Task._seconds_lost = 0.0
        return True

    def _has_kernel(self) -> bool:
        return compiler.has_compiled() and compiler.is_compiled(self.spec(), self.machine.cpu)
