"""Seeded programs of many kinds, shapes and element types, and configs to compile them at."""

import math
import random
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

import symtile
from symtile.backends.triton.lanes import padded
from symtile.dtypes import ELEMENTS
from symtile.kernel.body import ir
from symtile.tuning.devices.ranking import DeviceTilings

F32, F16, BF16, S8, S32 = jnp.float32, jnp.float16, jnp.bfloat16, jnp.int8, jnp.int32

MOST_ELEMENTS_OF_A_THREAD = 256
"""More than a thread has registers. Larger tiles take minutes to compile."""

Traced = tuple[Callable, list[jax.ShapeDtypeStruct]]


class Config(NamedTuple):
    sizes: tuple[int, ...]
    warps: int
    stages: int


def of(dtype, *shapes):
    return [jax.ShapeDtypeStruct(shape, dtype) for shape in shapes]


def length(draw: random.Random, least: int = 256, most: int = 8192) -> int:
    """Most often a multiple of 128, as in real models, and otherwise of 16, 8, 2 or 1."""
    unit = draw.choice([128] * 8 + [16, 8, 8, 2, 1])
    return max(round(2 ** draw.uniform(math.log2(least), math.log2(most)) / unit), 1) * unit


def half(draw: random.Random):
    return draw.choice([F16, BF16])


def any_float(draw: random.Random):
    return draw.choice([F32, F32, F16, BF16])


# Dots


def matmul(draw: random.Random) -> Traced:
    dtype = draw.choice([F16, F16, BF16, BF16, F32, F32, S8, jnp.float8_e4m3fn, jnp.float8_e5m2])
    result = S32 if dtype == S8 else draw.choice([F32, dtype if dtype in (F16, BF16) else BF16])
    extents = {"m": length(draw), "n": length(draw), "k": length(draw)}
    left, right = draw.choice(["mk", "mk", "km"]), draw.choice(["kn", "nk"])
    formula = f"{left},{right}->{draw.choice(['mn'] * 5 + ['nm'])}"
    total = S32 if dtype == S8 else F32
    return (
        lambda x, w: jnp.einsum(formula, x, w, preferred_element_type=total).astype(result),
        of(dtype, *(tuple(map(extents.get, side)) for side in (left, right))),
    )


def matmul_with_epilogue(draw: random.Random) -> Traced:
    m, n, k = (length(draw) for _ in range(3))
    epilogue = draw.choice(
        [
            lambda y, bias, rest: jax.nn.gelu(y + bias),
            lambda y, bias, rest: jax.nn.relu(y + bias),
            lambda y, bias, rest: y + rest,
            lambda y, bias, rest: jax.nn.silu(y + bias) * rest,
            lambda y, bias, rest: jnp.tanh(y) * rest[:, :1] + bias,
        ]
    )
    dtype = draw.choice([F16, BF16, BF16, F32])
    return lambda x, w, *more: epilogue(x @ w, *more), of(dtype, (m, k), (k, n), (n,), (m, n))


def quantized_matmul(draw: random.Random) -> Traced:
    m, n, k, dtype = length(draw, 16, 4096), length(draw), 128 * draw.randint(4, 64), half(draw)

    def from_nibbles(x, packed, scales):
        nibbles = jnp.stack([packed & 15, packed >> 4], 1).reshape(-1, 128, n)
        return x @ ((nibbles.astype(dtype) - 8) * scales[:, None]).reshape(k, n)

    def in_groups(x, w, scales):
        return x @ (w.reshape(-1, 128, n).astype(dtype) * scales[:, None]).reshape(k, n)

    def in_integers(x, w, rows, columns):
        product = jnp.matmul(x, w.T, preferred_element_type=S32)
        return (product * rows[:, None] * columns).astype(dtype)

    x, scale, groups = of(dtype, (m, k), (n,), (k // 128, n))
    return draw.choice(
        [
            (lambda x, w, s: x @ w.astype(dtype) * s, [x, *of(S8, (k, n)), scale]),
            (lambda x, w, s: x @ (w.astype(dtype) * s[:, None]).T, [x, *of(S8, (n, k)), scale]),
            (lambda w, x: w.astype(dtype) @ x.T, [*of(S8, (n, k)), x]),
            (from_nibbles, [x, *of(jnp.uint8, (k // 2, n)), groups]),
            (in_groups, [x, *of(S8, (k, n)), groups]),
            (in_integers, of(S8, (m, k), (n, k)) + of(F32, (m,), (n,))),
        ]
    )


def matmul_with_prologue(draw: random.Random) -> Traced:
    (m, n, k), dtype = (length(draw) for _ in range(3)), half(draw)
    x, w, gain = of(dtype, (m, k), (k, n), (k,))
    return draw.choice(
        [
            (lambda x, w: x.astype(dtype) @ w, [*of(F32, (m, k)), w]),
            (lambda x, w: x.astype(dtype) @ w.astype(dtype), of(F32, (m, k), (k, n))),
            (lambda x, y, w: (jax.nn.silu(x) * y) @ w, [x, x, w]),
            (lambda x, gain, w: rms_norm(x, gain) @ w, [x, gain, w]),
            (lambda x, ids, w: x[ids] @ w, [x, *of(S32, (length(draw),)), w]),
        ]
    )


def gated_mlp(draw: random.Random) -> Traced:
    m, n, k = (length(draw) for _ in range(3))
    gate = draw.choice([jax.nn.silu, jax.nn.gelu])
    return lambda x, g, u: gate(x @ g) * (x @ u), of(half(draw), (m, k), (k, n), (k, n))


def batched_dot(draw: random.Random) -> Traced:
    formula = draw.choice(
        ["bmk,bkn->bmn", "bmk,bnk->bmn", "bmk,kn->bmn", "mbk,nbk->bmn", "bmk,khn->bhmn", "mk,k->m"]
    )
    extents = {"b": draw.choice([3, 8, 32]), "h": draw.choice([4, 12])}
    extents |= {name: length(draw, 64, 1024) for name in "mnk"}
    shapes = [tuple(map(extents.get, side)) for side in formula.partition("-")[0].split(",")]
    return lambda x, y: jnp.einsum(formula, x, y), of(draw.choice([F16, BF16, F32]), *shapes)


def attention(draw: random.Random) -> Traced:
    form = draw.choice(["plain", "causal", "causal", "window", "bias", "capped", "grouped"])
    order, heads = draw.choice(["bhtd", "bthd"]), draw.choice([8, 16])
    width, tokens = draw.choice([32, 64, 64, 80, 128, 128]), length(draw, 512, 4096)
    queries, keys = order.replace("t", "q"), order.replace("t", "k")

    def attend(q, k, v, bias):
        if form == "grouped":
            k, v = (jnp.repeat(x, 4, order.index("h")) for x in (k, v))
        scores = jnp.einsum(f"{queries},{keys}->bhqk", q, k, preferred_element_type=F32)
        scores, distance = scores * width**-0.5, jnp.arange(tokens)[:, None] - jnp.arange(tokens)
        scores = scores + bias if form == "bias" else scores
        scores = 30 * jnp.tanh(scores / 30) if form == "capped" else scores
        if form in ("causal", "grouped", "window"):
            is_seen = (distance >= 0) & (distance < 256) if form == "window" else distance >= 0
            scores = jnp.where(is_seen, scores, -jnp.inf)
        return jnp.einsum(f"bhqk,{keys}->{queries}", jax.nn.softmax(scores).astype(v.dtype), v)

    def shape(heads: int) -> tuple[int, ...]:
        return tuple({"b": 2, "h": heads, "t": tokens, "d": width}[name] for name in order)

    shared = shape(heads // 4 if form == "grouped" else heads)
    dtype = draw.choice([F16, BF16] * 4 + [F32])
    return attend, of(dtype, shape(heads), shared, shared, (heads, tokens, tokens))


def convolution(draw: random.Random) -> Traced:
    side, taps, stride = draw.choice([14, 28, 56, 64]), draw.choice([1, 3, 3]), draw.choice([1, 2])
    inputs, outputs = (draw.choice([32, 64, 96, 128, 256]) for _ in range(2))
    layout = draw.choice([("NHWC", "HWIO", "NHWC")] * 3 + [("NCHW", "OIHW", "NCHW")])
    images, filters = {"N": 16, "C": inputs}, {"I": inputs, "O": outputs}
    shapes = [images.get(x, side) for x in layout[0]], [filters.get(x, taps) for x in layout[1]]
    return (
        lambda x, w: jax.lax.conv_general_dilated(x, w, [stride] * 2, "SAME", None, None, layout),
        of(half(draw), *shapes),
    )


# Programs with no dot


def rms_norm(x, gain):
    wide = x.astype(F32)
    return (wide * jax.lax.rsqrt((wide**2).mean(-1, keepdims=True) + 1e-6)).astype(x.dtype) * gain


def layer_norm(x, gain, bias):
    centred = x - x.mean(-1, keepdims=True)
    return centred * jax.lax.rsqrt((centred**2).mean(-1, keepdims=True) + 1e-5) * gain + bias


def row_wise(draw: random.Random) -> Traced:
    rows, width = length(draw), length(draw, 128, 32768)
    x, gain = of(any_float(draw), (rows, width), (width,))

    def cross_entropy(logits, labels):
        return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], 1)[:, 0]

    return draw.choice(
        [
            (jax.nn.softmax, [x]),
            (jax.nn.log_softmax, [x]),
            (layer_norm, [x, gain, gain]),
            (rms_norm, [x, gain]),
            (lambda x, rest, gain: rms_norm(x + rest, gain), [x, x, gain]),
            (lambda y, dy: y * (dy - (y * dy).sum(-1, keepdims=True)), [x, x]),
            (cross_entropy, [x, *of(S32, (rows,))]),
            (lambda x: x.argmax(-1), [x]),
            (lambda x: (x * 127 / abs(x).max(-1, keepdims=True)).astype(S8), [x]),
        ]
    )


def column_reduction(draw: random.Random) -> Traced:
    (x,) = of(any_float(draw), (length(draw), length(draw)))
    return draw.choice(
        [
            (lambda x: x.sum(0), [x]),
            (lambda x: x.max(0), [x]),
            (lambda x: x.var(0), [x]),
            (lambda x, y: (x * y).sum(0), [x, x]),
            (lambda x: jax.nn.softmax(x, 0), [x]),
        ]
    )


def transpose(draw: random.Random) -> Traced:
    dtype, (m, n) = draw.choice([F32, F32, BF16, S8]), (length(draw, 64, 4096) for _ in range(2))
    order = draw.choice([(0, 2, 1), (2, 1, 0), (1, 0, 2), (2, 0, 1)])
    return draw.choice(
        [
            (jnp.transpose, of(dtype, (m, n))),
            (lambda x, y: x.T + y, of(dtype, (m, n), (n, m))),
            (lambda x: x.transpose(order), of(dtype, (48, m, n))),
            (lambda x: x.transpose(0, 2, 1, 3).reshape(4, m, -1), of(dtype, (4, 12, m, 80))),
            (lambda x: x.transpose(0, 3, 1, 4, 2).reshape(8, 128, -1), of(dtype, (8, 2, 2, 64, n))),
        ]
    )


def elementwise(draw: random.Random) -> Traced:
    dtype, (m, n) = any_float(draw), (length(draw) for _ in range(2))
    x, row, column = of(dtype, (m, n), (n,), (m, 1))

    def rotary(x, cos, sin):
        (a, b), cos, sin = jnp.split(x, 2, -1), cos[:, None], sin[:, None]
        return jnp.concatenate([a * cos - b * sin, b * cos + a * sin], -1)

    return draw.choice(
        [
            (lambda x, bias: jax.nn.gelu(x + bias), [x, row]),
            (lambda x, y, z: jax.nn.silu(x) * y + z, [x, x, x]),
            (lambda x, row, column: x * row + column, [x, row, column]),
            (lambda x: jnp.pad(x, ((1, 1), (3, 5))), [x]),
            (lambda x, y: jnp.concatenate([x, y], 1), [x, x]),
            (rotary, of(dtype, (m, 16, 128), (m, 64), (m, 64))),
        ]
    )


def gather(draw: random.Random) -> Traced:
    dtype, count, width = any_float(draw), length(draw), length(draw, 64, 4096)
    table, rest, ids = *of(dtype, (32000, width), (count, width)), *of(S32, (count,))
    return draw.choice(
        [
            (lambda table, ids: table[ids], [table, ids]),
            (lambda table, ids, rest: table[ids] * 8 + rest, [table, ids, rest]),
            (lambda table, ids: table[ids].sum(1), [table, *of(S32, (count, 8))]),
            (lambda x, ids: jnp.take_along_axis(x, ids, 1), [rest, *of(S32, (count, 128))]),
        ]
    )


def window(draw: random.Random) -> Traced:
    side, channels, taps = draw.choice([28, 56, 112]), draw.choice([32, 64, 96]), draw.randint(2, 3)
    x, filters = of(any_float(draw), (16, side, side, channels), (taps, taps, 1, channels))
    pool = (1, taps, taps, 1), (1, 2, 2, 1), "SAME"

    def depthwise(x, w):
        layout = "NHWC", "HWIO", "NHWC"
        return jax.lax.conv_general_dilated(x, w, (1, 1), "SAME", None, None, layout, channels)

    return draw.choice(
        [
            (lambda x: jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, *pool), [x]),
            (lambda x: jax.lax.reduce_window(x, 0.0, jax.lax.add, *pool) / taps**2, [x]),
            (depthwise, [x, filters]),
            (lambda x: x[:, :-2] + x[:, 2:] - 2 * x[:, 1:-1], [x]),
        ]
    )


KINDS = [
    *(matmul, row_wise, attention, matmul_with_epilogue, transpose, quantized_matmul),
    *(column_reduction, convolution, matmul, elementwise, gated_mlp, row_wise, batched_dot),
    *(gather, attention, matmul_with_prologue, window),
]


def sample_program(seed: int, number: int) -> tuple[str, symtile.Analysis]:
    """The kinds take turns, so any run of numbers has them all."""
    kind = KINDS[number % len(KINDS)]
    function, args = kind(random.Random(f"{seed} {number}"))
    return kind.__name__, symtile.from_jax(function, *args).analyze(reductions=True)


def sample_config(tilings: DeviceTilings, draw: random.Random) -> Config:
    """Sizes, warps and stages that a person might try. No estimate has a say in them.

    A dot's sides are from 16 to 256 where the shapes allow, and its batch is mostly 1.
    """
    first, axes = tilings.templates.first, tilings.templates.axes
    tiles = {first.tuned_axes(x.lanes) for x in first.statements if not isinstance(x, ir.ForLoop)}
    limits = dict.fromkeys(tiles, (1, math.inf))
    for op in first.statements:
        if isinstance(op, ir.DotLanes):
            batch, *sides = map(first.tuned_axes, (*ir.matrix_lanes(op), op.reduced))
            if all(math.prod(axes[n].extent for n in side) >= 16 for side in sides):
                limits |= {batch: (1, draw.choice([1] * 7 + [2]))} | dict.fromkeys(sides, (16, 256))
                limits[sides[-1]] = (max(256 // ELEMENTS[op.operands[0].element].bits, 16), 256)
    has_dots = any(most < math.inf for _, most in limits.values())
    warps, stages = draw.choice([2, 4, 4, 4, 8, 8, 16]), draw.choice([1, 2, 2, 3, 3, 4, 5])
    while True:
        sizes = [min(1 << draw.randint(0, x.extent.bit_length()), x.extent) for x in axes]
        if draw.random() < 0.9:  # passes over one row mostly take one size, and heads are whole
            alike = {}
            for number, axis in enumerate(axes):
                is_head = has_dots and sum(x.extent == axis.extent <= 128 for x in axes) > 1
                if is_head and axis.extent >= 32:
                    sizes[number] = axis.extent
                elif not has_dots:
                    sizes[number] = alike.setdefault(axis.extent, sizes[number])
        volumes = {key: math.prod(padded(sizes[n]) for n in key) for key in limits}
        is_within = all(least <= volumes[key] <= most for key, (least, most) in limits.items())
        if is_within and 256 <= max(volumes.values()) <= MOST_ELEMENTS_OF_A_THREAD * 32 * warps:
            return Config(tilings.templates.given_sizes(sizes), warps, stages if has_dots else 1)
