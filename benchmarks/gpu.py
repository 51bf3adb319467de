"""Emitted Triton kernels on a GPU, against torch eager and `torch.compile`.

Each program is written plainly twice: in JAX, for symtile to trace, and in torch, for the peers.
A kernel is checked against torch in float32 before it is timed. With no GPU there are no rows.
"""

import functools
import importlib.util
import statistics
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import torch
import torch.nn.functional as F

import symtile
from benchmarks.harness import Row, Target, main

ROW_WISE, ATTENTION, MATMULS = "GPU: row-wise", "GPU: attention", "GPU: matmuls"
COMPILED = Target("torch.compile", 1.0, mean=True)
TARGETS = {
    ROW_WISE: (Target("eager", 2.0, mean=True), COMPILED),
    ATTENTION: (Target("eager", 2.0, mean=True), COMPILED),
    MATMULS: (COMPILED,),
}
SAMPLES = 30
CACHE_BYTES = 256 * 2**20
"""More than any L2 cache holds. It is written before each timed call."""


class Scale(NamedTuple):
    """The sizes of a model."""

    tokens: int
    width: int
    hidden: int
    words: int
    heads: int


class Case(NamedTuple):
    """`tiles` are the sizes to try: those of the output, and then those of any loops."""

    group: str
    name: str
    in_jax: Callable
    in_torch: Callable
    args: tuple[torch.Tensor, ...]
    tiles: list[tuple[int, ...]]

    def sources(self) -> list[str]:
        types = [
            jax.ShapeDtypeStruct(tuple(x.shape), str(x.dtype).removeprefix("torch."))
            for x in self.args
        ]
        program = symtile.from_jax(self.in_jax, *types)
        has_loops = len(self.tiles[0]) > len(program.outputs[0].shape)
        analysis = program.analyze(reductions=has_loops)
        return [analysis.kernel(sizes).source("triton") for sizes in self.tiles]

    def check(self, result: torch.Tensor) -> None:
        """Raises unless `result` is right, to a few roundings of 16 bits."""
        exact = self.in_torch(*(x.float() if x.is_floating_point() else x for x in self.args))
        floor = 0.02 * exact.square().mean().sqrt().item()
        torch.testing.assert_close(result.float(), exact, rtol=0.02, atol=floor)


def jax_layer_norm(x, gain, bias):
    wide = x.astype(jnp.float32)
    centred = wide - wide.mean(-1, keepdims=True)
    normed = centred * jax.lax.rsqrt((centred**2).mean(-1, keepdims=True) + 1e-5)
    return (normed * gain + bias).astype(x.dtype)


def torch_layer_norm(x, gain, bias):
    wide = x.float()
    centred = wide - wide.mean(-1, keepdim=True)
    normed = centred * torch.rsqrt((centred**2).mean(-1, keepdim=True) + 1e-5)
    return (normed * gain + bias).to(x.dtype)


def jax_rms_norm(x, residual, gain):
    wide = x.astype(jnp.float32) + residual
    return (wide * jax.lax.rsqrt((wide**2).mean(-1, keepdims=True) + 1e-6) * gain).astype(x.dtype)


def torch_rms_norm(x, residual, gain):
    wide = x.float() + residual
    return (wide * torch.rsqrt((wide**2).mean(-1, keepdim=True) + 1e-6) * gain).to(x.dtype)


def jax_cross_entropy(logits, labels):
    wide = logits.astype(jnp.float32)
    return jax.nn.logsumexp(wide, -1) - wide[jnp.arange(len(labels)), labels]


def torch_cross_entropy(logits, labels):
    return F.cross_entropy(logits.float(), labels.long(), reduction="none")


def jax_attention(q, k, v, *, is_causal):
    scores = jnp.einsum("hqd,hkd->hqk", q, k, preferred_element_type=jnp.float32)
    scores *= q.shape[-1] ** -0.5
    if is_causal:
        scores = jnp.where(jnp.tri(q.shape[1], dtype=bool), scores, -jnp.inf)
    return jax.nn.softmax(scores).astype(v.dtype) @ v


def torch_attention(q, k, v, *, is_causal):
    scores = q @ k.mT * q.shape[-1] ** -0.5
    if is_causal:
        is_seen = torch.ones(scores.shape[1:], dtype=torch.bool, device=q.device).tril()
        scores = scores.masked_fill(~is_seen, -torch.inf)
    return scores.softmax(-1) @ v


def cases(scale: Scale, seed: int, device: str, dtype: torch.dtype) -> Iterator[Case]:
    tokens, width, hidden, words, heads = scale
    generator = torch.Generator(device).manual_seed(seed)

    def normal(*shape: int, spread: float = 1.0) -> torch.Tensor:
        return (torch.randn(shape, generator=generator, device=device) * spread).to(dtype)

    x, gain, bias, rows = (
        normal(tokens, width),
        normal(width),
        normal(width),
        [(1, width), (2, width)],
    )
    row_wise = functools.partial(Case, ROW_WISE)
    yield row_wise(
        "scaled softmax",
        lambda x, bias: jax.nn.softmax(x.astype(jnp.float32) * 0.5 + bias).astype(x.dtype),
        lambda x, bias: (x.float() * 0.5 + bias).softmax(-1).to(x.dtype),
        (x, bias),
        rows,
    )
    yield row_wise("layer norm", jax_layer_norm, torch_layer_norm, (x, gain, bias), rows)
    args = (x, normal(tokens, width), gain)
    yield row_wise("RMS norm with a residual", jax_rms_norm, torch_rms_norm, args, rows)
    labels = torch.randint(words, (tokens,), generator=generator, device=device, dtype=torch.int32)
    args, steps = (normal(tokens, words), labels), [(1, 2048), (1, 8192)]
    yield row_wise("cross-entropy", jax_cross_entropy, torch_cross_entropy, args, steps)

    head = width // heads
    args = tuple(normal(heads, tokens, head) for _ in range(3))
    tiles = [(1, queries, head, 64, head) for queries in (64, 128)]
    for name, is_causal in (("attention", False), ("causal attention", True)):
        both = (functools.partial(f, is_causal=is_causal) for f in (jax_attention, torch_attention))
        yield Case(ATTENTION, name, *both, args, tiles)

    gate, up = (normal(width, hidden, spread=width**-0.5) for _ in range(2))
    matmul, tiles = functools.partial(Case, MATMULS), [(128, 128, 64), (128, 256, 64)]
    yield matmul(
        "matmul, bias and GELU",
        lambda x, w, bias: jax.nn.gelu(x @ w + bias),
        lambda x, w, bias: F.gelu(x @ w + bias, approximate="tanh"),
        (x, up, normal(hidden)),
        tiles,
    )
    yield matmul(
        "matmul and a residual",
        lambda x, w, residual: x @ w + residual,
        lambda x, w, residual: x @ w + residual,
        (x, up, normal(tokens, hidden)),
        tiles,
    )
    yield matmul(
        "gated MLP",
        lambda x, gate, up: jax.nn.silu(x @ gate) * (x @ up),
        lambda x, gate, up: F.silu(x @ gate) * (x @ up),
        (x, gate, up),
        [(128, 64, 64), (128, 128, 32)],
    )


def gpu_time(call: Callable[[], object]) -> float:
    """The median seconds between CUDA events around a call, which starts with a cold L2 cache."""
    scratch = torch.empty(CACHE_BYTES, dtype=torch.uint8, device="cuda")
    events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(SAMPLES)]
    call()  # compiles
    for start, end in events:
        scratch.zero_()
        start.record()
        call()
        end.record()
    torch.cuda.synchronize()
    return statistics.median(start.elapsed_time(end) for start, end in events) / 1e3


def measure(case: Case, folder: Path) -> Row:
    """The row is that of the fastest of the case's tiles, which it names."""
    from benchmarks.gpu_compiler import imported

    times = {}
    for sizes, source in zip(case.tiles, case.sources(), strict=True):
        call = functools.partial(imported(source, folder).run, *case.args)
        case.check(*call())
        times[sizes] = gpu_time(call)
    torch.compiler.reset()
    peers = {"eager": case.in_torch, "torch.compile": torch.compile(case.in_torch, dynamic=False)}
    peer_times = {name: gpu_time(functools.partial(f, *case.args)) for name, f in peers.items()}
    best = min(times, key=times.get)
    return Row(case.group, f"{case.name} {best}", times[best], peer_times, TARGETS[case.group])


def run(seed: int, quick: bool) -> list[Row]:
    if not (torch.cuda.is_available() and importlib.util.find_spec("triton")):
        print("The gpu family needs Triton and a GPU, so it has no rows here.")
        return []
    scale = Scale(1024, 1024, 4096, 32000, 16) if quick else Scale(4096, 4096, 14336, 128256, 32)
    with tempfile.TemporaryDirectory() as folder:
        return [measure(case, Path(folder)) for case in cases(scale, seed, "cuda", torch.bfloat16)]


if __name__ == "__main__":
    main(run)
