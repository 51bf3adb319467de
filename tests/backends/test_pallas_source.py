"""Emitted Pallas modules: their values under the TPU interpreter, their export, and their text."""

import itertools

import numpy as np
import pytest

jax = pytest.importorskip("jax")

import jax.numpy as jnp
from jax import lax

import symtile
from symtile.errors import UnsupportedError
from tests.backends import pallas_programs, pallas_runs, real_programs
from tests.backends.emitted import assert_passes_ruff
from tests.backends.pallas_runs import assert_kernel_matches, export, interpreted
from tests.program.checks import CORPUS, CORPUS_FILES
from tests.program.test_against_jax import edge_values


def kernel_of(function, args, sizes):
    """Of all outputs. The loops are cut if there are sizes for them."""
    module = symtile.from_jax(function, *args)
    outputs = list(range(len(module.outputs)))
    analysis = module.analyze(outputs)
    is_cut = len(sizes) > len(analysis.extents)
    return (module.analyze(outputs, reductions=True) if is_cut else analysis).kernel(sizes)


@pytest.mark.parametrize("name", pallas_programs.PROGRAMS)
def test_blocks_of_larger_arrays_match_jax_and_export(name):
    function, args, sizes, mark = pallas_programs.PROGRAMS[name]
    expected = jax.tree.leaves(jax.jit(function)(*args))
    tolerance = 2e-2 if name.startswith("narrow") else 2e-4
    source = assert_kernel_matches(kernel_of(function, args, sizes), args, expected, tolerance)
    assert mark in source
    assert "only under the interpreter" not in source


@pytest.mark.parametrize("file", ["conv_grouped.opt.hlo", "cumsum.opt.hlo"])
def test_corpus_programs_match_jax_in_odd_tiles(file):
    assert pallas_runs.check_corpus(file, seed=0)


@pytest.mark.parametrize("name", ["windowed", "by log_softmax"])
def test_attention_matches_jax_in_odd_tiles(name):
    assert pallas_runs.check_attention(name, seed=0)


@pytest.mark.parametrize("seed", range(10))
def test_random_programs_match_numpy(seed):
    assert pallas_runs.check_small_tiling("", seed)


@pytest.mark.parametrize("name", real_programs.PROGRAMS)
def test_real_sizes_export(name):
    kernel = kernel_of(*real_programs.PROGRAMS[name])
    source = kernel.source("pallas")
    assert "tpu_custom_call" in export(kernel, source).mlir_module()
    assert ("jnp.pad" in source) == (name == "ragged stencil")


def unary(names):
    return [lambda x, y, f=f: f(x) for f in binary(names)]


def binary(names):
    return [getattr(lax, name) for name in names.split()]


ON_FLOATS = [
    *unary("abs acos acosh asin asinh atan atanh cbrt ceil cos cosh erf exp exp2 expm1 floor"),
    *unary("is_finite log log1p logistic neg round rsqrt sign sin sinh sqrt tan tanh"),
    *binary("add atan2 div eq lt max min mul ne pow rem sub"),
    lambda x, y: jnp.round(x),
    lambda x, y: lax.clamp(np.float32(-1), x, y),
    lambda x, y: lax.reduce_precision(x, 4, 1),
    lambda x, y: x.astype(jnp.int8),
    lambda x, y: x.astype(jnp.uint32),
    lambda x, y: x.astype(bool) ^ (x < y),
]
ON_INTEGERS = [
    *unary("bitwise_not clz neg population_count sign"),
    *binary("add bitwise_and div ge max min mul rem sub"),
    *binary("shift_left shift_right_arithmetic shift_right_logical"),
    lambda x, y: x.astype(jnp.bfloat16),
]


@pytest.mark.parametrize("dtype", [np.float32, np.int32, np.uint32, np.int8, np.uint8])
def test_elementwise_functions_have_the_values_of_xla(dtype):
    x, y = map(np.array, zip(*itertools.product(edge_values(dtype), repeat=2), strict=True))
    functions = ON_FLOATS if dtype == np.float32 else ON_INTEGERS

    def every(x, y):
        results = [f(x, y) for f in functions]
        return jnp.stack([r.astype(np.float32 if r.dtype.kind == "V" else dtype) for r in results])

    kernel = kernel_of(every, (x, y), (len(functions), len(x)))
    source = kernel.source("pallas")
    (actual,), wanted = interpreted(source, x, y), np.asarray(jax.jit(every)(x, y))
    for number in range(len(functions)):
        np.testing.assert_allclose(actual[number], wanted[number], 1e-5, 1e-7, err_msg=f"{number}")
    export(kernel, source)


@pytest.mark.parametrize("seed", [0, 1])
def test_outputs_that_lack_axes_of_the_grid_are_stored_once(seed):
    assert pallas_runs.check_outputs("", seed)


@pytest.mark.parametrize(
    ("sizes", "note"), [((4, 128), "needs JAX 0.12"), ((3, 128), "only under the interpreter")]
)
def test_a_module_says_what_its_output_blocks_need(sizes, note):
    x = np.arange(17 * 256, dtype=np.float32).reshape(17, 256)
    kernel = symtile.from_jax(jnp.negative, x).analyze().kernel(sizes)
    assert note in kernel.source("pallas")
    assert_kernel_matches(kernel, [x], [-x], 0)


def test_skipped_steps_fetch_nothing():
    function, args, sizes, _ = pallas_programs.PROGRAMS["causal"]
    run = pallas_runs.run_of(kernel_of(function, args, sizes).source("pallas"))
    (call,) = (x for x in jax.make_jaxpr(run)(*args).eqns if x.primitive.name == "pallas_call")
    keys = call.params["grid_mapping"].block_mappings[1].index_map_jaxpr
    fetched = [
        [int(jax.core.eval_jaxpr(keys.jaxpr, keys.consts, i, step)[0]) for step in range(3)]
        for i in range(3)
    ]
    assert fetched == [[0, 0, 0], [0, 1, 1], [0, 1, 2]]


def test_the_memory_limit_is_raised_only_for_large_blocks():
    function, args, sizes = real_programs.PROGRAMS["matmul"]
    assert "vmem_limit_bytes" in kernel_of(function, args, sizes).source("pallas")
    assert "vmem_limit_bytes" not in kernel_of(function, args, (256, 256, 256)).source("pallas")
    with pytest.raises(UnsupportedError, match=r"(?s)MiB of VMEM.*smaller sizes"):
        kernel_of(function, args, (4096, 4096, 4096)).source("pallas")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x = f64[4] parameter(0)\ny = f64[4] negate(x)", "no f64 elements"),
        ('x = f32[4] parameter(0)\ny = f32[4] custom-call(x), custom_call_target="f"', "'y'"),
        ("x = s8[3000000000] parameter(0)\ny = s8[3000000000] negate(x)", "32 bits"),
    ],
)
def test_what_a_tpu_cannot_do_is_refused(text, message):
    with pytest.raises(UnsupportedError, match=message):
        symtile.load_hlo(text).analyze().kernel((1024,)).source("pallas")


def test_arguments_of_another_shape_are_refused():
    source = kernel_of(jnp.negative, [np.ones((8, 4), np.float32)], (8, 4)).source("pallas")
    with pytest.raises(ValueError, match=r"expected float32 \(8, 4\)"):
        pallas_runs.run_of(source)(np.ones((4, 8), np.float32))


def test_names_that_the_module_has_already_do_not_clash():
    names = ["BLOCK_I", "jnp", "window", "interpret", "lambda", "out", "i_tile", "call", "out_ref"]
    lines = [f"{name} = f32[9,3] parameter({n})" for n, name in enumerate(names)]
    pairs = zip([names[0], *(f"s{n}" for n in range(len(names)))], names[1:], strict=False)
    lines += [f"s{n} = f32[9,3] add({a}, {b})" for n, (a, b) in enumerate(pairs)]
    args = [np.full((9, 3), 2.0**n, np.float32) for n in range(len(names))]
    kernel = symtile.load_hlo("\n".join(lines)).analyze().kernel((8, 3))
    assert_kernel_matches(kernel, args, [sum(args)], 0)


def test_modules_pass_ruff_and_import_no_symtile():
    programs = [*pallas_programs.PROGRAMS.values(), *real_programs.PROGRAMS.values()]
    kernels = [kernel_of(*program[:3]) for program in programs]
    for file in CORPUS_FILES[1::2]:
        analysis = symtile.load_hlo(CORPUS / file).analyze(reductions=True)
        if not file.startswith("while_sort"):
            kernels.append(analysis.kernel([-(-n // 2) for n in analysis.extents]))
    assert_passes_ruff(kernel.source("pallas") for kernel in kernels)


@pytest.mark.parametrize(
    ("left", "right", "result", "taken_as"),
    [
        ("float8_e4m3fn", "float8_e4m3fn", "float32", "bfloat16"),
        ("bfloat16", "float8_e5m2", "float32", "bfloat16"),
        ("bfloat16", "uint8", "float32", "bfloat16"),
        ("int4", "int8", "int32", "int8"),
        ("bfloat16", "float16", "float32", "float32"),
        ("bfloat16", "int16", "float32", "float32"),
    ],
)
def test_a_dot_takes_the_narrowest_type_that_holds_its_operands(left, right, result, taken_as):
    rng = np.random.default_rng(0)
    x, y = (rng.integers(0, 2000, (8, 200)).astype(jax.numpy.dtype(t)) for t in (left, right))
    x = np.where(np.isfinite(x.astype(np.float32)), x, np.zeros_like(x))
    kernel = kernel_of(lambda x, y: x.astype(result) @ y.astype(result).T, (x, y), (8, 8, 128))
    expected = (x.astype(np.float64) @ y.astype(np.float64).T).astype(result)
    source = pallas_runs.assert_kernel_matches(kernel, (x, y), [expected], 1e-6)
    assert ("highest" in source) == (taken_as == "float32")
    assert "dot_general" in source
    assert f"jnp.{taken_as}" in source


def test_bfloat16_goes_to_the_matrix_unit_as_it_is():
    x = jax.ShapeDtypeStruct((256, 256), jnp.bfloat16)
    kernel = symtile.from_jax(jnp.matmul, x, x).analyze().kernel((128, 128))
    source = kernel.source("pallas")
    assert "astype(jnp.float32)" not in source
    export(kernel, source)
