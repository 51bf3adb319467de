"""Partitions of model blocks: the time to find them, and their traffic beside XLA's on an H100.

`python -m benchmarks partitions` times them. `python -m benchmarks.partitions` prints the bytes and
FLOPs, and compiles every kernel. For XLA's side, `XLA_H100_SPEC` names its `h100_sxm.txtpb`, and
`XLA_PYTHON` an interpreter that can run `benchmarks.xla_gpu`.
"""

import math
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import jax.numpy as jnp

import symtile
from benchmarks.blocks import BLOCKS, ModelBlock
from benchmarks.harness import Row
from symtile.analysis.local_maps import local_maps_of
from symtile.graph import operations as ops
from symtile.graph.inline import ancestors, flatten
from symtile.partition import Partition
from symtile.program import Program
from symtile.text import bytes_text, columns

_FREE = ("parameter", "constant", "tuple", "get-tuple-element", "bitcast")


class Case(NamedTuple):
    """A block of `BLOCKS` with some sizes changed, and the most bytes for each of XLA's."""

    name: str
    sizes: dict[str, int]
    is_gradient: bool = False
    limit: float = 1.1

    @property
    def options(self) -> list[str]:
        return [*(f"{key}={n}" for key, n in self.sizes.items()), *["gradient"] * self.is_gradient]

    def block(self) -> ModelBlock:
        block = BLOCKS[self.name](**self.sizes)
        return block.gradient() if self.is_gradient else block

    def __str__(self) -> str:
        return " ".join([self.name, *self.options])


CASES = [
    *(Case("llama", {"tokens": n}, limit=0.5) for n in (2048, 8192)),
    Case("gpt2", {"batch": 4, "tokens": 2048}, limit=0.5),
    Case("vit", {"batch": 2, "tokens": 4096}, limit=0.5),
    Case("llama", {"tokens": 512}),
    *(Case(name, {}) for name in ("gpt2", "vit", "mixture", "resnet")),
    Case("resnet", {"side": 14, "channels": 1024}),
    *(Case(name, {}, is_gradient=True) for name in BLOCKS),
]


def traced(block: ModelBlock) -> Program:
    return symtile.from_jax(block.function, *block.arguments(jnp.bfloat16))


def own_flops(program: Program) -> int:
    """Two for each term of a dot or a convolution, as the program has them."""
    values = ancestors(flatten(program.computation).outputs)
    products = [x for x in values if isinstance(x.operation, ops.Dot | ops.Convolution)]
    ranges = (local_maps_of(x, {}).maps[0].ranges for x in products)
    terms = (math.prod(s.extent for s in found) for found in ranges)
    return sum(2 * x.type.size * count for x, count in zip(products, terms, strict=True))


def traffic_of_xla(case: Case) -> tuple[int, int] | None:
    """The kernels that XLA launches, and the sum of their distinct operands and results.

    A library's scratch memory is left out.
    """
    if "XLA_H100_SPEC" not in os.environ:
        return None
    command = [os.environ.get("XLA_PYTHON", sys.executable), "-m", "benchmarks.xla_gpu"]
    command += [os.environ["XLA_H100_SPEC"], case.name, *case.options]
    text = subprocess.run(command, capture_output=True, text=True).stdout
    if not text:  # with no device to tune on, its own matmuls fail for some odd shapes
        flags = {**os.environ, "XLA_FLAGS": "--xla_gpu_enable_triton_gemm=false"}
        text = subprocess.run(command, capture_output=True, text=True, check=True, env=flags).stdout
        print(f"{case}: XLA fails with default flags, so its matmuls go to cuBLAS", file=sys.stderr)
    launched = [x for x in symtile.load_hlo(text).computation.instructions if x.opcode not in _FREE]
    total = 0
    for instruction in launched:
        operands = {_behind_bitcasts(x) for x in instruction.operands}
        arrays = [leaf for x in (instruction, *operands) for leaf in x.type.leaves]
        total += sum(x.size * x.dtype.itemsize for x in arrays if x.element != "u8")
    return len(launched), total


def _behind_bitcasts(instruction):
    while instruction.opcode == "bitcast":
        instruction = instruction.operands[0]
    return instruction


def misfits(partition: Partition, target: str = "sm_90") -> list[str]:
    """The distinct kernels that overflow shared memory or spill, once Triton has compiled them."""
    from benchmarks import gpu_compiler

    found = []
    with tempfile.TemporaryDirectory() as folder:
        module = gpu_compiler.imported(partition.source("triton"), Path(folder))
        for name, step in {step.name: step for step in partition.kernels}.items():
            tensors, launch = gpu_compiler.meta_tensors(step.tiling.kernel()), getattr(module, name)
            built = gpu_compiler.compiled(lambda f=launch, xs=tensors: f(*xs), target)
            used = gpu_compiler.resources(built)
            if used.shared_bytes > gpu_compiler.SHARED_BYTES[target]:
                found.append(f"{name} takes {bytes_text(used.shared_bytes)}")
            elif used.spilled_bytes:
                found.append(f"{name} spills {used.spilled_bytes} B")
    return found


def compare(case: Case, compiles: bool) -> list[str]:
    program = traced(case.block())
    partition, xla = program.partition("h100"), traffic_of_xla(case)
    flops = partition.flops / own_flops(program)
    steps = [step for step in partition.steps if not step.is_view]
    moved = sum(x.nbytes for step in steps for x in (*step.inputs, *step.outputs))  # as XLA's are
    missed = misfits(partition) if compiles else []
    missed += ["1.25x FLOPs"] * (flops > 1.25)
    theirs = ["-"] * 3
    if xla:
        ratio = moved / xla[1]
        theirs = [str(xla[0]), bytes_text(xla[1]), f"{ratio:.2f}x"]
        missed += [f"{case.limit}x bytes"] * (ratio > case.limit)
    ours = str(len(partition.steps)), bytes_text(moved)
    return [str(case), *ours, *theirs, f"{flops:.2f}x", ", ".join(missed)]


def _timed(group: str, case: str, block: ModelBlock, limit: float | None) -> Row:
    program = traced(block)
    start = time.perf_counter()
    program.partition("h100")
    return Row(group, case, time.perf_counter() - start, limit=limit)


def run(seed: int, quick: bool) -> list[Row]:
    """Each is timed once, as a second call would find maps and indices in caches."""
    _timed("", "", BLOCKS["gpt2"](batch=1, tokens=100, heads=1), None)  # loads the modules
    rows = []
    for name, make in BLOCKS.items():
        limit = 2 if name in ("llama", "gpt2", "vit") else None
        rows.append(_timed("Partition and tune a block", name, make(), limit))
        if not quick:
            rows.append(_timed("Partition and tune a gradient", name, make().gradient(), None))
    for layers in (4,) if quick else (8, 32):
        model = BLOCKS["llama"](tokens=4096).stacked(layers).gradient()
        rows.append(_timed("Partition and tune a gradient", f"llama, {layers} layers", model, 20))
    return rows


def main(*options: str) -> None:
    """`--no-compile` leaves Triton out, and any other word picks the cases that have it."""
    words = [word for word in options if word != "--no-compile"]
    rows = [["block", "steps", "bytes", "XLA's steps", "bytes", "ratio", "FLOPs", "missed"]]
    for case in CASES:
        if all(word in str(case).split() for word in words):
            rows.append(compare(case, "--no-compile" not in options))
    print("\n".join(columns(rows, right=range(1, 7))))


if __name__ == "__main__":
    main(*sys.argv[1:])
