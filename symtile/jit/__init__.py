"""Builds LLVM functions, compiles them, and runs them on threads. It knows no particular kernel."""

from symtile.jit.binding import bind_jobs
from symtile.jit.builder import Function, Int, IntLike, IrType, IrValue, Struct, Vector
from symtile.jit.compiler import CompiledKernel, KernelSpec, kernel_for
from symtile.jit.cpython import address
from symtile.jit.machine import (
    Cpu,
    Machine,
    current_machine,
    default_threads,
    using_machine,
)
from symtile.jit.memory import LINE, LINE_BITS, aligned_bytes, allocate, bounds
from symtile.jit.pool import parallel
from symtile.jit.threads import NativeJob, claimed_items

__all__ = [
    "LINE",
    "LINE_BITS",
    "CompiledKernel",
    "Cpu",
    "Function",
    "Int",
    "IntLike",
    "IrType",
    "IrValue",
    "KernelSpec",
    "Machine",
    "NativeJob",
    "Struct",
    "Vector",
    "address",
    "aligned_bytes",
    "allocate",
    "bind_jobs",
    "bounds",
    "claimed_items",
    "current_machine",
    "default_threads",
    "kernel_for",
    "parallel",
    "using_machine",
]
