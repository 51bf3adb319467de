"""Runs strided copies, fills and gathers, given as plain data, on generated vector code."""

from symtile.runtime.copy.task import native_job
from symtile.runtime.schedule import Schedule
from symtile.runtime.steps import Cast, Conversion, Copy, Fill, Gather, Loop, Step
from symtile.runtime.task import Engine

__all__ = [
    "Cast",
    "Conversion",
    "Copy",
    "Engine",
    "Fill",
    "Gather",
    "Loop",
    "Schedule",
    "Step",
    "native_job",
]
