"""Compiles Triton kernels for GPUs that are not there, and reads what the compiler made."""

import importlib.util
import re
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import NamedTuple
from unittest import mock

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, CompiledKernel
from triton.runtime.jit import JITFunction, mangle_type

from symtile.backends.triton.elements import torch_type
from symtile.kernel.kernel import Kernel

TARGETS = {
    "sm_80": GPUTarget("cuda", 80, 32),
    "sm_90": GPUTarget("cuda", 90, 32),
    "sm_100": GPUTarget("cuda", 100, 32),
    "gfx942": GPUTarget("hip", "gfx942", 64),
}
SHARED_BYTES = {"sm_80": 163 * 1024, "sm_90": 227 * 1024, "sm_100": 227 * 1024, "gfx942": 64 * 1024}
"""The most shared memory that one program can have, which the compiler does not check."""
OPTIONS = ("num_warps", "num_stages", "maxnreg")


class Resources(NamedTuple):
    """What a kernel takes on an NVIDIA GPU. `loops` has the length of each loop with a dot.

    The assembler may unroll a loop, so `products` counts the tensor core instructions of each.
    """

    shared_bytes: int
    registers: int
    spilled_bytes: int
    loops: list[int]
    products: list[int]


def imported(source: str, folder: Path) -> ModuleType:
    """Triton reads a kernel's text from its file, so the module is saved in `folder` first."""
    with tempfile.NamedTemporaryFile("w", dir=folder, suffix=".py", delete=False) as file:
        file.write(source)
    spec = importlib.util.spec_from_file_location(Path(file.name).stem, file.name)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def meta_tensors(kernel: Kernel) -> list[torch.Tensor]:
    """Arguments for the `run` of a kernel, which have shapes and types but no memory."""
    return [
        torch.empty(x.type.shape, dtype=_torch_dtype(x.type.element), device="meta")
        for x in kernel.inputs
    ]


def _torch_dtype(element: str) -> torch.dtype:
    return getattr(torch, torch_type(element).removeprefix("torch."))


def compiled(launch: Callable[[], object], target: str) -> CompiledKernel:
    """The kernel that `launch` starts last, with its pointers aligned as torch aligns them."""
    built = []

    def compile_instead(function, *tensors, grid, warmup, **named):
        options = {name: named.pop(name) for name in OPTIONS if name in named}
        given = dict(zip(function.arg_names, tensors, strict=False)) | named
        constants = {x.name: given[x.name] for x in function.params if x.is_constexpr}
        signature = {name: mangle_type(x) for name, x in given.items()}
        signature |= dict.fromkeys(constants, "constexpr")
        aligned = {(n,): [["tt.divisibility", 16]] for n in range(len(tensors))}
        source = ASTSource(function, signature, constants, aligned)
        built.append(triton.compile(source, target=TARGETS[target], options=options))

    with mock.patch.object(JITFunction, "run", compile_instead):
        launch()
    return built[-1]


def register_use(kernel: CompiledKernel) -> tuple[int, int]:
    """The registers of a thread, and the bytes that it spills.

    Its stack also holds any arrays of the PTX, such as the one in which a sine reduces an angle.
    """
    if "amdgcn" in kernel.asm:
        used, spilled = (
            int(re.search(rf"\.vgpr_{name}:\s+(\d+)", kernel.asm["amdgcn"])[1])
            for name in ("count", "spill_count")
        )
        return used, 4 * spilled
    usage = _output_of(triton.knobs.nvidia.cuobjdump.path, "-res-usage", kernel)
    used, stack = map(int, re.search(r"REG:(\d+) STACK:(\d+)", usage).groups())
    arrays = sum(map(int, re.findall(r"__local_depot\d+\[(\d+)\]", kernel.asm["ptx"])))
    return used, max(stack - (arrays + 7) // 8 * 8, 0)


def resources(kernel: CompiledKernel) -> Resources:
    counts = [(len(loop), sum("MMA" in line for line in loop)) for loop in sass_loops(kernel)]
    loops, products = ([pair[n] for pair in counts if pair[1]] for n in range(2))
    return Resources(kernel.metadata.shared, *register_use(kernel), loops, products)


def sass_loops(kernel: CompiledKernel) -> list[list[str]]:
    """The instructions from the target of each backward branch to that branch."""
    instructions, labels, loops = [], {}, []
    for line in _output_of(triton.knobs.nvidia.nvdisasm.path, "-c", kernel).splitlines():
        if label := re.match(r"(\.L\w+):", line):
            labels[label[1]] = len(instructions)
        elif instruction := re.match(r"\s+/\*[0-9a-f]+\*/\s+(.*);", line):
            instructions.append(instruction[1])
            branch = re.search(r"BRA.*\((\.L\w+)\)", line)
            if branch and branch[1] in labels:
                loops.append(instructions[labels[branch[1]] :])
    return loops


def _output_of(tool: str, option: str, kernel: CompiledKernel) -> str:
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        Path(file.name).write_bytes(kernel.asm["cubin"])
        return subprocess.run(
            [tool, option, file.name], capture_output=True, text=True, check=True
        ).stdout
