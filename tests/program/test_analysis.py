"""Analyses of small programs whose answers are worked out by hand."""

import numpy as np
import pytest

from benchmarks.programs import attention_blocks, convolution_blocks
from symtile import (
    ArgumentError,
    ArgumentTypeError,
    IndexingMap,
    LimitError,
    MismatchError,
    Tile,
    UnsupportedError,
    load_hlo,
)
from symtile.analysis import propagate
from symtile.graph.reference import arithmetic, control
from symtile.kernel.box_run import batches as tiled_run
from symtile.kernel.verification import compare
from symtile.program import from_map
from tests.program.checks import CORPUS, assert_matches, stored_arrays
from tests.program.random_programs import RandomProgram

MATMUL = """
    a = f32[5,12] parameter(0)
    b = f32[3,4,7] parameter(1)
    flat = f32[12,7] reshape(b)
    product = dot(a, flat), lhs_contracting_dims={1}, rhs_contracting_dims={0}
"""


def test_cost_follows_distinct_maps_and_not_paths():
    few, many = (load_hlo(str(attention_blocks(n, 8, 2, 4))).analyze() for n in (4, 60))
    assert len({node.access for node in many.nodes}) == len({node.access for node in few.nodes})
    assert len(many.nodes) < 60 * 60


def test_stacked_windows_merge_into_one_halo():
    analysis = load_hlo(str(convolution_blocks(20, 100, 2))).analyze()
    boxes = analysis.reads((1, 10, 10, 2), (0, 4, 4, 0))[0]
    assert len(boxes) == 21
    assert Tile((0, 20, 20, 0), (1, 50, 50, 2), (1, 1, 1, 1)) in boxes


def test_too_many_maps_are_refused(monkeypatch):
    monkeypatch.setattr(propagate, "MAX_MAPS_OF_A_VALUE", 10)
    with pytest.raises(LimitError, match="too many ways"):
        load_hlo(str(convolution_blocks(20, 100, 2))).analyze()


def test_contraction_axes_take_sizes():
    assert load_hlo(MATMUL).analyze().check((2, 3))
    analysis = load_hlo(MATMUL).analyze(reductions=["%product"])
    assert (analysis.shape, analysis.extents) == ((5, 7), (5, 7, 12))
    assert [k for k in range(1, 13) if analysis.check((2, 3, k))] == [1, 2, 4, 8, 12]
    assert analysis.check((2, 3, 6)).instruction.name == "flat"
    assert analysis.reads((2, 3, 4), (1, 1, 2)) == [
        [Tile((2, 8), (2, 4), (1, 1))],
        [Tile((2, 0, 3), (1, 4, 3), (1, 1, 1))],
    ]


def test_boxes_follow_runtime_offsets_and_their_clamp():
    analysis = load_hlo(CORPUS / "dynamic_slice.hlo").analyze()
    args, _ = stored_arrays("dynamic_slice")
    assert analysis.reads((4, 6), (1, 1), *args)[0] == [Tile((9, 34), (4, 6), (1, 1))]
    with pytest.raises(ArgumentError, match="runtime offsets"):
        analysis.reads((4, 6), (1, 1))


def test_a_gather_needs_one_offset_a_tile():
    analysis = load_hlo(CORPUS / "embedding_gather.hlo").analyze()
    args, _ = stored_arrays("embedding_gather")
    assert analysis.reads((1, 1, 8), (2, 5, 1), *args)[0] == [
        Tile((args[1][2, 5], 8), (1, 8), (1, 1))
    ]
    assert analysis.reads((1, 2, 8), (2, 5, 1), *args)[0] == [Tile((0, 8), (53, 8), (1, 1))]
    verdict = analysis.check((1, 2, 8))
    assert (verdict.instruction.opcode, verdict.nearest) == ("gather", [(1, 1, 8)])
    assert "(0, 0, 0) and (0, 1, 0) are in one tile" in str(verdict)


def test_a_gather_under_a_reduction_reads_its_whole_axis():
    analysis = load_hlo("""
        rows = gather(f32[9,4] parameter(0), s32[3] parameter(1)), offset_dims={1},
          collapsed_slice_dims={0}, start_index_map={0}, index_vector_dim=1, slice_sizes={1,4}
        y = dot(rows, f32[3] parameter(2)), lhs_contracting_dims={0}, rhs_contracting_dims={0}
    """).analyze()
    assert analysis.check([2])
    assert analysis.reads([2], [1])[0] == [Tile((0, 2), (9, 2), (1, 1))]


def test_a_tile_reads_only_its_side_of_a_concatenation():
    text = "y = concatenate(f32[4] parameter(0), f32[4] parameter(1)), dimensions={0}"
    assert load_hlo(text).analyze().reads([2], [3]) == [[], [Tile((2,), (2,), (1,))]]


def test_offsets_with_equal_bounds_keep_their_own_sources():
    program = load_hlo("""
        t = transpose(s32[3,3] parameter(0)), dimensions={1,0}
        y = dynamic-slice(t, s32[] parameter(1), s32[] parameter(2)), dynamic_slice_sizes={1,1}""")
    assert program.analyze().run((1, 1), np.arange(9).reshape(3, 3), 0, 2).tolist() == [[6]]


def test_opaque_operations_are_named_and_the_rest_is_analysed():
    module = load_hlo(CORPUS / "while_sort.hlo")
    assert [x.opcode for x in module.analyze(0).opaque] == ["sort", "while"]
    assert module.analyze(0).reads((2, 2), (1, 1))[0] == [Tile((0, 0), (6, 19), (1, 1))]
    assert module.analyze(1).reads([4], [1]) == [[Tile((0, 4), (6, 4), (1, 1))], []]


@pytest.mark.parametrize(
    ("unknown", "message"),
    [
        ('f32[4] custom-call(x), custom_call_target="secret"', "'secret'"),
        ("f32[4] all-reduce(x), replica_groups={}", "all-reduce"),
        ("f32[4] constant({...})", "elides"),
    ],
)
def test_what_cannot_be_evaluated_is_refused_by_name(unknown, message):
    module = load_hlo(f"x = f32[4] parameter(0)\n odd = {unknown}\n y = tuple(add(x, odd), x)")
    assert module.analyze(0).check([3])
    for run in (module.run, lambda x: module.analyze(0).run([3], x)):
        with pytest.raises(UnsupportedError, match=rf"(?s)%odd .*line 2.*{message}"):
            run(np.ones(4))
    assert module.analyze(1).run([3], np.ones(4)).tolist() == [1] * 4


def test_an_endless_loop_is_stopped(monkeypatch):
    monkeypatch.setattr(control, "MAX_LOOP_STEPS", 50)
    text = "same { p = pred[] parameter(0) } main { w = while(pred[] constant(1)), "
    with pytest.raises(LimitError, match="has not ended"):
        load_hlo(text + "condition=same, body=same }").run()


def test_map_and_scaled_dot():
    program = load_hlo("""
        odd { a = f32[] parameter(0) r = f32[] reshape(f32[1] reshape(multiply(a, a))) }
        main {
          x = f32[2,6] parameter(0)
          squares = map(x), to_apply=odd
          y = scaled-dot(x, squares, f32[2,2] parameter(1), f32[] constant(2)),
            lhs_contracting_dims={1}, rhs_contracting_dims={1}
        }""")
    x, scales = np.arange(12, dtype=np.float32).reshape(2, 6), np.float32([[1, 2], [4, 8]])
    assert_matches(program, [x, scales], [x * scales.repeat(3, 1) @ (2 * x * x).T], 0)


@pytest.mark.parametrize("dtype", ["uint8", "uint64"])
def test_a_bitcast_between_widths(dtype):
    x = np.arange(24, dtype=np.uint32).reshape(4, 6) * 0x01020304
    expected = np.ascontiguousarray(x.T).view(dtype)
    result = f"u{8 * expected.itemsize}{list(expected.shape)}"
    assert_matches(
        load_hlo(f"y = {result} bitcast(u32[4,6]{{0,1}} parameter(0))"), [x], [expected], 0
    )


def test_a_program_of_one_map_sums_its_ranges():
    text = "(i)[s]{r} -> (i + s + r), domain: i in [1, 3], s in [-1, 1], r in [0, 2]"
    x = 2 ** np.arange(7)
    program = from_map(IndexingMap.parse(text), out_shape=[5], dtype=x.dtype)
    assert_matches(program, [x, 5], [np.array([0, 28, 56, 112, 0])], 0)


def test_small_batches_give_the_same_output_and_report_progress(monkeypatch):
    monkeypatch.setattr(tiled_run, "_BATCH_ELEMENTS", 16)
    monkeypatch.setattr(tiled_run, "_BATCH_TILES", 6)
    longest = 0
    for seed in range(20):
        drawn, steps = RandomProgram(seed, RandomProgram.ALL, 4), {}
        analysis = load_hlo(drawn.text).analyze(reductions=seed % 2 == 0)
        sizes = [2] * len(analysis.extents)
        result = analysis.run(sizes, *drawn.args, progress=steps.__setitem__)
        np.testing.assert_array_equal(result, drawn.result)
        assert max(steps) == steps[max(steps)] == np.prod(analysis.grid(sizes)[: result.ndim])
        longest = max(longest, len(steps))
    assert longest > 3


FLAT_PRODUCT = """
    x = f32[200,100] parameter(0)
    y = f32[100,300] parameter(1)
    product = dot(x, y), lhs_contracting_dims={1}, rhs_contracting_dims={0}
    flat = f32[60000] reshape(product)
"""


@pytest.mark.parametrize(("size", "most_batches"), [(1, 1), (3, 1), (7, 8)])
def test_tiles_share_equal_boxes_and_are_not_padded_to_rare_long_ones(size, most_batches):
    rng, steps = np.random.default_rng(0), {}
    x, y = rng.integers(0, 9, (200, 100)), rng.integers(0, 9, (100, 300))
    args = x.astype(np.float32), y.astype(np.float32)
    result = load_hlo(FLAT_PRODUCT).analyze().run([size], *args, progress=steps.__setitem__)
    np.testing.assert_array_equal(result, (x @ y).ravel())
    assert len(steps) <= most_batches


@pytest.mark.parametrize("name", ["cumsum", "max_pool", "conv_strided", "conv_dilated"])
def test_windows_in_slabs(name, monkeypatch):
    monkeypatch.setattr(tiled_run, "_BATCH_ELEMENTS", 400)
    monkeypatch.setattr(arithmetic, "_FOLDED_AT_ONCE", 400)
    assert_matches(load_hlo(CORPUS / f"{name}.hlo"), *stored_arrays(name), 1e-4)


def test_the_first_wrong_tile_is_named():
    expected = np.ones((4, 6), np.float32)
    actual = expected.copy()
    actual[0, 5], actual[1, 3] = np.nan, 1.001
    with pytest.raises(MismatchError, match=r"(?s)tile \(0, 1\).*element \(1, 3\)"):
        compare(actual, expected, (2, 2))


def test_seeded_inputs_avoid_nan_where_they_can():
    assert load_hlo("y = log(f32[40] parameter(0))").analyze().verify([7]).not_finite == 0


def test_verify_has_a_limit():
    with pytest.raises(LimitError, match="smaller shapes"):
        load_hlo("y = log(f32[100000,100000] parameter(0))").analyze().verify([7, 7])


def test_a_plan_fills_with_the_padding_value_and_takes_runtime_offsets():
    analysis = load_hlo("""
        part = dynamic-slice(s32[5] parameter(0), s32[] parameter(1)), dynamic_slice_sizes={2}
        y = pad(part, s32[] constant(7)), padding=1_0_1""").analyze()
    assert analysis.plan()(np.arange(5, dtype=np.int32), runtime=[3]).tolist() == [7, 3, 7, 4]


@pytest.mark.parametrize(
    ("root", "cause"),
    [
        ("negate(x)", "does more than move"),
        ("concatenate(x, x), dimensions={0}", "2 maps"),
        ("pad(x, f32[] parameter(1)), padding=1_1", "not a constant"),
        ("pad(p, f32[] constant(2)), padding=1_1", "different values"),
        ("s32[4] bitcast(x)", "another element type"),
    ],
)
def test_what_is_not_one_plan_says_why(root, cause):
    text = f"x = f32[4] parameter(0) p = pad(x, f32[] constant(1)), padding=1_1 y = {root}"
    with pytest.raises(UnsupportedError, match=cause):
        load_hlo(text).analyze().plan()


A, B = np.ones((5, 12), np.float32), np.ones((3, 4, 7), np.float32)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda p: p.run(A), ArgumentError, "takes 2 arrays"),
        (lambda p: p.run(A.T, B), ArgumentError, r"%a is f32\[5,12\]"),
        (lambda p: p.run(A + 1j, B), ArgumentTypeError, "complex"),
        (lambda p: p.run("text", B), ArgumentTypeError, "%a"),
        (lambda p: load_hlo("x = s8[] parameter(0)").run(300), ArgumentError, "cannot hold"),
        (lambda p: p.analyze().run((1, 1), A, B, progress=1), ArgumentTypeError, "progress"),
        (lambda p: from_map("(d) -> (d)"), ArgumentTypeError, "IndexingMap"),
        (lambda p: from_map(IndexingMap.identity([4]), [3]).run([1] * 3), ArgumentError, "outside"),
        (lambda p: p.analyze(0.5), ArgumentTypeError, "output"),
        (lambda p: p.analyze(reductions=["flat"]), ArgumentError, "are: product"),
        (lambda p: p.analyze(reductions=3), ArgumentTypeError, "list of names"),
        (lambda p: p.analyze().check((1, 1, 1)), ArgumentError, "reductions=True"),
        (lambda p: p.analyze().run((0, 1), A, B), ArgumentError, "at least 1"),
        (lambda p: p.analyze().reads((2, 2), (3, 0)), ArgumentError, r"grid \(3, 4\)"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call(load_hlo(MATMUL))


def test_outputs_are_fresh_arrays():
    (y,) = load_hlo("x = f32[5,12] parameter(0)").run(A)
    assert y.flags.writeable
    assert not np.shares_memory(y, A)


def lookups(count):
    """Each lookup's table is the one before it, and takes two indices."""
    lines = ["x0 = s32[2,2] parameter(0)", "at = s32[2,2,2] parameter(1)"]
    attributes = "offset_dims={}, collapsed_slice_dims={0,1}, start_index_map={0,1}"
    attributes += ", index_vector_dim=2, slice_sizes={1,1}"
    return load_hlo(
        "\n".join(lines + [f"x{n + 1} = gather(x{n}, at), {attributes}" for n in range(count)])
    )


def test_a_chain_of_lookups_costs_its_length_up_to_a_limit():
    x, at = np.array([[1, 2], [3, 4]]), [[[0, 1], [1, 0]], [[1, 1], [0, 0]]]
    assert lookups(41).analyze().run((1, 1), x, at).tolist() == [[2, 3], [4, 1]]
    with pytest.raises(LimitError, match="lookups"):
        lookups(1000).analyze()


def test_a_mask_inside_another_adds_no_map():
    """Four steps of a padded stencil reach each offset by many paths, with different masks."""
    lines = ["x0 = s32[20] parameter(0)"]
    for n in range(4):
        shifts = (
            f"{name}{n} = pad(x{n}, s32[] constant(0)), padding={low}_{-low}"
            for name, low in (("a", 1), ("b", -1))
        )
        lines += [*shifts, f"x{n + 1} = add(a{n}, b{n})"]
    program, x = load_hlo("\n".join(lines)), np.arange(20, dtype=np.int32) ** 2
    expected = x
    for _ in range(4):
        expected = np.convolve(expected, np.int32([1, 0, 1]), "same")
    assert_matches(program, [x], [expected], 0)
    assert len(program.analyze().input_nodes[0]) == 6  # five offsets, and 0 has two masks


def test_offsets_from_one_source_cancel():
    lines = ["x0 = s32[9] parameter(0)", "k = s32[] parameter(1)"]
    for n in range(100):
        lines.append(f"part{n} = dynamic-slice(x{n}, k), dynamic_slice_sizes={{2}}")
        lines.append(
            f"x{n + 1} = dynamic-update-slice(x{n}, add(part{n}, s32[2] constant({{1, 2}})), k)"
        )
    analysis = load_hlo("\n".join(lines)).analyze()
    assert [node.map for node in analysis.input_nodes[0]] == [IndexingMap.identity([9])]
    assert analysis.run([4], np.zeros(9, np.int32), 3).tolist() == [0, 0, 0, 100, 200, 0, 0, 0, 0]


def test_arguments_may_come_as_a_pytree():
    program = load_hlo(MATMUL)
    for args in ([{"y": B, "x": A}], [[A, {"w": (B,)}]], [A.tolist(), B]):
        np.testing.assert_array_equal(program.run(*args)[0], np.full((5, 7), 12))
