"""Programs for the tests of devices, at any shapes."""

import functools

import pytest

import symtile

jax = pytest.importorskip("jax")
jnp = jax.numpy


def analysis_of(function, *shapes, dtype="bfloat16", reductions=True):
    """A shape may be followed by a dtype of its own, as in `((8,), "int32")`."""
    typed = [x if x and isinstance(x[-1], str) else (x, dtype) for x in shapes]
    program = symtile.from_jax(function, *(jax.ShapeDtypeStruct(*x) for x in typed))
    return program.analyze(list(range(len(program.outputs))), reductions=reductions)


def attention(q, k, v, window=None):
    scores = jnp.einsum("bqhd,bkhd->bhqk", q, k, preferred_element_type="float32")
    if window:
        distance = jnp.arange(q.shape[1])[:, None] - jnp.arange(k.shape[1])
        scores = jnp.where((distance >= 0) & (distance < window), scores, -1e30)
    return jnp.einsum("bhqk,bkhd->bqhd", jax.nn.softmax(scores).astype(v.dtype), v)


causal_attention = functools.partial(attention, window=1 << 30)


def merged_attention(q, k, v):
    return attention(q, k, v).reshape(*q.shape[:2], -1)


def layer_norm(x, gain):
    centred = x - x.mean(-1, keepdims=True)
    return centred * jax.lax.rsqrt((centred**2).mean(-1, keepdims=True) + 1e-5) * gain


def convolution(x, w):
    layouts = ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(x, w, (1, 1), "SAME", dimension_numbers=layouts)


def gated(x, gate, up):
    return jax.nn.silu(x @ gate) * (x @ up)
