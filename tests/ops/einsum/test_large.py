"""Einsums that are large enough to run on generated kernels."""

import numpy as np
import pytest

from symtile import einsum, plan_einsum
from tests.ops.einsum.cases import BFLOAT16, assert_same, numpy_einsum, random_values


@pytest.mark.parametrize(
    ("equation", "shapes", "dtype"),
    [
        ("dbea,ce->abcd", [(24, 20, 24, 48), (20, 24)], "f"),
        ("cad,bdc->ab", [(70, 30, 90), (26, 90, 70)], "d"),
        ("bqhd,bkhd->bhqk", [(9, 50, 4, 20), (9, 70, 4, 20)], "F"),
        ("bij,bjk->bik", [(30_001, 3, 3), (30_001, 3, 3)], "f"),
        ("iij,jk,kl->lii", [(20, 20, 300), (300, 200), (200, 100)], "i"),
        ("ij,ji->ij", [(700, 500), (500, 700)], BFLOAT16),
        ("ij,jk->ik", [(230, 300), (300, 210)], BFLOAT16),
        ("ij,kj->ik", [(230, 300), (210, 300)], BFLOAT16),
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


@pytest.mark.parametrize("density", [0.01, 0.1, 0.9])
def test_boolean_sums_stop_only_once_a_whole_tile_is_true(density):
    rng = np.random.default_rng(0)
    x, y = rng.random((70, 900)) < density, rng.random((900, 150)) < density
    x[5], y[:, 77] = False, False
    x[5, -1] = y[-1, 3] = True
    assert_same(einsum("ij,jk->ik", x, y), x @ y)


@pytest.mark.parametrize("column", [0, 70, 127, 299])
def test_a_boolean_sum_finds_its_last_term_in_any_lane(column):
    x = np.ones((20_000, 300), bool)
    x[:-1, column] = False
    assert einsum("ij->j", x).all()
