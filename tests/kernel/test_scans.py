"""A `cumsum` and its like are scans within a tile, on top of a reduction of what comes before."""

import random
import tracemalloc

import numpy as np
import pytest

jax = pytest.importorskip("jax")

import jax.numpy as jnp
from jax import lax

from symtile import from_jax, load_hlo
from symtile.kernel.body import ir
from symtile.kernel.interpret import interpreter_work
from tests.backends import pallas_runs


def running(function, initial, reverse=False):
    """A scan of the last axis as a window, which is how JAX lowers it for a TPU or a GPU."""

    def scan(x):
        window = (*[1] * (x.ndim - 1), x.shape[-1])
        padding = [(0, n - 1) if reverse else (n - 1, 0) for n in window]
        return lax.reduce_window(x, x.dtype.type(initial), function, window, [1] * x.ndim, padding)

    return scan


cumsum, backward_sum = running(lax.add, 0), running(lax.add, 0, reverse=True)

PROGRAMS = {
    "sum": (cumsum, "float32"),
    "backward sum": (backward_sum, "float32"),
    "maximum": (lambda x: running(lax.max, -np.inf)(x - 9), "float32"),
    "backward minimum": (lambda x: running(lax.min, 127, reverse=True)(x + 9), "int8"),
    "wrapping product": (lambda x: running(lax.mul, 1)(x | 1), "uint8"),
    "narrow floats": (cumsum, "bfloat16"),
    "flipped": (lambda x: cumsum(x)[:, ::-1] + backward_sum(x[:, ::-1])[:, ::-1], "int32"),
    "shifted": (lambda x: jnp.pad(cumsum(x + 1)[:, 3:] - backward_sum(x)[:, :-3], 2), "int32"),
    "of copies": (lambda x: cumsum(jnp.broadcast_to(x[:, :1], x.shape)), "float32"),
    "reduced": (lambda x: (cumsum(jax.nn.softmax(x)) ** 2).sum(1), "float32"),
    "twice": (lambda x: cumsum(backward_sum(x.T).T), "float32"),
    "strided": (lambda x: cumsum(x)[:, ::3], "float32"),
    "diagonal": (lambda x: jnp.diagonal(cumsum(x), 9), "float32"),
}


def cases(name, seed):
    function, dtype = PROGRAMS[name]
    x = np.random.default_rng(seed).integers(-3, 4, (5, 21)).astype(jnp.dtype(dtype))
    analysis = from_jax(function, x).analyze(reductions=seed % 2 == 0)
    sizes = pallas_runs.odd_sizes(analysis, random.Random(f"{name} {seed}"), 12)
    return analysis, sizes, x, jax.jit(function)(x)


@pytest.mark.parametrize("name", PROGRAMS)
def test_both_runs_on_numpy(name):
    for seed in range(3):
        analysis, sizes, x, expected = cases(name, seed)
        for actual in (analysis.run(sizes, x), *analysis.kernel(sizes).run(x)):
            np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol=1e-5)


@pytest.mark.parametrize("scan", [cumsum, backward_sum])
@pytest.mark.parametrize("step", [1, 3, 4, 7])
def test_steps_whose_boxes_hold_more_than_they_need(scan, step):
    """A tile across two rows has both whole in its box, but only a part of each is computed."""
    x = np.arange(48, dtype=np.int32)

    def function(x):
        return scan((x + 1).reshape(3, 16)).ravel()

    analysis = from_jax(function, x).analyze(reductions=True)
    for size in (5, 9, 27):
        np.testing.assert_array_equal(analysis.run([size, step], x), function(x))


@pytest.mark.parametrize("name", PROGRAMS)
def test_triton(name):
    pytest.importorskip("triton")
    pytest.importorskip("torch")
    from tests.backends.triton_values import assert_kernel_gives

    analysis, sizes, x, expected = cases(name, 0)
    assert_kernel_gives(analysis.kernel(sizes), [x], [expected])


@pytest.mark.parametrize("name", ["backward minimum", "flipped", "reduced"])
def test_pallas(name):
    analysis, sizes, x, expected = cases(name, 1)
    pallas_runs.assert_kernel_matches(analysis.kernel(sizes), [x], [expected], 1e-5)


def cumsum_of(length):
    return load_hlo(f"""
        x = s32[{length}] parameter(0)
        zero = s32[] constant(0)
        y = reduce-window(x, zero), window={{size={length} pad={length - 1}_0}}, to_apply={{
            a = s32[] parameter(0) b = s32[] parameter(1) ROOT sum = add(a, b) }}""").analyze()


@pytest.mark.parametrize("sizes", [[3], [3, 2]])
def test_a_sum_of_negative_zeros_keeps_its_sign_on_boxes(sizes):
    program = load_hlo("""
        x = f32[7] parameter(0)
        zero = f32[] constant(-0)
        y = reduce-window(x, zero), window={size=7 pad=6_0}, to_apply={
            a = f32[] parameter(0) b = f32[] parameter(1) ROOT sum = add(a, b) }""")
    x = np.full(7, -0.0, np.float32)
    assert program.analyze(reductions=len(sizes) > 1).run(sizes, x).tobytes() == x.tobytes()


def test_a_whole_row_is_one_scan():
    body = cumsum_of(50_000).kernel([50_000]).body()
    assert [type(x) for x in body.statements] == [ir.Load, ir.ScanLane, ir.Store]
    assert interpreter_work(body) < 4 * 50_000


def test_a_long_row_runs_in_little_memory():
    analysis, x = cumsum_of(200_000), np.arange(200_000, dtype=np.int32) % 7
    tracemalloc.start()
    try:
        results = [analysis.run([8192], x), *analysis.kernel([8192]).run(x)]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    np.testing.assert_array_equal(results, [x.cumsum()] * 2)
    assert peak < 1 << 28
