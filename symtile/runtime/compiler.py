"""Compiles kernels with llvmlite, and keeps the most recent ones.

Only LLVM's code generator runs. The IR is already vectorised, with its invariants out of its loops.
"""

import ctypes
import functools
import os
import threading
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

MAX_KERNELS = 256
"""The most kernels kept for reuse. One that is dropped lives on while anything holds it."""

_SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_void_p] * 5)


class Description(Protocol):
    """A hashable value that stands for a kernel."""

    def render(self) -> str: ...


@dataclass(frozen=True)
class Cpu:
    """A processor, in LLVM's terms."""

    triple: str
    name: str
    features: str = ""

    @property
    def vector(self) -> int:
        """The bytes of a vector. AVX-512 gets 32 too, since memory is the limit."""
        return 32 if "+avx2" in self.features.split(",") else 16

    def machine(self) -> Any:
        target = _llvm().Target.from_triple(self.triple)
        return target.create_target_machine(self.name, self.features, opt=2, jit=True)


@dataclass(frozen=True)
class Kernel:
    """Native code, which is freed with this object. Hold it while `call` runs."""

    address: int
    call: Callable[..., int]
    engine: Any


@functools.cache
def host_cpu() -> Cpu:
    llvm = _llvm()
    # SSE4a has no AVX form, and mixing the two makes a kernel fifty times slower.
    features = llvm.get_host_cpu_features().flatten().replace("+sse4a", "-sse4a")
    return Cpu(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


def assembly(description: Description, cpu: Cpu) -> str:
    """The instructions of a kernel for any processor."""
    with _lock:
        _llvm().initialize_all_targets()
        _llvm().initialize_all_asmprinters()
        machine = cpu.machine()
        return str(machine.emit_assembly(_module(description, machine)))


def is_compiled(description: Description) -> bool:
    return description in _kernels


def has_compiled() -> bool:
    return bool(_kernels)


def kernel_for(description: Description) -> Kernel:
    """The kernel for this processor, compiled now if it is not kept."""
    with _lock:
        kernel = _kernels.pop(description, None) or _compile(description)
        _kernels[description] = kernel
        if len(_kernels) > MAX_KERNELS:
            _kernels.popitem(last=False)
        return kernel


def _compile(description: Description) -> Kernel:
    machine = host_cpu().machine()
    engine = _llvm().create_mcjit_compiler(_module(description, machine), machine)
    engine.finalize_object()
    address = engine.get_function_address("kernel")
    return Kernel(address, _SIGNATURE(address), engine)


def _module(description: Description, machine: Any) -> Any:
    llvm = _llvm()
    # A context never frees its constants, so each kernel has its own.
    module = llvm.parse_assembly(description.render(), llvm.create_context())
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    return module


@functools.cache
def _llvm() -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm


_kernels: OrderedDict[Description, Kernel] = OrderedDict()
_lock = threading.RLock()
# A child must not inherit a compilation that is half done.
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)
