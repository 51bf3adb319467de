"""Reductions share a loop, follow each other or nest, and the figures count what the loops read."""

import math

import numpy as np
import pytest

jax = pytest.importorskip("jax")

import jax.numpy as jnp

from symtile import Kernel, LimitError, MismatchError, from_jax
from symtile.kernel.body import ir
from tests.kernel.attention import arguments


def layer_norm(x):
    centred = x - x.mean(1, keepdims=True)
    return centred / jnp.sqrt((centred**2).mean(1, keepdims=True))


def residual(x, w):
    h = x @ w
    return h + h @ w


def nest_of(statements):
    """The loops as nested lists, each after the number of its accumulators."""
    loops = [x for x in statements if isinstance(x, ir.ForLoop)]
    return [[len(loop.accumulators), *nest_of(loop.body)] for loop in loops]


def bytes_loaded(statements):
    total = 0
    for x in statements:
        if isinstance(x, ir.ForLoop):
            total += math.prod(v.extent for v in x.steps) * bytes_loaded(x.body)
        elif isinstance(x, ir.Load):
            total += 4 * math.prod(v.extent for v in x.lanes)
    return total


X, W = (24, 32), (32, 40)
CASES = {
    "gated": (lambda x, g, u: jax.nn.silu(x @ g) * (x @ u), [X, W, W], (32,), [[2]]),
    "added": (lambda x, g, u: x @ g + x @ u, [X, W, W], (32,), [[2]]),
    "two moments": (lambda x: (x * x).mean(1) - x.mean(1) ** 2, [X], (32,), [[2]]),
    "a norm beside a dot": (lambda x, w: x @ w / (x * x).sum(1)[:, None], [X, W], (32,), [[2]]),
    "other lengths": (
        lambda x, w, y, v: x @ w + y @ v,
        [X, W, (24, 16), (16, 40)],
        (16, 32),
        [[1], [1]],
    ),
    "in turn": (layer_norm, [X], (32, 32), [[1], [1], [0]]),
    "nested": (lambda x, w, v: jnp.tanh(x @ w) @ v, [X, W, (40, 16)], (40, 32), [[1, [1]]]),
    "nested in itself": (residual, [X, (32, 32)], (32, 32), [[1], [1, [1]]]),
    "argmax": (lambda x: x.argmax(1), [X], (32,), [[2]]),
    "attention": (
        lambda q, k, v: jax.nn.softmax(q @ k.T) @ v,
        [X, (48, 32), (48, 16)],
        (48, 32),
        [[3, [1]]],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_loops(name):
    function, shapes, lengths, nest = CASES[name]
    args = arguments(shapes)
    analysis = from_jax(function, *args).analyze(reductions=True)
    assert analysis.extents == analysis.shape + lengths
    kernel = analysis.kernel([8] * len(analysis.extents))
    assert sorted(nest_of(kernel.body().statements)) == sorted(nest)
    np.testing.assert_allclose(kernel.run(*args)[0], function(*args), rtol=1e-4, atol=1e-4)
    np.testing.assert_allclose(
        analysis.run(kernel.sizes, *args), function(*args), rtol=1e-4, atol=1e-4
    )


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("is_innermost_whole", [False, True])
def test_bytes_read_are_those_of_the_statements(name, is_innermost_whole):
    function, shapes, _, _ = CASES[name]
    analysis = from_jax(function, *arguments(shapes)).analyze(reductions=True)
    sizes = [8] * (len(analysis.extents) - 1) + [analysis.extents[-1] if is_innermost_whole else 4]
    body = analysis.kernel(sizes).body()
    programs = math.prod(axis.counter.extent for axis in body.grid)
    assert analysis.tilings().at(sizes).bytes_read == programs * bytes_loaded(body.statements)


def test_naming_one_reduction_cuts_its_whole_loop():
    function, shapes, _, _ = CASES["gated"]
    program = from_jax(function, *arguments(shapes))
    names = [x.name for x in program.analyze(reductions=True).reductions[0].instructions]
    for chosen in (names[:1], names[1:], names):
        assert program.analyze(reductions=chosen).extents == (24, 40, 32)


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16, jnp.float8_e5m2])
def test_narrow_floats_accumulate_in_float32(dtype):
    x = np.ones((2, 4096), dtype)
    analysis = from_jax(lambda x: x @ x.T, x).analyze(reductions=True)
    assert analysis.kernel((2, 2, 1 + 2)).run(x)[0].astype(float).tolist() == [[4096] * 2] * 2


def test_float32_accumulates_in_float32():
    x = np.array([[2**24, 1, 1, 1, 1]], np.float32)
    analysis = from_jax(lambda x: x.sum(1), x).analyze(reductions=True)
    assert analysis.kernel((1, 1)).run(x)[0].tolist() == [2**24]
    assert analysis.run((1, 1), x).tolist() == [2**24 + 4]


def test_verify_runs_the_kernel(monkeypatch):
    function, shapes, _, _ = CASES["attention"]
    analysis = from_jax(function, *arguments(shapes)).analyze(reductions=True)
    honest = Kernel.run
    monkeypatch.setattr(Kernel, "run", lambda *args, **_: (honest(*args)[0] * np.float32(1.01),))
    with pytest.raises(MismatchError, match="in the kernel's run"):
        analysis.verify([8] * 4)


def test_a_kernel_that_recomputes_too_much_says_so():
    def stack(x, w):
        for _ in range(12):
            x = jnp.tanh(jax.lax.conv(x, w, (1, 1), "SAME"))
        return x

    args = arguments([(1, 2, 6, 6), (2, 2, 3, 3)])
    analysis = from_jax(stack, *args).analyze()
    assert "recomputes too much" in str(analysis.verify((1, 2, 3, 3)))
    with pytest.raises(LimitError, match="materialize"):
        analysis.kernel((1, 2, 3, 3)).run(*args)


def test_pseudocode():
    x, w = (jax.ShapeDtypeStruct(shape, jnp.bfloat16) for shape in [(256, 1000), (1000, 128)])
    analysis = from_jax(lambda x, w: jax.nn.relu(x @ w), x, w).analyze(reductions=True)
    lines = [line.partition("  #")[0] for line in str(analysis.kernel((64, 128, 32))).splitlines()]
    assert lines == [
        "for i_tile in grid(4):",
        "    acc = full((64, 128), 0.0, f32)",
        "    i = i_tile * 64 + arange(64)",
        "    j = arange(128)",
        "    for k_step in range(32):",
        "        k = k_step * 32 + arange(32)",
        "        k_mask = k < 1000",
        "        x = load(X[i, k], mask=k_mask, other=0.0)",
        "        w = load(W[k, j], mask=k_mask, other=0.0)",
        "        acc = acc + dot(x, w, over=k)",
        "    store(OUT[i, j], bf16(maximum(acc, 0.0)))",
    ]


def test_loops_that_nest_without_end_are_refused():
    """Each layer's loops compute all the layers before it again."""

    def layers(x):
        for _ in range(8):
            x = x + jax.nn.softmax(x @ x.T) @ x
        return x

    analysis = from_jax(layers, *arguments([(200, 40)])).analyze(reductions=True)
    with pytest.raises(LimitError, match="over 1,000 loops"):
        analysis.kernel([2] * len(analysis.extents)).body()


def chain_of_dots(layers):
    def chain(x, w):
        for _ in range(layers):
            x = jnp.tanh(x @ w)
        return x

    return from_jax(chain, *arguments([(256, 256), (256, 256)])).analyze(reductions=True)


@pytest.mark.parametrize(("language", "deepest"), [("triton", 20), ("pallas", 64)])
def test_source_nests_no_deeper_than_python_compiles(language, deepest):
    source = chain_of_dots(deepest).kernel([128] * (deepest + 2)).source(language)
    compile(source, "kernel", "exec")
    with pytest.raises(LimitError, match=f"over {deepest} .*within each other"):
        chain_of_dots(deepest + 1).kernel([128] * (deepest + 3)).source(language)
