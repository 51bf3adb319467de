"""Blocks of well-known models in JAX, at any size. It imports nothing of symtile."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

F32 = jnp.float32


class ModelBlock(NamedTuple):
    """A function whose first argument is its input, and the shapes of its arguments."""

    function: Callable[..., Any]
    shapes: list[tuple[int, ...]]

    def arguments(self, dtype: Any) -> list[jax.ShapeDtypeStruct]:
        return [jax.ShapeDtypeStruct(shape, dtype) for shape in self.shapes]

    def gradient(self) -> "ModelBlock":
        """Takes the output's cotangent first, and gives that of each argument."""

        def backward(cotangent, *args):
            return jax.vjp(self.function, *args)[1](cotangent)

        output = jax.eval_shape(self.function, *self.arguments(F32))
        return ModelBlock(backward, [output.shape, *self.shapes])

    def stacked(self, layers: int) -> "ModelBlock":
        """The block several times over, each with weights of its own."""
        count = len(self.shapes) - 1

        def model(x, *weights):
            for first in range(0, len(weights), count):
                x = self.function(x, *weights[first : first + count])
            return x

        return ModelBlock(model, [self.shapes[0], *self.shapes[1:] * layers])


def rms_norm(x, gain):
    wide = x.astype(F32)
    scale = jax.lax.rsqrt((wide * wide).mean(-1, keepdims=True) + 1e-6)
    return (wide * scale).astype(x.dtype) * gain


def normalized(x, gain, bias, axes=-1):
    wide = x.astype(F32)
    centred = wide - wide.mean(axes, keepdims=True)
    scale = jax.lax.rsqrt((centred * centred).mean(axes, keepdims=True) + 1e-5)
    return (centred * scale).astype(x.dtype) * gain + bias


def attention(q, k, v, is_causal):
    scores = jnp.einsum("bqhd,bkhd->bhqk", q, k, preferred_element_type=F32) * q.shape[-1] ** -0.5
    if is_causal:
        scores = jnp.where(jnp.tri(q.shape[1], dtype=bool), scores, -1e30)
    return jnp.einsum("bhqk,bkhd->bqhd", jax.nn.softmax(scores).astype(v.dtype), v)


def rotated(x, head):
    """Rotary positions, with the two halves of each head as the pairs."""
    angles = jnp.arange(x.shape[1])[:, None, None] * 1e4 ** (-jnp.arange(0, head, 2) / head)
    cos, sin = jnp.cos(angles).astype(x.dtype), jnp.sin(angles).astype(x.dtype)
    low, high = jnp.split(x, 2, -1)
    return jnp.concatenate([low * cos - high * sin, high * cos + low * sin], -1)


def llama(batch=1, tokens=2048, heads=32, groups=8, head=128, hidden=14336):
    """Grouped causal attention with rotary positions, and a gated MLP. The sizes are 8B's."""
    width = heads * head

    def block(x, gain1, wq, wk, wv, wo, gain2, gate, up, down):
        h = rms_norm(x, gain1)
        q, k, v = ((h @ w).reshape(batch, tokens, -1, head) for w in (wq, wk, wv))
        k, v = (jnp.repeat(y, heads // groups, 2) for y in (rotated(k, head), v))
        x = x + attention(rotated(q, head), k, v, True).reshape(x.shape) @ wo
        h = rms_norm(x, gain2)
        return x + (jax.nn.silu(h @ gate) * (h @ up)) @ down

    square, narrow = (width, width), (width, groups * head)
    mlp = [(width,), (width, hidden), (width, hidden), (hidden, width)]
    return ModelBlock(
        block, [(batch, tokens, width), (width,), square, narrow, narrow, square, *mlp]
    )


def gpt2(batch=8, tokens=1024, heads=12, head=64, is_causal=True):
    """Layer norms, one projection for queries, keys and values, biases, and a GELU."""
    width = heads * head

    def block(x, gain1, bias1, wqkv, bqkv, wo, bo, gain2, bias2, w1, b1, w2, b2):
        parts = jnp.split(normalized(x, gain1, bias1) @ wqkv + bqkv, 3, -1)
        q, k, v = (part.reshape(batch, tokens, heads, head) for part in parts)
        x = x + attention(q, k, v, is_causal).reshape(x.shape) @ wo + bo
        hidden = jax.nn.gelu(normalized(x, gain2, bias2) @ w1 + b1, approximate=is_causal)
        return x + hidden @ w2 + b2

    def dense(rows, columns):
        return [(rows, columns), (columns,)]

    norm = [(width,), (width,)]
    mixing = [*norm, *dense(width, 3 * width), *dense(width, width)]
    mlp = [*norm, *dense(width, 4 * width), *dense(4 * width, width)]
    return ModelBlock(block, [(batch, tokens, width), *mixing, *mlp])


vit = functools.partial(gpt2, batch=64, tokens=197, is_causal=False)
"""ViT-B/16: the same layers with no mask, an exact GELU, and an odd number of tokens."""


def mixture(tokens=4096, width=1024, hidden=3584, experts=8, chosen=2):
    """Each token goes to its best experts, which have room for 1.25 times their share."""
    room = tokens * chosen * 5 // (4 * experts)

    def block(x, gain, router, gate, up, down):
        h = rms_norm(x, gain)
        scores, picks = jax.lax.top_k(jnp.dot(h, router, preferred_element_type=F32), chosen)
        shares = jax.nn.softmax(scores).astype(x.dtype)
        is_picked = jax.nn.one_hot(picks.reshape(-1), experts, dtype=jnp.int32)
        places = ((jnp.cumsum(is_picked, 0) - 1) * is_picked).sum(-1).reshape(picks.shape)
        slots = jnp.where(places < room, picks * room + places, experts * room)
        rows = jnp.zeros((experts * room, width), x.dtype).at[slots].add(h[:, None], mode="drop")
        rows = rows.reshape(experts, room, width)
        results = (jax.nn.silu(rows @ gate) * (rows @ up)) @ down
        mine = results.reshape(-1, width).at[slots].get(mode="fill", fill_value=0)
        return x + (mine * shares[..., None]).sum(1)

    wide, tall = (experts, width, hidden), (experts, hidden, width)
    return ModelBlock(block, [(tokens, width), (width,), (width, experts), wide, wide, tall])


def resnet(batch=32, side=56, channels=256):
    """ResNet-50's bottleneck, with batch norms as they are in training."""
    inner = channels // 4

    def layer(x, w, gain, bias):
        layout = "NHWC", "HWIO", "NHWC"
        y = jax.lax.conv_general_dilated(x, w, (1, 1), "SAME", dimension_numbers=layout)
        return normalized(y, gain, bias, (0, 1, 2))

    def block(x, *weights):
        y = jax.nn.relu(layer(x, *weights[:3]))
        y = jax.nn.relu(layer(y, *weights[3:6]))
        return jax.nn.relu(x + layer(y, *weights[6:]))

    filters = [(1, 1, channels, inner), (3, 3, inner, inner), (1, 1, inner, channels)]
    weights = [shape for w in filters for shape in (w, w[-1:], w[-1:])]
    return ModelBlock(block, [(batch, side, side, channels), *weights])


BLOCKS = {"llama": llama, "gpt2": gpt2, "vit": vit, "mixture": mixture, "resnet": resnet}
