"""Programs whose arrays are larger than a TPU's blocks, with sizes and a mark of their lowering."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

RNG = np.random.default_rng(0)


def f32(*shape):
    return RNG.standard_normal(shape).astype(np.float32)


def bf16(*shape):
    return f32(*shape).astype(jnp.bfloat16)


def integers(high, *shape, dtype=np.int32):
    return RNG.integers(-3, high, shape).astype(dtype)


def convolution(x, w):
    return lax.conv_general_dilated(x, w, (2, 1), "SAME", (1, 1), (1, 2), ("NHWC", "HWIO", "NHWC"))


def causal(q, k, v):
    scores = jnp.where(jnp.tril(jnp.ones((len(q), len(k)), bool)), q @ k.T, -1e30)
    return jax.nn.softmax(scores) @ v


def unpacked(x, packed):
    return x @ lax.bitcast_convert_type(packed, jnp.int4).reshape(len(packed), -1).astype(x.dtype)


def stencil(x):
    return x[:-2, 1:-1] + x[2:, 1:-1] + x[1:-1, :-2] - x[1:-1, 2:]


def with_statistics(x, y):
    return x * y, (x * x).sum(1), y + 1, x.max()


PROGRAMS = {
    "ragged matmul": (jnp.matmul, [f32(20, 300), f32(300, 140)], (16, 128, 128), "scratch_shapes"),
    "narrow matmul": (jnp.matmul, [bf16(20, 150), bf16(150, 9)], (16, 9, 64), "jnp.float32)"),
    "halo": (stencil, [f32(32, 384)], (8, 128), "pl.Element"),
    "strides": (lambda x: x[1::2, 2::3], [f32(64, 900)], (16, 256), "strided("),
    "reverse": (lambda x: x[::-1, ::-1], [bf16(20, 300)], (16, 256), "strided("),
    "pad": (lambda x: lax.pad(x, 2.0, [(9, 3, 1), (-5, 40, 0)]), [f32(9, 200)], (8, 128), "where"),
    "roll": (lambda x: jnp.roll(x, (3, 130), (0, 1)), [f32(16, 384)], (8, 128), "pltpu.roll"),
    "repeat": (lambda x: jnp.repeat(x, 3, 1), [f32(5, 200)], (5, 256), "take("),
    "flatten": (lambda x: x.reshape(12, 200) + 1, [f32(8, 300)], (8, 128), "reshape"),
    "vector": (lambda x, y: x[:, None] * y[1:], [f32(20), f32(300)], (8, 128), "rolled(y_ref"),
    "window": (
        lambda x: lax.reduce_window(x, -jnp.inf, lax.max, (3, 3), (2, 1), "SAME"),
        [f32(47, 140)],
        (8, 128, 1, 1),
        "_halo",
    ),
    "convolution": (convolution, [f32(1, 9, 20, 5), f32(3, 2, 5, 4)], (1, 2, 16, 4), "for "),
    "dynamic slice": (
        lambda x, i, j: lax.dynamic_slice(x, (i, j), (12, 140)),
        [f32(64, 512), np.int32(-21), np.int32(999)],
        (8, 128),
        "num_scalar_prefetch=2",
    ),
    "dynamic update": (
        lambda x, y, i: lax.dynamic_update_slice(x, y, (i, 0)),
        [f32(40, 7), f32(11, 7), np.int32(13)],
        (16, 7),
        "num_scalar_prefetch=1",
    ),
    "offset from a reduction": (
        lambda x, y: lax.dynamic_slice_in_dim(x, y.argmax(), 9),
        [f32(40, 7), f32(37)],
        (8, 7),
        "fold(",
    ),
    "small table": (lambda x, i: x[i], [f32(50, 130), integers(50, 20)], (8, 128), "take("),
    "large table": (lambda x, i: x[i], [bf16(1100, 9), integers(1100, 12)], (8, 9), "x_refs"),
    "along an axis": (
        lambda x, i: jnp.take_along_axis(x, i, 1),
        [f32(12, 30), integers(30, 12, 5)],
        (8, 5),
        "take_along(",
    ),
    "int4": (unpacked, [f32(8, 40), integers(99, 40, 100, dtype=np.int8)], (8, 128), "jnp.int4"),
    "argmax": (lambda x: x.argmax(1), [integers(5, 12, 300)], (8, 128), "fold("),
    "causal": (causal, [f32(40, 9), f32(40, 9), f32(40, 5)], (16, 5, 16, 9), "_step < i_tile + 1"),
    "phases": (jax.nn.softmax, [f32(12, 300)], (8, 128, 128), "step >= 3"),
    "nested loops": (
        lambda x, a, b: jnp.tanh(x @ a) @ b,
        [f32(8, 530), f32(530, 20), f32(20, 4)],
        (8, 4, 16, 8),
        "fori_loop",
    ),
    "narrow scalars": (
        lambda x, y, z: x * y[:, None] * z + (x > 0).all().astype(x.dtype),
        [bf16(3, 200), bf16(3), bf16()],
        (1, 128, 2, 128),
        "widened(z_ref[...])[0]",
    ),
    "several outputs": (with_statistics, [f32(20, 300), f32(300)], (8, 128), "store_once"),
}
"""Each has a function, its arguments, its sizes, and text that shows the lowering that it tests."""
