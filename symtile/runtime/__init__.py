"""Runs strided copies, fills and gathers, given as plain data, on generated vector code."""

from symtile.runtime.allocation import allocate
from symtile.runtime.host import cache_bytes, default_threads, usable_threads
from symtile.runtime.memory import address, bounds
from symtile.runtime.pool import parallel
from symtile.runtime.schedule import Schedule
from symtile.runtime.steps import Conversion, Copy, Fill, Gather, Loop, Step
from symtile.runtime.tasks import Engine

__all__ = [
    "Conversion",
    "Copy",
    "Engine",
    "Fill",
    "Gather",
    "Loop",
    "Schedule",
    "Step",
    "address",
    "allocate",
    "bounds",
    "cache_bytes",
    "default_threads",
    "parallel",
    "usable_threads",
]
