"""What a plan says of itself, and that it is true."""

import itertools
import pickle
import tracemalloc

import numpy as np
import pytest

from symtile import einsum, plan_einsum
from tests.ops.einsum.cases import assert_same, random_case, random_values


def kinds(equation, *shapes, dtype="f"):
    return [step.kind for step in plan_einsum(equation, *shapes, dtype=dtype).steps]


def test_labels_are_classed():
    plan = plan_einsum("...bijr,...bjk->...bik", (2, 1, 3, 4, 5, 6), (7, 3, 5, 8), dtype="f")
    assert plan.labels == {
        **dict.fromkeys(["e0", "e1"], "broadcast"),
        "b": "batch",
        "i": "free",
        "j": "contract",
        "r": "reduce",
        "k": "free",
    }
    assert plan.out_shape == (2, 7, 3, 4, 8)


@pytest.mark.parametrize(
    ("equation", "shapes", "expected"),
    [
        ("ij,jk->ik", [(4, 5), (5, 6)], ["matrix product"]),
        ("ji,kj->ki", [(5, 4), (6, 5)], ["matrix product"]),
        ("qhd,khd->hqk", [(4, 2, 8), (5, 2, 8)], ["batched matrix product"]),
        ("ajb,jk->akb", [(3, 40, 50), (40, 6)], ["matrix product"]),
        ("ajk,kjb->ab", [(9, 3, 4), (4, 3, 2)], ["transpose", "matrix product"]),
        ("bij,bjk->ikb", [(2, 3, 4), (2, 4, 5)], ["batched matrix product", "transpose"]),
        ("ij,j->ji", [(3, 4), (4,)], ["elementwise product"]),
        ("ijr,jk->ik", [(3, 4, 9), (4, 5)], ["reduce", "matrix product"]),
        ("iji->ij", [(3, 4, 3)], ["diagonal", "copy"]),
        ("iij->ji", [(3, 3, 4)], ["diagonal", "transpose"]),
        ("i->ii", [(3,)], ["copy", "inflate"]),
        ("ij,jk->ik", [(3, 0), (0, 4)], ["fill"]),
    ],
)
def test_steps(equation, shapes, expected):
    assert kinds(equation, *shapes) == expected


def test_the_smaller_operand_is_the_one_transposed():
    for equation, shapes, moved in [
        ("ajk,kjb->ab", [(9, 3, 4), (4, 3, 2)], "x1"),
        ("ajk,kjb->ab", [(2, 3, 4), (4, 3, 9)], "x0"),
    ]:
        assert f"= {moved}[" in plan_einsum(equation, *shapes, dtype="f").steps[0].formula


def test_bytes_and_flops():
    plan = plan_einsum("ijr,jk->ik", (3, 4, 9), (4, 5), dtype="d")
    assert [(step.bytes_moved, step.flops) for step in plan.steps] == [
        (8 * (108 + 12), 108),
        (8 * (12 + 20 + 15), 2 * 60),
    ]
    assert (plan.bytes_moved, plan.flops) == (8 * 167, 228)


@pytest.mark.parametrize("count", [3, 6, 20])
def test_a_chain_is_multiplied_from_its_vector(count):
    terms = [a + b for a, b in itertools.pairwise("abcdefghijklmnopqrstuvwxyz"[: count + 1])]
    equation = ",".join([*terms, terms[-1][1]]) + "->a"
    plan = plan_einsum(equation, *[(30, 30)] * count, (30,), dtype="d")
    assert plan.flops == count * 2 * 30 * 30


def test_plans_are_cached_and_take_any_strides():
    plan = plan_einsum("ij,jk->ik", [4, 4], np.array([4, 4]), dtype="int64")
    assert plan is plan_einsum("ij,jk->ik", (4, 4), (4, 4), dtype=np.int64)
    x = np.arange(400).reshape(20, 20)
    for step in (1, 2, 3, 4, -1, -2):
        for a in (x[::step, :4][:4], x[:4, ::step][:, :4], x[::step, ::step][:4, :4].T):
            assert_same(plan(a, a.T), a @ a.T)


def test_a_plan_with_mixed_dtypes_pickles_after_use():
    plan = plan_einsum("ij,jk->ik", (90, 90), (90, 90), dtype=[np.int8, np.int32])
    x, y = (random_values(np.random.default_rng(0), (90, 90), dtype) for dtype in "bi")
    assert_same(plan(x, y), x @ y)
    assert_same(pickle.loads(pickle.dumps(plan))(x, y), x @ y)


@pytest.mark.parametrize("seed", range(60))
def test_maps_and_programs_compute_the_einsum(seed):
    rng = np.random.default_rng(seed)
    equation, operands = random_case(rng, "l", sizes=(1, 2, 2, 3), inflate=seed % 3 == 0)
    plan = plan_einsum(equation, *[x.shape for x in operands], dtype="l")
    expected = np.asarray(einsum(equation, *operands))
    summed = [s.extent for s in plan.maps[0].ranges]
    through_maps = np.zeros_like(expected)
    for d, s in itertools.product(np.ndindex(*plan.out_shape), np.ndindex(*summed)):
        if plan.maps[0].contains(d, s):
            reads = [x[m.evaluate(d, s)] for m, x in zip(plan.maps, operands, strict=True)]
            through_maps[d] += np.prod(reads)
    assert_same(through_maps, expected)
    analysis = plan.program().analyze(reductions=True)
    assert_same(analysis.run([2] * len(analysis.extents), *operands), expected)


def test_tiles_cut_summed_labels_too():
    diagonal, matrix = plan_einsum("iij,jk->ik", (4, 4, 6), (6, 8), dtype="f").tiles
    tile = matrix.at((2, 4, 3), (0, 1, 1))
    assert (tile.offsets, tile.sizes) == ((3, 4), (3, 4))
    assert diagonal.check((1, 4, 3)) and not diagonal.check((2, 4, 3))


@pytest.mark.parametrize("dtype", ["f", "F"])
def test_a_large_operand_is_not_copied_whole(dtype):
    x, y = np.ones((48, 48, 96, 96), dtype), np.ones((8, 48), dtype)
    out = einsum("dbea,cb->acde", x, y, threads=1)
    tracemalloc.start()
    einsum("dbea,cb->acde", x, y, out=out, threads=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 4 and (out == 48).all()


def test_planning_huge_shapes_is_quick():
    plan = plan_einsum("acd,dbc->ab", (10**5, 10**4, 10**4), (10**4, 10**5, 10**4), dtype="f")
    assert plan.flops == 2 * 10**18
