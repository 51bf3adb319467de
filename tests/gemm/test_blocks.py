"""Generated kernels and their blocks, on small arrays that are made to take every path."""

import re
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from symtile import einsum
from symtile.gemm import BlockedGemm, GemmProblem, GemmSettings, PairedGemm, Tensor, paired_label
from symtile.gemm.kernel import GemmKernel, RegisterTile
from symtile.gemm.strategy import VectorRegisters, strategies
from symtile.jit import Machine, bounds, compiler
from tests.ops.einsum.cases import (
    BFLOAT16,
    assert_same,
    numpy_einsum,
    pick,
    random_product,
    random_values,
    with_random_layout,
)
from tests.runtime.support import AARCH64, AVX2, AVX512, fenced

KERNEL_DTYPES = [*"fffd?bHiLeFD", BFLOAT16]
OTHER_DTYPES = [*"?bHefd", ">f4", ">i2"]
REGISTERS = [VectorRegisters(16, 32), VectorRegisters(32, 64), VectorRegisters(32, 16)]


def tiny_settings(rng):
    """Tiny caches, short chunks and cheap threads."""
    cache, depth = pick(rng, [64, 512, 4096]), pick(rng, [5, 384])
    return GemmSettings(
        Machine(caches=(cache,) * 3),
        vector_registers=pick(rng, REGISTERS),
        long_run=pick(rng, [8, 512]),
        right_reads=pick(rng, [0, 2]),
        max_depth=depth,
        panel_depth=depth,
        float_depth=depth,
        float_terms_per_part=4 * depth,
        boolean_depth=depth,
        prefetched_depth=pick(rng, [1, 64]),
        compute_bound_from=pick(rng, [1, 64]),
        paired_from=pick(rng, [0, 0, 8]),
        untiled_bytes=pick(rng, [16, 128]),
        cycles_per_thread=1000,
        native_cycles=pick(rng, [0, 10**12]),
        least_scratch=pick(rng, [2048, 1 << 16]),
    )


def run_any_strategy(rng, equation, operands, out):
    """Runs a random strategy rather than the best. A sum of one operand is a product with 1."""
    dtype = np.dtype("f") if out.dtype in (np.float16, BFLOAT16) else out.dtype.newbyteorder("=")
    if len(operands) == 1:
        equation, operands = f",{equation}", [np.ones((), dtype), *operands]
    arrays = zip(re.split(",|->", equation), [*operands, out], strict=True)
    product = GemmProblem(*[Tensor(tuple(term), x.shape, x.strides, x.dtype) for term, x in arrays])
    tiny = tiny_settings(rng)
    options, label = (dtype, tiny, pick(rng, [1, 2, 3, 5])), paired_label(product, tiny)
    with mock.patch("symtile.gemm.run.strategies", lambda *of: [pick(rng, strategies(*of))]):
        gemm = PairedGemm(product, label, *options) if label else BlockedGemm(product, *options)
        gemm.run(*operands, out)


def beside_protected_page(rng, x):
    """A copy of `x` with the same strides, and the readable memory around it."""
    low, high = bounds(x)
    memory, readable = fenced(high - low, rng.random() < 0.5, rng)
    view = np.ndarray(x.shape, x.dtype, memory, -low, x.strides)
    view[...] = x
    return view, readable


def check_random_product(rng, work, dtypes=KERNEL_DTYPES):
    equation, operands = case = random_product(rng, pick(rng, dtypes), work)
    if rng.random() < 0.2:  # The kernel can read few of these, so buffers must convert them.
        other = pick(rng, OTHER_DTYPES) if operands[0].dtype != BFLOAT16 else np.int8
        operands[0] = with_random_layout(rng, random_values(rng, operands[0].shape, other))
    expected = np.asarray(numpy_einsum(equation, *operands))
    operands = [beside_protected_page(rng, x)[0] for x in operands]
    out = with_random_layout(rng, np.ones_like(expected), may_broadcast=False)
    out, around = beside_protected_page(rng, out)
    before = around.copy()
    run_any_strategy(rng, equation, operands, out)
    assert_same(out, expected, case)
    out[...] = 1
    assert np.array_equal(around, before), f"{case} wrote between or beside the elements of out"


@given(st.integers(0, 1 << 32).map(np.random.default_rng))
@settings(max_examples=60)
def test_every_strategy_matches_numpy_and_stays_within_its_arrays(rng):
    check_random_product(rng, work=10 ** rng.uniform(1.5, 4.3))


@pytest.mark.parametrize("seed", range(25))
def test_products_of_bfloat16_which_may_take_terms_in_pairs(seed):
    check_random_product(np.random.default_rng(seed), work=20_000, dtypes=[BFLOAT16])


@pytest.mark.parametrize(
    ("x", "y"),
    [
        (2.0**-130, 2.0**100),
        (2.0**100, -(2.0**-133)),
        (2.0**-64, 2.0**-64),  # Only the product is subnormal.
        (2.0**-56, 2.0**-56),
    ],
)
@pytest.mark.parametrize("row", [0, 200, 330])
def test_a_large_product_of_bfloat16_keeps_subnormal_numbers(x, y, row):
    left, right = np.zeros((331, 302), BFLOAT16), np.zeros((302, 2 * 257), BFLOAT16)[:, ::2]
    left[row, -1], right[-1, -1] = x, y
    expected = np.zeros((331, 257))
    expected[row, -1] = x * y
    assert np.array_equal(einsum("ij,jk->ik", left, right).astype(float), expected)


@pytest.mark.parametrize("terms", [3, 301, 4097])
def test_the_odd_last_term_of_bfloat16_counts_once_and_keeps_an_infinity(terms):
    left, right = np.zeros((3, 200, terms), BFLOAT16), np.ones((terms, 130), BFLOAT16)
    left[..., 0], left[..., -1], left[1, 7, -1] = 1, 2, np.inf
    expected = np.full((3, 200, 130), 3.0)
    expected[1, 7] = np.inf
    assert np.array_equal(einsum("bij,jk->bik", left, right).astype(float), expected)


@pytest.mark.parametrize("prefetches", [False, True])
@pytest.mark.parametrize("copies_panels", [False, True])
@pytest.mark.parametrize(
    ("cpu", "tile", "dtype", "instruction", "register"),
    [
        (AVX2, RegisterTile(6, 2, 8), "f", "vfmadd", "ymm"),
        (AVX2, RegisterTile(3, 2, 4), "F", "vfmadd", "ymm"),
        (AVX512, RegisterTile(4, 4, 16), "f", "vfmadd", "zmm"),
        (AARCH64, RegisterTile(6, 4, 4), "f", "fmla", ".4s"),
    ],
)
def test_a_tile_stays_in_registers_with_one_instruction_for_each_sum(
    cpu, tile, dtype, instruction, register, copies_panels, prefetches
):
    dtype, sums = np.dtype(dtype), tile.rows * tile.columns * (2 if dtype == "F" else 1)
    flags = False, False, True, False, prefetches, copies_panels
    kernel = GemmKernel(dtype, (dtype,) * 3, tile, *flags)
    lines = compiler.assembly(kernel, cpu).splitlines()
    fused = [n for n, line in enumerate(lines) if instruction in line and register in line]
    loop = lines[fused[0] : fused[sums - 1]]
    assert not [line for line in loop if re.search(r"\br?sp\b|:$", line)]
    assert dtype.kind == "c" or len(fused) == sums


@pytest.mark.parametrize(("row", "is_tiled"), [(1023, False), (1024, True)])
def test_a_matrix_times_a_vector_takes_several_long_rows_at_once(row, is_tiled):
    extents, dtype = {"i": 4096, "j": row}, np.dtype("f")
    product = GemmProblem(*[Tensor.dense(term, extents, dtype) for term in ("ij", "j", "i")])
    tiles = [strategy.tile for strategy in strategies(product, dtype, GemmSettings(Machine()))]
    assert all(tile.rows * tile.columns > 1 for tile in tiles) == is_tiled
