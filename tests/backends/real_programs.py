"""Programs at the sizes of real models, with tile sizes that suit a TPU."""

import jax
import jax.numpy as jnp

F32, BF16 = jnp.float32, jnp.bfloat16


def normalized(x, gain):
    wide = x.astype(F32)
    scale = jax.lax.rsqrt(jnp.mean(wide * wide, -1, keepdims=True) + 1e-6)
    return (wide * scale).astype(x.dtype) * gain


def attended(q, k, v):
    scores = jnp.einsum("bqhd,bkhd->bhqk", q, k, preferred_element_type=F32) / 8
    weights = jax.nn.softmax(jnp.where(jnp.tri(q.shape[1], dtype=bool), scores, -1e30))
    return jnp.einsum("bhqk,bkhd->bqhd", weights.astype(v.dtype), v)


def rotated(x, cos, sin):
    low, high = x[..., :64], x[..., 64:]
    cos, sin = cos[:, None], sin[:, None]
    return jnp.concatenate([low * cos - high * sin, high * cos + low * sin], -1)


def of(dtype, *shapes):
    return [jax.ShapeDtypeStruct(shape, dtype) for shape in shapes]


PROGRAMS = {
    "softmax": (jax.nn.softmax, of(F32, (8, 1000, 777)), (1, 256, 777)),
    "norm": (normalized, of(BF16, (4, 2048, 4096), (4096,)), (1, 128, 4096)),
    "matmul": (jnp.matmul, of(BF16, (4096, 4096), (4096, 4096)), (2048, 1024, 512)),
    "quantized": (
        lambda x, w: jax.nn.gelu(x @ w.astype(BF16)),
        of(BF16, (512, 4096)) + of(jnp.int8, (4096, 11008)),
        (512, 1024, 1024),
    ),
    "attention": (attended, of(BF16, *[(2, 1024, 16, 64)] * 3), (1, 256, 2, 64, 256, 64)),
    "rope": (rotated, of(BF16, (2, 2048, 32, 128), (2048, 64), (2048, 64)), (1, 64, 32, 128)),
    "merged heads": (
        lambda x: x.swapaxes(1, 2).reshape(8, 1024, 960),
        of(BF16, (8, 12, 1024, 80)),
        (1, 512, 960),
    ),
    "embedding": (
        lambda table, ids: table[ids],
        of(BF16, (128256, 4096)) + of(jnp.int32, (4, 2048)),
        (1, 16, 4096),
    ),
    "ragged stencil": (lambda x: x[2:, 2:] - x[:-2, :-2], of(F32, (9001, 9001)), (256, 512)),
}
