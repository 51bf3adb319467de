"""Emitted Triton gives JAX's values, and what it refuses works once it is cut as advised."""

import ast
import re

import numpy as np
import pytest

jax = pytest.importorskip("jax")
pytest.importorskip("triton")
torch = pytest.importorskip("torch")

import jax.numpy as jnp

from symtile import UnsupportedError, from_jax, load_hlo
from tests.backends import triton_values
from tests.backends.emitted import assert_passes_ruff
from tests.backends.triton_runs import compiled, interpreted
from tests.backends.triton_values import assert_kernel_gives
from tests.kernel.attention import arguments
from tests.program.checks import CORPUS_FILES

SEEDS = {
    "random_jax": range(104, 114),
    "random_bfloat16": (*range(4, 12), 7016),
    "random_hlo": range(10),
    "corpus": range(0, len(CORPUS_FILES), 5),
    "named_programs": (2, 7, 12, 20),
    "attentions": (0, 13, 18),
}


@pytest.mark.parametrize("generator", triton_values.GENERATORS)
def test_programs(generator):
    seeds = SEEDS[generator.__name__]
    checked = [kernel for seed in seeds for kernel in generator(seed)]
    assert len(checked) > 0.7 * len(seeds)
    assert_passes_ruff(source for source, _ in checked)
    source, args = checked[len(checked) // 2]
    assert compiled(source, *args)


def test_the_interpreter_catches_a_missing_mask():
    x = np.ones(10, np.float32)
    source = from_jax(jnp.exp, x).analyze().kernel([8]).source("triton")
    with pytest.raises(AssertionError, match="out of bounds"):
        interpreted(source.replace("< 10", "< 11"), x)


def powers(x):
    """Each product runs within a loop over the same counters as its own."""
    return jnp.tanh(jnp.tanh(x @ x / 9) @ x) @ x + x @ x


ODD_PROGRAMS = {
    "nested loops": (powers, [(9, 9)]),
    "nested sums": (lambda x: (x * (x * x.sum(0)).sum(1)).sum(0), [(9, 9)]),
    "a sum of copies": (lambda x: jnp.broadcast_to(x, (4, 5)).sum(0), [(5,)]),
    "an argmax of copies": (lambda x: jnp.broadcast_to(x, (8, 5)).argmax(0), [(5,)]),
    "a reducer of copies": (
        lambda x: jax.lax.reduce(jnp.broadcast_to(x, (4, 5)), 0.0, lambda a, b: a + b + a * b, [0]),
        [(5,)],
    ),
    "an empty sum": (lambda x, y: x.sum(0) + y, [(0, 5), (5,)]),
    "an empty dot": (lambda x, y: x @ y, [(3, 0), (0, 5)]),
    "an empty pad": (lambda x: jnp.pad(x, 2, constant_values=3), [(0, 4)]),
    "an empty output": (lambda x: x[:0] * 2, [(3, 4)]),
    "an empty update": (lambda x, y: jax.lax.dynamic_update_slice(x, y, (1,)), [(5,), (0,)]),
    "scalars": (lambda x, y: jnp.where((x > 0) & (y > 0), x, y), [(), (5,)]),
}


@pytest.mark.parametrize("name", ODD_PROGRAMS)
def test_odd_programs(name):
    function, shapes = ODD_PROGRAMS[name]
    args = [np.asarray(x) for x in arguments(shapes)]
    analysis = from_jax(function, *args).analyze(reductions=True)
    for size in (4, 9):
        assert_kernel_gives(
            analysis.kernel([size] * len(analysis.extents)), args, [function(*args)]
        )


ROWS, COLUMNS = 40_000, 60_000
CORNER = np.arange(1, 16).reshape(3, 5)
FAR_READS = {
    "slice": (lambda x, row: x[-3:, -5:], CORNER),
    "reverse": (lambda x, row: jnp.flip(x)[:3, :5], np.flip(CORNER)),
    "transpose": (lambda x, row: x.T[-5:, -3:], CORNER.T),
    "dynamic slice": (lambda x, row: jax.lax.dynamic_slice(x, (row, COLUMNS), (3, 5)), CORNER),
    "gather": (lambda x, row: x[row + jnp.arange(3)][:, -5:], CORNER),
    "reshape": (lambda x, row: x.reshape(COLUMNS, ROWS)[-1, -5:], CORNER[-1]),
    "maximum": (lambda x, row: x[3 :: ROWS // 2 - 2, -5:].max(0), CORNER[-1]),
}


@pytest.mark.parametrize("name", FAR_READS)
def test_offsets_past_31_bits(name):
    function, expected = FAR_READS[name]
    x, row = np.zeros((ROWS, COLUMNS), np.int8), np.array(ROWS - 3, np.int32)
    x[-3:, -5:] = CORNER  # the other pages are never touched, and so take no memory
    analysis = from_jax(function, jax.ShapeDtypeStruct(x.shape, x.dtype), row).analyze()
    source = analysis.kernel([2] * expected.ndim).source("triton")
    np.testing.assert_array_equal(interpreted(source, torch.from_numpy(x), row)[0], expected)


def in_float8(x):
    narrow = x.astype(jnp.float8_e4m3fnuz)
    return (narrow + narrow).T.astype(np.float32) + 1


REFUSED = {
    "sort": lambda x: jnp.sort(x) * 2 + jax.lax.top_k(x, 1)[0],
    "scatter": lambda x: x.at[jnp.array([1, 1, 3])].add(1).T,
    "c64": lambda x: abs(jax.lax.complex(x, x) ** 2).T + jnp.fft.fft(x).real.T,
    "f8e4m3fnuz": in_float8,
    "constant": lambda x: x[0, :1] + np.sin(np.arange(70_000, dtype=np.float32)),
}


@pytest.mark.parametrize("name", REFUSED)
def test_the_advised_cut_works(name):
    (x,) = arguments([(5, 6)])
    program = from_jax(REFUSED[name], x)
    sizes = [max(n // 2, 1) for n in program.analyze().shape]
    with pytest.raises(UnsupportedError, match="Triton cannot express %") as refused:
        program.analyze().kernel(sizes).source("triton")
    names = ast.literal_eval(re.search(r"materialize=(\[.*?\])", str(refused.value))[1])
    analysis = program.analyze(materialize=names)
    given = list(analysis.bind([x]).values())
    assert_kernel_gives(analysis.kernel(sizes), given, [REFUSED[name](jnp.asarray(x))])


def test_an_argmax_of_float8_compiles():
    x = arguments([(7, 50)], jnp.float8_e5m2)[0]
    kernel = from_jax(lambda x: x.argmax(1), x).analyze(reductions=True).kernel([4, 32])
    assert compiled(assert_kernel_gives(kernel, [x], [x.astype(np.float32).argmax(1)]), x)


def test_a_complex_output_is_refused():
    program = load_hlo("x = f32[4] parameter(0)\nz = c64[4] complex(x, x)")
    with pytest.raises(UnsupportedError, match=r"(?s)%z.*store another type"):
        program.analyze().kernel([4]).source("triton")


def test_a_large_triangle_needs_no_table():
    x = jax.ShapeDtypeStruct((300, 300), np.float32)
    kernel = from_jax(lambda x: x * np.tri(300, dtype=np.float32), x).analyze().kernel([64, 64])
    assert kernel.source("triton").count("tl.load(") == 1


@pytest.mark.parametrize("function", [jax.nn.sigmoid, jax.nn.silu, jax.nn.gelu])
def test_activations_are_one_sigmoid(function):
    x = np.linspace(-30, 30, 99, dtype=np.float32)
    source = assert_kernel_gives(
        from_jax(function, x).analyze().kernel([64]), [x], [function(x)], 1e-6
    )
    assert source.count("tl.sigmoid(") == source.count("@triton.jit") == 1
