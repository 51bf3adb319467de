"""The accuracy of long sums, on each route."""

import math

import numpy as np
import pytest

from symtile import einsum, plan_einsum
from tests.ops.einsum.cases import BFLOAT16, assert_same

LONG = 1 << 22


@pytest.mark.parametrize("dtype", "fdFg")
@pytest.mark.parametrize(
    ("equation", "shapes", "threads"),
    [
        ("i,i->", [(100_003,)] * 2, None),
        ("i,i->", [(LONG + 5,)] * 2, 1),
        ("i,i->", [(LONG + 5,)] * 2, None),
        ("i->", [(LONG,)], None),
        ("bi,bi->b", [(2, 60_000)] * 2, None),
        ("bi,bi->b", [(2, LONG // 2)] * 2, 1),
        ("ij,j->i", [(2, LONG // 2), (LONG // 2,)], None),
        ("bij,bkj->bik", [(2, 2, LONG // 4)] * 2, None),
    ],
)
def test_a_long_sum_is_as_accurate_as_numpys(equation, shapes, threads, dtype):
    """Equal terms round the same way each time, so they are the worst case."""
    operands = [np.full(shape, 0.1, dtype) for shape in shapes]
    exact = math.prod(np.longdouble(x.flat[0].real) for x in operands) * shapes[0][-1]
    ours = np.abs(einsum(equation, *operands, threads=threads) / exact - 1).max()
    numpys = np.abs(np.einsum(equation, *operands) / exact - 1).max()
    # Below the error of one short run, which of two orders does better is luck.
    assert ours <= max(numpys, 128 * np.finfo(dtype).eps)


def test_the_error_does_not_grow_with_the_length():
    x = np.broadcast_to(np.full(1 << 14, 0.1, np.float32), (1 << 14, 1 << 14))
    assert einsum("ij,ij->", x, x, threads=1) == pytest.approx(0.01 * x.size, rel=1e-5)


@pytest.mark.parametrize("dtype", [np.float16, BFLOAT16])
@pytest.mark.parametrize("length", [100_000, LONG])
def test_narrow_floats_are_rounded_once(dtype, length):
    x = np.full(length, 0.01, dtype)
    assert einsum("i->", x) == np.float64(float(x[0]) * length).astype(dtype)
    assert einsum("i,i->", x, x) == np.float64(float(x[0]) ** 2 * length).astype(dtype)


@pytest.mark.parametrize("dtype", "dg")
def test_runs_of_a_sum_cover_each_term_once(dtype):
    rng = np.random.default_rng(0)
    x, y = (rng.integers(-9, 9, shape).astype(dtype) for shape in [(3, 2_100_001), (2_100_001, 2)])
    out = np.zeros((2, 6), dtype)[:, ::2].T
    assert "in runs" in str(plan_einsum("ij,j", x.shape, x.shape[1:], dtype=dtype))
    assert_same(einsum("ij,j", x, x[0], out=out[:, 0]), x @ x[0])
    assert_same(einsum("ij,jk", x, y, out=out), x @ y)
    assert_same(einsum("ij,kj", x, x), x @ x.T)
    assert einsum("i,i", x[0, :50_001], x[1, :50_001]) == x[0, :50_001] @ x[1, :50_001]


@pytest.mark.parametrize("length", [10, 50_001, 1_100_001])
@pytest.mark.parametrize("infinity", [complex(np.inf, 1), complex(1, -np.inf)])
@pytest.mark.parametrize("equation", ["ij->", "ij->i", "ij->j", "ij,ij->", "ij,ij->j", "ij,ik->jk"])
def test_a_complex_infinity_sums_alike_at_any_length(equation, infinity, length):
    x = np.full((length, 2), 1 + 1j, np.complex64)
    x[7, 1] = infinity
    operands = [x, np.full_like(x, 1 + 2j)][: equation.count(",") + 1]
    actual, expected = einsum(equation, *operands), np.einsum(equation, *operands)
    assert np.array_equal([actual.real, actual.imag], [expected.real, expected.imag])
