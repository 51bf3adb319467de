"""Each rule of each target, on both sides of its limit."""

import itertools

import numpy as np
import pytest

import symtile
from symtile import Target, require
from symtile.affine import dims_of
from symtile.program import from_map
from symtile.tiling import Constraint, divides, within
from symtile.tuning import TARGETS
from symtile.tuning.memory import as_bytes
from tests.tuning.support import analyze, applied, centred, matmul, substituted


def negated(*shape, element="f32"):
    return applied("negate(x)", shape, element=element)


def summed(rows, columns):
    return analyze(
        f"x = f32[{rows},{columns}] parameter(0)",
        "zero = f32[] constant(0)",
        f"y = f32[{rows}] reduce(x, zero), dimensions={{1}}, to_apply=sum",
        reductions=True,
    )


def product(element, depth, rows=64):
    return analyze(
        f"a = {element}[{rows},{depth}] parameter(0)",
        f"b = {element}[{depth},{rows}] parameter(1)",
        f"c = {element}[{rows},{rows}] dot(a, b), lhs_contracting_dims={{1}}, "
        "rhs_contracting_dims={0}",
        reductions=True,
    )


def joined(*lengths, then=()):
    lines = [f"x{n} = f32[{length}] parameter({n})" for n, length in enumerate(lengths)]
    names = ", ".join(f"x{n}" for n in range(len(lengths)))
    return analyze(*lines, f"y = f32[{sum(lengths)}] concatenate({names}), dimensions={{0}}", *then)


def sliced(step):
    return applied(f"slice(x), slice={{[0:{512 * step}:{step}], [0:8]}}", (8192, 8), (512, 8))


@pytest.mark.parametrize(
    ("target", "build", "good", "bad", "cause"),
    [
        ("triton", lambda: negated(100, 37), (64, 37), (48, 37), "power of two or the whole"),
        ("triton", lambda: negated(4096, 4096), (1024, 1024), (2048, 1024), "1,048,576"),
        ("triton", lambda: centred((4096, 513)), (1024, 1), (2048, 1), "1,048,576"),
        ("triton", lambda: applied("reshape(x)", (48,), (8, 6)), (1, 6), (2, 6), "reshape"),
        ("triton", lambda: applied("reshape(x)", (8, 6), (48,)), (2,), (48,), "reshape"),
        ("triton", lambda: matmul([512], [512], 256), (256, 256), (512, 16), "at most 256"),
        ("triton", lambda: matmul([64], [64], 512, True), (8, 8, 256), (8, 8, 512), "at most 256"),
        (
            "triton",
            lambda: matmul([64], [64], 200, True),
            (8, 8, 200),
            (8, 8, 63),
            "step is a power",
        ),
        ("triton", lambda: summed(64, 300), (8, 2), (8, 3), "step is a power"),
        ("triton", lambda: product("f16", 64), (8, 8, 16), (8, 8, 8), "at least 16"),
        ("triton", lambda: product("s8", 64), (8, 8, 32), (8, 8, 16), "at least 32"),
        ("triton", lambda: product("f32", 64), (8, 8, 8), (8, 8, 4), "at least 8"),
        ("triton", lambda: product("f64", 64), (8, 8, 4), (8, 8, 2), "at least 4"),
        ("triton", lambda: product("f16", 6), (8, 8, 6), (8, 8, 4), "at least 16"),
        ("triton", lambda: joined(24, 7), (8,), (16,), "concatenated operand"),
        ("triton", lambda: joined(32, 12, 20), (4,), (8,), "concatenated operand"),
        ("triton", lambda: negated(2**16, 2**16), (1, 4), (1, 2), "fewer than 2,147,483,647"),
        ("triton", lambda: negated(2**31 - 1), (2,), (1,), "fewer than 2,147,483,647"),
        ("pallas-tpu", lambda: negated(100, 300), (8, 256), (8, 192), "last axis"),
        ("pallas-tpu", lambda: negated(3, 100, 300), (2, 100, 300), (1, 12, 300), "last but one"),
        ("pallas-tpu", lambda: negated(9000), (128,), (384,), "rank 1"),
        ("pallas-tpu", lambda: negated(9000, element="bf16"), (3072,), (128,), "from 256"),
        ("tma", lambda: negated(512, 512), (256, 4), (257, 4), "at most 256"),
        ("tma", lambda: negated(512, 512, element="s8"), (8, 48), (8, 24), "16 bytes"),
        ("tma", lambda: sliced(8), (32, 8), (33, 8), "spans at most 256"),
        ("tma", lambda: sliced(9), (1, 8), (2, 8), "strides are 1 to 8"),
        ("tma", lambda: applied("reverse(x), dimensions={0}", (8, 8)), (1, 8), (2, 8), "1 to 8"),
    ],
)
def test_a_rule_accepts_and_refuses(target, build, good, bad, cause):
    analysis = build()
    assert analysis.check(good, target=target)
    assert analysis.check(bad)
    verdict = analysis.check(bad, target=target)
    assert verdict.status == "invalid"
    assert cause in verdict.reason
    assert target in verdict.reason
    assert verdict.instruction.name in verdict.reason
    assert verdict.nearest
    assert all(analysis.check(sizes, target=target) for sizes in verdict.nearest)


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: negated(2, 2, 2, 2, 2, 8), "rank 1 to 5"),
        (lambda: negated(), "rank 1 to 5"),
        (lambda: negated(8, 6), "its rows take 24"),
        (lambda: negated(8, 64, element="s4"), "1, 2, 4 or 8 bytes"),
        (lambda: negated(2**32 + 4), "at most 2^32"),
        (lambda: applied("slice(x), slice={[0:64:2]}", (64,), (32,)), "contiguous"),
        (lambda: applied("slice(x), slice={[0:8], [1:257]}", (8, 260), (8, 256)), "starts at"),
        (lambda: analyze("x = f32[8,128]{1,0:T(8,128)} parameter(0)"), "not tiled"),
    ],
)
def test_tma_cannot_move_some_arrays(build, cause):
    assert any(cause in clause.why for clause in build().tilings("tma").conflict())


def test_tma_follows_the_layout():
    analysis = analyze("x = f32[8,6]{0,1} parameter(0)", "y = f32[8,6]{0,1} negate(x)")
    assert analysis.check((4, 3), target="tma")
    assert not analysis.check((3, 4), target="tma")


def test_rules_reach_a_map_without_closed_form():
    analysis = applied("reshape(x)", (6, 20), (10, 12))
    for sizes in analysis.constraints:
        (box,) = analysis.reads(sizes, (0, 0))[0]
        expected = box.sizes[1] % 4 == 0 == sizes[1] % 4 and box.strides[1] == 1
        assert bool(analysis.check(sizes, target="tma")) == (expected and box.strides[0] > 0)


INNER_STARTS = [
    "(d0, d1) -> (d0, d1 + 4)",
    "(d0, d1) -> (d0, d1 + 2)",
    "(d0, d1) -> (d0, d0 * 2 + d1)",
    "(d0, d1)[s0] -> (d0, d1 + s0), s0 in [0, 3]",
    "(d0, d1)[s0] -> (d0, d1 * 2 - s0 + 7), s0 in [0, 3]",
    "(d0, d1)[s0] -> (d0, d1 floordiv 2 + s0), s0 in [0, 3]",
    "(d0, d1)[s0] -> (d0, (d1 mod 6) * 2 + s0), s0 in [0, 3]",
    "(d0, d1) -> (d0, (d0 floordiv 2) * 6 + d1)",
    "(d0, d1){rt0} -> (d0, d1 + rt0), rt0 in [0, 4]",
    "(d0, d1){rt0} -> (d0, d1 + rt0 * 4), rt0 in [0, 4]",
    "(d0, d1){rt0} -> (d0 + rt0, d1), rt0 in [0, 4]",
    "(d0, d1){rt0} -> (d0, d1 + (rt0 floordiv 2) * 2), rt0 in [0, 4]",
]


@pytest.mark.parametrize("text", INNER_STARTS)
def test_tma_boxes_start_at_multiples_of_16_bytes(text):
    results, _, bounds = text.rpartition("), ") if " in " in text else (text[:-1], "", "")
    domain = ", ".join(filter(None, ["d0 in [0, 5], d1 in [0, 23]", bounds]))
    analysis = from_map(symtile.IndexingMap.parse(f"{results}), domain: {domain}")).analyze()
    clauses = analysis.tilings("tma").limits.constraint.clauses
    (block,) = (b for b in analysis.tilings().limits.blocks if b.is_input and b.shape)
    rules = [c for c in TARGETS["tma"].clauses(block) if "starts at" in c.why]
    rule, tile = Constraint(analysis.extents, rules), block.node.tile
    assert set(rule.clauses) <= set(clauses)
    offsets = list(itertools.product(*(range(r.lower, r.upper + 1) for r in tile.map.runtime)))
    for sizes in analysis.constraints:
        cells = itertools.product(np.ndindex(*analysis.grid(sizes)), offsets)
        expected = all(tile.at(sizes, *cell).offsets[-1] % 4 == 0 for cell in cells)
        assert rule.holds(sizes) == expected, sizes


def test_triton_steps_through_a_ragged_contraction_by_powers_of_two():
    best = product("f16", 1000, rows=1024).tilings("triton", "64KiB").best(20)
    assert {tiling.sizes[2] for tiling in best} <= {16, 32, 64, 128, 256}


@pytest.mark.parametrize("window", ["[8:32]", "[0:48:2]"])
def test_triton_reads_a_concatenation_from_its_start(window):
    analysis = joined(32, 16, then=[f"z = f32[24] slice(y), slice={{{window}}}"])
    assert "from its start" in analysis.check([8], "triton").reason


@pytest.mark.parametrize(
    ("build", "limits"),
    [
        (lambda: matmul([64], [64], 512), {"target": "triton"}),
        (lambda: centred((8, 2**21)), {"target": "triton"}),
        (lambda: centred((8, 512)), {"target": "tma"}),
        (lambda: centred((8, 512)), {"memory": 64}),
    ],
)
def test_an_axis_that_is_too_long_says_to_cut_its_reduction(build, limits):
    assert "reductions=True" in build().check((8, 8), **limits).fix


@pytest.mark.parametrize(
    ("shape", "element", "sizes", "block_bytes"),
    [
        ((8192, 4096), "f32", (256, 4096), 256 * 4096 * 4),
        ((65536, 3), "f32", (1024, 3), 1024 * 128 * 4),
        ((2, 13, 300), "f32", (2, 13, 300), 2 * 16 * 384 * 4),
        ((3, 256), "f32", (3, 128), 4 * 128 * 4),
        ((1, 256), "bf16", (1, 128), 2 * 128 * 2),
        ((40, 256), "s8", (40, 128), 64 * 128),
        ((64, 256), "pred", (8, 128), 8 * 128 * 4),
        ((300,), "bf16", (300,), 512 * 2),
    ],
)
def test_a_tpu_holds_two_padded_copies_of_each_block(shape, element, sizes, block_bytes):
    tilings = applied("copy(x)", shape, element=element).tilings("pallas-tpu", 4 * block_bytes)
    assert tilings.at(sizes).peak_bytes == substituted(tilings.footprint, sizes) == 4 * block_bytes
    assert tilings.limits.check(sizes)
    assert not tilings.analysis.check(sizes, "pallas-tpu", 4 * block_bytes - 1)


def test_the_best_tpu_tilings_fit_with_their_buffers():
    for shape in [(8192, 4096), (65536, 3)]:
        rows, columns = next(negated(*shape).tilings("pallas-tpu", "16MiB")).sizes
        assert 4 * rows * max(columns, 128) * 4 == 16 << 20


def test_a_tpu_keeps_its_buffers_beside_other_tiles():
    analysis = analyze(
        "x = f32[64,128] parameter(0)",
        "a = f32[32,128] slice(x), slice={[0:64:2], [0:128]}",
        "b = f32[32,128] negate(a)",
        "c = f32[32,128] negate(b)",
    )
    # Two dense windows of 16 rows with room to align them, two output blocks, and then a and b.
    assert analysis.tilings("pallas-tpu").at((8, 128)).peak_bytes == (48 + 16 + 16) * 128 * 4


def test_targets_combine():
    analysis = negated(20, 24)
    even = Target("even", lambda block: [(divides(2, block.sizes[0]), "rows come in pairs")])
    apart = [{t.sizes for t in analysis.tilings(one)} for one in ("triton", "tma", even)]
    together = analysis.tilings(["tma", "triton", even, "tma"])
    assert {tiling.sizes for tiling in together} == set.intersection(*apart) != set()
    assert together.at((20, 24)).peak_bytes == 2 * 32 * 32 * 4
    assert "target tma + triton + even" in together.limits.notes
    assert "invalid for triton at" in analysis.check((3, 4), ("tma", "triton")).reason
    assert "invalid for tma at" in analysis.check((4, 2), ("tma", "triton")).reason


def test_requirements_may_be_text():
    analysis = negated(16, 4)
    wanted = ["8 divides t0", require.at_least(1, 4)]
    assert {t.sizes for t in analysis.tilings(require=wanted)} == {(8, 4), (16, 4)}
    assert {t.sizes[0] for t in analysis.tilings(require="8 divides t0")} == {8, 16}
    assert analysis.check((7, 4), require=wanted).nearest[0] == (8, 4)
    assert "8 divides t0" in analysis.report(require=wanted).html()
    assert list(analysis.constraints & "t0 == 2" & "t1 >= 4") == [(2, 4)]
    assert (require.exactly(0, 2) | "t1 == 3").holds((5, 3))


def test_a_fault_of_the_maps_comes_first_and_its_fix_suits_the_target():
    verdict = applied("reshape(x)", (8, 24), (192,)).check([7], target="tma")
    assert (verdict.instruction.name, verdict.nearest[0]) == ("y", (8,))
    assert verdict.witness is not None
    assert (6,) not in verdict.nearest


def test_the_memory_verdict_says_what_the_tiles_take():
    verdict = negated(64, 64).check((32, 64), memory="8KiB")
    assert "must fit in 8,192 bytes; they take 16,384 bytes" in verdict.reason
    assert verdict.nearest[0] == (16, 64)


def test_nearest_sizes_at_rank_10_shrink_by_the_least_ratio():
    analysis = negated(*[12] * 10)
    nearest = analysis.check([8] * 10, target="triton", memory="64KiB").nearest
    assert [np.prod(sizes) for sizes in nearest] == [8192, 8192]
    assert all(max(sizes) <= 8 and analysis.check(sizes, "triton", "64KiB") for sizes in nearest)


def test_a_target_of_ones_own():
    def rules(block):
        if block.is_transferred:
            yield block.bits == 32, "elements are words"
            yield divides(4, block.sizes[-1]), "rows are whole vectors"
        yield within(block.volume, upper=64), "a tile fits the registers"

    vector = Target("vector", rules, padding=lambda block: [n + 1 for n in block.sizes])
    best = next(negated(16, 32).tilings(vector))
    assert (best.sizes, best.peak_bytes) == ((2, 32), 2 * 3 * 33 * 4)
    assert "words" in negated(4, element="s8").check([4], target=vector).reason


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("64KiB", 65536),
        (" 64 kib ", 65536),
        ("64KB", 64000),
        ("64k", 65536),
        ("1.5MiB", 3 << 19),
        ("65,536", 65536),
        ("100 bytes", 100),
        (np.int32(7), 7),
    ],
)
def test_amounts_of_memory(text, count):
    assert as_bytes(text) == count


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"target": "cuda"}, ValueError, "use a100, .*, triton, pallas-tpu, tma"),
        ({"target": 3}, TypeError, "a name or a Target"),
        ({"memory": "lots"}, ValueError, "64KiB"),
        ({"memory": "1,5MB"}, ValueError, "64KiB"),
        ({"memory": ""}, ValueError, "64KiB"),
        ({"memory": -1}, ValueError, "at least 0"),
        ({"memory": 1.5}, TypeError, "integer or text"),
        ({"memory": True}, TypeError, "integer or text"),
        ({"target": ["tma", None]}, TypeError, "a name or a Target"),
        ({"require": 4}, TypeError, "must be a Constraint"),
        ({"require": ["t0 < 4"]}, ValueError, "cannot read"),
        ({"require": "t2 <= 4"}, ValueError, "names axis 2"),
        ({"require": require.at_most(2, 4)}, ValueError, "names axis 2"),
        ({"target": Target("t", lambda b: [b.sizes[0]])}, TypeError, "a condition and a sentence"),
        ({"target": Target("t", lambda b: [(b.sizes[0] <= 4, "")])}, ValueError, "fails on <Block"),
        ({"target": Target("t", lambda b: 5)}, TypeError, "a condition and a sentence"),
        ({"target": Target("t", lambda b: [(divides(2, *dims_of([9])), "")])}, ValueError, "about"),
        ({"target": Target("t", lambda b: [], lambda b: 8), "memory": 9}, TypeError, "padding"),
    ],
)
def test_bad_arguments_are_refused_at_once(arguments, error, message):
    with pytest.raises(error, match=message) as raised:
        negated(8, 8).tilings(**arguments)
    assert isinstance(raised.value, symtile.SymtileError)


def test_a_target_needs_a_function():
    with pytest.raises(symtile.ArgumentTypeError, match="functions of a block"):
        Target("t", [])


@pytest.mark.parametrize("rows", [50000, 50257])
@pytest.mark.parametrize(("element", "bytes_of_one"), [("f32", 4), ("bf16", 2)])
def test_a_tpu_gathers_several_rows_in_a_tile(element, bytes_of_one, rows):
    analysis = symtile.load_hlo(f"""
        x = {element}[{rows},1024] parameter(0)
        i = s32[4096] parameter(1)
        y = gather(x, i), offset_dims={{1}}, collapsed_slice_dims={{0}}, start_index_map={{0}},
            index_vector_dim=1, slice_sizes={{1,1024}}""").analyze()
    assert analysis.check((16, 1024), "pallas-tpu")
    assert not analysis.check((16, 1024)) and not analysis.check((64, 1024), "pallas-tpu")
    best = next(analysis.tilings("pallas-tpu", "16MiB"))
    assert best.sizes == (32, 1024)
    assert best.bytes_read == 4096 * (1024 * bytes_of_one + 4)
    assert best.peak_bytes >= 4 * 32 * 1024 * bytes_of_one
    assert "def run(" in best.kernel().source("pallas")
    with pytest.raises(symtile.UnsupportedError, match="one runtime offset"):
        best.to_pallas()
