"""The machine that kernels are planned for: its processor, its caches and its threads."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from symtile.caches import bounded_cache

_USUAL_CACHES = {1: 32 << 10, 2: 1 << 20, 3: 16 << 20}
_LARGEST_SHARE = 64 << 20
"""A larger last cache is shared by so many cores that one copy cannot count on it."""


@dataclass(frozen=True)
class Cpu:
    """A processor, in LLVM's terms."""

    triple: str
    name: str
    features: str = ""

    def has(self, feature: str) -> bool:
        """Whether it has a feature such as "avx2"."""
        return f",+{feature}," in f",{self.features},"

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86")

    @property
    def is_aarch64(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    @property
    def vector(self) -> int:
        """The bytes of a vector for copies.

        The first processors with AVX-512 get 32, as they cannot permute the bytes of 64.
        """
        return 64 if self.has("avx512vbmi") else 32 if self.has("avx2") else 16

    @property
    def registers(self) -> int:
        """How many vectors it holds."""
        return 32 if self.is_aarch64 or self.has("avx512f") else 16


@dataclass(frozen=True)
class Machine:
    """All that planning knows of a machine. What is left as `None` is asked of the host.

    With tiny caches and thresholds, small arrays take the paths of large ones.

    >>> machine = Machine(caches=(512, 4096, 65536), cpu_count=8)
    >>> machine.cache_bytes(2), machine.usable_threads(12)
    (4096, 8)
    """

    processor: Cpu | None = None
    caches: tuple[int, int, int] | None = None
    """The bytes of the data caches at levels 1, 2 and 3."""
    cpu_count: int | None = None
    thread_bytes: int = 1 << 15
    """A copy gains from n threads if it moves n * n times this many bytes."""
    waking_bytes: int = 1 << 20
    """A smaller copy is over before a sleeping thread wakes."""

    @property
    def cpu(self) -> Cpu:
        """The processor. Asking for the host's imports LLVM."""
        return self.processor or host_cpu()

    def cache_bytes(self, level: int) -> int:
        """The size of the data cache at `level` 1, 2 or 3."""
        return self.caches[level - 1] if self.caches else _host_cache_bytes(level)

    @property
    def last_cache(self) -> int:
        """The bytes of the last cache that one copy can count on."""
        return min(self.cache_bytes(3), _LARGEST_SHARE)

    def outgrows_cache(self, size: int) -> bool:
        """Whether a source and a target of `size` bytes each cannot stay in the last cache."""
        return size >= self.last_cache * 2 // 5

    def usable_threads(self, limit: int | None = None) -> int:
        """The threads to use within a user's `limit`. More than the CPUs would only wait."""
        count = self.cpu_count or default_threads()
        return min(limit or count, count)


_HOST = Machine()
_current = ContextVar("machine", default=_HOST)


def current_machine() -> Machine:
    """The machine to plan for when none is passed: the host, except under `using_machine`."""
    return _current.get()


@contextmanager
def using_machine(machine: Machine) -> Iterator[None]:
    """Makes `machine` current in this thread, for entry points that take no machine."""
    token = _current.set(machine)
    try:
        yield
    finally:
        _current.reset(token)


@bounded_cache(1)
def host_cpu() -> Cpu:
    import llvmlite.binding as llvm

    # SSE4a has no AVX form, and mixing the two makes a kernel fifty times slower.
    features = llvm.get_host_cpu_features().flatten().replace("+sse4a", "-sse4a")
    return Cpu(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


def default_threads() -> int:
    """The number of CPUs that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@bounded_cache(3)
def _host_cache_bytes(level: int) -> int:
    """The size of one of the host's data caches, or a usual size if the system does not say."""
    # Linux lists the level 1 data cache, the instruction cache, and then the shared levels.
    index = 0 if level == 1 else level
    try:
        with open(f"/sys/devices/system/cpu/cpu0/cache/index{index}/size", "rb") as file:
            return int(file.read().strip().removesuffix(b"K")) << 10
    except (OSError, ValueError):
        return _USUAL_CACHES[level]
