"""Exported specs, run in Pallas's interpreter and lowered for a TPU."""

import functools
import math

import numpy as np
import pytest

jax = pytest.importorskip("jax")

import jax.numpy as jnp
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

import symtile
from tests.backends.kernels import (
    converts_on_tpu,
    lowers_for_tpu,
    quickly_compiled,
    run_with_blocks_alone,
)
from tests.corpus.generate import PROGRAMS
from tests.program.checks import assert_close, stored_arrays
from tests.tuning.support import (
    analyze,
    applied,
    corpus,
    matmul,
    transposed,
)

FUNCTIONS = {function.__name__: function for function, _ in PROGRAMS}


def assert_specs_suffice(file, output, sizes):
    function = FUNCTIONS[file.partition(".")[0]]
    args, expected = stored_arrays(file)
    specs = corpus(file, output).to_pallas(sizes)
    result = run_with_blocks_alone(specs, lambda *x: jax.tree.leaves(function(*x))[output], args)
    assert_close(result, expected[output], 1e-2 if "rmsnorm" in file else 1e-4)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_corpus_programs_match_jax(name):
    analysis = corpus(f"{name}.hlo")
    ragged = [extent // 2 + 1 for extent in analysis.shape]
    assert_specs_suffice(f"{name}.hlo", 0, (analysis.check(ragged).nearest or [ragged])[0])


def numbered(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


def where(refs, specs):
    return (*map(pl.program_id, range(len(specs.grid))), *refs[: len(specs.offsets)])


def test_a_product_accumulates_over_a_ragged_reduction():
    specs = matmul([20], [12], 10, reductions=True).to_pallas((8, 12, 4))

    def kernel(a, b, out):
        ids = where((), specs)
        x, y = (
            jnp.where(i.mask(*ids), r[...], 0) for i, r in zip(specs.inputs, (a, b), strict=True)
        )
        out[...] = jnp.where(ids[2] == 0, 0, out[...]) + x @ y

    a, b = numbered(20, 10), numbered(10, 12)
    np.testing.assert_array_equal(specs.pallas_call(kernel, interpret=True)(a, b), a @ b)


def selected(specs, interpret):
    """The kernel of a program that takes each element from the last block whose domain has it."""

    def kernel(*refs):
        *blocks, out = refs[len(specs.offsets) :]
        result = jnp.zeros(out.shape, out.dtype)
        for block, ref in zip(specs.inputs, blocks, strict=True):
            is_read = block.domain(*where(refs, specs)) if block.domain else True
            result = jnp.where(is_read, block.read(ref, *where(refs, specs))[block.take], result)
        out[...] = result

    return specs.pallas_call(kernel, interpret=interpret)


@pytest.mark.parametrize(
    ("function", "args", "sizes"),
    [
        (lambda x: jnp.roll(x, (2, -3), (0, 1)), [numbered(7, 10)], (3, 4)),
        (lambda x, y: jnp.concatenate([x[:3], y[::-1]]), [numbered(9), -numbered(6)], (4,)),
        (lambda x: jax.lax.slice(x, (1, 2), (9, 20), (2, 3))[:, ::-1], [numbered(9, 20)], (3, 4)),
        (lambda x: jax.lax.pad(x, 0.0, [(2, 3, 1)]), [numbered(5) + 1], (1,)),
        (
            lambda x, y, i: jax.lax.dynamic_update_slice(x, y, (i,)),
            [numbered(11), -numbered(3), np.int32(-4)],
            (4,),
        ),
        (lambda x: jnp.pad(x, [(3, 5), (1, 127)]), [numbered(24, 384)], (8, 128)),
        (lambda x: x[3:, 130:], [numbered(27, 400)], (8, 128)),
    ],
)
def test_domains_say_which_block_to_take(function, args, sizes):
    specs = symtile.from_jax(function, *args).analyze().to_pallas(sizes)
    for interpret in (True, pltpu.InterpretParams()):
        result = quickly_compiled(selected(specs, interpret))(*args)
        np.testing.assert_array_equal(result, function(*args))


def test_scratch_buffers_go_with_runtime_offsets():
    args = numbered(16, 4), np.int32(5)
    analysis = symtile.from_jax(lambda x, i: jax.lax.dynamic_slice_in_dim(x, i, 8), *args).analyze()

    def kernel(*refs):
        block, out, scratch = refs[-3:]
        scratch[...] = block[...]
        out[...] = scratch[...]

    scratch = [pltpu.VMEM((4, 4), jnp.float32)]
    call = analysis.to_pallas((4, 4)).pallas_call(kernel, scratch_shapes=scratch, interpret=True)
    np.testing.assert_array_equal(call(*args), args[0][5:13])


def test_masks_appear_only_where_they_are_needed():
    analysis = applied("negate(x)", (16, 20))
    assert "mask" not in analysis.to_pallas((8, 10)).source
    (block,) = analysis.to_pallas((8, 8)).inputs
    assert block.domain is None
    assert block.mask(1, 1).all()
    np.testing.assert_array_equal(block.mask(0, 2), np.broadcast_to(np.arange(8) < 4, (8, 8)))


def test_the_source_stands_alone():
    names, x = {}, numbered(6, 10)
    exec(transposed((6, 10), (1, 0)).to_pallas((4, 3)).source, names)

    def kernel(block, out):
        out[...] = block[...].T

    specs = {name: names[name] for name in ("grid", "in_specs", "out_specs", "out_shape")}
    np.testing.assert_array_equal(pl.pallas_call(kernel, **specs, interpret=True)(x), x.T)


def test_a_name_cannot_leave_its_comment():
    analysis = applied("negate(x)", (4,))
    analysis.inputs[0].instruction.name = "x\nraise SystemExit\r\u2028"
    assert len(analysis.to_pallas([2]).in_specs) == 1


def test_what_pallas_cannot_express_is_refused():
    refusals = {
        "invalid for %y": (applied("reshape(x)", (8, 6), (48,)), [4]),
        "materialize": (corpus("conv_strided.opt.hlo"), [1, 1, 1, 1]),
        "the array is empty": (applied("negate(x)", (0, 4)), [1, 1]),
        "32 bits": (applied("negate(x)", (2**31 + 8,)), [1024]),
        "no arrays of f6e2m3fn": (analyze("x = f6e2m3fn[8] parameter(0)"), [4]),
    }
    for reason, (analysis, sizes) in refusals.items():
        with pytest.raises(symtile.SymtileError, match=reason):
            analysis.to_pallas(sizes)
    with pytest.raises(symtile.ArgumentError, match=r"pass \(x: f32\[4\]\)"):
        applied("negate(x)", (4,)).to_pallas([2]).operands(np.zeros(5))


def agrees_with_the_tpu_lowering(analysis, sizes):
    """The verdict on `sizes`, once JAX has given the same."""
    verdict, types = analysis.check(sizes, target="pallas-tpu"), [x.type for x in analysis.inputs]
    assert bool(verdict) == lowers_for_tpu(analysis.to_pallas(sizes), types), verdict
    return bool(verdict)


def negated(shape, element="f32"):
    return functools.partial(applied, "copy(x)", shape, element=element)


def from_jax(function, *shapes):
    args = [jax.ShapeDtypeStruct(shape, jnp.float32 if shape else jnp.int32) for shape in shapes]
    return lambda: symtile.from_jax(function, *args).analyze()


@pytest.mark.parametrize(
    ("build", "good", "bad"),
    [
        (negated((100, 300)), [(8, 128), (100, 300), (16, 256)], [(3, 128), (8, 64), (8, 299)]),
        (negated((3, 4, 50)), [(2, 4, 50)], [(3, 3, 50)]),
        (negated((5000,)), [(128,), (3072,), (5000,)], [(64,), (384,)]),
        (negated((5000,), "bf16"), [(256,)], [(128,)]),
        (negated((5000,), "s8"), [(512,)], [(256,)]),
        (negated((5000,), "pred"), [(128,)], [(64,)]),
        (lambda: transposed((256, 512), (1, 0)), [(128, 128)], [(8, 128)]),
        (lambda: matmul([64], [256], 512, True), [(8, 128, 128)], [(8, 128, 8)]),
        (from_jax(lambda x: x.sum(1), (512, 40)), [(128,)], [(8,)]),
        (from_jax(lambda x: x.reshape(-1), (64, 256)), [(2048,)], [(768,)]),
        (from_jax(lambda x: x[1:] + x[:-1], (65, 128)), [(8, 128)], [(7, 128)]),
        (from_jax(lambda x, n: x * n, (16, 128), ()), [(8, 128)], [(3, 128)]),
        (
            from_jax(lambda x, i: jax.lax.dynamic_slice_in_dim(x, i, 16), (40, 128), ()),
            [(8, 128)],
            [(12, 128)],
        ),
    ],
)
def test_verdicts_agree_with_the_tpu_lowering(build, good, bad):
    analysis = build()
    assert all(agrees_with_the_tpu_lowering(analysis, sizes) for sizes in good)
    assert not any(agrees_with_the_tpu_lowering(analysis, sizes) for sizes in bad)


@pytest.mark.parametrize(
    ("element", "least"), [("f32", 1), ("pred", 1), ("bf16", 2), ("s8", 4), ("s4", 8)]
)
def test_short_blocks_hold_whole_sublanes(element, least):
    analysis = negated((64, 256), element)()
    for rows in range(1, 9):
        expected = rows in (1, 2, 4, 8) and rows >= least
        assert bool(analysis.check((rows, 128), "pallas-tpu")) == expected
        if jax.__version_info__ >= (0, 12, 1):
            assert agrees_with_the_tpu_lowering(analysis, (rows, 128)) == expected


@pytest.mark.parametrize(
    "element",
    ["pred", "u1", "s4", "u8", "f8e5m2", "bf16", "s32", "s64", "u64", "f64", "c64", "c128"],
)
def test_types_agree_with_the_tpu_lowering(element):
    analysis = negated((8, 128), element)()
    verdict = analysis.check((8, 128), "pallas-tpu")
    assert bool(verdict) == converts_on_tpu(analysis.output.type.dtype), verdict


def convolved(x, w):
    numbers = ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(x, w, (1, 1), "SAME", dimension_numbers=numbers)


def pooled(x):
    return jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME")


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (convolved, [(8, 56, 56, 128), (3, 3, 128, 128)]),
        (pooled, [(8, 112, 112, 64)]),
        (lambda x: x[1:-1, 2:] + x[2:, :-2], [(2050, 4098)]),
        (lambda x, i: jax.lax.dynamic_slice_in_dim(x, i, 1000, 1), [(4096, 4096), ()]),
    ],
)
def test_halos_have_tilings_that_lower_and_stay_within_their_estimate(function, shapes):
    analysis = from_jax(function, *shapes)()
    tilings = analysis.tilings("pallas-tpu", "16MiB", require=f"t{len(analysis.shape) - 2} >= 8")
    for tiling in tilings.best(3):
        specs = tiling.to_pallas()
        assert "callback" not in str(jax.make_jaxpr(specs.operands)(*abstract(analysis)))
        assert lowers_for_tpu(specs, [x.type for x in analysis.inputs])
        blocks = [spec.block_shape for spec in (*specs.in_specs, specs.out_specs)]
        assert not any(any(getattr(n, "padding", ())) for block in blocks for n in block)
        held = sum(math.prod(getattr(n, "block_size", n) for n in block) for block in blocks)
        assert 2 * 4 * held <= tiling.peak_bytes


def abstract(analysis):
    return [jax.ShapeDtypeStruct(x.type.shape, x.type.dtype) for x in analysis.inputs]


def test_two_products_accumulate_along_one_axis():
    x, w = np.ones((8, 512), np.float32), np.ones((512, 128), np.float32)
    analysis = symtile.from_jax(lambda x, g, u: x @ g + x @ u, x, w, w).analyze(reductions=True)

    def kernel(x, g, u, out):
        out[...] = jnp.where(pl.program_id(2) == 0, 0, out[...]) + x[...] @ (g[...] + u[...])

    call = analysis.to_pallas((8, 128, 128)).pallas_call(kernel, interpret=True)
    np.testing.assert_array_equal(call(x, w, w), np.full((8, 128), 1024))


def test_loops_in_turn_have_no_one_grid():
    x = jax.ShapeDtypeStruct((8, 512), jnp.float32)
    analysis = symtile.from_jax(lambda x, y: x.sum(1) + y[:, :256].sum(1), x, x).analyze(
        reductions=True
    )
    with pytest.raises(symtile.UnsupportedError, match="follow each other"):
        analysis.to_pallas((8, 128, 128))
