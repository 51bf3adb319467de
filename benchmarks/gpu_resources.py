"""Emitted Triton beside hand-written kernels, as the compiler sees them. It needs no GPU.

Both kernels of a pair have the same tile sizes, warps and stages. `loop` counts the SASS
instructions of the main loop, and `diagonal` those of attention's loop over masked keys.
Where the assembler unrolls a loop, the count is for one step.
"""

import functools
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp

import symtile
from benchmarks import gpu_by_hand
from benchmarks.gpu_compiler import Resources, compiled, imported, meta_tensors, resources
from symtile.kernel.kernel import Kernel


class Pair(NamedTuple):
    kernel: Kernel
    by_hand: Callable[..., object]


def causal_attention(q, k, v):
    scores = jnp.einsum("bqhd,bkhd->bhqk", q, k, preferred_element_type=jnp.float32)
    is_seen = jnp.tril(jnp.ones(scores.shape[-2:], bool))
    weights = jax.nn.softmax(jnp.where(is_seen, scores * q.shape[-1] ** -0.5, -1e30))
    return jnp.einsum("bhqk,bkhd->bqhd", weights.astype(v.dtype), v)


def matmul_pair(*sizes: int) -> Pair:
    matrix = jax.ShapeDtypeStruct((4096, 4096), jnp.bfloat16)
    analysis = symtile.from_jax(jnp.matmul, matrix, matrix).analyze(reductions=True)
    return Pair(analysis.kernel(sizes), functools.partial(gpu_by_hand.matmul, sizes=sizes))


def attention_pair(queries: int, keys: int, width: int) -> Pair:
    x = jax.ShapeDtypeStruct((2, 4096, 16, width), jnp.bfloat16)
    analysis = symtile.from_jax(causal_attention, x, x, x).analyze(reductions=True)
    kernel = analysis.kernel((1, queries, 1, width, keys, width))
    return Pair(kernel, functools.partial(gpu_by_hand.attention, sizes=(queries, keys)))


PAIRS = {
    "matmul 128x128x64": functools.partial(matmul_pair, 128, 128, 64),
    "matmul 128x256x64": functools.partial(matmul_pair, 128, 256, 64),
    "matmul 64x64x32": functools.partial(matmul_pair, 64, 64, 32),
    "attention 128x64, width 64": functools.partial(attention_pair, 128, 64, 64),
    "attention 64x64, width 64": functools.partial(attention_pair, 64, 64, 64),
    "attention 128x64, width 128": functools.partial(attention_pair, 128, 64, 128),
}


def compare(pair: Pair, target: str, folder: Path) -> tuple[Resources, Resources]:
    """What the emitted kernel takes, and what the hand-written one does."""
    module, tensors = imported(pair.kernel.source("triton"), folder), meta_tensors(pair.kernel)
    options = {"num_warps": module.NUM_WARPS, "num_stages": module.NUM_STAGES}
    emitted = compiled(lambda: module.run(*tensors), target)
    by_hand = compiled(lambda: pair.by_hand(*tensors, **options), target)
    return resources(emitted), resources(by_hand)


def figures(ours: Resources, theirs: Resources) -> list[tuple[int, int]]:
    """Shared bytes, registers, spilled bytes, and the instructions in one step of each loop."""
    step = min(ours.products + theirs.products)
    columns = [
        [*x[:3], *(round(n * step / k) for n, k in zip(x.loops, x.products, strict=True))]
        for x in (ours, theirs)
    ]
    return list(zip(*columns, strict=False))


def main() -> None:
    headings = ("shared bytes", "registers", "spilled", "loop", "diagonal")
    print(f"{'emitted / by hand':36}", *(f"{heading:>15}" for heading in headings))
    with tempfile.TemporaryDirectory() as folder:
        for name, make in PAIRS.items():
            pair = make()
            for target in ("sm_80", "sm_90"):
                pairs = figures(*compare(pair, target, Path(folder)))
                cells = (f"{ours} / {theirs}".rjust(15) for ours, theirs in pairs)
                print(f"{name:30} {target}", *cells, flush=True)


if __name__ == "__main__":
    main()
