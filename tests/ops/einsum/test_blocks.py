"""Generated kernels and their blocks, on small arrays that are made to take every path."""

import contextlib
import re
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from symtile import clear_plan_cache, einsum, plan_einsum
from symtile.jit import bounds, compiler
from symtile.ops.einsum import block, blocking, costs, lowering, scheme
from symtile.ops.einsum.kernel import ProductKernel, Tile
from tests.ops.einsum.cases import (
    BFLOAT16,
    assert_same,
    numpy_einsum,
    pick,
    random_product,
    random_values,
    with_random_layout,
)
from tests.runtime.support import AARCH64, AVX2, AVX512, cpus, fenced

KERNEL_DTYPES = [*"fffd?bHiLeFD", BFLOAT16]
OTHER_DTYPES = [*"?bHefd", ">f4", ">i2"]
REGISTERS = [scheme.Registers(16, 32), scheme.Registers(32, 64), scheme.Registers(32, 16)]


@contextlib.contextmanager
def small_machine(rng):
    """Tiny caches, cheap threads, and any one of the schemes rather than the best."""
    cache, depth = pick(rng, [64, 512, 4096]), pick(rng, [5, 384])
    registers, reads = pick(rng, REGISTERS), pick(rng, [0, 2])
    patches = [
        (lowering, "KERNEL_FROM_ELEMENTS", 8),
        (lowering, "_suits_matmul", lambda *_: False),
        (blocking, "schemes", lambda *arguments: [pick(rng, scheme.schemes(*arguments))]),
        (scheme, "_MAX_DEPTH", depth),
        (blocking, "_CYCLES_A_THREAD", 1000),
        (blocking, "LEAST_SCRATCH", pick(rng, [2048, 1 << 16])),
        (scheme, "RIGHT_READS", reads),
        (block, "RIGHT_READS", reads),
        (scheme, "_PANEL_DEPTH", depth),
        (scheme, "_FLOAT_DEPTH", depth),
        (blocking, "_FLOAT_TERMS_A_PART", 4 * depth),
        (scheme, "_BOOLEAN_DEPTH", depth),
        (scheme, "_GEMM_BOUND_FROM", pick(rng, [1, 64])),
        (scheme, "_PREFETCHED_DEPTH", pick(rng, [1, 64])),
        (scheme, "_UNTILED_BYTES", pick(rng, [16, 128])),
        (scheme, "LONG_RUN", pick(rng, [8, 512])),
        *(
            (module, "cache_bytes", lambda level: cache)
            for module in (block, blocking, costs, scheme)
        ),
        (scheme, "host_registers", lambda: registers),
    ]
    with contextlib.ExitStack() as stack:
        for patch in patches:
            stack.enter_context(mock.patch.object(*patch))
        stack.enter_context(cpus(8))
        stack.callback(clear_plan_cache)
        clear_plan_cache()
        yield


def beside_protected_page(rng, x):
    """A copy of `x` with the same strides, and the readable memory around it."""
    low, high = bounds(x)
    memory, readable = fenced(high - low, rng.random() < 0.5, rng)
    view = np.ndarray(x.shape, x.dtype, memory, -low, x.strides)
    view[...] = x
    return view, readable


def check_random_product(rng, work):
    equation, operands = case = random_product(rng, pick(rng, KERNEL_DTYPES), work)
    if rng.random() < 0.2:  # The kernel can read few of these, so buffers must convert them.
        other = pick(rng, OTHER_DTYPES) if operands[0].dtype != BFLOAT16 else np.int8
        operands[0] = with_random_layout(rng, random_values(rng, operands[0].shape, other))
    expected = np.asarray(numpy_einsum(equation, *operands))
    operands = [beside_protected_page(rng, x)[0] for x in operands]
    out = with_random_layout(rng, np.ones_like(expected), may_broadcast=False)
    out, around = beside_protected_page(rng, out)
    before = around.copy()
    with small_machine(rng):
        einsum(equation, *operands, out=out, threads=pick(rng, [1, 2, 3, 5]))
    assert_same(out, expected, case)
    out[...] = 1
    assert np.array_equal(around, before), f"{case} wrote between or beside the elements of out"


@given(st.integers(0, 1 << 32).map(np.random.default_rng))
@settings(max_examples=60)
def test_every_scheme_matches_numpy_and_stays_within_its_arrays(rng):
    check_random_product(rng, work=10 ** rng.uniform(1.5, 4.3))


@pytest.mark.parametrize(
    ("equation", "shapes", "dtype"),
    [
        ("dbea,ce->abcd", [(24, 20, 24, 48), (20, 24)], "f"),
        ("cad,bdc->ab", [(70, 30, 90), (26, 90, 70)], "d"),
        ("bqhd,bkhd->bhqk", [(9, 50, 4, 20), (9, 70, 4, 20)], "F"),
        ("bij,bjk->bik", [(30_001, 3, 3), (30_001, 3, 3)], "f"),
        ("iij,jk,kl->lii", [(20, 20, 300), (300, 200), (200, 100)], "i"),
        ("ij,ji->ij", [(700, 500), (500, 700)], BFLOAT16),
        ("ijk->j", [(70, 80, 90)], "?"),
        ("ijkl->lj", [(21, 19, 23, 70)], "e"),
        ("bhd,bkhd->bhk", [(3, 7, 100), (3, 301, 7, 100)], "f"),
        ("hwc,c->hwc", [(300, 301, 3), (3,)], "f"),
        ("ikl,ljk->ij", [(250, 21, 23), (23, 259, 21)], "f"),
    ],
)
def test_large_products_use_blocks(equation, shapes, dtype):
    rng = np.random.default_rng(0)
    operands = [random_values(rng, shape, dtype) for shape in shapes]
    plan = plan_einsum(equation, *shapes, dtype=dtype)
    assert "blocks of" in str(plan)
    result = plan(*operands)
    if equation.endswith("lii"):
        equation, result = equation[:-1], result.sum(-1, dtype)
    assert_same(result, numpy_einsum(equation, *operands))


def test_rounding_errors_are_small_and_the_same_on_every_call():
    rng = np.random.default_rng(0)
    x, y = rng.random((500, 8, 400), np.float32), rng.random((400, 500, 8), np.float32)
    first = einsum("cad,dcb->ab", x, y, threads=4)
    exact = np.tensordot(x.astype(float), y.astype(float), ([0, 2], [1, 0]))
    np.testing.assert_allclose(first, exact, rtol=2e-6)
    for _ in range(5):
        assert_same(einsum("cad,dcb->ab", x, y, threads=4), first)


@pytest.mark.parametrize("dtype", [BFLOAT16, np.float16])
@pytest.mark.parametrize("factor", [1, 1.5, 3, 2**-9, 129])
def test_kernels_round_every_narrow_float_as_numpy_does(dtype, factor):
    every = np.tile(np.arange(1 << 16).astype(np.uint16), 8).view(dtype)
    with np.errstate(all="ignore"):
        expected = (every.astype(np.float32) * np.float32(factor)).astype(dtype)
    actual = einsum("i,->i", every, np.array(factor, dtype))
    np.testing.assert_array_equal(actual.astype(np.float32), expected.astype(np.float32))


def test_an_overlapping_last_vector_counts_infinity_once():
    x = np.ones((3000, 101), np.float32)
    x[:, 90] = np.inf
    assert np.isposinf(einsum("ij,ij->i", x, x)).all()


def test_any_byte_but_zero_is_true():
    x = np.full((100, 100), 2, np.uint8).view(bool)
    assert (einsum("ij,jk->ik", x, np.ones_like(x)).view(np.uint8) == 1).all()


def test_offsets_past_32_bits():
    x = np.zeros((1 << 32) + (1 << 20), np.int8)  # Pages that are never touched take no memory.
    rows = np.ndarray((3, 1 << 18), np.int8, x, strides=(1 << 31, 1))
    rows[:, -1] = 1, 2, 3
    assert einsum("ij,kj->ik", rows, rows).tolist() == [[1, 2, 3], [2, 4, 6], [3, 6, 9]]


@pytest.mark.parametrize("prefetches", [False, True])
@pytest.mark.parametrize("copies_panels", [False, True])
@pytest.mark.parametrize(
    ("cpu", "tile", "dtype", "instruction", "register"),
    [
        (AVX2, Tile(6, 2, 8), "f", "vfmadd", "ymm"),
        (AVX2, Tile(3, 2, 4), "F", "vfmadd", "ymm"),
        (AVX512, Tile(4, 4, 16), "f", "vfmadd", "zmm"),
        (AARCH64, Tile(6, 4, 4), "f", "fmla", ".4s"),
    ],
)
def test_a_tile_stays_in_registers_with_one_instruction_for_each_sum(
    cpu, tile, dtype, instruction, register, copies_panels, prefetches
):
    dtype, sums = np.dtype(dtype), tile.rows * tile.columns * (2 if dtype == "F" else 1)
    flags = False, False, True, False, prefetches, copies_panels
    kernel = ProductKernel(dtype, (dtype,) * 3, tile, *flags)
    lines = compiler.assembly(kernel, cpu).splitlines()
    fused = [n for n, line in enumerate(lines) if instruction in line and register in line]
    loop = lines[fused[0] : fused[sums - 1]]
    assert not [line for line in loop if re.search(r"\br?sp\b|:$", line)]
    assert dtype.kind == "c" or len(fused) == sums


@pytest.mark.parametrize("density", [0.01, 0.1, 0.9])
def test_boolean_sums_stop_only_once_a_whole_tile_is_true(density):
    rng = np.random.default_rng(0)
    x, y = rng.random((70, 900)) < density, rng.random((900, 150)) < density
    x[5], y[:, 77] = False, False
    x[5, -1] = y[-1, 3] = True
    assert_same(einsum("ij,jk->ik", x, y), x @ y)
