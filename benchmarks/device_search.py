"""The ten best tilings for a device with their figures, from a new analysis."""

import random
import statistics
from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp

import symtile
from benchmarks.harness import Row, best_time, main

GROUP = "The ten best tilings for a device"


def attention(q: jax.Array, k: jax.Array, v: jax.Array) -> jax.Array:
    return jax.nn.dot_product_attention(q, k, v, is_causal=True)


def convolution(x: jax.Array, w: jax.Array) -> jax.Array:
    layouts = ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(x, w, (1, 1), "SAME", dimension_numbers=layouts)


def pool(x: jax.Array) -> jax.Array:
    return jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME")


def normalized_again(x: jax.Array) -> jax.Array:
    for _ in range(20):
        x = jnp.tanh(x - x.mean(-1, keepdims=True))
    return x


def programs(rng: random.Random) -> Iterator[tuple[str, Callable, list[tuple[int, ...]]]]:
    m, n, k, tokens = (128 * rng.randint(4, 96) for _ in range(4))
    batch, side, width = rng.randint(2, 32), rng.randint(14, 112), rng.choice([64, 80, 128])
    yield "matmul", jnp.matmul, [(m, k), (k, n)]
    yield "matmul of few rows", jnp.matmul, [(batch, k), (k, n)]
    yield "batched matmul", jnp.matmul, [(batch, m, width), (batch, width, n)]
    yield "matmul, bias and gelu", lambda x, w, b: jax.nn.gelu(x @ w + b), [(m, k), (k, n), (n,)]
    yield "gated MLP", lambda x, g, u: jax.nn.silu(x @ g) * (x @ u), [(m, k), (k, n), (k, n)]
    yield "causal attention", attention, [(batch, tokens, 16, width)] * 3
    yield "grouped attention", attention, [(batch, tokens, heads, width) for heads in (32, 8, 8)]
    yield "softmax", jax.nn.softmax, [(batch, m, n)]
    yield "long log-softmax", jax.nn.log_softmax, [(m, 100_000 + n)]
    yield "layer norm", jax.nn.standardize, [(batch, tokens, k)]
    yield "column sum", lambda x: x.sum(0), [(m, n)]
    yield "transpose", jnp.transpose, [(m, n)]
    yield "transpose, rank 6", jnp.transpose, [tuple(rng.randint(8, 40) for _ in range(6))]
    yield "elementwise", jnp.add, [(batch, tokens, 16, width)] * 2
    yield "convolution", convolution, [(batch, side, side, width), (3, 3, width, 256)]
    yield "max pool", pool, [(batch, side, side, width)]
    yield "20 normalizations", normalized_again, [(m, 1024)]


def ten_best(analysis: symtile.Analysis, device: str) -> None:
    if not [tiling.summary() for tiling in analysis.tilings(device).best(10)]:
        raise AssertionError(f"{analysis} has no tiling for the {device}")


def run(seed: int, quick: bool) -> list[Row]:
    rows = []
    for device in ["h100", "tpu-v5e"] if quick else symtile.DEVICES:
        times = {}
        for name, function, shapes in programs(random.Random(seed)):
            arguments = [jax.ShapeDtypeStruct(shape, jnp.bfloat16) for shape in shapes]
            analysis = symtile.from_jax(function, *arguments).analyze(reductions=True)
            # One run, as later ones would find the caches of the simplifier full.
            times[name] = best_time(lambda a=analysis, d=device: ten_best(a, d), budget=0, runs=1)
        rows += [Row(GROUP, f"{name}; {device}", t, limit=0.5) for name, t in times.items()]
        rows.append(Row(GROUP, f"median; {device}", statistics.median(times.values()), limit=0.02))
    return rows


if __name__ == "__main__":
    main(run)
