"""Builds LLVM functions, compiles them, and runs them on threads. It knows no particular kernel."""

from symtile.jit.builder import Function, IntLike, IrType, IrValue, Struct, floor_power_of_two
from symtile.jit.compiler import CompiledKernel, KernelSpec, kernel_for
from symtile.jit.cpython import address
from symtile.jit.machine import Cpu, Machine, current_machine, default_threads, using_machine
from symtile.jit.memory import ALIGNED_FROM, LINE, LINE_BITS, aligned_bytes, allocate, bounds
from symtile.jit.pool import parallel
from symtile.jit.threads import (
    NativeJob,
    bind_jobs,
    caller,
    claimed_items,
    run_alone,
    thread_number,
)

__all__ = [
    "ALIGNED_FROM",
    "LINE",
    "LINE_BITS",
    "CompiledKernel",
    "Cpu",
    "Function",
    "IntLike",
    "IrType",
    "IrValue",
    "KernelSpec",
    "Machine",
    "NativeJob",
    "Struct",
    "address",
    "aligned_bytes",
    "allocate",
    "bind_jobs",
    "bounds",
    "caller",
    "claimed_items",
    "current_machine",
    "default_threads",
    "floor_power_of_two",
    "kernel_for",
    "parallel",
    "run_alone",
    "thread_number",
    "using_machine",
]
