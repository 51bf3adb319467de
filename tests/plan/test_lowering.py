import itertools
import pickle
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import symtile
from symtile import IndexingMap, SymbolicTile, indexing, lower
from symtile.runtime import Copy, Fill, Gather
from tests.ops import cases, oracles
from tests.plan.support import assert_same, forced

parse = IndexingMap.parse
SPLIT = parse("(i, j) -> (j floordiv 10, i, j mod 10), domain: i in [0, 29], j in [0, 69]")
SCATTERED = parse("(i) -> ((i * i + 3 * i) mod 1009), domain: i in [0, 4999]")


def numbered(shape):
    return np.arange(np.prod(shape, dtype=int), dtype=np.int32).reshape(shape)


def kinds(plan):
    return [type(step) for step in plan.steps]


@settings(max_examples=60)
@given(st.integers(0, 2**32))
def test_valid_tilings_give_the_values_of_the_map_and_others_are_refused(seed):
    rng = np.random.default_rng(seed)
    m, out_shape, shape = cases.some_map(rng)
    x, runtime = numbered(shape), [r.upper for r in m.runtime]
    expected = oracles.gather(m, x, out_shape, np.int32(-1), runtime)
    tile = SymbolicTile.from_indexing_map(m, out_shape)
    every = list(itertools.product(*[range(1, n + 2) for n in out_shape]))
    with forced("numpy"):
        for sizes in (every[i] for i in rng.permutation(len(every))[:12]):
            options = {"sizes": sizes, "out_shape": out_shape, "fill": -1}
            if tile.check(sizes):
                assert_same(lower(m, shape, x.dtype, **options)(x, runtime=runtime), expected)
            else:
                with pytest.raises(symtile.TilingError):
                    lower(m, shape, x.dtype, **options)


@pytest.mark.parametrize("sizes", [(32, 20), (7, 5), (4, 30), (1, 1), None])
def test_full_and_partial_tiles_coalesce_into_one_copy(sizes):
    plan = lower(SPLIT, (7, 30, 10), np.float32, sizes=sizes)
    assert kinds(plan) == [Copy]
    assert plan.sizes == (sizes or (30, 70))
    assert plan.verify().elements == 2100


def test_picked_sizes_are_valid_when_the_whole_axis_is_not():
    plan = lower(parse("(d) -> (d floordiv 6, d mod 6), domain: d in [0, 44]"), (8, 6), np.int8)
    assert plan.sizes == (42,)
    assert plan.verify()


def test_element_order_matters_beyond_the_box():
    m = parse("(d) -> ((d mod 3) * 4 + d floordiv 3), domain: d in [0, 11]")
    y = lower(m, (12,), np.int32, sizes=(12,))(numbered((12,)))
    assert y.tolist() == [0, 4, 8, 1, 5, 9, 2, 6, 10, 3, 7, 11]


def test_a_map_with_no_valid_sizes_still_runs_as_copies():
    m = parse("(d)[s] -> ((d + s) floordiv 3, (d + s) mod 3), domain: d in [0, 9], s in [0, 1]")
    plan = lower(m, (4, 3), np.int32)
    assert plan.sizes is None
    assert not plan.tile.is_satisfiable
    assert plan(numbered((4, 3))).tolist() == [[d, d + 1] for d in range(10)]


def test_a_map_with_no_strided_form_runs_as_a_compiled_gather():
    plan = lower(SCATTERED, (1009,), np.int32)
    assert kinds(plan) == [Gather]
    assert plan.verify()
    assert plan(numbered((1009,))).tolist() == [(i * i + 3 * i) % 1009 for i in range(5000)]


def test_a_reshape_of_a_contiguous_or_transposed_operand_is_one_copy():
    reshape = indexing.reshape((999, 1000), (1000, 999))
    assert kinds(lower(reshape, (999, 1000), np.int8)) == [Copy]
    turned = reshape.then(indexing.transpose((1000, 999), (1, 0)))
    assert kinds(lower(turned, (1000, 999), np.int8)) == [Copy]


def test_bounds_narrower_than_the_output_are_filled():
    plan = lower(parse("(d) -> (d - 2), domain: d in [2, 4]"), (3,), "f4", out_shape=[7], fill=0.5)
    assert kinds(plan) == [Fill, Copy, Fill]
    assert plan(np.float32([1, 2, 3])).tolist() == [0.5, 0.5, 1, 2, 3, 0.5, 0.5]


@pytest.mark.parametrize("text", ["KNOWN EMPTY", "(d) -> (d), domain: d in [10, 0]"])
def test_an_empty_map_only_fills(text):
    plan = lower(parse(text), (0,), np.int32, out_shape=(3,), fill=7)
    assert plan(numbered((0,))).tolist() == [7, 7, 7]
    assert plan.verify()


def test_a_map_of_rank_zero():
    plan = lower(parse("() -> (1, 2)"), (2, 3), np.int32, sizes=())
    assert_same(plan(numbered((2, 3))), np.array(5, np.int32))
    assert plan.verify()


@pytest.mark.parametrize(
    ("text", "witness"),
    [
        ("(i) -> (i + 1), domain: i in [0, 7]", r"reads \(8,\) at i = 7"),
        ("(i) -> (i - 1), domain: i in [0, 7]", r"reads \(-1,\) at i = 0"),
        ("(i)[k] -> (i + k), domain: i in [0, 6], k in [0, 2]", r"\(8,\) at i = 6, k = 2"),
        ("(i){r} -> (i + r), domain: i in [0, 3], r in [0, 5]", r"\(8,\) at i = 3, r = 5"),
        ("(i) -> (i * 3 mod 9 + i floordiv 5), domain: i in [0, 11]", r"\(8,\) at i = 11"),
    ],
)
def test_a_read_outside_the_operand_is_refused_with_a_witness(text, witness):
    with pytest.raises(symtile.ArgumentError, match=witness):
        lower(parse(text), (8,), np.int8)


@pytest.mark.parametrize(
    ("text", "out_shape"),
    [
        ("(i) -> (i * 4 mod 10 - i mod 5 * 0), domain: i in [0, 99]", None),  # never 9
        ("(i, j) -> (i + j), domain: i in [0, 8], j in [0, 8], 2 * i + 2 * j in [0, 17]", None),
        ("(i) -> (i), domain: i in [0, 99]", (9,)),
    ],
)
def test_reads_that_never_happen_are_not_refused(text, out_shape):
    assert lower(parse(text), (9,), np.int8, out_shape=out_shape).verify()


def test_unpacking_stays_right_over_more_runtime_values_than_a_plan_keeps():
    m = parse("(i){r} -> ((i + r) mod 100), domain: i in [0, 99], r in [0, 99]")
    plan, x = lower(m, (100,), symtile.Packed(4), out_dtype="u1"), np.arange(100, dtype="u1") % 16
    for r in range(100):
        out = np.full(100, 255, np.uint8)
        assert_same(plan(x[::2] | x[1::2] << 4, out, runtime=(r,)), np.roll(x, -r))


def test_runtime_offsets_reuse_one_lowering_and_are_checked():
    plan, x = (
        lower(indexing.dynamic_slice((9, 8), (3, 4)), (9, 8), np.int32),
        numbered((9, 8))[::-1],
    )
    with mock.patch("symtile.plan.plan.lower_steps", wraps=symtile.plan.plan.lower_steps) as spy:
        for i, j in itertools.product(range(7), range(5)):
            assert_same(plan(x, runtime=(i, j)), x[i : i + 3, j : j + 4])
    assert spy.call_count == 1
    out = np.full((3, 4), -1, np.int32)
    for runtime in [(7, 0), (0, -1), (0,), (), (0, 0, 0), (0.0, 0), None]:
        with pytest.raises(symtile.SymtileError, match="runtime"):
            plan(x, out, runtime)
    assert (out == -1).all()


def test_runtime_values_under_a_division_or_in_the_mask():
    m = parse(
        "(d){r} -> ((d + r) mod 200), domain: d in [0, 199], r in [0, 199], d - r in [-9, 99]"
    )
    plan, x = lower(m, (200,), np.int32, fill=-1), numbered((200,))
    for r in range(200):
        kept = (x - r >= -9) & (x - r <= 99)
        assert_same(plan(x, runtime=[r]), np.where(kept, np.roll(x, -r), -1))


def test_a_plan_prints_its_loops_kernels_and_threads():
    text = str(lower(SPLIT, (7, 30, 10), np.float32, sizes=(32, 20), threads=1))
    for part in [str(SPLIT), "(32, 20)", "in range(30)", "kernel: ", "threads: 1"]:
        assert part in text


PLANS = [
    lambda: lower(SPLIT, (7, 30, 10), np.float32, sizes=(32, 20)),
    lambda: lower(indexing.dynamic_slice((9,), (3,)), (9,), symtile.Packed(4)),
    lambda: symtile.plan_transpose((9, 5), (1, 0), object),
    lambda: symtile.plan_transpose((9, 5), (1, 0), np.dtypes.StringDType(), output_tiling=(2, 2)),
    lambda: symtile.plan_transpose((9, 5), (1, 0), "i2", input_strides=(-11, 2)),
    lambda: symtile.plan_transpose((9, 5), (1, 0), "V3", input_tiling=(4, 2), output_tiling=(3,)),
    lambda: symtile.plan_transpose((9, 5), (2, 1, 0), "f8", transformation="ef57"),
    lambda: symtile.plan_transpose((9, 5), None, symtile.Packed(1, row_stride=3)),
    lambda: symtile.plan_transpose((9, 5), None, "int4", out_dtype=symtile.Packed(4)),
    lambda: symtile.plan_transpose((0, 5), None, "f4"),
    lambda: symtile.plan_transpose((), (), "f4"),
    lambda: symtile.plan_pack(
        (9, 5), (4, 2), "bfloat16", padding_value=1.5, out_shape=(4, 3, 4, 2)
    ),
    lambda: symtile.plan_unpack((9, 5), (4, 2), symtile.Packed(2), out_dtype="uint2"),
    lambda: symtile.plan_interleave((3, 7), 4, symtile.Packed(4)),
    lambda: symtile.plan_deinterleave((3, 7), 4, "u1"),
    lambda: symtile.plan_layout((9, 5), "i2", input_layout="{0,1}", output_layout="T(4,2)(2,1)"),
    lambda: symtile.plan_transpose_padded((4, 5), 24, n_bytes_a=10, output_stride=13),
]


@pytest.mark.parametrize("make", PLANS)
def test_every_plan_shows_its_map_and_tile_and_pickles_and_verifies(make):
    plan = make()
    copy = pickle.loads(pickle.dumps(plan))
    assert (copy.map, copy.steps, str(copy)) == (plan.map, plan.steps, str(plan))
    assert copy.tile.map == plan.map
    assert plan.sizes is None or plan.tile.check(plan.sizes)
    assert copy.verify()


def shifted(step):
    return replace(step, source_offset=step.source_offset + step.bits)


def turned(step):
    first, *middle, last = step.loops
    swapped = (replace(first, source_stride=last.source_stride), *middle)
    return replace(step, loops=(*swapped, replace(last, source_stride=first.source_stride)))


@pytest.mark.parametrize("dtype", [np.float64, np.uint8, bool, symtile.Packed(1)])
@pytest.mark.parametrize(
    "corrupt",
    [
        lambda steps: [shifted(steps[0]), *steps[1:]],
        lambda steps: [turned(steps[0]), *steps[1:]],
        lambda steps: steps[1:],
        lambda steps: steps[:-1],
        lambda steps: [*steps[:-1], replace(steps[-1], value=b"\1" * len(steps[-1].value))],
    ],
)
def test_a_corrupted_plan_fails_to_verify(dtype, corrupt):
    m = parse("(i, j) -> (j, i), domain: i in [0, 15], j in [0, 15]")
    plan = lower(m, (17, 17), dtype, out_shape=(16, 18))
    assert plan.verify()
    honest = symtile.plan.plan.lower_steps
    with (
        mock.patch("symtile.plan.plan.lower_steps", lambda *a: corrupt(honest(*a))),
        pytest.raises(symtile.MismatchError, match=r"y\[\d+, \d+\] should be"),
    ):
        plan.verify()


def test_verify_tells_apart_bytes_that_are_a_multiple_of_256_apart():
    plan = lower(parse("(d) -> (d), domain: d in [0, 99]"), (1 << 17,), np.uint8)
    far = [replace(step, source_offset=8 << 16) for step in plan.steps]
    with (
        mock.patch("symtile.plan.plan.lower_steps", return_value=far),
        pytest.raises(symtile.MismatchError, match=r"y\[0\] should be x\[0\]"),
    ):
        plan.verify()


@pytest.mark.parametrize(
    "wrong", [{"offsets": (1, 0, 0)}, {"sizes": (1, 4, 10)}, {"strides": (1, 2, 1)}]
)
def test_verify_tests_the_analysis(wrong):
    box = SymbolicTile.from_indexing_map(SPLIT).at((4, 20), (0, 0))
    fields = {"offsets": box.offsets, "sizes": box.sizes, "strides": box.strides} | wrong
    with mock.patch.object(SymbolicTile, "at", return_value=symtile.Tile(**fields)):
        plan = lower(SPLIT, (7, 30, 10), np.float32, sizes=(4, 20))
    with pytest.raises(symtile.MismatchError):
        plan.verify()


def test_verify_refuses_a_plan_past_its_memory_limit():
    with pytest.raises(symtile.LimitError, match="smaller extents"):
        symtile.plan_transpose((10**6, 10**6), (1, 0), np.float32).verify()
