"""Single instructions, whole and by tile, with XLA's CPU compiler as the oracle."""

import itertools

import numpy as np
import pytest

jax = pytest.importorskip("jax")

import jax.numpy as jnp
from jax import lax

from symtile import from_jax, load_hlo
from symtile.graph.operations import FUNCTIONS
from tests.graph.instructions import (
    assert_identical,
    module_text,
)
from tests.graph.xla import (
    knows_opcode,
    run_xla,
)
from tests.program.checks import assert_boxes_suffice, assert_matches

SPECIAL = [0.0, -0.0, 0.5, 1, -1, 1.5, 3, -2.5, 6, 1e-10, -100, 1e30, np.inf, -np.inf, np.nan]
PARTS = [0.0, -0.0, 1, -2.5, np.inf, -np.inf, np.nan]


def every_tuple(values, count):
    return [
        np.array(column) for column in zip(*itertools.product(values, repeat=count), strict=True)
    ]


def normal(*shapes, dtype=np.float32):
    rng = np.random.default_rng(0)
    arrays = [rng.standard_normal(shape) for shape in shapes]
    if np.dtype(dtype).kind == "c":
        arrays = [x + 1j * rng.standard_normal(x.shape) for x in arrays]
    return [x.astype(dtype) for x in arrays]


def assert_like_xla(root, *args, before="", tolerance=1e-4):
    text = module_text(root, args, before)
    module = load_hlo(text)
    assert_matches(module, args, run_xla(text, *args), tolerance)
    return module


@pytest.mark.parametrize("name", [n for n, f in FUNCTIONS.items() if "float" in f.kinds])
def test_functions_on_special_floats(name):
    if name in ("convert", "select") or not knows_opcode(name):
        pytest.skip("XLA has no such function of floats alone")
    args = every_tuple(np.float32(SPECIAL), FUNCTIONS[name].arity)
    text = module_text(f"{name}({', '.join(f'p{n}' for n in range(len(args)))})", args)
    try:
        (expected,) = run_xla(text, *args)
    except RuntimeError as error:
        if "UNIMPLEMENTED" not in str(error):
            raise
        pytest.skip("this XLA does not run it on the CPU")
    (actual,) = load_hlo(text).run(*args)
    np.testing.assert_allclose(actual, expected, 1e-5, 1e-37)
    zeros = (expected == 0) & (actual == 0)
    assert_identical(actual[zeros], expected[zeros])


@pytest.mark.parametrize("exponent_bits", [1, 3, 8])
@pytest.mark.parametrize("mantissa_bits", [0, 1, 23])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_reduce_precision(exponent_bits, mantissa_bits, dtype):
    x = np.array([*SPECIAL, *np.arange(-50, 50) / 4], dtype)
    root = f"reduce-precision(p0), exponent_bits={exponent_bits}, mantissa_bits={mantissa_bits}"
    assert_like_xla(f"f{8 * x.itemsize}[{x.size}] {root}", x, tolerance=0)


def test_complex_division_with_infinite_parts():
    args = every_tuple(np.complex64([complex(a, b) for a in PARTS for b in PARTS]), 2)
    text = module_text("divide(p0, p1)", args)
    module, (expected,) = load_hlo(text), run_xla(text, *args)
    for actual in (module.run(*args)[0], module.analyze().run([100], *args)):
        np.testing.assert_allclose(actual.view(np.float32), expected.view(np.float32), 1e-6, 1e-6)


def test_complex_atan2():
    assert_like_xla("atan2(p0, p1)", *normal(50, 50, dtype=np.complex64))


@pytest.mark.parametrize("result", ["f16", "f32", "f64"])
@pytest.mark.parametrize("values", [[2**62, 2**62], [2**24 + 1, -(2**24)], [2049, -2048]])
def test_integer_dot_with_a_float_result(result, values):
    root = f"{result}[1,1] dot(p0, p1), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}"
    assert_like_xla(root, np.array([values]), np.array([[8], [8]]))


@pytest.mark.parametrize("window", ["pad=1_1", "lhs_dilate=2 pad=0_0"])
def test_convolution_skips_padding_beside_an_infinite_weight(window):
    # For undilated f32, XLA calls a library that multiplies by the padding. Its own loops skip it.
    x, kernel = np.ones((1, 2, 4)), np.ones((3, 2, 3))
    kernel[1, 0, 0] = np.inf
    root = f"convolution(p0, p1), window={{size=3 {window}}}, dim_labels=bf0_oi0->bf0"
    text = module_text(root, (x, kernel))
    module, (expected,) = load_hlo(text), run_xla(text, x, kernel)
    assert not np.isnan(expected).any()
    # A kernel is left out: its dot multiplies by the padding, as that library does.
    for actual in (module.run(x, kernel)[0], module.analyze().run((1, 2, 3), x, kernel)):
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("rows", [0, 4])
def test_gather_of_empty_slices(rows):
    root = "gather(p0, p1), offset_dims={1}, collapsed_slice_dims={0}, start_index_map={0}, "
    root += "index_vector_dim=1, slice_sizes={0,2}"
    assert_like_xla(root, np.ones((rows, 2), np.float32), np.int32([0, 1, 9]))


def test_scatter_into_an_empty_array():
    add = "add { a = f32[] parameter(0) b = f32[] parameter(1) ROOT c = add(a, b) }"
    root = "scatter(p0, p1, p2), update_window_dims={1}, inserted_window_dims={0}, "
    root += "scatter_dims_to_operand_dims={0}, index_vector_dim=1, to_apply=add"
    x, updates = normal((0, 2), (3, 2))
    assert_like_xla(root, x, np.int32([0, 1, 2]), updates, before=add)


@pytest.mark.parametrize(
    ("shape", "axis"), [((4, 3, 5), 1), ((6, 4), 0), ((2, 3, 2, 4), 3), ((5,), 0)]
)
@pytest.mark.parametrize("kind", ["inference", "training", "grad"])
def test_batch_norms(kind, shape, axis):
    x, gradient, a, b, c, d = normal(shape, shape, *[shape[axis]] * 4)
    args = {
        "inference": [x, a, b, c, d * d],
        "training": [x, a, b],
        "grad": [x, a, b, c * c, gradient],
    }[kind]
    operands = ", ".join(f"p{n}" for n in range(len(args)))
    root = f"batch-norm-{kind}({operands}), epsilon=0.01, feature_index={axis}"
    module = assert_like_xla(root, *args, tolerance=1e-3)
    for number, output in enumerate(module.outputs):
        analysis = module.analyze(number)
        assert not analysis.opaque
        assert analysis.check([2] * output.rank)
        assert_boxes_suffice(module, number, [2] * output.rank, args)


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
@pytest.mark.parametrize("lower", ["true", "false"])
def test_cholesky(lower, dtype):
    (x,) = normal((3, 4, 4), dtype=dtype)
    a = x @ x.conj().mT + np.eye(4, dtype=dtype)
    a[1, 2, 2] = -1
    a += np.tri(4, k=-1, dtype=dtype).T if lower == "true" else np.tri(4, k=-1, dtype=dtype)
    assert_like_xla(f"cholesky(p0), lower={lower}", a)


@pytest.mark.parametrize("transpose", ["NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"])
@pytest.mark.parametrize(("left", "lower", "unit"), [(1, 1, 0), (1, 0, 1), (0, 1, 1), (0, 0, 0)])
def test_triangular_solve(left, lower, unit, transpose):
    a, b = normal((2, 4, 4), (2, 4, 3) if left else (2, 3, 4), dtype=np.complex64)
    flags = f"left_side={bool(left)}, lower={bool(lower)}, unit_diagonal={bool(unit)}".lower()
    assert_like_xla(f"triangular-solve(p0, p1), {flags}, transpose_a={transpose}", a, b)


@pytest.mark.parametrize("optimized", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
def test_linear_algebra_through_lapack(dtype, optimized):
    def solves(x, b):
        a = x @ x.conj().mT + jnp.eye(4)
        factors = jnp.linalg.cholesky(a), jnp.linalg.cholesky(a.at[0, 2, 2].set(-1), upper=True)
        solve = lax.linalg.triangular_solve
        return [
            *factors,
            solve(a, b, left_side=True, lower=True, transpose_a=True, conjugate_a=True),
            solve(a, b.mT, unit_diagonal=True),
            solve(a, b.mT, transpose_a=True),
        ]

    args = normal((2, 4, 4), (2, 4, 3), dtype=dtype)
    module = from_jax(solves, *args, optimized=optimized)
    assert_matches(module, args, jax.jit(solves)(*args), 1e-3)


@pytest.mark.parametrize("optimized", [False, True])
def test_random_numbers(optimized):
    def draws(seed):
        keys = jax.random.split(jax.random.key(seed), 5)
        return [
            jax.random.normal(keys[0], (3, 5)),
            jax.random.uniform(keys[1], (7,)),
            jax.random.bits(keys[2], (4,)),
            jax.random.randint(keys[3], (6,), 0, 10),
            jax.random.permutation(keys[4], 9),
        ]

    actual = from_jax(draws, 7, optimized=optimized).run(7)
    for x, expected in zip(actual, jax.jit(draws)(7), strict=True):
        np.testing.assert_allclose(x, expected, 1e-5)


@pytest.mark.parametrize("optimized", [False, True])
def test_what_jax_lowers_to_new_opcodes_is_elementwise(optimized):
    def curves(x):
        return jax.nn.gelu(x, approximate=False) + jnp.exp2(x) + jnp.log2(jnp.abs(x))

    (x,) = normal((4, 6))
    module = from_jax(curves, x, optimized=optimized)
    assert_matches(module, [x], [curves(x)], 1e-5)
    assert [str(box) for box in module.analyze().reads((2, 3), (1, 1))[0]] == ["[2:4, 3:6]"]


@pytest.mark.parametrize("reverse", ["true", "false"])
@pytest.mark.parametrize("step", ["add(x, h)", "maximum(h, x)", "subtract(multiply(x, x), h)"])
@pytest.mark.skipif(jax.__version_info__ < (0, 10, 2), reason="this XLA may not compile a scan")
def test_scan(step, reverse):
    body = "step { x = f32[3] parameter(0) h = f32[3] parameter(1) "
    body += f"y = {step} ROOT t = tuple(y, y) }}"
    root = f"scan(p0, p1), dimensions={{1}}, num_carries=1, is_reverse={reverse}, to_apply=step"
    assert_like_xla(root, *normal((3, 7), 3), before=body)


@pytest.mark.parametrize(
    ("shapes", "sizes", "axes"),
    [
        ([(7, 4), (3, 4, 5)], [2, 0, 4], ((([1], [1]), ([], [])), [0], [0])),
        ([(2, 7, 4), (2, 2, 4, 5)], [[2, 5], [3, 1]], ((([2], [2]), ([0], [1])), [1], [0])),
        ([(4, 7), (7, 5)], [2, 1, 3], ((([1], [0]), ([], [])), [1], [])),
        ([(2, 4, 7), (2, 7, 5)], [[2, 5], [3, 1]], ((([2], [1]), ([0], [0])), [2], [])),
    ],
)
def test_ragged_dot(shapes, sizes, axes):
    """JAX keeps the opcode only when it lowers for a TPU. Its result on the CPU is the oracle."""
    numbers = lax.RaggedDotDimensionNumbers(*axes)
    function = jax.jit(lambda *args: lax.ragged_dot_general(*args, numbers))
    args = [*normal(*shapes), np.int32(sizes)]
    text = function.trace(*args).lower(lowering_platforms=("tpu",)).as_text("hlo")
    assert " ragged-dot(" in text
    assert_matches(load_hlo(text), args, [function(*args)], 1e-5)


def test_get_dimension_size():
    assert_like_xla("get-dimension-size(p0), dimensions={1}", *normal((3, 7)))
