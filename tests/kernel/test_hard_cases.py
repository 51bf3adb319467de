"""Programs that come close to a softmax or a mask, where a short cut would change the answer."""

import numpy as np
import pytest

jax = pytest.importorskip("jax")

import jax.numpy as jnp

from symtile import from_jax, load_hlo
from symtile.kernel.body import ir
from tests.kernel.attention import KEYS, QKV, QUERIES, arguments, distance


def causal(s, value=-1e9):
    return jnp.where(distance() >= 0, s, value)


def top(s):
    return s.max(-1, keepdims=True)


def narrowed(x, dtype=jnp.bfloat16):
    return x.astype(dtype).astype(np.float32)


def weighted(exponent, v):
    e = jnp.exp(exponent)
    return e / e.sum(-1, keepdims=True) @ v


def logsumexp_by(shift, s):
    return jnp.log(jnp.exp(s - shift).sum(-1)) + shift[:, 0]


NEAR_MISSES = {
    "a maximum of some scores": lambda s, v: jnp.exp(
        s - top(jnp.where(jnp.arange(KEYS) > 20, s, -jnp.inf))
    ).sum(-1),
    "a maximum of rounded scores": lambda s, v: logsumexp_by(top(narrowed(s * 9)), s * 9),
    "a rounded maximum": lambda s, v: logsumexp_by(narrowed(top(s * 9)), s * 9),
    "a maximum below the mask": lambda s, v: causal(s * 1e9 - 1e11).max(-1),
    "a mask that is scaled away": lambda s, v: weighted((causal(s) - top(causal(s))) * 1e-9, v),
    "a mask that is negated": lambda s, v: jax.nn.softmax(-causal(s)) @ v,
    "a mask in a logarithm": lambda s, v: jax.nn.softmax(causal(s + jnp.log(v[:, 0] > 0))) @ v,
    "a mask added twice": lambda s, v: jax.nn.softmax(causal(s - 1e12 * (v[:, 0] < 1))) @ v,
    "weights in float8": lambda s, v: narrowed(jax.nn.softmax(s), jnp.float8_e4m3fn) @ v,
    "weights that fit once divided": lambda s, v: (
        narrowed(jax.nn.softmax(s / 9) * 2.0**17, np.float16) @ jnp.ones(KEYS)
    ),
    "a quotient after the mask": lambda s, v: (
        (e := jnp.where(distance() > 3, jnp.exp(s - top(s)), 0)) / e.sum(-1, keepdims=True) @ v
    ),
    "squared weights": lambda s, v: jax.nn.softmax(causal(s)) ** 2 @ v,
    "two softmaxes": lambda s, v: jax.nn.softmax(s) * jax.nn.softmax(causal(-s)) @ v,
    "a softmax of a softmax": lambda s, v: jax.nn.softmax(causal(9 * jax.nn.softmax(s))) @ v,
    "an entropy": lambda s, v: (jax.nn.softmax(s) * jax.nn.log_softmax(s)).sum(-1),
    "down the columns": lambda s, v: jax.nn.softmax(causal(s), 0) @ v,
    "both axes": lambda s, v: (jax.nn.softmax(causal(s), (0, 1)) * v[:, 0]).sum(),
    "a gradient": lambda s, v: jax.grad(lambda s: (jax.nn.softmax(causal(s)) @ v).var())(s) @ v,
}


def cut_kernel(function, args, step=8, **options):
    analysis = from_jax(function, *args, **options).analyze(reductions=True)
    return analysis.kernel([step if n > 30 else n for n in analysis.extents])


def loops_of(kernel):
    return [x for x in kernel.body().statements if isinstance(x, ir.ForLoop)]


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_near_misses(name):
    def function(q, k, v):
        return NEAR_MISSES[name](q @ k.T, v)

    args = [np.round(x * 8) / 8 for x in arguments(QKV)]  # so that the scores are exact
    args[2][:3, 0] = -1
    expected = np.asarray(function(*map(jnp.asarray, args)))
    (result,) = cut_kernel(function, args).run(*args)
    np.testing.assert_allclose(result, expected, 1e-4, 1e-5 * np.nanmax(abs(expected)))


def test_given_scores_may_hold_a_mask_of_their_own():
    def function(s, v):
        return jax.nn.softmax(causal(s)) @ v

    s, v = arguments([(QUERIES, KEYS), (KEYS, 3)])
    s[:, :9] = -np.inf
    np.testing.assert_allclose(cut_kernel(function, (s, v)).run(s, v)[0], function(s, v), atol=1e-5)


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16])
@pytest.mark.parametrize("value", ["-1e9", "lowest"])
def test_narrow_floats_throughout_take_one_pass_and_skip(dtype, value):
    def function(q, k, v):
        low = jnp.finfo(dtype).min if value == "lowest" else -1e9
        return jax.nn.softmax(causal(q @ k.T * 0.3, low)) @ v

    args = arguments(QKV, dtype)
    kernel = cut_kernel(function, args)
    (loop,) = loops_of(kernel)
    assert loop.ranges
    exact = function(*(x.astype(np.float32) for x in args))
    np.testing.assert_allclose(kernel.run(*args)[0].astype(np.float32), exact, atol=0.05)


def test_a_softmax_over_two_axes_takes_one_pass():
    def function(x, v):
        return jnp.einsum("qab,abd->qd", jax.nn.softmax(x, (1, 2)), v)

    args = arguments([(5, 33, 35), (33, 35, 3)])
    kernel = cut_kernel(function, args)
    assert len(loops_of(kernel)) == 1
    np.testing.assert_allclose(kernel.run(*args)[0], function(*args), atol=1e-5)


def test_optimized_attention_takes_one_pass():
    def function(q, k, v):
        return jax.nn.softmax(jnp.where(jnp.tri(30, dtype=bool), q @ k.T / 3, -1e9)) @ v

    args = arguments([(30, 8)] * 3)  # XLA's CPU compiler splits longer reductions in two
    analysis = from_jax(function, *args, optimized=True).analyze(reductions=True)
    kernel = analysis.kernel([8] * len(analysis.extents))
    np.testing.assert_allclose(kernel.run(*args)[0], function(*args), atol=1e-5)
    (loop,) = loops_of(kernel)
    assert loop.ranges


CHAINS = {
    "conversions": ["f64[40] convert({x})", "f32[40] convert({x})"],
    "squares": ["f32[40] multiply({x}, {x})"],
    "sums": ["f32[40] add({x}, {x})", "f32[40] multiply({x}, half)"],
    "tests": [
        "pred[40] compare({x}, half), direction=GT",
        "pred[40] and({x}, {x})",
        "f32[40] convert({x})",
    ],
}


@pytest.mark.parametrize("name", CHAINS)
def test_long_chains_under_a_sum(name, length=1500):
    steps = CHAINS[name] * (length // len(CHAINS[name]))
    lines = [f"x{n + 1} = {step.format(x=f'x{n}')}" for n, step in enumerate(steps)]
    program = load_hlo(f"""
        sum {{ a = f32[] parameter(0) b = f32[] parameter(1) ROOT c = f32[] add(a, b) }}
        ENTRY main {{
            x0 = f32[40] parameter(0)
            zero = f32[] constant(0)
            scalar = f32[] constant(0.5)
            half = f32[40] broadcast(scalar), dimensions={{}}
            {chr(10).join(lines)}
            ROOT total = f32[] reduce(x{len(steps)}, zero), dimensions={{0}}, to_apply=sum
        }}""")
    x = (np.arange(40) % 3 > 0).astype(np.float32)
    kernel = program.analyze(reductions=True).kernel([16])
    assert kernel.run(x)[0] == x.sum()
    assert "tl.store(" in kernel.source("triton")
