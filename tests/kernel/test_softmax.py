"""Softmax under a sum or a dot takes one pass, skips what is masked, and matches JAX."""

import re

import numpy as np
import pytest

jax = pytest.importorskip("jax")

import jax.numpy as jnp

from symtile import from_jax
from symtile.kernel.body import ir
from tests.kernel.attention import KEYS, PROGRAMS, SKIPPING, arguments


def outer_loops(kernel):
    return [x for x in kernel.body().statements if isinstance(x, ir.ForLoop)]


def kernel_of(function, args, rows=8, step=7):
    analysis = from_jax(function, *args).analyze(reductions=True)
    sizes = [rows if n > 30 else n for n in analysis.shape]
    return analysis.kernel([*sizes, step, *analysis.extents[len(sizes) + 1 :]])


@pytest.mark.parametrize("name", PROGRAMS)
def test_one_pass_matches_jax(name):
    function, shapes = PROGRAMS[name]
    args = arguments(shapes)
    expected = jax.jit(function)(*args)
    for rows, step in [(8, 7), (1, 16), (37, 1)]:
        kernel = kernel_of(function, args, rows, step)
        np.testing.assert_allclose(kernel.run(*args)[0], expected, rtol=2e-4, atol=2e-5)
        assert len(outer_loops(kernel)) == 1
    assert kernel.analysis.reductions[0].extent == KEYS
    assert len(kernel.analysis.reductions[0].instructions) >= 2
    assert not kernel.analysis.verify(kernel.sizes).unchecked_kernel


@pytest.mark.parametrize("name", PROGRAMS)
def test_steps_are_skipped_only_where_that_is_safe(name):
    function, shapes = PROGRAMS[name]
    (loop,) = outer_loops(kernel_of(function, arguments(shapes)))
    assert bool(loop.ranges) == (name in SKIPPING)


@pytest.mark.parametrize("seed", range(20))
def test_the_steps_taken_are_just_those_with_a_live_score(seed):
    rng = np.random.default_rng(seed)
    before, after, rows, step = rng.integers(1, 12, 4).tolist()
    distance = np.arange(50)[:, None] - np.arange(41)
    live = (distance <= before) & (distance >= -after)

    def banded(x):
        d = jnp.arange(50)[:, None] - jnp.arange(41)
        return jax.nn.logsumexp(jnp.where((d <= before) & (d >= -after), x, -jnp.inf), 1)

    kernel = kernel_of(banded, arguments([live.shape]), rows, step)
    ((start, stop),) = outer_loops(kernel)[0].ranges.values()
    for tile in range(50 // rows):
        values = {kernel.body().grid[0].counter: tile}
        columns = np.flatnonzero(live[tile * rows : (tile + 1) * rows].any(axis=0))
        if columns.size:
            taken = range(start.evaluate(dict(values)), stop.evaluate(dict(values)))
            assert taken == range(columns[0] // step, columns[-1] // step + 1)


@pytest.mark.parametrize("special", [-np.inf, np.inf, np.nan])
@pytest.mark.parametrize(
    "function",
    [
        jax.nn.softmax,
        jax.nn.log_softmax,
        lambda x: jax.nn.logsumexp(x, 1),
        lambda x: jnp.log(jnp.exp(x - x.max(1, keepdims=True)).sum(1)),
        lambda x: jax.nn.softmax(x) @ jnp.arange(40.0),
    ],
)
def test_rows_that_are_not_finite(function, special):
    (x,) = arguments([(4, 40)])
    x[0], x[1, :16], x[2, 30] = special, special, special
    analysis = from_jax(function, x).analyze(reductions=True)
    (result,) = analysis.kernel([2, *[8] * (len(analysis.extents) - 1)]).run(x)
    np.testing.assert_allclose(result, function(x), rtol=1e-5, atol=1e-5)


def test_weights_are_cast_before_the_second_dot_and_summed_in_float32():
    def attention(q, k, v):
        scores = jnp.einsum("qd,kd->qk", q, k, preferred_element_type=jnp.float32)
        return jax.nn.softmax(scores).astype(v.dtype) @ v

    args = arguments([(40, 8), (4096, 8), (4096, 8)], jnp.bfloat16)
    kernel = kernel_of(attention, args, 16, 64)
    assert {x.element for x in outer_loops(kernel)[0].accumulators} == {"f32"}
    assert re.search(r"dot\(bf16\(\w+\), v, over=", str(kernel))
    exact = attention(*(x.astype(np.float32) for x in args))
    np.testing.assert_allclose(kernel.run(*args)[0].astype(np.float32), exact, atol=0.02)


def test_a_long_row_is_read_twice_whatever_its_tiles():
    program = from_jax(jax.nn.softmax, jax.ShapeDtypeStruct((3, 150_000), np.float32))
    cut = program.analyze(reductions=True)
    assert cut.tilings().at((1, 4096, 4096)).bytes_read == 2 * 3 * 37 * 4096 * 4
    (x,) = arguments([(3, 150_000)])
    for kernel in (cut.kernel((1, 4096, 4096)), program.analyze().kernel((1, 150_000))):
        assert [axis.extent for axis in kernel.body().grid] == [3]
        assert len(outer_loops(kernel)) == 2
        np.testing.assert_allclose(kernel.run(x)[0], jax.nn.softmax(x), rtol=1e-4)


def test_cross_entropy_is_one_pass():
    def loss(logits, labels):
        return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], 1)[:, 0]

    args = *arguments([(5, 150_000)]), np.array([0, 7, 149_999, 80_000, 4096], np.int32)
    kernel = from_jax(loss, *args).analyze().kernel([2])
    assert len(outer_loops(kernel)) == 1
    np.testing.assert_allclose(kernel.run(*args)[0], loss(*args), rtol=1e-5)
