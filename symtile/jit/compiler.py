"""Compiles kernels with llvmlite, and keeps the most recent ones.

Only LLVM's code generator runs. The IR is already vectorised, with its invariants out of its loops.
"""

import ctypes
import os
import threading
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from symtile.caches import bounded_cache, on_clear
from symtile.jit.machine import Cpu, host_cpu

MAX_KERNELS = 256
"""The most kernels kept for reuse. One that is dropped lives on while anything holds it."""

_SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_void_p] * 5)


class KernelSpec(Protocol):
    """A hashable value that holds all that a kernel's code depends on."""

    def render(self) -> str:
        """The kernel as LLVM IR."""


@dataclass(frozen=True)
class CompiledKernel:
    """Native code, which is freed with this object. Hold it while `call` runs."""

    address: int
    call: Callable[..., int]
    engine: Any


def assembly(spec: KernelSpec, cpu: Cpu) -> str:
    """The instructions of a kernel for any processor."""
    with _lock:
        _llvm().initialize_all_targets()
        _llvm().initialize_all_asmprinters()
        machine = _target_machine(cpu)
        return str(machine.emit_assembly(_module(spec, machine)))


def is_compiled(spec: KernelSpec, cpu: Cpu) -> bool:
    return (spec, cpu) in _kernels


def has_compiled() -> bool:
    return bool(_kernels)


def kernel_for(spec: KernelSpec, cpu: Cpu | None = None) -> CompiledKernel:
    """The kernel, compiled now if it is not kept. The host must be able to run `cpu`'s code."""
    cpu = cpu or host_cpu()
    with _lock:
        kernel = _kernels.pop((spec, cpu), None) or _compile(spec, cpu)
        _kernels[spec, cpu] = kernel
        if len(_kernels) > MAX_KERNELS:
            _kernels.popitem(last=False)
        return kernel


def _compile(spec: KernelSpec, cpu: Cpu) -> CompiledKernel:
    machine = _target_machine(cpu)
    engine = _llvm().create_mcjit_compiler(_module(spec, machine), machine)
    engine.finalize_object()
    address = engine.get_function_address("kernel")
    return CompiledKernel(address, _SIGNATURE(address), engine)


def _target_machine(cpu: Cpu) -> Any:
    target = _llvm().Target.from_triple(cpu.triple)
    return target.create_target_machine(cpu.name, cpu.features, opt=2, jit=True)


def _module(spec: KernelSpec, machine: Any) -> Any:
    llvm = _llvm()
    # A context never frees its constants, so each kernel has its own.
    module = llvm.parse_assembly(spec.render(), llvm.create_context())
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    return module


@bounded_cache(1)
def _llvm() -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm


def _forget_kernels() -> None:
    with _lock:
        _kernels.clear()


on_clear(_forget_kernels)
_kernels: OrderedDict[tuple[KernelSpec, Cpu], CompiledKernel] = OrderedDict()
_lock = threading.RLock()
# A child must not inherit a compilation that is half done.
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)
