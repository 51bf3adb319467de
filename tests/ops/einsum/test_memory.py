"""Beside its result, an einsum takes at most one copy of each operand and the result."""

import tracemalloc

import ml_dtypes
import numpy as np
import pytest

from symtile import clear_plan_cache, einsum
from symtile.jit import Machine, using_machine
from tests.ops.einsum.cases import BFLOAT16, assert_same, random_values

FLOAT8, INT4 = np.dtype(ml_dtypes.float8_e4m3fn), np.dtype(ml_dtypes.int4)


def peak_memory(call):
    """Of a call that plans anew, so that its tables count too."""
    call()
    clear_plan_cache()
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "dtypes",
    [(BFLOAT16,) * 2, "ee", "bb", "??", "ff", (FLOAT8,) * 2, (INT4,) * 2, "bf", "fd"],
    ids=lambda pair: "-".join(np.dtype(dtype).name for dtype in pair),
)
@pytest.mark.parametrize(
    ("equation", "shapes", "threads"),
    [
        ("ij,jk->ik", [(400, 400), (400, 400)], 2),
        ("ij,kj->ki", [(300, 1500), (310, 1500)], 8),
        ("dabe,ce->abcd", [(48, 48, 48, 24), (24, 24)], 2),
        ("ij,j->i", [(1000, 1000), (1000,)], 2),
        ("ij,ji->ij", [(700, 600), (600, 700)], 4),
    ],
)
def test_memory_stays_within_one_copy(equation, shapes, threads, dtypes):
    rng = np.random.default_rng(0)
    operands = [random_values(rng, *pair) for pair in zip(shapes, dtypes, strict=True)]
    with using_machine(Machine(cpu_count=threads)):
        out = einsum(equation, *operands, threads=threads)
        peak = peak_memory(lambda: einsum(equation, *operands, out=out, threads=threads))
    assert peak <= sum(x.nbytes for x in (*operands, out))
    exact = np.einsum(equation, *[x.astype(float) for x in operands], optimize=True)
    wide = np.int64 if out.dtype in (np.int8, INT4) else np.float32
    assert_same(out.astype(float), exact.astype(wide).astype(out.dtype).astype(float))
