"""Programs at the sizes of real models, with tiles that suit a GPU, and checks of their Triton.

`python -m tests.backends.gpu_programs [FILE ...]` compiles them all for every target. With HLO
files, it compiles their fusions instead, each at the sizes that XLA chose for a GPU.
"""

import re
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import jax
import jax.numpy as jnp
import torch

import symtile
from benchmarks.gpu_compiler import (
    SHARED_BYTES,
    TARGETS,
    compiled,
    imported,
    meta_tensors,
    register_use,
    sass_loops,
)
from benchmarks.gpu_resources import causal_attention

F32, BF16 = jnp.float32, jnp.bfloat16


class Case(NamedTuple):
    """`sizes` cut the loops too if there are more of them than the output has axes."""

    function: object
    args: list
    sizes: tuple
    dots: int = 0
    is_aligned: bool = True

    def kernel(self):
        program = symtile.from_jax(self.function, *self.args)
        has_loops = len(self.sizes) > len(program.outputs[0].shape)
        return program.analyze(reductions=has_loops).kernel(self.sizes)


def of(dtype, *shapes):
    return [jax.ShapeDtypeStruct(shape, dtype) for shape in shapes]


def layer_norm(x, gain, bias):
    centred = x - x.mean(-1, keepdims=True)
    return centred * jax.lax.rsqrt((centred**2).mean(-1, keepdims=True) + 1e-5) * gain + bias


def rms_norm(x, gain):
    wide = x.astype(F32)
    return (wide * jax.lax.rsqrt((wide**2).mean(-1, keepdims=True) + 1e-6)).astype(x.dtype) * gain


def rotary(x, cos, sin):
    (a, b), cos, sin = jnp.split(x, 2, -1), cos[:, None], sin[:, None]
    return jnp.concatenate([a * cos - b * sin, b * cos + a * sin], -1)


def merged_attention(q, k, v):
    return causal_attention(q, k, v).reshape(*q.shape[:2], -1)


def grouped_attention(q, k, v):
    return causal_attention(q, jnp.repeat(k, 4, 2), jnp.repeat(v, 4, 2))


def windowed_attention(q, k, v):
    scores = jnp.einsum("hqd,hkd->hqk", q, k, preferred_element_type=F32) / 8
    distance = jnp.arange(q.shape[1])[:, None] - jnp.arange(k.shape[1])
    weights = jax.nn.softmax(jnp.where((distance >= 0) & (distance < 1024), scores, -jnp.inf))
    return weights.astype(v.dtype) @ v


def convolution(x, w, stride=1, layout=("NHWC", "HWIO", "NHWC")):
    return jax.lax.conv_general_dilated(x, w, (stride, stride), "SAME", dimension_numbers=layout)


def int4_matmul(x, packed, scales):
    """Two weights in each byte along the depth, and a scale for each 128 of them."""
    nibbles = jnp.stack([packed & 15, packed >> 4], 1).reshape(-1, 128, packed.shape[1])
    weights = (nibbles.astype(x.dtype) - 8) * scales[:, None]
    return x @ weights.reshape(x.shape[1], -1)


def cross_entropy(logits, labels):
    return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], 1)[:, 0]


def patches(x):
    return x.reshape(32, 3, 14, 16, 14, 16).transpose(0, 2, 4, 3, 5, 1).reshape(32, 196, 768)


def pixel_shuffle(x):
    return x.reshape(8, 16, 3, 3, 64, 64).transpose(0, 1, 4, 2, 5, 3).reshape(8, 16, 192, 192)


def qkv(*shape):
    return of(BF16, shape, shape, shape)


CASES = {
    "softmax": Case(jax.nn.softmax, of(F32, (4096, 1024)), (4, 1024)),
    "odd softmax": Case(jax.nn.softmax, of(F32, (8, 1000, 777)), (1, 4, 777), is_aligned=False),
    "long softmax": Case(jax.nn.softmax, of(F32, (64, 150000)), (1, 4096, 4096)),
    "cross-entropy": Case(cross_entropy, of(F32, (4096, 128256)) + of(jnp.int32, (4096,)), (1,)),
    "layer norm": Case(layer_norm, of(F32, (8192, 768), (768,), (768,)), (4, 768)),
    "RMS norm": Case(rms_norm, of(BF16, (4, 2048, 4096), (4096,)), (1, 1, 4096)),
    "column sums": Case(lambda x: (x * x).sum(0), of(F32, (2048, 4096)), (64, 64)),
    "transpose": Case(jnp.transpose, of(F32, (4096, 1000)), (64, 64)),
    "transpose of three axes": Case(jnp.transpose, of(F32, (256, 96, 512)), (64, 1, 64)),
    "split heads": Case(
        lambda x: x.reshape(8, 1024, 12, 64).transpose(0, 2, 1, 3),
        of(BF16, (8, 1024, 768)),
        (1, 1, 64, 64),
    ),
    "merged heads": Case(
        lambda x, rest: x.transpose(0, 2, 1, 3).reshape(8, 1024, 960) + rest,
        of(BF16, (8, 12, 1024, 80), (8, 1024, 960)),
        (1, 32, 80),
    ),
    "patches": Case(patches, of(F32, (32, 3, 224, 224)), (1, 2, 768), is_aligned=False),
    "pixel shuffle": Case(
        pixel_shuffle, of(F32, (8, 144, 64, 64)), (1, 1, 6, 192), is_aligned=False
    ),
    "rotary": Case(rotary, of(BF16, (2, 2048, 32, 128), (2048, 64), (2048, 64)), (1, 1, 16, 128)),
    "embedding": Case(
        lambda table, ids: table[ids], of(BF16, (32000, 4096)) + of(jnp.int32, (8192,)), (4, 1024)
    ),
    "matmul": Case(jnp.matmul, of(BF16, (4096, 4096), (4096, 4096)), (128, 128, 64), 1),
    "ragged matmul": Case(jnp.matmul, of(BF16, (1000, 4000), (4000, 2000)), (128, 128, 64), 1),
    "float32 matmul": Case(jnp.matmul, of(F32, (2048, 2048), (2048, 2048)), (64, 64, 32), 1),
    "int8 matmul": Case(
        lambda x, w: jnp.matmul(x, w.T, preferred_element_type=jnp.int32),
        of(jnp.int8, (4096, 4096), (4096, 4096)),
        (128, 128, 128),
        1,
    ),
    "int8 weights": Case(
        lambda x, w, bias: jax.nn.gelu(x @ w.astype(BF16) + bias),
        of(BF16, (512, 4096)) + of(jnp.int8, (4096, 11008)) + of(BF16, (11008,)),
        (128, 128, 64),
        1,
    ),
    "int4 weights": Case(
        int4_matmul,
        of(BF16, (512, 4096)) + of(jnp.uint8, (2048, 11008)) + of(BF16, (32, 11008)),
        (64, 128, 64),
        1,
    ),
    "gated MLP": Case(
        lambda x, gate, up: jax.nn.silu(x @ gate) * (x @ up),
        of(BF16, (1024, 4096), (4096, 14336), (4096, 14336)),
        (128, 64, 64),
        2,
    ),
    "projection to heads": Case(
        lambda x, w: jnp.einsum("bsd,dhe->bhse", x, w),
        of(BF16, (8, 1024, 1024), (1024, 16, 64)),
        (1, 2, 128, 64, 64),
        1,
    ),
    "convolution": Case(
        convolution, of(BF16, (32, 56, 56, 64), (3, 3, 64, 128)), (1, 8, 8, 128), 1
    ),
    "strided convolution": Case(
        lambda x, w: convolution(x, w, 2),
        of(BF16, (32, 56, 56, 512), (3, 3, 512, 256)),
        (4, 4, 4, 128),
        1,
    ),
    "attention": Case(causal_attention, qkv(2, 1024, 16, 64), (1, 128, 1, 64, 64, 64), 4),
    "odd attention": Case(causal_attention, qkv(2, 1000, 16, 64), (1, 64, 1, 64, 64, 64), 4),
    "heads of 80": Case(causal_attention, qkv(2, 1024, 16, 80), (1, 128, 1, 80, 64, 80), 4),
    "two heads in a tile": Case(merged_attention, qkv(2, 1024, 16, 64), (1, 64, 128, 32, 64), 4),
    "grouped heads": Case(
        grouped_attention,
        of(BF16, (1, 1024, 32, 128), (1, 1024, 8, 128), (1, 1024, 8, 128)),
        (1, 128, 1, 128, 64, 128),
        4,
    ),
    "windowed attention": Case(windowed_attention, qkv(16, 8192, 64), (1, 64, 64, 64, 64), 6),
}


def compiled_for(kernel, target, folder):
    """The module is imported as it would be with the build of torch for that target."""
    with mock.patch.object(torch.version, "hip", "6.4" if target == "gfx942" else None):
        module = imported(kernel.source("triton"), folder)
    return compiled(lambda: module.run(*meta_tensors(kernel)), target)


def faults(built, target, *, is_aligned):
    """What an expert would not leave in a compiled kernel."""
    found = ["too much shared memory"] if built.metadata.shared > SHARED_BYTES[target] else []
    found += ["spills"] if register_use(built)[1] else []
    if target == "gfx942":
        return found
    ptx = built.asm["ptx"]
    if is_aligned and not re.search(r"ld\.global\S*\.v4|cp\.async\.cg", ptx):
        found.append("no load of 16 bytes")
    has_looped_dot = re.search(r"^ {6,}\S+ = tt\.dot", built.asm["ttir"], re.MULTILINE)
    if has_looped_dot and "cp.async" not in ptx:
        found.append("not pipelined")
    for loop in sass_loops(built) if has_looped_dot else ():
        products, waits = (sum(word in x for x in loop) for word in ("GMMA", "WARPGROUP.DEPBAR"))
        found += ["a wait after each product"] if waits >= products > 4 else []
    return found


def _fusions(paths):
    for path in paths:
        text = Path(path).read_text()
        for name, fusion in symtile.load_hlo(text).fusions.items():
            analysis = fusion.analyze()
            chosen = re.search(rf'%{re.escape(name)} = .*"sizes":\[(.*?)\]', text)
            sizes = [32, *[1] * (len(analysis.shape) - 2), 32]  # where XLA uses no Triton
            sizes = list(map(int, re.findall(r"\d+", chosen[1]))) if chosen else sizes
            yield f"{Path(path).stem} {name}", analysis.kernel(sizes), False


def main(paths):
    cases = ((name, case.kernel(), case.is_aligned) for name, case in CASES.items())
    with tempfile.TemporaryDirectory() as folder:
        for name, kernel, is_aligned in _fusions(paths) if paths else cases:
            for target in TARGETS:
                built = compiled_for(kernel, target, Path(folder))
                found = faults(built, target, is_aligned=is_aligned)
                print(f"{name:50} {kernel.sizes!s:28} {target:7}", ", ".join(found) or "ok")


if __name__ == "__main__":
    main(sys.argv[1:])
