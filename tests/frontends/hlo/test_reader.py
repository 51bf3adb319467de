"""What the reader accepts."""

import gc
import pickle
import re

import numpy as np
import pytest

from symtile import ArgumentError, ParseError, load_hlo
from tests.frontends.hlo import dumps
from tests.program.checks import CORPUS

PLAIN = """HloModule m

ENTRY main {
  x = f32[2,3]{1,0} parameter(0)
  ROOT y = f32[3,2]{1,0} transpose(x), dimensions={1,0}
}
"""
X = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        "\ufeff" + PLAIN.replace("\n", "\r\n"),
        PLAIN.replace(" ", "\t").replace("\n", "\n\n"),
        PLAIN.replace("\n", " "),
        PLAIN.replace(",", " ,\n ").replace("=", " = ").replace("(", " ( "),
        PLAIN.replace("HloModule m", "").replace("ENTRY ", "").replace("ROOT ", ""),
        PLAIN.replace("x", "%größe.1").replace("main", "%main (größe.1: f32[2,3]) -> f32[3,2]"),
        PLAIN.replace("(x)", "(f32[2,3]{1,0} %x /* the, only) one */) // ROOT z = {\n"),
        PLAIN.replace("(0)", '(0), literal=f32[2]{0} {1, 2}, a=f32[] -0.5, b="\\"", c=x[1]<=[2]'),
        PLAIN.replace("ROOT y", "ROOT ROOT.1").replace("\n}", "\n  z = f32[] constant(1)\n}"),
        PLAIN.replace("[2,3]", "[<=2,3]").replace("{1,0} ", " "),
        "%y = f32[3,2] transpose(f32[2,3] %x), dimensions={1,0}",
    ],
)
def test_one_program_however_it_is_written(text):
    np.testing.assert_array_equal(load_hlo(text).entry.run(X)[0], X.T)


def test_paths(tmp_path):
    path = tmp_path / "größe={1}.hlo"
    path.write_bytes(b"\xef\xbb\xbf" + PLAIN.replace("\n", "\r\n").encode())
    assert load_hlo(path).name == load_hlo(str(path)).name == "m"
    for missing in (tmp_path / "none.hlo", str(tmp_path), "none.hlo"):
        with pytest.raises(ArgumentError, match="cannot read"):
            load_hlo(missing)


@pytest.mark.parametrize(
    ("constant", "expected"),
    [
        ("pred[3] constant({true, 0, 1})", [True, False, True]),
        ("s4[2] constant({-8, 7})", [-8, 7]),
        ("u64[] constant(18446744073709551615)", 2**64 - 1),
        ("s64[2] constant({-9223372036854775807, 1})", [1 - 2**63, 1]),
        ("f32[2,1]{0,1} constant({ /*i0=0*/ {-inf}, /*i0=1*/ {1e+2} })", [[-np.inf], [100]]),
        ("f32[2] constant(f32[2] {nan(0x1), .5})", [np.nan, 0.5]),
        ("bf16[] constant(0.3)", 0.30078125),
        ("f8e4m3fn[2] constant({448, -nan})", [448, np.nan]),
        ("c64[2] constant({(1, -2), (0, inf)})", [1 - 2j, complex(0, np.inf)]),
        ("f32[2,0] constant({ {}, {} })", [[], []]),
        ("(s32[2], (f32[])) constant(({1, 2}, (3)))", [1, 2]),
    ],
)
def test_literals(constant, expected):
    np.testing.assert_equal(load_hlo(f"c = {constant}").run()[0].tolist(), expected)


def test_a_gpu_dump():
    module = load_hlo(dumps.GPU)
    assert list(module.fusions) == ["input_reduce_fusion", "nested"]
    assert [x.name for x in module.analyze().opaque] == ["done", "gemm"]
    fusion = module["%input_reduce_fusion"]
    y = np.arange(24).reshape(4, 6)
    rows, turned = fusion.run(y)
    assert rows.tolist() == y.sum(1).tolist()
    assert turned.tolist() == y.T.tolist()
    assert fusion.analyze().output.instruction.label == "%rows (reduce, line 21, /mödel.py:12)"


def test_a_tpu_dump_has_tiled_bitcasts_and_asynchronous_copies():
    module, x = load_hlo(dumps.TPU), np.arange(16 * 256, dtype=np.float32).reshape(16, 256)
    expected = x.reshape(2, 8, 2, 128).swapaxes(1, 2)[1:]
    analysis = module.analyze()
    for result in (module.run(x)[0], analysis.run((1, 1, 3, 50), x), analysis.plan()(x)):
        np.testing.assert_array_equal(result, expected)


def test_terse_text():
    module = load_hlo(dumps.TERSE)
    for args in ([(X, X[0])], [X, X[0]]):
        assert [y.tolist() for y in module.run(*args)] == [[-2, -11], [0, 1, 2]]


def test_a_stack_frame_may_be_its_own_parent():
    tables = """
        FileNames 1 "net.py"
        FunctionNames 1 "f"
        FileLocations 1 {file_name_id=1 function_name_id=1 line=7}
        StackFrames 1 {file_location_id=1 parent_frame_id=1} 2 {file_location_id=9}
    """
    text = PLAIN.replace("ENTRY", tables + "ENTRY").replace("0}\n}", "0}, metadata={FRAME}\n}")
    for frame, source in ((1, "net.py:7"), (2, "None"), (3, "None")):
        root = load_hlo(text.replace("FRAME", f"stack_frame_id={frame}")).computation.root
        assert str(root.source) == source


def test_a_missing_name_gets_suggestions():
    with pytest.raises(ArgumentError, match=r"such as input_reduce_fusion"):
        load_hlo(dumps.GPU)["input_fusion"]


def test_a_long_program_pickles():
    lines = ["x0 = s32[2] parameter(0)", *(f"x{n + 1} = add(x{n}, x0)" for n in range(2000))]
    module = pickle.loads(pickle.dumps(load_hlo("\n".join(lines))))
    assert module.run([1, 2])[0].tolist() == [2001, 4002]


@pytest.mark.parametrize("path", sorted(CORPUS.glob("*.opt.hlo")), ids=lambda path: path.stem)
def test_spacing_that_xla_never_prints_reads_the_same(path):
    def described(text):
        computations = load_hlo(text).computations.values()
        instructions = [x for computation in computations for x in computation.instructions]
        return [(repr(x), repr(x.operation), x.type, x.line, x.source) for x in instructions]

    text = path.read_text()
    assert described(re.sub(r"([]}] [a-z-]+)\(", r"\1 (", text)) == described(text)


@pytest.mark.parametrize("gap", [1, 100, 1000])
@pytest.mark.parametrize("later", ["f33[2] negate(x)", "f32[2] negate(y)", "f32[2] slice(x)", "("])
def test_the_first_wrong_line_is_the_one_named(gap, later):
    between = [f"v{n} = f32[2] negate(x)" for n in range(gap)]
    lines = ["x = f32[2] parameter(0)", "a = f32[3] negate(x)", *between, f"b = {later}"]
    with pytest.raises(ParseError, match=r"line 2, column 1: %a .* declared as f32\[3\]"):
        load_hlo("\n".join(lines))
    assert gc.isenabled()
