"""What the machine offers: CPUs and caches."""

import functools
import os
from pathlib import Path

_USUAL_CACHES = {1: 32 << 10, 2: 1 << 20, 3: 16 << 20}


def default_threads() -> int:
    """The number of CPUs that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def usable_threads(limit: int | None) -> int:
    """The threads to use within a user's `limit`. More than the CPUs would only wait for them."""
    cpus = default_threads()
    return min(limit or cpus, cpus)


@functools.cache
def cache_bytes(level: int) -> int:
    """The size of the data cache at `level` 1, 2 or 3; a usual size if the system does not say."""
    # Linux lists the level 1 data cache, the instruction cache, and then the shared levels.
    index = 0 if level == 1 else level
    try:
        size = Path(f"/sys/devices/system/cpu/cpu0/cache/index{index}/size").read_text()
        return int(size.strip().removesuffix("K")) << 10
    except (OSError, ValueError):
        return _USUAL_CACHES[level]
