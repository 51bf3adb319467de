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

SAMPLE_ELEMENTS = 1 << 15
"""The elements on which numpy is timed, to estimate how long a large step would take it."""

_COMPILE_SECONDS = 0.03
"""About what a kernel costs. The first costs three times as much, with the import of LLVM."""
_PLANNING_SECONDS = 0.001
"""Choosing a kernel can take this long, so a shorter step does not look for one that exists."""
_JIT_THRESHOLDS = {"auto": 0.001, "native": 0.0, "numpy": math.inf}
"""A step that comes again after this many seconds on numpy is compiled."""


class Task(abc.ABC):
    """What all steps share: a number of threads, and the choice between numpy and a kernel."""

    def __init__(
        self, loops: Sequence[Loop], bits: int, machine: Machine, threads: int, engine: Engine
    ) -> None:
        self.machine, self.elements = machine, extent_of(loops)
        size = self.elements * bits // 8
        self.threads = max(1, min(threads, math.isqrt(size // machine.thread_bytes)))
        self.is_brief = size < machine.waking_bytes
        self.numpy_seconds_left = _JIT_THRESHOLDS[engine]
        self.needs_estimate = engine == "auto" and self.elements >= 4 * SAMPLE_ELEMENTS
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

    def wants_kernel(self, estimate: Callable[[], float]) -> bool:
        """Whether to use a kernel now. `estimate` gives numpy's seconds, from a sample."""
        if self.needs_estimate:
            self.needs_estimate = False
            seconds, has_compiled = estimate(), compiler.has_compiled()
            cost = _COMPILE_SECONDS * (1 if has_compiled else 3)
            may_exist = has_compiled and seconds > _PLANNING_SECONDS
            exists = may_exist and compiler.is_compiled(self.spec(), self.machine.cpu)
            # Estimate twice: the first sample pays for page faults, as a kernel would too.
            if exists or (seconds > cost and estimate() > cost):
                self.numpy_seconds_left = 0.0
        return self.numpy_seconds_left <= 0
