"""Several outputs in one kernel, and any instruction as an output or as an input."""

import numpy as np
import pytest

from symtile import ArgumentError, SymtileError, load_hlo
from symtile.kernel.body import ir

TEXT = """
add { a = f32[] parameter(0) b = f32[] parameter(1) ROOT c = add(a, b) }
ENTRY main {
  x = f32[12,12] parameter(0)
  y = f32[12,12] parameter(1)
  zero = f32[] constant(0)
  residual = add(x, y)
  rows = f32[12] reduce(residual, zero), dimensions={1}, to_apply=add
  columns = f32[12] reduce(residual, zero), dimensions={0}, to_apply=add
  all = f32[] reduce(rows, zero), dimensions={0}, to_apply=add
  spread = f32[12,12] broadcast(rows), dimensions={0}
  normal = divide(residual, spread)
  flat = f32[144] reshape(normal)
  ROOT both = tuple(normal, residual)
}"""
PROGRAM = load_hlo(TEXT)
X, Y = np.random.default_rng(0).uniform(1, 2, (2, 12, 12)).astype(np.float32)
VALUES = {"residual": X + Y, "rows": (X + Y).sum(1), "columns": (X + Y).sum(0), "x": X}
VALUES |= {"normal": (X + Y) / VALUES["rows"][:, None], "all": (X + Y).sum()}


@pytest.mark.parametrize("reductions", [False, True])
@pytest.mark.parametrize(
    "names",
    [["rows"], ["normal", "residual"], ["rows", "normal"], ["columns", "x", "rows", "all", "rows"]],
)
def test_outputs_by_name(names, reductions):
    analysis = PROGRAM.analyze(names, reductions=reductions)
    for size in (1, 5, 12):
        sizes = [size] * len(analysis.extents)
        on_boxes = analysis.run(sizes, X, Y)
        for results in (analysis.kernel(sizes).run(X, Y), on_boxes if names[1:] else [on_boxes]):
            for result, name in zip(results, names, strict=True):
                np.testing.assert_allclose(result, VALUES[name], rtol=1e-5)
        assert analysis.verify(sizes).elements == sum(VALUES[name].size for name in names)
    assert analysis.tilings(memory="64KiB").best(1)


def test_numbers_names_and_tuples_mix():
    assert PROGRAM.analyze([0, "%residual"]).outputs == PROGRAM.analyze("both").outputs
    assert PROGRAM.analyze("both#1").outputs == PROGRAM.analyze(1).outputs


def test_statistics_lie_along_the_axis_that_they_keep():
    placements = [x.placement for x in PROGRAM.analyze([0, "columns", "rows"]).placed_outputs]
    assert placements == [(0, 1), (1,), (0,)]


def test_outputs_share_their_loads():
    analysis = PROGRAM.analyze([0, 1, "rows"])
    statements = analysis.kernel((4, 12)).body().statements
    assert [x.array.name for x in statements if isinstance(x, ir.Load)] == ["x", "y"]
    assert analysis.tilings().at((4, 12)).bytes_read == 2 * 144 * 4


def test_materializing_makes_an_input():
    assert not PROGRAM.analyze("flat").check([5])
    analysis = PROGRAM.analyze(0, materialize=["rows"])
    assert [x.name for x in analysis.inputs] == ["x", "y", "rows"]
    assert analysis.tilings().at((4, 4)).bytes_read == (2 * 144 + 3 * 12) * 4
    kernel = analysis.kernel((4, 5))
    np.testing.assert_allclose(kernel.run(X, Y, np.full(12, 2, np.float32))[0], (X + Y) / 2)
    np.testing.assert_allclose(kernel.run(X, Y)[0], VALUES["normal"], rtol=1e-5)
    assert analysis.verify((4, 5)).elements == 144


def test_outputs_that_no_grid_covers():
    with pytest.raises(ArgumentError, match="no one grid covers"):
        PROGRAM.analyze(["flat", "rows"])


@pytest.mark.parametrize(
    "options",
    [
        {"output": "row"},
        {"output": []},
        {"output": [[0]]},
        {"materialize": [3]},
        {"materialize": 3},
    ],
)
def test_bad_choices(options):
    with pytest.raises(SymtileError):
        PROGRAM.analyze(**options)


def test_materializing_takes_every_call_of_a_computation():
    program = load_hlo("""
        twice { a = f32[4] parameter(0) ROOT b = add(a, a) }
        ENTRY main { x = f32[4] parameter(0) y = call(x), to_apply=twice
                     z = call(y), to_apply=twice ROOT r = subtract(z, y) }""")
    assert [x.name for x in program.analyze(materialize="b").inputs] == ["x", "b", "b"]
    with pytest.raises(ArgumentError, match="called 2 times"):
        program.analyze("b")
