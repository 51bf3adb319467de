"""Attention and its relatives, spelled in many ways, each with its arguments' shapes."""

import jax
import jax.numpy as jnp
import numpy as np

QUERIES, KEYS, HEAD = 37, 45, 10
QKV = [(QUERIES, HEAD), (KEYS, HEAD), (KEYS, 7)]
ROWS, COLUMNS = np.arange(QUERIES)[:, None], np.arange(KEYS)


def attend(change, softmax=jax.nn.softmax):
    return lambda q, k, v, *more: softmax(change(q @ k.T * 0.3, *more)) @ v


def distance():
    return jnp.arange(QUERIES)[:, None] - jnp.arange(KEYS)


def by_hand(s):
    e = jnp.exp(s - s.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def by_reciprocal(s):
    e = jnp.exp((s - s.max(-1, keepdims=True)) * 0.5)
    return e * (1 / e.sum(-1, keepdims=True))


def with_sink(s):
    top = jnp.maximum(s.max(-1, keepdims=True), 0.25)
    e = jnp.exp(s - top)
    return e / (e.sum(-1, keepdims=True) + jnp.exp(0.25 - top))


def normalised_last(q, k, v):
    s = q @ k.T
    e = jnp.exp(s - s.max(-1, keepdims=True))
    return (e @ v) / e.sum(-1, keepdims=True)


def grouped(q, k, v):
    scores = jnp.einsum("qhd,khd->hqk", q, jnp.repeat(k, 3, 1))
    weights = jax.nn.softmax(jnp.where(distance() >= 0, scores, -jnp.inf))
    return jnp.einsum("hqk,khd->qhd", weights, jnp.repeat(v, 3, 1)).reshape(QUERIES, -1)


def library(q, k, v):
    return jax.nn.dot_product_attention(q, k, v, is_causal=True, local_window_size=(9, 0))


SKIPPING = {
    "causal": (attend(lambda s: jnp.where(jnp.tril(jnp.ones(s.shape, bool)), s, -1e30)), QKV),
    "causal, infinite": (attend(lambda s: jnp.where(distance() < 0, -jnp.inf, s)), QKV),
    "causal, added": (attend(lambda s: s + (1 - jnp.tril(jnp.ones(s.shape))) * -1e9), QKV),
    "windowed": (attend(lambda s: jnp.where(abs(distance()) <= 5, s, -1e9)), QKV),
    "windowed by or": (
        attend(lambda s: jnp.where((distance() < 0) | (distance() > 6), -1e30, s)),
        QKV,
    ),
    "soft-capped": (attend(lambda s: jnp.where(distance() >= 0, 5 * jnp.tanh(s / 5), -1e30)), QKV),
    "sloped": (attend(lambda s: jnp.where(distance() >= 0, s - 0.1 * distance(), -1e30)), QKV),
    "biased and causal": (
        attend(lambda s, bias: jnp.where(distance() >= 0, s + bias, -jnp.inf)),
        [*QKV, (QUERIES, KEYS)],
    ),
    "empty rows, infinite": (attend(lambda s: jnp.where(distance() >= 4, s, -jnp.inf)), QKV),
    "where=": (attend(lambda s: s, lambda s: jax.nn.softmax(s, where=distance() >= 4)), QKV),
    "a table of booleans": (
        attend(lambda s: jnp.where(np.tri(*s.shape, dtype=bool), s, -1e9)),
        QKV,
    ),
    "a table that is added": (attend(lambda s: s + np.triu(np.full(s.shape, -np.inf), 1)), QKV),
    "a table of a band": (attend(lambda s: jnp.where(abs(ROWS - COLUMNS) < 6, s, -1e9)), QKV),
    "ones and zeros": (attend(lambda s: jnp.where(jnp.tril(jnp.ones(s.shape)), s, -1e9)), QKV),
    "float positions": (attend(lambda s: jnp.where(jnp.arange(45.0) <= 1.0 * ROWS, s, -1e9)), QKV),
    "scaled after the mask": (attend(lambda s: jnp.where(distance() >= 0, s, -1e9) / 8), QKV),
    "a temperature": (
        attend(lambda s, t: jnp.where(distance() >= 0, s * t, -1e9)),
        [*QKV, (QUERIES, 1)],
    ),
    "grouped heads": (grouped, [(QUERIES, 6, 4), (KEYS, 2, 4), (KEYS, 2, 4)]),
    "jax.nn": (library, [(1, KEYS, 4, 5), (1, KEYS, 2, 5), (1, KEYS, 2, 5)]),
}
"""Those with a mask that index arithmetic gives."""

PROGRAMS = {
    **SKIPPING,
    "plain": (attend(lambda s: s), QKV),
    "as many keys as features": (attend(lambda s: s), [(KEYS, KEYS)] * 3),
    "by hand": (attend(lambda s: s, by_hand), QKV),
    "by a reciprocal": (attend(lambda s: s, by_reciprocal), QKV),
    "by log_softmax": (attend(lambda s: s, lambda s: jnp.exp(jax.nn.log_softmax(s))), QKV),
    "by logsumexp": (
        attend(lambda s: s, lambda s: jnp.exp(s - jax.nn.logsumexp(s, -1, keepdims=True))),
        QKV,
    ),
    "with a sink": (attend(lambda s: s, with_sink), QKV),
    "normalised last": (normalised_last, QKV),
    "biased": (attend(lambda s, bias: s + bias), [*QKV, (KEYS,)]),
    "a mask from data": (attend(lambda s, m: jnp.where(m > 1.5, s, -1e9)), [*QKV, (QUERIES, KEYS)]),
    "a table for a mask": (attend(lambda s: jnp.where((ROWS + COLUMNS) % 3 > 0, s, -1e9)), QKV),
    "empty rows, finite": (attend(lambda s: jnp.where(distance() >= 4, s, -1e9)), QKV),
    "empty rows, from data": (
        attend(lambda s, m: jnp.where((distance() >= 0) & (m > 0.5), s, -1e9)),
        [*QKV, (KEYS,)],
    ),
    "dropout": (
        lambda q, k, v, m: jnp.where(m > 0, jax.nn.softmax(q @ k.T) / 0.5, 0) @ v,
        [*QKV, (QUERIES, KEYS)],
    ),
    "an expected value": (lambda x, y: (jax.nn.softmax(x) * y).sum(-1), [(QUERIES, KEYS)] * 2),
    "logsumexp": (lambda x: jax.nn.logsumexp(x * 30, -1), [(QUERIES, KEYS)]),
}


def arguments(shapes, dtype=np.float32):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape).astype(dtype) for shape in shapes]
